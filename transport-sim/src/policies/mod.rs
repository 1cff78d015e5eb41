//! Users' policies in the place of the stock ones, on the core engine.

mod comparison;
mod contract;

pub use comparison::{Comparison, Score};
pub(crate) use contract::{blame, policy_errors};

use crate::{Engine, Simulator};
use std::sync::Arc;
use std::time::Duration;
use tasklane::NodeBuilder;
use tasklane::policies::{FailoverPolicy, MappingPolicy, QueuePolicy, StealPolicy};
use tasklane_core::driver::SharedPolicy;

type Make<P> = Option<Arc<dyn Fn() -> Box<P> + Send + Sync>>;

/// The time for which a failover policy may keep a task going.
const LONGEST_FAILOVER: Duration = Duration::from_secs(3600);

/// Policies to [`check`](Self::check) or to [compare](Comparison), on synthetic tasks or on your
/// own. Where none is given, each synthetic seed picks a stock one.
///
/// Only [`try_check_on`](Self::try_check_on) reaches the branches that decode your tasks or errors.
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

    /// Puts a label on some of the synthetic nodes, for a policy that looks for it.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.push((key.into(), value.into()));
        self
    }

    /// The time that work may take beyond what its plan implies.
    pub(crate) fn time_limit(&self) -> Duration {
        self.failover.as_ref().map_or(Duration::ZERO, |_| LONGEST_FAILOVER)
    }

    /// These, with a failover policy that cannot keep a run going for ever.
    fn bounded(&self) -> Self {
        match self.failover.clone() {
            Some(make) => self.clone().failover(move || contract::Bounded(make())),
            None => self.clone(),
        }
    }

    fn simulator(&self) -> Simulator {
        let mut simulator = Simulator::new(Engine::Core);
        simulator.policies = self.bounded();
        simulator
    }

    /// Gives them to a node of a user's test.
    pub(crate) fn apply(&self, mut builder: NodeBuilder) -> NodeBuilder {
        if let Some(make) = &self.queue {
            builder = builder.queue(make());
        }
        if let Some(make) = &self.steal {
            builder = builder.steal(make());
        }
        builder.default_options(|options| {
            if let Some(make) = &self.mapping {
                options.mapping = SharedPolicy::mapping(make());
            }
            if let Some(make) = &self.failover {
                options.failover = Some(SharedPolicy::failover(make()));
            }
        })
    }
}
