//! The scheduler. A job is a message in a log of its own, and only its due time stays in memory.

use std::collections::{BTreeSet, VecDeque};

use crate::broker::backlog::{for_each_summary, key_hash, summary_of};
use crate::broker::consume::dead_letter::REDELIVERY_DELAY;
use crate::broker::publish::flow::Claim;
use crate::broker::scheduler::management::SchedulerRequest;
use crate::broker::tasks::Task;
use crate::broker::{Broker, check_limit, scheduler::cron};
use crate::command::primitive::Primitive;
use crate::command::{Failure, FailureKind, Message, Millis, Text};
use crate::store::{Durability, Id, Metadata, Seq, SeqSet, StoreError, Summary};

pub const DELAY: &str = "AMQ_SCHEDULED_DELAY";
pub const PERIOD: &str = "AMQ_SCHEDULED_PERIOD";
pub const REPEAT: &str = "AMQ_SCHEDULED_REPEAT";
pub const CRON: &str = "AMQ_SCHEDULED_CRON";
pub const JOB_ID: &str = "scheduledJobId";
const REPEAT_MAX: i64 = 1000;
const FIRINGS_PER_SLICE: usize = 256;
const FIRED_BYTES_PER_SLICE: usize = 1 << 20;
/// A job that repeats waits this long when its destination is full, or when it cannot be read.
const POSTPONEMENT: Millis = 1000;

/// When it is due, and where it is in the log.
pub type Job = (Millis, Seq);

#[derive(Default)]
pub struct Scheduler {
    /// Of the log, its reader and the fact, from the first job on.
    pub id: Option<Id>,
    next_seq: Seq,
    pub jobs: BTreeSet<Job>,
    planned: Option<Millis>,
    pub requests: VecDeque<SchedulerRequest>,
}

/// A message's scheduling properties.
#[derive(Default)]
pub struct Timing {
    delay: Millis,
    period: Millis,
    /// How many more times; negative is for ever.
    repeat: i64,
    cron: Option<String>,
}

impl Timing {
    /// `None` for a message that is to go now. One that has a job's id has had its wait.
    #[inline(always)]
    pub fn of(message: &Message) -> Result<Option<Self>, Failure> {
        match message.marshalled_properties.is_some() && Self::is_asked_for(message) {
            true => Self::read(message).map(Some),
            false => Ok(None),
        }
    }

    pub fn is_asked_for(message: &Message) -> bool {
        let asks = |key: &[u8]| [DELAY, PERIOD, CRON].iter().any(|name| name.as_bytes() == key);
        message.properties().map_while(Result::ok).any(|(key, value)| asks(key) && value != Primitive::Null)
            && message.property(JOB_ID.as_bytes()).is_none()
    }

    fn read(message: &Message) -> Result<Self, Failure> {
        let cron = match message.property(CRON.as_bytes()) {
            None | Some(Primitive::Null) => None,
            Some(Primitive::String(line)) => {
                Some(Text::decode(line).trim().to_owned()).filter(|line| !line.is_empty())
            }
            Some(_) => return Err(FailureKind::MessageFormat.because(format_args!("{CRON} is not a string"))),
        };
        let [delay, period, repeat] =
            [DELAY, PERIOD, REPEAT].map(|name| number(message, name).map(Option::unwrap_or_default));
        Ok(Self { delay: delay?.max(0), period: period?.max(0), repeat: repeat?, cron })
    }

    fn first_due(&self, now: Millis) -> Result<Millis, String> {
        let wait = if self.delay > 0 { self.delay } else { self.period };
        Ok(match &self.cron {
            // Each of its times starts a series, which does the waiting.
            Some(line) if self.repeat != 0 => cron::next_after(line, now)?,
            Some(line) => cron::next_after(line, now)?.saturating_add(self.delay),
            None => now.saturating_add(wait),
        })
    }
}

/// A property that is a whole number, or the text of one.
pub fn number(message: &Message, name: &str) -> Result<Option<i64>, Failure> {
    let value = match message.property(name.as_bytes()) {
        None | Some(Primitive::Null) => return Ok(None),
        Some(Primitive::String(text)) => Text::decode(text).trim().parse().ok(),
        Some(other) => other.as_integer(),
    };
    value
        .map(Some)
        .ok_or_else(|| FailureKind::MessageFormat.because(format_args!("{name} is not a whole number")))
}

pub fn job_id(message: &Message) -> Text {
    message.message_id.as_ref().map(ToString::to_string).unwrap_or_default().into()
}

impl Broker {
    pub(in crate::broker) fn check_job(&self, timing: &Timing) -> Result<(), Failure> {
        if timing.repeat > REPEAT_MAX {
            let reason = format_args!(
                "The scheduled repeat value is too large: {} is over {REPEAT_MAX}",
                timing.repeat
            );
            return Err(FailureKind::MessageFormat.because(reason));
        }
        let refusal =
            |cause| FailureKind::MessageFormat.because(format_args!("{CRON} is not valid: {cause}"));
        timing.first_due(self.now).map_err(refusal)?;
        check_limit(self.scheduler.jobs.len(), self.settings.limits.scheduled_jobs, "scheduled_jobs")
    }

    pub(in crate::broker) fn add_new_job(&mut self, mut message: Box<Message>, timing: &Timing) {
        let id = job_id(&message);
        message.edit_properties(&[REDELIVERY_DELAY], &[(JOB_ID, Primitive::String(id.as_bytes()))]);
        message.transaction_id = None;
        self.add_job(&message, timing.first_due(self.now).unwrap_or(self.now));
    }

    pub(in crate::broker) fn add_job(&mut self, message: &Message, due: Millis) {
        // Drawn also when it is not used, so that ids stay ahead of this log's sequences too.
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

    pub(in crate::broker) fn recover_schedule(&mut self, id: Id, seqs: &SeqSet) -> Result<(), StoreError> {
        let mut jobs = Vec::new();
        for_each_summary(&mut *self.store, id, seqs, |summary| jobs.push((summary.deadline, summary.seq)))?;
        self.scheduler = Scheduler {
            id: Some(id),
            next_seq: self.ids.next,
            jobs: jobs.into_iter().collect(),
            ..Scheduler::default()
        };
        self.plan_firing();
        Ok(())
    }

    fn plan_firing(&mut self) {
        if let Some(&(due, _)) = self.scheduler.jobs.first() {
            self.tasks.plan_once(&mut self.scheduler.planned, due.max(self.now), Task::FireJobs);
        }
    }

    pub(in crate::broker) fn read_job(&mut self, seq: Seq) -> Result<Box<Message>, StoreError> {
        let mut messages = Vec::with_capacity(1);
        self.store.read(self.scheduler.id.unwrap_or_default(), &[seq], 1, &mut messages)?;
        Ok(messages.pop().expect("a read gives at least one message"))
    }

    pub(in crate::broker) fn remove_job(&mut self, job @ (_, seq): Job) {
        if let (true, Some(id)) = (self.scheduler.jobs.remove(&job), self.scheduler.id) {
            self.store.release(id, seq..seq + 1);
            self.note_room();
        }
    }

    pub(in crate::broker) fn fire_jobs(&mut self) {
        self.scheduler.planned = None;
        let due = self.scheduler.jobs.range(..=(self.now, Seq::MAX)).take(FIRINGS_PER_SLICE);
        let mut bytes = 0;
        for job @ (_, seq) in due.copied().collect::<Vec<_>>() {
            match self.read_job(seq) {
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

    fn postpone(&mut self, job @ (_, seq): Job) {
        self.scheduler.jobs.remove(&job);
        self.scheduler.jobs.insert((self.now + POSTPONEMENT, seq));
    }

    fn fire(&mut self, job: Job, mut message: Box<Message>) {
        if message.property(REDELIVERY_DELAY.as_bytes()).is_some() {
            self.remove_job(job);
            let queue = message.destination.as_ref().and_then(|queue| self.ensure_destination(queue));
            return queue.into_iter().for_each(|queue| self.publish(queue, message.clone()));
        }
        let timing = Timing::read(&message).unwrap_or_default();
        if timing.cron.is_none() && timing.repeat == 0 {
            self.remove_job(job);
            return self.release_job(message);
        }

        // Unlike a move, a job that repeats adds messages without end, so it is subject to flow control.
        let targets = self.find_targets(&message);
        let is_full = self.shortage(&targets, &message, Claim::Stored { beside: 0 }).is_some();
        if is_full || self.scheduler.jobs.len() > self.settings.limits.scheduled_jobs && timing.cron.is_some()
        {
            return self.postpone(job);
        }
        self.remove_job(job);
        let mut next = message.clone();
        message.message_id = Some(self.system_producer.next_message_id());
        if timing.cron.is_none() {
            next.edit_properties(&[], &[(REPEAT, Primitive::Int((timing.repeat - 1).max(-1) as i32))]);
            self.add_job(&next, self.now.saturating_add(timing.period.max(1)));
            return self.release_job(message);
        }
        if let Ok(due) = timing.first_due(self.now) {
            self.add_job(&next, due);
        }
        if timing.repeat == 0 {
            return self.release_job(message);
        }
        message.edit_properties(&[CRON], &[]);
        self.add_job(&message, Timing { cron: None, ..timing }.first_due(self.now).unwrap_or(self.now));
    }

    /// Routes one firing, with its time to live starting now.
    fn release_job(&mut self, mut message: Box<Message>) {
        message.edit_properties(&[DELAY, PERIOD, REPEAT, CRON], &[]);
        if message.expiration > 0 && message.timestamp > 0 {
            message.expiration =
                self.now.saturating_add(message.expiration.saturating_sub(message.timestamp));
            message.timestamp = self.now;
        }
        self.route(message);
    }
}
