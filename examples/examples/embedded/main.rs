//! A node made of `tasklane-core`, `std::net` and threads, with no async runtime.
//!
//! It joins two ordinary nodes, owns 60 tasks and runs some of them itself. One of the ordinary nodes
//! is killed in the middle of a task, which then fails over.
//!
//! ```text
//! cargo run --example embedded
//! ```

mod net;
mod ordinary;

use net::{Message, Sockets};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant, SystemTime};
use tasklane_core::Time;
use tasklane_core::driver::{self, Attempt, Config, ConnId, Core, Driver, Kind, Options, Profile};
use tasklane_core::driver::{NextTurn, Resolution, RunId, SharedPolicy, Submission, TaskKey};
use tasklane_policies::{LeastLoaded, Priority, Remap, StealHalf};

const TASKS: u64 = 60;
static SQUARE: Kind = Kind::new("square", 0);

/// Its result is the square, and the name of the node that worked it out.
#[derive(Serialize, Deserialize)]
struct Square(u64);

impl Square {
    fn work(self, node: &str) -> (u64, String) {
        std::thread::sleep(Duration::from_millis(10));
        (self.0 * self.0, node.into())
    }
}

struct Threads {
    sockets: Sockets,
    outcomes: Vec<Resolution>,
}

impl Driver for Threads {
    fn dial(&mut self, conn: ConnId, address: String) {
        self.sockets.dial(conn, address);
    }

    fn transmit(&mut self, conn: ConnId, bytes: Vec<u8>) {
        self.sockets.transmit(conn, bytes);
    }

    fn close(&mut self, conn: ConnId) {
        self.sockets.close(conn);
    }

    fn start(&mut self, attempt: Attempt) {
        let messages = self.sockets.messages.clone();
        std::thread::spawn(move || {
            let task = driver::decode::<Square>(attempt.task());
            let result = task.and_then(|task| driver::encode(&task.work("embedded")));
            // The loop has ended if nobody listens.
            let _ = messages.send(Message::Finished(attempt, result.into()));
        });
    }

    /// These tasks are short, so they may as well end.
    fn stop(&mut self, _: RunId) {}

    fn resolve(&mut self, _: TaskKey, outcome: Resolution) {
        self.outcomes.push(outcome);
    }

    fn warn(&mut self, problem: String) {
        eprintln!("{problem}");
    }
}

fn main() -> anyhow::Result<()> {
    ordinary::serve_if_asked()?;
    let cluster = ordinary::Cluster::start()?;

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut profile = Profile::new("embedded", 1);
    profile.address = Some(listener.local_addr()?.to_string());
    let seed = RandomState::new().hash_one(std::process::id());
    let mut config = Config::new(profile, Box::new(Priority::new()), seed);
    config.born = SystemTime::UNIX_EPOCH.elapsed()?;
    config.kinds.push(&SQUARE);
    config.steal = Some(Box::new(StealHalf));
    config.settings.peers.push(cluster.address.clone());
    let mut options = Options::new(LeastLoaded);
    options.failover = Some(SharedPolicy::failover(Remap::times(3)));
    let options = Arc::new(options);

    let origin = Instant::now();
    let now = || Time::ZERO + origin.elapsed();
    let mut core = Core::new(config, now())?;
    // The bound holds back the readers of sockets while this loop is busy.
    let (messages, inbox) = sync_channel(256);
    let mut threads = Threads { sockets: Sockets::new(listener, messages), outcomes: Vec::new() };
    let (mut has_submitted, mut is_leaving) = (false, false);
    while let NextTurn::Until(deadline) = core.turn(now(), &mut threads) {
        if !has_submitted && core.has_joined() {
            has_submitted = true;
            for number in 1..=TASKS {
                let task = driver::encode(&Square(number))?;
                core.submit(now(), Submission::new(&SQUARE, task, options.clone()));
            }
        } else if !is_leaving && threads.outcomes.len() as u64 == TASKS {
            is_leaving = true;
            core.leave(now(), Duration::from_secs(5));
        } else {
            match inbox.recv_timeout(deadline.since(now())) {
                Ok(Message::Finished(attempt, exit)) => core.finish(now(), attempt, exit),
                Ok(Message::Socket(event)) => threads.sockets.tell(&mut core, now(), event),
                Err(_) => {}
            }
        }
    }

    let (mut sum, mut by_node) = (0, BTreeMap::<_, u64>::new());
    for outcome in threads.outcomes {
        let value = outcome.result.map_err(|failed| failed.cause)?;
        let (square, node): (u64, String) = driver::decode(&value)?;
        sum += square;
        *by_node.entry(node).or_default() += 1;
    }
    println!("sum: {sum}");
    println!("failed over: {}", core.stats().failed_over);
    by_node.iter().for_each(|(node, count)| println!("{node}: {count}"));
    Ok(())
}
