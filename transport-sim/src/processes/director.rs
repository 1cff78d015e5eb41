//! Carries out the stage's orders on real processes, and tells it what they say.

use super::footprint;
use super::process::Process;
use super::talk::{Direction, News, Setup, Status, Word, machine_time};
use crate::script::sink::Produce;
use crate::script::{self, Role};
use crate::stage::{Order, Power, Stage};
use crate::{FaultPlan, Footprint, Promise, Run, Simulator};
use std::io;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tasklane::Task;
use tasklane_core::internals::{Event, SharedPolicy};
use tasklane_tcp::Tls;
use tokio::net::TcpSocket;

/// How far a node's clock may be from the engine's idea of it, as word of a drift takes time.
const GRAIN: Duration = Duration::from_millis(20);
const LONGEST_START: Duration = Duration::from_secs(30);
const LARGEST_WORD: usize = 64 << 10;

struct Director<'a> {
    stage: Stage,
    program: &'a Path,
    setup: Setup,
    processes: Vec<Option<Process>>,
    /// By boot.
    lives: Vec<Option<usize>>,
    ear: UnixDatagram,
    mouth: UnixDatagram,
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
    let stage = Stage::new(plan.clone(), count, script::rules(plan.clone(), GRAIN, true), None);
    let ports = (0..count).map(|_| reserve_port()).collect::<io::Result<Vec<_>>>()?;
    let folder = tempfile::tempdir()?;
    let keys = (plan.seed % 2 == 1).then(|| folder.path().join("keys"));
    keys.iter().try_for_each(Tls::generate)?;
    let setup = Setup {
        node: 0,
        boot: 0,
        plan: plan.to_string(),
        peers: Vec::new(),
        addresses: ports.iter().map(TcpSocket::local_addr).collect::<io::Result<_>>()?,
        keys,
        bug: simulator.bug.map(|bug| bug.to_string()),
        weather: stage.weather.clone(),
    };
    let (ear, mouth) = UnixDatagram::pair()?;
    let mut director = Director {
        stage,
        program,
        setup,
        processes: (0..count).map(|_| None).collect(),
        lives: Vec::new(),
        ear,
        mouth,
        buffer: vec![0; LARGEST_WORD],
        origin: machine_time(),
    };
    while !director.stage.is_over() {
        director.step()?;
    }
    // Peers may report a death before the engine sees it, and would be blamed for it.
    let violation = director.stage.violation.take();
    director.count()?;
    let mut stage = director.stage;
    stage.violation = stage.violation.or(violation);
    footprint::review(&mut stage);
    Ok(Run { history: stage.history, violation: stage.violation })
}

impl Director<'_> {
    fn read_clock(&mut self) {
        self.stage.set_time(machine_time() - self.origin);
    }

    fn step(&mut self) -> io::Result<()> {
        self.read_clock();
        let wait = self.stage.next_due().saturating_sub(self.stage.now());
        if self.listen(wait)? && self.stage.next_due() > machine_time() - self.origin {
            return Ok(());
        }
        // A review must not miss what has been said already.
        while self.listen(Duration::ZERO)? {}
        self.count()?;
        let mut orders = Vec::new();
        loop {
            self.read_clock();
            let stats = |node: usize| self.processes[node].as_ref().map(|it| it.status.stats);
            if !self.stage.advance(stats, &mut orders) {
                return Ok(());
            }
            orders.drain(..).try_for_each(|order| self.obey(order))?;
            self.count()?;
        }
    }

    fn count(&mut self) -> io::Result<()> {
        self.stage.counts.connections = 0;
        for (node, process) in self.processes.iter_mut().enumerate() {
            let Some(process) = process else { continue };
            if let Some(exit) = process.exit()? {
                let what = format!("the process of n{node} ended by itself, with {exit}");
                self.stage.violate(Promise::NodeSurvives, what, None);
            } else if self.stage.weather.power[node] == Power::Running {
                self.stage.counts.handles[node] = process.handles();
                self.stage.counts.connections += process.status.connections;
            }
        }
        Ok(())
    }

    fn obey(&mut self, order: Order) -> io::Result<()> {
        let node = match order {
            Order::Start(node) => return self.start(node),
            // Without power it is only stopped, so that its peers are told nothing.
            Order::Kill(node) if self.stage.weather.power[node] == Power::Off => return Ok(()),
            Order::Kill(node) => return self.kill(node),
            Order::Weather => return self.spread_weather(),
            Order::Reset(a, b) => {
                self.direct(b, order);
                a
            }
            Order::Leave(node, _) | Order::Damage(node) => node,
            Order::Submit { group, .. } | Order::Cancel { group, .. } => {
                self.stage.plan.tasks[group].owner.0
            }
        };
        self.direct(node, order);
        Ok(())
    }

    fn direct(&mut self, node: usize, order: Order) {
        self.processes[node].iter_mut().for_each(|it| it.direct(&Direction::Order(order)));
    }

    fn spread_weather(&mut self) -> io::Result<()> {
        let weather = &self.stage.weather;
        let direction = Direction::Weather(weather.clone());
        for (node, process) in self.processes.iter_mut().enumerate() {
            let Some(process) = process else { continue };
            process.direct(&direction);
            process.set_stopped(weather.power[node] == Power::Off || weather.is_paused(node))?;
        }
        Ok(())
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
        self.setup.peers = self.stage.peers_of(node);
        self.setup.weather = self.stage.weather.clone();
        self.processes[node] = Some(Process::start(self.program, &self.setup, &self.mouth)?);
        let deadline = machine_time() + LONGEST_START;
        while self.lives[boot].is_none() && !self.stage.is_over() {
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
        self.ear.set_nonblocking(wait.is_zero())?;
        self.ear.set_read_timeout(Some(wait).filter(|it| !it.is_zero()))?;
        use io::ErrorKind::{Interrupted, WouldBlock};
        let len = match self.ear.recv(&mut self.buffer) {
            Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => return Ok(false),
            received => received?,
        };
        let garbled = || io::Error::other("a node wrote something else than events to its stdout");
        let word = script::take(&mut &self.buffer[..len]).ok_or_else(garbled)?;
        self.hear(word);
        Ok(true)
    }

    fn hear(&mut self, Word { node, boot, at, news }: Word) {
        let (stage, life) = (&mut self.stage, &mut self.lives[boot as usize]);
        stage.set_time(at.saturating_sub(self.origin));
        match (news, *life) {
            (News::Began(member, event), _) => {
                stage.record(node, &member, event);
                *life = stage.history.life_of(member.id());
            }
            (News::Event { mut event, races_driver }, Some(life)) => {
                restore_options(&mut event, &stage.plan);
                stage.rules.races_driver = races_driver;
                stage.record_of(life, event);
            }
            (News::Posting(posting), _) => stage.post(posting),
            (News::WrongResult(group, problem), _) => stage.judge(group, Err(problem)),
            (News::Crash, Some(life)) if stage.history.lives[life].ended.is_none() => {
                stage.crash_host(node);
            }
            (News::Broken(problem), _) => {
                stage.violate(Promise::NodeSurvives, format!("n{node} {problem}"), None);
            }
            (News::Status(status), Some(life)) => self.note(node, life, status),
            (News::Event { .. } | News::Crash | News::Status(_), _) => {}
        }
    }

    fn note(&mut self, node: usize, life: usize, status: Status) {
        let Stage { counts, history, .. } = &mut self.stage;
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
    if let Event::Submitted { name, payload, options, root: None, .. } = event
        && let Some(role) = Role::of(payload).filter(|_| *name != Produce::NAME)
    {
        let (spec, options) = (role.spec(plan), Arc::make_mut(options));
        (options.filter, options.mapping) = (spec.filter(), SharedPolicy::mapping(spec.mapping()));
    }
}
