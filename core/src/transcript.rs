//! What it takes to carry an [`Event`](crate::event::Event) to a checker in another process of the same
//! build. This is no stored format.

use crate::member::{Introduction, Member};
use crate::payload::Payload;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// Each distinct name is kept for good. They all come from the program's own text.
pub(crate) fn name<'de, D: Deserializer<'de>>(from: D) -> Result<&'static str, D::Error> {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let name = String::deserialize(from)?;
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let name = names.get(&*name).copied().unwrap_or_else(|| name.leak());
    names.insert(name);
    Ok(name)
}

pub(crate) fn maybe_name<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<&'static str>, D::Error> {
    Option::<String>::deserialize(from)?.map(|it| name(it.into_deserializer())).transpose()
}

impl Serialize for Member {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.introduction().serialize(to)
    }
}

impl<'de> Deserialize<'de> for Member {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Introduction::deserialize(from).map(Self::new)
    }
}

/// A long payload arrives as its beginning, a hash and zeros, which is enough to weigh it and to
/// compare it with another.
impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let start = match self.split_at_checked(64).filter(|(_, rest)| rest.len() >= 8) {
            Some((head, rest)) => [head, &crate::rng::stable_hash(rest).to_le_bytes()].concat(),
            None => self.to_vec(),
        };
        (start, self.len()).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (mut bytes, len) = <(Vec<u8>, usize)>::deserialize(from)?;
        bytes.resize(len, 0);
        Ok(bytes.into())
    }
}

/// Filters and policies are code. They arrive as ones that allow everything and grant nothing.
pub(crate) mod options {
    use super::*;
    use crate::policy::Verdict;
    use crate::policy::{
        FailoverPolicy, Failure, MappingPolicy, Placement, Selection, SharedPolicy,
    };
    use crate::task::Options;
    use std::sync::Arc;

    struct Unknown;

    impl MappingPolicy for Unknown {
        fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
            cx.candidates().first().into()
        }
    }

    impl FailoverPolicy for Unknown {
        fn on_failure(&mut self, _: &mut Failure<'_>) -> Verdict {
            Verdict::give_up()
        }
    }

    pub fn serialize<S: Serializer>(it: &Options, to: S) -> Result<S::Ok, S::Error> {
        let fails_over = it.failover.is_some();
        (
            it.priority,
            it.timeout,
            it.attempt_timeout,
            it.stealable,
            it.tenant,
            fails_over,
            it.terms(),
        )
            .serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<Options>, D::Error> {
        let mut it = Options::new(Unknown);
        let (fails_over, terms): (bool, crate::terms::Terms);
        (it.priority, it.timeout, it.attempt_timeout, it.stealable, it.tenant, fails_over, terms) =
            Deserialize::deserialize(from)?;
        it.failover = fails_over.then(|| SharedPolicy::failover(Unknown));
        it.terms = Some(Arc::new(terms));
        Ok(Arc::new(it))
    }
}
