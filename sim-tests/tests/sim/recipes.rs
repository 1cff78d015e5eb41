//! The docs' recipes for side effects, each under all faults against a model of a store.
//!
//! Each recipe has twins that do something plausible instead, and that the same check must catch.

mod import;
mod jobs;
mod sinks;

use std::cell::RefCell;
use std::error::Error;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tasklane::{Node, NodeBuilder};
use tasklane_sim::{Failure, Faults, Sim, Summary};

const CHECK: &str = "the store is exact";
/// More than any seed's faults use up.
const RETRIES: u32 = 100;

/// A store, as tasks get it from their context. Whatever is done under its lock is one transaction.
type Shared<S> = Arc<Mutex<S>>;
type Ended = Result<(), Box<dyn Error>>;

/// Work that writes to a store, and what the store must then hold.
trait Scenario: Copy + 'static {
    type Store: Default + Send + 'static;

    fn register(node: NodeBuilder) -> NodeBuilder;

    async fn run(self, client: &Node, store: Shared<Self::Store>) -> Ended;

    fn check(self, store: &mut Self::Store);
}

/// What one seed's client and check share.
#[derive(Default)]
struct Run<S> {
    store: Shared<S>,
    error: Option<String>,
    /// The work failed with no worker in reach. Some seeds cut the client off for good.
    is_cut_off: bool,
}

fn chaos<S: Scenario>(scenario: S, seeds: Range<u64>) -> Result<Summary, Box<Failure>> {
    let run = Rc::new(RefCell::new(Run::<S::Store>::default()));
    let (made, checked) = (run.clone(), run.clone());
    let describe = |node| {
        let node = S::register(node).failure_timeout(Duration::from_secs(1));
        // Work waits out a time when every worker is down.
        node.placement_timeout(Duration::from_secs(30))
    };
    Sim::new()
        .world(move || {
            made.take();
            made.borrow().store.clone()
        })
        .nodes(3, describe)
        .faults(Faults::all().count(4..=8))
        .seeds(seeds)
        .check(CHECK, move |_| {
            let Run { store, error, is_cut_off } = checked.take();
            if !is_cut_off {
                scenario.check(&mut store.lock().unwrap());
                assert_eq!(error, None);
            }
        })
        .try_run(move |client| {
            let run = run.clone();
            async move {
                let store = run.borrow().store.clone();
                if let Err(error) = scenario.run(&client, store).await {
                    run.borrow_mut().error = Some(error.to_string());
                    run.borrow_mut().is_cut_off = client.members().len() == 1;
                }
                Ok(())
            }
        })
}

#[track_caller]
fn assert_holds(scenario: impl Scenario) {
    let summary = chaos(scenario, 0..100).unwrap_or_else(|failure| panic!("{failure}"));
    assert!(summary.retries > 0, "failover was not tried");
}

/// It stops at the first seed that shows the fault, which is mostly one of the first few.
#[track_caller]
fn assert_caught(scenario: impl Scenario) {
    let failure = chaos(scenario, 0..2000).expect_err("no seed shows the fault");
    assert_eq!(failure.violation().promise, CHECK, "{failure}");
}

/// The way to the store or back, on which a fault may strike.
async fn travel() {
    tokio::time::sleep(Duration::from_millis(40)).await;
}
