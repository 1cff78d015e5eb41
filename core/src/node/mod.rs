//! The core's top level: what a driver calls. It decides nothing.

mod admin;
mod batches;
mod control;
mod routing;

use crate::aggregation::Aggregation;
use crate::answers::Answers;
use crate::bug::Bug;
use crate::census::{Census, census};
use crate::controllers::Controllers;
use crate::controllers::durable::Durable;
use crate::controllers::durable::Setup;
use crate::drain::Drain;
use crate::effects::Effects;
use crate::event::{Budgets, Event};
use crate::facts::{Facts, Publisher};
use crate::forks::Promotion;
use crate::ids::{ConnId, LinkId, NodeId, RunId, TaskId, TaskKey};
use crate::io::{Input, Output};
use crate::link::{Io, Links};
use crate::member::{Introduction, Member, Profile};
use crate::membership::Membership;
use crate::objects::Objects;
use crate::operator::Holdings;
use crate::owner::{Command, Owner, Spec};
use crate::place::Place;
use crate::policy::{QueuePolicy, StealPolicy};
use crate::rng::Rng;
use crate::settings::{SettingError, Settings};
use crate::stats::Stats;
use crate::stealing::Stealing;
use crate::task::{Assignment, Description, Kind, Submission};
use crate::time::Time;
use crate::wire::TraceContext;
use crate::worker::{OwnSlots, Worker};
use std::collections::VecDeque;
use std::time::Duration;

/// All that a [`Core`] is made from.
#[non_exhaustive]
pub struct Config {
    /// What the node says about itself.
    pub profile: Profile,
    /// How it behaves.
    pub settings: Settings,
    /// The tasks that it can run.
    pub kinds: Vec<&'static Kind>,
    /// Orders the attempts that wait on it.
    pub queue: Box<dyn QueuePolicy>,
    /// Moves waiting work between it and other nodes. Without one, none moves.
    pub steal: Option<Box<dyn StealPolicy>>,
    /// The source of its id and of all its randomness. No two incarnations may share one.
    pub seed: u64,
    /// The time since the Unix epoch at its start, or zero if you do not set it.
    /// Of two live nodes with one name, the later gets the keys.
    pub born: Duration,
    /// Whether to give every [`Event`], rather than those worth a log line.
    #[doc(hidden)]
    pub record: bool,
    /// How it uses its store, if it has one.
    #[doc(hidden)]
    pub durable: Option<Setup>,
    /// A bug to switch on. It has no effect without the `planted-bugs` feature.
    #[doc(hidden)]
    pub bug: Option<Bug>,
}

impl Config {
    /// A node with default settings, which runs no tasks.
    pub fn new(profile: Profile, queue: Box<dyn QueuePolicy>, seed: u64) -> Self {
        let (settings, kinds, born) = (Settings::default(), Vec::new(), Duration::ZERO);
        Self {
            profile,
            settings,
            kinds,
            queue,
            steal: None,
            seed,
            born,
            record: false,
            durable: None,
            bug: None,
        }
    }
}

/// One node's every decision.
///
/// A driver gives it inputs, any number in a row, and then calls [`turn`](Self::turn). The `now` of
/// successive calls must not go backwards.
pub struct Core {
    fx: Effects,
    links: Links,
    membership: Membership,
    owner: Owner,
    controllers: Controllers,
    /// What the controllers have asked of the owner. Empty between calls.
    commands: VecDeque<Command>,
    worker: Worker,
    objects: Objects,
    stealing: Stealing,
    aggregation: Aggregation,
    publisher: Publisher,
    drain: Drain,
    holdings: Holdings,
    /// How many requests operators have had it make of its store.
    operator_requests: u64,
    pub(crate) own_slots: OwnSlots,
}

crate::opaque_debug!(Config);
crate::opaque_debug!(Core);

census!(Core {
    empty: owner controllers commands worker objects stealing aggregation links;
    lasting: fx membership publisher drain holdings operator_requests own_slots;
});

impl Core {
    /// A node that has no links yet.
    ///
    /// # Errors
    /// The first setting that cannot work.
    pub fn new(config: Config, now: Time) -> Result<Self, SettingError> {
        let Config { mut profile, settings, kinds, queue, steal, seed, born, record, durable, bug } =
            config;
        profile.tasks = kinds.iter().map(|kind| (kind.name.into(), kind.version)).collect();
        let mut rng = Rng::new(seed);
        let introduction = Introduction::new(NodeId(rng.next_u64()), born, profile, &settings);
        introduction.check()?;
        settings.check()?;
        let (me, outputs) = (Member::new(introduction), VecDeque::new());
        let Settings { failure_timeout, min_members, max_task_bytes, worker_memory, .. } = settings;
        let budgets = Budgets { min_members, max_task_bytes, worker_memory };
        let (answers, recording) = (Answers::default(), record);
        let mut fx = Effects {
            now,
            began: now,
            me: me.clone(),
            settings,
            rng,
            answers,
            outputs,
            recording,
            bug,
        };
        fx.record(|| Event::Began { queue: queue.name(), failure_timeout, budgets });
        let mut core = Self {
            links: Links::default(),
            membership: Membership::new(&fx),
            owner: Owner::new(&*queue),
            controllers: Controllers {
                durable: Durable::new(durable, &me),
                ..Controllers::default()
            },
            commands: VecDeque::new(),
            worker: Worker::new(kinds, queue),
            objects: Objects::default(),
            stealing: Stealing::new(steal),
            aggregation: Aggregation::default(),
            publisher: Publisher::default(),
            drain: Drain::Serving { heeded: false },
            holdings: Holdings::default(),
            operator_requests: 0,
            own_slots: OwnSlots::new(me.slots()),
            fx,
        };
        core.link_up(LinkId::LOCAL, &me);
        Ok(core)
    }

    /// This node.
    pub fn me(&self) -> &Member {
        &self.fx.me
    }

    /// The other nodes in view.
    pub fn peers(&self) -> impl ExactSizeIterator<Item = &Member> {
        self.membership.peers()
    }

    /// Whether it has finished looking for its cluster. A task that is submitted earlier may see
    /// only a part of it.
    pub fn has_joined(&self) -> bool {
        self.links.has_looked
    }

    pub(crate) fn has_left(&self) -> bool {
        self.drain == Drain::Left
    }

    /// Whether an attempt runs here that nobody has asked to stop.
    pub(crate) fn is_wanted(&mut self, run: RunId) -> bool {
        self.worker.unbatch(run, &mut self.fx);
        self.worker.parent(run).is_some()
    }

    pub(crate) fn kind_of(&self, assignment: &Assignment) -> &'static Kind {
        self.worker.kind_of(assignment)
    }

    /// The id of a task that this node owns.
    pub fn id_of(&self, task: TaskKey) -> TaskId {
        TaskId::new(self.fx.me.id(), task.serial)
    }

    /// The id that the next task to be submitted will have.
    #[doc(hidden)]
    pub fn next_id(&self) -> TaskId {
        TaskId::new(self.fx.me.id(), self.owner.next_serial())
    }

    /// The id that the body of a task which this node owns is shown, unless the task has ended.
    #[doc(hidden)]
    pub fn shown_id(&self, task: TaskKey) -> TaskId {
        self.owner.task(task).map_or(self.id_of(task), |it| it.identity.task)
    }

    /// The node's counters.
    pub fn stats(&self) -> Stats {
        let mut stats = self.owner.stats();
        self.worker.count(&mut stats);
        self.objects.count(&mut stats);
        self.aggregation.count(&mut stats);
        self.controllers.count(&mut stats);
        if self.fx.recording && stats.is_idle() {
            stats.leftover = self.leftover();
        }
        stats
    }

    /// Takes a task to own. One [`resolve`](crate::driver::Driver::resolve) follows, even if it is
    /// refused. The core sets no limit on how many it holds: `max_tasks` is the caller's to keep.
    #[inline(always)]
    pub fn submit(&mut self, now: Time, submission: Submission) -> TaskKey {
        self.submit_with(now, submission, None, None)
    }

    /// The same, with the task's line for operators and its span in a distributed trace.
    #[inline(always)]
    #[doc(hidden)]
    pub fn submit_with(
        &mut self,
        now: Time,
        submission: Submission,
        description: Option<Description>,
        trace: Option<TraceContext>,
    ) -> TaskKey {
        self.fx.begin(now);
        let refusal = self.drain.refusal(submission.parent.is_some());
        submission.parent.iter().for_each(|it| self.worker.unbatch(it.run, &mut self.fx));
        let parent = submission.parent.as_ref().and_then(|it| self.worker.parent(it.run));
        let (mut new, rest) = self.controllers.describe(submission, parent, refusal, &self.fx);
        new.spec
            .iter_mut()
            .for_each(|spec| spec.inherit_deadline(|run| self.worker.deadline_of(run)));
        if trace.is_some() {
            new.spec.get_or_insert_with(|| Box::new(Spec::PLAIN)).briefing.trace = trace;
        }
        let is_plain = new.spec.is_none();
        let key = self.owner.create(
            new,
            description,
            &mut Io { links: &mut self.links, fx: &mut self.fx },
        );
        if !is_plain {
            self.control(|controllers, cx| controllers.adopt(key, rest, cx));
        }
        key
    }

    /// Makes a task of a fork of the attempt `parent`, unless that is no longer wanted. Its place
    /// comes with its [`Reruns`](crate::place::Reruns).
    #[doc(hidden)]
    pub fn promote(
        &mut self,
        now: Time,
        parent: RunId,
        place: (Place, Vec<u32>),
        promotion: Promotion,
    ) -> Option<TaskKey> {
        self.fx.begin(now);
        self.worker.unbatch(parent, &mut self.fx);
        let assignment = self.worker.parent(parent).filter(|_| self.drain.is_member())?.clone();
        let forker = (parent, &assignment, self.worker.kind_of(&assignment));
        let mut new = self.lend(|it, cx| it.forks.describe(forker, place, promotion, cx));
        new.spec
            .iter_mut()
            .for_each(|spec| spec.inherit_deadline(|run| self.worker.deadline_of(run)));
        let key =
            self.owner.create(new, None, &mut Io { links: &mut self.links, fx: &mut self.fx });
        self.control(|controllers, cx| {
            controllers.children.adopt(key, cx.owner);
            controllers.forks.adopt(key, parent, cx);
        });
        Some(key)
    }

    /// Replaces this node's live facts. Linked nodes hear of a change at once, but of at most one in
    /// each heartbeat.
    pub fn publish(&mut self, now: Time, facts: Facts) {
        self.fx.begin(now);
        self.publisher.publish(facts, &mut self.links, &self.fx);
    }

    /// Takes a connection that someone else opened. `from` is only for the log.
    pub fn accept(&mut self, now: Time, from: String) -> ConnId {
        self.fx.begin(now);
        self.links.accept(from, &mut self.fx)
    }

    /// Takes in something that happened.
    pub(crate) fn handle(&mut self, now: Time, input: Input<'_>) {
        self.fx.begin(now);
        let (links, fx) = (&mut self.links, &mut self.fx);
        match input {
            Input::Connected(conn) => links.connected(conn, fx),
            Input::DialFailed(conn, error) => links.dial_failed(conn, error, fx),
            Input::Received(conn, bytes) => links.received(conn, bytes, fx),
            Input::Closed(conn) => links.closed(conn, fx),
            Input::Rejected(conn, problem) => links.rejected(conn, problem, fx),
            Input::HeedDrain => self.drain.heed(),
            Input::Cancel(task) => self.owner.cancel(task, &mut Io { links, fx }),
            Input::Await(task) => self.owner.set_awaited(task, true, &mut Io { links, fx }),
            Input::Congested(is_congested) => {
                self.owner.set_congested(is_congested, &mut Io { links, fx })
            }
            Input::Pulls(pulls) => self.worker.on_pulls(pulls, links, fx),
            Input::Polls(polls) => self.worker.on_polls(polls, fx),
            Input::Run(run, report) => self.on_report(run, report),
            Input::Read(id, bytes) => self.objects.on_read(id, bytes, &mut Io { links, fx }),
            Input::Close(key) => self.control(|it, cx| it.aggregators.close(key, cx)),
            Input::Stream(id, input) => {
                self.aggregation.producer.take(id, input, &mut Io { links, fx })
            }
            Input::Leave(grace) => self.begin_drain(grace),
            Input::DeadlineReached => {
                links.sweep(fx);
                self.drain.due(now).into_iter().for_each(|grace| self.begin_drain(grace));
                self.route_events();
                let (links, fx) = (&mut self.links, &mut self.fx);
                if self.drain.is_member() {
                    self.membership.tick(links, fx);
                }
                self.publisher.tick(links, fx);
                self.worker.tick(links, fx);
                self.owner.tick(&mut Io { links, fx });
                self.aggregation.producer.look_for_owners(&mut Io { links, fx });
            }
        }
        self.route_events();
    }

    fn begin_drain(&mut self, grace: Duration) {
        let (links, fx) = (&mut self.links, &mut self.fx);
        self.drain.begin(grace, &mut self.worker, links, fx);
        self.aggregation.producer.drain(&mut Io { links, fx });
        self.control(|it, cx| it.durable.begin_leaving(cx));
    }

    /// The next thing for the driver to do.
    ///
    /// Placing, offering and writing wait until the other outputs are taken, so that one batch of
    /// inputs gives one write on each link.
    #[inline]
    pub(crate) fn poll(&mut self) -> Option<Output> {
        if self.fx.outputs.is_empty() {
            self.settle();
        }
        self.fx.outputs.pop_front()
    }

    /// When the core next needs [`Input::DeadlineReached`].
    pub(crate) fn next_deadline(&self) -> Time {
        let dials =
            if self.drain.is_member() { self.membership.next_deadline() } else { Time::NEVER };
        let work = self.owner.next_deadline().min(self.worker.next_deadline());
        let work =
            work.min(self.stealing.victim.next_deadline()).min(self.publisher.next_deadline());
        let work = work.min(self.aggregation.producer.next_deadline());
        let work = work.min(self.controllers.next_deadline());
        self.links.next_deadline().min(dials).min(work).min(self.drain.next_deadline())
    }

    /// Cross-checks the core's tables, in time linear in their size.
    ///
    /// # Panics
    /// If they disagree, which is a bug in the core.
    #[doc(hidden)]
    pub fn validate(&mut self) {
        self.links.validate();
        self.owner.validate();
        self.controllers.validate(&self.owner);
        self.worker.validate();
    }
}
