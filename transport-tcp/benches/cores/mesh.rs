//! Cores on one thread that pass their bytes by hand. The first owns tasks, and the others work.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tasklane::policies::{Collocate, Priority, StealHalf};
use tasklane_core::Time;
use tasklane_core::driver::{
    Attempt, Config, ConnEvent, ConnId, Core, Driver, Exit, Kind, Options,
};
use tasklane_core::driver::{Profile, Resolution, RunId, Submission, TaskKey};

const MESSAGE: &[u8] = b"sixteen bytes...";
/// How far the clock moves for each exchange.
const STEP: Duration = Duration::from_micros(100);
static REFLECT: Kind = Kind::new("reflect", 0);

/// What a core has asked for in one turn.
#[derive(Default)]
struct Requests {
    dials: Vec<(ConnId, String)>,
    /// With `None` for a close.
    writes: Vec<(ConnId, Option<Vec<u8>>)>,
    attempts: Vec<Attempt>,
    resolved: usize,
}

impl Driver for Requests {
    fn dial(&mut self, conn: ConnId, address: String) {
        self.dials.push((conn, address));
    }

    fn transmit(&mut self, conn: ConnId, bytes: Vec<u8>) {
        self.writes.push((conn, Some(bytes)));
    }

    fn close(&mut self, conn: ConnId) {
        self.writes.push((conn, None));
    }

    fn start(&mut self, attempt: Attempt) {
        self.attempts.push(attempt);
    }

    fn stop(&mut self, _: RunId) {}

    fn resolve(&mut self, _: TaskKey, outcome: Resolution) {
        assert_eq!(outcome.result.as_deref(), Ok(MESSAGE));
        self.resolved += 1;
    }
}

struct Node {
    core: Core,
    /// The other end of each connection.
    ends: std::collections::BTreeMap<ConnId, (usize, ConnId)>,
    inbox: Vec<(ConnId, Option<Vec<u8>>)>,
}

#[derive(Default)]
pub struct Mesh {
    nodes: Vec<Node>,
    woken: VecDeque<usize>,
    now: Time,
    resolved: usize,
    /// All that has been sent.
    pub bytes: usize,
    /// All that the owner has taken.
    pub owner_time: Duration,
}

impl Mesh {
    pub fn of(nodes: usize) -> Self {
        let mut mesh = Self::default();
        (0..nodes).for_each(|_| mesh.join());
        mesh
    }

    /// Adds a node that knows one address, and goes on until it is linked to all.
    pub fn join(&mut self) {
        let (node, mut profile) = (self.nodes.len(), Profile::default());
        (profile.name, profile.slots) = (node.to_string(), (node > 0).into());
        profile.address = Some(node.to_string());
        let mut config = Config::new(profile, Box::new(Priority::new()), node as u64);
        config.kinds = vec![&REFLECT];
        config.steal = Some(Box::new(StealHalf));
        config.settings.peers = vec!["0".into()];
        let core = Core::new(config, self.now).expect("the settings work");
        let (ends, inbox) = Default::default();
        self.nodes.push(Node { core, ends, inbox });
        self.settle(node);
        assert_eq!(self.nodes[node].core.peers().len(), node);
    }

    fn post(&mut self, (to, conn): (usize, ConnId), bytes: Option<Vec<u8>>) {
        self.woken.extend(self.nodes[to].inbox.is_empty().then_some(to));
        self.nodes[to].inbox.push((conn, bytes));
    }

    /// Gives a node its input, carries out all that it asks for, and runs what it offers.
    fn turn(&mut self, node: usize) {
        let (now, Node { core, inbox, .. }) = (self.now, &mut self.nodes[node]);
        for (conn, bytes) in inbox.drain(..) {
            let event = bytes.as_ref().map_or(ConnEvent::Closed, |it| ConnEvent::Received(it));
            core.on_connection(now, conn, event);
        }
        loop {
            let mut requests = Requests::default();
            let _ = self.nodes[node].core.turn(now, &mut requests);
            let Requests { dials, writes, attempts, resolved } = requests;
            let is_done = dials.is_empty() && attempts.is_empty();
            self.resolved += resolved;
            for (conn, address) in dials {
                self.nodes[node].core.on_connection(now, conn, ConnEvent::Connected);
                let to: usize = address.parse().expect("addresses are numbers");
                let other = self.nodes[to].core.accept(now, node.to_string());
                self.nodes[to].ends.insert(other, (node, conn));
                self.nodes[node].ends.insert(conn, (to, other));
            }
            for (conn, bytes) in writes {
                self.bytes += bytes.as_ref().map_or(0, Vec::len);
                let ends = &mut self.nodes[node].ends;
                let end =
                    if bytes.is_some() { ends.get(&conn).copied() } else { ends.remove(&conn) };
                if let Some(end) = end {
                    self.post(end, bytes);
                }
            }
            for attempt in attempts {
                let exit = Exit::Value(attempt.task().into());
                self.nodes[node].core.finish(now, attempt, exit);
            }
            if is_done {
                return;
            }
        }
    }

    /// Goes on from a turn of `first` until nothing is under way.
    fn settle(&mut self, first: usize) {
        self.woken.push_back(first);
        while let Some(node) = self.woken.pop_front() {
            let start = (node == 0).then(Instant::now);
            self.turn(node);
            self.owner_time += start.map_or(Duration::ZERO, |start| start.elapsed());
        }
    }

    pub fn idle(&mut self, span: Duration) {
        for _ in 0..span.as_millis() / 50 {
            self.now = self.now + Duration::from_millis(50);
            (0..self.nodes.len()).for_each(|node| self.settle(node));
        }
    }

    /// Runs `tasks`, `window` at a time.
    pub fn run(&mut self, tasks: usize, window: usize) {
        let (payload, options) = (MESSAGE.into(), Arc::new(Options::new(Collocate::new())));
        let task = Submission::new(&REFLECT, payload, options);
        self.resolved = 0;
        while self.resolved < tasks {
            let (start, goal) = (Instant::now(), tasks.min(self.resolved + window));
            self.now = self.now + STEP;
            (self.resolved..goal)
                .for_each(|_| _ = self.nodes[0].core.submit(self.now, task.clone()));
            self.owner_time += start.elapsed();
            self.settle(0);
            assert_eq!(self.resolved, goal);
        }
    }
}
