//! Two ends and the connections between them, where nothing happens until the test says so.

use crate::effects::Effects;
use crate::event::{Event, Mark};
use crate::ids::{ConnId, LinkId, NodeId};
use crate::io::{DialError, Input, Output};
use crate::link::{Expected, LinkEvent, Links};
use crate::member::{Introduction, Member, Profile};
use crate::payload::Payload;
use crate::rng::Rng;
use crate::settings::Settings;
use crate::time::Time;
use crate::wire::Message;
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

/// The names, and the addresses, of sides 0 and 1.
pub const SIDES: [&str; 2] = ["left", "right"];

pub fn profile(side: usize) -> Profile {
    let (name, address) = (SIDES[side].into(), Some(SIDES[side].into()));
    Profile { name, address, slots: 2, ..Profile::default() }
}

pub trait End {
    fn accept(&mut self, now: Time) -> ConnId;
    fn handle(&mut self, now: Time, input: Input<'_>);
    /// The next dial, write or close.
    fn poll(&mut self) -> Option<Output>;
}

/// The real link layer, with no machines above it.
pub struct Bare {
    pub links: Links,
    pub fx: Effects,
    pub link: Option<LinkId>,
    /// For the test to take.
    pub events: Vec<LinkEvent>,
    pub marks: BTreeSet<Mark>,
}

impl Bare {
    pub fn new(id: u64, profile: Profile) -> Self {
        let settings = Settings::default();
        let me = Member::new(Introduction::new(NodeId(id), Duration::ZERO, profile, &settings));
        let (now, rng, outputs) = (Time::ZERO, Rng::new(id), VecDeque::new());
        let answers = Default::default();
        let fx = Effects {
            now,
            began: now,
            me,
            settings,
            rng,
            answers,
            outputs,
            recording: true,
            bug: None,
        };
        Self { links: Links::default(), fx, link: None, events: Vec::new(), marks: BTreeSet::new() }
    }

    pub fn send(&mut self, message: Message, payload: Payload) {
        if let Some(link) = self.link {
            self.links.send(link, message, payload);
        }
    }

    /// Ends the link without telling the peer, as a timeout does.
    #[cfg(test)]
    pub fn end_link(&mut self) {
        if let Some(link) = self.link {
            self.links.close_on_violation(link, "the test ended it", &mut self.fx);
        }
    }
}

impl End for Bare {
    fn accept(&mut self, now: Time) -> ConnId {
        self.fx.now = now;
        self.links.accept("somewhere".into(), &mut self.fx)
    }

    fn handle(&mut self, now: Time, input: Input<'_>) {
        self.fx.now = now;
        let (links, fx) = (&mut self.links, &mut self.fx);
        match input {
            Input::Connected(conn) => links.connected(conn, fx),
            Input::DialFailed(conn, error) => links.dial_failed(conn, error, fx),
            Input::Received(conn, bytes) => links.received(conn, bytes, fx),
            Input::Closed(conn) => links.closed(conn, fx),
            Input::DeadlineReached => links.sweep(fx),
            other => unreachable!("{other:?} is not for links"),
        }
        links.validate();
    }

    fn poll(&mut self) -> Option<Output> {
        while let Some(event) = self.links.pop_event() {
            match event {
                LinkEvent::Up(link, _) => self.link = Some(link),
                LinkEvent::Down(link, ..) => self.link = self.link.filter(|it| *it != link),
                _ => {}
            }
            self.events.push(event);
        }
        self.links.flush(&mut self.fx);
        loop {
            let Output::Event(event) = self.fx.outputs.front()? else {
                return self.fx.outputs.pop_front();
            };
            if let Event::Mark(mark) = **event {
                self.marks.insert(mark);
            }
            self.fx.outputs.pop_front();
        }
    }
}

/// One connection. Both arrays are by side.
#[derive(Default)]
pub struct Pipe {
    /// A side's id for it, while that side has it.
    pub conns: [Option<ConnId>; 2],
    /// Writes that a side has yet to read.
    pub inbound: [VecDeque<Vec<u8>>; 2],
    dialling: bool,
    reset: bool,
}

impl Pipe {
    fn has_events_for(&self, side: usize) -> bool {
        let ended = self.reset || self.conns[1 - side].is_none();
        self.conns[side].is_some() && (ended || !self.inbound[side].is_empty())
    }
}

pub struct Net<L, R> {
    pub left: L,
    pub right: R,
    pub now: Time,
    pub pipes: Vec<Pipe>,
}

impl<L: End, R: End> Net<L, R> {
    pub fn new(left: L, right: R) -> Self {
        Self { left, right, now: Time::ZERO, pipes: Vec::new() }
    }

    fn end(&mut self, side: usize) -> &mut dyn End {
        if side == 0 { &mut self.left } else { &mut self.right }
    }

    pub fn input(&mut self, side: usize, input: Input<'_>) {
        let now = self.now;
        self.end(side).handle(now, input);
    }

    /// Carries out what both ends have asked for.
    pub fn collect(&mut self) {
        for side in 0..2 {
            while let Some(output) = self.end(side).poll() {
                self.carry_out(side, output);
            }
        }
        self.pipes.retain(|pipe| pipe.conns != [None, None]);
    }

    fn carry_out(&mut self, side: usize, output: Output) {
        let mut pipes = self.pipes.iter_mut();
        let mut find = |conn| pipes.find(|pipe| pipe.conns[side] == Some(conn));
        match output {
            Output::Dial(conn, address) if address == SIDES[1 - side] => {
                let mut pipe = Pipe { dialling: true, ..Pipe::default() };
                pipe.conns[side] = Some(conn);
                self.pipes.push(pipe);
            }
            Output::Dial(conn, _) => self.input(side, Input::DialFailed(conn, DialError::Gone)),
            Output::Transmit(conn, bytes) => {
                if let Some(pipe) = find(conn).filter(|pipe| !pipe.reset) {
                    pipe.inbound[1 - side].push_back(bytes);
                }
            }
            Output::Close(conn) => find(conn).into_iter().for_each(|pipe| pipe.conns[side] = None),
            other => unreachable!("{other:?} is not for the network"),
        }
    }

    /// The pipes and sides at which something can happen next.
    pub fn pending(&self) -> Vec<(usize, usize)> {
        let all = (0..self.pipes.len()).flat_map(|pipe| [(pipe, 0), (pipe, 1)]);
        all.filter(|(pipe, side)| self.pipes[*pipe].has_events_for(*side)).collect()
    }

    /// Gives a side the next of: the end of its dial, one write, or the end of the connection.
    pub fn deliver(&mut self, (index, side): (usize, usize)) {
        let (now, pipe) = (self.now, &mut self.pipes[index]);
        let conn = pipe.conns[side].expect("it is pending");
        if !pipe.reset && std::mem::take(&mut pipe.dialling) {
            self.pipes[index].conns[1 - side] = Some(self.end(1 - side).accept(now));
            self.input(side, Input::Connected(conn));
        } else if let Some(bytes) = pipe.inbound[side].pop_front() {
            self.input(side, Input::Received(conn, &bytes));
        } else {
            pipe.conns[side] = None;
            let failed = Input::DialFailed(conn, DialError::Unreachable("reset".into()));
            let input = if pipe.dialling { failed } else { Input::Closed(conn) };
            self.input(side, input);
        }
    }

    /// Loses what is in transit. Each side finds out in its own time.
    pub fn reset(&mut self, index: usize) {
        let pipe = &mut self.pipes[index];
        (pipe.reset, pipe.inbound) = (true, Default::default());
    }

    /// Splits the next write to a side in two.
    pub fn cut(&mut self, (index, side): (usize, usize), rng: &mut Rng) {
        let writes = &mut self.pipes[index].inbound[side];
        if let Some(write) = writes.front_mut() {
            let head = write.drain(..rng.below(write.len())).collect();
            writes.push_front(head);
        }
    }

    pub fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        (0..2).for_each(|side| self.input(side, Input::DeadlineReached));
    }
}

/// As for a configured address.
pub fn anyone() -> Expected {
    let mut expected = Expected::default();
    expected.anyone = true;
    expected
}
