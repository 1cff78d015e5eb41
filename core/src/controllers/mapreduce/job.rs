//! One job: its manifest of map outputs, and which reduces may run on it.
//!
//! Within an *epoch* each split has one digest. So reduces of one epoch saw the same records, even
//! where some read an output and others its rerun, and their results belong together.

use super::super::Cx;
use super::steps::{NewStep, Steps};
use crate::bug::Bug;
use crate::effects::Effects;
use crate::event::Mark;
use crate::ids::{AttemptId, NodeId, TaskKey};
use crate::keys::Keys;
use crate::outcome::{Cause, Progress};
use crate::owner::{Command, RetryCounts, Share};
use crate::payload::Payload;
use crate::steps::{JobPlan, JobProgress, Mapped, Partition, Phase, Reduced, Segment, Step};
use std::collections::{BTreeMap, BTreeSet};

const KEY_GROUPS_PER_SLOT: usize = 4;
const PARTITIONS_PER_SLOT: usize = 2;
/// The tag of a map, which no partition has.
const A_MAP: u32 = u32::MAX;
/// What a segment takes up in the manifest and in its reduce.
const BYTES_PER_SEGMENT: usize = 48;

/// A split's entry in the manifest.
struct Committed {
    attempt: AttemptId,
    holder: NodeId,
    digest: u64,
    /// Where each segment begins, and where the last ends.
    offsets: Vec<u64>,
}

impl Committed {
    fn runs(&self, partition: u32, partitions: usize) -> impl Iterator<Item = Segment> {
        let ranges = self.offsets.windows(2).skip(partition as usize).step_by(partitions);
        let (holder, output) = (self.holder, self.attempt);
        let segment =
            move |it: &[u64]| Segment { holder, output, offset: it[0], len: it[1] - it[0] };
        ranges.map(segment).filter(|segment| segment.len > 0)
    }
}

#[derive(Clone, Default)]
struct Reduce {
    result: Option<Payload>,
    /// How often it has been submitted, and how that went.
    submissions: u32,
    counts: RetryCounts,
    /// How many of the missing outputs it needs.
    lacks: usize,
}

pub(super) struct Job {
    writes: bool,
    /// The splits that have an entry, under their maps. It stays while the output is made again.
    manifest: BTreeMap<TaskKey, Committed>,
    unmapped: BTreeSet<TaskKey>,
    /// Entries whose outputs are gone, and those of them that are not being made again.
    missing: BTreeSet<TaskKey>,
    lost: BTreeSet<TaskKey>,
    /// The lost ones that an idle reduce needs.
    wanted: BTreeSet<TaskKey>,
    reduces: Vec<Reduce>,
    idle: BTreeSet<u32>,
    /// The idle reduces that need no missing output.
    ready: BTreeSet<u32>,
    running: BTreeMap<TaskKey, u32>,
    epoch: u32,
    /// Some reduce of this epoch has been submitted.
    reducing: bool,
    reruns: u64,
    segments: usize,
    result_bytes: usize,
}

fn garbled(what: &str) -> Cause {
    Cause::Undecodable(format!("the result of a {what}"))
}

impl Job {
    pub fn new(plan: &JobPlan, steps: &mut Steps, cx: &mut Cx) -> Self {
        let slots = cx.owner.members().map(|member| member.slots());
        let (slots, widest) = slots.fold((0, 0), |(sum, most), it| (sum + it, it.max(most)));
        let partitions =
            plan.partitions.unwrap_or((PARTITIONS_PER_SLOT * slots).clamp(4, 1024) as u32);
        let mut count = 0;
        let mut map = |split, keys: Keys| {
            count += 1;
            let (step, path) = (Step::Map { partitions, split }, &[count, keys.digest()]);
            let counts = RetryCounts::default();
            steps.create(NewStep { step, keys, path, token: &[], counts, tag: A_MAP }, cx);
        };
        if plan.by_key {
            // Each group is split again by where its keys live.
            let keys: Vec<_> = plan.inputs.with_shapes().collect();
            let size = keys.len().div_ceil(KEY_GROUPS_PER_SLOT * widest.max(1)).max(1);
            keys.chunks(size).for_each(|group| map(None, Keys::of(group.iter().copied())));
        } else {
            plan.inputs.iter().for_each(|split| map(Some(split.into()), Keys::NONE));
        }
        Self {
            writes: plan.writes,
            manifest: BTreeMap::new(),
            unmapped: BTreeSet::new(),
            missing: BTreeSet::new(),
            lost: BTreeSet::new(),
            wanted: BTreeSet::new(),
            reduces: vec![Reduce::default(); partitions as usize],
            idle: (0..partitions).collect(),
            ready: (0..partitions).collect(),
            running: BTreeMap::new(),
            epoch: 0,
            reducing: false,
            reruns: 0,
            segments: 0,
            result_bytes: 0,
        }
    }

    /// A step has been created. A reduce's tag is its partition.
    pub fn on_created(&mut self, step: TaskKey, tag: u32) {
        if tag == A_MAP {
            self.unmapped.insert(step);
        } else {
            self.running.insert(step, tag);
        }
    }

    /// A map's keys have turned out to live on several nodes.
    pub fn on_split(
        &mut self,
        map: TaskKey,
        parts: &[(TaskKey, Share)],
        steps: &mut Steps,
        cx: &mut Cx,
    ) {
        self.unmapped.extend(parts.iter().map(|(part, _)| *part));
        // The parts' digests cannot be held against that of the whole.
        if self.uncommit(map).is_some() {
            self.begin_epoch(steps, cx);
        }
    }

    pub fn on_reduced(
        &mut self,
        reduce: TaskKey,
        value: &Payload,
        counts: RetryCounts,
        fx: &mut Effects,
    ) -> Result<(), Cause> {
        let Some(partition) = self.running.remove(&reduce) else { return Ok(()) };
        self.reduces[partition as usize].counts = counts;
        match Reduced::decode(value).ok_or_else(|| garbled("reduce"))? {
            Reduced::Done(result) => {
                self.result_bytes += result.len();
                self.reduces[partition as usize].result = Some(result);
            }
            Reduced::Missing(output) => self.block(partition, output, fx),
        }
        Ok(())
    }

    pub fn on_mapped(
        &mut self,
        map: TaskKey,
        (attempt, holder): (AttemptId, NodeId),
        value: &Payload,
        steps: &mut Steps,
        cx: &mut Cx,
    ) -> Result<(), Cause> {
        let Mapped { digest, lengths } = Mapped::decode(value).ok_or_else(|| garbled("map"))?;
        let total = lengths.iter().try_fold(0u64, |sum, length| sum.checked_add(*length));
        if total.is_none() || lengths.len() % self.reduces.len() != 0 {
            return Err(garbled("map"));
        }
        let ends = lengths.iter().scan(0, |end, length| Some((*end += length, *end).1));
        let offsets: Vec<_> = [0].into_iter().chain(ends).collect();
        let differs = self.uncommit(map).is_some_and(|old| old.digest != digest);
        if differs && !cx.io.fx.planted(Bug::DigestIgnored) {
            self.begin_epoch(steps, cx);
        }
        self.unmapped.remove(&map);
        self.segments += offsets.len();
        self.manifest.insert(map, Committed { attempt, holder, digest, offsets });
        Ok(())
    }

    fn uncommit(&mut self, map: TaskKey) -> Option<Committed> {
        if self.missing.remove(&map) {
            for partition in self.readers(map) {
                self.reduces[partition as usize].lacks -= 1;
                self.review(partition);
            }
        }
        self.manifest.remove(&map).inspect(|old| self.segments -= old.offsets.len())
    }

    pub fn lose(&mut self, map: TaskKey) {
        let is_empty = self.manifest.get(&map).is_none_or(|it| it.offsets.last() == Some(&0));
        if !is_empty && self.missing.insert(map) {
            self.lost.insert(map);
            for partition in self.readers(map) {
                self.reduces[partition as usize].lacks += 1;
                self.ready.remove(&partition);
                self.wanted.extend(self.idle.contains(&partition).then_some(map));
            }
        }
    }

    /// The partitions for which a map's output has records.
    fn readers(&self, map: TaskKey) -> Vec<u32> {
        (0..self.reduces.len() as u32).filter(|partition| self.needs(*partition, &map)).collect()
    }

    fn review(&mut self, partition: u32) {
        if self.reduces[partition as usize].lacks == 0 && self.idle.contains(&partition) {
            self.ready.insert(partition);
        }
    }

    /// A reduce could not fetch an output. It goes again, at no cost to its retries.
    fn block(&mut self, partition: u32, output: AttemptId, fx: &mut Effects) {
        fx.mark(Mark::ReduceBlocked);
        self.idle.insert(partition);
        self.review(partition);
        let needed: Vec<_> =
            self.lost.iter().filter(|map| self.needs(partition, map)).copied().collect();
        self.wanted.extend(needed);
        let entry = self.manifest.iter().find(|(_, entry)| entry.attempt == output);
        if let Some((&map, _)) = entry.filter(|(map, _)| !self.missing.contains(map)) {
            fx.mark(Mark::OutputFoundGone);
            self.lose(map);
        }
    }

    fn begin_epoch(&mut self, steps: &mut Steps, cx: &mut Cx) {
        if !std::mem::take(&mut self.reducing) {
            return;
        }
        cx.io.fx.mark(Mark::EpochRaised);
        self.epoch += 1;
        std::mem::take(&mut self.running).into_keys().for_each(|reduce| steps.dismiss(reduce, cx));
        self.reduces.iter_mut().for_each(|reduce| reduce.result = None);
        (self.idle, self.result_bytes) = ((0..self.reduces.len() as u32).collect(), 0);
        (0..self.reduces.len() as u32).for_each(|partition| self.review(partition));
        self.wanted = self.lost.clone();
    }

    fn needs(&self, partition: u32, map: &TaskKey) -> bool {
        self.manifest[map].runs(partition, self.reduces.len()).next().is_some()
    }

    /// Reruns the lost maps that a reduce waits for, and submits the reduces that wait for none.
    /// A reduce that is under way may have fetched what it needs, and says so if it has not.
    pub fn advance(&mut self, steps: &mut Steps, cx: &mut Cx) {
        if cx.io.fx.planted(Bug::LostOutputSkipped) {
            (self.wanted, self.ready) = (BTreeSet::new(), self.idle.clone());
        }
        for map in std::mem::take(&mut self.wanted) {
            self.lost.remove(&map);
            self.reruns += 1;
            if cx.owner.task(map).is_some_and(|task| task.has_output) {
                cx.io.fx.mark(Mark::MapRerun);
                cx.command(Command::Retry(map));
            }
        }
        if !(self.unmapped.is_empty() && steps.are_all_created()) {
            return;
        }
        for partition in std::mem::take(&mut self.ready) {
            self.submit(partition, steps, cx);
        }
    }

    fn submit(&mut self, index: u32, steps: &mut Steps, cx: &mut Cx) {
        self.idle.remove(&index);
        self.reducing = true;
        let (count, epoch, writes) = (self.reduces.len(), self.epoch, self.writes);
        let held = self.manifest.iter().filter(|(map, _)| !self.missing.contains(map));
        let runs: Vec<_> = held.flat_map(|(_, entry)| entry.runs(index, count)).collect();
        let reduce = &mut self.reduces[index as usize];
        if runs.is_empty() && !writes {
            reduce.result = Some(Payload::EMPTY);
            return;
        }
        reduce.submissions += 1;
        let partition = Partition { index, count: count as u32, epoch };
        let step = Step::Reduce { partition, writes, runs };
        // In another epoch it has other records, and so is other work.
        let path = &[0, index.into(), count as u64, epoch.into()];
        let (token, counts) = (&[epoch, reduce.submissions], reduce.counts);
        steps.create(NewStep { step, keys: Keys::NONE, path, token, counts, tag: index }, cx);
    }

    pub fn progress(&self) -> JobProgress {
        let count = |done: usize, total: usize| Progress::new(done as u64, total as u64);
        let (splits, partitions) = (self.manifest.len() + self.unmapped.len(), self.reduces.len());
        JobProgress {
            phase: if self.reducing { Phase::Reduce } else { Phase::Map },
            maps: count(self.manifest.len() + self.lost.len() - self.missing.len(), splits),
            reduces: count(partitions - self.idle.len() - self.running.len(), partitions),
            reruns: self.reruns,
            epoch: self.epoch,
        }
    }

    /// Every partition's result, once all are in.
    pub fn results(&self, fx: &mut Effects) -> Option<Vec<Payload>> {
        if !(self.idle.is_empty() && self.running.is_empty()) {
            return None;
        }
        if !self.lost.is_empty() {
            fx.mark(Mark::LostOutputUnneeded);
        }
        self.reduces.iter().map(|reduce| reduce.result.clone()).collect()
    }

    pub fn bytes(&self) -> usize {
        self.segments * BYTES_PER_SEGMENT + self.result_bytes
    }
}
