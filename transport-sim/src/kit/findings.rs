//! What fails a test though it has ended well: panics, broken policies, services that do not
//! exit, and faults that missed.

use crate::harness::SICK;
use crate::history::{Entry, LineKind, Miss};
use crate::plan::{Action, Step};
use crate::policies::blame;
use crate::{Fault, History, Violation, Who};
use tasklane::Cause;
use tasklane_core::internals::{self, Event, Exit};

const NO_PANIC: &str = "no-panic";
const SERVICE_EXITS: &str = "service-exits";
const FAULTS_STRIKE: &str = "faults-strike";

/// What a test has said that it expects.
#[derive(Default)]
pub(super) struct Allowed {
    /// Parts of the messages of panics.
    pub panics: Vec<String>,
    pub policy_errors: bool,
    pub missed_faults: bool,
    pub hung_shutdown: bool,
}

impl Allowed {
    /// The first thing in a run that is not allowed.
    pub fn judge(&self, history: &History) -> Option<Violation> {
        let policy = blame(history).filter(|_| !self.policy_errors).map(|it| Violation {
            message: format!("{}\nIf that is expected, call `allow_policy_errors`.", it.message),
            ..it
        });
        let hung = history.hung_service.filter(|_| !self.hung_shutdown).map(|(at, node)| {
            let message = format!(
                "the service on n{node} has not exited in the time that came with its shutdown \
                 signal\nIf that is expected, call `allow_hung_shutdown`."
            );
            Violation { promise: SERVICE_EXITS.into(), message, at, task: None }
        });
        let first = [policy, self.first_panic(history), hung].into_iter().flatten();
        first.min_by_key(|violation| violation.at)
    }

    fn first_panic(&self, history: &History) -> Option<Violation> {
        let is_allowed = |text: &str| self.panics.iter().any(|part| text.contains(part));
        let mut bodies = history.entries.iter().filter_map(|(at, entry)| match entry {
            Entry::Event(life, Event::Exited(attempt, Exit::Fault(fault))) => match &**fault {
                internals::Fault::Panicked(message) if message != SICK => {
                    Some((*at, *life, *attempt, message))
                }
                _ => None,
            },
            _ => None,
        });
        let mut panics = history.lines().filter(|(_, line)| line.kind == LineKind::Panic);
        let seen = panics.find(|(_, it)| !is_allowed(&it.text) && !is_a_policys(&it.text, history));
        let (at, text, who, task) = match seen {
            Some((at, line)) => match bodies.find(|it| it.0 >= at && line.text.starts_with(it.3)) {
                Some((_, _, attempt, _)) => {
                    (at, &line.text, history.attempt_name(attempt), Some(attempt.task()))
                }
                None => (at, &line.text, format!("code on {}", Who::Node(line.node)), None),
            },
            // `resume_unwind` passes the hook by.
            None => {
                let is_seen = |text: &str| history.lines().any(|(_, it)| it.text.starts_with(text));
                let (at, _, attempt, text) =
                    bodies.find(|it| !is_allowed(it.3) && !is_seen(it.3))?;
                (at, text, history.attempt_name(attempt), Some(attempt.task()))
            }
        };
        let message = format!("{who} panicked: {text}\nIf that is expected, call `allow_panic`.");
        Some(Violation { promise: NO_PANIC.into(), message, at, task })
    }
}

/// Whether a panic has been reported as a policy's error.
fn is_a_policys(panic: &str, history: &History) -> bool {
    crate::policies::policy_errors(history).any(|(.., cause)| match cause {
        Cause::Policy { problem, .. } => {
            problem.strip_prefix("panicked: ").is_some_and(|message| panic.starts_with(message))
        }
        _ => false,
    })
}

/// The planned fault at `place` has struck in no run, of which `history` is one.
pub(super) fn missed(place: usize, step: &Step, history: &History) -> Violation {
    let fault = Fault { action: step.fault.clone(), lasting: step.lasting };
    let is_fatal = matches!(
        step.fault,
        Action::Crash(_) | Action::PowerLoss(_) | Action::Restart(_) | Action::Leave { .. }
    );
    let why = match history.missed.get(&place) {
        Some(Miss::Unfit(0)) if is_fatal => {
            "it is aimed at n0, the client, which never dies".into()
        }
        Some(Miss::Unfit(node)) if matches!(step.fault, Action::Join(_)) => {
            format!("n{node} was up")
        }
        Some(Miss::Unfit(node)) => format!("n{node} was down"),
        Some(Miss::NoTarget) => "it names no node, or a link from a node to itself".into(),
        Some(Miss::TooLate) => "its time came after the test and its tasks had ended".into(),
        None => "the event that it waits for never came".to_owned(),
    };
    Violation {
        promise: FAULTS_STRIKE.into(),
        message: format!(
            "the planned fault `{fault}` never struck: {why}\nIf that is expected, call `allow_missed_faults`."
        ),
        at: history.now,
        task: None,
    }
}
