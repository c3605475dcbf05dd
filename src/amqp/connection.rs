//! The state of one AMQP connection, and where each frame and each answer goes.

use std::time::Duration;

use foldhash::HashMap;

use super::Options;
use super::attach::Attachment;
use super::channel::Channel;
use super::codes::*;
use super::decode::Reader;
use super::deliver::Consumer;
use super::encode::{AMQP_FRAME, FRAME_HEADER_LEN, SASL_FRAME, put_frame};
use super::fault::*;
use super::receive::{Producer, Sent};
use super::settle::Settlement;
use super::transactions::Transaction;
use crate::command::internal::{LinkOperation, Operation};
use crate::command::{
    Command, ConnectionId, ConsumerControl, Delivery, Failure, MessageDispatch, Millis, Outbound,
    ShutdownInfo, Text,
};
use crate::session::{Adapter, Dismissal, Fatal, HeartBeats, Session, Stall};

/// Past this, the deliveries that wait for a window or for credit stop those of all links.
const WAITING_BYTES_MAX: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    New,
    Sasl,
    /// SASL has ended, and AMQP's own header is due.
    Authenticated,
    Opening,
    Open,
    /// The last word has been said, and further input is dropped.
    Closing,
}

pub struct Amqp {
    pub(super) options: Options,
    pub(super) adapter: Adapter<Purpose>,
    pub(super) stage: Stage,
    /// Whether the next frame waits for the answer to the last one.
    pub(super) is_waiting: bool,
    awaited_len: Option<usize>,
    pub(super) credentials: Option<(Text, Text)>,
    pub(super) container: Text,
    pub(super) peer_frame_len_max: usize,
    pub(super) heart_beat: Option<Duration>,
    pub(super) channels: HashMap<u16, Channel>,
    /// Links are known by a number that is never used again. One that the broker has detached is in neither table.
    pub(super) producers: HashMap<i64, Producer>,
    pub(super) consumers: HashMap<i64, Consumer>,
    pub(super) handle_count: usize,
    pub(super) attachment: Option<Box<Attachment>>,
    pub(super) transactions: HashMap<u64, Transaction>,
    /// How many ranges of deliveries all those hold.
    pub(super) enlisted_ranges: usize,
    /// The memory of unfinished transfers, of deliveries that wait, and of the copies of unsettled ones.
    pub(super) partial_bytes: usize,
    pub(super) waiting_bytes: usize,
    pub(super) copied_bytes: usize,
    /// Whether the broker has yet to learn that a link can take no more.
    pub(super) is_withdrawing: bool,
    pub(super) scratch: Vec<u8>,
    pub(super) now: Millis,
}

/// What the connection does with an answer.
pub(super) enum Purpose {
    Authenticate,
    Open,
    /// These three are steps of the [`Attachment`].
    CreateNode,
    FindSubscription,
    Attach,
    Detach {
        channel: u16,
        handle: u32,
        is_closed: bool,
    },
    End(u16),
    Close,
    Send(Sent),
    Settle(Settlement),
    Declare(Sent, u64),
    Discharge {
        sent: Sent,
        transaction: u64,
        is_commit: bool,
        is_doomed: bool,
    },
    /// A transaction is rolled back, because its coordinator's link is gone.
    Abandon(u64),
}

impl Amqp {
    pub fn new(connection: ConnectionId, options: Options) -> Self {
        Self {
            options,
            adapter: Adapter::new(connection),
            stage: Stage::New,
            is_waiting: false,
            awaited_len: None,
            credentials: None,
            container: Text::default(),
            peer_frame_len_max: 0,
            heart_beat: None,
            channels: HashMap::default(),
            producers: HashMap::default(),
            consumers: HashMap::default(),
            handle_count: 0,
            attachment: None,
            transactions: HashMap::default(),
            enlisted_ranges: 0,
            partial_bytes: 0,
            waiting_bytes: 0,
            copied_bytes: 0,
            is_withdrawing: false,
            scratch: Vec::new(),
            now: 0,
        }
    }

    /// Asks the broker, and reads nothing until it has answered. So the replies keep the order of their requests.
    pub(super) fn wait_for(&mut self, command: impl Into<Command>, purpose: Purpose) {
        self.adapter.ask(command, purpose);
        self.is_waiting = true;
    }

    /// Reads on. The input is read again only with the next command.
    fn end_wait(&mut self) {
        self.is_waiting = false;
        self.adapter.tell(Operation::Barrier);
    }

    #[inline]
    fn take_frame(&mut self, input: &[u8], out: &mut Outbound) -> Result<usize, Fault> {
        self.awaited_len = None;
        let Some(header @ &[a, b, c, d, offset, kind, high, low]) = input.first_chunk() else { return Ok(0) };
        if matches!(self.stage, Stage::New | Stage::Authenticated) {
            return self.take_header(header, out).map(|()| header.len());
        }
        let (len, start, len_max) =
            (u32::from_be_bytes([a, b, c, d]) as usize, 4 * usize::from(offset), self.options.frame_len_max);
        if len > len_max {
            return Err(Fault::new(
                FRAMING_ERROR,
                format!("a frame of {len} bytes is over the limit of {len_max}"),
            ));
        }
        if !(FRAME_HEADER_LEN..=len).contains(&start)
            || kind != if self.stage == Stage::Sasl { SASL_FRAME } else { AMQP_FRAME }
        {
            return Err(Fault::new(FRAMING_ERROR, "a frame has the wrong size, offset or type"));
        }
        self.awaited_len = Some(len);
        match input.get(start..len) {
            None => Ok(0),
            Some([]) => Ok(len),
            Some(body) => self.perform(u16::from_be_bytes([high, low]), Reader(body), out).map(|()| len),
        }
    }

    #[inline]
    fn perform(&mut self, channel: u16, mut body: Reader<'_>, out: &mut Outbound) -> Result<(), Fault> {
        let (descriptor, fields) = (body.descriptor()?, body.list()?);
        match (self.stage, descriptor) {
            (Stage::Open, ATTACH..=END) => self.perform_on(channel, descriptor, fields, body.0, out),
            (Stage::Open, BEGIN) => self.begin(channel, fields, out),
            (Stage::Open, CLOSE) => {
                self.close();
                Ok(())
            }
            (Stage::Opening, OPEN) => self.open(fields),
            (Stage::Sasl, SASL_INIT | SASL_RESPONSE) => self.authenticate(descriptor, fields, out),
            _ => Err(Fault::new(
                ILLEGAL_STATE,
                format!("a frame with the descriptor {descriptor:#x} is out of place"),
            )),
        }
    }

    #[inline]
    fn answer(
        &mut self,
        purpose: Purpose,
        outcome: Result<(), Failure>,
        out: &mut Outbound,
    ) -> Result<(), Fault> {
        let outcome = outcome.map_err(Fault::from);
        if matches!(
            purpose,
            Purpose::Authenticate | Purpose::Open | Purpose::CreateNode | Purpose::FindSubscription
        ) || matches!(purpose, Purpose::Attach | Purpose::Detach { .. } | Purpose::End(_))
        {
            self.end_wait();
        }
        match purpose {
            Purpose::Close => {
                put_frame(&mut out.bytes, 0, CLOSE, &[]);
                self.adapter.tell(ShutdownInfo::default());
            }
            Purpose::Authenticate => outcome.map(|()| self.end_probe(out))?,
            Purpose::Open => outcome.map(|()| self.accept(out))?,
            Purpose::CreateNode | Purpose::FindSubscription if outcome.is_ok() => self.open_link(),
            Purpose::CreateNode | Purpose::FindSubscription | Purpose::Attach => {
                self.finish_attach(outcome, out)
            }
            Purpose::Detach { channel, handle, is_closed } => {
                self.write_detach(channel, handle, is_closed, outcome.err(), out)
            }
            Purpose::End(channel) => put_frame(&mut out.bytes, channel, END, &[]),
            Purpose::Send(sent) => self.answer_send(sent, outcome.map(|()| None), out),
            Purpose::Settle(settlement) => self.confirm_settlement(settlement, out),
            Purpose::Declare(sent, transaction) => self.answer_declare(sent, transaction, outcome, out),
            Purpose::Discharge { sent, transaction, is_commit, is_doomed } => {
                self.conclude(transaction, is_commit && outcome.is_ok(), out);
                let outcome = if is_doomed {
                    Err(Fault::new(ROLLED_BACK, "a send of the transaction was refused"))
                } else {
                    outcome
                };
                self.answer_send(sent, outcome.map(|()| None), out);
            }
            Purpose::Abandon(transaction) => self.conclude(transaction, false, out),
        }
        Ok(())
    }
}

impl Session for Amqp {
    fn name(&self) -> &'static str {
        "AMQP"
    }

    fn feed(&mut self, input: &[u8], now: Millis, out: &mut Outbound) -> Result<usize, Fatal> {
        self.now = now;
        match self.stage {
            Stage::Closing => Ok(input.len()),
            _ if self.is_waiting => Ok(0),
            _ => self.take_frame(input, out).map_err(|fault| self.refuse(fault, out)),
        }
    }

    fn stall(&self) -> Stall {
        if self.is_waiting { Stall::Answer } else { Stall::Frame(self.awaited_len) }
    }

    fn buffered(&self) -> usize {
        self.partial_bytes
    }

    fn poll_command(&mut self) -> Option<Command> {
        let command = self.adapter.poll_command();
        self.is_withdrawing &= self.adapter.has_commands();
        command
    }

    fn has_commands(&self) -> bool {
        self.adapter.has_commands()
    }

    fn send(&mut self, command: Command, out: &mut Outbound) -> Result<(), Fatal> {
        if let Some((purpose, outcome)) = self.adapter.take_answer(&command) {
            return self.answer(purpose, outcome, out).map_err(|fault| self.refuse(fault, out));
        }
        match command {
            Command::MessageDispatch(MessageDispatch { consumer_id: Some(consumer), .. }) => {
                self.end_drain(consumer.value(), out)
            }
            Command::ConsumerControl(ConsumerControl {
                close: true, consumer_id: Some(consumer), ..
            }) => {
                self.fail_link(
                    consumer.value(),
                    Fault::new(DETACH_FORCED, "the broker has closed this consumer"),
                    out,
                );
            }
            Command::Internal(internal) => {
                if let Operation::Link(LinkOperation::Found(subscription)) = internal.operation {
                    self.note_found(*subscription);
                }
            }
            // A settled transfer has no frame for its refusal. The log and a trace show it.
            _ => {}
        }
        Ok(())
    }

    fn deliver(&mut self, delivery: Delivery<'_>, out: &mut Outbound) {
        self.now = delivery.departure;
        self.take_delivery(delivery, out);
    }

    fn is_backed_up(&self) -> bool {
        self.is_withdrawing || self.waiting_bytes > WAITING_BYTES_MAX
    }

    fn heart_beats(&self) -> HeartBeats {
        HeartBeats {
            write_every: self.heart_beat.filter(|_| self.stage >= Stage::Open),
            silence_max: self.options.idle_timeout.filter(|_| self.stage >= Stage::Authenticated),
        }
    }

    fn write_heart_beat(&self, out: &mut Outbound) {
        out.put(&[0, 0, 0, FRAME_HEADER_LEN as u8, 2, AMQP_FRAME, 0, 0]);
    }

    fn dismiss(&mut self, why: Dismissal, reason: &str, out: &mut Outbound) {
        let condition = match why {
            Dismissal::Fault => FRAMING_ERROR,
            Dismissal::Silence => LIMIT_EXCEEDED,
            Dismissal::Broker | Dismissal::Shutdown => CONNECTION_FORCED,
        };
        if self.stage == Stage::Open {
            self.refuse(Fault::new(condition, reason), out);
        }
    }
}
