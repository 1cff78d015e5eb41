//! Pipelines: values that stay on their workers, and the tasks that wait for them.
//!
//! A value lives while its driver has a handle on it, or a task that has not ended reads it. If its task
//! has a failover policy, its *recipe* lives on for as long as a value that was made from it does, so
//! that all of them can be made again. `moves` takes values off nodes that drain.

mod moves;
mod readers;
mod recipe;

use super::{Controller, Cx};
use crate::bug::Bug;
use crate::census::census;
use crate::event::Mark;
use crate::ids::{LinkId, TaskKey};
use crate::kept::{Edges, Location, ValueId};
use crate::member::Member;
use crate::operator::Values;
use crate::outcome::{Cause, Failed, FailedInput};
use crate::owner::{Command, Created, Happened, LostOutput, RetryCounts, TaskEvent};
use crate::payload::Payload;
use crate::stats::Stats;
use crate::steps::Segment;
use crate::task::{Kind, Options};
use crate::time::Time;
use crate::wire::Message;
use moves::Moves;
use readers::Reader;
use recipe::Recipe;
use slab::Slab;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// What each value counts for in `max_task_bytes`, beside its bytes and its recipe.
const OVERHEAD: usize = 128;

enum State {
    /// By this task, once that exists.
    Making(Option<TaskKey>),
    Inline(Payload),
    At(LinkId, Member, Segment),
    /// It was lost, or freed.
    Gone(LostOutput),
    /// What its readers are told.
    Failed(Box<Cause>),
}

struct Value {
    kind: &'static Kind,
    state: State,
    recipe: Option<Box<Recipe>>,
    has_handle: bool,
    /// How many tasks read it, and how many recipes do.
    readers: u32,
    heirs: u32,
}

impl Value {
    fn bytes(&self) -> usize {
        let inline = if let State::Inline(bytes) = &self.state { bytes.len() } else { 0 };
        OVERHEAD + inline + self.recipe.as_ref().map_or(0, |recipe| recipe.bytes())
    }

    fn is_wanted(&self) -> bool {
        self.has_handle || self.readers > 0
    }

    fn location(&self) -> Option<Location> {
        match &self.state {
            State::Inline(bytes) => Some(Location::Inline(bytes.clone())),
            State::At(.., segment) => Some(Location::At(*segment)),
            State::Making(_) | State::Gone(_) | State::Failed(_) => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Graph {
    values: BTreeMap<u64, Value>,
    /// Each with the value that it makes and, unless it was refused, the options for reading its error.
    makers: BTreeMap<TaskKey, (u64, Option<Arc<Options>>)>,
    /// The values whose new tasks have been commanded.
    unborn: Slab<u64>,
    readers: BTreeMap<TaskKey, Reader>,
    /// Each value with each task that reads it.
    edges: BTreeSet<(u64, TaskKey)>,
    /// Each value with the nodes that wait to hear where it is, and their ids for the question.
    inquiries: BTreeSet<(u64, LinkId, u64)>,
    /// Each worker with the values that it holds.
    held: BTreeSet<(LinkId, u64)>,
    moves: Moves,
    bytes: usize,
}

census!(Graph {
    empty: values makers unborn readers edges inquiries held moves bytes;
    lasting: ;
});

impl Graph {
    /// # Errors
    /// Why a task with these edges is refused.
    pub(super) fn check(&self, edges: &Edges) -> Result<(), Cause> {
        let is_alive = |serial| self.values.get(serial).is_some_and(Value::is_wanted);
        match edges.inputs.iter().all(is_alive) {
            true => Ok(()),
            false => Err(Cause::Invalid("one of its inputs has been freed".into())),
        }
    }

    /// The owner has taken a task of this type, or has refused it.
    pub(super) fn adopt(
        &mut self,
        key: TaskKey,
        kind: &'static Kind,
        mut edges: Edges,
        cx: &mut Cx,
    ) {
        edges.inputs.sort_unstable();
        edges.inputs.dedup();
        let (keeps, task) = (edges.keeps, cx.owner.task(key));
        let reader = Reader::new(edges);
        if let Some(serial) = keeps {
            let recipe = task.as_ref().and_then(|task| Recipe::of(task, &reader));
            for input in recipe.iter().flat_map(|recipe| recipe.inputs()) {
                self.values.get_mut(input).expect("it was checked").heirs += 1;
            }
            let state = State::Making(Some(key));
            let value = Value { kind, state, recipe, has_handle: true, readers: 0, heirs: 0 };
            self.bytes += value.bytes();
            self.values.insert(serial, value);
            let options = task.as_ref().map(|task| task.options.clone());
            self.makers.insert(key, (serial, options));
        }
        if task.is_some() {
            self.add_reader(key, reader, cx);
        }
    }

    /// The driver has no handle on a value any more.
    pub fn forget(&mut self, serial: u64, cx: &mut Cx) {
        if let Some(value) = self.values.get_mut(&serial) {
            value.has_handle = false;
            self.free(serial, cx);
        }
    }

    #[inline]
    pub(super) fn observe(&mut self, event: &TaskEvent, cx: &mut Cx) {
        if !(self.readers.is_empty() && self.makers.is_empty()) {
            self.follow(event, cx);
        }
    }

    fn follow(&mut self, TaskEvent { task, what, .. }: &TaskEvent, cx: &mut Cx) {
        match what {
            Happened::AwaitsInputs => self.on_awaited(*task, cx),
            Happened::Split(parts) => {
                parts.iter().for_each(|(it, _)| self.copy_reader(*task, *it, cx))
            }
            Happened::Kept(link, holder, segment, failed) => {
                let Some(&(serial, _)) = self.makers.get(task) else { return };
                self.note_failed_attempts(serial, failed);
                self.set_state(serial, State::At(*link, holder.clone(), *segment), cx);
            }
            Happened::Resolved(result, counts) => {
                self.on_made(*task, result, *counts, cx);
                self.remove_reader(*task, cx);
            }
            _ => {}
        }
    }

    fn on_made(
        &mut self,
        task: TaskKey,
        result: &Result<Payload, Box<Failed>>,
        counts: RetryCounts,
        cx: &mut Cx,
    ) {
        let Some((serial, options)) = self.makers.remove(&task) else { return };
        let value = &self.values[&serial];
        let is_at_worker = !matches!(value.state, State::Making(_));
        match result {
            Ok(_) if is_at_worker => {}
            Ok(bytes) => self.set_state(serial, State::Inline(bytes.clone()), cx),
            Err(failed) => {
                let message =
                    options.and_then(|options| value.kind.message_of(&failed.error, &options));
                let cause = FailedInput::blame(value.kind.name, failed.cause.clone(), message);
                self.set_state(serial, State::Failed(Box::new(cause)), cx);
            }
        }
        if !(is_at_worker && self.renew_recipe(serial, counts)) {
            self.drop_recipe(serial).into_iter().for_each(|input| self.free(input, cx));
        }
        self.free(serial, cx);
    }

    /// The only place where a value changes state: it keeps the indices and the readers in step.
    fn set_state(&mut self, serial: u64, state: State, cx: &mut Cx) {
        let value = self.values.get_mut(&serial).expect("the caller has found it");
        self.bytes -= value.bytes();
        let old = std::mem::replace(&mut value.state, state);
        self.bytes += value.bytes();
        let is_here = |state: &State| matches!(state, State::Inline(_) | State::At(..));
        let (was_here, is_here) = (is_here(&old), is_here(&value.state));
        let has_failed = matches!(value.state, State::Failed(_));
        if let State::At(link, ..) = value.state {
            self.note_held(link, serial, true, cx);
        }
        if let State::At(link, _, segment) = old {
            if !cx.io.fx.planted(Bug::ValueNotFreed) {
                cx.io.links.tell(link, Message::Release(segment.output));
            }
            self.note_held(link, serial, false, cx);
        }
        if was_here != is_here || has_failed {
            self.tell_readers(serial, cx);
        }
        if is_here || has_failed {
            self.answer_inquiries(serial, cx);
        }
    }

    fn held_by(&self, link: LinkId) -> impl Iterator<Item = u64> {
        self.held.range((link, 0)..=(link, u64::MAX)).map(|(_, serial)| *serial)
    }

    fn note_held(&mut self, link: LinkId, serial: u64, is_held: bool, cx: &mut Cx) {
        self.held.remove(&(link, serial));
        if self.held_by(link).next().is_none() && !cx.io.fx.planted(Bug::ValueLeftBehind) {
            cx.command(Command::Pin(link, is_held));
        }
        if is_held {
            self.held.insert((link, serial));
            self.moves.note_arrival(link, cx);
        }
    }

    /// A value is no longer with its worker.
    fn lose(&mut self, serial: u64, cx: &mut Cx) {
        if let Some(State::At(_, holder, segment)) = self.values.get(&serial).map(|it| &it.state) {
            let lost = LostOutput { attempt: segment.output, holder: holder.clone() };
            self.set_state(serial, State::Gone(lost), cx);
        }
    }

    /// Lets go of as much of a value as nothing needs, and then of what only its recipe needed.
    fn free(&mut self, serial: u64, cx: &mut Cx) {
        let (mut next, mut more) = (Some(serial), Vec::new());
        while let Some(serial) = next.take().or_else(|| more.pop()) {
            let Some(value) = self.values.get(&serial).filter(|it| !it.is_wanted()) else {
                continue;
            };
            if let State::Making(task) = value.state {
                // One that is made again is left to end, so that its attempts go on counting up.
                let is_first = value.recipe.as_ref().is_none_or(|recipe| recipe.is_unused());
                task.filter(|_| is_first)
                    .into_iter()
                    .for_each(|it| cx.command(Command::Cancel(it)));
                continue;
            }
            self.lose(serial, cx);
            if self.values[&serial].heirs == 0 {
                more.extend(self.drop_recipe(serial));
                self.bytes -= self.values.remove(&serial).map_or(0, |value| value.bytes());
            }
        }
    }

    /// Has a value made again, if it is gone.
    fn demand(&mut self, serial: u64, cx: &mut Cx) {
        let value = &self.values[&serial];
        let State::Gone(lost) = &value.state else { return };
        let state = match &value.recipe {
            Some(recipe) => {
                cx.io.fx.mark(Mark::ValueRemade);
                let new = recipe.task(value.kind, lost.clone(), cx.io.fx.recording);
                cx.command(Command::Create(Box::new(new), self.unborn.insert(serial) as u32));
                State::Making(None)
            }
            None => {
                let cause = Cause::OutputLost(lost.holder.clone());
                State::Failed(Box::new(FailedInput::blame(value.kind.name, cause, None)))
            }
        };
        self.set_state(serial, state, cx);
    }

    pub fn down(&mut self, link: LinkId, cx: &mut Cx) {
        self.inquiries.retain(|(_, asker, _)| *asker != link);
        self.moves.down(link);
        self.held_by(link).collect::<Vec<_>>().into_iter().for_each(|serial| self.lose(serial, cx));
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.moves.next_deadline()
    }

    fn id_of(serial: u64, cx: &Cx) -> ValueId {
        ValueId { owner: cx.io.fx.me.id(), serial }
    }

    /// For operators, by the name of the task that makes them.
    pub fn list(&self) -> Vec<Values> {
        let mut by_name = BTreeMap::<_, Values>::new();
        for value in self.values.values() {
            let sum = by_name.entry(value.kind.name).or_default();
            let (count, bytes) = match &value.state {
                State::Making(_) => (&mut sum.pending, 0),
                State::Inline(bytes) => (&mut sum.ready, bytes.len() as u64),
                State::At(.., segment) => (&mut sum.ready, segment.len),
                State::Gone(_) => (&mut sum.gone, 0),
                State::Failed(_) => (&mut sum.failed, 0),
            };
            *count += 1;
            sum.bytes += bytes;
        }
        by_name.into_iter().map(|(name, sum)| Values { name: name.into(), ..sum }).collect()
    }

    pub(super) fn count(&self, stats: &mut Stats) {
        (stats.kept, stats.kept_bytes) = (self.values.len(), self.bytes);
    }

    pub(super) fn all_tasks(&self, test: impl Fn(TaskKey) -> bool) -> bool {
        self.makers.keys().all(|key| test(*key)) && self.readers.keys().all(|key| test(*key))
    }
}

/// The tasks that make values again are its own. It follows them as it does any other.
impl Controller for Graph {
    fn on_event(&mut self, _: TaskEvent, _: &mut Cx) {}

    fn on_created(&mut self, Created { task, tag, .. }: Created, cx: &mut Cx) {
        let serial = self.unborn.remove(tag as usize);
        let value = self.values.get_mut(&serial).expect("a value that is being made stays");
        let recipe = value.recipe.as_ref().expect("it is made from that");
        let (reader, options) = (recipe.reader(), recipe.options());
        value.state = State::Making(Some(task));
        self.makers.insert(task, (serial, Some(options)));
        if cx.owner.is_live(task) {
            self.add_reader(task, reader, cx);
        }
    }
}
