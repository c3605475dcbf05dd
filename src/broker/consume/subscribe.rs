//! Opens consumers, and sets their prefetch.

use std::sync::Arc;

use super::steps::Step;
use crate::broker::Broker;
use crate::broker::backlog::{Authorization, Browse, Consumer, Filter, Interest, Reading, Role, Route};
use crate::broker::budget::{CREATE, LOOK};
use crate::broker::checks::{check_limit, check_name, required};
use crate::broker::destination::checked_members;
use crate::broker::peer::PeerId;
use crate::broker::table::{BacklogKey, ConsumerKey, DestinationKey};
use crate::command::{BrokerId, ConsumerControl, ConsumerInfo, Destination, Failure, FailureKind, Text};
use crate::config::{Policy, Right};
use crate::selector::Selector;

/// The stock client uses this default, instead of its usual one, for a durable subscriber that auto-acknowledges.
const AUTO_ACK_DURABLE_PREFETCH: u32 = 1000;
/// The units of work for opening a consumer.
const OPEN: usize = 64 * LOOK;

impl Broker {
    pub(in crate::broker) fn add_consumer(
        &mut self,
        peer: PeerId,
        mut info: ConsumerInfo,
    ) -> Result<(), Failure> {
        let (id, client) = (required(&info.consumer_id, "consumer id")?, &self.clients[peer]);
        client.check_session(id.connection(), id.session())?;
        // `wireloop move` names its target here, so that no bridge brings that broker's messages back to it.
        let is_name = |id: &BrokerId| check_name(id.name(), "broker id", FailureKind::General).is_ok();
        info.broker_path.take_if(|path| !matches!(&path[..], [Some(id)] if is_name(id)));
        (info.network_consumer_path, info.additional_predicate) = (None, None);
        info.network_subscription &= client.is_bridge;
        self.open_consumer(peer, info, None)
    }

    /// Opens a consumer under any id. Only a bridge's consumer of queues has a `route`.
    pub(in crate::broker) fn open_consumer(
        &mut self,
        peer: PeerId,
        info: ConsumerInfo,
        route: Option<Arc<Route>>,
    ) -> Result<(), Failure> {
        let id = required(&info.consumer_id, "consumer id")?.clone();
        let client = &self.clients[peer];
        if client.consumer(&id).is_some() {
            return Ok(());
        }
        self.budget.charge(CREATE + info.selector.as_ref().map_or(0, Text::len));
        let limit = self.settings.limits.consumers_per_connection;
        check_limit(client.consumers().len(), limit, "consumers_per_connection")?;
        let name = required(&info.destination, "destination")?.normalized().into_owned();
        let members = self.check_readable(peer, &name)?;
        let selector = compile_selector(
            info.selector.as_ref(),
            name.is_topic() && info.subscription_name.is_none() && client.protocol != "AMQP",
        )?;
        for member in members.iter().filter(|member| !member.is_wildcard() && !member.is_advisory()) {
            let destination = self.open_destination(peer, member)?;
            self.check_owner(peer, destination)?;
        }

        let filter = self.settings.hooks.receive_filter.clone();
        let authorization = filter.and_then(|filter| {
            Some(Arc::new(Authorization { user: self.user_for_hooks(&self.clients[peer])?.clone(), filter }))
        });
        let mut interest = Interest {
            selector,
            authorization,
            route,
            priority: info.priority,
            is_exclusive: info.exclusive,
        };
        let (reading, backlogs) = if name.is_queue() {
            if !info.browser {
                self.open_collectors(peer, &members);
            }
            let queues = self.destinations.covered_by(&name);
            if (name.is_wildcard() || name.is_composite()) && !info.browser {
                self.check_wildcard_matches(&name, queues.len())?;
            }
            self.queue_reading(&queues, info.browser)
        } else {
            let key = self.subscription_for(peer, &name, &info, &interest)?;
            let backlog = &self.backlogs[key];
            // The backlog's filter has applied the selector already, except to the messages that it has inherited.
            let may_have_inherited = backlog.is_durable() && backlog.depth() > 0;
            if !may_have_inherited && self.destinations[backlog.destination()].history().is_none() {
                interest.selector = None;
            }
            (if backlog.is_durable() { Reading::Tracked } else { Reading::Live }, vec![key])
        };

        let is_wildcard_consumer =
            name.is_queue() && !info.browser && members.iter().any(Destination::is_wildcard);
        let (serial, prefetch) = (self.next_id(), info.prefetch_size);
        let consumer = Consumer::new((peer, id.clone()), serial, name, info, interest, reading, self.now);
        let key = self.consumers.insert(consumer);
        self.clients[peer].add_consumer(id, key);
        self.apply_prefetch(key, prefetch);
        self.watch_pace(key);
        self.budget.charge(OPEN);
        let (mut backlogs, limit) = (backlogs.into_iter(), self.limit_of_first_slice());
        if !self.bind(key, &mut backlogs, limit) {
            self.consumer_steps.push(peer, Step::Bind(key, backlogs));
            self.yield_turn(peer);
        }
        if is_wildcard_consumer {
            self.destinations.add_wildcard_consumer(serial, key, members.clone());
        }
        self.replay_advisories(key, &members);
        self.advise_consumer(key);
        self.wake(key);
        Ok(())
    }

    /// Binds a new consumer until the budget has come to `limit`, and returns whether no backlog is left.
    pub(super) fn bind(
        &mut self,
        key: ConsumerKey,
        backlogs: &mut std::vec::IntoIter<BacklogKey>,
        limit: usize,
    ) -> bool {
        while self.consumers.get(key).is_some()
            && let Some(next) = backlogs.next()
        {
            self.bind_to(key, next);
            if self.budget.used() >= limit && !backlogs.as_slice().is_empty() {
                return false;
            }
        }
        true
    }

    fn bind_to(&mut self, consumer: ConsumerKey, key: BacklogKey) {
        if let Some(backlog) = self.backlogs.get_mut(key) {
            self.budget.charge(self.consumers.bind(consumer, key, backlog));
            backlog.await_consumers(key, self.now, &mut self.tasks);
        }
    }

    /// Checks that the client may read each member of a destination, and returns the members.
    fn check_readable(&self, peer: PeerId, name: &Destination) -> Result<Vec<Destination>, Failure> {
        let members = checked_members(name)?;
        for member in &members {
            let objection = if member.is_queue() != name.is_queue() {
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

    /// Returns how a consumer of these queues reads, and the backlogs to bind it to. A browser is bound to none.
    fn queue_reading(&mut self, queues: &[DestinationKey], is_browser: bool) -> (Reading, Vec<BacklogKey>) {
        if !is_browser {
            return (
                Reading::Tracked,
                queues.iter().map(|it| self.destinations[*it].queue_backlog()).collect(),
            );
        }
        queues.iter().for_each(|queue| self.destinations[*queue].add_browser());
        let queues = queues.iter().map(|queue| &self.destinations[*queue]);
        let ends = queues.map(|queue| (queue.queue_backlog(), queue.end_seq())).collect();
        (Reading::Browse(Box::new(Browse::of(ends))), Vec::new())
    }

    /// Finds or opens the backlog that a topic consumer reads.
    fn subscription_for(
        &mut self,
        peer: PeerId,
        name: &Destination,
        info: &ConsumerInfo,
        interest: &Interest,
    ) -> Result<BacklogKey, Failure> {
        if let Some(queue) = info.position_queue() {
            return self.open_position(peer, name, queue);
        }
        if let Some(topic) = self.destinations.find(name) {
            self.trim_history(topic);
        }
        let first_new_reader = self.ids.peek();
        let key = match &info.subscription_name {
            Some(subscription) => self.open_durable(peer, name, subscription, info)?,
            None => {
                let topic = self.open_destination(peer, name)?;
                let reader = self.next_id();
                self.open_backlog(
                    topic,
                    reader,
                    Role::Subscriber,
                    None,
                    self.history_for(topic, info).as_slice(),
                )
            }
        };
        if name.is_wildcard() || name.is_composite() {
            self.hold_up_new_pattern(self.backlogs[key].destination());
        }
        let selector = interest.selector.as_ref().map(|(_, selector)| selector.clone());
        let no_local =
            self.clients[peer].connection_id().filter(|_| info.no_local).map(|id| id.name().clone());
        let hides_system_topics = self.clients[peer].is_device && name.begins_with_wildcard();
        self.set_filter(key, Filter { selector, no_local, hides_system_topics });
        let backlog = &self.backlogs[key];
        // A subscription that starts with a history has the last value already. A device asks for that by itself.
        let is_retroactive =
            (info.retroactive || backlog.policy().always_retroactive) && !self.clients[peer].is_device;
        if backlog.reader() >= first_new_reader
            && is_retroactive
            && self.destinations[backlog.destination()].history().is_none()
        {
            self.start_with_last_values(peer, key, name);
        }
        Ok(key)
    }

    pub(in crate::broker) fn start_with_last_values(
        &mut self,
        peer: PeerId,
        key: BacklogKey,
        topics: &Destination,
    ) {
        let mut topics = self.destinations.covered_by(topics);
        topics.retain(|topic| self.destinations[*topic].has_last_value());
        let mut topics = topics.into_iter();
        if !self.replay_last_values(key, &mut topics, self.limit_of_first_slice()) {
            self.consumer_steps.push(peer, Step::Replay(key, topics));
            self.yield_turn(peer);
        }
    }

    /// Returns the history that a new subscription starts with, if it is retroactive.
    pub(super) fn history_for(&self, key: DestinationKey, info: &ConsumerInfo) -> Option<BacklogKey> {
        let topic = &self.destinations[key];
        topic.history().filter(|_| info.retroactive || topic.policy().always_retroactive)
    }

    /// Binds the wildcard consumers that cover a new queue to it.
    pub(in crate::broker) fn bind_wildcard_consumers(&mut self, key: DestinationKey) {
        let queue = &self.destinations[key];
        let backlog = queue.queue_backlog();
        for consumer in self.destinations.wildcard_consumers_of(queue.name()) {
            self.bind_to(consumer, backlog);
            self.wake(consumer);
        }
    }

    pub(in crate::broker) fn set_prefetch(
        &mut self,
        peer: PeerId,
        control: &ConsumerControl,
    ) -> Result<(), Failure> {
        // A client that fails over may send this for a consumer that it has closed since.
        if let Some(key) = self.clients[peer].consumer(required(&control.consumer_id, "consumer id")?) {
            self.apply_prefetch(key, control.prefetch);
            self.wake(key);
        }
        Ok(())
    }

    /// Sets a consumer's prefetch. A policy replaces only the stock client's default, and the client is told if so.
    fn apply_prefetch(&mut self, key: ConsumerKey, requested: i32) {
        let consumer = &self.consumers[key];
        let name = consumer.destination();
        let of_policy = |policy: &Policy| match consumer.reading() {
            Reading::Browse(_) => policy.queue_browser_prefetch,
            Reading::Live => policy.topic_prefetch,
            Reading::Tracked if name.is_queue() => policy.queue_prefetch,
            Reading::Tracked => policy.durable_topic_prefetch,
        };
        let requested = requested.max(0) as u32;
        let stock = of_policy(&Policy::default());
        let is_durable = matches!(consumer.reading(), Reading::Tracked) && name.is_topic();
        let is_default = requested == stock || (is_durable && requested == AUTO_ACK_DURABLE_PREFETCH);
        let wanted =
            if !is_default || consumer.is_advisory() { stock } else { of_policy(&self.policy_of(name)) };
        let prefetch = if wanted == stock { requested } else { wanted };
        if (prefetch == 0) != (consumer.prefetch() == 0) {
            self.end_pull(key);
        }
        let consumer = &mut self.consumers[key];
        consumer.set_prefetch(prefetch);
        if prefetch != requested {
            self.report_prefetch(key);
        }
    }

    fn report_prefetch(&mut self, key: ConsumerKey) {
        let consumer = &self.consumers[key];
        let control = ConsumerControl {
            destination: Some(consumer.destination().clone()),
            consumer_id: Some(consumer.id().clone()),
            prefetch: consumer.info().prefetch_size,
            ..Default::default()
        };
        self.output.send(consumer.peer(), control);
    }

    /// Wakes the consumers that have found no memory. A client that acknowledges in batches may be waiting for more of
    /// its window, so it is told its prefetch again, which makes the stock client send the acks that it has held back.
    pub(in crate::broker) fn retry_without_memory(&mut self) {
        for key in self.consumers.take_without_memory() {
            if self.consumers.get_mut(key).is_some_and(Consumer::is_due_for_reminder) {
                self.report_prefetch(key);
            }
            self.wake(key);
        }
    }
}

/// Compiles a selector that is not blank. As in ActiveMQ, a non-durable subscriber's bad selector is reported as a
/// plain `JMSException`.
pub fn compile_selector(
    text: Option<&Text>,
    is_subscriber: bool,
) -> Result<Option<(Text, Arc<Selector>)>, Failure> {
    let Some(text) = text.filter(|text| !text.as_bytes().trim_ascii().is_empty()) else { return Ok(None) };
    let kind = if is_subscriber { FailureKind::General } else { FailureKind::InvalidSelector };
    let selector = Selector::parse(&text.to_str()).map_err(|error| kind.because(error))?;
    Ok(Some((text.clone(), Arc::new(selector))))
}
