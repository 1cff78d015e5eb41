//! The guide's `Import`: a task that writes in batches and goes on from its checkpoint.

use super::*;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use tasklane::{Context, FencingToken, Task, TaskError, TaskId, policies::Remap};

const IMPORTS: usize = 2;
const BATCHES: u64 = 8;

/// Each method is one transaction.
#[derive(Default)]
struct Store {
    rows: Vec<u64>,
    written: BTreeSet<(TaskId, u64)>,
    fences: BTreeMap<TaskId, FencingToken>,
}

impl Store {
    fn write_once(&mut self, import: TaskId, batch: u64) {
        if self.written.insert((import, batch)) {
            self.rows.push(batch);
        }
    }

    fn write_fenced(&mut self, import: TaskId, token: FencingToken, batch: u64) {
        let fence = self.fences.entry(import).or_default();
        if token >= *fence {
            *fence = token;
            self.rows.push(batch);
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Guard {
    IdAndBatch,
    Fence,
}

#[derive(Serialize, Deserialize)]
struct Import(Guard);

impl Task for Import {
    const NAME: &'static str = "import";
    type Output = ();
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        let (store, id) = (cx.state::<Shared<Store>>()?, cx.task_id());
        for batch in cx.last_checkpoint()?.unwrap_or(0)..BATCHES {
            travel().await;
            match self.0 {
                Guard::IdAndBatch => store.lock().unwrap().write_once(id, batch),
                Guard::Fence => store.lock().unwrap().write_fenced(id, cx.fencing_token(), batch),
            }
            travel().await;
            cx.checkpoint(&(batch + 1)).await?;
        }
        Ok(())
    }
}

impl Scenario for Guard {
    type Store = Store;

    fn register(node: NodeBuilder) -> NodeBuilder {
        node.register::<Import>()
    }

    async fn run(self, client: &Node, _: Shared<Store>) -> Ended {
        for _ in 0..IMPORTS {
            client.executor().failover(Remap::times(RETRIES)).submit(Import(self)).await?;
        }
        Ok(())
    }

    fn check(self, store: &mut Store) {
        assert_eq!(store.rows, Vec::from_iter(0..BATCHES).repeat(IMPORTS));
    }
}

#[test]
fn a_batch_stored_with_its_tasks_id_and_its_number_is_imported_once() {
    assert_holds(Guard::IdAndBatch);
}

#[test]
fn a_fence_lets_in_again_the_batch_that_was_written_but_not_checkpointed() {
    assert_caught(Guard::Fence);
}
