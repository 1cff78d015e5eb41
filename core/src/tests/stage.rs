//! A whole core among peers that say what the test tells them to, and slots that do the same.
//!
//! The links are real, and carry everything at once.

use super::arbitrary::KIND;
use super::net::{Bare, End, anyone, profile};
use crate::event::{Event, Mark};
use crate::ids::{ConnId, RunId, TaskKey};
use crate::io::{Input, Output, Report};
use crate::link::LinkEvent;
use crate::member::{Member, Profile};
use crate::node::{Config, Core};
use crate::operator::{Answer, Detail, Question};
use crate::outcome::{Cause, Resolution};
use crate::payload::Payload;
use crate::policy::{MappingPolicy, QueuePolicy, StealPolicy, Theft, Turn, Victims, Waiting};
use crate::settings::Settings;
use crate::task::{Options, Submission};
use crate::time::Time;
use crate::wire::{self, Attempt, Message};
use crate::worker::{Pull, ReadyList};
use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

/// A place in [`Stage::peers`].
pub type PeerId = usize;

pub struct Peer {
    pub bare: Bare,
    /// The core's id for their connection, and the peer's, while it is open.
    conns: Option<(ConnId, ConnId)>,
    heard: Vec<(Message, Payload)>,
    /// While it is set, what the core writes waits in `unread`.
    pub is_deaf: bool,
    unread: Vec<u8>,
}

pub struct Stage {
    pub core: Core,
    pub now: Time,
    pub peers: Vec<Peer>,
    /// Those that are for neither the network nor the ready list.
    pub outputs: Vec<Output>,
    pub ready: ReadyList,
}

/// By priority, then depth, then age.
#[derive(Default)]
struct Urgent(Vec<Waiting>);

fn urgency(it: &Waiting) -> impl Ord + use<> {
    (it.priority, it.depth, Reverse(it.run))
}

impl QueuePolicy for Urgent {
    fn push(&mut self, attempt: Waiting) {
        self.0.push(attempt);
        self.0.sort_by_key(urgency);
    }

    fn pop(&mut self, _: &mut Turn<'_>) -> Option<Waiting> {
        self.0.pop()
    }

    fn remove(&mut self, attempt: &Waiting) {
        self.0.retain(|other| other != attempt);
    }
}

/// Gives a thief all that it can take, and steals nothing.
pub struct Generous;

impl StealPolicy for Generous {
    fn choose(&mut self, _: &mut Victims<'_>) -> Option<Member> {
        None
    }

    fn give(&mut self, cx: &mut Theft<'_>) -> usize {
        cx.waiting()
    }
}

struct AsSuggested;

impl MappingPolicy for AsSuggested {}

pub fn options() -> Options {
    Options::new(AsSuggested)
}

pub fn task(options: Options) -> Submission {
    Submission::new(&KIND, Payload::EMPTY, Arc::new(options))
}

pub fn config(slots: u32) -> Config {
    let mut config = Config::new(Profile { slots, ..profile(0) }, Box::<Urgent>::default(), 7);
    (config.kinds, config.record) = (vec![&KIND], true);
    config
}

pub fn heartbeat() -> Duration {
    Settings::default().heartbeat()
}

impl Stage {
    pub fn new(slots: u32) -> Self {
        Self::with(slots, |_| {})
    }

    pub fn with(slots: u32, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = config(slots);
        change(&mut config);
        let core = Core::new(config, Time::ZERO).expect("the settings work");
        let (now, peers, outputs, ready) = Default::default();
        let mut stage = Self { core, now, peers, outputs, ready };
        stage.input(Input::DeadlineReached);
        stage
    }

    /// Links a peer that only dials, runs the core's kinds of task, and gives no credit yet.
    pub fn join(&mut self, name: &str, slots: u32) -> PeerId {
        self.join_as(Profile { name: name.into(), slots, ..Profile::default() })
    }

    pub fn join_as(&mut self, mut profile: Profile) -> PeerId {
        let name = profile.name.clone();
        profile.tasks = self.core.me().introduction().profile.tasks.clone();
        let mut bare = Bare::new(1 + self.peers.len() as u64, profile);
        bare.handle(self.now, Input::DeadlineReached);
        bare.links.seek("left", anyone(), &mut bare.fx);
        let Some(Output::Dial(theirs, _)) = bare.poll() else { panic!("it does not dial") };
        bare.handle(self.now, Input::Connected(theirs));
        let conns = Some((self.core.accept(self.now, name), theirs));
        let (heard, is_deaf, unread) = Default::default();
        self.peers.push(Peer { bare, conns, heard, is_deaf, unread });
        self.settle();
        self.peers.len() - 1
    }

    /// Links a peer that gives this much credit.
    pub fn worker(&mut self, name: &str, slots: u32, credit: u32) -> PeerId {
        let peer = self.join(name, slots);
        self.credit(peer, credit);
        peer
    }

    pub fn credit(&mut self, peer: PeerId, attempts: u32) {
        self.say(peer, Message::Credit { attempts, others: 0, bytes: u32::MAX });
    }

    pub fn say(&mut self, peer: PeerId, message: Message) {
        self.say_with(peer, message, Payload::EMPTY);
    }

    pub fn say_with(&mut self, peer: PeerId, message: Message, payload: Payload) {
        self.peers[peer].bare.send(message, payload);
        self.settle();
    }

    /// What a peer has been told since it was last asked.
    pub fn heard(&mut self, peer: PeerId) -> Vec<Message> {
        self.heard_with_payloads(peer).into_iter().map(|(message, _)| message).collect()
    }

    pub fn heard_with_payloads(&mut self, peer: PeerId) -> Vec<(Message, Payload)> {
        std::mem::take(&mut self.peers[peer].heard)
    }

    /// The attempts among that.
    pub fn sent(&mut self, peer: PeerId) -> Vec<Attempt> {
        let attempt = |it| if let Message::Attempt(attempt) = it { Some(attempt) } else { None };
        self.heard(peer).into_iter().filter_map(attempt).collect()
    }

    /// The answer to an operator who asks through a peer.
    pub fn ask(&mut self, peer: PeerId, question: Question) -> Detail {
        self.say(peer, Message::Ask(0, Box::new(question)));
        let (_, answer) = self.peers[peer].heard.pop().expect("it answers");
        let (Answer { detail, .. }, _) = wire::take(&answer).expect("it is an answer");
        detail
    }

    pub fn has_marked(&self, mark: Mark) -> bool {
        self.outputs.iter().any(|output| matches!(output, Output::Event(event) if matches!(**event, Event::Mark(it) if it == mark)))
    }

    pub fn is_linked(&self, peer: PeerId) -> bool {
        self.core.peers().any(|it| *it == self.peers[peer].bare.fx.me)
    }

    pub fn submit(&mut self, submission: Submission) -> TaskKey {
        let task = self.core.submit(self.now, submission);
        self.settle();
        task
    }

    pub fn outcome(&self, task: TaskKey) -> Option<&Resolution> {
        self.outputs.iter().find_map(|output| match output {
            Output::Resolved(key, outcome) if *key == task => Some(outcome),
            _ => None,
        })
    }

    /// Why a task has failed, if it has.
    pub fn cause(&self, task: TaskKey) -> Option<&Cause> {
        self.outcome(task)?.result.as_ref().err().map(|failed| &failed.cause)
    }

    pub fn input(&mut self, input: Input<'_>) {
        self.core.handle(self.now, input);
        self.settle();
    }

    pub fn report(&mut self, run: RunId, report: Report) {
        self.input(Input::Run(run, report));
    }

    /// Starts the attempt that heads the ready list.
    pub fn start(&mut self) -> RunId {
        let Pull::Start(ready) = self.ready.pull(self.now) else { panic!("nothing is ready") };
        self.report(ready.run, Report::Entered);
        ready.run
    }

    /// Lets time pass, and wakes the core and its peers when they have asked for it.
    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            let peers = self.peers.iter().map(|peer| peer.bare.links.next_deadline());
            let next = peers.fold(self.core.next_deadline(), Time::min);
            self.now = next.max(self.now + Duration::from_millis(1)).min(end);
            self.peers.iter_mut().for_each(|it| it.bare.handle(self.now, Input::DeadlineReached));
            if self.core.next_deadline() <= self.now {
                self.core.handle(self.now, Input::DeadlineReached);
            }
            self.settle();
        }
    }

    /// Goes on until nobody has anything more to say.
    pub fn settle(&mut self) {
        for _ in 0..10_000 {
            while let Some(output) = self.core.poll() {
                self.carry_out(output);
            }
            self.core.validate();
            if (0..self.peers.len()).filter(|peer| self.exchange(*peer)).count() == 0 {
                return;
            }
        }
        panic!("they never stop talking");
    }

    fn carry_out(&mut self, output: Output) {
        let mut peers = self.peers.iter_mut();
        let mut at = |conn| peers.find(|it| it.conns.is_some_and(|(ours, _)| ours == conn));
        match output {
            Output::Transmit(conn, bytes) => _ = at(conn).map(|peer| peer.unread.extend(bytes)),
            Output::Close(conn) => _ = at(conn).map(|peer| peer.conns = None),
            Output::Offer(ready) => self.ready.offer(ready),
            Output::TakeBack(run) => {
                let report =
                    if self.ready.take_back(run) { Report::Returned } else { Report::Kept };
                self.core.report(self.now, run, report);
            }
            other => self.outputs.push(other),
        }
    }

    /// Lets a peer read and write. Returns whether the core was given anything.
    fn exchange(&mut self, peer: PeerId) -> bool {
        let Peer { bare, conns, heard, is_deaf, unread } = &mut self.peers[peer];
        let Some((ours, theirs)) = *conns else { return false };
        if !*is_deaf {
            bare.handle(self.now, Input::Received(theirs, &std::mem::take(unread)));
        }
        let mut has_written = false;
        while let Some(output) = bare.poll() {
            if let Output::Transmit(_, bytes) = output {
                self.core.handle(self.now, Input::Received(ours, &bytes));
                has_written = true;
            }
        }
        heard.extend(bare.events.drain(..).filter_map(|event| match event {
            LinkEvent::Message(_, message, payload) => Some((message, payload)),
            _ => None,
        }));
        has_written
    }
}
