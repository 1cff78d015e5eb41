//! Faults as they are set off, strike and end.

use super::{Harness, Item, Order, Power};
use crate::history::Miss;
use crate::plan::{Action, Cue};
use crate::{Fault, FaultKind, Who};
use std::time::Duration;
use tasklane::AttemptId;

/// A task that crashes its host gets it restarted after this many failure timeouts.
const SUPERVISOR_DELAY: u32 = 2;

fn number(who: Who) -> usize {
    let Who::Node(node) = who else { unreachable!("`{who}` was resolved when its event came") };
    node
}

impl Harness {
    /// Schedules the steps that waited for this event. Returns whether one is due at once.
    pub(super) fn cue(&mut self, cue: Cue, attempt: AttemptId) -> bool {
        let Some((task, attempt)) = self.history.attempt(attempt) else { return false };
        let [owner, worker] = [task.owner, attempt.life].map(|life| self.history.lives[life].node);
        let (plan, name) = (self.plan.clone(), task.name);
        let is_called = |it: &String| it.eq_ignore_ascii_case(name) || *it == task.role();
        let fired = self.cues.extract_if(.., |(place, passes)| {
            let step = &plan.faults[*place];
            let matches = step.on == Some(cue) && step.task.as_ref().is_none_or(is_called);
            matches && passes.checked_sub(1).map(|fewer| *passes = fewer).is_none()
        });
        let mut at_once = false;
        for (place, _) in fired.collect::<Vec<_>>() {
            let step = &plan.faults[place];
            let mut fault = Fault { action: step.fault.clone(), lasting: step.lasting };
            for who in fault.action.targets() {
                *who = match *who {
                    Who::Worker => Who::Node(worker),
                    Who::Owner => Who::Node(owner),
                    node @ Who::Node(_) => node,
                };
            }
            at_once |= step.after.is_zero();
            self.schedule(step.after, Item::Strike(fault, Some(place)));
        }
        at_once
    }

    /// A task has crashed its host.
    pub fn crash_host(&mut self, node: usize) {
        let fault = Fault::crash(Who::Node(node)).lasting(SUPERVISOR_DELAY * self.timeout_of(node));
        self.schedule(Duration::ZERO, Item::Strike(fault, None));
    }

    /// A service's process has ended, and its node dies with it unless it has left.
    pub fn end_process(&mut self, node: usize) {
        if self.conditions.power[node] == Power::Running {
            self.stopping.insert(node);
            self.schedule(Duration::ZERO, Item::Strike(Fault::crash(Who::Node(node)), None));
        }
    }

    /// Why a fault on nodes or links would be felt by nobody as things stand.
    fn is_unfelt(&self, action: &Action) -> Option<Miss> {
        let nodes: Vec<_> = action.clone().targets().into_iter().map(|who| number(*who)).collect();
        let mut down = nodes.iter().filter(|node| self.conditions.power[**node] != Power::Running);
        match (action, &nodes[..]) {
            (Action::Restart(_) | Action::Join(_) | Action::Damage(_), _) => None,
            (Action::Partition(_), _) if down.clone().count() < nodes.len() => None,
            (_, [a, b]) if a == b => Some(Miss::NoTarget),
            _ => down.next().map(|node| Miss::Unfit(*node)),
        }
    }

    /// Notes what has become of the plan's fault at `step`.
    fn note_strike(&mut self, step: usize, miss: Option<Miss>) {
        let is_over = self.is_test
            && !self.counts.test_runs
            && self.counts.services == 0
            && self.history.tasks.iter().all(|task| task.resolved.is_some());
        let is_late = is_over && self.plan.faults[step].on.is_none();
        match miss.or(is_late.then_some(Miss::TooLate)) {
            Some(miss) => _ = self.history.missed.insert(step, miss),
            None => _ = self.history.struck.insert(step),
        }
    }

    pub(super) fn timeout_of(&self, node: usize) -> Duration {
        let life = self.history.lives.iter().rfind(|life| life.node == node);
        life.map_or(self.plan.failure_timeout, |life| life.failure_timeout)
    }

    pub(super) fn strike(
        &mut self,
        mut fault: Fault,
        step: Option<usize>,
        orders: &mut Vec<Order>,
    ) {
        let first = fault.action.targets().first().map(|who| number(**who));
        // A fault of the whole store names no node, and nothing below looks at this one for it.
        let Some(node) = first.or((fault.kind() == FaultKind::Store).then_some(0)) else {
            return step.into_iter().for_each(|step| self.note_strike(step, Some(Miss::NoTarget)));
        };
        let running = self.conditions.power[node] == Power::Running;
        let applies = match fault.action {
            Action::Crash(_) | Action::PowerLoss(_) | Action::Leave { .. } => {
                running && !self.is_immortal(node)
            }
            Action::Restart(_) => !self.is_immortal(node),
            Action::Join(_) => !running,
            Action::Pause(_) => running,
            _ => true,
        };
        let miss = if applies { self.is_unfelt(&fault.action) } else { Some(Miss::Unfit(node)) };
        step.into_iter().for_each(|step| self.note_strike(step, miss));
        if !applies {
            if step.is_none() {
                // The node has left just as its process ended.
                self.stopping.remove(&node);
            }
            return;
        }
        if let Action::Blip(_) = fault.action {
            fault.lasting.get_or_insert(self.timeout_of(node) * 2 / 5);
        }
        let place = self.history.strike(fault.clone());
        self.unfelt.extend(step.filter(|_| miss.is_some()).map(|step| (step, place)));
        let mut lasting = fault.lasting;
        match fault.action {
            Action::Crash(_) => self.kill(node, Power::Idle, orders),
            Action::PowerLoss(_) => self.kill(node, Power::Off, orders),
            Action::Leave { grace, by_operator, .. } => {
                self.unsettle(grace);
                let listens = self.plan.nodes.get(node).is_none_or(|spec| !spec.dial_only);
                let order = if by_operator && listens { Order::Drain } else { Order::Leave };
                self.order(node, order(node, grace), orders);
            }
            Action::Restart(_) | Action::Join(_) => {
                self.kill(node, Power::Idle, orders);
                self.start(node, orders);
                (self.history.faults[place].ended, lasting) = (Some(self.history.now), None);
            }
            Action::Damage(_) => {
                orders.push(Order::Damage(node));
                (self.history.faults[place].ended, lasting) = (Some(self.history.now), None);
            }
            Action::Reset(_, peer) => {
                orders.push(Order::Reset(node, number(peer)));
                (self.history.faults[place].ended, lasting) = (Some(self.history.now), None);
            }
            action => self.conditions.active.push((place, action)),
        }
        orders.push(Order::ConditionsChanged);
        lasting.into_iter().for_each(|lasting| self.schedule(lasting, Item::Heal(place)));
    }

    fn kill(&mut self, node: usize, power: Power, orders: &mut Vec<Order>) {
        if std::mem::replace(&mut self.conditions.power[node], power) == Power::Running {
            orders.push(Order::Kill(node));
        }
        self.deferred.remove(&node);
        if let Some(life) = self.lives[node].take() {
            self.history.lives[life].ended = Some(self.history.now);
        }
        let pauses =
            self.conditions.active.extract_if(.., |(_, it)| *it == Action::Pause(Who::Node(node)));
        pauses.for_each(|(place, _)| self.history.heal(place));
    }

    fn start(&mut self, node: usize, orders: &mut Vec<Order>) {
        self.conditions.power[node] = Power::Running;
        self.starts[node] += 1;
        orders.push(Order::Start(node));
        for (step, place) in self.unfelt.clone() {
            if let Some((_, action)) = self.conditions.active.iter().find(|it| it.0 == place) {
                self.note_strike(step, self.is_unfelt(action));
            }
        }
    }

    pub(super) fn heal(&mut self, place: usize, orders: &mut Vec<Order>) {
        let record = &self.history.faults[place];
        match record.fault.action {
            _ if record.ended.is_some() => return,
            Action::Crash(who) | Action::PowerLoss(who) | Action::Leave { node: who, .. } => {
                let (node, is_leave) = (number(who), record.fault.kind() == FaultKind::Leave);
                let is_leaving = self.lives[node]
                    .is_some_and(|life| self.history.lives[life].leave_by.is_some());
                if self.stopping.contains(&node) {
                    return self.schedule(self.timeout_of(node) / 20, Item::Heal(place));
                } else if let (true, Some(wait)) = (is_leave, self.leave_is_held_up(node)) {
                    return self.schedule(wait, Item::Heal(place));
                } else if is_leaving && self.conditions.is_awake(node) {
                    return self.restart_once_left(node, place);
                } else if self.conditions.power[node] != Power::Running {
                    self.start(node, orders);
                }
            }
            _ => self.conditions.active.retain(|(active, _)| *active != place),
        }
        self.history.heal(place);
        orders.push(Order::ConditionsChanged);
    }

    /// How long a node that is paused, starting or just told may yet take to hear that it is to leave.
    fn leave_is_held_up(&self, node: usize) -> Option<Duration> {
        let pauses =
            self.conditions.active.iter().filter(|it| it.1 == Action::Pause(Who::Node(node)));
        let records = pauses.map(|(place, _)| &self.history.faults[*place]);
        let ends: Option<Vec<_>> = records.map(|it| Some(it.began + it.fault.lasting?)).collect();
        let is_unaware =
            self.lives[node].is_some_and(|life| self.history.lives[life].leave_by.is_none());
        let is_recent = |told: &Duration| self.now < *told + self.timeout_of(node) / 2;
        let is_due = self.is_starting(node)
            || (is_unaware && self.told_to_leave.get(&node).is_some_and(is_recent));
        let end = ends?.into_iter().max().or(is_due.then_some(self.history.now))?;
        Some(end.saturating_sub(self.history.now) + self.timeout_of(node) / 20)
    }

    /// Looks again soon, but not for ever: the review must get to judge a leave that hangs.
    fn restart_once_left(&mut self, node: usize, place: usize) {
        let life = self.lives[node].map(|life| &self.history.lives[life]);
        let timeout = self.timeout_of(node);
        let pauses = self
            .history
            .faults
            .iter()
            .filter(|it| it.fault.action == Action::Pause(Who::Node(node)));
        let woke = pauses.filter_map(|it| it.ended).max().unwrap_or_default();
        if life.and_then(|life| life.leave_by).is_some_and(|(asked, grace)| {
            self.history.now < asked.max(woke) + 2 * (grace + timeout)
        }) {
            self.schedule(timeout / 20, Item::Heal(place));
        }
    }
}
