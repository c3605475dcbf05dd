//! A scheduled job of the source, and the send that schedules it at the target.

use crate::broker::scheduler::{CRON, DELAY, JOB_ID, PERIOD, REPEAT, number};
use crate::command::primitive::Primitive;
use crate::command::{ConnectionId, Message, MessageId, Millis, Text};

pub struct Job {
    pub id: Text,
    pub message: Box<Message>,
    /// The due time by the source's clock. ActiveMQ does not tell it.
    pub due: Option<Millis>,
}

impl Job {
    /// Reads a reply to a browse.
    pub fn of(mut reply: Box<Message>) -> Self {
        let (mut message, due) = match reply.take_enclosed_job() {
            Some((message, due)) => (message, Some(due)),
            None => (reply, None),
        };
        let id = match message.property(JOB_ID.as_bytes()) {
            Some(Primitive::String(id)) => Text::from_wire(id),
            _ => Text::default(),
        };
        if due.is_none() {
            // ActiveMQ's reply has lost the message's id, type and delivery mode. The new id is the same in each run.
            let producer = ConnectionId::new(format!("{id}-{}", message.timestamp)).producer(1, 1);
            (message.message_id, message.persistent, message.jms_type) =
                (Some(MessageId::new(&producer, 1)), true, None);
            message.destination = message.original_destination.take();
            // The series that a cron time starts has the cron job's message, and an id that names no producer.
            if id.to_str().rsplit(':').take(4).skip(1).take(2).any(|part| part.parse::<i64>().is_err()) {
                message.edit_properties(&[CRON], &[]);
            }
        }
        Self { id, message, due }
    }

    fn number(&self, name: &str) -> i64 {
        number(&self.message, name).ok().flatten().unwrap_or(0)
    }

    pub fn has_cron(&self) -> bool {
        matches!(self.message.property(CRON.as_bytes()), Some(Primitive::String(line)) if !line.trim_ascii().is_empty())
    }

    pub fn repeats(&self) -> bool {
        self.has_cron() || self.number(REPEAT) != 0
    }

    /// When the first firing was asked for, by the sender's clock.
    pub fn first_due(&self) -> Millis {
        let delay = Some(self.number(DELAY)).filter(|delay| *delay > 0).unwrap_or(self.number(PERIOD));
        self.message.timestamp.saturating_add(delay)
    }

    /// Sets the due time. ActiveMQ's message keeps its first count of repeats, so those that have passed are taken off.
    pub fn set_due(&mut self, due: Millis) {
        let (repeat, period) = (self.number(REPEAT), self.number(PERIOD));
        if repeat > 0 && period > 0 {
            let passed = due.saturating_sub(self.first_due()).max(0) / period;
            // A count that cannot be true comes from a wrong timestamp. Too many firings are better than too few.
            let rest = Some(repeat - passed).filter(|rest| *rest >= 0).unwrap_or(repeat);
            self.message.edit_properties(&[], &[(REPEAT, Primitive::Int(rest as i32))]);
        }
        self.due = Some(due);
    }

    /// Returns the message with its remaining delay. `now` is the source's time.
    pub fn to_send(&self, now: Millis) -> Box<Message> {
        let delay = self
            .due
            .filter(|_| !self.has_cron())
            .map(|due| (DELAY, Primitive::Long(due.saturating_sub(now).max(1))));
        let mut message = self.message.clone();
        message.edit_properties(&[JOB_ID], delay.as_slice());
        message
    }
}

/// Makes a job as young as its delay, since a later move from ActiveMQ counts the past firings from the timestamp.
pub fn restamp(message: &mut Message, now: Millis) {
    let age = now.saturating_sub(std::mem::replace(&mut message.timestamp, now));
    if message.expiration > 0 {
        message.expiration = message.expiration.saturating_add(age);
    }
}
