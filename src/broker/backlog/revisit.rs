//! Lets a scan go back for returned messages without searching all that it has passed once more.

use crate::store::{Seq, SeqSet};

/// For one lane of a scan that has been set back.
#[derive(Default)]
pub struct Revisit {
    /// How far the scan had come. Between its position and here, only `returned` can be of use to it.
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

    /// All from `seq` on has to be looked at again.
    pub fn doubt_from(&mut self, seq: Seq) {
        self.reached = self.reached.min(seq);
    }

    /// Moves a position past what is known to be of no use. Whether the scan is back where it had been.
    pub fn advance(&mut self, position: &mut Seq) -> bool {
        self.returned.remove_run(0..*position);
        let next = self.returned.first().map_or(self.reached, |seq| seq.min(self.reached));
        *position = next.max(*position);
        *position >= self.reached
    }
}
