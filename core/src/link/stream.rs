//! One link's ordered, loss-free, duplicate-free stream of messages, whatever connections do.
//!
//! Small messages go whole on the control lane. One with a large payload waits on the bulk lane,
//! which has little enough unacknowledged that control messages never queue behind much of it.
//! Both lanes share one numbering. So a bulk message can either still be withdrawn, or will arrive
//! before any message sent from now on: a cancel never overtakes its attempt.
//!
//! The bulk lane goes by priority, and keeps the order of equals. A payload that is interrupted
//! goes on when the more urgent one has ended, so the receiver keeps a stack of them.

use crate::bug::Bug;
use crate::effects::Effects;
use crate::event::Mark;
use crate::payload::Payload;
use crate::time::Time;
use crate::wire::{self, Lane, MAX_CHUNK, Message, Ticket, Violation};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// Larger payloads take the bulk lane. No item of a batch does.
pub(crate) const MAX_INLINE: usize = crate::batch::MAX_ITEM;
/// How many payloads may be partly sent.
const MAX_BEGUN: usize = 4;
const MIN_WINDOW: usize = 4 << 10;
const FIRST_WINDOW: usize = 16 << 10;
const MAX_WINDOW: usize = 4 << 20;
/// Credit keeps an honest peer far below this much unacknowledged control data.
const MAX_CONTROL: usize = 64 << 20;

/// Names a message that its sender may want to withdraw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tag {
    Attempt(Ticket),
    Checkpoint(Ticket),
    /// Any value or error.
    Result,
    /// Any answer to a fetch.
    Fetched,
    /// Any answer to an operator.
    Answer,
}

struct Bulk {
    tag: Option<Tag>,
    /// The encoded message, until it is numbered.
    head: Option<Payload>,
    rest: Payload,
    /// The whole payload is in memory until its last piece has gone.
    len: usize,
    priority: i32,
}

struct Chunk {
    lane: Lane,
    data: Payload,
    at: Time,
}

/// The sending half.
#[derive(Default)]
pub(super) struct Sender {
    /// Control messages that are not numbered yet.
    open: Vec<u8>,
    bulk: VecDeque<Bulk>,
    /// How many of those are partly sent. The nearer to the front, the later one was begun.
    begun: usize,
    /// The attempts that their worker has yet to clear.
    withheld: BTreeMap<Ticket, Bulk>,
    result_bytes: usize,
    unacked: VecDeque<Chunk>,
    /// The number of the first of `unacked`.
    acked: u64,
    /// The number of the next chunk to write on the present connection.
    written: u64,
    control_bytes: usize,
    bulk_bytes: usize,
    window: usize,
    bulk_acked_at: Time,
}

impl Sender {
    pub fn send(&mut self, message: &Message, payload: Payload, priority: i32) {
        // A batch stands for many small messages, and a goodbye must not overtake the results before it.
        let is_large = payload.len() > MAX_INLINE
            && !matches!(message, Message::Batch(_) | Message::Values(_));
        if is_large || (*message == Message::Goodbye && !self.bulk.is_empty()) {
            let priority = if *message == Message::Goodbye { i32::MIN } else { priority };
            let tag = match message {
                Message::Attempt(attempt) => Some(Tag::Attempt(attempt.ticket)),
                Message::Checkpoint { ticket, .. } => Some(Tag::Checkpoint(*ticket)),
                Message::Ended(..) => Some(Tag::Result),
                Message::Fetched(_) => Some(Tag::Fetched),
                Message::Answer(_) => Some(Tag::Answer),
                _ => None,
            };
            let head = Some(wire::encoded(&(message, payload.len())).into());
            self.result_bytes += if tag == Some(Tag::Result) { payload.len() } else { 0 };
            return self.enqueue(Bulk { tag, head, len: payload.len(), rest: payload, priority });
        }
        let start = self.open.len();
        wire::put_entry(message, payload.len(), &mut self.open);
        self.open.extend_from_slice(&payload);
        if self.open.len() > MAX_CHUNK {
            self.seal(start);
        }
    }

    fn enqueue(&mut self, bulk: Bulk) {
        let after = self.bulk.iter().rposition(|other| other.priority >= bulk.priority);
        self.bulk.insert(after.map_or(0, |place| place + 1), bulk);
    }

    pub fn withhold(&mut self, ticket: Ticket) {
        let place = self.bulk.iter().rposition(|bulk| bulk.tag == Some(Tag::Attempt(ticket)));
        self.withheld
            .extend(place.and_then(|place| self.bulk.remove(place)).map(|it| (ticket, it)));
    }

    pub fn release(&mut self, ticket: Ticket) {
        self.withheld.remove(&ticket).into_iter().for_each(|bulk| self.enqueue(bulk));
    }

    pub fn result_bytes(&self) -> usize {
        self.result_bytes
    }

    pub fn has_result(&self, priority: i32) -> bool {
        self.bulk.iter().any(|bulk| bulk.tag == Some(Tag::Result) && bulk.priority >= priority)
    }

    /// Numbers the first `len` bytes of the open control messages.
    fn seal(&mut self, len: usize) {
        if len > 0 {
            self.number(Lane::Control, self.open[..len].into(), Time::ZERO);
            self.open.drain(..len);
        }
    }

    fn number(&mut self, lane: Lane, data: Payload, at: Time) {
        *self.bytes_of(lane) += data.len();
        self.unacked.push_back(Chunk { lane, data, at });
    }

    fn bytes_of(&mut self, lane: Lane) -> &mut usize {
        if lane == Lane::Control { &mut self.control_bytes } else { &mut self.bulk_bytes }
    }

    /// Makes sure that the message never arrives, or returns false if it is wholly sent.
    pub fn withdraw(&mut self, tag: Tag, now: Time) -> bool {
        if matches!(tag, Tag::Attempt(ticket) if self.withheld.remove(&ticket).is_some()) {
            return true;
        }
        let Some(place) = self.bulk.iter().position(|bulk| bulk.tag == Some(tag)) else {
            return false;
        };
        if self.bulk.remove(place).is_some_and(|bulk| bulk.head.is_none()) {
            let above = self.bulk.range(..place).filter(|bulk| bulk.head.is_none()).count();
            self.begun -= 1;
            self.number(Lane::BulkAbort, [above as u8][..].into(), now);
        }
        true
    }

    /// The attempts that the peer cannot have.
    pub fn unsent(&self) -> impl Iterator<Item = Ticket> {
        self.bulk.iter().chain(self.withheld.values()).filter_map(|bulk| match bulk.tag? {
            Tag::Attempt(ticket) => Some(ticket),
            Tag::Checkpoint(_) | Tag::Result | Tag::Fetched | Tag::Answer => None,
        })
    }

    /// How many messages with this tag are on their way, and not wholly sent.
    pub fn count(&self, tag: Tag) -> usize {
        self.bulk.iter().filter(|bulk| bulk.tag == Some(tag)).count()
    }

    /// A new connection carries the link: all that is unacknowledged goes again.
    pub fn rewind(&mut self, fx: &Effects) {
        if fx.planted(Bug::ResendLost) {
            for chunk in self.unacked.iter_mut().filter(|chunk| chunk.lane == Lane::Control) {
                self.control_bytes -= std::mem::take(&mut chunk.data).len();
            }
        }
        self.written = self.acked;
        self.window = FIRST_WINDOW;
    }

    /// Numbers what may be sent now. Returns the next number to write, and whether it exists yet.
    pub fn prepare(&mut self, heartbeat: Duration, fx: &mut Effects) -> (u64, bool) {
        let now = fx.now;
        self.seal(self.open.len());
        if self.bulk_bytes == 0 && now.since(self.bulk_acked_at) > heartbeat {
            // What the path could take a while ago says little about it now.
            self.window = self.window.min(FIRST_WINDOW);
        }
        while self.bulk_bytes < self.window
            && let Some(bulk) = self.bulk.front_mut()
        {
            if bulk.head.is_some() && self.begun == MAX_BEGUN {
                let latest = self.bulk.iter().position(|bulk| bulk.head.is_none());
                self.bulk.make_contiguous()[..=latest.expect("some are begun")].rotate_right(1);
                continue;
            }
            let (lane, data) = match bulk.head.take() {
                Some(head) => {
                    if self.begun > 0 {
                        fx.mark(Mark::PayloadPreempted);
                    }
                    self.begun += 1;
                    (Lane::BulkStart, head)
                }
                None => {
                    let len = bulk.rest.len();
                    let cut = (self.window / 4).min(MAX_CHUNK).min(len);
                    let piece = bulk.rest.slice(0..cut);
                    bulk.rest = bulk.rest.slice(cut..len);
                    (Lane::BulkPiece, piece)
                }
            };
            if bulk.rest.is_empty() {
                self.result_bytes -= if bulk.tag == Some(Tag::Result) { bulk.len } else { 0 };
                self.begun -= 1;
                self.bulk.pop_front();
            }
            self.number(lane, data, now);
        }
        (self.written, self.written < self.acked + self.unacked.len() as u64)
    }

    pub fn write(&mut self, out: &mut Vec<u8>) {
        let fresh = self.unacked.range((self.written - self.acked) as usize..);
        out.reserve(fresh.clone().map(|chunk| chunk.data.len() + 8).sum());
        fresh.for_each(|chunk| wire::put_chunk(chunk.lane, &chunk.data, out));
        self.written = self.acked + self.unacked.len() as u64;
    }

    /// The window grows while bulk is acknowledged within `prompt`, and shrinks while it is not.
    pub fn acknowledge(
        &mut self,
        ack: u64,
        prompt: Duration,
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        if ack.saturating_sub(self.acked) > self.unacked.len() as u64 {
            return Err("an acknowledgement of what was never sent");
        }
        while self.acked < ack
            && let Some(Chunk { lane, data, at }) = self.unacked.pop_front()
        {
            self.acked += 1;
            *self.bytes_of(lane) -= data.len();
            if lane == Lane::Control {
                continue;
            }
            self.bulk_acked_at = fx.now;
            if fx.now.since(at) <= prompt {
                self.window = (self.window + data.len()).min(MAX_WINDOW);
            } else {
                self.window = self.window.saturating_sub(data.len() / 2).max(MIN_WINDOW);
                fx.mark(Mark::BulkWindowCut);
            }
        }
        self.written = self.written.max(self.acked);
        if self.control_bytes > MAX_CONTROL { Err("it does not acknowledge") } else { Ok(()) }
    }

    pub fn has_bulk(&self) -> bool {
        !self.bulk.is_empty() || !self.withheld.is_empty()
    }

    /// Whether the peer has all that was ever sent.
    pub fn is_drained(&self) -> bool {
        self.open.is_empty() && self.bulk.is_empty() && self.unacked.is_empty()
    }
}

/// The receiving half.
#[derive(Default)]
pub(super) struct Receiver {
    /// How many chunks have arrived.
    pub received: u64,
    /// The payloads that have begun, each with its length. Pieces are for the last.
    assembly: Vec<(Message, usize, Vec<u8>)>,
}

impl Receiver {
    /// Takes the next chunk, and delivers the messages that it completes.
    pub fn accept(
        &mut self,
        lane: Lane,
        mut data: &[u8],
        max_payload: usize,
        mut deliver: impl FnMut(Message, Payload),
    ) -> Result<(), Violation> {
        self.received += 1;
        match lane {
            Lane::Control => {
                while !data.is_empty() {
                    let ((message, len), rest) = wire::take_entry(data)?;
                    let payload;
                    (payload, data) = rest.split_at_checked(len).ok_or("a truncated payload")?;
                    deliver(message, payload.into());
                }
            }
            Lane::BulkStart => {
                let ((message, len), rest) = wire::take::<(Message, usize)>(data)?;
                // An attempt holds a task and a checkpoint, each within the limit, and a list of
                // children. Chunks of records and of map outputs must pass any node.
                let limit = max_payload.max(crate::wire::MAX_RECORD).saturating_mul(2);
                if len > limit.saturating_add(crate::identity::MAX_FINISHED_BYTES) {
                    return Err("a payload above the limit");
                }
                if !rest.is_empty() || self.assembly.len() == MAX_BEGUN {
                    return Err("a misplaced start of a payload");
                }
                self.assembly.push((message, len, Vec::with_capacity(len.min(MAX_WINDOW))));
            }
            Lane::BulkPiece => match self.assembly.last_mut() {
                Some((_, len, bytes)) if bytes.len() + data.len() <= *len => {
                    bytes.extend_from_slice(data);
                }
                Some(_) | None => return Err("a stray piece of a payload"),
            },
            Lane::BulkAbort => {
                let &[above] = data else { return Err("a garbled end of a payload") };
                let place = self.assembly.len().checked_sub(usize::from(above) + 1);
                self.assembly.remove(place.ok_or("the end of a payload that has not begun")?);
            }
        }
        let whole = self.assembly.pop_if(|(_, len, bytes)| bytes.len() == *len);
        if let Some((message, _, bytes)) = whole {
            deliver(message, bytes.into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Pipe {
        sender: Sender,
        receiver: Receiver,
        arrived: Vec<Ticket>,
    }

    impl Pipe {
        /// Every byte of the payload is its ticket.
        fn send(&mut self, ticket: Ticket, priority: i32) {
            let message = Message::Checkpoint { ticket, finished: 0, adds: false };
            self.sender.send(&message, vec![ticket as u8; 100_000].into(), priority);
        }

        /// Carries one window, which is far less than a payload.
        fn carry(&mut self) {
            self.sender.window = MIN_WINDOW;
            self.sender.prepare(Duration::MAX, &mut Effects::for_test());
            for Chunk { lane, data, .. } in self.sender.unacked.drain(..) {
                let deliver = |message, payload: Payload| {
                    let Message::Checkpoint { ticket, .. } = message else { unreachable!() };
                    assert!(payload[..] == [ticket as u8; 100_000]);
                    self.arrived.push(ticket);
                };
                self.receiver.accept(lane, &data, 1 << 20, deliver).unwrap();
            }
            self.sender.bulk_bytes = 0;
        }

        fn finish(mut self) -> Vec<Ticket> {
            while self.sender.has_bulk() {
                self.carry();
            }
            assert!(self.receiver.assembly.is_empty());
            self.arrived
        }
    }

    fn interrupted(priorities: &[i32]) -> Pipe {
        let mut pipe = Pipe::default();
        for (ticket, priority) in (0..).zip(priorities) {
            pipe.send(ticket, *priority);
            pipe.carry();
        }
        pipe
    }

    #[test]
    fn an_urgent_payload_interrupts_others_and_equals_keep_their_order() {
        assert_eq!(interrupted(&[0, 0, 5, 5, 1]).finish(), [2, 3, 4, 0, 1]);
    }

    #[test]
    fn only_so_many_payloads_are_begun() {
        assert_eq!(interrupted(&[0, 1, 2, 3, 4, 5]).finish(), [3, 5, 4, 2, 1, 0]);
    }

    #[test]
    fn an_interrupted_payload_can_be_withdrawn() {
        let mut pipe = interrupted(&[0, 1, 2]);
        assert!(pipe.sender.withdraw(Tag::Checkpoint(1), Time::ZERO));
        assert_eq!(pipe.finish(), [2, 0]);
    }
}
