//! What a node's user does under a plan: sets the node up, and submits the plan's tasks.

use super::build::{Current, InsertedVariant, Next, Stamp, SwappedFields};
use super::choosy;
use super::durable::Errand;
use super::graph::Stage;
use super::job::Tally;
use super::sink::{Produce, Store};
use super::tree::{Branch, Harvest};
use super::{OnDrop, Portion, Receipt, Role, Scarce, Script, SharedHooks};
use crate::harness::{Observation, Work};
use crate::plan::{Build, GPU, LABEL, Mapping};
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt};
use std::time::Duration;
use tasklane::operator::{self, Question};
use tasklane::{Cause, Executor, Node, NodeBuilder, Started, Transport};

/// Ends with a task, in what is wrong with its result.
pub(crate) type Outcome = LocalBoxFuture<'static, Result<(), String>>;

pub(crate) fn describe(node: usize, builder: NodeBuilder, hooks: SharedHooks) -> NodeBuilder {
    let plan = hooks.plan();
    let spec = &plan.nodes[node];
    let mut builder = builder
        .slots(spec.slots.into())
        .site(spec.site.to_string())
        .rack(spec.rack.to_string())
        .queue(spec.queue.policy())
        .steal(spec.steal())
        .min_members(spec.min_members.max(1).into())
        .failure_timeout(plan.failure_timeout)
        .placement_timeout(plan.placement_timeout())
        .state(Scarce::of(spec))
        .state(hooks);
    if spec.labelled {
        builder = builder.label(LABEL.0, LABEL.1);
    }
    if spec.gpus > 0 {
        builder = builder.resource(GPU, spec.gpus.into());
    }
    if spec.max_slotless > 0 {
        builder = builder.max_slotless(spec.max_slotless.into());
    }
    if spec.shuffle_memory > 0 {
        builder = builder.shuffle_memory(spec.shuffle_memory as usize);
    }
    if spec.aggregator_memory > 0 {
        builder = builder.aggregator_memory(spec.aggregator_memory as usize);
    }
    if spec.max_tasks > 0 {
        builder = builder.max_tasks(spec.max_tasks.into());
    }
    if spec.max_payload > 0 {
        builder = builder.max_payload(spec.max_payload as usize);
    }
    if spec.max_task_bytes > 0 {
        builder = builder.max_task_bytes(spec.max_task_bytes as usize);
    }
    if spec.worker_memory > 0 {
        builder = builder.worker_memory(spec.worker_memory as usize);
    }
    if !spec.unregistered {
        builder = builder.register_sink::<Store>().register::<Produce>();
        builder = match spec.build {
            Build::Current => builder.register::<Script<Current>>(),
            Build::SwappedFields => builder.register::<Script<SwappedFields>>(),
            Build::InsertedVariant => builder.register::<Script<InsertedVariant>>(),
            Build::NextVersion => builder.register::<Script<Next>>(),
            Build::BothVersions => builder.register::<Script<Current>>().register::<Script<Next>>(),
        };
        builder = builder
            .register::<Branch>()
            .register::<Stage>()
            .register_job::<Tally<false>>()
            .register_job::<Tally<true>>()
            .register::<Errand>();
    }
    builder
}

/// What `tasklane drain` does. A node that has gone meanwhile gives no answer.
pub(crate) async fn ask_to_drain(transport: impl Transport, address: String, grace: Duration) {
    let cluster = operator::default_cluster();
    let _ = operator::ask(&transport, (&address, &cluster), None, &Question::Drain(grace)).await;
}

/// All that an aggregator's creator does. It must run on its node, as it waits for that clock.
pub(crate) async fn aggregate(node: Node, executor: Executor, group: usize) {
    let hooks = node.state::<SharedHooks>().expect("a plan's nodes have it").clone();
    let store = Store { role: Role { group, child: false }, book: hooks.open_book() };
    store.run(hooks.plan().tasks[group].clone(), (node, executor), hooks).await;
}

pub(crate) fn submit(node: &Node, executor: &Executor, group: usize, nth: u32) -> Outcome {
    let hooks = node.state::<SharedHooks>().expect("a plan's nodes have it").clone();
    let (role, plan) = (Role { group, child: false }, hooks.plan());
    let spec = &plan.tasks[group];
    if spec.mapping == Mapping::Choosy {
        node.publish(choosy::FACT, choosy::fact(node.member(), nth)).expect("it is the only one");
    }
    if let Some(job) = spec.job.clone() {
        let notes = match job.combine {
            true => Tally::<true>::start(role, &job, executor).boxed_local(),
            false => Tally::<false>::start(role, &job, executor).boxed_local(),
        };
        return notes.map(move |notes| notes.map_or(Ok(()), |it| job.verify(it))).boxed_local();
    }
    if let Some(tree) = spec.tree.clone() {
        let root = executor.submit(Branch::root(role, &tree));
        let verify = move |harvest: Harvest| {
            harvest
                .leaves
                .into_iter()
                .for_each(|(id, token)| hooks.observe(Observation::Delivered(id, token)));
            tree.verify(harvest.total)
        };
        return root.map(|harvest| harvest.map_or(Ok(()), verify)).boxed_local();
    }
    let name = super::work(&("task", node.member().id(), group, nth));
    if let Some(graph) = &spec.graph {
        return graph.start(role, name, node.clone(), executor).boxed_local();
    }
    let submit = match plan.nodes[spec.owner.0].build {
        build if build.submits_next(role) => submit_script::<Next>,
        Build::SwappedFields => submit_script::<SwappedFields>,
        Build::InsertedVariant => submit_script::<InsertedVariant>,
        Build::Current | Build::NextVersion | Build::BothVersions => submit_script::<Current>,
    };
    let names: Vec<_> = match spec.map {
        0 => vec![name],
        count => (0..u32::from(count)).map(|index| super::work(&(name, index))).collect(),
    };
    // Dropping the future drops the handles, and so cancels what has not ended.
    let on_drop = OnDrop::new(hooks.clone(), Observation::Dropped(names));
    let (read_after, outcome) = (spec.read_after, submit(executor, role, nth, name, hooks));
    let read = async move {
        if let Some(delay) = read_after {
            tokio::time::sleep(delay).await;
        }
        outcome.await
    };
    read.inspect(|_| on_drop.forget()).boxed_local()
}

/// Holds an outcome against the portion that it was delivered for.
fn read<S: Stamp>(portion: Portion, outcome: tasklane::Outcome<Script<S>>, hooks: &SharedHooks) {
    match outcome {
        Ok(Receipt { answers, .. }) if answers != portion.digest() => {
            hooks.observe(Observation::Misdelivered)
        }
        Ok(Receipt { stamp, id, token, .. }) => {
            stamp.verify().unwrap_or_else(|problem| hooks.observe(Observation::Untrue(problem)));
            hooks.observe(Observation::Delivered(id, token));
        }
        Err(error) if error.started() == Started::No => {
            portion.shares().for_each(|share| hooks.observe(Observation::NeverStarted(share)))
        }
        Err(error) if *error.cause() == Cause::Task => {
            portion.shares().for_each(|share| hooks.observe(Observation::Erred(share)))
        }
        Err(_) => {}
    }
}

fn submit_script<S: Stamp>(
    executor: &Executor,
    role: Role,
    nth: u32,
    name: Work,
    hooks: SharedHooks,
) -> Outcome {
    let spec = role.spec(&hooks.plan());
    let task = Script::<S>::new(role, name, &spec);
    if spec.broadcast {
        let replies = executor.broadcast().submit(task).map(move |(node, outcome)| {
            read(Portion::new(name, Some(node.id()), Vec::new()), outcome, &hooks)
        });
        replies.count().map(|_| Ok(())).boxed_local()
    } else if spec.keys > 0 {
        let parts = executor.submit_keys(spec.keys_of(nth), task).map(move |(keys, outcome)| {
            read(Portion::new(name, None, keys.clone()), outcome, &hooks);
            keys
        });
        let given = spec.keys_of(nth);
        parts.concat().map(|keys| each_once("keys", keys, given)).boxed_local()
    } else if spec.map > 0 {
        let (count, name) = (u32::from(spec.map), move |index: u32| super::work(&(name, index)));
        let tasks = (0..count).map(move |index| Script::<S>::new(role, name(index), &spec));
        let indexes = executor.map(tasks).map(move |(index, outcome)| {
            read(Portion::new(name(index as u32), None, Vec::new()), outcome, &hooks);
            index as u32
        });
        indexes.collect().map(move |indexes| each_once("indexes", indexes, 0..count)).boxed_local()
    } else {
        let portion = Portion::new(name, None, Vec::new());
        executor
            .submit(task)
            .map(move |outcome| read(portion, outcome, &hooks))
            .map(Ok)
            .boxed_local()
    }
}

fn each_once(
    what: &str,
    mut answered: Vec<u32>,
    given: impl IntoIterator<Item = u32>,
) -> Result<(), String> {
    answered.sort_unstable();
    let is_exact = answered.iter().copied().eq(given);
    is_exact.then_some(()).ok_or(format!("a submission's outcomes are for the {what} {answered:?}"))
}
