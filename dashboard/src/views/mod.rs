//! The pages that only show.

mod durable;
mod failures;
mod jobs;
mod limits;
mod overview;
mod schedules;
mod tasks;
mod timeline;

use crate::sources::Sources;
use axum::Router;
use axum::routing::get;
use std::sync::Arc;

pub(crate) fn routes() -> Router<Arc<Sources>> {
    Router::new()
        .route("/overview", get(overview::show))
        .route("/timeline", get(timeline::show))
        .route("/tasks", get(tasks::list))
        .route("/task", get(tasks::show))
        .route("/failures", get(failures::show))
        .route("/jobs", get(jobs::show))
        .route("/limits", get(limits::show))
        .route("/durable", get(durable::list))
        .route("/durable-task", get(durable::show))
        .route("/schedules", get(schedules::show))
}
