//! The `ids-hold` check: the ids and fencing tokens that a plan's bodies were shown.

use super::Harness;
use crate::Promise;
use crate::lookup::Lookup;
use tasklane::{FencingToken, TaskId};

/// A script's own name for a piece of work, which owes nothing to the ids that it checks.
pub(crate) type Work = u64;

#[derive(Default)]
pub(super) struct Ids {
    /// Under the work and one of its keys.
    of_work: Lookup<(Work, Option<u32>), TaskId>,
    work_of: Lookup<TaskId, Work>,
    /// In rising order.
    tokens: Lookup<(TaskId, Option<u32>), Vec<FencingToken>>,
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
        let tokens = self.ids.tokens.entry((id, key)).or_insert_with(|| Vec::with_capacity(1));
        match tokens.binary_search(&token) {
            Ok(_) => {
                self.violate_ids(format!("two runs of {id} had the fencing token {token}"), id)
            }
            Err(place) => tokens.insert(place, token),
        }
    }

    /// A body's value has been delivered, so no run with its id may have had a higher token.
    pub(super) fn note_delivered(&mut self, id: TaskId, token: &FencingToken) {
        let highest = self.ids.tokens.get(&(id, None)).and_then(|tokens| tokens.last());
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
