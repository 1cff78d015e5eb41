//! Random jobs.

use super::Dice;
use crate::plan::{
    AggregatorSpec, Ending, Failover, GraphSpec, JobSpec, Mapping, TaskSpec, TreeSpec, Where,
};
use std::time::Duration;
use strum::VariantArray;

/// The settings that any kind of job may have. Most have failover, and nothing else in their way.
fn settings(dice: &mut Dice, timeout: Duration, span: Duration) -> TaskSpec {
    let mut spec = TaskSpec { count: 1, at: dice.time(span, 0.0, 0.6), ..TaskSpec::default() };
    spec.priority = dice.number(0..=2) as i32 - 1;
    spec.failover = match dice.number(0..=9) {
        0 => Failover::Never,
        1 | 2 => Failover::RandomNode(3),
        _ => Failover::Remap(dice.pick(&[1, 3, 3, 6])),
    };
    spec.backoff = dice.chance(0.15).then(|| dice.time(timeout, 0.01, 0.3));
    match dice.number(0..=19) {
        0 => spec.timeout = Some(dice.time(timeout, 0.05, 2.0)),
        1 => spec.cancel_after = Some(dice.time(timeout, 0.0, 1.0)),
        2 | 3 | 8 => spec.filter = dice.pick(Where::VARIANTS),
        4..=7 => spec.mapping = dice.pick(Mapping::BY_LOAD_OR_PLACE),
        _ => {}
    }
    spec
}

pub(super) fn job(dice: &mut Dice, timeout: Duration, span: Duration) -> TaskSpec {
    let mut spec = settings(dice, timeout, span);
    let longest = dice.pick(&[0.01, 0.1, 0.4]);
    (spec.work, spec.size) =
        (dice.time(timeout, 0.0, longest), dice.pick(&[0, 0, 0, 500, 5000, 40_000]));
    if dice.chance(0.15) {
        spec.ends = dice.pick(&[Ending::Error, Ending::Panic, Ending::Crash]);
        spec.recovers_after = dice.number(0..=2) as u32;
    }
    if dice.chance(0.05) {
        spec.attempt_timeout = Some(dice.time(spec.work.max(timeout / 20), 0.9, 3.0));
    }
    let few = spec.size > 5000;
    spec.job = Some(JobSpec {
        splits: dice.number(0..=if few { 4 } else { 12 }) as u8,
        keys: dice.number(1..=if few { 8 } else { 16 }) as u8,
        partitions: dice.pick(&[0, 1, 3, 8, 12]),
        by_key: dice.chance(0.3),
        combine: dice.chance(0.5),
        unstable: dice.chance(0.5),
        bad_reducer: dice.chance(0.03),
    });
    spec
}

pub(super) fn tree(dice: &mut Dice, timeout: Duration, span: Duration) -> TaskSpec {
    let (mut spec, leaves) = (settings(dice, timeout, span), dice.pick(&[8, 40, 40, 150]));
    spec.work = dice.time(timeout / leaves, 0.5, 6.0);
    let (skew, keyed, bad_leaf) = (dice.pick(&[0, 1, 6]), dice.chance(0.4), dice.chance(0.04));
    TaskSpec { tree: Some(TreeSpec { leaves, skew, keyed, bad_leaf }), ..spec }
}

pub(super) fn aggregator(dice: &mut Dice, timeout: Duration, span: Duration) -> TaskSpec {
    let (mut spec, records) = (settings(dice, timeout, span), dice.pick(&[0, 10, 30, 30, 60]));
    spec.every = dice.time(span / u32::from(records).max(1), 0.1, 1.0);
    (spec.work, spec.size) = (dice.time(timeout, 0.0, 0.05), dice.pick(&[0, 0, 3000, 20_000]));
    spec.aggregator = Some(AggregatorSpec {
        producers: dice.number(1..=4) as u8,
        records,
        partitions: dice.pick(&[1, 2, 5]),
        batch: dice.pick(&[1, 4, 20]),
        aggregators: dice.pick(&[0, 0, 2]),
        pinned: dice.chance(0.2),
        moves: dice.chance(0.3),
        bad_sink: dice.chance(0.15),
    });
    spec
}

pub(super) fn graph(dice: &mut Dice, timeout: Duration, span: Duration) -> TaskSpec {
    let result_size = dice.pick(&[0, 600, 600, 5_000, 40_000, 40_000, 300_000]);
    let graph = GraphSpec {
        steps: dice.number(1..=if result_size > 100_000 { 5 } else { 14 }) as u8,
        fan: dice.pick(&[0, 1, 2, 4]),
        shape: dice.number(0..=255) as u8,
        bad_step: dice.chance(0.1),
    };
    let longest = dice.pick(&[0.0, 0.1, 0.3, 0.6]);
    let work = dice.time(timeout, 0.0, longest);
    let mut limit = || dice.chance(0.08).then(|| dice.time(span, 0.05, 1.0));
    TaskSpec {
        cancel_after: limit(),
        timeout: limit(),
        count: dice.number(1..=3) as u32,
        at: dice.time(span, 0.0, 0.5),
        every: dice.time(span, 0.0, 0.2),
        work,
        result_size,
        priority: dice.pick(&[0, 0, 2]),
        failover: dice.pick(&[
            Failover::Never,
            Failover::Remap(1),
            Failover::Remap(3),
            Failover::RandomNode(3),
        ]),
        backoff: dice.chance(0.2).then(|| dice.time(timeout, 0.01, 0.3)),
        graph: Some(graph),
        ..TaskSpec::default()
    }
}
