//! Lists, searches and opens the scheduled messages.

use std::ops::Bound;

use super::purge::unreadable;
use super::views::JobView;
use crate::broker::Broker;
use crate::broker::scheduler::{self, JobKey, number};
use crate::command::primitive::Primitive;
use crate::command::{Failure, FailureKind, Text};

const JOBS_PER_SLICE: usize = 128;
const JOB_BYTES_PER_SLICE: usize = 1 << 20;

impl Broker {
    /// Returns some of the jobs after `after`, the soonest first. The list is empty only if there are no more.
    pub fn view_jobs(&mut self, after: Option<JobKey>, count_max: usize) -> Result<Vec<JobView>, Failure> {
        let rest =
            self.scheduler.jobs_in((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let ranks: Vec<JobKey> = rest.take(count_max.min(JOBS_PER_SLICE)).collect();
        let (mut jobs, mut bytes) = (Vec::new(), 0);
        for rank in ranks {
            bytes += jobs.push_mut(self.read_job_view(rank)?).message.payload_len();
            if bytes > JOB_BYTES_PER_SLICE {
                break;
            }
        }
        Ok(jobs)
    }

    pub fn view_job(&mut self, rank: JobKey) -> Result<JobView, Failure> {
        let known = self.scheduler.jobs_in((Bound::Included(rank), Bound::Included(rank))).next();
        self.read_job_view(
            known.ok_or_else(|| FailureKind::IllegalState.because("That job has fired, or was removed"))?,
        )
    }

    fn read_job_view(&mut self, rank: JobKey) -> Result<JobView, Failure> {
        let message = *self.scheduler.read(rank, &mut self.store).map_err(unreadable)?;
        let [id, cron] =
            [scheduler::JOB_ID, scheduler::CRON].map(|name| match message.property(name.as_bytes()) {
                Some(Primitive::String(text)) => Some(Text::from_wire(text)),
                _ => None,
            });
        let [period, repeat] = [scheduler::PERIOD, scheduler::REPEAT]
            .map(|name| number(&message, name).ok().flatten().unwrap_or(0));
        Ok(JobView { rank, id, message, period, repeat, cron })
    }
}
