//! Sends a message that has failed to the dead-letter queue, or schedules another try.

use std::time::Duration;

use crate::broker::Broker;
use crate::broker::backlog::{FAILURE_CAUSE, InFlight, Reject, Role, Slot};
use crate::broker::client::Reply;
use crate::broker::peer::PeerId;
use crate::broker::scheduler::{JOB_ID, REDELIVERY_DELAY, job_id};
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::broker::tasks::millis;
use crate::command::primitive::Primitive;
use crate::command::{Destination, Message, MessageAck, Text, Throwable};
use crate::config::{DeadLetterPolicy, DeadLetterTarget, RedeliveryPolicy};

pub const ORIGINAL_EXPIRATION: &str = "originalExpiration";

#[derive(Clone, Copy)]
pub enum Cause<'a> {
    Poison(Option<&'a Throwable>),
    Expired,
    Duplicate,
}

impl Broker {
    /// Handles a claimed message that a dispatch has found expired, or found to be a duplicate.
    pub(super) fn reject(&mut self, key: BacklogKey, slot: Slot, reject: Reject) {
        self.backlogs[key].settle(slot, &mut self.store.releases());
        let destination = self.backlogs[key].destination();
        match reject {
            Reject::Expired(message) => self.expire(destination, message),
            Reject::Duplicate(message) => self.dead_letter(destination, message, Cause::Duplicate),
        }
    }

    /// Handles the messages that a consumer has reported as poison or as expired.
    pub(super) fn give_up_on(&mut self, _: PeerId, entries: Vec<InFlight>, ack: &MessageAck) -> Reply {
        entries.into_iter().for_each(|entry| self.give_up_on_one(entry, ack));
        Reply::Done
    }

    fn give_up_on_one(&mut self, entry: InFlight, ack: &MessageAck) {
        let Some(backlog) = self.backlogs.get_mut(entry.backlog) else { return };
        let mut message = match backlog.read_one(entry.slot.seq, &mut self.store) {
            Ok(message) => message,
            Err(error) => {
                log::error!("a message cannot be dead-lettered, and stays where it is: {error}");
                return self.take_back(entry, 1);
            }
        };
        backlog.settle(entry.slot, &mut self.store.releases());
        let (destination, is_queue) = (backlog.destination(), matches!(backlog.role(), Role::Queue));
        message.redelivery_counter = message.redelivery_counter.saturating_add_unsigned(entry.redeliveries);
        if ack.ack_type == MessageAck::EXPIRED {
            return self.expire(destination, message);
        }
        self.destinations.count(destination, |counters| counters.dequeued += 1);
        let cause = Cause::Poison(ack.poison_cause.as_deref());
        if is_queue {
            self.retry_or_dead_letter(destination, message, cause)
        } else {
            self.dead_letter(destination, message, cause)
        }
        self.note_room();
    }

    /// Dead-letters a message. It must have left its backlog in the current commit, so that a crash leaves it in
    /// exactly one of the two.
    pub(super) fn dead_letter(
        &mut self,
        destination: DestinationKey,
        mut message: Box<Message>,
        cause: Cause<'_>,
    ) {
        let Some(source) = message.destination.clone().filter(|source| !source.is_advisory()) else { return };
        let policy = self.settings.policies.resolve(&source);
        let DeadLetterPolicy { process_expired, process_non_persistent, expiration, .. } = policy.dead_letter;
        let is_dead_already = message.property(FAILURE_CAUSE.as_bytes()).is_some()
            && (message.original_destination.as_ref()).is_some_and(|origin| {
                queue_for(origin, &self.settings.policies.resolve(origin).dead_letter).as_ref()
                    == Some(&source)
            });
        let target =
            if is_dead_already { Some(source.clone()) } else { queue_for(&source, &policy.dead_letter) };
        let is_kept = match cause {
            Cause::Expired => process_expired && target.as_ref() != Some(&source),
            Cause::Poison(_) | Cause::Duplicate => true,
        };
        let Some(target) = target.filter(|_| is_kept && (message.persistent || process_non_persistent))
        else {
            return;
        };
        self.destinations.count(destination, |counters| counters.dead_lettered += 1);
        self.advise_dead_lettered(destination, &message);

        // A message that fails on the dead-letter queue itself goes to the back of that queue, unchanged.
        if !is_dead_already {
            let cause = match cause {
                Cause::Poison(Some(throwable)) => throwable.to_string(),
                Cause::Poison(None) => "java.lang.Throwable: The consumer gave up on this message".into(),
                Cause::Expired => {
                    format!("java.lang.Throwable: Message Expired. Expiration:{}", message.expiration)
                }
                Cause::Duplicate => {
                    format!("java.lang.Throwable: duplicate paged in from cursor for {source}")
                }
            };
            let cause = Text::encode(&cause);
            let mut properties = vec![
                (ORIGINAL_EXPIRATION, Primitive::Long(message.expiration)),
                (FAILURE_CAUSE, Primitive::String(&cause)),
            ];
            properties.extend(
                (!message.persistent)
                    .then_some(("originalDeliveryMode", Primitive::String(b"NON_PERSISTENT"))),
            );
            message.edit_properties(&[], &properties);
            message.expiration =
                expiration.map_or(0, |time_to_live| self.now.saturating_add(millis(time_to_live)));
            message.original_transaction_id = message.transaction_id.take();
        }
        (message.persistent, message.redelivery_counter) = (true, 0);
        if !is_dead_already {
            self.route_via(&target, message);
        } else if let Some(queue) = self.ensure_destination(&target) {
            self.publish(queue, message);
        }
    }

    /// Applies the redelivery policy. The message's `redelivery_counter` counts the broker's earlier retries.
    pub(super) fn retry_or_dead_letter(
        &mut self,
        destination: DestinationKey,
        mut message: Box<Message>,
        cause: Cause<'_>,
    ) {
        let policy = self.destinations[destination].policy().clone();
        let Some(redelivery) = policy.redelivery.as_ref().filter(|_| !message.is_expired(self.now)) else {
            return self.dead_letter(destination, message, cause);
        };
        let tries = message.redelivery_counter.max(0) as u32;
        if redelivery.maximum_redeliveries.is_some_and(|maximum| tries >= maximum) {
            if redelivery.send_to_dlq_if_max_retries_exceeded {
                self.dead_letter(destination, message, cause);
            }
            return;
        }
        let previous = message.property(REDELIVERY_DELAY.as_bytes()).and_then(Primitive::as_integer);
        let delay = millis(next_delay(redelivery, previous.filter(|_| tries > 0)));
        let job_id = job_id(&message);
        message.edit_properties(
            &[],
            &[(REDELIVERY_DELAY, Primitive::Long(delay)), (JOB_ID, Primitive::String(job_id.as_bytes()))],
        );
        message.redelivery_counter = message.redelivery_counter.saturating_add(1);
        message.transaction_id = None;
        self.add_job(&message, self.now.saturating_add(delay));
    }
}

fn next_delay(policy: &RedeliveryPolicy, previous: Option<i64>) -> Duration {
    let delay = match previous {
        None => policy.initial_redelivery_delay,
        Some(previous @ 1..) if policy.back_off_multiplier > 1.0 => {
            Duration::from_millis((previous as f64 * policy.back_off_multiplier) as u64)
        }
        Some(_) => policy.redelivery_delay,
    };
    delay.min(policy.maximum_redelivery_delay.unwrap_or(Duration::MAX))
}

fn queue_for(source: &Destination, policy: &DeadLetterPolicy) -> Option<Destination> {
    match &policy.target {
        DeadLetterTarget::Shared(queue) => Some(queue.clone()),
        DeadLetterTarget::Individual { queue_prefix, topic_prefix, suffix } => {
            let prefix = if source.is_queue() { queue_prefix } else { topic_prefix };
            let name = [&Text::encode(prefix), source.name().as_bytes(), &Text::encode(suffix)].concat();
            Some(Destination::queue(Text::from_wire(&name)))
        }
        DeadLetterTarget::Discard => None,
    }
}
