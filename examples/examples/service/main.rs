//! A web service whose replicas hand work to each other, and that can be restarted one replica at
//! a time without failing a request.
//!
//! ```text
//! cargo run --example service -- --http 127.0.0.1:8001 --node 127.0.0.1:7401
//! cargo run --example service -- --http 127.0.0.1:8002 --node 127.0.0.1:7402 --peer 127.0.0.1:7401
//! curl 127.0.0.1:8001/primes/100000
//! ```

mod replica;
#[cfg(test)]
mod simulated;

use anyhow::Context as _;
use axum::{Router, http::StatusCode, routing::get};
use clap::Parser;
use metrics_exporter_prometheus::PrometheusBuilder;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tasklane::Node;
use tasklane_tcp::Config;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

/// Run one replica of a service that answers GET /primes/N, /members, /ready and /metrics
///
/// The node's settings come from --config, then from TASKLANE_* variables, then from these flags.
#[derive(Parser)]
struct Args {
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    http: String,
    /// Where to listen for other replicas [default: a free port on loopback]
    #[arg(long, value_name = "ADDRESS")]
    node: Option<String>,
    /// The --node address of another replica; may be repeated
    #[arg(long, value_name = "ADDRESS")]
    peer: Vec<String>,
    /// /ready fails until this many members have been in view at once, this one included
    #[arg(long, value_name = "N", default_value_t = 1)]
    ready_with: usize,
    /// The node's name [default: its address]
    #[arg(long)]
    name: Option<String>,
    /// The folder that `tasklane keygen` wrote
    #[arg(long, value_name = "DIR")]
    tls: Option<String>,
    /// A TOML file of the node's settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn config(args: &Args) -> anyhow::Result<Config> {
    let mut config =
        args.config.as_ref().map_or_else(|| Config::default().with_env(), Config::load)?;
    let listen = args.node.as_deref().or(config.listen().is_none().then_some("127.0.0.1:0"));
    for (key, value) in
        [("listen", listen), ("name", args.name.as_deref()), ("tls", args.tls.as_deref())]
    {
        value.into_iter().try_for_each(|value| config.set(key, value))?;
    }
    Ok(config)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    // Both come before the node, which looks for them when it starts.
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let (recorder, mut upkeep) = (metrics.clone(), tokio::time::interval(Duration::from_secs(5)));
    tokio::spawn(async move {
        loop {
            upkeep.tick().await;
            recorder.run_upkeep();
        }
    });

    let mut sigterm = signal(SignalKind::terminate())?;
    let http = TcpListener::bind(&args.http).await;
    let http = http.with_context(|| format!("cannot listen on {}", args.http))?;
    let node = config(&args)?.start(replica::describe(Node::builder()).peers(args.peer)).await?;
    // Once it has linked it stays ready, or the loss of the others would take this one out too.
    let (own, members) = (node.clone(), args.ready_with);
    let linking = Arc::new(tokio::spawn(async move { own.wait_for_members(members).await }));
    let ready = async move || {
        if linking.is_finished() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
    };
    let serve = async |routes: Router, stop| {
        println!("http {} node {}", http.local_addr()?, node.member().address().unwrap_or("-"));
        let routes = routes.route("/metrics", get(async move || metrics.render()));
        axum::serve(http, routes.route("/ready", get(ready))).with_graceful_shutdown(stop).await
    };
    replica::run(&node, async move { sigterm.recv().await }, serve).await?;

    let stats = node.stats();
    println!(
        "drained: submitted {}, failed {}, ran {}",
        stats.submitted, stats.failed, stats.started
    );
    Ok(())
}
