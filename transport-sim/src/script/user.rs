//! What a node's user does under a plan: sets the node up, and submits the plan's tasks.

use super::job::Tally;
use super::sink::{Produce, Store};
use super::tree::Branch;
use super::{Role, Script, Wings};
use crate::plan::{LABEL, TaskSpec};
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt};
use tasklane::{Executor, Node, NodeBuilder};

/// Ends with a task, in what is wrong with its result.
pub(crate) type Outcome = LocalBoxFuture<'static, Result<(), String>>;

pub(crate) fn describe(node: usize, builder: NodeBuilder, crew: Wings) -> NodeBuilder {
    let plan = crew.plan();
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
        .state(crew);
    if spec.labelled {
        builder = builder.label(LABEL.0, LABEL.1);
    }
    if spec.shuffle_memory > 0 {
        builder = builder.shuffle_memory(spec.shuffle_memory as usize);
    }
    if spec.aggregator_memory > 0 {
        builder = builder.aggregator_memory(spec.aggregator_memory as usize);
    }
    if !spec.unregistered {
        builder = builder.register_sink::<Store>().register::<Produce>();
        builder = builder
            .register::<Script>()
            .register::<Branch>()
            .register_job::<Tally<false>>()
            .register_job::<Tally<true>>();
    }
    builder
}

/// All that an aggregator's creator does. It must run on its node, as it waits for that clock.
pub(crate) async fn aggregate(node: Node, executor: Executor, group: usize) {
    let crew = node.state::<Wings>().expect("a plan's nodes have it").clone();
    let store = Store { role: Role { group, child: false }, book: crew.open_book() };
    store.run(crew.plan().tasks[group].clone(), (node, executor), crew).await;
}

pub(crate) fn submit(executor: &Executor, group: usize, nth: u32, spec: &TaskSpec) -> Outcome {
    let role = Role { group, child: false };
    if let Some(job) = spec.job.clone() {
        let notes = match job.combine {
            true => Tally::<true>::start(role, &job, executor).boxed_local(),
            false => Tally::<false>::start(role, &job, executor).boxed_local(),
        };
        return notes.map(move |notes| notes.map_or(Ok(()), |it| job.verify(it))).boxed_local();
    }
    if let Some(tree) = spec.tree.clone() {
        let total = executor.submit(Branch::root(role, &tree));
        return total.map(move |total| total.map_or(Ok(()), |it| tree.verify(it))).boxed_local();
    }
    let task = Script::new(role, spec);
    match (spec.broadcast, spec.keys) {
        (true, _) => executor.broadcast().submit(task).count().map(|_| Ok(())).boxed_local(),
        (false, 0) => executor.submit(task).map(|_| Ok(())).boxed_local(),
        (false, _) => {
            let given = spec.keys_of(nth);
            let parts = executor.submit_keys(spec.keys_of(nth), task).map(|(keys, _)| keys);
            let verify = |mut keys: Vec<u32>| {
                keys.sort_unstable();
                let is_exact = keys.iter().copied().eq(given);
                is_exact.then_some(()).ok_or(format!("a task's outcomes are for the keys {keys:?}"))
            };
            parts.concat().map(verify).boxed_local()
        }
    }
}
