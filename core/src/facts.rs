//! Numbers that a node publishes about itself while it runs, for other nodes' mapping policies.

use crate::effects::Effects;
use crate::ids::LinkId;
use crate::link::Links;
use crate::time::Time;
use crate::wire::{Message, Violation};
use std::collections::{BTreeMap, BTreeSet};

const MAX_FACTS: usize = 32;
const MAX_NAME: usize = 64;

/// A node's live facts, such as its free memory: up to 32 numbers, each with a name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts(BTreeMap<String, f64>);

/// Why a fact cannot be published.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FactError {
    /// Its name is empty, or longer than 64 bytes.
    #[error("a fact's name must have 1 to {MAX_NAME} bytes, and this one has {0}")]
    BadName(usize),
    /// Its value is NaN or infinite, which policies could not compare.
    #[error("the fact {0:?} is not a finite number")]
    NotFinite(String),
    /// The node has 32 others.
    #[error("there is no room for the fact {0:?}: a node has at most {MAX_FACTS}")]
    TooMany(String),
}

impl Facts {
    /// Adds a fact, or replaces its value.
    ///
    /// # Errors
    /// If the name or the value is unfit, or there are too many. Nothing has changed then.
    pub fn set(&mut self, name: &str, value: f64) -> Result<(), FactError> {
        if !(1..=MAX_NAME).contains(&name.len()) {
            return Err(FactError::BadName(name.len()));
        } else if !value.is_finite() {
            return Err(FactError::NotFinite(name.into()));
        } else if self.0.len() == MAX_FACTS && !self.0.contains_key(name) {
            return Err(FactError::TooMany(name.into()));
        }
        self.0.insert(name.into(), value);
        Ok(())
    }

    /// The value of one.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.0.get(name).copied()
    }

    fn message(&self) -> Message {
        Message::Facts(self.0.iter().map(|(name, value)| (name.clone(), value.to_bits())).collect())
    }

    pub(crate) fn from_message(facts: Vec<(String, u64)>) -> Result<Self, Violation> {
        let mut all = Self::default();
        let set = facts.iter().try_for_each(|(name, bits)| all.set(name, f64::from_bits(*bits)));
        set.map(|()| all).map_err(|_| "facts that no node could have published")
    }
}

/// Tells every linked node, this one included, of changes: at once, but at most once a heartbeat.
#[derive(Default)]
pub(crate) struct Publisher {
    latest: Facts,
    told: Facts,
    links: BTreeSet<LinkId>,
    quiet_until: Time,
    has_changed: bool,
}

impl Publisher {
    pub fn publish(&mut self, facts: Facts, links: &mut Links, fx: &Effects) {
        self.has_changed = facts != self.told;
        self.latest = facts;
        self.tick(links, fx);
    }

    pub fn up(&mut self, link: LinkId, links: &mut Links) {
        self.links.insert(link);
        if self.told != Facts::default() {
            links.tell(link, self.told.message());
        }
    }

    pub fn down(&mut self, link: LinkId) {
        self.links.remove(&link);
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        if self.has_changed { self.quiet_until } else { Time::NEVER }
    }

    pub fn tick(&mut self, links: &mut Links, fx: &Effects) {
        if self.next_deadline() <= fx.now {
            self.has_changed = false;
            self.quiet_until = fx.now + fx.settings.heartbeat();
            self.told = self.latest.clone();
            self.links.iter().for_each(|link| links.tell(*link, self.told.message()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_fact_changes_nothing() {
        let mut facts = Facts::default();
        (0..32).for_each(|nth| facts.set(&nth.to_string(), 1.0).unwrap());
        let before = facts.clone();
        assert_eq!(facts.set("more", 1.0), Err(FactError::TooMany("more".into())));
        assert_eq!(facts.set("0", f64::NAN), Err(FactError::NotFinite("0".into())));
        assert_eq!(facts.set(&"n".repeat(65), 1.0), Err(FactError::BadName(65)));
        assert_eq!(facts, before);
        facts.set("0", 2.0).unwrap();
        assert_eq!(facts.get("0"), Some(2.0));
    }

    #[test]
    fn a_flood_of_changes_is_told_once_a_heartbeat_and_ends_with_the_last() {
        let (mut publisher, mut links) = (Publisher::default(), Links::default());
        let mut fx = Effects::for_test();
        publisher.up(LinkId::LOCAL, &mut links);
        let mut facts = Facts::default();
        for value in 0..100 {
            facts.set("free", value.into()).unwrap();
            publisher.publish(facts.clone(), &mut links, &fx);
        }
        fx.now = publisher.next_deadline();
        assert_eq!(fx.now, Time::ZERO + fx.settings.heartbeat());
        publisher.tick(&mut links, &fx);
        assert_eq!(std::iter::from_fn(|| links.pop_event()).count(), 2);
        assert_eq!(
            (publisher.told.get("free"), publisher.next_deadline()),
            (Some(99.0), Time::NEVER)
        );
    }
}
