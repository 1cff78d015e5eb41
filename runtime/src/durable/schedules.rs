//! Durable tasks that are made at set instants.

use super::{Cadence, Durable, DurableError, State, Timing};
use crate::task::Task;
use std::time::{Duration, SystemTime};
use tasklane_core::internals::durable::{Onset, Reply, Request};
use tasklane_core::store::{MAX_SCHEDULES, ScheduleRow};

/// Where a schedule stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScheduleStatus {
    /// Its name.
    pub name: String,
    /// When it makes tasks, unless this build cannot read that.
    pub cadence: Option<Cadence>,
    /// The name of its tasks' type.
    pub task_name: String,
    /// Its next instant. That of a paused one may be past.
    pub next: SystemTime,
    /// Whether it makes no tasks for now.
    pub is_paused: bool,
    /// The id of the last task that it made, and that task's state unless it has been pruned.
    pub last: Option<(String, Option<State>)>,
}

impl ScheduleStatus {
    /// For the command and the dashboard.
    #[doc(hidden)]
    pub fn timing_in_words(&self) -> String {
        match self.cadence.as_ref().map(|cadence| &cadence.timing) {
            Some(Timing::EveryMs(millis)) => {
                format!("every {}", humantime::format_duration(Duration::from_millis(*millis)))
            }
            Some(Timing::Cron { line, zone }) => format!("{line} in {zone}"),
            None => "unreadable".into(),
        }
    }

    fn of(ScheduleRow { name, cadence, template, next, is_paused, last, .. }: ScheduleRow) -> Self {
        let cadence = serde_json::from_str(&cadence).ok();
        Self { name, cadence, task_name: template.name, next: next.into(), is_paused, last }
    }
}

impl Durable {
    /// Has `task` submitted with these settings at each instant of a `tasklane_store::Schedule`, under
    /// the id `{name}@{milliseconds since 1970}`.
    ///
    /// Call it at each start. If the name exists, its task and settings are replaced; its pause stays,
    /// and so does its next instant unless the cadence has changed.
    ///
    /// # Errors
    /// As [`submit`](Self::submit), and if these settings have an [`id`](Self::id), a delay or predecessors.
    pub async fn schedule<T: Task>(
        &self,
        name: &str,
        cadence: impl Into<Cadence>,
        task: T,
    ) -> Result<(), DurableError> {
        if self.settings.id.is_some() || self.settings.onset != Onset::default() {
            return Err(DurableError::Invalid(
                "a schedule takes no `id`, `after` or `after_tasks`".into(),
            ));
        }
        let request = Request::Declare(
            name.into(),
            cadence.into(),
            self.template::<T>()?,
            self.encode(&task)?,
        );
        drop(task);
        self.ask(request).await.map(drop)
    }

    /// All schedules, by name.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn schedules(&self) -> Result<Vec<ScheduleStatus>, DurableError> {
        let mut all = Vec::<ScheduleStatus>::new();
        loop {
            let after = all.last().map(|last| last.name.clone()).unwrap_or_default();
            let Reply::Schedules(page) = self.ask(Request::Schedules(after)).await? else {
                unreachable!("it asked for schedules")
            };
            let is_last = page.len() < MAX_SCHEDULES;
            all.extend(page.into_iter().map(ScheduleStatus::of));
            if is_last {
                return Ok(all);
            }
        }
    }

    /// Has a schedule make no tasks for now. Returns whether it exists.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn pause_schedule(&self, name: &str) -> Result<bool, DurableError> {
        self.whether(Request::Pause(name.into(), true)).await
    }

    /// Ends a pause. One task makes up for the instants that it missed. Returns whether the schedule
    /// exists.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn resume_schedule(&self, name: &str) -> Result<bool, DurableError> {
        self.whether(Request::Pause(name.into(), false)).await
    }

    /// Removes a schedule, if it exists. The tasks that it has made stay.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn unschedule(&self, name: &str) -> Result<(), DurableError> {
        self.ask(Request::Unschedule(name.into())).await.map(drop)
    }
}
