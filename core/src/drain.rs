//! Leaving: drain within a grace period, give up what is left, say goodbye.

use crate::bug::Bug;
use crate::effects::Effects;
use crate::event::Event;
use crate::link::{Io, Links};
use crate::outcome::Cause;
use crate::owner::Owner;
use crate::time::Time;
use crate::worker::Worker;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Drain {
    /// With whether the host wants warning of an operator's drain.
    Serving {
        heeded: bool,
    },
    /// An operator has asked. It drains from the first time, unless the host begins that earlier,
    /// and gives up at the second.
    Warned(Time, Time),
    /// Finishing what it has, as an owner and as a worker, until this time.
    Draining(Time),
    /// Waiting for the controllers to end their tasks, and to learn which offered attempts a slot
    /// had taken. The goodbye vouches for the rest. Until this time, if it has not passed, it also
    /// waits for its store, as peers take a leaver's claims away at its goodbye.
    Stopping(Option<Time>),
    /// Waiting, until this time, for peers to acknowledge the goodbye.
    Closing(Time),
    Left,
}

impl Drain {
    /// A second request can only shorten the grace period.
    pub fn begin(
        &mut self,
        grace: Duration,
        run: &mut Worker,
        links: &mut Links,
        fx: &mut Effects,
    ) {
        let until = match *self {
            Self::Serving { .. } => Time::NEVER,
            Self::Warned(_, until) | Self::Draining(until) => until,
            Self::Stopping(_) | Self::Closing(_) | Self::Left => return,
        };
        if !matches!(self, Self::Draining(_)) {
            run.drain(links);
        }
        fx.record(|| Event::LeaveAsked(grace));
        *self = Self::Draining(until.min(fx.now + grace));
    }

    pub fn heed(&mut self) {
        if let Self::Serving { heeded } = self {
            *heeded = true;
        }
    }

    /// An operator asks. A host that listens gets half of the grace period to stop submitting,
    /// since a node that drains refuses its submissions.
    pub fn warn(&mut self, grace: Duration, fx: &mut Effects) {
        let (half, end) = (fx.now + grace / 2, fx.now + grace);
        *self = match *self {
            Self::Serving { heeded } => {
                fx.announce(Event::DrainAsked(grace));
                Self::Warned(if heeded { half } else { fx.now }, end)
            }
            Self::Warned(from, until) => Self::Warned(from.min(half), until.min(end)),
            Self::Draining(until) => {
                fx.record(|| Event::LeaveAsked(grace));
                Self::Draining(until.min(end))
            }
            Self::Stopping(_) | Self::Closing(_) | Self::Left => return,
        };
    }

    /// The grace period that is left, once a warning has run out.
    pub fn due(self, now: Time) -> Option<Duration> {
        match self {
            Self::Warned(from, until) if from <= now => Some(until.since(now)),
            _ => None,
        }
    }

    /// Whether nobody has asked it to leave.
    pub fn is_serving(self) -> bool {
        matches!(self, Self::Serving { .. })
    }

    /// Whether the node still wants links to others.
    pub fn is_member(self) -> bool {
        matches!(self, Self::Serving { .. } | Self::Warned(..) | Self::Draining(_))
    }

    pub fn refusal(self, nested: bool) -> Option<Cause> {
        let takes = self.is_member() && (nested || !matches!(self, Self::Draining(_)));
        (!takes).then_some(Cause::Leaving)
    }

    #[inline]
    pub fn next_deadline(self) -> Time {
        match self {
            Self::Warned(until, _) | Self::Draining(until) | Self::Closing(until) => until,
            Self::Stopping(until) => until.unwrap_or(Time::NEVER),
            Self::Serving { .. } | Self::Left => Time::NEVER,
        }
    }

    /// `writes` is whether this node has records that no aggregator has acknowledged, and `stores`
    /// whether it has something for its store.
    pub fn advance(
        &mut self,
        owner: &mut Owner,
        worker: &mut Worker,
        (writes, stores): (impl Fn() -> bool, impl Fn() -> bool),
        io: &mut Io,
    ) {
        if let Self::Draining(until) = *self {
            let drained = worker.is_drained() || io.fx.planted(Bug::GoodbyeTooEarly);
            let done = drained && owner.task_count() == 0 && !writes() && !stores();
            if done || until <= io.fx.now {
                if !done {
                    io.fx.record(|| Event::GraceEnded);
                }
                owner.abandon(io);
                worker.abandon(io.links, io.fx);
                *self = Self::Stopping(Some(io.fx.now + io.fx.settings.failure_timeout / 2));
            }
        }
        if let Self::Stopping(until) = self {
            until.take_if(|until| *until <= io.fx.now);
        }
        if let Self::Stopping(until) = *self
            && worker.is_settled()
            && !owner.has_events()
            && (until.is_none() || !stores())
        {
            io.links.say_goodbye();
            *self = Self::Closing(until.unwrap_or(io.fx.now) + io.fx.settings.failure_timeout / 2);
        }
        if let Self::Closing(until) = *self
            && (io.links.is_empty() || until <= io.fx.now)
        {
            io.links.shut(io.fx);
            io.fx.record(|| Event::Left);
            *self = Self::Left;
        }
    }
}
