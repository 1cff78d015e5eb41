//! Controllers: one for each kind of work that is more than a plain task.
//!
//! A controller keeps a table of its own. It is given the owner's events and a view of the owner
//! that it can only read, and answers with commands.

mod aggregator;
mod children;
mod deadlocks;
pub(crate) mod durable;
mod forkjoin;
mod graph;
mod limits;
mod mapreduce;
mod scatter;

pub(crate) use forkjoin::{ForkJoin, Request};

use crate::census::census;
use crate::effects::Effects;
use crate::ids::{LinkId, NodeId, TaskKey};
use crate::io::Output;
use crate::kept::Edges;
use crate::link::Io;
use crate::outcome::{Cause, Resolution};
use crate::owner::{Command, ControllerId, Created, Happened, NewTask, Owner, Provenance, Start};
use crate::owner::{Inputs, Spec, TaskEvent};
use crate::stats::Stats;
use crate::task::{Assignment, Kind, Options, Spread, Submission};
use crate::time::Time;
use aggregator::Aggregators;
use children::Children;
use deadlocks::Deadlocks;
use durable::Durable;
use graph::Graph;
use limits::Limits;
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
            /// A task of any kind may be a child, and have limits.
            pub children: Children,
            pub limits: Limits,
            pub deadlocks: Deadlocks,
            $(pub $field: $kind,)*
        }

        census!(Controllers { empty: children limits deadlocks $($field)*; lasting: ; });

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
    GRAPH = 5 => graph: Graph;
}

/// What is left of a submission for its controllers, once the owner has its task.
pub(crate) struct Adoption {
    kind: &'static Kind,
    spread: Spread,
    edges: Option<Box<Edges>>,
}

impl Controllers {
    /// Turns what a driver submits into what the owner takes. `parent` is the assignment of the
    /// attempt that submits it, if there is one and it is still wanted.
    #[inline(always)]
    pub fn describe(
        &self,
        submission: Submission,
        parent: Option<&Assignment>,
        mut refusal: Option<Cause>,
        fx: &Effects,
    ) -> (NewTask, Adoption) {
        let Submission { kind, payload, options, spread, parent: submitter, edges } = submission;
        let (mut spec, mut start) = match &spread {
            Spread::One => (None, Start::Schedule),
            Spread::Keys(keys) => (Some(scatter::over_keys(keys)), Start::Schedule),
            Spread::Broadcast => (Some(scatter::over_nodes()), Start::Schedule),
            Spread::Job(plan) => {
                (Some(mapreduce::spec()), plan.check().map_or_else(Start::Refuse, |()| Start::Hold))
            }
            Spread::Aggregator { pinned } => (Some(aggregator::spec(*pinned)), Start::Schedule),
        };
        if options.terms.is_some() || edges.is_some() {
            let spec = spec.get_or_insert_with(|| Box::new(Spec::PLAIN));
            refusal = refusal.or(self.add_terms(spec, &options, edges.as_deref(), fx).err());
        }
        let refusal =
            refusal.or_else(|| children::tie(&mut spec, submitter?, parent, fx.me.id()).err());
        if let Some(cause) = refusal {
            start = Start::Refuse(cause);
        }
        let provenance = fx.recording.then(|| {
            let parent = parent.map(|assignment| assignment.attempt);
            Box::new(Provenance { spread: spread.clone(), parent, ..Provenance::default() })
        });
        let new =
            NewTask { kind, payload, options, spec, counts: Default::default(), start, provenance };
        (new, Adoption { kind, spread, edges })
    }

    /// # Errors
    /// Why the task is refused.
    #[inline(never)]
    fn add_terms(
        &self,
        spec: &mut Spec,
        options: &Options,
        edges: Option<&Edges>,
        fx: &Effects,
    ) -> Result<(), Cause> {
        spec.fit_to(options);
        spec.not_before = fx.now + options.terms().delay;
        if let Some(edges) = edges {
            spec.briefing.keeps = edges.keeps.is_some();
            if !edges.inputs.is_empty() {
                spec.inputs = Inputs::Pending;
            }
            self.graph.check(edges)?;
        }
        options.terms().check().map_err(Cause::Invalid)
    }

    /// The owner has taken a task that [`describe`](Self::describe) gave a spec.
    pub fn adopt(&mut self, key: TaskKey, Adoption { kind, spread, edges }: Adoption, cx: &mut Cx) {
        self.children.adopt(key, cx.owner);
        self.deadlocks.adopt(key, cx);
        edges.into_iter().for_each(|edges| self.graph.adopt(key, kind, *edges, cx));
        match spread {
            Spread::One | Spread::Keys(_) | Spread::Broadcast => {}
            Spread::Job(plan) => self.jobs.adopt(key, &plan, cx),
            Spread::Aggregator { .. } => self.aggregators.adopt(key, cx),
        }
    }

    pub fn on_created(&mut self, created: Created, cx: &mut Cx) {
        self.deadlocks.adopt(created.task, cx);
        if let Some(leader) = created.ties.leader {
            self.graph.copy_reader(leader, created.task, cx);
        }
        if let Some(controller) = created.ties.controller {
            self.get(controller).on_created(created, cx);
        }
    }

    pub fn on_event(&mut self, event: TaskEvent, cx: &mut Cx) {
        match event.what {
            Happened::Pass(news) => return self.limits.on_news(event.task, news, cx),
            Happened::Split(ref parts) => {
                parts.iter().for_each(|it| self.deadlocks.adopt(it.0, cx))
            }
            Happened::Resolved(..) => {
                self.limits.on_resolved(event.task, cx);
                self.deadlocks.on_resolved(event.task);
            }
            _ => {}
        }
        // A task of any kind may be a child, the root of a tree of forks, and a part of a pipeline.
        self.graph.observe(&event, cx);
        self.children.observe(&event, cx);
        self.forks.observe(&event, cx);
        match event.ties.controller {
            Some(controller) => self.get(controller).on_event(event, cx),
            None => tell_driver(event, cx),
        }
    }

    /// Has the controllers look at the view, in case it has changed.
    #[inline]
    pub fn review(&mut self, cx: &mut Cx) {
        self.forks.review(cx);
        self.aggregators.review(cx);
        self.durable.review(cx);
        self.limits.review(cx);
        self.deadlocks.review(&mut self.limits, cx);
        self.graph.review(cx);
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        let waits = self.limits.next_deadline().min(self.deadlocks.next_deadline());
        waits.min(self.graph.next_deadline()).min(self.durable.next_deadline())
    }

    pub fn down(&mut self, link: LinkId, node: NodeId, cx: &mut Cx) {
        self.aggregators.down(link, cx);
        self.limits.down(link, node, cx);
        self.deadlocks.down(link);
        self.graph.down(link, cx);
    }

    pub fn count(&self, stats: &mut Stats) {
        stats.job_bytes = self.jobs.bytes();
        stats.forks_stolen = self.forks.stolen();
        self.durable.count(stats);
        self.limits.count(stats);
        self.graph.count(stats);
        stats.streams += self.aggregators.streams();
    }

    /// Checks that no table has a task that has ended.
    pub fn validate(&self, owner: &Owner) {
        let is_live = |key| owner.is_live(key);
        let are_live = self.children.all_tasks(is_live)
            && self.scatter.all_tasks(is_live)
            && self.jobs.all_tasks(is_live)
            && self.forks.all_tasks(is_live)
            && self.aggregators.all_tasks(is_live)
            && self.limits.all_tasks(is_live)
            && self.deadlocks.all_tasks(is_live)
            && self.graph.all_tasks(is_live)
            && self.durable.all_tasks(is_live);
        assert!(are_live, "a controller has a task that has ended");
    }
}

/// Passes on what the handle of a task wants to know.
fn tell_driver(TaskEvent { task, what, .. }: TaskEvent, cx: &mut Cx) {
    match what {
        Happened::Progress(progress) => cx.io.fx.push(Output::Progress(task, progress)),
        Happened::Running(node) => cx.io.fx.push(Output::Running(task, node)),
        Happened::Resolved(result, _) => {
            cx.io.fx.push(Output::Resolved(task, Resolution { result, part: None }))
        }
        _ => {}
    }
}
