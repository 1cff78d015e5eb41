//! Random faults.

use super::Dice;
use crate::plan::{Action, Cue, Step, Trouble};
use crate::{FaultKind, Who};
use std::ops::RangeInclusive;
use std::time::Duration;
use strum::VariantArray;
use tasklane::mapreduce::Phase;

/// The faults that seeds may draw. Each seed uses some of the kinds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Faults {
    kinds: Vec<FaultKind>,
    count: RangeInclusive<usize>,
}

/// What faults are aimed at.
pub(crate) struct Targets {
    pub nodes: usize,
    /// About how long the work takes, and how many attempts it has.
    pub span: Duration,
    pub attempts: usize,
    pub failure_timeout: Duration,
    /// How many of the attempts are maps and reduces.
    pub steps: usize,
    /// Something may read the wall clock.
    pub has_wall_clock: bool,
    pub has_store: bool,
}

impl Faults {
    /// Every kind but the [`sick`](Self::sick) ones, one to eight in a run. Wall clocks are skewed
    /// only where there is a service, or a task reads the [`WallClock`](crate::WallClock), and a
    /// [store](crate::Sim::store) fails only where there is one.
    pub fn all() -> Self {
        Self::only(FaultKind::ALL.iter().copied().filter(|kind| !kind.is_sickness()))
    }

    /// Nodes that live on but fail, hang, are sluggish or wedged, have a full disk or run another
    /// build. Your tasks fail under these unless their failover policy retries every failure.
    pub fn sick() -> Self {
        let sicknesses = FaultKind::ALL.iter().copied().filter(|kind| kind.is_sickness());
        Self::only(sicknesses.chain([FaultKind::FullDisk]))
    }

    /// Adds the kinds of `other`.
    #[must_use]
    pub fn and(mut self, mut other: Self) -> Self {
        other.kinds.retain(|kind| !self.kinds.contains(kind));
        self.kinds.extend(other.kinds);
        self
    }

    /// No faults. Seeds still vary latencies and races.
    pub fn none() -> Self {
        Self::only([])
    }

    /// These kinds, one to eight in a run.
    pub fn only(kinds: impl IntoIterator<Item = FaultKind>) -> Self {
        Self { kinds: kinds.into_iter().collect(), count: 1..=8 }
    }

    /// Leaves out one kind.
    #[must_use]
    pub fn without(mut self, kind: FaultKind) -> Self {
        self.kinds.retain(|it| *it != kind);
        self
    }

    /// How many a run has.
    ///
    /// # Panics
    /// If the range is empty.
    #[must_use]
    pub fn count(self, count: RangeInclusive<usize>) -> Self {
        assert!(!count.is_empty(), "`Faults::count` was given the empty range {count:?}");
        Self { count, ..self }
    }

    pub(crate) fn is_none(&self) -> bool {
        self.kinds.is_empty()
    }

    /// Fewer than half of the nodes are taken away for good, and the first one never is.
    pub(crate) fn draw(&self, dice: &mut Dice, targets: &Targets) -> Vec<Step> {
        let mut able = self.kinds.clone();
        able.retain(|kind| match kind {
            FaultKind::FullDisk | FaultKind::Damage => targets.steps > 0,
            FaultKind::Skew => targets.has_wall_clock,
            FaultKind::Store => targets.has_store,
            _ => true,
        });
        let mut kinds = able.clone();
        kinds.retain(|_| dice.chance(0.4));
        kinds.extend((kinds.is_empty() && !able.is_empty()).then(|| dice.pick(&able)));
        let count =
            if kinds.is_empty() || targets.nodes < 2 { 0 } else { dice.number(self.count.clone()) };
        let (mut permanent, cued) =
            (targets.nodes.saturating_sub(2).div_ceil(2), dice.pick(&[0.2, 0.5, 0.8]));
        let mut steps: Vec<_> = (0..count)
            .map(|_| {
                let (kind, on_cue) = (dice.pick(&kinds), dice.chance(cued));
                let can_wait = kind != FaultKind::Join && targets.attempts > 0;
                let mut step = step(dice, targets, kind, on_cue && can_wait);
                use FaultKind::{Blip, Hanging, Slow, Sluggish, Store, Wedged};
                let may_stay = step.lasting.is_some()
                    && !matches!(kind, Blip | Slow | Hanging | Sluggish | Wedged | Store);
                let spares_first = kind != FaultKind::Pause || step.on.is_none();
                if may_stay && spares_first && permanent > 0 && dice.chance(0.25) {
                    (step.lasting, permanent) = (None, permanent - 1);
                }
                step
            })
            .collect();
        steps.sort_by_key(|step| (step.on.is_some(), step.after));
        steps
    }
}

fn step(dice: &mut Dice, targets: &Targets, kind: FaultKind, on_cue: bool) -> Step {
    let Targets { nodes, span, attempts, steps, failure_timeout: timeout, .. } = *targets;
    let victim = dice.number(1..=nodes - 1);
    let other = if dice.chance(0.5) { 0 } else { (victim + dice.number(1..=nodes - 1)) % nodes };
    let (mut a, mut b) = (Who::Node(victim), Who::Node(other));
    let (mut on, mut nth, mut after) = (None, 1, dice.time(span, 0.0, 1.0));
    let mut task = None;
    if on_cue {
        let cue = dice.pick(&[
            Cue::Placed,
            Cue::Placed,
            Cue::Started,
            Cue::Started,
            Cue::Finished,
            Cue::Finished,
            Cue::Failed,
            Cue::Stopped,
        ]);
        let most = if matches!(cue, Cue::Failed | Cue::Stopped) { 2 } else { attempts.max(1) };
        (on, nth) = (Some(cue), dice.number(1..=most) as u32);
        if steps > 0 && dice.chance((2 * steps) as f64 / attempts as f64) {
            task = Some(dice.pick(&[Phase::Map, Phase::Reduce, Phase::Reduce]).to_string());
            nth = dice.number(1..=most.min(steps.div_ceil(3))) as u32;
            // Some other node, which may only hold outputs.
            b = dice.pick(&[Who::Owner, Who::Node(victim), Who::Node(victim)]);
        }
        let bystander = task.is_some().then_some(b).filter(|it| *it != Who::Owner);
        after = if dice.chance(0.7) { Duration::ZERO } else { dice.time(timeout, 0.0, 0.05) };
        (a, b) =
            if dice.chance(0.8) { (Who::Worker, Who::Owner) } else { (Who::Owner, Who::Worker) };
        if let Some(bystander) = bystander {
            (a, b) = (bystander, Who::Worker);
        }
    }
    // Around the timeout is where leases lapse and links are on the point of ending.
    let (low, high) = dice.pick(&[(0.05, 0.45), (0.6, 1.3), (1.2, 4.0), (1.2, 4.0)]);
    let mut lasting = Some(dice.time(timeout, low, high));
    let fault = match kind {
        FaultKind::Crash => Action::Crash(a),
        FaultKind::PowerLoss => Action::PowerLoss(a),
        FaultKind::Restart => Action::Restart(a),
        FaultKind::Leave => {
            let most = dice.pick(&[0.0, 0.1, 1.0, 10.0]);
            let grace = dice.time(timeout, 0.0, most);
            Action::Leave { node: a, grace, by_operator: dice.chance(0.3) }
        }
        FaultKind::Join => Action::Join(a),
        FaultKind::Pause => Action::Pause(a),
        FaultKind::Drift => {
            Action::Drift { node: dice.pick(&[a, b]), percent: dice.pick(&[-5, -2, 2, 5]) }
        }
        FaultKind::Partition => {
            let others = (1..nodes).filter(|node| *node != victim && dice.chance(0.3));
            Action::Partition([a].into_iter().chain(others.map(Who::Node)).collect())
        }
        FaultKind::Sever => Action::Sever(a, b),
        FaultKind::Cut if dice.chance(0.5) => Action::Cut { from: a, to: b },
        FaultKind::Cut => Action::Cut { from: b, to: a },
        FaultKind::Blip => Action::Blip(dice.pick(&[a, b])),
        FaultKind::Reset => Action::Reset(a, b),
        FaultKind::FullDisk => Action::FullDisk(a),
        FaultKind::Damage => Action::Damage(a),
        FaultKind::Failing => Action::Failing(a),
        FaultKind::Hanging => Action::Hanging(a),
        FaultKind::Sluggish => Action::Sluggish { node: a, delay: dice.time(timeout, 0.05, 2.0) },
        FaultKind::Wedged => Action::Wedged(a),
        FaultKind::OtherBuild => Action::OtherBuild(a),
        FaultKind::Skew => {
            let most = Duration::from_secs(dice.pick(&[1, 10, 100, 3600]));
            let (by, zero) = (dice.time(most, 0.1, 1.0), Duration::ZERO);
            let (ahead, behind) = dice.pick(&[(by, zero), (zero, by)]);
            Action::Skew { node: a, ahead, behind }
        }
        FaultKind::Store => {
            let trouble = dice.pick(Trouble::VARIANTS);
            let (node, most) = match trouble {
                Trouble::ClockAhead | Trouble::ClockBehind => {
                    (None, Duration::from_secs(dice.pick(&[1, 10])))
                }
                Trouble::Slow => (dice.chance(0.5).then_some(a), timeout),
                _ => (dice.chance(0.5).then_some(a), Duration::ZERO),
            };
            Action::Store { trouble, node, by: dice.time(most, 0.1, 1.0) }
        }
        FaultKind::Slow => {
            // Any slower and a heartbeat would wait out the timeout behind one window of bulk.
            let per_timeout = dice.pick(&[100_000.0, 400_000.0, 2_000_000.0]);
            Action::Slow {
                between: (a, b),
                bytes_per_second: (per_timeout / timeout.as_secs_f64()) as u32 + 1,
            }
        }
    };
    match kind {
        FaultKind::Restart | FaultKind::Join | FaultKind::Reset | FaultKind::Damage => {
            lasting = None
        }
        FaultKind::Blip => lasting = Some(dice.time(timeout, 0.05, 0.49)),
        _ => {}
    }
    Step { on, task, nth, after, fault, lasting }
}
