//! What a receiver refuses to assemble.

use super::stream::Receiver;
use crate::wire::{self, Lane, Message, Violation};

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
