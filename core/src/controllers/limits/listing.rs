//! Which of an owner's tasks hold and wait for each limit, as an operator is told.

use super::Limits;
use crate::ids::{NodeId, TaskId};
use crate::operator::LimitUse;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// How many keys are looked at, how many of those are listed, and how many tasks are named for each.
const MAX_COUNTED: usize = 10_000;
const MAX_LISTED: usize = 100;
const MAX_NAMED: usize = 5;

impl Limits {
    pub fn list(&self, me: NodeId) -> Vec<LimitUse> {
        let mut pools = BTreeMap::new();
        for (_, permits) in &self.passes {
            let is_waiting = self.wanted.contains_key(&permits.place.task);
            let caps =
                permits.terms.caps().iter().take(permits.held.len() + usize::from(is_waiting));
            for (place, cap) in caps.enumerate() {
                if pools.len() >= MAX_COUNTED && !pools.contains_key(&cap.pool) {
                    continue;
                }
                let new =
                    || LimitUse { key: cap.key.clone(), period: cap.period, ..LimitUse::default() };
                let used = pools.entry(cap.pool).or_insert_with(new);
                used.size = used.size.max(cap.size);
                let (count, named) =
                    if place < permits.held.len() { &mut used.holders } else { &mut used.waiters };
                *count += 1;
                named.extend(
                    (named.len() < MAX_NAMED).then(|| TaskId::new(me, permits.place.task.serial)),
                );
            }
        }
        let mut all: Vec<_> = pools.into_values().collect();
        all.sort_by_key(|it| Reverse((it.waiters.0, it.holders.0)));
        all.truncate(MAX_LISTED);
        all
    }
}
