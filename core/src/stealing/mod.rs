//! Work stealing: how idle nodes find work that waits, be it tasks or forks.
//!
//! A node that has work for a peer says `Surplus`, once. The peer keeps that in mind, and whenever
//! it has a free slot it asks one such node. An answer of "no more" has it forget, until the next
//! `Surplus`. So nothing polls, and a cluster that is all busy or all idle is silent. A node's own
//! slots ask it in the same way, over its link to itself.

mod thief;
mod victim;

use crate::census::census;
use crate::controllers::ForkJoin;
use crate::effects::Effects;
use crate::event::Event;
use crate::forks::Survey;
use crate::ids::{LinkId, RunId};
use crate::link::Io;
use crate::member::Member;
use crate::owner::Owner;
use crate::policy::{Contained, StealPolicy, guarded};
use crate::time::Time;
use thief::Thief;
use victim::Victim;

/// The node's policy, for as long as it behaves.
struct Policy(Option<Contained<dyn StealPolicy>>);

impl Policy {
    fn ask<T>(
        &mut self,
        fx: &mut Effects,
        question: impl FnOnce(&mut dyn StealPolicy, &mut Effects) -> Result<T, String>,
    ) -> Option<T> {
        let policy = self.0.as_deref_mut()?;
        let problem = match guarded(|| question(policy, fx)).flatten() {
            Ok(answer) => return Some(answer),
            Err(problem) => problem,
        };
        let policy = guarded(|| policy.name()).unwrap_or("for stealing").into();
        fx.announce(Event::StealingOff(crate::outcome::Cause::Policy { policy, problem }));
        self.0 = None;
        None
    }
}

pub(crate) struct Stealing {
    policy: Policy,
    pub thief: Thief,
    pub victim: Victim,
}

census!(Stealing {
    empty: victim;
    lasting: policy thief;
});

impl Stealing {
    pub fn new(policy: Option<Box<dyn StealPolicy>>) -> Self {
        Self {
            policy: Policy(policy.map(Contained::new)),
            thief: Thief::default(),
            victim: Victim::default(),
        }
    }

    pub fn up(&mut self, link: LinkId, member: &Member) {
        if member.slots() > 0 {
            self.victim.forget(link, Time::ZERO);
        }
    }

    pub fn down(&mut self, link: LinkId) {
        self.thief.down(link);
        self.victim.down(link);
    }

    /// Serves requests and tells of surplus. What it gives away is placed before the answers go.
    #[inline]
    pub fn serve(&mut self, owner: &mut Owner, forks: &mut ForkJoin, io: &mut Io) {
        self.victim.serve(&mut self.policy, owner, forks, io);
    }

    pub fn on_survey(&mut self, run: RunId, survey: Survey, owner: &Owner, io: &mut Io) {
        self.victim.on_survey(run, survey, &mut self.policy, owner, io);
    }

    /// Asks for work for the slots that are `free`. A leaving node takes only its own forks.
    #[inline]
    pub fn ask(&mut self, free: usize, leaving: bool, io: &mut Io) {
        self.thief.ask(free, (!leaving).then_some(&mut self.policy), io);
    }
}
