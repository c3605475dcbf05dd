//! ActiveMQ's statistics plugin: a message to `ActiveMQ.Statistics.*` is answered with maps at its `JMSReplyTo`.

use super::load::{Load, percent};
use super::requests::{Requester, StatisticsRequest, Subject};
use crate::broker::Broker;
use crate::broker::backlog::Consumer;
use crate::broker::destination::{checked_members, covers};
use crate::broker::peer::PeerId;

use crate::broker::table::DestinationKey;
use crate::command::primitive::{Primitive, encode_map};
use crate::command::{BodyKind, Destination, Failure, FailureKind, Message, Text};
use crate::config::{Right, Storage};

const PREFIX: &str = "ActiveMQ.Statistics.";
/// This marker, in the name or as a property, asks for an empty map after the last reply.
const END_MARKER: &str = "ActiveMQ.Statistics.Destination.List.End.With.Null";
const WITH_FIRST_TIMESTAMP: &str = "ActiveMQ.Statistics.Destination.Include.First.Message.Timestamp";
const WAITING_MAX: usize = 1024;
/// One turn looks at this many destinations or consumers.
const SLICE: usize = 256;

type Entries<'a> = Vec<(&'static str, Primitive<'a>)>;

fn strip_prefix<'a>(name: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    let (start, rest) = name.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix.as_bytes()).then_some(rest)
}

pub fn is_statistics(destination: &Destination) -> bool {
    strip_prefix(destination.name().as_bytes(), PREFIX).is_some()
}

impl Subject {
    fn of(destination: &Destination, request: &Message) -> Result<Option<Self>, Failure> {
        let name = &destination.name().as_bytes()[PREFIX.len()..];
        if strip_prefix(name, "Broker").is_some() {
            return Ok(Some(Self::Broker(Box::default())));
        }
        if strip_prefix(name, "Subscription").is_some() {
            return Ok(Some(Self::Subscriptions { from: 0 }));
        }
        let Some(query) = strip_prefix(name, "Destination").map(Text::decode) else { return Ok(None) };
        let has = |property: &str| request.property(property.as_bytes()).is_some();
        let pattern = query.strip_prefix('.').unwrap_or(&query).replace(END_MARKER, "");
        Ok(Some(Self::Destinations {
            members: checked_members(&Destination::parse(&pattern, destination.kind()))?,
            from: 0,
            marks_end: query.contains(END_MARKER) || has(END_MARKER),
            with_first_timestamp: has(WITH_FIRST_TIMESTAMP),
        }))
    }

    fn is_quick(&self) -> bool {
        matches!(self, Self::Destinations { members, .. } if matches!(&members[..], [one] if !one.is_wildcard()))
    }
}

impl Broker {
    /// Handles a send if it is a request for statistics, and returns whether it was one.
    #[inline]
    pub(in crate::broker) fn answer_statistics(
        &mut self,
        peer: PeerId,
        request: &Message,
    ) -> Result<bool, Failure> {
        match (&request.destination, &request.reply_to) {
            (Some(to), Some(reply_to)) if is_statistics(to) => {
                self.begin_statistics(peer, to, reply_to, request)
            }
            _ => Ok(false),
        }
    }

    /// Sends one slice of the replies to the request that has waited longest.
    pub(in crate::broker) fn answer_next_statistics_request(&mut self) {
        if let Some(mut pending) = self.statistics.waiting.pop_front()
            && self.clients.get(pending.requester.peer).is_some()
        {
            match self.answer_slice(&mut pending) {
                Ok(true) => {}
                Ok(false) => self.statistics.waiting.push_back(pending),
                Err(failure) => log::warn!("a request for statistics is left unanswered: {failure}"),
            }
        }
    }

    #[cold]
    fn begin_statistics(
        &mut self,
        peer: PeerId,
        to: &Destination,
        reply_to: &Destination,
        request: &Message,
    ) -> Result<bool, Failure> {
        let Some(subject) = Subject::of(to, request)? else { return Ok(false) };
        checked_members(to)?.iter().try_for_each(|member| self.check_right(peer, Right::Write, member))?;
        let reply_to = reply_to.normalized().into_owned();
        self.open_for_sending(peer, &reply_to)?;
        let mut pending = StatisticsRequest {
            requester: Requester { peer, reply_to, correlation_id: request.correlation_id.clone() },
            subject,
        };
        if pending.subject.is_quick() {
            return self.answer_slice(&mut pending);
        }
        if self.statistics.waiting.len() >= WAITING_MAX {
            let reason = format_args!("{WAITING_MAX} requests for statistics are waiting already");
            return Err(FailureKind::ResourceAllocation.because(reason));
        }
        self.statistics.waiting.push_back(pending);
        Ok(true)
    }

    /// Sends one slice of replies, and returns whether it was the last.
    fn answer_slice(
        &mut self,
        StatisticsRequest { requester, subject }: &mut StatisticsRequest,
    ) -> Result<bool, Failure> {
        let is_quick = subject.is_quick();
        let (bodies, is_done): (Vec<Option<Vec<u8>>>, bool) = match subject {
            Subject::Broker(census) => match self.advance_census(census) {
                Some(load) => (vec![Some(self.describe_broker(&load))], true),
                None => (Vec::new(), false),
            },
            Subject::Destinations { members, from, marks_end, with_first_timestamp } => {
                let mut keys: Vec<DestinationKey> = match is_quick {
                    true => self.destinations.find(&members[0]).into_iter().collect(),
                    false => self.destinations.iter_from(*from).take(SLICE).map(|(key, _)| key).collect(),
                };
                let is_done = keys.len() < SLICE;
                *from = keys.last().map_or(*from, |key| key.index() + 1);
                keys.retain(|key| {
                    self.destinations[*key].is_listed() && covers(members, self.destinations[*key].name())
                });
                let bodies =
                    keys.into_iter().map(|key| Some(self.describe_destination(key, *with_first_timestamp)));
                (bodies.chain((is_done && *marks_end).then_some(None)).collect(), is_done)
            }
            Subject::Subscriptions { from } => {
                let consumers: Vec<_> = self.consumers.iter_from(*from).take(SLICE).collect();
                *from = consumers.last().map_or(*from, |(key, _)| key.index() + 1);
                let lasting = consumers.iter().filter(|(_, consumer)| !consumer.destination().is_temporary());
                (
                    lasting.map(|(_, consumer)| Some(self.describe_consumer(consumer))).collect(),
                    consumers.len() < SLICE,
                )
            }
        };
        bodies.into_iter().try_for_each(|body| self.reply(requester, body))?;
        Ok(is_done)
    }

    fn reply(&mut self, requester: &Requester, body: Option<Vec<u8>>) -> Result<(), Failure> {
        let id = self.system_producer.next_message_id();
        let reply = Box::new(Message {
            kind: BodyKind::Map,
            producer_id: id.producer_id.clone(),
            message_id: Some(id),
            destination: Some(requester.reply_to.clone()),
            correlation_id: requester.correlation_id.clone(),
            jms_type: Some("Advisory".into()),
            timestamp: self.now,
            priority: 4,
            content: body.map(Into::into),
            ..Message::default()
        });
        self.route(reply).map_err(|shortage| {
            FailureKind::ResourceAllocation
                .because(format_args!("{} takes no replies: {}", requester.reply_to, shortage.lack))
        })
    }

    /// Encodes a map of the broker's name and id, followed by `entries`.
    fn encode(&self, entries: Entries<'_>) -> Vec<u8> {
        let name = Text::encode(&self.settings.broker_name);
        let origin = [
            ("brokerName", Primitive::String(&name)),
            ("brokerId", Primitive::String(self.ids.broker().name().as_bytes())),
        ];
        encode_map(origin.iter().chain(&entries).map(|(key, value)| (key.as_bytes(), *value)))
    }

    fn describe_load(&self, load: &Load) -> Entries<'static> {
        let (counters, memory_limit) = (&load.counters, self.memory.limit() as u64);
        vec![
            ("size", long(load.depth)),
            ("enqueueCount", long(counters.enqueued)),
            ("dequeueCount", long(counters.dequeued)),
            ("dispatchCount", long(counters.dispatched)),
            ("expiredCount", long(counters.expired)),
            ("inflightCount", long(load.in_flight)),
            // ActiveMQ never counts these either.
            ("messagesCached", long(0)),
            ("memoryPercentUsage", int(percent(load.memory_bytes, memory_limit))),
            ("memoryUsage", long(load.memory_bytes)),
            ("memoryLimit", long(memory_limit)),
            ("averageEnqueueTime", Primitive::Double(load.average_wait())),
            ("maxEnqueueTime", Primitive::Double(counters.waits.max as f64)),
            ("minEnqueueTime", Primitive::Double(counters.waits.min as f64)),
            ("consumerCount", long(load.consumers)),
            ("producerCount", long(load.producers)),
        ]
    }

    fn describe_broker(&self, load: &Load) -> Vec<u8> {
        let store = self.store.usage();
        let listener = |schemes: &[&str]| {
            let found = self.settings.listen.iter().find(|uri| schemes.contains(&uri.scheme));
            Text::from(found.map(ToString::to_string).unwrap_or_default())
        };
        let directory = match &self.settings.storage {
            Storage::Directory(path) => path.display().to_string().into(),
            Storage::Memory => Text::default(),
        };
        let texts = [
            ("openwire", listener(&["tcp", "nio"])),
            ("stomp", listener(&["stomp", "stomp+nio"])),
            ("ssl", listener(&["ssl", "nio+ssl"])),
            ("stomp+ssl", listener(&["stomp+ssl", "stomp+nio+ssl"])),
            ("vm", Text::default()),
            ("dataDirectory", directory),
        ];
        let mut entries = self.describe_load(load);
        entries.extend([
            ("averageMessageSize", long(load.average_size())),
            ("storePercentUsage", int(percent(store.used_bytes, store.limit_bytes))),
            ("storeUsage", long(store.used_bytes)),
            ("storeLimit", long(store.limit_bytes)),
            // Spilled messages count towards the one store.
            ("tempPercentUsage", int(0)),
            ("tempUsage", long(0)),
            ("tempLimit", long(store.limit_bytes)),
        ]);
        entries.extend(texts.iter().map(|(key, text)| (*key, Primitive::String(text.as_bytes()))));
        self.encode(entries)
    }

    fn describe_destination(&mut self, key: DestinationKey, with_first_timestamp: bool) -> Vec<u8> {
        let (destination, load) = (&self.destinations[key], self.load_of(key));
        let name = Text::from(destination.name().qualified_name());
        let mut entries = self.describe_load(&load);
        entries.extend([
            ("destinationName", Primitive::String(name.as_bytes())),
            ("averageMessageSize", long(load.average_size())),
        ]);
        if with_first_timestamp && destination.name().is_queue() {
            let backlog = &self.backlogs[destination.queue_backlog()];
            let first = backlog.lanes().iter().filter_map(|lane| lane.live().first()).min();
            let first = first.and_then(|seq| backlog.read_one(seq, &mut self.store).ok());
            entries.extend(
                first.map(|message| ("firstMessageTimestamp", Primitive::Long(message.broker_in_time))),
            );
        }
        self.encode(entries)
    }

    fn describe_consumer(&self, consumer: &Consumer) -> Vec<u8> {
        fn text(text: Option<&Text>) -> Primitive<'_> {
            text.map_or(Primitive::Null, |text| Primitive::String(text.as_bytes()))
        }
        let backlogs = || consumer.backlogs().filter_map(|backlog| self.backlogs.get(backlog));
        let pending = if consumer.destination().is_topic() {
            backlogs().map(|backlog| backlog.waiting()).sum()
        } else {
            0
        };
        self.encode(vec![
            ("destinationName", text(Some(consumer.destination().name()))),
            ("clientId", text(self.clients[consumer.peer()].client_id())),
            ("connectionId", text(Some(consumer.id().connection()))),
            ("sessionId", Primitive::Long(consumer.id().session())),
            ("selector", text(consumer.info().selector.as_ref())),
            ("enqueueCounter", long(consumer.deliveries() + pending)),
            ("dequeueCounter", long(consumer.acknowledged())),
            ("dispatchedCounter", long(consumer.deliveries())),
            ("dispatchedQueueSize", long(consumer.outstanding())),
            ("prefetchSize", int(consumer.prefetch().into())),
            ("maximumPendingMessageLimit", Primitive::Int(consumer.info().maximum_pending_message_limit)),
            ("exclusive", Primitive::Bool(consumer.info().exclusive)),
            ("retroactive", Primitive::Bool(consumer.info().retroactive)),
            (
                "slowConsumer",
                Primitive::Bool(!consumer.has_credit() && backlogs().any(|backlog| backlog.waiting() > 0)),
            ),
        ])
    }
}

fn long(value: u64) -> Primitive<'static> {
    Primitive::Long(value.try_into().unwrap_or(i64::MAX))
}

fn int(value: u64) -> Primitive<'static> {
    Primitive::Int(value.try_into().unwrap_or(i32::MAX))
}
