//! The broker's own id, and the one counter for all other ids.

use super::store::StoreHandle;
use crate::command::{BrokerId, Text};
use crate::store::{Id, Metadata, Recovered};

const BROKER_METADATA: Id = 0;
/// The stored ceiling rises by this much at a time, so that it is rarely written.
const CEILING_STEP: u64 = 1 << 24;

/// Hands out the ids of logs, readers and metadata, and each message's `brokerSequenceId`. The counter never runs
/// backwards, even across a crash, because the store has a ceiling that stays ahead of it.
pub struct Ids {
    broker: BrokerId,
    next: u64,
    ceiling: u64,
}

impl Ids {
    /// `fresh_id` becomes the broker's id if the store has none.
    pub fn recover(recovered: &Recovered, fresh_id: &Text) -> Self {
        let (broker, ceiling) = match recovered.metadata.first() {
            Some((_, Metadata::Broker { broker_id, ceiling })) => (broker_id, *ceiling),
            _ => (fresh_id, BROKER_METADATA + 1),
        };
        Self { broker: BrokerId::new(broker.clone()), next: ceiling, ceiling }
    }

    pub fn broker(&self) -> &BrokerId {
        &self.broker
    }

    /// Returns the id that will be drawn next.
    pub fn peek(&self) -> Id {
        self.next
    }

    #[inline]
    pub fn draw(&mut self, store: &mut StoreHandle) -> Id {
        if self.next == self.ceiling {
            self.raise_ceiling(store);
        }
        self.next += 1;
        self.next - 1
    }

    #[cold]
    fn raise_ceiling(&mut self, store: &mut StoreHandle) {
        self.ceiling += CEILING_STEP;
        let broker_id = self.broker.name().clone();
        store.define(BROKER_METADATA, Metadata::Broker { broker_id, ceiling: self.ceiling });
    }
}
