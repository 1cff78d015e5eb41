//! Carries out the harness's orders on real processes, and tells it what they say.

use super::footprint;
use super::process::Process;
use super::store::{self, Database};
use super::talk::{ChildMessage, Datagram, Direction, Setup, Status, machine_time};
use crate::harness::{Harness, Order, Power};
use crate::script::durable::Errand;
use crate::script::sink::Produce;
use crate::script::{self, Role};
use crate::{FaultPlan, Footprint, Promise, Run, Simulator};
use std::io;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tasklane::Task;
use tasklane_core::internals::{Event, SharedPolicy, Submitted};
use tasklane_tcp::Tls;
use tokio::net::TcpSocket;

/// How far a node's clock may be from the engine's idea of it, as word of a drift takes time.
const GRAIN: Duration = Duration::from_millis(20);
const LONGEST_START: Duration = Duration::from_secs(30);
const LARGEST_DATAGRAM: usize = 64 << 10;

struct Director<'a> {
    harness: Harness,
    program: &'a Path,
    setup: Setup,
    processes: Vec<Option<Process>>,
    database: Option<Box<dyn Database>>,
    /// By boot.
    lives: Vec<Option<usize>>,
    incoming: UnixDatagram,
    outgoing: UnixDatagram,
    buffer: Vec<u8>,
    origin: Duration,
}

/// Keeps a port for a node, through all its restarts. Dials to it are refused while none listens.
fn reserve_port() -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    Ok(socket)
}

pub(crate) fn run(simulator: &Simulator, plan: &FaultPlan) -> io::Result<Run> {
    let unnamed = || io::Error::other("`Simulator::node_program` was not called");
    let program = simulator.program.as_deref().ok_or_else(unnamed)?;
    let (plan, count) = (Arc::new(plan.clone()), plan.nodes.len());
    let mut harness =
        Harness::new(plan.clone(), count, script::rules(plan.clone(), GRAIN, (true, true)), None);
    let ports = (0..count).map(|_| reserve_port()).collect::<io::Result<Vec<_>>>()?;
    let folder = tempfile::tempdir()?;
    let keys = (plan.seed % 2 == 1).then(|| folder.path().join("keys"));
    keys.iter().try_for_each(Tls::generate)?;
    let mut database = None;
    if plan.nodes.iter().any(|node| node.store) {
        let (make, open) = simulator
            .database
            .ok_or_else(|| io::Error::other("`Simulator::database` was not called"))?;
        harness.store.real =
            Some(store::probe(open, database.insert(make(folder.path())?).address())?);
    }
    let setup = Setup {
        store: database.as_ref().map(|it| it.address()),
        node: 0,
        boot: 0,
        plan: plan.to_string(),
        peers: Vec::new(),
        addresses: ports.iter().map(TcpSocket::local_addr).collect::<io::Result<_>>()?,
        keys,
        bug: simulator.bug.map(|bug| bug.to_string()),
        conditions: harness.conditions.clone(),
    };
    let (incoming, outgoing) = UnixDatagram::pair()?;
    let mut director = Director {
        harness,
        program,
        setup,
        processes: (0..count).map(|_| None).collect(),
        database,
        lives: Vec::new(),
        incoming,
        outgoing,
        buffer: vec![0; LARGEST_DATAGRAM],
        origin: machine_time(),
    };
    while !director.harness.is_over() {
        director.step()?;
    }
    // Peers may report a death before the engine sees it, and would be blamed for it.
    let violation = director.harness.violation.take();
    director.count()?;
    let mut harness = director.harness;
    harness.violation = harness.violation.or(violation);
    footprint::review(&mut harness);
    Ok(Run { history: harness.history, violation: harness.violation })
}

impl Director<'_> {
    fn read_clock(&mut self) {
        self.harness.set_time(machine_time() - self.origin);
    }

    fn step(&mut self) -> io::Result<()> {
        self.read_clock();
        let wait = self.harness.next_due().saturating_sub(self.harness.now());
        if self.listen(wait)? && self.harness.next_due() > machine_time() - self.origin {
            return Ok(());
        }
        // A review must not miss what has been said already.
        while self.listen(Duration::ZERO)? {}
        self.count()?;
        let mut orders = Vec::new();
        loop {
            self.read_clock();
            let stats = |node: usize| self.processes[node].as_ref().map(|it| it.status.stats);
            if !self.harness.advance(stats, &mut orders) {
                return Ok(());
            }
            orders.drain(..).try_for_each(|order| self.obey(order))?;
            self.count()?;
        }
    }

    fn count(&mut self) -> io::Result<()> {
        self.harness.counts.connections = 0;
        for (node, process) in self.processes.iter_mut().enumerate() {
            let Some(process) = process else { continue };
            if let Some(exit) = process.exit()? {
                let what = format!("the process of n{node} ended by itself, with {exit}");
                self.harness.violate(Promise::NodeSurvives, what, None);
            } else if self.harness.conditions.power[node] == Power::Running {
                self.harness.counts.handles[node] = process.handles();
                self.harness.counts.connections += process.status.connections;
            }
        }
        Ok(())
    }

    fn obey(&mut self, order: Order) -> io::Result<()> {
        let node = match order {
            Order::Start(node) => return self.start(node),
            Order::Kill(node) if self.harness.conditions.power[node] == Power::Off => {
                return self.cut_power(node);
            }
            Order::Kill(node) => return self.kill(node),
            Order::ConditionsChanged => return self.send_conditions(),
            Order::Reset(a, b) => {
                self.direct(b, order);
                a
            }
            Order::Leave(node, _) | Order::Drain(node, _) | Order::Damage(node) => node,
            Order::Submit { group, .. } | Order::Cancel { group, .. } => {
                self.harness.plan.tasks[group].owner.0
            }
        };
        self.direct(node, order);
        Ok(())
    }

    fn direct(&mut self, node: usize, order: Order) {
        self.processes[node].iter_mut().for_each(|it| it.direct(&Direction::Order(order)));
    }

    fn send_conditions(&mut self) -> io::Result<()> {
        let conditions = &self.harness.conditions;
        let direction = Direction::Conditions(conditions.clone());
        for (node, process) in self.processes.iter_mut().enumerate() {
            let Some(process) = process else { continue };
            process.direct(&direction);
            process
                .set_stopped(conditions.power[node] == Power::Off || conditions.is_paused(node))?;
        }
        self.database.iter_mut().try_for_each(|it| it.set_down(conditions.is_store_down()))
    }

    /// It is only stopped, so that its peers are told nothing. But it must not keep a lock.
    fn cut_power(&mut self, node: usize) -> io::Result<()> {
        self.processes[node].iter_mut().try_for_each(|it| it.set_stopped(true))?;
        match self.database.as_ref().is_some_and(|it| it.is_locked()) {
            true => self.kill(node),
            false => Ok(()),
        }
    }

    /// Its last words are heard before anything else is done.
    fn kill(&mut self, node: usize) -> io::Result<()> {
        self.processes[node] = None;
        while self.listen(Duration::ZERO)? {}
        Ok(())
    }

    fn start(&mut self, node: usize) -> io::Result<()> {
        self.kill(node)?;
        let boot = self.lives.len();
        self.lives.push(None);
        (self.setup.node, self.setup.boot) = (node, boot as u64);
        self.setup.peers = self.harness.peers_of(node);
        self.setup.conditions = self.harness.conditions.clone();
        self.processes[node] = Some(Process::start(self.program, &self.setup, &self.outgoing)?);
        let deadline = machine_time() + LONGEST_START;
        while self.lives[boot].is_none() && !self.harness.is_over() {
            if machine_time() > deadline {
                return Err(io::Error::other(format!("n{node} did not start")));
            }
            self.listen(GRAIN)?;
            self.count()?;
        }
        Ok(())
    }

    /// Takes one word, and returns whether any came in time.
    fn listen(&mut self, wait: Duration) -> io::Result<bool> {
        self.incoming.set_nonblocking(wait.is_zero())?;
        self.incoming.set_read_timeout(Some(wait).filter(|it| !it.is_zero()))?;
        use io::ErrorKind::{Interrupted, WouldBlock};
        let len = match self.incoming.recv(&mut self.buffer) {
            Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => return Ok(false),
            received => received?,
        };
        let garbled = || io::Error::other("a node wrote something else than events to its stdout");
        let word = script::take(&mut &self.buffer[..len]).ok_or_else(garbled)?;
        self.hear(word);
        Ok(true)
    }

    fn hear(&mut self, Datagram { node, boot, at, message }: Datagram) {
        let (harness, life) = (&mut self.harness, &mut self.lives[boot as usize]);
        harness.set_time(at.saturating_sub(self.origin));
        match (message, *life) {
            (ChildMessage::Began(member, event), _) => {
                harness.record(node, &member, event);
                *life = harness.history.life_of(member.id());
            }
            (ChildMessage::Event { mut event, races_driver }, Some(life)) => {
                restore_options(&mut event, &harness.plan);
                harness.rules.races_driver = races_driver;
                harness.record_of(life, event);
            }
            (ChildMessage::Observation(observation), _) => harness.observe(observation),
            (ChildMessage::WrongResult(group, problem), _) => harness.judge(group, Err(problem)),
            (ChildMessage::Crash, Some(life)) if harness.history.lives[life].ended.is_none() => {
                harness.crash_host(node);
            }
            (ChildMessage::Broken(problem), _) => {
                harness.violate(Promise::NodeSurvives, format!("n{node} {problem}"), None);
            }
            (ChildMessage::Status(status), Some(life)) => self.note(node, life, status),
            (ChildMessage::Event { .. } | ChildMessage::Crash | ChildMessage::Status(_), _) => {}
        }
    }

    fn note(&mut self, node: usize, life: usize, status: Status) {
        let Harness { counts, history, .. } = &mut self.harness;
        (counts.writes, counts.bytes) =
            (counts.writes + status.writes, counts.bytes + status.bytes);
        let at = history.now;
        let footprint = |(memory, descriptors)| Footprint { at, memory, descriptors };
        history.lives[life].footprints.extend(status.footprint.map(footprint));
        self.processes[node].iter_mut().for_each(|process| process.status = status);
    }
}

/// Puts back the filter and the veto that the plan gave a task, which could not travel.
fn restore_options(event: &mut Event, plan: &FaultPlan) {
    let errand = |task: &[u8]| {
        serde_json::from_slice(task).ok().map(|Errand { group }| Role { group, child: false })
    };
    if let Event::Submitted(task) = event
        && let Submitted { name, payload, options, root: None, .. } = &mut **task
        && let Some(role) =
            errand(payload).or_else(|| Role::of(payload)).filter(|_| *name != Produce::NAME)
    {
        let (spec, options) = (role.spec(plan), Arc::make_mut(options));
        (options.filter, options.mapping) = (spec.filter(), SharedPolicy::mapping(spec.mapping()));
    }
}
