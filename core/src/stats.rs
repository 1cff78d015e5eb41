//! A node's counters.

/// Under another name, serde does not try to borrow it from its input.
type Name = &'static str;

/// What a node has done since it started, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Stats {
    /// As an owner: tasks taken. Each part of a broadcast or of `submit_keys` counts as one, and so
    /// do a job, each of its maps and reduces, and a fork that leaves its slot.
    pub submitted: u64,
    /// As an owner: tasks that ended in a value.
    pub succeeded: u64,
    /// As an owner: tasks that ended in an error other than a cancel.
    pub failed: u64,
    /// As an owner: tasks that were cancelled.
    pub cancelled: u64,
    /// As an owner: tasks that were granted at least one retry.
    pub failed_over: u64,
    /// As an owner: retries granted.
    pub retries: u64,
    /// As an owner: how often a waiting task moved to an idle node.
    pub stolen: u64,
    /// Forks of its attempts that other nodes took.
    pub forks_stolen: u64,
    /// As an owner: tasks that have not ended.
    pub unresolved: usize,
    /// As an owner: those of them that no worker has at present.
    pub waiting: usize,
    /// As an owner: attempts sent that have not been answered, cancelled ones included.
    pub in_flight: usize,
    /// As an owner: the bytes of checkpoints held.
    pub checkpoint_bytes: usize,
    /// As a worker: bodies entered.
    pub started: u64,
    /// As a worker: attempts that wait for a slot.
    pub queued: usize,
    /// As a worker: attempts begun that have not ended.
    pub running: usize,
    /// As an owner: the bytes of its jobs' manifests and finished partitions.
    pub job_bytes: usize,
    /// As an owner: the kept values that something refers to, or that it may have to make again.
    pub kept: usize,
    /// As an owner: the bytes that it holds for those, which count in `max_task_bytes`.
    pub kept_bytes: usize,
    /// As an owner: the permits of limits that it holds or has asked for.
    pub permits: usize,
    /// As a worker: map outputs and kept values that it holds.
    pub held_outputs: usize,
    /// Fetches of map outputs and kept values that it waits for, relays or serves.
    pub fetches: usize,
    /// As a worker: the bytes of shuffles and kept values in memory.
    pub shuffle_bytes: usize,
    /// As a worker: the bytes of shuffles and kept values on disk.
    pub spilled_bytes: usize,
    /// Streams of records: its own to aggregators, and any node's to those that it owns.
    pub streams: usize,
    /// As a worker: the memory that its aggregators hold or have promised.
    pub aggregator_bytes: usize,
    /// Durable tasks that it has added to its store, apart from those of schedules.
    pub durable_submitted: u64,
    /// Its claims of durable tasks.
    pub durable_claimed: u64,
    /// Durable tasks whose values it has sent to its store.
    pub durable_succeeded: u64,
    /// Durable tasks that it has sent to its store as failed for good.
    pub durable_failed: u64,
    /// Its calls to its store, each of which is one transaction.
    pub store_calls: u64,
    /// Those of them that failed.
    pub store_errors: u64,
    /// Durable tasks that it has claimed, and whose ends it has yet to send to its store.
    pub durable_held: usize,
    /// Its users' requests about durable tasks that have no answer yet.
    pub durable_requests: usize,
    /// The members in view, this node included.
    pub members: usize,
    /// In a simulation: a table that is not empty, though every gauge is zero.
    #[doc(hidden)]
    #[cfg_attr(feature = "transcripts", serde(deserialize_with = "crate::transcript::maybe_name"))]
    pub leftover: Option<Name>,
}

/// Declares the names of some fields, and a method that gives their values in the same order.
macro_rules! fields {
    ($names:ident, $values:ident: $($field:ident),*) => {
        const $names: &[&str] = &[$(stringify!($field)),*];

        impl Stats {
            /// The values without their names, which a driver compares at every turn.
            #[doc(hidden)]
            #[inline]
            pub fn $values(&self) -> [u64; $names.len()] {
                [$(self.$field as u64),*]
            }
        }
    };
}

fields!(COUNTERS, counter_values: submitted, succeeded, failed, cancelled, failed_over, retries,
    stolen, forks_stolen, started, durable_submitted, durable_claimed, durable_succeeded,
    durable_failed, store_calls, store_errors);
fields!(GAUGES, gauge_values: unresolved, waiting, in_flight, checkpoint_bytes, queued, running,
    job_bytes, held_outputs, fetches, shuffle_bytes, spilled_bytes, streams, aggregator_bytes,
    durable_held, durable_requests, kept, kept_bytes, permits, members);

impl Stats {
    /// Whether the node holds nothing of any task or job.
    pub fn is_idle(&self) -> bool {
        Self { members: 0, ..*self }.gauge_values().iter().all(|value| *value == 0)
    }

    /// The fields that only ever rise, by name.
    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        COUNTERS.iter().copied().zip(self.counter_values())
    }

    /// The fields that say what the node holds now, by name.
    pub fn gauges(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        GAUGES.iter().copied().zip(self.gauge_values())
    }
}
