//! A simulated node's calls to its store, and its user's requests about durable tasks.

use super::Outside;
use super::machine::Machine;
use super::timeline::{Due, Job};
use crate::harness::Observation;
use crate::plan::{GPU, LABEL, TaskSpec, Where};
use crate::script::durable::{Deed, Errand, Outcome, Sighting};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use tasklane::policies::Collocate;
use tasklane::{DurableError, Task};
use tasklane_core::driver::{Core, Kind, SharedPolicy};
use tasklane_core::internals::durable::{
    CallId, DEFAULT_RETENTION, Onset, Reply, Request, RequestId, Setup,
};
use tasklane_core::internals::{Assignment, Checkpoint, Payload};
use tasklane_core::store::{Op, Rate, State, Template};

pub(super) static ERRAND: Kind = Kind::new(Errand::NAME, 0);

pub(super) fn setup() -> Setup {
    let (mappings, default_mapping) = (BTreeMap::new(), SharedPolicy::mapping(Collocate::new()));
    Setup {
        calendar: tasklane_store::next_instant,
        is_passive: false,
        retention: DEFAULT_RETENTION,
        mappings,
        kinds: Vec::new(),
        default_mapping,
    }
}

/// The submitter of one task, with what it has yet to do.
struct Asker {
    group: usize,
    id: String,
    predecessor: Option<String>,
    deeds: VecDeque<Deed>,
}

#[derive(Default)]
pub(super) struct Askers {
    asking: BTreeMap<RequestId, Asker>,
    ready: Vec<Asker>,
    requests: u64,
}

impl Askers {
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn open(&self) -> usize {
        self.asking.len() + self.ready.len()
    }
}

/// What the body of a durable task knows.
pub(super) struct Claim {
    pub group: usize,
    id: String,
    epoch: u32,
    resumes: Option<u32>,
}

impl Claim {
    pub fn of(assignment: &Assignment) -> Option<Self> {
        let (id, extras) = (assignment.durable_id()?.into(), assignment.extras.as_deref()?);
        let Errand { group } =
            serde_json::from_slice(&assignment.payload).expect("the store gives what it was given");
        let resumes = extras
            .checkpoint
            .as_ref()
            .and_then(|it| serde_json::from_slice(it.split_last_chunk::<8>()?.0).ok());
        Some(Self { group, id, epoch: extras.lineage[0], resumes })
    }

    pub fn value(&self) -> Payload {
        self.epoch.to_string().into_bytes().into()
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Payload::from([&self.value()[..], &[0; 8]].concat()).into()
    }

    pub fn began(&self) -> Observation {
        Observation::Durable(
            self.id.clone(),
            Sighting::Began { epoch: self.epoch, resumes: self.resumes },
        )
    }

    pub fn saved(&self) -> Observation {
        Observation::Durable(self.id.clone(), Sighting::Saved(self.epoch))
    }
}

fn template(spec: &TaskSpec) -> Template {
    let labels = BTreeMap::from_iter((spec.filter == Where::Labelled).then_some(LABEL));
    let needs = BTreeMap::from_iter((spec.gpus > 0).then_some((GPU, spec.gpus)));
    Template {
        needs: serde_json::to_string(&needs).expect("they are numbers"),
        limit: spec.limit.as_ref().map(|it| (it.key.to_string(), it.size.into())),
        rate: spec.rate.as_ref().map(|it| Rate {
            name: it.key.to_string(),
            count: it.count.into(),
            period: it.period,
        }),
        labels: serde_json::to_string(&labels).expect("they are strings"),
        priority: spec.priority,
        retries: spec.failover.retries(),
        backoff: spec.backoff.unwrap_or_default(),
        timeout: spec.attempt_timeout,
        ..Template::new(Errand::NAME, 0)
    }
}

impl Machine {
    /// As `script::durable::act`.
    pub fn act(&mut self, group: usize, nth: u32, cancels: bool, out: &Outside) {
        let spec = out.harness.plan.tasks[group].durable.as_ref().expect("the caller has looked");
        let deeds = if cancels { vec![Deed::Cancel] } else { spec.deeds() };
        let (id, predecessor) = (spec.id(group, nth), spec.predecessor(group, nth));
        self.askers.ready.push(Asker { group, id, predecessor, deeds: deeds.into() });
    }

    /// Makes each ready submitter's next request. Returns whether there was one.
    pub fn ask_durable(&mut self, core: &mut Core, out: &mut Outside) -> bool {
        let before = self.askers.requests;
        for asker in std::mem::take(&mut self.askers.ready) {
            let (plan, id) = (out.harness.plan.clone(), asker.id.clone());
            let spec = &plan.tasks[asker.group];
            let Some((deed, own)) = asker.deeds.front().zip(spec.durable.as_ref()) else {
                continue;
            };
            deed.herald(own)
                .into_iter()
                .for_each(|it| out.harness.observe(Observation::Durable(id.clone(), it)));
            let task =
                serde_json::to_string(&Errand { group: asker.group }).expect("it is plain data");
            let request = match deed {
                Deed::Submit => {
                    let after = asker.predecessor.iter().cloned().collect();
                    Request::Submit(
                        template(spec),
                        Onset { delay: own.delay, after },
                        |_| None,
                        vec![(id, task)],
                    )
                }
                Deed::Declare => Request::Declare(id, own.cadence(), template(spec), task),
                Deed::Await => Request::Await(id),
                Deed::Retry => Request::Retry(id),
                Deed::Cancel => Request::Cancel(id),
            };
            self.askers.requests += 1;
            self.askers.asking.insert(RequestId(self.askers.requests), asker);
            core.ask_durable(self.now, RequestId(self.askers.requests), request);
        }
        self.askers.requests > before
    }

    pub fn hear_reply(
        &mut self,
        request: RequestId,
        reply: Result<Reply, DurableError>,
        out: &mut Outside,
    ) {
        let mut asker = self.askers.asking.remove(&request).expect("each request has one reply");
        let deed = asker.deeds.pop_front().expect("it has been asked");
        let sighting = match reply {
            Ok(Reply::Rows(rows)) => Ok(rows.first().map(|(row, _)| {
                Sighting::Told(match row.state {
                    State::Succeeded => Outcome::Value(
                        row.result.as_deref().and_then(|it| it.parse().ok()).unwrap_or(0),
                    ),
                    State::Failed => Outcome::Failed,
                    _ => Outcome::Cancelled,
                })
            })),
            reply => deed.sighting(asker.group, reply.map(drop)),
        };
        if let Ok(sighting) = sighting {
            sighting
                .into_iter()
                .for_each(|it| out.harness.observe(Observation::Durable(asker.id.clone(), it)));
            self.askers.ready.push(asker);
        }
    }

    pub fn call_store(&mut self, id: CallId, ops: Arc<[Op]>, out: &mut Outside) {
        if let Some((after, call)) = out.harness.call_store(self.boot.0, ops, &mut out.time.rng) {
            out.time.at(out.time.now + after, Due::On(self.boot, Job::Stored(id, call)));
        }
    }
}
