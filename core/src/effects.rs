//! What every machine is lent while it handles an input: the time, randomness and the outputs.

use crate::answers::Answers;
use crate::bug::Bug;
use crate::event::{Event, Mark};
use crate::io::Output;
use crate::member::Member;
use crate::outcome::Cause;
use crate::rng::Rng;
use crate::settings::Settings;
use crate::task::Options;
use crate::time::Time;
use std::collections::VecDeque;
use std::sync::Arc;

pub(crate) struct Effects {
    pub now: Time,
    /// When the node started.
    pub began: Time,
    pub me: Member,
    pub settings: Settings,
    pub rng: Rng,
    pub answers: Answers,
    pub outputs: VecDeque<Output>,
    pub recording: bool,
    pub bug: Option<Bug>,
}

impl Effects {
    /// Called before each input.
    #[inline]
    pub fn begin(&mut self, now: Time) {
        self.now = now;
        self.answers.forget();
    }

    /// Asks the filter of one of this node's tasks about a node.
    pub fn admits(&mut self, options: &Arc<Options>, node: &Member) -> Result<bool, Cause> {
        self.answers.admits(options, &self.me, node)
    }

    #[inline]
    pub fn push(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    /// Says that a part of a policy is switched off, and why.
    pub fn ignoring(&mut self) -> impl FnOnce(crate::outcome::Cause) {
        |cause| self.announce(Event::PolicyIgnored(cause))
    }

    /// Gives an event that every driver wants.
    pub fn announce(&mut self, event: Event) {
        self.push(Output::Event(Box::new(event)));
    }

    /// Gives an event that only a simulator wants.
    #[inline]
    pub fn record(&mut self, event: impl FnOnce() -> Event) {
        if self.recording {
            self.announce(event());
        }
    }

    pub fn mark(&mut self, mark: Mark) {
        self.record(|| Event::Mark(mark));
    }

    #[inline]
    pub fn planted(&self, bug: Bug) -> bool {
        bug.is(self.bug)
    }
}

#[cfg(test)]
impl Effects {
    /// Those of a node with default settings and no links.
    pub fn for_test() -> Self {
        let (now, began, settings, answers, outputs, recording, bug) = Default::default();
        let (me, rng) = (Member::unlinked(Default::default()), Rng::new(0));
        Self { now, began, me, settings, rng, answers, outputs, recording, bug }
    }
}
