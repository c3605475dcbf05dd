//! The links and the bridges.

use std::collections::BTreeMap;

use super::bridge::Bridge;
use super::link::{Dial, Link};
use crate::broker::peer::PeerId;
use crate::command::{Array, BrokerId, Destination, Text};
use crate::config::ClusterUpdates;

#[derive(Default)]
pub struct Network {
    pub(super) links: Vec<Link>,
    /// The connections that the server has yet to open.
    pub(super) dials: Vec<Dial>,
    pub(super) bridges: BTreeMap<PeerId, Bridge>,
    pub(super) listeners: Vec<PublishedListener>,
    /// Counts the updates of clients, so that each gets the brokers in another order.
    pub(super) updates: usize,
    /// Whether a dispatch has left a bridge with deliveries that were not sent.
    pub(super) has_unsent: bool,
}

pub struct PublishedListener {
    /// The URL with the address that is bound.
    pub url: Text,
    /// The URL by which others reach it.
    pub published: Text,
    pub updates: ClusterUpdates,
}

impl Network {
    pub fn name_of(&self, peer: PeerId) -> Option<&str> {
        self.bridges.get(&peer).map(|bridge| bridge.connector.name.as_str())
    }

    pub fn has_dials(&self) -> bool {
        !self.dials.is_empty()
    }

    pub fn wants_virtual_demand(&self) -> bool {
        self.bridges.values().any(|bridge| bridge.connector.use_virtual_dest_subs)
    }

    /// Returns the brokers through which a temporary destination has come to its owner, if that is a bridge.
    pub fn path_of_temporary(&self, owner: PeerId, name: &Destination) -> Array<BrokerId> {
        self.bridges.get(&owner)?.temporaries.get(name).cloned().flatten()
    }

    pub fn published_url(&self, listener: &Text) -> Option<&Text> {
        self.listeners.iter().find(|it| it.url == *listener).map(|it| &it.published)
    }
}
