//! What the broker knows of each link.

use std::collections::{BTreeSet, HashMap};
use std::hint::cold_path;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use crate::broker::backlog::consumer::Consumer;
use crate::broker::commit::output::CommitNumber;
use crate::broker::publish::flow::Parked;
use crate::broker::table::{ConsumerKey, DestinationKey, TransactionKey};
use crate::broker::{PeerId, PeerInfo};
use crate::command::{
    ConnectionId, ConnectionInfo, ConsumerId, Destination, Failure, FailureKind, IdMap, Millis, ProducerId,
    ProducerInfo, Text,
};
use crate::config::User;
use crate::store::Id;

/// The session that every connection has without asking.
const IMPLIED_SESSION: i64 = -1;

pub struct Client {
    pub peer: PeerId,
    pub peer_info: PeerInfo,
    #[cfg_attr(not(feature = "admin"), expect(dead_code, reason = "only operators ask"))]
    pub opened_at: Millis,
    /// Without its password. `None` until it has logged in.
    pub info: Option<ConnectionInfo>,
    /// `None` has every right.
    pub user: Option<Arc<User>>,
    /// The last destination that it was found to have the right to send to.
    pub last_writable: Option<Destination>,
    /// Its answers wait until this round is durable.
    pub changed_in: CommitNumber,
    /// Its next commands wait for a login, or for a large commit.
    pub is_waiting: bool,
    pub refusal: Option<Box<Failure>>,
    pub parked: Option<Box<Parked>>,
    is_congested: bool,
    stalled: Vec<ConsumerKey>,
    pub sessions: BTreeSet<i64>,
    pub producers: IdMap<ProducerId, Producer>,
    /// Whether any of its producers has had a window.
    pub has_windows: bool,
    pub consumers: IdMap<ConsumerId, ConsumerKey>,
    pub temporaries: BTreeSet<DestinationKey>,
    pub transactions: Vec<TransactionKey>,
}

pub struct Producer {
    pub info: ProducerInfo,
    /// Higher for a younger producer.
    pub age: Id,
}

impl Client {
    pub fn new(peer: PeerId, peer_info: PeerInfo, opened_at: Millis) -> Self {
        Self {
            peer,
            peer_info,
            opened_at,
            info: None,
            user: None,
            last_writable: None,
            changed_in: 0,
            is_waiting: false,
            refusal: None,
            parked: None,
            is_congested: false,
            stalled: Vec::new(),
            sessions: BTreeSet::new(),
            producers: IdMap::default(),
            has_windows: false,
            consumers: IdMap::default(),
            temporaries: BTreeSet::new(),
            transactions: Vec::new(),
        }
    }

    pub fn connection_id(&self) -> Option<&ConnectionId> {
        self.info.as_ref()?.connection_id.as_ref()
    }

    pub fn client_id(&self) -> Option<&Text> {
        self.info.as_ref()?.client_id.as_ref()
    }

    #[inline]
    pub fn consumer(&self, id: &ConsumerId) -> Option<ConsumerKey> {
        self.consumers.get(id).copied()
    }

    #[inline]
    pub fn is_known_to_write_to(&self, destination: &Destination) -> bool {
        self.user.is_none() || self.last_writable.as_ref() == Some(destination)
    }

    /// Ids name their connection, and a client may only use its own.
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
}

#[derive(Default)]
pub struct Clients {
    /// By [`PeerId::index`].
    pub peers: Vec<Option<Box<Client>>>,
    pub by_connection: IdMap<ConnectionId, PeerId>,
    pub by_client_id: HashMap<Text, PeerId>,
    /// How many producers name each destination, alone or in a composite.
    pub producer_counts: IdMap<Destination, usize>,
    pub admitted: u64,
}

impl Clients {
    #[inline]
    pub fn get(&self, peer: PeerId) -> Option<&Client> {
        self.peers.get(peer.index as usize)?.as_deref().filter(|client| client.peer == peer)
    }

    #[inline]
    pub fn get_mut(&mut self, peer: PeerId) -> Option<&mut Client> {
        self.peers.get_mut(peer.index as usize)?.as_deref_mut().filter(|client| client.peer == peer)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Client> {
        self.peers.iter().flatten().map(Box::as_ref)
    }

    pub fn producer_count(&self, destination: &Destination) -> usize {
        self.producer_counts.get(destination).copied().unwrap_or(0)
    }

    /// Whether the consumer's link takes deliveries. If not, the consumer is woken when it does.
    #[inline]
    pub fn is_open_to(&mut self, key: ConsumerKey, consumer: &mut Consumer) -> bool {
        let client = &mut self[consumer.peer];
        if !client.is_congested || consumer.ignores_congestion {
            return true;
        }
        cold_path();
        if !std::mem::replace(&mut consumer.is_stalled, true) {
            client.stalled.push(key);
        }
        false
    }

    pub fn congest(&mut self, peer: PeerId) {
        self[peer].is_congested = true;
    }

    /// The consumers that have waited.
    pub fn decongest(&mut self, peer: PeerId) -> Vec<ConsumerKey> {
        let Some(client) = self.get_mut(peer) else { return Vec::new() };
        client.is_congested = false;
        let mut stalled = std::mem::take(&mut client.stalled);
        // The first is the one that filled the link, and must not go first again.
        let first = stalled.len().min(1);
        stalled.rotate_left(first);
        stalled
    }

    pub fn remove_consumer(&mut self, key: ConsumerKey, consumer: &Consumer) {
        let client = &mut self[consumer.peer];
        client.consumers.remove(&consumer.id);
        if consumer.is_stalled {
            client.stalled.retain(|stalled| *stalled != key);
        }
    }
}

impl Index<PeerId> for Clients {
    type Output = Client;

    #[inline]
    #[track_caller]
    fn index(&self, peer: PeerId) -> &Client {
        self.get(peer).expect("a live link")
    }
}

impl IndexMut<PeerId> for Clients {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, peer: PeerId) -> &mut Client {
        self.get_mut(peer).expect("a live link")
    }
}
