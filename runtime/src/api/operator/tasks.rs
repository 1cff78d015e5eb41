//! Tasks over the whole cluster: each owner's word on its own, with its workers' on their attempts.

use super::{Among, Cancellation, Client, Entry, MAX_LISTED, Query, Question, Standing, Survey};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use tasklane_core::TaskId;

/// The tasks that match a query.
#[derive(Debug)]
pub struct Listing {
    /// Those that run, then those that wait, oldest first; then those that have ended, latest first.
    pub entries: Vec<Entry>,
    /// How many matched, listed or not.
    pub matched: u64,
    /// The answers.
    pub survey: Survey,
}

/// One task, with its story.
#[derive(Debug)]
pub struct Found {
    /// The task, unless no node knows it.
    pub entry: Option<Entry>,
    /// Its children, forks or steps.
    pub children: Vec<Entry>,
    /// How many of those there are.
    pub child_count: u64,
    /// The answers.
    pub survey: Survey,
}

fn merged(survey: &Survey, query: &Query) -> Vec<Entry> {
    let nodes = survey.nodes();
    let owned = nodes.iter().flat_map(|node| &node.detail.tasks).cloned();
    let (live, ended): (Vec<_>, Vec<_>) = owned.partition(|it| it.ended.is_none());
    let mut live: BTreeMap<_, _> =
        live.into_iter().map(|it| ((it.task, it.attempt, it.worker), it)).collect();
    // Only an owner can tell whether a task matches a filter.
    let is_unfiltered = *query == Query { limit: query.limit, ..Query::default() };
    for node in nodes {
        for attempt in &node.detail.attempts {
            let key = (attempt.task, attempt.attempt, attempt.worker);
            if is_unfiltered {
                live.entry(key).or_insert_with(|| attempt.clone());
            }
            let Some(entry) = live.get_mut(&key) else { continue };
            entry.running = attempt.running;
            // The owner's words name the resource.
            if entry.reason() != Some(super::Reason::Resource)
                || attempt.standing == Standing::Running
            {
                entry.standing = attempt.standing.clone();
                entry.state = format!("on {}: {}", node.profile.name, attempt.state);
            }
        }
    }
    let mut all: Vec<_> = live.into_values().chain(ended).collect();
    all.sort_by_key(|it| (it.ended, it.running.is_none(), Reverse(it.age), it.task));
    all
}

impl Client {
    /// A text that is an id finds that task, wherever it stands.
    ///
    /// # Errors
    /// If no node answers.
    pub async fn tasks(&self, mut query: Query) -> Result<Listing, String> {
        if let Some(id) = query.text.as_ref().and_then(|text| text.parse().ok()) {
            query =
                Query { limit: query.limit, among: Among::All, id: Some(id), ..Query::default() };
        }
        let survey = self.survey(&Question::Tasks(query.clone())).await?;
        let matched = survey
            .answers
            .values()
            .map(|(node, _)| node.detail.matched)
            .fold(0, u64::saturating_add);
        Ok(Listing { entries: merged(&survey, &query), matched, survey })
    }

    /// Finds a task by its owner's id for it, or by the one that its body sees. If work with that id
    /// was done several times, this is the latest.
    ///
    /// # Errors
    /// If no node answers.
    pub async fn task(&self, id: TaskId) -> Result<Found, String> {
        let by_id = |id| Query {
            id: Some(id),
            among: Among::All,
            limit: MAX_LISTED as u32,
            ..Query::default()
        };
        let Listing { entries, survey, .. } = self.tasks(by_id(id)).await?;
        let best = entries.into_iter().min_by_key(|it| (it.task != id, it.ended));
        let Some(entry) = best else {
            return Ok(Found { entry: None, children: Vec::new(), child_count: 0, survey });
        };
        let query =
            Query { parent: Some(entry.task), among: Among::All, limit: 50, ..Query::default() };
        let children = self.tasks(query).await?;
        Ok(Found {
            entry: Some(entry),
            children: children.entries,
            child_count: children.matched,
            survey,
        })
    }

    /// Cancels a task, and says so in words.
    ///
    /// # Errors
    /// Why it was not cancelled, or may not have been.
    pub async fn cancel(&self, id: TaskId) -> Result<String, String> {
        let survey = self.survey(&Question::Cancel(id)).await?;
        match survey.answers.values().find_map(|(node, _)| node.detail.cancellation.as_ref()) {
            Some(Cancellation::Done) => Ok(format!("{id} is cancelled.")),
            Some(Cancellation::Durable(row)) => Ok(format!(
                "{id} is the durable task {row}, whose claimant is cancelling it in the store."
            )),
            Some(Cancellation::PartOf(whole)) => {
                Err(format!("{id} is a part of {whole}; cancel that instead"))
            }
            None if let Some((peer, why)) = survey.silent.values().next() => Err(format!(
                "no node that answered has {id}, and {} did not answer: {why}",
                peer.name
            )),
            None => Err(format!("{id} has ended, or no node of this cluster has it")),
        }
    }
}
