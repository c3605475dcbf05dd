//! Durable demand, which outlasts the peer's subscribers' connections and the bridge itself.
//!
//! Only the subscription is stored, and not who needs it. So a new bridge keeps it until the peer has listed its
//! durable subscriptions.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::bridge::Stage;
use super::demand::{Conduit, DemandId, Subscriber};
use crate::broker::Broker;
use crate::broker::backlog::{Durable, Role};
use crate::broker::peer::PeerId;
use crate::broker::table::BacklogKey;
use crate::broker::tasks::Task;
use crate::command::{BrokerSubscriptionInfo, ConsumerInfo, Destination, RemoveSubscriptionInfo, Text};
use crate::config::{Connector, Right};

const NAME_PREFIX: &str = "NC-DS_";
/// An OpenWire array has no more elements. A longer list is not sent, because it would pass for a complete one.
const LISTED_MAX: usize = i16::MAX as usize;

pub fn subscription_name(own_name: &str, topic: &Destination) -> Text {
    format!("{NAME_PREFIX}{own_name}_{}", topic.name().to_str()).into()
}

fn subscriber(name: &Text, client_id: Option<&Text>) -> Subscriber {
    let hash = |text: &Text| {
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        hasher.finish()
    };
    (hash(name), client_id.map(hash))
}

impl Broker {
    /// Opens the demand that needs no consumer: that of the settings, and the durable demand of earlier bridges.
    pub(super) fn open_standing_demand(&mut self, peer: PeerId) {
        let Some(bridge) = self.network.bridges.get_mut(&peer) else { return };
        let (connector, own_name) = (bridge.connector.clone(), &self.settings.broker_name);
        let stored = self.durables.of_client(&bridge.inbound_client_id(own_name));
        let stored = stored.map(|key| self.destinations[self.backlogs[key].destination()].name().clone());
        let patterns = connector.statically_included.iter().map(|it| it.pattern.clone());
        let of_settings = patterns.filter(|pattern| connector.lets_cross(pattern)).map(|pattern| {
            match connector.forces_durable(&pattern) {
                true => (Conduit::Durable(pattern.clone()), pattern),
                false => (Conduit::Static(pattern.clone()), pattern),
            }
        });
        let restored =
            stored.filter(|_| !connector.dynamic_only).map(|it| (Conduit::Durable(it.clone()), it));
        for (conduit, destination) in of_settings.chain(restored) {
            let is_pinned = connector.lets_cross(&destination);
            if bridge.demands.find(&conduit).is_none() {
                let id = bridge.add_demand(conduit, destination, &ConsumerInfo::default(), own_name);
                let demand = bridge.demands.get_mut(id).expect("it was just added");
                (demand.is_pinned, demand.since) = (is_pinned, 0);
                self.tasks.plan(self.now, Task::Demand(peer, id));
            }
        }
        if let Some(list) = bridge.early_list.take() {
            self.take_subscription_list(peer, list);
        }
    }

    /// Lists the durable subscriptions that the peer may read, and the subscribers that it takes for durable.
    pub(super) fn send_subscription_list(&mut self, peer: PeerId, connector: &Connector) {
        let stored =
            self.durables.subscriptions().values().filter_map(|key| match self.backlogs[*key].role() {
                Role::Durable(durable) => Some((self.backlogs[*key].reader(), Durable::clone(durable))),
                _ => None,
            });
        let connection = &self.network.bridges[&peer].connection;
        let durable = stored.map(|(reader, Durable { client_id, name, destination, selector, no_local })| {
            ConsumerInfo {
                consumer_id: Some(connection.consumer(0, reader as i64)),
                destination: Some(destination),
                client_id: Some(client_id),
                subscription_name: Some(name),
                selector,
                no_local,
                ..Default::default()
            }
        });
        let plain = self.consumers.iter_from(0).map(|(_, consumer)| consumer).filter(|consumer| {
            consumer.info().subscription_name.is_none() && connector.forces_durable(consumer.destination())
        });
        let is_shown =
            |topic: &Destination| connector.lets_cross(topic) && self.may(peer, Right::Read, topic);
        let infos: Box<[_]> = (durable.chain(plain.map(|consumer| consumer.info().clone())))
            .filter(|info| {
                info.destination.iter().flat_map(Destination::members).any(|topic| is_shown(&topic))
            })
            .map(Some)
            .collect();
        if infos.len() <= LISTED_MAX {
            let (broker_id, broker_name) =
                (Some(self.ids.broker().clone()), Some(self.settings.broker_name.as_str().into()));
            let subscription_infos = Some(infos);
            self.output.send(
                peer,
                BrokerSubscriptionInfo { broker_id, broker_name, subscription_infos, ..Default::default() },
            );
        }
    }

    /// Adds the demand that the peer's list lacks here, and drops the stored demand that nobody in it needs.
    pub(super) fn take_subscription_list(&mut self, peer: PeerId, list: Box<[Option<ConsumerInfo>]>) {
        let Some(bridge) = self.network.bridges.get_mut(&peer) else { return };
        let connector = bridge.connector.clone();
        if bridge.stage != Stage::Running {
            return bridge.early_list = Some(list);
        }
        if !connector.sync_durable_subs || connector.dynamic_only || connector.static_bridge {
            return;
        }
        let towards_here = format!("_{}_inbound_", self.settings.broker_name);
        for info in list.iter().flatten().filter(|info| info.subscription_name.is_some()) {
            // The list does not say how far away the subscribers of a bridge's subscription are.
            let is_of_bridge =
                info.subscription_name.iter().any(|name| name.to_str().starts_with(NAME_PREFIX));
            let is_for_here = info.client_id.iter().any(|id| id.to_str().contains(&towards_here));
            let ids = match is_of_bridge {
                true if is_for_here || connector.consumer_ttl < 2 => continue,
                true => {
                    let conduit = info.destination.clone().map(Conduit::Durable);
                    Ok(Vec::from_iter(conduit.and_then(|it| self.network.bridges[&peer].demands.find(&it))))
                }
                // ActiveMQ lists the path of the last consumer, but the subscription itself is on the peer.
                false => self.find_demands(peer, &ConsumerInfo { broker_path: None, ..info.clone() }),
            };
            match ids {
                Ok(ids) => self.add_subscriber(peer, info, &ids),
                Err(failure) => return self.dismiss_bridge(peer, failure),
            }
        }
        let Some(bridge) = self.network.bridges.get_mut(&peer) else { return };
        let durable = bridge.demands.iter().filter(|(_, demand)| demand.is_durable()).map(|(id, _)| id);
        for id in durable.collect::<Vec<_>>() {
            if let Some(demand) = bridge.demands.get_mut(id) {
                demand.is_pinned &= connector.forces_durable(&demand.destination);
                self.tasks.plan(self.now, Task::Demand(peer, id));
            }
        }
    }

    /// Makes a remote durable subscription hold exactly these demands.
    pub(super) fn add_subscriber(&mut self, peer: PeerId, remote: &ConsumerInfo, ids: &[DemandId]) {
        let (Some(bridge), Some(name)) = (self.network.bridges.get_mut(&peer), &remote.subscription_name)
        else {
            return;
        };
        let (demands, subscriber) = (&mut bridge.demands, subscriber(name, remote.client_id.as_ref()));
        for &id in ids {
            if demands.get(id).is_some_and(|demand| demand.is_durable())
                && demands.by_subscriber.insert((subscriber, id))
            {
                demands.get_mut(id).into_iter().for_each(|demand| demand.holders += 1);
            }
        }
        // A subscription that has changed its topic is not reported as removed.
        if subscriber.1.is_some() {
            self.remove_subscriber(peer, subscriber, |id, _| !ids.contains(&id));
        }
    }

    /// `advisory` is the topic on which the removal was announced, whose name ends in that of the subscription's topic.
    pub(super) fn remove_durable_demand(
        &mut self,
        peer: PeerId,
        info: &RemoveSubscriptionInfo,
        advisory: Option<&Destination>,
    ) {
        let Some(name) = &info.subscription_name else { return };
        let advisory =
            advisory.map(|topic| topic.name().to_str().replace("&sbquo;", ",")).unwrap_or_default();
        let topics =
            Destination::topic(advisory.split_once(".Topic.").map_or("", |(_, topics)| topics)).members();
        self.remove_subscriber(peer, subscriber(name, info.client_id.as_ref()), |_, _| {
            info.client_id.is_some()
        });
        self.remove_subscriber(peer, subscriber(name, None), |_, topic| topics.contains(topic));
    }

    fn remove_subscriber(
        &mut self,
        peer: PeerId,
        subscriber: Subscriber,
        is_meant: impl Fn(DemandId, &Destination) -> bool,
    ) {
        let Some(demands) = self.network.bridges.get_mut(&peer).map(|bridge| &mut bridge.demands) else {
            return;
        };
        let held = demands.by_subscriber.range((subscriber, DemandId::MIN)..=(subscriber, DemandId::MAX));
        let meant =
            held.filter(|(_, id)| demands.get(*id).is_some_and(|demand| is_meant(*id, &demand.destination)));
        let ids: Vec<DemandId> = meant.map(|(_, id)| *id).collect();
        ids.iter().for_each(|id| _ = demands.by_subscriber.remove(&(subscriber, *id)));
        ids.into_iter().for_each(|id| self.release_demand(peer, id));
    }

    /// Plain demand leaves its messages to durable demand, so that must empty its backlog before it may go.
    pub(super) fn is_needed(&self, peer: PeerId, id: DemandId) -> bool {
        let Some(demands) = self.network.bridges.get(&peer).map(|bridge| &bridge.demands) else {
            return false;
        };
        demands.get(id).is_some_and(|demand| {
            demand.holders > 0
                || demand.is_pinned
                || (self.subscription_of(&demand.info).is_some_and(|key| self.backlogs[key].depth() > 0)
                    && demands.overlapping(&demand.destination).any(|other| !other.is_durable()))
        })
    }

    fn subscription_of(&self, info: &ConsumerInfo) -> Option<BacklogKey> {
        self.durables.subscription(info.client_id.as_ref()?, info.subscription_name.as_ref()?)
    }

    /// Removes a demand whose consumer is closed, with its durable subscription.
    pub(super) fn drop_demand(&mut self, peer: PeerId, id: DemandId) {
        let demand = self.network.bridges.get(&peer).and_then(|bridge| bridge.demands.get(id));
        let may_read = |topic| self.may(peer, Right::Read, topic);
        let subscription =
            demand.filter(|it| may_read(&it.destination)).and_then(|it| self.subscription_of(&it.info));
        if let Some(key) = subscription.filter(|key| !self.backlogs[*key].has_consumers()) {
            self.remove_durable(key);
        }
        self.network.bridges.get_mut(&peer).into_iter().for_each(|bridge| bridge.demands.remove(id));
    }
}
