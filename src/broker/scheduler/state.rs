//! The scheduled jobs, and the management requests that are under way.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Bound;

use super::blocked::{Blocked, JobKey};

use crate::broker::commit::{StoreHandle, key_hash};
use crate::broker::peer::PeerId;
use crate::command::{Destination, Message, Millis, Text};
use crate::store::{Id, Seq, StoreError};

#[derive(Default)]
pub struct Scheduler {
    /// The id of the log, of its reader and of the metadata. They are created with the first job.
    pub(super) id: Option<Id>,
    pub(super) next_seq: Seq,
    /// The jobs that wait for their time.
    pub(super) jobs: BTreeSet<JobKey>,
    pub(super) blocked: Blocked,
    pub(super) planned: Option<Millis>,
    pub(super) requests: VecDeque<SchedulerRequest>,
}

/// A message to the management topic. Its client waits until the request has passed over all its jobs.
pub struct SchedulerRequest {
    pub(super) peer: PeerId,
    pub(super) action: Action,
    /// The jobs that are left to look at.
    pub(super) rest: (Bound<JobKey>, Bound<JobKey>),
}

pub enum Action {
    Browse {
        reply_to: Destination,
        is_exact: bool,
    },
    /// A cron job shares its id with its series, and the message's id tells them apart.
    Remove {
        job_id: Text,
        message_id: Option<Text>,
    },
    RemoveAll,
}

impl Scheduler {
    pub fn len(&self) -> usize {
        self.jobs.len() + self.blocked.len()
    }

    /// Grows whenever a job fires or is removed.
    #[cfg(feature = "network")]
    pub fn removed(&self) -> u64 {
        self.next_seq.wrapping_sub(self.len() as u64)
    }

    #[cfg(feature = "admin")]
    pub fn blocked_in(&self, line: usize) -> usize {
        self.blocked.len_of(line)
    }

    /// Returns the jobs within two bounds, the soonest first.
    pub fn jobs_in(&self, bounds: (Bound<JobKey>, Bound<JobKey>)) -> impl Iterator<Item = JobKey> {
        let (mut timed, mut blocked) =
            (self.jobs.range(bounds).copied().peekable(), self.blocked.range(bounds).peekable());
        std::iter::from_fn(move || {
            blocked.next_if(|job| timed.peek().is_none_or(|other| job < other)).or_else(|| timed.next())
        })
    }

    pub fn read(&self, (_, seq): JobKey, store: &mut StoreHandle) -> Result<Box<Message>, StoreError> {
        store.read_one(self.id.unwrap_or_default(), seq)
    }

    /// Keeps those of `jobs` that may have this id, going by the hashes in the index.
    pub fn candidates_for(
        &self,
        job_id: &Text,
        mut jobs: Vec<JobKey>,
        store: &mut StoreHandle,
    ) -> Result<Vec<JobKey>, StoreError> {
        jobs.sort_unstable_by_key(|(_, seq)| *seq);
        let (seqs, mut summaries) = (jobs.iter().map(|(_, seq)| *seq).collect::<Vec<_>>(), Vec::new());
        store.summarize(self.id.unwrap_or_default(), &seqs, &mut summaries)?;
        let hash = key_hash(job_id.as_bytes());
        let candidates = jobs.into_iter().zip(summaries).filter(|(_, summary)| summary.key_hash == hash);
        Ok(candidates.map(|(job, _)| job).collect())
    }
}
