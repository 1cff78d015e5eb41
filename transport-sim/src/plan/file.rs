//! The saved form of a plan: TOML with one line for each node, group of tasks and fault.

use super::{Action, Ending, FaultPlan, NodeSpec, Step, TaskSpec, Who};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const VERSION: u32 = 1;
const MAX_NODES: usize = 2048;
const MAX_TASKS: u32 = 1_000_000;
const MAX_RETRIES: u32 = 100;
const MAX_SIZE: u32 = 64 << 20;
const MAX_TIME: Duration = Duration::from_secs(24 * 60 * 60);

/// Why a plan cannot be read or run. The text names the line and the field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PlanError(pub(crate) String);

#[derive(Deserialize)]
struct Header {
    version: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    seed: u64,
    failure_timeout: Option<Spanned<humantime_serde::Serde<Duration>>>,
    latency: Option<Spanned<humantime_serde::Serde<Duration>>>,
    #[serde(default)]
    gossip: bool,
    #[serde(default)]
    nodes: Vec<Spanned<NodeSpec>>,
    #[serde(default)]
    tasks: Vec<Spanned<TaskSpec>>,
    #[serde(default)]
    faults: Vec<Spanned<Step>>,
}

fn require(holds: bool, problem: impl fmt::Display) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem.to_string()) }
}

fn within_a_day<const N: usize>(times: [(&str, Option<Duration>); N]) -> Result<(), String> {
    let check =
        |(field, time)| require(time <= Some(MAX_TIME), format_args!("`{field}` is above a day"));
    times.into_iter().try_for_each(check)
}

/// The place and field of a time of `u64::MAX` seconds or more, on which `humantime` can panic.
fn endless_time<'a>(
    field: &'a str,
    value: &'a Spanned<DeValue>,
) -> Option<(Range<usize>, &'a str)> {
    match value.get_ref() {
        DeValue::String(text) => {
            // Only the sum of several terms can panic, so each is read alone.
            let is_unit = u8::is_ascii_alphabetic;
            let terms = text.as_bytes().chunk_by(|a, b| !is_unit(a) || is_unit(b));
            let times =
                terms.filter_map(|it| humantime::parse_duration(str::from_utf8(it).ok()?).ok());
            let sum = times.fold(Duration::ZERO, Duration::saturating_add);
            (sum.as_secs() == u64::MAX).then(|| (value.span(), field))
        }
        DeValue::Array(items) => items.iter().find_map(|item| endless_time(field, item)),
        DeValue::Table(table) => table.iter().find_map(|(key, it)| endless_time(key.get_ref(), it)),
        _ => None,
    }
}

impl Step {
    /// `nodes` is how many there are, if that is known yet.
    pub(crate) fn check(&self, nodes: Option<usize>) -> Result<(), String> {
        require(self.nth > 0, "`nth` counts from 1")?;
        require(
            self.on.is_some() || (self.nth, &self.task) == (1, &None),
            "`nth` and `task` need `on`",
        )?;
        within_a_day([("after", Some(self.after)), ("for", self.lasting)])?;
        for who in self.fault.clone().targets() {
            match (*who, nodes) {
                (Who::Node(node), Some(nodes)) if node >= nodes => {
                    return Err(format!(
                        "`fault` names {who}, and the last node is n{}",
                        nodes - 1
                    ));
                }
                (Who::Node(_), _) => {}
                _ => require(
                    self.on.is_some(),
                    format_args!("`fault` names `{who}`, which needs `on`"),
                )?,
            }
        }
        match self.fault {
            Action::Drift { percent, .. } => {
                require((-50..=50).contains(&percent), "`percent` must be between -50 and 50")
            }
            Action::Slow { bytes_per_second, .. } => {
                require(bytes_per_second > 0, "`bytes_per_second` is zero")
            }
            Action::Leave { grace, .. } => within_a_day([("grace", Some(grace))]),
            Action::Store { by, .. } => within_a_day([("by", Some(by))]),
            Action::Skew { ahead, behind, .. } => {
                within_a_day([("ahead", Some(ahead)), ("behind", Some(behind))])
            }
            _ => Ok(()),
        }
    }
}

impl NodeSpec {
    fn check(&self, node: usize, plan: &FaultPlan) -> Result<(), String> {
        require(
            !self.reused || (plan.gossip && node > 0),
            "`reused` needs an address that is in nobody's peers: set `gossip`, and spare n0",
        )?;
        require(self.twin_of.is_none_or(|it| it.0 < node), "`twin_of` must name an earlier node")
    }
}

impl TaskSpec {
    fn check(&self, nodes: usize) -> Result<(), String> {
        require(self.owner.0 < nodes, format_args!("`owner` is not among the {nodes} `nodes`"))?;
        require(self.count <= MAX_TASKS, format_args!("`count` is above {MAX_TASKS}"))?;
        require(
            self.failover.retries() <= MAX_RETRIES,
            format_args!("`failover` is above {MAX_RETRIES}"),
        )?;
        require(
            self.size.max(self.result_size) <= MAX_SIZE,
            "`size` or `result_size` is above 64 MiB",
        )?;
        require(
            self.job.is_none() || (self.keys, self.children, self.broadcast) == (0, 0, false),
            "`job` does not go with `keys`, `children` or `broadcast`",
        )?;
        require(!self.at_start || self.count == 1, "`at_start` does not go with `count`")?;
        let is_plain = (&self.job, &self.tree, self.children, self.ends, self.keys, self.broadcast)
            == (&None, &None, 0, Ending::Value, 0, false);
        require(
            self.aggregator.is_none() || (is_plain && self.size <= 1 << 20),
            "`aggregator` does not go with `job`, `tree`, `children`, `ends`, `keys`, `broadcast` or a `size` above 1 MiB",
        )?;
        if let Some(tree) = &self.tree {
            require(
                (1..=10 * MAX_TASKS).contains(&tree.leaves),
                "`leaves` must be between 1 and ten million",
            )?;
            let is_plain = (&self.job, self.children, self.ends) == (&None, 0, Ending::Value);
            require(is_plain, "`tree` does not go with `job`, `children` or `ends`")?;
            require(
                self.keys == 0 && !self.broadcast,
                "`tree` does not go with `keys` or `broadcast`",
            )?;
        }
        if let Some(graph) = &self.graph {
            require(graph.steps > 0, "`steps` is zero")?;
            require(
                is_plain && (&self.aggregator, &self.durable, self.map) == (&None, &None, 0),
                "`graph` does not go with `job`, `tree`, `aggregator`, `durable`, `children`, `ends`, `keys`, `map` or `broadcast`",
            )?;
        }
        let mut limits = self.limit.iter().chain(&self.child_limit);
        require(limits.all(|it| it.size > 0), "the `size` of a limit is zero")?;
        require(
            self.rate.as_ref().is_none_or(|it| it.count > 0 && !it.period.is_zero()),
            "the `count` or the `period` of a `rate` is zero",
        )?;
        if let Some(durable) = &self.durable {
            require(
                self.after.is_zero() && !self.slotless,
                "`durable` does not go with `slotless`, and has a `delay` in place of `after`",
            )?;
            let is_plain = (&self.job, &self.tree, &self.aggregator) == (&None, &None, &None)
                && (self.children, self.keys, self.map, self.broadcast, self.timeout)
                    == (0, 0, 0, false, None);
            require(
                is_plain,
                "`durable` does not go with `job`, `tree`, `aggregator`, `children`, `keys`, `map`, `broadcast` or `timeout`",
            )?;
            let ends = self.ends != Ending::Undecodable
                && (self.ends != Ending::Hang || self.attempt_timeout.is_some());
            require(ends, "a `durable` task would never end so; `hang` needs `attempt_timeout`")?;
            let is_whole =
                |it: Duration| !it.is_zero() && it.subsec_nanos().is_multiple_of(1_000_000);
            require(
                durable.schedule.is_none_or(is_whole),
                "`schedule` must be a whole number of milliseconds",
            )?;
            within_a_day([("delay", Some(durable.delay)), ("schedule", durable.schedule)])?;
        }
        let limits = [self.timeout, self.attempt_timeout, self.cancel_after];
        require(
            self.ends != Ending::Hang || limits.iter().any(Option::is_some),
            "`ends` is `hang`, which needs `timeout`, `attempt_timeout` or `cancel_after`",
        )?;
        within_a_day([
            ("at", Some(self.at)),
            ("every", Some(self.every.saturating_mul(self.count))),
            ("work", Some(self.work)),
            ("timeout", self.timeout),
            ("attempt_timeout", self.attempt_timeout),
            ("cancel_after", self.cancel_after),
            ("backoff", self.backoff),
            ("second_after", self.second_after),
            ("after", Some(self.after)),
            ("period", self.rate.as_ref().map(|it| it.period)),
        ])
    }
}

impl FromStr for FaultPlan {
    type Err = PlanError;

    /// Letter case has no meaning anywhere in a plan.
    fn from_str(text: &str) -> Result<Self, PlanError> {
        let text = text.to_ascii_lowercase().replace("\r\n", "\n").replace('\r', "\n");
        let syntax = |error: toml::de::Error| {
            let error = error.to_string();
            // The error quotes its line.
            let space = error.chars().find(|it| it.is_whitespace() && !it.is_ascii());
            let hint = space.map(|it| {
                format!("; this line has U+{:04X}, which is no space in TOML", u32::from(it))
            });
            PlanError(format!("{}{}", error.trim_end(), hint.unwrap_or_default()))
        };
        let Header { version } = toml::from_str(&text).map_err(syntax)?;
        if version != VERSION {
            return Err(PlanError(format!(
                "`version` is {version}, and this build reads version {VERSION}"
            )));
        }
        let at = |span: Range<usize>, checked: Result<(), String>| {
            let line = || text[..span.start].matches('\n').count() + 1;
            checked.map_err(|problem| PlanError(format!("line {}: {problem}", line())))
        };
        let root = DeTable::parse(&text).map_err(syntax)?;
        let root = Spanned::new(root.span(), DeValue::Table(root.into_inner()));
        if let Some((span, field)) = endless_time("", &root) {
            at(span, Err(format!("`{field}` is above a day")))?;
        }
        let file: File = toml::from_str(&text).map_err(syntax)?;
        let mut plan = Self { seed: file.seed, gossip: file.gossip, ..Self::default() };
        if let Some(timeout) = file.failure_timeout {
            plan.failure_timeout = **timeout.get_ref();
            let fits = (Duration::from_millis(10)..=MAX_TIME).contains(&plan.failure_timeout);
            at(timeout.span(), require(fits, "`failure_timeout` must be between 10ms and a day"))?;
            // The default is printed, so it has to fit as well.
            plan.latency = plan.latency.min(plan.failure_timeout / 32);
        }
        if let Some(latency) = file.latency {
            plan.latency = **latency.get_ref();
            let fits =
                (Duration::from_micros(1)..=plan.failure_timeout / 32).contains(&plan.latency);
            at(
                latency.span(),
                require(fits, "`latency` must be between 1us and 1/32 of `failure_timeout`"),
            )?;
        }
        for node in file.nodes {
            at(
                node.span(),
                require(
                    plan.nodes.len() < MAX_NODES,
                    format_args!("more than {MAX_NODES} `nodes`"),
                ),
            )?;
            at(
                node.span(),
                require(
                    !(plan.nodes.is_empty() && node.get_ref().dial_only),
                    "the first node cannot be `dial_only`",
                ),
            )?;
            let NodeSpec { shuffle_memory, aggregator_memory, worker_memory, .. } = *node.get_ref();
            let fits = [shuffle_memory, aggregator_memory, worker_memory]
                .iter()
                .all(|it| *it == 0 || *it >= 1024);
            at(
                node.span(),
                require(
                    fits,
                    "`shuffle_memory`, `worker_memory` or `aggregator_memory` is below 1024",
                ),
            )?;
            at(node.span(), node.get_ref().check(plan.nodes.len(), &plan))?;
            plan.nodes.push(node.into_inner());
        }
        for task in file.tasks {
            at(task.span(), task.get_ref().check(plan.nodes.len()))?;
            let TaskSpec { durable, owner, .. } = task.get_ref();
            at(
                task.span(),
                require(
                    durable.is_none() || plan.nodes[owner.0].store,
                    "`durable` needs an `owner` with a `store`",
                ),
            )?;
            plan.tasks.push(task.into_inner());
        }
        for step in file.faults {
            at(
                step.span(),
                step.get_ref().check(Some(plan.nodes.len()).filter(|nodes| *nodes > 0)),
            )?;
            let mut step = step.into_inner();
            // An escape can spell a capital, which would be printed as one.
            step.task.iter_mut().for_each(|task| task.make_ascii_lowercase());
            plan.faults.push(step);
        }
        Ok(plan)
    }
}

impl FaultPlan {
    /// Reads a saved plan.
    ///
    /// # Errors
    /// If the file cannot be read or is no plan. The message names the file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, PlanError> {
        let named =
            |error: &dyn fmt::Display| PlanError(format!("{}: {error}", path.as_ref().display()));
        std::fs::read_to_string(&path)
            .map_err(|error| named(&error))?
            .parse()
            .map_err(|error| named(&error))
    }
}

fn list<T: Serialize>(f: &mut fmt::Formatter<'_>, name: &str, items: &[T]) -> fmt::Result {
    if items.is_empty() {
        return Ok(());
    }
    writeln!(f, "{name} = [")?;
    for item in items {
        let mut line = String::new();
        item.serialize(toml::ser::ValueSerializer::new(&mut line)).map_err(|_| fmt::Error)?;
        writeln!(f, "  {line},")?;
    }
    writeln!(f, "]")
}

impl fmt::Display for FaultPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "version = {VERSION}\nseed = {}", self.seed)?;
        if !self.nodes.is_empty() || self.failure_timeout != Self::default().failure_timeout {
            writeln!(
                f,
                "failure_timeout = \"{}\"",
                humantime::format_duration(self.failure_timeout)
            )?;
        }
        writeln!(f, "latency = \"{}\"", humantime::format_duration(self.latency))?;
        if self.gossip {
            writeln!(f, "gossip = true")?;
        }
        list(f, "nodes", &self.nodes)?;
        list(f, "tasks", &self.tasks)?;
        list(f, "faults", &self.faults)
    }
}

impl FaultPlan {
    /// Checks the faults that were added in code, or are to strike a test's own nodes.
    pub(crate) fn check_faults(&self, nodes: usize) -> Result<(), PlanError> {
        self.faults.iter().enumerate().try_for_each(|(place, step)| {
            let named =
                |problem| PlanError(format!("fault {} ({}): {problem}", place + 1, step.fault));
            step.check(Some(nodes)).map_err(named)
        })
    }
}
