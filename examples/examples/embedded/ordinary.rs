//! The cluster to join: two ordinary nodes, each a copy of this program. Only they run tokio.

use crate::Square;
use anyhow::{Context as _, Result};
use rustix::process::{Signal, getpid, kill_process};
use std::io::{self, BufRead, BufReader};
use std::process::{self, Child, Command, Stdio};
use std::{env, thread};
use tasklane::{Context, NoError, Node, Task};
use tasklane_tcp::Tcp;

/// The variable that makes a process an ordinary node. It holds the node's name.
const NAME: &str = "TASKLANE_EXAMPLE_NODE";

impl Task for Square {
    const NAME: &'static str = "square";
    type Output = (u64, String);
    type Error = NoError;

    async fn run(self, cx: Context) -> Result<Self::Output, NoError> {
        let node = cx.node().name().to_owned();
        if node == "doomed" {
            kill_process(getpid(), Signal::KILL).expect("a process may signal itself");
        }
        Ok(cx.blocking(move || self.work(&node)).await)
    }
}

/// In a process that was started as an ordinary node, it never returns.
pub fn serve_if_asked() -> Result<()> {
    let Ok(name) = env::var(NAME) else { return Ok(()) };
    // The system closes stdin however the launcher ends.
    thread::spawn(|| {
        io::stdin().lines().count();
        process::exit(0)
    });
    tokio::runtime::Runtime::new()?.block_on(async {
        let tcp = Tcp::bind("127.0.0.1:0").await?;
        let address = tcp.local_addr();
        let node = Node::builder().name(name).slots(1).peers(env::args().skip(1));
        let node = node.register::<Square>().start(tcp).await?;
        println!("{address}");
        node.stopped().await;
        anyhow::bail!("the node stopped")
    })
}

/// The nodes end when this is dropped.
pub struct Cluster {
    /// That of one node, which is enough to find the other.
    pub address: String,
    _nodes: [Child; 2],
}

impl Cluster {
    pub fn start() -> Result<Self> {
        let (survivor, address) = start("survivor", &[])?;
        let (doomed, _) = start("doomed", &[&address])?;
        Ok(Self { address, _nodes: [survivor, doomed] })
    }
}

fn start(name: &str, peers: &[&str]) -> Result<(Child, String)> {
    let mut command = Command::new(env::current_exe()?);
    command.env(NAME, name).args(peers).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn()?;
    let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
    let address = lines.next().with_context(|| format!("{name} did not start"))??;
    Ok((child, address))
}
