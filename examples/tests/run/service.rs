//! The `service` example, with a load balancer's part played by the test.

use crate::support::{Running, example, stderr};
use parking_lot::{Condvar, Mutex};
use rustix::process::Signal;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Lines};
use std::process::{ChildStdout, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

/// More than three replicas have slots on a small machine, so that tasks are queued at a drain.
const CLIENTS: usize = 12;

fn get(http: &str, path: &str) -> Result<(u16, String), ureq::Error> {
    let config = ureq::get(format!("http://{http}{path}")).config();
    let config = config.proxy(None).http_status_as_error(false);
    let mut response = config.timeout_global(Some(Duration::from_secs(60))).build().call()?;
    Ok((response.status().as_u16(), response.body_mut().read_to_string()?))
}

struct Replica {
    process: Running,
    lines: Lines<BufReader<ChildStdout>>,
    http: String,
    node: String,
}

impl Replica {
    fn start(peers: &[Self]) -> Self {
        Self::start_with(peers.iter().flat_map(|peer| ["--peer", &peer.node]))
    }

    fn start_with<'a>(args: impl IntoIterator<Item = &'a str>) -> Self {
        let mut command = example("service");
        command.args(args);
        let mut process = Running(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let line = lines.next().expect("the replica starts").unwrap();
        let ["http", http, "node", node] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("no addresses in {line:?}");
        };
        Self { process, lines, http: http.into(), node: node.into() }
    }

    /// Returns the replica's last words.
    fn terminate(mut self) -> String {
        self.process.signal(Signal::TERM);
        assert!(self.process.0.wait().unwrap().success());
        self.lines.next().expect("the replica reports").unwrap()
    }
}

#[derive(Default)]
struct Traffic {
    /// The replicas that get requests, by HTTP address, with their nodes' names.
    rotation: Vec<(String, String)>,
    sent: usize,
    /// For each node, the answers that it computed for another's requests.
    helped: BTreeMap<String, usize>,
    failures: Vec<String>,
}

#[derive(Default)]
struct Balancer {
    traffic: Mutex<Traffic>,
    answered: Condvar,
}

impl Balancer {
    /// Sends one request after another, until the rotation is empty.
    fn send_requests(&self) {
        let mut traffic = self.traffic.lock();
        while !traffic.rotation.is_empty() {
            traffic.sent += 1;
            let target = traffic.rotation[traffic.sent % traffic.rotation.len()].clone();
            drop(traffic);
            let answer = get(&target.0, "/primes/10000");
            traffic = self.traffic.lock();
            match answer {
                Ok((200, ref body)) if let Some(node) = body.strip_prefix("1229 counted by ") => {
                    let count = traffic.helped.entry(node.trim().into()).or_default();
                    *count += usize::from(node.trim() != target.1);
                }
                // It closed its port before it saw the request. Its last words cover those it saw.
                Err(_) if !traffic.rotation.contains(&target) => {}
                failure => traffic.failures.push(format!("{target:?}: {failure:?}")),
            }
            self.answered.notify_all();
        }
    }

    fn route_to(&self, replicas: &[Replica]) {
        let entry = |replica: &Replica| (replica.http.clone(), replica.node.clone());
        self.traffic.lock().rotation = replicas.iter().map(entry).collect();
    }

    /// Waits until each of `replicas` has done more work for the others.
    fn see_cooperation(&self, replicas: &[Replica]) {
        let mut traffic = self.traffic.lock();
        traffic.helped.clear();
        let waiting = |traffic: &mut Traffic| {
            let is_idle = |it: &Replica| traffic.helped.get(&it.node).is_none_or(|n| *n < 20);
            traffic.failures.is_empty() && replicas.iter().any(is_idle)
        };
        let wait = self.answered.wait_while_for(&mut traffic, waiting, Duration::from_secs(60));
        assert_eq!(traffic.failures, [""; 0]);
        assert!(!wait.timed_out(), "work is not shared: {:?}", traffic.helped);
    }
}

#[test]
fn a_rolling_restart_under_load_fails_no_task() {
    let mut replicas = Vec::new();
    (0..3).for_each(|_| replicas.push(Replica::start(&replicas)));
    let balancer = Arc::new(Balancer::default());
    balancer.route_to(&replicas);
    let clients = [(); CLIENTS].map(|()| {
        let balancer = balancer.clone();
        thread::spawn(move || balancer.send_requests())
    });

    for _ in 0..3 {
        balancer.see_cooperation(&replicas);
        let oldest = replicas.remove(0);
        balancer.route_to(&replicas);
        let last_words = oldest.terminate();
        assert!(last_words.contains(", failed 0,"), "{last_words}");
        replicas.push(Replica::start(&replicas));
        balancer.route_to(&replicas);
    }
    balancer.see_cooperation(&replicas);

    balancer.route_to(&[]);
    clients.into_iter().for_each(|client| client.join().unwrap());
    assert_eq!(balancer.traffic.lock().failures, [""; 0]);
    for last_words in replicas.into_iter().map(Replica::terminate) {
        assert!(last_words.contains(", failed 0,"), "{last_words}");
    }
}

#[test]
fn a_lone_replica_serves_and_refuses_bad_requests() {
    let replica = Replica::start(&[]);
    let get = |path| get(&replica.http, path).unwrap();
    assert_eq!(get("/members"), (200, format!("{}\n", replica.node)));
    assert_eq!(get("/primes/100"), (200, format!("25 counted by {}\n", replica.node)));
    assert_eq!(get("/primes/many").0, 400);
    assert_eq!(get("/primes/10000001"), (400, "10000001 is above the limit of 10000000\n".into()));
    assert_eq!(replica.terminate(), "drained: submitted 1, failed 0, ran 1");
}

#[test]
fn a_replica_is_ready_once_it_has_linked_and_stays_so() {
    let replica = Replica::start_with(["--ready-with", "2"]);
    let status = || get(&replica.http, "/ready").unwrap().0;
    assert_eq!(status(), 503);
    let other = Replica::start(std::slice::from_ref(&replica));
    let deadline = Instant::now() + Duration::from_secs(60);
    while status() != 200 {
        assert!(Instant::now() < deadline, "it never became ready");
    }
    other.terminate();
    assert_eq!(status(), 200);
}

#[test]
fn an_address_in_use_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for option in ["--http", "--node"] {
        let output = example("service").args([option, &address]).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(stderr(&output).contains(&format!("cannot listen on {address}")), "{option}");
    }
}

#[test]
fn metrics_count_the_requests() {
    let replica = Replica::start(&[]);
    (0..3).for_each(|_| assert_eq!(get(&replica.http, "/primes/10").unwrap().0, 200));
    let (_, metrics) = get(&replica.http, "/metrics").unwrap();
    for (name, value) in [("succeeded_total", 3), ("task_seconds_count", 3), ("members", 1)] {
        let line = format!("tasklane_{name}{{node=\"{}\"}} {value}\n", replica.node);
        assert!(metrics.contains(&line), "{line} is not in\n{metrics}");
    }
}
