//! The user of a simulated node: it submits under the real quota and `map` window, and reads outcomes.

use super::Outside;
use super::machine::{JOB, KIND, Machine, NEXT, SINK, TREE};
use super::steps;
use super::timeline::{Due, Job};
use crate::Promise;
use crate::harness::Observation;
use crate::plan::{Mapping, TaskSpec};
use crate::script::build::{Current, Next};
use crate::script::sink::Store;
use crate::script::tree::Branch;
use crate::script::{self, Role, Script, choosy};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tasklane::policies::Tenant;
use tasklane_core::Facts;
use tasklane_core::driver::{Core, Options, Resolution, RunId, Settings, SharedPolicy};
use tasklane_core::driver::{Submission, TaskKey};
use tasklane_core::internals::{
    Admission, MAX_ITEM, MapWindow, Payloads, Quota, Spread, Submitter,
};

/// Who waits for a task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waiter {
    /// With the task's group, and its place in that.
    Plan(usize, u32),
    Parent(RunId),
    /// Its value is kept.
    Nobody,
}

/// How the core names a task that has ended.
pub(super) enum Named {
    Key(TaskKey),
    /// By its serial in a batch.
    Item(u64),
}

pub(super) struct Caller {
    quota: Quota,
    /// What each group's tasks have in common, as one executor would give them.
    templates: BTreeMap<Role, Submission>,
    /// With the bytes that each task counts for in the quota.
    waiters: BTreeMap<TaskKey, (Waiter, usize)>,
    /// The same for the items of batches that have been given no key, by serial.
    items: BTreeMap<u64, (Waiter, usize)>,
    /// The maps that have tasks left to submit.
    maps: BTreeMap<(usize, u32), MapWindow>,
    /// The submissions that nobody waits for yet, each with the sizes of its results so far.
    unread: BTreeMap<(usize, u32), Vec<usize>>,
    /// The congestion that the core has been told of, and the tasks that it knows to be awaited.
    awaited: (u64, BTreeSet<TaskKey>),
    /// The children that bodies have submitted since the last turn.
    pub children: Vec<(Role, RunId)>,
}

impl Caller {
    pub fn new(settings: &Settings) -> Self {
        let (templates, waiters, items, maps, unread, awaited, children) = Default::default();
        let quota = Quota::new(settings);
        Self { quota, templates, waiters, items, maps, unread, awaited, children }
    }

    /// How many handles and maps have outcomes to come.
    pub fn open(&self) -> usize {
        self.waiters.len() + self.items.len() + self.maps.len() + self.unread.len()
    }

    /// Adds a task to a batch, if the quota has room. Returns its answer, and the task's bytes.
    fn gather(&mut self, payload: &[u8], batch: &mut Payloads) -> (Admission, usize) {
        let admission = self.quota.admit(payload.len(), Submitter::Map);
        if admission == Admission::Admitted {
            batch.push(payload);
        }
        (admission, payload.len())
    }

    /// Whether there are children or maps to submit.
    pub fn has_waiting(&self) -> bool {
        !(self.children.is_empty() && self.maps.is_empty())
    }

    /// Whether the quota is congested, or the core was last told that it is.
    pub fn knows_congestion(&self) -> bool {
        self.quota.congestion() > 0 || self.awaited.0 > 0
    }

    pub fn is_idle(&self) -> bool {
        self.quota.is_unused()
    }

    pub fn begin_to_read(&mut self, group: usize, nth: u32) {
        let sizes = self.unread.remove(&(group, nth)).unwrap_or_default();
        self.quota.release_results(sizes.len(), sizes.into_iter().sum());
    }

    /// Gets keys for the items whose waiters `picks` is true of.
    fn unbatch(&mut self, core: &mut Core, picks: impl Fn(Waiter) -> bool) {
        let picked = self.items.iter().filter(|(_, (waiter, _))| picks(*waiter));
        for serial in picked.map(|(serial, _)| *serial).collect::<Vec<_>>() {
            for key in core.unbatch(serial..serial + 1) {
                self.waiters.extend(self.items.remove(&serial).map(|it| (key, it)));
            }
        }
    }

    pub fn split(&mut self, from: TaskKey, part: TaskKey) {
        self.quota.charge(1, 0);
        self.waiters.insert(part, (self.waiters[&from].0, 0));
    }
}

impl Machine {
    pub fn submit_planned(&mut self, group: usize, nth: u32, core: &mut Core, out: &mut Outside) {
        if out.harness.plan.tasks[group].mapping == Mapping::Choosy {
            let mut facts = Facts::default();
            facts.set(choosy::FACT, choosy::fact(&self.me, nth)).expect("it is the only one");
            core.publish(self.now, facts);
        }
        if let Some(delay) = out.harness.plan.tasks[group].read_after {
            self.caller.unread.insert((group, nth), Vec::new());
            out.time.at(out.time.now + delay, Due::On(self.boot, Job::Await(group, nth)));
        }
        if out.harness.plan.tasks[group].graph.is_some() {
            self.submit_graph(group, nth, core, out);
        } else if out.harness.plan.tasks[group].map > 0 {
            self.caller.maps.insert((group, nth), MapWindow::default());
        } else {
            let role = Role { group, child: false };
            self.submit(role, Waiter::Plan(group, nth), Submitter::Single, core, out);
        }
    }

    pub fn cancel(&mut self, group: usize, nth: u32, core: &mut Core) {
        self.caller.maps.remove(&(group, nth));
        self.caller.begin_to_read(group, nth);
        self.caller.unbatch(core, |waiter| waiter == Waiter::Plan(group, nth));
        let parts = self.caller.waiters.iter().filter(|(_, it)| it.0 == Waiter::Plan(group, nth));
        parts.for_each(|(task, _)| core.cancel(self.now, *task));
    }

    /// Tells the core whether the quota is congested, and then which tasks are awaited. Returns
    /// whether any of that is news.
    pub fn tell_congestion(&mut self, core: &mut Core) -> bool {
        if self.caller.quota.congestion() > 0 {
            self.caller.unbatch(core, |_| true);
        }
        let (now, Caller { quota, awaited, waiters, unread, .. }) = (self.now, &mut self.caller);
        let mut is_news = quota.congestion() != awaited.0;
        if is_news {
            *awaited = (quota.congestion(), BTreeSet::new());
            core.set_congested(now, awaited.0 > 0);
        }
        let (1.., awaited) = awaited else { return is_news };
        for (task, (waiter, _)) in waiters {
            let is_unread = *waiter == Waiter::Nobody
                || matches!(*waiter, Waiter::Plan(group, nth) if unread.contains_key(&(group, nth)));
            if !is_unread && awaited.insert(*task) {
                core.await_task(now, *task);
                is_news = true;
            }
        }
        is_news
    }

    /// Submits the children that wait, and what the maps have room for. Returns whether that is any.
    pub fn submit_waiting(&mut self, core: &mut Core, out: &mut Outside) -> bool {
        let mut has_submitted = !self.caller.children.is_empty();
        for (role, run) in std::mem::take(&mut self.caller.children) {
            if self.submit(role, Waiter::Parent(run), Submitter::Single, core, out).0
                != Admission::Admitted
            {
                self.child_ended(run, out);
            }
        }
        for ((group, nth), mut window) in std::mem::take(&mut self.caller.maps) {
            let slots = core.peers().chain([core.me()]).map(|node| node.slots()).sum();
            let (role, count) = (Role { group, child: false }, out.harness.plan.tasks[group].map);
            let (waiter, mut batch) = (Waiter::Plan(group, nth), Payloads::default());
            let like = self.like_an_item(role, core, out);
            while window.taken() < count.into() && window.has_room(slots) {
                let submitted = match &like {
                    Some(like) => self.caller.gather(&like.payload, &mut batch),
                    None => self.submit(role, waiter, Submitter::Map, core, out),
                };
                match submitted {
                    (Admission::Wait, _) => break,
                    (Admission::Admitted, bytes) => window.take(bytes),
                    (Admission::Refused(_), _) => {
                        window.take(0);
                        window.read(0);
                    }
                }
                has_submitted = true;
            }
            if let Some(Submission { kind, options, payload, .. }) =
                like.filter(|_| !batch.is_empty())
            {
                let serials = core.submit_batch(self.now, (kind, options), batch);
                self.caller.items.extend(serials.map(|serial| (serial, (waiter, payload.len()))));
            }
            if window.taken() < count.into() {
                self.caller.maps.insert((group, nth), window);
            }
        }
        has_submitted
    }

    /// What the tasks of a `map` are like, if they may be submitted as a batch.
    fn like_an_item(&mut self, role: Role, core: &Core, out: &Outside) -> Option<Submission> {
        let spec = role.spec(&out.harness.plan);
        let is_whole = spec.aggregator.is_none() && spec.job.is_none() && spec.tree.is_none();
        let like = self.template(role, &spec, out);
        let is_small = like.payload.len() <= MAX_ITEM.min(self.settings.max_payload);
        let is_plain = is_whole && !spec.broadcast && spec.keys == 0;
        (is_plain && is_small && core.takes_batch(&like)).then_some(like)
    }

    pub fn template(&mut self, role: Role, spec: &TaskSpec, out: &Outside) -> Submission {
        let policies = &out.simulator.policies;
        let template = self.caller.templates.entry(role).or_insert_with(|| {
            let mut options = Options::new(
                policies.mapping.as_ref().map_or_else(|| spec.mapping(), |make| make()),
            );
            let failover =
                policies.failover.as_ref().map_or_else(|| spec.failover(), |make| Some(make()));
            options.failover = failover.filter(|_| !spec.broadcast).map(SharedPolicy::failover);
            (options.filter, options.priority) = (spec.filter(), spec.priority);
            (options.stealable, options.terms) = (spec.stealable, spec.terms().map(Arc::new));
            options.tenant = spec.tenant().as_deref().map(Tenant::named);
            (options.timeout, options.attempt_timeout) = (spec.timeout, spec.attempt_timeout);
            let build = out.harness.plan.nodes[self.boot.0].build;
            let (kind, payload) = match build.submits_next(role) {
                true => (&NEXT, script::encode(&Script::<Next>::new(role, 0, spec))),
                false => (&KIND, script::encode(&Script::<Current>::new(role, 0, spec))),
            };
            Submission::new(kind, payload, Arc::new(options))
        });
        template.clone()
    }

    /// Returns the quota's answer, and the task's bytes.
    fn submit(
        &mut self,
        role: Role,
        waiter: Waiter,
        submitter: Submitter,
        core: &mut Core,
        out: &mut Outside,
    ) -> (Admission, usize) {
        let spec = role.spec(&out.harness.plan);
        let (mut submission, mut book) = (self.template(role, &spec, out), None);
        match waiter {
            _ if let Some(it) = &spec.aggregator => {
                let store = Store { role, book: *book.insert(out.harness.oracle.open()) };
                (submission.kind, submission.payload) = (&SINK, script::encode(&store));
                submission.spread = Spread::Aggregator {
                    pinned: it.pinned.then(|| out.harness.plan.pinned_wait()),
                };
            }
            _ if let Some(job) = &spec.job => {
                (submission.kind, submission.spread) = (&JOB, Spread::Job(steps::plan(job)));
            }
            _ if let Some(tree) = &spec.tree => {
                (submission.kind, submission.payload) =
                    (&TREE, script::encode(&Branch::root(role, tree)));
            }
            Waiter::Parent(run) => submission.parent = Some(run.into()),
            Waiter::Plan(..) if spec.broadcast => submission.spread = Spread::Broadcast,
            Waiter::Plan(_, nth) if spec.keys > 0 => {
                submission.spread = Spread::Keys(
                    spec.keys_of(nth).map(|key| script::encode(&key).to_vec()).collect(),
                );
            }
            Waiter::Plan(..) | Waiter::Nobody => {}
        }
        let bytes = submission.size();
        let admission = self.caller.quota.admit(bytes, submitter);
        if admission != Admission::Admitted {
            return (admission, bytes);
        }
        let task = core.submit(self.now, submission);
        self.caller.waiters.insert(task, (waiter, bytes));
        self.producers.created.extend(book.map(|book| (task, (role.group, book))));
        (admission, bytes)
    }

    /// Submits a task, if the quota has room for it.
    pub fn admit(&mut self, submission: Submission, waiter: Waiter, core: &mut Core) -> bool {
        let bytes = submission.size();
        let is_admitted = self.caller.quota.admit(bytes, Submitter::Single) == Admission::Admitted;
        if is_admitted {
            let task = core.submit(self.now, submission);
            self.caller.waiters.insert(task, (waiter, bytes));
        }
        is_admitted
    }

    pub fn resolve(&mut self, task: Named, resolution: Resolution, out: &mut Outside) {
        let (key, serial) = match task {
            Named::Key(key) => (Some(key), key.serial()),
            Named::Item(serial) => (None, serial),
        };
        let by_key = key.and_then(|key| self.caller.waiters.remove(&key));
        let Some((waiter, bytes)) = by_key.or_else(|| self.caller.items.remove(&serial)) else {
            let what = "a handle got a second outcome";
            return out.harness.violate(Promise::ResolvesOnce, what.into(), None);
        };
        let unread = match waiter {
            Waiter::Plan(group, nth) => self.caller.unread.get_mut(&(group, nth)),
            Waiter::Parent(_) | Waiter::Nobody => None,
        };
        self.caller.quota.release(usize::from(unread.is_none()), bytes);
        if let Some(sizes) = unread {
            let size = resolution.result.as_ref().map_or(0, |value| value.len());
            self.caller.quota.charge_results(size);
            sizes.push(size);
        }
        match waiter {
            Waiter::Nobody => {}
            Waiter::Parent(run) => self.child_ended(run, out),
            _ if let Some((_, book)) = key.and_then(|key| self.producers.created.remove(&key)) => {
                let summary = resolution.result.ok().and_then(|it| script::take(&mut &it[..]));
                if let Some(summary) = summary {
                    out.harness.observe(Observation::Summed(book, summary));
                }
            }
            Waiter::Plan(group, nth) => {
                if let Some(window) = self.caller.maps.get_mut(&(group, nth)) {
                    window.read(resolution.result.as_ref().map_or(0, |value| value.len()));
                }
                self.merged(group, nth, resolution.result.is_ok());
                let TaskSpec { job, tree, graph, .. } = &out.harness.plan.tasks[group];
                let verdict = match (&resolution.result, job, tree) {
                    (Ok(_), Some(job), _) => job.verify(steps::notes(resolution)),
                    (Ok(total), _, Some(tree)) => {
                        tree.verify(script::take(&mut &total[..]).unwrap_or(0))
                    }
                    (Ok(value), ..) if let Some(graph) = graph => graph.verify(graph.steps, value),
                    _ => Ok(()),
                };
                out.harness.judge(group, verdict);
            }
        }
    }
}
