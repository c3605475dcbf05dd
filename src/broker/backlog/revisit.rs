//! Lets a cursor go back for returned messages, without searching everything that it has passed again.

use crate::store::{Seq, SeqSet};

/// The state of one lane of a cursor that has been moved back.
#[derive(Default)]
pub struct Revisit {
    /// How far the cursor had come. Between its position and here, only `returned` can be of use to it.
    reached: Seq,
    returned: SeqSet,
}

impl Revisit {
    pub fn add(&mut self, position: &mut Seq, seqs: &SeqSet, runs_max: usize) {
        self.reached = self.reached.max(*position);
        self.returned.extend(seqs.runs_within(0..self.reached));
        coarsen(&mut self.returned, runs_max);
        *position = seqs.first().map_or(*position, |first| first.min(*position));
    }

    /// Makes the cursor search every message from `seq` on again.
    pub fn forget_from(&mut self, seq: Seq) {
        self.reached = self.reached.min(seq);
    }

    /// Moves a position past the messages that are of no use. Returns whether the cursor is back where it had been.
    pub fn advance(&mut self, position: &mut Seq) -> bool {
        self.returned.remove_run(0..*position);
        let next = self.returned.first().map_or(self.reached, |seq| seq.min(self.reached));
        *position = next.max(*position);
        *position >= self.reached
    }
}

/// Joins the last runs of a set, so that it has at most `runs_max`. A cursor then also looks at the messages between
/// them. That only lengthens its search, and it keeps the memory from growing with returns times cursors.
pub fn coarsen(seqs: &mut SeqSet, runs_max: usize) {
    if seqs.run_count() > runs_max
        && let Some(last) = seqs.last()
    {
        let mut coarse: SeqSet = seqs.runs_from(0).take(runs_max).collect();
        coarse.insert_run(coarse.last().unwrap_or(last)..last + 1);
        *seqs = coarse;
    }
}
