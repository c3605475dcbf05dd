//! Finds the subscriptions that outlive their consumers: JMS's durable ones, and the pull model's positions.

use std::collections::BTreeMap;

use crate::broker::backlog::{Backlog, Role};
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::broker::tasks::{Task, Tasks};
use crate::command::{Millis, Text};

/// A client id and a subscription's name.
type SubscriptionName = (Text, Text);

/// In the store, the metadata of each has the same id as its backlog's reader.
#[derive(Default)]
pub struct Durables {
    subscriptions: BTreeMap<SubscriptionName, BacklogKey>,
    /// The key is a topic and the name of a queue.
    positions: BTreeMap<(DestinationKey, Text), BacklogKey>,
    /// When each subscription without a consumer will be removed, if the settings have a timeout for that.
    removals: BTreeMap<BacklogKey, Millis>,
}

impl Durables {
    pub fn insert(&mut self, key: BacklogKey, backlog: &Backlog) {
        match backlog.role() {
            Role::Durable(durable) => {
                self.subscriptions.insert((durable.client_id.clone(), durable.name.clone()), key)
            }
            Role::Position { queue, .. } => {
                self.positions.insert((backlog.destination(), queue.clone()), key)
            }
            _ => None,
        };
    }

    pub fn remove(&mut self, backlog: &Backlog) {
        match backlog.role() {
            Role::Durable(durable) => {
                self.subscriptions.remove(&(durable.client_id.clone(), durable.name.clone()))
            }
            Role::Position { queue, .. } => self.positions.remove(&(backlog.destination(), queue.clone())),
            _ => None,
        };
    }

    pub(super) fn plan_removal(&mut self, key: BacklogKey, at: Millis, tasks: &mut Tasks) {
        self.note_online(key, tasks);
        self.removals.insert(key, at);
        tasks.plan(at, Task::Unsubscribe(key));
    }

    /// Cancels a subscription's removal, and returns whether one was planned.
    pub fn note_online(&mut self, key: BacklogKey, tasks: &mut Tasks) -> bool {
        self.removals.remove(&key).inspect(|at| tasks.cancel(*at, Task::Unsubscribe(key))).is_some()
    }

    pub fn subscription(&self, client_id: &Text, name: &Text) -> Option<BacklogKey> {
        self.subscriptions.get(&(client_id.clone(), name.clone())).copied()
    }

    #[cfg(any(feature = "mqtt", feature = "network"))]
    pub fn of_client(&self, client_id: &Text) -> impl Iterator<Item = BacklogKey> + use<'_> {
        let (from, client_id) =
            (self.subscriptions.range((client_id.clone(), Text::default())..), client_id.clone());
        from.take_while(move |((id, _), _)| *id == client_id).map(|(_, key)| *key)
    }

    pub fn subscriptions(&self) -> &BTreeMap<SubscriptionName, BacklogKey> {
        &self.subscriptions
    }

    pub(super) fn position(&self, topic: DestinationKey, queue: &Text) -> Option<BacklogKey> {
        self.positions.get(&(topic, queue.clone())).copied()
    }

    pub(super) fn len(&self) -> usize {
        self.subscriptions.len() + self.positions.len()
    }
}
