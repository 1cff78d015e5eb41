//! The bookkeeping that encoding and decoding share, so that both refuse the same values.

use std::cell::{Cell, OnceCell, RefCell};

use super::CodecError;
use super::names::VariantChoices;
use super::trace::Trace;

/// How many more items than bytes a value may have, over all its sequences and maps.
///
/// An item that takes any room has a first byte that starts no other item, since a nested
/// collection opens with its length. So only empty items, such as `()`, draw on this allowance.
pub const SPARE_ITEMS: usize = 1 << 20;

/// Whether an encoding of `bytes` bytes may hold `items` items.
#[inline]
pub(super) fn items_fit(items: usize, bytes: usize) -> bool {
    items <= bytes.saturating_add(SPARE_ITEMS)
}

/// A reason the wrappers refuse a value.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    TooDeep,
    SkippedField(&'static str),
    UnknownLength,
    NeedsSelfDescription,
    TooManyEmptyItems,
    FalseLength,
    NotFinite,
}

impl Fault {
    /// The error to report, given the depth limit that was in force.
    #[cold]
    pub(super) fn into_error(self, depth: usize) -> CodecError {
        const ADVICE: &str = "wrap the type that uses it in `Json<T>`";
        CodecError::Invalid(match self {
            Self::TooDeep => return CodecError::TooDeep { limit: depth },
            Self::SkippedField(name) => format!(
                "field `{name}` was left out by `#[serde(skip_serializing_if)]`, which the \
                 binary format cannot record: remove the attribute, or {ADVICE}"
            ),
            Self::UnknownLength => format!(
                "the binary format cannot carry `#[serde(flatten)]`, or any other map or \
                 sequence of unknown length: {ADVICE}"
            ),
            Self::NeedsSelfDescription => format!(
                "the binary format does not describe itself, so it cannot carry \
                 `#[serde(untagged)]`, `#[serde(tag)]`, `#[serde(flatten)]` or \
                 `serde_json::Value`: {ADVICE}"
            ),
            Self::TooManyEmptyItems => format!(
                "the value holds more than {SPARE_ITEMS} items that encode to nothing, such as \
                 `()`: send a count instead"
            ),
            Self::FalseLength => {
                "a sequence or map claims more items than the input can hold".to_owned()
            }
            Self::NotFinite => "JSON cannot carry NaN or an infinity".to_owned(),
        })
    }
}

/// How a reader is told which variant of an enum comes next.
#[derive(Default)]
pub(super) enum VariantsBy {
    /// By the name that its own list has at the written index. That list includes aliases, so only
    /// this way is the variant that it builds sure to be the one in its trace.
    #[default]
    ListedName,
    /// By the written index, which is all that some hand-written impls take.
    Index,
    /// By these names.
    Chosen(Box<VariantChoices>),
}

/// The running state of one call to encode or decode.
#[derive(Default)]
pub(super) struct Guard {
    /// The length of the input. Unused when encoding.
    pub(super) input: usize,
    /// The sum of the lengths of all sequences and maps so far.
    pub(super) items: Cell<usize>,
    /// When decoding: the bytes that the large items of sequences and maps take in place.
    pub(super) large_items: Cell<usize>,
    /// Kept here as well as raised, because a user's impl may reword or swallow the error.
    pub(super) fault: OnceCell<Fault>,
    pub(super) trace: Trace,
    /// Unused when encoding.
    pub(super) variants_by: VariantsBy,
    /// Where the binary encoder writes, unless it digests.
    pub(super) output: Output,
    /// The encoder behind the wrappers is JSON's, which can carry more than bincode.
    pub(super) is_json: bool,
    /// The encoder cuts any text that has more bytes than this.
    pub(super) longest_text: Option<usize>,
    /// The encoder writes to [`Digesting`](super::ser::Digesting).
    pub(super) is_digesting: bool,
    /// If so, a hash of the bytes so far.
    pub(super) digest: Cell<u64>,
}

/// A buffer that grows to a length of `end`, and only counts the writes that do not fit.
#[derive(Default)]
pub(super) struct Output {
    pub(super) bytes: RefCell<Vec<u8>>,
    pub(super) end: Cell<usize>,
    pub(super) dropped: Cell<usize>,
}

impl Output {
    /// Has `write` append this many bytes, if they fit.
    #[inline(always)]
    pub(super) fn append(&self, len: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.bytes.borrow_mut();
        if len <= bytes.capacity() - bytes.len() || self.make_room(&mut bytes, len) {
            write(&mut bytes);
        }
    }

    /// Returns whether the bytes fit.
    #[inline(never)]
    fn make_room(&self, bytes: &mut Vec<u8>, len: usize) -> bool {
        /// For what follows a long run, or the buffer would be doubled for a checksum.
        const SPARE: usize = 64;
        let room = self.end.get().saturating_sub(bytes.len());
        if len <= room {
            bytes.reserve(room.min(len.saturating_add(SPARE)));
        } else {
            self.dropped.set(self.dropped.get().saturating_add(len));
        }
        len <= room
    }
}

impl Guard {
    /// Whether the encoder writes to `output`.
    #[inline(always)]
    pub(super) fn has_output(&self) -> bool {
        !(self.is_json || self.is_digesting)
    }

    #[inline]
    pub(super) fn for_input(bytes: &[u8]) -> Self {
        Self { input: bytes.len(), ..Self::default() }
    }

    /// For a small type this compiles to nothing.
    #[inline(always)]
    pub(super) fn weigh_item<T>(&self) {
        if size_of::<T>() > super::footprint::VARIANT {
            self.large_items.set(self.large_items.get().saturating_add(size_of::<T>()));
        }
    }

    /// Wraps the outermost value, allowing `depth` levels.
    #[inline]
    pub(super) fn wrap<T>(&self, inner: T, depth: usize) -> Guarded<'_, T> {
        let left: u32 = depth.try_into().unwrap_or(u32::MAX);
        Level { guard: self, state: u64::from(left) * Level::ONE }.wrap(inner)
    }

    #[inline]
    pub(super) fn items(&self) -> usize {
        self.items.get()
    }

    #[inline]
    pub(super) fn add_items(&self, count: usize) {
        self.items.set(self.items.get().saturating_add(count));
    }

    /// Records `fault`, unless one came before it, and returns an error to unwind serde with.
    #[cold]
    pub(super) fn refuse<E>(&self, fault: Fault, custom: fn(&'static str) -> E) -> E {
        self.fault.get_or_init(|| fault);
        custom("the codec refused the value")
    }

    /// Fails with the first fault recorded.
    #[inline(always)]
    pub(super) fn check(&self, depth: usize) -> Result<(), CodecError> {
        let Some(fault) = self.fault.get() else { return Ok(()) };
        Err(fault.into_error(depth))
    }
}

/// Something that is true of a place within a value.
#[derive(Clone, Copy)]
pub(super) enum Flag {
    /// This value is all that a `Some` holds.
    InSome = 1,
    /// This value is the text of a `Json`.
    JsonText = 2,
}

/// A place within a value. It is passed down by copy, so nothing is undone on the way back up.
///
/// It is two words, so that it travels in registers.
#[derive(Clone, Copy)]
pub(super) struct Level<'a> {
    pub(super) guard: &'a Guard,
    /// [`Flag`]s in the lowest byte, and above that how many more levels are allowed.
    state: u64,
}

impl<'a> Level<'a> {
    const ONE: u64 = 1 << 8;

    #[inline]
    pub(super) fn is(self, flag: Flag) -> bool {
        self.state & flag as u64 != 0
    }

    #[inline]
    pub(super) fn with(self, flag: Flag) -> Self {
        Self { state: self.state | flag as u64, ..self }
    }

    /// The level below this one, or an error made by `custom` if that is past the limit.
    #[inline]
    pub(super) fn descend<E>(self, custom: fn(&'static str) -> E) -> Result<Self, E> {
        match self.state.checked_sub(Self::ONE) {
            Some(state) => Ok(Self { state: state & !(Flag::InSome as u64), ..self }),
            None => Err(self.guard.refuse(Fault::TooDeep, custom)),
        }
    }

    #[inline]
    pub(super) fn wrap<T>(self, inner: T) -> Guarded<'a, T> {
        Guarded { inner, level: self }
    }
}

/// One of serde's participants in encoding (a value, a serializer and so on) and the level it is at.
///
/// It implements the same trait as `inner`, and wraps whatever it hands on, so that users' impls
/// never meet bincode directly.
pub(super) struct Guarded<'a, T> {
    pub(super) inner: T,
    pub(super) level: Level<'a>,
}
