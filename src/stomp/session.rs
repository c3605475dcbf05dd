//! The state of one STOMP connection: its input, its output and its pending requests to the broker.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;

use super::destinations::Destinations;
use super::error::Refusal;
use super::handshake::Handshake;
use super::outgoing::{Payload, finish_message};
use super::parser::Parser;
use super::requests::Transaction;
use super::subscriptions::{AckMode, Subscriptions};
use super::writer::FrameWriter;
use super::{Options, Version};
use crate::command::{
    Command, ConnectionId, ConsumerControl, Delivery, Failure, FlushCommand, MessageAck, Millis, Outbound,
    ShutdownInfo,
};
use crate::session::{Adapter, Delivered, Dismissal, Fatal, HeartBeats, Session};

/// The memory limit for a connection's subscriptions, open transactions and pending requests together.
const TABLES_LEN_MAX: usize = 32 << 20;
/// The bytes charged against [`TABLES_LEN_MAX`] for each entry, in addition to its text.
const ENTRY_LEN: usize = 256;

/// Translates between one STOMP client and the broker.
pub struct Stomp {
    pub(super) options: Options,
    pub(super) adapter: Adapter<PendingRequest>,
    pub(super) parser: Parser,
    pub(super) handshake: Option<Handshake>,
    heart_beats: HeartBeats,
    /// Whether the client or the broker is closing the connection. Further input is dropped.
    pub(super) is_closing: bool,
    pub(super) destinations: Destinations,
    pub(super) subscriptions: Subscriptions,
    pub(super) transactions: HashMap<Box<str>, Transaction>,
    tables_len: usize,
    /// The total length of all `MESSAGE` frames so far.
    delivered_len: u64,
    /// Deliveries under `ack:auto` that are still in a buffer, each with `delivered_len` at its end.
    unwritten: VecDeque<(u64, Delivered)>,
    /// An unsubscribe or disconnect that waits until `unwritten` has been written up to the given offset.
    /// If it went first, the broker would redeliver those messages.
    postponed: Option<(u64, Command)>,
}

/// What the session does with the response to a command, in addition to sending a receipt.
pub(super) enum Purpose {
    Receipt,
    Connect,
    /// A new consumer, and the prefetch to grant it after the receipt is written.
    Subscribe(i64, Option<i32>),
    /// The end of a browse, which must not overtake the receipt for its `SUBSCRIBE`.
    EndBrowse(i64),
    Disconnect,
    /// An error that must not overtake the answers to earlier frames.
    Refuse(Refusal),
}

pub(super) struct PendingRequest {
    purpose: Purpose,
    receipt: Option<Box<str>>,
}

impl PendingRequest {
    fn text_len(&self) -> usize {
        let reason_len = if let Purpose::Refuse(refusal) = &self.purpose { refusal.reason.len() } else { 0 };
        reason_len + self.receipt.as_deref().map_or(0, str::len)
    }
}

impl Stomp {
    pub fn new(connection: ConnectionId, options: &Options) -> Self {
        Self {
            options: options.clone(),
            parser: Parser::new(options),
            handshake: None,
            heart_beats: HeartBeats::default(),
            is_closing: false,
            destinations: Destinations::new(connection.clone()),
            subscriptions: Subscriptions::default(),
            transactions: HashMap::new(),
            tables_len: 0,
            delivered_len: 0,
            unwritten: VecDeque::new(),
            postponed: None,
            adapter: Adapter::new(connection),
        }
    }

    pub(super) fn version(&self) -> Version {
        self.parser.version.unwrap_or(Version::V1_0)
    }

    /// Queues a command, and asks for a response if the receipt or the purpose needs one.
    pub(super) fn request(&mut self, command: impl Into<Command>, purpose: Purpose, receipt: Option<&str>) {
        if receipt.is_none() && matches!(purpose, Purpose::Receipt) {
            return self.adapter.tell(command);
        }
        let request = PendingRequest { purpose, receipt: receipt.map(Box::from) };
        self.charge(request.text_len());
        self.adapter.ask(command, request);
    }

    /// Holds the last command back until the buffered messages under `ack:auto` have been written.
    pub(super) fn postpone_last_command(&mut self) {
        if let Some((end, _)) = self.unwritten.back() {
            self.postponed = self.adapter.withhold_last().map(|removal| (*end, removal));
        }
    }

    fn end_postponement(&mut self, written: u64) {
        if let Some((_, removal)) = self.postponed.take_if(|(end, _)| *end <= written) {
            self.adapter.tell(removal);
        }
    }

    pub(super) fn charge(&mut self, text_len: usize) {
        self.tables_len += ENTRY_LEN + text_len;
    }

    pub(super) fn refund(&mut self, text_len: usize) {
        self.tables_len -= ENTRY_LEN + text_len;
    }

    fn check_tables(&self) -> Result<(), Refusal> {
        match self.tables_len > TABLES_LEN_MAX {
            true => Err(Refusal::fatal(format!(
                "subscriptions, open transactions and unanswered frames take more than {TABLES_LEN_MAX} bytes"
            ))),
            false => Ok(()),
        }
    }

    fn refuse(&mut self, refusal: Refusal, receipt: Option<&str>, out: &mut Outbound) -> Result<(), Fatal> {
        if !self.adapter.awaits_answers() {
            return self.fail(refusal, receipt, out);
        }
        self.is_closing = refusal.is_fatal;
        self.end_postponement(u64::MAX);
        self.request(FlushCommand::default(), Purpose::Refuse(refusal), receipt);
        Ok(())
    }

    fn fail(&mut self, refusal: Refusal, receipt: Option<&str>, out: &mut Outbound) -> Result<(), Fatal> {
        self.write_error(&refusal.reason, receipt, out);
        self.is_closing |= refusal.is_fatal;
        if refusal.is_fatal { Err(Fatal(refusal.reason)) } else { Ok(()) }
    }

    fn answer(
        &mut self,
        request: PendingRequest,
        outcome: Result<(), String>,
        out: &mut Outbound,
    ) -> Result<(), Fatal> {
        self.refund(request.text_len());
        let receipt = request.receipt.as_deref();
        match (request.purpose, &outcome) {
            (Purpose::Refuse(refusal), _) => return self.fail(refusal, receipt, out),
            (Purpose::Connect, Err(reason)) => return self.fail(Refusal::fatal(reason), receipt, out),
            (Purpose::Connect, Ok(())) => {
                if let Some(handshake) = &self.handshake {
                    handshake.write_connected(out);
                    self.heart_beats = handshake.heart_beats(&self.options);
                }
                return Ok(());
            }
            (Purpose::Subscribe(consumer, _), Err(_)) => _ = self.forget_subscription(consumer),
            (Purpose::Subscribe(consumer, Some(prefetch)), Ok(())) => self.open_prefetch(consumer, prefetch),
            (Purpose::EndBrowse(consumer), Ok(())) => self.end_browse(consumer, out),
            (Purpose::Disconnect, _) => self.adapter.tell(ShutdownInfo::default()),
            (Purpose::Subscribe(_, None) | Purpose::EndBrowse(_) | Purpose::Receipt, _) => {}
        }
        match (outcome, receipt) {
            (Err(reason), _) => self.write_error(&reason, receipt, out),
            (Ok(()), Some(receipt)) => {
                let mut frame = FrameWriter::new("RECEIPT", self.version(), out);
                frame.header("receipt-id", receipt);
                frame.finish(&Bytes::new());
            }
            (Ok(()), None) => {}
        }
        Ok(())
    }

    fn open_prefetch(&mut self, consumer: i64, prefetch: i32) {
        let Some(subscription) = self.subscriptions.get(consumer).filter(|_| !self.is_closing) else {
            return;
        };
        let control = ConsumerControl {
            consumer_id: Some(subscription.consumer.clone()),
            destination: Some(subscription.destination.clone()),
            prefetch,
            ..ConsumerControl::default()
        };
        self.adapter.tell(control);
    }

    fn end_browse(&self, consumer: i64, out: &mut Outbound) {
        let Some(browser) = self.subscriptions.get(consumer).filter(|it| it.is_browser) else {
            return;
        };
        let mut frame = FrameWriter::new("MESSAGE", self.version(), out);
        frame.optional("subscription", browser.id.as_deref());
        frame.header("message-id", "0");
        frame.header("destination", &self.destinations.name_of(&browser.destination));
        frame.header("browser", "end");
        frame.finish(&Bytes::new());
    }

    fn write_error(&self, reason: &str, receipt: Option<&str>, out: &mut Outbound) {
        let mut frame = FrameWriter::new("ERROR", self.version(), out);
        frame.header("message", reason);
        frame.header("content-type", "text/plain");
        frame.optional("receipt-id", receipt);
        frame.finish(&reason.replace('\0', "\u{FFFD}").into());
    }
}

impl Session for Stomp {
    fn name(&self) -> &'static str {
        "STOMP"
    }

    /// A partial frame is buffered.
    fn feed(&mut self, input: &[u8], now: Millis, out: &mut Outbound) -> Result<usize, Fatal> {
        if self.is_closing {
            return Ok(input.len());
        }
        let mut rest = input;
        match self.parser.parse(&mut rest) {
            Ok(None) => {}
            Ok(Some(mut frame)) => {
                // Commands keep the order of their frames, at the price of a redelivery.
                self.end_postponement(u64::MAX);
                if let Err(refusal) = self.check_tables().and_then(|()| self.translate(&mut frame, now)) {
                    self.refuse(refusal, frame.get("receipt"), out)?;
                }
            }
            Err(refusal) => {
                let receipt = self.parser.receipt().map(String::from);
                self.refuse(refusal, receipt.as_deref(), out)?;
            }
        }
        Ok(if self.is_closing { input.len() } else { input.len() - rest.len() })
    }

    fn buffered(&self) -> usize {
        self.parser.buffered()
    }

    fn poll_command(&mut self) -> Option<Command> {
        self.adapter.poll_command()
    }

    fn has_commands(&self) -> bool {
        self.adapter.has_commands()
    }

    fn send(&mut self, command: Command, out: &mut Outbound) -> Result<(), Fatal> {
        if let Some((request, outcome)) = self.adapter.take_answer(&command) {
            return self.answer(request, outcome.map_err(|failure| failure.message), out);
        }
        match command {
            Command::ConnectionError(error) => {
                self.write_error(
                    &Failure::from_throwable(&error.exception.unwrap_or_default()).message,
                    None,
                    out,
                );
            }
            Command::MessageDispatch(dispatch) => match (&dispatch.consumer_id, &dispatch.message) {
                (Some(consumer), Some(message)) => {
                    let (redeliveries, departure) = (dispatch.redelivery_counter, message.broker_out_time);
                    self.deliver(
                        Delivery { consumer, message, redeliveries, departure, shared_as: None },
                        out,
                    );
                }
                (Some(consumer), None) if !self.adapter.awaits_answers() => {
                    self.end_browse(consumer.value(), out)
                }
                (Some(consumer), None) => {
                    self.request(FlushCommand::default(), Purpose::EndBrowse(consumer.value()), None)
                }
                (None, _) => {}
            },
            // A STOMP server cannot end a single subscription, so the client would wait for ever.
            Command::ConsumerControl(ConsumerControl {
                close: true, consumer_id: Some(consumer), ..
            }) if self.subscriptions.get(consumer.value()).is_some() => {
                return self.fail(Refusal::fatal("the broker has closed a subscription"), None, out);
            }
            _ => {}
        }
        Ok(())
    }

    /// Writes a `MESSAGE`, unless its subscription is ending and the broker will redeliver the message.
    fn deliver(&mut self, delivery: Delivery<'_>, out: &mut Outbound) {
        let subscription = self.subscriptions.get(delivery.consumer.value());
        let Some(subscription) = subscription.filter(|_| !self.is_closing) else { return };
        let (message, version, len_before) = (delivery.message, self.version(), out.len());
        let transformation = subscription.transformation.clone();
        let payload = Payload::of(message, transformation.as_deref(), self.options.body_len_max);
        let delivered = Delivered::of(delivery.consumer, message);
        let message_id = delivered.id.to_string();

        let mut frame = FrameWriter::new("MESSAGE", version, out);
        frame.optional("subscription", subscription.id.as_deref());
        frame.header("message-id", &message_id);
        let automatic = if subscription.mode == AckMode::Auto {
            Some(delivered)
        } else {
            let ack_id = self.subscriptions.await_ack(delivered, &message_id);
            frame.optional("ack", (version == Version::V1_2).then(|| ack_id.to_header()));
            None
        };
        finish_message(frame, delivery, &payload, &self.destinations);
        self.delivered_len += (out.len() - len_before) as u64;
        self.unwritten.extend(automatic.map(|delivered| (self.delivered_len, delivered)));
    }

    /// A message under `ack:auto` is acknowledged only once it is written.
    fn written(&mut self, unwritten: usize) {
        let written = self.delivered_len.saturating_sub(unwritten as u64);
        while let Some((_, delivered)) = self.unwritten.pop_front_if(|(end, _)| *end <= written) {
            self.adapter.tell(delivered.ack(MessageAck::INDIVIDUAL));
        }
        self.end_postponement(written);
    }

    fn heart_beats(&self) -> HeartBeats {
        self.heart_beats
    }

    fn dismiss(&mut self, why: Dismissal, reason: &str, out: &mut Outbound) {
        if matches!(why, Dismissal::Fault | Dismissal::Silence) {
            self.is_closing = true;
            self.write_error(reason, None, out);
        }
    }

    fn write_heart_beat(&self, out: &mut Outbound) {
        out.put(b"\n");
    }
}
