//! Links: at most one to each peer, each an ordered, loss-free stream that outlives connections.
//!
//! The machines above see only [`LinkEvent`]. A link that has ended is never resumed, and nothing more
//! is accepted from it.

mod expected;
mod handshake;
mod inquiries;
mod liveness;
mod redial;
mod session;
mod stream;
mod twins;

pub(crate) use expected::Expected;
pub(crate) use stream::{MAX_INLINE, Tag};

use crate::census::Census;
use crate::effects::Effects;
use crate::event::{DownReason, Mark};
use crate::ids::{ConnId, LinkId, NodeId};
use crate::io::Output;
use crate::member::Member;
use crate::payload::Payload;
use crate::time::Time;
use crate::wire::{Deframer, Frame, Lane, Message, Signal, StreamMessage, TLS, Ticket, Violation};
use handshake::Handshake;
use session::Link;
use slab::Slab;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// What the links tell the machines above.
pub(crate) enum LinkEvent {
    Up(LinkId, Member),
    Message(LinkId, Message, Payload),
    /// Whether the link is fit to take new attempts.
    Healthy(LinkId, bool),
    /// With the attempts that had not been wholly sent.
    Down(LinkId, Member, DownReason, Vec<Ticket>),
    /// This node answers at an address that was dialled.
    Answered(String, NodeId),
    /// No member answers at an address that was sought, for now.
    Unanswered(String),
    /// A node of another cluster has an address that was sought.
    Stranger(String),
}

/// What the machines above the links are lent.
pub(crate) struct Io<'a> {
    pub links: &'a mut Links,
    pub fx: &'a mut Effects,
}

/// A connection that belongs to a link.
struct Carrier {
    link: LinkId,
    /// The number of the next chunk on it, once a heartbeat has said.
    next: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Links {
    /// Under their ids' indices less one: the first is [`LinkId::LOCAL`]'s.
    links: Slab<Link>,
    by_peer: BTreeMap<NodeId, LinkId>,
    claims: twins::Claims,
    carriers: BTreeMap<ConnId, Carrier>,
    handshakes: BTreeMap<ConnId, Handshake>,
    deframers: BTreeMap<ConnId, Deframer>,
    /// The source of every id, link number and turn, so that each is higher than all before it.
    counter: u64,
    events: VecDeque<LinkEvent>,
    dirty: Vec<LinkId>,
    next_beat: Time,
    next_sweep: Time,
    /// The node has said goodbye, and opens no new link.
    closing: bool,
    /// The node has finished looking for its cluster.
    pub has_looked: bool,
    /// Recent complaints, so that a peer that keeps trying is logged once.
    complaints: VecDeque<(Time, String)>,
}

/// Links last, but none may keep a task or a result to send.
impl Census for Links {
    fn leftover(&self) -> Option<&'static str> {
        self.links.iter().any(|(_, link)| link.sender.has_bulk()).then_some("Sender::bulk")
    }
}

impl Links {
    fn fresh(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn get(&self, id: LinkId) -> Option<&Link> {
        self.links.get(id.index().checked_sub(1)?).filter(|link| link.id == id)
    }

    fn get_mut(&mut self, id: LinkId) -> Option<&mut Link> {
        self.links.get_mut(id.index().checked_sub(1)?).filter(|link| link.id == id)
    }

    /// The link, which will be flushed before the core goes idle.
    fn touch(&mut self, id: LinkId) -> Option<&mut Link> {
        let link = self.links.get_mut(id.index().checked_sub(1)?).filter(|link| link.id == id)?;
        if !std::mem::replace(&mut link.dirty, true) {
            self.dirty.push(id);
        }
        Some(link)
    }

    pub fn pop_event(&mut self) -> Option<LinkEvent> {
        self.events.pop_front()
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn tell(&mut self, link: LinkId, message: Message) {
        self.send(link, message, Payload::EMPTY);
    }

    #[inline]
    pub fn send(&mut self, id: LinkId, message: Message, payload: Payload) {
        self.send_at(0, id, message, payload);
    }

    /// A large payload goes before those of lower priorities. This does nothing on a link that has
    /// ended, whose `Down` the caller is yet to hear.
    pub fn send_at(&mut self, priority: i32, id: LinkId, message: Message, payload: Payload) {
        if id == LinkId::LOCAL {
            self.events.push_back(LinkEvent::Message(id, message, payload));
        } else if let Some(link) = self.touch(id).filter(|link| !link.said_goodbye) {
            link.sender.send(&message, payload, priority);
        }
    }

    /// Keeps back a large attempt that has just been given to `send_at`, until it is released.
    pub fn withhold(&mut self, id: LinkId, ticket: Ticket) {
        self.get_mut(id).into_iter().for_each(|link| link.sender.withhold(ticket));
    }

    pub fn release(&mut self, id: LinkId, ticket: Ticket) {
        self.touch(id).into_iter().for_each(|link| link.sender.release(ticket));
    }

    /// The bytes of the large results that are not wholly sent, on all links.
    pub fn unsent_results(&self) -> usize {
        self.links.iter().map(|(_, link)| link.sender.result_bytes()).sum()
    }

    /// Whether a result of at least this priority is among them on one link.
    pub fn has_unsent_result(&self, id: LinkId, priority: i32) -> bool {
        self.get(id).is_some_and(|link| link.sender.has_result(priority))
    }

    /// Makes sure that a message never arrives, or returns false if it is too late.
    pub fn withdraw(&mut self, id: LinkId, tag: Tag, now: Time) -> bool {
        self.touch(id).is_some_and(|link| link.sender.withdraw(tag, now))
    }

    /// The link to another node, if the machines above have heard of it or are about to.
    pub fn reaching(&self, peer: NodeId) -> Option<LinkId> {
        self.by_peer.get(&peer).copied().filter(|id| self.is_up(*id))
    }

    /// Never true of the node's link to itself.
    pub fn is_up(&self, id: LinkId) -> bool {
        self.get(id).is_some_and(|link| link.up)
    }

    pub fn is_healthy(&self, id: LinkId) -> bool {
        self.get(id).is_some_and(|link| !link.suspect)
    }

    pub fn unsent(&self, id: LinkId, tag: Tag) -> usize {
        self.get(id).map_or(0, |link| link.sender.count(tag))
    }

    /// Until when attempts that came over this link may start.
    pub fn lease(&self, id: LinkId) -> Time {
        if id == LinkId::LOCAL { Time::NEVER } else { self.get(id).map_or(Time::ZERO, Link::lease) }
    }

    pub fn round_trip(&self, id: LinkId) -> Duration {
        self.get(id).and_then(|link| link.round_trip).unwrap_or_default()
    }

    pub fn flush(&mut self, fx: &mut Effects) {
        while let Some(id) = self.dirty.pop() {
            if let Some(link) = self.get_mut(id) {
                link.flush(fx);
            }
        }
    }

    pub fn received(&mut self, conn: ConnId, mut bytes: &[u8], fx: &mut Effects) {
        let Some(mut deframer) = self.deframers.get_mut(&conn).map(std::mem::take) else { return };
        if let Some(carrier) = self.carriers.get(&conn).filter(|_| !bytes.is_empty()) {
            self.heard(carrier.link, fx);
        }
        // A frame may end its connection, which then has no deframer.
        while let Some(home) = self.deframers.get_mut(&conn) {
            let handled = match deframer.next(&mut bytes) {
                Ok(Some(frame)) if self.carriers.contains_key(&conn) => self.carry(conn, frame, fx),
                Ok(Some(frame)) => self.negotiate(conn, frame, fx),
                Ok(None) => return *home = deframer,
                Err(violation) => Err(violation),
            };
            let Err(what) = handled else { continue };
            match (what, self.carriers.get(&conn)) {
                // Ending only the connection would have the same frame resent for ever.
                (_, Some(carrier)) => {
                    self.end(carrier.link, DownReason::Violation(what), fx);
                }
                // An answer that is not TLS tells the other end what is wrong.
                (TLS, None) => self.refuse(conn, format!("it sent {TLS}"), fx),
                (_, None) => self.reject(conn, format!("it sent {what}"), fx),
            }
        }
    }

    /// Takes a frame of an established link.
    fn carry(&mut self, conn: ConnId, frame: Frame, fx: &mut Effects) -> Result<(), Violation> {
        let carrier = self.carriers.get_mut(&conn).expect("the caller found it");
        let id = carrier.link;
        let link = &mut self.links[id.index() - 1];
        match frame {
            Frame::Signal(Signal::Heartbeat(heartbeat)) => {
                link.on_heartbeat(heartbeat, fx)?;
                // Answering a connection's first heartbeat renews the peer's lease without delay.
                link.heartbeat_due |= carrier.next.replace(heartbeat.next).is_none();
                let is_contested = link.is_contested;
                self.heard(id, fx);
                self.confirm(id, fx);
                if is_contested {
                    self.review_claims(id, fx);
                }
            }
            Frame::Signal(_) => return Err("a handshake on an established link"),
            Frame::Chunk(lane, data) => {
                let next = carrier.next.as_mut().ok_or("data before a heartbeat")?;
                *next += 1;
                if *next <= link.receiver.received {
                    fx.mark(Mark::DuplicateChunkDropped);
                    return Ok(());
                }
                let (events, mut goodbye) = (&mut self.events, false);
                link.receiver.accept(lane, data, fx.settings.max_payload, |message, payload| {
                    goodbye |= matches!(message, Message::Goodbye);
                    if !goodbye {
                        events.push_back(LinkEvent::Message(id, message, payload));
                    }
                })?;
                link.note_unacked(data.len(), goodbye || lane != Lane::Control);
                if goodbye {
                    // The acknowledgement lets the leaver go at once.
                    link.flush(fx);
                    self.end(id, DownReason::Goodbye, fx);
                }
            }
        }
        match self.get(id) {
            Some(link) if link.said_goodbye && link.sender.is_drained() => {
                self.end(id, DownReason::Leaving, fx);
            }
            Some(link) if link.heartbeat_due || link.sender.has_bulk() => drop(self.touch(id)),
            Some(_) | None => {}
        }
        Ok(())
    }

    /// Ends a link on which a machine above got a message that makes no sense.
    pub fn close_on_violation(&mut self, id: LinkId, what: Violation, fx: &mut Effects) {
        if self.get(id).is_some() {
            self.end(id, DownReason::Violation(what), fx);
        }
    }

    fn end(&mut self, id: LinkId, reason: DownReason, fx: &mut Effects) {
        self.call_off_redials(id, fx);
        let link = self.links.remove(id.index() - 1);
        self.by_peer.remove(&link.peer.id());
        self.release_claims(id, &link.peer);
        for conn in link.conn.into_iter().chain(link.retired) {
            self.close(conn, fx);
        }
        if reason != DownReason::EndedByPeer {
            self.retract_offers(link.peer.id(), fx);
        }
        if link.up {
            let unsent = link.sender.unsent().collect();
            self.events.push_back(LinkEvent::Down(id, link.peer, reason, unsent));
        }
    }

    fn close(&mut self, conn: ConnId, fx: &mut Effects) {
        self.forget(conn);
        fx.push(Output::Close(conn));
    }

    fn forget(&mut self, conn: ConnId) {
        self.carriers.remove(&conn);
        self.handshakes.remove(&conn);
        self.deframers.remove(&conn);
    }

    fn ids(&self) -> Vec<LinkId> {
        self.links.iter().map(|(_, link)| link.id).collect()
    }

    /// Says goodbye on every link. Each ends when the peer has acknowledged all that came before.
    pub fn say_goodbye(&mut self) {
        self.closing = true;
        for id in self.ids() {
            self.tell(id, Message::Goodbye);
            self.links[id.index() - 1].said_goodbye = true;
        }
    }

    /// Ends every link and closes every connection.
    pub fn shut(&mut self, fx: &mut Effects) {
        for id in self.ids() {
            self.end(id, DownReason::Leaving, fx);
        }
        while let Some((&conn, _)) = self.handshakes.first_key_value() {
            self.close(conn, fx);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    pub fn validate(&self) {
        assert_eq!(self.by_peer.len(), self.links.len(), "one link for each peer");
        let conns: usize =
            self.links.iter().map(|(_, link)| link.conn.iter().count() + link.retired.len()).sum();
        assert_eq!(self.carriers.len(), conns, "each carrier belongs to a link");
        assert_eq!(self.deframers.len(), conns + self.handshakes.len(), "one deframer for each");
        if !self.handshakes.is_empty() {
            self.validate_redials();
        }
    }
}

impl StreamMessage {
    pub(crate) fn send(self, link: LinkId, payload: Payload, links: &mut Links) {
        links.send(link, Message::Aggregation(Box::new(self)), payload);
    }

    pub(crate) fn tell(self, link: LinkId, links: &mut Links) {
        self.send(link, Payload::EMPTY, links);
    }
}

#[cfg(test)]
mod tests;
