//! All that the core asks of a store.

use super::{Admitted, Class, Gate, Row, ScheduleRow, Session, Stamp, State, Template};
use std::time::Duration;

/// The most classes in one [`Heads`].
pub const MAX_HEADS: usize = 1000;
/// The most schedules in one answer.
pub const MAX_SCHEDULES: usize = 100;

/// One operation. Each names the [`Answer`] that it gets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    /// Adds the rows whose ids are new. [`Answer::Inserted`].
    Insert(Insert),
    /// Looks at each gate in turn. At a limit or a rate, the rows that are due pass by priority, due time
    /// and id, until one finds as many counted as it allows. [`Answer::Admitted`].
    Admit(Vec<Gate>),
    /// Reads the gates after this one at which rows wait. [`Answer::Gates`].
    Gates(Option<Gate>),
    /// Claims waiting rows that are due and at no gate: by priority, then due time, then id. A claim raises the
    /// epoch. [`Answer::Rows`], in that order.
    Claim {
        /// Who claims them.
        session: Session,
        /// Where they may come from.
        classes: Vec<Class>,
        /// How many at most.
        limit: usize,
    },
    /// Ends claims. [`Answer::Count`] of those that were current.
    Settle(Vec<Settlement>),
    /// Writes to a running row. [`Answer::Count`].
    Save(Save),
    /// Ends a session, and has all its rows wait. [`Answer::Count`] of those.
    Release {
        /// Whose.
        session: Session,
        /// Only if it has had this many beats, where no session has had 0.
        beats: Option<u64>,
        /// Each row counts a lost node.
        is_lost: bool,
    },
    /// Looks at the classes after this one. [`Answer::Heads`].
    Heads(Option<Class>),
    /// Gives a session one beat, makes it if need be, and looks at all that an idle node must know, with
    /// the classes after this one. [`Answer::Survey`].
    Survey(Session, Option<Class>),
    /// Reads rows. [`Answer::Rows`], by id.
    Get {
        /// Which.
        ids: Vec<String>,
        /// Leave out those that have not ended.
        only_ended: bool,
    },
    /// Reads rows without their values. [`Answer::Rows`], by id.
    List(Listing),
    /// Cancels a row of this id and round, unless it has ended. [`Answer::Count`].
    Cancel(String, u32),
    /// Has a failed or cancelled row of this id and round wait again, in the next round.
    /// [`Answer::Count`].
    Retry(String, u32),
    /// Deletes rows that ended before a time, oldest first. [`Answer::Count`].
    Prune {
        /// Those that failed, or else the others.
        failed: bool,
        /// The time.
        before: Stamp,
        /// How many at most.
        limit: usize,
    },
    /// Adds a schedule, or changes its cadence and task. Its next instant stays unless its cadence
    /// has changed, and its pause stays. It forgets its last task if the type or the labels have changed,
    /// since no node may be left to run that. [`Answer::Count`].
    Declare(ScheduleRow),
    /// Pauses or resumes the schedule of this name. [`Answer::Count`].
    Pause(String, bool),
    /// Deletes the schedule of this name. [`Answer::Count`].
    Unschedule(String),
    /// Reads the schedules after this name. [`Answer::Schedules`], by name.
    Schedules(String),
    /// Reads the schedules that are not paused. [`Answer::Schedules`], by next instant and name.
    Upcoming,
    /// Moves a schedule on. [`Answer::Count`].
    Tick(Tick),
}

/// New rows that are alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Insert {
    /// What they have in common.
    pub template: Template,
    /// The time until they are due.
    pub delay: Duration,
    /// The ids of their predecessors, none of them twice.
    pub after: Vec<String>,
    /// Each one's id and task.
    pub rows: Vec<(String, String)>,
    /// This session claims so many of the first, unless a row of their class was due before. Rows that
    /// have a gate must not be claimed so.
    pub claim: Option<(Session, usize)>,
}

/// What has become of one row of an [`Insert`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inserted {
    /// Its id was taken.
    No,
    /// It waits.
    Waiting,
    /// It is claimed, with the epoch 1.
    Claimed,
}

/// The end of a claim, which does nothing unless the row runs in this epoch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settlement {
    /// The row.
    pub id: String,
    /// The claim's epoch.
    pub epoch: u32,
    /// Waiting, succeeded or failed. A success drops the checkpoint.
    pub state: State,
    /// If it is to wait and this is not zero, the time until it is due.
    pub delay: Duration,
    /// Its result from now on.
    pub result: Option<String>,
    /// Its errors, if they have changed.
    pub errors: Option<String>,
    /// It counts a failure of its own.
    pub has_failed: bool,
    /// It counts a lost node.
    pub is_lost: bool,
    /// The first gate of the row, for its claimant to look at afterwards. The store ignores it.
    pub gate: Option<Gate>,
}

/// A checkpoint, progress or both, which does nothing unless the row runs in this epoch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Save {
    /// The row.
    pub id: String,
    /// The claim's epoch.
    pub epoch: u32,
    /// It does nothing either if a higher one has been written in this epoch.
    pub revision: u32,
    /// As in [`Row`], if it has changed.
    pub checkpoint: Option<(String, Vec<u8>)>,
    /// As in [`Row`], if it has changed.
    pub progress: Option<(u64, u64)>,
}

/// Which rows to list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// Only those in this state.
    pub state: Option<State>,
    /// Only those of this type.
    pub name: Option<String>,
    /// Only those with a greater id.
    pub after: String,
    /// How many at most.
    pub limit: usize,
}

/// One instant of a schedule, which does nothing if that is paused or has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tick {
    /// The schedule.
    pub name: String,
    /// Its cadence, as it was read.
    pub cadence: String,
    /// Its next instant, as it was read.
    pub at: Stamp,
    /// Its next instant from now on.
    pub next: Stamp,
    /// The id of the task to make, unless the instant is skipped.
    pub id: Option<String>,
}

/// A store's answer to one [`Op`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// How many rows it has changed.
    Count(usize),
    /// With the time of their creation, what has become of each row.
    Inserted(Stamp, Vec<Inserted>),
    /// Durable tasks.
    Rows(Vec<Row>),
    /// What a look at some gates has done.
    Admitted(Admitted),
    /// Up to [`MAX_GATES`](super::MAX_GATES), in order.
    Gates(Vec<Gate>),
    /// The classes that have waiting rows.
    Heads(Heads),
    /// All that an idle node must know.
    Survey(Survey),
    /// The store's time, and up to [`MAX_SCHEDULES`].
    Schedules(Stamp, Vec<ScheduleRow>),
}

/// The classes that have waiting rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heads {
    /// The store's time.
    pub now: Stamp,
    /// Up to [`MAX_HEADS`], in order, each with its earliest due time.
    pub classes: Vec<(Class, Stamp)>,
}

/// All that an idle node must know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    /// The classes that have waiting rows.
    pub heads: Heads,
    /// In order, each other session that exists or has running rows, with its beats.
    pub sessions: Vec<(Session, u64)>,
    /// The ids and epochs of the asker's running rows, by id.
    pub claims: Vec<(String, u32)>,
    /// The earliest instant of a schedule that is not paused.
    pub next_tick: Option<Stamp>,
    /// The earliest end of a row that has not failed, and of one that has.
    pub first_ended: [Option<Stamp>; 2],
    /// Whether a row waits at any gate.
    pub has_gates: bool,
    /// Whether one waits for predecessors.
    pub has_successors: bool,
}
