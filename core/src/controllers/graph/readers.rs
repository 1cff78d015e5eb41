//! The tasks that read values, and the nodes that ask where one is.

use super::{Graph, State};
use crate::controllers::Cx;
use crate::event::{Event, Mark};
use crate::ids::{LinkId, NodeId, TaskId, TaskKey};
use crate::kept::{Edges, Location};
use crate::outcome::Cause;
use crate::owner::{Command, Inputs};
use crate::payload::Payload;
use crate::wire::{Found, Inquiry, Message, ValueMessage, Violation};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A task goes to its inputs if one node has this many bytes of them. Otherwise it goes by load.
const WORTH_GOING_TO: u64 = 32 << 10;
const MAX_INQUIRIES: usize = 1 << 22;

pub(super) struct Reader {
    edges: Arc<Edges>,
    /// How many of its inputs do not exist at present.
    missing: usize,
    /// The owner holds it for those, so any that is gone must be made again.
    is_waiting: bool,
}

impl Reader {
    pub fn new(edges: Edges) -> Self {
        Self { edges: Arc::new(edges), missing: 0, is_waiting: false }
    }

    /// Another reader of the same values.
    pub fn fresh(&self) -> Self {
        Self { edges: self.edges.clone(), missing: 0, is_waiting: false }
    }

    pub fn inputs(&self) -> &[u64] {
        &self.edges.inputs
    }
}

impl Graph {
    pub(super) fn add_reader(&mut self, task: TaskKey, mut reader: Reader, cx: &mut Cx) {
        if reader.inputs().is_empty() && reader.edges.borrowed.is_empty() {
            return;
        }
        let mut failure = None;
        for &serial in &reader.edges.inputs {
            let value = self.values.get_mut(&serial).expect("a value with readers or heirs stays");
            value.readers += 1;
            self.edges.insert((serial, task));
            match &value.state {
                State::Inline(_) | State::At(..) => continue,
                State::Failed(cause) => _ = failure.get_or_insert_with(|| cause.clone()),
                State::Making(_) | State::Gone(_) => {}
            }
            reader.missing += 1;
        }
        let missing = reader.missing;
        self.readers.insert(task, reader);
        match failure {
            Some(cause) => supply(task, Inputs::Failed(cause), Payload::EMPTY, cx),
            None if missing > 0 => supply(task, Inputs::Pending, Payload::EMPTY, cx),
            None => self.supply_all(task, cx),
        }
    }

    /// A task does a part of another's work, and so reads what that does.
    pub(in crate::controllers) fn copy_reader(
        &mut self,
        from: TaskKey,
        task: TaskKey,
        cx: &mut Cx,
    ) {
        if let Some(reader) =
            self.readers.get(&from).filter(|_| from != task && cx.owner.is_live(task))
        {
            self.add_reader(task, reader.fresh(), cx);
        }
    }

    pub(super) fn remove_reader(&mut self, task: TaskKey, cx: &mut Cx) {
        for &serial in self.readers.remove(&task).iter().flat_map(Reader::inputs) {
            self.edges.remove(&(serial, task));
            self.values.get_mut(&serial).expect("a value with readers stays").readers -= 1;
            self.free(serial, cx);
        }
    }

    fn supply_all(&mut self, task: TaskKey, cx: &mut Cx) {
        let reader = self.readers.get_mut(&task).expect("the caller has found it");
        reader.is_waiting = false;
        let own =
            reader.edges.inputs.iter().filter_map(|serial| {
                Some((Self::id_of(*serial, cx), self.values[serial].location()?))
            });
        let (mut list, mut held) = (Vec::new(), BTreeMap::<NodeId, u64>::new());
        for (id, location) in own.chain(reader.edges.borrowed.iter().cloned()) {
            location.put(id, &mut list);
            if let Location::At(segment) = location {
                *held.entry(segment.holder).or_default() += segment.len;
            }
        }
        let most = held.into_iter().max_by_key(|(_, bytes)| *bytes);
        let near = most.filter(|(_, bytes)| *bytes >= WORTH_GOING_TO).map(|(node, _)| node);
        supply(task, Inputs::Ready(near), list.into(), cx);
    }

    pub(super) fn on_awaited(&mut self, task: TaskKey, cx: &mut Cx) {
        let Some(reader) = self.readers.get_mut(&task).filter(|it| it.missing > 0) else { return };
        reader.is_waiting = true;
        reader.edges.clone().inputs.iter().for_each(|serial| self.demand(*serial, cx));
    }

    /// A value has come to exist, has ceased to, or has failed.
    pub(super) fn tell_readers(&mut self, serial: u64, cx: &mut Cx) {
        let (mut next, mut is_awaited) = ((serial, TaskKey::FIRST), false);
        while let Some(&(_, task)) = self.edges.range(next..).next().filter(|it| it.0 == serial) {
            next = (serial, TaskKey::new(0, task.serial + 1));
            let reader = self.readers.get_mut(&task).expect("an edge has its reader");
            match &self.values[&serial].state {
                State::Failed(cause) => {
                    supply(task, Inputs::Failed(cause.clone()), Payload::EMPTY, cx)
                }
                State::Making(_) | State::Gone(_) => {
                    reader.missing += 1;
                    is_awaited |= reader.is_waiting;
                    if reader.missing == 1 {
                        supply(task, Inputs::Pending, Payload::EMPTY, cx);
                    }
                }
                State::Inline(_) | State::At(..) => {
                    reader.missing -= 1;
                    if reader.missing == 0 {
                        self.supply_all(task, cx);
                    }
                }
            }
        }
        if is_awaited {
            self.demand(serial, cx);
        }
    }

    pub fn on_inquiry(&mut self, link: LinkId, it: Inquiry, cx: &mut Cx) -> Result<(), Violation> {
        let Inquiry { id, serial, missed, is_patient } = it;
        if self.inquiries.len() >= MAX_INQUIRIES {
            return Err("too many questions about values");
        }
        let Some(value) = self.values.get(&serial).filter(|value| value.is_wanted()) else {
            tell(link, id, Found::Lost("it has been freed".into()), Payload::EMPTY, cx);
            return Ok(());
        };
        if matches!(value.state, State::At(.., segment) if Some(segment) == missed) {
            cx.io.fx.mark(Mark::ValueMissed);
            self.lose(serial, cx);
        }
        self.demand(serial, cx);
        let value = &self.values[&serial];
        let is_remade = value.recipe.as_ref().is_some_and(|recipe| !recipe.is_unused());
        match value.state {
            // Its task may need what the reader holds.
            State::Making(_) if is_remade && !is_patient => {
                let lost = format!("the value of {:?} was lost with its node", value.kind.name);
                tell(link, id, Found::Lost(lost), Payload::EMPTY, cx);
            }
            State::Making(_) => _ = self.inquiries.insert((serial, link, id)),
            _ => self.answer(serial, link, id, cx),
        }
        Ok(())
    }

    pub(super) fn answer_inquiries(&mut self, serial: u64, cx: &mut Cx) {
        let first = (serial, LinkId::LOCAL, 0);
        while let Some(&it @ (_, link, id)) =
            self.inquiries.range(first..).next().filter(|it| it.0 == serial)
        {
            self.inquiries.remove(&it);
            self.answer(serial, link, id, cx);
        }
    }

    fn answer(&self, serial: u64, link: LinkId, id: u64, cx: &mut Cx) {
        match &self.values[&serial].state {
            State::Inline(bytes) => tell(link, id, Found::Inline, bytes.clone(), cx),
            State::At(.., segment) => tell(link, id, Found::At(*segment), Payload::EMPTY, cx),
            State::Failed(cause) => {
                let mut text = cause.to_string();
                text.truncate(text.floor_char_boundary(4096));
                tell(link, id, Found::Lost(text), Payload::EMPTY, cx);
            }
            State::Making(_) | State::Gone(_) => unreachable!("there is no answer yet"),
        }
    }

    /// Why one of this node's values does not exist, if its task has failed.
    pub fn failure_of(&self, serial: u64) -> Option<Cause> {
        let State::Failed(cause) = &self.values.get(&serial)?.state else { return None };
        Some((**cause).clone())
    }
}

fn supply(task: TaskKey, inputs: Inputs, list: Payload, cx: &mut Cx) {
    let id = TaskId::new(cx.io.fx.me.id(), task.serial);
    cx.io.fx.record(|| Event::HasInputs(id, matches!(inputs, Inputs::Ready(_))));
    cx.command(Command::Supply(task, inputs, list));
}

fn tell(link: LinkId, id: u64, found: Found, payload: Payload, cx: &mut Cx) {
    cx.io.links.send(link, Message::Value(Box::new(ValueMessage::Located(id, found))), payload);
}
