//! The fuzz targets on seeded inputs, which must get as deep as the fuzzer needs to.

use super::{for_seeds, fuzz};
use crate::event::{DownReason, Mark};
use crate::rng::Rng;
use std::collections::BTreeSet;

fn input(seed: u64, most: usize) -> Vec<u8> {
    let mut rng = Rng::new(seed);
    (0..rng.below(most)).map(|_| rng.below(256) as u8).collect()
}

#[test]
fn the_shortest_inputs_are_harmless() {
    for target in [fuzz::frames, fuzz::handshake, fuzz::messages] {
        target(&[]);
        (0..=u8::MAX).for_each(|byte| target(&[byte; 3]));
    }
}

#[test]
fn a_link_reads_any_bytes_alike_however_they_are_cut() {
    let (mut longest, mut violations) = (0, BTreeSet::new());
    for_seeds(2000, |seed| {
        let (messages, end) = fuzz::run_frames(&input(seed, 200));
        longest = messages.iter().map(|(_, payload)| payload.len()).fold(longest, usize::max);
        if let Some(DownReason::Violation(what)) = end {
            violations.insert(what);
        }
    });
    assert!(longest > crate::wire::MAX_CHUNK, "no payload took several chunks");
    assert!(violations.len() >= 8, "only {violations:?} were reached");
}

#[test]
fn no_bytes_on_a_new_connection_break_the_core() {
    let mut marks = BTreeSet::new();
    for_seeds(500, |seed| {
        marks.append(&mut fuzz::run_handshake(&input(seed, 1000)).net.left.marks)
    });
    use Mark::*;
    let wanted = [LinkResumed, StaleHandshake, LinkEndedByPeer, PeerRestarted, LinkTimedOut];
    assert!(wanted.iter().all(|mark| marks.contains(mark)), "only {marks:?} were reached");
}

#[test]
fn no_messages_from_a_peer_break_the_core() {
    let (mut marks, mut values) = (BTreeSet::new(), 0);
    for_seeds(300, |seed| {
        let mut driver = fuzz::run_messages(&input(seed, 2000)).net.left;
        values += driver.core.stats().succeeded;
        marks.append(&mut driver.marks);
    });
    let wanted = [Mark::OrphanStopped, Mark::StaleResultIgnored, Mark::LinkResumed];
    assert!(values > 0, "no task succeeded");
    assert!(wanted.iter().all(|mark| marks.contains(mark)), "only {marks:?} were reached");
}
