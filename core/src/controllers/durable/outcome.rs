//! What the end of a claimed task means for its row.

use crate::ids::{NodeId, TaskId};
use crate::operator::{Entry, Standing};
use crate::outcome::{Cause, Failed, in_words};
use crate::payload::Payload;
use crate::rng::Rng;
use crate::store::api::StoredError;
use crate::store::{Row, Settlement, Stamp, State};
use crate::task::{MAX_MESSAGE, shortened};
use std::time::Duration;

const MAX_ERRORS: usize = 10;
/// The name of [`Cause::NodeLost`].
pub(super) const LOST: &str = "node_lost";
const LONGEST_BACKOFF: Duration = Duration::from_hours(1);
/// A row that its worker could not decode waits from the first up to the second.
const UNDECODABLE_WAITS: [Duration; 2] = [Duration::from_secs(1), Duration::from_mins(10)];

/// A store refuses what is no JSON, and with it all else in that call.
pub(super) fn as_json(bytes: &[u8]) -> Option<String> {
    let text = str::from_utf8(bytes).ok()?;
    serde_json::from_str::<serde::de::IgnoredAny>(text).ok().map(|_| text.to_owned())
}

/// Gives a claim back at no cost.
pub(super) fn released(id: String, epoch: u32) -> Settlement {
    let (delay, result, errors, has_failed, is_lost, gate) = Default::default();
    Settlement {
        id,
        epoch,
        state: State::Waiting,
        delay,
        result,
        errors,
        has_failed,
        is_lost,
        gate,
    }
}

/// The same, for a row that is at hand.
pub(super) fn unchanged(row: &Row) -> Settlement {
    Settlement { gate: row.template.first_gate(), ..released(row.id.clone(), row.epoch) }
}

/// Twice as long after each earlier try, less up to a quarter so that tasks that failed together part.
fn backoff(first: Duration, longest: Duration, earlier: u32, rng: &mut Rng) -> Duration {
    let full = first.saturating_mul(2_u32.saturating_pow(earlier)).min(longest.max(first));
    rng.between(full - full / 4, full)
}

fn with_error(row: &Row, node: Option<&str>, message: String, now: Stamp) -> Option<String> {
    let mut errors = StoredError::all_of(&row.errors);
    let message = shortened(message, MAX_MESSAGE);
    errors.push(StoredError { at: now.0, node: node.map(String::from), message });
    serde_json::to_string(&errors[errors.len().saturating_sub(MAX_ERRORS)..]).ok()
}

/// The end of a row that has lost all the nodes that it may, the last of them as its claimant.
pub(super) fn exhausted(row: &Row, now: Stamp, me: NodeId) -> (Settlement, Entry) {
    let message = format!("it has lost {} nodes, and may be what killed them", row.losses);
    let errors = with_error(row, None, message.clone(), now);
    let entry =
        Entry::new(TaskId::new(me, 0), &row.template.name, Standing::Failed(LOST.into()), message);
    let entry = Entry { durable_id: Some(row.id.clone()), ..entry };
    (Settlement { state: State::Failed, errors, ..unchanged(row) }, entry)
}

pub(super) fn settle(
    mut row: Row,
    result: Result<Payload, Box<Failed>>,
    now: Stamp,
    rng: &mut Rng,
) -> Settlement {
    let mut settlement = released(std::mem::take(&mut row.id), row.epoch);
    settlement.gate = row.template.first_gate();
    let failed = match result.map(|value| as_json(&value)) {
        Ok(Some(value)) => {
            return Settlement { state: State::Succeeded, result: Some(value), ..settlement };
        }
        Ok(None) => {
            Failed::new(Cause::Unencodable("the result: it is no JSON".into()), crate::Started::Yes)
        }
        Err(failed) => failed,
    };
    let own_error = as_json(&failed.error).filter(|_| failed.cause == Cause::Task);
    match failed.cause {
        Cause::NodeLeft(_) | Cause::OwnerLeft | Cause::Leaving | Cause::Cancelled => {
            return settlement;
        }
        Cause::NoEligibleNode(_) | Cause::TooFewMembers { .. } => return settlement,
        Cause::NodeLost(_) => {
            settlement.is_lost = true;
            if row.losses.saturating_add(1) >= row.template.max_losses {
                settlement.state = State::Failed;
            }
        }
        // Another build may be able to run it.
        Cause::Undecodable(_) => {
            let [first, longest] = UNDECODABLE_WAITS;
            // The epoch would also count the claims that came to nothing, or were lost.
            let alike = Cause::Undecodable(String::new()).to_string();
            let errors = StoredError::all_of(&row.errors);
            let earlier = errors.iter().rev().take_while(|it| it.message.starts_with(&alike));
            settlement.delay = backoff(first, longest, earlier.count() as u32, rng);
        }
        _ if row.failures < row.template.retries => {
            settlement.has_failed = true;
            settlement.delay = backoff(row.template.backoff, LONGEST_BACKOFF, row.failures, rng);
        }
        _ => {
            settlement.has_failed = true;
            settlement.state = State::Failed;
            settlement.result.clone_from(&own_error);
        }
    }
    let message = own_error.map_or_else(
        || failed.cause.to_string(),
        |error| format!("{}: {}", failed.cause, in_words(error)),
    );
    let node = failed.attempts.last().map(|attempt| attempt.node.name());
    Settlement { errors: with_error(&row, node, message, now), ..settlement }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Template;
    use crate::{Member, Started};

    fn after(cause: Cause, change: impl FnOnce(&mut Row)) -> Settlement {
        let mut row = Row::new("id".into(), Template::new("task", 0), "null".into(), Stamp(0));
        change(&mut row);
        let failed = Failed { error: b"\"no\""[..].into(), ..*Failed::new(cause, Started::Yes) };
        settle(row, Err(Box::new(failed)), Stamp(0), &mut Rng::new(1))
    }

    #[test]
    fn an_own_error_is_retried_only_if_asked_for_and_ever_later() {
        let final_one = after(Cause::Task, |_| {});
        assert_eq!((final_one.state, final_one.result.as_deref()), (State::Failed, Some("\"no\"")));
        let third = after(Cause::Task, |row| (row.template.retries, row.failures) = (3, 2));
        assert!(third.state == State::Waiting && (3..=4).contains(&third.delay.as_secs()));
    }

    #[test]
    fn a_lost_node_costs_no_retry_and_has_a_limit_of_its_own() {
        let lost = |losses| {
            after(Cause::NodeLost(Member::unlinked(Default::default())), |row| row.losses = losses)
        };
        assert_eq!([3, 4].map(|losses| lost(losses).state), [State::Waiting, State::Failed]);
        assert!(lost(0).is_lost && !lost(0).has_failed && lost(0).delay.is_zero());
    }

    #[test]
    fn a_row_that_cannot_be_decoded_never_gives_up() {
        let waits = after(Cause::Undecodable("the task".into()), |row| row.epoch = u32::MAX);
        assert!(
            waits.state == State::Waiting
                && !waits.has_failed
                && waits.delay <= UNDECODABLE_WAITS[0]
        );
        assert_eq!(StoredError::all_of(&waits.errors.unwrap()).len(), 1);
    }
}
