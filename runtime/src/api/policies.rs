//! The stock policies, the traits for your own, and typed access to what a policy is shown.
//!
//! The core keeps tasks, keys and errors encoded. Import the `Ext` traits to decode them:
//!
//! ```
//! use tasklane::policies::{FailoverPolicy, Failure, FailureExt, Remap, Verdict};
//! # use tasklane::{Context, Task};
//! # #[derive(serde::Serialize, serde::Deserialize)] struct Charge;
//! # #[derive(serde::Serialize, serde::Deserialize)] enum PayError { Busy, Declined }
//! # impl Task for Charge {
//! #     const NAME: &'static str = "charge"; type Output = (); type Error = PayError;
//! #     async fn run(self, _: Context) -> Result<(), PayError> { Ok(()) }
//! # }
//!
//! struct RetryBusy { fallback: Remap }
//!
//! impl FailoverPolicy for RetryBusy {
//!     fn on_failure(&mut self, cx: &mut Failure<'_>) -> Verdict {
//!         match cx.error::<Charge>() {
//!             Some(PayError::Busy) if cx.failures() < 4 => Verdict::retry(),
//!             _ => self.fallback.on_failure(cx),
//!         }
//!     }
//! }
//! ```

use super::builder;
use crate::codec;
use crate::task::Task;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tasklane_core::internals::{Key, shape_of};
pub use tasklane_core::policy::{
    AttemptOutcome, AttemptView, BacklogOrder, FailoverPolicy, Failure, KeyMapping, Load,
    MappingPolicy, Ordered, Placement, Position, QueuePolicy, Reason, Selection, StealPolicy,
    TaskView, Tenant, Theft, Turn, Verdict, Victims, Waiting,
};
pub use tasklane_policies::*;

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::TaskView<'_> {}
    impl Sealed for super::Failure<'_> {}
    impl Sealed for super::KeyMapping<'_> {}
    impl Sealed for super::Waiting {}
}

/// Decodes the task that a policy is asked about.
pub trait TaskViewExt: sealed::Sealed {
    /// Whether it is a `T`.
    fn is<T: Task>(&self) -> bool;
    /// The task, if it is a `T`.
    fn decode<T: Task>(&self) -> Option<T>;
    /// Its keys, if they decode as `K`.
    fn decode_keys<K: DeserializeOwned>(&self) -> Option<Vec<K>>;
}

impl TaskViewExt for TaskView<'_> {
    fn is<T: Task>(&self) -> bool {
        (self.name(), self.version()) == (T::NAME, T::VERSION)
    }

    fn decode<T: Task>(&self) -> Option<T> {
        self.is::<T>().then(|| codec::decode(self.payload(), self.max_value_depth()).ok())?
    }

    fn decode_keys<K: DeserializeOwned>(&self) -> Option<Vec<K>> {
        let decode = |key| codec::decode_described(key, self.max_value_depth()).ok();
        self.keys().with_shapes().map(decode).collect()
    }
}

/// Decodes the error that a failover policy is asked about.
pub trait FailureExt: sealed::Sealed {
    /// The error that the task returned, if it did and is a `T`.
    fn error<T: Task>(&self) -> Option<T::Error>;
}

impl FailureExt for Failure<'_> {
    fn error<T: Task>(&self) -> Option<T::Error> {
        let bytes = self.error_bytes().filter(|_| self.task().is::<T>())?;
        codec::decode(bytes, self.task().max_value_depth()).ok()
    }
}

/// Decodes the keys that a mapping policy is asked about.
pub trait KeyMappingExt: sealed::Sealed {
    /// The key at `index`, if there is one and it decodes as `K`.
    fn key<K: DeserializeOwned>(&self, index: usize) -> Option<K>;
}

impl KeyMappingExt for KeyMapping<'_> {
    fn key<K: DeserializeOwned>(&self, index: usize) -> Option<K> {
        decode_key(self.keys().get(index)?, self.max_value_depth()).ok()
    }
}

/// Compares the key of an attempt that a queue policy is shown.
pub trait WaitingExt: sealed::Sealed {
    /// Whether its task has this key, and no other.
    fn has_key<K: Serialize + ?Sized>(&self, key: &K) -> bool;
}

impl WaitingExt for Waiting {
    fn has_key<K: Serialize + ?Sized>(&self, key: &K) -> bool {
        let limits = codec::Limits { bytes: usize::MAX, depth: builder::MAX_DEPTH };
        codec::encoding::encode_key(key, limits).is_ok_and(|it| self.key() == Some(it.digest()))
    }
}

/// Decodes one of the keys that a mapping policy is being asked about.
fn decode_key<K: DeserializeOwned>(bytes: &[u8], depth: usize) -> Result<K, codec::CodecError> {
    codec::decode_described(Key { bytes, shape: &shape_of(bytes) }, depth)
}

/// Makes a locator for [`Collocate::by`] from a function that gives the names of the nodes that
/// hold a key, best first.
///
/// A key that does not decode as `K` fails its task with an error that names the policy.
///
/// ```
/// use tasklane::policies::{Collocate, locator};
///
/// let by_shard = Collocate::by(locator(|user: u64| [format!("db-{}", user % 4)]));
/// ```
pub fn locator<K: DeserializeOwned, I: IntoIterator<Item: Into<String>>>(
    mut holders: impl FnMut(K) -> I + Send + 'static,
) -> impl FnMut(&[u8]) -> Vec<String> + Send + 'static {
    move |bytes| match decode_key(bytes, builder::MAX_DEPTH) {
        Ok(key) => holders(key).into_iter().map(Into::into).collect(),
        Err(error) => panic!("a key is no `{}`: {error}", std::any::type_name::<K>()),
    }
}
