//! Spans, traces and metrics. They need the process's one subscriber and recorder, and so a test
//! binary of their own.

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use std::sync::{LazyLock, Mutex};
use tasklane::policies::RandomNode;
use tasklane::{Context, NoError, Node, Task, TaskError};
use tasklane_tcp::{Tcp, Tls};
use tempfile::NamedTempFile;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;
use wait::{Soon, until};

#[path = "../../runtime/tests/api/support/wait.rs"]
mod wait;

struct Telemetry {
    log: NamedTempFile,
    traces: InMemorySpanExporter,
    metrics: PrometheusHandle,
}

static TELEMETRY: LazyLock<Telemetry> = LazyLock::new(|| {
    let (log, traces) = (NamedTempFile::new().unwrap(), InMemorySpanExporter::default());
    let lines = tracing_subscriber::fmt::layer()
        .with_span_events(FmtSpan::CLOSE)
        .with_writer(Mutex::new(log.reopen().unwrap()));
    let tracer =
        SdkTracerProvider::builder().with_simple_exporter(traces.clone()).build().tracer("test");
    tracing_subscriber::registry()
        .with(lines)
        .with(tracing_opentelemetry::layer().with_tracer(tracer))
        .init();
    Telemetry { log, traces, metrics: PrometheusBuilder::new().install_recorder().unwrap() }
});

/// An owner and a worker with these names.
async fn pair([owner, worker]: [&str; 2]) -> [Node; 2] {
    LazyLock::force(&TELEMETRY);
    let tcp = Tcp::bind("127.0.0.1:0").await.unwrap();
    let owner = Node::builder().name(owner).slots(0).peers([tcp.local_addr()]);
    let worker = Node::builder()
        .name(worker)
        .register::<Speak>()
        .register::<Flaky>()
        .start(tcp)
        .await
        .unwrap();
    [owner.start(Tcp::dial_only()).await.unwrap(), worker]
}

/// Fails at its first attempt, and has a child in its second.
#[derive(serde::Serialize, serde::Deserialize)]
struct Flaky;

impl Task for Flaky {
    const NAME: &'static str = "flaky";
    type Output = String;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<String, TaskError> {
        if cx.failures() == 0 {
            return Err("not yet".into());
        }
        Ok(cx.executor().submit(Speak).await?)
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Speak;

impl Task for Speak {
    const NAME: &'static str = "speak";
    type Output = String;
    type Error = NoError;

    async fn run(self, cx: Context) -> Result<String, NoError> {
        tracing::info!("from the body");
        cx.blocking(|| tracing::info!("from blocking code")).await;
        Ok(cx.task_id().to_string())
    }
}

#[tokio::test]
async fn one_id_joins_the_submitters_span_to_the_workers_lines() {
    let [owner, _worker] = pair(["o", "w"]).await;
    let id = tracing::info_span!("request").in_scope(|| owner.submit(Speak)).await.unwrap();

    let text = std::fs::read_to_string(&TELEMETRY.log).unwrap();
    let attempt = format!("attempt{{task={id} attempt=1 name=\"speak\" node=w}}: spans: from");
    let task = format!("request:task{{task={id} name=\"speak\" node=o outcome=\"ok\"}}");
    for expected in [format!("{attempt} the body"), format!("{attempt} blocking code"), task] {
        assert!(text.contains(&expected), "{expected} is not in\n{text}");
    }
}

#[tokio::test]
async fn one_trace_has_a_tasks_attempts_and_children() {
    let [owner, _worker] = pair(["tracer", "traced"]).await;
    let retrying = owner.executor().failover(RandomNode::times(1));
    tracing::info_span!("checkout").in_scope(|| retrying.submit(Flaky)).soon().await.unwrap();

    let ancestry = |span: &SpanData, all: &[SpanData]| {
        let parent = |it: &&SpanData| {
            all.iter().find(|other| other.span_context.span_id() == it.parent_span_id)
        };
        let names: Vec<_> =
            std::iter::successors(Some(span), parent).map(|it| it.name.to_string()).collect();
        names.join(" < ")
    };
    let trace = || {
        let mut all = TELEMETRY.traces.get_finished_spans().unwrap();
        let id = all.iter().find(|it| it.name == "checkout").map(|it| it.span_context.trace_id());
        all.retain(|it| Some(it.span_context.trace_id()) == id);
        let mut lines: Vec<_> = all.iter().map(|it| ancestry(it, &all)).collect();
        lines.sort_by_key(String::len);
        lines
    };
    until(|| trace().len() >= 6).await;
    let attempt = "attempt < task < checkout";
    let (child, its_attempt) = (format!("task < {attempt}"), format!("attempt < task < {attempt}"));
    assert_eq!(trace(), ["checkout", "task < checkout", attempt, attempt, &child, &its_attempt]);
}

#[tokio::test]
async fn metrics_have_each_tasks_name_outcome_wait_and_run_and_the_certificates_end() {
    let [owner, _worker] = pair(["counter", "counted"]).await;
    let keys = tempfile::tempdir().unwrap();
    Tls::generate(&keys).unwrap();
    let _secure = Node::builder()
        .start(Tcp::dial_only().tls(Tls::from_folder(&keys).unwrap()))
        .await
        .unwrap();
    for _ in 0..3 {
        owner.submit(Speak).soon().await.unwrap();
    }
    owner.submit(Flaky).soon().await.unwrap_err();
    let value = |series: &str| {
        let text = TELEMETRY.metrics.render();
        text.lines()
            .find_map(|line| line.strip_prefix(series)?.rsplit(' ').next()?.parse::<f64>().ok())
    };
    assert_eq!(
        value(r#"tasklane_tasks_total{node="counter",name="speak",outcome="ok"}"#),
        Some(3.0)
    );
    assert_eq!(
        value(r#"tasklane_tasks_total{node="counter",name="flaky",outcome="task"}"#),
        Some(1.0)
    );
    assert_eq!(value(r#"tasklane_wait_seconds_count{node="counter",name="speak"}"#), Some(3.0));
    until(|| value(r#"tasklane_run_seconds_count{node="counted",name="speak"}"#) == Some(3.0))
        .await;
    let in_nine_years =
        std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() + 9.0 * 365.0 * 86_400.0;
    until(|| value("tasklane_certificate_expiry_timestamp_seconds{") > Some(in_nine_years)).await;
}
