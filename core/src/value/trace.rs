//! The shape of a value: the kind of each primitive, and the names of its fields and variants.
//!
//! Encoding and decoding each keep a [`Trace`] of what passes through them. Equal traces mean that
//! the reader took the bytes for what the writer meant.
//!
//! A trace is a sum with one term for each primitive and each name, keyed by its *position*, and one
//! for the last position. All
//! items of a collection start from one position, so their order does not matter: a `HashMap` has
//! the same trace in every process.

use std::cell::{Cell, RefCell};

use crate::rng::mix;

use super::names::{Name, NameTable, Names};

/// What a primitive is read as. Types that give each other's true values, or else fail, are one
/// kind: `u32` and `u64`; or text, bytes and a sequence of `u8`.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Bool = 1,
    I8,
    Unsigned,
    Signed,
    F32,
    F64,
    Char,
    Option,
    Collection,
    Variant,
    /// Comes before the text of a `Json`.
    Json,
}

/// Flips the checksum of a value in which JSON wrote a `Some` as `null`. No reader's trace has it,
/// so the reader must show by other means that the `Some` came back.
pub(super) const SOME_AS_NULL: u32 = 0x5a17_c3e9;

/// It takes a word at a time, so that the compiler can work it out for a literal.
#[inline]
fn hash_name(name: Name, index: u64) -> u64 {
    let (words, rest) = name.as_bytes().as_chunks();
    let rest = rest.iter().fold(0, |word, byte| word << 8 | u64::from(*byte));
    let first = mix(index.wrapping_add(0x9e37_79b9_7f4a_7c15)) ^ rest;
    words.iter().fold(mix(first), |hash, word| mix(hash ^ u64::from_le_bytes(*word)))
}

#[inline]
fn add(sum: &Cell<u64>, term: u64) {
    sum.set(sum.get().wrapping_add(term));
}

/// The positions of an open collection.
#[derive(Clone, Copy)]
pub(super) struct Collection {
    of_items: u64,
    after: u64,
}

/// The shape of as much of a value as has been written or read.
#[derive(Default)]
pub(super) struct Trace {
    position: Cell<u64>,
    kinds: Cell<u64>,
    names: Cell<u64>,
    /// [`SOME_AS_NULL`] or 0. A narrower field would be cleared by stores that overlap, which stall a read.
    flip: Cell<u64>,
    /// The names themselves, if they are wanted.
    table: Option<Box<RefCell<NameTable>>>,
    /// The names that the reader's own type writes, which stand in for its lists with aliases.
    own: Option<Box<NameTable>>,
}

impl Trace {
    /// A trace that keeps the names as well as their sum.
    pub fn with_table() -> Self {
        Self { table: Some(Box::default()), ..Self::default() }
    }

    /// A reader's trace that leaves out aliases, as far as `own` shows which names are none.
    pub fn without_aliases(own: NameTable) -> Self {
        Self { own: Some(Box::new(own)), ..Self::default() }
    }

    pub fn note_some_as_null(&self) {
        self.flip.set(SOME_AS_NULL.into());
    }

    pub fn has_some_as_null(&self) -> bool {
        self.flip.get() != 0
    }

    #[inline]
    pub fn position(&self) -> u64 {
        self.position.get()
    }

    #[inline]
    pub fn primitive(&self, kind: Kind) {
        add(&self.kinds, mix(self.position() ^ mix(kind as u64)));
        add(&self.position, 1);
    }

    /// A `u8` adds no term. So a `Vec<u8>` has the trace of a byte string, and an array of bytes
    /// costs next to nothing.
    #[inline(always)]
    pub fn bytes(&self, count: u32) {
        add(&self.position, count.into());
    }

    #[inline]
    pub fn open_collection(&self) -> Collection {
        self.primitive(Kind::Collection);
        Collection { of_items: mix(self.position()), after: self.position() }
    }

    #[inline]
    pub fn begin_item(&self, collection: Collection) {
        self.position.set(collection.of_items);
    }

    #[inline]
    pub fn close_collection(&self, collection: Collection) {
        self.position.set(collection.after);
    }

    /// A writer gives the field with this index, of the struct that began at `start`.
    #[inline]
    pub fn write_field(&self, start: u64, index: usize, name: Name) {
        add(&self.names, mix(start ^ hash_name(name, index as u64)));
        if let Some(table) = &self.table {
            table.borrow_mut().push_field(name);
        }
    }

    /// A writer has given all `count` fields of the struct that began at `start`.
    #[inline]
    pub fn close_struct(&self, start: u64, type_name: Name, count: usize) {
        if let Some(table) = &self.table {
            table.borrow_mut().close_struct(start, type_name, count);
        }
    }

    /// A reader asks for a struct. It gives all the names at once, aliases among them.
    #[inline]
    pub fn read_struct(&self, type_name: Name, fields: Names) {
        if let Some(own) = self.own.as_ref().and_then(|own| own.fields_among(type_name, fields)) {
            let start = self.position();
            return (0..).zip(own).for_each(|(index, name)| self.write_field(start, index, name));
        }
        for (index, name) in fields.iter().enumerate() {
            self.write_field(self.position(), index, name);
        }
        self.close_struct(self.position(), type_name, fields.len());
    }

    /// `listed` has all the variants that a reader knows. A writer has no such list.
    #[inline]
    pub fn variant(&self, type_name: Name, index: u32, name: Name, listed: Names) {
        let own = self.own.as_ref().and_then(|own| own.variant_among(type_name, index, listed));
        let name = own.unwrap_or(name);
        add(&self.names, mix(self.position() ^ hash_name(name, !u64::from(index))));
        if let Some(table) = &self.table {
            table.borrow_mut().add_variant(self.position(), type_name, (index, name), listed);
        }
        self.primitive(Kind::Variant);
    }

    /// The checksum of the whole shape.
    #[inline]
    pub fn checksum(&self) -> u32 {
        self.fold(self.kinds.get().wrapping_add(self.names.get()))
    }

    /// The checksum that the shape would have without its names.
    pub fn checksum_of_kinds(&self) -> u32 {
        self.fold(self.kinds.get())
    }

    #[inline]
    fn fold(&self, sum: u64) -> u32 {
        let sum = sum.wrapping_add(mix(!self.position()));
        (sum ^ sum >> 32) as u32 ^ self.flip.get() as u32
    }

    /// The names, or none if they were not kept.
    pub fn into_table(self) -> NameTable {
        self.table.map(|table| table.into_inner()).unwrap_or_default()
    }
}
