//! Asks every node that can be found from one.

use super::route::{Dialler, Route};
use super::{Answer, Peer, Question};
use crate::api::node::Node;
use crate::transport::Transport;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;
use tasklane_core::NodeId;

/// Well below what a node allows, so that several operators can work at once.
const AT_ONCE: usize = 8;
/// How many members it remembers, to ask when the nodes that it was given have gone.
const MAX_KNOWN: usize = 4;

/// An operator's way into a cluster.
pub struct Client {
    route: Box<dyn Route>,
    peers: Vec<String>,
    known: Mutex<Vec<(NodeId, String)>>,
    timeout: Duration,
}

tasklane_core::opaque_debug!(Client);

/// What the nodes have answered to one question.
#[derive(Debug, Default)]
pub struct Survey {
    /// Each with the address through which it came.
    pub answers: BTreeMap<NodeId, (Answer, String)>,
    /// Nodes that are in some view and gave no answer, with why.
    pub silent: BTreeMap<NodeId, (Peer, String)>,
}

impl Survey {
    /// By name.
    pub fn nodes(&self) -> Vec<&Answer> {
        let mut nodes: Vec<_> = self.answers.values().map(|(answer, _)| answer).collect();
        nodes.sort_by_key(|node| &node.profile.name);
        nodes
    }

    /// A node's name, or its id if it is not known.
    pub fn name(&self, id: NodeId) -> String {
        match (self.answers.get(&id), self.silent.get(&id)) {
            (Some((answer, _)), _) => answer.profile.name.clone(),
            (_, Some((peer, _))) => peer.name.clone(),
            (None, None) => id.to_string(),
        }
    }

    /// The sum of one of the nodes' stats.
    pub fn total(&self, stat: &str) -> u64 {
        self.answers.values().map(|(node, _)| node.stat(stat)).fold(0, u64::saturating_add)
    }

    /// The node with this name or id, and the address through which it answers.
    ///
    /// # Errors
    /// If there is not exactly one, or it did not answer.
    pub fn find(&self, name: &str) -> Result<(NodeId, &str), String> {
        let is_meant = |id: &NodeId| self.name(*id) == name || id.to_string() == name;
        let meant: Vec<_> = self.answers.keys().copied().filter(is_meant).collect();
        Err(match (&meant[..], self.silent.iter().find(|(id, _)| is_meant(id))) {
            ([id], _) => return Ok((*id, &self.answers[id].1)),
            ([], Some((_, (_, why)))) => format!("{name} did not answer: {why}"),
            ([], None) => {
                let names: Vec<_> = self.nodes().iter().map(|node| &*node.profile.name).collect();
                format!("no member is called {name:?}; there are {}", names.join(", "))
            }
            (ids, _) => format!("several members are called {name:?}; give one of the ids {ids:?}"),
        })
    }
}

impl Client {
    /// One that is no member, and dials the first of `peers` that answers. It waits `timeout` for each answer.
    pub fn dialling(
        transport: impl Transport,
        cluster: String,
        peers: Vec<String>,
        timeout: Duration,
    ) -> Self {
        Self {
            route: Box::new(Dialler(transport, cluster)),
            peers,
            known: Mutex::default(),
            timeout,
        }
    }

    /// One that asks over the links of a member.
    pub fn through(node: Node, timeout: Duration) -> Self {
        let peers = vec![node.member().name().into()];
        Self { route: Box::new(node), peers, known: Mutex::default(), timeout }
    }

    /// Asks the node at `address`, or through it one of its peers. `None` if the time ran out.
    pub async fn try_ask(
        &self,
        address: &str,
        peer: Option<NodeId>,
        question: &Question,
    ) -> Option<Result<Answer, String>> {
        tokio::time::timeout(self.timeout, self.route.ask(address, peer, question)).await.ok()
    }

    /// The same.
    ///
    /// # Errors
    /// Why there is no answer.
    pub async fn ask(
        &self,
        address: &str,
        peer: Option<NodeId>,
        question: &Question,
    ) -> Result<Answer, String> {
        let late = || Err(format!("nothing came within {:?}", self.timeout));
        self.try_ask(address, peer, question).await.unwrap_or_else(late)
    }

    async fn first(&self, question: &Question) -> Result<(Answer, String), String> {
        let mut problems = Vec::new();
        for peer in &self.peers {
            match self.ask(peer, None, question).await {
                Ok(answer) => return Ok((answer, peer.clone())),
                Err(problem) => problems.push(format!("cannot ask {peer}: {problem}")),
            }
        }
        let known = self.known.lock().clone();
        for (id, address) in known {
            // By its id, as the address may since have gone to another cluster.
            if let Ok(answer) = self.ask(&address, Some(id), question).await {
                return Ok((answer, address));
            }
        }
        Err(problems.join("; "))
    }

    /// The first node's peers are asked through it, so one forwarded port is enough. A node that it
    /// does not see is asked through one that does.
    ///
    /// # Errors
    /// If no node answers.
    pub async fn survey(&self, question: &Question) -> Result<Survey, String> {
        let (first, gateway) = self.first(question).await?;
        let (mut survey, mut unread) =
            (Survey::default(), VecDeque::from([(first.id, Some(gateway.clone()))]));
        survey.answers.insert(first.id, (first, gateway));
        while let Some((id, gateway)) = unread.pop_front() {
            let is_new = |peer: &&Peer| {
                !(survey.answers.contains_key(&peer.id) || survey.silent.contains_key(&peer.id))
            };
            let peers: Vec<_> =
                survey.answers[&id].0.peers.iter().filter(is_new).cloned().collect();
            let ask = |peer: Peer| {
                let through = gateway.clone().or(peer.address.clone()).unwrap_or_default();
                async move { (self.ask(&through, Some(peer.id), question).await, through, peer) }
            };
            let asked: Vec<_> =
                stream::iter(peers).map(ask).buffer_unordered(AT_ONCE).collect().await;
            for (answer, through, peer) in asked {
                match answer {
                    Ok(answer) => {
                        unread.push_back((peer.id, peer.address));
                        survey.answers.insert(peer.id, (answer, through));
                    }
                    Err(why) => _ = survey.silent.insert(peer.id, (peer, why)),
                }
            }
        }
        let listeners = survey
            .answers
            .values()
            .filter_map(|(it, _)| Some((it.id, it.profile.address.clone()?)));
        *self.known.lock() = listeners.take(MAX_KNOWN).collect();
        Ok(survey)
    }
}
