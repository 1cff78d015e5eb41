//! Sends an encoded task, job or aggregator to the driver.

use crate::state::mailbox::{Encoded, Origin, Receiver};
use std::sync::Arc;
use tasklane_core::Cause;
use tasklane_core::internals::{Kind, Options, Parent, Payload, Spread, Submission};

/// Who submits, and with which settings.
#[derive(Clone)]
pub(crate) struct Submitter {
    pub origin: Origin,
    pub options: Arc<Options>,
}

impl Submitter {
    /// A submission that lacks only its payload and its branch.
    pub fn template(&self, kind: &'static Kind, spread: Spread) -> Submission {
        let parent = match &self.origin {
            Origin::Outside(_) => None,
            Origin::Within(parent) => Some(Parent {
                run: parent.attempt.run,
                branch: None,
                reruns: parent.reruns.clone(),
            }),
        };
        Submission { kind, payload: Payload::EMPTY, options: self.options.clone(), spread, parent }
    }

    /// Without a `digest`, what a task submits has a new id in each of the task's attempts.
    pub fn send_encoded(
        &self,
        kind: &'static Kind,
        what: Result<(Spread, Payload), Cause>,
        digest: Option<u64>,
    ) -> Receiver {
        let mut receiver = Receiver::new(self.origin.clone());
        match what {
            Ok((spread, payload)) => {
                let template = self.template(kind, spread);
                let branch = digest.and_then(|digest| receiver.name(0, &template, digest));
                receiver.submit(&template, &mut vec![Encoded { index: 0, payload, branch }], None);
            }
            Err(cause) => receiver.refuse(0, cause),
        }
        receiver
    }
}
