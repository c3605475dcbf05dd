//! Makes the views that operators see. A walk returns one item at a time, so that it can pause between turns.

use std::ops::Bound;

use super::senders::RECENT;
use super::views::*;
use crate::broker::Broker;
use crate::broker::backlog::Role;
use crate::broker::client::Client;
use crate::broker::table::{BacklogKey, ConsumerKey, DestinationKey};
use crate::command::{Destination, Failure, Millis, Text};
use crate::config::Settings;
use crate::store::Usage;

const SURVEY_SLICE: usize = 4096;
/// One destination's subscribers are listed in a single turn.
const SUBSCRIBERS_SHOWN_MAX: usize = 1000;

impl Survey {
    pub fn step(&mut self, broker: &Broker) -> Option<BrokerView> {
        for (count, (key, destination)) in broker.destinations.iter_from(self.from).enumerate() {
            if count == SURVEY_SLICE {
                self.from = key.index();
                return None;
            }
            self.queues += u64::from(destination.is_listed() && destination.name().is_queue());
            self.topics += u64::from(destination.is_listed() && destination.name().is_topic());
        }
        self.from = usize::MAX;
        let load = broker.advance_census(&mut self.census)?;
        let (connections, connections_opened) = broker.clients.connection_counts();
        Some(BrokerView {
            name: broker.settings.broker_name.as_str().into(),
            id: broker.ids.broker().name().clone(),
            time: broker.now,
            started: broker.started_at,
            connections,
            connections_opened,
            queues: self.queues,
            topics: self.topics,
            subscriptions: broker.durables.subscriptions().len() as u64,
            #[cfg(feature = "mqtt")]
            sessions: broker.sessions.count() as u64,
            #[cfg(not(feature = "mqtt"))]
            sessions: 0,
            retained: broker.last_values.count() as u64,
            jobs: broker.scheduler.len() as u64,
            blocked: broker.blocked_count(),
            blocked_producers: broker.count_blocked_producers(),
            login_failures: broker.login_failures,
            unreadable: broker.messages_set_aside,
            losses: broker.tracer.losses,
            store_free: broker.store.free_bytes(),
            memory: Usage { used_bytes: load.memory_bytes, limit_bytes: broker.memory.limit() as u64 },
            store: broker.store.usage(),
            load,
        })
    }
}

pub trait Listed: Sized {
    fn next(broker: &Broker, walk: &mut Walk) -> Option<Self>;
}

impl Listed for DestinationView {
    fn next(broker: &Broker, walk: &mut Walk) -> Option<Self> {
        let (key, destination) =
            broker.destinations.iter_from(walk.index).find(|(_, destination)| !destination.is_pattern())?;
        (walk.index, walk.serial) = (key.index() + 1, destination.log());
        Some(broker.view_of(key))
    }
}

impl ClientView {
    fn of(client: &Client) -> Self {
        Self {
            connection: client.connection_id().map(|id| id.name().clone()).unwrap_or_default(),
            client_id: client.client_id().cloned().unwrap_or_default(),
            address: client.peer_info().address.clone(),
        }
    }
}

impl Walk {
    fn next_client<'a>(&mut self, broker: &'a Broker) -> Option<&'a Client> {
        let client = broker.clients.iter_from(self.index).find(|client| client.is_logged_in())?;
        self.index = client.peer().index as usize + 1;
        Some(client)
    }
}

impl Listed for ConnectionView {
    fn next(broker: &Broker, walk: &mut Walk) -> Option<Self> {
        let client = walk.next_client(broker)?;
        walk.serial = client.peer().index.into();
        let consumers = client.consumers().filter(|key| !broker.consumers[*key].destination().is_advisory());
        Some(Self {
            client: ClientView::of(client),
            listener: client.peer_info().listener.clone(),
            protocol: client.protocol,
            user: client.info().and_then(|info| info.user_name.clone()),
            connected: client.opened_at(),
            producers: client.shown_producers().count() as u64,
            consumers: consumers.count() as u64,
        })
    }
}

impl Listed for ProducerView {
    fn next(broker: &Broker, walk: &mut Walk) -> Option<Self> {
        loop {
            let Some(id) = walk.producers.pop() else {
                walk.producers = walk.next_client(broker)?.shown_producers().cloned().collect();
                continue;
            };
            if let Some(client) = broker.clients.at(walk.index - 1)
                && let Some(producer) = client.producer(&id)
            {
                walk.serial = producer.serial;
                return Some(Self {
                    id,
                    client: ClientView::of(client),
                    destination: producer.info.destination.clone(),
                });
            }
        }
    }
}

impl Listed for SenderView {
    fn next(broker: &Broker, walk: &mut Walk) -> Option<Self> {
        loop {
            let sender = broker.senders.get(walk.index)?;
            (walk.index, walk.serial) = (walk.index + 1, walk.index as u64);
            let destination = broker.destinations.get(sender.destination());
            if let Some(destination) = destination.filter(|_| broker.now - sender.last_sent < RECENT) {
                return Some(Self {
                    id: walk.serial,
                    client_id: sender.client_id.clone(),
                    address: sender.address.clone(),
                    user: sender.user.clone(),
                    destination: destination.name().clone(),
                    count: sender.count,
                    per_minute: sender.per_minute(broker.now),
                    last_sent: sender.last_sent,
                    is_connected: broker.clients.get(sender.peer()).is_some(),
                });
            }
        }
    }
}

/// Strips the prefix that the broker adds to the selector of every STOMP subscription.
pub(super) fn as_written(selector: &Text) -> Text {
    selector.as_bytes().strip_prefix(b"convert_string_expressions:").map_or(selector.clone(), Text::from_wire)
}

impl Listed for ConsumerView {
    fn next(broker: &Broker, walk: &mut Walk) -> Option<Self> {
        let (key, consumer) = broker.consumers.iter_from(walk.index).next()?;
        (walk.index, walk.serial) = (key.index() + 1, consumer.serial());
        Some(Self::of(broker, key))
    }
}

impl ConsumerView {
    fn of(broker: &Broker, key: ConsumerKey) -> Self {
        let consumer = &broker.consumers[key];
        let backlog = consumer.sole_backlog().and_then(|key| broker.backlogs.get(key));
        Self {
            id: consumer.id().clone(),
            pending: backlog.map_or(0, |backlog| backlog.waiting()),
            client: ClientView::of(&broker.clients[consumer.peer()]),
            destination: consumer.destination().clone(),
            selector: consumer.info().selector.as_ref().map(as_written),
            subscription: consumer.info().subscription_name.clone(),
            is_browser: consumer.info().browser,
            is_exclusive: consumer.info().exclusive,
            is_full: !consumer.has_credit(),
            prefetch: consumer.prefetch().into(),
            in_flight: consumer.outstanding(),
            dispatched: consumer.deliveries(),
            acknowledged: consumer.acknowledged(),
            silent_for: if consumer.outstanding() > 0 {
                (broker.now - consumer.last_progress()).max(0)
            } else {
                0
            },
        }
    }
}

impl Listed for SubscriptionView {
    fn next(broker: &Broker, walk: &mut Walk) -> Option<Self> {
        let start = walk.subscription.clone().map_or(Bound::Unbounded, Bound::Excluded);
        let (names, key) = broker.durables.subscriptions().range((start, Bound::Unbounded)).next()?;
        (walk.subscription, walk.serial) = (Some(names.clone()), broker.backlogs[*key].reader());
        Self::of(broker, *key)
    }
}

impl SubscriptionView {
    fn of(broker: &Broker, key: BacklogKey) -> Option<Self> {
        let backlog = &broker.backlogs[key];
        let Role::Durable(durable) = backlog.role() else { return None };
        Some(Self {
            id: backlog.reader(),
            client_id: durable.client_id.clone(),
            name: durable.name.clone(),
            destination: durable.destination.clone(),
            selector: durable.selector.as_ref().map(as_written),
            consumer: backlog.consumers().next().map(|key| ConsumerView::of(broker, key)),
            depth: backlog.depth() - backlog.prepared().len(),
        })
    }
}

impl Broker {
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn time(&self) -> Millis {
        self.now
    }

    pub fn view_destination(&self, destination: &Destination) -> Result<DestinationView, Failure> {
        self.existing_destination(destination).map(|key| self.view_of(key))
    }

    /// Returns the consumers of one destination, and its offline subscriptions.
    pub fn view_subscribers(&self, destination: &Destination) -> (Vec<ConsumerView>, Vec<SubscriptionView>) {
        let logs = self
            .destinations
            .find(destination)
            .into_iter()
            .flat_map(|key| self.destinations.with_patterns(key));
        let (mut consumers, mut offline) = (Vec::new(), Vec::new());
        for &key in logs.flat_map(|log| log.backlogs()).take(SUBSCRIBERS_SHOWN_MAX) {
            consumers.extend(
                self.backlogs[key]
                    .consumers()
                    .take(SUBSCRIBERS_SHOWN_MAX - consumers.len())
                    .map(|key| ConsumerView::of(self, key)),
            );
            offline.extend(SubscriptionView::of(self, key).filter(|it| it.consumer.is_none()));
        }
        (consumers, offline)
    }

    fn view_of(&self, key: DestinationKey) -> DestinationView {
        let destination = &self.destinations[key];
        let is_paused =
            destination.name().is_queue() && self.backlogs[destination.queue_backlog()].is_paused();
        DestinationView { destination: destination.name().clone(), is_paused, load: self.load_of(key) }
    }
}
