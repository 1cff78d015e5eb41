//! Every message, frame, input and report, in every state, also late and repeated.
//!
//! A whole core faces a peer with a real link layer that says whatever comes into its head, over
//! connections that are reset, cut and corrupted. The core must not panic, its tables must agree
//! after every input, each task must resolve once, and it must still be able to leave.

use super::for_seeds;
use super::world::{MISCHIEF, ROUTINE, World};
use crate::event::Mark;
use crate::rng::Rng;
use std::collections::BTreeSet;

#[test]
fn no_input_in_any_state_panics_the_core_or_breaks_its_tables() {
    let (mut marks, mut values) = (BTreeSet::new(), 0);
    for_seeds(1500, |seed| {
        let mut rng = Rng::new(seed);
        // With all the mischief in every run, no link would live long enough to carry much.
        let chosen = ROUTINE.into_iter().chain(MISCHIEF.into_iter().filter(|_| rng.chance(0.4)));
        let actions: Vec<_> = chosen.flat_map(|(action, weight)| vec![action; weight]).collect();
        let mut world = World::new(rng);
        for _ in 0..800 {
            world.rng.pick(&actions).expect("there are some")(&mut world);
            // A driver may give several inputs before it takes any output.
            if world.rng.chance(0.7) {
                world.collect();
            }
        }
        world.assert_leaves();
        values += world.net.left.core.stats().succeeded;
        marks.append(&mut world.net.left.marks);
    });
    use Mark::*;
    let links = [LinkResumed, LinkEndedByPeer, PeerRestarted, LinkTimedOut, LeaseLapsed];
    let owner =
        [StaleResultIgnored, RecallRefused, CheckpointHandedOn, ChildCancelled, ReserveUsed];
    let worker = [OrphanStopped, RunInterrupted, ExpiredInQueue, TakeBackLost, ReadyListReordered];
    let batches = [BatchSent, WaitingItemUnbatched, RunningItemUnbatched];
    let missed: Vec<_> = [&links[..], &owner, &worker, &batches].concat();
    let missed: Vec<_> = missed.into_iter().filter(|mark| !marks.contains(mark)).collect();
    assert!(missed.is_empty() && values > 0, "the inputs never reached {missed:?}");
}
