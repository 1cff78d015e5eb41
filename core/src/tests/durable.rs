//! What a node asks of its store, and when, with a store that answers as the test tells it to.

use super::arbitrary::KIND;
use super::stage::{PeerId, Stage, options};
use crate::controllers::durable::{DEFAULT_RETENTION, Setup};
use crate::io::Output;
use crate::operator::{Query, Question};
use crate::outcome::Limit;
use crate::store::api::{DurableError, Onset, Reply, Request, RequestId};
use crate::store::{Admitted, Answer, Heads, Inserted, Op, Row, Session, Stamp, Survey, Template};
use crate::wire::{Message, StoreNews};
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);
/// The session of a node that is not in view, and never beats.
const SILENT: Session = Session(-1);

struct Stored {
    stage: Stage,
    /// It has the store too.
    peer: PeerId,
    /// The rows that the node has claimed.
    claims: Vec<(String, u32)>,
}

impl Stored {
    fn new(max_tasks: usize) -> Self {
        let mut stage = Stage::with(1, |config| {
            config.settings.max_tasks = max_tasks;
            config.durable = Some(Setup {
                calendar: |_, _| Err("there are no schedules".into()),
                is_passive: false,
                retention: DEFAULT_RETENTION,
                mappings: Default::default(),
                kinds: vec![&KIND],
                default_mapping: options().mapping,
            });
        });
        let peer = stage.join("peer", 0);
        stage.say(peer, Message::Store(StoreNews::HasStore));
        let mut stored = Self { stage, peer, claims: Vec::new() };
        stored.answer_all();
        stored
    }

    fn answer_to(&mut self, op: &Op) -> Answer {
        let now = Stamp(0) + self.stage.now.since(Default::default());
        let heads = Heads { now, classes: Vec::new() };
        match op {
            Op::Insert(insert) => {
                let claimed = insert.claim.map_or(0, |(_, count)| count);
                self.claims.extend(insert.rows[..claimed].iter().map(|(id, _)| (id.clone(), 1)));
                let fate = |nth| if nth < claimed { Inserted::Claimed } else { Inserted::Waiting };
                Answer::Inserted(now, (0..insert.rows.len()).map(fate).collect())
            }
            Op::Survey(..) => Answer::Survey(Survey {
                heads,
                sessions: vec![(SILENT, 1)],
                claims: self.claims.clone(),
                next_tick: None,
                first_ended: [None; 2],
                has_gates: false,
                has_successors: false,
            }),
            Op::Heads(_) => Answer::Heads(heads),
            Op::Admit(_) => Answer::Admitted(Admitted { opened: 1, next: [].into() }),
            Op::Get { only_ended: true, .. } => Answer::Rows(Vec::new()),
            Op::Get { ids, .. } => {
                Answer::Rows(vec![Row::new(ids[0].clone(), plain(), "null".into(), now)])
            }
            _ => Answer::Count(0),
        }
    }

    /// Answers the calls that are open, and returns their operations.
    fn answer(&mut self) -> Vec<Op> {
        let is_call = |output: &mut Output| matches!(output, Output::CallStore(..));
        let mut asked = Vec::new();
        for call in Vec::from_iter(self.stage.outputs.extract_if(.., is_call)) {
            let Output::CallStore(id, ops) = call else { unreachable!() };
            let answers = ops.iter().map(|op| self.answer_to(op)).collect();
            self.stage.core.on_stored(self.stage.now, id, Ok(answers));
            self.stage.settle();
            asked.extend(ops.iter().cloned());
        }
        asked
    }

    fn answer_all(&mut self) -> Vec<Op> {
        let asked = (0..10).flat_map(|_| self.answer()).collect();
        assert_eq!(self.answer(), [], "it never stops asking");
        asked
    }

    fn request(&mut self, id: u64, request: Request) {
        self.stage.core.ask_durable(self.stage.now, RequestId(id), request);
        self.stage.settle();
    }

    fn reply(&self, id: u64) -> Option<&Result<Reply, DurableError>> {
        self.stage.outputs.iter().find_map(|output| match output {
            Output::Reply(request, reply) if request.0 == id => Some(&**reply),
            _ => None,
        })
    }

    fn submit(&mut self, id: u64, rows: usize, template: Template) {
        let rows = (0..rows).map(|nth| (format!("{id}-{nth}"), "null".into())).collect();
        self.request(id, Request::Submit(template, Onset::default(), |_| None, rows));
    }
}

fn plain() -> Template {
    Template::new(KIND.name, KIND.version)
}

#[test]
fn each_row_of_a_submission_counts_against_max_tasks_until_it_is_stored() {
    let mut node = Stored::new(5);
    (0..2).for_each(|id| node.submit(id, 3, plain()));
    assert!(matches!(node.reply(1), Some(Err(DurableError::LimitReached(Limit::Tasks(5))))));
    assert_eq!(node.stage.core.stats().durable_requests, 1);
    node.answer_all();
    node.submit(2, 3, plain());
    node.answer_all();
    assert!(matches!([node.reply(0), node.reply(2)], [Some(Ok(_)), Some(Ok(_))]));
}

#[test]
fn a_large_submission_to_a_slow_store_has_time_for_as_long_as_it_makes_progress() {
    let mut node = Stored::new(100_000);
    node.submit(0, 20_000, plain());
    for _ in 0..5 {
        node.stage.pass(9 * SECOND);
        node.answer();
    }
    assert!(matches!(node.reply(0), Some(Ok(_))), "{:?}", node.reply(0));
}

#[test]
fn a_submission_that_is_forgotten_before_its_turn_is_not_written() {
    let mut node = Stored::new(5);
    (0..2).for_each(|id| node.submit(id, 1, plain()));
    node.stage.core.forget_request(RequestId(1));
    assert_eq!(node.answer_all().iter().filter(|op| matches!(op, Op::Insert(_))).count(), 1);
}

#[test]
fn a_result_that_is_awaited_is_looked_for_once_a_second() {
    let mut node = Stored::new(5);
    node.request(0, Request::Await("elsewhere".into()));
    node.answer_all();
    let mut looks = 0;
    for _ in 0..30 {
        node.stage.pass(SECOND / 10);
        looks += node.answer_all().iter().filter(|op| matches!(op, Op::Get { .. })).count();
    }
    assert_eq!(looks, 3);
}

#[test]
fn peers_hear_of_rows_that_have_passed_a_gate() {
    let mut node = Stored::new(5);
    node.submit(0, 1, Template { limit: Some(("key".into(), 1)), ..plain() });
    node.answer();
    node.stage.heard(node.peer);
    assert!(matches!(node.answer()[..], [Op::Admit(_), ..]));
    assert!(node.stage.heard(node.peer).contains(&Message::Store(StoreNews::Waiting)));
}

#[test]
fn word_of_a_cancel_has_a_node_look_at_its_claims_at_once_if_it_has_any() {
    let mut node = Stored::new(5);
    let looks = |node: &mut Stored| {
        node.stage.say(node.peer, Message::Store(StoreNews::Cancelled));
        node.answer_all().iter().any(|op| matches!(op, Op::Survey(..)))
    };
    assert!(!looks(&mut node));
    node.submit(0, 1, plain());
    node.answer_all();
    assert!(looks(&mut node));
}

#[test]
fn an_operator_sees_the_id_in_the_store_of_a_task_that_is_claimed() {
    let mut node = Stored::new(5);
    node.submit(7, 1, plain());
    node.answer_all();
    let detail = node.stage.ask(node.peer, Question::Tasks(Query { limit: 9, ..Query::default() }));
    assert!(detail.tasks.iter().map(|it| it.durable_id.as_deref()).eq([Some("7-0")]));
}

#[test]
fn a_silent_session_is_ended_only_by_a_node_that_surveys_at_least_twice_in_a_lease() {
    let is_released = |gap| {
        let mut node = Stored::new(5);
        (0..4).any(|_| {
            node.stage.pass(gap);
            node.answer_all().iter().any(|op| matches!(op, Op::Release { session: SILENT, .. }))
        })
    };
    assert_eq!([5 * SECOND, 5 * SECOND + Duration::from_millis(1)].map(is_released), [true, false]);
}
