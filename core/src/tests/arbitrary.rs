//! Well-formed values that need make no sense. Numbers are mostly small, so that they often name
//! something that exists, and sometimes extreme.

use crate::batch::{Payloads, put_value, ticket_of};
use crate::filter::{Filter, Scope};
use crate::forks::{Promotion, Survey};
use crate::identity::Identity;
use crate::ids::{AttemptId, NodeId, RunId, TaskId};
use crate::io::Report;
use crate::member::Member;
use crate::operator::{Among, Query, Question};
use crate::outcome::{Exit, Fault, Progress};
use crate::payload::Payload;
use crate::place::{ForkOf, Place};
use crate::policy::{FailoverPolicy, Failure, MappingPolicy, Placement, Selection, SharedPolicy};
use crate::policy::{StealPolicy, Theft, Verdict, Victims};
use crate::rng::Rng;
use crate::steps::{JobPlan, Mapped, Reduced, Segment};
use crate::streams::StreamInput;
use crate::task::{Kind, Options, Spread, Submission};
use crate::terms::{PoolId, Provisions, SLOTLESS};
use crate::wire::{self, BatchHead, Ticket, What};
use crate::wire::{
    Attempt, Chunk, End, Ending, Flow, Heartbeat, Lane, Layout, Message, Signal, StreamMessage,
};
use crate::wire::{CopyEnd, Found, Inquiry, PermitMessage, ValueMessage, Want};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

pub static KIND: Kind = Kind { check_value, ..Kind::new("task", 0) };

fn provisions(rng: &mut Rng) -> Provisions {
    let needs = [(SLOTLESS.into(), [0, 1, 200, 300][rng.below(4)])].into();
    Provisions { needs, permits: vec![PoolId(1); rng.below(3)], ..Provisions::default() }
}

fn permit_message(rng: &mut Rng) -> PermitMessage {
    let (id, pool, period) = (rng.below(4) as u64, PoolId(rng.below(2) as u64), number(rng));
    match rng.below(10) {
        0 => PermitMessage::Rally,
        1 => PermitMessage::Follow,
        2 => PermitMessage::Unfollow,
        3 => PermitMessage::Want(Want {
            id,
            pool,
            size: number(rng) as u32,
            period,
            urgency: (1, 0),
        }),
        4 => PermitMessage::Grant(id),
        5 => PermitMessage::Hold(id, pool, period),
        6 => PermitMessage::Return(id),
        7 => PermitMessage::Spent(id, period),
        8 => PermitMessage::AskGone(segment(rng).holder),
        _ => PermitMessage::Gone(segment(rng).holder),
    }
}

fn value_message(rng: &mut Rng) -> ValueMessage {
    let (id, serial, at) = (number(rng), number(rng), Segment { offset: 0, ..segment(rng) });
    match rng.below(4) {
        0 => ValueMessage::Locate(Inquiry { id, serial, missed: Some(at), is_patient: true }),
        1 => ValueMessage::Located(id, Found::At(at)),
        2 => ValueMessage::Copy(at),
        _ => ValueMessage::Copied(at.output, CopyEnd::Held),
    }
}

fn check_value(value: &[u8], _: &Options) -> Result<(), String> {
    if value.len() == 1 { Err("one byte".into()) } else { Ok(()) }
}

fn number(rng: &mut Rng) -> u64 {
    if rng.chance(0.05) { u64::MAX - rng.below(2) as u64 } else { rng.below(4) as u64 }
}

fn maybe<T>(rng: &mut Rng, value: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    rng.chance(0.3).then(|| value(rng))
}

pub fn duration(rng: &mut Rng) -> Duration {
    [0, 1, 30, 2000].get(rng.below(5)).map_or(Duration::MAX, |ms| Duration::from_millis(*ms))
}

pub fn payload(rng: &mut Rng) -> Payload {
    let sizes = if rng.chance(0.1) { [3000, 20_000, 70_000] } else { [0, 1, 40] };
    vec![1; sizes[rng.below(3)]].into()
}

pub fn payloads(rng: &mut Rng) -> Payloads {
    let mut payloads = Payloads::default();
    (0..=rng.below(6)).for_each(|_| payloads.push(&vec![1; [0, 1, 40][rng.below(3)]]));
    payloads
}

/// Mostly one that can be taken apart as this message's.
pub fn payload_of(message: &Message, rng: &mut Rng) -> Payload {
    match message {
        Message::Batch(_) if rng.chance(0.95) => {
            let payloads = payloads(rng);
            payloads.cut(0..payloads.len()).1.into()
        }
        Message::Values(_) if rng.chance(0.95) => {
            let mut values = Vec::new();
            (0..=rng.below(2))
                .for_each(|_| put_value(rng.below(3), &[1; 2][rng.below(3)..], &mut values));
            values.into()
        }
        _ => payload(rng),
    }
}

fn fault(rng: &mut Rng) -> Box<Fault> {
    Box::new(match rng.below(5) {
        0 => Fault::Panicked("é".repeat(rng.below(3000))),
        1 => Fault::Undecodable(String::new()),
        2 => Fault::Unencodable(String::new()),
        3 => Fault::TooLarge { size: number(rng) as usize, limit: 0 },
        _ => Fault::Policy { policy: String::new(), problem: String::new() },
    })
}

fn attempt(ticket: Ticket, rng: &mut Rng) -> Attempt {
    let layout = maybe(rng, |rng| Layout {
        step: if rng.chance(0.1) { number(rng) as u32 } else { 0 },
        keys: if rng.chance(0.2) { number(rng) as u32 } else { 0 },
        checkpoint: maybe(rng, |rng| number(rng) as u32 / 2),
        finished: if rng.chance(0.1) { number(rng) as u32 } else { 0 },
        identity: maybe(rng, |rng| Identity::whole(segment(rng).output.task.piece([number(rng)]))),
        reruns: vec![number(rng) as u32; rng.below(3)],
        lineage: vec![number(rng) as u32; [0, 1, 200][rng.below(3)]],
        failures: number(rng) as u32,
        slotless: rng.chance(0.5),
        is_aggregator: rng.chance(0.2),
        provisions: maybe(rng, |rng| Box::new(provisions(rng))),
        keeps: rng.chance(0.2),
        inputs: if rng.chance(0.1) { number(rng) as u32 } else { 0 },
        trace: crate::wire::TraceContext::new(vec![7; rng.below(2000)]),
        inherited_time: maybe(rng, |rng| Duration::from_nanos(number(rng))),
        tenant: maybe(rng, |_| crate::policy::Tenant::named("tenant")),
        age: duration(rng),
        durable_id: maybe(rng, |_| "id".into()),
        fork: maybe(rng, |rng| ForkOf {
            root: segment(rng).output,
            place: Place::default(),
            resident: rng.chance(0.5),
        }),
    });
    Attempt {
        ticket,
        kind: u32::from(rng.chance(0.02)),
        serial: number(rng),
        number: number(rng) as u32,
        priority: [i32::MIN, 0, 1, i32::MAX][rng.below(4)],
        time_left: maybe(rng, duration),
        layout: layout.map(Box::new),
    }
}

fn segment(rng: &mut Rng) -> Segment {
    let [holder, owner, serial, offset, len] = [(); 5].map(|()| number(rng));
    let output = TaskId::new(NodeId(owner), serial).attempt(1);
    Segment { holder: NodeId(holder), output, offset, len }
}

/// Any note about this attempt.
pub fn note(attempt: AttemptId, rng: &mut Rng) -> Message {
    let (aggregator, [nonce, stream, session, a, b]) =
        (attempt.task, [(); 5].map(|()| number(rng)));
    let (stream, weight) = (stream as u32, [0, 40, 3000, u32::MAX][rng.below(4)]);
    let records = What::Records { first: a, count: b as u32, weight };
    let what =
        [What::Want(weight.into()), records, records, What::Urge(a), What::Grant(a), What::Ack(a)]
            [rng.below(6)];
    let flow = Flow { attempt, stream, session: session as u32, what };
    Message::Aggregation(Box::new(match rng.below(20) {
        0 | 1 => StreamMessage::Attach { aggregator, nonce },
        2 => StreamMessage::Detach { aggregator, stream },
        3 | 4 => StreamMessage::Serving(attempt),
        5 => StreamMessage::Relay(flow),
        6 | 7 => StreamMessage::Located { attempt, nonce, stream, host: aggregator.owner },
        8 => StreamMessage::Closing { aggregator, nonce },
        9 => StreamMessage::Ended { aggregator, nonce, end: End::Sink },
        10 | 11 => StreamMessage::Roster { attempt, live: vec![a as u32], next: b as u32 },
        12 => StreamMessage::Finish(attempt),
        13 => StreamMessage::HandOver(attempt),
        _ => StreamMessage::Flow { flow, relayed: rng.chance(0.1) },
    }))
}

pub fn stream_input(rng: &mut Rng) -> StreamInput {
    match rng.below(8) {
        0 | 1 => StreamInput::Attach,
        2 => StreamInput::Urge,
        3 => StreamInput::Sealed,
        _ => StreamInput::Records(Chunk {
            count: rng.below(3) as u32,
            weight: 100_000,
            bytes: payload(rng),
        }),
    }
}

fn ending(rng: &mut Rng) -> Ending {
    match rng.below(6) {
        0 => Ending::Value,
        1 => Ending::Error,
        2 => Ending::Fault(fault(rng)),
        3 => Ending::Unstarted,
        4 => Ending::Expired,
        _ => Ending::Stopped { entered: rng.chance(0.5) },
    }
}

/// What a worker might say of an attempt.
pub fn answer(ticket: Ticket, rng: &mut Rng) -> Message {
    match rng.below(9) {
        7 => Message::WantTree(ticket),
        8 if rng.chance(0.2) => Message::ThiefLost(ticket, NodeId(number(rng))),
        0 => Message::Started(ticket),
        1 => Message::Parked(ticket),
        2 => Message::Progress(ticket, Progress::new(number(rng), number(rng))),
        3 => Message::Checkpoint {
            ticket,
            finished: [0, 0, 0, 8][rng.below(4)],
            adds: rng.chance(0.5),
        },
        _ => Message::Ended(ticket, ending(rng)),
    }
}

/// Any message. `vacant` is a ticket that the sender has not used.
pub fn message(vacant: Ticket, rng: &mut Rng) -> Message {
    let ticket = match rng.below(8) {
        0..3 => rng.below(vacant as usize) as Ticket,
        3..6 => number(rng),
        _ => ticket_of(rng.below(24) as u64),
    };
    match rng.below(162) {
        146..158 => {
            let (kind, priority) = (u32::from(rng.chance(0.02)), number(rng) as i32);
            Message::Batch(BatchHead { kind, serial: number(rng).wrapping_mul(6), priority })
        }
        158..162 => Message::Values(number(rng)),
        134 => Message::Lacking(ticket),
        135 => Message::Demands(vec![(SLOTLESS.into(), number(rng)); rng.below(3)]),
        136 => Message::Waits,
        137..=142 => Message::Permit(permit_message(rng)),
        143..=145 => Message::Value(Box::new(value_message(rng))),
        133 => Message::Store([wire::StoreNews::HasStore, wire::StoreNews::Ended][rng.below(2)]),
        132 => Message::Facts(vec![("a".repeat(rng.below(70)), number(rng)); rng.below(3)]),
        124 | 125 => Message::Stalled(rng.chance(0.5)),
        126..129 => {
            let (bytes, priority, depth) =
                (number(rng) as u32, number(rng) as i32, number(rng) as u16);
            let ticket = if rng.chance(0.8) { vacant } else { ticket };
            Message::Announce(crate::wire::Announcement { ticket, bytes, priority, depth })
        }
        129 | 130 => Message::Clear(ticket),
        131 => Message::ThiefFailed(ticket, NodeId(number(rng))),
        120 | 121 => Message::Ask(number(rng), Box::new(question(rng, NodeId(0)))),
        122 if rng.chance(0.1) => Message::Ask(0, Box::new(Question::Drain(duration(rng)))),
        123 => Message::Answer(number(rng)),
        108..111 => Message::Surplus,
        111..116 => Message::Steal { id: number(rng), slots: number(rng) as u32 },
        116 | 117 => Message::Stolen { id: number(rng), more: rng.chance(0.5) },
        118 | 119 => Message::Tree(ticket, segment(rng).output),
        100 | 101 => Message::Release(segment(rng).output),
        102..107 => Message::Fetch(number(rng), Box::new(segment(rng)), number(rng) as i32),
        107 => Message::Fetched(number(rng)),
        0..40 => Message::Attempt(attempt(vacant, rng)),
        40..48 => Message::Cancel(ticket),
        48..56 => Message::Recall(ticket),
        56..60 => Message::Saved(ticket),
        60..62 => Message::NoMore,
        62..86 => Message::Credit {
            attempts: 3 * rng.below(4) as u32,
            others: number(rng) as u32,
            bytes: number(rng) as u32,
        },
        86..88 => Message::Credit { attempts: u32::MAX, others: 0, bytes: u32::MAX },
        88..90 => Message::Digest(number(rng)),
        90 => Message::AskMembers,
        91..94 => {
            let address = ["", "left", "right", "nowhere", "\n"][rng.below(5)];
            let node = NodeId(number(rng));
            match maybe(rng, |rng| maybe(rng, |_| address.into())) {
                Some(address) => {
                    Message::Members { members: vec![(node, address)], more: rng.chance(0.5) }
                }
                None => Message::Peers(vec![(node, address.into())]),
            }
        }
        94..96 => Message::Draining,
        96 => Message::Attempt(attempt(ticket, rng)),
        97 => Message::Goodbye,
        _ => answer(ticket, rng),
    }
}

/// Any frame.
pub fn frame(rng: &mut Rng) -> Vec<u8> {
    let (mut out, [a, b, c]) = (Vec::new(), [(); 3].map(|()| number(rng)));
    let signal = match rng.below(9) {
        0 => {
            let (protocol, introduction) = ((a as u16, b as u16), payload(rng).to_vec());
            Signal::Hello { protocol, cluster: "tasklane".into(), introduction }
        }
        1 => Signal::Refuse("é".repeat(300)),
        2 => Signal::Offer { number: a },
        3 => Signal::Choose { link: a, turn: b },
        4 => Signal::Heartbeat(Heartbeat { next: a, ack: b, stamp: c, echo: maybe(rng, number) }),
        _ => {
            let lane = Lane::from_repr(1 + rng.below(4) as u8).expect("there are four");
            wire::put_chunk(lane, &wire::encoded(&(message(9, rng), a)).into(), &mut out);
            return out;
        }
    };
    wire::put_signal(&signal, &mut out);
    out
}

pub fn exit(rng: &mut Rng) -> Exit {
    match rng.below(10) {
        5..8 => {
            let lengths = (0..2 * rng.below(3)).map(|_| number(rng)).collect();
            Exit::Value(Mapped { digest: number(rng), lengths }.encode())
        }
        8 => Exit::Value(Reduced::Done(vec![1]).encode()),
        9 => Exit::Value(Reduced::Missing(segment(rng).output).encode()),
        0 | 1 => Exit::Value(payload(rng)),
        2 => Exit::Error(payload(rng)),
        3 => Exit::Fault(fault(rng)),
        _ => Exit::Stopped,
    }
}

pub fn survey(rng: &mut Rng) -> Survey {
    [
        Survey::Empty,
        Survey::Young,
        Survey::Unsuitable,
        Survey::Ripe(0),
        Survey::Ripe(3),
        Survey::Ripe(usize::MAX),
    ][rng.below(6)]
}

pub fn promotion(thief: Option<Member>, rng: &mut Rng) -> Promotion {
    match thief {
        _ if rng.chance(0.3) => Promotion::Keyed(&KIND, payload(rng), [[1]].into_iter().collect()),
        Some(thief) => Promotion::Stolen(&KIND, payload(rng), thief),
        None => Promotion::Resident,
    }
}

pub fn report(rng: &mut Rng) -> Report {
    match rng.below(18) {
        17 => Report::Woken,
        14 | 15 => Report::Committed(vec![(number(rng) as u32, number(rng))]),
        16 => Report::Freed(number(rng) as usize),
        11 | 12 => Report::Forked,
        13 => Report::Surveyed(survey(rng)),
        9 => Report::Holds,
        10 => Report::Fetch(number(rng), Box::new(segment(rng))),
        0 => Report::Returned,
        1 => Report::Kept,
        2 => Report::Stale,
        3 => Report::Entered,
        4 => Report::Parked,
        5 => Report::Resumed,
        6 => Report::Progress(Progress::new(number(rng), number(rng))),
        7 => Report::Checkpoint(Box::new(payload(rng).into())),
        _ => Report::Exited(exit(rng)),
    }
}

/// Makes any choice that it is offered.
pub struct Whim;

impl StealPolicy for Whim {
    fn choose(&mut self, cx: &mut Victims<'_>) -> Option<Member> {
        let candidates = cx.candidates();
        maybe(cx.rng(), |rng| rng.pick(candidates)).flatten().cloned()
    }

    fn give(&mut self, cx: &mut Theft<'_>) -> usize {
        number(cx.rng()) as usize
    }
}

impl MappingPolicy for Whim {
    fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
        let candidates = cx.candidates();
        maybe(cx.rng(), |rng| rng.pick(candidates)).flatten().into()
    }
}

/// Accepts the suggested node for a whole batch.
struct Wholesale;

impl MappingPolicy for Wholesale {
    fn wants_feedback(&self) -> bool {
        false
    }

    fn takes_batches(&self) -> bool {
        true
    }
}

/// What the items of a batch are like.
pub fn item(rng: &mut Rng) -> Submission {
    let options = Options { priority: number(rng) as i32, ..Options::new(Wholesale) };
    Submission::new(&KIND, Payload::EMPTY, Arc::new(options))
}

impl FailoverPolicy for Whim {
    fn on_failure(&mut self, cx: &mut Failure<'_>) -> Verdict {
        let (candidates, failures, rng) = (cx.candidates(), cx.failures(), cx.rng());
        let retry = Verdict::retry().after(maybe(rng, duration).unwrap_or_default());
        match maybe(rng, |rng| rng.pick(candidates)).flatten() {
            _ if failures > 4 => Verdict::give_up(),
            Some(node) => retry.on(node),
            None => retry,
        }
    }
}

/// A predicate or a veto that changes its mind whenever it is asked.
#[derive(Clone, Default)]
pub struct Fickle(Arc<AtomicU32>);

impl Fickle {
    /// Far more questions than one input needs. From then on it agrees, so that the input ends.
    const PATIENCE: u32 = 100_000;

    fn answer(&self, period: u32) -> bool {
        let asked = self.0.fetch_add(1, Ordering::Relaxed);
        asked >= Self::PATIENCE || (asked / period).is_multiple_of(2)
    }

    /// Called after each input.
    pub fn assert_left_in_peace(&self) {
        let asked = self.0.load(Ordering::Relaxed);
        assert!(asked < Self::PATIENCE, "the core went round in circles");
        self.0.store(asked % 4, Ordering::Relaxed);
    }
}

struct FickleVeto(Fickle, u32);

impl MappingPolicy for FickleVeto {
    fn allows(&self, _: &Member) -> bool {
        self.0.answer(self.1)
    }
}

pub fn submission(runs: &[RunId], fickle: &Fickle, rng: &mut Rng) -> Submission {
    let mut options = Options::new(Whim);
    options.priority = [i32::MIN, 0, 1, i32::MAX][rng.below(4)];
    (options.timeout, options.attempt_timeout) = (maybe(rng, duration), maybe(rng, duration));
    options.failover = rng.chance(0.7).then(|| SharedPolicy::failover(Whim));
    options.filter = maybe(rng, |_| Filter::names(["right"])).unwrap_or_default();
    let (fickle, period) = (fickle.clone(), 1 + rng.below(2) as u32);
    match rng.below(16) {
        0 => options.filter = Scope::All.and(move |_| fickle.answer(period)),
        1 => {
            options.mapping = SharedPolicy::mapping(FickleVeto(fickle, period));
            options.filter = maybe(rng, |_| Filter::default()).unwrap_or(Scope::All.and(|_| true));
        }
        _ => {}
    }
    options.stealable = rng.chance(0.5);
    let spread = match rng.below(7) {
        6 => Spread::Aggregator { pinned: maybe(rng, duration) },
        5 => Spread::Job(Arc::new(JobPlan {
            inputs: (0..rng.below(4)).map(|_| [rng.below(256) as u8]).collect(),
            by_key: rng.chance(0.5),
            partitions: maybe(rng, number).map(|it| it as u32).or(Some(2)),
            writes: rng.chance(0.5),
        })),
        0 => Spread::Broadcast,
        1 => Spread::Keys((0..rng.below(4)).map(|_| [rng.below(256) as u8]).collect()),
        _ => Spread::One,
    };
    let parent = maybe(rng, |rng| rng.pick(runs).copied()).flatten().map(Into::into);
    if rng.chance(0.2) {
        options.terms_mut().cap("limit".into(), rng.below(3) as u32, maybe(rng, duration));
        options.terms_mut().need(SLOTLESS.into(), rng.below(2) as u32);
    }
    Submission { spread, parent, ..Submission::new(&KIND, payload(rng), Arc::new(options)) }
}

/// Any but a drain, which may be about a task of `owner`.
pub fn question(rng: &mut Rng, owner: NodeId) -> Question {
    let id = TaskId::new(owner, rng.below(8) as u64);
    let query = Query {
        limit: number(rng) as u32,
        among: *rng.pick(&[Among::Live, Among::Waiting, Among::Failed, Among::All]).expect("some"),
        id: rng.chance(0.3).then_some(id),
        since: rng.chance(0.3).then(|| duration(rng)),
        text: rng.chance(0.3).then(|| "T".into()),
        ..Query::default()
    };
    let (timeline, tasks) = (Question::Timeline(duration(rng)), Question::Tasks(query));
    let all = [timeline, tasks.clone(), tasks, Question::Cancel(id), Question::Activity];
    let all = [&all[..], &[Question::Status, Question::Failures, Question::Work, Question::Limits]];
    rng.pick(&all.concat()).expect("some").clone()
}
