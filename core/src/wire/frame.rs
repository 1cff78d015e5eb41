//! Frames: a four-byte little-endian length, one byte for the kind, and a body.

use super::Violation;
use super::number::{put_number, take_number};
use crate::payload::Payload;
use serde::{Deserialize, Serialize};

/// The most data in one chunk.
pub(crate) const MAX_CHUNK: usize = 64 << 10;
/// The oldest and newest protocol versions spoken here.
pub(crate) const PROTOCOL: (u16, u16) = (2, 2);

/// What a connection is told to have sent when it begins with a TLS record.
pub(crate) const TLS: Violation = "TLS, which this end is not set up for";
const HEADER: usize = 5;
const SIGNAL: u8 = 0xA7;
/// The place of [`Signal::Heartbeat`].
const HEARTBEAT: u8 = 4;

/// What a numbered chunk holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub(crate) enum Lane {
    /// Whole messages, each with its payload.
    Control = 1,
    /// A message whose payload follows in pieces.
    BulkStart = 2,
    /// The next piece.
    BulkPiece = 3,
    /// The rest of the payload will not come.
    BulkAbort = 4,
}

/// A frame that is neither numbered nor resent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Signal {
    /// Opens a connection, the dialler's first. The introduction stays encoded until the protocol
    /// is known to match.
    Hello { protocol: (u16, u16), cluster: String, introduction: Vec<u8> },
    /// Says why the connection is about to close.
    Refuse(String),
    /// From the higher id: its link number, which rises whenever it ends a link.
    Offer { number: u64 },
    /// From the lower id: this connection now carries `link`. The latest `turn` wins.
    Choose { link: u64, turn: u64 },
    /// Leads every write on an established link, and is the heartbeat when it comes alone.
    Heartbeat(Heartbeat),
    /// From an operator, in place of a hello: whom the question is for, and the question.
    Ask { protocol: (u16, u16), cluster: String, question: Vec<u8> },
    /// To an operator: the next piece of the answer.
    Answer { piece: Vec<u8>, more: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    /// The number of the next chunk on this connection.
    pub next: u64,
    /// How many chunks the sender has received.
    pub ack: u64,
    /// The sender's clock.
    pub stamp: u64,
    /// The latest stamp that the sender has received.
    pub echo: Option<u64>,
}

pub(crate) enum Frame<'a> {
    Signal(Signal),
    Chunk(Lane, &'a [u8]),
}

fn put_frame(kind: u8, body: impl FnOnce(&mut Vec<u8>), out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0, 0, 0, 0, kind]);
    body(out);
    let len = (out.len() - start - HEADER) as u32;
    out[start..start + 4].copy_from_slice(&len.to_le_bytes());
}

pub(crate) fn put_signal(signal: &Signal, out: &mut Vec<u8>) {
    put_frame(SIGNAL, |out| super::put(signal, out), out);
}

/// As [`put_signal`], but by hand, since every write has one.
pub(crate) fn put_heartbeat(Heartbeat { next, ack, stamp, echo }: Heartbeat, out: &mut Vec<u8>) {
    let body = |out: &mut Vec<u8>| {
        out.push(HEARTBEAT);
        put_number(next, out);
        put_number(ack, out);
        put_number(stamp, out);
        out.push(echo.is_some().into());
        echo.into_iter().for_each(|echo| put_number(echo, out));
    };
    put_frame(SIGNAL, body, out);
}

/// Reads the body of a signal, if it is a heartbeat with an echo.
fn take_heartbeat(body: &[u8]) -> Option<Heartbeat> {
    let rest = &mut body.strip_prefix(&[HEARTBEAT])?;
    let (next, ack, stamp) = (take_number(rest)?, take_number(rest)?, take_number(rest)?);
    *rest = rest.strip_prefix(&[1])?;
    let echo = Some(take_number(rest)?);
    rest.is_empty().then_some(Heartbeat { next, ack, stamp, echo })
}

pub(crate) fn put_chunk(lane: Lane, data: &Payload, out: &mut Vec<u8>) {
    put_frame(lane as u8, |out| out.extend_from_slice(data), out);
}

/// Cuts one connection's bytes into frames. It copies only a frame that straddles two reads.
#[derive(Default)]
pub(crate) struct Deframer {
    partial: Vec<u8>,
    /// `partial` holds a whole frame that has been given out.
    spent: bool,
}

impl Deframer {
    /// Takes the next frame from the front of `input`, or all of `input` if that ends mid-frame.
    pub fn next<'a, 'b: 'a>(
        &'a mut self,
        input: &mut &'b [u8],
    ) -> Result<Option<Frame<'a>>, Violation> {
        if std::mem::take(&mut self.spent) {
            self.partial.clear();
        }
        // The buffer serves a whole stream of chunks, and an idle connection has none.
        if self.partial.is_empty() && input.is_empty() {
            self.partial = Vec::new();
        }
        if self.partial.is_empty()
            && let Some((frame, rest)) = input.split_at_checked(size(input)?)
        {
            *input = rest;
            return parse(frame).map(Some);
        }
        loop {
            let missing = size(&self.partial)? - self.partial.len();
            if missing == 0 {
                self.spent = true;
                return parse(&self.partial).map(Some);
            }
            if input.is_empty() {
                return Ok(None);
            }
            let piece;
            (piece, *input) = input.split_at(missing.min(input.len()));
            self.partial.extend_from_slice(piece);
        }
    }
}

/// The size of the frame that `bytes` begins, or of a header while that is incomplete.
fn size(bytes: &[u8]) -> Result<usize, Violation> {
    let Some(&[a, b, c, d, kind]) = bytes.first_chunk() else { return Ok(HEADER) };
    let len = u32::from_le_bytes([a, b, c, d]) as usize;
    if len > MAX_CHUNK || (kind != SIGNAL && Lane::from_repr(kind).is_none()) {
        let is_tls = matches!([a, b], [0x15 | 0x16, 0x03]);
        return Err(if is_tls { TLS } else { "bytes that are not a Tasklane frame" });
    }
    Ok(HEADER + len)
}

fn parse(frame: &[u8]) -> Result<Frame<'_>, Violation> {
    let body = &frame[HEADER..];
    if let Some(lane) = Lane::from_repr(frame[HEADER - 1]) {
        return Ok(Frame::Chunk(lane, body));
    }
    if let Some(heartbeat) = take_heartbeat(body) {
        return Ok(Frame::Signal(Signal::Heartbeat(heartbeat)));
    }
    match super::take(body)? {
        (signal, []) => Ok(Frame::Signal(signal)),
        _ => Err("a frame with trailing bytes"),
    }
}

#[test]
fn a_heartbeat_has_the_bytes_that_bincode_gives_it() {
    for next in [0, 250, 251, 0xffff, 0x1_0000, 0xffff_ffff, 1 << 32, u64::MAX] {
        for echo in [None, Some(next)] {
            let heartbeat = Heartbeat { next, ack: !next, stamp: next / 2, echo };
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            put_heartbeat(heartbeat, &mut ours);
            put_signal(&Signal::Heartbeat(heartbeat), &mut theirs);
            assert_eq!(ours, theirs);
            assert_eq!(take_heartbeat(&ours[HEADER..]), echo.and(Some(heartbeat)));
            assert!(
                matches!(parse(&ours), Ok(Frame::Signal(Signal::Heartbeat(it))) if it == heartbeat)
            );
            assert!((HEADER..ours.len()).all(|cut| parse(&ours[..cut]).is_err()));
            ours.push(0);
            assert!(parse(&ours).is_err());
        }
    }
}
