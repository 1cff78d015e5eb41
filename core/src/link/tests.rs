//! What a receiver refuses to assemble, and how much a sender has under way.

use super::stream::{Receiver, Sender};
use crate::effects::Effects;
use crate::wire::{self, Lane, Message, Violation};
use std::time::Duration;

const MAX_PAYLOAD: usize = 64 << 20;

fn begin(receiver: &mut Receiver, len: usize, trailer: &[u8]) -> Result<(), Violation> {
    let head = [&wire::encoded(&(Message::Fetched(0), len)), trailer].concat();
    receiver.accept(Lane::BulkStart, &head, MAX_PAYLOAD, |_, _| panic!("it has only begun"))
}

#[test]
fn a_payload_may_hold_a_task_and_a_checkpoint_of_the_largest_size_but_no_third() {
    let begins = |len| begin(&mut Receiver::default(), len, &[]).is_ok();
    assert_eq!([2 * MAX_PAYLOAD, 3 * MAX_PAYLOAD, usize::MAX].map(begins), [true, false, false]);
}

#[test]
fn a_peer_cannot_begin_a_fifth_payload() {
    let mut receiver = Receiver::default();
    let begun = [(); 5].map(|()| begin(&mut receiver, 10_000, &[]).is_ok());
    assert_eq!(begun, [true, true, true, true, false]);
}

#[test]
fn the_start_of_a_payload_holds_none_of_its_bytes() {
    assert!(begin(&mut Receiver::default(), 10_000, &[1]).is_err());
}

const HEARTBEAT: Duration = Duration::from_secs(1);
const PROMPT: Duration = Duration::from_millis(100);

/// A sender whose peer acknowledges all that it is sent.
struct Path {
    sender: Sender,
    fx: Effects,
}

impl Path {
    /// One whose window has grown from 16 KiB to more than 256, and which has nothing left to send.
    fn widened() -> Self {
        let mut path = Self { sender: Sender::default(), fx: Effects::for_test() };
        path.sender.rewind(&path.fx);
        path.send(256);
        while path.round(Duration::ZERO) > 0 {}
        path
    }

    fn send(&mut self, kib: usize) {
        self.sender.send(&Message::Fetched(0), vec![0; kib << 10].into(), 0);
    }

    /// Returns how many KiB go out before they are acknowledged, which takes this long.
    fn round(&mut self, delay: Duration) -> usize {
        let mut written = Vec::new();
        self.sender.prepare(HEARTBEAT, &mut self.fx);
        self.sender.write(&mut written);
        let (next, _) = self.sender.prepare(HEARTBEAT, &mut self.fx);
        self.fx.now = self.fx.now + delay;
        self.sender.acknowledge(next, PROMPT, &mut self.fx).expect("it was all sent");
        written.len() >> 10
    }
}

#[test]
fn the_window_starts_anew_after_more_than_a_heartbeat_with_no_large_payload() {
    let is_wide = |pause| {
        let mut path = Path::widened();
        path.fx.now = path.fx.now + pause;
        path.send(2048);
        path.round(Duration::ZERO) >= 256
    };
    assert_eq!([HEARTBEAT, HEARTBEAT + Duration::from_millis(1)].map(is_wide), [true, false]);
}

#[test]
fn a_late_round_about_halves_the_window() {
    let mut path = Path::widened();
    path.send(2048);
    let [first, second] = [(); 2].map(|()| path.round(2 * PROMPT));
    assert!((first / 3..first * 2 / 3).contains(&second), "{first} KiB, and then {second}");
}
