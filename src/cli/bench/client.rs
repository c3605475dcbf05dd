//! One connection of a run, from the handshake to the shutdown.

use anyhow::bail;
use mio::{Registry, Token};

use super::consumer::Consumer;
use super::meter::Traffic;
use super::plan::Plan;
use super::producer::{Pause, Producer};
use super::wire::{SESSION, Wire};
use crate::command::{
    Cacheable, Command, ConnectionId, ConnectionInfo, DestinationInfo, RemoveInfo, SessionInfo, ShutdownInfo,
    Text,
};

pub enum Role {
    Producer(Box<Producer>),
    Consumer(Consumer),
    Idle,
    /// Deletes the run's destinations, if the broker allows it.
    Cleaner,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Closed,
    Opening,
    LoggingIn,
    Open,
    Closing,
}

pub struct Client {
    pub role: Role,
    pub stage: Stage,
    pub wire: Option<Wire>,
    id: ConnectionId,
    openings: u64,
}

impl Client {
    pub fn new(role: Role) -> Self {
        Self { role, stage: Stage::Closed, wire: None, id: ConnectionId::new(""), openings: 0 }
    }

    pub fn open(&mut self, plan: &Plan, registry: &Registry, token: Token) -> anyhow::Result<()> {
        self.openings += 1;
        self.id = ConnectionId::new(format!("ID:bench-{:016x}-{}:{}", plan.nonce, token.0, self.openings));
        (self.wire, self.stage) = (Some(Wire::open(plan, registry, token)?), Stage::Opening);
        Ok(())
    }

    /// Starts to close the connection. The response comes once the broker has dealt with all earlier
    /// commands.
    pub fn close(&mut self, plan: &Plan) {
        let Some(wire) = self.wire.as_mut().filter(|_| self.stage == Stage::Open) else { return };
        if let Role::Consumer(consumer) = &mut self.role {
            consumer.unsubscribe(wire, &self.id, plan);
        }
        let (header, object_id) = (wire.header(true), Some(self.id.to_object()));
        wire.send(&RemoveInfo { header, object_id, last_delivered_sequence_id: RemoveInfo::NONE_DELIVERED });
        (self.stage, wire.is_leaving) = (Stage::Closing, true);
    }

    /// Makes one read and acts on it. Returns whether any input came.
    pub fn receive(&mut self, buffer: &mut [u8], traffic: &mut Traffic<'_>) -> anyhow::Result<bool> {
        let Some(wire) = self.wire.as_mut().filter(|wire| wire.is_readable) else { return Ok(false) };
        let (mut input, now) = (wire.read(buffer)?, traffic.meter.now());
        let has_input = !input.is_empty();
        while let Some(wire) = &mut self.wire
            && let Some(command) = wire.next_command(&mut input, &traffic.plan.offer)?
        {
            match (command, &mut self.role) {
                (Command::MessageDispatch(dispatch), Role::Consumer(consumer)) => {
                    consumer.receive(dispatch, wire, &self.id, traffic, now)?;
                }
                (Command::WireFormatInfo(_), _) => self.log_in(traffic.plan),
                (Command::Response(_), _) | (Command::ExceptionResponse(_), Role::Cleaner) => {
                    self.answered()?
                }
                (Command::ExceptionResponse(it), _) => {
                    bail!("the broker refused: {}", it.exception.unwrap_or_default())
                }
                (Command::ConnectionError(it), _) => {
                    bail!("the broker reported: {}", it.exception.unwrap_or_default())
                }
                _ => {}
            }
        }
        Ok(has_input)
    }

    /// Sends what a producer may send now, and returns what it waits for next.
    pub fn produce(&mut self, traffic: &mut Traffic<'_>) -> Pause {
        let (Role::Producer(producer), Some(wire), Stage::Open) =
            (&mut self.role, &mut self.wire, self.stage)
        else {
            return Pause::Event;
        };
        let pause = producer.produce(wire, &self.id, traffic);
        if pause == Pause::Hangup {
            self.close(traffic.plan);
        }
        pause
    }

    pub fn acknowledge_leftovers(&mut self, plan: &Plan) -> bool {
        match (&mut self.role, &mut self.wire) {
            (Role::Consumer(consumer), Some(wire)) => consumer.acknowledge_all(wire, &self.id, plan),
            _ => false,
        }
    }

    fn log_in(&mut self, plan: &Plan) {
        let Some(wire) = &mut self.wire else { return };
        self.stage = Stage::LoggingIn;
        let client_id = match &self.role {
            Role::Consumer(consumer) if plan.args.durable => consumer.client_id(plan),
            _ => self.id.name().clone(),
        };
        let login = ConnectionInfo {
            header: wire.header(true),
            connection_id: Some(self.id.clone()),
            client_id: Some(client_id),
            user_name: plan.args.user.as_deref().map(Text::from),
            password: plan.args.password.as_deref().map(Text::from),
            ..ConnectionInfo::default()
        };
        wire.send(&login);
        let session = SessionInfo { header: wire.header(false), session_id: Some(self.id.session(SESSION)) };
        wire.send(&session);
        match &mut self.role {
            Role::Producer(producer) => producer.register(wire, &self.id),
            Role::Consumer(consumer) => consumer.subscribe(wire, &self.id, plan),
            Role::Idle => {}
            Role::Cleaner => plan.destinations.iter().for_each(|destination| {
                let removal = DestinationInfo {
                    header: wire.header(true),
                    connection_id: Some(self.id.clone()),
                    destination: Some(destination.clone()),
                    operation_type: DestinationInfo::REMOVE,
                    ..DestinationInfo::default()
                };
                wire.send(&removal);
            }),
        }
    }

    fn answered(&mut self) -> anyhow::Result<()> {
        let Some(wire) = &mut self.wire else { return Ok(()) };
        let Some(unanswered) = wire.unanswered.checked_sub(1) else {
            bail!("the broker answered a command twice")
        };
        wire.unanswered = unanswered;
        match (self.stage, unanswered) {
            (Stage::LoggingIn, 0) => self.stage = Stage::Open,
            (Stage::Closing, 0) => {
                wire.send(&ShutdownInfo::default());
                // Ignore an error: the broker may have hung up already, and no more answers are due.
                let _ = wire.flush();
                (self.wire, self.stage) = (None, Stage::Closed);
            }
            _ => {}
        }
        Ok(())
    }
}
