//! Takes a client's transfers, settles them, and grants credit as the broker takes them.

use super::channel::LinkFlow;
use super::codes::*;
use super::connection::{Amqp, Purpose};
use super::decode::{Items, MISSING, Value};
use super::encode::{self, put_frame};
use super::fault::*;
use super::incoming::{Sections, to_message};
use super::outcome::Outcome;
use super::terminus::destination_at;
use super::transactions::transaction_number;
use crate::command::{Command, Destination, FlushCommand, MessageId, Outbound, ProducerId};

pub struct Producer {
    pub id: ProducerId,
    pub channel: u16,
    pub handle: u32,
    pub target: Target,
    /// The temporary destination that ends with the link.
    pub node: Option<Destination>,
    pub partial: Option<Box<Partial>>,
    first_delivery_count: u32,
    /// How many deliveries have begun, and how many may.
    received: u64,
    granted: u64,
}

pub enum Target {
    Node(Destination),
    /// Each message names its own destination.
    Relay,
    Coordinator,
}

pub struct Partial {
    sent: Sent,
    pub payload: Vec<u8>,
}

/// A delivery from the client.
#[derive(Clone, Copy)]
pub struct Sent {
    pub link: i64,
    /// The channel, and its session's serial number.
    session: (u16, i64),
    id: u32,
    /// Its place among the link's deliveries, from 1 on.
    number: u64,
    is_settled: bool,
    transaction: Option<u64>,
}

impl Producer {
    pub fn new(
        id: ProducerId,
        (channel, handle): (u16, u32),
        target: Target,
        first_delivery_count: u32,
        node: Option<Destination>,
    ) -> Self {
        Self {
            id,
            channel,
            handle,
            target,
            node,
            partial: None,
            first_delivery_count,
            received: 0,
            granted: 0,
        }
    }
}

impl Amqp {
    /// The handle has been read from `fields`.
    #[inline]
    pub(super) fn transfer(
        &mut self,
        session: (u16, i64),
        link: i64,
        mut fields: Items<'_>,
        payload: &[u8],
        out: &mut Outbound,
    ) -> Result<(), Fault> {
        let (id, format, is_settled, has_more) =
            (fields.uint()?, fields.skip(1)?.uint()?, fields.flag()?, fields.flag()?);
        let transaction = match fields.skip(1)?.composite()? {
            Some((TRANSACTIONAL_STATE, mut state)) => {
                Some(transaction_number(state.binary()?.ok_or(MISSING)?))
            }
            _ => None,
        };
        let is_aborted = fields.skip(1)?.flag()?;
        let Some(producer) = self.producers.get_mut(&link) else {
            self.doom(transaction);
            self.fail_link(
                link,
                Fault::new(ILLEGAL_STATE, "the receiver of a link has sent a transfer"),
                out,
            );
            return Ok(());
        };
        let (mut sent, mut earlier) = match producer.partial.take() {
            Some(partial) => (partial.sent, partial.payload),
            None => {
                producer.received += 1;
                (
                    Sent {
                        link,
                        session,
                        id: id.ok_or(MISSING)?,
                        number: producer.received,
                        is_settled,
                        transaction,
                    },
                    Vec::new(),
                )
            }
        };
        (sent.is_settled, sent.transaction) =
            (sent.is_settled || is_settled, sent.transaction.or(transaction));
        let (len, len_max) = (self.partial_bytes + payload.len(), self.options.message_len_max);
        self.partial_bytes -= earlier.len();
        let fault = if producer.received > producer.granted {
            Some(Fault::new(TRANSFER_LIMIT_EXCEEDED, "a transfer has no credit"))
        } else if len > len_max {
            Some(Fault::new(
                MESSAGE_SIZE_EXCEEDED,
                format!("a message, with the unfinished ones of its connection, may have {len_max} bytes"),
            ))
        } else {
            format
                .filter(|format| *format != 0)
                .map(|_| Fault::new(NOT_IMPLEMENTED, "only the standard message format is known"))
        };
        if let Some(fault) = fault {
            self.doom(sent.transaction);
            self.fail_link(link, fault, out);
        } else if is_aborted {
            self.replenish(link, sent.number, out);
        } else if has_more {
            earlier.extend_from_slice(payload);
            self.partial_bytes += earlier.len();
            producer.partial = Some(Box::new(Partial { sent, payload: earlier }));
        } else {
            if !earlier.is_empty() {
                earlier.extend_from_slice(payload);
            }
            if let Err(fault) = self.take_message(sent, if earlier.is_empty() { payload } else { &earlier }) {
                self.answer_send(sent, Err(fault), out);
            }
        }
        Ok(())
    }

    #[inline]
    fn take_message(&mut self, sent: Sent, payload: &[u8]) -> Result<(), Fault> {
        let (sections, Some(producer)) = (Sections::parse(payload)?, self.producers.get(&sent.link)) else {
            return Ok(());
        };
        let (to, is_relayed) = match &producer.target {
            Target::Node(destination) => (destination.clone(), false),
            Target::Relay => {
                let nowhere = || {
                    Fault::new(
                        "amqp:precondition-failed",
                        "a message on a link without an address needs `to`",
                    )
                };
                (destination_at(sections.to()?.ok_or_else(nowhere)?), true)
            }
            Target::Coordinator => return self.coordinate(sent, &sections),
        };
        let id = MessageId::new(&producer.id, sent.number as i64);
        let mut message = to_message(&sections, id, self.options.is_native, self.now, &mut self.scratch)?;
        (message.producer_id, message.destination) = (Some(producer.id.clone()), Some(to));
        message.transaction_id = sent.transaction.map(|number| self.transaction_id(number)).transpose()?;
        // Credit follows the broker's answers, so some of the settled sends ask for one too.
        let is_probe = sent.number.is_multiple_of(self.options.producer_credit.div_ceil(4).into());
        if !sent.is_settled || (sent.transaction.is_none() && (is_probe || is_relayed)) {
            self.adapter.ask(Command::Message(message), Purpose::Send(sent));
        } else {
            // The broker rolls a transaction back for a refused send only if that send wants no answer.
            self.adapter.tell(Command::Message(message));
            is_probe.then(|| self.adapter.ask(FlushCommand::default(), Purpose::Send(sent)));
        }
        Ok(())
    }

    /// The outcome may have a state that stands in for `accepted`. A settled send can only be refused with its link.
    #[inline]
    pub(super) fn answer_send(
        &mut self,
        sent: Sent,
        outcome: Result<Option<Vec<u8>>, Fault>,
        out: &mut Outbound,
    ) {
        let state = match outcome {
            Err(fault) if sent.is_settled => {
                self.doom(sent.transaction);
                return self.fail_link(sent.link, fault, out);
            }
            Err(fault) => Some(encode::composite(REJECTED, &[Value::Encoded(&fault.encode())])),
            Ok(None) if !sent.is_settled => sent.transaction.map(|number| {
                encode::composite(
                    TRANSACTIONAL_STATE,
                    &[Value::Binary(&number.to_be_bytes()), Outcome::Accepted.encoded()],
                )
            }),
            Ok(state) => state,
        };
        let (channel, serial) = sent.session;
        if !sent.is_settled && self.channels.get(&channel).is_some_and(|state| state.serial == serial) {
            let state = state.as_deref().map_or(Outcome::Accepted.encoded(), Value::Encoded);
            let fields =
                [Value::Bool(true), Value::Uint(sent.id), Value::Uint(sent.id), Value::Bool(true), state];
            put_frame(&mut out.bytes, channel, DISPOSITION, &fields);
        }
        let left =
            self.producers.get(&sent.link).map(|producer| producer.granted.saturating_sub(sent.number));
        if left.is_some_and(|left| left <= (self.options.producer_credit / 2).into()) {
            self.replenish(sent.link, sent.number, out);
        }
    }

    /// Grants the full credit beyond the deliveries that the broker has taken.
    pub(super) fn replenish(&mut self, link: i64, taken: u64, out: &mut Outbound) {
        if let Some(producer) = self.producers.get_mut(&link) {
            producer.granted = producer.granted.max(taken + u64::from(self.options.producer_credit));
            self.write_producer_flow(link, out);
        }
    }

    pub(super) fn write_producer_flow(&self, link: i64, out: &mut Outbound) {
        let Some(Producer { channel, handle, first_delivery_count, received, granted, .. }) =
            self.producers.get(&link)
        else {
            return;
        };
        let delivery_count = first_delivery_count.wrapping_add(*received as u32);
        let flow = LinkFlow {
            handle: *handle,
            delivery_count,
            credit: (granted - received) as u32,
            is_draining: false,
        };
        if let Some(state) = self.channels.get(channel) {
            state.write_flow(*channel, Some(flow), out);
        }
    }
}
