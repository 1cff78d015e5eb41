//! The field and variant names in a value, and whether a reader's agree with a writer's.
//!
//! A checksum cannot allow for names that differ harmlessly, as they do with `alias`, or when a
//! hand-written impl reads a struct as a tuple. The names themselves can.

use std::collections::BTreeMap;

use crate::rng::mix;
use serde::{Deserialize, Serialize};

pub(super) type Name = &'static str;
pub(super) type Names = &'static [Name];

/// Each distinct struct and variant of a value, with a sum over the positions at which it occurs.
/// A reader's entry and a writer's are about the same parts of the value if their sums are equal.
#[derive(Default)]
pub(super) struct NameTable {
    /// Under their fields' names, followed by the type's.
    structs: BTreeMap<Vec<Name>, u32>,
    variants: BTreeMap<Variant, u32>,
    /// The fields so far of the structs that are open, innermost last.
    open: Vec<Name>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Variant {
    type_name: Name,
    index: u32,
    name: Name,
    listed: Names,
}

/// A writer's table, as it travels.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct WrittenNames {
    structs: Vec<(u32, Vec<String>)>,
    variants: Vec<(u32, u32, String)>,
}

/// The name by which to ask a reader for the variant that was written with an index.
pub(super) type VariantChoices = BTreeMap<(Name, Names, u32), Name>;

fn add_position(sum: &mut u32, position: u64) {
    *sum = sum.wrapping_add(mix(!position) as u32);
}

/// Letter case and separators do not count, as `rename_all` may be given for one direction only.
fn same_name(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|it| !matches!(it, '_' | '-')).map(|it| it.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}

/// Whether the reader has the written fields in their order. Any others are taken for aliases.
fn has_fields(read: &[Name], written: &[impl AsRef<str>]) -> bool {
    let mut read = read.iter();
    written.iter().all(|name| read.any(|it| same_name(it, name.as_ref())))
}

impl NameTable {
    pub fn push_field(&mut self, name: Name) {
        self.open.push(name);
    }

    pub fn close_struct(&mut self, start: u64, type_name: Name, count: usize) {
        let first = self.open.len().saturating_sub(count);
        self.open.push(type_name);
        let names = &self.open[first..];
        match self.structs.get_mut(names) {
            Some(sum) => add_position(sum, start),
            None => add_position(self.structs.entry(names.to_vec()).or_default(), start),
        }
        self.open.truncate(first);
    }

    pub fn add_variant(&mut self, at: u64, type_name: Name, written: (u32, Name), listed: Names) {
        let (index, name) = written;
        let variant = Variant { type_name, index, name, listed };
        add_position(self.variants.entry(variant).or_default(), at);
    }

    pub fn is_empty(&self) -> bool {
        self.structs.is_empty() && self.variants.is_empty()
    }

    fn structs(&self) -> impl Iterator<Item = (u32, &[Name])> {
        self.structs.iter().map(|(names, sum)| (*sum, &names[..names.len() - 1]))
    }

    /// The fields that this table, a writer's, has for a struct whose reader lists these.
    #[cold]
    pub fn fields_among(&self, type_name: Name, listed: Names) -> Option<&[Name]> {
        let of_type = self.structs.keys().filter_map(|names| names.strip_suffix(&[type_name]));
        of_type.filter(|fields| has_fields(listed, fields)).max_by_key(|fields| fields.len())
    }

    /// The name that this table, a writer's, has for a variant whose reader lists these.
    #[cold]
    pub fn variant_among(&self, type_name: Name, index: u32, listed: Names) -> Option<Name> {
        let found =
            self.variants.keys().filter(|it| (it.type_name, it.index) == (type_name, index));
        found.map(|it| it.name).find(|name| has_fields(listed, &[name]))
    }

    /// This table as a writer's.
    pub fn written(&self) -> WrittenNames {
        let owned = |fields: &[Name]| fields.iter().map(|name| name.to_string()).collect();
        let variants = self.variants.iter().map(|(it, sum)| (*sum, it.index, it.name.into()));
        WrittenNames {
            structs: self.structs().map(|(sum, fields)| (sum, owned(fields))).collect(),
            variants: variants.collect(),
        }
    }

    /// Holds this table, a reader's, against the writer's fields. A struct that the other side
    /// takes for a tuple contradicts nothing, so both sides must have one that is unaccounted for.
    pub fn check_fields(&self, written: &WrittenNames) -> Result<(), String> {
        let agree = |read: (u32, &[Name]), written: &(u32, Vec<String>)| {
            read.0 == written.0 && has_fields(read.1, &written.1)
        };
        let stray_read =
            self.structs().find(|read| !written.structs.iter().any(|it| agree(*read, it)));
        let stray_written =
            written.structs.iter().find(|it| !self.structs().any(|read| agree(read, it)));
        match stray_read.zip(stray_written) {
            Some(((_, read), (_, written))) => Err(format!(
                "it was written with the fields {written:?}, and is read with {read:?}"
            )),
            None => Ok(()),
        }
    }

    /// For each variant in this table, a reader's, the reader's name for what was written there.
    pub fn choose_variants(&self, written: &WrittenNames) -> Result<VariantChoices, String> {
        let mut choices = VariantChoices::new();
        for (Variant { type_name, index, listed, .. }, sum) in &self.variants {
            let found = written.variants.iter().find(|it| (it.0, it.1) == (*sum, *index));
            let (.., name) = found.ok_or_else(|| format!("no `{type_name}` was written there"))?;
            let exact = listed.iter().find(|it| *it == name);
            let known = exact.or_else(|| listed.iter().find(|it| same_name(it, name)));
            let known =
                known.ok_or_else(|| format!("`{type_name}` has no variant {name:?} here"))?;
            choices.insert((type_name, listed, *index), known);
        }
        Ok(choices)
    }
}
