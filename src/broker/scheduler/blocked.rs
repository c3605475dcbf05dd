//! The jobs that are due and lack room. Those for one destination form a line, and fire in their order.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;

use slab::Slab;

use crate::command::{Destination, Millis};
use crate::store::Seq;

/// A job's due time, and its sequence in the scheduler's log.
pub type JobKey = (Millis, Seq);

#[derive(Default)]
pub struct Blocked {
    lines: Slab<(Option<Destination>, BTreeSet<JobKey>)>,
    by_name: HashMap<Option<Destination>, usize>,
    by_job: BTreeMap<JobKey, usize>,
}

impl Blocked {
    pub fn len(&self) -> usize {
        self.by_job.len()
    }

    pub fn range(&self, bounds: (Bound<JobKey>, Bound<JobKey>)) -> impl Iterator<Item = JobKey> {
        self.by_job.range(bounds).map(|(job, _)| *job)
    }

    pub fn has_line(&self, name: &Option<Destination>) -> bool {
        !self.by_name.is_empty() && self.by_name.contains_key(name)
    }

    /// Adds a job to its destination's line, and returns that line.
    pub fn push(&mut self, name: Option<Destination>, job: JobKey) -> usize {
        let line =
            *self.by_name.entry(name.clone()).or_insert_with(|| self.lines.insert((name, BTreeSet::new())));
        self.lines[line].1.insert(job);
        self.by_job.insert(job, line);
        line
    }

    #[cfg(feature = "admin")]
    pub fn len_of(&self, line: usize) -> usize {
        self.lines.get(line).map_or(0, |(_, jobs)| jobs.len())
    }

    pub fn first(&self, line: usize) -> Option<JobKey> {
        self.lines.get(line)?.1.first().copied()
    }

    /// Returns the job's line, which stays until it is [closed](Self::close).
    pub fn remove(&mut self, job: JobKey) -> Option<usize> {
        self.by_job.remove(&job).inspect(|line| _ = self.lines[*line].1.remove(&job))
    }

    pub fn close(&mut self, line: usize) {
        if let Some((name, _)) = self.lines.try_remove(line) {
            self.by_name.remove(&name);
        }
    }
}
