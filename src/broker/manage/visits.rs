//! Lets an HTTP request be a client for a moment, so that the usual rules hold for what it sends and receives.

use std::sync::Arc;

use crate::broker::Broker;
use crate::broker::client::{Client, Reply};
use crate::broker::peer::{PeerId, PeerInfo};
use crate::command::{
    ConnectionId, ConnectionInfo, ConsumerInfo, Destination, Failure, FailureKind, Message, MessageAck,
    ProducerId, Text,
};
use crate::config::User;

/// Every connection has this session.
const SESSION: i64 = -1;
/// Visitors that wait may take only half of the port's connections, so that a health check still gets in.
const WAITING_MAX: usize = 128;

impl Broker {
    /// Makes the admin port's connection a client, until [`Self::disconnect`]. An admin has every right.
    /// Returns the id for its messages.
    pub fn begin_visit(
        &mut self,
        peer: PeerId,
        address: Text,
        user: Option<Arc<User>>,
    ) -> Result<ProducerId, Failure> {
        if let Some(stale) = self.clients.at(peer.index as usize) {
            self.disconnect(stale.peer());
        }
        let info = PeerInfo { address, listener: "http".into(), is_trusted: false, subject: None };
        let mut client = Client::new(peer, info, self.now);
        (client.is_visitor, client.protocol) = (true, "HTTP");
        self.clients.insert(client);
        let connection = ConnectionId::new(self.system_producer.next_message_id().to_string());
        let login = ConnectionInfo {
            connection_id: Some(connection.clone()),
            client_id: Some(connection.name().clone()),
            user_name: user.as_ref().map(|user| user.name.as_str().into()),
            ..Default::default()
        };
        self.add_connection(peer, login, user.filter(|user| !user.is_admin()))
            .inspect_err(|_| self.disconnect(peer))?;
        Ok(connection.producer(SESSION, 1))
    }

    /// A send that would have to wait is refused.
    pub fn send_as_visitor(&mut self, peer: PeerId, message: Box<Message>) -> Result<(), Failure> {
        let to = message.destination.as_ref().map(Destination::to_string).unwrap_or_default();
        match self.send(peer, message)? {
            Reply::Later => Err(FailureKind::ResourceAllocation
                .because(format_args!("{to} or the store is full, so send it again later"))),
            _ => Ok(()),
        }
    }

    /// Opens a consumer of one message.
    pub fn subscribe_visitor(
        &mut self,
        peer: PeerId,
        from: Destination,
        selector: Option<Text>,
    ) -> Result<(), Failure> {
        if self.inboxes.len() >= WAITING_MAX {
            return Err(FailureKind::General
                .because(format_args!("{WAITING_MAX} requests wait for a message, which is the limit")));
        }
        let consumer_id = self.clients[peer].connection_id().map(|id| id.consumer(SESSION, 1));
        let info = ConsumerInfo {
            consumer_id,
            destination: Some(from),
            selector,
            prefetch_size: 1,
            ..Default::default()
        };
        self.inboxes.insert(peer, None);
        self.add_consumer(peer, info)
    }

    /// Shows the visitor's message to `take`, if it has come. If that succeeds, the message is acknowledged.
    pub fn receive_as_visitor<T>(
        &mut self,
        peer: PeerId,
        take: impl FnOnce(Box<Message>) -> Result<T, Failure>,
    ) -> Result<Option<T>, Failure> {
        let gone = || FailureKind::Security.because("The request has lost its user or its right");
        let Some(message) = self.inboxes.get_mut(&peer).ok_or_else(gone)?.take() else { return Ok(None) };
        let consumer_id = self.clients[peer].connection_id().map(|id| id.consumer(SESSION, 1));
        let ack = MessageAck {
            consumer_id,
            ack_type: MessageAck::INDIVIDUAL,
            last_message_id: message.message_id.clone(),
            message_count: 1,
            ..Default::default()
        };
        let taken = take(message)?;
        self.acknowledge(peer, &ack)?;
        Ok(Some(taken))
    }
}
