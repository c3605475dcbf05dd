//! Opens and closes demand as the peer's consumers come and go.

use std::sync::Arc;

use super::bridge::{Bridge, contains, extended, hops};
use super::demand::{Conduit, Demand, DemandId, Setback};
use crate::broker::Broker;
use crate::broker::backlog::{Passage, Route};
use crate::broker::checks::check_limit;
use crate::broker::consume::LastSeen;
use crate::broker::destination::checked_members;
use crate::broker::peer::PeerId;
use crate::broker::tasks::{Task, millis};
use crate::command::{
    Array, BrokerId, Cacheable, ConsumerId, ConsumerInfo, Destination, DestinationInfo, Failure, FailureKind,
    Message, Millis, NetworkBridgeFilter, RemoveInfo,
};
use crate::config::HOPS_MAX;

/// A peer may announce this many times as many consumers as one client may have.
const REMOTE_CONSUMERS_FACTOR: usize = 10;
/// The most bytes of ids in the two paths of a remote consumer.
const PATHS_LEN_MAX: usize = HOPS_MAX * 256;
/// A message is not replayed once it has made this many hops.
const REPLAY_HOPS_MAX: usize = 1000;
const FIRST_PREFETCH: u32 = 32;
const FIRST_PAUSE: Millis = 1000;
const PAUSE_MAX: Millis = 30_000;

impl Broker {
    /// Takes note of one of the peer's consumers.
    pub(super) fn add_demand(&mut self, peer: PeerId, remote: &ConsumerInfo) -> Result<(), Failure> {
        let Some(consumer) = remote.consumer_id.as_ref().map(Cacheable::fingerprint) else { return Ok(()) };
        let Some(bridge) = self.network.bridges.get(&peer) else { return Ok(()) };
        if bridge.demands.by_consumer.contains_key(&consumer) {
            return Ok(());
        }
        let ids = self.find_demands(peer, remote)?;
        let Some(bridge) = self.network.bridges.get_mut(&peer).filter(|_| !ids.is_empty()) else {
            return Ok(());
        };
        bridge.demands.by_consumer.insert(consumer, ids.clone());
        for &id in &ids {
            if let Some(demand) = bridge.demands.get_mut(id) {
                demand.holders += 1;
                // Demand that is forced to be durable lasts only as long as its consumers.
                demand.is_pinned &= !(demand.is_durable() && remote.subscription_name.is_none())
                    || bridge.connector.is_static(&demand.destination);
            }
        }
        self.add_subscriber(peer, remote, &ids);
        ids.into_iter().for_each(|id| self.tend_demand(peer, id));
        Ok(())
    }

    /// Finds or makes the demand for each member of a remote consumer's destination that may cross.
    pub(super) fn find_demands(
        &mut self,
        peer: PeerId,
        remote: &ConsumerInfo,
    ) -> Result<Vec<DemandId>, Failure> {
        let Some(bridge) = self.network.bridges.get_mut(&peer) else { return Ok(Vec::new()) };
        let members = remote.destination.as_ref().and_then(|name| checked_members(&name.normalized()).ok());
        if remote.browser || !bridge.takes_path(&remote.broker_path, self.ids.broker()) {
            return Ok(Vec::new());
        }
        let brokers = remote.broker_path.iter().flatten().flatten().map(BrokerId::name);
        let consumers = remote.network_consumer_path.iter().flatten().chain([&remote.consumer_id]);
        let lens = brokers
            .map(|id| id.len())
            .chain(consumers.map(|id| id.as_ref().map_or(0, |id| id.connection().len())));
        if lens.map(|len| len + size_of::<usize>()).sum::<usize>() > PATHS_LEN_MAX {
            return Err(FailureKind::General
                .because(format_args!("A consumer's paths are over {PATHS_LEN_MAX} bytes")));
        }
        let (limit, mut ids) = (self.settings.limits.consumers_per_connection, Vec::new());
        for member in members.into_iter().flatten() {
            if member.is_advisory() || !bridge.connector.lets_cross(&member) {
                continue;
            }
            let holders = bridge.demands.by_consumer.len() + bridge.demands.by_subscriber.len() + ids.len();
            check_limit(holders / REMOTE_CONSUMERS_FACTOR, limit, "consumers_per_connection")?;
            let conduit = bridge.conduit_for(&member, remote);
            let known = bridge.demands.find(&conduit);
            check_limit(known.map_or(bridge.demands.len(), |_| 0), limit, "consumers_per_connection")?;
            ids.push(
                known.unwrap_or_else(|| {
                    bridge.add_demand(conduit, member, remote, &self.settings.broker_name)
                }),
            );
        }
        Ok(ids)
    }

    pub(super) fn remove_demand(&mut self, peer: PeerId, consumer: &ConsumerId) {
        let bridge = self.network.bridges.get_mut(&peer);
        let ids = bridge.and_then(|bridge| bridge.demands.by_consumer.remove(&consumer.fingerprint()));
        ids.into_iter().flatten().for_each(|id| self.release_demand(peer, id));
    }

    pub(super) fn release_demand(&mut self, peer: PeerId, id: DemandId) {
        if let Some(demand) = self.network.bridges.get_mut(&peer).and_then(|it| it.demands.get_mut(id)) {
            demand.holders -= 1;
            self.tend_demand(peer, id);
        }
    }

    /// Opens, replaces or closes a demand's consumer as its state asks. A consumer is closed only when the peer has
    /// answered all its messages, or those would be delivered here too.
    pub(in crate::broker) fn tend_demand(&mut self, peer: PeerId, id: DemandId) {
        let is_needed = self.is_needed(peer, id);
        let Some(demand) = self.network.bridges.get_mut(&peer).and_then(|it| it.demands.get_mut(id)) else {
            return;
        };
        let setback = demand.setback.as_mut();
        if let Some(setback) = setback.filter(|setback| setback.until.is_some_and(|until| until <= self.now))
        {
            (setback.until, setback.is_stale, setback.queues) = (None, true, Vec::new());
        }
        let key = demand.consumer.as_ref().and_then(|consumer| self.clients[peer].consumer(consumer));
        match key {
            Some(key) if is_needed && demand.setback.as_ref().is_none_or(|setback| !setback.is_stale) => {
                self.consumers[key].set_prefetch(demand.window.prefetch);
                return self.wake(key);
            }
            Some(key) if demand.in_flight > 0 => return self.consumers[key].set_prefetch(0),
            _ => demand.consumer = None,
        }
        let is_waiting = demand.setback.as_ref().is_some_and(|it| it.until.is_some() && it.queues.is_empty());
        self.close_consumers(peer, key, LastSeen { id: RemoveInfo::NONE_DELIVERED, is_shared: false });
        if !is_needed {
            self.drop_demand(peer, id);
        } else if !is_waiting && let Err(failure) = self.open_demand(peer, id) {
            self.hold_demand_back(peer, id, None, failure.message);
        }
    }

    fn open_demand(&mut self, peer: PeerId, id: DemandId) -> Result<(), Failure> {
        let Some(bridge) = self.network.bridges.get_mut(&peer) else { return Ok(()) };
        let (connector, remote) = (bridge.connector.clone(), bridge.remote.id.clone());
        let (Some(demand), Some(connection)) =
            (bridge.demands.get_mut(id), self.clients[peer].connection_id())
        else {
            return Ok(());
        };
        demand.openings += 1;
        // The sessions of clients begin at -1. Each opening has a new id, because other bridges announce it.
        let consumer = connection.consumer(-1 - demand.openings, id);
        // After a refusal, one message goes first, so that the others do not overtake it.
        let is_retry = demand.setback.as_ref().is_some_and(|setback| setback.until.is_none());
        demand.window.prefetch = if is_retry { 1 } else { FIRST_PREFETCH.min(connector.prefetch_size) };
        (demand.consumer, demand.since) = (Some(consumer.clone()), demand.since.min(self.ids.peek() as i64));
        demand.setback.iter_mut().for_each(|setback| setback.is_stale = false);

        let held = demand.setback.as_ref().map(|setback| setback.queues.clone()).unwrap_or_default();
        // Static demand says nothing about consumers, and both ends of a duplex bridge have it.
        let replays = connector.replay_when_no_consumers && !matches!(demand.conduit, Conduit::Static(_));
        let (is_wide, replay_delay) = (demand.destination.is_wildcard(), millis(connector.replay_delay));
        let passage = move |message: &Message| match (&message.destination, hops(&message.broker_path)) {
            (Some(queue), _) if is_wide && (held.contains(queue) || !connector.lets_cross(queue)) => {
                Passage::Closed
            }
            (_, hops) if hops < connector.message_ttl && !contains(&message.broker_path, &remote) => {
                Passage::Open
            }
            (_, hops) if replays && hops < REPLAY_HOPS_MAX => Passage::AsReplay,
            _ => Passage::Closed,
        };
        let route = Route { distance: demand.distance(), replay_delay, passage: Box::new(passage) };
        let route = demand.destination.is_queue().then(|| Arc::new(route));
        let prefetch_size = demand.window.prefetch as i32;
        let info = ConsumerInfo { consumer_id: Some(consumer), prefetch_size, ..demand.info.clone() };
        self.open_consumer(peer, info, route)
    }

    /// Pauses a demand for a growing time. A wildcard over queues pauses only `queue`.
    pub(super) fn hold_demand_back(
        &mut self,
        peer: PeerId,
        id: DemandId,
        queue: Option<Destination>,
        reason: String,
    ) {
        let Some(bridge) = self.network.bridges.get_mut(&peer) else { return };
        let Some(demand) = bridge.demands.get_mut(id) else { return };
        let queue = queue.filter(|queue| queue.is_queue() && *queue != demand.destination);
        // A temporary destination may have gone before the peer could say so.
        if demand.setback.is_none() && !demand.destination.is_temporary() {
            let (name, subject) = (&bridge.remote.name, queue.as_ref().unwrap_or(&demand.destination));
            let line = format_args!("{subject} does not cross to the broker {name} for now: {reason:?}");
            self.denials.log_line(line, self.now);
        }
        let first =
            Setback { reason: String::new(), queues: Vec::new(), until: None, count: 0, is_stale: true };
        let setback = demand.setback.get_or_insert(first);
        (setback.reason, setback.is_stale) = (reason, true);
        match queue {
            Some(queue) if !setback.queues.contains(&queue) => setback.queues.push(queue),
            Some(_) => {}
            None => setback.queues.clear(),
        }
        if setback.until.is_none() {
            let until = self.now + (FIRST_PAUSE << setback.count.min(16)).min(PAUSE_MAX);
            (setback.until, setback.count) = (Some(until), setback.count + 1);
            self.tasks.plan(until, Task::Demand(peer, id));
        }
    }

    /// Gives one of the peer's temporary destinations a local namesake, or removes that.
    pub(super) fn mirror_temporary(&mut self, peer: PeerId, info: DestinationInfo) {
        let Some(bridge) = self.network.bridges.get_mut(&peer) else { return };
        let Some(name) = info.destination.as_ref().filter(|name| name.is_temporary() && !name.is_composite())
        else {
            return;
        };
        let is_applied = match info.operation_type {
            DestinationInfo::ADD => {
                bridge.connector.bridge_temp_destinations
                    && bridge.takes_path(&info.broker_path, self.ids.broker())
                    && self.destinations.find(name).is_none()
                    && bridge
                        .temporaries
                        .insert(name.clone(), extended(&info.broker_path, &bridge.remote.id))
                        .is_none()
            }
            DestinationInfo::REMOVE => bridge.temporaries.contains_key(name),
            _ => false,
        };
        let has_gone = is_applied
            && (self.control_destination(peer, &info).is_err()
                || info.operation_type == DestinationInfo::REMOVE);
        if let Some(bridge) = self.network.bridges.get_mut(&peer).filter(|_| has_gone) {
            bridge.temporaries.remove(name);
        }
    }
}

impl Bridge {
    /// Whether news that has come along this path is neither too far from home nor back there.
    fn takes_path(&self, path: &Array<BrokerId>, own: &BrokerId) -> bool {
        hops(path) < self.connector.consumer_ttl && !contains(path, own)
    }

    fn conduit_for(&self, member: &Destination, remote: &ConsumerInfo) -> Conduit {
        let (connector, destination) = (&self.connector, member.clone());
        let is_shared = connector.conduit_subscriptions
            && (member.is_topic()
                || !remote.network_subscription
                || connector.conduit_network_queue_subscriptions);
        let is_durable = member.is_topic() && !member.is_temporary() && remote.subscription_name.is_some();
        match &remote.consumer_id {
            _ if is_durable || connector.forces_durable(member) => Conduit::Durable(destination),
            Some(consumer) if !is_shared => Conduit::Alone(destination, consumer.clone()),
            _ => Conduit::Shared {
                destination,
                selector: remote.selector.clone().filter(|_| member.is_queue()),
                is_exclusive: remote.exclusive,
                path: remote.broker_path.clone(),
            },
        }
    }

    /// Adds a demand that is not open yet. `remote` is the first consumer that needs it.
    pub(super) fn add_demand(
        &mut self,
        conduit: Conduit,
        destination: Destination,
        remote: &ConsumerInfo,
        own_name: &str,
    ) -> DemandId {
        let (connector, is_durable) = (&self.connector, matches!(conduit, Conduit::Durable(_)));
        let broker_path = extended(&remote.broker_path, &self.remote.id);
        let further = Some(hops(&broker_path) as i8).filter(|hops| *hops > 1).map_or(0, |hops| hops + 1);
        let filter = NetworkBridgeFilter {
            network_broker_id: Some(self.remote.id.clone()),
            network_ttl: connector.message_ttl as i32,
            message_ttl: connector.message_ttl as i32,
            consumer_ttl: connector.consumer_ttl as i32,
        };
        let info = ConsumerInfo {
            selector: match &conduit {
                Conduit::Shared { selector, .. } => selector.clone(),
                Conduit::Alone(..) => remote.selector.clone(),
                Conduit::Durable(_) | Conduit::Static(_) => None,
            },
            client_id: is_durable.then(|| self.inbound_client_id(own_name)),
            subscription_name: is_durable.then(|| super::durable::subscription_name(own_name, &destination)),
            exclusive: remote.exclusive,
            priority: match connector.decrease_network_consumer_priority {
                true => connector.consumer_priority_base.saturating_sub(further),
                false => remote.priority,
            },
            broker_path,
            network_consumer_path: remote
                .consumer_id
                .as_ref()
                .and_then(|id| extended(&remote.network_consumer_path, id)),
            additional_predicate: (!is_durable).then(|| Box::new(filter)),
            network_subscription: true,
            dispatch_async: true,
            destination: Some(destination.clone()),
            ..Default::default()
        };
        self.demands.insert(Demand::new(conduit, destination, info))
    }
}
