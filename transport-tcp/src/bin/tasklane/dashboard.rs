//! `tasklane dashboard`.

use crate::text::json;
use crate::{Result, durable};
use clap::Args;
use std::io::Write;
use tasklane::Node;
use tasklane::operator::{Client, Question};
use tasklane_dashboard::Dashboard;
use tasklane_tcp::Tcp;

#[derive(Args)]
pub struct Options {
    /// The port to serve on, on loopback [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Also show the durable tasks in this SQLite file, or at this postgres:// URL
    #[arg(long, value_name = "FILE|URL")]
    store: Option<String>,
    /// Offer no action, such as a cancel or a drain
    #[arg(long)]
    read_only: bool,
}

/// Serves until the process is ended.
pub async fn run(client: Client, options: Options, as_json: bool) -> Result<()> {
    client.survey(&Question::Status).await?;
    let mut dashboard = Dashboard::with_client(client);
    if let Some(address) = &options.store {
        let node = durable::with_store(Node::builder(), address).await?;
        dashboard = dashboard.durable(node.start(Tcp::dial_only()).await?.durable());
    }
    if !options.read_only {
        dashboard = dashboard.allow_actions();
    }
    let server = dashboard.bind(options.port).await?;
    match as_json {
        true => {
            writeln!(std::io::stdout(), "{}", json(&serde_json::json!({ "url": server.url() })))?
        }
        false => writeln!(std::io::stdout(), "The dashboard is at {}", server.url())?,
    }
    Ok(server.serve().await?)
}
