//! A real machine whose node is recorded, and whose clock and disk follow the conditions.

use super::node::ChildNode;
use super::talk::{ChildMessage, machine_time};
use crate::Who;
use crate::harness::wait_while;
use futures_util::FutureExt;
use std::cell::Cell;
use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use tasklane::Member;
use tasklane::host::{Facts, Host, SpillFile, Symptom, Work};
use tasklane_core::internals::Event;

thread_local! {
    /// The machine's time when the node last read its clock on this thread.
    static READ_AT: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static IS_DRIVER: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct WatchedHost {
    pub real: Arc<dyn Host>,
    pub child_node: Arc<ChildNode>,
}

impl Host for WatchedHost {
    fn drive(&self, mut driver: Work) -> io::Result<()> {
        let child_node = self.child_node.clone();
        self.real.drive(Box::pin(poll_fn(move |cx| {
            IS_DRIVER.set(true);
            child_node.is_in_turn.store(true, SeqCst);
            let polled = driver.as_mut().poll(cx);
            child_node.is_in_turn.store(false, SeqCst);
            polled
        })))
    }

    /// The turn's decisions have all been made by now.
    fn spin(&self, answered: &dyn Fn() -> bool) -> bool {
        self.child_node.is_in_turn.store(false, SeqCst);
        self.real.spin(answered)
    }

    fn spawn(&self, slot: Work) {
        let child = self.child_node.clone();
        let is_wedged = move || child.lock().conditions.is_wedged(child.setup.node);
        self.real.spawn(Box::pin(wait_while(is_wedged).then(|()| slot)));
    }

    fn blocking(&self, code: Box<dyn FnOnce() + Send>) {
        self.real.blocking(code);
    }

    fn spill_file(&self, folder: &Path) -> io::Result<Arc<dyn SpillFile>> {
        let disk = Arc::new(Disk(tempfile::tempfile_in(folder)?, self.child_node.clone()));
        self.child_node.lock().disk = Arc::downgrade(&disk);
        Ok(disk)
    }

    fn now(&self) -> Duration {
        let state = self.child_node.lock();
        READ_AT.set(machine_time());
        state.clock.read(READ_AT.get())
    }

    fn facts(&self) -> Facts {
        let mut facts = self.real.facts();
        facts.machine = Who::Node(self.child_node.setup.node).to_string();
        facts.bug = self.child_node.setup.bug.as_ref().and_then(|name| name.parse().ok());
        facts
    }

    fn is_recording(&self) -> bool {
        true
    }

    fn symptom(&self) -> Option<Symptom> {
        let child = self.child_node.clone();
        let sickness = child.lock().conditions.sickness(child.setup.node)?;
        Some(sickness.symptom(move || child.lock().conditions.is_hanging(child.setup.node)))
    }

    fn promotes(&self) -> bool {
        self.child_node.lock().rng.chance(0.05)
    }

    fn record(&self, member: &Member, event: Event) {
        let on_reading = IS_DRIVER.get() || matches!(event, Event::Pulled(_) | Event::Resumed(_));
        let at = if on_reading { READ_AT.get() } else { machine_time() };
        let races_driver = !IS_DRIVER.get() && self.child_node.is_in_turn.load(SeqCst);
        let message = match event {
            Event::Began { .. } => ChildMessage::Began(member.clone(), event),
            _ => ChildMessage::Event { event, races_driver },
        };
        self.child_node.tell_at(at, message);
    }
}

pub(super) struct Disk(File, Arc<ChildNode>);

impl Disk {
    pub fn damage(&self) -> io::Result<()> {
        self.0.set_len(self.0.metadata()?.len() / 2)
    }
}

impl SpillFile for Disk {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if self.1.lock().conditions.is_disk_full(self.1.setup.node) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.0.write_all_at(bytes, offset)
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(bytes, offset)
    }
}
