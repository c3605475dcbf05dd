//! A topic keeps the last message that is marked `ActiveMQ.Retain`, for later subscribers. All such messages are in one
//! log of the store, and a topic holds only the sequence of its own.

use std::vec;

use crate::broker::Broker;
use crate::broker::budget::{BYTES_PER_UNIT, COPY, LOOK};
use crate::broker::checks::check_limit;
use crate::broker::commit::summary_of;
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::command::primitive::Primitive;
use crate::command::{BodyKind, Failure, Message};
use crate::store::{Durability, Id, Metadata, Seq, SeqSet};

/// The units of work for reading one message.
const READ: usize = 4 * COPY;

#[derive(Default)]
pub struct LastValues {
    /// The id of the log, of its reader and of the metadata. They are created with the first message.
    id: Option<Id>,
    next_seq: Seq,
    count: usize,
}

#[cfg(feature = "admin")]
impl LastValues {
    pub fn count(&self) -> usize {
        self.count
    }
}

#[inline]
pub fn is_marked_to_retain(message: &Message) -> bool {
    message.marshalled_properties.is_some()
        && matches!(
            message.property(Message::RETAIN.as_bytes()),
            Some(Primitive::Bool(true) | Primitive::String(b"true"))
        )
}

/// A marked message without a body only clears its topic's last value.
#[inline]
pub fn is_retained(message: &Message) -> bool {
    let framing = if message.kind == BodyKind::Text { size_of::<i32>() } else { 0 };
    is_marked_to_retain(message) && message.content.as_ref().is_some_and(|content| content.len() > framing)
}

impl Broker {
    pub(in crate::broker) fn check_retained_limit(&self, message: &Message) -> Result<(), Failure> {
        let (count, limit) = (self.last_values.count, self.settings.limits.retained_messages);
        let adds_one = || {
            let topic = message.destination.as_ref().and_then(|name| self.destinations.find(name));
            is_retained(message) && topic.is_none_or(|key| self.destinations[key].last_value.is_none())
        };
        if count >= limit && adds_one() { check_limit(count, limit, "retained_messages") } else { Ok(()) }
    }

    /// Replaces the topic's last value by a marked message.
    pub(in crate::broker) fn keep_last_value(&mut self, key: DestinationKey, message: &Message) {
        self.clear_last_value(key);
        if !is_retained(message) {
            return self.plan_collection(key, self.now);
        }
        let mut copy = message.clone();
        copy.edit_properties(&[Message::RETAIN], &[(Message::RETAINED, Primitive::Bool(true))]);
        // Each message draws an id, so that the ids stay ahead of this log's sequences too.
        let (fresh, values) = (self.next_id(), &mut self.last_values);
        let id = *values.id.get_or_insert_with(|| {
            self.store.define(fresh, Metadata::Retained);
            self.store.open_reader(fresh, fresh, Some(fresh), &[]);
            fresh
        });
        self.store.append(id, summary_of(values.next_seq, &copy), &copy, Durability::Persistent, &[id]);
        self.destinations[key].last_value = Some(values.next_seq);
        (values.next_seq, values.count) = (values.next_seq + 1, values.count + 1);
        self.budget.charge(COPY + copy.payload_len() / BYTES_PER_UNIT);
    }

    pub(super) fn clear_last_value(&mut self, key: DestinationKey) {
        if let Some((id, seq)) = self.last_values.id.zip(self.destinations[key].last_value.take()) {
            self.store.release(id, seq..seq + 1);
            self.last_values.count -= 1;
        }
    }

    /// Returns a topic's last value, unless that has expired.
    pub(in crate::broker) fn read_last_value(&mut self, key: DestinationKey) -> Option<Box<Message>> {
        let topic = self.destinations.get(key)?;
        let read = self.store.read_one(self.last_values.id?, topic.last_value?);
        let message = read
            .inspect_err(|error| log::error!("the retained message of {} is lost: {error}", topic.name()))
            .ok()?;
        self.budget.charge(READ + message.payload_len() / BYTES_PER_UNIT);
        if message.is_expired(self.now) {
            self.clear_last_value(key);
            self.plan_collection(key, self.now);
            return None;
        }
        Some(message)
    }

    /// Gives a backlog the last values of topics until the budget has come to `limit`. Returns whether none is left.
    pub(in crate::broker) fn replay_last_values(
        &mut self,
        key: BacklogKey,
        topics: &mut vec::IntoIter<DestinationKey>,
        limit: usize,
    ) -> bool {
        while self.backlogs.get(key).is_some()
            && let Some(topic) = topics.next()
        {
            self.budget.charge(LOOK);
            if let Some(message) = self.read_last_value(topic) {
                self.enqueue_for(key, message);
                self.ready.mark_dirty(key, &mut self.backlogs[key]);
            }
            if self.budget.used() >= limit && !topics.as_slice().is_empty() {
                return false;
            }
        }
        true
    }

    /// Each message is read once, for the name of its topic.
    pub(in crate::broker) fn recover_last_values(&mut self, id: Id, seqs: &SeqSet) {
        self.last_values = LastValues { id: Some(id), next_seq: self.ids.peek(), count: 0 };
        for seq in seqs.iter_from(0) {
            match self
                .store
                .read_one(id, seq)
                .map(|it| it.destination.clone().filter(|_| !it.is_expired(self.now)))
            {
                Ok(Some(name)) if !name.is_temporary() && !name.is_advisory() => {
                    let key = self.destinations.find(&name).unwrap_or_else(|| self.create_transient(&name));
                    self.clear_last_value(key);
                    (self.destinations[key].last_value, self.last_values.count) =
                        (Some(seq), self.last_values.count + 1);
                }
                Ok(_) => self.store.release(id, seq..seq + 1),
                Err(error) => log::error!("a retained message is lost: {error}"),
            }
        }
    }
}
