//! Pipelines on a simulated node, as `script::graph` runs them. Their bytes go through the real fetches.

use super::Outside;
use super::caller::Waiter;
use super::machine::{Machine, STAGE};
use super::slots::Doing;
use crate::script::graph::{hash_of, value};
use crate::script::{Role, encode, take};
use std::collections::BTreeMap;
use tasklane::Cause;
use tasklane_core::driver::{Core, Exit, RunId};
use tasklane_core::internals::{Assignment, Edges, Fault, Location, MAX_INLINE_VALUE, Piece};
use tasklane_core::internals::{Report, ValueId, Wanted};

pub(super) struct StageBody {
    step: u8,
    keeps: bool,
    /// The hashes of its inputs, and those that it has to fetch by their places.
    inputs: Vec<Option<u64>>,
    unread: BTreeMap<usize, Wanted>,
}

impl StageBody {
    pub fn new(assignment: &Assignment) -> Box<Self> {
        let task = take::<(Role, u8, Vec<ValueId>)>(&mut &assignment.payload[..]);
        let (_, step, ids) = task.expect("the core delivers what was submitted");
        let extras = assignment.extras.as_deref();
        let hints = extras.map(|it| Location::all_of(&it.inputs)).unwrap_or_default();
        let (mut inputs, mut unread) = (vec![None; ids.len()], BTreeMap::new());
        let (is_patient, priority) = (!assignment.holds_anything(), assignment.priority);
        for (place, value) in ids.into_iter().enumerate() {
            let hint = match hints.get(&value) {
                Some(Location::Inline(bytes)) => {
                    inputs[place] = hash_of(bytes);
                    continue;
                }
                Some(Location::At(segment)) => Some(*segment),
                None => None,
            };
            unread.insert(place, Wanted { value, hint, is_patient, priority });
        }
        Box::new(Self { step, keeps: extras.is_some_and(|it| it.keeps), inputs, unread })
    }
}

#[derive(Clone, Copy)]
enum Reader {
    /// With the place of the input.
    Body(RunId, usize),
    /// With the group and the serial of a first step.
    Caller(usize, u64),
}

enum Request {
    Read(u64, Wanted),
    Abandon(u64),
    Forget(u64),
}

#[derive(Default)]
pub(super) struct Graphs {
    /// The first step of each pipeline whose merge has not ended.
    firsts: BTreeMap<(usize, u32), u64>,
    reads: BTreeMap<u64, (Reader, Vec<u8>)>,
    /// For the core's next turn.
    requests: Vec<Request>,
    serial: u64,
}

impl Graphs {
    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn open(&self) -> usize {
        self.reads.values().filter(|(it, _)| matches!(it, Reader::Caller(..))).count()
    }

    fn read(&mut self, reader: Reader, wanted: Wanted) {
        self.serial += 1;
        self.reads.insert(self.serial, (reader, Vec::new()));
        self.requests.push(Request::Read(self.serial, wanted));
    }

    pub fn abandon_reads(&mut self, run: RunId) {
        let own =
            self.reads.extract_if(.., |_, it| matches!(it.0, Reader::Body(it, _) if it == run));
        self.requests.extend(own.map(|(reader, _)| Request::Abandon(reader)));
    }
}

impl Machine {
    pub fn submit_graph(&mut self, group: usize, nth: u32, core: &mut Core, out: &mut Outside) {
        let (role, plan) = (Role { group, child: false }, out.harness.plan.clone());
        let graph = plan.tasks[group].graph.as_ref().expect("the caller has looked");
        let (owner, first) = (self.me.id(), self.graphs.serial + 1);
        for step in 0..=graph.steps {
            let inputs: Vec<_> =
                graph.inputs_of(step).iter().map(|it| first + u64::from(*it)).collect();
            let ids: Vec<_> = inputs.iter().map(|&serial| ValueId { owner, serial }).collect();
            let keeps = (step < graph.steps).then_some(first + u64::from(step));
            let mut submission = self.template(role, &plan.tasks[group], out);
            (submission.kind, submission.payload) = (&STAGE, encode(&(role, step, ids)));
            submission.edges = Some(Box::new(Edges { keeps, inputs, borrowed: Vec::new() }));
            let waiter = keeps.map_or(Waiter::Plan(group, nth), |_| Waiter::Nobody);
            if !self.admit(submission, waiter, core) {
                break;
            }
            match keeps {
                Some(serial) => self.graphs.serial = serial,
                None => _ = self.graphs.firsts.insert((group, nth), first),
            }
        }
        let held = u64::from(self.graphs.firsts.contains_key(&(group, nth)));
        self.graphs.requests.extend((first + held..=self.graphs.serial).map(Request::Forget));
    }

    /// A pipeline's merge has ended.
    pub fn merged(&mut self, group: usize, nth: u32, has_succeeded: bool) {
        let Some(serial) = self.graphs.firsts.remove(&(group, nth)) else { return };
        if !has_succeeded {
            return self.graphs.requests.push(Request::Forget(serial));
        }
        let value = ValueId { owner: self.me.id(), serial };
        let wanted = Wanted { value, hint: None, is_patient: true, priority: 0 };
        self.graphs.read(Reader::Caller(group, serial), wanted);
    }

    pub fn make_requests(&mut self, core: &mut Core) {
        let now = self.now;
        self.graphs.requests.drain(..).for_each(|request| match request {
            Request::Read(reader, wanted) => core.read_value(now, reader, wanted),
            Request::Abandon(reader) => core.abandon_read(reader),
            Request::Forget(serial) => core.forget_value(now, serial),
        });
    }

    /// Asks for a step's inputs. Returns whether the body waits for them.
    pub fn read_inputs(&mut self, run: RunId) -> bool {
        let Some(stage) = &self.slots.bodies[&run].stage else { return false };
        for (place, wanted) in &stage.unread {
            self.graphs.read(Reader::Body(run, *place), wanted.clone());
        }
        !stage.unread.is_empty()
    }

    pub fn hear_piece(&mut self, number: u64, piece: Piece, out: &mut Outside) {
        let Some((reader, bytes)) = self.graphs.reads.get_mut(&number) else { return };
        match (piece, *reader) {
            (Piece::Pending, Reader::Body(run, _)) => {
                if self.body(run).doing != Doing::Waiting {
                    self.wait_for(run, 1, out);
                }
            }
            (Piece::Pending, Reader::Caller(..)) => {}
            (Piece::Begin(_), _) => bytes.clear(),
            (Piece::Bytes(more), _) => bytes.extend_from_slice(&more),
            (Piece::End(end), reader) => {
                let bytes = self.graphs.reads.remove(&number).map(|it| it.1).unwrap_or_default();
                self.have_read(reader, end.map(|()| bytes), out);
            }
        }
    }

    fn have_read(&mut self, reader: Reader, read: Result<Vec<u8>, Cause>, out: &mut Outside) {
        match (reader, read) {
            (Reader::Caller(group, serial), read) => {
                let graph = out.harness.plan.tasks[group].graph.as_ref().expect("it has steps");
                out.harness.judge(group, read.map_or(Ok(()), |bytes| graph.verify(0, &bytes)));
                self.graphs.requests.push(Request::Forget(serial));
            }
            (Reader::Body(run, _), Err(cause)) => {
                let problem = if let Cause::InputLost(it) = cause { it } else { cause.to_string() };
                self.exit(run, Exit::Fault(Box::new(Fault::InputLost(problem))), out)
            }
            (Reader::Body(run, place), Ok(bytes)) => {
                let body = self.body(run);
                let stage = body.stage.as_mut().expect("it has inputs");
                stage.inputs[place] = hash_of(&bytes);
                stage.unread.remove(&place);
                match (stage.unread.is_empty(), body.doing) {
                    (true, Doing::Waiting) => self.child_ended(run, out),
                    (true, _) => self.work_on(run, Doing::Whole, out),
                    (false, _) => {}
                }
            }
        }
    }

    pub fn finish_stage(&mut self, run: RunId, out: &Outside) -> Exit {
        let body = &self.slots.bodies[&run];
        let (stage, graph) =
            body.stage.as_ref().zip(body.spec.graph.as_ref()).expect("it is a step");
        let Some(hash) = graph.combine(stage.step, &stage.inputs) else {
            return Exit::Error(encode(&"as planned"));
        };
        let bytes = value(hash, if stage.keeps { body.spec.result_size } else { 0 });
        if bytes.len() <= MAX_INLINE_VALUE {
            return Exit::Value(bytes.into());
        } else if self.cannot_spill(out) {
            return Exit::Fault(Box::new(Fault::Spill("the disk is full".into())));
        }
        self.slots.pool.report(run, Report::Keeps(bytes.len() as u64));
        self.outputs.hold(body.attempt, bytes);
        Exit::Value(Vec::new().into())
    }
}
