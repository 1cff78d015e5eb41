//! The synthetic task of a plan, as it travels and as a real body.
//!
//! It works for half its time, saves a checkpoint and waits for its children if it has any, works
//! for the other half, and ends as its group says. The core engine acts the same out step by step.

pub(crate) mod build;
pub(crate) mod choosy;
pub(crate) mod durable;
pub(crate) mod graph;
mod hooks;
pub(crate) mod job;
pub(crate) mod sink;
pub(crate) mod tree;
pub(crate) mod user;

pub(crate) use hooks::{Hooks, OnDrop, SharedHooks};

use crate::FaultPlan;
use crate::check::Rules;
use crate::harness::{Observation, SICK_POLL, Share, Work};
use crate::plan::{Build, Ending, GPU, Mapping, NodeSpec, TaskSpec};
use build::{Current, Next, Stamp};
use bytes::Bytes;
use futures_util::future::{Either, select};
use serde::{Deserialize, Serialize};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tasklane::{Context, Executor, FencingToken, NodeId, Task, TaskError, TaskHandle, TaskId};
use tasklane_core::Phase;
use tasklane_core::internals::{Payload, stable_hash};
use tokio::sync::Semaphore;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Role {
    pub group: usize,
    pub child: bool,
}

impl Role {
    pub fn of(mut payload: &[u8]) -> Option<Self> {
        take(&mut payload)
    }

    pub fn spec(self, plan: &FaultPlan) -> TaskSpec {
        let spec = &plan.tasks[self.group];
        if self.child { spec.child() } else { spec.clone() }
    }
}

/// What the bodies on one node compete for.
pub(crate) struct Scarce {
    cores: Semaphore,
    permits: Semaphore,
}

impl Scarce {
    pub fn of(node: &NodeSpec) -> Self {
        let cores = if node.cores == 0 { Semaphore::MAX_PERMITS } else { node.cores.into() };
        Self { cores: Semaphore::new(cores), permits: Semaphore::new(node.permits.max(1).into()) }
    }
}

/// Encodes always, and decodes only when false.
#[derive(Serialize, Deserialize)]
#[serde(try_from = "bool")]
struct Garbled(bool);

impl TryFrom<bool> for Garbled {
    type Error = &'static str;

    fn try_from(garbled: bool) -> Result<Self, Self::Error> {
        if garbled { Err("it is garbled") } else { Ok(Self(false)) }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Script<S: Stamp> {
    /// It comes first, so that any build's can be read from a payload.
    role: Role,
    stamp: S,
    /// The children of one parent are all equal, so theirs is their parent's.
    work: Work,
    garbled: Garbled,
    padding: Bytes,
}

/// The value of a [`Script`]. Its token tells attempts apart, so that a stale one shows.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Receipt<S: Stamp> {
    pub stamp: S,
    /// The [`Portion::digest`] of what its body was given.
    pub answers: u64,
    pub id: TaskId,
    pub token: FencingToken,
    padding: Bytes,
}

/// The part of a submission that one body runs, and that has one outcome.
pub(crate) struct Portion {
    work: Work,
    keys: Vec<u32>,
}

impl Portion {
    /// `node` is that of a broadcast's part.
    pub fn new(submission: Work, node: Option<NodeId>, mut keys: Vec<u32>) -> Self {
        keys.sort_unstable();
        Self { work: work(&(submission, node)), keys }
    }

    pub fn digest(&self) -> u64 {
        work(&(self.work, &self.keys))
    }

    pub fn shares(&self) -> impl Iterator<Item = Share> {
        let keys = self.keys.iter().copied().map(Some);
        keys.chain(self.keys.is_empty().then_some(None)).map(|key| (self.work, key))
    }
}

impl Build {
    /// Whether its tasks of this role are of the next version.
    pub fn submits_next(self, role: Role) -> bool {
        self == Self::NextVersion || (self == Self::BothVersions && role.group % 2 == 1)
    }
}

/// Checks a script that the core engine has given to this version of its task.
pub(crate) fn verify(mut payload: &[u8], version: u32) -> Result<(), String> {
    let unreadable = || "a task is not what was submitted".to_owned();
    match version {
        Next::VERSION => take::<(Role, Next)>(&mut payload).ok_or_else(unreadable)?.1.verify(),
        _ => take::<(Role, Current)>(&mut payload).ok_or_else(unreadable)?.1.verify(),
    }
}

/// The name of the work that these values describe.
pub(crate) fn work(of: &impl Serialize) -> Work {
    stable_hash(&to_bytes(of))
}

pub(crate) fn padding(size: u32) -> Bytes {
    vec![0xab; size as usize].into()
}

pub(crate) fn encode(value: &impl Serialize) -> Payload {
    to_bytes(value).into()
}

fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(64);
    bincode::serde::encode_into_std_write(value, &mut bytes, bincode::config::standard())
        .expect("plain data encodes");
    bytes
}

impl<S: Stamp> Script<S> {
    pub fn new(role: Role, work: Work, spec: &TaskSpec) -> Self {
        let garbled = Garbled(spec.ends == Ending::Undecodable);
        Self { role, stamp: S::TRUE, work, garbled, padding: padding(spec.size) }
    }
}

/// The rules for a plan's tasks, each policy of which is a stock one unless it is said not to be.
pub(crate) fn rules(
    plan: Arc<FaultPlan>,
    grain: Duration,
    (stock_failover, stock_mapping): (bool, bool),
) -> Rules {
    fn group<'a>(plan: &'a FaultPlan, task: &crate::TaskRecord) -> Option<&'a TaskSpec> {
        let is_planned = task.parent.is_none() && task.name == Script::<Current>::NAME;
        plan.tasks.get(Role::of(&task.payload).filter(|_| is_planned)?.group)
    }
    let [for_mapping, for_reader, for_locks] = [(); _].map(|()| plan.clone());
    let choosy: Vec<_> = plan.tasks.iter().map(|spec| spec.mapping == Mapping::Choosy).collect();
    let races: Vec<_> = plan.tasks.iter().map(|spec| spec.second_after.is_some()).collect();
    let is_choosy = move |role: Role| choosy.get(role.group) == Some(&true);
    let rules = Rules {
        has_stock_mapping: Box::new(move |it| {
            stock_mapping && !Role::of(&it.payload).is_some_and(&is_choosy)
        }),
        follows_load: Box::new(move |it| {
            group(&for_mapping, it).is_some_and(|it| it.mapping == Mapping::LeastLoaded)
        }),
        read_after: Box::new(move |it| {
            group(&for_reader, it).filter(|it| it.cancel_after.is_none())?.read_after
        }),
        locks: Box::new(move |it| {
            group(&for_locks, it).is_some_and(|it| it.locks && !it.waits_blocking)
        }),
        may_race: Box::new(move |it| {
            !stock_failover
                || Role::of(&it.payload).is_some_and(|it| races.get(it.group) == Some(&true))
        }),
        has_stores: plan.nodes.iter().map(|node| node.store).collect(),
        has_slow_links: plan.nodes.iter().any(|node| node.bandwidth > 0),
        ..Rules::new(grain)
    };
    let retries = move |task: &crate::TaskRecord| {
        // A reduce's failures may be those of an earlier submission of it.
        let is_reduce = matches!(task.step, Some((_, Phase::Reduce)));
        let role = Role::of(&task.payload).filter(|_| stock_failover && !is_reduce)?;
        // Producers have a policy of their own.
        (task.name != sink::Produce::NAME).then_some(())?;
        Some(plan.tasks.get(role.group)?.failover.retries())
    };
    Rules { retries: Box::new(retries), ..rules }
}

/// Gives an executor the settings of a group of tasks.
pub(crate) fn configure(executor: &Executor, spec: &TaskSpec) -> Executor {
    let mut executor =
        executor.filter(spec.filter()).priority(spec.priority).mapping(spec.mapping());
    if spec.stealable {
        executor = executor.stealable();
    }
    if let Some(tenant) = spec.tenant() {
        executor = executor.tenant(&tenant);
    }
    if let Some(timeout) = spec.timeout {
        executor = executor.timeout(timeout);
    }
    if let Some(timeout) = spec.attempt_timeout {
        executor = executor.attempt_timeout(timeout);
    }
    if let Some(terms) = spec.terms() {
        executor = terms.needs().iter().fold(executor, |it, (name, need)| it.needs(name, *need));
        executor =
            terms.caps().iter().fold(executor.after(terms.delay), |it, cap| match cap.period {
                Some(period) => it.rate(&cap.key, cap.size, period),
                None => it.limit(&cap.key, cap.size),
            });
    }
    spec.failover().map_or(executor.clone(), |policy| executor.failover(policy))
}

impl<S: Stamp> Task for Script<S> {
    const NAME: &'static str = "task";
    const VERSION: u32 = S::VERSION;
    type Output = Receipt<S>;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<Self::Output, TaskError> {
        let (Self { role, stamp, work: name, .. }, hooks) = (self, cx.state::<SharedHooks>()?);
        let spec = role.spec(&hooks.plan());
        stamp.verify().unwrap_or_else(|problem| hooks.observe(Observation::Untrue(problem)));
        let portion = Portion::new(name, spec.broadcast.then(|| cx.node().id()), cx.keys()?);
        // A child runs again with its parent, whatever its own policy says.
        for share in portion.shares().filter(|_| !role.child) {
            let most = if spec.broadcast { 1 } else { spec.tries() };
            hooks.observe(Observation::Entered(share, most));
        }
        hooks.observe(Observation::BodyMade(cx.node().id()));
        let _alive = OnDrop::new(hooks.clone(), Observation::BodyDropped(cx.node().id()));
        let _units = observe_units(&spec, &cx)?;
        let (submission, name) = (name, observe_ids(role, name, &cx)?);
        let work = || async {
            if spec.blocking {
                cx.blocking(hooks.blocking_work(spec.work / 2)).await;
            } else if !spec.work.is_zero() {
                tokio::time::sleep(spec.work / 2).await;
            }
        };
        if !spec.cpu.is_zero() {
            let _core = cx.state::<Scarce>()?.cores.acquire().await?;
            tokio::time::sleep(spec.cpu).await;
        }
        work().await;
        let first_child = if spec.resumes { cx.last_checkpoint::<(u8, Bytes)>()? } else { None };
        let first_child = first_child.map_or(0, |(finished, _)| finished);
        if spec.checkpoint {
            cx.progress(1, 2);
            cx.checkpoint(&(first_child, padding(spec.result_size))).await?;
        }
        for nth in (0..spec.prelude).filter(|_| spec.children > 0) {
            let (role, child) = (Role { child: true, ..role }, spec.child());
            let task = Self::new(role, self::work(&("prelude", name, nth)), &child);
            let _ = configure(&cx.executor(), &child).submit(task).await;
        }
        let permits = &cx.state::<Scarce>()?.permits;
        let permit =
            if spec.locks && spec.children > 0 { Some(permits.acquire().await?) } else { None };
        let block = async {
            if !spec.waits_blocking || spec.children == 0 {
                return std::future::pending::<()>().await;
            }
            loop {
                cx.blocking(hooks.blocking_work(SICK_POLL)).await;
            }
        };
        let children = pin!(run_children::<S>(role, name, first_child, &cx));
        if let Either::Left((ended, _)) = select(children, pin!(block)).await {
            ended?;
        }
        drop(permit);
        work().await;
        hooks.observe(Observation::Worked(submission));
        end(&spec, &cx).await?;
        let (id, token) = (cx.task_id(), cx.fencing_token());
        Ok(Receipt {
            stamp: S::TRUE,
            answers: portion.digest(),
            id,
            token,
            padding: padding(spec.result_size),
        })
    }
}

/// Tells the harness which units this run has, until the result is dropped.
fn observe_units(spec: &TaskSpec, cx: &Context) -> Result<OnDrop, TaskError> {
    let (hooks, node) = (cx.state::<SharedHooks>()?, cx.node().id());
    let units: Vec<_> = cx.units(GPU).collect();
    hooks.observe(Observation::UnitsTaken(node, spec.gpus, units.clone()));
    Ok(OnDrop::new(hooks.clone(), Observation::UnitsFreed(node, units)))
}

/// Tells the harness which ids this run has. Returns the name of its work, which for a part is its own.
fn observe_ids(role: Role, name: Work, cx: &Context) -> Result<Work, TaskError> {
    let (hooks, id, token) = (cx.state::<SharedHooks>()?, cx.task_id(), cx.fencing_token());
    let (group, keys) = (&hooks.plan().tasks[role.group], cx.keys::<u32>()?);
    for &key in &keys {
        hooks.observe(Observation::Named(name, Some(key), id));
        hooks.observe(Observation::Began(id, Some(key), token.clone()));
    }
    // The parts that one has scattered into have its id, and so their equal children have one too.
    if group.keys == 0 {
        hooks.observe(Observation::Began(id, None, token));
    }
    let name = if group.broadcast { work(&("node", name, cx.node().id())) } else { name };
    // A child cannot tell itself from its siblings, so its parent names it.
    if !role.child && group.keys == 0 {
        hooks.observe(Observation::Named(name, None, id));
    }
    Ok(if keys.is_empty() { name } else { work(&("part", name, id)) })
}

async fn run_children<S: Stamp>(
    role: Role,
    name: Work,
    first: u8,
    cx: &Context,
) -> Result<(), TaskError> {
    let hooks = cx.state::<SharedHooks>()?;
    let (spec, role) = (role.spec(&hooks.plan()), Role { child: true, ..role });
    let child = spec.child();
    let submit = |_| configure(&cx.executor(), &child).submit(Script::<S>::new(role, name, &child));
    let at_once = if spec.resumes { 1 } else { spec.children.max(1) };
    for begun in (first..spec.children).step_by(at_once.into()) {
        let mut children = Children((0..at_once).map(submit).collect());
        let outcomes = futures_util::future::join_all(&mut children.0).await;
        for (nth, receipt) in (begun..).zip(outcomes).filter_map(|(nth, it)| Some((nth, it.ok()?)))
        {
            receipt
                .stamp
                .verify()
                .unwrap_or_else(|problem| hooks.observe(Observation::Untrue(problem)));
            hooks.observe(Observation::Named(work(&("child", name, nth)), None, receipt.id));
        }
        if spec.resumes {
            cx.checkpoint(&(begun + 1, Bytes::new())).await?;
        }
    }
    Ok(())
}

/// Detaches its handles when it is dropped, so that only their parent's end can cancel them.
struct Children<S: Stamp>(Vec<TaskHandle<Script<S>>>);

impl<S: Stamp> Drop for Children<S> {
    fn drop(&mut self) {
        self.0.drain(..).for_each(TaskHandle::detach);
    }
}

async fn end(spec: &TaskSpec, cx: &Context) -> Result<(), TaskError> {
    match spec.ending(cx.failures()) {
        Ending::Value | Ending::Undecodable => return Ok(()),
        Ending::Error => return Err("as planned".into()),
        Ending::Panic => std::panic::resume_unwind(Box::new("as planned")),
        Ending::Crash => cx.state::<SharedHooks>()?.crash(),
        Ending::Hang => {}
    }
    std::future::pending().await
}

/// Reads the value that `bytes` begin with, and moves past it.
pub(crate) fn take<T: serde::de::DeserializeOwned>(bytes: &mut &[u8]) -> Option<T> {
    bincode::serde::decode_from_std_read(bytes, bincode::config::standard()).ok()
}
