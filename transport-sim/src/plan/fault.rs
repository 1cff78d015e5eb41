//! What can go wrong, to whom, and when.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;
use tasklane::Task;
use tasklane::mapreduce::Phase;

/// A node that a fault strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum Who {
    /// The node with this number, from 0.
    Node(usize),
    /// The node that has the attempt which set the fault off.
    Worker,
    /// The owner of that attempt's task.
    Owner,
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(node) => write!(f, "n{node}"),
            Self::Worker => f.write_str("worker"),
            Self::Owner => f.write_str("owner"),
        }
    }
}

#[doc(hidden)]
impl From<Who> for String {
    fn from(who: Who) -> Self {
        who.to_string()
    }
}

#[doc(hidden)]
impl TryFrom<String> for Who {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match (text.trim(), text.trim().strip_prefix('n').map(str::parse)) {
            ("worker", _) => Ok(Self::Worker),
            ("owner", _) => Ok(Self::Owner),
            (_, Some(Ok(node))) => Ok(Self::Node(node)),
            _ => Err(format!("unknown node {text:?}, expected `worker`, `owner`, `n0`, `n1`, …")),
        }
    }
}

// One that stays in force is sent to real processes in a binary format, so it may skip no field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumDiscriminants)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[strum_discriminants(
    name(FaultKind),
    vis(pub),
    derive(PartialOrd, Ord, strum::Display),
    non_exhaustive,
    strum(serialize_all = "kebab-case"),
    doc = "A kind of [`Fault`]."
)]
#[cfg_attr(test, strum_discriminants(derive(strum::VariantArray)))]
pub(crate) enum Action {
    /// [`Fault::crash`].
    Crash(Who),
    /// [`Fault::power_loss`].
    PowerLoss(Who),
    /// [`Fault::restart`].
    Restart(Who),
    /// [`Fault::leave`].
    Leave {
        node: Who,
        #[serde(with = "humantime_serde")]
        grace: Duration,
        /// [`Fault::drain`].
        #[serde(default, skip_serializing_if = "super::is_default")]
        by_operator: bool,
    },
    /// [`Fault::join`].
    Join(Who),
    /// [`Fault::pause`].
    Pause(Who),
    /// [`Fault::drift`].
    Drift { node: Who, percent: i8 },
    /// [`Fault::partition`].
    Partition(Vec<Who>),
    /// [`Fault::sever`].
    Sever(Who, Who),
    /// [`Fault::cut`].
    Cut { from: Who, to: Who },
    /// [`Fault::blip`].
    Blip(Who),
    /// [`Fault::reset`].
    Reset(Who, Who),
    /// [`Fault::slow`].
    Slow { between: (Who, Who), bytes_per_second: u32 },
    /// [`Fault::full_disk`].
    FullDisk(Who),
    /// [`Fault::damage`].
    Damage(Who),
    /// [`Fault::failing`].
    Failing(Who),
    /// [`Fault::hanging`].
    Hanging(Who),
    /// [`Fault::sluggish`].
    Sluggish {
        node: Who,
        #[serde(with = "humantime_serde")]
        delay: Duration,
    },
    /// [`Fault::wedged`].
    Wedged(Who),
    /// [`Fault::other_build`].
    OtherBuild(Who),
    /// [`Fault::clock_ahead`] and [`Fault::clock_behind`].
    Skew {
        node: Who,
        #[serde(default, with = "humantime_serde")]
        ahead: Duration,
        #[serde(default, with = "humantime_serde")]
        behind: Duration,
    },
    /// [`Fault::store_outage`], and the others whose names begin with `store`.
    Store {
        trouble: Trouble,
        /// Only this node's calls have it.
        #[serde(default)]
        node: Option<Who>,
        #[serde(default, with = "humantime_serde")]
        by: Duration,
    },
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Trouble {
    Down,
    Silent,
    Slow,
    Refusing,
    LosingAnswers,
    ClockAhead,
    ClockBehind,
}

impl FaultKind {
    /// Every one.
    pub const ALL: &[Self] = &[
        Self::Crash,
        Self::PowerLoss,
        Self::Restart,
        Self::Leave,
        Self::Join,
        Self::Pause,
        Self::Drift,
        Self::Partition,
        Self::Sever,
        Self::Cut,
        Self::Blip,
        Self::Reset,
        Self::Slow,
        Self::FullDisk,
        Self::Damage,
        Self::Failing,
        Self::Hanging,
        Self::Sluggish,
        Self::Wedged,
        Self::OtherBuild,
        Self::Skew,
        Self::Store,
    ];

    /// Whether it strikes a node's tasks, and leaves the node and its links as they are.
    pub(crate) fn is_sickness(self) -> bool {
        use FaultKind::*;
        matches!(self, Failing | Hanging | Sluggish | Wedged | OtherBuild)
    }
}

impl Action {
    pub fn targets(&mut self) -> Vec<&mut Who> {
        match self {
            Self::Crash(a) | Self::PowerLoss(a) | Self::Restart(a) | Self::Join(a) => vec![a],
            Self::Pause(a) | Self::Blip(a) | Self::FullDisk(a) | Self::Damage(a) => vec![a],
            Self::Failing(a) | Self::Hanging(a) | Self::Wedged(a) | Self::OtherBuild(a) => vec![a],
            Self::Sluggish { node, .. } | Self::Skew { node, .. } => vec![node],
            Self::Leave { node, .. } | Self::Drift { node, .. } => vec![node],
            Self::Partition(side) => side.iter_mut().collect(),
            Self::Sever(a, b) | Self::Reset(a, b) | Self::Cut { from: a, to: b } => vec![a, b],
            Self::Slow { between: (a, b), .. } => vec![a, b],
            Self::Store { node, .. } => node.iter_mut().collect(),
        }
    }

    /// Whether it is a sickness of this node.
    pub fn sickens(&self, node: usize) -> bool {
        FaultKind::from(self).is_sickness() && *self.clone().targets()[0] == Who::Node(node)
    }

    /// Whether it stops what node `from` sends to node `to`.
    pub fn cuts(&self, from: usize, to: usize) -> bool {
        let (from, to) = (Who::Node(from), Who::Node(to));
        match self {
            Self::Partition(side) => side.contains(&from) != side.contains(&to),
            Self::Blip(node) => (*node == from) != (*node == to),
            Self::Sever(a, b) => (*a, *b) == (from, to) || (*a, *b) == (to, from),
            Self::Cut { from: a, to: b } => (*a, *b) == (from, to),
            _ => false,
        }
    }

    /// The bytes a second to which it slows what goes between two nodes.
    pub fn slows(&self, a: usize, b: usize) -> Option<u32> {
        let Self::Slow { between, bytes_per_second } = self else { return None };
        is_pair(*between, a, b).then_some(*bytes_per_second)
    }

    /// Whether it keeps two nodes from talking, for a while or for an instant.
    pub fn interrupts(&self, a: usize, b: usize) -> bool {
        match self {
            Self::Pause(node) => [Who::Node(a), Who::Node(b)].contains(node),
            Self::Reset(x, y) => is_pair((*x, *y), a, b),
            _ => self.cuts(a, b) || self.cuts(b, a),
        }
    }
}

fn is_pair(pair: (Who, Who), a: usize, b: usize) -> bool {
    pair == (Who::Node(a), Who::Node(b)) || pair == (Who::Node(b), Who::Node(a))
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", FaultKind::from(self))?;
        match self {
            Self::Cut { from, to } => return write!(f, " {from} -> {to}"),
            Self::Store { trouble, node, by } => {
                write!(f, " {trouble}")?;
                node.iter().try_for_each(|node| write!(f, " for {node}"))?;
                return if by.is_zero() { Ok(()) } else { write!(f, " by {by:?}") };
            }
            _ => self.clone().targets().iter().try_for_each(|who| write!(f, " {who}"))?,
        }
        match self {
            Self::Leave { grace, .. } => write!(f, " within {grace:?}"),
            Self::Sluggish { delay, .. } => write!(f, " by {delay:?}"),
            Self::Skew { ahead, behind, .. } if ahead >= behind => {
                write!(f, " ahead by {:?}", *ahead - *behind)
            }
            Self::Skew { ahead, behind, .. } => write!(f, " behind by {:?}", *behind - *ahead),
            Self::Drift { percent, .. } => write!(f, " by {percent}%"),
            Self::Slow { bytes_per_second, .. } => write!(f, " to {bytes_per_second} bytes/s"),
            _ => Ok(()),
        }
    }
}

/// Something that goes wrong.
///
/// Without [`lasting`](Self::lasting) it stays while the simulator checks that all work ends. Then
/// the network is healed and paused nodes go on, for the last checks; the dead stay dead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub(crate) action: Action,
    pub(crate) lasting: Option<Duration>,
}

impl Fault {
    pub(crate) fn of(action: Action) -> Self {
        Self { action, lasting: None }
    }

    /// As SIGKILL: its connections close, and its address refuses new ones.
    pub fn crash(node: Who) -> Self {
        Self::of(Action::Crash(node))
    }

    /// It dies and nobody is told: its connections and its address fall silent.
    pub fn power_loss(node: Who) -> Self {
        Self::of(Action::PowerLoss(node))
    }

    /// It is killed, if it runs, and starts again at once under the same name and address.
    pub fn restart(node: Who) -> Self {
        Self::of(Action::Restart(node))
    }

    /// It drains and says goodbye. A [service](crate::Sim::service) gets its shutdown signal instead,
    /// and is killed if it has not exited after `grace`.
    pub fn leave(node: Who, grace: Duration) -> Self {
        Self::of(Action::Leave { node, grace, by_operator: false })
    }

    /// As [`leave`](Self::leave), but an operator asks for it over a connection, as `tasklane drain`
    /// does. A node that only dials just leaves.
    pub fn drain(node: Who, grace: Duration) -> Self {
        Self::of(Action::Leave { node, grace, by_operator: true })
    }

    /// The node with this number is absent from the start, and starts now.
    pub fn join(node: usize) -> Self {
        Self::of(Action::Join(Who::Node(node)))
    }

    /// As SIGSTOP: nothing of it runs while its clock goes on.
    pub fn pause(node: Who) -> Self {
        Self::of(Action::Pause(node))
    }

    /// Its clock runs faster or slower. Tasklane allows for 5% either way.
    pub fn drift(node: Who, percent: i8) -> Self {
        Self::of(Action::Drift { node, percent })
    }

    /// Its [wall clock](crate::WallClock) steps forward by this much, and back when the fault ends.
    /// A restart does not mend it. Its monotonic clock, which is all that Tasklane goes by, is spared.
    pub fn clock_ahead(node: Who, by: Duration) -> Self {
        Self::of(Action::Skew { node, ahead: by, behind: Duration::ZERO })
    }

    /// As [`clock_ahead`](Self::clock_ahead), the other way.
    pub fn clock_behind(node: Who, by: Duration) -> Self {
        Self::of(Action::Skew { node, ahead: Duration::ZERO, behind: by })
    }

    /// Nothing passes between these nodes and the others.
    pub fn partition(side: impl IntoIterator<Item = Who>) -> Self {
        Self::of(Action::Partition(side.into_iter().collect()))
    }

    /// Nothing passes between two nodes, though both reach the others.
    pub fn sever(a: Who, b: Who) -> Self {
        Self::of(Action::Sever(a, b))
    }

    /// Nothing passes in one direction.
    pub fn cut(from: Who, to: Who) -> Self {
        Self::of(Action::Cut { from, to })
    }

    /// It is cut off for two fifths of its failure timeout, unless `lasting` says otherwise.
    pub fn blip(node: Who) -> Self {
        Self::of(Action::Blip(node))
    }

    /// The connections between two nodes are reset, and what was in transit is lost.
    pub fn reset(a: Who, b: Who) -> Self {
        Self::of(Action::Reset(a, b))
    }

    /// Each connection between two nodes carries only this much.
    pub fn slow(a: Who, b: Who, bytes_per_second: u32) -> Self {
        Self::of(Action::Slow { between: (a, b), bytes_per_second })
    }

    /// Writes to its spill file fail. Only a job that outgrows `shuffle_memory` notices.
    pub fn full_disk(node: Who) -> Self {
        Self::of(Action::FullDisk(node))
    }

    /// Its spill file, if it has one, loses its second half.
    pub fn damage(node: Who) -> Self {
        Self::of(Action::Damage(node))
    }

    /// Each body that it starts fails at once, as by a panic.
    pub fn failing(node: Who) -> Self {
        Self::of(Action::Failing(node))
    }

    /// Each body that it starts waits until the fault ends. Without an attempt timeout or
    /// [`lasting`](Self::lasting), such a task never ends.
    pub fn hanging(node: Who) -> Self {
        Self::of(Action::Hanging(node))
    }

    /// Each body that it starts takes this much longer.
    pub fn sluggish(node: Who, delay: Duration) -> Self {
        Self::of(Action::Sluggish { node, delay })
    }

    /// It sends heartbeats, but its free slots start nothing, as when its host's runtime is blocked.
    pub fn wedged(node: Who) -> Self {
        Self::of(Action::Wedged(node))
    }

    /// It cannot decode any task, as a build whose types have changed without a new version.
    pub fn other_build(node: Who) -> Self {
        Self::of(Action::OtherBuild(node))
    }

    fn of_store(trouble: Trouble, node: Option<Who>, by: Duration) -> Self {
        Self { action: Action::Store { trouble, node, by }, lasting: None }
    }

    /// Every call to the [store](crate::Sim::store) fails, as while its server restarts.
    pub fn store_outage() -> Self {
        Self::of_store(Trouble::Down, None, Duration::ZERO)
    }

    /// One node's calls to the store get no answer. Some of them commit even so.
    pub fn store_cut(node: Who) -> Self {
        Self::of_store(Trouble::Silent, Some(node), Duration::ZERO)
    }

    /// Each call to the store takes up to this much longer.
    pub fn store_slow(by: Duration) -> Self {
        Self::of_store(Trouble::Slow, None, by)
    }

    /// The store refuses half of its calls, as with a disk that is all but full.
    pub fn store_refusing() -> Self {
        Self::of_store(Trouble::Refusing, None, Duration::ZERO)
    }

    /// Half of the store's calls seem to fail, and commit then or seconds later.
    pub fn store_losing_answers() -> Self {
        Self::of_store(Trouble::LosingAnswers, None, Duration::ZERO)
    }

    /// The store's clock steps forward, and back again when the fault ends.
    pub fn store_clock_ahead(by: Duration) -> Self {
        Self::of_store(Trouble::ClockAhead, None, by)
    }

    /// The store's clock steps back, and forward again when the fault ends.
    pub fn store_clock_behind(by: Duration) -> Self {
        Self::of_store(Trouble::ClockBehind, None, by)
    }

    /// Ends the fault after this long. A node that died or left starts again.
    #[must_use]
    pub fn lasting(self, duration: Duration) -> Self {
        Self { lasting: Some(duration), ..self }
    }

    /// Its kind.
    pub fn kind(&self) -> FaultKind {
        (&self.action).into()
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.action.fmt(f)?;
        self.lasting.map_or(Ok(()), |lasting| write!(f, " for {lasting:?}"))
    }
}

/// An event in the life of an attempt that can set a fault off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Cue {
    Placed,
    Started,
    Finished,
    Failed,
    Stopped,
}

/// The moment of a fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct When {
    pub(crate) cue: Option<Cue>,
    pub(crate) task: Option<String>,
    pub(crate) nth: u32,
    pub(crate) after: Duration,
}

impl When {
    /// This long after the cluster has formed.
    pub fn at(time: Duration) -> Self {
        Self { cue: None, task: None, nth: 1, after: time }
    }

    fn on<T: Task>(cue: Cue, nth: u32) -> Self {
        Self { cue: Some(cue), task: Some(T::NAME.into()), nth, after: Duration::ZERO }
    }

    /// When an owner sends the `nth` attempt at any `T`, counting from 1.
    pub fn placed<T: Task>(nth: u32) -> Self {
        Self::on::<T>(Cue::Placed, nth)
    }

    /// When the `nth` body of a `T` is entered. It runs to its first wait, and nothing that it has
    /// done by then is heard of before the fault.
    pub fn started<T: Task>(nth: u32) -> Self {
        Self::on::<T>(Cue::Started, nth)
    }

    /// When the `nth` body of a `T` has ended, before its result is sent.
    pub fn finished<T: Task>(nth: u32) -> Self {
        Self::on::<T>(Cue::Finished, nth)
    }

    /// When an owner finds the `nth` attempt at a `T` to have failed.
    pub fn failed<T: Task>(nth: u32) -> Self {
        Self::on::<T>(Cue::Failed, nth)
    }

    /// When an owner tells the `nth` attempt at a `T` to stop.
    pub fn stopped<T: Task>(nth: u32) -> Self {
        Self::on::<T>(Cue::Stopped, nth)
    }

    /// When the `nth` map or reduce of any job is entered.
    pub fn step_started(phase: Phase, nth: u32) -> Self {
        Self { cue: Some(Cue::Started), task: Some(phase.to_string()), nth, after: Duration::ZERO }
    }

    /// When the `nth` map or reduce of any job has ended, before its result is sent.
    pub fn step_finished(phase: Phase, nth: u32) -> Self {
        Self { cue: Some(Cue::Finished), ..Self::step_started(phase, nth) }
    }

    /// This much later.
    #[must_use]
    pub fn after(self, delay: Duration) -> Self {
        Self { after: self.after + delay, ..self }
    }
}
