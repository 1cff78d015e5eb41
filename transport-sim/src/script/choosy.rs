//! A mapping policy that uses all that policies are told, and panics at what cannot be true.

use std::collections::BTreeMap;
use std::time::Duration;
use tasklane::policies::{
    AttemptOutcome, AttemptView, MappingPolicy, Placement, Reason, Selection,
};
use tasklane::{Member, NodeId, TaskId};

pub(crate) const CHOOSY: &str = "choosy";
/// Owners publish it as they submit. Its thousands are their slots, so a policy can check it.
pub(crate) const FACT: &str = "submitted";
const MAX_PER_NODE: usize = 2;

pub(crate) fn fact(node: &Member, nth: u32) -> f64 {
    (1000 * node.slots()) as f64 + f64::from(nth % 1000)
}

/// Keeps at most two attempts on a node, and has the others wait.
pub(crate) struct Choosy {
    /// How many attempts of one task may be open at a time.
    at_once: usize,
    open: BTreeMap<TaskId, BTreeMap<u32, NodeId>>,
    load: BTreeMap<NodeId, usize>,
}

impl Choosy {
    pub fn new(has_second_attempts: bool) -> Self {
        let (open, load) = Default::default();
        Self { at_once: 1 + usize::from(has_second_attempts), open, load }
    }
}

impl MappingPolicy for Choosy {
    fn name(&self) -> &'static str {
        CHOOSY
    }

    fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
        for node in cx.candidates() {
            let slots = cx.fact(node, FACT).map(|value| value as usize / 1000);
            assert!(slots.is_none_or(|it| it == node.slots()), "{node} has another node's fact");
        }
        let load = |node: &&Member| self.load.get(&node.id()).copied().unwrap_or(0);
        let choices = match cx.reason() == Reason::Steal || !cx.task().keys().is_empty() {
            true => std::slice::from_ref(cx.suggested()),
            false => cx.candidates(),
        };
        let chosen = choices.iter().min_by_key(load).filter(|node| load(node) < MAX_PER_NODE);
        chosen.map_or(Selection::wait(Duration::from_millis(50)), Selection::on)
    }

    fn on_placed(&mut self, attempt: AttemptView<'_>) {
        let (open, node) = (self.open.entry(attempt.task().id()).or_default(), attempt.node().id());
        assert!(open.len() < self.at_once, "it was never told the end of an earlier attempt");
        assert!(open.insert(attempt.id().number(), node).is_none(), "an attempt was placed twice");
        *self.load.entry(node).or_default() += 1;
    }

    fn on_ended(&mut self, attempt: AttemptView<'_>, _: AttemptOutcome<'_>) {
        let (task, node) = (attempt.task().id(), attempt.node().id());
        let placed = self.open.get_mut(&task).and_then(|open| open.remove(&attempt.id().number()));
        assert!(placed == Some(node), "an attempt has ended where it was not placed");
        assert!(attempt.run_time() <= Some(attempt.duration()), "it ran before it was sent");
        if self.open[&task].is_empty() {
            self.open.remove(&task);
        }
        *self.load.entry(node).or_default() -= 1;
    }
}
