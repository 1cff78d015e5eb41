//! A task that charges twice when it fails over, caught by the simulator, and then mended.
//!
//! ```text
//! cargo run --example double_charge
//! ```

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;
use tasklane::{Context, FencingToken, Task, TaskError, TaskId, policies::Remap};
use tasklane_sim::{Failure, Faults, Sim, Summary};

/// Stands for a database outside the cluster. Each method is one transaction.
#[derive(Default)]
struct Ledger(Mutex<BTreeMap<u32, Order>>);

#[derive(Default)]
struct Order {
    charges: u32,
    /// Tokens can be compared only between attempts at one task.
    fences: BTreeMap<TaskId, FencingToken>,
}

impl Ledger {
    fn is_paid(&self, order: u32) -> bool {
        self.0.lock().get(&order).is_some_and(|order| order.charges > 0)
    }

    fn charge(&self, order: u32) {
        self.0.lock().entry(order).or_default().charges += 1;
    }

    /// From now on, no attempt at `task` with a lower token may charge this order.
    fn claim(&self, order: u32, task: TaskId, token: &FencingToken) {
        let mut orders = self.0.lock();
        let fence = orders.entry(order).or_default().fences.entry(task).or_default();
        *fence = token.max(fence).clone();
    }

    fn charge_if_claimed(
        &self,
        order: u32,
        task: TaskId,
        token: &FencingToken,
    ) -> Result<(), &'static str> {
        let mut orders = self.0.lock();
        let order = orders.get_mut(&order).filter(|order| order.fences.get(&task) == Some(token));
        order.ok_or("a later attempt has taken over")?.charges += 1;
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Charge {
    order: u32,
    fenced: bool,
}

impl Task for Charge {
    const NAME: &'static str = "charge";
    type Output = ();
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        let (ledger, task, token) = (cx.state::<Ledger>()?, cx.task_id(), cx.fencing_token());
        if self.fenced {
            ledger.claim(self.order, task, &token);
        }
        // A fence lets a later attempt through, so it must look whether an earlier one has charged.
        // Looking alone is not enough: a replaced attempt may have looked too, and still be running.
        if ledger.is_paid(self.order) {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(300)).await; // The card is authorised.
        match self.fenced {
            true => ledger.charge_if_claimed(self.order, task, &token)?,
            false => ledger.charge(self.order),
        }
        Ok(())
    }
}

fn bill(fenced: bool) -> Result<Summary, Box<Failure>> {
    Sim::new()
        .world(Ledger::default)
        .nodes(3, |node| node.register::<Charge>())
        .faults(Faults::all())
        .check("charged once", |history| {
            for (number, order) in &*history.world::<Ledger>().0.lock() {
                assert!(order.charges <= 1, "order {number} was charged {} times", order.charges);
            }
        })
        .seeds(0..200)
        .try_run(move |node| async move {
            let executor = node.executor().failover(Remap::times(3));
            let charges = (0..4).map(|order| executor.submit(Charge { order, fenced }));
            // Under enough faults a charge may fail. It must never be made twice.
            futures_util::future::join_all(charges).await;
            Ok(())
        })
}

fn main() -> Result<(), Box<Failure>> {
    println!("Without a fence:\n\n{}", bill(false).expect_err("some seed charges twice"));
    let Summary { seeds, faults, retries, .. } = bill(true)?;
    println!("With the fencing token, {seeds} seeds pass: {faults} faults, {retries} retries.");
    Ok(())
}
