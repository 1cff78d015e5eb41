//! When to look at which of the store's gates.
//!
//! Whoever changes a row looks at the gates that this bears on, once the change has committed. Of two
//! changes that race, the later one then sees both. A *sweep* over all gates, a page with each survey,
//! finds what a node that died has left undone, and the rows that SQL has put there.

use super::rescue::POLL;
use crate::effects::Effects;
use crate::store::{Gate, Insert, MAX_GATES, Op, Template};
use crate::time::Time;
use std::collections::BTreeSet;
use std::time::Duration;

/// Looks that are due within this time of each other are made as one.
const GRAIN: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Gates {
    looks: BTreeSet<(Time, Gate)>,
    /// Some row waits for predecessors, as far as this node knows.
    pub has_successors: bool,
    /// Where the sweep goes on, and whether it may now.
    cursor: Option<Gate>,
    is_page_due: bool,
    /// It does not wait for surveys until it has come to its end.
    is_hurried: bool,
}

impl Gates {
    /// Past `max_tasks` of them, a sweep must do.
    pub fn look(&mut self, gate: Gate, after: Duration, fx: &Effects) {
        let grain = GRAIN.as_nanos() as u64;
        let at = match after.is_zero() {
            true => Time::ZERO,
            false => {
                Time::from_stamp((fx.now + after).stamp().div_ceil(grain).saturating_mul(grain))
            }
        };
        if self.looks.len() < fx.settings.max_tasks {
            self.looks.insert((at, gate));
        } else if !self.is_hurried {
            self.hurry();
        }
    }

    /// A row of this template has begun to wait or ceased to run, and is due after this long.
    pub fn look_at_first(&mut self, template: &Template, after: Duration, fx: &Effects) {
        template.first_gate().into_iter().for_each(|gate| self.look(gate, after, fx));
    }

    pub fn on_inserted(&mut self, insert: &Insert, fx: &Effects) {
        self.look_at_first(&insert.template, insert.delay, fx);
        for (id, _) in insert.rows.iter().filter(|_| !insert.after.is_empty()) {
            self.look(Gate::After(id.clone()), Duration::ZERO, fx);
            // Until their next surveys, other nodes may not know that they must look for successors.
            if !self.has_successors {
                self.look(Gate::After(id.clone()), 3 * POLL, fx);
            }
        }
    }

    pub fn on_ended(&mut self, id: &str, fx: &Effects) {
        if self.has_successors {
            self.look(Gate::Ended(id.into()), Duration::ZERO, fx);
        }
    }

    /// Rows have changed whose gates this node does not know.
    pub fn hurry(&mut self) {
        (self.cursor, self.is_page_due, self.is_hurried) = (None, true, true);
    }

    pub fn on_surveyed(&mut self, has_gates: bool, has_successors: bool) {
        (self.is_page_due, self.has_successors) = (has_gates, has_successors);
    }

    pub fn on_page(&mut self, gates: Vec<Gate>) {
        self.cursor = gates.get(MAX_GATES - 1).cloned();
        self.is_hurried &= self.cursor.is_some();
        self.is_page_due = self.is_hurried;
        self.looks.extend(gates.into_iter().map(|gate| (Time::ZERO, gate)));
    }

    pub fn next_deadline(&self) -> Time {
        self.looks.first().map_or(Time::NEVER, |(at, _)| *at).min(match self.is_page_due {
            true => Time::ZERO,
            false => Time::NEVER,
        })
    }

    /// Whether some look is to be made at once.
    pub fn is_behind(&self) -> bool {
        self.looks.first().is_some_and(|(at, _)| *at == Time::ZERO)
    }

    /// What is due. It must come first in its call, as it may take a lock that others wait for while
    /// they hold rows.
    pub fn take_due(&mut self, now: Time) -> Option<Op> {
        let mut due = BTreeSet::new();
        while due.len() < MAX_GATES && self.looks.first().is_some_and(|(at, _)| *at <= now) {
            due.extend(self.looks.pop_first().map(|(_, gate)| gate));
        }
        match due.is_empty() {
            true => std::mem::take(&mut self.is_page_due).then(|| Op::Gates(self.cursor.clone())),
            false => Some(Op::Admit(due.into_iter().collect())),
        }
    }
}
