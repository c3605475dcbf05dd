//! A set of sequence numbers, kept as runs.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Seq;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SeqSet {
    /// The start of each run, by its end.
    runs: BTreeMap<Seq, Seq>,
    len: u64,
}

impl SeqSet {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn run_count(&self) -> usize {
        self.runs.len()
    }

    pub fn first(&self) -> Option<Seq> {
        self.first_from(0)
    }

    pub fn last(&self) -> Option<Seq> {
        self.runs.last_key_value().map(|(end, _)| end - 1)
    }

    /// The lowest member that is not below `from`.
    pub fn first_from(&self, from: Seq) -> Option<Seq> {
        self.runs_from(from).next().map(|run| run.start)
    }

    pub fn contains(&self, seq: Seq) -> bool {
        self.first_from(seq) == Some(seq)
    }

    /// The members that are not below `from`, as ascending runs.
    pub fn runs_from(&self, from: Seq) -> impl Iterator<Item = Range<Seq>> + '_ {
        self.runs.range(from.saturating_add(1)..).map(move |(&end, &start)| start.max(from)..end)
    }

    pub fn iter_from(&self, from: Seq) -> impl Iterator<Item = Seq> + '_ {
        self.runs_from(from).flatten()
    }

    /// Whether it was new. `Seq::MAX` cannot be a member.
    pub fn insert(&mut self, seq: Seq) -> bool {
        self.insert_run(seq..seq + 1) == 1
    }

    /// Whether it was there.
    pub fn remove(&mut self, seq: Seq) -> bool {
        self.remove_run(seq..seq + 1) == 1
    }

    /// How many were new.
    pub fn insert_run(&mut self, mut run: Range<Seq>) -> u64 {
        if run.is_empty() {
            return 0;
        }
        let before = self.len;
        while let Some((&end, &start)) = self.runs.range(run.start..).next()
            && start <= run.end
        {
            self.runs.remove(&end);
            self.len -= end - start;
            run = start.min(run.start)..end.max(run.end);
        }
        self.runs.insert(run.end, run.start);
        self.len += run.end - run.start;
        self.len - before
    }

    /// How many were there.
    pub fn remove_run(&mut self, run: Range<Seq>) -> u64 {
        let before = self.len;
        while !run.is_empty()
            && let Some((&end, &start)) = self.runs.range(run.start + 1..).next()
            && start < run.end
        {
            self.runs.remove(&end);
            self.len -= end.min(run.end) - start.max(run.start);
            self.runs
                .extend([(run.start, start), (end, run.end)].into_iter().filter(|(end, start)| start < end));
        }
        before - self.len
    }
}
