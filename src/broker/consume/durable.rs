//! Subscriptions that outlive their consumers: JMS's durable ones, and the pull model's positions.

use std::collections::BTreeMap;

use crate::broker::backlog::{Backlog, Role};
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::broker::{Broker, PeerId, check_limit, check_name, required};
use crate::command::{ConsumerInfo, Destination, Failure, FailureKind, RemoveSubscriptionInfo, Text};
use crate::config::Right;
use crate::store::Metadata;

/// Subscribing in any other way under the same name starts afresh.
pub struct Durable {
    pub client_id: Text,
    pub name: Text,
    pub destination: Destination,
    pub selector: Option<Text>,
    pub no_local: bool,
}

/// The fact of each has the id of its backlog's reader.
#[derive(Default)]
pub struct Durables {
    /// By client id and name.
    pub subscriptions: BTreeMap<(Text, Text), BacklogKey>,
    /// By topic and queue.
    positions: BTreeMap<(DestinationKey, Text), BacklogKey>,
}

impl Durables {
    pub fn insert(&mut self, key: BacklogKey, backlog: &Backlog) {
        match &backlog.role {
            Role::Durable(durable) => {
                self.subscriptions.insert((durable.client_id.clone(), durable.name.clone()), key)
            }
            Role::Position { queue, .. } => self.positions.insert((backlog.place, queue.clone()), key),
            _ => None,
        };
    }

    pub fn remove(&mut self, backlog: &Backlog) {
        match &backlog.role {
            Role::Durable(durable) => {
                self.subscriptions.remove(&(durable.client_id.clone(), durable.name.clone()))
            }
            Role::Position { queue, .. } => self.positions.remove(&(backlog.place, queue.clone())),
            _ => None,
        };
    }
}

impl Broker {
    fn check_room_for_durable(&self) -> Result<(), Failure> {
        let count = self.durables.subscriptions.len() + self.durables.positions.len();
        check_limit(count, self.settings.limits.durable_subscriptions, "durable_subscriptions")
    }

    pub(in crate::broker) fn open_durable(
        &mut self,
        peer: PeerId,
        topic: &Destination,
        name: &Text,
        info: &ConsumerInfo,
    ) -> Result<BacklogKey, Failure> {
        check_name(name, "subscription's name", FailureKind::General)?;
        if topic.members().iter().any(|member| member.is_temporary() || member.is_advisory()) {
            return Err(FailureKind::General
                .because(format_args!("Cannot create a durable subscription for {topic}")));
        }
        let durable = Durable {
            client_id: self.clients[peer].client_id().cloned().unwrap_or_default(),
            name: name.clone(),
            destination: topic.clone(),
            selector: info.selector.clone().filter(|text| !text.as_bytes().trim_ascii().is_empty()),
            no_local: info.no_local,
        };
        let old = self.durables.subscriptions.get(&(durable.client_id.clone(), name.clone())).copied();
        match old.map(|key| (key, &self.backlogs[key].role)) {
            Some((key, Role::Durable(old))) if old.is_equivalent(&durable) => {
                return self.check_idle(peer, key).map(|()| key);
            }
            Some((key, _)) => self.check_idle(peer, key)?,
            None => self.check_room_for_durable()?,
        }

        let place = self.open_destination(peer, topic)?;
        if !self.destinations[place].is_stored {
            self.store_destination(place);
        }
        let id = self.next_id();
        let Durable { client_id, name, destination, selector, no_local } = &durable;
        let (client_id, name, destination, selector) =
            (client_id.clone(), name.clone(), destination.clone(), selector.clone());
        self.store.define(
            id,
            Metadata::Subscription { client_id, name, destination, selector, no_local: *no_local },
        );
        let key = self.open_backlog(
            place,
            id,
            Role::Durable(Box::new(durable)),
            Some(id),
            self.history_for(place, info),
        );
        // Only now, because the old one may have been all that kept the place.
        old.into_iter().for_each(|old| self.close_subscription(old));
        self.durables.insert(key, &self.backlogs[key]);
        Ok(key)
    }

    /// Client ids are not tied to users, so whoever may not read a subscription may not discard it either.
    fn check_idle(&self, peer: PeerId, key: BacklogKey) -> Result<(), Failure> {
        let backlog = &self.backlogs[key];
        let Role::Durable(durable) = &backlog.role else { return Ok(()) };
        durable
            .destination
            .members()
            .iter()
            .try_for_each(|member| self.check_right(peer, Right::Read, member))?;
        if backlog.bindings.is_empty() {
            return Ok(());
        }
        let Durable { client_id, name, .. } = &**durable;
        Err(FailureKind::General.because(format_args!(
            "Durable consumer is in use for client: {client_id} and subscriptionName: {name}"
        )))
    }

    pub(in crate::broker) fn unsubscribe(
        &mut self,
        peer: PeerId,
        info: &RemoveSubscriptionInfo,
    ) -> Result<(), Failure> {
        let name = required(&info.subscription_name, "subscription name")?;
        let own = self.clients[peer].client_id();
        let client_id = info.client_id.as_ref().or(own).cloned().unwrap_or_default();
        let Some(&key) = self.durables.subscriptions.get(&(client_id.clone(), name.clone())) else {
            let reason = format_args!(
                "No durable subscription exists for clientID: {client_id} and subscriptionName: {name}"
            );
            return Err(FailureKind::InvalidDestination.because(reason));
        };
        if Some(&client_id) != own {
            let members = self.destinations[self.backlogs[key].place].destination.members();
            members.iter().try_for_each(|member| self.check_right(peer, Right::Admin, member))?;
        }
        self.check_idle(peer, key)?;
        self.remove_durable(key);
        Ok(())
    }

    /// It has no consumer.
    pub(in crate::broker) fn remove_durable(&mut self, key: BacklogKey) {
        let Role::Durable(durable) = &self.backlogs[key].role else { return };
        let (client_id, subscription_name) = (Some(durable.client_id.clone()), Some(durable.name.clone()));
        let destination = durable.destination.clone();
        self.close_subscription(key);
        self.advise_unsubscribed(
            &destination,
            RemoveSubscriptionInfo { client_id, subscription_name, ..Default::default() },
        );
    }

    pub(in crate::broker) fn open_position(
        &mut self,
        peer: PeerId,
        topic: &Destination,
        queue: &Text,
    ) -> Result<BacklogKey, Failure> {
        check_name(queue, "queue's name", FailureKind::InvalidDestination)?;
        // Whoever moves a position takes messages away from that queue's other readers.
        self.check_right(peer, Right::Read, &Destination::queue(queue.clone()))?;
        let place = self.open_retained(peer, topic)?;
        if let Some(&key) = self.durables.positions.get(&(place, queue.clone())) {
            return Ok(key);
        }
        self.check_room_for_durable()?;
        let id = self.next_id();
        let role = Role::Position { queue: queue.clone(), missed: 0 };
        let key = self.open_backlog(place, id, role, Some(id), self.destinations[place].history);
        self.store_position(key);
        self.durables.insert(key, &self.backlogs[key]);
        Ok(key)
    }

    pub(in crate::broker) fn store_position(&mut self, key: BacklogKey) {
        if let Backlog { reader, place, role: Role::Position { queue, missed }, .. } = &self.backlogs[key] {
            let topic = self.destinations[*place].destination.clone();
            self.store.define(*reader, Metadata::Position { queue: queue.clone(), topic, missed: *missed });
        }
    }
}

impl Durable {
    /// Java may name the members of a composite in any order.
    fn is_equivalent(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.destination.members(), other.destination.members());
        (&self.selector, self.no_local, ours.len()) == (&other.selector, other.no_local, theirs.len())
            && ours.iter().all(|member| theirs.contains(member))
    }
}
