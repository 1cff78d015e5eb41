//! The second process: this program again, serving one system.

use crate::shuffle::BUDGET;
use crate::{echo, pipelines, rpc, tasks};
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs, io, process, thread};
use tasklane::Node;
use tasklane_tcp::Tls;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

#[derive(Clone, Copy, ValueEnum)]
pub enum Role {
    Echo,
    /// It sends large values over bare TCP.
    Source,
    Tarpc,
    Tasklane,
    /// A node that speaks TLS.
    Secure,
    /// A node with small budgets.
    Frugal,
    /// A node with many slots.
    Roomy,
    /// With 64.
    Wide,
    /// With 4,096.
    Vast,
}

impl Role {
    /// Prints an address, and serves there for as long as the caller lives.
    pub async fn serve(self, keys: Option<&Path>) -> Result<()> {
        let node = match self {
            Self::Echo => return echo::serve(accept().await?).await,
            Self::Source => return pipelines::serve_copies(accept().await?).await,
            Self::Tarpc => return rpc::serve(accept().await?).await,
            Self::Tasklane | Self::Secure | Self::Roomy | Self::Wide | Self::Vast => {
                Node::builder()
            }
            Self::Frugal => Node::builder().shuffle_memory(BUDGET).aggregator_memory(BUDGET),
        };
        // The others end with their connection. A node would wait for its peer to return.
        thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            process::exit(0)
        });
        let slots = match self {
            Self::Roomy => 16,
            Self::Wide => 64,
            Self::Vast => 4096,
            _ => 1,
        };
        tasks::serve(node.slots(slots), keys).await
    }
}

/// This program again, with `option` set to `value`.
fn again(option: &str, value: impl ValueEnum) -> Result<Command> {
    let value = value.to_possible_value().expect("no value is skipped");
    let mut command = Command::new(env::current_exe()?);
    command.args(["--bench", option, value.get_name()]).stdout(Stdio::piped()).kill_on_drop(true);
    Ok(command)
}

/// Makes a trial in a process of its own, which prints the figures as JSON.
pub async fn apart<T: DeserializeOwned>(
    option: &str,
    value: impl ValueEnum,
    more: &[&str],
) -> Result<T> {
    let output = again(option, value)?.args(more).spawn()?.wait_with_output().await?;
    ensure!(output.status.success(), "a trial failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// The most that a process has had resident, as Linux tells it.
pub fn peak_megabytes(process: u32) -> Result<f64> {
    let path = format!("/proc/{process}/status");
    let status = fs::read_to_string(&path).context(path)?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("no peak is given")?.trim().parse::<f64>()? * 1024.0 / 1e6)
}

async fn accept() -> Result<TcpStream> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    let (stream, _) = timeout(Duration::from_secs(60), listener.accept()).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// A serving process, which is killed when this is dropped.
pub struct Peer {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    keys: Option<TempDir>,
    pub address: SocketAddr,
}

impl Peer {
    pub async fn start(role: Role) -> Result<Self> {
        let mut command = again("--serve", role)?;
        let keys = matches!(role, Role::Secure).then(tempfile::tempdir).transpose()?;
        if let Some(keys) = &keys {
            Tls::generate(keys.path())?;
            command.arg("--keys").arg(keys.path());
        }
        let mut child = command.stdin(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let address = lines.next_line().await?.context("the second process did not start")?;
        Ok(Self { child, lines, keys, address: address.parse()? })
    }

    pub fn keys(&self) -> Option<&Path> {
        self.keys.as_ref().map(TempDir::path)
    }

    pub async fn next_line(&mut self) -> Result<String> {
        self.lines.next_line().await?.context("it has exited")
    }

    fn id(&self) -> Result<u32> {
        self.child.id().context("it has exited")
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_raw(self.id()?.try_into()?).context("it has no id")?, signal)?)
    }

    pub fn peak_megabytes(&self) -> Result<f64> {
        peak_megabytes(self.id()?)
    }

    /// How long its living threads have run, as Linux tells it.
    pub fn cpu_time(&self) -> Result<Duration> {
        let of_thread = |thread: io::Result<fs::DirEntry>| {
            let counts = fs::read_to_string(thread?.path().join("schedstat"))?;
            Ok(Duration::from_nanos(counts.split(' ').next().unwrap_or_default().parse()?))
        };
        fs::read_dir(format!("/proc/{}/task", self.id()?))?.map(of_thread).sum()
    }

    pub async fn connect(&self) -> Result<TcpStream> {
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}
