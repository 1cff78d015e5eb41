//! The call as a Tasklane task, from a node that only submits to one with a single slot.

use crate::busy::Spin;
use crate::calls::{Client, IN_FLIGHT, MESSAGE, Message, call_until, flood_with_callers};
use crate::crowd::{Census, Register};
use crate::failover::Victim;
use crate::forks::{Board, Overheads};
use crate::limits::Nap;
use crate::memory::Resident;
use crate::payloads::{Bounce, BounceVec};
use crate::peer::{Peer, Role};
use crate::pipelines::{Inspect, Sum, Transform};
use crate::records::Target;
use crate::shuffle::Shuffled;
use crate::tenfold::Tally;
use crate::tree::Subtree;
use crate::words::Words;
use anyhow::{Result, ensure};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::time::{Duration, Instant};
use tasklane::{Context, NoError, Node, NodeBuilder, Task};
use tasklane_tcp::{Tcp, Tls};

#[derive(Clone, Serialize, Deserialize)]
pub struct Reflect(pub Message);

impl Task for Reflect {
    const NAME: &'static str = "reflect";
    type Output = Message;
    type Error = NoError;

    async fn run(self, _: Context) -> Result<Message, NoError> {
        Ok(self.0)
    }
}

/// The same after a sleep of 1 ms.
#[derive(Serialize, Deserialize)]
struct Doze(Message);

impl Task for Doze {
    const NAME: &'static str = "doze";
    type Output = Message;
    type Error = NoError;

    async fn run(self, _: Context) -> Result<Message, NoError> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        Ok(self.0)
    }
}

/// Holds a slot until it is cancelled.
#[derive(Serialize, Deserialize)]
pub struct Plug;

impl Task for Plug {
    const NAME: &'static str = "plug";
    type Output = ();
    type Error = NoError;

    async fn run(self, _: Context) -> Result<(), NoError> {
        std::future::pending().await
    }
}

fn secured(tcp: Tcp, keys: Option<&Path>) -> Result<Tcp> {
    Ok(match keys {
        Some(keys) => tcp.tls(Tls::from_folder(keys)?),
        None => tcp,
    })
}

pub async fn serve(node: NodeBuilder, keys: Option<&Path>) -> Result<()> {
    let tcp = secured(Tcp::bind("127.0.0.1:0").await?, keys)?;
    println!("{}", tcp.local_addr());
    let node = node.register::<Reflect>().register::<Plug>().register::<Doze>();
    let node = node.register::<BounceVec>().register::<Subtree>().register_job::<Tally>();
    let node = node
        .register_job::<Words>()
        .register_job::<Shuffled>()
        .register::<Board>()
        .register::<Overheads>();
    let node = node.register::<Spin>().register::<Victim>().register::<Bounce>();
    let node =
        node.register::<Nap>().register::<Transform>().register::<Inspect>().register::<Sum>();
    let node = node.register::<Census>().state(Register::default());
    Register::keep(node.register_sink::<Target>().register::<Resident>().start(tcp).await?).await
}

pub async fn join(node: NodeBuilder, peer: &Peer) -> Result<Node> {
    let tcp = secured(Tcp::dial_only(), peer.keys())?;
    let node = node.slots(0).peers([peer.address]).start(tcp).await?;
    node.wait_for_members(2).await;
    Ok(node)
}

/// Two workers and a node to submit through.
pub async fn two_workers(role: Role) -> Result<([Peer; 2], Node)> {
    let peers = [Peer::start(role).await?, Peer::start(role).await?];
    let node = Node::builder().slots(0).peers(peers.iter().map(|peer| peer.address));
    let node = node.start(Tcp::bind("127.0.0.1:0").await?).await?;
    node.wait_for_members(3).await;
    Ok((peers, node))
}

async fn call(node: &Node) -> Result<()> {
    ensure!(node.submit(Reflect(MESSAGE)).await? == MESSAGE);
    Ok(())
}

/// Maps tasks until `end`, and returns how many.
async fn map_until<T>(node: &Node, end: Instant, task: impl Fn() -> T + Send) -> Result<usize>
where
    T: Task<Output = Message, Error = NoError>,
{
    let in_time = (0..).take_while(|n| n % 256 != 0 || Instant::now() < end);
    let (mut results, mut calls) = (node.executor().map(in_time.map(move |_| task())), 0);
    while let Some((_, result)) = results.next().await {
        ensure!(result? == MESSAGE);
        calls += 1;
    }
    Ok(calls)
}

/// Floods through `map`. If `CAPPED`, `max_tasks` holds it to the window that the others have.
pub struct Mapped<const CAPPED: bool, const TLS: bool = false>(Node);

impl<const CAPPED: bool, const TLS: bool> Client for Mapped<CAPPED, TLS> {
    const SERVER: Role = if TLS { Role::Secure } else { Role::Tasklane };

    async fn connect(peer: &Peer) -> Result<Self> {
        let node = if CAPPED { Node::builder().max_tasks(IN_FLIGHT) } else { Node::builder() };
        Ok(Self(join(node, peer).await?))
    }

    async fn call(&mut self) -> Result<()> {
        call(&self.0).await
    }

    async fn flood(&mut self, end: Instant) -> Result<usize> {
        map_until(&self.0, end, || Reflect(MESSAGE)).await
    }
}

/// Floods a worker of 64 slots through `map` or, if bodies `SLEEP`, one of 4,096.
pub struct Spread<const SLEEP: bool>(Node);

impl<const SLEEP: bool> Client for Spread<SLEEP> {
    const SERVER: Role = if SLEEP { Role::Vast } else { Role::Wide };

    async fn connect(peer: &Peer) -> Result<Self> {
        Ok(Self(join(Node::builder(), peer).await?))
    }

    async fn call(&mut self) -> Result<()> {
        call(&self.0).await
    }

    async fn flood(&mut self, end: Instant) -> Result<usize> {
        match SLEEP {
            true => map_until(&self.0, end, || Doze(MESSAGE)).await,
            false => map_until(&self.0, end, || Reflect(MESSAGE)).await,
        }
    }
}

/// Floods as tarpc is flooded: many callers, each with one `submit` at a time.
pub struct Submitted(Node);

impl Client for Submitted {
    const SERVER: Role = Role::Tasklane;

    async fn connect(peer: &Peer) -> Result<Self> {
        Ok(Self(join(Node::builder(), peer).await?))
    }

    async fn call(&mut self) -> Result<()> {
        call(&self.0).await
    }

    async fn flood(&mut self, end: Instant) -> Result<usize> {
        let caller = |node, end| async move { call_until(end, || call(&node)).await };
        flood_with_callers(&self.0, end, caller).await
    }
}
