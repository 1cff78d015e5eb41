//! How a connection comes to carry a link.
//!
//! After the hellos, the higher id *offers* the connection with its link number, and the lower id
//! *chooses* it with its own. A side that ends a link uses a higher number from then on. So equal
//! numbers resume, a higher one tells the other side that the link is over, and a lower one is an
//! overtaken handshake. As only one side chooses, simultaneous dials kill nothing.

use super::expected::{Answerer, Expected};
use super::session::{Link, Numbers};
use super::{Carrier, LinkEvent, Links};
use crate::bug::Bug;
use crate::effects::Effects;
use crate::event::{DownReason, Event, Mark};
use crate::ids::{ConnId, LinkId, NodeId};
use crate::io::Output;
use crate::member::{Condition, Introduction, Member};
use crate::time::Time;
use crate::wire::{self, Deframer, Frame, PROTOCOL, Signal, Violation};
use std::time::Duration;

/// Past this many accepted connections that have yet to finish a handshake, the oldest is closed.
const MAX_INBOUND: usize = 256;
const MAX_RETIRED: usize = 8;
/// No more than this many are logged within their life, so that a stranger cannot fill the log.
const MAX_COMPLAINTS: usize = 256;
const COMPLAINT_LIFE: Duration = Duration::from_secs(600);

pub(super) struct Handshake {
    pub address: String,
    pub origin: Origin,
    /// Who may be at the other end, if it was dialled.
    expected: Option<Expected>,
    pub deadline: Time,
    /// When it connected, if it was dialled. A redial's head start counts from then.
    pub connected_at: Option<Time>,
    pub step: Step,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Accepted,
    /// Dialled to see who is there.
    Sought,
    /// Dialled to reach this link's peer again.
    Redialled(LinkId),
}

pub(super) enum Step {
    Dialling,
    AwaitingHello,
    AwaitingOffer(Member),
    AwaitingChoice(Member, u64),
    /// It is an operator's, and waits for an answer over this link unless it has had it.
    Asking(Option<LinkId>),
}

pub(super) fn signal(conn: ConnId, signal: &Signal, fx: &mut Effects) {
    let mut out = Vec::new();
    wire::put_signal(signal, &mut out);
    fx.push(Output::Transmit(conn, out));
}

/// A peer's words, fit for a log.
fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(512)])
}

impl Links {
    fn say_hello(&self, conn: ConnId, fx: &mut Effects) {
        let is_alone = self.has_looked && self.links.is_empty();
        let condition = Condition { uptime: fx.now.since(fx.began), is_alone };
        let cluster = fx.settings.cluster.clone();
        let introduction = wire::encoded(&(fx.me.introduction(), condition));
        signal(conn, &Signal::Hello { protocol: PROTOCOL, cluster, introduction }, fx);
    }

    fn open(
        &mut self,
        address: String,
        origin: Origin,
        expected: Option<Expected>,
        step: Step,
        fx: &Effects,
    ) -> ConnId {
        let conn = ConnId(self.fresh());
        let deadline = fx.now + fx.settings.failure_timeout;
        let shake = Handshake { address, origin, expected, deadline, connected_at: None, step };
        self.handshakes.insert(conn, shake);
        self.deframers.insert(conn, Deframer::default());
        conn
    }

    pub(super) fn dial_for(
        &mut self,
        origin: Origin,
        address: &str,
        expected: Expected,
        fx: &mut Effects,
    ) -> ConnId {
        let conn = self.open(address.into(), origin, Some(expected), Step::Dialling, fx);
        fx.push(Output::Dial(conn, address.into()));
        conn
    }

    /// Dials an address to see who is there.
    pub fn seek(&mut self, address: &str, expected: Expected, fx: &mut Effects) {
        self.dial_for(Origin::Sought, address, expected, fx);
    }

    /// A new node is known to be at an address. A dial that has hung there since before it came
    /// would keep the next one waiting, so it is closed.
    pub fn expect_at(&mut self, address: &str, node: NodeId, fx: &mut Effects) {
        let is_meant = |it: &Handshake| it.origin == Origin::Sought && it.address == address;
        let Some((&conn, shake)) = self.handshakes.iter_mut().find(|(_, it)| is_meant(it)) else {
            return;
        };
        // A node that was stopped may have let it connect, and then have lost power.
        let may_be_stale = shake.expected.as_ref().is_some_and(|it| it.latest().is_some())
            || shake.connected_at.is_some_and(|at| fx.now.since(at) >= fx.settings.heartbeat());
        if matches!((&shake.step, may_be_stale), (Step::Dialling, _) | (Step::AwaitingHello, true))
        {
            self.close(conn, fx);
        } else if let Some(expected) = &mut shake.expected {
            expected.add(node);
        }
    }

    /// A dial has ended in a way that trying again at once would not change.
    pub(super) fn note_unanswered(&mut self, conn: ConnId) {
        let sought = self.handshakes.get(&conn).filter(|shake| shake.origin == Origin::Sought);
        self.events.extend(sought.map(|shake| LinkEvent::Unanswered(shake.address.clone())));
    }

    /// The addresses that are being sought.
    pub fn sought(&self) -> impl Iterator<Item = &str> {
        let sought = self.handshakes.values().filter(|shake| shake.origin == Origin::Sought);
        sought.map(|shake| shake.address.as_str())
    }

    pub fn accept(&mut self, from: String, fx: &mut Effects) -> ConnId {
        let mut inbound = self.handshakes.iter().filter(|(_, it)| it.origin == Origin::Accepted);
        if let Some((&oldest, _)) = inbound.next()
            && inbound.count() + 1 >= MAX_INBOUND
        {
            self.close(oldest, fx);
        }
        self.open(from, Origin::Accepted, None, Step::AwaitingHello, fx)
    }

    pub fn connected(&mut self, conn: ConnId, fx: &mut Effects) {
        let shake = self.handshakes.get_mut(&conn).filter(|it| matches!(it.step, Step::Dialling));
        let Some(shake) = shake else { return };
        (shake.step, shake.connected_at) = (Step::AwaitingHello, Some(fx.now));
        let origin = shake.origin;
        self.say_hello(conn, fx);
        if let Origin::Redialled(id) = origin {
            self.call_off_redials(id, fx);
        }
    }

    pub(super) fn negotiate(
        &mut self,
        conn: ConnId,
        frame: Frame,
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        let Frame::Signal(received) = frame else { return Err("data before a handshake") };
        match (&self.handshakes[&conn].step, received) {
            (_, Signal::Refuse(why)) => {
                self.reject(conn, format!("it refused this node: {}", quoted(&why)), fx);
            }
            (Step::AwaitingHello, Signal::Hello { protocol, cluster, introduction }) => {
                match vet(protocol, &cluster, &introduction, fx) {
                    Ok((peer, condition)) => self.on_hello(conn, peer, condition, fx),
                    Err(problem) => self.refuse(conn, problem, fx),
                }
            }
            (Step::AwaitingHello, Signal::Ask { protocol, cluster, question }) => {
                match agree(protocol, &cluster, fx) {
                    Ok(_) => self.on_ask(conn, &question, fx)?,
                    Err(problem) => self.refuse(conn, problem, fx),
                }
            }
            (Step::AwaitingOffer(peer), Signal::Offer { number }) => {
                self.on_offer(conn, peer.clone(), number, fx);
            }
            (Step::AwaitingChoice(peer, offer), Signal::Choose { link, turn }) => {
                self.on_choice(conn, peer.clone(), Numbers { offer: *offer, link, turn }, fx);
            }
            _ => return Err("a handshake out of order"),
        }
        Ok(())
    }

    fn link_to(&self, peer: &Member) -> Option<&Link> {
        self.get(*self.by_peer.get(&peer.id())?)
    }

    /// Ends a link whose peer is gone, as another of its name has answered a redial.
    fn end_if_replaced(
        &mut self,
        id: LinkId,
        answerer: &Member,
        uptime: Duration,
        fx: &mut Effects,
    ) {
        let Some(link) = self.get(id) else { return };
        // The dial began after the link's peer had, so whoever answers came later. But a peer that
        // is still heard from, or has been since the answerer started, is that one's twin.
        let is_replaced = link.peer != *answerer && link.peer.name() == answerer.name();
        let has_met = link.echo.is_some_and(|echo| fx.now.since(echo) < uptime);
        let lives = link.shares_address || has_met || !link.is_suspect(fx.now);
        if is_replaced && (!lives || fx.planted(Bug::TwinTakenForRestart)) {
            fx.mark(Mark::PeerRestarted);
            self.end(id, DownReason::Restarted, fx);
        }
    }

    /// Drops a connection that was dialled, unless a member has answered. Returns whether one has.
    fn admit(&mut self, conn: ConnId, peer: &Member, is_alone: bool, fx: &mut Effects) -> bool {
        let Handshake { origin, address, expected, .. } = &self.handshakes[&conn];
        let Some(expected) = expected else { return true };
        let is_known = *peer == fx.me || self.link_to(peer).is_some();
        match expected.judge(peer, is_alone) {
            Answerer::Member => return true,
            _ if is_known || fx.planted(Bug::StrangerLinked) => return true,
            Answerer::Doubtful => {
                self.note_unanswered(conn);
                self.close(conn, fx);
            }
            Answerer::Stranger => {
                fx.mark(Mark::StrangerMet);
                let events =
                    (*origin == Origin::Sought).then(|| LinkEvent::Stranger(address.clone()));
                self.events.extend(events);
                let problem = format!(
                    "the address is no longer a member's, but that of {}; it is not in `peers`, so \
                     no link is made",
                    quoted(peer.name())
                );
                self.reject(conn, problem, fx);
            }
        }
        false
    }

    fn on_hello(&mut self, conn: ConnId, peer: Member, condition: Condition, fx: &mut Effects) {
        let origin = self.handshakes[&conn].origin;
        if let Origin::Redialled(id) = origin {
            self.end_if_replaced(id, &peer, condition.uptime, fx);
        }
        if !self.admit(conn, &peer, condition.is_alone, fx) {
            return;
        }
        match origin {
            Origin::Accepted => self.say_hello(conn, fx),
            Origin::Sought => {
                let address = self.handshakes[&conn].address.clone();
                self.events.push_back(LinkEvent::Answered(address, peer.id()));
            }
            Origin::Redialled(_) => {}
        }
        let link = self.link_to(&peer);
        let needless = origin != Origin::Accepted && link.is_some_and(|it| !it.is_suspect(fx.now));
        if peer == fx.me || needless || (self.closing && link.is_none()) {
            return self.close(conn, fx);
        }
        let step = if fx.me.id() < peer.id() {
            Step::AwaitingOffer(peer)
        } else {
            // Offers that are open at once must agree, or the second would end the first's link.
            let number = link.map(|link| link.numbers.offer);
            let number = number.or_else(|| self.offers(peer.id()).next().map(|(_, number)| number));
            let number = number.unwrap_or_else(|| self.fresh());
            signal(conn, &Signal::Offer { number }, fx);
            Step::AwaitingChoice(peer, number)
        };
        self.handshakes.get_mut(&conn).expect("ending a link closes only offers").step = step;
    }

    fn offers(&self, to: NodeId) -> impl Iterator<Item = (ConnId, u64)> {
        self.handshakes.iter().filter_map(move |(conn, shake)| match &shake.step {
            Step::AwaitingChoice(peer, number) if peer.id() == to => Some((*conn, *number)),
            _ => None,
        })
    }

    /// We have ended the link, so the number in our open offers is out of date.
    pub(super) fn retract_offers(&mut self, to: NodeId, fx: &mut Effects) {
        for (conn, _) in self.offers(to).collect::<Vec<_>>() {
            self.close(conn, fx);
        }
    }

    fn on_offer(&mut self, conn: ConnId, peer: Member, offer: u64, fx: &mut Effects) {
        let known = self.link_to(&peer).map(|link| link.numbers);
        if known.is_some_and(|known| offer < known.offer) {
            fx.mark(Mark::StaleHandshake);
            return self.close(conn, fx);
        }
        let turn = self.fresh();
        let link = known.filter(|known| known.offer == offer).map_or(turn, |known| known.link);
        self.adopt(conn, peer, Numbers { offer, link, turn }, fx);
    }

    fn on_choice(&mut self, conn: ConnId, peer: Member, numbers: Numbers, fx: &mut Effects) {
        if self.link_to(&peer).is_some_and(|link| numbers.turn <= link.numbers.turn) {
            fx.mark(Mark::StaleHandshake);
            return self.close(conn, fx);
        }
        self.adopt(conn, peer, numbers, fx);
    }

    /// Makes `conn` carry the link that `numbers` name, be it the present one or its successor.
    fn adopt(&mut self, conn: ConnId, peer: Member, numbers: Numbers, fx: &mut Effects) {
        if let Some(old) = self.link_to(&peer).filter(|old| old.numbers.link != numbers.link) {
            fx.mark(Mark::LinkEndedByPeer);
            self.end(old.id, DownReason::EndedByPeer, fx);
        }
        let id = match self.by_peer.get(&peer.id()) {
            Some(id) => {
                fx.mark(Mark::LinkResumed);
                *id
            }
            None if self.closing => return self.close(conn, fx),
            None => {
                let id = LinkId::new(self.links.vacant_key() + 1, self.fresh());
                let link = Link::new(id, peer.clone(), numbers, fx);
                self.next_beat = self.next_beat.min(fx.now + link.heartbeat);
                self.next_sweep = self.next_sweep.min(self.next_beat);
                self.links.insert(link);
                self.by_peer.insert(peer.id(), id);
                id
            }
        };
        let chooser = fx.me.id() < peer.id();
        if chooser {
            signal(conn, &Signal::Choose { link: numbers.link, turn: numbers.turn }, fx);
        }
        self.handshakes.remove(&conn);
        self.carriers.insert(conn, Carrier { link: id, next: None });
        let link = self.touch(id).expect("found or made above");
        (link.numbers, link.adopted_at) = (numbers, fx.now);
        link.heartbeat_due = true;
        link.sender.rewind(fx);
        link.retired.extend(link.conn.replace(conn));
        // If the chooser closed the old connection, the peer might see that before the choice,
        // dial again, and so on for ever.
        if link.retired.len() > if chooser { MAX_RETIRED } else { 0 } {
            let oldest = link.retired.remove(0);
            self.close(oldest, fx);
        }
    }

    /// As `reject`, and tells the other end why.
    pub(super) fn refuse(&mut self, conn: ConnId, problem: String, fx: &mut Effects) {
        signal(conn, &Signal::Refuse(problem.clone()), fx);
        self.reject(conn, problem, fx);
    }

    /// Drops a connection that carries no link, and says why unless that was said lately.
    pub(super) fn reject(&mut self, conn: ConnId, problem: String, fx: &mut Effects) {
        self.note_unanswered(conn);
        let Some(Handshake { address, origin, .. }) = self.handshakes.remove(&conn) else { return };
        self.close(conn, fx);
        // Each connection that is accepted from a host comes from another port.
        let host = address.rsplit_once(':').filter(|_| origin == Origin::Accepted);
        let complaint = format!("{} {problem}", host.map_or(&*address, |(host, _)| host));
        self.complaints.retain(|(at, _)| fx.now.since(*at) < COMPLAINT_LIFE);
        let is_new = self.complaints.iter().all(|(_, known)| *known != complaint);
        if is_new && self.complaints.len() < MAX_COMPLAINTS {
            self.complaints.push_back((fx.now, complaint));
            fx.announce(Event::Dropped { address, problem });
        }
    }
}

/// The newest protocol version that both ends speak, or why they cannot talk.
fn agree(protocol: (u16, u16), cluster: &str, fx: &Effects) -> Result<u16, String> {
    if protocol.0.max(PROTOCOL.0) > protocol.1.min(PROTOCOL.1) {
        let ((a, b), (c, d)) = (protocol, PROTOCOL);
        return Err(format!("protocol versions {a} to {b} and {c} to {d} do not meet"));
    }
    if cluster != fx.settings.cluster {
        let (theirs, ours) = (quoted(cluster), quoted(&fx.settings.cluster));
        return Err(format!("a node of cluster {theirs} met one of cluster {ours}"));
    }
    Ok(protocol.1.min(PROTOCOL.1))
}

/// The sender of a hello and its condition, or why it is no peer of ours.
fn vet(
    protocol: (u16, u16),
    cluster: &str,
    introduction: &[u8],
    fx: &Effects,
) -> Result<(Member, Condition), String> {
    let protocol = agree(protocol, cluster, fx)?;
    // What follows is for later versions.
    let ((introduction, condition), _) = wire::take::<(Introduction, Condition)>(introduction)?;
    introduction.check().map_err(|error| format!("in a hello, {error}"))?;
    Ok((Member::speaking(introduction, protocol), condition))
}
