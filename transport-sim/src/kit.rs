//! The users' test kit: their own tasks and policies on a simulated cluster.

use crate::check::Rules;
use crate::generate::{Dice, Targets};
use crate::harness::Harness;
use crate::hosted::{self, MIN_TIMEOUT, NodeState, Scenario, TICK, Test};
use crate::{Failure, FaultPlan, Faults, History, Run, Violation, panics, shrink};
use futures_util::FutureExt;
use std::any::Any;
use std::error::Error;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tasklane::{Node, NodeBuilder};

/// Set to a seed or to the path of a saved plan, it has a test run only that.
const REPLAY: &str = "TASKLANE_REPLAY";

type Describe = Box<dyn Fn(NodeBuilder) -> NodeBuilder>;
/// One run's world, and how to give it to a node.
type World = (Arc<dyn Any + Send + Sync>, Describe);
type Check = Box<dyn Fn(&History)>;

/// Where the faults of a [`Sim`] come from: [`Faults`] to draw from, or one [`FaultPlan`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum FaultSource {
    /// Each seed draws its own.
    Drawn(Faults),
    /// Every seed has these.
    Planned(FaultPlan),
}

impl From<Faults> for FaultSource {
    fn from(faults: Faults) -> Self {
        Self::Drawn(faults)
    }
}

impl From<FaultPlan> for FaultSource {
    fn from(plan: FaultPlan) -> Self {
        Self::Planned(plan)
    }
}

/// What the runs of a [`Sim`] or of a contract check came to when all of them passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The runs.
    pub seeds: u64,
    /// The tasks in all of them.
    pub tasks: usize,
    /// The retries that were granted. With none, failover was not put to the test.
    pub retries: u64,
    /// The faults that struck.
    pub faults: usize,
}

impl Summary {
    pub(crate) fn add(&mut self, history: &History) {
        self.seeds += 1;
        self.tasks += history.tasks.len();
        self.retries += history.tasks.iter().map(|task| u64::from(task.retries)).sum::<u64>();
        self.faults += history.faults.len();
    }
}

/// Runs your own tasks, with the real driver and codec, on a simulated cluster under faults.
///
/// Every run is checked against all of Tasklane's [promises](crate::Promise) and your own checks.
/// The nodes are named `n1`, `n2` and so on. Your test submits through one more, `n0`, which has no
/// slots and never dies.
///
/// A seed replays exactly if your tasks are deterministic: they must not use threads, the system's
/// clock or randomness, a `HashMap`'s order, `watch` channels, or `select!` without `biased`.
///
/// ```
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
/// use tasklane::{Context, Task, TaskError};
/// use tasklane_sim::{Faults, Sim};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Charge;
///
/// impl Task for Charge {
///     const NAME: &'static str = "charge";
///     type Output = ();
///     type Error = TaskError;
///
///     async fn run(self, cx: Context) -> Result<(), TaskError> {
///         cx.state::<AtomicU32>()?.fetch_add(1, Relaxed);
///         Ok(())
///     }
/// }
///
/// Sim::new()
///     .world(AtomicU32::default)
///     .nodes(3, |node| node.register::<Charge>())
///     .faults(Faults::all())
///     .check("charged at most once", |history| {
///         assert!(history.world::<AtomicU32>().load(Relaxed) <= 1);
///     })
///     .seeds(0..20)
///     .run(|node| async move {
///         let _may_fail = node.submit(Charge).await;
///         Ok(())
///     });
/// ```
#[must_use = "a simulation does nothing until it is run"]
pub struct Sim {
    worlds: Vec<Box<dyn Fn() -> World>>,
    groups: Vec<(usize, Describe)>,
    client: Describe,
    faults: FaultSource,
    checks: Vec<(String, Check)>,
    seeds: Option<Range<u64>>,
    time_limit: Duration,
    folder: PathBuf,
}

tasklane_core::opaque_debug!(Sim);

impl Default for Sim {
    fn default() -> Self {
        Self::new()
    }
}

impl Sim {
    /// A simulation with no nodes and no faults yet.
    pub fn new() -> Self {
        Self {
            worlds: Vec::new(),
            groups: Vec::new(),
            client: Box::new(|builder| builder),
            faults: Faults::none().into(),
            checks: Vec::new(),
            seeds: None,
            time_limit: Duration::from_secs(600),
            folder: std::env::temp_dir().join("tasklane-failures"),
        }
    }

    /// Something outside the cluster, such as a database. It is made afresh for each run and outlives
    /// crashes. Tasks read it as state, and checks through [`History::world`].
    pub fn world<W: Send + Sync + 'static>(mut self, make: impl Fn() -> W + 'static) -> Self {
        self.worlds.push(Box::new(move || {
            let world = Arc::new(make());
            (world.clone(), Box::new(move |builder| builder.shared_state(world.clone())))
        }));
        self
    }

    /// Adds `count` nodes, with two slots unless `describe` says otherwise. It is called again at
    /// each restart.
    pub fn nodes(
        mut self,
        count: usize,
        describe: impl Fn(NodeBuilder) -> NodeBuilder + 'static,
    ) -> Self {
        self.groups.push((count, Box::new(describe)));
        self
    }

    /// Changes `n0`, which is otherwise like the first of the nodes but without slots.
    pub fn client(self, describe: impl Fn(NodeBuilder) -> NodeBuilder + 'static) -> Self {
        Self { client: Box::new(describe), ..self }
    }

    /// The faults. Drawn ones are aimed at the span of the test, which one run without any measures.
    pub fn faults(self, faults: impl Into<FaultSource>) -> Self {
        Self { faults: faults.into(), ..self }
    }

    /// Adds a check of your own for the end of each run. It fails by panicking.
    pub fn check(mut self, name: impl Into<String>, check: impl Fn(&History) + 'static) -> Self {
        self.checks.push((name.into(), Box::new(check)));
        self
    }

    /// The seeds to run. The default is `0..100`, or with a plan that plan's seed.
    pub fn seeds(self, seeds: Range<u64>) -> Self {
        Self { seeds: Some(seeds), ..self }
    }

    /// The simulated time after the last fault by which the test and its tasks must have ended. The
    /// default is ten minutes.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Where [`run`](Self::run) saves a failure's plan and timeline. The default is
    /// `tasklane-failures` in the system's temporary folder.
    pub fn save_failures_in(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), ..self }
    }

    /// Runs `test` once for each seed, when the cluster has formed.
    ///
    /// # Panics
    /// At the first failure, with its report. And as [`try_run`](Self::try_run).
    #[track_caller]
    pub fn run<F>(self, test: impl Fn(Node) -> F + 'static) -> Summary
    where
        F: Future<Output = Result<(), Box<dyn Error>>> + 'static,
    {
        let folder = self.folder.clone();
        match self.try_run(test) {
            Ok(summary) => summary,
            Err(failure) => panic!("{failure}{}", save(&failure, &folder)),
        }
    }

    /// As [`run`](Self::run), for proptest and for tests that expect a failure.
    ///
    /// # Errors
    /// The first failure, shrunk to the faults that matter.
    ///
    /// # Panics
    /// If there are no seeds or nodes, a fault names a node that does not exist, a node's failure
    /// timeout is below a second, or `TASKLANE_REPLAY` is neither a seed nor a plan.
    #[track_caller]
    pub fn try_run<F>(self, test: impl Fn(Node) -> F + 'static) -> Result<Summary, Box<Failure>>
    where
        F: Future<Output = Result<(), Box<dyn Error>>> + 'static,
    {
        let test: Test = Rc::new(move |node| {
            test(node).map(|it| it.map_err(|error| error.to_string())).boxed_local()
        });
        assert!(self.count() > 1, "the simulation has no nodes; add some with `Sim::nodes`");
        let mut summary = Summary::default();
        for plan in self.plans(&test) {
            plan.check_faults(self.count()).unwrap_or_else(|error| panic!("{error}"));
            let run = self.once(&plan, &test);
            summary.add(&run.history);
            if let Some(failure) = Failure::of(plan, run) {
                let replay = format!("{REPLAY}={} {}", failure.seed, command());
                let failure = match replayed() {
                    Some(Err(_)) => failure,
                    _ => shrink::shrink(failure, |plan| Some(self.once(plan, &test)))
                        .with_replay(replay),
                };
                return Err(Box::new(failure));
            }
        }
        assert!(summary.seeds > 0, "the range of seeds is empty");
        Ok(summary)
    }

    fn count(&self) -> usize {
        1 + self.groups.iter().map(|(count, _)| count).sum::<usize>()
    }

    fn plans(&self, test: &Test) -> Box<dyn Iterator<Item = FaultPlan> + '_> {
        let seeds = match (replayed(), &self.faults) {
            (Some(Err(path)), _) => {
                let plan = FaultPlan::load(path)
                    .unwrap_or_else(|error| panic!("{REPLAY} is no seed and no plan: {error}"));
                assert!(
                    plan.nodes.is_empty(),
                    "{REPLAY} names a plan with its own `nodes`, which is not a test's"
                );
                return Box::new([plan].into_iter());
            }
            (Some(Ok(seed)), _) => seed..=seed,
            _ if self.seeds.as_ref().is_some_and(Range::is_empty) => {
                return Box::new(std::iter::empty());
            }
            (None, source) => match (&self.seeds, source) {
                (Some(seeds), _) => seeds.start..=seeds.end - 1,
                (None, FaultSource::Planned(plan)) => plan.seed..=plan.seed,
                (None, FaultSource::Drawn(_)) => 0..=99,
            },
        };
        match &self.faults {
            FaultSource::Planned(plan) => Box::new(seeds.map(|seed| plan.clone().with_seed(seed))),
            FaultSource::Drawn(faults) => {
                let targets = self.measure(test);
                Box::new(seeds.map(move |seed| {
                    let faults = faults.draw(&mut Dice::new(seed), &targets);
                    FaultPlan { seed, latency: 2 * TICK, faults, ..FaultPlan::new() }
                }))
            }
        }
    }

    fn measure(&self, test: &Test) -> Targets {
        let History { tasks, lives, .. } = self.once(&FaultPlan::new(), test).history;
        Targets {
            nodes: self.count(),
            span: tasks.iter().filter_map(|task| task.resolved).max().unwrap_or_default(),
            attempts: tasks.iter().map(|task| task.attempts.len()).sum(),
            steps: tasks.iter().filter(|task| task.step.is_some()).count(),
            failure_timeout: lives
                .iter()
                .map(|life| life.failure_timeout)
                .min()
                .unwrap_or(MIN_TIMEOUT),
        }
    }

    fn once(&self, plan: &FaultPlan, test: &Test) -> Run {
        let scenario =
            Users { sim: self, worlds: self.worlds.iter().map(|make| make()).collect(), test };
        let rules = Rules::new(2 * TICK);
        let harness =
            Harness::new(Arc::new(plan.clone()), self.count(), rules, Some(self.time_limit));
        let Run { mut history, violation } = hosted::run(&scenario, harness, None);
        let hasty = history.lives.iter().find(|life| life.failure_timeout < MIN_TIMEOUT);
        assert!(
            hasty.is_none(),
            "a simulated node's `failure_timeout` must be at least {MIN_TIMEOUT:?}"
        );
        history.worlds = scenario.worlds.into_iter().map(|(world, _)| world).collect();
        let violation = violation.or_else(|| {
            self.checks.iter().find_map(|(name, check)| {
                let message = panics::catch(|| check(&history)).err()?;
                Some(Violation { promise: name.clone(), message, at: history.now, task: None })
            })
        });
        let violation = violation
            .map(|it| Violation { task: it.task.or_else(|| history.likeliest_culprit()), ..it });
        Run { history, violation }
    }
}

struct Users<'a> {
    sim: &'a Sim,
    worlds: Vec<World>,
    test: &'a Test,
}

impl Scenario for Users<'_> {
    fn describe(&self, node: usize, builder: NodeBuilder, _: &NodeState) -> (NodeBuilder, bool) {
        let builder = self.worlds.iter().fold(builder, |builder, (_, give)| give(builder));
        let mut all = self
            .sim
            .groups
            .iter()
            .flat_map(|(count, describe)| std::iter::repeat_n(describe, *count));
        let builder = all.nth(node.saturating_sub(1)).expect("every node has a group")(builder);
        (if node == 0 { (self.sim.client)(builder.name("n0").slots(0)) } else { builder }, true)
    }

    fn test(&self) -> Option<Test> {
        Some(self.test.clone())
    }
}

/// The seed, or else the path, that the environment asks for.
fn replayed() -> Option<Result<u64, PathBuf>> {
    let value = std::env::var_os(REPLAY).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().trim().parse().map_err(|_| value.into()))
}

/// The test harness names each test's thread after it.
fn test_name() -> Option<String> {
    std::thread::current().name().filter(|name| *name != "main").map(String::from)
}

fn command() -> String {
    test_name().map_or("<the command that ran this>".into(), |name| format!("cargo test {name}"))
}

/// Saves the plan and the timeline, and says where.
fn save(failure: &Failure, folder: &Path) -> String {
    let name = test_name().unwrap_or("sim".into()).replace(|it: char| !it.is_alphanumeric(), "_");
    let [plan, page] =
        ["toml", "html"].map(|kind| folder.join(format!("{name}-{}.{kind}", failure.seed)));
    let saved = std::fs::create_dir_all(folder)
        .and_then(|()| std::fs::write(&plan, failure.plan.to_string()))
        .and_then(|()| std::fs::write(&page, failure.timeline()));
    match saved {
        Ok(()) => format!(
            "\nThe plan is in {}; {REPLAY} takes that path too.\nIts timeline is in {}.",
            plan.display(),
            page.display()
        ),
        Err(error) => format!("\nThe plan could not be saved in {}: {error}", folder.display()),
    }
}
