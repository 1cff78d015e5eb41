//! A plan's durable task, and what its submitter does. The core engine acts the same out.

use super::{Role, SharedHooks, end, observe_units};
use crate::harness::Observation;
use crate::plan::{DurableSpec, GPU, LABEL, TaskSpec, Where};
use serde::{Deserialize, Serialize};
use std::time::Duration;
use tasklane::durable::{Cadence, ResultError, Timing};
use tasklane::{Context, Durable, DurableError, Node, Task, TaskError};

/// Its value, and its checkpoint, is the epoch of the claim that it runs under.
#[derive(Serialize, Deserialize)]
pub(crate) struct Errand {
    pub group: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Value(u32),
    Failed,
    Cancelled,
}

/// What a caller or a body has seen of one id.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Sighting {
    /// It is about to be submitted with this delay.
    Submitting(Duration),
    /// The answer to this group's submission.
    Acked(usize),
    Conflict(usize),
    Declared(usize),
    /// It was not found, though a submission had been answered.
    Missing,
    Retrying,
    Told(Outcome),
    Began {
        epoch: u32,
        resumes: Option<u32>,
    },
    Saved(u32),
}

/// One request of a submitter's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Deed {
    Submit,
    Declare,
    Await,
    Retry,
    Cancel,
}

impl Deed {
    /// What is seen before it is asked.
    pub fn herald(self, spec: &DurableSpec) -> Option<Sighting> {
        match self {
            Self::Submit => Some(Sighting::Submitting(spec.delay)),
            Self::Retry => Some(Sighting::Retrying),
            Self::Declare | Self::Await | Self::Cancel => None,
        }
    }

    /// What its answer shows, unless that is an outcome. After an error the submitter gives up.
    pub fn sighting(
        self,
        group: usize,
        answer: Result<(), DurableError>,
    ) -> Result<Option<Sighting>, DurableError> {
        Ok(Some(match (self, answer) {
            (Self::Submit, Ok(())) => Sighting::Acked(group),
            (Self::Declare, Ok(())) => Sighting::Declared(group),
            (Self::Submit, Err(DurableError::Conflict(_))) => Sighting::Conflict(group),
            (Self::Await | Self::Retry, Err(DurableError::NotFound(_))) => Sighting::Missing,
            (_, answer) => return answer.map(|()| None),
        }))
    }
}

pub(crate) fn schedule_name(group: usize) -> String {
    format!("schedule-{group}")
}

impl DurableSpec {
    pub fn id(&self, group: usize, nth: u32) -> String {
        match self.ids {
            _ if self.schedule.is_some() => schedule_name(group),
            0 => format!("group-{group}-{nth}"),
            ids => format!("shared-{ids}-{nth}"),
        }
    }

    pub fn predecessor(&self, group: usize, nth: u32) -> Option<String> {
        let is_chained = self.chained && self.schedule.is_none();
        Some(self.id(group, nth.checked_sub(1).filter(|_| is_chained)?))
    }

    /// One after another.
    pub fn deeds(&self) -> Vec<Deed> {
        if self.schedule.is_some() {
            return vec![Deed::Declare];
        }
        let retry = [Deed::Retry, Deed::Await].into_iter().filter(|_| self.retried);
        [Deed::Submit]
            .into_iter()
            .chain(self.twice.then_some(Deed::Submit))
            .chain([Deed::Await])
            .chain(retry)
            .collect()
    }

    pub fn cadence(&self) -> Cadence {
        let timing = Timing::EveryMs(self.schedule.unwrap_or_default().as_millis() as u64);
        Cadence { timing, overlaps: self.overlaps }
    }
}

impl Task for Errand {
    const NAME: &'static str = "durable";
    type Output = u32;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<u32, TaskError> {
        let (hooks, id) =
            (cx.state::<SharedHooks>()?, cx.durable_id().ok_or("it has no durable id")?);
        let spec = Role { group: self.group, child: false }.spec(&hooks.plan());
        let observe = |sighting| hooks.observe(Observation::Durable(id.into(), sighting));
        let _units = observe_units(&spec, &cx)?;
        let epoch = cx.fencing_token().path()[0];
        observe(Sighting::Began { epoch, resumes: cx.last_checkpoint()? });
        tokio::time::sleep(spec.work / 2).await;
        if spec.checkpoint {
            cx.progress(1, 2);
            cx.checkpoint(&epoch).await?;
            observe(Sighting::Saved(epoch));
        }
        tokio::time::sleep(spec.work / 2).await;
        end(&spec, &cx).await.map(|()| epoch)
    }
}

fn configure(mut durable: Durable, spec: &TaskSpec) -> Durable {
    durable = durable
        .priority(spec.priority)
        .retries(spec.failover.retries())
        .backoff(spec.backoff.unwrap_or_default());
    if let Some(timeout) = spec.attempt_timeout {
        durable = durable.attempt_timeout(timeout);
    }
    if spec.gpus > 0 {
        durable = durable.needs(GPU, spec.gpus.into());
    }
    if let Some(limit) = &spec.limit {
        durable = durable.limit(&limit.key, limit.size.into());
    }
    if let Some(rate) = &spec.rate {
        durable = durable.rate(rate.key.to_string(), rate.count.into(), rate.period);
    }
    if spec.filter == Where::Labelled { durable.label(LABEL.0, LABEL.1) } else { durable }
}

/// Does what the submitter of a group's `nth` task does or, with `cancels`, what its canceller does.
pub(crate) async fn act(node: Node, group: usize, nth: u32, cancels: bool) {
    let hooks = node.state::<SharedHooks>().expect("a plan's nodes have it").clone();
    let spec = hooks.plan().tasks[group].clone();
    let own = spec.durable.as_ref().expect("the caller has looked");
    let (durable, id) = (configure(node.durable(), &spec), own.id(group, nth));
    let observe = |it: Option<Sighting>| {
        it.into_iter().for_each(|it| hooks.observe(Observation::Durable(id.clone(), it)))
    };
    for deed in if cancels { vec![Deed::Cancel] } else { own.deeds() } {
        observe(deed.herald(own));
        let told = |outcome| {
            observe(Some(Sighting::Told(outcome)));
            Ok(())
        };
        let answer = match deed {
            Deed::Submit => {
                let durable = durable.id(&id).after_tasks(own.predecessor(group, nth));
                durable.after(own.delay).submit(Errand { group }).await.map(drop)
            }
            Deed::Declare => durable.schedule(&id, own.cadence(), Errand { group }).await,
            Deed::Retry => durable.retry(&id).await.map(drop),
            Deed::Cancel => durable.cancel(&id).await.map(drop),
            Deed::Await => match durable.result::<Errand>(&id).await {
                Ok(epoch) => told(Outcome::Value(epoch)),
                Err(ResultError::Request(error)) => Err(error),
                Err(ResultError::Cancelled) => told(Outcome::Cancelled),
                Err(_) => told(Outcome::Failed),
            },
        };
        let Ok(sighting) = deed.sighting(group, answer) else { return };
        observe(sighting);
    }
}
