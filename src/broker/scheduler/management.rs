//! The scheduler's management topic. A request browses or removes jobs in slices, while its client waits.

use std::ops::Bound;

use super::blocked::JobKey;
use super::state::{Action, SchedulerRequest};
use super::timing::{JOB_ID, job_id, number};
use crate::broker::Broker;
use crate::broker::checks::required;
use crate::broker::client::{Reply, Wait};
use crate::broker::peer::PeerId;
use crate::broker::tasks::Task;
use crate::command::primitive::Primitive;
use crate::command::{Destination, DestinationKind, Failure, FailureKind, Message, Millis, Text};
use crate::config::Right;
use crate::store::{Seq, StoreError};

const READS_PER_SLICE: usize = 256;
const BYTES_PER_SLICE: usize = 1 << 20;
const JOBS_PER_SLICE: usize = 4096;

pub fn is_management_topic(destination: &Destination) -> bool {
    destination.kind() == DestinationKind::Topic
        && destination.name().as_bytes() == b"ActiveMQ.Scheduler.Management"
}

impl Broker {
    pub(in crate::broker) fn request_jobs(
        &mut self,
        peer: PeerId,
        request: &Message,
    ) -> Result<Reply, Failure> {
        let action = match (request.property(b"AMQ_SCHEDULER_ACTION"), request.property(JOB_ID.as_bytes())) {
            (Some(Primitive::String(b"BROWSE")), _) => {
                let reply_to = required(&request.reply_to, "JMSReplyTo")?.normalized().into_owned();
                self.open_for_sending(peer, &reply_to)?;
                Action::Browse { reply_to, is_exact: request.is_exact_job_request() }
            }
            (Some(Primitive::String(b"REMOVE")), Some(Primitive::String(id))) => {
                let message_id = request.correlation_id.clone().filter(|_| request.is_exact_job_request());
                Action::Remove { job_id: Text::from_wire(id), message_id }
            }
            (Some(Primitive::String(b"REMOVEALL")), _) => Action::RemoveAll,
            _ => {
                let reason =
                    "AMQ_SCHEDULER_ACTION must be BROWSE, REMOVEALL, or REMOVE with a scheduledJobId";
                return Err(FailureKind::MessageFormat.because(reason));
            }
        };
        let start = number(request, "ACTION_START_TIME")?.unwrap_or(Millis::MIN);
        let end = number(request, "ACTION_END_TIME")?.unwrap_or(Millis::MAX).max(start);
        let rest = (Bound::Included((start, 0)), Bound::Included((end, Seq::MAX)));
        if self.scheduler.requests.is_empty() {
            self.tasks.plan(self.now, Task::ManageJobs);
        }
        self.scheduler.requests.push_back(SchedulerRequest { peer, action, rest });
        Ok(self.clients[peer].wait_for(Wait::Scheduler(request.header)))
    }

    pub(in crate::broker) fn manage_jobs(&mut self) {
        let Some(mut request) = self.scheduler.requests.pop_front() else { return };
        if self.clients.get(request.peer).is_some() {
            let mark = self.store.mark();
            let outcome = self.run_request(&mut request);
            if self.store.mark() != mark {
                self.note_change(request.peer);
            }
            match outcome {
                Ok(false) => self.scheduler.requests.push_back(request),
                outcome => self.resume(request.peer, outcome.map(|_| Reply::Done)),
            }
        }
        if !self.scheduler.requests.is_empty() {
            self.tasks.plan(self.now, Task::ManageJobs);
        }
    }

    /// Serves one slice of a request, and returns whether it was the last. A user sees and removes only the jobs for
    /// destinations that it has the right to.
    fn run_request(&mut self, request: &mut SchedulerRequest) -> Result<bool, Failure> {
        let unreadable = |error: StoreError| FailureKind::General.because(error);
        let count =
            if matches!(request.action, Action::Remove { .. }) { JOBS_PER_SLICE } else { READS_PER_SLICE };
        let mut jobs: Vec<JobKey> = self.scheduler.jobs_in(request.rest).take(count).collect();
        let Some(&last) = jobs.last() else { return Ok(true) };
        request.rest.0 = Bound::Excluded(last);
        if let Action::Remove { job_id, .. } = &request.action {
            jobs = self.scheduler.candidates_for(job_id, jobs, &mut self.store).map_err(unreadable)?;
        }
        let mut bytes = 0;
        for job in jobs {
            if bytes > BYTES_PER_SLICE && !matches!(request.action, Action::Remove { .. }) {
                request.rest.0 = Bound::Included(job);
                break;
            }
            let mut message = self.scheduler.read(job, &mut self.store).map_err(unreadable)?;
            bytes += message.payload_len();
            let members = message.destination.as_ref().map(Destination::members).unwrap_or_default();
            let is_anothers = |member: &Destination| {
                let is_owner = |key| self.check_owner(request.peer, key).is_ok();
                member.is_temporary()
                    && !self.settings.access.is_open()
                    && !self.destinations.find(member).is_some_and(is_owner)
            };
            let may = |right| {
                members.iter().all(|member| self.may(request.peer, right, member) && !is_anothers(member))
            };
            match &request.action {
                Action::Browse { reply_to, is_exact } if may(Right::Read) => {
                    if *is_exact {
                        message = Message::enclosing_job(message, job.0);
                    }
                    message.original_destination = message.destination.replace(reply_to.clone());
                    (message.message_id, message.persistent) =
                        (Some(self.system_producer.next_message_id()), false);
                    message.expiration = 0;
                    self.route(message).map_err(|shortage| self.refusal_for(&shortage))?;
                }
                Action::Remove { job_id: id, message_id }
                    if message.property(JOB_ID.as_bytes()) != Some(Primitive::String(id.as_bytes()))
                        || message_id.as_ref().is_some_and(|id| *id != job_id(&message)) => {}
                Action::Remove { .. } | Action::RemoveAll if may(Right::Write) => self.remove_job(job),
                _ => {}
            }
        }
        Ok(false)
    }
}
