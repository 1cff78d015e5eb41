//! The `ids-hold` check: the ids and fencing tokens that a plan's bodies were shown.

use super::Harness;
use crate::Promise;
use std::collections::{BTreeMap, BTreeSet};
use tasklane::{FencingToken, TaskId};

/// A script's own name for a piece of work, which owes nothing to the ids that it checks.
pub(crate) type Work = u64;

#[derive(Default)]
pub(super) struct Ids {
    /// Under the work and one of its keys.
    of_work: BTreeMap<(Work, Option<u32>), TaskId>,
    work_of: BTreeMap<TaskId, Work>,
    tokens: BTreeMap<(TaskId, Option<u32>), BTreeSet<FencingToken>>,
}

impl Harness {
    /// A piece of work, or one key's share of it, was done under this id.
    pub(super) fn note_id(&mut self, work: Work, key: Option<u32>, id: TaskId) {
        let earlier = *self.ids.of_work.entry((work, key)).or_insert(id);
        let problem = if earlier != id {
            format!("one piece of work ran as {earlier} and again as {id}")
        } else if *self.ids.work_of.entry(id).or_insert(work) != work {
            format!("two pieces of work ran as {id}")
        } else {
            return;
        };
        self.violate_ids(problem, id);
    }

    /// A body began under this id and token.
    pub(super) fn note_token(&mut self, id: TaskId, key: Option<u32>, token: FencingToken) {
        if !self.ids.tokens.entry((id, key)).or_default().insert(token.clone()) {
            self.violate_ids(format!("two runs of {id} had the fencing token {token}"), id);
        }
    }

    /// A body's value has been delivered, so no run with its id may have had a higher token.
    pub(super) fn note_delivered(&mut self, id: TaskId, token: &FencingToken) {
        let highest = self.ids.tokens.get(&(id, None)).and_then(BTreeSet::last);
        // Of two attempts that race, either may win.
        let has_raced = || self.history.task(id).is_some_and(|task| self.history.has_raced(task));
        if let Some(highest) = highest.filter(|it| *it > token && !has_raced()) {
            let problem = format!("the run of {id} that counts has token {token}, below {highest}");
            self.violate_ids(problem, id);
        }
    }

    fn violate_ids(&mut self, problem: String, id: TaskId) {
        let task = self.history.task(id).map(|task| task.id);
        self.violate(Promise::IdsHold, problem, task);
    }
}
