//! Sends an encoded task, job or aggregator to the driver.

use super::Task;
use crate::codec::encoding::encode_into;
use crate::state::mailbox::{Encoded, Origin, Receiver};
use crate::state::references::Links;
use std::sync::Arc;
use tasklane_core::Cause;
use tasklane_core::internals::{Description, Kind, Options, Parent, Payload, Spread, Submission};

/// Who submits, and with which settings.
#[derive(Clone)]
pub(crate) struct Submitter {
    pub origin: Origin,
    pub options: Arc<Options>,
    /// One of its settings cannot work.
    pub refusal: Option<Arc<Cause>>,
}

/// An encoded task, job or sink.
pub(crate) struct Described {
    pub spread: Spread,
    pub payload: Payload,
    pub links: Option<Box<Links>>,
    pub description: Option<Description>,
}

/// A task's payload, its inputs and its line for operators.
type EncodedTask = (Payload, Option<Box<Links>>, Option<Description>);

impl Described {
    pub fn new(spread: Spread, (payload, links, description): EncodedTask) -> Self {
        Self { spread, payload, links, description }
    }
}

impl Origin {
    #[inline(always)]
    pub fn encode<T: Task>(&self, task: &T) -> Result<EncodedTask, Cause> {
        let mut encoded = Encoded::blank(0);
        self.encode_into(task, &mut encoded).map_err(|cause| *cause)?;
        Ok((encoded.payload, encoded.links, encoded.description))
    }

    /// The same, in place. The result fits in a register.
    #[inline(always)]
    pub fn encode_into<T: Task>(&self, task: &T, blank: &mut Encoded) -> Result<(), Box<Cause>> {
        let (limits, payload) = (self.shared().limits, &mut blank.payload);
        ((), blank.links) = self.linking(|| encode_into("the task", task, limits, payload))?;
        blank.description = task.describe().map(Description::new);
        Ok(())
    }
}

impl Submitter {
    /// A submission that lacks only its payload and its branch.
    pub fn template(&self, kind: &'static Kind, spread: Spread) -> Result<Submission, Cause> {
        if let Some(cause) = &self.refusal {
            return Err((**cause).clone());
        }
        let parent = match &self.origin {
            Origin::Outside(_) => None,
            Origin::Within(parent) => Some(Parent {
                run: parent.attempt.run(),
                branch: None,
                reruns: parent.reruns.clone(),
            }),
        };
        Ok(Submission {
            spread,
            parent,
            ..Submission::new(kind, Payload::EMPTY, self.options.clone())
        })
    }

    /// Without a `digest`, what a task submits has a new id in each of the task's attempts.
    pub fn send_encoded(
        &self,
        kind: &'static Kind,
        what: Result<Described, Cause>,
        digest: Option<u64>,
    ) -> Receiver {
        let mut receiver = Receiver::of_one(self.origin.clone());
        match what.and_then(|it| {
            Ok((self.template(kind, it.spread)?, it.payload, it.links, it.description))
        }) {
            Ok((template, payload, links, description)) => {
                let branch = digest.and_then(|digest| receiver.name(0, &template, digest));
                receiver
                    .submit(template, Encoded { index: 0, payload, branch, links, description });
            }
            Err(cause) => receiver.refuse_only(kind, cause),
        }
        receiver
    }
}
