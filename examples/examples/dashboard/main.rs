//! A cluster of four processes with mixed work, some of which fails, and the dashboard on it.
//!
//! ```text
//! cargo run --example dashboard
//! ```

mod load;
mod tasks;

use clap::Parser;
use std::io::Read;
use std::process::{Command, ExitCode, Stdio};
use tasklane::Node;
use tasklane_dashboard::Dashboard;
use tasklane_examples::exit_code;
use tasklane_store::Sqlite;
use tasklane_tcp::Tcp;

/// Start a demo cluster, and print the address of its dashboard
#[derive(Parser)]
struct Args {
    /// The dashboard's port, on loopback [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Be the worker of this name, with this many GPUs, for the node at this address
    #[arg(long, num_args = 3, hide = true)]
    worker: Vec<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Args { port, worker } = Args::parse();
    let ended = match &worker[..] {
        [name, gpus, peer] => work(name, gpus, peer).await,
        _ => launch(port).await,
    };
    exit_code("dashboard", ended)
}

/// Runs until it is drained, or its launcher has gone.
async fn work(name: &str, gpus: &str, peer: &str) -> anyhow::Result<()> {
    let node = tasks::register(Node::builder()).name(name).slots(4).peers([peer]);
    let node = match gpus.parse()? {
        0 => node,
        gpus => node.resource("gpu", gpus),
    };
    let node = node.start(Tcp::bind("127.0.0.1:0").await?).await?;
    std::thread::spawn(|| {
        let _closed = std::io::stdin().read(&mut [0]);
        std::process::exit(0)
    });
    node.stopped().await;
    Ok(())
}

async fn launch(port: u16) -> anyhow::Result<()> {
    let (folder, tcp) = (tempfile::tempdir()?, Tcp::bind("127.0.0.1:0").await?);
    let (store, address) =
        (Sqlite::open(folder.path().join("tasks.db")).await?, tcp.local_addr().to_string());
    // With no slots it runs none of these, but it can describe the durable ones.
    let node =
        tasks::register(Node::builder()).name("web").slots(0).store(store).start(tcp).await?;
    let server = Dashboard::new(&node).allow_actions().bind(port).await?;

    let mut workers = Vec::new();
    for (name, gpus) in [("worker-1", "2"), ("worker-2", "0"), ("worker-3", "0")] {
        let mut command = Command::new(std::env::current_exe()?);
        let worker =
            command.args(["--worker", name, gpus, &address]).stdin(Stdio::piped()).spawn()?;
        println!("{name} is process {}", worker.id());
        workers.push(worker);
    }
    node.wait_for_members(4).await;
    load::store_some(&node).await?;
    println!(
        "The cluster is at {address}, and its store in {}",
        folder.path().join("tasks.db").display()
    );
    println!("The dashboard is at {}", server.url());
    tokio::select! {
        served = server.serve() => served?,
        () = load::keep_busy(&node) => {}
        () = node.stopped() => {}
        signal = tokio::signal::ctrl_c() => signal?,
    }
    Ok(())
}
