//! The work that the demo's launcher submits.

use crate::tasks::{CountWords, Events, Extract, Import, Invoice, Render, Resize, Train};
use std::time::Duration;
use tasklane::Node;
use tasklane::policies::{RandomNode, Remap};
use tasklane_store::Schedule;
use tokio::time::sleep;

pub async fn store_some(node: &Node) -> anyhow::Result<()> {
    let durable = node.durable();
    durable
        .submit_all_with_ids((1..=12).map(|order| (format!("invoice-{order}"), Invoice(order))))
        .await?;
    durable.id("invoice-13").after(Duration::from_hours(1)).submit(Invoice(13)).await?;
    durable.schedule("reminders", Schedule::every(Duration::from_secs(20)), Invoice(1)).await?;
    durable.schedule("nightly", Schedule::cron("0 3 * * *", "Europe/Oslo")?, Invoice(2)).await?;
    Ok(())
}

/// Has `lanes` rounds under way at all times. Failures are left for the dashboard to show.
async fn repeat(lanes: u64, round: impl AsyncFn(u64)) {
    let lane = async |first| {
        for number in (first..).step_by(lanes as usize) {
            round(number).await;
            sleep(Duration::from_millis(100)).await;
        }
    };
    futures_util::future::join_all((1..=lanes).map(lane)).await;
}

async fn write_events(node: &Node) -> anyhow::Result<()> {
    let aggregator = node.executor().aggregate(Events).start().await?;
    for user in 0..3000 {
        drop(aggregator.writer().send(user, ()).await?);
        sleep(Duration::from_millis(20)).await;
    }
    Ok(aggregator.close().await?)
}

pub async fn keep_busy(node: &Node) {
    let careful = node.executor().failover(Remap::times(3));
    let (resizer, trainer) =
        (node.executor().failover(RandomNode::times(1)), careful.needs("gpu", 1));
    let render = async |report: u64| {
        let customer = ["acme", "globex", "acme"][report as usize % 3];
        _ = careful.limit(customer, 2).submit(Render { report, customer: customer.into() }).await;
    };
    let pipeline = async |_| {
        let mut steps = vec![careful.keep(Extract(None))];
        (0..8).for_each(|last| steps.push(careful.keep(Extract(Some(steps[last].clone())))));
        _ = node.fetch(&steps[8]).await;
    };
    tokio::join!(
        repeat(3, async |photo| _ = resizer.submit(Resize(photo)).await),
        repeat(6, render),
        repeat(3, async |model| _ = trainer.submit(Train(model)).await),
        repeat(1, async |album| _ = careful.submit(Import(album)).await),
        repeat(1, pipeline),
        repeat(1, async |_| {
            let job = careful.limit("archive", 2).map_reduce(CountWords).splits(0..40);
            _ = job.partitions(4).collect::<Vec<_>>().await;
        }),
        repeat(1, async |_| _ = write_events(node).await),
    );
}
