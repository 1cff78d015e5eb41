//! Submissions that end in several outcomes: broadcasts, and tasks whose keys live on several nodes.
//!
//! The owner splits them. This tells the driver of each new part, and which share each had.

use super::{Controller, Cx, SCATTER, tell_driver};
use crate::census::Census;
use crate::ids::TaskKey;
use crate::io::Output;
use crate::keys::Keys;
use crate::outcome::{Part, Resolution};
use crate::owner::{Happened, Recovery, Share, Spec, Target, TaskEvent};
use std::collections::BTreeMap;

/// The share of each task that has been split.
#[derive(Default)]
pub(crate) struct Scatter(BTreeMap<TaskKey, Part>);

pub(super) fn over_keys(keys: &Keys) -> Box<Spec> {
    Spec::controlled(SCATTER, Target::of_keys(keys.clone()))
}

pub(super) fn over_nodes() -> Box<Spec> {
    let mut spec = Spec::controlled(SCATTER, Target::Every);
    spec.recovery = Recovery::Never;
    spec
}

impl Census for Scatter {
    fn leftover(&self) -> Option<&'static str> {
        self.0.leftover()
    }
}

impl Scatter {
    fn on_split(&mut self, from: TaskKey, parts: Vec<(TaskKey, Share)>, cx: &mut Cx) {
        let earlier = self.0.remove(&from).and_then(|part| part.places);
        let as_submitted = |nth: u32| earlier.as_ref().map_or(nth, |places| places[nth as usize]);
        for (part, share) in parts {
            let (node, places) = match share {
                Share::Node(node) => (Some(node), None),
                Share::Keys(places) => (None, Some(places.into_iter().map(as_submitted).collect())),
            };
            self.0.insert(part, Part { node, places, results: Vec::new() });
            if part != from {
                cx.io.fx.push(Output::Split { from, part });
            }
        }
    }

    pub(super) fn all_tasks(&self, test: impl Fn(TaskKey) -> bool) -> bool {
        self.0.keys().all(|key| test(*key))
    }
}

impl Controller for Scatter {
    fn on_event(&mut self, event: TaskEvent, cx: &mut Cx) {
        match event.what {
            Happened::Split(parts) => self.on_split(event.task, parts, cx),
            Happened::Resolved(result, _) => {
                let part = self.0.remove(&event.task).map(Box::new);
                cx.io.fx.push(Output::Resolved(event.task, Resolution { result, part }));
            }
            _ => tell_driver(event, cx),
        }
    }
}
