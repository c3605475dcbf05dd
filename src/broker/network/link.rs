//! Dials the brokers of the settings, and dials again after a failure.

use std::sync::Arc;

use super::bridge::{Bridge, Counters};
use super::state::Network;
use crate::broker::Broker;
use crate::broker::client::Client;
use crate::broker::commit::Output;
use crate::broker::peer::{Closing, PeerId, PeerInfo};
use crate::broker::tasks::{Task, millis};
use crate::command::{BrokerInfo, Millis, Text};
use crate::config::{Connector, NetworkUri, Remote, Settings};

/// A bridge that has lasted this long is dialled again after the shortest pause.
const STABLE_AFTER: Millis = 5_000;
/// The time that a peer has to greet the dialler and to accept its login.
const HANDSHAKE_TIME: Millis = 30_000;

/// A connection for the server to open.
#[derive(Clone, Debug, PartialEq)]
pub struct Dial {
    pub link: usize,
    pub remote: Remote,
}

pub struct Link {
    pub connector: Arc<Connector>,
    pub remotes: Vec<Remote>,
    /// The remote that is dialled now, or will be next.
    pub remote: usize,
    /// When the bridge began to run.
    pub up_since: Option<Millis>,
    pub down_since: Millis,
    /// The name of the last peer.
    pub peer_name: Option<Text>,
    /// Why each remote has last failed. A cause that repeats is logged again only if the bridge was up in between.
    pub causes: Vec<Option<String>>,
    failures: u32,
    pub has_given_up: bool,
    /// A link that has left the settings keeps its number, which connections may still refer to.
    pub is_removed: bool,
    /// The counters of the bridges that have ended.
    pub counters: Counters,
}

pub fn links_of(settings: &Settings) -> impl Iterator<Item = (&Connector, &[Remote])> {
    settings.connectors.iter().flat_map(|it| it.uri.links.iter().map(move |remotes| (it, &remotes[..])))
}

impl Broker {
    /// Makes the links those of the settings. One that has not changed keeps its bridge.
    pub(in crate::broker) fn open_links(&mut self) {
        let is_same = |link: &Link, (connector, remotes): (&Connector, &[Remote])| {
            let uri = NetworkUri { links: link.connector.uri.links.clone(), ..connector.uri.clone() };
            !link.is_removed
                && link.remotes == remotes
                && *link.connector == Connector { uri, ..connector.clone() }
        };
        for link in &mut self.network.links {
            link.is_removed = !links_of(&self.settings).any(|wanted| is_same(link, wanted));
        }
        let Network { bridges, links, .. } = &self.network;
        let ended =
            bridges.iter().filter(|(_, bridge)| bridge.link.is_some_and(|link| links[link].is_removed));
        for peer in ended.map(|(peer, _)| *peer).collect::<Vec<_>>() {
            self.close_peer(peer, Closing::Finished);
        }
        for (connector, remotes) in links_of(&self.settings) {
            if self.network.links.iter().any(|link| is_same(link, (connector, remotes))) {
                continue;
            }
            self.network.dials.push(Dial { link: self.network.links.len(), remote: remotes[0].clone() });
            self.network.links.push(Link {
                connector: Arc::new(connector.clone()),
                remotes: remotes.to_vec(),
                remote: 0,
                up_since: None,
                down_since: self.now,
                peer_name: None,
                causes: vec![None; remotes.len()],
                failures: 0,
                has_given_up: false,
                is_removed: false,
                counters: Counters::default(),
            });
        }
    }

    /// Returns the connections to open. Each must end in [`Self::note_link_down`], whether or not it comes about.
    pub fn take_dials(&mut self) -> Vec<Dial> {
        std::mem::take(&mut self.network.dials)
    }

    pub(in crate::broker) fn redial(&mut self, link: usize) {
        let Link { remotes, remote, is_removed, .. } = &self.network.links[link];
        self.network.dials.extend((!is_removed).then(|| Dial { link, remote: remotes[*remote].clone() }));
    }

    /// Adds a dialled peer that has finished OpenWire's handshake.
    pub fn connect_link(&mut self, peer: PeerId, link: usize) {
        if let Some(stale) = self.clients.at(peer.index as usize) {
            self.disconnect(stale.peer());
        }
        let Some(Link { connector, remotes, remote, is_removed: false, .. }) = self.network.links.get(link)
        else {
            return self.output.push(peer, Output::Close(Closing::Finished));
        };
        let (connector, address) = (connector.clone(), remotes[*remote].to_string().into());
        // The operator has chosen this peer, so the bridge needs no rights. The lists say what it may do.
        let listener = format!("network://{}", connector.name).into();
        let mut client =
            Client::new(peer, PeerInfo { address, listener, is_trusted: true, subject: None }, self.now);
        client.is_bridge = true;
        self.clients.insert(client);
        let bridge = Bridge::new(Some(link), connector, &BrokerInfo::default(), self.next_connection_id());
        self.network.bridges.insert(peer, bridge);
        self.tasks.plan(self.now + HANDSHAKE_TIME, Task::Greet(peer));
    }

    pub fn note_link_down(&mut self, number: usize, cause: &str) {
        let Some(link) = self.network.links.get_mut(number).filter(|link| !link.is_removed) else { return };
        let up_since = link.up_since.take();
        if up_since.is_some_and(|since| self.now - since >= STABLE_AFTER) {
            link.failures = 0;
            link.causes.fill(None);
        }
        link.down_since = up_since.map_or(link.down_since, |_| self.now);
        let is_new = link.causes[link.remote].replace(cause.into()).as_deref() != Some(cause);
        if is_new || up_since.is_some() {
            let (name, url) = (&link.connector.name, &link.remotes[link.remote]);
            let outlook = if link.has_given_up { "giving up" } else { "trying again" };
            log::warn!("the bridge {name} to {url} is down: {}; {outlook}", Text::from(cause));
        }
        if link.has_given_up {
            return;
        }
        // The other remotes are tried at once, and the pause comes after the last.
        link.remote = (link.remote + 1) % link.remotes.len();
        link.failures = link.failures.saturating_add((link.remote == 0).into());
        let pause =
            if link.remote == 0 { millis(link.connector.uri.reconnect_delay(link.failures)) } else { 0 };
        self.tasks.plan(self.now + pause, Task::Dial(number));
    }
}
