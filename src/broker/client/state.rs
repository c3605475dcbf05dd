//! The state of one client.

use std::collections::BTreeSet;
use std::hint::cold_path;
use std::sync::Arc;

use super::parked::Parked;
use super::request::{Reply, Wait};
use crate::broker::commit::{CommitNumber, Output, PendingOutput};
use crate::broker::peer::{PeerId, PeerInfo};
use crate::broker::table::{ConsumerKey, DestinationKey, TransactionKey};
use crate::command::{
    ConnectionId, ConnectionInfo, ConsumerId, ConsumerInfo, Destination, Failure, FailureKind, Header, IdMap,
    Message, Millis, ProducerAck, ProducerId, ProducerInfo, Text,
};
use crate::config::User;
use crate::store::Id;

/// Every connection has this session without asking for it.
const IMPLIED_SESSION: i64 = -1;
/// The stock client charges its producer window this much for a message, on top of the payload.
const WINDOW_BYTES_PER_MESSAGE: usize = 1024;

pub struct Client {
    peer: PeerId,
    peer_info: PeerInfo,
    opened_at: Millis,
    /// Whether the client is one of the peers through which the host program works.
    pub is_host: bool,
    /// Whether the client is another broker. Its login is accepted only with the right to that.
    pub is_bridge: bool,
    /// Whether the client is a request to the admin port.
    pub is_visitor: bool,
    /// Whether the client speaks MQTT.
    pub is_device: bool,
    /// What an MQTT client has asked for at its login.
    #[cfg(feature = "mqtt")]
    pub connect: Option<Box<crate::command::internal::Connect>>,
    pub protocol: &'static str,
    /// Whether the broker has accepted a message of the client. Only the admin port keeps this current.
    pub has_sent: bool,
    /// The login, without its password. It is `None` until the client has logged in.
    pub(super) info: Option<ConnectionInfo>,
    /// The login that the host's authenticator has yet to decide on.
    pub(super) unverified: Option<Box<ConnectionInfo>>,
    /// A client without a user has every right.
    pub(super) user: Option<Arc<User>>,
    /// Caches the last destination that the user was found to have the right to send to.
    pub(super) last_writable: Option<Destination>,
    /// Why the login was refused.
    pub(super) refusal: Option<Box<Failure>>,
    /// The client's answers wait until this commit is durable.
    changed_in: CommitNumber,
    /// The client's last answer that had to wait leaves when this commit is durable.
    answered_in: CommitNumber,
    wait: Option<Wait>,
    parked: Option<Box<Parked>>,
    pub(super) sessions: BTreeSet<i64>,
    pub(super) producers: IdMap<ProducerId, Producer>,
    /// Whether any producer has had a window. If none has, a send needs no look-up of its producer.
    pub(super) has_windows: bool,
    consumers: IdMap<ConsumerId, ConsumerKey>,
    pub(super) temporaries: BTreeSet<DestinationKey>,
    transactions: Vec<TransactionKey>,
}

pub struct Producer {
    pub info: ProducerInfo,
    /// A younger producer has a higher serial number.
    pub serial: Id,
}

impl Client {
    pub fn new(peer: PeerId, peer_info: PeerInfo, opened_at: Millis) -> Self {
        Self {
            peer,
            peer_info,
            opened_at,
            is_host: false,
            is_bridge: false,
            is_visitor: false,
            is_device: false,
            #[cfg(feature = "mqtt")]
            connect: None,
            protocol: "OpenWire",
            has_sent: !cfg!(feature = "admin"),
            unverified: None,
            info: None,
            user: None,
            last_writable: None,
            refusal: None,
            changed_in: 0,
            answered_in: 0,
            wait: None,
            parked: None,
            sessions: BTreeSet::new(),
            producers: IdMap::default(),
            has_windows: false,
            consumers: IdMap::default(),
            temporaries: BTreeSet::new(),
            transactions: Vec::new(),
        }
    }

    #[inline]
    pub fn peer(&self) -> PeerId {
        self.peer
    }

    pub fn peer_info(&self) -> &PeerInfo {
        &self.peer_info
    }

    pub fn opened_at(&self) -> Millis {
        self.opened_at
    }

    #[inline]
    pub fn is_logged_in(&self) -> bool {
        self.info.is_some()
    }

    pub fn info(&self) -> Option<&ConnectionInfo> {
        self.info.as_ref()
    }

    #[inline]
    pub fn user(&self) -> Option<&User> {
        self.user.as_deref()
    }

    pub fn shared_user(&self) -> Option<&Arc<User>> {
        self.user.as_ref()
    }

    pub fn refusal(&self) -> Option<&Failure> {
        self.refusal.as_deref()
    }

    #[inline]
    pub fn connection_id(&self) -> Option<&ConnectionId> {
        self.info.as_ref()?.connection_id.as_ref()
    }

    pub fn client_id(&self) -> Option<&Text> {
        self.info.as_ref()?.client_id.as_ref()
    }

    /// Returns the client id of a consumer. Only a bridge may name one of its own choice.
    pub fn client_id_for<'a>(&'a self, consumer: &'a ConsumerInfo) -> Option<&'a Text> {
        consumer
            .client_id
            .as_ref()
            .filter(|id| self.is_bridge || ConsumerInfo::is_shared(id))
            .or(self.client_id())
    }

    /// Every id names its connection, and a client may only use the ids of its own.
    #[inline(always)]
    pub fn check_owns(&self, connection: &Text) -> Result<(), Failure> {
        if self.connection_id().map(ConnectionId::name) == Some(connection) {
            return Ok(());
        }
        cold_path();
        Err(FailureKind::IllegalState
            .because(format_args!("The connection {connection} is not registered here")))
    }

    pub fn check_session(&self, connection: &Text, session: i64) -> Result<(), Failure> {
        self.check_owns(connection)?;
        if session == IMPLIED_SESSION || self.sessions.contains(&session) {
            return Ok(());
        }
        Err(FailureKind::IllegalState
            .because(format_args!("The session {connection}:{session} does not exist")))
    }

    #[inline]
    pub fn is_known_to_write_to(&self, destination: &Destination) -> bool {
        self.user.is_none() || self.last_writable.as_ref() == Some(destination)
    }

    pub fn note_writable(&mut self, destination: &Destination) {
        self.last_writable = Some(destination.clone());
    }

    #[inline]
    pub fn note_change(&mut self, output: &PendingOutput) {
        self.changed_in = output.current_commit();
    }

    /// Queues output behind the client's earlier answers, to leave when all that the client has changed is durable.
    #[inline]
    pub fn send_when_durable(&mut self, answer: Output, output: &mut PendingOutput) {
        if output.push_after(&mut self.changed_in, self.peer, answer) {
            self.answered_in = self.changed_in;
        }
    }

    pub fn has_unsynced(&self, output: &PendingOutput) -> bool {
        !output.is_durable(self.changed_in)
    }

    pub fn has_held_answers(&self, output: &PendingOutput) -> bool {
        !output.is_durable(self.answered_in)
    }

    #[inline]
    pub fn accepts_input(&self) -> bool {
        self.wait.is_none() && !self.parked().is_some_and(Parked::stops_input)
    }

    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    pub fn is_paused_for_sync(&self) -> bool {
        matches!(self.wait, Some(Wait::Sync))
    }

    pub fn has_yielded(&self) -> bool {
        matches!(self.wait, Some(Wait::NextTurn))
    }

    /// Leaves the client unread until `Broker::resume`. The result is the reply for the command that has to wait.
    pub fn wait_for(&mut self, wait: Wait) -> Reply {
        self.wait = Some(wait);
        Reply::Later
    }

    /// Returns the header of the command that the client was waiting on.
    pub fn end_wait(&mut self) -> Option<Header> {
        self.wait.take().map(Wait::header)
    }

    #[inline]
    pub fn parked(&self) -> Option<&Parked> {
        self.parked.as_deref()
    }

    pub fn parked_mut(&mut self) -> Option<&mut Parked> {
        self.parked.as_deref_mut()
    }

    pub fn parked_or_default(&mut self) -> &mut Parked {
        self.parked.get_or_insert_default()
    }

    pub fn take_parked(&mut self) -> Option<Box<Parked>> {
        self.parked.take()
    }

    pub fn producer(&self, id: &ProducerId) -> Option<&Producer> {
        self.producers.get(id)
    }

    pub fn producers(&self) -> impl ExactSizeIterator<Item = (&ProducerId, &Producer)> {
        self.producers.iter()
    }

    /// Many clients open a producer without a destination whether or not they send, so that counts only once they do.
    pub fn shown_producers(&self) -> impl Iterator<Item = &ProducerId> {
        self.producers
            .iter()
            .filter(|(_, it)| self.has_sent || it.info.destination.is_some())
            .map(|(id, _)| id)
    }

    /// Whether any of the client's producers has had a window.
    #[inline(always)]
    pub fn has_windows(&self) -> bool {
        self.has_windows
    }

    /// Returns the ack that reopens the producer's window after an asynchronous send, if the producer has a window.
    pub fn window_credit(&self, message: &Message) -> Option<ProducerAck> {
        let id =
            message.producer_id.as_ref().filter(|_| self.has_windows && !message.header.response_required)?;
        self.producers.get(id).filter(|producer| producer.info.window_size > 0)?;
        let size = (WINDOW_BYTES_PER_MESSAGE + message.payload_len()).try_into().unwrap_or(i32::MAX);
        Some(ProducerAck { producer_id: Some(id.clone()), size, ..Default::default() })
    }

    #[inline]
    pub fn consumer(&self, id: &ConsumerId) -> Option<ConsumerKey> {
        self.consumers.get(id).copied()
    }

    pub fn consumers(&self) -> impl ExactSizeIterator<Item = ConsumerKey> {
        self.consumers.values().copied()
    }

    pub fn add_consumer(&mut self, id: ConsumerId, key: ConsumerKey) {
        self.consumers.insert(id, key);
    }

    pub fn remove_consumer(&mut self, id: &ConsumerId) {
        self.consumers.remove(id);
    }

    pub fn add_temporary(&mut self, key: DestinationKey) {
        self.temporaries.insert(key);
    }

    pub fn remove_temporary(&mut self, key: DestinationKey) {
        self.temporaries.remove(&key);
    }

    /// Returns the open transactions that the client has begun or joined, the oldest first.
    pub fn transactions(&self) -> &[TransactionKey] {
        &self.transactions
    }

    pub fn join_transaction(&mut self, key: TransactionKey) {
        self.transactions.push(key);
    }

    pub fn leave_transaction(&mut self, key: TransactionKey) {
        if let Some(index) = self.transactions.iter().rposition(|open| *open == key) {
            self.transactions.remove(index);
        }
    }
}
