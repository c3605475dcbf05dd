//! Opens and closes consumers.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::broker::backlog::consumer::{Consumer, Pull, Reading};
use crate::broker::backlog::{Filter, Interest, Role};
use crate::broker::commit::output::Output;
use crate::broker::consume::acks::LastSeen;
use crate::broker::consume::browse::Browse;
use crate::broker::destination::state::{checked_members, covers};
use crate::broker::table::{BacklogKey, ConsumerKey, DestinationKey};
use crate::broker::{Broker, PeerId, check_limit, required};
use crate::command::{ConsumerControl, ConsumerInfo, Destination, Failure, FailureKind, Text};
use crate::config::{Policy, Right};
use crate::selector::Selector;

/// The stock client's other default for a durable subscriber.
const AUTO_ACK_DURABLE_PREFETCH: u32 = 1000;

impl Broker {
    pub(in crate::broker) fn add_consumer(
        &mut self,
        peer: PeerId,
        mut info: ConsumerInfo,
    ) -> Result<(), Failure> {
        let id = required(&info.consumer_id, "consumer id")?.clone();
        let client = &self.clients[peer];
        client.check_session(id.connection(), id.session())?;
        if client.consumers.contains_key(&id) {
            return Ok(());
        }
        check_limit(
            client.consumers.len(),
            self.settings.limits.consumers_per_connection,
            "consumers_per_connection",
        )?;
        let destination = required(&info.destination, "destination")?.normalized().into_owned();
        let members = self.check_readable(peer, &destination)?;
        let selector =
            compile(info.selector.as_ref(), destination.is_topic() && info.subscription_name.is_none())?;
        (info.broker_path, info.network_consumer_path, info.additional_predicate) = (None, None, None);
        for member in members.iter().filter(|member| !member.is_wildcard() && !member.is_advisory()) {
            let place = self.open_destination(peer, member)?;
            self.check_owner(peer, place)?;
        }

        let mut interest = Interest { selector, priority: info.priority, is_exclusive: info.exclusive };
        let (reading, backlogs) = if destination.is_queue() {
            if !info.browser {
                self.open_collectors(peer, &members);
            }
            let queues = self.destinations.covered_by(&destination);
            self.queue_reading(&queues, info.browser)
        } else {
            let backlog = self.subscription_for(peer, &destination, &info, &interest)?;
            // The filter has seen all that is in the backlog, unless that came with a history.
            if self.destinations[self.backlogs[backlog].place].history.is_none() {
                interest.selector = None;
            }
            (
                if self.backlogs[backlog].is_durable() { Reading::Tracked } else { Reading::Live },
                vec![backlog],
            )
        };

        let is_wildcard_consumer =
            destination.is_queue() && !info.browser && members.iter().any(Destination::is_wildcard);
        let (age, prefetch) = (self.next_id(), info.prefetch_size);
        let key = self.consumers.insert(Consumer {
            id: id.clone(),
            peer,
            age,
            destination,
            info: Box::new(info),
            interest,
            reading,
            prefetch: 0,
            extension: 0,
            outstanding: 0,
            dispatched: VecDeque::new(),
            pull: Pull::None,
            bindings: Vec::with_capacity(backlogs.len()),
            parked: VecDeque::with_capacity(backlogs.len()),
            is_stalled: false,
            ignores_congestion: members.iter().all(Destination::is_advisory),
            deliveries: 0,
            acknowledged: 0,
            last_progress: self.now,
        });
        self.clients[peer].consumers.insert(id, key);
        self.apply_prefetch(key, prefetch);
        backlogs.into_iter().for_each(|backlog| self.binding(key, backlog));
        if is_wildcard_consumer {
            self.destinations.wildcard_consumers.insert(age, key);
        }
        self.replay_advisories(key, &members);
        self.advise_consumer(key);
        self.wake(key);
        Ok(())
    }

    fn check_readable(&self, peer: PeerId, destination: &Destination) -> Result<Vec<Destination>, Failure> {
        let members = checked_members(destination)?;
        for member in &members {
            let objection = if member.is_queue() != destination.is_queue() {
                "one consumer cannot read both queues and topics"
            } else if member.is_temporary() && member.is_wildcard() {
                "temporary destinations are read by their owners alone"
            } else {
                self.check_right(peer, Right::Read, member)?;
                continue;
            };
            return Err(
                FailureKind::InvalidDestination.because(format_args!("Cannot read {member}: {objection}"))
            );
        }
        Ok(members)
    }

    /// How a consumer of these queues reads, and where it sits.
    fn queue_reading(&mut self, queues: &[DestinationKey], is_browser: bool) -> (Reading, Vec<BacklogKey>) {
        if !is_browser {
            return (
                Reading::Tracked,
                queues.iter().map(|queue| self.destinations[*queue].backlogs[0]).collect(),
            );
        }
        queues.iter().for_each(|queue| self.destinations[*queue].browsers += 1);
        let ends = queues
            .iter()
            .map(|queue| (self.destinations[*queue].backlogs[0], self.destinations[*queue].next_seq));
        (Reading::Browse(Box::new(Browse::of(ends.collect()))), Vec::new())
    }

    fn subscription_for(
        &mut self,
        peer: PeerId,
        topic: &Destination,
        info: &ConsumerInfo,
        interest: &Interest,
    ) -> Result<BacklogKey, Failure> {
        if let Some(queue) = info.position_queue() {
            return self.open_position(peer, topic, queue);
        }
        if let Some(place) = self.destinations.find(topic) {
            self.trim_history(place);
        }
        let first_new_reader = self.ids.next;
        let key = match &info.subscription_name {
            Some(name) => self.open_durable(peer, topic, name, info)?,
            None => {
                let place = self.open_destination(peer, topic)?;
                let reader = self.next_id();
                self.open_backlog(place, reader, Role::Subscriber, None, self.history_for(place, info))
            }
        };
        self.backlogs[key].filter = Filter {
            selector: interest.selector.as_ref().map(|(_, selector)| selector.clone()),
            no_local: self.clients[peer]
                .connection_id()
                .filter(|_| info.no_local)
                .map(|id| id.name().clone()),
        };
        let backlog = &self.backlogs[key];
        if backlog.reader >= first_new_reader && (info.retroactive || backlog.policy.always_retroactive) {
            self.replay_last_values(key, topic);
        }
        Ok(key)
    }

    /// What a new subscription starts with.
    pub(in crate::broker) fn history_for(
        &self,
        key: DestinationKey,
        info: &ConsumerInfo,
    ) -> Option<BacklogKey> {
        let place = &self.destinations[key];
        place.history.filter(|_| info.retroactive || place.policy.always_retroactive)
    }

    fn binding(&mut self, key: ConsumerKey, backlog_key: BacklogKey) {
        let (consumer, backlog) = (&mut self.consumers[key], &mut self.backlogs[backlog_key]);
        let is_exclusive = matches!(backlog.role, Role::Queue)
            && (consumer.interest.is_exclusive || backlog.policy.all_consumers_exclusive_by_default);
        let binding = backlog.bindings.join(
            key,
            &Interest { is_exclusive, ..consumer.interest.clone() },
            &mut backlog.lanes,
        );
        consumer.bindings.push((backlog_key, binding));
        consumer.parked.push_back((backlog_key, binding));
    }

    pub(in crate::broker) fn bind_wildcard_consumers(&mut self, queue: DestinationKey) {
        let place = &self.destinations[queue];
        let wildcard_consumers = self.destinations.wildcard_consumers.values().copied();
        let covering = wildcard_consumers
            .filter(|key| covers(&self.consumers[*key].destination.members(), &place.destination));
        let backlog = place.backlogs[0];
        for key in covering.collect::<Vec<_>>() {
            self.binding(key, backlog);
            self.wake(key);
        }
    }

    /// A policy replaces only the client's own default, and the client is told if it does.
    pub(in crate::broker) fn apply_prefetch(&mut self, key: ConsumerKey, requested: i32) {
        let consumer = &mut self.consumers[key];
        let of_policy = |policy: &Policy| match consumer.reading {
            Reading::Browse(_) => policy.queue_browser_prefetch,
            Reading::Live => policy.topic_prefetch,
            Reading::Tracked if consumer.destination.is_queue() => policy.queue_prefetch,
            Reading::Tracked => policy.durable_topic_prefetch,
        };
        let requested = requested.max(0) as u32;
        let stock = of_policy(&Policy::default());
        let is_durable = matches!(consumer.reading, Reading::Tracked) && consumer.destination.is_topic();
        let is_default = requested == stock || (is_durable && requested == AUTO_ACK_DURABLE_PREFETCH);
        let wanted = match self.destinations.find(&consumer.destination) {
            _ if !is_default || consumer.ignores_congestion => stock,
            Some(place) => of_policy(&self.destinations[place].policy),
            None => of_policy(&self.settings.policies.resolve(&consumer.destination)),
        };
        let prefetch = if wanted == stock { requested } else { wanted };
        // The extension means one thing with a window and another without.
        if (prefetch == 0) != (consumer.prefetch == 0) {
            consumer.extension = 0;
            self.end_pull(key);
        }
        let consumer = &mut self.consumers[key];
        (consumer.prefetch, consumer.info.prefetch_size) =
            (prefetch, prefetch.try_into().unwrap_or(i32::MAX));
        if prefetch != requested {
            let control = ConsumerControl {
                destination: Some(consumer.destination.clone()),
                consumer_id: Some(consumer.id.clone()),
                prefetch: consumer.info.prefetch_size,
                ..Default::default()
            };
            self.output.push(consumer.peer, Output::Command(control.into()));
        }
    }

    pub(in crate::broker) fn remove_consumer(&mut self, key: ConsumerKey, last_seen: LastSeen) {
        self.end_pull(key);
        let Some(mut consumer) = self.consumers.remove(key) else { return };
        self.clients.remove_consumer(key, &consumer);
        self.destinations.wildcard_consumers.remove(&consumer.age);
        for &(backlog_key, binding) in &consumer.bindings {
            let backlog = &mut self.backlogs[backlog_key];
            backlog.bindings.leave(binding, &mut backlog.lanes);
            self.destinations[backlog.place].last_active = self.now;
            if !backlog.is_durable() {
                self.close_subscription(backlog_key);
            } else if backlog.bindings.is_empty() {
                backlog.bodies.drop_page();
            } else {
                self.tasks.mark_dirty(backlog_key, backlog);
            }
        }
        if let Reading::Browse(browse) = &consumer.reading {
            for backlog in browse.backlogs().filter_map(|backlog| self.backlogs.get(backlog)) {
                self.destinations[backlog.place].browsers -= 1;
            }
        }
        self.take_back_all(std::mem::take(&mut consumer.dispatched).into(), last_seen);
        self.advise_consumer_gone(&consumer);
    }
}

/// As in ActiveMQ, a non-durable subscriber's bad selector is a plain `JMSException`.
pub fn compile(text: Option<&Text>, is_subscriber: bool) -> Result<Option<(Text, Arc<Selector>)>, Failure> {
    let Some(text) = text.filter(|text| !text.as_bytes().trim_ascii().is_empty()) else { return Ok(None) };
    let kind = if is_subscriber { FailureKind::General } else { FailureKind::InvalidSelector };
    let selector = Selector::parse(&text.to_str()).map_err(|error| kind.because(error))?;
    Ok(Some((text.clone(), Arc::new(selector))))
}
