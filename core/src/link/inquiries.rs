//! Connections that carry an operator's question in place of a link.

use super::Links;
use super::handshake::{Step, signal};
use super::session::Link;
use crate::effects::Effects;
use crate::ids::{ConnId, LinkId, NodeId};
use crate::io::Output;
use crate::operator::{Peer, Question};
use crate::payload::Payload;
use crate::wire::{self, MAX_CHUNK, MAX_QUESTION, Message, Signal, Violation};

/// Each may hold an answer until the handshake's deadline.
const MAX_INQUIRIES: usize = 32;
/// The numbers of the driver's questions begin here. Those below are of connections.
const OWN: u64 = 1 << 63;

impl Links {
    /// Passes a question to the node that it is for, which may be this one.
    pub(super) fn on_ask(
        &mut self,
        conn: ConnId,
        question: &[u8],
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        let is_long = question.len() > MAX_QUESTION;
        let ((peer, question), _) = wire::take::<(Option<NodeId>, Question)>(question)?;
        let open = self.handshakes.values().filter(|it| matches!(it.step, Step::Asking(_))).count();
        let link = match open >= MAX_INQUIRIES {
            true => Err("too many questions are open"),
            false => self.link_for_question(peer, is_long, fx),
        };
        match link {
            Ok(link) => {
                self.handshakes.get_mut(&conn).expect("it asked").step = Step::Asking(Some(link));
                self.tell(link, Message::Ask(conn.0, Box::new(question)));
            }
            Err(problem) => {
                signal(conn, &Signal::Refuse(problem.into()), fx);
                self.close(conn, fx);
            }
        }
        Ok(())
    }

    fn link_for_question(
        &self,
        peer: Option<NodeId>,
        is_long: bool,
        fx: &Effects,
    ) -> Result<LinkId, &'static str> {
        match peer.filter(|peer| *peer != fx.me.id()) {
            _ if is_long => Err("the question is too long"),
            Some(peer) => self.reaching(peer).ok_or("it has no link to that node"),
            None => Ok(LinkId::LOCAL),
        }
    }

    /// Passes on a question of this node's own driver, which numbers them from 0.
    pub fn ask(
        &mut self,
        number: u64,
        peer: Option<NodeId>,
        question: Question,
        fx: &Effects,
    ) -> Result<(), &'static str> {
        let link =
            self.link_for_question(peer, wire::encoded(&question).len() > MAX_QUESTION, fx)?;
        if !self.is_healthy(link) && link != LinkId::LOCAL {
            return Err("it is silent");
        }
        self.tell(link, Message::Ask(OWN + number, Box::new(question)));
        Ok(())
    }

    /// The operator closes the connection, since a close from here could cut the answer short.
    pub fn on_answer(&mut self, from: LinkId, number: u64, answer: Payload, fx: &mut Effects) {
        if let Some(number) = number.checked_sub(OWN) {
            return fx.push(Output::Answered(number, answer));
        }
        let step = self.handshakes.get_mut(&ConnId(number)).map(|shake| &mut shake.step);
        let Some(Step::Asking(asked)) = step else { return };
        if asked.take_if(|asked| *asked == from).is_some() {
            let mut pieces = answer.chunks(MAX_CHUNK / 2).peekable();
            while let Some(piece) = pieces.next() {
                let (piece, more) = (piece.to_vec(), pieces.peek().is_some());
                signal(ConnId(number), &Signal::Answer { piece, more }, fx);
            }
        }
    }

    pub fn peers(&self) -> Vec<Peer> {
        let peer = |link: &Link| Peer {
            id: link.peer.id(),
            name: link.peer.name().into(),
            address: link.peer.address().map(String::from),
            silent: link.suspect,
            protocol: link.peer.protocol(),
        };
        self.links.iter().filter(|(_, link)| link.up).map(|(_, link)| peer(link)).collect()
    }
}
