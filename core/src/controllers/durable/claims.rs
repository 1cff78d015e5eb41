//! The rows that this node has claimed, each of which it owns as an ordinary task.

use super::Setup;
use super::outcome::{self, as_json};
use super::routes::{RouteKey, Routes, kind_named, shared, terms_of};
use crate::bug::Bug;
use crate::census::census;
use crate::controllers::{Cx, DURABLE};
use crate::event::{Event, Mark};
use crate::identity::{Checkpoint, Finished, Identity};
use crate::ids::{LinkId, NodeId, TaskId, TaskKey};
use crate::outcome::{Cause, Failed, Progress};
use crate::owner::{Command, NewTask, Provenance, RetryCounts, Spec, Start, Target};
use crate::payload::Payload;
use crate::rng::stable_hash;
use crate::store::api::StoredError;
use crate::store::{Row, Save, Settlement, Stamp, State, Template};
use crate::task::Options;
use crate::time::Time;
use slab::Slab;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

/// The bytes at the end of a checkpoint's state that are not its JSON.
const TRAILER: usize = 8;

struct Claim {
    /// Without its task and its checkpoint.
    row: Row,
    route: Arc<RouteKey>,
    task: Option<TaskKey>,
    claimed: Time,
    bytes: usize,
    /// It counts only checkpoints. If progress raised it, one that is sent again could be turned away.
    revision: u32,
    /// The store has it no more, so nothing of it is written.
    is_void: bool,
}

#[derive(Default)]
pub(super) struct Claims {
    pub routes: Routes,
    held: Slab<Claim>,
    by_task: BTreeMap<TaskKey, usize>,
    /// Progress that has not been written.
    progress: BTreeMap<TaskKey, Progress>,
    /// The ends of claims, until they are sent.
    pub settlements: VecDeque<Settlement>,
    pub bytes: usize,
    pub suspects: usize,
    /// Those of the last claim, which the next is likely to share.
    options: Option<(Template, Arc<RouteKey>, Arc<Options>)>,
}

census!(Claims {
    empty: held by_task progress settlements bytes suspects;
    lasting: routes options;
});

/// The same for every claim of a row, and for no other row.
fn identity_of(row: &Row) -> Identity {
    let id =
        TaskId::new(NodeId(stable_hash(row.id.as_bytes())), row.created.0.unsigned_abs().max(1));
    Identity::whole(id)
}

fn resumed((state, rest): (String, Vec<u8>)) -> Option<Checkpoint> {
    let (trailer, branches) = rest.split_at_checked(TRAILER)?;
    let finished = Finished { branches: branches.into(), adds: false };
    Some(Checkpoint { state: [state.as_bytes(), trailer].concat().into(), finished })
}

impl Claims {
    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn tasks(&self) -> impl Iterator<Item = TaskKey> {
        self.by_task.keys().copied()
    }

    /// Makes a task of a row that has been claimed.
    pub fn hold(&mut self, mut row: Row, setup: &Setup, now: Stamp, cx: &mut Cx) {
        if row.losses >= row.template.max_losses.max(1) {
            let (settlement, entry) = outcome::exhausted(&row, now, cx.io.fx.me.id());
            let name =
                kind_named(&row.template.name, row.template.version).map_or("other", |it| it.name);
            cx.command(Command::NoteFailure(name, outcome::LOST, Box::new(entry)));
            return self.settlements.push_back(settlement);
        }
        let (route, found) = self.routes.of(&row.template, setup, cx);
        let Some((kind, options)) = &found.runnable else {
            return self.settlements.push_back(outcome::unchanged(&row));
        };
        let (kind, runs_here) = (*kind, found.workers.contains(&LinkId::LOCAL));
        let is_known =
            |it: &(Template, Arc<RouteKey>, _)| it.0 == row.template && Arc::ptr_eq(&it.1, &route);
        let (.., options) = match &self.options {
            Some(known) if is_known(known) => known,
            _ => {
                let (priority, attempt_timeout) = (row.template.priority, row.template.timeout);
                let terms = terms_of(&row.template).ok().and_then(shared);
                let options =
                    Arc::new(Options { priority, attempt_timeout, terms, ..options.clone() });
                self.options.insert((row.template.clone(), route.clone(), options))
            }
        };
        let mut spec = Spec::controlled(DURABLE, Target::Any);
        spec.role = " (durable)";
        spec.briefing.identity = Some(identity_of(&row));
        spec.briefing.lineage = vec![row.epoch];
        spec.briefing.durable_id = Some(row.id.clone());
        spec.briefing.checkpoint = row.checkpoint.take().and_then(resumed);
        // One loss has it wait for a free slot, and two have it run apart from other suspects.
        let is_suspect = row.template.suspects(row.losses);
        let mut options = options.clone();
        // Each node holds one suspect. If it runs that itself, no other's can take it down.
        if is_suspect && runs_here {
            Arc::make_mut(&mut options).filter = options.filter.only(cx.io.fx.me.name());
        }
        let losses = if is_suspect { 2 } else { row.losses.min(1) };
        let payload = Payload::from(std::mem::take(&mut row.task).into_bytes());
        let (bytes, claimed) = (payload.len(), cx.io.fx.now);
        let new = NewTask {
            kind,
            payload,
            options,
            spec: Some(spec),
            counts: RetryCounts { failures: row.failures.saturating_add(row.losses), losses },
            start: Start::Schedule,
            provenance: cx.io.fx.recording.then(Box::<Provenance>::default),
        };
        self.routes.count_in(&route);
        self.bytes += bytes;
        self.suspects += usize::from(is_suspect);
        let claim = Claim { row, route, task: None, claimed, bytes, revision: 0, is_void: false };
        cx.command(Command::Create(Box::new(new), self.held.insert(claim) as u32));
    }

    /// The task of the claim at `place` exists. It keeps off the node that it last failed on.
    pub fn created(&mut self, place: usize, task: TaskKey, cx: &mut Cx) {
        let claim = &mut self.held[place];
        claim.task = Some(task);
        self.by_task.insert(task, place);
        if let Some(info) = cx.owner.task(task) {
            cx.io.fx.record(|| Event::Claimed(info.id, claim.row.id.clone(), claim.row.epoch));
        }
        if claim.row.epoch > 1
            && let Some(name) = StoredError::all_of(&claim.row.errors).pop().and_then(|it| it.node)
            && let Some(node) = cx.owner.members().find(|member| member.name() == name)
        {
            cx.command(Command::Blame(task, node.clone()));
        }
    }

    pub fn resolved(
        &mut self,
        task: TaskKey,
        result: Result<Payload, Box<Failed>>,
        now: Stamp,
        cx: &mut Cx,
    ) {
        let claim = self.held.remove(self.by_task.remove(&task).expect("each task has a claim"));
        crate::table::release(&mut self.held);
        let fx = &mut *cx.io.fx;
        self.progress.remove(&task);
        self.bytes -= claim.bytes;
        self.suspects -= usize::from(claim.row.template.suspects(claim.row.losses));
        self.routes.count_out(&claim.route, fx.now.since(claim.claimed), result.is_ok(), fx.now);
        let has_left = result
            .as_ref()
            .is_err_and(|it| matches!(it.cause, Cause::NodeLeft(_) | Cause::OwnerLeft));
        let (has_failed, mut is_final) = (result.is_err(), false);
        if !claim.is_void {
            let mut settlement = outcome::settle(claim.row, result, now, &mut fx.rng);
            settlement.is_lost |= has_left && fx.planted(Bug::LeaveCostsALoss);
            is_final = settlement.state == State::Failed;
            self.settlements.push_back(settlement);
        }
        if has_failed {
            cx.command(Command::Conclude(task, is_final));
        }
    }

    pub fn note_progress(&mut self, task: TaskKey, progress: Progress) {
        self.progress.insert(task, progress);
    }

    fn next_save(&mut self, task: TaskKey) -> Option<Save> {
        let claim = &self.held[*self.by_task.get(&task)?];
        let progress = self.progress.remove(&task).map(|it| (it.done(), it.total()));
        let Claim { row: Row { id, epoch, .. }, revision, .. } = claim;
        Some(Save {
            id: id.clone(),
            epoch: *epoch,
            revision: *revision,
            checkpoint: None,
            progress,
        })
    }

    /// The writes of all progress that has changed.
    pub fn take_progress(&mut self) -> Vec<Save> {
        let tasks: Vec<_> = self.progress.keys().copied().collect();
        tasks.into_iter().filter_map(|task| self.next_save(task)).collect()
    }

    /// The write of a task's latest checkpoint. One that is no JSON fails the task.
    pub fn take_checkpoint(&mut self, task: TaskKey, cx: &mut Cx) -> Option<Save> {
        let Checkpoint { state, finished } = cx.owner.checkpoint_of(task)?;
        let (json, trailer) = state.split_at(state.len().saturating_sub(TRAILER));
        let Some(json) = as_json(json) else {
            cx.command(Command::Fail(
                task,
                Cause::Unencodable("the checkpoint: it is no JSON".into()),
            ));
            return None;
        };
        let claim = &mut self.held[*self.by_task.get(&task)?];
        claim.revision = claim.revision.saturating_add(1);
        let checkpoint = Some((json, [trailer, &finished.branches].concat()));
        Some(Save { checkpoint, ..self.next_save(task)? })
    }

    /// Stops a task whose claim the store has no more.
    pub fn void(&mut self, task: TaskKey, cx: &mut Cx) {
        if let Some(place) = self.by_task.get(&task) {
            self.void_at(*place, cx);
        }
    }

    fn void_at(&mut self, place: usize, cx: &mut Cx) {
        let claim = &mut self.held[place];
        if let Some(task) = claim.task.filter(|_| !claim.is_void) {
            claim.is_void = true;
            cx.io.fx.mark(Mark::ClaimFoundGone);
            cx.command(Command::Cancel(task));
        }
    }

    /// Holds the claims against those that the store has for this node. It has more if the answer
    /// to a call was lost, and fewer after a cancel or a rescue.
    pub fn reconcile(&mut self, stored: &[(String, u32)], cx: &mut Cx) {
        let mut unknown: BTreeSet<_> =
            stored.iter().map(|(id, epoch)| (id.as_str(), *epoch)).collect();
        let is_gone =
            |(_, it): &(usize, &Claim)| !unknown.contains(&(it.row.id.as_str(), it.row.epoch));
        let gone: Vec<_> = self.held.iter().filter(is_gone).map(|(place, _)| place).collect();
        let known = self.held.iter().map(|(_, it)| (it.row.id.as_str(), it.row.epoch));
        for claim in known.chain(self.settlements.iter().map(|it| (it.id.as_str(), it.epoch))) {
            unknown.remove(&claim);
        }
        let unknown: Vec<_> =
            unknown.into_iter().map(|(id, epoch)| outcome::released(id.into(), epoch)).collect();
        unknown.iter().for_each(|_| cx.io.fx.mark(Mark::ClaimFoundUnknown));
        self.settlements.extend(unknown);
        gone.into_iter().for_each(|place| self.void_at(place, cx));
    }

    /// The node is leaving, so it gives back what it has not sent to a worker.
    pub fn give_back_unsent(&self, cx: &mut Cx) {
        for task in
            self.tasks().filter(|task| cx.owner.live_attempt(*task).is_none()).collect::<Vec<_>>()
        {
            cx.command(Command::Cancel(task));
        }
    }
}
