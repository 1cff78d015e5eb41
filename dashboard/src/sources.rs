//! Where the pages get their facts: from the nodes, and from the store.

use crate::page::Problem;
use axum::http::StatusCode;
use std::sync::Arc;
use std::time::Duration;
use tasklane::operator::{Client, Question, Survey};
use tasklane::{Durable, DurableError};
use tokio::sync::Semaphore;

/// So many pages are made at once. Each asks eight nodes at a time, and a node takes 32 questions.
const PAGES_AT_ONCE: usize = 3;
const STORE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type State = axum::extract::State<Arc<Sources>>;

#[derive(Debug)]
pub(crate) struct Sources {
    pub client: Client,
    pub durable: Option<Durable>,
    /// Only then can it tell why a durable task waits.
    pub store_sees_cluster: bool,
    pub allows_actions: bool,
    pub turns: Semaphore,
}

impl Sources {
    pub fn new(client: Client) -> Self {
        let turns = Semaphore::new(PAGES_AT_ONCE);
        Self { client, durable: None, store_sees_cluster: false, allows_actions: false, turns }
    }

    pub async fn survey(&self, question: Question) -> Result<Survey, Problem> {
        self.client.survey(&question).await.map_err(Problem::unreachable)
    }

    /// `None` if there is no store.
    pub async fn ask_store<'a, T, F>(
        &'a self,
        ask: impl FnOnce(&'a Durable) -> F,
    ) -> Result<Option<T>, Problem>
    where
        F: Future<Output = Result<T, DurableError>>,
    {
        let Some(durable) = &self.durable else { return Ok(None) };
        let failed = |why: String| {
            Problem(StatusCode::BAD_GATEWAY, format!("The store does not answer: {why}"))
        };
        match tokio::time::timeout(STORE_TIMEOUT, ask(durable)).await {
            Ok(Ok(answer)) => Ok(Some(answer)),
            Ok(Err(DurableError::NoStore)) => Ok(None),
            Ok(Err(error @ DurableError::Store { .. })) => Err(failed(error.to_string())),
            Ok(Err(error)) => Err(Problem::bad_request(error)),
            Err(_) => Err(failed(format!("nothing came within {STORE_TIMEOUT:?}"))),
        }
    }
}
