//! The dashboard's routes and guards, with no browser. `browser.test.mjs` has the rest.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, Request, StatusCode};
use serde::{Deserialize, Serialize};
use tasklane::durable::{ResultError, State};
use tasklane::{Cause, Context, Node, NodeBuilder, Task, TaskError};
use tasklane_dashboard::Dashboard;
use tasklane_store::Sqlite;
use tasklane_tcp::Tcp;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::ServiceExt;
use wait::{Soon, until};

#[path = "../../runtime/tests/api/support/wait.rs"]
mod wait;

const MARKUP: &str = "<script>\"'&";
const OWN_PAGE: [(&str, &str); 2] = [("host", "ops.example"), ("origin", "https://ops.example")];

#[derive(Serialize, Deserialize)]
enum Job {
    Fails { secret: String },
    Hangs,
}

impl Task for Job {
    const NAME: &'static str = MARKUP;
    type Output = ();
    type Error = TaskError;

    fn describe(&self) -> Option<String> {
        Some(MARKUP.into())
    }

    async fn run(self, _: Context) -> Result<(), TaskError> {
        match self {
            Self::Fails { .. } => Err(MARKUP.into()),
            Self::Hangs => std::future::pending().await,
        }
    }
}

fn failing() -> Job {
    Job::Fails { secret: "hunter2".into() }
}

async fn start(node: NodeBuilder) -> Node {
    node.name(MARKUP).slots(4).register::<Job>().start(Tcp::dial_only()).await.unwrap()
}

async fn with_store() -> (Node, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (
        start(Node::builder().store(Sqlite::open(folder.path().join("db")).await.unwrap())).await,
        folder,
    )
}

struct Site(Router);

impl Site {
    fn of(dashboard: Dashboard) -> Self {
        Self(Router::new().nest_service("/ops/tasks", dashboard.router()))
    }

    async fn send(&self, request: Request<Body>) -> (StatusCode, HeaderMap, String) {
        let Ok(response) = self.0.clone().oneshot(request).soon().await;
        let (head, body) = response.into_parts();
        (
            head.status,
            head.headers,
            String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap(),
        )
    }

    async fn get(&self, view: &str) -> (StatusCode, HeaderMap, String) {
        self.send(Request::get(format!("/ops/tasks{view}")).body(Body::empty()).unwrap()).await
    }

    async fn post(&self, form: &str, headers: &[(&str, &str)]) -> StatusCode {
        let request = Request::post("/ops/tasks/act")
            .header("content-type", "application/x-www-form-urlencoded");
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        self.send(request.body(form.to_owned().into()).unwrap()).await.0
    }
}

#[tokio::test]
async fn every_view_has_an_empty_state_and_a_policy_under_any_prefix() {
    let site = Site::of(Dashboard::new(&start(Node::builder()).await));
    assert_eq!(site.get("").await.1["location"], "./tasks/overview");
    assert_eq!(site.get("/").await.1["location"], "overview");
    for view in [
        "timeline",
        "tasks",
        "task?id=0000000000000000-1",
        "failures",
        "jobs",
        "limits",
        "durable",
        "durable-task?id=a",
        "schedules",
    ] {
        let (status, headers, page) = site.get(&format!("/{view}")).await;
        assert!(status == StatusCode::OK && page.contains("class=\"empty\""), "{view}: {page}");
        assert!(
            headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'")
        );
    }
    for view in ["/task?id=7", "/tasks?since=lately", "/tasks?among=some", "/durable?state=odd"] {
        assert_eq!(site.get(view).await.0, StatusCode::BAD_REQUEST, "{view}");
    }
}

#[tokio::test]
async fn users_text_stays_text_and_no_view_shows_a_tasks_fields() {
    let (node, _folder) = with_store().await;
    let site = Site::of(Dashboard::new(&node).allow_actions());
    let (failed, _running) =
        (node.submit(failing()), node.executor().limit(MARKUP, 1).submit(Job::Hangs));
    let task = format!("/task?id={}", failed.id().await.unwrap());
    failed.soon().await.unwrap_err();
    node.durable().id(MARKUP).submit(failing()).soon().await.unwrap();
    node.durable().result::<Job>(MARKUP).soon().await.unwrap_err();
    until(|| node.stats().running == 1).await;
    let id = serde_urlencoded::to_string([("id", MARKUP)]).unwrap();
    let (durable, confirm) = (format!("/durable-task?{id}"), format!("/confirm?action=retry&{id}"));
    for view in [
        "/overview",
        "/timeline",
        "/tasks?among=all",
        &task,
        "/failures",
        "/limits",
        "/durable",
        &durable,
        &confirm,
    ] {
        let page = site.get(view).await.2;
        assert!(
            page.contains("&lt;script&gt;")
                && !page.contains("<script>")
                && !page.contains("hunter2"),
            "{view}: {page}"
        );
    }
}

#[tokio::test]
async fn an_action_needs_leave_a_post_and_the_dashboards_own_origin() {
    let node = start(Node::builder()).await;
    let handle = node.submit(Job::Hangs);
    let form = format!("action=cancel&id={}", handle.id().await.unwrap());
    let read_only = Site::of(Dashboard::new(&node));
    assert!(!read_only.get("/overview").await.2.contains("confirm?"));
    assert_eq!(read_only.post(&form, &OWN_PAGE).await, StatusCode::FORBIDDEN);

    let site = Site::of(Dashboard::new(&node).allow_actions());
    assert_eq!(site.get(&format!("/act?{form}")).await.0, StatusCode::METHOD_NOT_ALLOWED);
    assert_eq!(site.get(&format!("/confirm?{form}")).await.0, StatusCode::OK);
    for header in [
        ("origin", "https://other.example"),
        ("origin", "null"),
        ("sec-fetch-site", "same-site"),
        ("accept", "*/*"),
    ] {
        assert_eq!(
            site.post(&form, &[OWN_PAGE[0], header]).await,
            StatusCode::FORBIDDEN,
            "{header:?}"
        );
    }
    assert_eq!(node.stats().cancelled, 0);
    assert_eq!(site.post(&form, &OWN_PAGE).await, StatusCode::OK);
    assert_eq!(handle.soon().await.unwrap_err().cause(), &Cause::Cancelled);
    assert_eq!(site.post(&form, &OWN_PAGE).await, StatusCode::CONFLICT);
}

#[tokio::test]
async fn retry_all_reaches_every_page_and_only_what_matches() {
    let (node, _folder) = with_store().await;
    let (site, durable) = (Site::of(Dashboard::new(&node).allow_actions()), node.durable());
    durable.submit_all((0..1200).map(|_| failing())).soon().await.unwrap();
    until(|| node.stats().durable_failed == 1200).await;
    durable.id("spared").submit(Job::Hangs).soon().await.unwrap();
    durable.cancel("spared").soon().await.unwrap();
    assert_eq!(
        site.post("action=retry-all&state=failed&name=other", &OWN_PAGE).await,
        StatusCode::OK
    );
    assert_eq!(site.post("action=retry-all&state=failed&name=", &OWN_PAGE).await, StatusCode::OK);
    until(|| node.stats().durable_failed == 2400).await;
    assert_eq!(durable.status("spared").await.unwrap().unwrap().state, State::Cancelled);
    assert!(site.get("/failures").await.2.contains(">2,400<"));
}

#[tokio::test]
async fn cancelling_a_claim_cancels_its_durable_task() {
    let (node, _folder) = with_store().await;
    let site = Site::of(Dashboard::new(&node).allow_actions());
    node.durable().id("long").submit(Job::Hangs).soon().await.unwrap();
    until(|| node.stats().running == 1).await;
    assert_eq!(
        site.post(&format!("action=cancel&id={}-1", node.member().id()), &OWN_PAGE).await,
        StatusCode::OK
    );
    assert_eq!(node.durable().result::<Job>("long").soon().await, Err(ResultError::Cancelled));
}

#[tokio::test]
async fn by_itself_it_wants_its_token_and_a_name_of_loopback() {
    let server = Dashboard::new(&start(Node::builder()).await).bind(0).await.unwrap();
    let url = server.url();
    let (address, token) =
        url.strip_prefix("http://").and_then(|it| it.split_once("/?token=")).unwrap();
    tokio::spawn(server.serve());
    let status = async |path: &str, host: &str, token: &str| {
        let cookie = format!("a=b; tasklane-{}={token}", address.rsplit(':').next().unwrap());
        let request = format!("GET {path} HTTP/1.0\r\nHost: {host}\r\nCookie: {cookie}\r\n\r\n");
        let (mut stream, mut answer) =
            (tokio::net::TcpStream::connect(address).await.unwrap(), String::new());
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.read_to_string(&mut answer).soon().await.unwrap();
        answer[9..12].to_owned()
    };
    assert!(address.starts_with("127.0.0.1:") && token.len() == 32);
    assert_eq!(status(&format!("/?token={token}"), address, "").await, "303");
    assert_eq!(status("/overview", "localhost:9", token).await, "200");
    assert_eq!(status("/overview", "rebound.example", token).await, "403");
    for path in ["/overview", "/app.js", "/nothing", "/?token=", "/?token=0"] {
        assert_eq!(status(path, address, &token[1..]).await, "401", "{path}");
    }
}
