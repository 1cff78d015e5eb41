//! What a replica does, apart from sockets and signals. So the simulator can run it too.

use axum::extract::{Path, State};
use axum::{Router, http::StatusCode, routing::get};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use std::io;
use std::time::Duration;
use tasklane::{Context, NoError, Node, NodeBuilder, Task};

const LARGEST: u32 = 10_000_000;
const GRACE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct CountPrimes {
    below: u32,
}

impl Task for CountPrimes {
    const NAME: &'static str = "count-primes";
    type Output = (usize, String);
    type Error = NoError;

    fn describe(&self) -> Option<String> {
        Some(format!("below {}", self.below))
    }

    async fn run(self, cx: Context) -> Result<(usize, String), NoError> {
        let is_prime = |n: &u32| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
        let count = cx.blocking(move || (2..self.below).filter(is_prime).count()).await;
        Ok((count, cx.node().name().into()))
    }
}

/// If the client hangs up, axum drops this future, and that cancels the task.
async fn primes(State(node): State<Node>, Path(below): Path<u32>) -> (StatusCode, String) {
    if below > LARGEST {
        return (StatusCode::BAD_REQUEST, format!("{below} is above the limit of {LARGEST}\n"));
    }
    match node.submit(CountPrimes { below }).await {
        Ok((count, replica)) => (StatusCode::OK, format!("{count} counted by {replica}\n")),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
    }
}

async fn members(State(node): State<Node>) -> String {
    node.members().iter().map(|member| format!("{member}\n")).collect()
}

pub fn describe(node: NodeBuilder) -> NodeBuilder {
    node.register::<CountPrimes>()
}

/// Serves until `sigterm` comes, an operator asks for a drain or the node stops, and then leaves the cluster.
/// `serve` is to take requests until the future that it is given ends, and finish the open ones.
pub async fn run(
    node: &Node,
    sigterm: impl Future + Send + 'static,
    serve: impl AsyncFnOnce(Router, BoxFuture<'static, ()>) -> io::Result<()>,
) -> io::Result<()> {
    let routes =
        Router::new().route("/primes/{below}", get(primes)).route("/members", get(members));
    let (drain_asked, own) = (node.drain_asked(), node.clone());
    let (report, has_failed) = tokio::sync::oneshot::channel();
    let stop = async move {
        tokio::select! {
            biased;
            _ = sigterm => tracing::info!("stopping on SIGTERM"),
            _ = drain_asked => tracing::info!("stopping for an operator"),
            () = own.stopped() => report.send(()).unwrap_or_default(),
        }
    };
    #[cfg(test)]
    let stop = crate::simulated::with_planted_bug(stop, node.clone());
    // HTTP drains first: a node that is leaving would refuse the tasks of requests that still come.
    serve(routes.with_state(node.clone()), stop.boxed()).await?;
    node.leave(GRACE).await;
    // A process without its node could only refuse requests, so its supervisor is to start another.
    has_failed.await.map_or(Ok(()), |()| Err(io::Error::other("the node has stopped")))
}
