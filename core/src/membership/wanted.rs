//! The addresses at which no linked peer is known to be, in the order in which to dial them.
//!
//! A node that joins wants every address in the cluster, so no step here walks them all.

use crate::effects::Effects;
use crate::ids::NodeId;
use crate::link::Expected;
use crate::time::Time;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// The most learned addresses. Past that, the one that was due to be forgotten first goes at once.
const MAX_WANTED: usize = 4096;
/// First tries may have twice as many dials open.
const MAX_DIALS: usize = 64;
pub(super) const FIRST_BACKOFF: Duration = Duration::from_millis(10);

type Address = Arc<str>;

struct Entry {
    expected: Expected,
    /// When it is forgotten, unless it was configured.
    until: Time,
    due: Time,
    backoff: Duration,
}

#[derive(Default)]
pub(super) struct Wanted {
    configured: BTreeSet<Address>,
    entries: BTreeMap<Address, Entry>,
    by_node: BTreeSet<(NodeId, Address)>,
    /// Those that were not configured, by when they are forgotten.
    by_age: BTreeSet<(Time, Address)>,
    /// Each is in one of these two. Dials to dead addresses hang, and must not keep the fresh
    /// ones waiting, so the backoff leads.
    resting: BTreeSet<(Time, Address)>,
    due: BTreeSet<(Duration, Time, Address)>,
}

impl Wanted {
    pub fn new(fx: &Effects) -> Self {
        let configured = fx.settings.peers.iter().map(|address| address[..].into()).collect();
        let mut this = Self { configured, ..Self::default() };
        fx.settings
            .peers
            .iter()
            .for_each(|address| this.add(address, Expected::default(), fx.now..Time::NEVER, fx));
        this
    }

    pub fn is_configured(&self, address: &str) -> bool {
        self.configured.contains(address)
    }

    pub fn contains(&self, address: &str) -> bool {
        self.entries.contains_key(address)
    }

    pub fn expected_at(&self, address: &str) -> Option<&Expected> {
        self.entries.get(address).map(|entry| &entry.expected)
    }

    pub fn addresses_of(&self, node: NodeId) -> impl Iterator<Item = &str> {
        let from = self.by_node.range((node, Address::default())..);
        from.take_while(move |(of, _)| *of == node).map(|(_, address)| &**address)
    }

    fn insert(&mut self, address: Address, entry: Entry) {
        self.by_node.extend(entry.expected.latest().map(|node| (node, address.clone())));
        self.by_age.extend((!self.is_configured(&address)).then(|| (entry.until, address.clone())));
        self.resting.insert((entry.due, address.clone()));
        self.entries.insert(address, entry);
    }

    fn take(&mut self, address: &str) -> Option<(Address, Entry)> {
        let (address, entry) = self.entries.remove_entry(address)?;
        if let Some(node) = entry.expected.latest() {
            self.by_node.remove(&(node, address.clone()));
        }
        self.by_age.remove(&(entry.until, address.clone()));
        self.resting.remove(&(entry.due, address.clone()));
        self.due.remove(&(entry.backoff, entry.due, address.clone()));
        Some((address, entry))
    }

    fn change(&mut self, address: &str, change: impl FnOnce(&mut Entry)) {
        if let Some((address, mut entry)) = self.take(address) {
            change(&mut entry);
            self.insert(address, entry);
        }
    }

    pub fn remove(&mut self, address: &str) {
        self.take(address);
    }

    /// Has an address dialled `during` this time, or from its start on if it was configured.
    pub fn add(
        &mut self,
        address: &str,
        mut expected: Expected,
        during: Range<Time>,
        fx: &Effects,
    ) {
        if fx.me.address() == Some(address) {
            return;
        }
        self.remove(address);
        expected.anyone = self.is_configured(address);
        let Range { start: due, end: until } = during;
        self.insert(address.into(), Entry { expected, until, due, backoff: FIRST_BACKOFF });
        if self.by_age.len() > MAX_WANTED
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.remove(&oldest);
        }
    }

    pub fn answered(&mut self, address: &str, node: NodeId) {
        self.change(address, |entry| entry.expected.add(node));
    }

    /// Those to dial now, beside the `busy` ones. Each is due again after its backoff.
    pub fn take_due(&mut self, busy: &[&str], fx: &mut Effects) -> Vec<(Address, Expected)> {
        while let Some((_, address)) = self.by_age.first().filter(|it| it.0 <= fx.now).cloned() {
            self.remove(&address);
        }
        while self.resting.first().is_some_and(|(due, _)| *due <= fx.now)
            && let Some((due, address)) = self.resting.pop_first()
        {
            self.due.insert((self.entries[&address].backoff, due, address));
        }
        let idle = self.due.iter().filter(|(.., address)| !busy.contains(&&**address));
        let allowed = (busy.len()..).zip(idle).take_while(|(open, (backoff, ..))| {
            *open < MAX_DIALS * if *backoff == FIRST_BACKOFF { 2 } else { 1 }
        });
        let chosen: Vec<_> = allowed.map(|(_, (.., address))| address.clone()).collect();
        for address in &chosen {
            self.change(address, |entry| {
                entry.due = fx.now + fx.rng.between(entry.backoff / 2, entry.backoff);
                entry.backoff = (entry.backoff * 2).min(fx.settings.failure_timeout / 2);
            });
        }
        chosen.into_iter().map(|it| (it.clone(), self.entries[&it].expected.clone())).collect()
    }

    /// When to call [`take_due`](Self::take_due) again. Those that it had to pass over are looked
    /// at less and less often.
    pub fn next_due(&self, fx: &Effects) -> Time {
        let passed_over = self.due.iter().take(MAX_DIALS / 4);
        let revisits = passed_over.map(|(backoff, due, _)| (*backoff).max(fx.now.since(*due) / 2));
        let next = revisits.map(|wait| fx.now + wait).chain(self.resting.first().map(|it| it.0));
        next.min().map_or(Time::NEVER, |next| next.min(fx.now + fx.settings.failure_timeout / 2))
    }
}
