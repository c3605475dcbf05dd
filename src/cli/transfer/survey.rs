//! Finds out what the source holds, and changes nothing there.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::session::{Answer, Endpoint, Login, Session, message_to};
use crate::command::primitive::Entries;
use crate::command::{
    Command, ConsumerId, ConsumerInfo, Destination, DestinationInfo, DestinationKind, Message, Millis,
};

/// The replies and the browsed messages that may wait in memory.
const PREFETCH: i32 = 64;
/// A broker that has not announced a new temporary queue by then has its advisories off.
const ADVISORY_TIMEOUT: Duration = Duration::from_secs(5);
const MARKER: &str = "end";

pub struct Survey {
    pub session: Session,
    /// A temporary queue for replies, and its consumer.
    replies: (Destination, ConsumerId),
    /// One reading of the source's clock, and of ours.
    clocks: (Millis, Instant),
    started_at: Millis,
    has_statistics: bool,
}

impl Survey {
    pub fn open(source: &Endpoint) -> anyhow::Result<Self> {
        let mut session = Session::open(source, Login::Client)?;
        let queue = session.temporary_queue()?;
        let consumer = session.subscribe(reading(queue.clone(), PREFETCH))?;
        // Our reading comes first, so the source's time is never taken to be earlier than it is.
        let ours = Instant::now();
        session.request(message_to(queue.clone()))?;
        let theirs = session.receive(&consumer)?.map_or(0, |it| it.broker_in_time);
        Ok(Self {
            session,
            replies: (queue, consumer),
            clocks: (theirs, ours),
            started_at: theirs,
            has_statistics: true,
        })
    }

    /// When the move began, by the source's clock.
    pub fn started_at(&self) -> Millis {
        self.started_at
    }

    pub fn restart_clock(&mut self) {
        self.started_at = self.now();
    }

    /// The time by the source's clock.
    pub fn now(&self) -> Millis {
        self.clocks.0 + self.clocks.1.elapsed().as_millis() as Millis + 1
    }

    /// Lists the queues that the source announces.
    pub fn queues(&mut self) -> anyhow::Result<Vec<Destination>> {
        let topics = Destination::topic("ActiveMQ.Advisory.Queue,ActiveMQ.Advisory.TempQueue");
        let consumer = self.session.subscribe(reading(topics, i32::MAX))?;
        let (last, usual_timeout) = (self.session.temporary_queue()?, self.session.timeout);
        self.session.timeout = usual_timeout.min(ADVISORY_TIMEOUT);
        let mut queues = BTreeMap::new();
        let outcome = loop {
            let payload = match self.session.receive(&consumer) {
                Ok(advisory) => advisory.and_then(|it| it.data_structure).map(|it| *it),
                Err(error) => break Err(error),
            };
            let Some(Command::DestinationInfo(DestinationInfo {
                destination: Some(name),
                operation_type,
                ..
            })) = payload
            else {
                continue;
            };
            let key = name.qualified_name();
            match operation_type {
                _ if name == last => break Ok(()),
                DestinationInfo::ADD if name.kind() == DestinationKind::Queue && !name.is_composite() => {
                    queues.insert(key, name)
                }
                _ => queues.remove(&key),
            };
        };
        self.session.timeout = usual_timeout;
        self.session.close(&consumer)?;
        outcome.map(|()| queues.into_values().collect()).context("advisorySupport may be off")
    }

    /// Finds the queues within a wildcard into which a job has fired. ActiveMQ announces none that a job has created.
    pub fn queues_of_jobs(&mut self, wildcard: &Destination) -> anyhow::Result<Vec<Destination>> {
        let mut queues = BTreeMap::new();
        if !self.session.is_wireloop() {
            self.browse(wildcard, Some("scheduledJobId IS NOT NULL"), |message| {
                queues.extend(message.destination.clone().map(|queue| (queue.qualified_name(), queue)));
            })?;
        }
        Ok(queues.into_values().collect())
    }

    /// Returns how many messages a queue holds, if the source is a wireloop or has ActiveMQ's statistics plugin.
    pub fn depth(&mut self, queue: &Destination) -> anyhow::Result<Option<u64>> {
        if !self.has_statistics {
            return Ok(None);
        }
        let (name, mut depth) = (queue.qualified_name(), 0);
        let request = message_to(plugin_address(&format!("ActiveMQ.Statistics.Destination.{name}")));
        if let Answer::Refused(_) = self.send_request(request)? {
            self.has_statistics = false;
        }
        let mut is_known = false;
        while let Some(reply) = self.next_reply()? {
            let entries = Entries::of(reply.content.as_deref().unwrap_or_default()).flatten();
            let field =
                |wanted: &[u8]| entries.clone().find(|(key, _)| *key == wanted).map(|(_, value)| value);
            depth += field(b"size").and_then(|size| size.as_integer()).unwrap_or(0).max(0) as u64;
            is_known = true;
        }
        // A wildcard gets the figures of all queues that it covers.
        Ok((is_known && !queue.is_wildcard()).then_some(depth))
    }

    /// Sends a request whose replies [`Self::next_reply`] must then read to their end.
    pub fn send_request(&mut self, request: Message) -> anyhow::Result<Answer> {
        let queue = self.replies.0.clone();
        let answer = self.session.try_request(Message { reply_to: Some(queue.clone()), ..request })?;
        // The marker may have to wait for room, which only reading the replies makes.
        self.session.ask(Message { jms_type: Some(MARKER.into()), ..message_to(queue) })?;
        Ok(answer)
    }

    pub fn next_reply(&mut self) -> anyhow::Result<Option<Box<Message>>> {
        let reply = self.session.receive(&self.replies.1)?;
        let reply = reply.filter(|it| it.jms_type != Some(MARKER.into()));
        if reply.is_none() {
            self.session.answers.clear();
        }
        Ok(reply)
    }

    pub fn reply_queue(&self) -> &Destination {
        &self.replies.0
    }

    /// Whether a browser finds a message that matches the selector.
    pub fn finds(&mut self, queue: &Destination, selector: &str) -> anyhow::Result<bool> {
        let info =
            ConsumerInfo { browser: true, selector: Some(selector.into()), ..reading(queue.clone(), 1) };
        let browser = self.session.subscribe(info)?;
        let first = self.session.receive(&browser)?;
        self.session.close(&browser).map(|()| first.is_some())
    }

    /// Whether a queue still shows a message that it had when the move began.
    pub fn has_old_messages(&mut self, queue: &Destination) -> anyhow::Result<bool> {
        self.finds(queue, &format!("JMSActiveMQBrokerInTime <= {}", self.started_at()))
    }

    /// Shows each message that a browser gets to `visit`.
    pub fn browse(
        &mut self,
        queue: &Destination,
        selector: Option<&str>,
        mut visit: impl FnMut(&Message),
    ) -> anyhow::Result<()> {
        let info = ConsumerInfo {
            browser: true,
            selector: selector.map(Into::into),
            ..reading(queue.clone(), PREFETCH)
        };
        let browser = self.session.subscribe(info)?;
        while let Some(message) = self.session.receive(&browser)? {
            visit(&message);
        }
        self.session.close(&browser)
    }
}

pub fn reading(destination: Destination, prefetch_size: i32) -> ConsumerInfo {
    ConsumerInfo { destination: Some(destination), prefetch_size, ..Default::default() }
}

/// ActiveMQ's plugins know their requests by the name alone. Without the plugin, a send to a temporary topic is refused,
/// where any other would create a destination.
pub fn plugin_address(name: &str) -> Destination {
    Destination::new(DestinationKind::TempTopic, name)
}
