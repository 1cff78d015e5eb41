//! Runs plans that bring their own nodes and tasks.

use crate::hosted::MIN_TIMEOUT;
use crate::{Failure, FaultPlan, History, PlanError, Policies, Violation, bare, hosted, shrink};
use tasklane_core::internals::Bug;

/// What carries a plan out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[cfg_attr(test, derive(strum::VariantArray))]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Engine {
    /// Bare cores on a clock that jumps to the next event: for volume and for big clusters.
    #[default]
    Core,
    /// The driver, framing and codec that ship, with real async tasks, under turmoil.
    Turmoil,
    /// Real processes on loopback, in real time, struck by real signals. Odd seeds use TLS. A run
    /// cannot be repeated exactly. It is for `cargo chaos`, which is its nodes' program too.
    #[cfg(feature = "processes")]
    Processes,
}

impl Engine {
    /// Every one.
    pub const ALL: &[Self] = &[
        Self::Core,
        Self::Turmoil,
        #[cfg(feature = "processes")]
        Self::Processes,
    ];
}

/// How one run went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// All that happened, up to the violation if there is one.
    pub history: History,
    /// The first promise that was broken.
    pub violation: Option<Violation>,
}

/// Runs a [`Workload`](crate::Workload)'s plans, and saved ones.
///
/// ```
/// use tasklane_sim::{Engine, Simulator, Workload};
///
/// let run = Simulator::new(Engine::Core).run(&Workload::Mixed.plan(7))?;
/// assert_eq!(run.violation, None);
/// assert!(run.history.tasks().iter().any(|task| task.succeeded()));
/// # Ok::<(), tasklane_sim::PlanError>(())
/// ```
#[derive(Clone, Default)]
pub struct Simulator {
    engine: Engine,
    pub(crate) bug: Option<Bug>,
    pub(crate) policies: Policies,
    #[cfg(feature = "processes")]
    pub(crate) program: Option<std::path::PathBuf>,
    #[cfg(feature = "processes")]
    pub(crate) database: Option<(crate::MakeDatabase, crate::OpenStore)>,
}

tasklane_core::opaque_debug!(Simulator);

impl Simulator {
    /// One that uses this engine.
    pub fn new(engine: Engine) -> Self {
        Self { engine, ..Self::default() }
    }

    /// Switches on a known bug, to see that it is caught.
    #[cfg(feature = "planted-bugs")]
    #[must_use]
    #[doc(hidden)]
    pub fn plant(self, bug: Bug) -> Self {
        Self { bug: Some(bug), ..self }
    }

    /// The program that [`Engine::Processes`] starts for each node. Given
    /// [`NODE_FLAG`](crate::NODE_FLAG) as its only argument, it must call [`be_node`](crate::be_node).
    #[cfg(feature = "processes")]
    #[must_use]
    #[doc(hidden)]
    pub fn node_program(self, program: impl Into<std::path::PathBuf>) -> Self {
        Self { program: Some(program.into()), ..self }
    }

    /// The kind of database that [`Engine::Processes`] makes for a plan whose nodes have a store.
    #[cfg(feature = "processes")]
    #[must_use]
    #[doc(hidden)]
    pub fn database(self, make: crate::MakeDatabase, open: crate::OpenStore) -> Self {
        Self { database: Some((make, open)), ..self }
    }

    /// Runs `plan` to its end, or to the first broken promise. In simulated time, the same plan
    /// gives the same run.
    ///
    /// # Errors
    /// If the plan has no nodes or is not for this engine, or the system refuses what a run needs.
    pub fn run(&self, plan: &FaultPlan) -> Result<Run, PlanError> {
        if plan.nodes.is_empty() {
            return Err(PlanError("the plan has no `nodes`; one that a test saved is replayed by that test, through TASKLANE_REPLAY".into()));
        }
        plan.check_faults(plan.nodes.len())?;
        match self.engine {
            Engine::Core => Ok(bare::run(self, plan)),
            engine if plan.failure_timeout < MIN_TIMEOUT => Err(PlanError(format!(
                "the {engine} engine needs a `failure_timeout` of at least {MIN_TIMEOUT:?}"
            ))),
            Engine::Turmoil => Ok(hosted::run_plan(self, plan)),
            #[cfg(feature = "processes")]
            Engine::Processes => crate::processes::run(self, plan)
                .map_err(|error| PlanError(format!("cannot run real processes: {error}"))),
        }
    }

    /// Runs `plan` and, if it breaks a promise, finds a smaller one that breaks the same.
    ///
    /// # Errors
    /// As [`run`](Self::run).
    pub fn shrink(&self, plan: &FaultPlan) -> Result<Option<Failure>, PlanError> {
        let run = self.run(plan)?;
        Ok(Failure::of(plan.clone(), run)
            .map(|failure| shrink::shrink(failure, |plan| self.run(plan).ok())))
    }
}
