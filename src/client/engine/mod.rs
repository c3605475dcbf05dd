//! The client's side of the protocol, over any [`Wire`]. The public handles and the pull model share it.
//!
//! Calls block and take turns, except while a [`Caller`] waits. Whichever call reads the wire handles everything that
//! it finds there.

mod caller;
mod inbound;
mod lifecycle;
mod pipeline;
mod receive;
mod send;
mod sleep;
mod subscription;
mod suspects;
mod transaction;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use super::waker::Wakers;
use super::wire::{Dial, Wire};
use super::{Error, ErrorKind, Options};
use crate::command::{
    Command, ConnectionId, ConnectionInfo, Destination, DestinationInfo, DestinationKind, Header, Millis,
    RemoveSubscriptionInfo, Text,
};
use crate::config::ClientRedelivery;
pub use caller::Caller;
use lifecycle::Outage;
use pipeline::Pipeline;
pub use receive::{Receiving, Step};
pub use sleep::Sleep;
pub use subscription::{AckHandle, Arrival, Key, Subscription};
use suspects::Suspects;
pub use transaction::OpenTransaction;

/// Acknowledgements and transactions are explicit here, so one session serves the whole connection.
const SESSION: i64 = 1;

pub struct Engine {
    dialer: Box<dyn Dial>,
    connection: Result<Box<dyn Wire>, Outage>,
    /// Counts the connections that were lost.
    epoch: u64,
    /// True if the broker has asked this client to move to another broker.
    is_asked_to_move: bool,
    /// True if the last wait timed out, so that dropping a handle does not wait in full again.
    is_stalled: bool,
    pub(super) timeout: Duration,

    id: ConnectionId,
    login: ConnectionInfo,
    last_command_id: i32,
    /// The requests that callers wait for, by command id.
    answers: BTreeMap<i32, Option<Answer>>,
    /// A failure that the broker reported asynchronously, for the next call to return.
    async_error: Option<Error>,

    pub(super) compresses: bool,
    pub(super) redelivery: Option<ClientRedelivery>,
    pipeline: Pipeline,
    subscriptions: BTreeMap<Key, Subscription>,
    temporaries: Vec<Destination>,
    transactions: Suspects,
    pub(super) wakers: Wakers,
}

enum Answer {
    Given(Result<(), Error>),
    /// The connection has ended first.
    Lost(Error),
}

impl Engine {
    /// Connects and logs in. With a `window` of 0, only the wire holds pipelined sends back.
    pub fn open(dialer: Box<dyn Dial>, options: &Options, window: usize) -> Result<Self, Error> {
        let id = ConnectionId::new(unique_name());
        let login =
            ConnectionInfo { manageable: true, fault_tolerant: dialer.fails_over(), ..options.login(&id)? };
        let mut engine = Self {
            dialer,
            connection: Err(Outage::initial()),
            epoch: 0,
            is_asked_to_move: false,
            is_stalled: false,
            timeout: options.effective_timeout(),
            pipeline: Pipeline::new(id.clone(), window),
            id,
            login,
            last_command_id: 0,
            answers: BTreeMap::new(),
            async_error: None,
            compresses: false,
            redelivery: None,
            subscriptions: BTreeMap::new(),
            temporaries: Vec::new(),
            transactions: Suspects::default(),
            wakers: Wakers::default(),
        };
        engine.caller().prepare()?;
        Ok(engine)
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn wire(&self) -> Option<&dyn Wire> {
        self.connection.as_deref().ok()
    }

    /// Runs calls that keep the engine throughout, with `timeout` in place of the connection's.
    pub fn within<T>(&mut self, timeout: Duration, work: impl FnOnce(&mut Self) -> T) -> T {
        let usual = std::mem::replace(&mut self.timeout, timeout);
        let outcome = work(self);
        self.timeout = usual;
        outcome
    }

    pub fn create_temporary(&mut self, kind: DestinationKind) -> Result<Destination, Error> {
        let destination = Destination::new(kind, format!("{}:{}", self.id, next_number()));
        self.call(self.destination_info(&destination, DestinationInfo::ADD))?;
        self.temporaries.push(destination.clone());
        Ok(destination)
    }

    pub fn delete(&mut self, destination: &Destination) -> Result<(), Error> {
        self.call(self.destination_info(destination, DestinationInfo::REMOVE))?;
        self.temporaries.retain(|temporary| temporary != destination);
        Ok(())
    }

    /// Deletes a temporary destination without waiting, and ignores a failure.
    pub fn delete_pipelined(&mut self, destination: &Destination) {
        self.temporaries.retain(|temporary| temporary != destination);
        let _ = self.push(self.destination_info(destination, DestinationInfo::REMOVE).into(), true);
        self.write();
    }

    pub fn remove_durable(&mut self, name: Option<Text>) -> Result<(), Error> {
        self.call(RemoveSubscriptionInfo {
            connection_id: Some(self.id.clone()),
            client_id: Some(self.chosen_client_id()?),
            subscription_name: name,
            ..RemoveSubscriptionInfo::default()
        })
    }

    pub fn chosen_client_id(&self) -> Result<Text, Error> {
        let reason = "a durable subscription needs a connection with a client id";
        let chosen = self.login.client_id.clone().filter(|id| id != self.id.name());
        chosen.ok_or_else(|| ErrorKind::InvalidInput.because(reason))
    }

    pub fn destination_info(&self, destination: &Destination, operation_type: u8) -> DestinationInfo {
        DestinationInfo {
            connection_id: Some(self.id.clone()),
            destination: Some(destination.clone()),
            operation_type,
            ..DestinationInfo::default()
        }
    }

    /// Makes a request that is safe to repeat, on a new connection if need be.
    fn call(&mut self, command: impl Into<Command>) -> Result<(), Error> {
        let command = command.into();
        self.caller().retrying(|caller| caller.request(command.clone()))
    }

    /// Sends a command on this connection, and keeps the engine until the response.
    fn request(&mut self, command: impl Into<Command>) -> Result<(), Error> {
        self.caller().request(command)
    }

    /// Queues a small command that gets no response. Without a connection, the command is dropped.
    fn send_oneway(&mut self, command: impl Into<Command>) {
        let _ = self.push(command.into(), false);
    }

    fn push(&mut self, mut command: Command, response_required: bool) -> Result<i32, Error> {
        self.last_command_id = self.last_command_id.checked_add(1).unwrap_or(1);
        if let Some(header) = command.header_mut() {
            *header = Header { command_id: self.last_command_id, response_required };
        }
        match &mut self.connection {
            Ok(wire) => wire.push(command).map(|()| self.last_command_id),
            Err(outage) => Err(outage.cause.clone()),
        }
    }

    fn backlog(&self) -> usize {
        self.wire().map_or(0, Wire::backlog)
    }

    fn time_out(&mut self, timeout: Duration) -> Error {
        self.is_stalled = true;
        ErrorKind::TimedOut.because(format!(
            "timed out after {timeout:?} without an answer from the broker, which may be full or stuck; \
             what was sent may still take effect"
        ))
    }
}

/// Locks a mutex, ignoring poison. Each call leaves the state consistent before anything that could panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns a number that is unique in this process, so that one connection's consumer is never taken for
/// another's.
fn next_number() -> i64 {
    static NEXT: AtomicI64 = AtomicI64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub fn unique_name() -> String {
    let random = || RandomState::new().hash_one((SystemTime::now(), std::process::id()));
    format!("ID:rust-{:016x}{:08x}", random(), random() >> 32)
}

pub fn now_millis() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as Millis)
}
