//! The bodies of the fuzz targets. Each panics if its input shows a bug.
//!
//! An input is a script. Its steps send raw bytes, or valid ones with some damage, so that a run
//! from an empty corpus gets past the handshake at once.

use super::arbitrary::{self, KIND};
use super::choices::Choices;
use super::net::{Bare, End, Net, SIDES, anyone, profile};
use super::world::{MISCHIEF, ROUTINE, World, recent};
use crate::event::DownReason;
use crate::ids::{ConnId, NodeId};
use crate::io::{DialError, Input};
use crate::link::LinkEvent;
use crate::member::{Condition, Introduction, Profile};
use crate::operator::{Inquiry, Question};
use crate::outcome::Exit;
use crate::payload::Payload;
use crate::rng::Rng;
use crate::settings::Settings;
use crate::wire::{self, Violation};
use crate::wire::{
    Deframer, Ending, Frame, Heartbeat, Lane, MAX_CHUNK, Message, PROTOCOL, Signal, Tree,
};
use std::time::Duration;

/// An established link reads any bytes, and reads them alike however they are cut.
pub fn frames(input: &[u8]) {
    run_frames(input);
}

/// A whole core reads any bytes on connections that it accepted or dialled, and can still leave.
pub fn handshake(input: &[u8]) {
    run_handshake(input);
}

/// A whole core takes any messages from a peer while it works, and can still leave.
pub fn messages(input: &[u8]) {
    run_messages(input);
}

/// The messages that a link delivered, and why it ended if it did.
pub(super) type Delivered = (Vec<(Message, Payload)>, Option<DownReason>);

pub(super) fn run_frames(input: &[u8]) -> Delivered {
    let mut choices = Choices(input);
    let (mut rng, mut stream) = (choices.rng(), Vec::new());
    // One step can write a whole chunk, and long streams would only slow the search.
    while !choices.is_empty() && stream.len() < 4 * MAX_CHUNK {
        stream.extend(traffic(&mut choices));
    }
    let pieces = cut(&stream, &mut rng);
    assert_eq!(deframe(&[&stream]), deframe(&pieces), "the cuts changed the frames");
    let delivered = receive(&[&stream]);
    assert_eq!(delivered, receive(&pieces), "the cuts changed the messages");
    delivered
}

/// Pieces of any length, empty ones included.
fn cut<'a>(mut bytes: &'a [u8], rng: &mut Rng) -> Vec<&'a [u8]> {
    let (longest, mut pieces) = ([1, 6, 40, 5000][rng.below(4)], Vec::new());
    while !bytes.is_empty() {
        // Pieces grow with their number, so that a long payload does not take thousands.
        let longest = longest << (pieces.len() / 64);
        pieces.extend(bytes.split_off(..rng.below(longest + 1).min(bytes.len())));
    }
    pieces
}

/// Every frame, encoded again, up to the first violation.
fn deframe(pieces: &[&[u8]]) -> (Vec<u8>, Option<Violation>) {
    let (mut deframer, mut frames) = (Deframer::default(), Vec::new());
    for mut piece in pieces.iter().copied() {
        loop {
            match deframer.next(&mut piece) {
                Ok(Some(Frame::Signal(signal))) => wire::put_signal(&signal, &mut frames),
                Ok(Some(Frame::Chunk(lane, data))) => frames.extend(chunk(lane, data)),
                Ok(None) => break,
                Err(violation) => return (frames, Some(violation)),
            }
        }
        assert!(piece.is_empty(), "bytes were left unread");
    }
    (frames, None)
}

fn receive(pieces: &[&[u8]]) -> Delivered {
    let mut net = Net::new(Bare::new(1, profile(0)), Bare::new(2, profile(1)));
    net.left.links.seek(SIDES[1], anyone(), &mut net.left.fx);
    settle(&mut net);
    let conn = net.pipes[0].conns[0].expect("they are linked");
    // Gives acknowledgements something to be about, on both lanes.
    net.left.send(Message::Surplus, Payload::EMPTY);
    net.left.send(Message::Fetched(0), vec![0; 20_000].into());
    net.collect();
    pieces.iter().for_each(|piece| net.input(0, Input::Received(conn, piece)));
    net.collect();
    let mut delivered = Delivered::default();
    for event in net.left.events {
        match event {
            LinkEvent::Message(_, message, payload) => {
                assert_eq!(delivered.1, None, "a message came after the link's end");
                delivered.0.push((message, payload));
            }
            LinkEvent::Down(_, _, reason, _) => assert_eq!(delivered.1.replace(reason), None),
            _ => {}
        }
    }
    delivered
}

/// Delivers all that is in transit, and all that answers it.
fn settle(net: &mut Net<impl End, Bare>) {
    for _ in 0..100_000 {
        net.collect();
        let Some(&first) = net.pending().first() else { return };
        net.deliver(first);
    }
    panic!("the two never stop talking");
}

fn chunk(lane: Lane, data: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    wire::put_chunk(lane, &data.into(), &mut out);
    out
}

fn signal(signal: &Signal) -> Vec<u8> {
    let mut out = Vec::new();
    wire::put_signal(signal, &mut out);
    out
}

/// Some bytes for an established link.
fn traffic(choices: &mut Choices) -> Vec<u8> {
    let head = |choices: &mut Choices, len: usize| {
        let message = arbitrary::message(4, &mut choices.rng());
        wire::encoded(&choices.vary((message, len)))
    };
    let size =
        |choices: &mut Choices| choices.pick([0, 1, 2, 40, 80, 3000, MAX_CHUNK, MAX_CHUNK + 1]);
    match choices.below(16) {
        0 => choices.bytes(255).to_vec(),
        1 => {
            let lanes = [Lane::Control, Lane::BulkStart, Lane::BulkPiece, Lane::BulkAbort];
            chunk(choices.pick(lanes), choices.bytes(255))
        }
        2 => {
            let mut frame = arbitrary::frame(&mut choices.rng());
            choices.damage(&mut frame);
            frame
        }
        3 | 4 => {
            let [next, ack, stamp] = [3, 8, 256].map(|bound| choices.below(bound) as u64);
            let heartbeat = Heartbeat { next, ack, stamp, echo: choices.pick([None, Some(0)]) };
            signal(&Signal::Heartbeat(choices.vary(heartbeat)))
        }
        5 => chunk(Lane::BulkAbort, &[]),
        6 => chunk(Lane::BulkPiece, &vec![choices.byte(); size(choices)]),
        7..10 => {
            let (len, sent) = (size(choices), choices.pick([2, 2, 1, 0]));
            let mut out = chunk(Lane::BulkStart, &head(choices, len));
            for half in [len / 2, len - len / 2].into_iter().take(sent) {
                out.extend(chunk(Lane::BulkPiece, &vec![choices.byte(); half]));
            }
            out
        }
        _ => {
            let mut data = Vec::new();
            for _ in 0..=choices.below(3) {
                let payload = choices.bytes(7);
                data.extend(head(choices, payload.len()).iter().chain(payload));
            }
            chunk(Lane::Control, &data)
        }
    }
}

pub(super) fn run_handshake(input: &[u8]) -> World {
    let mut choices = Choices(input);
    let mut world = World::new(choices.rng());
    // The core dials its configured peer.
    world.net.pass(Duration::ZERO);
    world.collect();
    while !choices.is_empty() {
        let step = choices.byte();
        world.rng = choices.rng();
        let net = &mut world.net;
        let conn = match recent(&net.left.conns, &mut world.rng) {
            Some(conn) if step & 0x20 == 0 => conn,
            _ => net.left.accept(net.now),
        };
        match step % 32 {
            0 | 1 => net.input(0, Input::Connected(conn)),
            2 => net.input(0, Input::Closed(conn)),
            3 => net.input(0, Input::Rejected(conn, "no".into())),
            4 => {
                let errors = [DialError::Rejected, DialError::Unreachable, |_| DialError::Gone];
                net.input(0, Input::DialFailed(conn, choices.pick(errors)(String::new())));
            }
            5 | 6 => net.pass(Duration::from_millis(choices.pick([1, 100, 600, 1100, 6000]))),
            // The real peer gets its turn, so that a question has a link to be passed over.
            7 => settle(net),
            8 => net.right.send(Message::Answer(conn.0), arbitrary::payload(&mut world.rng)),
            9 => net.left.submit(&mut world.rng),
            // A few of these pass the limits on open handshakes and questions.
            10 => {
                let bytes =
                    if choices.below(2) == 0 { opening(&world, &mut choices) } else { vec![] };
                for _ in 0..choices.pick([2, 2, 2, 2, 2, 2, 10, 40]) {
                    let conn = world.net.left.accept(world.net.now);
                    world.net.input(0, Input::Received(conn, &bytes));
                }
            }
            11..16 => feed(&mut world, conn, &traffic(&mut choices)),
            16..19 => {
                let sent = next_signal(&mut choices);
                feed(&mut world, conn, &signal(&choices.vary(sent)));
            }
            _ => {
                let bytes = opening(&world, &mut choices);
                world.net.input(0, Input::Connected(conn));
                feed(&mut world, conn, &bytes);
            }
        }
        // A driver may give several inputs before it takes any output.
        if step < 0xC0 {
            world.collect();
        }
    }
    world.assert_leaves();
    world
}

fn feed(world: &mut World, conn: ConnId, bytes: &[u8]) {
    let (head, tail) = bytes.split_at(world.rng.below(bytes.len() + 1));
    [head, tail].into_iter().for_each(|piece| world.net.input(0, Input::Received(conn, piece)));
}

/// What may follow a hello.
fn next_signal(choices: &mut Choices) -> Signal {
    let [a, b] = [(); 2].map(|()| choices.below(4) as u64);
    match choices.below(8) {
        0 | 1 => Signal::Offer { number: a },
        2 | 3 => Signal::Choose { link: a, turn: b },
        4 => Signal::Refuse(String::from_utf8_lossy(choices.bytes(16)).into()),
        5 => Signal::Answer { piece: choices.bytes(16).to_vec(), more: a == 0 },
        _ => Signal::Heartbeat(Heartbeat { next: 0, ack: 0, stamp: a, echo: Some(0) }),
    }
}

/// The first bytes on a connection: an operator's question, or some or all of a handshake.
fn opening(world: &World, choices: &mut Choices) -> Vec<u8> {
    let (me, peer) = (world.net.left.core.me().id(), world.net.right.fx.me.id());
    let id = choices.pick([NodeId(0), NodeId(1), NodeId(u64::MAX), NodeId(u64::MAX - 1), peer, me]);
    let settings = Settings::default();
    let mut out = if choices.below(4) == 0 {
        let question = match choices.below(8) {
            0 => Question::Drain(arbitrary::duration(&mut choices.rng())),
            _ => arbitrary::question(&mut choices.rng(), me),
        };
        Inquiry::ask(&settings.cluster, choices.pick([None, Some(id)]), &choices.vary(question))
    } else {
        let mut profile =
            Profile { tasks: vec![(KIND.name.into(), 0)], ..profile(choices.pick([1, 1, 0])) };
        profile.address.take_if(|_| choices.below(4) == 0);
        profile.labels.insert("key".into(), "value".into());
        let mut introduction = wire::encoded(&(
            Introduction::new(id, Duration::ZERO, profile, &settings),
            Condition::default(),
        ));
        choices.damage(&mut introduction);
        let [link, turn] = [(); 2].map(|()| choices.below(4) as u64);
        let signals = [
            Signal::Hello { protocol: PROTOCOL, cluster: settings.cluster, introduction },
            if me < id { Signal::Offer { number: link } } else { Signal::Choose { link, turn } },
            Signal::Heartbeat(Heartbeat {
                next: 0,
                ack: 0,
                stamp: 0,
                echo: Some(world.net.now.stamp()),
            }),
        ];
        signals.iter().take(choices.pick([3, 3, 2, 1])).flat_map(signal).collect()
    };
    choices.damage(&mut out);
    out
}

pub(super) fn run_messages(input: &[u8]) -> World {
    let mut choices = Choices(input);
    let mut world = World::new(choices.rng());
    relink(&mut world);
    while !choices.is_empty() {
        let step = choices.byte();
        world.rng = choices.rng();
        match usize::from(step % 64) {
            rare if rare < MISCHIEF.len() => MISCHIEF[rare].0(&mut world),
            routine @ ..40 => ROUTINE[routine % ROUTINE.len()].0(&mut world),
            40 => {
                if let Some(id) = recent(&world.net.left.reads, &mut world.rng) {
                    let bytes = (choices.below(4) > 0).then(|| arbitrary::payload(&mut world.rng));
                    world.net.input(0, Input::Read(id, bytes));
                }
            }
            _ => {
                relink(&mut world);
                if let Some((message, payload)) = utterance(&mut world, &mut choices) {
                    world.net.right.send(message, payload);
                }
            }
        }
        // Otherwise inputs and messages pile up, and cross.
        if step < 0xC0 {
            settle(&mut world.net);
            world.collect();
        }
    }
    world.assert_leaves();
    world
}

/// Most nonsense ends the link, and the rest of the script would be said to nobody.
fn relink(world: &mut World) {
    let net = &mut world.net;
    if net.right.link.is_none() {
        net.input(1, Input::DeadlineReached);
        net.right.links.seek(SIDES[0], anyone(), &mut net.right.fx);
        settle(net);
        net.right.send(Message::Credit { attempts: 4, others: 0, bytes: 1 << 20 }, Payload::EMPTY);
        settle(net);
        world.collect();
    }
}

/// What the peer says next, unless the choices's bytes are no message.
fn utterance(world: &mut World, choices: &mut Choices) -> Option<(Message, Payload)> {
    let World { net, rng, held, heard, vacant, .. } = world;
    let (mut message, payload) = match choices.below(8) {
        0 | 1 => {
            let (message, payload) = wire::take(choices.bytes(255)).ok()?;
            return Some((message, payload.into()));
        }
        // The core's own words have payloads that make sense, such as the steps of a job.
        2 | 3 => heard.iter().rev().nth(choices.below(8))?.clone(),
        4 => {
            let Exit::Value(value) = arbitrary::exit(rng) else { return None };
            let place = (!held.is_empty()).then(|| rng.below(held.len()))?;
            (Message::Ended(held.swap_remove(place), Ending::Value), value)
        }
        5 => {
            let attempt = recent(&net.left.attempts, rng)?;
            (arbitrary::note(attempt, rng), arbitrary::payload(rng))
        }
        6 => {
            let nodes = [net.left.core.me().id(), net.right.fx.me.id()];
            let [nodes, forgiven] = [(); 2].map(|()| nodes[choices.below(3)..].to_vec());
            let tree = Tree { version: choices.below(4) as u64, nodes, forgiven };
            let attempt = recent(&net.left.attempts, rng)?;
            (Message::Tree(choices.below(4) as u64, attempt), tree.encode())
        }
        _ => match arbitrary::message(*vacant, rng) {
            message @ (Message::Batch(_) | Message::Values(_)) => {
                (message.clone(), arbitrary::payload_of(&message, rng))
            }
            message => (message, choices.bytes(64).into()),
        },
    };
    if let Message::Attempt(attempt) = &mut message {
        attempt.ticket = *vacant;
        *vacant += 1;
    }
    // From its end, where an attempt has its step, its keys and its checkpoint.
    let mut payload: Vec<u8> = payload.iter().rev().copied().collect();
    choices.damage(&mut payload);
    payload.reverse();
    Some((choices.vary(message), payload.into()))
}
