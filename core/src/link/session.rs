//! One link: its stream, its signs of life, and the start lease that they add up to.

use super::stream::{Receiver, Sender};
use crate::effects::Effects;
use crate::ids::{ConnId, LinkId};
use crate::io::Output;
use crate::member::Member;
use crate::time::Time;
use crate::wire::{self, Heartbeat, Violation};
use std::time::Duration;

/// Control data is acknowledged by whatever is sent next, or by itself after this many bytes.
const ACK_AFTER: usize = 256 << 10;

/// What names a link in handshakes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Numbers {
    /// From the higher id, which offers connections.
    pub offer: u64,
    /// From the lower id, which chooses among them.
    pub link: u64,
    /// The choice that gave the present connection.
    pub turn: u64,
}

pub(super) struct Link {
    pub id: LinkId,
    pub peer: Member,
    pub numbers: Numbers,
    /// The connection that is written to.
    pub conn: Option<ConnId>,
    /// Earlier ones, still read until the peer has heard of the choice and closes them.
    pub retired: Vec<ConnId>,
    /// When `conn` was chosen.
    pub adopted_at: Time,
    pub sender: Sender,
    pub receiver: Receiver,
    /// Whether the peer has been heard on this link, and so the machines above know of it.
    pub up: bool,
    /// Whether they were last told to place nothing on it.
    pub suspect: bool,
    pub heard_at: Time,
    /// After a pause of our own: the time allowed to catch up with the socket.
    pub excused_until: Option<Time>,
    /// The dials that were made for it lately. Some may have ended.
    pub redials: Vec<ConnId>,
    /// How many more redials may follow a failed one at once.
    pub quick_redials: u8,
    pub said_goodbye: bool,
    /// Another node has the peer's name or address, and the peer has yet to show that it lives.
    pub is_contested: bool,
    pub shares_name: bool,
    /// Another live node advertises the peer's address, so a dial there says nothing of the peer.
    pub shares_address: bool,
    pub dirty: bool,
    pub heartbeat_due: bool,
    pub heartbeat_at: Time,
    pub heartbeat: Duration,
    /// The shortest round trip seen.
    pub round_trip: Option<Duration>,
    unacked_bytes: usize,
    /// The peer's latest stamp.
    stamp: Option<u64>,
    /// The latest of our stamps that the peer has seen.
    pub echo: Option<Time>,
}

impl Link {
    pub fn new(id: LinkId, peer: Member, numbers: Numbers, fx: &Effects) -> Self {
        let heartbeat = fx.settings.heartbeat().min(peer.introduction().failure_timeout / 10);
        Self {
            id,
            peer,
            numbers,
            conn: None,
            retired: Vec::new(),
            adopted_at: fx.now,
            sender: Sender::default(),
            receiver: Receiver::default(),
            up: false,
            suspect: false,
            heard_at: fx.now,
            excused_until: None,
            redials: Vec::new(),
            quick_redials: 0,
            said_goodbye: false,
            is_contested: false,
            shares_name: false,
            shares_address: false,
            dirty: false,
            heartbeat_due: false,
            heartbeat_at: fx.now,
            heartbeat,
            round_trip: None,
            unacked_bytes: 0,
            stamp: None,
            echo: None,
        }
    }

    pub fn heard(&mut self, now: Time) {
        self.heard_at = now;
        self.excused_until = None;
    }

    /// Without a connection, or silent for two heartbeats.
    pub fn is_suspect(&self, now: Time) -> bool {
        self.conn.is_none() || now.since(self.heard_at) > 2 * self.heartbeat
    }

    /// Whether the peer has answered a heartbeat that was sent at this time or later.
    pub fn has_lived_since(&self, time: Time) -> bool {
        self.echo.is_some_and(|echo| echo.stamp() >= time.stamp())
    }

    /// When silence ends the link.
    pub fn expiry(&self, fx: &Effects) -> Time {
        (self.heard_at + fx.settings.failure_timeout).max(self.excused_until.unwrap_or_default())
    }

    /// Until when the peer cannot have timed this link out.
    ///
    /// It heard us no earlier than we made the stamp that it echoed. The margin of an eighth
    /// covers clocks whose rates differ.
    pub fn lease(&self) -> Time {
        let timeout = self.peer.introduction().failure_timeout;
        self.echo.map_or(Time::ZERO, |echo| echo + (timeout - timeout / 8))
    }

    pub fn on_heartbeat(
        &mut self,
        heartbeat: Heartbeat,
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        let echo = heartbeat.echo.map(Time::from_stamp);
        if echo > Some(fx.now) || heartbeat.next > self.receiver.received {
            return Err("a heartbeat from the future");
        }
        if let Some(fresh) = echo.filter(|_| echo > self.echo) {
            let sample = fx.now.since(fresh);
            self.round_trip = Some(self.round_trip.map_or(sample, |least| least.min(sample)));
            self.echo = echo;
        }
        self.stamp = self.stamp.max(Some(heartbeat.stamp));
        let prompt = self.round_trip.unwrap_or_default() * 2 + self.heartbeat / 4;
        self.sender.acknowledge(heartbeat.ack, prompt, fx)
    }

    pub fn note_unacked(&mut self, bytes: usize, urgent: bool) {
        self.unacked_bytes += bytes;
        self.heartbeat_due |= urgent || self.unacked_bytes > ACK_AFTER;
    }

    /// Writes all that is due, in one piece.
    pub fn flush(&mut self, fx: &mut Effects) {
        self.dirty = false;
        let Some(conn) = self.conn else { return };
        let (next, has_chunks) = self.sender.prepare(self.heartbeat, fx);
        if !(std::mem::take(&mut self.heartbeat_due) || has_chunks) {
            return;
        }
        let (ack, stamp, echo) = (self.receiver.received, fx.now.stamp(), self.stamp);
        let mut out = Vec::with_capacity(128);
        wire::put_heartbeat(Heartbeat { next, ack, stamp, echo }, &mut out);
        self.sender.write(&mut out);
        (self.heartbeat_at, self.unacked_bytes) = (fx.now, 0);
        fx.push(Output::Transmit(conn, out));
    }
}
