//! What becomes of a message that was given up on: another try later, or the dead-letter queue.

use std::time::Duration;

use crate::broker::scheduler::firing::{self as schedule, JOB_ID};
use crate::broker::table::DestinationKey;
use crate::broker::{Broker, millis};
use crate::command::primitive::Primitive;
use crate::command::{Destination, Message, Text, Throwable};
use crate::config::{DeadLetterPolicy, DeadLetterTarget, RedeliveryPolicy};

pub const FAILURE_CAUSE: &str = "dlqDeliveryFailureCause";
pub const ORIGINAL_EXPIRATION: &str = "originalExpiration";
/// The last delay of a retry. The stock client also takes it as the sign that the broker counts redeliveries.
pub const REDELIVERY_DELAY: &str = "redeliveryDelay";

#[derive(Clone, Copy)]
pub enum Cause<'a> {
    Poison(Option<&'a Throwable>),
    Expired,
    Duplicate,
}

impl Broker {
    /// The message has left its backlog in this same commit, so it is never in both places or in neither.
    pub(in crate::broker) fn dead_letter(
        &mut self,
        place: DestinationKey,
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
        self.count(place, |counters| counters.dead_lettered += 1);
        self.advise_dead_lettered(place, &message);

        // One that is poisoned on the dead-letter queue itself goes to the back of it, as it was.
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
            message.expiration = expiration.map_or(0, |time_to_live| self.after(time_to_live));
            message.original_transaction_id = message.transaction_id.take();
        }
        (message.persistent, message.redelivery_counter) = (true, 0);
        if !is_dead_already {
            self.route_via(&target, message);
        } else if let Some(queue) = self.ensure_destination(&target) {
            self.publish(queue, message);
        }
    }

    /// `redelivery_counter` is how often the broker has tried the message again.
    pub(in crate::broker) fn retry_or_dead_letter(
        &mut self,
        place: DestinationKey,
        mut message: Box<Message>,
        cause: Cause<'_>,
    ) {
        let policy = self.destinations[place].policy.clone();
        let Some(redelivery) = policy.redelivery.as_ref().filter(|_| !message.is_expired(self.now)) else {
            return self.dead_letter(place, message, cause);
        };
        let tries = message.redelivery_counter.max(0) as u32;
        if redelivery.maximum_redeliveries.is_some_and(|maximum| tries >= maximum) {
            if redelivery.send_to_dlq_if_max_retries_exceeded {
                self.dead_letter(place, message, cause);
            }
            return;
        }
        let previous = message.property(REDELIVERY_DELAY.as_bytes()).and_then(Primitive::as_integer);
        let delay = millis(next_delay(redelivery, previous.filter(|_| tries > 0)));
        let job_id = schedule::job_id(&message);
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
