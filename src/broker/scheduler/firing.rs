//! Adds jobs, and fires them when they are due.

use super::state::JobKey;
use super::timing::{CRON, DELAY, JOB_ID, PERIOD, REDELIVERY_DELAY, REPEAT, Timing, job_id};
use crate::broker::Broker;
use crate::broker::checks::check_limit;
use crate::broker::commit::{key_hash, summary_of};
use crate::broker::publish::Claim;
use crate::broker::tasks::Task;
use crate::command::primitive::Primitive;
use crate::command::{Failure, Message, Millis};
use crate::store::{Durability, Id, Metadata, Seq, SeqSet, StoreError, Summary};

const FIRINGS_PER_SLICE: usize = 256;
const FIRED_BYTES_PER_SLICE: usize = 1 << 20;
/// A job waits this long if it cannot be read, or if it repeats and its destination is full.
const POSTPONEMENT: Millis = 1000;

impl Broker {
    pub(in crate::broker) fn check_job_limit(&self) -> Result<(), Failure> {
        check_limit(self.scheduler.len(), self.settings.limits.scheduled_jobs, "scheduled_jobs")
    }

    /// Turns an admitted send into a job.
    pub(in crate::broker) fn add_new_job(&mut self, mut message: Box<Message>, timing: &Timing) {
        let id = job_id(&message);
        message.edit_properties(&[REDELIVERY_DELAY], &[(JOB_ID, Primitive::String(id.as_bytes()))]);
        message.transaction_id = None;
        self.add_job(&message, timing.first_due(self.now).unwrap_or(self.now));
    }

    pub(in crate::broker) fn add_job(&mut self, message: &Message, due: Millis) {
        // Each job draws an id, even if it is not used, so that the ids stay ahead of this log's sequences too.
        let fresh = self.next_id();
        let id = *self.scheduler.id.get_or_insert_with(|| {
            self.store.define(fresh, Metadata::Schedule);
            self.store.open_reader(fresh, fresh, Some(fresh), None);
            fresh
        });
        let seq = self.scheduler.next_seq;
        self.scheduler.next_seq += 1;
        let key_hash = match message.property(JOB_ID.as_bytes()) {
            Some(Primitive::String(job_id)) => key_hash(job_id),
            _ => 0,
        };
        let summary = Summary { deadline: due, key_hash, ..summary_of(seq, message) };
        self.store.append(id, summary, message, Durability::Persistent, &[id]);
        self.scheduler.jobs.insert((due, seq));
        self.tasks.plan_once(&mut self.scheduler.planned, due, Task::FireJobs);
    }

    pub(in crate::broker) fn recover_jobs(&mut self, id: Id, seqs: &SeqSet) -> Result<(), StoreError> {
        let mut jobs = Vec::new();
        self.store.for_each_summary(id, seqs, |summary| jobs.push((summary.deadline, summary.seq)))?;
        let scheduler = &mut self.scheduler;
        (scheduler.id, scheduler.next_seq) = (Some(id), self.ids.peek());
        scheduler.jobs = jobs.into_iter().collect();
        self.plan_firing();
        Ok(())
    }

    fn plan_firing(&mut self) {
        if let Some(&(due, _)) = self.scheduler.jobs.first() {
            self.tasks.plan_once(&mut self.scheduler.planned, due.max(self.now), Task::FireJobs);
        }
    }

    pub(in crate::broker) fn remove_job(&mut self, job @ (_, seq): JobKey) {
        if let (true, Some(id)) = (self.scheduler.jobs.remove(&job), self.scheduler.id) {
            self.store.release(id, seq..seq + 1);
            self.note_room();
        }
    }

    pub(in crate::broker) fn fire_jobs(&mut self) {
        self.scheduler.planned = None;
        let due = self.scheduler.jobs.range(..=(self.now, Seq::MAX)).take(FIRINGS_PER_SLICE);
        let mut bytes = 0;
        for job in due.copied().collect::<Vec<_>>() {
            match self.scheduler.read(job, &mut self.store) {
                Ok(message) => {
                    bytes += message.payload_len();
                    self.fire(job, message);
                }
                Err(error @ StoreError::Damaged { .. }) => {
                    log::error!("a scheduled message is set aside for `wireloop store repair`: {error}");
                    self.scheduler.jobs.remove(&job);
                }
                Err(error) => {
                    log::error!("a scheduled message is postponed: {error}");
                    self.postpone(job);
                }
            }
            if bytes > FIRED_BYTES_PER_SLICE {
                break;
            }
        }
        self.plan_firing();
    }

    fn postpone(&mut self, job @ (_, seq): JobKey) {
        self.scheduler.jobs.remove(&job);
        self.scheduler.jobs.insert((self.now + POSTPONEMENT, seq));
    }

    fn fire(&mut self, job: JobKey, mut message: Box<Message>) {
        if message.property(REDELIVERY_DELAY.as_bytes()).is_some() {
            self.remove_job(job);
            if let Some(queue) = message.destination.as_ref().and_then(|name| self.ensure_destination(name)) {
                self.publish(queue, message);
            }
            return;
        }
        let timing = Timing::read(&message).unwrap_or_default();
        if timing.cron.is_none() && timing.repeat == 0 {
            self.remove_job(job);
            return self.route_firing(message);
        }

        // A job that fires once only moves a message. One that repeats adds messages, so flow control applies to it.
        let targets = self.find_targets(&message);
        let is_full = self.shortage(&targets, &message, Claim::Stored { beside: 0 }).is_some();
        if is_full || self.scheduler.len() > self.settings.limits.scheduled_jobs && timing.cron.is_some() {
            return self.postpone(job);
        }
        self.remove_job(job);
        let mut next = message.clone();
        message.message_id = Some(self.system_producer.next_message_id());
        if timing.cron.is_none() {
            next.edit_properties(&[], &[(REPEAT, Primitive::Int((timing.repeat - 1).max(-1) as i32))]);
            self.add_job(&next, self.now.saturating_add(timing.period.max(1)));
            return self.route_firing(message);
        }
        if let Ok(due) = timing.first_due(self.now) {
            self.add_job(&next, due);
        }
        if timing.repeat == 0 {
            return self.route_firing(message);
        }
        message.edit_properties(&[CRON], &[]);
        self.add_job(&message, timing.without_cron().first_due(self.now).unwrap_or(self.now));
    }

    /// Routes one firing of a job. Its time to live starts now.
    fn route_firing(&mut self, mut message: Box<Message>) {
        message.edit_properties(&[DELAY, PERIOD, REPEAT, CRON], &[]);
        if message.expiration > 0 && message.timestamp > 0 {
            message.expiration =
                self.now.saturating_add(message.expiration.saturating_sub(message.timestamp));
            message.timestamp = self.now;
        }
        self.route(message);
    }
}
