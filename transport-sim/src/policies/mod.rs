//! Users' policies in the place of the stock ones, on the core engine.

mod comparison;
mod contract;

pub use comparison::{Comparison, Score};

use crate::{Engine, Simulator};
use std::sync::Arc;
use std::time::Duration;
use tasklane::policies::{FailoverPolicy, MappingPolicy, QueuePolicy, StealPolicy};

type Make<P> = Option<Arc<dyn Fn() -> Box<P> + Send + Sync>>;

/// The time for which a failover policy may keep a task going.
const LONGEST_FAILOVER: Duration = Duration::from_secs(3600);

/// Policies to [`check`](Self::check) or to [compare](Comparison), on synthetic tasks. Where none
/// is given, each seed picks a stock one.
///
/// To try a policy that decodes your own tasks or errors, use it in a [`Sim`](crate::Sim) as well.
///
/// ```
/// use tasklane::policies::Fifo;
///
/// tasklane_sim::Policies::new().queue(Fifo::new).check();
/// ```
#[derive(Clone, Default)]
#[must_use = "policies do nothing until they are checked or compared"]
pub struct Policies {
    pub(crate) mapping: Make<dyn MappingPolicy>,
    pub(crate) failover: Make<dyn FailoverPolicy>,
    pub(crate) queue: Make<dyn QueuePolicy>,
    pub(crate) steal: Make<dyn StealPolicy>,
    pub(crate) labels: Vec<(String, String)>,
}

tasklane_core::opaque_debug!(Policies);

impl Policies {
    /// The stock ones.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives each executor a mapping policy from `make`.
    pub fn mapping<P: MappingPolicy>(self, make: impl Fn() -> P + Send + Sync + 'static) -> Self {
        Self { mapping: Some(Arc::new(move || Box::new(make()))), ..self }
    }

    /// Gives each executor a failover policy from `make`.
    pub fn failover<P: FailoverPolicy>(self, make: impl Fn() -> P + Send + Sync + 'static) -> Self {
        Self { failover: Some(Arc::new(move || Box::new(make()))), ..self }
    }

    /// Gives each node a queue policy from `make`.
    pub fn queue<P: QueuePolicy>(self, make: impl Fn() -> P + Send + Sync + 'static) -> Self {
        Self { queue: Some(Arc::new(move || Box::new(make()))), ..self }
    }

    /// Gives each node a steal policy from `make`.
    pub fn steal<P: StealPolicy>(self, make: impl Fn() -> P + Send + Sync + 'static) -> Self {
        Self { steal: Some(Arc::new(move || Box::new(make()))), ..self }
    }

    /// Puts a label on some of the nodes, for a policy that looks for it.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.push((key.into(), value.into()));
        self
    }

    /// The time that work may take beyond what its plan implies.
    pub(crate) fn time_limit(&self) -> Duration {
        self.failover.as_ref().map_or(Duration::ZERO, |_| LONGEST_FAILOVER)
    }

    /// One whose failover policy cannot keep a run going for ever.
    fn simulator(&self) -> Simulator {
        let mut simulator = Simulator::new(Engine::Core);
        simulator.policies = match self.failover.clone() {
            Some(make) => self.clone().failover(move || contract::Bounded(make())),
            None => self.clone(),
        };
        simulator
    }
}
