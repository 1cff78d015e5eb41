//! The program of one node: it starts the node, and does as the engine directs.

use super::footprint;
use super::host::Disk;
use super::store::{FaultyStore, OpenStore};
use super::talk::{ChildMessage, Datagram, Direction, Setup, Status, machine_time};
use super::transport::FaultyTcp;
use crate::FaultPlan;
use crate::harness::{Clock, Conditions, Observation, Order};
use crate::script::user::{aggregate, ask_to_drain, describe, submit};
use crate::script::{self, Hooks, durable};
use futures_util::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::error::Error;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::task::{Context, Waker};
use std::time::Duration;
use tasklane::{Executor, Node, Rng};
use tasklane_tcp::{Tcp, Tls};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{Instant, timeout_at};

const STATUS_EVERY: Duration = Duration::from_millis(40);
const STATUSES_PER_FOOTPRINT: u32 = 25;

/// All that the parts of a node's process share.
pub(super) struct ChildNode {
    pub setup: Setup,
    pub is_in_turn: AtomicBool,
    pub plan: Arc<FaultPlan>,
    outgoing: UnixDatagram,
    state: Mutex<State>,
}

pub(super) struct State {
    pub conditions: Conditions,
    pub clock: Clock,
    /// How often the connections to each node have been reset.
    pub resets: Vec<u32>,
    pub status: Status,
    pub disk: Weak<Disk>,
    pub rng: Rng,
    sleepers: Vec<Waker>,
    /// The last number that it gave to a book or a record.
    serial: u64,
    /// A sink's partitions move only for this process.
    moves: BTreeMap<u64, u32>,
}

impl State {
    pub fn wake_on_change(&mut self, cx: &Context<'_>) {
        if !self.sleepers.iter().any(|it| it.will_wake(cx.waker())) {
            self.sleepers.push(cx.waker().clone());
        }
    }
}

impl ChildNode {
    fn new(setup: Setup) -> Result<Self, Box<dyn Error>> {
        let plan: FaultPlan = setup.plan.parse()?;
        let mut clock = Clock::new(machine_time(), Duration::ZERO);
        clock.set_percent(machine_time(), setup.conditions.clock_percent(setup.node));
        let state = State {
            conditions: setup.conditions.clone(),
            clock,
            resets: vec![0; plan.nodes.len()],
            status: Status::default(),
            disk: Weak::new(),
            rng: Rng::new(plan.seed ^ setup.boot),
            sleepers: Vec::new(),
            serial: setup.boot << 32,
            moves: BTreeMap::new(),
        };
        let outgoing = io::stdout().as_fd().try_clone_to_owned()?.into();
        Ok(Self {
            setup,
            is_in_turn: false.into(),
            plan: plan.into(),
            outgoing,
            state: state.into(),
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn tell_at(&self, at: Duration, message: ChildMessage) {
        let word =
            script::encode(&Datagram { node: self.setup.node, boot: self.setup.boot, at, message });
        if let Err(error) = rustix::io::retry_on_intr(|| rustix::io::write(&self.outgoing, &word)) {
            eprintln!("n{} cannot reach the engine: {error}", self.setup.node);
            std::process::exit(1);
        }
    }

    fn tell(&self, message: ChildMessage) {
        self.tell_at(machine_time(), message);
    }

    /// Changes the network at once, since a node that is starting feels that too. Returns the
    /// order for the node's user, if it is one.
    fn take(&self, direction: Direction) -> Option<Order> {
        match direction {
            Direction::Conditions(conditions) => self.change(|it| it.conditions = conditions),
            Direction::Order(Order::Reset(a, b)) => {
                self.change(|it| it.resets[if a == self.setup.node { b } else { a }] += 1)
            }
            Direction::Order(order) => return Some(order),
        }
        None
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.lock();
        change(&mut state);
        let percent = state.conditions.clock_percent(self.setup.node);
        state.clock.set_percent(machine_time(), percent);
        let sleepers = std::mem::take(&mut state.sleepers);
        drop(state);
        sleepers.into_iter().for_each(Waker::wake);
    }
}

impl Hooks for ChildNode {
    fn plan(&self) -> Arc<FaultPlan> {
        self.plan.clone()
    }

    fn crash(&self) {
        self.tell(ChildMessage::Crash);
    }

    fn blocking_work(&self, time: Duration) -> Box<dyn FnOnce() + Send> {
        Box::new(move || std::thread::sleep(time))
    }

    fn draw(&self, draw: &mut dyn FnMut(&mut Rng)) {
        draw(&mut self.lock().rng);
    }

    fn open_book(&self) -> u64 {
        let mut state = self.lock();
        state.serial += 1;
        state.serial
    }

    fn issue(&self, book: u64) -> u64 {
        let number = self.open_book();
        self.observe(Observation::Issued { book, number });
        number
    }

    fn moves(&self, book: u64) -> u32 {
        self.lock().moves.get(&book).copied().unwrap_or(0)
    }

    fn move_partitions(&self, book: u64) {
        *self.lock().moves.entry(book).or_default() += 1;
    }

    fn observe(&self, observation: Observation) {
        self.tell(ChildMessage::Observation(observation));
    }
}

fn read<T: DeserializeOwned>() -> Result<T, bincode::error::DecodeError> {
    bincode::serde::decode_from_std_read(&mut io::stdin().lock(), bincode::config::standard())
}

/// Runs one node for [`Engine::Processes`](crate::Engine::Processes), until that ends the process.
///
/// # Errors
/// If the engine did not start this process, or the node cannot start.
pub fn be_node(open_store: OpenStore) -> Result<(), Box<dyn Error>> {
    // A stopped process would never see its stdin end.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let child_node = Arc::new(ChildNode::new(read()?)?);
    let witness = child_node.clone();
    std::panic::set_hook(Box::new(move |panic| {
        witness.tell(ChildMessage::Broken(panic.to_string()))
    }));
    let (sender, directions) = mpsc::channel(1024);
    let listener = child_node.clone();
    std::thread::spawn(move || {
        let mut directions = std::iter::from_fn(|| read().ok());
        directions.try_for_each(|it| sender.blocking_send(listener.take(it)).ok())
    });
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    LocalSet::new().block_on(&runtime, async {
        User::start(child_node, open_store).await?.run(directions).await
    })
}

struct User {
    child_node: Arc<ChildNode>,
    node: Node,
    executors: BTreeMap<usize, Executor>,
    handles: BTreeMap<(usize, u32), JoinHandle<()>>,
}

impl User {
    async fn start(child_node: Arc<ChildNode>, open: OpenStore) -> Result<Self, Box<dyn Error>> {
        let ChildNode { setup, plan, .. } = &*child_node;
        let mut tcp = match plan.nodes[setup.node].dial_only {
            true => Tcp::dial_only(),
            false => Tcp::bind(setup.addresses[setup.node]).await?,
        };
        if let Some(keys) = &setup.keys {
            tcp = tcp.tls(Tls::from_folder(keys)?);
        }
        let mut builder = Node::builder().name(plan.name_of(setup.node)).peers(&setup.peers);
        if plan.nodes[setup.node].store {
            builder = builder.store(FaultyStore {
                child_node: child_node.clone(),
                open,
                store: Arc::default(),
            });
        }
        let transport = FaultyTcp { tcp, child_node: child_node.clone() };
        let node = describe(setup.node, builder, child_node.clone()).start(transport).await?;
        Ok(Self { child_node, node, executors: BTreeMap::new(), handles: BTreeMap::new() })
    }

    async fn run(
        mut self,
        mut directions: mpsc::Receiver<Option<Order>>,
    ) -> Result<(), Box<dyn Error>> {
        for round in 0.. {
            let due = Instant::now() + STATUS_EVERY;
            while let Ok(direction) = timeout_at(due, directions.recv()).await {
                match direction {
                    Some(Some(order)) => self.obey(order)?,
                    Some(None) => {}
                    None => return Ok(()),
                }
                self.child_node.lock().status.obeyed += 1;
            }
            self.report(round % STATUSES_PER_FOOTPRINT == 0);
        }
        Ok(())
    }

    fn report(&mut self, with_footprint: bool) {
        self.handles.retain(|_, handle| !handle.is_finished());
        let mut state = self.child_node.lock();
        let mut status = state.status;
        (state.status.writes, state.status.bytes) = (0, 0);
        drop(state);
        (status.stats, status.handles) = (self.node.stats(), self.handles.len());
        status.footprint = with_footprint.then(footprint::measure).flatten();
        self.child_node.tell(ChildMessage::Status(status));
    }

    fn obey(&mut self, order: Order) -> io::Result<()> {
        let child_node = self.child_node.clone();
        match order {
            Order::Submit { group, nth } | Order::Cancel { group, nth }
                if child_node.plan.tasks[group].durable.is_some() =>
            {
                let cancels = matches!(order, Order::Cancel { .. });
                let done = spawn_local(durable::act(self.node.clone(), group, nth, cancels));
                self.handles.insert((group, if cancels { !nth } else { nth }), done);
            }
            Order::Submit { group, nth } => {
                let spec = &self.child_node.plan.tasks[group];
                let configure = || script::configure(&self.node.executor(), spec);
                let executor = self.executors.remove(&group).unwrap_or_else(configure);
                self.executors.extend((nth + 1 < spec.count).then(|| (group, executor.clone())));
                let outcome = match spec.aggregator {
                    Some(_) => aggregate(self.node.clone(), executor, group).map(Ok).boxed_local(),
                    None => submit(&self.node, &executor, group, nth),
                };
                let judge = move |outcome: Result<(), String>| {
                    outcome.unwrap_or_else(|problem| {
                        child_node.tell(ChildMessage::WrongResult(group, problem))
                    })
                };
                self.handles.insert((group, nth), spawn_local(outcome.map(judge)));
            }
            Order::Cancel { group, nth } => {
                _ = self.handles.get(&(group, nth)).map(JoinHandle::abort)
            }
            Order::Leave(_, grace) => drop(self.node.leave(grace)),
            Order::Drain(node, grace) => {
                let (setup, mut tcp) = (&child_node.setup, Tcp::dial_only());
                if let Some(keys) = &setup.keys {
                    tcp = tcp.tls(Tls::from_folder(keys).map_err(io::Error::other)?);
                }
                spawn_local(ask_to_drain(tcp, setup.addresses[node].to_string(), grace));
            }
            Order::Damage(_) => {
                let disk = child_node.lock().disk.upgrade();
                disk.map_or(Ok(()), |disk| disk.damage())?;
            }
            Order::Start(_) | Order::Kill(_) | Order::Reset(..) | Order::ConditionsChanged => {}
        }
        Ok(())
    }
}
