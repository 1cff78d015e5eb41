//! Takes each report, message and event to the machine that decides on it.

use super::Core;
use crate::bug::Bug;
use crate::controllers::{Controllers, Cx, Request};
use crate::event::Event;
use crate::facts::Facts;
use crate::identity::Checkpoint;
use crate::ids::{LinkId, RunId};
use crate::io::Report;
use crate::link::Io;
use crate::link::LinkEvent;
use crate::member::Member;
use crate::payload::Payload;
use crate::wire::{self, Message, StreamMessage, ValueMessage, Violation};

impl Core {
    pub(super) fn on_report(&mut self, run: RunId, report: Report) {
        self.worker.unbatch(run, &mut self.fx);
        let report = match report {
            Report::Ran(exit) => {
                self.worker.on_report(run, Report::Entered, &mut self.links, &mut self.fx);
                Report::Exited(exit)
            }
            report => report,
        };
        if let Report::Exited(_) = report {
            if !self.fx.planted(Bug::TreeKept) {
                self.controllers.forks.run_ended(run);
            }
            if !self.controllers.children.is_empty() {
                self.control(|it, cx| it.children.parent_ended(run, cx));
            }
        }
        let io = &mut Io { links: &mut self.links, fx: &mut self.fx };
        match &report {
            Report::Exited(_) => {
                self.objects.run_ended(run);
                self.stealing.victim.run_ended(run);
                self.aggregation.host.ended(run, io);
            }
            Report::Committed(marks) => {
                let Some((attempt, Some(owner))) = self.worker.origin(run) else { return };
                self.aggregation.host.committed((run, attempt, owner), marks, io);
            }
            Report::Freed(weight) => {
                let Some((attempt, _)) = self.worker.origin(run) else { return };
                self.aggregation.host.freed(attempt, *weight, io);
            }
            Report::Forked if self.worker.origin(run).is_some() => {
                self.controllers.forks.want_tree(run);
                self.stealing.victim.forked(run, io.fx.now);
            }
            Report::Surveyed(survey) => self.stealing.on_survey(run, *survey, &self.owner, io),
            Report::Holds | Report::Keeps(_) => {
                let Some((output, owner)) = self.worker.origin(run) else { return };
                self.objects.hold(output, owner, io);
            }
            Report::Fetch(tag, chunk) => {
                // An attempt without an owner is being stopped.
                let Some((_, Some(owner))) = self.worker.origin(run) else { return };
                let priority = self.worker.parent(run).map_or(0, |it| it.priority);
                self.objects.fetch((run, *tag), owner, (**chunk, priority), io);
            }
            _ => {}
        }
        self.worker.on_report(run, report, io.links, io.fx);
    }

    fn has_events(&self) -> bool {
        self.links.has_events()
            || self.objects.has_arrivals()
            || self.owner.has_events()
            || self.controllers.forks.has_requests()
    }

    pub(super) fn settle(&mut self) {
        self.worker.send_values(&mut self.links);
        loop {
            self.route_events();
            let io = &mut Io { links: &mut self.links, fx: &mut self.fx };
            // A body that ran any sooner would see only a part of the cluster.
            let takes_work = io.links.has_looked || self.membership.has_discovered(io.links, io.fx);
            if takes_work {
                self.worker.grant(io.links, io.fx);
            }
            if self.owner.is_dirty() {
                self.owner.place(io);
            }
            if self.controllers.limits.has_orphans() {
                let (io, worker) = (Io { links: &mut self.links, fx: &mut self.fx }, &self.worker);
                let cx = &mut Cx { owner: &self.owner, io, commands: &mut self.commands };
                self.controllers.limits.sweep_orphans(|run| worker.origin(run).is_some(), cx);
            }
            self.control(Controllers::review);
            let io = &mut Io { links: &mut self.links, fx: &mut self.fx };
            if self.stealing.victim.owes_answers() {
                self.stealing.victim.answer(io);
            }
            self.stealing.serve(&mut self.owner, &mut self.controllers.forks, io);
            if self.stealing.victim.awaits_driver() {
                return;
            } else if self.has_events()
                || self.owner.is_dirty()
                || self.stealing.victim.owes_answers()
            {
                continue;
            }
            let io = &mut Io { links: &mut self.links, fx: &mut self.fx };
            self.worker.offer(io.links, io.fx);
            let free_slots = if takes_work { self.worker.free_slots(io.fx) } else { 0 };
            self.stealing.ask(free_slots, !self.drain.is_serving(), io);
            if !self.drain.is_serving() {
                self.advance_drain();
            }
            if !self.has_events() && !self.owner.is_dirty() && !self.worker.has_more_to_offer() {
                self.worker.end_batch(&mut self.fx);
                return self.links.flush(&mut self.fx);
            }
        }
    }

    #[cold]
    fn advance_drain(&mut self) {
        let io = &mut Io { links: &mut self.links, fx: &mut self.fx };
        let writes = || !self.aggregation.producer.is_drained();
        let stores = || self.controllers.durable.has_writes();
        self.drain.advance(&mut self.owner, &mut self.worker, (writes, stores), io);
        if !self.drain.is_member() {
            self.owner.count_unlogged(io.fx);
        }
    }

    pub(super) fn link_up(&mut self, link: LinkId, member: &Member) {
        self.worker.up(link, member, &mut self.links);
        self.publisher.up(link, &mut self.links);
        self.stealing.up(link, member);
        let io = &mut Io { links: &mut self.links, fx: &mut self.fx };
        self.owner.up(link, member, io);
        self.aggregation.producer.look_for_owners(io);
        self.lend(|it, cx| it.durable.up(link, cx));
    }

    pub(super) fn route_events(&mut self) {
        loop {
            self.run_controllers();
            let (links, fx) = (&mut self.links, &mut self.fx);
            if self.objects.has_arrivals() {
                self.objects.take_arrivals(&mut Io { links, fx });
            }
            while let Some(run) = self.controllers.children.pop_parent() {
                self.worker.note_parent(run, fx);
            }
            while let Some((run, request)) = self.controllers.forks.pop_request() {
                match request {
                    Request::WantTree => self.worker.tell_owner(run, Message::WantTree, links),
                    Request::ThiefLost(node) => {
                        self.worker.tell_owner(run, |it| Message::ThiefLost(it, node), links)
                    }
                    Request::ThiefFailed(node) => {
                        self.worker.tell_owner(run, |it| Message::ThiefFailed(it, node), links)
                    }
                    Request::Rest if self.worker.origin(run).is_none() => {}
                    Request::Rest => {
                        self.stealing.victim.rest(run, fx.now + fx.settings.heartbeat())
                    }
                }
            }
            let Some(event) = links.pop_event() else { return };
            match event {
                LinkEvent::Message(link, message, payload) => {
                    if let Err(violation) = self.route(link, message, payload) {
                        self.links.close_on_violation(link, violation, &mut self.fx);
                    }
                }
                LinkEvent::Up(link, member) => {
                    fx.announce(Event::LinkUp(member.clone()));
                    self.membership.up(link, &member, links, fx);
                    self.link_up(link, &member);
                }
                LinkEvent::Down(link, member, reason, unsent) => {
                    fx.announce(Event::LinkDown(member.clone(), reason.clone()));
                    self.membership.down(&member, &reason, fx);
                    let orphans = self.worker.permits_of(link);
                    self.worker.down(link, links, fx);
                    self.publisher.down(link);
                    self.stealing.down(link);
                    self.objects.down(link, &mut Io { links, fx });
                    self.owner.down(link, &reason, &unsent, &mut Io { links, fx });
                    self.aggregation.down(link, &mut Io { links, fx });
                    self.controllers.durable.down(link, &member, &reason);
                    self.control(|it, cx| {
                        it.limits.adopt_orphans(orphans, cx);
                        it.down(link, member.id(), cx);
                    });
                }
                LinkEvent::Healthy(link, is_healthy) => {
                    self.owner.set_healthy(link, is_healthy);
                    self.stealing.thief.set_healthy(link, is_healthy);
                }
                LinkEvent::Answered(address, node) => {
                    self.membership.answered(address, node, links, fx)
                }
                LinkEvent::Unanswered(address) => self.membership.unanswered(&address, fx),
                LinkEvent::Stranger(address) => self.membership.forget(&address),
            }
        }
    }

    fn route_stream_message(&mut self, link: LinkId, message: StreamMessage, payload: Payload) {
        match message {
            StreamMessage::Attach { aggregator, nonce } => {
                self.control(|it, cx| it.aggregators.on_attach(link, aggregator, nonce, cx))
            }
            StreamMessage::Detach { aggregator, stream } => {
                self.control(|it, cx| it.aggregators.on_detach(link, aggregator, stream, cx))
            }
            StreamMessage::Serving(attempt) => {
                self.control(|it, cx| it.aggregators.on_serving(link, attempt, cx))
            }
            StreamMessage::Relay(flow) => {
                self.control(|it, cx| it.aggregators.relay(link, flow, payload, cx))
            }
            message => {
                let io = &mut Io { links: &mut self.links, fx: &mut self.fx };
                self.aggregation.on_message(link, message, payload, io);
            }
        }
    }

    fn route_value_message(
        &mut self,
        link: LinkId,
        message: ValueMessage,
        payload: Payload,
    ) -> Result<(), Violation> {
        let io = &mut Io { links: &mut self.links, fx: &mut self.fx };
        match message {
            ValueMessage::Locate(it) => self.control(|all, cx| all.graph.on_inquiry(link, it, cx)),
            ValueMessage::Located(id, found) => {
                let failure_of = |serial| self.controllers.graph.failure_of(serial);
                self.objects.on_located((link, id), (found, payload), failure_of, io)
            }
            ValueMessage::Copy(from) => self.objects.on_copy(link, from, io),
            ValueMessage::Copied(output, end) => {
                self.control(|it, cx| it.graph.on_copied(link, output, end, cx));
                Ok(())
            }
        }
    }

    fn route(&mut self, link: LinkId, message: Message, payload: Payload) -> Result<(), Violation> {
        let Self { links, fx, membership, objects, stealing, owner, worker, .. } = self;
        let io = &mut Io { links, fx };
        match message {
            Message::Attempt(attempt) => worker.on_attempt(link, attempt, payload, links, fx)?,
            Message::Batch(head) => worker.on_batch(link, head, &payload, links, fx)?,
            Message::Values(first) => owner.on_values((link, first), payload, io)?,
            Message::Cancel(ticket) => {
                let parked = worker.parked(link, ticket).into_iter();
                for node in parked.flat_map(|run| self.controllers.forks.laggards(run, owner)) {
                    links.tell(link, Message::ThiefFailed(ticket, node));
                }
                worker.on_cancel(link, ticket, links, fx);
            }
            Message::Recall(ticket) => worker.on_recall(link, ticket, links, fx),
            Message::Saved(ticket) => worker.on_saved(link, ticket, fx),
            Message::NoMore => worker.on_no_more(link),
            Message::Ended(ticket, ending) => {
                owner.on_ended((link, ticket), ending, payload, io)?
            }
            Message::Started(ticket) => drop(owner.on_started(link, ticket, io)?),
            Message::Parked(ticket) => owner.on_parked(link, ticket, io)?,
            Message::Progress(ticket, done) => owner.on_progress((link, ticket), done, io)?,
            Message::Checkpoint { ticket, finished, adds } => {
                let checkpoint = Checkpoint::unpack(payload, finished as usize, adds)?;
                owner.on_checkpoint((link, ticket), checkpoint, io)?
            }
            Message::Credit { attempts, others, bytes } => {
                owner.on_credit(link, (attempts, others, bytes), io)
            }
            Message::Stalled(is_stalled) => owner.on_stalled(link, is_stalled, io),
            Message::Announce(announcement) => worker.on_announce(link, announcement)?,
            Message::Clear(ticket) => links.release(link, ticket),
            Message::Facts(facts) => owner.on_facts(link, Facts::from_message(facts)?),
            Message::Store(news) => self.controllers.durable.on_news(link, news, &payload),
            Message::Lacking(ticket) => owner.on_lacking(link, ticket)?,
            Message::Demands(others) => owner.on_demands(link, others)?,
            Message::Permit(message) => {
                self.control(|it, cx| it.limits.on_message(link, message, cx))?
            }
            Message::Waits => self.control(|it, cx| it.deadlocks.on_waits(link, &payload, cx))?,
            Message::Value(message) => self.route_value_message(link, *message, payload)?,
            Message::Draining => owner.on_draining(link, io),
            Message::Digest(digest) => membership.on_digest(link, digest, links),
            Message::Peers(peers) => membership.on_peers(peers, links, fx),
            Message::AskMembers => membership.on_ask_members(link, links),
            Message::Members { members, more } => {
                membership.on_members(link, members, more, links, fx)
            }
            Message::Release(output) => objects.on_release(link, output, io),
            Message::Fetch(id, chunk, priority) => {
                objects.on_fetch(link, id, (*chunk, priority), io)?
            }
            Message::Fetched(id) => objects.on_fetched(link, id, payload, io)?,
            Message::Surplus => {
                owner.member_at(link).into_iter().for_each(|it| stealing.thief.on_surplus(link, it))
            }
            Message::Steal { id, slots } => stealing.victim.on_steal(link, id, slots)?,
            Message::Stolen { id, more } => stealing.thief.on_stolen(link, id, more),
            Message::WantTree(ticket) => {
                let Some(key) = owner.on_engaged(link, ticket, io)? else { return Ok(()) };
                self.control(|it, cx| it.forks.on_want_tree(key, cx));
            }
            Message::ThiefLost(ticket, node) => {
                let Some(key) = owner.on_engaged(link, ticket, io)? else { return Ok(()) };
                self.control(|it, cx| it.forks.on_thief_lost(key, node, cx))?;
            }
            Message::ThiefFailed(ticket, node) => {
                let key = owner.task_of(link, ticket)?;
                match owner.on_engaged(link, ticket, io)? {
                    Some(_) => self.control(|it, cx| it.forks.on_thief_failed(key, node, cx)),
                    None => self.control(|it, cx| it.forks.on_laggard(key, node, cx)),
                }
            }
            Message::Tree(ticket, attempt) => {
                let (tree, _) = wire::take(&payload)?;
                if let Some(run) = worker.find(link, ticket, attempt) {
                    self.control(|it, cx| it.forks.on_tree(run, tree, cx));
                }
            }
            Message::Aggregation(message) => self.route_stream_message(link, *message, payload),
            Message::Ask(number, question) => self.on_question(link, number, *question),
            Message::Answer(number) => links.on_answer(link, number, payload, fx),
            Message::Goodbye => unreachable!("the link ends itself on a goodbye"),
        }
        Ok(())
    }
}
