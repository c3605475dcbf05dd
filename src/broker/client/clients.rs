//! All clients, and the indexes that find one.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use super::state::Client;
use crate::broker::peer::PeerId;
use crate::command::{ConnectionId, Destination, IdMap, Text};

#[derive(Default)]
pub struct Clients {
    /// Indexed by [`PeerId::index`].
    slots: Vec<Option<Box<Client>>>,
    by_connection: IdMap<ConnectionId, PeerId>,
    /// Only the host's peers can share a client id.
    by_client_id: BTreeSet<(Text, PeerId)>,
    /// Counts the producers that name each destination, alone or in a composite.
    producer_counts: IdMap<Destination, usize>,
    logins: u64,
}

impl Clients {
    #[inline]
    pub fn get(&self, peer: PeerId) -> Option<&Client> {
        self.at(peer.index as usize).filter(|client| client.peer() == peer)
    }

    #[inline]
    pub fn get_mut(&mut self, peer: PeerId) -> Option<&mut Client> {
        self.slots.get_mut(peer.index as usize)?.as_deref_mut().filter(|client| client.peer() == peer)
    }

    /// Returns the client that has this [`PeerId::index`], whatever its generation.
    #[inline]
    pub fn at(&self, index: usize) -> Option<&Client> {
        self.slots.get(index)?.as_deref()
    }

    /// Resumes a walk at a [`PeerId::index`].
    pub fn iter_from(&self, index: usize) -> impl Iterator<Item = &Client> {
        self.slots.iter().skip(index).flatten().map(Box::as_ref)
    }

    pub fn with_connection(&self, id: &ConnectionId) -> Option<PeerId> {
        self.by_connection.get(id).copied()
    }

    /// Returns how many clients are logged in, and how many have logged in since the broker started.
    #[cfg(feature = "admin")]
    pub fn connection_counts(&self) -> (u64, u64) {
        (self.by_connection.len() as u64, self.logins)
    }

    pub fn producer_count(&self, destination: &Destination) -> usize {
        self.producer_counts.get(destination).copied().unwrap_or(0)
    }

    #[cfg(all(test, feature = "cli"))]
    pub fn destinations_with_producers(&self) -> usize {
        self.producer_counts.len()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Client> {
        self.slots.iter_mut().flatten().map(Box::as_mut)
    }

    pub fn insert(&mut self, client: Client) {
        let index = client.peer().index as usize;
        if index >= self.slots.len() {
            self.slots.resize_with(index + 1, || None);
        }
        self.slots[index] = Some(Box::new(client));
    }

    pub(super) fn remove(&mut self, peer: PeerId) {
        self.slots[peer.index as usize] = None;
    }

    pub fn with_client_id(&self, client_id: &Text) -> Option<PeerId> {
        let first = self.by_client_id.range((client_id.clone(), PeerId { index: 0, generation: 0 })..).next();
        first.filter(|(id, _)| id == client_id).map(|(_, peer)| *peer)
    }

    pub(super) fn register(&mut self, peer: PeerId, connection: ConnectionId, client_id: Text) {
        self.by_connection.insert(connection, peer);
        self.by_client_id.insert((client_id, peer));
        self.logins += 1;
    }

    pub(super) fn unregister(&mut self, connection: &ConnectionId, client_id: Text) {
        if let Some(peer) = self.by_connection.remove(connection) {
            self.by_client_id.remove(&(client_id, peer));
        }
    }

    pub(super) fn count_producer(&mut self, destination: Destination) {
        *self.producer_counts.entry(destination).or_default() += 1;
    }

    pub(super) fn uncount_producer(&mut self, destination: &Destination) {
        match self.producer_counts.get_mut(destination) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.producer_counts.remove(destination)),
        }
    }
}

impl Index<PeerId> for Clients {
    type Output = Client;

    #[inline]
    #[track_caller]
    fn index(&self, peer: PeerId) -> &Client {
        self.get(peer).expect("a live peer")
    }
}

impl IndexMut<PeerId> for Clients {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, peer: PeerId) -> &mut Client {
        self.get_mut(peer).expect("a live peer")
    }
}
