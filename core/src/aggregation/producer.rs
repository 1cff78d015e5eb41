//! This node's stream of records to each aggregator that it writes to.
//!
//! It asks for credit only for chunks that are ready, so an idle producer holds none of a host's
//! memory. That costs a round trip for each span, and one span is asked for while another is sent.

use super::way::Way;
use crate::bug::Bug;
use crate::census::census;
use crate::event::Mark;
use crate::ids::{AttemptId, LinkId, NodeId, TaskId};
use crate::io::Output;
use crate::link::Io;
use crate::payload::Payload;
use crate::streams::{StreamEvent, StreamInput};
use crate::time::Time;
use crate::wire::{Chunk, End, Flow, StreamMessage, What};
use std::collections::{BTreeMap, VecDeque};

struct Target {
    attempt: AttemptId,
    stream: u32,
    way: Way,
}

#[derive(Default)]
struct Stream {
    nonce: u64,
    /// The link to the owner, or else until when one is waited for.
    owner: Option<LinkId>,
    owner_deadline: Time,
    target: Option<Target>,
    session: u32,
    /// Those not wholly acknowledged, each with its first record.
    chunks: VecDeque<(u64, Chunk)>,
    /// How many of them this session has sent, and how many after those it has asked credit for.
    sent: usize,
    wanted: usize,
    span: u64,
    /// Counts of records: taken, ever sent, acknowledged, and waited for.
    end: u64,
    ever_sent: u64,
    acked: u64,
    urged: u64,
    sealed: bool,
}

impl Stream {
    fn send(&self, what: What, payload: Payload, io: &mut Io) {
        if let Some(Target { attempt, stream, way }) = self.target {
            way.send(Flow { attempt, stream, session: self.session, what }, payload, io.links);
        }
    }

    fn want(&mut self, io: &mut Io) {
        if self.wanted > 0 || self.target.is_none() {
            return;
        }
        let mut weight = 0;
        for (_, chunk) in self.chunks.range(self.sent..) {
            if self.wanted > 0 && weight + u64::from(chunk.weight) > self.span {
                break;
            }
            (weight, self.wanted) = (weight + u64::from(chunk.weight), self.wanted + 1);
        }
        if self.wanted > 0 {
            self.send(What::Want(weight), Payload::EMPTY, io);
        }
    }

    fn urge(&mut self, io: &mut Io) {
        if std::mem::replace(&mut self.urged, self.end) < self.end {
            self.send(What::Urge(self.end), Payload::EMPTY, io);
        }
    }

    /// Starts again from the first chunk that is not acknowledged.
    fn restart(&mut self, io: &mut Io) {
        if self.ever_sent > self.acked {
            io.fx.mark(Mark::RecordsResent);
        }
        if self.target.as_ref().is_some_and(|target| target.way.relayed) {
            io.fx.mark(Mark::RecordsRelayed);
        }
        (self.session, self.sent, self.wanted, self.span) = (self.session.wrapping_add(1), 0, 0, 0);
        self.want(io);
        if self.urged > self.acked {
            self.send(What::Urge(self.urged), Payload::EMPTY, io);
        }
    }

    fn acknowledge(&mut self, aggregator: TaskId, upto: u64, io: &mut Io) {
        if (self.acked + 1..=self.ever_sent).contains(&upto) {
            self.acked = upto;
            self.let_go(aggregator, true, io);
        }
    }

    /// Drops the chunks that are wholly acknowledged.
    fn let_go(&mut self, aggregator: TaskId, has_advanced: bool, io: &mut Io) {
        let upto = self.acked;
        // Those that credit is wanted for must still be sent, or that credit would stay set aside.
        let spare = if self.wanted == 0 { self.chunks.len() } else { self.sent };
        let is_done = |(first, chunk): &&(u64, Chunk)| first + u64::from(chunk.count) <= upto;
        let done = self.chunks.iter().take(spare).take_while(is_done).count();
        let freed = self.chunks.drain(..done).map(|(_, chunk)| chunk.weight as usize).sum();
        self.sent = self.sent.saturating_sub(done);
        if has_advanced || done > 0 {
            io.fx.push(Output::Stream(aggregator, Box::new(StreamEvent::Acked { upto, freed })));
        }
    }
}

#[derive(Default)]
pub(crate) struct Producer {
    streams: BTreeMap<TaskId, Stream>,
    nonces: u64,
    leaving: bool,
}

census!(Producer {
    empty: streams;
    lasting: nonces leaving;
});

fn link_to(node: NodeId, io: &Io) -> Option<LinkId> {
    if node == io.fx.me.id() { Some(LinkId::LOCAL) } else { io.links.reaching(node) }
}

impl Producer {
    pub fn len(&self) -> usize {
        self.streams.len()
    }

    pub fn take(&mut self, aggregator: TaskId, input: StreamInput, io: &mut Io) {
        match (input, self.streams.get_mut(&aggregator)) {
            (StreamInput::Attach, None) => {
                self.nonces += 1;
                let owner_deadline = io.fx.now + io.fx.settings.placement_timeout;
                self.streams.insert(
                    aggregator,
                    Stream { nonce: self.nonces, owner_deadline, ..Stream::default() },
                );
                self.look_for_owners(io);
            }
            (StreamInput::Records(chunk), Some(stream)) if chunk.count > 0 => {
                let first = stream.end;
                stream.end += u64::from(chunk.count);
                stream.chunks.push_back((first, chunk));
                stream.want(io);
                if self.leaving {
                    stream.urge(io);
                }
            }
            (StreamInput::Urge, Some(stream)) => stream.urge(io),
            (StreamInput::Sealed, Some(stream)) => {
                stream.sealed = true;
                stream.urge(io);
                self.detach_if_done(aggregator, io);
            }
            _ => {}
        }
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        let waiting = self.streams.values().filter(|stream| stream.owner.is_none());
        waiting.map(|stream| stream.owner_deadline).min().unwrap_or(Time::NEVER)
    }

    /// Attaches the streams that have waited for a link to their owner, or ends them.
    pub fn look_for_owners(&mut self, io: &mut Io) {
        for (&aggregator, stream) in self.streams.iter_mut().filter(|(_, it)| it.owner.is_none()) {
            stream.owner = link_to(aggregator.owner, io);
            if let Some(link) = stream.owner {
                StreamMessage::Attach { aggregator, nonce: stream.nonce }.tell(link, io.links);
            }
        }
        let now = io.fx.now;
        self.end_where(
            |_, it| it.owner.is_none() && it.owner_deadline <= now,
            End::OwnerLost,
            Payload::EMPTY,
            io,
        );
    }

    fn end_where(
        &mut self,
        test: impl Fn(TaskId, &Stream) -> bool,
        end: End,
        error: Payload,
        io: &mut Io,
    ) {
        for (aggregator, stream) in self.streams.extract_if(.., |id, stream| test(*id, stream)) {
            let event = StreamEvent::Ended {
                end: end.clone(),
                error: error.clone(),
                sent: stream.ever_sent,
            };
            io.fx.push(Output::Stream(aggregator, Box::new(event)));
        }
    }

    fn detach_if_done(&mut self, aggregator: TaskId, io: &mut Io) {
        let Some(it) = self.streams.get(&aggregator).filter(|it| it.sealed && it.acked == it.end)
        else {
            return;
        };
        if let Some((owner, target)) = it.owner.zip(it.target.as_ref()) {
            StreamMessage::Detach { aggregator, stream: target.stream }.tell(owner, io.links);
            self.end_where(|id, _| id == aggregator, End::Closed, Payload::EMPTY, io);
        }
    }

    /// The stream that a message from its owner is about.
    fn addressed(&mut self, link: LinkId, aggregator: TaskId, nonce: u64) -> Option<&mut Stream> {
        self.streams.get_mut(&aggregator).filter(|it| it.owner == Some(link) && it.nonce == nonce)
    }

    pub(super) fn on_located(
        &mut self,
        link: LinkId,
        (attempt, nonce): (AttemptId, u64),
        stream: u32,
        host: NodeId,
        io: &mut Io,
    ) {
        let Some(it) = self.addressed(link, attempt.task, nonce) else { return };
        let way = link_to(host, io)
            .map_or(Way { link, relayed: true }, |link| Way { link, relayed: false });
        if it.target.replace(Target { attempt, stream, way }).is_none() {
            io.fx.push(Output::Stream(attempt.task, Box::new(StreamEvent::Open)));
        } else if io.fx.planted(Bug::ResendSkipped) {
            it.wanted = 0;
            it.acknowledge(attempt.task, it.ever_sent, io);
        }
        it.restart(io);
        self.detach_if_done(attempt.task, io);
    }

    pub(super) fn on_closing(&mut self, link: LinkId, aggregator: TaskId, nonce: u64, io: &mut Io) {
        if self.addressed(link, aggregator, nonce).is_some() {
            io.fx.push(Output::Stream(aggregator, Box::new(StreamEvent::Closing)));
        }
    }

    pub(super) fn on_ended(
        &mut self,
        link: LinkId,
        (aggregator, nonce): (TaskId, u64),
        end: End,
        error: Payload,
        io: &mut Io,
    ) {
        if self.addressed(link, aggregator, nonce).is_some() {
            self.end_where(|id, _| id == aggregator, end, error, io);
        }
    }

    pub(super) fn on_flow(&mut self, flow: Flow, io: &mut Io) {
        let is_meant = |it: &&mut Stream| {
            it.target
                .as_ref()
                .is_some_and(|it| (it.attempt, it.stream) == (flow.attempt, flow.stream))
        };
        let Some(stream) = self.streams.get_mut(&flow.attempt.task).filter(is_meant) else {
            return;
        };
        match flow.what {
            What::Ack(upto) => stream.acknowledge(flow.attempt.task, upto, io),
            What::Grant(span) if flow.session == stream.session => {
                for (first, Chunk { count, weight, bytes }) in
                    stream.chunks.range(stream.sent..).take(stream.wanted)
                {
                    stream.send(
                        What::Records { first: *first, count: *count, weight: *weight },
                        bytes.clone(),
                        io,
                    );
                    stream.ever_sent = stream.ever_sent.max(first + u64::from(*count));
                }
                (stream.sent, stream.wanted, stream.span) = (stream.sent + stream.wanted, 0, span);
                stream.let_go(flow.attempt.task, false, io);
                stream.want(io);
            }
            _ => {}
        }
        self.detach_if_done(flow.attempt.task, io);
    }

    pub(super) fn down(&mut self, link: LinkId, io: &mut Io) {
        self.end_where(|_, stream| stream.owner == Some(link), End::OwnerLost, Payload::EMPTY, io);
        for stream in self.streams.values_mut() {
            if let Some((target, owner)) =
                stream.target.as_mut().filter(|it| it.way.link == link).zip(stream.owner)
            {
                target.way = Way { link: owner, relayed: true };
                stream.restart(io);
            }
        }
    }

    /// The node is leaving, and its records are not to wait for fuller batches.
    pub fn drain(&mut self, io: &mut Io) {
        self.leaving = true;
        self.streams.values_mut().for_each(|stream| stream.urge(io));
    }

    pub fn is_drained(&self) -> bool {
        self.streams.values().all(|stream| stream.acked == stream.end)
    }
}
