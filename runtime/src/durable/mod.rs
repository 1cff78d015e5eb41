//! Tasks and schedules that live in a database, and so outlive every node.
//!
//! Give a node a store from the crate `tasklane-store` with
//! [`NodeBuilder::store`](crate::NodeBuilder::store), and begin with
//! [`Node::durable`](crate::Node::durable).

mod request;
mod schedules;
mod status;

pub use schedules::ScheduleStatus;
pub use status::{Failure, List, ResultError, Status};
pub use tasklane_core::DurableError;
pub use tasklane_core::store::{Cadence, State, Store, StoreError, Timing};

use crate::codec::stored;
use crate::state::shared::{KeepAlive, Shared};
use crate::task::context::Context;
use crate::task::{Task, kind};
use serde::Serialize;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tasklane_core::Cause;
use tasklane_core::internals::durable::{Onset, Reply, Request};
use tasklane_core::internals::value::to_json;
use tasklane_core::store::{Rate, Row, Template};

/// Submits durable tasks with one set of settings, and asks about them.
///
/// It is immutable and cheap to clone: each setting returns a new one. A request fails after about
/// half a minute in which the store has not answered.
///
/// # Cancel safety
/// A request whose future is dropped may or may not take effect. To stop a task,
/// [`cancel`](Self::cancel) it.
#[derive(Clone)]
#[must_use = "settings return a new value, and leave this one as it was"]
pub struct Durable {
    shared: Arc<Shared>,
    /// A task's has none.
    keep_alive: Option<Arc<KeepAlive>>,
    settings: Arc<Settings>,
}

tasklane_core::opaque_debug!(Durable);

#[derive(Clone)]
struct Settings {
    id: Option<String>,
    onset: Onset,
    labels: BTreeMap<String, String>,
    needs: BTreeMap<String, u32>,
    /// Without its type, its labels and its needs.
    template: Template,
    /// What is wrong with them.
    problem: Option<String>,
}

/// Stores keep whole milliseconds.
fn rounded_up(time: Duration) -> Duration {
    Duration::from_millis(time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX))
}

impl Durable {
    pub(crate) fn new(shared: Arc<Shared>, keep_alive: Option<Arc<KeepAlive>>) -> Self {
        let ((id, onset, labels, needs, problem), template) =
            (Default::default(), Template::new("", 0));
        let settings = Arc::new(Settings { id, onset, labels, needs, template, problem });
        Self { shared, keep_alive, settings }
    }

    fn with(&self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut changed = self.clone();
        change(Arc::make_mut(&mut changed.settings));
        changed
    }

    /// Names the task, in 1 to 255 bytes. To submit the same task under it again changes nothing, so
    /// a submission with an id is safe to repeat. Without one, each submission gets a new id.
    pub fn id(&self, id: impl Into<String>) -> Self {
        self.with(|settings| settings.id = Some(id.into()))
    }

    /// Starts tasks no sooner than this long after they are stored, by the store's clock.
    pub fn after(&self, delay: Duration) -> Self {
        self.with(|settings| settings.onset.delay = rounded_up(delay))
    }

    /// Starts tasks only once those with these ids, and those given before, have succeeded. If one of
    /// them fails, is cancelled or does not exist, they fail. There may be up to 10,000.
    pub fn after_tasks(&self, ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|Settings { onset: Onset { after, .. }, .. }| {
            after.extend(ids.into_iter().map(Into::into));
            after.sort_unstable();
            after.dedup();
        })
    }

    /// As [`Executor::needs`](crate::Executor::needs). While no node has enough, tasks wait.
    pub fn needs(&self, resource: impl Into<String>, amount: u32) -> Self {
        self.with(|settings| _ = settings.needs.insert(resource.into(), amount))
    }

    /// As [`Executor::limit`](crate::Executor::limit), and the store keeps count too, so it holds among
    /// current claims in a partition. A durable task has at most one limit.
    pub fn limit<K: Serialize + ?Sized>(&self, key: &K, size: u32) -> Self {
        self.with(|Settings { template, problem, .. }| match stored::key_text(key) {
            Ok(key) if template.limit.as_ref().is_some_and(|(earlier, _)| *earlier != key) => {
                *problem = Some("a durable task can have only one limit".into())
            }
            Ok(key) => template.limit = Some((key, size)),
            Err(error) => *problem = Some(error),
        })
    }

    /// As [`Executor::rate`](crate::Executor::rate), and the store keeps count too, so it holds among
    /// claims in a partition and through a restart of all nodes. A durable task has at most one rate.
    pub fn rate(&self, name: impl Into<String>, count: u32, period: Duration) -> Self {
        let rate = Rate { name: name.into(), count, period: rounded_up(period) };
        self.with(|Settings { template, problem, .. }| {
            if template
                .rate
                .as_ref()
                .is_some_and(|earlier| (&earlier.name, earlier.period) != (&rate.name, rate.period))
            {
                *problem = Some("a durable task can have only one rate".into());
            }
            template.rate = Some(rate);
        })
    }

    /// Higher goes first; 0 unless given.
    pub fn priority(&self, priority: i32) -> Self {
        self.with(|settings| settings.template.priority = priority)
    }

    /// How many errors, panics and timeouts of a task are retried; none unless given. A lost node is
    /// retried in any case, and counts against [`max_losses`](Self::max_losses).
    pub fn retries(&self, retries: u32) -> Self {
        self.with(|settings| settings.template.retries = retries)
    }

    /// The wait before the first retry; a second unless given. It doubles each time up to an hour, and
    /// up to a quarter is taken off at random.
    pub fn backoff(&self, first: Duration) -> Self {
        self.with(|settings| settings.template.backoff = rounded_up(first))
    }

    /// Fails an attempt that has run this long.
    pub fn attempt_timeout(&self, timeout: Duration) -> Self {
        self.with(|settings| settings.template.timeout = Some(rounded_up(timeout)))
    }

    /// Fails a task that has lost this many nodes, as it may be what kills them; 5 unless given.
    pub fn max_losses(&self, nodes: u32) -> Self {
        self.with(|settings| settings.template.max_losses = nodes)
    }

    /// Runs tasks only on nodes that have this [label](crate::NodeBuilder::label), and those given before.
    pub fn label(&self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.with(|settings| _ = settings.labels.insert(key.into(), value.into()))
    }

    fn template<T: Task>(&self) -> Result<Template, DurableError> {
        let Settings { labels, needs, template, problem, .. } = &*self.settings;
        problem.clone().map_or(Ok(()), |problem| Err(DurableError::Invalid(problem)))?;
        Ok(Template {
            name: T::NAME.into(),
            version: T::VERSION,
            labels: serde_json::to_string(labels).expect("they are strings"),
            needs: serde_json::to_string(needs).expect("they are numbers"),
            ..template.clone()
        })
    }

    fn encode<T: Task>(&self, task: &T) -> Result<String, DurableError> {
        stored::encode("the task", task, self.shared.limits)
            .map_err(|fault| DurableError::Invalid(Cause::from(fault).to_string()))
    }

    /// One node's ids sort in the order in which it made them.
    fn new_id(&self) -> String {
        format!("{}-{:012x}", self.shared.me.id(), self.shared.next_serial())
    }

    /// Stores a task, and gives its id once that has committed.
    ///
    /// # Errors
    /// [`Conflict`](DurableError::Conflict) if another task has the id, and
    /// [`Invalid`](DurableError::Invalid) if JSON would not return the task the same. After
    /// [`Store`](DurableError::Store) it may have been stored even so.
    pub async fn submit<T: Task>(&self, task: T) -> Result<String, DurableError> {
        let id = self.settings.id.clone().unwrap_or_else(|| self.new_id());
        self.submit_all_with_ids([(id.clone(), task)]).await.map(|()| id)
    }

    /// Stores many tasks, and gives their ids. With an [`id`](Self::id), those are `{id}-0`, `{id}-1`
    /// and so on.
    ///
    /// # Errors
    /// As [`submit_all_with_ids`](Self::submit_all_with_ids).
    pub async fn submit_all<T: Task>(
        &self,
        tasks: impl IntoIterator<Item = T>,
    ) -> Result<Vec<String>, DurableError> {
        let named = |(place, task)| match &self.settings.id {
            Some(id) => (format!("{id}-{place}"), task),
            None => (self.new_id(), task),
        };
        let tasks: Vec<(String, T)> = tasks.into_iter().enumerate().map(named).collect();
        let ids = tasks.iter().map(|(id, _)| id.clone()).collect();
        self.submit_all_with_ids(tasks).await.map(|()| ids)
    }

    /// Stores many tasks, each under the id that comes with it.
    ///
    /// # Errors
    /// As [`submit`](Self::submit). If one task is invalid, none is stored. After any other error
    /// some may be, since a large batch takes several commits.
    pub async fn submit_all_with_ids<T: Task>(
        &self,
        tasks: impl IntoIterator<Item = (impl Into<String>, T)>,
    ) -> Result<(), DurableError> {
        let rows = tasks.into_iter().map(|(id, task)| Ok((id.into(), self.encode(&task)?)));
        let rows = rows.collect::<Result<_, DurableError>>()?;
        let reread = |task: &str| to_json(&serde_json::from_str::<T>(task).ok()?).ok();
        self.ask(Request::Submit(self.template::<T>()?, self.settings.onset.clone(), reread, rows))
            .await
            .map(drop)
    }

    async fn rows(&self, request: Request) -> Result<Vec<(Row, Option<String>)>, DurableError> {
        let Reply::Rows(rows) = self.ask(request).await? else { unreachable!("it asked for rows") };
        Ok(rows)
    }

    async fn whether(&self, request: Request) -> Result<bool, DurableError> {
        Ok(matches!(self.ask(request).await?, Reply::Whether(true)))
    }

    /// Where a task stands, or `None` if no task has the id.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn status(&self, id: &str) -> Result<Option<Status>, DurableError> {
        Ok(self.rows(Request::Status(id.into())).await?.pop().map(Status::of))
    }

    /// One page of tasks, in the order of their ids.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn list(&self, list: List) -> Result<Vec<Status>, DurableError> {
        Ok(self.rows(Request::List(list.0)).await?.into_iter().map(Status::of).collect())
    }

    /// Waits until a task has ended, through any outage of the store, and gives its value.
    ///
    /// # Errors
    /// If it has failed or was cancelled, is no `T`, or is not there. Within a task it always fails,
    /// since tasks that waited for each other could fill every slot and every claim for good.
    pub async fn result<T: Task>(&self, id: &str) -> Result<T::Output, ResultError<T::Error>> {
        if self.keep_alive.is_none() {
            let problem = "a task may not wait for a durable result; submit a child, use `after_tasks`, or ask for `status`";
            return Err(DurableError::Invalid(problem.into()).into());
        }
        let found = self.rows(Request::Await(id.into())).await?.pop();
        let (row, _) = found.ok_or_else(|| DurableError::NotFound(id.into()))?;
        if row.template.name != T::NAME {
            let problem =
                format!("the task {id:?} is a {:?}, and not a {:?}", row.template.name, T::NAME);
            return Err(DurableError::Mismatch(problem).into());
        }
        let text = row.result.as_deref().map(str::as_bytes);
        match row.state {
            State::Succeeded => stored::decode("the result", kind::<T>(), text.unwrap_or_default())
                .map_err(|problem| {
                    DurableError::Mismatch(format!("could not decode {problem}")).into()
                }),
            State::Failed => Err(ResultError::Failed {
                task_error: text.and_then(|text| serde_json::from_slice(text).ok()),
                failures: Failure::all_of(&row),
            }),
            _ => Err(ResultError::Cancelled),
        }
    }

    /// Cancels a task, and stops its attempt if it has one. Returns false if it had succeeded or
    /// failed first.
    ///
    /// # Errors
    /// If no task has the id, or the store fails.
    pub async fn cancel(&self, id: &str) -> Result<bool, DurableError> {
        self.whether(Request::Cancel(id.into())).await
    }

    /// Has a task that failed or was cancelled run again now, with all its retries and from its last
    /// checkpoint. Returns false if it is in another state.
    ///
    /// # Errors
    /// If no task has the id, or the store fails.
    pub async fn retry(&self, id: &str) -> Result<bool, DurableError> {
        self.whether(Request::Retry(id.into())).await
    }
}

impl Context {
    /// As [`Node::durable`](crate::Node::durable), through the store of the node that runs this
    /// attempt. What it submits is no child: it does not end with this task, which may not wait for
    /// its [`result`](Durable::result).
    pub fn durable(&self) -> Durable {
        Durable::new(self.attempt.shared.clone(), None)
    }

    /// The id of the durable task that this attempt is at. A child or a fork of one has none.
    pub fn durable_id(&self) -> Option<&str> {
        self.attempt.assignment.durable_id().filter(|_| self.is_root())
    }
}
