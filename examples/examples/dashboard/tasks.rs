//! Tasks that only sleep, and fail when they are told to.

use serde::{Deserialize, Serialize};
use std::time::Duration;
use tasklane::{
    Batch, Context, Emitter, Held, MapReduce, NoError, NodeBuilder, Remote, Sink, Task, TaskError,
    Written,
};
use tokio::time::sleep;

pub fn register(node: NodeBuilder) -> NodeBuilder {
    let node =
        node.register::<Resize>().register::<Render>().register::<Train>().register::<Import>();
    let node = node.register::<Invoice>().register::<Extract>();
    node.register_job::<CountWords>().register_sink::<Events>()
}

/// Sleeps for between half of this and one and a half times as long.
async fn work(cx: &Context, millis: u64) {
    let mean = Duration::from_millis(millis);
    sleep(cx.rng().between(mean / 2, mean * 3 / 2)).await;
}

async fn work_in_steps(cx: &Context, steps: u64, millis: u64) {
    for step in 1..=steps {
        work(cx, millis).await;
        cx.progress(step, steps);
    }
}

#[derive(Serialize, Deserialize)]
pub struct Resize(pub u64);

impl Task for Resize {
    const NAME: &'static str = "resize";
    type Output = ();
    type Error = TaskError;

    fn describe(&self) -> Option<String> {
        Some(format!("photo-{}.jpg", self.0))
    }

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        work(&cx, 250).await;
        if self.0.is_multiple_of(23) && cx.attempt() == 1 {
            return Err("the image server timed out".into());
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Render {
    pub report: u64,
    pub customer: String,
}

impl Task for Render {
    const NAME: &'static str = "render";
    type Output = ();
    type Error = TaskError;

    fn describe(&self) -> Option<String> {
        Some(format!("report {} for {}", self.report, self.customer))
    }

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        work_in_steps(&cx, 5, 400).await;
        if self.report.is_multiple_of(7) {
            return Err("the template has <img src=x onerror=alert(1)> in line 3".into());
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Train(pub u64);

impl Task for Train {
    const NAME: &'static str = "train";
    type Output = ();
    type Error = TaskError;

    fn describe(&self) -> Option<String> {
        Some(format!("model {}", self.0))
    }

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        work_in_steps(&cx, 20, 500).await;
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Import(pub u64);

impl Task for Import {
    const NAME: &'static str = "import";
    type Output = ();
    type Error = TaskError;

    fn describe(&self) -> Option<String> {
        Some(format!("album {}", self.0))
    }

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        for photo in 0..300 {
            cx.executor().submit(Resize(23 * (1000 * self.0 + photo) + 1)).await?;
            cx.progress(photo + 1, 300);
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Invoice(pub u64);

impl Task for Invoice {
    const NAME: &'static str = "invoice";
    type Output = ();
    type Error = TaskError;

    fn describe(&self) -> Option<String> {
        Some(format!("order {}", self.0))
    }

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        work(&cx, 100).await;
        // Until an operator retries self.
        if self.0.is_multiple_of(4) && cx.fencing_token().path()[0] == 1 {
            return Err("the mail server said: 451 try again later".into());
        }
        Ok(())
    }
}

/// A step of a pipeline.
#[derive(Serialize, Deserialize)]
pub struct Extract(pub Option<Remote<String>>);

impl Task for Extract {
    const NAME: &'static str = "extract";
    type Output = String;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<String, TaskError> {
        work(&cx, 1500).await;
        match &self.0 {
            Some(input) => Ok(cx.fetch(input).await?),
            None => Ok("text ".repeat(600_000)),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct CountWords;

impl MapReduce for CountWords {
    const NAME: &'static str = "count-words";
    type Input = u32;
    type Key = u32;
    type Value = u64;
    type Output = u64;
    type Error = NoError;

    async fn map(&self, page: u32, out: &mut Emitter<Self>, cx: &Context) -> Result<(), NoError> {
        work(cx, 600).await;
        out.emit(&(page % 5), 1);
        Ok(())
    }

    fn reduce(&self, _: &u32, counts: impl Iterator<Item = u64>) -> Result<u64, NoError> {
        Ok(counts.sum())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Events;

impl Sink for Events {
    const NAME: &'static str = "events";
    type Key = u32;
    type Value = ();
    type Shard = ();
    type Summary = ();
    type Error = NoError;

    fn partition(&self, user: &u32, _: &Context) -> u32 {
        user % 4
    }

    async fn open(&self, _: u32, _: &Context) -> Result<(), NoError> {
        Ok(())
    }

    async fn write(
        &self,
        _: &mut Held<()>,
        _: Batch<Self>,
        cx: &Context,
    ) -> Result<Written<()>, NoError> {
        work(cx, 100).await;
        Ok(Written::Done(()))
    }

    fn merge(_: &mut (), (): ()) {}
}
