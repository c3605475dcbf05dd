//! Starts and ends a bridge, at either end.

use std::sync::Arc;

use super::bridge::{Bridge, OUTBOUND, Remote, Stage};
use crate::broker::Broker;
use crate::broker::checks::{check_name, required};
use crate::broker::client::Reply;
use crate::broker::peer::{Closing, PeerId};
use crate::command::{
    BrokerInfo, ConnectionId, ConnectionInfo, ConsumerInfo, Destination, Failure, FailureKind, ProducerInfo,
    SessionInfo, Text,
};
use crate::config::{BRIDGES, Connector, User};

/// The prefetch of the subscription to a peer's advisories.
pub const ADVISORY_PREFETCH: i32 = 1000;

impl Broker {
    pub(super) fn next_connection_id(&mut self) -> ConnectionId {
        ConnectionId::new(self.system_producer.next_message_id().to_string())
    }

    /// Takes the `BrokerInfo` with which a dialler begins. It grants nothing until the login.
    pub(in crate::broker) fn take_hello(
        &mut self,
        peer: PeerId,
        hello: &BrokerInfo,
    ) -> Result<Reply, Failure> {
        let properties = hello.network_properties.as_ref().map(Text::to_str).unwrap_or_default();
        let connector = Connector::from_properties(&properties).map_err(|problem| {
            FailureKind::General.because(format_args!("Bad networkProperties: {problem}"))
        });
        let connector = match self.check_remote(hello).and(connector) {
            Ok(connector) => connector,
            Err(failure) => {
                self.dismiss_bridge(peer, failure);
                return Ok(Reply::Later);
            }
        };
        let connector = Arc::new(Connector { duplex: hello.duplex_connection, ..connector });
        let bridge = Bridge::new(None, connector, hello, self.next_connection_id());
        self.network.bridges.insert(peer, bridge);
        self.clients[peer].is_bridge = true;
        Ok(Reply::Done)
    }

    fn check_remote(&self, info: &BrokerInfo) -> Result<(), Failure> {
        let (id, name) =
            (required(&info.broker_id, "broker id")?, required(&info.broker_name, "broker name")?);
        check_name(id.name(), "broker id", FailureKind::General)?;
        check_name(name, "broker name", FailureKind::General)?;
        Err(FailureKind::General.because(
            match (id == self.ids.broker(), name.to_str() == self.settings.broker_name) {
                (true, true) => "it leads to this broker itself".into(),
                (true, false) => {
                    format!("the broker {name} has this broker's id, as a copy of its data directory would")
                }
                (false, true) => {
                    format!("both brokers have the name {name}; give each a broker_name of its own")
                }
                (false, false) => return Ok(()),
            },
        ))
    }

    pub(in crate::broker) fn unauthorized_bridges(&self) -> impl Iterator<Item = PeerId> {
        self.network.bridges.keys().copied().filter(|peer| !self.may_bridge(self.clients[*peer].user()))
    }

    fn may_bridge(&self, user: Option<&User>) -> bool {
        !self.settings.access.has_users() || user.is_none_or(|user| user.is_in(BRIDGES))
    }

    /// Checks the login of a peer that has dialled, and closes the connection that this one replaces.
    pub(in crate::broker) fn admit_bridge(
        &mut self,
        peer: PeerId,
        info: &ConnectionInfo,
        user: Option<&User>,
    ) -> Result<(), Failure> {
        if !self.clients[peer].is_bridge {
            return Ok(());
        }
        if let Some(user) = user.filter(|_| !self.may_bridge(user)) {
            return Err(FailureKind::Security.because(format_args!(
                "User {} is not authorized to act as a bridge, which takes the group {BRIDGES}",
                user.name
            )));
        }
        let remote_of = |peer| self.network.bridges.get(&peer).map(|bridge| &bridge.remote.id);
        if let Some(older) = info.client_id.as_ref().and_then(|id| self.clients.with_client_id(id))
            && remote_of(older) == remote_of(peer)
            && self.clients[older].user().map(|it| &it.name) == user.map(|it| &it.name)
        {
            self.close_peer(older, Closing::Dismissed("its broker has dialled anew".into()));
        }
        Ok(())
    }

    /// Answers a dialled broker's greeting.
    pub(super) fn take_greeting(&mut self, peer: PeerId, greeting: &BrokerInfo) -> Result<(), Failure> {
        let checked = self.check_remote(greeting);
        let Some(bridge) = self.network.bridges.get_mut(&peer) else { return Ok(()) };
        (bridge.remote, bridge.stage) = (Remote::of(greeting), Stage::LoggingIn);
        if let Some(link) = bridge.link.map(|link| &mut self.network.links[link]) {
            link.has_given_up = bridge.remote.id == *self.ids.broker() && link.remotes.len() == 1;
            link.peer_name = Some(bridge.remote.name.clone()).filter(|_| checked.is_ok());
        }
        checked?;
        let hello = BrokerInfo {
            header: bridge.next_header(false),
            broker_id: Some(self.ids.broker().clone()),
            broker_name: Some(self.settings.broker_name.as_str().into()),
            broker_url: self.network.listeners.first().map(|listener| listener.published.clone()),
            network_connection: true,
            duplex_connection: bridge.connector.duplex,
            network_properties: Some(bridge.connector.to_properties().into()),
            ..Default::default()
        };
        let (client_id, name) =
            (bridge.inbound_client_id(&self.settings.broker_name), bridge.remote.name.clone());
        let connection_id = Some(self.next_connection_id());
        let login = ConnectionInfo { connection_id, client_id: Some(client_id), ..Default::default() };
        self.add_connection(peer, login, None).map_err(|_| {
            FailureKind::General
                .because(format_args!("a bridge of this name leads to a broker named {name} already"))
        })?;
        self.output.send(peer, hello);
        self.log_in_at_peer(peer);
        Ok(())
    }

    /// Makes the forwarder a client of its peer.
    fn log_in_at_peer(&mut self, peer: PeerId) {
        let Some(bridge) = self.network.bridges.get_mut(&peer) else { return };
        let (connector, connection) = (bridge.connector.clone(), bridge.connection.clone());
        let login = ConnectionInfo {
            // A duplex peer answers only messages. Its own login shows that it has accepted this one.
            header: bridge.next_header(!connector.duplex),
            connection_id: Some(connection.clone()),
            client_id: Some(format!("{}_{}_outbound", connector.name, self.settings.broker_name).into()),
            user_name: connector.user_name.as_deref().map(Text::from),
            password: connector.password.as_ref().map(|secret| secret.0.as_str().into()),
            ..Default::default()
        };
        self.output.send(peer, login);
        let session_id = Some(connection.session(OUTBOUND));
        self.output.send(peer, SessionInfo { header: bridge.next_header(false), session_id });
        let (header, producer_id) = (bridge.next_header(false), Some(bridge.producer.clone()));
        self.output.send(peer, ProducerInfo { header, producer_id, ..Default::default() });
        if !connector.static_bridge {
            let subscription = ConsumerInfo {
                header: bridge.next_header(false),
                consumer_id: Some(connection.consumer(OUTBOUND, OUTBOUND)),
                destination: Some(advisory_topics(&connector)),
                prefetch_size: ADVISORY_PREFETCH,
                dispatch_async: true,
                ..Default::default()
            };
            self.output.send(peer, subscription);
        }
    }

    /// Starts a bridge whose login has been accepted.
    pub(in crate::broker) fn start_bridge(&mut self, peer: PeerId) {
        let Some(bridge) = self.network.bridges.get_mut(&peer).filter(|it| it.stage == Stage::LoggingIn)
        else {
            return;
        };
        bridge.stage = Stage::Running;
        let (connector, link, forwards) = (bridge.connector.clone(), bridge.link, bridge.forwards());
        let (name, address) = (&bridge.remote.name, &self.clients[peer].peer_info().address);
        log::info!("the bridge {} with the broker {name} at {address} is up", connector.name);
        match link {
            Some(link) => self.network.links[link].up_since = Some(self.now),
            None if forwards => self.log_in_at_peer(peer),
            None => {}
        }
        if connector.sync_durable_subs && (link.is_none() || connector.duplex) {
            self.send_subscription_list(peer, &connector);
        }
        if forwards {
            self.open_standing_demand(peer);
        }
        self.update_cluster_clients(false);
    }

    pub(in crate::broker) fn time_out_greeting(&mut self, peer: PeerId) {
        if self.network.bridges.get(&peer).is_some_and(|bridge| bridge.stage != Stage::Running) {
            self.close_peer(peer, Closing::Dismissed("the peer has not answered as a broker does".into()));
        }
    }

    /// Forgets the bridge of a peer whose consumers have been closed.
    pub(in crate::broker) fn end_bridge(&mut self, peer: PeerId) {
        let Some(Bridge { link, stage, counters, connector, remote, .. }) =
            self.network.bridges.remove(&peer)
        else {
            return;
        };
        match link.map(|link| &mut self.network.links[link].counters) {
            Some(total) => *total = total.plus(counters),
            None if stage == Stage::Running => {
                log::info!("the bridge {} with the broker {} has ended", connector.name, remote.name);
            }
            None => {}
        }
        if stage == Stage::Running {
            self.update_cluster_clients(true);
        }
    }
}

/// Returns the topics on which the peer announces its consumers and its temporary destinations.
fn advisory_topics(connector: &Connector) -> Destination {
    let about = |family: &str, pattern: &Destination| {
        let kind = if pattern.is_queue() { "Queue" } else { "Topic" };
        format!("{}{family}.{kind}.{}", Destination::ADVISORY_PREFIX, pattern.name().to_str())
    };
    let mut patterns: Vec<_> = connector.dynamically_included.iter().map(|it| it.pattern.clone()).collect();
    if patterns.is_empty() {
        patterns = vec![Destination::queue(">"), Destination::topic(">")];
    }
    let mut topics = match &connector.destination_filter {
        Some(filter) => vec![filter.clone()],
        None => patterns.iter().map(|pattern| about("Consumer", pattern)).collect(),
    };
    if connector.use_virtual_dest_subs {
        topics.extend(patterns.iter().map(|pattern| about("VirtualDestination.Consumer", pattern)));
    }
    if connector.bridge_temp_destinations {
        topics.extend(["TempQueue", "TempTopic"].map(|kind| [Destination::ADVISORY_PREFIX, kind].concat()));
    }
    Destination::topic(topics.join(","))
}
