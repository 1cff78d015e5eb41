//! What a driver or a simulator needs. Any release may change it.

pub use crate::aggregation::{BatchAction, Batcher, Batching, Decoded, Entry, Ledger};
pub use crate::aggregation::{Outbox, StreamEnd};
pub use crate::batch::{MAX_ITEM, Payloads, Values};
pub use crate::bug::Bug;
pub use crate::event::{Budgets, DownReason, Event, Mark, Shared, Submitted};
pub use crate::forks::{Fork, ForkDeque, ForkTable, Joined, Promotion, Rejoin, Survey, Taken};
pub use crate::identity::{Checkpoint, ChildNames, Finished, Identity, MAX_NAMED_CHILDREN};
pub use crate::ids::{ConnId, RunId, TaskKey};
pub use crate::io::{ReadId, Report};
pub use crate::kept::{Edges, Location, MAX_INLINE_VALUE, MAX_VALUE, Piece, ValueId, Wanted};
pub use crate::keys::{Key, KeysBuilder, shape_of};
pub use crate::member::Profile;
pub use crate::node::{Config, Core};
pub use crate::outcome::{Exit, Failed, Fault, Part, Resolution};
pub use crate::owner::Samples;
pub use crate::payload::Payload;
pub use crate::place::{ForkOf, Place, Reruns};
pub use crate::policy::fixture::Fixture;
pub use crate::policy::mapping::locate;
pub use crate::policy::{guard::panic_message, shared::SharedPolicy};
pub use crate::quota::{Admission, Quota, Submitter};
pub use crate::ready_batch::ReadyBatch;
pub use crate::rng::{mix, stable_hash};
pub use crate::settings::Settings;
pub use crate::steps::{JobPlan, MAX_SPLITS, Mapped, Reduced, Segment, Step};
pub use crate::streams::{Feed, StreamEvent, StreamInput};
pub use crate::table::Table;
pub use crate::task::{
    Assignment, DEFAULT_DEPTH, Description, Extras, Kind, Options, Parent, Ready, Spread,
    Submission,
};
pub use crate::terms::{Cap, Needs, Provisions, SLOTLESS, Terms, Units};
#[cfg(fuzzing)]
pub use crate::tests::fuzz;
pub use crate::window::MapWindow;
pub use crate::wire::{Chunk, End, MAX_RECORD, MAX_WEIGHT, TraceContext};
pub use crate::worker::{Next, Offer, SlotPool, TICK, Waits};

/// What the `tasklane` command asks a node, and is told.
pub mod operator {
    pub use crate::operator::{
        Among, Answer, Budget, Cancellation, Detail, Entry, FailureGroup, Holdings,
    };
    pub use crate::operator::{
        Inquiry, LimitUse, MAX_LISTED, Moment, Peer, Query, Question, Reason,
    };
    pub use crate::operator::{Second, Span, Standing, Values, Work};
}

/// Durable tasks, between a driver and the core.
pub mod durable {
    pub use crate::controllers::durable::{DEFAULT_RETENTION, Setup};
    pub use crate::store::api::{CallId, Onset, Reply, Request, RequestId, StoredError};
}

/// The format of users' values.
pub mod value {
    pub use crate::value::{CHECKSUM, CodecError, Limits, MAX_JSON_DEPTH, SPARE_ITEMS, digest};
    pub use crate::value::{decode, decode_described, decode_into};
    pub use crate::value::{deserialize_json, serialize_json, to_json};
    pub use crate::value::{encode, encode_abridged, encode_described, footprint};
}
