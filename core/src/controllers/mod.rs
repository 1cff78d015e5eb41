//! Controllers: one for each kind of work that is more than a plain task.
//!
//! A controller keeps a table of its own. It is given the owner's events and a view of the owner
//! that it can only read, and answers with commands.

mod aggregator;
mod children;
pub(crate) mod durable;
mod forkjoin;
mod mapreduce;
mod scatter;

pub(crate) use forkjoin::{ForkJoin, Request};

use crate::census::census;
use crate::ids::TaskKey;
use crate::io::Output;
use crate::link::Io;
use crate::outcome::{Cause, Resolution};
use crate::owner::TaskEvent;
use crate::owner::{Command, ControllerId, Created, Happened, NewTask, Owner, Provenance, Start};
use crate::stats::Stats;
use crate::task::{Assignment, Spread, Submission};
use aggregator::Aggregators;
use children::Children;
use durable::Durable;
use mapreduce::Jobs;
use scatter::Scatter;
use std::collections::VecDeque;

/// What a controller is lent.
pub(crate) struct Cx<'a> {
    pub owner: &'a Owner,
    pub io: Io<'a>,
    pub commands: &'a mut VecDeque<Command>,
}

impl Cx<'_> {
    fn command(&mut self, command: Command) {
        self.commands.push_back(command);
    }
}

trait Controller {
    /// Something has happened to one of its tasks.
    fn on_event(&mut self, event: TaskEvent, cx: &mut Cx);

    /// One of its commands has created a task. It hears of this before any event.
    fn on_created(&mut self, _: Created, _: &mut Cx) {}
}

/// Declares the controllers, each under the id that its tasks' specs name it by.
macro_rules! controllers {
    ($($id:ident = $number:literal => $field:ident: $kind:ty;)*) => {
        $(const $id: ControllerId = ControllerId($number);)*

        #[derive(Default)]
        pub(crate) struct Controllers {
            /// A task of any kind may be a child too.
            pub children: Children,
            $(pub $field: $kind,)*
        }

        census!(Controllers { empty: children $($field)*; lasting: ; });

        impl Controllers {
            fn get(&mut self, id: ControllerId) -> &mut dyn Controller {
                match id {
                    $($id => &mut self.$field,)*
                    _ => unreachable!("no spec names {id:?}"),
                }
            }
        }
    };
}

controllers! {
    SCATTER = 0 => scatter: Scatter;
    JOBS = 1 => jobs: Jobs;
    FORKS = 2 => forks: ForkJoin;
    AGGREGATORS = 3 => aggregators: Aggregators;
    DURABLE = 4 => durable: Durable;
}

/// Turns what a driver submits into what the owner takes. `parent` is the assignment of the
/// attempt that submits it, if there is one and it is still wanted.
#[inline(always)]
pub(crate) fn describe(
    submission: Submission,
    parent: Option<&Assignment>,
    refusal: Option<Cause>,
    is_recorded: bool,
) -> (NewTask, Spread) {
    let Submission { kind, payload, options, spread, parent: submitter } = submission;
    let (mut spec, mut start) = match &spread {
        Spread::One => (None, Start::Schedule),
        Spread::Keys(keys) => (Some(scatter::over_keys(keys)), Start::Schedule),
        Spread::Broadcast => (Some(scatter::over_nodes()), Start::Schedule),
        Spread::Job(plan) => {
            (Some(mapreduce::spec()), plan.check().map_or_else(Start::Refuse, |()| Start::Hold))
        }
        Spread::Aggregator { pinned } => (Some(aggregator::spec(*pinned)), Start::Schedule),
    };
    let refusal = refusal.or_else(|| children::tie(&mut spec, submitter?, parent).err());
    if let Some(cause) = refusal {
        start = Start::Refuse(cause);
    }
    let provenance = is_recorded.then(|| {
        let parent = parent.map(|assignment| assignment.attempt);
        Box::new(Provenance { spread: spread.clone(), parent, ..Provenance::default() })
    });
    let counts = Default::default();
    (NewTask { kind, payload, options, spec, counts, start, provenance }, spread)
}

impl Controllers {
    /// The owner has taken a task that [`describe`] gave a spec.
    pub fn adopt(&mut self, key: TaskKey, spread: Spread, cx: &mut Cx) {
        self.children.adopt(key, cx.owner);
        match spread {
            Spread::One | Spread::Keys(_) | Spread::Broadcast => {}
            Spread::Job(plan) => self.jobs.adopt(key, &plan, cx),
            Spread::Aggregator { .. } => self.aggregators.adopt(key, cx),
        }
    }

    pub fn on_created(&mut self, created: Created, cx: &mut Cx) {
        if let Some(controller) = created.ties.controller {
            self.get(controller).on_created(created, cx);
        }
    }

    pub fn on_event(&mut self, event: TaskEvent, cx: &mut Cx) {
        // A task of any kind may be a child, and the root of a tree of forks.
        self.children.observe(&event, cx);
        self.forks.observe(&event, cx);
        match event.ties.controller {
            Some(controller) => self.get(controller).on_event(event, cx),
            None => tell_driver(event, cx),
        }
    }

    /// Has the controllers look at the view, in case it has changed.
    pub fn review(&mut self, cx: &mut Cx) {
        self.forks.review(cx);
        self.aggregators.review(cx);
        self.durable.review(cx);
    }

    pub fn count(&self, stats: &mut Stats) {
        stats.job_bytes = self.jobs.bytes();
        stats.forks_stolen = self.forks.stolen();
        self.durable.count(stats);
        stats.streams += self.aggregators.streams();
    }

    /// Checks that no table has a task that has ended.
    pub fn validate(&self, owner: &Owner) {
        let tasks = self.children.tasks().chain(self.scatter.tasks()).chain(self.jobs.tasks());
        let mut tasks = tasks
            .chain(self.forks.tasks())
            .chain(self.aggregators.tasks())
            .chain(self.durable.tasks());
        assert!(tasks.all(|key| owner.is_live(key)), "a controller has a task that has ended");
    }
}

/// Passes on what the handle of a task wants to know.
fn tell_driver(TaskEvent { task, what, .. }: TaskEvent, cx: &mut Cx) {
    match what {
        Happened::Progress(progress) => cx.io.fx.push(Output::Progress(task, progress)),
        Happened::Resolved(result, _) => {
            cx.io.fx.push(Output::Resolved(task, Resolution { result, part: None }))
        }
        _ => {}
    }
}
