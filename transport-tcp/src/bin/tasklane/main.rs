//! The operator's command.

mod dashboard;
mod drain;
mod durable;
mod status;
mod tasks;
mod text;

use clap::{Args, Parser, Subcommand};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use tasklane::operator::{Client, Question};
use tasklane::{TaskId, Transport};
use tasklane_tcp::{Config, Tcp, Tls};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Looks at a Tasklane cluster, cancels its tasks, drains its nodes, makes its keys and tends its durable tasks.
///
/// It needs the same credentials as a node: from --config, from TASKLANE_* variables, or from the
/// flags, each of which overrides the one before. It exits with 1 on an error, and 2 on bad usage.
#[derive(Parser)]
#[command(name = "tasklane", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    access: Access,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Args)]
struct Access {
    /// Any one node; if repeated, the first that answers [default: from the config]
    #[arg(long, global = true, value_name = "ADDRESS")]
    peer: Vec<String>,
    /// A node's config file
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder of the cluster's keys
    #[arg(long, global = true, value_name = "DIR")]
    tls: Option<String>,
    /// The cluster's name [default: tasklane]
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// Without TLS, also dial beyond loopback and other users' nodes
    #[arg(long, global = true)]
    insecure: bool,
    /// How long to wait for each node's answer
    #[arg(long, global = true, value_name = "DURATION", default_value = "3s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(Subcommand)]
enum Command {
    /// Show the members, their places, slots and queues, and where their views differ
    Status,
    /// Show what runs and waits, for how long and why; or what has failed
    Tasks(tasks::Filters),
    /// Show what has happened to one task, and what it waits for
    Show {
        /// As `tasks` or the log gives it, or `cx.task_id()`
        id: TaskId,
    },
    /// Cancel a task, and stop its attempt
    Cancel {
        /// As for `show`
        id: TaskId,
    },
    /// Serve a live page about the cluster on loopback, and print its address
    Dashboard(dashboard::Options),
    /// Have a node finish its work and leave, and wait until it has
    Drain {
        /// The node's name, or its id
        name: String,
        /// What is unfinished after this long fails
        #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
        grace: Duration,
        /// Return once the node has been told
        #[arg(long)]
        no_wait: bool,
    },
    /// List, show, cancel and retry the durable tasks in a store, or list its schedules
    Durable(durable::Question),
    /// Write a new cluster's keys into a folder. Nothing is overwritten
    Keygen {
        /// The folder, which is made if need be
        dir: PathBuf,
    },
}

/// What a command found, both ways.
struct Report {
    text: String,
    json: serde_json::Value,
}

fn usage(problem: &str) -> ! {
    let kind = clap::error::ErrorKind::MissingRequiredArgument;
    <Cli as clap::CommandFactory>::command().error(kind, problem).exit()
}

/// How to reach a cluster.
struct Cluster {
    tcp: Tcp,
    name: String,
    peers: Vec<String>,
}

impl Access {
    fn client(self) -> Result<Client> {
        let timeout = self.timeout;
        let Cluster { tcp, name, peers } = self.cluster()?;
        Ok(Client::dialling(tcp, name, peers, timeout))
    }

    fn cluster(self) -> Result<Cluster> {
        let mut config = self.config.map_or_else(|| Config::default().with_env(), Config::load)?;
        let insecure = self.insecure.then(|| "true".into());
        for (key, value) in [("tls", self.tls), ("cluster", self.cluster), ("insecure", insecure)] {
            value.iter().try_for_each(|value| config.set(key, value))?;
        }
        let mut peers = self.peer;
        if peers.is_empty() {
            peers.extend(config.addresses().map(String::from));
        }
        if peers.is_empty() {
            usage("name a node with --peer ADDRESS, or give --config FILE");
        }
        let name = config.cluster().map_or_else(tasklane::operator::default_cluster, Into::into);
        let tcp = config.secure(Tcp::dial_only())?;
        tcp.preflight()?;
        Ok(Cluster { tcp, name, peers })
    }
}

/// `None` if it has printed all that there is.
async fn run(command: Command, access: Access, as_json: bool) -> Result<Option<Report>> {
    Ok(Some(match command {
        Command::Status => status::report(&access.client()?.survey(&Question::Status).await?),
        Command::Tasks(filters) => tasks::list(&access.client()?, filters).await?,
        Command::Show { id } => tasks::show(&access.client()?, id).await?,
        Command::Cancel { id } => tasks::cancel(&access.client()?, id).await?,
        Command::Dashboard(options) => {
            return dashboard::run(access.client()?, options, as_json).await.map(|()| None);
        }
        Command::Drain { name, grace, no_wait } => {
            drain::run(&access.client()?, &name, grace, !no_wait).await?
        }
        Command::Durable(question) => {
            let names_a_node = !access.peer.is_empty() || access.config.is_some();
            durable::run(question, names_a_node.then(|| access.cluster()).transpose()?).await?
        }
        Command::Keygen { dir } => {
            Tls::generate(&dir)?;
            let folder = dir.display().to_string();
            let text = format!(
                "Wrote ca.pem, node.pem and node.key to {folder}.\n\
                 Whoever has node.key is a member: give a copy of the folder to each node and operator."
            );
            Report { text, json: serde_json::json!({ "folder": folder }) }
        }
    }))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { command, access, json } = Cli::parse();
    let printed = run(command, access, json).await.and_then(|report| {
        let Some(report) = report else { return Ok(()) };
        let output = if json { text::json(&report.json) } else { report.text };
        match writeln!(io::stdout(), "{}", output.trim_end()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    });
    printed.map_or_else(
        |error| {
            eprintln!("error: {}", text::plain(&error.to_string()));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
