//! A task that goes wrong gives a typed error, and harms no other.

use crate::support::*;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use tasklane::{Cause, Context, Json, NoError, Node, RuledOut, Started, Task, TaskError};

/// A value whose serde impls fail.
#[derive(Debug, PartialEq)]
enum Fussy {
    Unencodable,
    Undecodable,
}

impl Serialize for Fussy {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Unencodable => Err(ser::Error::custom("will not be written")),
            Self::Undecodable => to.serialize_unit(),
        }
    }
}

impl<'de> Deserialize<'de> for Fussy {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(de::Error::custom("will not be read"))
    }
}

#[derive(Serialize, Deserialize)]
enum Bad {
    Panics,
    PanicsWhileBlocking,
    Carries(Fussy),
    Weighs(String),
    ReturnsUnencodable,
    ReturnsUndecodable,
    ReturnsTooMuch,
    WantsState,
}

struct Pool;

const LIMIT: usize = 10_000;

impl Task for Bad {
    const NAME: &'static str = "bad";
    type Output = (Option<Fussy>, String);
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<Self::Output, TaskError> {
        Ok(match self {
            Self::Panics => panic!("out of cheese"),
            Self::PanicsWhileBlocking => cx.blocking(|| panic!("out of cheese")).await,
            Self::ReturnsUnencodable => (Some(Fussy::Unencodable), String::new()),
            Self::ReturnsUndecodable => (Some(Fussy::Undecodable), String::new()),
            Self::ReturnsTooMuch => (None, "x".repeat(LIMIT)),
            Self::WantsState => cx.state::<Pool>().map(|_| (None, String::new()))?,
            Self::Carries(_) | Self::Weighs(_) => (None, String::new()),
        })
    }
}

/// Runs `task` between two bystanders on the same worker, and checks how it fails.
async fn fails(task: fn() -> Bad, started: Started, says: &str, cause: fn(&Cause) -> bool) {
    let pairs = pairs_with(|node| node.register::<Bad>().max_payload(LIMIT)).await;
    for (mut cluster, owner, worker) in pairs {
        let before = owner.submit(Held(0));
        let run = cluster.next_run().await;
        let (bad, after) = (owner.submit(task()), owner.submit(Echo("unharmed".into())));
        run.succeed();

        let error = bad.soon().await.unwrap_err();
        assert!(cause(error.cause()) && error.to_string().contains(says), "{error:?}");
        assert_eq!(error.started(), started, "{error}");
        assert_eq!(before.soon().await.unwrap(), worker.member().name());
        assert_eq!(after.soon().await.unwrap(), "unharmed");
        cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
    }
}

#[tokio::test]
async fn a_panic_is_reported_with_its_message() {
    let panicked = |cause: &Cause| matches!(cause, Cause::Panicked(_));
    fails(|| Bad::Panics, Started::Yes, "out of cheese", panicked).await;
    fails(|| Bad::PanicsWhileBlocking, Started::Yes, "out of cheese", panicked).await;
}

#[tokio::test]
async fn a_task_or_result_that_cannot_be_encoded_says_which() {
    let unencodable = |cause: &Cause| matches!(cause, Cause::Unencodable(_));
    fails(|| Bad::Carries(Fussy::Unencodable), Started::No, "the task", unencodable).await;
    fails(|| Bad::ReturnsUnencodable, Started::Yes, "the result", unencodable).await;
}

#[tokio::test]
async fn a_task_or_result_that_cannot_be_decoded_says_which() {
    let undecodable = |cause: &Cause| matches!(cause, Cause::Undecodable(_));
    fails(|| Bad::Carries(Fussy::Undecodable), Started::No, "the task", undecodable).await;
    fails(|| Bad::ReturnsUndecodable, Started::Yes, "the result", undecodable).await;
}

#[tokio::test]
async fn a_task_or_result_over_the_limit_names_the_setting() {
    let too_large = |cause: &Cause| matches!(cause, Cause::TooLarge { limit: LIMIT, .. });
    fails(|| Bad::Weighs("x".repeat(LIMIT)), Started::No, "`max_payload`", too_large).await;
    fails(|| Bad::ReturnsTooMuch, Started::Yes, "`max_payload`", too_large).await;
}

#[tokio::test]
async fn missing_state_names_its_type() {
    fails(|| Bad::WantsState, Started::Yes, "bad_tasks::Pool", |cause| *cause == Cause::Task).await;
}

#[tokio::test]
async fn the_lower_of_the_two_nodes_limits_applies() {
    let mut cluster = Cluster::new();
    let limit = |name: &str| if name == "small" { LIMIT } else { 10 * LIMIT };
    let [small, large] = cluster
        .nodes_with(["small", "large"], |name, node| {
            node.register::<Bad>().max_payload(limit(name))
        })
        .await;
    let task = large.executor().filter(["small"]).submit(Bad::Weighs("x".repeat(LIMIT)));
    let result = small.executor().filter(["large"]).submit(Bad::ReturnsTooMuch);
    for (handle, started) in [(task, Started::No), (result, Started::Yes)] {
        let error = handle.soon().await.unwrap_err();
        assert!(matches!(error.cause(), Cause::TooLarge { limit: LIMIT, .. }), "{error}");
        assert_eq!(error.started(), started);
    }
}

#[derive(Serialize, Deserialize)]
struct Report<const VERSION: u32>;

impl<const VERSION: u32> Task for Report<VERSION> {
    const NAME: &'static str = "report";
    const VERSION: u32 = VERSION;
    type Output = String;
    type Error = NoError;

    async fn run(self, cx: Context) -> Result<String, NoError> {
        Where.run(cx).await
    }
}

#[tokio::test]
async fn only_nodes_with_the_same_version_are_candidates_and_the_error_says_why_not() {
    let mut cluster = Cluster::new();
    let [owner, current, lacking, outdated] = cluster
        .nodes_with(["owner", "current", "lacking", "outdated"], |name, node| match name {
            "current" => node.register::<Report<2>>(),
            "outdated" => node.register::<Report<1>>(),
            _ => node.placement_timeout(BRIEF),
        })
        .await;
    for handle in Vec::from_iter((0..20).map(|_| owner.submit(Report::<2>))) {
        assert_eq!(handle.soon().await.unwrap(), "current");
    }

    current.leave(AGES).soon().await;
    until(|| owner.members().len() == 3).await;
    let error = owner.submit(Report::<2>).soon().await.unwrap_err();
    let reason = |node: &Node, why| (node.member().clone(), why);
    let reasons = vec![
        reason(&lacking, RuledOut::NotRegistered),
        reason(&outdated, RuledOut::OtherVersion(1)),
        reason(&owner, RuledOut::NoSlots),
    ];
    assert_eq!((error.cause(), error.started()), (&Cause::NoEligibleNode(reasons), Started::No));
    assert!(error.to_string().contains("outdated has version 1 of the task"), "{error}");
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Loose {
    Number(u32),
    Text(String),
}

#[derive(Serialize, Deserialize)]
struct Mirror<T>(T);

impl<T: Serialize + de::DeserializeOwned + Send + 'static> Task for Mirror<T> {
    const NAME: &'static str = "mirror";
    type Output = T;
    type Error = NoError;

    async fn run(self, _: Context) -> Result<T, NoError> {
        Ok(self.0)
    }
}

#[tokio::test]
async fn what_the_format_cannot_carry_points_to_json_which_carries_it() {
    let values = vec![Loose::Number(7), Loose::Text("seven".into())];
    for (_, owner, _worker) in pairs_with(|node| node.register::<Mirror<Vec<Loose>>>()).await {
        let error = owner.submit(Mirror(values.clone())).soon().await.unwrap_err();
        assert!(error.to_string().contains("`Json<T>`"), "{error}");
    }
    for (_, owner, _worker) in pairs_with(|it| it.register::<Mirror<Json<Vec<Loose>>>>()).await {
        assert_eq!(*owner.submit(Mirror(Json(values.clone()))).soon().await.unwrap(), values);
    }
}

#[tokio::test]
async fn a_payload_of_many_chunks_arrives_whole() {
    let text: String = (0..500_000).map(|number| number.to_string()).collect();
    for (_, owner, _worker) in pairs().await {
        assert!(owner.submit(Echo(text.clone())).soon().await.unwrap() == text);
    }
}

/// Its decoding blocks while the test holds this.
static DECODER: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

#[derive(Serialize, Deserialize)]
struct Sluggish(#[serde(deserialize_with = "at_leisure")] ());

fn at_leisure<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
    drop(tokio::task::block_in_place(|| DECODER.blocking_lock()));
    Deserialize::deserialize(deserializer)
}

impl Task for Sluggish {
    const NAME: &'static str = "sluggish";
    type Output = ();
    type Error = NoError;

    async fn run(self, _: Context) -> Result<(), NoError> {
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_is_slow_to_decode_does_not_hold_back_the_result_before_it() {
    // No heartbeat comes to the rescue.
    let [_, (mut cluster, owner, worker)] =
        pairs_with(|node| node.failure_timeout(AGES).register::<Sluggish>()).await;
    let decoder = DECODER.lock().await;
    let (first, second) = (owner.submit(Held(0)), owner.submit(Sluggish(())));
    let run = cluster.next_run().await;
    until(|| worker.stats().queued == 1).await;
    // Progress is sent at a tick, after which none is due.
    run.cx.progress(1, 1);
    until(|| first.progress().is_some()).await;
    run.succeed();
    first.soon().await.unwrap();
    drop(decoder);
    second.soon().await.unwrap();
}
