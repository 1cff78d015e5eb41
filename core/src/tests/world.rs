//! A whole core, a peer with a real link layer that follows no rules, and what may befall them.

use super::arbitrary::{self, KIND};
use super::driver::Driver;
use super::net::{Bare, Net, SIDES, anyone, profile};
use crate::batch::{serial_of, ticket_of};
use crate::io::{DialError, Input};
use crate::link::LinkEvent;
use crate::member::Profile;
use crate::payload::Payload;
use crate::rng::Rng;
use crate::settings::Settings;
use crate::wire::{Message, Ticket};
use std::collections::BTreeSet;
use std::time::Duration;

pub struct World {
    pub net: Net<Driver, Bare>,
    pub rng: Rng,
    /// The core's attempts that the peer has not answered, and the next ticket for one of its own.
    pub held: Vec<Ticket>,
    pub vacant: Ticket,
    /// What the peer has said, to say again.
    said: Vec<Message>,
    /// What the core has said to it.
    pub heard: Vec<(Message, Payload)>,
}

fn peer(rng: &mut Rng) -> Bare {
    Bare::new(rng.next_u64(), Profile { tasks: vec![(KIND.name.into(), 0)], ..profile(1) })
}

/// What may happen, with how often it does if the seed lets it.
pub type Action = (fn(&mut World), usize);

pub const ROUTINE: [Action; 8] = [
    (World::deliver, 40),
    (World::speak, 12),
    (World::answer, 10),
    (World::tick, 6),
    (|world| world.net.left.submit(&mut world.rng), 10),
    (|world| world.net.left.submit_batch(&mut world.rng), 2),
    (|world| _ = world.net.left.pull(), 6),
    (|world| _ = world.net.left.finish(&mut world.rng), 5),
];

pub const MISCHIEF: [Action; 12] = [
    (World::gabble, 20),
    (World::write, 6),
    (World::repeat, 2),
    (World::cancel, 3),
    (World::misreport, 10),
    (World::misinform, 1),
    (World::inject, 1),
    (World::corrupt, 1),
    (World::reset, 1),
    (World::pause, 1),
    (World::restart_peer, 1),
    (World::leave, 1),
];

impl World {
    pub fn new(mut rng: Rng) -> Self {
        let net = Net::new(Driver::new(&mut rng), peer(&mut rng));
        Self { net, rng, held: Vec::new(), vacant: 0, said: Vec::new(), heard: Vec::new() }
    }

    fn deliver(&mut self) {
        if let Some(&at) = self.rng.pick(&self.net.pending()) {
            if self.rng.chance(0.1) {
                self.net.cut(at, &mut self.rng);
            }
            self.net.deliver(at);
        }
    }

    fn say(&mut self, message: Message) {
        self.said.push(message.clone());
        let payload = arbitrary::payload_of(&message, &mut self.rng);
        self.net.right.send(message, payload);
    }

    fn speak(&mut self) {
        let message = arbitrary::message(self.vacant, &mut self.rng);
        self.vacant += u64::from(matches!(message, Message::Attempt(_)));
        self.say(message);
    }

    fn answer(&mut self) {
        let Some(&ticket) = self.rng.pick(&self.held) else { return };
        let message = match serial_of(ticket) {
            Some(serial) if self.rng.chance(0.3) => Message::Values(serial),
            _ => arbitrary::answer(ticket, &mut self.rng),
        };
        self.held.retain(|held| *held != ticket || !matches!(message, Message::Ended(..)));
        self.say(message);
    }

    fn gabble(&mut self) {
        if let Some(attempt) = recent(&self.net.left.attempts, &mut self.rng) {
            let note = arbitrary::note(attempt, &mut self.rng);
            self.say(note);
        }
    }

    fn write(&mut self) {
        let Some(attempt) = recent(&self.net.left.attempts, &mut self.rng) else { return };
        let input = match recent(&self.net.left.tasks, &mut self.rng) {
            Some(task) if self.rng.chance(0.1) => Input::Close(task),
            _ => Input::Stream(attempt.task, arbitrary::stream_input(&mut self.rng)),
        };
        self.net.input(0, input);
    }

    fn repeat(&mut self) {
        if let Some(message) = self.rng.pick(&self.said).cloned() {
            self.say(message);
        }
    }

    fn tick(&mut self) {
        self.net.pass(self.rng.between(Duration::ZERO, Duration::from_millis(40)));
    }

    fn pause(&mut self) {
        self.net.pass(self.rng.between(Duration::ZERO, Duration::from_secs(7)));
    }

    fn cancel(&mut self) {
        self.net.left.unbatch(&mut self.rng);
        if let Some(task) = recent(&self.net.left.tasks, &mut self.rng) {
            self.net.input(0, Input::Cancel(task));
        }
    }

    fn misreport(&mut self) {
        if let Some(run) = recent(&self.net.left.runs, &mut self.rng) {
            self.net.left.report(run, arbitrary::report(&mut self.rng));
        }
    }

    fn misinform(&mut self) {
        let Some(conn) = recent(&self.net.left.conns, &mut self.rng) else { return };
        let frame = arbitrary::frame(&mut self.rng);
        let input = match self.rng.below(6) {
            0 => Input::Connected(conn),
            1 => Input::Closed(conn),
            2 => Input::DialFailed(conn, DialError::Gone),
            3 => Input::DialFailed(conn, DialError::Rejected(String::new())),
            4 => Input::DialFailed(conn, DialError::Unreachable(String::new())),
            _ => Input::Received(conn, &frame),
        };
        self.net.input(0, input);
    }

    fn inject(&mut self) {
        let (index, frame) =
            (self.rng.below(self.net.pipes.len()), arbitrary::frame(&mut self.rng));
        if let Some(pipe) = self.net.pipes.get_mut(index) {
            pipe.inbound[0].insert(self.rng.below(pipe.inbound[0].len() + 1), frame);
        }
    }

    fn corrupt(&mut self) {
        let mut pipes = self.net.pipes.iter_mut();
        let Some(write) = pipes.find_map(|pipe| pipe.inbound[0].front_mut()) else { return };
        // The first bytes are headers and messages; the rest is mostly payload.
        let at = self.rng.below(write.len().min(80));
        match (self.rng.below(3), write.get_mut(at)) {
            (0, Some(byte)) => *byte = self.rng.below(256) as u8,
            (1, _) => write.truncate(at),
            _ => write.extend_from_within(..),
        }
    }

    fn reset(&mut self) {
        if !self.net.pipes.is_empty() {
            self.net.reset(self.rng.below(self.net.pipes.len()));
        }
    }

    fn restart_peer(&mut self) {
        self.net.pipes.iter_mut().for_each(|pipe| pipe.conns[1] = None);
        (self.net.right, self.held) = (peer(&mut self.rng), Vec::new());
        self.net.input(1, Input::DeadlineReached);
        self.net.right.links.seek(SIDES[0], anyone(), &mut self.net.right.fx);
    }

    fn leave(&mut self) {
        if self.rng.chance(0.3) {
            self.net.input(0, Input::Leave(arbitrary::duration(&mut self.rng)));
        }
    }

    pub fn collect(&mut self) {
        self.net.collect();
        for event in std::mem::take(&mut self.net.right.events) {
            match event {
                LinkEvent::Message(_, message, payload) => {
                    match &message {
                        Message::Attempt(attempt) => self.held.push(attempt.ticket),
                        Message::Batch(head) => {
                            self.held.extend((head.serial..head.serial + 2).map(ticket_of))
                        }
                        _ => {}
                    }
                    self.heard.push((message, payload));
                }
                LinkEvent::Down(..) => self.held.clear(),
                _ => {}
            }
        }
    }

    pub fn assert_leaves(&mut self) {
        self.net.input(0, Input::Leave(Duration::ZERO));
        for _ in 0..3 {
            self.collect();
            while self.net.left.pull() | self.net.left.finish(&mut self.rng) {}
            self.net.pass(Settings::default().failure_timeout);
        }
        self.collect();
        assert!(self.net.left.has_left, "it is stuck");
        assert_eq!(self.net.left.unresolved, BTreeSet::new());
        assert_eq!(self.net.left.items, BTreeSet::new());
    }
}

/// Mostly one of the latest, which may still be live.
pub fn recent<T: Copy>(all: &[T], rng: &mut Rng) -> Option<T> {
    let from = if rng.chance(0.8) { all.len().saturating_sub(5) } else { 0 };
    rng.pick(&all[from..]).copied()
}
