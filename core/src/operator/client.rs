//! The operator's end of a connection.

use super::{Answer, Question};
use crate::ids::NodeId;
use crate::wire::{self, Deframer, Frame, PROTOCOL, Signal};

const MAX_ANSWER: usize = 16 << 20;

/// Reads the answer to one question.
#[derive(Default)]
pub struct Inquiry {
    deframer: Deframer,
    answer: Vec<u8>,
}

impl Inquiry {
    /// The bytes to write to a new connection. The question is for the node there, or for its peer.
    pub fn ask(cluster: &str, peer: Option<NodeId>, question: &Question) -> Vec<u8> {
        let (cluster, question) = (cluster.into(), wire::encoded(&(peer, question)));
        let mut out = Vec::new();
        wire::put_signal(&Signal::Ask { protocol: PROTOCOL, cluster, question }, &mut out);
        out
    }

    /// Takes the next bytes from the connection, and gives the answer once it is whole.
    ///
    /// # Errors
    /// Why the node refused, in its own unchecked words, or what is wrong with its bytes.
    pub fn read(&mut self, mut bytes: &[u8]) -> Result<Option<Answer>, String> {
        let sent = |what| format!("it sent {what}");
        while let Some(frame) = self.deframer.next(&mut bytes).map_err(sent)? {
            let (piece, more) = match frame {
                Frame::Signal(Signal::Answer { piece, more }) => (piece, more),
                Frame::Signal(Signal::Refuse(why)) => return Err(format!("it refused: {why}")),
                Frame::Signal(_) | Frame::Chunk(..) => return Err(sent("something else")),
            };
            self.answer.extend(piece);
            if self.answer.len() > MAX_ANSWER {
                return Err(sent("an answer above 16 MiB"));
            } else if !more {
                return Answer::decode(&self.answer).map(Some);
            }
        }
        Ok(None)
    }
}

impl Answer {
    /// Reads what a node has sent.
    ///
    /// # Errors
    /// What is wrong with the bytes.
    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let answer = wire::take_within::<_, { 4 * MAX_ANSWER }>(bytes);
        answer.map(|(answer, _)| answer).map_err(|what| format!("it sent {what}"))
    }
}
