//! Snapshots of what the broker has, and walks over them that can rest between turns.

use std::ops::Bound;

pub use super::load::percent;
use super::load::{Load, LoadTotal};
use crate::broker::Broker;
use crate::broker::backlog::Role;
use crate::broker::client::state::Client;
use crate::broker::scheduler::firing::{self as schedule, number};
use crate::broker::table::DestinationKey;
use crate::command::primitive::Primitive;
use crate::command::{ConsumerId, Destination, Failure, FailureKind, Millis, ProducerId, Text};
use crate::store::{Seq, Usage};

const SURVEY_SLICE: usize = 4096;
const JOBS_PER_SLICE: usize = 64;
const JOB_BYTES_PER_SLICE: usize = 1 << 20;

#[derive(Clone)]
pub struct BrokerView {
    pub name: Text,
    pub id: Text,
    pub time: Millis,
    pub started: Millis,
    pub connections: u64,
    pub connections_opened: u64,
    pub queues: u64,
    pub topics: u64,
    pub subscriptions: u64,
    pub jobs: u64,
    pub memory: Usage,
    pub store: Usage,
    pub load: Load,
}

/// Makes a [`BrokerView`].
#[derive(Default)]
pub struct Survey {
    from: usize,
    queues: u64,
    topics: u64,
    census: LoadTotal,
}

impl Survey {
    pub fn step(&mut self, broker: &Broker) -> Option<BrokerView> {
        for (count, (key, place)) in broker.destinations.table.iter_from(self.from).enumerate() {
            if count == SURVEY_SLICE {
                self.from = key.index();
                return None;
            }
            self.queues += u64::from(place.is_listed() && place.destination.is_queue());
            self.topics += u64::from(place.is_listed() && place.destination.is_topic());
        }
        self.from = usize::MAX;
        let load = self.census.step(broker)?;
        Some(BrokerView {
            name: broker.settings.broker_name.as_str().into(),
            id: broker.id.name().clone(),
            time: broker.now,
            started: broker.started_at,
            connections: broker.clients.by_connection.len() as u64,
            connections_opened: broker.clients.admitted,
            queues: self.queues,
            topics: self.topics,
            subscriptions: broker.durables.subscriptions.len() as u64,
            jobs: broker.scheduler.jobs.len() as u64,
            memory: Usage { used_bytes: load.memory_bytes, limit_bytes: broker.memory.limit() as u64 },
            store: broker.store.usage(),
            load,
        })
    }
}

/// How far a walk has come. What is there all along is seen once; what comes or goes meanwhile may be missed.
#[derive(Default)]
pub struct Walk {
    index: usize,
    /// Those that are left of the connection before `index`.
    producers: Vec<ProducerId>,
    subscription: Option<(Text, Text)>,
    /// Tells the latest item from all others, in this walk and in later ones.
    pub serial: u64,
}

pub trait Listed: Sized {
    fn next(broker: &Broker, walk: &mut Walk) -> Option<Self>;
}

pub struct DestinationView {
    pub destination: Destination,
    pub is_paused: bool,
    pub load: Load,
}

impl Listed for DestinationView {
    fn next(broker: &Broker, walk: &mut Walk) -> Option<Self> {
        let (key, place) =
            broker.destinations.table.iter_from(walk.index).find(|(_, place)| !place.is_pattern)?;
        (walk.index, walk.serial) = (key.index() + 1, place.log);
        Some(broker.view_of(key))
    }
}

/// Whose a connection, a producer or a consumer is.
pub struct ClientView {
    pub connection: Text,
    pub client_id: Text,
    pub address: Text,
}

impl ClientView {
    fn of(client: &Client) -> Self {
        Self {
            connection: client.connection_id().map(|id| id.name().clone()).unwrap_or_default(),
            client_id: client.client_id().cloned().unwrap_or_default(),
            address: client.peer_info.address.clone(),
        }
    }
}

pub struct ConnectionView {
    pub client: ClientView,
    pub listener: Text,
    pub user: Option<Text>,
    pub connected: Millis,
    pub producers: u64,
    pub consumers: u64,
}

impl Walk {
    fn next_client<'a>(&mut self, broker: &'a Broker) -> Option<&'a Client> {
        let client =
            broker.clients.peers.iter().skip(self.index).flatten().find(|client| client.info.is_some())?;
        self.index = client.peer.index as usize + 1;
        Some(client)
    }
}

impl Listed for ConnectionView {
    fn next(broker: &Broker, walk: &mut Walk) -> Option<Self> {
        let client = walk.next_client(broker)?;
        walk.serial = client.peer.index.into();
        let consumers =
            client.consumers.values().filter(|key| !broker.consumers[**key].destination.is_advisory());
        Some(Self {
            client: ClientView::of(client),
            listener: client.peer_info.listener.clone(),
            user: client.info.as_ref().and_then(|info| info.user_name.clone()),
            connected: client.opened_at,
            producers: client.producers.len() as u64,
            consumers: consumers.count() as u64,
        })
    }
}

pub struct ProducerView {
    pub id: ProducerId,
    pub client: ClientView,
    /// `None` if it names one with each message.
    pub destination: Option<Destination>,
}

impl Listed for ProducerView {
    fn next(broker: &Broker, walk: &mut Walk) -> Option<Self> {
        loop {
            let Some(id) = walk.producers.pop() else {
                walk.producers = walk.next_client(broker)?.producers.keys().cloned().collect();
                continue;
            };
            if let Some(client) = &broker.clients.peers[walk.index - 1]
                && let Some(producer) = client.producers.get(&id)
            {
                walk.serial = producer.age;
                return Some(Self {
                    id,
                    client: ClientView::of(client),
                    destination: producer.info.destination.clone(),
                });
            }
        }
    }
}

/// A selector without the prefix that every STOMP subscription's is given.
pub(super) fn as_written(selector: &Text) -> Text {
    selector.as_bytes().strip_prefix(b"convert_string_expressions:").map_or(selector.clone(), Text::from_wire)
}

pub struct ConsumerView {
    pub id: ConsumerId,
    pub client: ClientView,
    pub destination: Destination,
    pub selector: Option<Text>,
    pub subscription: Option<Text>,
    pub is_browser: bool,
    pub is_exclusive: bool,
    pub is_full: bool,
    pub prefetch: u64,
    pub in_flight: u64,
    pub dispatched: u64,
    pub acknowledged: u64,
    /// How long it has held messages without acknowledging one.
    pub silent_for: Millis,
}

impl Listed for ConsumerView {
    fn next(broker: &Broker, walk: &mut Walk) -> Option<Self> {
        let (key, consumer) = broker.consumers.iter_from(walk.index).next()?;
        (walk.index, walk.serial) = (key.index() + 1, consumer.age);
        Some(Self {
            id: consumer.id.clone(),
            client: ClientView::of(&broker.clients[consumer.peer]),
            destination: consumer.destination.clone(),
            selector: consumer.info.selector.as_ref().map(as_written),
            subscription: consumer.info.subscription_name.clone(),
            is_browser: consumer.info.browser,
            is_exclusive: consumer.info.exclusive,
            is_full: !consumer.has_credit(),
            prefetch: consumer.prefetch.into(),
            in_flight: consumer.outstanding,
            dispatched: consumer.deliveries,
            acknowledged: consumer.acknowledged,
            silent_for: if consumer.outstanding > 0 {
                (broker.now - consumer.last_progress).max(0)
            } else {
                0
            },
        })
    }
}

pub struct SubscriptionView {
    pub client_id: Text,
    pub name: Text,
    pub destination: Destination,
    pub selector: Option<Text>,
    pub is_active: bool,
    pub depth: u64,
}

impl Listed for SubscriptionView {
    fn next(broker: &Broker, walk: &mut Walk) -> Option<Self> {
        let start = walk.subscription.clone().map_or(Bound::Unbounded, Bound::Excluded);
        let (names, key) = broker.durables.subscriptions.range((start, Bound::Unbounded)).next()?;
        let backlog = &broker.backlogs[*key];
        let Role::Durable(durable) = &backlog.role else { return None };
        (walk.subscription, walk.serial) = (Some(names.clone()), backlog.reader);
        Some(Self {
            client_id: durable.client_id.clone(),
            name: durable.name.clone(),
            destination: durable.destination.clone(),
            selector: durable.selector.as_ref().map(as_written),
            is_active: !backlog.bindings.is_empty(),
            depth: backlog.depth(),
        })
    }
}

/// When a job is due, and what tells it from others that are due then.
pub type JobRank = (Millis, Seq);

pub struct JobView {
    pub rank: JobRank,
    pub id: Option<Text>,
    pub destination: Option<Destination>,
    pub period: Millis,
    /// How many more times; negative is for ever.
    pub repeat: i64,
    pub cron: Option<Text>,
}

impl Broker {
    pub fn time(&self) -> Millis {
        self.now
    }

    pub fn view_destination(&self, destination: &Destination) -> Result<DestinationView, Failure> {
        self.existing_destination(destination).map(|key| self.view_of(key))
    }

    /// Some of the jobs behind `after`, the soonest first; none only if there are none.
    pub fn view_jobs(&mut self, after: Option<JobRank>, count_max: usize) -> Result<Vec<JobView>, Failure> {
        let rest =
            self.scheduler.jobs.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let ranks: Vec<JobRank> = rest.take(count_max.min(JOBS_PER_SLICE)).copied().collect();
        let (mut jobs, mut bytes) = (Vec::new(), 0);
        for rank in ranks {
            let message = self.read_job(rank.1).map_err(|error| FailureKind::General.because(error))?;
            let text = |name: &str| match message.property(name.as_bytes()) {
                Some(Primitive::String(text)) => Some(Text::from_wire(text)),
                _ => None,
            };
            let [period, repeat] = [schedule::PERIOD, schedule::REPEAT]
                .map(|name| number(&message, name).ok().flatten().unwrap_or(0));
            let (id, cron) = (text(schedule::JOB_ID), text(schedule::CRON));
            jobs.push(JobView { rank, id, destination: message.destination.clone(), period, repeat, cron });
            bytes += message.payload_len();
            if bytes > JOB_BYTES_PER_SLICE {
                break;
            }
        }
        Ok(jobs)
    }

    pub(super) fn existing_destination(&self, destination: &Destination) -> Result<DestinationKey, Failure> {
        let key = self.destinations.find(destination).filter(|key| !self.destinations[*key].is_pattern);
        key.ok_or_else(|| {
            FailureKind::NoSuchDestination.because(format_args!("{destination} does not exist"))
        })
    }

    fn view_of(&self, key: DestinationKey) -> DestinationView {
        let place = &self.destinations[key];
        let is_paused = place.destination.is_queue() && self.backlogs[place.backlogs[0]].is_paused;
        DestinationView { destination: place.destination.clone(), is_paused, load: self.load_of(key) }
    }
}
