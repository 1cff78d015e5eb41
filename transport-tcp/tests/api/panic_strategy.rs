//! A program that cannot catch panics is told so when it starts a node.

use crate::log;
use crate::support::*;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tasklane::host::{Facts, Host, Work};
use tasklane::{DialError, Node, Transport};
use tasklane_tcp::Tcp;

/// This machine, as a program built with `panic = "abort"` finds it. Cargo builds no test that way.
struct Aborting(Arc<dyn Host>);

impl Host for Aborting {
    fn drive(&self, driver: Work) -> io::Result<()> {
        self.0.drive(driver)
    }

    fn spawn(&self, slot: Work) {
        self.0.spawn(slot);
    }

    fn blocking(&self, code: Box<dyn FnOnce() + Send>) {
        self.0.blocking(code);
    }

    fn now(&self) -> Duration {
        self.0.now()
    }

    fn facts(&self) -> Facts {
        let mut facts = self.0.facts();
        facts.aborts_on_panic = true;
        facts
    }
}

impl Transport for Aborting {
    type Stream = tokio::io::Empty;
    type Listener = ();

    fn address(&self) -> Option<String> {
        None
    }

    fn listen(&mut self) -> io::Result<()> {
        unreachable!("it has no address")
    }

    async fn accept((): &mut ()) -> io::Result<(Self::Stream, String)> {
        unreachable!("it has no address")
    }

    async fn dial(&self, _: &str) -> Result<Self::Stream, DialError> {
        unreachable!("it has no peers")
    }

    fn host(&self) -> io::Result<Arc<dyn Host>> {
        Ok(Arc::new(Self(self.0.clone())))
    }
}

#[tokio::test]
async fn a_node_warns_at_its_start_only_if_a_panic_would_abort() {
    log::capture();
    let aborting = Aborting(Tcp::dial_only().host().unwrap());
    Node::builder().name("aborts").start(aborting).soon().await.unwrap();
    Node::builder().name("unwinds").start(Tcp::dial_only()).soon().await.unwrap();
    let warnings = ["aborts", "unwinds"].map(|name| log::warnings(name, "panic = \"abort\"").len());
    assert_eq!(warnings, [1, 0]);
}
