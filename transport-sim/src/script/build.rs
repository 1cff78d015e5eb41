//! The builds of a plan's program. They differ in the shape or the version of its task, which
//! carries a stamp: a reader that finds any other than its own has been given a wrong value.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fmt::Debug;

/// A build's stamp.
pub(crate) trait Stamp:
    Debug + PartialEq + Serialize + DeserializeOwned + Send + 'static
{
    const VERSION: u32;
    const TRUE: Self;

    /// The `value-is-true` check.
    fn verify(&self) -> Result<(), String> {
        let wrong = || format!("{self:?} was read where {:?} is written", Self::TRUE);
        (*self == Self::TRUE).then_some(()).ok_or_else(wrong)
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Order {
    Keep,
    Archive,
    Delete,
}

/// Version 1 has version 0's shape, and means other things by it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Versioned<const VERSION: u32> {
    from: u32,
    to: u32,
    order: Order,
}

pub(crate) type Current = Versioned<0>;
pub(crate) type Next = Versioned<1>;

impl<const VERSION: u32> Stamp for Versioned<VERSION> {
    const VERSION: u32 = VERSION;
    const TRUE: Self = Self { from: 1, to: 2 + VERSION, order: Order::Archive };
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum LongerOrder {
    Keep,
    Tag,
    Archive,
    Delete,
}

/// Version 0 with its fields swapped, by someone who forgot to raise it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SwappedFields {
    to: u32,
    from: u32,
    order: Order,
}

impl Stamp for SwappedFields {
    const VERSION: u32 = 0;
    const TRUE: Self = Self { from: 1, to: 2, order: Order::Archive };
}

/// Version 0 with a variant inserted, likewise.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct InsertedVariant {
    from: u32,
    to: u32,
    order: LongerOrder,
}

impl Stamp for InsertedVariant {
    const VERSION: u32 = 0;
    const TRUE: Self = Self { from: 1, to: 2, order: LongerOrder::Archive };
}
