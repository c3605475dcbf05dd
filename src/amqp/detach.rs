//! Ends links, at the client's wish or for a fault.

use super::codes::DETACH;
use super::connection::{Amqp, Purpose};
use super::decode::Value;
use super::deliver::Consumer;
use super::encode::put_frame;
use super::fault::{Fault, optional};
use super::outcome::Outcome;
use super::receive::{Producer, Target};
use crate::command::internal::Operation;
use crate::command::{Cacheable, Destination, DestinationInfo, Outbound, RemoveInfo, RemoveSubscriptionInfo};

impl Amqp {
    /// Closing a durable link deletes its subscription, and only detaching keeps it.
    pub(super) fn detach(&mut self, link: i64, channel: u16, handle: u32, is_closed: bool) {
        let durable =
            self.consumers.get(&link).and_then(|consumer| consumer.durable.clone()).filter(|_| is_closed);
        let purpose = Purpose::Detach { channel, handle, is_closed };
        self.handle_count -= 1;
        match (self.release_link(link), durable) {
            // This is the client's reply to the broker's own `detach`.
            (None, _) => {}
            (_, None) => self.wait_for(Operation::Barrier, purpose),
            (_, durable) => {
                let (client_id, subscription_name) = durable.unzip();
                self.wait_for(
                    RemoveSubscriptionInfo { client_id, subscription_name, ..Default::default() },
                    purpose,
                );
            }
        }
    }

    #[cold]
    pub(super) fn fail_link(&mut self, link: i64, fault: Fault, out: &mut Outbound) {
        let is_closed = self.consumers.get(&link).is_none_or(|consumer| consumer.durable.is_none());
        if let Some((channel, handle)) = self.release_link(link) {
            log::debug!("a link of {} is detached: {:?}", self.container, fault.description);
            self.write_detach(channel, handle, is_closed, Some(fault), out);
        }
    }

    pub(super) fn write_detach(
        &self,
        channel: u16,
        handle: u32,
        is_closed: bool,
        fault: Option<Fault>,
        out: &mut Outbound,
    ) {
        let error = fault.as_ref().map(Fault::encode);
        put_frame(
            &mut out.bytes,
            channel,
            DETACH,
            &[Value::Uint(handle), Value::Bool(is_closed), optional(&error)],
        );
    }

    /// Gives up all that a link holds, and returns its channel and its handle if it was attached.
    pub(super) fn release_link(&mut self, link: i64) -> Option<(u16, u32)> {
        if let Some(consumer) = self.consumers.remove(&link) {
            return Some(self.release_consumer(consumer));
        }
        let Producer { id, channel, handle, target, node, partial, .. } = self.producers.remove(&link)?;
        self.partial_bytes -= partial.map_or(0, |partial| partial.payload.len());
        match target {
            Target::Coordinator => self.abandon_transactions(link),
            _ => self.adapter.tell(RemoveInfo { object_id: Some(id.to_object()), ..Default::default() }),
        }
        self.remove_node(node);
        Some((channel, handle))
    }

    /// An unsettled delivery counts as a failed one, unless the source's default outcome says otherwise.
    fn release_consumer(&mut self, consumer: Consumer) -> (u16, u32) {
        let link = consumer.id.value();
        self.waiting_bytes -= consumer.waiting.iter().map(|(message, _)| message.footprint()).sum::<usize>();
        let mut unsent: Vec<u64> = consumer.waiting.iter().map(|(_, number)| *number).collect();
        if let Some(state) = self.channels.get_mut(&consumer.channel) {
            state.blocked.remove(&link);
            if let Some(unfinished) = state.unfinished.take_if(|it| it.link == link) {
                self.waiting_bytes -= unfinished.charge;
                unsent.extend(unfinished.presettled);
            }
            self.copied_bytes -=
                if consumer.has_had_unsettled { state.unsettled.remove_link(link) } else { 0 };
        }
        // More may come from the broker before it learns of the end.
        for numbers in unsent
            .into_iter()
            .map(|number| number..number + 1)
            .chain(std::iter::once(consumer.received + 1..u64::MAX))
        {
            self.adapter.tell(Outcome::Released.settlement(&consumer.id, numbers, None));
        }
        let mut removal = self.adapter.removal(&consumer.id);
        if consumer.default_outcome == Some(Outcome::Released) {
            removal.last_delivered_sequence_id = RemoveInfo::NONE_DELIVERED;
        }
        self.adapter.tell(removal);
        self.remove_node(consumer.node);
        (consumer.channel, consumer.handle)
    }

    /// A node that another link still reads stays until the connection ends.
    pub(super) fn remove_node(&mut self, node: Option<Destination>) {
        node.into_iter().for_each(|node| {
            self.adapter.tell(self.adapter.destination_change(node, DestinationInfo::REMOVE))
        });
    }
}
