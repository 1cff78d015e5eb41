//! The engine's hold on one node's process.

use super::NODE_FLAG;
use super::talk::{Direction, Setup, Status};
use crate::script::encode;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use tasklane_core::internals::Payload;

/// Dropping it kills the process and waits for its end.
pub(super) struct Process {
    child: Child,
    /// To a thread, since a stopped process reads nothing. The plan bounds what waits here.
    directions: mpsc::Sender<Payload>,
    directed: usize,
    is_stopped: bool,
    pub status: Status,
}

impl Process {
    pub fn start(program: &Path, setup: &Setup, outgoing: &UnixDatagram) -> io::Result<Self> {
        let (directions, waiting) = mpsc::channel::<Payload>();
        let mut command = Command::new(program);
        command.arg(NODE_FLAG).stdin(Stdio::piped()).stdout(OwnedFd::from(outgoing.try_clone()?));
        let mut child = command.spawn()?;
        let mut stdin = child.stdin.take().expect("it is piped");
        let _ = directions.send(encode(setup));
        let status = Status::default();
        let process = Self { child, directions, directed: 0, is_stopped: false, status };
        let write = move || waiting.iter().try_for_each(|bytes| stdin.write_all(&bytes));
        std::thread::Builder::new().spawn(write)?;
        Ok(process)
    }

    pub fn direct(&mut self, direction: &Direction) {
        self.directed += 1;
        // That it has died is found out elsewhere.
        let _ = self.directions.send(encode(direction));
    }

    /// Those without an outcome, and any that it may have made since it last said.
    pub fn handles(&self) -> usize {
        self.status.handles + self.directed - self.status.obeyed
    }

    /// Returns once a stop has taken effect.
    pub fn set_stopped(&mut self, stopped: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.is_stopped, stopped) != stopped {
            let signal = if stopped { Signal::STOP } else { Signal::CONT };
            let pid = Pid::from_child(&self.child);
            kill_process(pid, signal)?;
            if stopped {
                let either = WaitIdOptions::STOPPED | WaitIdOptions::EXITED;
                waitid(WaitId::Pid(pid), either | WaitIdOptions::NOWAIT)?;
            }
        }
        Ok(())
    }

    pub fn exit(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
