//! Fills the backlogs of one log after a restart, with one walk over the log's index for all of them.

use super::lane::{LANES_MAX, Lane, lane_of};
use super::state::Backlog;
use crate::broker::commit::StoreHandle;
use crate::command::Millis;
use crate::store::{Id, Seq, SeqSet, StoreError};

/// What the index says about the messages that any of several readers needs.
#[derive(Default)]
pub struct Survey {
    /// The messages by their lane, if a backlog has lanes.
    lanes: [SeqSet; LANES_MAX],
    /// The payload of all messages before each sequence at which a run of some reader starts or ends.
    offsets: Vec<(Seq, u64)>,
    /// The earliest deadline, and the last message that has one.
    expiry: Option<(Millis, Seq)>,
}

impl Survey {
    /// Each backlog comes with the messages that its reader needs.
    pub fn of<'a>(
        log: Id,
        readers: impl Iterator<Item = (&'a Backlog, &'a SeqSet)>,
        store: &mut StoreHandle,
    ) -> Result<Self, StoreError> {
        let (mut all, mut bounds, mut has_lanes) = (SeqSet::default(), SeqSet::default(), false);
        for (backlog, seqs) in readers {
            all.extend(seqs.runs_from(0));
            has_lanes |= backlog.lanes.len() > 1;
            if backlog.counts_bytes() {
                seqs.runs_from(0).flat_map(|run| [run.start, run.end]).for_each(|seq| _ = bounds.insert(seq));
            }
        }
        let (mut survey, mut bytes, mut bounds) = (Self::default(), 0, bounds.iter_from(0).peekable());
        store.for_each_summary(log, &all, |summary| {
            while let Some(bound) = bounds.next_if(|bound| *bound <= summary.seq) {
                survey.offsets.push((bound, bytes));
            }
            bytes += u64::from(summary.size);
            if has_lanes {
                survey.lanes[usize::from(lane_of(summary.priority))].insert(summary.seq);
            }
            if summary.deadline > 0 {
                let earliest = survey.expiry.map_or(summary.deadline, |(it, _)| it.min(summary.deadline));
                survey.expiry = Some((earliest, summary.seq));
            }
        })?;
        survey.offsets.extend(bounds.map(|bound| (bound, bytes)));
        Ok(survey)
    }

    /// Returns a time before which none of these messages expires, if any of them may expire at all.
    pub fn deadline_of(&self, seqs: &SeqSet) -> Option<Millis> {
        let (earliest, last) = self.expiry?;
        (seqs.first()? <= last).then_some(earliest)
    }

    /// Gives a backlog its messages. It must be one of those that were surveyed.
    pub fn fill(&self, backlog: &mut Backlog, seqs: &SeqSet) {
        if backlog.counts_bytes() {
            let offset = |seq| self.offsets[self.offsets.partition_point(|(bound, _)| *bound < seq)].1;
            backlog.bytes = seqs.runs_from(0).map(|run| offset(run.end) - offset(run.start)).sum();
        }
        let has_all = seqs.len() == self.lanes.iter().map(SeqSet::len).sum::<u64>();
        let has_lanes = backlog.lanes.len() > 1;
        for (lane, all) in backlog.lanes.iter_mut().zip(&self.lanes) {
            let live = match (has_lanes, has_all) {
                (false, _) => seqs.clone(),
                (true, false) if !all.is_empty() => {
                    seqs.runs_from(0).flat_map(|run| all.runs_within(run)).collect()
                }
                (true, _) => all.clone(),
            };
            *lane = Lane { waiting: live.clone(), live };
        }
    }
}
