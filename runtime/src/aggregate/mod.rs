//! Write aggregators: many producers, few large writes, and nothing acknowledged is lost.
//!
//! Implement [`Sink`], register it on the workers with
//! [`register_sink`](crate::NodeBuilder::register_sink), and start it with
//! [`Executor::aggregate`](crate::Executor::aggregate).

mod batch;
mod body;
mod duplicates;
mod handle;
mod writer;

pub use batch::{Batch, Held, Written};
pub(crate) use body::registration;
pub use handle::{Aggregator, AggregatorBuilder, AggregatorId};
pub use tasklane_core::RecordId;
pub use writer::{Ack, WriteError, Writer};

use crate::task::context::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A store of partitions, as an aggregator writes to it.
///
/// The value holds its parameters, and travels to the aggregator and to its producers. An error or a
/// panic in any method fails the aggregator's attempt, and goes to its failover policy.
pub trait Sink: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Names the sink across the cluster. No task or job may have the same name.
    const NAME: &'static str;
    /// As [`Task::VERSION`](crate::Task::VERSION), for all the types here.
    const VERSION: u32 = 0;
    /// What a batch is sorted by.
    type Key: Ord + Serialize + DeserializeOwned + Send + 'static;
    /// The rest of a record.
    type Value: Serialize + DeserializeOwned + Send + 'static;
    /// An open partition, such as a connection.
    type Shard: Send + 'static;
    /// What the writes add up to. It goes to the owner with every commit, so keep it small.
    type Summary: Default + Serialize + DeserializeOwned + Send + 'static;
    /// How it fails.
    type Error: Serialize + DeserializeOwned + Send + 'static;

    /// The partition of a key. It is asked again after [`Written::Moved`]; and with several
    /// aggregators, also on each producer's node, to pick one of them.
    fn partition(&self, key: &Self::Key, cx: &Context) -> u32;

    /// Opens a partition, when it has a batch to write and is not open.
    fn open(
        &self,
        partition: u32,
        cx: &Context,
    ) -> impl Future<Output = Result<Self::Shard, Self::Error>> + Send;

    /// Writes a batch. Each partition has one at a time, but for a replaced aggregator's.
    ///
    /// After a failure, records that were written may come again, in other batches and under a
    /// higher [`epoch`](Batch::epoch). Make that harmless by a unique key or a version in the record,
    /// or by storing the context's `task_id` and [`Batch::ids`] in the same transaction.
    fn write(
        &self,
        shard: &mut Held<Self::Shard>,
        batch: Batch<Self>,
        cx: &Context,
    ) -> impl Future<Output = Result<Written<Self::Summary>, Self::Error>> + Send;

    /// Adds one batch's summary, or one aggregator's, to the total.
    fn merge(total: &mut Self::Summary, part: Self::Summary);

    /// Whether `next` need not be written, since `kept` has the same key and is in the same batch.
    /// It is held against the last 64 kept, and is acknowledged with them.
    ///
    /// A key's last record in a batch is always written, so the answers never change the last value
    /// that a store is given. If it and the kept one before it are duplicates of each other, it takes
    /// that one's place. For that, this is also asked with the last record as `kept`.
    fn is_duplicate(&self, kept: &Self::Value, next: &Self::Value) -> bool {
        let _ = (kept, next);
        false
    }

    /// Closes a shard that is idle, has moved or is no longer needed. One whose aggregator fails or
    /// is cancelled is only dropped.
    ///
    /// By default it is dropped on a thread that may block. If dropping never blocks, overriding
    /// this saves that hop, which is most of the cost of a tiny batch.
    fn close(
        &self,
        shard: Self::Shard,
        cx: &Context,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send {
        async move {
            if std::mem::needs_drop::<Self::Shard>() {
                cx.blocking(move || drop(shard)).await;
            }
            Ok(())
        }
    }
}
