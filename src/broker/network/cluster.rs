//! Tells failover clients about the other brokers of the network.

use super::bridge::Stage;
use super::state::PublishedListener;
use crate::broker::Broker;
use crate::broker::peer::PeerId;
use crate::command::{ConnectionControl, Text};
use crate::config::ClusterUpdates;

impl Broker {
    /// Notes an OpenWire listener. `published` is the URL by which others reach it.
    pub fn publish_listener(&mut self, url: Text, published: Text, updates: ClusterUpdates) {
        self.network.listeners.retain(|listener| listener.url != url);
        self.network.listeners.push(PublishedListener { url, published, updates });
    }

    /// Returns the update for a client, if its listener gives any. `is_removal` says that a bridge has ended.
    pub(in crate::broker) fn cluster_update(
        &mut self,
        peer: PeerId,
        is_removal: bool,
    ) -> Option<ConnectionControl> {
        let client = self.clients.get(peer).filter(|client| !client.is_bridge)?;
        client.info().filter(|info| info.manageable && info.fault_tolerant)?;
        let listener = self.network.listeners.iter().find(|it| it.url == client.peer_info().listener)?;
        let updates = Some(&listener.updates).filter(|it| it.is_on && (it.on_remove || !is_removal))?;
        let remotes =
            self.network.bridges.values().filter(|it| it.stage == Stage::Running).map(|it| &it.remote);
        let shown =
            remotes.filter(|remote| updates.admits(&remote.name.to_str())).filter_map(|it| it.url.as_ref());
        let mut urls = vec![listener.published.to_str()];
        for url in shown.map(Text::to_str) {
            urls.extend((!urls.contains(&url)).then_some(url));
        }
        if updates.rebalances {
            self.network.updates += 1;
            let first = self.network.updates % urls.len();
            urls.rotate_left(first);
        }
        Some(ConnectionControl {
            connected_brokers: Some(urls.join(",").into()),
            reconnect_to: Some(Text::default()),
            rebalance_connection: updates.rebalances,
            ..Default::default()
        })
    }

    pub(super) fn update_cluster_clients(&mut self, is_removal: bool) {
        if self.network.listeners.iter().any(|listener| listener.updates.is_on) {
            for peer in self.clients.iter_from(0).map(|client| client.peer()).collect::<Vec<_>>() {
                self.cluster_update(peer, is_removal)
                    .into_iter()
                    .for_each(|update| self.output.send(peer, update));
            }
        }
    }
}
