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
    pub fn add(&mut self, position: &mut Seq, seq: Seq) {
        self.reached = self.reached.max(*position);
        if seq < self.reached {
            self.returned.insert(seq);
            *position = seq.min(*position);
        }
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
