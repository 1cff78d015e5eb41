//! A message and the length of its payload, as they lie in a chunk.
//!
//! Most tasks cost a plain `Attempt`, a `Started` and an `Ended` with a value. Those are written and
//! read here by hand, in the same bytes that bincode gives them, which is several times as fast.

use super::number::{put_number, take_number};
use super::{Attempt, Ending, Message, Violation};

const ATTEMPT: u8 = 0;
const ENDED: u8 = 5;
const STARTED: u8 = 6;

#[inline]
pub(crate) fn put_entry(message: &Message, len: usize, out: &mut Vec<u8>) {
    match *message {
        Message::Attempt(ref it @ Attempt { priority: 0, time_left: None, layout: None, .. }) => {
            out.push(ATTEMPT);
            put_number(it.ticket, out);
            put_number(it.kind.into(), out);
            put_number(it.serial, out);
            put_number(it.number.into(), out);
            out.extend_from_slice(&[0; 3]);
        }
        Message::Ended(ticket, Ending::Value) => {
            out.push(ENDED);
            put_number(ticket, out);
            out.push(0);
        }
        Message::Started(ticket) => {
            out.push(STARTED);
            put_number(ticket, out);
        }
        _ => super::put(message, out),
    }
    put_number(len as u64, out);
}

/// Decodes the entry that `bytes` begin with, and returns the rest.
#[inline(always)]
pub(crate) fn take_entry(bytes: &[u8]) -> Result<((Message, usize), &[u8]), Violation> {
    take_common(bytes).map_or_else(|| super::take(bytes), Ok)
}

#[inline(always)]
fn take_common(bytes: &[u8]) -> Option<((Message, usize), &[u8])> {
    let (&tag, mut rest) =
        bytes.split_first().filter(|it| matches!(*it.0, ATTEMPT | ENDED | STARTED))?;
    let ticket = take_number(&mut rest)?;
    let message = if tag == ENDED {
        rest = rest.strip_prefix(&[0])?;
        Message::Ended(ticket, Ending::Value)
    } else if tag == STARTED {
        Message::Started(ticket)
    } else {
        let (kind, serial) = (take_number(&mut rest)?, take_number(&mut rest)?);
        let number = take_number(&mut rest)?;
        rest = rest.strip_prefix(&[0; 3])?;
        let (priority, time_left, layout) = (0, None, None);
        Message::Attempt(Attempt { ticket, kind, serial, number, priority, time_left, layout })
    };
    Some(((message, take_number(&mut rest)?), rest))
}

#[test]
fn the_common_messages_have_the_bytes_that_bincode_gives_them() {
    for serial in [0, 250, 251, 0xffff, 0x1_0000, 0xffff_ffff, 1 << 32, u64::MAX] {
        let (ticket, len) = (serial, serial as usize);
        let (priority, time_left, layout) = (0, None, None);
        let attempt = Attempt {
            ticket,
            kind: 3,
            serial,
            number: !serial as u32,
            priority,
            time_left,
            layout,
        };
        let ended = Message::Ended(ticket, Ending::Value);
        for message in [Message::Attempt(attempt), Message::Started(ticket), ended] {
            let mut bytes = Vec::new();
            put_entry(&message, len, &mut bytes);
            assert_eq!(bytes, super::encoded(&(&message, len)));
            assert!((0..bytes.len()).all(|cut| take_common(&bytes[..cut]).is_none()));
            assert_eq!(take_common(&bytes), Some(((message, len), &[][..])));
        }
    }
}
