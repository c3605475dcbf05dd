//! Adds jobs, and fires them when they are due.

use super::blocked::JobKey;
use super::timing::{CRON, DELAY, JOB_ID, PERIOD, REDELIVERY_DELAY, REPEAT, Timing, job_id};
use crate::broker::Broker;
use crate::broker::budget::{BYTES_PER_UNIT, COPY};
use crate::broker::checks::check_limit;
use crate::broker::commit::{key_hash, summary_of};
use crate::broker::space::{Shortage, Source, Waiter};
use crate::broker::tasks::Task;
use crate::broker::trace::Event;
use crate::command::primitive::Primitive;
use crate::command::{Failure, Message, Millis};
use crate::store::{Durability, Id, Metadata, SeqSet, StoreError, Summary};

/// Reading a job and editing its properties take about as long as this many copies.
const COPIES_PER_FIRING: usize = 4;
/// A job waits this long if it cannot be read, or if it would add a job beyond the limit.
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
        self.trace(message, Event::Scheduled(due));
        // Each job draws an id, even if it is not used, so that the ids stay ahead of this log's sequences too.
        let fresh = self.next_id();
        let id = *self.scheduler.id.get_or_insert_with(|| {
            self.store.define(fresh, Metadata::Schedule);
            self.store.open_reader(fresh, fresh, Some(fresh), &[]);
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
        if self.scheduler.len() == 0 {
            self.ledger.note_no_jobs();
        }
        if let Some(&(due, _)) = self.scheduler.jobs.first() {
            self.tasks.plan_once(&mut self.scheduler.planned, due.max(self.now), Task::FireJobs);
        }
    }

    pub(in crate::broker) fn remove_job(&mut self, job @ (_, seq): JobKey) {
        if let (true, Some(id)) = (self.forget_job(job), self.scheduler.id) {
            self.store.release(id, seq..seq + 1);
        }
    }

    /// Takes a job off the lists, and returns whether it was on one.
    fn forget_job(&mut self, job: JobKey) -> bool {
        let line = self.scheduler.blocked.remove(job);
        // The next job of the line may be smaller, and the line's wait must end if there is none.
        line.into_iter().for_each(|line| self.wake_waiter(Waiter::Jobs(line)));
        line.is_some() || self.scheduler.jobs.remove(&job)
    }

    /// Fires one slice of the due jobs. One that lacks room joins its destination's line, and holds up no other.
    pub(in crate::broker) fn fire_jobs(&mut self) {
        self.scheduler.planned = None;
        let mut units = 0;
        while let Some(&job) =
            self.scheduler.jobs.first().filter(|(due, _)| *due <= self.now && !self.is_slice_over(units))
        {
            let Some(message) = self.read_job(job, &mut units) else { continue };
            let name = message.destination.clone();
            let shortage = match self.scheduler.blocked.has_line(&name) {
                true => None,
                false => match self.fire(job, message, &mut units) {
                    Ok(()) => continue,
                    Err(shortage) => Some(shortage),
                },
            };
            self.scheduler.jobs.remove(&job);
            let line = self.scheduler.blocked.push(name, job);
            shortage.iter().for_each(|shortage| self.wait_for_room(Waiter::Jobs(line), shortage, false));
        }
        self.plan_firing();
    }

    /// Fires the jobs of a line, as far as there is room.
    pub(in crate::broker) fn fire_blocked(&mut self, line: usize) {
        let (waiter, mut units) = (Waiter::Jobs(line), 0);
        while let Some(job) = self.scheduler.blocked.first(line) {
            if self.is_slice_over(units) {
                return self.continue_next_turn(waiter);
            }
            let has_progressed = units > 0;
            if let Some(message) = self.read_job(job, &mut units)
                && let Err(shortage) = self.fire(job, message, &mut units)
            {
                return self.wait_for_room(waiter, &shortage, has_progressed);
            }
        }
        self.scheduler.blocked.close(line);
        self.end_wait(waiter);
        self.plan_firing();
    }

    /// Reads a due job, or else puts it aside.
    fn read_job(&mut self, job: JobKey, units: &mut usize) -> Option<Box<Message>> {
        let outcome = self.scheduler.read(job, &mut self.store);
        let cost =
            COPIES_PER_FIRING * COPY + outcome.as_ref().map_or(0, |it| it.payload_len() / BYTES_PER_UNIT);
        self.budget.charge(cost);
        *units += cost;
        match outcome {
            Ok(message) => return Some(message),
            Err(error @ StoreError::Damaged { .. }) => {
                log::error!("a scheduled message is set aside for `wireloop store repair`: {error}");
                self.forget_job(job);
            }
            Err(error) => {
                log::error!("a scheduled message is postponed: {error}");
                self.postpone(job);
            }
        }
        None
    }

    fn postpone(&mut self, job @ (_, seq): JobKey) {
        self.forget_job(job);
        self.scheduler.jobs.insert((self.now + POSTPONEMENT, seq));
        self.plan_firing();
    }

    /// Replaces a job with its message and its next jobs, all in one commit, if there is room for them all.
    fn fire(&mut self, job: JobKey, message: Box<Message>, units: &mut usize) -> Result<(), Shortage> {
        let is_retry = message.property(REDELIVERY_DELAY.as_bytes()).is_some();
        let timing = if is_retry { Timing::default() } else { Timing::read(&message).unwrap_or_default() };
        if timing.cron.is_some() && self.scheduler.len() > self.settings.limits.scheduled_jobs {
            self.postpone(job);
            return Ok(());
        }
        let next = self.next_jobs(&message, &timing);
        // Each time of a cron line with repeats starts a series, which is a job of its own.
        let starts_series = timing.cron.is_some() && timing.repeat != 0;
        let mut firing = if is_retry { message } else { self.firing_of(message) };
        let targets = match &firing.destination {
            _ if starts_series => Vec::new(),
            // A retry goes back to its own queue, even if the settings forward from there.
            Some(queue) if is_retry => self.ensure_destination(queue).into_iter().collect(),
            _ => self.find_targets(&firing),
        };
        let source = Source::Job(self.scheduler.id.unwrap_or_default(), job.1);
        self.room_for_move(source, &targets, next.len() as u64, &firing)?;

        *units += self.routing_cost(&targets, &firing);
        self.remove_job(job);
        if timing.repeats() {
            firing.identify_anew(Some(self.system_producer.next_message_id()));
        }
        for (mut message, due) in next {
            if starts_series && message.property(CRON.as_bytes()).is_none() {
                message.identify_anew(firing.message_id.clone());
            }
            self.add_job(&message, due);
        }
        if firing.persistent {
            self.output.ask_for_sync();
        }
        let id = self.next_id();
        self.route_to(targets, id, firing);
        Ok(())
    }

    /// Returns the jobs that follow a firing, with their due times.
    fn next_jobs(&self, job: &Message, timing: &Timing) -> Vec<(Message, Millis)> {
        let mut next = Vec::new();
        if timing.cron.is_some() {
            next.extend(timing.first_due(self.now).map(|due| (job.clone(), due)));
        }
        if timing.repeat != 0 {
            let mut message = job.clone();
            let due = if timing.cron.is_some() {
                message.edit_properties(&[CRON], &[]);
                timing.first_due_without_cron(self.now)
            } else {
                message.edit_properties(&[], &[(REPEAT, Primitive::Int((timing.repeat.max(0) - 1) as i32))]);
                self.now.saturating_add(timing.period.max(1))
            };
            next.push((message, due));
        }
        next
    }

    /// Makes the message that a job sends. Its time to live starts now.
    fn firing_of(&self, mut message: Box<Message>) -> Box<Message> {
        message.edit_properties(&[DELAY, PERIOD, REPEAT, CRON], &[]);
        if message.expiration > 0 && message.timestamp > 0 {
            message.expiration =
                self.now.saturating_add(message.expiration.saturating_sub(message.timestamp));
            message.timestamp = self.now;
        }
        message
    }
}
