//! Sends a client its messages, and follows each until its last acknowledgement.
//!
//! A packet's id derives from its message, so a message at QoS 1 comes again under the same id with no record of it. At
//! QoS 2 a stored session records the id before the packet leaves, and the release before the `PUBREL` does.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Version;
use super::outgoing::{Marks, payload, put_properties};
use super::overlap::may_merge;
use super::properties::{self, ALIAS, SUBSCRIPTION_ID, Value};
use super::reason::{PACKET_ID_NOT_FOUND, Refusal, UNSPECIFIED};
use super::session::{Mqtt, Purpose};
use super::wire::{PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL, number_len, put_binary, put_number};
use crate::command::internal::{SessionOperation, Source, Subscription};
use crate::command::{Delivery, Destination, Message, MessageAck, Outbound};
use crate::session::Delivered;

const RETAIN_AS_PUBLISHED: u8 = 8;
/// The messages that wait for the record of their ids may take this much, and one more.
const WAITING_BYTES_MAX: usize = 1 << 20;

#[derive(Default)]
pub struct Deliveries {
    flights: foldhash::HashMap<u16, Flight>,
    /// The packets of an earlier connection whose messages have yet to come again, by the broker's sequence id.
    expected: BTreeSet<(i64, u16)>,
    waiting: VecDeque<(Envelope, Box<Message>)>,
    waiting_bytes: usize,
    aliases: BTreeMap<String, u16>,
    /// The destination of the last message, and its topic.
    last: Option<Destination>,
    topic: String,
}

/// A delivery from a non-durable subscription has nothing to acknowledge to the broker.
enum Flight {
    Expected,
    Reserving(Delivered),
    AwaitingAck(Option<Delivered>),
    AwaitingReceipt(Option<Delivered>),
    Releasing,
    AwaitingCompletion,
}

/// How one message is to be sent.
struct Envelope {
    marks: Marks,
    qos: u8,
    retain: bool,
    is_duplicate: bool,
    /// Whether an earlier connection may have sent this copy at QoS 2.
    may_resume: bool,
    identifiers: Vec<u32>,
    delivered: Option<Delivered>,
    /// The id is 0 until there is room in the client's window.
    id: u16,
}

impl Deliveries {
    #[inline]
    pub fn is_backed_up(&self, in_flight_max: usize) -> bool {
        self.is_full(in_flight_max) || self.waiting_bytes > WAITING_BYTES_MAX
    }

    #[inline]
    fn is_full(&self, in_flight_max: usize) -> bool {
        self.flights.len() - self.expected.len() >= in_flight_max || self.flights.len() >= u16::MAX.into()
    }

    pub fn expect(&mut self, packet: u16, broker_sequence: i64) {
        self.flights.insert(packet, Flight::Expected);
        self.expected.insert((broker_sequence, packet));
    }

    pub fn await_completion(&mut self, packet: u16) {
        self.flights.insert(packet, Flight::AwaitingCompletion);
    }

    fn is_ready(&self, envelope: &Envelope) -> bool {
        envelope.qos == 0
            || (envelope.id > 0 && !matches!(self.flights.get(&envelope.id), Some(Flight::Reserving(_))))
    }
}

impl Mqtt {
    #[inline]
    pub(super) fn take_delivery(
        &mut self,
        Delivery { consumer, message, redeliveries, .. }: Delivery<'_>,
        out: &mut Outbound,
    ) {
        let Some(subscription) = self.subscriptions.get(consumer.value()) else { return };
        // A queue has no filter for a client's own messages.
        if matches!(subscription.source, Source::Queue(_))
            && subscription.options & Subscription::NO_LOCAL != 0
            && message
                .producer_id
                .as_ref()
                .is_some_and(|id| id.connection() == self.adapter.connection().name())
        {
            return self.adapter.tell(Delivered::of(consumer, message).ack(MessageAck::INDIVIDUAL));
        }
        let marks = Marks::of(message);
        let mut envelope = Envelope {
            marks,
            qos: marks.qos.min(subscription.qos()),
            retain: marks.is_replay || (marks.is_retain && subscription.options & RETAIN_AS_PUBLISHED != 0),
            is_duplicate: redeliveries > 0 && !matches!(subscription.source, Source::Shared(_)),
            may_resume: subscription.qos() == 2
                || matches!(&subscription.source, Source::Durable(name) if name.as_bytes().starts_with(Subscription::PREFIXES[1].as_bytes())),
            identifiers: Some(subscription.identifier).filter(|id| *id > 0).into_iter().collect(),
            delivered: (subscription.source != Source::Live).then(|| Delivered::of(consumer, message)),
            id: 0,
        };
        let is_merged =
            self.subscriptions.overlaps.are_possible() && may_merge(subscription) && !marks.is_replay;
        if is_merged && !self.merge(&mut envelope, consumer.value(), message) {
            return;
        }
        if self.deliveries.waiting.back().is_none_or(|(last, _)| last.qos == 0 || last.id > 0) {
            self.begin_flight(&mut envelope, message);
        }
        if self.deliveries.waiting.is_empty() && self.deliveries.is_ready(&envelope) {
            return self.write_publish(envelope, message, out);
        }
        self.deliveries.waiting_bytes += message.footprint();
        self.deliveries.waiting.push_back((envelope, Box::new(message.clone())));
    }

    /// Returns whether the message has yet to be sent.
    fn merge(&mut self, envelope: &mut Envelope, consumer: i64, message: &Message) -> bool {
        self.note_topic(message);
        let Some(topic) = message
            .destination
            .as_ref()
            .filter(|it| !it.is_advisory() && !self.deliveries.topic.starts_with('$'))
        else {
            return true;
        };
        let subscriptions = &mut self.subscriptions;
        let exact = subscriptions.consumer_of(&self.deliveries.topic.as_str().into());
        let exact = exact.filter(|exact| subscriptions.get(*exact).is_some_and(may_merge));
        let Some(others) = subscriptions.overlaps.merge(message.broker_sequence(), consumer, topic, exact)
        else {
            return false;
        };
        for other in others.into_iter().filter_map(|other| subscriptions.get(other)) {
            envelope.identifiers.push(other.identifier);
            envelope.qos = envelope.qos.max(envelope.marks.qos.min(other.qos()));
            envelope.retain |= envelope.marks.is_retain && other.options & RETAIN_AS_PUBLISHED != 0;
        }
        true
    }

    /// Gives the message its id, if it needs one and the window has room.
    #[inline]
    fn begin_flight(&mut self, envelope: &mut Envelope, message: &Message) {
        let (deliveries, sequence) = (&mut self.deliveries, message.broker_sequence());
        let is_tracked = envelope.delivered.is_some();
        let earlier =
            || deliveries.expected.range((sequence, 0)..=(sequence, u16::MAX)).next().map(|it| it.1);
        let earlier = (is_tracked && envelope.may_resume && envelope.marks.qos == 2).then(earlier).flatten();
        // A packet that may have left at QoS 2 stays so, even if its subscription has changed since.
        envelope.qos = if earlier.is_some() { 2 } else { envelope.qos };
        if envelope.qos == 0 || deliveries.is_full(self.terms.in_flight_max) {
            return;
        }
        let mut ids = (sequence as u64..).map(|number| (number % u64::from(u16::MAX)) as u16 + 1);
        envelope.id =
            earlier.or_else(|| ids.find(|id| !deliveries.flights.contains_key(id))).unwrap_or_default();
        let flight = match (envelope.qos, envelope.delivered.take()) {
            (1, delivered) => Flight::AwaitingAck(delivered),
            (_, delivered) if deliveries.expected.remove(&(sequence, envelope.id)) => {
                envelope.is_duplicate = true;
                Flight::AwaitingReceipt(delivered)
            }
            (_, None) => Flight::AwaitingReceipt(None),
            (_, Some(delivered)) => {
                let (packet, consumer, message) =
                    (envelope.id, delivered.consumer.clone(), delivered.id.clone());
                self.adapter
                    .ask(SessionOperation::Reserve { packet, consumer, message }, Purpose::Reserve(packet));
                Flight::Reserving(delivered)
            }
        };
        deliveries.flights.insert(envelope.id, flight);
    }

    /// Sends the messages that have waited for the window or the store, in their order.
    #[inline]
    fn send_waiting(&mut self, out: &mut Outbound) {
        while let Some((mut envelope, message)) = self.deliveries.waiting.pop_front() {
            if envelope.id == 0 {
                self.begin_flight(&mut envelope, &message);
            }
            if !self.deliveries.is_ready(&envelope) {
                return self.deliveries.waiting.push_front((envelope, message));
            }
            self.deliveries.waiting_bytes -= message.footprint();
            self.write_publish(envelope, &message, out);
            if self.deliveries.waiting.is_empty() {
                self.deliveries.waiting = VecDeque::new();
            }
        }
    }

    /// A virtual topic's consumer queue has the topic as its message's origin.
    #[inline]
    fn note_topic(&mut self, message: &Message) {
        let is_from_queue = message.destination.as_ref().is_some_and(Destination::is_queue);
        let destination =
            message.original_destination.as_ref().filter(|_| is_from_queue).or(message.destination.as_ref());
        if self.deliveries.last.as_ref() != destination {
            let names = self.names();
            self.deliveries.last = destination.cloned();
            self.deliveries.topic.clear();
            destination.into_iter().for_each(|it| names.write_topic(it, &mut self.deliveries.topic));
        }
    }

    #[inline]
    fn write_publish(&mut self, envelope: Envelope, message: &Message, out: &mut Outbound) {
        self.note_topic(message);
        let (Envelope { qos, id, .. }, is_v5, mut encoded) =
            (&envelope, self.version == Version::V5, Vec::new());
        let (Deliveries { aliases, topic, .. }, payload) =
            (&self.deliveries, payload(message, self.options.packet_len_max));
        let known_alias = aliases.get(topic).copied();
        let new_alias = (known_alias.is_none() && aliases.len() < self.terms.aliases_max)
            .then_some(aliases.len() as u16 + 1);
        if is_v5 {
            put_properties(&mut encoded, message, envelope.marks, self.names(), self.now);
            let numbers = envelope
                .identifiers
                .iter()
                .map(|id| (SUBSCRIPTION_ID, *id))
                .chain(known_alias.or(new_alias).map(|it| (ALIAS, it.into())));
            numbers.for_each(|(id, number)| properties::put(&mut encoded, id, Value::Number(number)));
        }
        let name = if known_alias.is_some() { "" } else { topic };
        let properties_len = if is_v5 { number_len(encoded.len()) + encoded.len() } else { 0 };
        let len = 2 + name.len() + 2 * usize::from(*qos > 0) + properties_len + payload.len();
        if 1 + number_len(len) + len > self.terms.packet_len_max {
            return self.give_up(envelope);
        }
        out.bytes.push(
            PUBLISH | u8::from(envelope.is_duplicate && *qos > 0) << 3 | qos << 1 | u8::from(envelope.retain),
        );
        put_number(&mut out.bytes, len);
        put_binary(&mut out.bytes, name.as_bytes());
        if *qos > 0 {
            out.put(&id.to_be_bytes());
        }
        if is_v5 {
            put_number(&mut out.bytes, encoded.len());
            out.put(&encoded);
        }
        out.put_body(&payload);
        self.deliveries.aliases.extend(new_alias.map(|alias| (self.deliveries.topic.clone(), alias)));
        envelope
            .delivered
            .into_iter()
            .for_each(|delivered| self.adapter.tell(delivered.ack(MessageAck::INDIVIDUAL)));
    }

    /// A message that is too large for the client is left out. From a durable subscription it becomes a dead letter.
    #[cold]
    fn give_up(&mut self, envelope: Envelope) {
        log::debug!("a message is too large for {:?}", self.terms.client_id.to_str());
        envelope
            .delivered
            .into_iter()
            .for_each(|delivered| self.adapter.tell(delivered.ack(MessageAck::POISON)));
        self.end_flight(envelope.id, MessageAck::POISON);
    }

    fn end_flight(&mut self, id: u16, ack_type: u8) {
        let flight = self.deliveries.flights.remove(&id);
        if self.terms.is_stored && !matches!(flight, None | Some(Flight::AwaitingAck(_))) {
            self.adapter.tell(SessionOperation::Complete(id));
        }
        if let Some(Flight::AwaitingAck(Some(delivered)) | Flight::AwaitingReceipt(Some(delivered))) = flight
        {
            self.adapter.tell(delivered.ack(ack_type));
        }
    }

    /// An acknowledgement that fits no packet in flight is ignored, since it may be meant for an earlier connection.
    #[inline]
    pub(super) fn take_ack(&mut self, kind: u8, id: u16, code: u8, out: &mut Outbound) {
        match (kind, self.deliveries.flights.get_mut(&id)) {
            (PUBACK, Some(Flight::AwaitingAck(_))) | (PUBREC, Some(Flight::AwaitingReceipt(_)))
                if code >= UNSPECIFIED =>
            {
                self.end_flight(id, MessageAck::POISON);
            }
            (PUBACK, Some(Flight::AwaitingAck(_))) | (PUBCOMP, Some(Flight::AwaitingCompletion)) => {
                self.end_flight(id, MessageAck::INDIVIDUAL)
            }
            (PUBREC, Some(flight)) => match flight {
                Flight::AwaitingReceipt(Some(delivered)) => {
                    let ack = Box::new(delivered.ack(MessageAck::INDIVIDUAL));
                    self.adapter.ask(SessionOperation::Release { packet: id, ack }, Purpose::Release(id));
                    *flight = Flight::Releasing;
                }
                Flight::AwaitingReceipt(None) | Flight::AwaitingCompletion => self.note_released(id, out),
                _ => {}
            },
            (PUBREC, None) if code < UNSPECIFIED => {
                self.write_ack(PUBREL, id, Some(Refusal::new(PACKET_ID_NOT_FOUND, "")), out)
            }
            _ => {}
        }
        self.send_waiting(out);
    }

    pub(super) fn note_reserved(&mut self, id: u16, out: &mut Outbound) {
        if let Some(Flight::Reserving(delivered)) = self.deliveries.flights.remove(&id) {
            self.deliveries.flights.insert(id, Flight::AwaitingReceipt(Some(delivered)));
        }
        self.send_waiting(out);
    }

    pub(super) fn note_released(&mut self, id: u16, out: &mut Outbound) {
        self.deliveries.await_completion(id);
        self.write_ack(PUBREL, id, None, out);
    }

    pub(super) fn resend_releases(&mut self, out: &mut Outbound) {
        let released =
            self.deliveries.flights.iter().filter(|(_, flight)| matches!(flight, Flight::AwaitingCompletion));
        released
            .map(|(id, _)| *id)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .for_each(|id| self.write_ack(PUBREL, id, None, out));
    }
}
