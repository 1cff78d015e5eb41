//! How long a plan's work may take. This is the bound in `resolves-once`.

use super::{Action, Ending, FaultPlan, Mapping, TaskSpec};
use std::time::Duration;

const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

impl FaultPlan {
    /// The time within which all its tasks must end once faults and submissions have stopped: their
    /// work done one after another, and for each try a lost node and a wait for another.
    pub(crate) fn time_limit(&self) -> Duration {
        let work = |spec| {
            let pieces = self.pieces(spec).into_iter();
            pieces.fold(self.piece_takes(spec), Duration::saturating_mul)
        };
        let serial = self.tasks.iter().map(work).fold(Duration::ZERO, Duration::saturating_add);
        // A small quota has the tasks of all its owner's maps wait one after another.
        let queued = self.tasks.iter().filter(|it| self.nodes[it.owner.0].max_tasks > 0);
        let in_turn = queued.map(|it| self.waits(it) * u32::from(it.map) * it.count);
        let longest = self.tasks.iter().map(|spec| self.waits(spec)).max().unwrap_or_default();
        serial.min(YEAR) + in_turn.sum::<Duration>() + longest
    }

    /// Factors whose product is the most bodies, leaves and writes that a group has.
    fn pieces(&self, spec: &TaskSpec) -> [u32; 4] {
        let tries = spec.tries();
        let parts = match (&spec.job, &spec.tree) {
            // Every reduce may go again for each rerun of a map.
            (Some(job), _) => {
                let splits = u32::from(job.splits);
                1 + splits + (splits * tries + 1) * u32::from(job.keys.max(job.partitions))
            }
            _ if let Some(durable) = &spec.durable => durable.schedule.map_or(2, |interval| {
                let planned = self.tasks.iter().map(|it| it.at + it.every * it.count);
                let struck = self.faults.iter().map(|it| it.after + it.lasting.unwrap_or_default());
                2 + planned.chain(struck).sum::<Duration>().div_duration_f64(interval) as u32
            }),
            (_, Some(tree)) => tree.leaves.saturating_mul(tries),
            _ if let Some(graph) = &spec.graph => 1 + u32::from(graph.steps),
            _ if spec.broadcast => self.nodes.len() as u32,
            _ => u32::from(spec.keys.max(spec.map).max(1)) + 2 * spec.records(),
        };
        [parts, 1 + (u32::from(spec.children) + u32::from(spec.prelude)) * tries, tries, spec.count]
    }

    fn piece_takes(&self, spec: &TaskSpec) -> Duration {
        let limits = [spec.timeout, spec.attempt_timeout, spec.cancel_after];
        let hang = limits.into_iter().flatten().min().filter(|_| spec.ends == Ending::Hang);
        let rates = self.faults.iter().filter_map(|step| match step.fault {
            Action::Slow { bytes_per_second, .. } if step.lasting.is_none() => {
                Some(bytes_per_second)
            }
            _ => None,
        });
        let rates = rates.chain(self.nodes.iter().map(|node| node.bandwidth).filter(|it| *it > 0));
        let delays = self.faults.iter().filter_map(|step| match step.fault {
            Action::Sluggish { delay, .. } => Some(delay),
            _ => None,
        });
        // Each may have to wait for an overdraft.
        let overdraft = (spec.locks || spec.waits_blocking).then(|| self.failure_timeout * 3 / 2);
        let values = spec.job.as_ref().map_or(1, |job| u32::from(job.splits.max(1)));
        let inputs = spec.graph.as_ref().map_or(0, |it| u32::from(it.fan) + 2);
        let fetched = spec.result_size.saturating_mul(inputs).min(1 << 30);
        let bytes =
            fetched + spec.size.saturating_mul(values).min(1 << 30) + spec.result_size + 256;
        let transfer = rates.min().map(|rate| Duration::from_secs(4) * bytes / rate);
        let trips = self.latency.max(Duration::from_millis(10)) * (16 + bytes / 2048);
        let pace = spec.aggregator.as_ref().map(|_| spec.every);
        let deadlock =
            (spec.child_gpus > 0 || spec.child_limit.is_some()).then_some(self.failure_timeout);
        let period = spec.rate.as_ref().map(|it| it.period);
        let extras =
            [hang, transfer, pace, delays.max(), overdraft, spec.child_work, deadlock, period];
        extras.into_iter().flatten().sum::<Duration>() + spec.work + spec.cpu + trips
    }

    fn waits(&self, spec: &TaskSpec) -> Duration {
        let tries = spec.tries();
        let is_pinned = spec.aggregator.as_ref().is_some_and(|it| it.pinned);
        let for_a_node = if is_pinned { self.pinned_wait() } else { self.placement_timeout() };
        let deferred = self.placement_timeout() * u32::from(spec.mapping == Mapping::Choosy);
        let has_caps = spec.limit.is_some() || spec.rate.is_some() || spec.child_limit.is_some();
        let for_a_keeper = 4 * self.failure_timeout * u32::from(has_caps);
        let each = 2 * self.failure_timeout
            + for_a_node
            + deferred
            + for_a_keeper
            + 4 * spec.backoff.unwrap_or_default();
        let each = each * spec.graph.as_ref().map_or(1, |it| 1 + u32::from(it.steps));
        let has_parts = spec.job.is_some() || spec.tree.is_some() || spec.aggregator.is_some();
        each * tries * if has_parts || spec.children > 0 { tries + 1 } else { 1 }
            + spec.after
            + spec.read_after.unwrap_or_default()
            + spec.durable.as_ref().map_or(Duration::ZERO, |it| it.delay + self.durable_waits(spec))
    }

    /// A call that hangs is given up after three leases, and a session lapses after one and a few polls.
    fn durable_waits(&self, spec: &TaskSpec) -> Duration {
        let lease = (2 * self.failure_timeout).max(Duration::from_secs(6));
        5 * lease + spec.backoff.unwrap_or_default().saturating_mul(2 << spec.tries().min(12))
    }
}
