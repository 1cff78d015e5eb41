//! Whether a decoded value is the one that was written.
//!
//! Nearly always the reader's trace has the writer's checksum, and that settles it. If it has not,
//! either the type has changed, or its `Deserialize` impl is no mirror image of its `Serialize`
//! impl. The two are told apart in one of two ways:
//!
//! - A reader that can serialize writes the value again, and must get the writer's checksum.
//! - Readers of keys and checkpoints need not be able to. So those values come with a
//!   [`Description`], which has the names themselves.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::guard::{Guard, VariantsBy};
use super::names::WrittenNames;
use super::trace::{SOME_AS_NULL, Trace};
use super::{CodecError, de, ser};

/// Deeper than [`WrittenNames`] nests.
const TABLE_DEPTH: usize = 8;

/// All that a writer says about a value's shape.
struct Description {
    checksum: u32,
    checksum_of_kinds: u32,
    names: WrittenNames,
}

impl Description {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (checksum, rest) = bytes.split_first_chunk()?;
        let checksum = u32::from_le_bytes(*checksum);
        let (checksum_of_kinds, names) = match rest {
            [] => (checksum, WrittenNames::default()),
            _ => de::decode(rest, TABLE_DEPTH, &Guard::for_input(rest)).ok()?,
        };
        Some(Self { checksum, checksum_of_kinds, names })
    }
}

/// Appends the [`Description`] of a value. Without names it is only the checksum.
pub(super) fn describe(trace: Trace, out: &mut Vec<u8>) {
    out.extend_from_slice(&trace.checksum().to_le_bytes());
    let checksum_of_kinds = trace.checksum_of_kinds();
    let table = trace.into_table();
    if !table.is_empty() {
        let rest = (checksum_of_kinds, table.written());
        bincode::serde::encode_into_std_write(rest, out, bincode::config::standard())
            .expect("our own types encode into memory");
    }
}

/// The value, if reading it leaves exactly the writer's trace.
#[inline(always)]
fn read_exactly<T: DeserializeOwned>(bytes: &[u8], checksum: u32, depth: usize) -> Option<T> {
    let guard = Guard::for_input(bytes);
    let value = de::try_decode(bytes, depth, &guard);
    value.filter(|_| guard.trace.checksum() == checksum)
}

fn read_with_names<T: DeserializeOwned>(
    bytes: &[u8],
    depth: usize,
    variants_by: VariantsBy,
) -> Result<(T, Trace), CodecError> {
    let guard = Guard { trace: Trace::with_table(), variants_by, ..Guard::for_input(bytes) };
    let value = de::decode(bytes, depth, &guard)?;
    Ok((value, guard.trace))
}

/// Decodes a value of whose shape nothing is known.
pub(super) fn read_unchecked<T: DeserializeOwned>(
    bytes: &[u8],
    depth: usize,
) -> Result<T, CodecError> {
    de::decode(bytes, depth, &Guard { variants_by: VariantsBy::Index, ..Guard::for_input(bytes) })
}

fn changed(detail: impl std::fmt::Display) -> CodecError {
    CodecError::OtherShape(detail.to_string())
}

fn checksums_differ(read: u32, written: u32) -> CodecError {
    if read ^ written == SOME_AS_NULL {
        let problem = "inside `Json<T>`: a `Some` was written as `null`, and came back as `None`";
        CodecError::Invalid(problem.into())
    } else {
        changed("its fields, variants or primitive types are not those that were written")
    }
}

/// Whether two encodings could differ only in the order of a map's or a set's items.
fn has_same_bytes(a: &[u8], b: &[u8]) -> bool {
    let counts = |bytes: &[u8]| {
        let mut counts = [0usize; 256];
        bytes.iter().for_each(|byte| counts[usize::from(*byte)] += 1);
        counts
    };
    a == b || counts(a) == counts(b)
}

/// Decodes a value whose shape had this checksum when it was written.
#[inline(always)]
pub(super) fn read<T>(
    bytes: &[u8],
    checksum: u32,
    depth: usize,
    value: &mut Option<T>,
) -> Result<(), CodecError>
where
    T: Serialize + DeserializeOwned,
{
    #[cold]
    #[inline(never)]
    fn retry<T>(
        bytes: &[u8],
        checksum: u32,
        depth: usize,
        value: &mut Option<T>,
    ) -> Result<(), CodecError>
    where
        T: Serialize + DeserializeOwned,
    {
        read_and_rewrite(bytes, checksum, depth).map(|read| *value = Some(read))
    }
    *value = read_exactly(bytes, checksum, depth);
    if value.is_some() { Ok(()) } else { retry(bytes, checksum, depth, value) }
}

fn read_and_rewrite<T>(bytes: &[u8], checksum: u32, depth: usize) -> Result<T, CodecError>
where
    T: Serialize + DeserializeOwned,
{
    let (value, read) = read_with_names::<T>(bytes, depth, VariantsBy::Index)?;
    let read_checksum = read.checksum();
    if read_checksum == checksum {
        return Ok(value);
    }
    let guard = Guard { trace: Trace::with_table(), ..Guard::default() };
    let mut again = Vec::new();
    let is_rewritten = ser::encode(&value, usize::MAX, depth, &guard, &mut again).is_ok();
    if !is_rewritten {
        return Err(checksums_differ(read_checksum, checksum));
    }
    if guard.trace.checksum() != checksum {
        // Tidying may have changed the value's shape, and aliases the reader's trace.
        let trace = Trace::without_aliases(guard.trace.into_table());
        let guard = Guard { trace, variants_by: VariantsBy::Index, ..Guard::for_input(bytes) };
        let is_same =
            de::decode::<T>(bytes, depth, &guard).is_ok() && guard.trace.checksum() == checksum;
        return is_same.then_some(value).ok_or_else(|| checksums_differ(read_checksum, checksum));
    }
    // The shape is the writer's. But if the bytes are not, the reader has either tidied the value
    // or put it in fields that are never written.
    if !has_same_bytes(bytes, &again) {
        read.into_table().check_fields(&guard.trace.into_table().written()).map_err(changed)?;
    }
    Ok(value)
}

/// Decodes a value that came with a [`Description`].
pub(super) fn read_described<T: DeserializeOwned>(
    bytes: &[u8],
    description: &[u8],
    depth: usize,
) -> Result<T, CodecError> {
    let checksum = description.first_chunk().map(|it| u32::from_le_bytes(*it));
    if let Some(value) = checksum.and_then(|checksum| read_exactly(bytes, checksum, depth)) {
        return Ok(value);
    }
    let (mut value, read) = read_with_names::<T>(bytes, depth, VariantsBy::Index)?;
    let written = Description::parse(description).ok_or_else(|| changed("its shape is damaged"))?;
    if read.checksum() == written.checksum {
        return Ok(value);
    }
    let check_kinds = |read: Trace| match read.checksum_of_kinds() {
        kinds if kinds == written.checksum_of_kinds => Ok(read.into_table()),
        kinds => Err(checksums_differ(kinds, written.checksum_of_kinds)),
    };
    let mut names = check_kinds(read)?;
    // Among aliases, an index does not say which variant it is. Asking by name does.
    let choices = names.choose_variants(&written.names).map_err(changed)?;
    let is_as_listed =
        choices.iter().all(|((_, listed, index), name)| listed.get(*index as usize) == Some(name));
    if !choices.is_empty() {
        match read_with_names(bytes, depth, VariantsBy::Chosen(Box::new(choices))) {
            Ok((by_name, read)) => (value, names) = (by_name, check_kinds(read)?),
            // A hand-written impl may take nothing but an index.
            Err(_) if is_as_listed => {}
            Err(error) => return Err(error),
        }
    }
    names.check_fields(&written.names).map_err(changed)?;
    Ok(value)
}
