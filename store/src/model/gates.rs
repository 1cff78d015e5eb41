//! The looks at gates in the model.

use super::{Model, Stored};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use tasklane_core::store::{
    Admitted, Gate, MAX_ADMITTED, MAX_GATES, Stamp, State, blame_predecessor,
};

/// What a row has yet to pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Predecessors,
    Limit,
    Rate,
    Nothing,
}

impl Stored {
    pub(super) fn set_stage(&mut self, stage: Stage) {
        let template = &self.row.template;
        self.stage = stage;
        self.row.gate = match stage {
            Stage::Predecessors => Some(Gate::After(self.row.id.clone())),
            Stage::Limit => template.first_gate(),
            Stage::Rate => template.rate.as_ref().map(|rate| Gate::Rate(rate.name.clone())),
            Stage::Nothing => None,
        };
    }
}

impl Model {
    pub(super) fn admit(&mut self, gates: &[Gate], now: Stamp) -> Admitted {
        let mut admitted = Admitted::default();
        self.starts.retain(|(_, until)| *until > now);
        for gate in gates {
            match gate {
                Gate::After(id) => self.follow(id, now, &mut admitted),
                Gate::Ended(id) => self.find_successors(id, &mut admitted),
                Gate::Limit(_) | Gate::Rate(_) => self.let_through(gate, now, &mut admitted),
            }
        }
        admitted
    }

    fn pass(&mut self, id: &str, stage: Stage, admitted: &mut Admitted) {
        let stored = self.tasks.get_mut(id).expect("the caller has found it");
        stored.set_stage(stage);
        match stored.row.gate.clone() {
            Some(gate) => _ = admitted.next.insert((None, gate)),
            None => admitted.opened += 1,
        }
    }

    fn follow(&mut self, id: &str, now: Stamp, admitted: &mut Admitted) {
        let waits =
            |it: &&Stored| (it.row.state, it.stage) == (State::Waiting, Stage::Predecessors);
        let Some(mut left) = self.tasks.get(id).filter(waits).map(|it| it.predecessors.clone())
        else {
            return;
        };
        let state = |id: &String| self.row(id).map(|row| row.state);
        left.retain(|id| state(id) != Some(State::Succeeded));
        let broken = left.iter().find(|id| state(id).is_none_or(State::has_ended));
        let errors = broken.map(|id| blame_predecessor(id, state(id), now));
        let stored = self.tasks.get_mut(id).expect("it was just found");
        stored.predecessors = left;
        if let Some(errors) = errors {
            stored.enter(State::Failed, now);
            stored.row.errors = errors;
            admitted.next.insert((None, Gate::Ended(id.into())));
        } else if stored.predecessors.is_empty() {
            self.pass(id, Stage::Limit, admitted);
        }
    }

    fn find_successors(&mut self, id: &str, admitted: &mut Admitted) {
        let Some(state) = self.row(id).map(|row| row.state).filter(|it| it.has_ended()) else {
            return;
        };
        let has_succeeded = state == State::Succeeded;
        let follows = |it: &&mut Stored| {
            it.predecessors.contains(id) && (has_succeeded || it.row.state == State::Waiting)
        };
        for (nth, stored) in (1..=MAX_ADMITTED).zip(self.tasks.values_mut().filter(follows)) {
            stored.predecessors.retain(|it| !has_succeeded || it != id);
            if !has_succeeded || stored.predecessors.is_empty() {
                admitted.next.insert((None, Gate::After(stored.row.id.clone())));
            }
            admitted.next.extend((nth == MAX_ADMITTED).then(|| (None, Gate::Ended(id.into()))));
        }
    }

    fn let_through(&mut self, gate: &Gate, now: Stamp, admitted: &mut Admitted) {
        let has_passed = |Stored { row, stage, .. }: &&Stored| match (
            gate,
            &row.template.limit,
            &row.template.rate,
        ) {
            (Gate::Limit(key), Some((own, _)), _) => {
                own == key && *stage > Stage::Limit && row.ended.is_none()
            }
            (Gate::Rate(name), _, Some(own)) => {
                own.name == *name && (*stage, row.state) == (Stage::Nothing, State::Waiting)
            }
            _ => false,
        };
        let starts =
            self.starts.iter().filter(|(name, _)| matches!(gate, Gate::Rate(it) if it == name));
        let until = starts.clone().map(|(_, until)| *until).min();
        let taken = starts.count() + self.tasks.values().filter(has_passed).count();
        let mut due: Vec<_> = self
            .rows()
            .filter(|it| {
                it.state == State::Waiting && it.gate.as_ref() == Some(gate) && it.due <= now
            })
            .cloned()
            .collect();
        due.sort_by_key(|row| (Reverse(row.template.priority), row.due));
        for (passed, row) in due.into_iter().enumerate() {
            let (stage, size) = match gate {
                Gate::Limit(_) => (Stage::Rate, row.template.limit.map(|(_, size)| size)),
                _ => (Stage::Nothing, row.template.rate.map(|rate| rate.count)),
            };
            if passed == MAX_ADMITTED {
                admitted.next.insert((None, gate.clone()));
                return;
            } else if taken + passed >= size.unwrap_or(0) as usize {
                return admitted.next.extend(until.map(|until| (Some(until), gate.clone())));
            }
            self.pass(&row.id, stage, admitted);
        }
    }

    /// The gates at which rows wait. They sort as their texts do.
    pub(super) fn gates(&self, after: Option<&Gate>) -> Vec<Gate> {
        let gates = self
            .rows()
            .filter(|row| row.state == State::Waiting)
            .filter_map(|row| row.gate.as_ref());
        let later: BTreeSet<_> = gates.filter(|gate| Some(*gate) > after).collect();
        later.into_iter().take(MAX_GATES).cloned().collect()
    }
}
