//! What it takes to make a value again.

use super::Graph;
use super::readers::Reader;
use crate::controllers::GRAPH;
use crate::identity::Identity;
use crate::outcome::FailedAttempt;
use crate::owner::{
    Inputs, LostOutput, NewTask, Provenance, RetryCounts, Spec, Start, Target, TaskInfo,
};
use crate::payload::Payload;
use crate::task::{Kind, Options, Spread};
use crate::terms::Holding;
use crate::wire::TraceContext;
use std::sync::Arc;

/// A value with a longer chain of recipes behind it cannot be made again. Otherwise a loop that makes
/// each value from the last would keep all its steps.
const MAX_LINEAGE: u32 = 1000;
/// What a recipe counts for in `max_task_bytes`, beside its task and its inputs.
const OVERHEAD: usize = 256;

pub(super) struct Recipe {
    payload: Payload,
    options: Arc<Options>,
    target: Target,
    identity: Identity,
    lineage: Vec<u32>,
    inherited: Vec<Holding>,
    trace: Option<TraceContext>,
    reader: Reader,
    counts: RetryCounts,
    /// So that the next attempt keeps off their nodes.
    failed: Vec<FailedAttempt>,
    /// The longest chain of recipes that ends in it, once it has been used.
    depth: u32,
}

impl Recipe {
    /// That of a task which may run again.
    pub fn of(task: &TaskInfo, reader: &Reader) -> Option<Box<Self>> {
        task.options.failover.as_ref()?;
        Some(Box::new(Self {
            payload: task.payload.clone(),
            options: task.options.clone(),
            target: task.spec.target.clone(),
            identity: task.identity,
            lineage: task.spec.briefing.lineage.clone(),
            inherited: task.spec.briefing.inherited.clone(),
            trace: task.spec.briefing.trace.clone(),
            reader: reader.fresh(),
            counts: RetryCounts::default(),
            failed: Vec::new(),
            depth: 0,
        }))
    }

    pub fn inputs(&self) -> &[u64] {
        self.reader.inputs()
    }

    pub fn reader(&self) -> Reader {
        self.reader.fresh()
    }

    pub fn options(&self) -> Arc<Options> {
        self.options.clone()
    }

    /// Whether its value has yet to be made for the first time.
    pub fn is_unused(&self) -> bool {
        self.depth == 0
    }

    pub fn bytes(&self) -> usize {
        OVERHEAD + self.payload.len() + size_of_val(self.inputs()) + size_of_val(&*self.failed)
    }

    pub fn task(&self, kind: &'static Kind, lost: LostOutput, is_recorded: bool) -> NewTask {
        let mut spec = Spec::controlled(GRAPH, self.target.clone());
        spec.role = " (again)";
        spec.fit_to(&self.options);
        if !self.inputs().is_empty() {
            spec.inputs = Inputs::Pending;
        }
        let briefing = &mut spec.briefing;
        (briefing.identity, briefing.keeps) = (Some(self.identity), true);
        (briefing.lineage, briefing.inherited) = (self.lineage.clone(), self.inherited.clone());
        briefing.trace = self.trace.clone();
        let spread = match &self.target {
            Target::Keys(keys) => Spread::Keys(keys.clone()),
            _ => Spread::One,
        };
        NewTask {
            kind,
            payload: self.payload.clone(),
            options: self.options(),
            spec: Some(spec),
            counts: self.counts,
            start: Start::Again(Box::new(lost), self.failed.clone()),
            provenance: is_recorded
                .then(|| Box::new(Provenance { spread, ..Provenance::default() })),
        }
    }
}

impl Graph {
    pub(super) fn note_failed_attempts(&mut self, serial: u64, failed: &[FailedAttempt]) {
        if let Some(recipe) = self.values.get_mut(&serial).and_then(|value| value.recipe.as_mut()) {
            self.bytes -= recipe.bytes();
            recipe.failed = failed.to_vec();
            self.bytes += recipe.bytes();
        }
    }

    /// A value has been made, after these failures. Returns whether its recipe is to stay.
    pub(super) fn renew_recipe(&mut self, serial: u64, counts: RetryCounts) -> bool {
        let Some(recipe) = &self.values[&serial].recipe else { return false };
        let depth_of = |input| self.values[input].recipe.as_ref().map(|it| it.depth);
        let depth = 1 + recipe.inputs().iter().filter_map(depth_of).max().unwrap_or(0);
        let recipe = self.values.get_mut(&serial).and_then(|value| value.recipe.as_mut());
        recipe.into_iter().for_each(|it| (it.counts, it.depth) = (counts, depth));
        depth <= MAX_LINEAGE
    }

    /// Returns the inputs that have one heir less.
    pub(super) fn drop_recipe(&mut self, serial: u64) -> Vec<u64> {
        let Some(recipe) = self.values.get_mut(&serial).and_then(|value| value.recipe.take())
        else {
            return Vec::new();
        };
        self.bytes -= recipe.bytes();
        for input in recipe.inputs() {
            self.values.get_mut(input).expect("a value with heirs stays").heirs -= 1;
        }
        recipe.inputs().to_vec()
    }
}
