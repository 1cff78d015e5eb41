//! One run of a service's `main`, on a tokio runtime of its own.
//!
//! The simulator cannot see what `main` spawns. But all of that is on this runtime, so a pause is
//! just not running it, and a crash is never running it again.

use super::Host;
use crate::hosted::TICK;
use crate::logs;
use futures_util::future::LocalBoxFuture;
use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};
use tokio::task::LocalSet;

/// The name under which an error or a panic of a service's `main` is reported.
const SERVICE: &str = "the service";

pub(super) struct Process {
    pub host: Host,
    /// Dropped before the runtime.
    local: Option<LocalSet>,
    runtime: Runtime,
    has_returned: Rc<Cell<bool>>,
    /// How long it has been paused.
    behind: Duration,
}

impl Process {
    pub fn start(
        host: Host,
        main: impl FnOnce(Host) -> LocalBoxFuture<'static, Result<(), String>> + 'static,
    ) -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.expect("it needs nothing of the system");
        let (local, has_returned) = (LocalSet::new(), Rc::new(Cell::new(false)));
        let (state, own_host, returned) = (host.state.clone(), host.clone(), has_returned.clone());
        local.spawn_local(host.state.clone().gated(SERVICE, async move {
            logs::claim_runtime(state.node);
            if let Err(error) = main(own_host).await {
                let what = format!("its `main` on n{} returned an error: {error}", state.node);
                state.lock().harness.violate(SERVICE, what, None);
            }
            returned.set(true);
        }));
        Self { host, local: Some(local), runtime, has_returned, behind: Duration::ZERO }
    }

    pub fn has_returned(&self) -> bool {
        self.has_returned.get()
    }

    /// Lets one tick pass, in which it runs unless it is paused.
    pub fn tick(&mut self, is_paused: bool) {
        if is_paused {
            self.behind += TICK;
            return;
        }
        let behind = std::mem::take(&mut self.behind);
        let local = self.local.as_ref().expect("it is there until the process is dropped");
        local.block_on(&self.runtime, async {
            if !behind.is_zero() {
                tokio::time::advance(behind).await;
            }
            tokio::time::sleep(TICK).await;
        });
    }

    /// Sends the shutdown signal. Returns whether it is listened for.
    pub fn signal(&self, left: Duration) -> bool {
        let port = &self.host.port;
        if port.signalled.is_cancelled() {
            return true;
        }
        let is_heard = port.grace.lock().as_mut().map(|grace| *grace = left).is_some();
        port.signalled.cancel();
        is_heard
    }
}

impl Drop for Process {
    /// Destructors may spawn, or read the clock.
    fn drop(&mut self) {
        let _entered = self.runtime.enter();
        self.local = None;
    }
}
