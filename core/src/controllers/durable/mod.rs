//! Durable tasks: rows in a store, which a node claims and then owns as ordinary tasks.
//!
//! The store is the truth. All that this node does to a row is conditional on the epoch of its claim,
//! so a claim that was taken away can change nothing. `calls` decides what goes into each call to the
//! store, and `answers` what follows from it.

mod answers;
mod calls;
mod claims;
mod gates;
mod lane;
mod outcome;
mod requests;
mod rescue;
mod routes;
mod schedules;
mod setup;

pub use setup::{DEFAULT_RETENTION, Setup};

use super::{Controller, Cx};
use crate::census::{Census, census};
use crate::event::DownReason;
use crate::ids::{LinkId, TaskKey};
use crate::io::Output;
use crate::member::Member;
use crate::owner::{Created, Happened, TaskEvent};
use crate::stats::Stats;
use crate::store::api::{DurableError, Onset, Request, RequestId};
use crate::store::{Class, Gate, Op, Session, Stamp, Template};
use crate::time::Time;
use crate::wire::{Message, StoreNews};
use claims::Claims;
use gates::Gates;
use lane::Lane;
use requests::Requests;
use rescue::Rescue;
use std::collections::BTreeSet;

/// What an operation is for.
enum Purpose {
    /// The node's own work, which is worked out afresh for each call.
    Routine,
    /// The node's own work, which is sent again if its call fails.
    Chore,
    /// An insert, with the request of each row.
    Submit(Vec<RequestId>),
    /// A read of rows whose ids were taken, each with its request and what that wanted to store.
    Compare(Box<Template>, Onset, Vec<(RequestId, String, String)>),
    /// The checkpoint of the attempt with this number.
    Checkpoint(TaskKey, u32),
    /// A tick whose task waits at this gate. It is worked out afresh too.
    Tick(Gate),
    /// A read of rows that may have ended.
    Watch,
    /// One step of another request.
    Request(RequestId, Step),
}

impl Purpose {
    fn requests(&self) -> Vec<RequestId> {
        let mut requests = match self {
            Self::Submit(requests) => requests.clone(),
            Self::Compare(.., rows) => rows.iter().map(|(request, ..)| *request).collect(),
            Self::Request(request, _) => vec![*request],
            Self::Routine | Self::Chore | Self::Checkpoint(..) | Self::Watch | Self::Tick(_) => {
                Vec::new()
            }
        };
        requests.dedup();
        requests
    }
}

#[derive(Clone, Copy)]
enum Step {
    /// Its answer is the reply.
    Reply,
    Await,
    /// It is a write, whose answer says nothing.
    Write,
    /// A row is read first, so that a write which is repeated or late does nothing in a later round.
    BeforeCancel,
    AfterCancel,
    BeforeRetry,
    AfterRetry(u32),
}

/// Empty on a node without a store.
#[derive(Default)]
pub(crate) struct Durable(Option<Box<Active>>);

struct Active {
    setup: Setup,
    session: Session,
    requests: Requests,
    claims: Claims,
    rescue: Rescue,
    gates: Gates,
    /// Reads have a lane of their own, so that a slow listing holds up no beat.
    writes: Lane<Purpose>,
    reads: Lane<Purpose>,
    calls: u64,
    /// A reading of the store's clock, with this node's at that time.
    clock: Option<(Stamp, Time)>,
    /// The classes that had waiting rows at the last look, and where the next look begins.
    heads: Vec<(Class, Stamp)>,
    cursor: Option<Class>,
    /// Rows may have begun to wait since.
    are_heads_stale: bool,
    /// When a claim is next worth trying, as far as time goes.
    next_claim: Time,
    claims_paused_until: Time,
    next_survey: Time,
    next_watch: Time,
    next_tick: Option<Stamp>,
    /// The linked nodes that have a store.
    peers: BTreeSet<LinkId>,
    /// The error of the last call, if that failed.
    problem: Option<String>,
    /// What was last said to be wrong with a schedule.
    warning: String,
    is_leaving: bool,
    /// The owner's view when claims were last considered, unless something else has changed.
    settled_in: Option<u32>,
    stats: Stats,
}

census!(Active {
    empty: requests claims;
    lasting: setup session rescue gates writes reads calls clock heads cursor are_heads_stale next_claim
        claims_paused_until next_survey next_watch next_tick peers problem warning is_leaving settled_in stats;
});

impl Census for Durable {
    fn leftover(&self) -> Option<&'static str> {
        self.0.as_ref()?.leftover()
    }
}

impl Durable {
    pub fn new(setup: Option<Setup>, me: &Member) -> Self {
        Self(setup.map(|setup| {
            Box::new(Active {
                next_survey: if setup.is_passive { Time::NEVER } else { Time::ZERO },
                setup,
                session: me.id().into(),
                requests: Requests::default(),
                claims: Claims::default(),
                rescue: Rescue::default(),
                gates: Gates::default(),
                writes: Lane::default(),
                reads: Lane::default(),
                calls: 0,
                clock: None,
                heads: Vec::new(),
                cursor: None,
                are_heads_stale: false,
                next_claim: Time::NEVER,
                claims_paused_until: Time::ZERO,
                next_watch: Time::ZERO,
                next_tick: None,
                peers: BTreeSet::new(),
                problem: None,
                warning: String::new(),
                is_leaving: false,
                settled_in: None,
                stats: Stats::default(),
            })
        }))
    }

    /// The controller of a node with a store, which is to look at everything again.
    fn stirred(&mut self) -> Option<&mut Active> {
        let active = self.0.as_deref_mut()?;
        active.settled_in = None;
        Some(active)
    }

    pub fn request(&mut self, id: RequestId, request: Request, cx: &mut Cx) {
        let taken =
            self.stirred().map_or(Err(DurableError::NoStore), |it| it.take(id, request, cx));
        if let Err(error) = taken {
            cx.io.fx.push(Output::Reply(id, Box::new(Err(error))));
        }
    }

    /// Nobody waits for the reply to a request any more.
    pub fn forget(&mut self, id: RequestId) {
        self.0.as_mut().map(|active| active.requests.close(id));
    }

    pub fn on_answers(
        &mut self,
        call: crate::store::api::CallId,
        answers: crate::store::Answers,
        cx: &mut Cx,
    ) {
        if let Some(active) = self.stirred() {
            active.on_answers(call, answers, cx);
        }
    }

    #[inline]
    pub fn review(&mut self, cx: &mut Cx) {
        if let Some(active) = &mut self.0
            && (active.settled_in != Some(cx.owner.view())
                || active.next_deadline() <= cx.io.fx.now)
        {
            active.review(cx);
        }
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.0.as_ref().map_or(Time::NEVER, |active| active.next_deadline())
    }

    pub fn up(&self, link: LinkId, cx: &mut Cx) {
        if self.0.is_some() && link != LinkId::LOCAL {
            cx.io.links.tell(link, Message::Store(StoreNews::HasStore));
        }
    }

    pub fn down(&mut self, link: LinkId, member: &Member, reason: &DownReason) {
        let Some(active) = self.stirred() else { return };
        active.peers.remove(&link);
        if !active.setup.is_passive {
            let release = active.rescue.down(member.id().into(), reason);
            active.writes.queue.extend(release.map(|op| (op, Purpose::Chore)));
        }
    }

    pub fn on_news(&mut self, link: LinkId, news: StoreNews, payload: &[u8]) {
        let Some(active) = self.stirred() else { return };
        match news {
            StoreNews::HasStore => _ = active.peers.insert(link),
            StoreNews::Waiting => active.are_heads_stale |= active.claims_rows(),
            StoreNews::Cancelled => active.survey_soon(),
            StoreNews::Ended => {
                active.look_at_ended(payload.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)))
            }
        }
    }

    pub fn begin_leaving(&mut self, cx: &mut Cx) {
        if let Some(active) = self.stirred() {
            active.is_leaving = true;
            active.claims.give_back_unsent(cx);
        }
    }

    /// Whether the store has yet to be told something that would be lost with this node.
    pub fn has_writes(&self) -> bool {
        self.0.as_ref().is_some_and(|it| {
            !it.claims.settlements.is_empty() || it.gates.is_behind() || it.has_unfinished_writes()
        })
    }

    pub fn count(&self, stats: &mut Stats) {
        if let Some(active) = &self.0 {
            stats.durable_submitted = active.stats.durable_submitted;
            stats.durable_claimed = active.stats.durable_claimed;
            stats.durable_succeeded = active.stats.durable_succeeded;
            stats.durable_failed = active.stats.durable_failed;
            stats.store_calls = active.calls;
            stats.store_errors = active.stats.store_errors;
            stats.durable_held = active.claims.len() + active.claims.settlements.len();
            stats.durable_requests = active.requests.len();
        }
    }

    pub(super) fn all_tasks(&self, test: impl Fn(TaskKey) -> bool) -> bool {
        self.0.as_ref().is_none_or(|active| active.claims.tasks().all(test))
    }
}

impl Active {
    /// What the store's clock is likely to show.
    fn store_time(&self, now: Time) -> Stamp {
        self.clock.map_or(Stamp::default(), |(stamp, at)| stamp + now.since(at))
    }

    /// When this node's clock will show what is `stamp` on the store's.
    fn local_time(&self, stamp: Stamp) -> Time {
        self.clock.map_or(Time::ZERO, |(read, at)| at + stamp.since(read))
    }

    fn claims_rows(&self) -> bool {
        !self.setup.is_passive && !self.is_leaving
    }

    fn survey_soon(&mut self) {
        if self.claims.len() > 0 {
            self.next_survey = Time::ZERO;
        }
    }

    /// Rows whose ids have these hashes may have ended.
    fn look_at_ended(&mut self, hashes: impl Iterator<Item = u64>) {
        if self.requests.has_watchers() {
            let watched =
                hashes.filter_map(|hash| Some(self.requests.watchers_of(hash).next()?.1.into()));
            self.watch(watched.collect());
        }
    }

    fn watch(&mut self, ids: Vec<String>) {
        if !ids.is_empty() {
            self.reads.queue.push_back((Op::Get { ids, only_ended: true }, Purpose::Watch));
        }
    }
}

impl Controller for Durable {
    fn on_event(&mut self, TaskEvent { task, what, .. }: TaskEvent, cx: &mut Cx) {
        let Some(active) = self.stirred() else { return };
        match what {
            Happened::Progress(progress) => active.claims.note_progress(task, progress),
            Happened::Checkpointed(attempt) => {
                let save = active.claims.take_checkpoint(task, cx);
                active
                    .writes
                    .queue
                    .extend(save.map(|it| (Op::Save(it), Purpose::Checkpoint(task, attempt))));
            }
            Happened::Resolved(result, _) => {
                let now = active.store_time(cx.io.fx.now);
                active.claims.resolved(task, result, now, cx);
            }
            _ => {}
        }
    }

    fn on_created(&mut self, created: Created, cx: &mut Cx) {
        if let Some(active) = &mut self.0 {
            active.claims.created(created.tag as usize, created.task, cx);
        }
    }
}
