//! Decides what follows a message's failure: another try later, a dead letter, or nothing.

use std::time::Duration;

use super::failures::Cause;
use crate::broker::Broker;
use crate::broker::backlog::FAILURE_CAUSE;
use crate::broker::scheduler::{JOB_ID, REDELIVERY_DELAY, job_id};
use crate::broker::table::DestinationKey;
use crate::broker::tasks::millis;
use crate::command::primitive::Primitive;
use crate::command::{Destination, Message, Millis, Text};
use crate::config::{DeadLetterPolicy, DeadLetterTarget, RedeliveryPolicy, Right};

pub const ORIGINAL_EXPIRATION: &str = "originalExpiration";

pub enum Next {
    Nothing,
    Retry { job: Box<Message>, due: Millis },
    Letter { targets: Vec<DestinationKey>, letter: Box<Message> },
}

impl Broker {
    /// Applies the redelivery policy to a queue's poison message, and the dead-letter policy to all others. The
    /// message's `redelivery_counter` counts the broker's earlier retries.
    pub(super) fn next_for(
        &mut self,
        destination: DestinationKey,
        message: &Message,
        cause: &Cause,
        is_queue: bool,
    ) -> Next {
        let may_retry = is_queue && matches!(cause, Cause::Poison(_)) && !message.is_expired(self.now);
        let Some(redelivery) =
            self.destinations[destination].policy().redelivery.as_ref().filter(|_| may_retry)
        else {
            return self.dead_letter_for(destination, message, cause);
        };
        let tries = message.redelivery_counter.max(0) as u32;
        if redelivery.maximum_redeliveries.is_some_and(|maximum| tries >= maximum) {
            return match redelivery.send_to_dlq_if_max_retries_exceeded {
                true => self.dead_letter_for(destination, message, cause),
                false => Next::Nothing,
            };
        }
        let previous = message.property(REDELIVERY_DELAY.as_bytes()).and_then(Primitive::as_integer);
        let delay = millis(next_delay(redelivery, previous.filter(|_| tries > 0)));
        let (id, mut job) = (job_id(message), message.clone().into_box());
        job.edit_properties(
            &[],
            &[(REDELIVERY_DELAY, Primitive::Long(delay)), (JOB_ID, Primitive::String(id.as_bytes()))],
        );
        (job.redelivery_counter, job.transaction_id) = (job.redelivery_counter.saturating_add(1), None);
        Next::Retry { job, due: self.now.saturating_add(delay) }
    }

    fn dead_letter_for(&mut self, destination: DestinationKey, message: &Message, cause: &Cause) -> Next {
        let Some(source) = message.destination.as_ref().filter(|source| !source.is_advisory()) else {
            return Next::Nothing;
        };
        let policy = self.settings.policies.resolve(source);
        let DeadLetterPolicy { process_expired, process_non_persistent, expiration, .. } = policy.dead_letter;
        let is_dead_already = message.property(FAILURE_CAUSE.as_bytes()).is_some()
            && (message.original_destination.as_ref()).is_some_and(|origin| {
                queue_for(origin, &self.settings.policies.resolve(origin).dead_letter).as_ref()
                    == Some(source)
            });
        let target =
            if is_dead_already { Some(source.clone()) } else { queue_for(source, &policy.dead_letter) };
        let is_kept = (message.persistent || process_non_persistent)
            && (*cause != Cause::Expired || (process_expired && target.as_ref() != Some(source)));
        let Some(target) =
            target.filter(|target| is_kept && self.may_dead_letter(destination, message, target))
        else {
            return Next::Nothing;
        };

        let mut letter = message.clone().into_box();
        (letter.persistent, letter.redelivery_counter) = (true, 0);
        // A message that fails on the dead-letter queue itself goes to the back of that queue, unchanged.
        if is_dead_already {
            return Next::Letter { targets: self.ensure_destination(&target).into_iter().collect(), letter };
        }
        let cause = match cause {
            Cause::Poison(Some(exception)) => exception.to_string(),
            Cause::Poison(None) => "java.lang.Throwable: The consumer gave up on this message".into(),
            Cause::Expired => {
                format!("java.lang.Throwable: Message Expired. Expiration:{}", message.expiration)
            }
            Cause::Duplicate => format!("java.lang.Throwable: duplicate paged in from cursor for {source}"),
        };
        let cause = Text::encode(&cause);
        let mut properties = vec![
            (ORIGINAL_EXPIRATION, Primitive::Long(message.expiration)),
            (FAILURE_CAUSE, Primitive::String(&cause)),
        ];
        properties.extend(
            (!message.persistent).then_some(("originalDeliveryMode", Primitive::String(b"NON_PERSISTENT"))),
        );
        letter.edit_properties(&[], &properties);
        letter.expiration =
            expiration.map_or(0, |time_to_live| self.now.saturating_add(millis(time_to_live)));
        letter.original_transaction_id = letter.transaction_id.take();
        Next::Letter { targets: self.targets_via(&target, &letter), letter }
    }

    /// Sending to a temporary destination needs no right, so it must not be a way into the dead-letter queue. Its
    /// message becomes a dead letter only if both its owner and the sender could have sent it there themselves.
    fn may_dead_letter(&self, key: DestinationKey, message: &Message, target: &Destination) -> bool {
        let access = &self.settings.access;
        let Some(source) =
            message.destination.as_ref().filter(|source| source.is_temporary() && !access.is_open())
        else {
            return true;
        };
        let sender = message.user_id.as_ref().map(|name| access.user(&name.to_str()).or(access.anonymous()));
        let owner = self.destinations[self.destinations.find(source).unwrap_or(key)].owner();
        sender.is_none_or(|user| user.is_some_and(|user| access.allows(user, Right::Write, target)))
            && owner.is_some_and(|owner| self.may(owner, Right::Write, target))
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
