//! What a task allocates, on all the threads of its owner and its worker together.
//!
//! It is a program of its own, with one test, because it counts for the whole process.

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use std::alloc::System;
use std::sync::{Arc, Barrier};
use tasklane::policies::{MappingPolicy, Placement, Selection};
use tasklane::{Context, NoError, Node, Task};
use tasklane_tcp::Tcp;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const TASKS: u64 = 100_000;
const AT_ONCE: u64 = 5000;

#[derive(Serialize, Deserialize)]
struct Reflect(u64);

impl Task for Reflect {
    const NAME: &'static str = "reflect";
    type Output = u64;
    type Error = NoError;

    async fn run(self, _: Context) -> Result<u64, NoError> {
        Ok(self.0)
    }
}

/// Holds up the driver between two meetings at its barrier, so that the size of a batch does not
/// depend on which thread is faster.
struct Hold(Arc<Barrier>);

impl MappingPolicy for Hold {
    fn select(&mut self, _: &mut Placement<'_>) -> Selection {
        self.0.wait();
        self.0.wait();
        Selection::accept()
    }
}

/// The allocations for each task, rounded down. What a batch allocates is shared by its tasks.
async fn allocations(run_tasks: impl AsyncFn()) -> f64 {
    let mut least = f64::MAX;
    // The first round also grows the tables, and a busy machine may make any round's batches small.
    for _ in 0..4 {
        let region = Region::new(ALLOCATOR);
        run_tasks().await;
        let counts = region.change();
        least = least.min((counts.allocations + counts.reallocations) as f64 / TASKS as f64);
    }
    println!("{least:.2} allocations for each task");
    least.floor()
}

/// The one is its body's future. A handle adds its mailbox.
#[tokio::test]
async fn a_no_op_task_allocates_once_in_a_map_and_twice_with_a_handle() {
    let tcp = Tcp::bind("127.0.0.1:0").await.unwrap();
    let owner = Node::builder().slots(0).peers([tcp.local_addr()]);
    let _worker = Node::builder().slots(1).register::<Reflect>().start(tcp).await.unwrap();
    let executor = owner.start(Tcp::dial_only()).await.unwrap().executor();
    let mapped = allocations(async || {
        let results = executor.map((0..TASKS).map(Reflect));
        results.for_each(async |(index, result)| assert_eq!(result, Ok(index as u64))).await;
    });
    assert_eq!(mapped.await, 1.0);
    let gate = Arc::new(Barrier::new(2));
    let holder = executor.clone().mapping(Hold(gate.clone()));
    let submitted = allocations(async || {
        for first in (0..TASKS).step_by(AT_ONCE as usize) {
            let numbers = first..first + AT_ONCE;
            let held = holder.submit(Reflect(0));
            gate.wait();
            let handles: Vec<_> = numbers.clone().map(|it| executor.submit(Reflect(it))).collect();
            gate.wait();
            assert_eq!(held.await, Ok(0));
            for (number, handle) in numbers.zip(handles) {
                assert_eq!(handle.await, Ok(number));
            }
        }
    });
    assert_eq!(submitted.await, 2.0);
}
