//! The consumer: receives messages, passes them to the checker, works on them, replies and acknowledges.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Context;

use super::checker::Arrival;
use super::meter::Traffic;
use super::options::{AckMode, Half};
use super::plan::Plan;
use super::properties::SHARD;
use super::stamp::Stamp;
use super::transactions::Transactions;
use super::wire::{SESSION, Wire};
use crate::command::{
    BodyKind, Cacheable, ConnectionId, ConsumerInfo, Destination, Message, MessageAck, MessageDispatch,
    MessageId, ProducerInfo, RemoveInfo, RemoveSubscriptionInfo, Text,
};
use crate::config;

const RANGE_LEN_MAX: u32 = 200;

pub struct Consumer {
    index: u32,
    /// Whether this takes the replies of the producer with that index.
    takes_replies: bool,
    /// The subscriptions, indexed by the value of their consumer ids.
    subscriptions: Vec<Subscription>,
    transactions: Transactions,
    /// The messages that a consumer which takes its time has not begun, and the one that it is working on.
    inbox: VecDeque<MessageDispatch>,
    at_work: Option<(Duration, MessageDispatch, Option<Stamp>)>,
    replies_sent: i64,
}

struct Subscription {
    index: u32,
    /// The pending ack, which covers the messages that have not been acknowledged.
    ack: MessageAck,
}

impl Consumer {
    pub fn new(index: u32, takes_replies: bool) -> Self {
        let (subscriptions, transactions, inbox, at_work) = Default::default();
        Self { index, takes_replies, subscriptions, transactions, inbox, at_work, replies_sent: 0 }
    }

    /// Returns the client id, which is the same in both halves of a run.
    pub fn client_id(&self, plan: &Plan) -> Text {
        format!("{}.consumer-{}", plan.name, self.index).into()
    }

    pub fn subscribe(&mut self, wire: &mut Wire, connection: &ConnectionId, plan: &Plan) {
        let args = &plan.args;
        if self.takes_replies {
            return self.subscribe_to(
                self.index,
                &plan.reply_queue_of(self.index),
                None,
                wire,
                connection,
                plan,
            );
        }
        if args.request_reply {
            let producer_id = Some(connection.producer(SESSION, 1));
            let header = wire.header(true);
            wire.send(ProducerInfo { header, producer_id, ..Default::default() });
        }
        for index in plan.subscriptions_of(self.index) {
            let selector = args.selectors.then(|| {
                // STOMP's properties are strings.
                let quote = if plan.broker.wire == config::Wire::Stomp { "'" } else { "" };
                format!("{SHARD} = {quote}{}{quote}", index / args.destinations).into()
            });
            self.subscribe_to(index, plan.destination_of(index), selector, wire, connection, plan);
        }
    }

    fn subscribe_to(
        &mut self,
        index: u32,
        destination: &Destination,
        selector: Option<Text>,
        wire: &mut Wire,
        connection: &ConnectionId,
        Plan { args, .. }: &Plan,
    ) {
        let consumer_id = Some(connection.consumer(SESSION, self.subscriptions.len() as i64));
        let info = ConsumerInfo {
            header: wire.header(true),
            consumer_id: consumer_id.clone(),
            destination: Some(destination.clone()),
            prefetch_size: args.prefetch as i32,
            dispatch_async: true,
            selector,
            subscription_name: args.durable.then(|| index.to_string().into()),
            ..ConsumerInfo::default()
        };
        wire.send(info);
        let ack_type =
            if args.ack == AckMode::Individual { MessageAck::INDIVIDUAL } else { MessageAck::STANDARD };
        let ack = MessageAck {
            ack_type,
            consumer_id,
            destination: Some(destination.clone()),
            ..MessageAck::default()
        };
        self.subscriptions.push(Subscription { index, ack });
    }

    /// Forgets what the broker will deliver again, because the connection is lost.
    pub fn abandon(&mut self) {
        self.subscriptions.clear();
        self.transactions.abandon();
        (self.inbox, self.at_work) = Default::default();
    }

    /// Returns whether the message is a reply that has not come before.
    #[inline]
    pub fn receive(
        &mut self,
        dispatch: &mut MessageDispatch,
        wire: &mut Wire,
        connection: &ConnectionId,
        traffic: &mut Traffic<'_>,
        now: Duration,
    ) -> anyhow::Result<bool> {
        if traffic.plan.args.work.is_some() && !self.takes_replies {
            self.inbox.push_back(dispatch.clone());
            return Ok(false);
        }
        let arrival = self.begin(dispatch, traffic, now)?;
        self.finish(dispatch, stamp_of(&arrival), wire, connection, traffic.plan);
        Ok(self.takes_replies && matches!(arrival, Arrival::New(_)))
    }

    /// Goes on with the messages that take time, and returns when the current one will be done. Ctrl-C skips the work.
    pub fn work(
        &mut self,
        wire: &mut Wire,
        connection: &ConnectionId,
        traffic: &mut Traffic<'_>,
    ) -> anyhow::Result<Option<Duration>> {
        let (plan, now) = (traffic.plan, traffic.meter.now());
        // The next message begins when the last was due to end, so that late timers do not slow the consumer.
        let mut free_since = now;
        loop {
            if let Some((end, mut dispatch, stamp)) =
                self.at_work.take_if(|(end, ..)| *end <= now || plan.is_interrupted())
            {
                self.finish(&mut dispatch, stamp, wire, connection, plan);
                free_since = end.min(now);
            }
            if self.at_work.is_none()
                && let Some(dispatch) = self.inbox.pop_front()
            {
                let stamp = stamp_of(&self.begin(&dispatch, traffic, now)?);
                let start = stamp.map_or(now, |stamp| free_since.max(stamp.time.min(now)));
                self.at_work =
                    Some((start + stamp.map_or(Duration::ZERO, |it| plan.work_for(it)), dispatch, stamp));
            } else {
                return Ok(self.at_work.as_ref().map(|(end, ..)| *end));
            }
        }
    }

    #[inline]
    fn begin(
        &mut self,
        dispatch: &MessageDispatch,
        traffic: &mut Traffic<'_>,
        now: Duration,
    ) -> anyhow::Result<Arrival> {
        let Some(message) = &dispatch.message else { return Ok(Arrival::Misrouted) };
        let subscription =
            dispatch.consumer_id.as_ref().and_then(|id| self.subscriptions.get(id.value() as usize));
        let index = subscription.context("the broker dispatched to a consumer that does not exist")?.index;
        let body = message.content.as_deref().unwrap_or_default();
        let arrival = match self.takes_replies {
            true => traffic.checker.check_reply(index, body)?,
            false => traffic.checker.check(index, body)?,
        };
        if let (Arrival::New(stamp), true) = (&arrival, self.takes_replies == traffic.plan.args.request_reply)
        {
            traffic.meter.record(stamp.time, now);
            traffic.meter.hurried +=
                u64::from(traffic.plan.args.work.is_some() && traffic.plan.is_interrupted());
        }
        Ok(arrival)
    }

    #[inline]
    fn finish(
        &mut self,
        dispatch: &mut MessageDispatch,
        stamp: Option<Stamp>,
        wire: &mut Wire,
        connection: &ConnectionId,
        plan: &Plan,
    ) {
        let (args, Some(message), Some(id)) = (&plan.args, &mut dispatch.message, &dispatch.consumer_id)
        else {
            return;
        };
        // A repeated request is answered too, because its first reply may have gone with a connection.
        if let Some(stamp) = stamp.filter(|_| args.request_reply && !self.takes_replies && !wire.is_leaving) {
            self.reply(message, stamp, wire, connection, plan);
        }
        let subscription = &mut self.subscriptions[id.value() as usize];
        let ack = &mut subscription.ack;
        if ack.message_count == 0 {
            ack.first_message_id.clone_from(&message.message_id);
        }
        // The swap leaves the message an id to decode the next one over.
        std::mem::swap(&mut ack.last_message_id, &mut message.message_id);
        ack.message_count += 1;
        let range_len = match (args.ack, args.transaction) {
            (AckMode::Individual, _) | (AckMode::Auto, None) => 1,
            _ if plan.broker.wire == config::Wire::Mqtt => 1,
            (_, Some(len)) => len.min(args.prefetch),
            (AckMode::Range, None) => RANGE_LEN_MAX.min(args.prefetch.div_ceil(2)),
        };
        if ack.message_count as u32 >= range_len {
            subscription.acknowledge(wire, connection, args.transaction.map(|_| &mut self.transactions));
            if args.transaction.is_some_and(|len| self.transactions.acked >= len.min(args.prefetch)) {
                self.transactions.commit(wire, connection);
            }
        }
    }

    fn reply(
        &mut self,
        request: &Message,
        stamp: Stamp,
        wire: &mut Wire,
        connection: &ConnectionId,
        plan: &Plan,
    ) {
        self.replies_sent += 1;
        let producer = connection.producer(SESSION, 1);
        let reply = Message {
            kind: BodyKind::Bytes,
            header: wire.header(false),
            message_id: Some(MessageId::new(&producer, self.replies_sent)),
            producer_id: Some(producer),
            destination: Some(plan.reply_queue_of(stamp.stream % plan.args.producers)),
            persistent: plan.args.persistent,
            priority: 4,
            content: request.content.clone(),
            ..Message::default()
        };
        wire.send_message(&reply);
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
        if let Some((_, mut dispatch, _)) = self.at_work.take() {
            self.finish(&mut dispatch, None, wire, connection, plan);
        }
        self.acknowledge_all(wire, connection, plan);
        if !plan.args.durable || plan.args.only == Some(Half::Fill) {
            return;
        }
        for subscription in &self.subscriptions {
            let (header, object_id) =
                (wire.header(false), subscription.ack.consumer_id.as_ref().map(Cacheable::to_object));
            wire.send(RemoveInfo {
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
            wire.send(removal);
        }
    }
}

#[inline]
fn stamp_of(arrival: &Arrival) -> Option<Stamp> {
    match arrival {
        Arrival::New(stamp) | Arrival::Duplicate(stamp) => Some(*stamp),
        Arrival::Misrouted => None,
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
        wire.send_ack(&self.ack);
        self.ack.message_count = 0;
    }
}
