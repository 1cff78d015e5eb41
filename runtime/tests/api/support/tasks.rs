//! The tasks that every node of a test's cluster has.

use super::Soon;
use serde::{Deserialize, Serialize};
use tasklane::{Context, NoError, Task};
use tokio::sync::{mpsc, oneshot};

/// Returns its text.
#[derive(Serialize, Deserialize)]
pub struct Echo(pub String);

impl Task for Echo {
    const NAME: &'static str = "echo";
    type Output = String;
    type Error = NoError;

    async fn run(self, _: Context) -> Result<String, NoError> {
        Ok(self.0)
    }
}

/// Returns its node's name.
#[derive(Serialize, Deserialize)]
pub struct Where;

impl Task for Where {
    const NAME: &'static str = "where";
    type Output = String;
    type Error = NoError;

    async fn run(self, cx: Context) -> Result<String, NoError> {
        Ok(cx.node().name().into())
    }
}

/// Shows itself to the test as a [`Run`] with this tag, and holds its slot until it is told how to
/// end. Its value is its node's name.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Held(pub u32);

#[derive(Debug)]
enum Order {
    Succeed,
    Fail(String),
    Panic,
}

impl Task for Held {
    const NAME: &'static str = "held";
    type Output = String;
    type Error = String;

    async fn run(self, cx: Context) -> Result<String, String> {
        let (order, ordered) = oneshot::channel();
        let test = cx.state::<mpsc::UnboundedSender<Run>>().expect("the cluster gave it");
        let _ = test.send(Run { tag: self.0, cx: cx.clone(), order });
        match ordered.await {
            Ok(Order::Succeed) => Ok(cx.node().name().into()),
            Ok(Order::Fail(error)) => Err(error),
            Ok(Order::Panic) => panic!("as ordered"),
            Err(_) => std::future::pending().await,
        }
    }
}

/// One attempt at a [`Held`] task, whose body has been entered. If dropped, it runs on for ever.
#[derive(Debug)]
pub struct Run {
    pub tag: u32,
    pub cx: Context,
    order: oneshot::Sender<Order>,
}

impl Run {
    pub fn node(&self) -> &str {
        self.cx.node().name()
    }

    pub fn succeed(self) {
        self.order.send(Order::Succeed).expect("it was still running");
    }

    pub fn fail(self, error: &str) {
        self.order.send(Order::Fail(error.into())).expect("it was still running");
    }

    pub fn panic(self) {
        self.order.send(Order::Panic).expect("it was still running");
    }

    /// Waits until its body has been dropped.
    pub async fn stopped(mut self) {
        self.order.closed().soon().await;
        assert!(self.cx.is_cancelled(), "{self:?} ended without being told to stop");
    }

    /// Lets its owner and its worker finish what they have to say to each other, its start included.
    /// A checkpoint is a round trip on their link, which keeps order.
    pub async fn settle(&self) {
        for _ in 0..24 {
            self.cx.checkpoint(&()).soon().await.expect("it was still running");
        }
    }
}
