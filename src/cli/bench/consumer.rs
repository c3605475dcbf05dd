//! The consumer: receives messages, passes them to the checker, and acknowledges them.

use std::time::Duration;

use anyhow::Context;

use super::meter::Traffic;
use super::plan::Plan;
use super::properties::SHARD;
use super::wire::{SESSION, Transactions, Wire};
use super::{AckMode, Half};
use crate::command::{
    Cacheable, ConnectionId, ConsumerInfo, MessageAck, MessageDispatch, RemoveInfo, RemoveSubscriptionInfo,
    Text,
};

const RANGE_LEN_MAX: u32 = 200;

pub struct Consumer {
    index: u32,
    /// The subscriptions, indexed by the value of their consumer ids.
    subscriptions: Vec<Subscription>,
    transactions: Transactions,
}

struct Subscription {
    index: u32,
    /// The pending ack, which covers the messages that have not been acknowledged.
    ack: MessageAck,
}

impl Consumer {
    pub fn new(index: u32) -> Self {
        Self { index, subscriptions: Vec::new(), transactions: Transactions::default() }
    }

    /// Returns the client id, which is the same in both halves of a run.
    pub fn client_id(&self, plan: &Plan) -> Text {
        format!("{}.consumer-{}", plan.name, self.index).into()
    }

    pub fn subscribe(&mut self, wire: &mut Wire, connection: &ConnectionId, plan: &Plan) {
        let args = &plan.args;
        let is_individual = args.ack == AckMode::Individual;
        let ack_type = if is_individual { MessageAck::INDIVIDUAL } else { MessageAck::STANDARD };
        for (id_value, index) in (0..).zip(plan.subscriptions_of(self.index)) {
            let info = ConsumerInfo {
                header: wire.header(true),
                consumer_id: Some(connection.consumer(SESSION, id_value)),
                destination: Some(plan.destination_of(index).clone()),
                prefetch_size: args.prefetch as i32,
                dispatch_async: true,
                selector: args.selectors.then(|| format!("{SHARD} = {}", index / args.destinations).into()),
                subscription_name: args.durable.then(|| index.to_string().into()),
                ..ConsumerInfo::default()
            };
            wire.send(&info);
            let (consumer_id, destination) = (info.consumer_id, info.destination);
            let ack = MessageAck { ack_type, consumer_id, destination, ..MessageAck::default() };
            self.subscriptions.push(Subscription { index, ack });
        }
    }

    #[inline]
    pub fn receive(
        &mut self,
        dispatch: MessageDispatch,
        wire: &mut Wire,
        connection: &ConnectionId,
        traffic: &mut Traffic<'_>,
        now: Duration,
    ) -> anyhow::Result<()> {
        let Some(mut message) = dispatch.message else { return Ok(()) };
        let subscription =
            dispatch.consumer_id.and_then(|id| self.subscriptions.get_mut(id.value() as usize));
        let subscription = subscription.context("the broker dispatched to a consumer that does not exist")?;
        if let Some(time) =
            traffic.checker.check(subscription.index, message.content.as_deref().unwrap_or_default())?
        {
            traffic.meter.record(time, now);
        }

        let (args, ack) = (&traffic.plan.args, &mut subscription.ack);
        if ack.message_count == 0 {
            ack.first_message_id.clone_from(&message.message_id);
        }
        ack.last_message_id = message.message_id.take();
        ack.message_count += 1;
        let range_len = match (args.ack, args.transaction) {
            (AckMode::Individual, _) | (AckMode::Auto, None) => 1,
            (_, Some(len)) => len.min(args.prefetch),
            (AckMode::Range, None) => RANGE_LEN_MAX.min(args.prefetch.div_ceil(2)),
        };
        if ack.message_count as u32 >= range_len {
            subscription.acknowledge(wire, connection, args.transaction.map(|_| &mut self.transactions));
            if args.transaction.is_some_and(|len| self.transactions.acked >= len.min(args.prefetch)) {
                self.transactions.commit(wire, connection);
            }
        }
        Ok(())
    }

    /// Acknowledges even the messages that do not fill a range or a transaction. Returns whether there were
    /// any.
    pub fn acknowledge_all(&mut self, wire: &mut Wire, connection: &ConnectionId, plan: &Plan) -> bool {
        let mut has_sent = false;
        for subscription in self.subscriptions.iter_mut().filter(|it| it.ack.message_count > 0) {
            subscription.acknowledge(wire, connection, plan.args.transaction.map(|_| &mut self.transactions));
            has_sent = true;
        }
        self.transactions.commit(wire, connection) || has_sent
    }

    pub fn unsubscribe(&mut self, wire: &mut Wire, connection: &ConnectionId, plan: &Plan) {
        self.acknowledge_all(wire, connection, plan);
        if !plan.args.durable || plan.args.only == Some(Half::Fill) {
            return;
        }
        for subscription in &self.subscriptions {
            let object_id = subscription.ack.consumer_id.as_ref().map(Cacheable::to_object);
            let header = wire.header(false);
            wire.send(&RemoveInfo {
                header,
                object_id,
                last_delivered_sequence_id: RemoveInfo::NONE_DELIVERED,
            });
            let removal = RemoveSubscriptionInfo {
                header: wire.header(true),
                connection_id: Some(connection.clone()),
                subscription_name: Some(subscription.index.to_string().into()),
                client_id: Some(self.client_id(plan)),
            };
            wire.send(&removal);
        }
    }
}

impl Subscription {
    #[inline]
    fn acknowledge(&mut self, wire: &mut Wire, connection: &ConnectionId, within: Option<&mut Transactions>) {
        // A duplicate may arrive after the connection's removal has been sent.
        if wire.is_leaving {
            return;
        }
        if let Some(transactions) = within {
            self.ack.transaction_id = Some(transactions.current(wire, connection));
            transactions.acked += self.ack.message_count as u32;
        }
        self.ack.header = wire.header(false);
        wire.send(&self.ack);
        self.ack.message_count = 0;
    }
}
