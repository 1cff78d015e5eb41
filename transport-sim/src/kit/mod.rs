//! The users' test kit: their own tasks and policies on a simulated cluster.

mod findings;
mod long;
mod report;
mod runner;
mod search;
mod seeds;
mod tally;

pub(crate) use runner::Runner;
pub use tally::Summary;

use crate::hosted::{NodeState, Test};
use crate::service::Main;
use crate::{Clients, Failure, FaultPlan, Faults, History, Host, Policies, watchdog};
use findings::Allowed;
use futures_util::FutureExt;
use std::any::Any;
use std::error::Error;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tasklane::{Node, NodeBuilder};

type Describe = Box<dyn Fn(NodeBuilder) -> NodeBuilder>;
/// One run's world, and how to give it to a node.
type World = (Arc<dyn Any + Send + Sync>, Describe);
/// A named function of a run's history.
pub(crate) type Reading<T> = (String, Box<dyn Fn(&History) -> T>);

/// Nodes that are alike.
struct Group {
    count: usize,
    describe: Describe,
    main: Option<Main>,
}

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

/// Runs your own tasks, with the real driver and codec, on a simulated cluster under faults.
///
/// Every run is checked against all of Tasklane's [promises](crate::Promise) and your own checks.
/// A run also fails if any of your code panics or a policy breaks its contract, whether or not the
/// test looks at that task's result.
///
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
    groups: Vec<Group>,
    client: Describe,
    has_store: bool,
    faults: FaultSource,
    checks: Vec<Reading<()>>,
    marks: Vec<Reading<bool>>,
    pub(crate) measures: Vec<Reading<f64>>,
    allowed: Allowed,
    /// Those that are being checked or compared, and whether each plan is run twice for that.
    pub(crate) policies: Policies,
    pub(crate) runs_twice: bool,
    seeds: Option<Range<u64>>,
    time_limit: Duration,
    real_time_limit: Duration,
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
            has_store: false,
            faults: Faults::none().into(),
            checks: Vec::new(),
            marks: Vec::new(),
            measures: Vec::new(),
            allowed: Allowed::default(),
            policies: Policies::new(),
            runs_twice: false,
            seeds: None,
            time_limit: Duration::from_secs(600),
            real_time_limit: watchdog::DEFAULT_LIMIT,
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
        self.groups.push(Group { count, describe: Box::new(describe), main: None });
        self
    }

    /// Adds `count` nodes as [`nodes`](Self::nodes) does, each with a process that runs `main`.
    ///
    /// `main` starts when its node has, and again at each restart. It has a tokio runtime of its own,
    /// so all that it spawns pauses and dies with the node, and no destructor runs at a crash. When
    /// `main` returns, its process exits, and a node that has not left dies with it. An error from
    /// `main` fails the run.
    ///
    /// Once the test has ended, each service gets its [shutdown signal](Host::shutdown) and 30 seconds
    /// to exit, or the run fails. The checks run after that.
    ///
    /// ```
    /// use tasklane_sim::{Faults, Sim};
    ///
    /// Sim::new()
    ///     .service(2, |node| node, |node, host| async move {
    ///         host.serve(async |number: u32| 2 * number, host.shutdown()).await;
    ///         node.leave(std::time::Duration::from_secs(5)).await;
    ///         Ok(())
    ///     })
    ///     .faults(Faults::all())
    ///     .seeds(0..10)
    ///     .run_clients(|clients| async move {
    ///         for &replica in clients.replicas() {
    ///             let answer = clients.call::<u32, u32>(replica, 21).await;
    ///             assert!(matches!(answer, Ok(42) | Err(_)));
    ///         }
    ///         Ok(())
    ///     });
    /// ```
    pub fn service<F>(
        mut self,
        count: usize,
        describe: impl Fn(NodeBuilder) -> NodeBuilder + 'static,
        main: impl Fn(Node, Host) -> F + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), Box<dyn Error>>> + 'static,
    {
        let main: Main = Rc::new(move |node, host| in_words(main(node, host)));
        self.groups.push(Group { count, describe: Box::new(describe), main: Some(main) });
        self
    }

    /// Changes `n0`, which is otherwise like the first of the nodes but without slots.
    pub fn client(self, describe: impl Fn(NodeBuilder) -> NodeBuilder + 'static) -> Self {
        Self { client: Box::new(describe), ..self }
    }

    /// Gives every node one store for [durable tasks](tasklane::Durable), which outlives them all. `n0`'s
    /// is passive: it submits and asks, and the other nodes claim.
    ///
    /// Once the test has ended, schedules are paused, and the run goes on until each task that is due
    /// and has a node to run on has ended. [`History::durable_tasks`] has the store's rows then.
    pub fn store(self) -> Self {
        Self { has_store: true, ..self }
    }

    /// The faults. Drawn ones are aimed at the span of the test, which one more run measures first,
    /// without faults or checks. Each planned one must strike in some run, or the test fails.
    pub fn faults(self, faults: impl Into<FaultSource>) -> Self {
        Self { faults: faults.into(), ..self }
    }

    /// Adds a check of your own for the end of each run. It fails by panicking.
    ///
    /// It runs once for each seed that keeps the promises. After a failure it runs again for each run
    /// that confirms or shrinks that, so do not count on it to add up totals: use a [`mark`](Self::mark).
    pub fn check(mut self, name: impl Into<String>, check: impl Fn(&History) + 'static) -> Self {
        self.checks.push((name.into(), Box::new(check)));
        self
    }

    /// Names something that must happen in some seed, to show that the faults get there. A long run
    /// fails if `is_hit` was true of none of its seeds.
    pub fn mark(
        mut self,
        name: impl Into<String>,
        is_hit: impl Fn(&History) -> bool + 'static,
    ) -> Self {
        self.marks.push((name.into(), Box::new(is_hit)));
        self
    }

    /// Adds a column to a [`Comparison`](crate::Comparison): the mean of `measure` over the seeds.
    pub fn measure(
        mut self,
        name: impl Into<String>,
        measure: impl Fn(&History) -> f64 + 'static,
    ) -> Self {
        self.measures.push((name.into(), Box::new(measure)));
        self
    }

    /// Lets tasks, and code that is spawned, panic with a message that contains `text`. Any other
    /// panic still fails the run.
    pub fn allow_panic(mut self, text: impl Into<String>) -> Self {
        self.allowed.panics.push(text.into());
        self
    }

    /// Lets policies panic or name nodes that they were not offered.
    pub fn allow_policy_errors(mut self) -> Self {
        self.allowed.policy_errors = true;
        self
    }

    /// Lets the test pass though a planned fault struck in none of its runs.
    pub fn allow_missed_faults(mut self) -> Self {
        self.allowed.missed_faults = true;
        self
    }

    /// Lets a service outstay the shutdown signal that it gets when the test has ended.
    pub fn allow_hung_shutdown(mut self) -> Self {
        self.allowed.hung_shutdown = true;
        self
    }

    /// The seeds to run. The default is `0..100`, or with a plan that plan's seed.
    ///
    /// `TASKLANE_SEEDS=10000` or `TASKLANE_FOR=10m` in the environment make it a long run instead, on
    /// fresh seeds and all cores.
    pub fn seeds(self, seeds: Range<u64>) -> Self {
        Self { seeds: Some(seeds), ..self }
    }

    /// The simulated time after the last fault by which the test and its tasks must have ended. The
    /// default is ten minutes. Three failure timeouts are added, in which the nodes notice that fault.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// The real time after which a run counts as spinning, and fails. The default is a minute.
    ///
    /// Code that never reaches an `await`, or that spins in a task of its own spawning, cannot be
    /// stopped. Its seed is then named on stderr, and the process ends.
    pub fn real_time_limit(self, real_time_limit: Duration) -> Self {
        Self { real_time_limit, ..self }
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
        self.or_panic(of_node(test))
    }

    /// As [`run`](Self::run), for proptest and for tests that expect a failure.
    ///
    /// # Errors
    /// The first failure, shrunk to the faults that matter.
    ///
    /// # Panics
    /// If there are no seeds or nodes, a fault names a node that does not exist, a node's failure
    /// timeout is below a second, or `TASKLANE_REPLAY`, `TASKLANE_SEEDS` or `TASKLANE_FOR` cannot
    /// be read.
    #[track_caller]
    pub fn try_run<F>(self, test: impl Fn(Node) -> F + 'static) -> Result<Summary, Box<Failure>>
    where
        F: Future<Output = Result<(), Box<dyn Error>>> + 'static,
    {
        Runner::new(self, of_node(test)).search()
    }

    /// As [`run`](Self::run), for a test that calls the replicas of a [`service`](Self::service).
    ///
    /// # Panics
    /// As `run`, and if there is no service.
    #[track_caller]
    pub fn run_clients<F>(self, test: impl Fn(Clients) -> F + 'static) -> Summary
    where
        F: Future<Output = Result<(), Box<dyn Error>>> + 'static,
    {
        let test = self.of_clients(test);
        self.or_panic(test)
    }

    /// As [`try_run`](Self::try_run), for a test that calls the replicas of a service.
    ///
    /// # Errors
    /// The first failure, shrunk to the faults that matter.
    ///
    /// # Panics
    /// As `try_run`, and if there is no service.
    #[track_caller]
    pub fn try_run_clients<F>(
        self,
        test: impl Fn(Clients) -> F + 'static,
    ) -> Result<Summary, Box<Failure>>
    where
        F: Future<Output = Result<(), Box<dyn Error>>> + 'static,
    {
        let test = self.of_clients(test);
        Runner::new(self, test).search()
    }

    #[track_caller]
    fn of_clients<F>(&self, test: impl Fn(Clients) -> F + 'static) -> Test
    where
        F: Future<Output = Result<(), Box<dyn Error>>> + 'static,
    {
        let replicas: Arc<[usize]> = self.replicas().into();
        assert!(!replicas.is_empty(), "the simulation has no service; add one with `Sim::service`");
        Rc::new(move |node, state| in_words(test(Clients::new(state, node, replicas.clone()))))
    }

    #[track_caller]
    fn or_panic(self, test: Test) -> Summary {
        let folder = self.folder.clone();
        match Runner::new(self, test).search() {
            Ok(summary) => summary,
            Err(failure) => panic!("{failure}{}", report::save(&failure, &folder)),
        }
    }

    fn count(&self) -> usize {
        1 + self.groups.iter().map(|group| group.count).sum::<usize>()
    }

    fn group_of(&self, node: usize) -> &Group {
        let mut all = self.groups.iter().flat_map(|group| std::iter::repeat_n(group, group.count));
        all.nth(node - 1).expect("every node but the client has a group")
    }

    /// The nodes that run a service.
    fn replicas(&self) -> Vec<usize> {
        (1..self.count()).filter(|node| self.group_of(*node).main.is_some()).collect()
    }
}

fn in_words(
    result: impl Future<Output = Result<(), Box<dyn Error>>> + 'static,
) -> futures_util::future::LocalBoxFuture<'static, Result<(), String>> {
    result.map(|it| it.map_err(|error| error.to_string())).boxed_local()
}

pub(crate) fn of_node<F>(test: impl Fn(Node) -> F + 'static) -> Test
where
    F: Future<Output = Result<(), Box<dyn Error>>> + 'static,
{
    Rc::new(move |node, _: NodeState| in_words(test(node)))
}
