//! The scenarios' tasks, and the record that their bodies keep of themselves.

use crate::sync::controlled::switch;
use crate::{Context, NodeBuilder, Task, TaskError};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use shuttle::future::block_on;
use std::sync::Arc;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// What the bodies have done. Shuttle does not see its lock, so looking changes no schedule.
#[derive(Default)]
pub(super) struct Probe {
    record: Mutex<Record>,
    has_changed: Notify,
    /// Cancelled by a [`Step::Signal`], a [`Step::Hang`], or the code of a [`Step::Block`].
    pub signal: CancellationToken,
    /// Cancel it to let each [`Step::Gate`] go on.
    pub gate: CancellationToken,
}

#[derive(Default)]
struct Record {
    entered: Vec<u32>,
    busy: usize,
    most_busy: usize,
}

impl Probe {
    /// The ids of the bodies that have begun, in order.
    pub fn entered(&self) -> Vec<u32> {
        self.record.lock().entered.clone()
    }

    pub fn has_entered(&self, id: u32) -> bool {
        self.entered().contains(&id)
    }

    /// Sleeps until this body has begun, so that what the caller does next races with its end.
    pub fn wait_for(&self, id: u32) {
        while !self.has_entered(id) {
            block_on(self.has_changed.notified());
        }
    }

    /// The most bodies that have needed a slot at once.
    pub fn most_busy(&self) -> usize {
        self.record.lock().most_busy
    }

    fn occupy(self: &Arc<Self>) -> Busy {
        let mut record = self.record.lock();
        record.busy += 1;
        record.most_busy = record.most_busy.max(record.busy);
        drop(record);
        let busy = Busy(self.clone());
        // Another body must get the chance to overlap with this one.
        switch();
        busy
    }
}

/// Code that may run only in a slot is under way.
struct Busy(Arc<Probe>);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.record.lock().busy -= 1;
    }
}

/// A task that takes one step and returns its id, plus what its children return.
#[derive(Serialize, Deserialize)]
pub(super) struct Job(pub u32, pub Step);

#[derive(Serialize, Deserialize)]
pub(super) enum Step {
    Return,
    Signal,
    /// Waits for the probe's gate.
    Gate,
    /// Waits until it is stopped.
    Hang,
    /// Runs blocking code that goes on until it sees the attempt cancelled.
    Block,
    /// Runs blocking code that returns at once.
    Compute,
    /// Submits these, and waits for all.
    Submit(Vec<Job>),
    /// Forks these and keeps its slot until the signal, so another slot must take one. Then it joins
    /// them all.
    Fork(Vec<Job>),
    /// As `Fork`, but drops the forks instead of joining them.
    Abandon(Vec<Job>),
    /// Makes each of these a fork with a key, which is a task at once, and joins them all.
    ForkAt(Vec<Job>),
}

pub(super) fn quick(id: u32) -> Job {
    Job(id, Step::Return)
}

fn enter(cx: &Context, id: u32) -> (Arc<Probe>, Busy) {
    let probe = cx.state::<Arc<Probe>>().expect("each node has a probe");
    probe.record.lock().entered.push(id);
    probe.has_changed.notify_waiters();
    (probe.clone(), probe.occupy())
}

impl Task for Job {
    const NAME: &'static str = "job";
    type Output = u32;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<u32, TaskError> {
        let Self(id, step) = self;
        let (probe, busy) = enter(&cx, id);
        let mut children = 0;
        match step {
            Step::Return => {}
            Step::Signal => probe.signal.cancel(),
            Step::Gate => probe.gate.cancelled().await,
            Step::Hang => {
                probe.signal.cancel();
                std::future::pending().await
            }
            Step::Block => {
                let outliving = cx.clone();
                let code = move || {
                    probe.signal.cancel();
                    block_on(outliving.cancelled());
                    switch();
                    drop(busy);
                };
                cx.blocking(code).await;
            }
            Step::Compute => cx.blocking(move || drop(busy)).await,
            Step::Submit(jobs) => {
                let handles = jobs.into_iter().map(|job| cx.executor().submit(job)).collect();
                children = join(handles, busy).await?;
            }
            Step::Fork(jobs) => {
                let forks = jobs.into_iter().map(|job| cx.fork(job)).collect();
                probe.signal.cancelled().await;
                children = join(forks, busy).await?;
            }
            Step::Abandon(jobs) => {
                let _forks: Vec<_> = jobs.into_iter().map(|job| cx.fork(job)).collect();
                probe.signal.cancelled().await;
            }
            Step::ForkAt(jobs) => {
                let forks = jobs.into_iter().map(|job| cx.fork_at("key", job)).collect();
                children = join(forks, busy).await?;
            }
        }
        Ok(id + children)
    }
}

/// Sums the children's values. A parent needs no slot while it waits, and one again afterwards.
async fn join<E>(
    children: Vec<impl Future<Output = Result<u32, E>>>,
    busy: Busy,
) -> Result<u32, E> {
    let probe = busy.0.clone();
    drop(busy);
    let values = try_join_all(children).await?;
    let _busy = probe.occupy();
    Ok(values.into_iter().sum())
}

/// A task whose result is [`Bulky::BYTES`] long.
#[derive(Serialize, Deserialize)]
pub(super) struct Bulky(pub u32);

impl Bulky {
    pub const BYTES: usize = 600;

    pub fn value(id: u32) -> String {
        format!("{id:0width$}", width = Self::BYTES)
    }
}

impl Task for Bulky {
    const NAME: &'static str = "bulky";
    type Output = String;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<String, TaskError> {
        enter(&cx, self.0);
        Ok(Self::value(self.0))
    }
}

pub(super) fn register(node: NodeBuilder, probe: Arc<Probe>) -> NodeBuilder {
    node.register::<Job>().register::<Bulky>().state(probe)
}
