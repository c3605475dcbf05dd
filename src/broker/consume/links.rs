//! Consumers that are steered as AMQP's links are: by credit, and by outcomes for numbered deliveries.

use std::ops::Range;

use crate::broker::Broker;
use crate::broker::backlog::{InFlight, Pull, Reading, Role};
use crate::broker::budget::PUSH;
use crate::broker::peer::PeerId;
use crate::broker::table::ConsumerKey;
use crate::command::internal::{Fate, FoundSubscription, LinkOperation};
use crate::command::{Failure, FailureKind, MessageAck, Text, Throwable};

impl Broker {
    pub(in crate::broker) fn control_link(
        &mut self,
        peer: PeerId,
        operation: LinkOperation,
    ) -> Result<(), Failure> {
        match operation {
            LinkOperation::Credit { consumer, limit, drains } => {
                self.clients[peer]
                    .consumer(&consumer)
                    .into_iter()
                    .for_each(|key| self.set_credit(key, limit, drains));
                Ok(())
            }
            LinkOperation::Settle { consumer, numbers, fate } => self.clients[peer]
                .consumer(&consumer)
                .map_or(Ok(()), |key| self.settle_numbered(peer, key, numbers, fate)),
            LinkOperation::Find(keys) => self.find_subscription(peer, keys),
            LinkOperation::Found(_) => Ok(()),
        }
    }

    fn set_credit(&mut self, key: ConsumerKey, limit: u64, drains: bool) {
        let consumer = &mut self.consumers[key];
        consumer.is_presettled = !matches!(consumer.reading(), Reading::Tracked);
        let credit = limit.saturating_sub(consumer.deliveries());
        self.begin_pull(key, if drains { Pull::Immediate } else { Pull::Indefinite }, credit);
    }

    fn settle_numbered(
        &mut self,
        peer: PeerId,
        key: ConsumerKey,
        numbers: Range<u64>,
        fate: Fate,
    ) -> Result<(), Failure> {
        let (range, plain) = (self.consumers[key].in_flight().numbered(numbers), MessageAck::default());
        let outcome = match fate {
            _ if range.is_empty() => return Ok(()),
            Fate::Consumed(transaction_id) => self
                .settle_range(
                    peer,
                    key,
                    range,
                    &MessageAck { ack_type: MessageAck::STANDARD, transaction_id, ..plain },
                )
                .map(drop),
            Fate::Poisoned(class) => {
                let poison_cause =
                    class.map(|class| Box::new(Throwable { class: Some(class), ..Default::default() }));
                self.settle_range(
                    peer,
                    key,
                    range,
                    &MessageAck { ack_type: MessageAck::POISON, poison_cause, ..plain },
                )
                .map(drop)
            }
            Fate::Returned { has_failed } => {
                let consumer = &mut self.consumers[key];
                let entries: Vec<InFlight> = consumer.in_flight().entries_in(range.clone()).collect();
                consumer.in_flight_mut().remove(range);
                consumer.count_settled(entries.len() as u64, self.now);
                self.budget.charge(3 * PUSH * entries.len());
                entries.into_iter().for_each(|entry| self.take_back(entry, has_failed.into()));
                Ok(())
            }
        };
        self.finish_settling(key);
        self.wake(key);
        outcome
    }

    fn find_subscription(&mut self, peer: PeerId, keys: [(Text, Text); 2]) -> Result<(), Failure> {
        let missing = FailureKind::InvalidDestination
            .because(format_args!("There is no durable subscription named {}", keys[0].1));
        let find = |key: (Text, Text)| Some((self.durables.subscription(&key.0, &key.1)?, key));
        let Some((backlog, key)) = keys.into_iter().find_map(find) else { return Err(missing) };
        let Role::Durable(durable) = self.backlogs[backlog].role() else { return Err(missing) };
        let (destination, selector, no_local) =
            (durable.destination.clone(), durable.selector.clone(), durable.no_local);
        self.output.send(
            peer,
            LinkOperation::Found(Box::new(FoundSubscription { key, destination, selector, no_local })),
        );
        Ok(())
    }
}
