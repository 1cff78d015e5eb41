//! Lists the public items of several crates, from their rustdoc JSON. `.ci/api` runs it.
//!
//! Rustdoc names some types by the private module that defines them. The listing names them by a
//! public path instead, so that moving a file changes no line.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::Path;

/// Only paths into crates whose names begin with this are rewritten.
const OUR_CRATES: &str = "tasklane";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [json_folder, out_folder, crates @ ..] = &arguments[..] else {
        return Err("usage: list-api JSON_FOLDER OUT_FOLDER CRATE...".into());
    };
    let json = |name: &str| Path::new(json_folder).join(name.replace('-', "_") + ".json");
    let listings = crates.iter().map(|name| items(&json(name))).collect::<Result<Vec<_>, _>>()?;
    let public = listings.iter().flatten().filter_map(|line| declared_path(line)).collect();
    for (name, listing) in crates.iter().zip(&listings) {
        // Sorted, the lines do not show how a type's methods are divided among `impl` blocks.
        let lines: BTreeSet<_> = listing.iter().map(|it| with_public_paths(it, &public)).collect();
        let text: String = lines.into_iter().map(|line| line + "\n").collect();
        std::fs::write(Path::new(out_folder).join(format!("{name}.txt")), text)?;
    }
    Ok(())
}

fn items(json: &Path) -> Result<Vec<String>, Box<dyn Error>> {
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    // Losing `Send` or `Sync` breaks users. The other auto traits would only lengthen the list.
    let is_noise = |line: &String| {
        ["::Freeze for", "::UnsafeUnpin for", "UnwindSafe for"].iter().any(|it| line.contains(it))
    };
    Ok(api.items().map(ToString::to_string).filter(|line| !is_noise(line)).collect())
}

/// Splits `text` after the path that it begins with.
fn split_path(text: &str) -> (&str, &str) {
    let end = text.find(|it: char| !it.is_alphanumeric() && it != '_' && it != ':');
    text.split_at(text[..end.unwrap_or(text.len())].trim_end_matches(':').len())
}

/// The path of the type or trait that `line` declares or re-exports.
fn declared_path(line: &str) -> Option<&str> {
    let keywords = ["pub struct ", "pub enum ", "pub trait ", "pub type ", "pub use "];
    let (_, rest) = keywords.iter().find_map(|keyword| line.split_once(keyword))?;
    Some(split_path(rest).0)
}

fn with_public_paths(mut line: &str, public: &BTreeSet<&str>) -> String {
    let mut rewritten = String::new();
    while let Some(start) = line.find(OUR_CRATES) {
        let (path, rest) = split_path(&line[start..]);
        rewritten += &line[..start];
        rewritten += &public_path(path, public);
        line = rest;
    }
    rewritten + line
}

/// Replaces a type's private path by the shortest public one with the same crate and name. A type
/// that has none, such as a sealed trait, gets `_` for its modules.
fn public_path(path: &str, public: &BTreeSet<&str>) -> String {
    let segments: Vec<_> = path.split("::").collect();
    let Some(place) = segments.iter().position(|it| it.starts_with(char::is_uppercase)) else {
        return path.into();
    };
    let (of_type, member) = path.split_at(segments[..=place].join("::").len());
    if public.contains(of_type) {
        return path.into();
    }
    let (start, end) = (format!("{}::", segments[0]), format!("::{}", segments[place]));
    let namesakes = public.iter().filter(|it| it.starts_with(&start) && it.ends_with(&end));
    match namesakes.min_by_key(|it| it.len()) {
        Some(found) => format!("{found}{member}"),
        None => format!("{start}_{end}{member}"),
    }
}

#[test]
fn private_paths_become_public_ones() {
    let public = ["tasklane::Node", "tasklane::a::Batch", "tasklane::Batch"].into();
    assert_eq!(
        with_public_paths("fn tasklane::a::Batch::f(tasklane::api::Node, tasklane::b::C)", &public),
        "fn tasklane::a::Batch::f(tasklane::Node, tasklane::_::C)"
    );
}
