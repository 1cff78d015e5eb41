//! So many callers at once that their submissions wait for the driver's next turn.

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use tasklane::policies::Remap;
use tasklane::{Context, NoError, Task};
use tasklane_sim::{Engine, Fault, FaultPlan, Sim, Simulator, When, Who, Workload};

#[derive(Serialize, Deserialize)]
struct Echo(u32);

impl Task for Echo {
    const NAME: &'static str = "echo";
    type Output = u32;
    type Error = NoError;

    async fn run(self, _: Context) -> Result<u32, NoError> {
        Ok(self.0)
    }
}

#[test]
fn each_of_a_flood_of_callers_gets_its_own_results_though_a_worker_dies() {
    let crash = FaultPlan::new().on(When::started::<Echo>(3000), Fault::crash(Who::Worker));
    let sim = Sim::new().nodes(2, |node| node.register::<Echo>().slots(1)).faults(crash);
    sim.seeds(0..2).run(|node| async move {
        let (executor, most) = (node.executor().failover(Remap::times(3)), Cell::new(0));
        let caller = async |first| {
            for number in first..first + 5 {
                assert_eq!(executor.submit(Echo(number)).await, Ok(number));
                most.set(node.stats().in_flight.max(most.get()));
            }
        };
        join_all((0..1000).map(|nth| caller(5 * nth))).await;
        assert!(
            most.get() > 300,
            "with {} in flight, each submission wakes the driver",
            most.get()
        );
        Ok(())
    });
}

#[test]
fn the_batches_workload_has_floods() {
    let has_flood = |plan: FaultPlan| {
        let run = Simulator::new(Engine::Turmoil).run(&plan).unwrap();
        assert_eq!(run.violation, None);
        let tasks = run.history.tasks();
        let now = tasks.last().unwrap().submitted;
        let sent = tasks.iter().filter(|it| it.attempts.iter().any(|it| it.placed < now));
        sent.filter(|it| it.resolved > Some(now)).count() > 300
    };
    let plans = (0..100).map(|seed| Workload::Batches.plan(seed));
    assert!(plans.filter(|plan| plan.to_string().contains("count = 6000")).any(has_flood));
}
