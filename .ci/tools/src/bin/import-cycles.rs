//! Fails if two folders of a crate's `src` are in an import cycle. `.ci/cycles` runs it.
//!
//! A *unit* is a top-level module: a folder or a loose file. One unit imports another if its code
//! has a path into it, directly or by a name that the crate root re-exports. A cycle may pass
//! through loose files. Comments and test-only items do not count.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::error::Error;
use std::path::{Path, PathBuf};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let sources: Vec<PathBuf> = std::env::args_os().skip(1).map(Into::into).collect();
    if sources.is_empty() {
        return Err("usage: import-cycles SRC_FOLDER...".into());
    }
    for src in sources {
        if let Some(cycle) = Crate::read(&src)?.cycle() {
            eprintln!("folders of {} are in an import cycle:", src.display());
            cycle.iter().for_each(|it| eprintln!("  {} uses {}", it.file.display(), it.name));
            std::process::exit(1);
        }
    }
    Ok(())
}

/// A use of a name from the crate root.
struct Import {
    unit: String,
    name: String,
    file: PathBuf,
}

/// The module that is being read.
struct Scope<'a> {
    file: &'a Path,
    /// Its path from the crate root.
    modules: Vec<String>,
}

#[derive(Default)]
struct Crate {
    src: PathBuf,
    units: BTreeSet<String>,
    imports: Vec<Import>,
    /// For each name that the root imports, or `*` for its globs, the units that it comes from.
    reexports: BTreeMap<String, BTreeSet<String>>,
}

impl Crate {
    fn read(src: &Path) -> Result<Self> {
        let mut this = Self { src: src.into(), ..Self::default() };
        this.read_file(&src.join("lib.rs"), Vec::new())?;
        Ok(this)
    }

    fn read_file(&mut self, file: &Path, modules: Vec<String>) -> Result<()> {
        let text = std::fs::read_to_string(file).map_err(|it| format!("{}: {it}", file.display()));
        self.scan(text?.parse()?, &Scope { file, modules })
    }

    fn scan(&mut self, stream: TokenStream, scope: &Scope) -> Result<()> {
        let tokens: Vec<_> = stream.into_iter().collect();
        let mut rest = &tokens[..];
        while let [token, after @ ..] = rest {
            rest = after;
            match (token, after) {
                (TokenTree::Group(attribute), _) if is_test_only(&attribute.stream()) => {
                    let end = after.iter().position(ends_item);
                    rest = end.map_or(&[], |end| &after[end + 1..]);
                }
                (TokenTree::Group(group), _) => self.scan(group.stream(), scope)?,
                (TokenTree::Ident(word), [TokenTree::Ident(name), body, after @ ..])
                    if word == "mod" =>
                {
                    self.scan_module(name.to_string(), body, scope)?;
                    rest = after;
                }
                (TokenTree::Ident(word), _) if word == "use" && scope.modules.is_empty() => {
                    take_paths(&mut rest).iter().for_each(|path| self.note_reexport(path));
                }
                (TokenTree::Ident(word), [_, _, ..]) if word == "crate" || word == "super" => {
                    rest = &tokens[tokens.len() - after.len() - 1..];
                    take_paths(&mut rest).iter().for_each(|path| self.note_import(path, scope));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn scan_module(&mut self, name: String, body: &TokenTree, parent: &Scope) -> Result<()> {
        let modules = [&parent.modules[..], &[name]].concat();
        self.units.insert(modules[0].clone());
        if let TokenTree::Group(inline) = body {
            return self.scan(inline.stream(), &Scope { file: parent.file, modules });
        }
        let stem = self.src.join(modules.join("/"));
        let file = Some(stem.join("mod.rs")).filter(|it| it.exists());
        self.read_file(&file.unwrap_or_else(|| stem.with_extension("rs")), modules)
    }

    fn note_reexport(&mut self, path: &[String]) {
        let unit = path.iter().find(|it| *it != "crate" && *it != "self");
        if let (Some(unit), Some(name)) = (unit, path.last()) {
            self.reexports.entry(name.clone()).or_default().insert(unit.clone());
        }
    }

    fn note_import(&mut self, path: &[String], Scope { file, modules }: &Scope) {
        let supers = path.iter().take_while(|it| *it == "super").count();
        let name = match supers {
            0 => path.get(1),
            _ if supers == modules.len() => path.get(supers),
            _ => None,
        };
        if let (Some(unit), Some(name)) = (modules.first(), name) {
            self.imports.push(Import { unit: unit.clone(), name: name.clone(), file: file.into() });
        }
    }

    /// The units that a name in the crate root may come from.
    fn sources(&self, name: &str) -> Vec<&String> {
        if name == "*" {
            return self.units.iter().collect();
        }
        if let Some(unit) = self.units.get(name) {
            return vec![unit];
        }
        self.reexports.get(name).or(self.reexports.get("*")).into_iter().flatten().collect()
    }

    /// The shortest chain of imports that leads from one unit to another.
    fn chain(&self, from: &String, to: &String) -> Option<Vec<&Import>> {
        let mut seen = BTreeSet::from([from]);
        let mut queue = VecDeque::from([(from, Vec::new())]);
        while let Some((unit, chain)) = queue.pop_front() {
            if unit == to {
                return Some(chain);
            }
            for import in self.imports.iter().filter(|it| it.unit == *unit) {
                for next in self.sources(&import.name).into_iter().filter(|it| seen.insert(it)) {
                    queue.push_back((next, [&chain[..], &[import]].concat()));
                }
            }
        }
        None
    }

    /// The shortest cycle through two folders.
    fn cycle(&self) -> Option<Vec<&Import>> {
        let folders = || self.units.iter().filter(|unit| self.src.join(unit).is_dir());
        let pairs = folders().flat_map(|a| folders().filter(move |b| a < *b).map(move |b| (a, b)));
        let cycles =
            pairs.filter_map(|(a, b)| Some([self.chain(a, b)?, self.chain(b, a)?].concat()));
        cycles.min_by_key(Vec::len)
    }
}

fn is_test_only(attribute: &TokenStream) -> bool {
    let text = attribute.to_string().replace(' ', "");
    ["cfg(test)", "cfg(any(test,fuzzing))"].contains(&text.as_str())
}

fn is_punct(token: &TokenTree, char: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == char)
}

fn ends_item(token: &TokenTree) -> bool {
    is_punct(token, ';')
        || matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
}

/// Takes the path that `tokens` begin with, and expands its braces. An alias is a last segment.
fn take_paths(tokens: &mut &[TokenTree]) -> Vec<Vec<String>> {
    let mut path = Vec::new();
    while let [segment, rest @ ..] = *tokens {
        *tokens = rest;
        if let TokenTree::Group(group) = segment {
            let inner: Vec<_> = group.stream().into_iter().collect();
            let branches = inner.split(|it| is_punct(it, ',')).filter(|it| !it.is_empty());
            let tails = branches.flat_map(|mut branch| take_paths(&mut branch));
            return tails.map(|tail| [path.clone(), tail].concat()).collect();
        }
        if segment.to_string() != "self" {
            path.push(segment.to_string());
        }
        match rest {
            [a, b, rest @ ..] if is_punct(a, ':') && is_punct(b, ':') => *tokens = rest,
            [TokenTree::Ident(word), rest @ ..] if word == "as" => *tokens = rest,
            _ => break,
        }
    }
    vec![path]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether there is a cycle when the folder `a` imports the folder `b`, which holds `code`.
    fn has_cycle(code: &str) -> bool {
        let src = tempfile::tempdir().unwrap();
        let files = [
            ("lib.rs", "mod a; mod b; mod loose; pub use a::{A, B as Alias};"),
            ("a/mod.rs", "use crate::b::B;"),
            ("b/mod.rs", code),
            ("loose.rs", "use crate::a::A;"),
        ];
        for (name, text) in files {
            let file = src.path().join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
        }
        Crate::read(src.path()).unwrap().cycle().is_some()
    }

    #[test]
    fn an_import_counts_however_it_is_written() {
        for code in [
            "use crate::{b::B, a::{self, A}};",
            "use super::a::A;",
            "mod inner { use super::super::a::A; }",
            "fn f() { crate::a::f() }",
            "use crate::A;",
            "use crate::Alias;",
            "use crate::loose::L;",
            "#[cfg(test)] mod tests; use crate::*;",
        ] {
            assert!(has_cycle(code), "{code}");
        }
    }

    #[test]
    fn comments_tests_and_inner_modules_do_not_count() {
        for code in [
            "/// [`crate::A`]\npub(crate) struct B;",
            "#[cfg(test)] mod tests { use crate::A; }",
            "mod inner { use super::a; }",
        ] {
            assert!(!has_cycle(code), "{code}");
        }
    }
}
