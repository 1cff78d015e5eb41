//! The replicas' own logic on a simulated cluster: `cargo test --example service`.

use crate::replica;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use futures_util::FutureExt;
use futures_util::future::{Shared, try_join_all};
use std::cell::Cell;
use std::error::Error;
use std::time::Duration;
use tasklane::{Cause, Node};
use tasklane_sim::{Clients, Faults, Host, Sim};
use tower::ServiceExt;

type Response = (u16, String);

async fn get(routes: Router, path: String) -> Response {
    let request = Request::get(path).body(Body::empty()).expect("the path is valid");
    let Ok(response) = routes.oneshot(request).await;
    let status = response.status().as_u16();
    let body = to_bytes(response.into_body(), usize::MAX).await.expect("it is in memory");
    (status, String::from_utf8_lossy(&body).into())
}

/// An operator's grace period may be too short to stop in order. Otherwise a replica must not
/// take a request that its node then refuses.
fn assert_not_refused(response: &Response, drain_asked: Shared<impl Future<Output = Duration>>) {
    let is_refusal = response.1.contains(&Cause::Leaving.to_string());
    assert!(!is_refusal || drain_asked.now_or_never().is_some(), "it answered {response:?}");
}

async fn main(node: Node, host: Host) -> Result<(), Box<dyn Error>> {
    let drain_asked = node.drain_asked().shared();
    let serve = async |routes: Router, stop| {
        let answer = |path| {
            get(routes.clone(), path).inspect(|it| assert_not_refused(it, drain_asked.clone()))
        };
        host.serve(answer, stop).await;
        Ok(())
    };
    Ok(replica::run(&node, host.shutdown(), serve).await?)
}

/// Each client sends its requests to the replicas in turn. An answer may fail, but not be wrong.
async fn traffic(clients: Clients) -> Result<(), Box<dyn Error>> {
    let clients = &clients.timeout(Duration::from_secs(2));
    let client = async |first| {
        for &replica in clients.replicas().iter().cycle().skip(first).take(15) {
            match clients.call::<_, Response>(replica, "/primes/100".to_owned()).await {
                Ok((200, body)) if body.starts_with("25 counted by ") => {}
                Ok((503, _)) | Err(_) => {}
                Ok(other) => return Err(format!("n{replica} answered {other:?}")),
            }
        }
        Ok(())
    };
    Ok(try_join_all((0..4).map(client)).await.map(drop)?)
}

fn replicas() -> Sim {
    Sim::new().service(3, replica::describe, main).faults(Faults::all())
}

#[test]
fn no_fault_makes_an_answer_wrong_or_a_shutdown_refuse_a_request() {
    let summary = replicas()
        .mark("a replica shuts down under load", |it| it.lives().len() > 4 && it.logged("SIGTERM"))
        .mark("an operator drains one", |it| it.logged("for an operator"))
        .run_clients(traffic);
    assert!(summary.tasks as u64 > 30 * summary.seeds);
}

thread_local!(static LEAVES_FIRST: Cell<bool> = const { Cell::new(false) });

/// The mistake of leaving the cluster first, and only then closing the port.
pub async fn with_planted_bug(stop: impl Future, node: Node) {
    stop.await;
    if LEAVES_FIRST.get() {
        node.leave(Duration::from_secs(30)).await;
    }
}

#[test]
fn a_replica_that_leaves_before_it_closes_its_port_is_found_out() {
    LEAVES_FIRST.set(true);
    let failure = replicas().try_run_clients(traffic).unwrap_err();
    println!("{failure}");
    assert_eq!(failure.violation().promise, "no-panic");
    assert!(failure.plan().faults().len() <= 3);
}
