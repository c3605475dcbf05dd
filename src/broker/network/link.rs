//! Dials the brokers of the settings, and dials again after a failure.

use std::sync::Arc;

use super::bridge::{Bridge, Counters};
use crate::broker::Broker;
use crate::broker::client::Client;
use crate::broker::peer::{PeerId, PeerInfo};
use crate::broker::tasks::{Task, millis};
use crate::command::{BrokerInfo, Millis, Text};
use crate::config::{Connector, Remote, Settings};

/// A bridge that has lasted this long is dialled again after the shortest pause.
const STABLE_AFTER: Millis = 5_000;
/// The time that a peer has to greet the dialler and to accept its login.
const HANDSHAKE_TIME: Millis = 30_000;

/// A connection for the server to open. The numbers count as [`links_of`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dial {
    pub link: usize,
    pub remote: usize,
}

pub struct Link {
    pub connector: Arc<Connector>,
    pub remotes: Vec<Text>,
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
    /// The counters of the bridges that have ended.
    pub counters: Counters,
}

pub fn links_of(settings: &Settings) -> impl Iterator<Item = (&Connector, &[Remote])> {
    settings.connectors.iter().flat_map(|it| it.uri.links.iter().map(move |remotes| (it, &remotes[..])))
}

impl Broker {
    pub(in crate::broker) fn open_links(&mut self) {
        for (link, (connector, remotes)) in links_of(&self.settings).enumerate() {
            self.network.dials.push(Dial { link, remote: 0 });
            self.network.links.push(Link {
                connector: Arc::new(connector.clone()),
                remotes: remotes.iter().map(|remote| remote.to_string().into()).collect(),
                remote: 0,
                up_since: None,
                down_since: self.now,
                peer_name: None,
                causes: vec![None; remotes.len()],
                failures: 0,
                has_given_up: false,
                counters: Counters::default(),
            });
        }
    }

    /// Returns the connections to open. Each must end in [`Self::note_link_down`], whether or not it comes about.
    pub fn take_dials(&mut self) -> Vec<Dial> {
        std::mem::take(&mut self.network.dials)
    }

    pub(in crate::broker) fn redial(&mut self, link: usize) {
        self.network.dials.push(Dial { link, remote: self.network.links[link].remote });
    }

    /// Adds a dialled peer that has finished OpenWire's handshake.
    pub fn connect_link(&mut self, peer: PeerId, link: usize) {
        if let Some(stale) = self.clients.at(peer.index as usize) {
            self.disconnect(stale.peer());
        }
        let Link { connector, remotes, remote, .. } = &self.network.links[link];
        let (connector, address) = (connector.clone(), remotes[*remote].clone());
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
        let link = &mut self.network.links[number];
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
