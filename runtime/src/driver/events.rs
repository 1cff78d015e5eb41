//! What the core's events become: log lines, metrics and changes to the view.

use super::meters::Meters;
use crate::state::shared::Shared;
use std::sync::atomic::Ordering::SeqCst;
use tasklane_core::Member;
use tasklane_core::internals::{self, DownReason, Event};

pub(super) fn note(shared: &Shared, meters: &Meters, event: Event) {
    let node = shared.me.name();
    match &event {
        Event::LinkUp(peer) => {
            tracing::info!(node, %peer, "peer joined");
            change_view(shared, peer, Some(false));
        }
        Event::Draining(peer) => {
            tracing::info!(node, %peer, "draining");
            change_view(shared, peer, Some(true));
        }
        Event::LinkDown(peer, reason) => {
            match reason {
                DownReason::Goodbye | DownReason::Leaving => {
                    tracing::info!(node, %peer, %reason, "link ended");
                }
                _ => {
                    tracing::warn!(node, %peer, %reason, "peer lost");
                    meters.peers_lost.increment(1);
                }
            }
            change_view(shared, peer, None);
        }
        Event::Dropped { address, problem } => {
            tracing::warn!(node, address, problem, "connection dropped");
            meters.connections_dropped.increment(1);
        }
        Event::DrainAsked(grace) => {
            tracing::info!(node, ?grace, "an operator asked this node to drain");
            shared.view.lock().drain_asked = Some(*grace);
            shared.view_changed.notify_waiters();
        }
        Event::Discovered(awaited) => {
            if !awaited.is_empty() {
                tracing::warn!(node, ?awaited, "starting without peers that have not answered");
            }
            shared.view.lock().discovered = true;
            shared.view_changed.notify_waiters();
        }
        Event::Twins(internals::Shared::Name, twins) => {
            let name = twins[0].name();
            let at: Vec<_> = twins.iter().map(|it| it.address().unwrap_or(it.machine())).collect();
            tracing::warn!(node, name, ?at, "live nodes share a name, and only one gets its keys");
        }
        Event::Twins(internals::Shared::Address, twins) => {
            let address = twins[0].address();
            tracing::warn!(node, address, ?twins, "live nodes advertise one address");
        }
        Event::Stalled(peer, true) => {
            tracing::warn!(node, %peer, "a worker starts no tasks; its runtime may be blocked");
        }
        Event::Stalled(peer, false) => tracing::info!(node, %peer, "a worker starts tasks again"),
        Event::TaskFailed(it) => tracing::warn!(
            node,
            name = it.name,
            task = it.id().map(tracing::field::display),
            durable_id = it.durable_id,
            description = it.description,
            cause = it.cause(),
            error = it.state,
            nodes = ?it.nodes,
            "task failed"
        ),
        Event::MoreFailed { name, cause, count } => {
            tracing::warn!(node, name, cause, count, "more tasks failed than were logged");
        }
        Event::StoreFailed(problem) => tracing::warn!(node, problem, "the store fails"),
        Event::StoreBack => tracing::info!(node, "the store answers again"),
        Event::BadSchedule(problem) => tracing::error!(node, problem, "a schedule cannot be used"),
        Event::StealingOff(problem) => tracing::error!(node, %problem, "stealing is off"),
        Event::PolicyIgnored(problem) => {
            tracing::error!(node, %problem, "a part of a policy is off")
        }
        _ => {}
    }
    shared.record(|| event);
}

fn change_view(shared: &Shared, member: &Member, draining: Option<bool>) {
    let mut view = shared.view.lock();
    let before = match draining {
        Some(draining) => view.members.insert(member.id(), (member.clone(), draining)),
        None => view.members.remove(&member.id()),
    };
    let members = view.members.len();
    shared.cluster_slots.fetch_add(draining.map_or(0, |_| member.slots()), SeqCst);
    shared.cluster_slots.fetch_sub(before.map_or(0, |_| member.slots()), SeqCst);
    shared.inbox.lock().stats.members = members;
    drop(view);
    shared.view_changed.notify_waiters();
}
