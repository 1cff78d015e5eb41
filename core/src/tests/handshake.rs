//! Two link layers under simultaneous dials, resets and one-sided ends, in many orders.
//!
//! Each side numbers its links and the messages on each. So the receiver can tell a message that
//! was lost, repeated or carried over into another link.

use super::net::{Bare, End, Net, SIDES, anyone, profile};
use super::{for_seeds, naming};
use crate::event::{DownReason, Event, Mark};
use crate::io::{Input, Output};
use crate::link::LinkEvent;
use crate::member::Condition;
use crate::payload::Payload;
use crate::rng::Rng;
use crate::settings::Settings;
use crate::time::Time;
use crate::wire::{self, Message, Signal};
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug)]
enum Step {
    Deliver((usize, usize)),
    Reset(usize),
    Dial(usize),
    EndLink(usize),
}

/// What one side knows of one of its links.
#[derive(Debug, Default)]
struct Tally {
    sent: u32,
    received: u32,
    /// The peer's number for it.
    twin: Option<u32>,
}

struct Pair {
    net: Net<Bare, Bare>,
    links: [Vec<Tally>; 2],
    /// Whether anything has happened that may end a link.
    harmed: bool,
}

impl Pair {
    fn dialling_from(sides: &[usize]) -> Self {
        let net = Net::new(Bare::new(1, profile(0)), Bare::new(2, profile(1)));
        let mut pair = Self { net, links: Default::default(), harmed: false };
        sides.iter().for_each(|side| pair.take(Step::Dial(*side)));
        pair
    }

    fn side(&mut self, side: usize) -> &mut Bare {
        if side == 0 { &mut self.net.left } else { &mut self.net.right }
    }

    /// A bulk message may be overtaken, so all on one link have the same size.
    fn send(&mut self, side: usize) {
        if self.side(side).link.is_some() {
            let link = self.links[side].len() as u32;
            let tally = self.links[side].last_mut().expect("it is up");
            let message = Message::Credit { attempts: link, others: tally.sent, bytes: 0 };
            tally.sent += 1;
            self.side(side).send(message, payload(side, link));
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Deliver(at) => self.net.deliver(at),
            Step::Reset(pipe) => self.net.reset(pipe),
            Step::Dial(side) => {
                let Bare { links, fx, .. } = self.side(side);
                links.seek(SIDES[1 - side], anyone(), fx);
            }
            Step::EndLink(side) => {
                self.harmed = true;
                self.side(side).end_link();
            }
        }
        self.check_news();
    }

    fn check_news(&mut self) {
        self.net.collect();
        for side in 0..2 {
            let before = self.links[side].len();
            for event in std::mem::take(&mut self.side(side).events) {
                match event {
                    LinkEvent::Up(..) => self.links[side].push(Tally::default()),
                    LinkEvent::Message(_, message, payload) => {
                        self.receive(side, &message, &payload)
                    }
                    LinkEvent::Down(_, _, DownReason::Violation(what), _) => {
                        assert_eq!(what, "the test ended it");
                    }
                    LinkEvent::Down(_, _, reason, _) => self.assert_may_end(side, &reason),
                    _ => {}
                }
            }
            if self.links[side].len() > before {
                self.send(side);
            }
        }
        self.net.collect();
    }

    /// Dials and resets end no link, and nor does a late handshake from an earlier one.
    fn assert_may_end(&mut self, side: usize, reason: &DownReason) {
        assert!(self.harmed, "side {side} ended its link, as {reason}");
        if *reason == DownReason::EndedByPeer {
            let twin = self.links[side].last().expect("it was up").twin;
            let is_latest = twin == Some(self.links[1 - side].len() as u32);
            assert!(!is_latest || self.side(1 - side).link.is_none(), "the peer has not ended it");
        }
    }

    fn receive(&mut self, side: usize, message: &Message, bytes: &Payload) {
        let &Message::Credit { attempts: theirs, others: place, .. } = message else {
            panic!("{message:?} was never sent");
        };
        assert!(*bytes == payload(1 - side, theirs), "the payload is whole");
        let ours = self.links[side].len() as u32;
        let tally = self.links[side].last_mut().expect("a message comes after `Up`");
        assert_eq!(place, tally.received, "none is lost or repeated");
        tally.received += 1;
        assert_eq!(*tally.twin.get_or_insert(theirs), theirs, "the peer's link is the same");
        let twin = &mut self.links[1 - side][theirs as usize - 1].twin;
        assert_eq!(*twin.get_or_insert(ours), ours, "this side's link is the same");
    }

    /// All that could happen next. The first is what an undisturbed network would do.
    fn steps(&mut self) -> Vec<Step> {
        let mut steps: Vec<_> = self.net.pending().into_iter().map(Step::Deliver).collect();
        steps.extend((0..self.net.pipes.len()).map(Step::Reset));
        steps.extend((0..2).filter(|side| self.side(*side).link.is_some()).map(Step::EndLink));
        steps.extend((0..2).map(Step::Dial));
        steps
    }

    fn deliver_all(&mut self) {
        for _ in 0..2000 {
            let Some(&first) = self.net.pending().first() else { return };
            self.take(Step::Deliver(first));
        }
        panic!("the two never stop talking");
    }

    /// With no time passing, and only the dials that membership would make, they agree on one link
    /// and one connection, and have all that was sent on it.
    fn assert_converges(&mut self) {
        self.deliver_all();
        for side in 0..2 {
            if self.side(side).link.is_none() {
                self.take(Step::Dial(side));
                self.deliver_all();
            }
        }
        if self.net.pipes.is_empty() {
            // Quick redials are few. Once they are spent, the next waits for a heartbeat.
            self.net.pass(Settings::default().heartbeat());
        }
        (0..2).for_each(|side| self.send(side));
        self.check_news();
        self.deliver_all();
        for side in 0..2 {
            assert!(self.side(side).link.is_some(), "side {side} has a link");
            let (ours, theirs) = (&self.links[side], &self.links[1 - side]);
            let (tally, twin) = (ours.last().expect("up"), theirs.last().expect("up"));
            assert_eq!((tally.twin, tally.received), (Some(theirs.len() as u32), twin.sent));
        }
        assert_eq!(self.net.pipes.len(), 1, "no connection is left over");
    }
}

fn payload(side: usize, link: u32) -> Payload {
    let is_bulk = (side as u32 + link).is_multiple_of(2);
    vec![link as u8; if is_bulk { 5000 } else { 3 }].into()
}

/// Checks `schedule`, and all that go on from it with up to `detours` more departures from what an
/// undisturbed network would do. Returns how many that were.
fn explore(dials: &[usize], schedule: &mut Vec<Step>, detours: usize) -> usize {
    let (start, mut forks) = (schedule.len(), Vec::new());
    let mut whole = schedule.clone();
    let run = || {
        let mut pair = Pair::dialling_from(dials);
        schedule.iter().for_each(|step| pair.take(*step));
        if detours > 0 {
            while let [first @ Step::Deliver(_), others @ ..] = &pair.steps()[..] {
                forks.extend(others.iter().map(|other| (whole.len(), *other)));
                whole.push(*first);
                pair.take(*first);
                assert!(whole.len() < 2000, "the two never stop talking");
            }
            forks.extend(pair.steps().into_iter().map(|other| (whole.len(), other)));
        }
        pair.assert_converges();
    };
    naming(|| format!("dialling from {dials:?}, {schedule:?}"), run);
    let mut count = 1;
    for (at, step) in forks {
        schedule.extend(whole[start..at].iter().chain([&step]));
        count += explore(dials, schedule, detours - 1);
        schedule.truncate(start);
    }
    count
}

#[test]
fn every_schedule_with_two_detours_keeps_the_stream_whole_and_converges() {
    for dials in [&[0][..], &[1], &[0, 1], &[1, 0]] {
        let schedules = explore(dials, &mut Vec::new(), 2);
        assert!(schedules > 1000, "only {schedules} schedules were tried");
    }
}

#[test]
fn long_random_schedules_keep_the_stream_whole_and_converge() {
    let mut marks = BTreeSet::<Mark>::new();
    for_seeds(1000, |seed| {
        let (mut rng, mut pair) = (Rng::new(seed), Pair::dialling_from(&[0, 1]));
        // With every kind of fault in every run, they would mask each other.
        let [resets, dials, ends, ticks] = [(); 4].map(|()| [0.0, 0.03, 0.15][rng.below(3)]);
        // Favouring the newest connection lets a whole link come and go during an older handshake.
        let newest = [0.0, 0.6, 0.9][rng.below(3)];
        for _ in 0..rng.below(200) {
            let (side, pipes) = (rng.below(2), pair.net.pipes.len());
            let pending = pair.net.pending();
            if let Some(&at) = if rng.chance(newest) { pending.last() } else { rng.pick(&pending) }
            {
                if rng.chance(0.1) {
                    pair.net.cut(at, &mut rng);
                }
                pair.take(Step::Deliver(at));
            }
            if rng.chance(0.2) {
                pair.send(side);
            }
            if rng.chance(resets) && pipes > 0 && pair.net.pipes.len() == pipes {
                pair.take(Step::Reset(rng.below(pipes)));
            } else if rng.chance(dials) {
                pair.take(Step::Dial(side));
            } else if rng.chance(ends) {
                pair.take(Step::EndLink(side));
            } else if rng.chance(ticks) {
                let timeout = Settings::default().failure_timeout;
                pair.net.pass(rng.between(timeout / 20, timeout / 3));
                pair.harmed |= pair.net.now.elapsed() >= timeout;
            }
            pair.check_news();
        }
        pair.assert_converges();
        marks.extend(pair.net.left.marks.union(&pair.net.right.marks));
    });
    use Mark::*;
    let wanted =
        [LinkResumed, DuplicateChunkDropped, StaleHandshake, LinkEndedByPeer, LinkTimedOut];
    assert!(wanted.iter().all(|mark| marks.contains(mark)), "only {marks:?} were reached");
}

#[test]
fn a_link_that_one_side_ended_ends_on_the_other_as_soon_as_they_meet() {
    for side in 0..2 {
        let mut pair = Pair::dialling_from(&[0]);
        pair.assert_converges();
        pair.take(Step::EndLink(side));
        pair.deliver_all();
        assert_eq!(pair.links.each_ref().map(Vec::len), [2, 2]);
        assert!(pair.side(1 - side).marks.contains(&Mark::LinkEndedByPeer));
    }
}

/// What a node answers to a hello from a later version, which says more about itself.
fn greeted(protocol: (u16, u16)) -> (Signal, Vec<String>) {
    let (mut node, peer) = (Bare::new(1, profile(0)), Bare::new(2, profile(1)));
    let introduction =
        [wire::encoded(&(peer.fx.me.introduction(), Condition::default())), b"and more".into()]
            .concat();
    let (mut hello, conn) = (Vec::new(), node.accept(Time::ZERO));
    wire::put_signal(
        &Signal::Hello { protocol, cluster: "tasklane".into(), introduction },
        &mut hello,
    );
    node.handle(Time::ZERO, Input::Received(conn, &hello));
    let logged = node.fx.outputs.iter().filter_map(|output| match output {
        Output::Event(event) if let Event::Dropped { problem, .. } = &**event => {
            Some(problem.clone())
        }
        _ => None,
    });
    let logged = logged.collect();
    let Some(Output::Transmit(_, answer)) = node.poll() else { panic!("no answer") };
    match wire::Deframer::default().next(&mut &answer[..]) {
        Ok(Some(wire::Frame::Signal(signal))) => (signal, logged),
        _ => panic!("no signal"),
    }
}

#[test]
fn versions_that_overlap_are_greeted_and_others_are_told_both_ranges() {
    assert!(matches!(greeted((1, 9)), (Signal::Hello { .. }, logged) if logged.is_empty()));
    let why = "protocol versions 1 to 1 and 2 to 2 do not meet".to_owned();
    assert_eq!(greeted((1, 1)), (Signal::Refuse(why.clone()), vec![why]));
}

#[test]
fn redials_that_connect_together_shake_hands_once_and_a_stalled_one_costs_no_beat() {
    let mut pair = Pair::dialling_from(&[0]);
    while let Some(at) = pair.net.pending().pop() {
        pair.take(Step::Deliver(at));
    }
    let (node, beat) = (&mut pair.net.left, Settings::default().heartbeat());
    let dials_at = |node: &mut Bare, beats: u32| {
        node.handle(Time::ZERO + beat * beats, Input::DeadlineReached);
        let dial = |output| if let Output::Dial(conn, _) = output { Some(conn) } else { None };
        std::iter::from_fn(|| node.poll()).filter_map(dial).collect::<Vec<_>>()
    };
    let waiting: Vec<_> = (1..=5).flat_map(|beats| dials_at(node, beats)).collect();
    assert_eq!(waiting.len(), 3);
    let now = Time::ZERO + beat * 5 + beat / 10;
    waiting.iter().for_each(|conn| node.handle(now, Input::Connected(*conn)));
    let outputs: Vec<_> = std::iter::from_fn(|| node.poll()).collect();
    assert!(matches!(outputs[..], [Output::Transmit(..), Output::Close(_), Output::Close(_)]));
    assert_eq!(dials_at(node, 6).len(), 1);
}
