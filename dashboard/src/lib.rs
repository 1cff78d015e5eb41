//! A live web page about a Tasklane cluster: what runs, why the rest waits, and what has failed.
//!
//! Mount it in your own service, behind your own login:
//!
//! ```
//! use axum::Router;
//! use tasklane_dashboard::Dashboard;
//!
//! fn routes(node: &tasklane::Node) -> Router {
//!     Router::new().nest_service("/admin/tasklane", Dashboard::new(node).router())
//! }
//! ```
//!
//! Or have it [listen on loopback](Dashboard::bind) by itself, behind a token.

#![warn(missing_debug_implementations)]

mod actions;
mod assets;
mod guard;
mod html;
mod page;
mod server;
mod sources;
mod views;

pub use server::Server;

use axum::Router;
use axum::extract::OriginalUri;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::Redirect;
use axum::routing::{get, post};
use sources::Sources;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tasklane::operator::Client;
use tasklane::{Durable, Node};

/// How long a node may take to answer.
const TIMEOUT: Duration = Duration::from_secs(2);

/// Describes a dashboard. It only shows, until it is told to [allow actions](Self::allow_actions).
#[derive(Debug)]
#[must_use = "a dashboard does nothing until it is mounted or bound"]
pub struct Dashboard(Sources);

impl Dashboard {
    /// One that shows the cluster as `node` sees it, and that node's store if it has one. It keeps the
    /// node alive, as a clone does.
    pub fn new(node: &Node) -> Self {
        let mut sources = Sources::new(Client::through(node.clone(), TIMEOUT));
        sources.durable = Some(node.durable());
        sources.store_sees_cluster = true;
        Self(sources)
    }

    /// For the `tasklane` command, which is no member.
    #[doc(hidden)]
    pub fn with_client(client: Client) -> Self {
        Self(Sources::new(client))
    }

    /// For the `tasklane` command, whose node with the store has no links.
    #[doc(hidden)]
    pub fn durable(self, durable: Durable) -> Self {
        Self(Sources { durable: Some(durable), store_sees_cluster: false, ..self.0 })
    }

    /// Lets whoever reaches it cancel and retry tasks, pause schedules and drain nodes.
    pub fn allow_actions(self) -> Self {
        Self(Sources { allows_actions: true, ..self.0 })
    }

    /// Its routes, for `nest_service` under any prefix. They have no login of their own, so put yours in front.
    pub fn router(self) -> Router {
        let sources = Arc::new(self.0);
        views::routes()
            .route("/confirm", get(actions::confirm))
            .route("/act", post(actions::act))
            .route_layer(from_fn_with_state(sources.clone(), guard::take_turn))
            .route("/", get(home))
            .merge(assets::routes())
            .route_layer(from_fn(guard::refuse_other_origins))
            .route_layer(from_fn(guard::add_headers))
            .with_state(sources)
    }

    /// Listens on this port of `127.0.0.1`, or with 0 on a free one. Only those who have the token in
    /// [`Server::url`] get in.
    ///
    /// # Errors
    /// If the port is taken, or the system has no entropy.
    pub async fn bind(self, port: u16) -> io::Result<Server> {
        Server::bind(self.router(), port).await
    }
}

/// Every link is relative and every page is at one level, so the prefix need not be known.
async fn home(OriginalUri(uri): OriginalUri) -> Redirect {
    match uri.path().rsplit('/').next() {
        Some("") | None => Redirect::to("overview"),
        Some(last) => Redirect::to(&format!("./{last}/overview")),
    }
}
