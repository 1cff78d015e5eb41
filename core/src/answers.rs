//! What users' code has just said about nodes, for tasks whose filter has a predicate.
//!
//! The core asks at several steps of a placement or a steal, and would go back and forth for ever
//! between two that disagreed. So an answer stands until the next input, or until an attempt is sent.

use crate::filter::Scope;
use crate::ids::NodeId;
use crate::member::Member;
use crate::outcome::Cause;
use crate::policy::guarded;
use crate::task::Options;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Who is asked, by identity.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Asked {
    Filter((Scope, usize)),
    Mapping(usize),
}

/// Answers are kept with the options that hold their source, so nothing else takes its identity.
#[derive(Default)]
pub(crate) struct Answers(BTreeMap<Asked, (Arc<Options>, BTreeMap<NodeId, bool>)>);

impl Answers {
    /// Whether the filter admits `node` for a task of `owner`.
    pub fn admits(
        &mut self,
        options: &Arc<Options>,
        owner: &Member,
        node: &Member,
    ) -> Result<bool, Cause> {
        self.recall(Asked::Filter(options.filter.identity()), options, node, || {
            guarded(|| options.filter.admits(owner, node))
                .map_err(|problem| Cause::Policy { policy: "in the filter".into(), problem })
        })
    }

    /// Whether the mapping policy allows `node`.
    pub fn allows(&mut self, options: &Arc<Options>, node: &Member) -> Result<bool, Cause> {
        self.recall(Asked::Mapping(options.mapping.identity()), options, node, || {
            options.mapping.ask(|policy| policy.allows(node))
        })
    }

    fn recall(
        &mut self,
        asked: Asked,
        options: &Arc<Options>,
        node: &Member,
        ask: impl FnOnce() -> Result<bool, Cause>,
    ) -> Result<bool, Cause> {
        // Without a predicate, a route's candidates are worked out only once for each view.
        if !options.filter.is_volatile() {
            return ask();
        }
        let (_, given) = self.0.entry(asked).or_insert_with(|| (options.clone(), BTreeMap::new()));
        if let Some(answer) = given.get(&node.id()) {
            return Ok(*answer);
        }
        let answer = ask()?;
        given.insert(node.id(), answer);
        Ok(answer)
    }

    #[inline]
    pub fn forget(&mut self) {
        if !self.0.is_empty() {
            self.0.clear();
        }
    }
}

#[test]
fn a_wavering_predicate_is_held_to_its_answer_until_that_is_forgotten() {
    use std::sync::atomic::{AtomicBool, Ordering};
    struct Anywhere;
    impl crate::policy::MappingPolicy for Anywhere {}

    let (mut options, answer) = (Options::new(Anywhere), AtomicBool::new(true));
    options.filter = Scope::All.and(move |_| answer.fetch_not(Ordering::Relaxed));
    let (options, node) = (Arc::new(options), Member::unlinked(Default::default()));
    let mut answers = Answers::default();
    assert_eq!([(); 2].map(|()| answers.admits(&options, &node, &node)), [Ok(true), Ok(true)]);
    answers.forget();
    assert_eq!(answers.admits(&options, &node, &node), Ok(false));
}
