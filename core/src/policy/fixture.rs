//! Asks a policy its questions without a node, for unit tests.

use super::mapping::{Choice, locate};
use super::{AttemptView, StealPolicy, TaskView, Tenant, Theft, Turn, Verdict, Victims, Waiting};
use super::{FailoverPolicy, Failure, Load, Loads, MappingPolicy, Placement, QueuePolicy, Reason};
use crate::ids::{NodeId, RunId, TaskId};
use crate::keys::Keys;
use crate::member::{Introduction, Member, Profile};
use crate::outcome::{Cause, FailedAttempt, Started};
use crate::payload::Payload;
use crate::rng::Rng;
use crate::settings::Settings;
use crate::task::{Kind, Options};
use crate::time::Time;
use std::time::Duration;

static KIND: Kind = Kind::new("task", 1);

struct Accept;

impl MappingPolicy for Accept {}

/// A cluster as its first node sees it, and a task of that node.
#[derive(Debug)]
pub struct Fixture {
    /// The candidates.
    pub nodes: Vec<Member>,
    /// How many attempts each has. A node has room for twice its slots.
    pub attempts: Vec<usize>,
    /// The task's keys.
    pub keys: Keys,
    /// The clock.
    pub now: Time,
    rng: Rng,
}

impl Loads for Fixture {
    fn load(&self, node: NodeId) -> Load {
        let (attempts, slots) =
            (self.attempts[node.0 as usize], self.nodes[node.0 as usize].slots());
        Load { attempts, slots, has_room: attempts < 2 * slots }
    }

    fn fact(&self, _: NodeId, _: &str) -> Option<f64> {
        None
    }
}

impl Fixture {
    /// `count` idle nodes of one slot, named `n0`, `n1` and so on, and then changed by `set_up`.
    pub fn new(count: usize, set_up: impl Fn(usize, &mut Profile)) -> Self {
        let node = |place: usize| {
            let mut profile = Profile { name: format!("n{place}"), slots: 1, ..Profile::default() };
            set_up(place, &mut profile);
            let id = NodeId(place as u64);
            Member::new(Introduction::new(id, Duration::ZERO, profile, &Settings::default()))
        };
        let (nodes, attempts) = ((0..count).map(node).collect(), vec![0; count]);
        Self { nodes, attempts, keys: Keys::default(), now: Time::ZERO, rng: Rng::new(1) }
    }

    /// Lends `ask` the task and a generator.
    fn ask<T>(&mut self, ask: impl FnOnce(&Self, TaskView<'_>, &mut Rng) -> T) -> T {
        let (options, payload, mut rng) = (Options::new(Accept), Payload::EMPTY, self.rng.clone());
        let id = TaskId::new(NodeId(0), 1);
        let (kind, payload, keys, options) = (&KIND, &payload, &self.keys, &options);
        let (submitted, deadline) = (Time::ZERO, Time::NEVER);
        let task = TaskView { id, kind, payload, keys, options, submitted, deadline };
        let answer = ask(self, task, &mut rng);
        self.rng = rng;
        answer
    }

    /// The place of the node that `policy` selects, or `None` if it refuses.
    pub fn select(
        &mut self,
        policy: &mut impl MappingPolicy,
        reason: Reason,
        suggested: usize,
    ) -> Option<usize> {
        let selection = self.ask(|it, task, rng| {
            policy.select(&mut Placement {
                task,
                reason,
                failed: &[],
                owner: &it.nodes[0],
                candidates: &it.nodes,
                suggested: &it.nodes[suggested],
                loads: it,
                waited: Duration::ZERO,
                now: it.now,
                rng,
            })
        });
        match selection.0 {
            Choice::Accept => Some(suggested),
            Choice::Node(node) => Some(node.id().0 as usize),
            Choice::Wait(_) | Choice::Refuse(_) => None,
        }
    }

    /// The node where `policy` says that the first key lives.
    pub fn home(&self, policy: impl MappingPolicy) -> Option<Member> {
        locate(&Options::new(policy), &self.nodes[0], &self.nodes, &self.keys)
    }

    /// The verdict on a task that has failed for `cause` on each of these nodes in turn.
    ///
    /// # Panics
    /// If there are none.
    pub fn fail(
        &mut self,
        policy: &mut impl FailoverPolicy,
        cause: Cause,
        on: &[usize],
    ) -> Verdict {
        self.ask(|it, task, rng| {
            let attempt = |(number, node): (u32, &usize)| {
                let (node, cause) = (it.nodes[*node].clone(), cause.clone());
                FailedAttempt { number, node, cause, started: Started::Yes }
            };
            let attempts: Vec<_> = (1..).zip(on).map(attempt).collect();
            policy.on_failure(&mut Failure {
                task,
                latest: attempts.last().expect("a failure is of an attempt"),
                attempts: &attempts,
                failures: attempts.len() as u32,
                error: &[],
                candidates: &it.nodes,
                now: Time::ZERO,
                rng,
            })
        })
    }

    /// The same attempt, as a child.
    pub fn nested(attempt: Waiting) -> Waiting {
        Waiting { depth: crate::task::CHILD_DEPTH, ..attempt }
    }

    /// An attempt of the node at `owner`.
    pub fn waiting(arrival: u64, owner: usize, priority: i32) -> Waiting {
        let attempt = TaskId::new(NodeId(owner as u64), arrival).attempt(1);
        Waiting {
            run: RunId::new(0, arrival),
            attempt,
            name: KIND.name,
            depth: 0,
            priority,
            since: Time::ZERO,
            deadline: Time::NEVER,
            age: 0,
            key: None,
            tenant: None,
        }
    }

    /// The same attempt, with these times.
    pub fn timed(attempt: Waiting, since: Time, age: Duration, deadline: Time) -> Waiting {
        Waiting { since, deadline, age: age.as_nanos() as u64, ..attempt }
    }

    /// The same attempt, for a tenant.
    pub fn of_tenant(attempt: Waiting, name: &str) -> Waiting {
        Waiting { tenant: Some(Tenant::named(name)), ..attempt }
    }

    /// Shows `call` an attempt on the node at `place`, which began to run `ago`.
    pub fn with_attempt<T>(
        &mut self,
        place: usize,
        ago: Duration,
        call: impl FnOnce(AttemptView<'_>) -> T,
    ) -> T {
        let sent = self.now;
        self.now = sent + ago;
        self.ask(|it, task, _| {
            let (node, now) = (&it.nodes[place], it.now);
            call(AttemptView { task, number: 1, node, sent, started: Some(sent), now })
        })
    }

    /// The attempt that `policy` starts next.
    pub fn pop(&mut self, policy: &mut (impl QueuePolicy + ?Sized)) -> Option<Waiting> {
        policy.pop(&mut Turn { now: self.now, rng: &mut self.rng })
    }

    /// Whom the first node asks for work, if all the others have some.
    pub fn choose(&mut self, policy: &mut impl StealPolicy) -> Option<Member> {
        let (thief, candidates) = (&self.nodes[0], &self.nodes[1..]);
        policy.choose(&mut Victims { thief, candidates, now: Time::ZERO, rng: &mut self.rng })
    }

    /// How many of its `waiting` tasks the first node gives the second.
    pub fn give(&mut self, policy: &mut impl StealPolicy, waiting: usize) -> usize {
        let (victim, thief) = (&self.nodes[0], &self.nodes[1]);
        policy.give(&mut Theft { thief, victim, waiting, now: Time::ZERO, rng: &mut self.rng })
    }
}
