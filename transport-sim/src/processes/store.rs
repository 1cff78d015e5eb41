//! A real database under a plan's faults.

use super::node::ChildNode;
use crate::harness::{Course, Probe};
use futures_util::future::BoxFuture;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tasklane_core::store::{Answers, Calendar, Op, Store, StoreError};
use tokio::sync::OnceCell;

/// Opens the store at an address.
pub type OpenStore = fn(String) -> BoxFuture<'static, Result<Arc<dyn Store>, StoreError>>;

/// Makes an empty database for one run, given a folder for its files.
pub type MakeDatabase = fn(&Path) -> io::Result<Box<dyn Database>>;

/// One run's database.
pub trait Database {
    /// What an [`OpenStore`] takes.
    fn address(&self) -> String;

    /// Crashes its server or starts that again, if it has one.
    ///
    /// # Errors
    /// If it does not start.
    fn set_down(&mut self, is_down: bool) -> io::Result<()>;

    /// Whether some process keeps all others from writing, for longer than a commit takes.
    fn is_locked(&self) -> bool;
}

/// The director's own way into the store.
pub(super) fn probe(open: OpenStore, address: String) -> io::Result<Probe> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let store = runtime.block_on(open(address)).map_err(io::Error::other)?;
    Ok(Box::new(move |op| runtime.block_on(store.apply([op].into()))))
}

/// It is opened at its first call, since a node may start while its database is down.
pub(super) struct FaultyStore {
    pub child_node: Arc<ChildNode>,
    pub open: OpenStore,
    pub store: Arc<OnceCell<Arc<dyn Store>>>,
}

impl Store for FaultyStore {
    fn apply(&self, ops: Arc<[Op]>) -> BoxFuture<'static, Answers> {
        let (setup, state) = (&self.child_node.setup, &mut *self.child_node.lock());
        let Course { commits, ends, error } =
            state.conditions.course(setup.node, Duration::ZERO, &mut state.rng);
        let (store, open, address) =
            (self.store.clone(), self.open, setup.store.clone().unwrap_or_default());
        Box::pin(async move {
            let mut answers = Ok(Vec::new());
            if let Some(after) = commits {
                tokio::time::sleep(after).await;
                answers = store.get_or_try_init(|| open(address)).await?.apply(ops).await;
            }
            match ends {
                Some(_) => error.map_or(answers, Err),
                None => std::future::pending().await,
            }
        })
    }

    fn calendar(&self) -> Calendar {
        tasklane_store::next_instant
    }
}
