//! The state of one MQTT connection, and what it does with each packet and each answer.

use std::time::Duration;

use super::deliver::Deliveries;
use super::names::Names;
use super::packet::Packet;
use super::properties::{self, REASON, Value};
use super::publish::Publishes;
use super::reason::*;
use super::subscribe::Subscriptions;
use super::wire::{self, CONNACK, CONNECT, DISCONNECT, PINGRESP, PUBCOMP, PUBREL, put_packet};
use super::{Options, Version};
use crate::command::internal::{Operation, SessionOperation};
use crate::command::{Command, ConnectionId, ConsumerControl, Delivery, Failure, Millis, Outbound, Text};
use crate::session::{Adapter, Dismissal, Fatal, HeartBeats, Session, Stall};

/// This has room for a will, a name and a password of the greatest length.
const CONNECT_LEN_MAX: usize = 512 << 10;
const REASON_CHARS_MAX: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    New,
    LoggingIn,
    Open,
    /// The last word has been said, and further input is dropped.
    Closing,
}

pub struct Mqtt {
    pub(super) options: Options,
    pub(super) adapter: Adapter<Purpose>,
    pub(super) stage: Stage,
    pub(super) version: Version,
    pub(super) terms: Terms,
    pub(super) publishes: Publishes,
    pub(super) subscriptions: Subscriptions,
    pub(super) deliveries: Deliveries,
    pub(super) now: Millis,
    awaited_len: Option<usize>,
}

/// What the `CONNECT` has settled.
#[derive(Default)]
pub(super) struct Terms {
    pub client_id: Text,
    /// The keep-alive is in seconds.
    pub keep_alive: u16,
    pub has_expiry: bool,
    /// Whether the broker has the session in its store.
    pub is_stored: bool,
    pub is_resumed: bool,
    pub in_flight_max: usize,
    pub packet_len_max: usize,
    pub aliases_max: usize,
    pub wants_reasons: bool,
}

/// What the session does with an answer.
pub(super) enum Purpose {
    /// The `CONNACK` gets these properties.
    Connect(Box<[u8]>),
    Publish {
        id: u16,
        qos: u8,
    },
    /// The packet is answered as the first one with its id was.
    Duplicate(u16),
    /// A publish that the broker never sees gets this code, in its turn.
    Dropped {
        id: u16,
        qos: u8,
        code: u8,
    },
    Forget(u16),
    /// `index` is the filter's place in its packet. A subscription that is being resumed has none.
    Subscribe {
        consumer: i64,
        index: Option<u32>,
        is_new: bool,
    },
    /// A `SUBACK` or an `UNSUBACK`, with the codes that hold unless the broker has refused a filter.
    Acknowledge {
        kind: u8,
        id: u16,
        codes: Box<[u8]>,
    },
    Reserve(u16),
    Release(u16),
}

impl Mqtt {
    pub fn new(connection: ConnectionId, options: Options) -> Self {
        Self {
            options,
            adapter: Adapter::new(connection),
            stage: Stage::New,
            version: Version::V3_1_1,
            terms: Terms { packet_len_max: wire::PACKET_LEN_MAX, ..Terms::default() },
            publishes: Publishes::default(),
            subscriptions: Subscriptions::default(),
            deliveries: Deliveries::default(),
            now: 0,
            awaited_len: None,
        }
    }

    pub(super) fn names(&self) -> Names {
        Names { is_virtual: self.options.uses_virtual_topics }
    }

    #[inline]
    fn take_packet(&mut self, input: &[u8], out: &mut Outbound) -> Result<usize, Refusal> {
        let is_new = self.stage == Stage::New;
        if is_new && input.first().is_some_and(|first| *first != CONNECT) {
            return Err(Refusal::new(PROTOCOL_ERROR, "it does not begin with MQTT's CONNECT"));
        }
        let frame = wire::frame(input)?;
        self.awaited_len = frame.map(|(_, end)| end);
        let Some((start, end)) = frame else { return Ok(0) };
        let len_max = if is_new {
            CONNECT_LEN_MAX.min(self.options.packet_len_max)
        } else {
            self.options.packet_len_max
        };
        if end > len_max {
            return Err(Refusal::new(
                PACKET_TOO_LARGE,
                format!("a packet of {end} bytes is over the limit of {len_max}"),
            ));
        }
        let Some(body) = input.get(start..end) else { return Ok(0) };
        if is_new {
            return self.connect(body).map(|()| end);
        }
        match Packet::parse(input[0], body, self.version)? {
            Packet::Publish(publish) => self.publish(&publish)?,
            Packet::Ack { kind: PUBREL, id, .. } => self.release_received(id, out),
            Packet::Ack { kind, id, code } => self.take_ack(kind, id, code, out),
            Packet::Subscribe { id, identifier, filters } => self.subscribe(id, identifier, &filters)?,
            Packet::Unsubscribe { id, filters } => self.unsubscribe(id, &filters),
            Packet::Ping => out.put(&[PINGRESP, 0]),
            Packet::Disconnect { code, expiry } => self.disconnect(code, expiry)?,
        }
        Ok(end)
    }

    #[inline]
    fn answer(
        &mut self,
        purpose: Purpose,
        outcome: Result<(), Failure>,
        out: &mut Outbound,
    ) -> Result<(), Refusal> {
        match purpose {
            Purpose::Connect(properties) => {
                outcome.map_err(|failure| Refusal::of(failure, TOPIC_INVALID))?;
                self.accept(&properties, out);
            }
            Purpose::Publish { id, qos } => {
                self.confirm(id, qos, outcome.map_err(|it| Refusal::of(it, TOPIC_INVALID)).err(), out)?
            }
            Purpose::Duplicate(id) => self.confirm_duplicate(id, out),
            Purpose::Dropped { id, qos, code } => self.confirm(id, qos, Some(Refusal::new(code, "")), out)?,
            Purpose::Forget(id) => self.write_ack(PUBCOMP, id, None, out),
            Purpose::Subscribe { consumer, index, is_new } => {
                outcome
                    .err()
                    .into_iter()
                    .for_each(|failure| self.note_refused(consumer, index, is_new, failure));
            }
            Purpose::Acknowledge { kind, id, codes } => self.write_codes(kind, id, codes, out),
            Purpose::Reserve(id) => self.note_reserved(id, out),
            Purpose::Release(id) => self.note_released(id, out),
        }
        Ok(())
    }

    /// Writes a `PUBACK`, a `PUBREC`, a `PUBREL` or a `PUBCOMP`. Only MQTT 5 has a place for the refusal.
    #[inline]
    pub(super) fn write_ack(&self, kind: u8, id: u16, refusal: Option<Refusal>, out: &mut Outbound) {
        let [high, low] = id.to_be_bytes();
        match refusal.filter(|_| self.version == Version::V5) {
            None => out.put(&[kind, 2, high, low]),
            Some(Refusal { code, reason }) => {
                let reason = self.encode_reason(if self.terms.wants_reasons { &reason } else { "" }, 0);
                put_packet(&mut out.bytes, kind, &[&[high, low, code], &reason]);
            }
        }
    }

    /// Encodes properties that have the reason, unless that and `other_len` bytes are more than the client takes.
    pub(super) fn encode_reason(&self, reason: &str, other_len: usize) -> Vec<u8> {
        const OVERHEAD: usize = 16;
        let reason: String = reason.chars().filter(|it| !it.is_control()).take(REASON_CHARS_MAX).collect();
        let fits = !reason.is_empty() && reason.len() + other_len + OVERHEAD <= self.terms.packet_len_max;
        properties::encode(fits.then_some((REASON, Value::Text(&reason))))
    }

    /// Tells the client why the connection ends, as far as its version allows.
    fn refuse(&mut self, refusal: Refusal, out: &mut Outbound) -> Fatal {
        let (reason, out) = (self.encode_reason(&refusal.reason, 0), &mut out.bytes);
        match (std::mem::replace(&mut self.stage, Stage::Closing), self.version, refusal.legacy_code()) {
            (Stage::New | Stage::LoggingIn, Version::V5, _) => {
                put_packet(out, CONNACK, &[&[0, refusal.code], &reason])
            }
            (Stage::New | Stage::LoggingIn, _, Some(code)) => put_packet(out, CONNACK, &[&[0, code]]),
            (Stage::Open, Version::V5, _) => put_packet(out, DISCONNECT, &[&[refusal.code], &reason]),
            _ => {}
        }
        Fatal(Text::from(refusal.reason).to_string())
    }
}

impl Session for Mqtt {
    fn name(&self) -> &'static str {
        "MQTT"
    }

    fn feed(&mut self, input: &[u8], now: Millis, out: &mut Outbound) -> Result<usize, Fatal> {
        self.now = now;
        match self.stage {
            Stage::Closing => Ok(input.len()),
            Stage::LoggingIn => Ok(0),
            Stage::New | Stage::Open => {
                self.take_packet(input, out).map_err(|refusal| self.refuse(refusal, out))
            }
        }
    }

    fn stall(&self) -> Stall {
        if self.stage == Stage::LoggingIn { Stall::Answer } else { Stall::Frame(self.awaited_len) }
    }

    fn poll_command(&mut self) -> Option<Command> {
        self.adapter.poll_command()
    }

    fn has_commands(&self) -> bool {
        self.adapter.has_commands()
    }

    fn send(&mut self, command: Command, out: &mut Outbound) -> Result<(), Fatal> {
        if let Some((purpose, outcome)) = self.adapter.take_answer(&command) {
            return self.answer(purpose, outcome, out).map_err(|refusal| self.refuse(refusal, out));
        }
        match command {
            Command::Internal(internal) => match internal.operation {
                Operation::Session(SessionOperation::Resumed(entries)) => self.resume(entries),
                Operation::Session(SessionOperation::TakenOver) if self.stage == Stage::Open => {
                    self.refuse(Refusal::new(TAKEN_OVER, "another connection has taken this client id"), out);
                }
                _ => {}
            },
            // An MQTT server cannot end a single subscription, so the client would wait for ever.
            Command::ConsumerControl(ConsumerControl { close: true, .. }) => {
                return Err(self.refuse(
                    Refusal::new(ADMINISTRATIVE_ACTION, "the broker has closed a subscription"),
                    out,
                ));
            }
            // A refusal at QoS 0 has no packet to go into. The log and a trace show it.
            _ => {}
        }
        Ok(())
    }

    fn deliver(&mut self, delivery: Delivery<'_>, out: &mut Outbound) {
        if self.stage == Stage::Open {
            self.now = delivery.departure;
            self.take_delivery(delivery, out);
        }
    }

    fn is_backed_up(&self) -> bool {
        self.stage == Stage::Open && self.deliveries.is_backed_up(self.terms.in_flight_max)
    }

    fn heart_beats(&self) -> HeartBeats {
        let silence_max = Duration::from_millis(1500 * u64::from(self.terms.keep_alive));
        HeartBeats {
            write_every: None,
            silence_max: Some(silence_max).filter(|time| !time.is_zero() && self.stage == Stage::Open),
        }
    }

    fn dismiss(&mut self, why: Dismissal, reason: &str, out: &mut Outbound) {
        let code = match why {
            Dismissal::Fault => MALFORMED,
            Dismissal::Silence => KEEP_ALIVE_TIMEOUT,
            Dismissal::Broker => ADMINISTRATIVE_ACTION,
            Dismissal::Shutdown => SHUTTING_DOWN,
        };
        if self.stage == Stage::Open {
            self.refuse(Refusal::new(code, reason), out);
        }
    }
}
