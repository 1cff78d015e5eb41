//! Bytes that nodes of different versions must agree on. A change here needs a new protocol version.

use crate::identity::Identity;
use crate::ids::{NodeId, TaskId};
use crate::keys::Keys;
use crate::member::{Introduction, Member, Profile};
use crate::operator::{Answer, Budget, Detail, Entry, Peer, Query, Question, Standing};
use crate::outcome::{Fault, Progress};
use crate::policy;
use crate::rng::stable_hash;
use crate::settings::Settings;
use crate::steps::Segment;
use crate::task::Options;
use crate::wire::{self, Signal, What};
use crate::wire::{
    Attempt, Deframer, End, Ending, Flow, Frame, Heartbeat, Lane, Layout, Message, StreamMessage,
};
use std::collections::BTreeSet;
use std::time::Duration;
use strum::EnumCount;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn messages_keep_their_bytes() {
    let plain = Attempt {
        ticket: 1,
        kind: 2,
        serial: 300,
        number: 4,
        priority: -3,
        time_left: None,
        layout: None,
    };
    let layout = Layout {
        step: 11,
        keys: 6,
        checkpoint: Some(7),
        finished: 16,
        identity: Some(Identity::whole(TaskId::new(NodeId(1), 2))),
        lineage: vec![8, 9],
        reruns: vec![3],
        failures: 10,
        fork: None,
        slotless: true,
        tenant: None,
        age: Duration::new(4, 5),
        inherited_time: None,
        durable_id: None,
        is_aggregator: true,
        provisions: None,
        keeps: false,
        inputs: 3,
        trace: wire::TraceContext::new(vec![9]),
    };
    let (time_left, layout) = (Some(Duration::new(5, 6)), Some(Box::new(layout)));
    let full = Attempt { time_left, layout, ..plain.clone() };
    let fault = |fault| Message::Ended(1, Ending::Fault(Box::new(fault)));
    let output = TaskId::new(NodeId(7), 8).attempt(9);
    let (aggregator, note) = (output.task, |note| Message::Aggregation(Box::new(note)));
    let flow = |what| Flow { attempt: output, stream: 1, session: 2, what };
    let ended = |end| note(StreamMessage::Ended { aggregator, nonce: 1, end });
    let cases = [
        (Message::Attempt(plain), "000102fb2c0104050000"),
        (
            Message::Attempt(full),
            "000102fb2c010405010506010b06010710010102000102000002080901030a0001000405000001000003010109",
        ),
        (Message::Cancel(9), "0109"),
        (Message::Recall(9), "0209"),
        (Message::Saved(9), "0309"),
        (Message::NoMore, "04"),
        (Message::Ended(1, Ending::Value), "050100"),
        (Message::Ended(1, Ending::Error), "050101"),
        (fault(Fault::Panicked("a".into())), "050102000161"),
        (fault(Fault::Undecodable("a".into())), "050102010161"),
        (fault(Fault::Unencodable("a".into())), "050102020161"),
        (fault(Fault::TooLarge { size: 9, limit: 8 }), "050102030908"),
        (fault(Fault::Policy { policy: "a".into(), problem: "b".into() }), "0501020401610162"),
        (Message::Ended(1, Ending::Unstarted), "050103"),
        (Message::Ended(1, Ending::Expired), "050104"),
        (Message::Ended(1, Ending::Stopped { entered: true }), "05010501"),
        (Message::Started(9), "0609"),
        (Message::Parked(9), "0709"),
        (Message::Progress(9, Progress::new(1, 2)), "08090102"),
        (Message::Checkpoint { ticket: 9, finished: 8, adds: true }, "09090801"),
        (Message::Credit { attempts: 1, others: 2, bytes: 3 }, "0a010203"),
        (Message::Draining, "0b"),
        (Message::Digest(0x0807_0605_0403_0201), "0cfd0102030405060708"),
        (Message::Peers(vec![(NodeId(7), "a".into())]), "0d01070161"),
        (Message::Goodbye, "0e"),
        (fault(Fault::Spill("a".into())), "050102050161"),
        (Message::Release(output), "0f07080009"),
        (
            Message::Fetch(
                1,
                Box::new(Segment { holder: NodeId(2), output, offset: 3, len: 4 }),
                -1,
            ),
            "10010207080009030401",
        ),
        (Message::Fetched(9), "1109"),
        (Message::Surplus, "12"),
        (Message::Steal { id: 1, slots: 2 }, "130102"),
        (Message::Stolen { id: 1, more: true }, "140101"),
        (Message::WantTree(9), "1509"),
        (Message::Tree(1, output), "160107080009"),
        (Message::ThiefLost(9, NodeId(7)), "170907"),
        (fault(Fault::KeptMoving(9)), "0501020609"),
        (note(StreamMessage::Attach { aggregator, nonce: 1 }), "180007080001"),
        (note(StreamMessage::Detach { aggregator, stream: 1 }), "180107080001"),
        (note(StreamMessage::Serving(output)), "180207080009"),
        (note(StreamMessage::Relay(flow(What::Want(3)))), "18030708000901020003"),
        (
            note(StreamMessage::Relay(flow(What::Records { first: 3, count: 4, weight: 5 }))),
            "180307080009010201030405",
        ),
        (note(StreamMessage::Relay(flow(What::Urge(3)))), "18030708000901020203"),
        (note(StreamMessage::Relay(flow(What::Grant(3)))), "18030708000901020303"),
        (
            note(StreamMessage::Located { attempt: output, nonce: 1, stream: 2, host: NodeId(3) }),
            "180407080009010203",
        ),
        (note(StreamMessage::Closing { aggregator, nonce: 1 }), "180507080001"),
        (ended(End::Closed), "18060708000100"),
        (ended(End::Sink), "18060708000101"),
        (ended(End::Failed("a".into())), "180607080001020161"),
        (ended(End::OwnerLost), "18060708000103"),
        (
            note(StreamMessage::Flow { flow: flow(What::Ack(3)), relayed: true }),
            "1807070800090102040301",
        ),
        (
            note(StreamMessage::Roster { attempt: output, live: vec![1], next: 2 }),
            "180807080009010102",
        ),
        (note(StreamMessage::Finish(output)), "180907080009"),
        (note(StreamMessage::HandOver(output)), "180a07080009"),
        (Message::Ask(9, Box::new(Question::Status)), "190900"),
        (
            Message::Ask(9, Box::new(Question::Tasks(Query { limit: 1, ..Query::default() }))),
            "190902010000000000000000",
        ),
        (Message::Ask(9, Box::new(Question::Drain(Duration::new(1, 2)))), "1909010102"),
        (Message::Answer(9), "1a09"),
        (Message::AskMembers, "1b"),
        (Message::Members { members: vec![(NodeId(7), None)], more: true }, "1c01070001"),
        (Message::Stalled(true), "1d01"),
        (
            Message::Announce(crate::wire::Announcement {
                ticket: 1,
                bytes: 2,
                priority: 3,
                depth: 4,
            }),
            "1e01020604",
        ),
        (Message::Clear(1), "1f01"),
        (Message::ThiefFailed(1, NodeId(2)), "200102"),
        (Message::Facts(vec![("a".into(), 2)]), "2101016102"),
        (Message::Store(wire::StoreNews::Ended), "2203"),
        (Message::Ended(1, Ending::Kept(9)), "05010609"),
        (Message::Lacking(1), "2301"),
        (Message::Demands(vec![("a".into(), 2)]), "2401016102"),
        (Message::Permit(wire::PermitMessage::Spent(1, 2)), "25070102"),
        (Message::Waits, "26"),
        (Message::Value(Box::new(wire::ValueMessage::Located(1, wire::Found::Inline))), "27010100"),
        (Message::Batch(wire::BatchHead { kind: 1, serial: 2, priority: -2 }), "28010203"),
        (Message::Values(9), "2909"),
    ];
    let kinds: BTreeSet<_> = cases.iter().map(|(_, golden)| &golden[..2]).collect();
    assert_eq!(kinds.len(), Message::COUNT, "a message has no golden bytes");
    for (message, golden) in cases {
        let bytes = wire::encoded(&message);
        assert_eq!(hex(&bytes), golden, "{message:?}");
        assert_eq!(wire::take(&bytes), Ok((message, &[][..])));
    }
}

#[test]
fn batches_keep_their_bytes() {
    let (mut payloads, mut values) = (crate::batch::Payloads::default(), Vec::new());
    [&b"ab"[..], b""].into_iter().for_each(|item| payloads.push(item));
    crate::batch::put_value(1, b"c", &mut values);
    assert_eq!([hex(payloads.cut(0..2).1), hex(&values)], ["020061620000", "01010063"]);
    assert_eq!(crate::batch::ticket_of(2), 0x8000_0000_0000_0002);
}

#[test]
fn frames_keep_their_bytes() {
    let hello = Signal::Hello { protocol: (1, 2), cluster: "c".into(), introduction: vec![9] };
    let signals = [
        (hello, "07000000a700010201630109"),
        (Signal::Refuse("a".into()), "03000000a7010161"),
        (
            Signal::Ask { protocol: (1, 2), cluster: "c".into(), question: vec![9] },
            "07000000a705010201630109",
        ),
        (Signal::Answer { piece: vec![9], more: true }, "04000000a706010901"),
        (Signal::Offer { number: 9 }, "02000000a70209"),
        (Signal::Choose { link: 8, turn: 9 }, "03000000a7030809"),
        (
            Signal::Heartbeat(Heartbeat { next: 1, ack: 2, stamp: 3, echo: Some(4) }),
            "06000000a7040102030104",
        ),
    ];
    for (signal, golden) in signals {
        let (mut bytes, mut deframer) = (Vec::new(), Deframer::default());
        wire::put_signal(&signal, &mut bytes);
        assert_eq!(hex(&bytes), golden, "{signal:?}");
        let frame = deframer.next(&mut &bytes[..]);
        assert!(matches!(frame, Ok(Some(Frame::Signal(read))) if read == signal));
    }
    let mut bytes = Vec::new();
    for lane in [Lane::Control, Lane::BulkStart, Lane::BulkPiece, Lane::BulkAbort] {
        wire::put_chunk(lane, &vec![0xee].into(), &mut bytes);
    }
    assert_eq!(hex(&bytes), "0100000001ee0100000002ee0100000003ee0100000004ee");
    assert_eq!(wire::PROTOCOL, (2, 2));
}

#[test]
fn an_introduction_and_keys_keep_their_bytes() {
    let profile = Profile {
        resources: [("gpu".into(), 2)].into(),
        name: "n".into(),
        is_named: true,
        address: Some("a".into()),
        site: "s".into(),
        rack: "r".into(),
        machine: "m".into(),
        labels: [("k".into(), "v".into())].into(),
        slots: 8,
        tasks: vec![("t".into(), 9)],
    };
    let introduction =
        Introduction::new(NodeId(7), Duration::new(1, 2), profile, &Settings::default());
    let golden = "070102016e0101016101730172016d01016b017601036770750208010174090500fc0000000400";
    assert_eq!(hex(&wire::encoded(&introduction)), golden);
    assert_eq!(hex(&Keys::from_iter(["a", "bc"]).0), "0100000061020000006263");
}

#[test]
fn an_answer_keeps_its_bytes() {
    let (task, second) = (TaskId::new(NodeId(7), 8), Duration::from_secs(1));
    let entry = Entry::new(task, "t", Standing::Running, "s".into());
    let entry = Entry { attempt: 2, priority: 3, age: second, worker: Some(NodeId(9)), ..entry };
    let peer = Peer { id: NodeId(9), name: "p".into(), address: None, silent: true, protocol: 1 };
    let answer = Answer {
        id: NodeId(7),
        profile: Profile::default(),
        uptime: second,
        draining: true,
        stats: vec![("c".into(), 4)],
        peers: vec![peer],
        slots_in_use: 5,
        units_in_use: vec![("g".into(), 1)],
        budgets: vec![Budget { name: "b".into(), used: 1, size: 2 }],
        detail: Detail { tasks: vec![entry], ..Detail::default() },
    };
    let golden = "070000000000000000000001000101016304010901700001010501016701010162010201070800070800\
        0000017400000206010000000109000001017300000000000000000000";
    assert_eq!(hex(&wire::encoded(&answer)), golden);
}

#[test]
fn keys_keep_their_homes() {
    struct ByHash;
    impl policy::MappingPolicy for ByHash {}

    let hashes = ["", "a", "tasklane"].map(|text| stable_hash(text.as_bytes()));
    assert_eq!(hashes, [0xf52a_15e9_a9b5_e89b, 0x02c0_bdbf_4814_20f8, 0x0496_8127_f4bd_b1fa]);
    let member = |name: &str| {
        Member::unlinked(Profile { name: name.into(), slots: 1, ..Profile::default() })
    };
    let (members, options) = (["a", "b", "c", "d"].map(member), Options::new(ByHash));
    let home = |key: u8| {
        crate::internals::locate(&options, &members[0], &members, &Keys::from_iter([[key]]))
            .unwrap()
    };
    assert_eq!(
        (0..24).map(|key| home(key).to_string()).collect::<String>(),
        "dcbabcdbddacbbcababdddba"
    );
}
