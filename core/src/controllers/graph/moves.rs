//! Values on nodes that drain. Another node fetches each, and only then is the old copy released.

use super::{Graph, State};
use crate::bug::Bug;
use crate::census::census;
use crate::controllers::Cx;
use crate::event::Mark;
use crate::ids::{AttemptId, LinkId};
use crate::objects::MAX_COPIES;
use crate::steps::Segment;
use crate::time::Time;
use crate::wire::{CopyEnd, Message, ValueMessage};
use std::collections::BTreeMap;

/// No further value is sent on its way while this many bytes are.
const MAX_BYTES: u64 = 32 << 20;

struct Move {
    serial: u64,
    from: Segment,
    to: LinkId,
}

#[derive(Default)]
pub(super) struct Moves {
    under_way: BTreeMap<AttemptId, Move>,
    /// The owner's view when all that could be moved last was under way.
    settled_in: Option<u32>,
    /// A node has refused a value, so none is moved before this time.
    paused_until: Option<Time>,
    /// The node that was last given one, so that they take turns.
    cursor: Option<LinkId>,
}

census!(Moves {
    empty: under_way;
    lasting: settled_in paused_until cursor;
});

impl Moves {
    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.paused_until.unwrap_or(Time::NEVER)
    }

    /// A worker has come to hold a value.
    pub fn note_arrival(&mut self, link: LinkId, cx: &Cx) {
        self.settled_in.take_if(|_| !cx.owner.is_open(link));
    }

    pub fn down(&mut self, link: LinkId) {
        self.under_way.retain(|_, it| it.to != link);
    }

    fn has_room(&self) -> bool {
        let bytes: u64 = self.under_way.values().map(|it| it.from.len).sum();
        self.under_way.len() < MAX_COPIES && bytes < MAX_BYTES
    }

    /// A node that stays, and has slots if any does. With none, the owner holds the value itself.
    fn next_holder(&mut self, cx: &Cx) -> Option<LinkId> {
        let open = || cx.owner.links().filter(|(link, _)| cx.owner.is_open(*link));
        let workers = || open().filter(|(_, node)| node.slots() > 0).map(|(link, _)| link);
        let next = workers().filter(|link| Some(*link) > self.cursor).min().or(workers().min());
        self.cursor = next.or(cx.owner.is_open(LinkId::LOCAL).then_some(LinkId::LOCAL));
        self.cursor
    }
}

impl Graph {
    #[inline]
    pub(in crate::controllers) fn review(&mut self, cx: &mut Cx) {
        let moves = &mut self.moves;
        moves.paused_until.take_if(|until| *until <= cx.io.fx.now);
        if !self.held.is_empty()
            && moves.paused_until.is_none()
            && moves.settled_in.replace(cx.owner.view()) != Some(cx.owner.view())
            && !cx.io.fx.planted(Bug::ValueLeftBehind)
        {
            self.begin_moves(cx);
        }
    }

    /// What this node holds for itself ends with it, and so stays.
    fn begin_moves(&mut self, cx: &mut Cx) {
        let links = cx.owner.links().map(|(link, _)| link);
        for link in links.filter(|link| *link != LinkId::LOCAL && !cx.owner.is_open(*link)) {
            for &(_, serial) in self.held.range((link, 0)..=(link, u64::MAX)) {
                let State::At(.., from) = self.values[&serial].state else { continue };
                if self.moves.under_way.contains_key(&from.output) {
                    continue;
                }
                let Some(to) = self.moves.has_room().then(|| self.moves.next_holder(cx)).flatten()
                else {
                    return;
                };
                self.moves.under_way.insert(from.output, Move { serial, from, to });
                cx.io.links.tell(to, Message::Value(Box::new(ValueMessage::Copy(from))));
            }
        }
    }

    pub fn on_copied(&mut self, link: LinkId, output: AttemptId, end: CopyEnd, cx: &mut Cx) {
        let Some(&Move { serial, from, .. }) =
            self.moves.under_way.get(&output).filter(|it| it.to == link)
        else {
            return;
        };
        self.moves.under_way.remove(&output);
        self.moves.settled_in = None;
        let state = self.values.get(&serial).map(|value| &value.state);
        let is_current = matches!(state, Some(State::At(.., segment)) if *segment == from);
        match (end, cx.owner.member_at(link)) {
            (CopyEnd::Held, Some(holder)) if is_current => {
                cx.io.fx.mark(Mark::ValueMoved);
                let segment = Segment { holder: holder.id(), ..from };
                self.set_state(serial, State::At(link, holder.clone(), segment), cx);
            }
            (CopyEnd::Held, _) => cx.io.links.tell(link, Message::Release(output)),
            (CopyEnd::Missing, _) if is_current => self.lose(serial, cx),
            (CopyEnd::Missing, _) => {}
            (CopyEnd::Refused, _) => {
                self.moves.paused_until = Some(cx.io.fx.now + cx.io.fx.settings.heartbeat());
            }
        }
    }
}
