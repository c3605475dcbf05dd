//! A session's deliveries that the client has yet to settle. Consecutive ones of a link take one entry.

use std::collections::BTreeMap;
use std::ops::Range;

use super::outcome::Outcome;
use crate::command::Message;

/// The runs, by the count of the deliveries before each.
#[derive(Default)]
pub struct Unsettled(BTreeMap<u64, Run>);

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub link: i64,
    /// The broker's numbers of these deliveries.
    pub numbers: Range<u64>,
    /// A delivery that the broker does not keep is a run of its own, with its message.
    pub copy: Option<Box<Message>>,
    pub enlisted: Option<Enlisted>,
}

/// The outcome that an open transaction has given a run, and whether the client has settled it already.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Enlisted {
    pub outcome: Outcome,
    pub is_settled: bool,
}

impl Run {
    #[inline]
    pub fn of(link: i64, number: u64, copy: Option<Box<Message>>) -> Self {
        Self { link, numbers: number..number + 1, copy, enlisted: None }
    }

    #[inline]
    pub fn len(&self) -> u64 {
        self.numbers.end - self.numbers.start
    }

    pub fn copied_bytes(&self) -> usize {
        self.copy.as_ref().map_or(0, |copy| copy.footprint())
    }
}

impl Unsettled {
    /// Adds the latest delivery.
    #[inline]
    pub fn push(&mut self, at: u64, run: Run) {
        if let Some((start, last)) = self.0.iter_mut().next_back()
            && (start + last.len(), last.link, last.numbers.end) == (at, run.link, run.numbers.start)
            && last.enlisted.is_none()
            && run.copy.is_none()
        {
            last.numbers.end = run.numbers.end;
        } else {
            self.put(at, run);
        }
    }

    pub fn put(&mut self, at: u64, run: Run) {
        self.0.insert(at, run);
    }

    pub fn take(&mut self, range: Range<u64>) -> Vec<(u64, Run)> {
        self.split_at(range.start);
        self.split_at(range.end);
        self.0.extract_if(range, |_, _| true).collect()
    }

    fn split_at(&mut self, at: u64) {
        if let Some((start, run)) =
            self.0.range_mut(..at).next_back().filter(|(start, run)| **start + run.len() > at)
        {
            let middle = run.numbers.start + (at - start);
            let rest =
                Run { numbers: middle..std::mem::replace(&mut run.numbers.end, middle), ..run.clone() };
            self.put(at, rest);
        }
    }

    /// Returns the memory of the copies that this frees.
    pub fn remove_link(&mut self, link: i64) -> usize {
        self.0.extract_if(.., |_, run| run.link == link).map(|(_, run)| run.copied_bytes()).sum()
    }

    pub fn copied_bytes(&self) -> usize {
        self.0.values().map(Run::copied_bytes).sum()
    }
}
