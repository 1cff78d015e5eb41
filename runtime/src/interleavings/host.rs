//! A machine whose threads are shuttle's, and a transport that leads nowhere.

use crate::host::{Facts, Host, Work};
use crate::sync::controlled::{switch, time};
use crate::{DialError, Transport};
use shuttle::future::block_on;
use shuttle::rand::{Rng, thread_rng};
use shuttle::thread::{Builder, JoinHandle};
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tasklane_core::internals::TICK;
use tokio::io::DuplexStream;

/// The clock stops drifting here, long before the first heartbeat.
const MAX_DRIFT: Duration = Duration::from_millis(20);

/// Shuttle reports a deadlock, with these names, if any such thread never ends.
pub(super) fn spawn<T: Send + 'static>(
    name: &str,
    code: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    Builder::new().name(name.into()).spawn(code).expect("shuttle always has a thread")
}

struct Threads {
    /// Reading the clock now and then moves it on by a tick, so that timers race with threads too.
    /// In the other schedules it stands still, and no tick can hide a lost wake-up.
    drifts: bool,
}

impl Host for Threads {
    fn drive(&self, driver: Work) -> io::Result<()> {
        spawn("driver", || block_on(driver));
        Ok(())
    }

    fn spawn(&self, slot: Work) {
        spawn("runner", || block_on(slot));
    }

    fn blocking(&self, code: Box<dyn FnOnce() + Send>) {
        spawn("blocking", code);
    }

    fn now(&self) -> Duration {
        if self.drifts && time::now() < MAX_DRIFT && thread_rng().gen_ratio(1, 4) {
            time::advance_to(time::now() + TICK);
            switch();
        }
        time::now()
    }

    fn facts(&self) -> Facts {
        Facts { machine: "shuttle".into(), ..Facts::default() }
    }
}

/// The transport of a node that neither listens nor has peers.
pub(super) struct Alone;

impl Transport for Alone {
    type Stream = DuplexStream;
    type Listener = ();

    fn address(&self) -> Option<String> {
        None
    }

    fn listen(&mut self) -> io::Result<()> {
        unreachable!("it has no address")
    }

    async fn accept((): &mut ()) -> io::Result<(DuplexStream, String)> {
        unreachable!("it has no address")
    }

    async fn dial(&self, _: &str) -> Result<DuplexStream, DialError> {
        unreachable!("it has no peers")
    }

    fn host(&self) -> io::Result<Arc<dyn Host>> {
        Ok(Arc::new(Threads { drifts: thread_rng().gen_ratio(1, 3) }))
    }
}
