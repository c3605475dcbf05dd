//! Opens and removes durable subscriptions and positions.

use crate::broker::Broker;
use crate::broker::backlog::{Durable, Role};
use crate::broker::checks::{check_limit, check_name, required};
use crate::broker::peer::PeerId;
use crate::broker::table::BacklogKey;
use crate::broker::tasks::millis;
use crate::command::{ConsumerInfo, Destination, Failure, FailureKind, RemoveSubscriptionInfo, Text};
use crate::config::Right;
use crate::store::Metadata;

impl Broker {
    fn check_durable_limit(&self) -> Result<(), Failure> {
        check_limit(self.durables.len(), self.settings.limits.durable_subscriptions, "durable_subscriptions")
    }

    pub(super) fn open_durable(
        &mut self,
        peer: PeerId,
        topic: &Destination,
        name: &Text,
        info: &ConsumerInfo,
    ) -> Result<BacklogKey, Failure> {
        if self.settings.options.reject_durable_consumers {
            return Err(
                FailureKind::General.because("Durable Consumers are not allowed (reject_durable_consumers)")
            );
        }
        check_name(name, "subscription's name", FailureKind::General)?;
        if topic.members().iter().any(|member| member.is_temporary() || member.is_advisory()) {
            return Err(FailureKind::General
                .because(format_args!("Cannot create a durable subscription for {topic}")));
        }
        let durable = Durable {
            client_id: self.clients[peer].client_id_for(info).cloned().unwrap_or_default(),
            name: name.clone(),
            destination: topic.clone(),
            selector: info.selector.clone().filter(|text| !text.as_bytes().trim_ascii().is_empty()),
            no_local: info.no_local,
        };
        let old = self.durables.subscription(&durable.client_id, name);
        match old.map(|key| (key, self.backlogs[key].role())) {
            Some((key, Role::Durable(old))) if old.is_equivalent(&durable) => {
                match ConsumerInfo::is_shared(&durable.client_id) {
                    true => self.check_subscription_right(peer, key)?,
                    false => self.check_idle(peer, key)?,
                }
                self.durables.note_online(key, &mut self.tasks);
                return Ok(key);
            }
            Some((key, _)) => self.check_idle(peer, key)?,
            None => self.check_durable_limit()?,
        }

        let selector_len = durable.selector.as_ref().map_or(0, |selector| selector.len());
        self.room_for_metadata(durable.client_id.len() + name.len() + 2 * topic.name().len() + selector_len)?;
        let topic = self.open_destination(peer, topic)?;
        if !self.destinations[topic].is_stored() {
            self.store_destination(topic);
        }
        let id = self.next_id();
        let Durable { client_id, name, destination, selector, no_local } = durable.clone();
        self.store.define(id, Metadata::Subscription { client_id, name, destination, selector, no_local });
        let role = Role::Durable(Box::new(durable));
        // A retroactive subscription also gets what the topic still keeps for the other durable ones.
        let is_kept =
            |key: &BacklogKey| Some(*key) != old && matches!(self.backlogs[*key].role(), Role::Durable(_));
        let others = if info.retroactive { self.destinations[topic].backlogs() } else { &[] };
        let sources: Vec<BacklogKey> =
            self.history_for(topic, info).into_iter().chain(others.iter().copied().filter(is_kept)).collect();
        let key = self.open_backlog(topic, id, role, Some(id), &sources);
        // The old subscription goes only now, because a pattern is removed with its last one.
        old.into_iter().for_each(|old| self.close_subscription(old));
        self.durables.insert(key, &self.backlogs[key]);
        Ok(key)
    }

    /// Any user can take any client id, so the right is what keeps one user from discarding another's subscription.
    pub(in crate::broker) fn check_subscription_right(
        &self,
        peer: PeerId,
        key: BacklogKey,
    ) -> Result<(), Failure> {
        let members = self.destinations[self.backlogs[key].destination()].name().members();
        members.iter().try_for_each(|member| self.check_right(peer, Right::Read, member))
    }

    /// Checks that a subscription has no consumer, and that the client may read it.
    fn check_idle(&self, peer: PeerId, key: BacklogKey) -> Result<(), Failure> {
        let backlog = &self.backlogs[key];
        let Role::Durable(durable) = backlog.role() else { return Ok(()) };
        let Durable { client_id, name, .. } = &**durable;
        self.check_subscription_right(peer, key)?;
        if !backlog.has_consumers() {
            return Ok(());
        }
        Err(FailureKind::General.because(format_args!(
            "{} for client: {client_id} and subscriptionName: {name}",
            ConsumerInfo::IN_USE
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
        let Some(key) = self.durables.subscription(&client_id, name) else {
            let reason = format_args!(
                "No durable subscription exists for clientID: {client_id} and subscriptionName: {name}"
            );
            return Err(FailureKind::InvalidDestination.because(reason));
        };
        if Some(&client_id) != own && client_id.as_bytes() != ConsumerInfo::SHARED_DURABLE.as_bytes() {
            let members = self.destinations[self.backlogs[key].destination()].name().members();
            members.iter().try_for_each(|member| self.check_right(peer, Right::Admin, member))?;
        }
        self.check_idle(peer, key)?;
        self.remove_durable(key);
        Ok(())
    }

    /// Starts the timeout of a durable subscription that has no consumer.
    pub(in crate::broker) fn note_offline(&mut self, key: BacklogKey) {
        let Role::Durable(durable) = self.backlogs[key].role() else { return };
        let timeout = self.settings.options.offline_durable_subscriber_timeout.map(millis);
        if let Some(timeout) = self.is_deserted(durable).then_some(0).or(timeout) {
            self.durables.plan_removal(key, self.now.saturating_add(timeout), &mut self.tasks);
        }
    }

    /// Whether a subscription that has no consumer is a shared one that has no reason to stay.
    fn is_deserted(&self, durable: &Durable) -> bool {
        match &*durable.client_id.to_str() {
            // A build without MQTT cannot tell, and so keeps it.
            #[cfg(feature = "mqtt")]
            ConsumerInfo::SHARED => !self.sessions.has_members(&durable.name),
            client_id => client_id == ConsumerInfo::SHARED_VOLATILE,
        }
    }

    pub(in crate::broker) fn remove_abandoned(&mut self, key: BacklogKey) {
        if self.durables.note_online(key, &mut self.tasks)
            && let Role::Durable(durable) = self.backlogs[key].role()
        {
            let (Durable { client_id, name, .. }, depth) = (&**durable, self.backlogs[key].depth());
            let level = if self.is_deserted(durable) { log::Level::Trace } else { log::Level::Warn };
            log::log!(
                level,
                "the durable subscription {:?} of {:?} is removed with {depth} message(s), after \
                 offline_durable_subscriber_timeout",
                name.to_str(),
                client_id.to_str()
            );
            self.remove_durable(key);
        }
    }

    /// Removes a durable subscription that has no consumer.
    pub(in crate::broker) fn remove_durable(&mut self, key: BacklogKey) {
        let Role::Durable(durable) = self.backlogs[key].role() else { return };
        let Durable { client_id, name, destination, .. } = Durable::clone(durable);
        self.close_subscription(key);
        let (client_id, subscription_name) = (Some(client_id), Some(name));
        let info = RemoveSubscriptionInfo { client_id, subscription_name, ..Default::default() };
        self.advise_unsubscribed(&destination, info);
    }

    pub(super) fn open_position(
        &mut self,
        peer: PeerId,
        topic: &Destination,
        queue: &Text,
    ) -> Result<BacklogKey, Failure> {
        check_name(queue, "queue's name", FailureKind::InvalidDestination)?;
        // Moving a position takes messages away from the queue's other readers, so it needs the right to that queue.
        self.check_right(peer, Right::Read, &Destination::queue(queue.clone()))?;
        let topic = self.open_retained(peer, topic)?;
        if let Some(key) = self.durables.position(topic, queue) {
            return Ok(key);
        }
        self.check_durable_limit()?;
        self.room_for_metadata(queue.len() + self.destinations[topic].name().name().len())?;
        let id = self.next_id();
        let role = Role::Position { queue: queue.clone(), missed: 0 };
        let key = self.open_backlog(topic, id, role, Some(id), self.destinations[topic].history().as_slice());
        self.store_position(key);
        self.durables.insert(key, &self.backlogs[key]);
        Ok(key)
    }

    pub(in crate::broker) fn store_position(&mut self, key: BacklogKey) {
        let backlog = &self.backlogs[key];
        if let Role::Position { queue, missed } = backlog.role() {
            let (queue, topic) = (queue.clone(), self.destinations[backlog.destination()].name().clone());
            self.store.define(backlog.reader(), Metadata::Position { queue, topic, missed: *missed });
        }
    }
}
