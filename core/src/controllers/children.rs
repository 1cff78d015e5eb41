//! Tasks that were submitted or forked by an attempt on this node, and that end with it.

use super::Cx;
use crate::census::census;
use crate::event::Mark;
use crate::identity::Identity;
use crate::ids::{NodeId, RunId, TaskKey};
use crate::outcome::{Cause, Limit};
use crate::owner::{Command, Happened, Owner, Spec, TaskEvent};
use crate::task::{Assignment, Parent};
use std::collections::BTreeSet;

/// How deeply tasks may submit tasks.
const MAX_NESTING: usize = 128;

#[derive(Default)]
pub(crate) struct Children {
    live: BTreeSet<(RunId, TaskKey)>,
    /// The attempts that have gained or lost a child, until the worker has been told.
    changed: Vec<RunId>,
}

census!(Children {
    empty: live changed;
    lasting: ;
});

/// Makes a spec that of a child. `assignment` is the parent's, unless that is being stopped.
///
/// # Errors
/// Why the child is refused.
pub(super) fn tie(
    spec: &mut Option<Box<Spec>>,
    Parent { run, branch, reruns }: Parent,
    assignment: Option<&Assignment>,
    me: NodeId,
) -> Result<(), Cause> {
    let assignment = assignment.ok_or(Cause::Cancelled)?;
    let above = assignment.extras.iter().flat_map(|extras| &extras.lineage).copied();
    let Spec { ties, briefing, parent, .. } =
        &mut **spec.get_or_insert_with(|| Box::new(Spec::PLAIN));
    ties.parent = Some(run);
    *parent = Some(assignment.attempt.task);
    briefing.lineage = above.chain([assignment.origin().number]).chain(reruns).collect();
    briefing.inherited = assignment.holdings(me);
    briefing.identity = branch.map(|branch| Identity::whole(assignment.child_id(branch)));
    let fits = briefing.lineage.len() <= MAX_NESTING;
    fits.then_some(()).ok_or(Cause::LimitReached(Limit::Nesting(MAX_NESTING)))
}

impl Children {
    /// The owner has taken a task, which may be a child.
    pub fn adopt(&mut self, key: TaskKey, owner: &Owner) {
        let parent = owner.task(key).and_then(|task| task.spec.ties.parent);
        self.live.extend(parent.map(|run| (run, key)));
        self.changed.extend(parent);
    }

    #[inline]
    pub fn pop_parent(&mut self) -> Option<RunId> {
        self.changed.pop()
    }

    pub(super) fn observe(&mut self, event: &TaskEvent, cx: &mut Cx) {
        let Some(run) = event.ties.parent else { return };
        match &event.what {
            Happened::Split(parts) => {
                parts.iter().for_each(|(part, _)| self.adopt(*part, cx.owner))
            }
            Happened::Resolved(..) => {
                self.live.remove(&(run, event.task));
                self.changed.push(run);
            }
            _ => {}
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    pub fn parent_ended(&self, run: RunId, cx: &mut Cx) {
        let children = self.live.range((run, TaskKey::FIRST)..).take_while(|(of, _)| *of == run);
        for (_, child) in children {
            cx.io.fx.mark(Mark::ChildCancelled);
            cx.command(Command::Cancel(*child));
        }
    }

    pub(super) fn all_tasks(&self, test: impl Fn(TaskKey) -> bool) -> bool {
        self.live.iter().all(|(_, child)| test(*child))
    }
}
