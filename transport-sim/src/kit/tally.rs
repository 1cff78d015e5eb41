//! What the runs that passed add up to.

use crate::History;
use serde::{Deserialize, Serialize};

/// What the runs of a [`Sim`](crate::Sim) or of a contract check came to when all of them passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The runs.
    pub seeds: u64,
    /// The tasks in all of them.
    pub tasks: usize,
    /// The retries that were granted. With none, failover was not put to the test.
    pub retries: u64,
    /// The faults that struck.
    pub faults: usize,
    /// How often a body was entered.
    pub runs: usize,
    /// The calls that [`Clients`](crate::Clients) had answered.
    pub answers: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Summary")]
struct SummaryFields {
    seeds: u64,
    tasks: usize,
    retries: u64,
    faults: usize,
    runs: usize,
    answers: usize,
}

impl Summary {
    pub(crate) fn add(&mut self, history: &History) {
        self.seeds += 1;
        self.tasks += history.tasks.len();
        self.retries += history.tasks.iter().map(|task| u64::from(task.retries)).sum::<u64>();
        self.faults += history.faults.len();
        self.runs += history.tasks.iter().map(|task| task.runs()).sum::<usize>();
        self.answers += history.answers;
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tally {
    #[serde(with = "SummaryFields")]
    pub summary: Summary,
    /// In how many runs each mark was hit, and each planned fault struck.
    pub marks: Vec<u64>,
    pub strikes: Vec<u64>,
}

impl Tally {
    pub fn merge(&mut self, other: Self) {
        self.summary.seeds += other.summary.seeds;
        self.summary.tasks += other.summary.tasks;
        self.summary.retries += other.summary.retries;
        self.summary.faults += other.summary.faults;
        self.summary.runs += other.summary.runs;
        self.summary.answers += other.summary.answers;
        for (sums, counts) in [(&mut self.marks, other.marks), (&mut self.strikes, other.strikes)] {
            sums.resize(sums.len().max(counts.len()), 0);
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
    }
}
