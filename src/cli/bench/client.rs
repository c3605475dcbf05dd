//! One connection of a run, from the handshake to the shutdown.

use std::time::Duration;

use anyhow::bail;
use mio::{Registry, Token};

use super::consumer::Consumer;
use super::meter::Traffic;
use super::plan::Plan;
use super::producer::{Pause, Producer};
use super::wire::{Input, SESSION, Wire};
use crate::command::{
    Cacheable, ConnectionId, ConnectionInfo, DestinationInfo, MessageDispatch, RemoveInfo, SessionInfo,
    ShutdownInfo, Text,
};
use crate::config;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Closed,
    Opening,
    LoggingIn,
    Subscribing,
    Open,
    Closing,
    /// The connection is lost, and the client waits to open another.
    Lost,
}

/// A client with neither a producer nor a consumer is idle. One that makes requests has both.
#[derive(Default)]
pub struct Client {
    pub producer: Option<Box<Producer>>,
    pub consumer: Option<Box<Consumer>>,
    /// Whether the client deletes the run's destinations, if the broker allows it.
    pub is_cleaner: bool,
    pub stage: Stage,
    pub wire: Option<Wire>,
    /// Whether the client has been open, and whether it has lost that connection and is not open again yet.
    pub has_been_open: bool,
    pub is_failing_over: bool,
    /// When the client's timer fires.
    pub wakes_at: Option<Duration>,
    id: Option<ConnectionId>,
    openings: u64,
    /// Counts the failures, so that each try goes to the next of the URL's brokers.
    endpoint: usize,
}

impl Client {
    pub fn open(&mut self, plan: &Plan, registry: &Registry, token: Token) -> anyhow::Result<()> {
        // A fail-over keeps the id, by which the broker recognises a message that it has had.
        if self.stage != Stage::Lost {
            self.openings += 1;
            self.id = Some(ConnectionId::new(format!(
                "ID:bench-{:016x}-{}:{}",
                plan.nonce, token.0, self.openings
            )));
        }
        self.stage = Stage::Opening;
        let endpoint = &plan.broker.endpoints[self.endpoint % plan.broker.endpoints.len()];
        self.wire = Some(Wire::open(plan, endpoint, self.consumer.is_some(), registry, token)?);
        if plan.broker.wire != config::Wire::OpenWire {
            self.log_in(plan);
        }
        Ok(())
    }

    pub fn lose_connection(&mut self) {
        self.producer.iter_mut().for_each(|producer| producer.abandon());
        self.consumer.iter_mut().for_each(|consumer| consumer.abandon());
        (self.wire, self.stage, self.endpoint) = (None, Stage::Lost, self.endpoint + 1);
    }

    /// Starts to close the connection. The response comes once the broker has dealt with all earlier
    /// commands.
    pub fn close(&mut self, plan: &Plan) {
        let (Some(wire), Some(id), Stage::Open) = (&mut self.wire, &self.id, self.stage) else { return };
        self.consumer.iter_mut().for_each(|consumer| consumer.unsubscribe(wire, id, plan));
        let (header, object_id) = (wire.header(true), Some(id.to_object()));
        wire.send(RemoveInfo { header, object_id, last_delivered_sequence_id: RemoveInfo::NONE_DELIVERED });
        (self.stage, wire.is_leaving) = (Stage::Closing, true);
    }

    /// Makes one read and acts on it. Returns whether any input came.
    pub fn receive(
        &mut self,
        buffer: &mut [u8],
        dispatch: &mut MessageDispatch,
        traffic: &mut Traffic<'_>,
    ) -> anyhow::Result<bool> {
        let Some(wire) = self.wire.as_mut().filter(|wire| wire.is_readable) else { return Ok(false) };
        let (mut input, now, plan) = (wire.read(buffer)?, traffic.meter.now(), traffic.plan);
        let has_input = !input.is_empty();
        while let (Some(wire), Some(id)) = (&mut self.wire, &self.id)
            && let Some(next) = wire.next_input(&mut input, &plan.broker.offer, dispatch)?
        {
            match (next, &mut self.consumer) {
                (Input::Dispatch, Some(consumer)) => {
                    if consumer.receive(dispatch, wire, id, traffic, now)?
                        && let Some(producer) = &mut self.producer
                    {
                        producer.open_requests = producer.open_requests.saturating_sub(1);
                    }
                }
                (Input::Dispatch, None) => {}
                (Input::Greeting, _) => self.log_in(plan),
                (Input::Refusal(refusal), _) if !self.is_cleaner => return Err(refusal.into()),
                (Input::Answer | Input::Refusal(_), _) => self.answered(plan)?,
            }
        }
        Ok(has_input)
    }

    /// Lets a consumer that takes its time go on, and returns when it must again.
    pub fn work(&mut self, traffic: &mut Traffic<'_>) -> anyhow::Result<Option<Duration>> {
        match (&mut self.consumer, &mut self.wire, &self.id) {
            (Some(consumer), Some(wire), Some(id)) if traffic.plan.args.work.is_some() => {
                consumer.work(wire, id, traffic)
            }
            _ => Ok(None),
        }
    }

    /// Sends what a producer may send now, and returns what it waits for next.
    pub fn produce(&mut self, traffic: &mut Traffic<'_>) -> Pause {
        match (&mut self.producer, &mut self.wire, &self.id, self.stage) {
            (Some(producer), Some(wire), Some(id), Stage::Open) => producer.produce(wire, id, traffic),
            _ => Pause::Event,
        }
    }

    pub fn acknowledge_leftovers(&mut self, plan: &Plan) -> bool {
        match (&mut self.consumer, &mut self.wire, &self.id) {
            (Some(consumer), Some(wire), Some(id)) => consumer.acknowledge_all(wire, id, plan),
            _ => false,
        }
    }

    fn log_in(&mut self, plan: &Plan) {
        let (Some(wire), Some(id)) = (&mut self.wire, &self.id) else { return };
        let client_id = match &self.consumer {
            Some(consumer) if plan.args.durable => consumer.client_id(plan),
            _ => id.name().clone(),
        };
        let login = ConnectionInfo {
            header: wire.header(true),
            connection_id: Some(id.clone()),
            client_id: Some(client_id),
            user_name: plan.broker.user.as_deref().map(Text::from),
            password: plan.broker.password.as_deref().map(Text::from),
            failover_reconnect: self.is_failing_over,
            ..ConnectionInfo::default()
        };
        wire.send(login);
        self.stage = Stage::LoggingIn;
        // Only OpenWire allows other frames before the broker has answered the login.
        if plan.broker.wire == config::Wire::OpenWire {
            self.subscribe(plan);
        }
    }

    fn subscribe(&mut self, plan: &Plan) {
        let (Some(wire), Some(id)) = (&mut self.wire, &self.id) else { return };
        self.stage = Stage::Subscribing;
        let session = SessionInfo { header: wire.header(false), session_id: Some(id.session(SESSION)) };
        wire.send(session);
        self.producer.iter_mut().for_each(|producer| producer.register(wire, id));
        self.consumer.iter_mut().for_each(|consumer| consumer.subscribe(wire, id, plan));
        if self.is_cleaner {
            let replies = (0..plan.args.producers)
                .filter(|_| plan.args.request_reply)
                .map(|it| plan.reply_queue_of(it));
            for destination in plan.destinations.iter().cloned().chain(replies) {
                let removal = DestinationInfo {
                    header: wire.header(true),
                    connection_id: Some(id.clone()),
                    destination: Some(destination),
                    operation_type: DestinationInfo::REMOVE,
                    ..DestinationInfo::default()
                };
                wire.send(removal);
            }
        }
    }

    fn answered(&mut self, plan: &Plan) -> anyhow::Result<()> {
        if self.stage == Stage::LoggingIn {
            self.subscribe(plan);
        }
        let Some(wire) = &mut self.wire else { return Ok(()) };
        let Some(unanswered) = wire.unanswered.checked_sub(1) else {
            bail!("the broker answered a command twice")
        };
        wire.unanswered = unanswered;
        self.producer.iter_mut().for_each(|producer| producer.confirm(plan));
        match (self.stage, unanswered) {
            (Stage::Subscribing, 0) => (self.stage, self.has_been_open) = (Stage::Open, true),
            (Stage::Closing, 0) => {
                wire.send(ShutdownInfo::default());
                // Ignore an error: the broker may have hung up already, and no more answers are due.
                let _ = wire.flush();
                (self.wire, self.stage) = (None, Stage::Closed);
            }
            _ => {}
        }
        Ok(())
    }
}
