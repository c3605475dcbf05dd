//! Sends stamped messages, as fast as its limits allow or on a schedule.

use std::time::Duration;

use bytes::BytesMut;

use super::meter::Traffic;
use super::plan::Plan;
use super::wire::{SESSION, Transactions, Wire};
use crate::command::{BodyKind, ConnectionId, Message, MessageId, ProducerInfo};

/// The most messages that one producer sends before the other clients get their turn.
const BATCH_MAX: u64 = 1000;

/// What a producer waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    /// The producer waits for its next turn.
    Turn,
    /// The producer waits for a response, or for the time when its next message is due.
    Event,
    Socket,
    /// The producer waits for the consumers to catch up.
    Consumers,
    /// The producer is done with this connection.
    Hangup,
}

pub struct Producer {
    index: u32,
    streams: Vec<u32>,
    quota: Option<u64>,
    sent: u64,
    sent_on_connection: u64,
    transactions: Transactions,
    uncommitted: u32,
    /// One message, which is edited for each send.
    message: Message,
}

impl Producer {
    pub fn new(index: u32, plan: &Plan) -> Self {
        Self {
            index,
            streams: plan.streams_of(index).collect(),
            quota: plan.quota_of(index),
            sent: 0,
            sent_on_connection: 0,
            transactions: Transactions::default(),
            uncommitted: 0,
            message: Message {
                kind: BodyKind::Bytes,
                persistent: plan.args.persistent,
                priority: 4,
                ..Message::default()
            },
        }
    }

    pub fn register(&mut self, wire: &mut Wire, connection: &ConnectionId) {
        let id = connection.producer(SESSION, 1);
        let info =
            ProducerInfo { header: wire.header(true), producer_id: Some(id.clone()), ..Default::default() };
        wire.send(&info);
        (self.message.message_id, self.message.producer_id) = (Some(MessageId::new(&id, 0)), Some(id));
        self.sent_on_connection = 0;
    }

    pub fn is_finished(&self, plan: &Plan, now: Duration) -> bool {
        plan.is_interrupted() || self.quota.map_or(now >= plan.send_until, |quota| self.sent == quota)
    }

    pub fn produce(
        &mut self,
        wire: &mut Wire,
        connection: &ConnectionId,
        traffic: &mut Traffic<'_>,
    ) -> Pause {
        let (plan, args, now) = (traffic.plan, &traffic.plan.args, traffic.meter.now());
        let is_confirmed =
            args.window.is_some() || args.reconnect || (args.persistent && args.transaction.is_none());
        self.message.timestamp = traffic.meter.wall_clock(now);
        for _ in 0..(traffic.outstanding_max / u64::from(args.producers)).clamp(1, BATCH_MAX) {
            let is_finished = self.is_finished(plan, now);
            if args.transaction == Some(self.uncommitted) || (is_finished && self.uncommitted > 0) {
                self.transactions.commit(wire, connection);
                self.uncommitted = 0;
            }
            let due = plan.due_time(self.sent * u64::from(args.producers) + u64::from(self.index));
            if wire.unanswered >= args.window.unwrap_or(1) {
                return Pause::Event;
            } else if is_finished || (args.reconnect && self.sent_on_connection > 0) {
                return Pause::Hangup;
            } else if due.is_some_and(|due| due > now) {
                return Pause::Event;
            } else if wire.is_congested() {
                return Pause::Socket;
            } else if self.uncommitted == 0 && traffic.room() == 0 {
                return Pause::Consumers;
            }
            if args.transaction.is_some() {
                self.message.transaction_id = Some(self.transactions.current(wire, connection));
                self.uncommitted += 1;
            }
            self.message.header = wire.header(is_confirmed);
            self.compose(traffic, due.unwrap_or(now));
            wire.send(&self.message);
        }
        Pause::Turn
    }

    #[inline]
    fn compose(&mut self, traffic: &mut Traffic<'_>, time: Duration) {
        let (plan, message) = (traffic.plan, &mut self.message);
        let stream = self.streams[(self.sent % self.streams.len() as u64) as usize];
        let stamp = traffic.checker.stamp(stream, time);
        // Reuse the last body if possible. A large one is still waiting to be written, and cannot be reused.
        let reused = message.content.take().and_then(|body| body.try_into_mut().ok());
        let mut body = reused.unwrap_or_else(|| BytesMut::from(&traffic.checker.blank_body[..]));
        stamp.write(&mut body);
        message.content = Some(body.freeze());

        if self.sent == 0 || self.streams.len() > 1 {
            message.destination = Some(plan.destination_of(stream).clone());
        }
        if plan.args.selectors || (self.sent == 0 && plan.args.properties > 0) {
            let shard = if plan.args.selectors {
                stamp.sequence % u64::from(plan.subscriber_count_of(stream))
            } else {
                0
            };
            message.marshalled_properties = Some(traffic.properties[shard as usize].clone());
        }
        if let Some(groups) = plan.args.groups {
            message.group_id = Some(format!("group-{}", stamp.sequence % u64::from(groups)).into());
        }
        self.sent += 1;
        self.sent_on_connection += 1;
        traffic.meter.sent += 1;
        if let Some(id) = &mut message.message_id {
            id.producer_sequence_id = self.sent_on_connection as i64;
        }
    }
}
