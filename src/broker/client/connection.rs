//! Opens and closes peers, and the connections, sessions and producers on them.

use std::sync::Arc;

use super::state::{Client, Producer};
use crate::broker::budget::LOOK;
use crate::broker::checks::{check_limit, check_name, required};
use crate::broker::commit::Output;
use crate::broker::consume::LastSeen;
use crate::broker::peer::{Closing, PeerId, PeerInfo};
use crate::broker::table::ConsumerKey;
use crate::broker::tasks::Task;
use crate::broker::{Broker, manage};
use crate::command::{
    BrokerInfo, Cacheable, ConnectionControl, ConnectionId, ConnectionInfo, ConsumerId, ConsumerInfo,
    Destination, Failure, FailureKind, Millis, ObjectId, ProducerId, ProducerInfo, RemoveInfo, SessionId,
    SessionInfo, Text,
};
use crate::config::User;

/// A refused client gets this long to read the reason, and so cannot try again any faster.
const DISMISSAL_DELAY: Millis = 2000;

impl Broker {
    /// Adds a peer that has finished its protocol's handshake, and greets it.
    pub fn connect(&mut self, peer: PeerId, peer_info: PeerInfo) {
        if let Some(stale) = self.clients.at(peer.index as usize) {
            self.disconnect(stale.peer());
        }
        let url = &peer_info.listener;
        #[cfg(feature = "network")]
        let url = self.network.published_url(url).unwrap_or(url);
        let greeting = BrokerInfo {
            broker_id: Some(self.ids.broker().clone()),
            broker_url: Some(url.clone()),
            broker_name: Some(self.settings.broker_name.as_str().into()),
            broker_upload_url: self.settings.options.blob_upload_url.as_deref().map(Text::from),
            peer_broker_infos: Some(Box::default()),
            ..Default::default()
        };
        self.output.send(peer, greeting);
        self.system_producer.note_listener(&peer_info.listener);
        self.clients.insert(Client::new(peer, peer_info, self.now));
    }

    pub fn note_protocol(&mut self, peer: PeerId, name: &'static str) {
        self.clients[peer].protocol = name;
    }

    /// Removes a peer that is gone. The messages that its consumers held count as delivered once.
    pub fn disconnect(&mut self, peer: PeerId) {
        if let Some(client) = self.clients.get(peer) {
            // No application has seen a bridge's messages or a visitor's, and retries must not make them poison.
            let last_seen = if client.is_bridge || client.is_visitor {
                RemoveInfo::NONE_DELIVERED
            } else {
                RemoveInfo::UNKNOWN_DELIVERED
            };
            #[cfg(feature = "mqtt")]
            let client_id = client.client_id().cloned();
            self.abandon_parked(peer);
            self.remove_connection(peer, last_seen, false);
            #[cfg(feature = "mqtt")]
            self.leave_session(peer, client_id);
            #[cfg(feature = "network")]
            self.end_bridge(peer);
            #[cfg(feature = "admin")]
            self.inboxes.remove(&peer);
            self.consumers.decongest(peer);
            self.clients.remove(peer);
        }
    }

    /// Whether a peer has said that it reconnects by itself, or has nothing to lose because it has not logged in yet.
    #[cfg(feature = "postgres")]
    pub fn may_fail_over(&self, peer: PeerId) -> bool {
        let client = self.clients.get(peer).filter(|client| !client.is_bridge);
        client.and_then(|client| client.info()).is_none_or(|info| info.fault_tolerant)
    }

    /// Removes a peer that sends no more. Returns whether answers for it still wait for the disk, in which case the
    /// broker closes it after them.
    pub fn hang_up(&mut self, peer: PeerId) -> bool {
        let is_owed = self.clients.get(peer).is_some_and(|client| client.has_held_answers(&self.output));
        if is_owed {
            self.close_peer(peer, Closing::Finished)
        } else {
            self.disconnect(peer)
        }
        is_owed
    }

    /// Removes a peer, and has it closed after the answers that it is owed.
    pub(in crate::broker) fn close_peer(&mut self, peer: PeerId, why: Closing) {
        if let Some(client) = self.clients.get_mut(peer) {
            client.send_when_durable(Output::Close(why), &mut self.output);
            self.disconnect(peer);
        }
    }

    /// Refuses a login, and every later command of the peer until it is closed.
    pub(super) fn refuse(&mut self, peer: PeerId, failure: Failure) -> Failure {
        self.login_failures += u64::from(failure.kind == FailureKind::Security);
        let info = self.clients[peer].peer_info();
        let is_unknown = |subject: &_| self.settings.access.user_with_subject(subject).is_none();
        match info.subject.as_deref().filter(|it| failure.kind == FailureKind::Security && is_unknown(it)) {
            Some(subject) => self.denials.log_stranger(&info.address, subject, &failure, self.now),
            None => self.denials.log(&info.address, &failure, self.now),
        }
        self.clients[peer].refusal = Some(Box::new(failure.clone()));
        self.tasks.plan(self.now + DISMISSAL_DELAY, Task::Dismiss(peer));
        failure
    }

    pub(in crate::broker) fn dismiss_refused(&mut self, peer: PeerId) {
        if self.clients.get(peer).and_then(Client::refusal).is_some() {
            self.close_peer(peer, Closing::Finished);
        }
    }

    /// Completes a login whose credentials have been found to be those of `user`.
    pub(in crate::broker) fn add_connection(
        &mut self,
        peer: PeerId,
        mut info: ConnectionInfo,
        user: Option<Arc<User>>,
    ) -> Result<(), Failure> {
        let id = required(&info.connection_id, "connection id")?.clone();
        check_name(id.name(), "connection id", FailureKind::General)?;
        let client_id = info.client_id.clone().unwrap_or_default();
        check_name(&client_id, "client id", FailureKind::InvalidClientId)?;
        if ConsumerInfo::is_shared(&client_id) {
            return Err(FailureKind::InvalidClientId
                .because(format_args!("The client id {client_id} is reserved for shared subscriptions")));
        }

        if let Some(older) = self.clients.with_connection(&id) {
            if self.clients[older].user().map(|user| &user.name) != user.as_ref().map(|user| &user.name) {
                let name = user.as_ref().map_or("", |user| &user.name);
                let reason =
                    format_args!("User {name} cannot have the connection {id}, which is another user's");
                return Err(FailureKind::Security.because(reason));
            }
            self.close_peer(older, Closing::Dismissed("its client has connected anew".into()));
        }
        if let Some(holder) = self.clients.with_client_id(&client_id)
            && !(self.clients[holder].is_host && self.clients[peer].is_host)
        {
            let (broker, address) = (&self.settings.broker_name, &self.clients[holder].peer_info().address);
            let reason =
                format_args!("Broker: {broker} - Client: {client_id} already connected from {address}");
            return Err(FailureKind::InvalidClientId.because(reason));
        }

        self.output.push(peer, Output::Admit);
        let (is_manageable, is_reconnecting) = (info.manageable, info.failover_reconnect);
        self.clients.register(peer, id, client_id);
        let client = &mut self.clients[peer];
        (info.password, info.broker_path) = (None, None);
        info.client_ip = Some(client.peer_info().address.clone());
        (client.info, client.user) = (Some(info), user);
        if is_manageable {
            let (connected_brokers, reconnect_to) = (Some(Text::default()), Some(Text::default()));
            let control = ConnectionControl { connected_brokers, reconnect_to, ..Default::default() };
            #[cfg(feature = "network")]
            let control = self.cluster_update(peer, false).unwrap_or(control);
            let rebalance_connection = control.rebalance_connection && !is_reconnecting;
            self.output.send(peer, ConnectionControl { rebalance_connection, ..control });
        }
        self.advise_connection(peer);
        Ok(())
    }

    fn remove_connection(&mut self, peer: PeerId, last_seen: i64, is_orderly: bool) {
        self.remove_children(peer, None, last_seen, is_orderly);
        for temporary in std::mem::take(&mut self.clients[peer].temporaries) {
            self.remove_destination(temporary);
        }
        self.roll_back_all_of(peer);
        let client = &mut self.clients[peer];
        (client.sessions, client.last_writable) = Default::default();
        if let Some(ConnectionInfo { connection_id: Some(id), client_id: Some(client_id), .. }) =
            client.info.take()
        {
            self.clients.unregister(&id, client_id);
            self.advise_connection_gone(&id);
        }
    }

    /// Removes the consumers and then the producers of one session, or of all sessions.
    fn remove_children(&mut self, peer: PeerId, session: Option<i64>, last_seen: i64, is_orderly: bool) {
        let client = &self.clients[peer];
        self.budget.charge((client.consumers().len() + client.producers.len()) * LOOK);
        let is_meant = |candidate: i64| session.is_none_or(|session| session == candidate);
        let mut consumers: Vec<ConsumerKey> =
            client.consumers().filter(|key| is_meant(self.consumers[*key].id().session())).collect();
        consumers.sort_by_cached_key(|key| self.consumers[*key].serial());
        let mut producers: Vec<ProducerId> =
            client.producers.keys().filter(|id| is_meant(id.session())).cloned().collect();
        producers.sort_by_cached_key(|id| client.producers[id].serial);

        let is_shared = consumers.iter().filter(|key| !self.consumers[**key].is_advisory()).count() > 1;
        // The youngest goes first, so that an exclusive queue is not handed to a consumer that is about to go too.
        self.close_consumers(peer, consumers.into_iter().rev(), LastSeen { id: last_seen, is_shared });
        producers.iter().for_each(|id| self.remove_producer(peer, id, is_orderly));
    }

    pub(in crate::broker) fn add_session(&mut self, peer: PeerId, info: &SessionInfo) -> Result<(), Failure> {
        let id = required(&info.session_id, "session id")?;
        let client = &mut self.clients[peer];
        client.check_owns(id.connection())?;
        check_limit(
            client.sessions.len(),
            self.settings.limits.sessions_per_connection,
            "sessions_per_connection",
        )?;
        client.sessions.insert(id.value());
        Ok(())
    }

    pub(in crate::broker) fn add_producer(
        &mut self,
        peer: PeerId,
        mut info: ProducerInfo,
    ) -> Result<(), Failure> {
        let id = required(&info.producer_id, "producer id")?.clone();
        let client = &self.clients[peer];
        client.check_session(id.connection(), id.session())?;
        if client.producers.contains_key(&id) {
            return Ok(());
        }
        check_limit(
            client.producers.len(),
            self.settings.limits.producers_per_connection,
            "producers_per_connection",
        )?;
        info.broker_path = None;
        if let Some(destination) = &mut info.destination {
            *destination = destination.normalized().into_owned();
            if !manage::is_statistics(destination) {
                self.open_for_sending(peer, destination)?;
            }
            destination.members().into_iter().for_each(|member| self.clients.count_producer(member));
        }
        self.advise_producer(&info, true);
        let serial = self.next_id();
        let client = &mut self.clients[peer];
        client.has_windows |= info.window_size > 0;
        client.producers.insert(id, Producer { info, serial });
        Ok(())
    }

    fn remove_producer(&mut self, peer: PeerId, id: &ProducerId, is_orderly: bool) {
        let Some(Producer { info, .. }) = self.clients[peer].producers.remove(id) else { return };
        for member in info.destination.iter().flat_map(Destination::members) {
            self.clients.uncount_producer(&member);
            if let Some(key) = self.destinations.find(&member) {
                self.destinations[key].note_activity(self.now);
            }
        }
        self.advise_producer(&info, false);
        if is_orderly {
            self.audit.retire(id);
        }
    }

    pub(in crate::broker) fn remove_object(
        &mut self,
        peer: PeerId,
        info: &RemoveInfo,
    ) -> Result<(), Failure> {
        let object: &ObjectId = required(&info.object_id, "object id")?;
        let last_seen = info.last_delivered_sequence_id;
        let client = &mut self.clients[peer];
        let unknown = |id: &dyn std::fmt::Display| {
            FailureKind::IllegalState.because(format_args!("Cannot remove {id}, which is not registered"))
        };
        if let Some(id) = ConsumerId::from_object(object) {
            let key = client.consumer(&id).ok_or_else(|| unknown(&id))?;
            self.close_consumers(peer, [key], LastSeen { id: last_seen, is_shared: false });
        } else if let Some(id) = ProducerId::from_object(object) {
            client.producers.get(&id).ok_or_else(|| unknown(&id))?;
            self.remove_producer(peer, &id, true);
        } else if let Some(id) = SessionId::from_object(object) {
            client.check_session(id.connection(), id.value())?;
            client.sessions.remove(&id.value());
            self.remove_children(peer, Some(id.value()), last_seen, true);
        } else if let Some(id) = ConnectionId::from_object(object) {
            if client.connection_id() == Some(&id) {
                self.remove_connection(peer, last_seen, true);
            }
        } else {
            return Err(FailureKind::General
                .because("Only connections, sessions, consumers and producers are removed so"));
        }
        // The client's next commands must find its consumers gone.
        if self.consumer_steps.has_any_of(peer) {
            self.yield_turn(peer);
        }
        Ok(())
    }
}
