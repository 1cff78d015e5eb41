//! Connections that carry an operator's question in place of a link.

use super::Links;
use super::handshake::{Step, signal};
use super::session::Link;
use crate::effects::Effects;
use crate::ids::{ConnId, LinkId, NodeId};
use crate::operator::{Peer, Question};
use crate::wire::{self, MAX_CHUNK, Message, Signal, Violation};

/// Each may hold an answer until the handshake's deadline.
const MAX_INQUIRIES: usize = 32;

impl Links {
    /// Passes a question to the node that it is for, which may be this one.
    pub(super) fn on_ask(
        &mut self,
        conn: ConnId,
        question: &[u8],
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        let ((peer, question), _) = wire::take::<(Option<NodeId>, Question)>(question)?;
        let open = self.handshakes.values().filter(|it| matches!(it.step, Step::Asking(_))).count();
        let link = match peer.filter(|peer| *peer != fx.me.id()) {
            _ if open >= MAX_INQUIRIES => Err("too many questions are open"),
            Some(peer) => self.reaching(peer).ok_or("it has no link to that node"),
            None => Ok(LinkId::LOCAL),
        };
        match link {
            Ok(link) => {
                self.handshakes.get_mut(&conn).expect("it asked").step = Step::Asking(Some(link));
                self.tell(link, Message::Ask(conn.0, question));
            }
            Err(problem) => {
                signal(conn, &Signal::Refuse(problem.into()), fx);
                self.close(conn, fx);
            }
        }
        Ok(())
    }

    /// The operator closes the connection, since a close from here could cut the answer short.
    pub fn on_answer(&mut self, from: LinkId, number: u64, answer: &[u8], fx: &mut Effects) {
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
