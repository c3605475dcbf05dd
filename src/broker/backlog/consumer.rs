//! A consumer's window: what it has been sent, and how much more it may get.

use std::collections::VecDeque;

use crate::broker::PeerId;
use crate::broker::backlog::{Interest, Slot};
use crate::broker::consume::browse::Browse;
use crate::broker::table::{BacklogKey, BindingKey};
use crate::command::{ConsumerId, ConsumerInfo, Destination, Message, MessageId, MessageKey, Millis};
use crate::store::Id;

/// A message that is out with a consumer. Its body stays with the backlog, or only in the store.
pub struct InFlight {
    pub backlog: BacklogKey,
    pub slot: Slot,
    pub key: MessageKey,
    pub broker_sequence: i64,
    pub arrived_at: Millis,
    pub redeliveries: u32,
    /// Its number among its consumer's deliveries.
    pub number: u64,
}

impl InFlight {
    #[inline]
    pub fn new(backlog: BacklogKey, slot: Slot, message: &Message, redeliveries: u32, number: u64) -> Self {
        let key = message.message_id.as_ref().map(MessageId::key).unwrap_or_default();
        let (broker_sequence, arrived_at) = (message.broker_sequence(), message.broker_in_time);
        Self { backlog, slot, key, broker_sequence, arrived_at, redeliveries, number }
    }
}

pub enum Reading {
    /// From queues, durable subscriptions or positions: acks name messages.
    Tracked,
    /// From a non-durable subscription: acks only open the window.
    Live,
    /// Likewise.
    Browse(Box<Browse>),
}

/// What a consumer with prefetch 0 has asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pull {
    None,
    /// One message, whenever it comes.
    Indefinite,
    Until(Millis),
    /// One message now, or the word that there is none.
    Immediate,
    /// What there is now, and then an end marker in any case. With the consumer's deliveries before it.
    Batch(u64),
}

pub struct Consumer {
    pub id: ConsumerId,
    pub peer: PeerId,
    /// Higher for a younger consumer.
    pub age: Id,
    pub destination: Destination,
    pub info: Box<ConsumerInfo>,
    pub interest: Interest,
    pub reading: Reading,
    pub prefetch: u32,
    /// What delivered acks have added to the window or, with prefetch 0, what is left of a pull.
    pub extension: u64,
    /// All that is unacknowledged, or acknowledged only in an open transaction.
    pub outstanding: u64,
    /// In the order of dispatch. What a transaction has acknowledged is with that transaction.
    pub dispatched: VecDeque<InFlight>,
    pub pull: Pull,
    pub bindings: Vec<(BacklogKey, BindingKey)>,
    /// The seats at which it was found without room, the longest waiting first.
    pub parked: VecDeque<(BacklogKey, BindingKey)>,
    /// Whether its link will wake it when the congestion ends.
    pub is_stalled: bool,
    /// Advisories must not be overtaken by messages that depend on them.
    pub ignores_congestion: bool,
    pub deliveries: u64,
    pub acknowledged: u64,
    /// When it last acknowledged something, or got something to acknowledge after having nothing.
    pub last_progress: Millis,
}

impl Consumer {
    /// How many more messages its window takes.
    #[inline]
    pub fn credit(&self) -> u64 {
        match self.prefetch {
            0 => self.extension,
            prefetch => (u64::from(prefetch) + self.extension).saturating_sub(self.outstanding),
        }
    }

    #[inline]
    pub fn has_credit(&self) -> bool {
        self.credit() > 0
    }

    #[inline]
    pub fn count_delivery(&mut self, now: Millis) {
        if self.outstanding == 0 {
            self.last_progress = now;
        }
        self.outstanding += 1;
        self.deliveries += 1;
        if self.prefetch == 0 {
            self.extension -= 1;
        }
    }

    pub fn widen(&mut self, count: u64) {
        if self.prefetch > 0 {
            self.extension = self.extension.saturating_add(count).min(u64::MAX / 2);
        }
    }

    #[inline]
    pub fn narrow(&mut self, count: u64) {
        if self.prefetch > 0 {
            self.extension = self.extension.saturating_sub(count);
        }
    }

    #[inline]
    pub fn count_settled(&mut self, count: u64, now: Millis) {
        let count = count.min(self.outstanding);
        self.narrow(count);
        self.outstanding -= count;
        self.acknowledged += count;
        self.last_progress = now;
    }
}
