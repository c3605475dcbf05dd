//! Sends a client its messages, as far as a link's credit and its session's window allow.
//!
//! The broker is told each link's credit, so a delivery waits here only for the window, or if the credit has shrunk.

use std::collections::VecDeque;

use bytes::Bytes;

use super::channel::{Channel, LinkFlow, left_of};
use super::codes::TRANSFER;
use super::connection::Amqp;
use super::decode::Value;
use super::encode::{AMQP_FRAME, put_frame_head};
use super::fault::{Fault, MESSAGE_SIZE_EXCEEDED};
use super::outcome::Outcome;
use super::outgoing::encode_message;
use super::unsettled::Run;
use crate::command::internal::LinkOperation;
use crate::command::{ConsumerId, Delivery, Destination, Message, Outbound, Text};

/// No transfer has more than this before its payload.
const TRANSFER_HEAD_LEN: usize = 64;
/// The broker keeps nothing for a non-durable subscriber, so the connection keeps this much to send again.
const COPIED_BYTES_MAX: usize = 8 << 20;
const SCRATCH_CAPACITY_MAX: usize = 4096;

pub struct Consumer {
    pub id: ConsumerId,
    pub channel: u16,
    pub handle: u32,
    pub is_presettled: bool,
    pub is_browser: bool,
    /// Whether the broker keeps each delivery until it is settled.
    pub is_tracked: bool,
    /// The client id and the name of the subscription that closing the link deletes.
    pub durable: Option<(Text, Text)>,
    /// The temporary destination that ends with the link.
    pub node: Option<Destination>,
    pub default_outcome: Option<Outcome>,
    pub message_len_max: u64,
    pub has_had_unsettled: bool,
    pub delivery_count: u32,
    pub credit: u32,
    pub is_draining: bool,
    /// How many deliveries have come from the broker, which numbers them in the same way.
    pub received: u64,
    /// Each message has its number.
    pub waiting: VecDeque<(Box<Message>, u64)>,
}

/// The rest of a message that takes several frames.
pub struct Unfinished {
    pub link: i64,
    handle: u32,
    id: u32,
    is_settled: bool,
    pieces: [Bytes; 3],
    /// The broker's number of a settled delivery, which is consumed with its last frame.
    pub presettled: Option<u64>,
    pub charge: usize,
}

impl Consumer {
    pub fn new(id: ConsumerId) -> Self {
        Self {
            id,
            channel: 0,
            handle: 0,
            is_presettled: false,
            is_browser: false,
            is_tracked: false,
            durable: None,
            node: None,
            default_outcome: None,
            message_len_max: u64::MAX,
            has_had_unsettled: false,
            delivery_count: 0,
            credit: 0,
            is_draining: false,
            received: 0,
            waiting: VecDeque::new(),
        }
    }
}

impl Channel {
    #[inline]
    fn can_send(&self) -> bool {
        self.window > 0 && self.unfinished.is_none()
    }

    /// The delivery's id is its tag too.
    #[inline]
    fn write_transfer(
        &mut self,
        (channel, handle): (u16, u32),
        id: u32,
        [is_settled, has_more]: [bool; 2],
        len: usize,
        out: &mut Outbound,
    ) {
        let tag = id.to_be_bytes();
        let fields = [
            Value::Uint(handle),
            Value::Uint(id),
            Value::Binary(&tag),
            Value::Uint(0),
            Value::Bool(is_settled),
            Value::Bool(has_more),
        ];
        put_frame_head(&mut out.bytes, (AMQP_FRAME, channel), TRANSFER, &fields, len);
        (self.next_outgoing, self.window) = (self.next_outgoing.wrapping_add(1), self.window - 1);
    }
}

impl Amqp {
    #[inline]
    pub(super) fn take_delivery(&mut self, delivery: Delivery<'_>, out: &mut Outbound) {
        let link = delivery.consumer.value();
        let Some(consumer) = self.consumers.get_mut(&link) else { return };
        consumer.received += 1;
        let number = consumer.received;
        if !(consumer.waiting.is_empty()
            && self.try_to_send(link, delivery.message, delivery.redeliveries, number, out))
        {
            self.is_withdrawing = true;
            self.queue(link, Box::new(delivery.to_message()), number, out);
        }
    }

    pub(super) fn queue(&mut self, link: i64, message: Box<Message>, number: u64, out: &mut Outbound) {
        if let Some(consumer) = self.consumers.get_mut(&link) {
            self.waiting_bytes += message.footprint();
            consumer.waiting.push_back((message, number));
            self.send_waiting(link, out);
        }
    }

    /// Returns false if the message has to wait.
    #[inline]
    fn try_to_send(
        &mut self,
        link: i64,
        message: &Message,
        redeliveries: i32,
        number: u64,
        out: &mut Outbound,
    ) -> bool {
        let Some(consumer) = self.consumers.get_mut(&link).filter(|consumer| consumer.credit > 0) else {
            return false;
        };
        let Some(state) = self.channels.get_mut(&consumer.channel).filter(|state| state.can_send()) else {
            return false;
        };
        self.scratch.clear();
        let (body, tail) =
            encode_message(message, redeliveries, self.now, self.options.message_len_max, &mut self.scratch);
        let len = self.scratch.len() + body.len() + tail.len();
        if len as u64 > consumer.message_len_max {
            self.adapter.tell(Outcome::Released.settlement(&consumer.id, number..number + 1, None));
            self.fail_link(
                link,
                Fault::new(
                    MESSAGE_SIZE_EXCEEDED,
                    format!("a message of {len} bytes is too large for this link"),
                ),
                out,
            );
            return true;
        }
        let (id, is_settled, channel) =
            (state.next_delivery as u32, consumer.is_presettled, consumer.channel);
        let is_whole = TRANSFER_HEAD_LEN + len <= self.peer_frame_len_max;
        match (consumer.is_tracked, is_settled) {
            (true, true) if is_whole => {
                self.adapter.tell(Outcome::Accepted.settlement(&consumer.id, number..number + 1, None))
            }
            (true, false) => state.unsettled.push(state.next_delivery, Run::of(link, number, None)),
            (false, false) if !consumer.is_browser && self.copied_bytes < COPIED_BYTES_MAX => {
                let copy = Box::new(Message { redelivery_counter: redeliveries, ..message.clone() });
                self.copied_bytes += copy.footprint();
                state.unsettled.push(state.next_delivery, Run::of(link, number, Some(copy)));
            }
            _ => {}
        }
        state.next_delivery += 1;
        consumer.has_had_unsettled |= !is_settled;
        (consumer.credit, consumer.delivery_count) =
            (consumer.credit - 1, consumer.delivery_count.wrapping_add(1));
        let is_drained = consumer.is_draining && consumer.credit == 0;
        if is_whole {
            state.write_transfer((channel, consumer.handle), id, [is_settled, false], len, out);
            out.put(&self.scratch);
            out.put_body(&body);
            out.put(&tail);
        } else {
            let pieces =
                [std::mem::take(&mut self.scratch).into(), body.into_owned(), tail.into_owned().into()];
            state.unfinished = Some(Unfinished {
                link,
                handle: consumer.handle,
                id,
                is_settled,
                pieces,
                presettled: (consumer.is_tracked && is_settled).then_some(number),
                charge: len,
            });
            state.blocked.insert(link);
            self.waiting_bytes += len;
            self.continue_transfer(channel, out);
        }
        if self.scratch.capacity() > SCRATCH_CAPACITY_MAX {
            self.scratch = Vec::new();
        }
        if is_drained {
            self.end_drain(link, out);
        }
        true
    }

    fn continue_transfer(&mut self, channel: u16, out: &mut Outbound) {
        let Some(state) = self.channels.get_mut(&channel) else { return };
        let Some(mut rest) = state.unfinished.take() else { return };
        let mut left: usize = rest.pieces.iter().map(Bytes::len).sum();
        while left > 0 && state.window > 0 {
            let mut len = left.min(self.peer_frame_len_max - TRANSFER_HEAD_LEN);
            left -= len;
            state.write_transfer((channel, rest.handle), rest.id, [rest.is_settled, left > 0], len, out);
            for piece in &mut rest.pieces {
                let part = piece.split_to(len.min(piece.len()));
                len -= part.len();
                out.put_body(&part);
            }
        }
        if left > 0 {
            return state.unfinished = Some(rest);
        }
        self.waiting_bytes -= rest.charge;
        if let Some((number, consumer)) = rest.presettled.zip(self.consumers.get(&rest.link)) {
            self.adapter.tell(Outcome::Accepted.settlement(&consumer.id, number..number + 1, None));
        }
    }

    /// Lets the links that have waited for the window take turns.
    pub(super) fn use_window(&mut self, channel: u16, out: &mut Outbound) {
        self.continue_transfer(channel, out);
        let Some(state) = self.channels.get_mut(&channel).filter(|state| state.unfinished.is_none()) else {
            return;
        };
        std::mem::take(&mut state.blocked).into_iter().for_each(|link| self.send_waiting(link, out));
    }

    pub(super) fn set_credit(&mut self, link: i64, flow: LinkFlow, out: &mut Outbound) {
        if let Some(consumer) = self.consumers.get_mut(&link) {
            (consumer.credit, consumer.is_draining) =
                (left_of(flow.credit, flow.delivery_count, consumer.delivery_count), flow.is_draining);
            self.send_waiting(link, out);
        }
    }

    /// Sends what waits, and tells the broker how much more the link takes.
    fn send_waiting(&mut self, link: i64, out: &mut Outbound) {
        while let Some((message, number)) =
            self.consumers.get_mut(&link).and_then(|it| it.waiting.pop_front())
        {
            if !self.try_to_send(link, &message, message.redelivery_counter, number, out) {
                self.consumers
                    .entry(link)
                    .and_modify(|consumer| consumer.waiting.push_front((message, number)));
                break;
            }
            self.waiting_bytes -= message.footprint();
        }
        let Some(consumer) = self.consumers.get_mut(&link) else { return };
        // A link without credit must not keep messages from other consumers.
        if consumer.credit == 0 && consumer.is_tracked {
            for (message, number) in std::mem::take(&mut consumer.waiting) {
                self.waiting_bytes -= message.footprint();
                self.adapter.tell(Outcome::Released.settlement(&consumer.id, number..number + 1, None));
            }
        }
        let room = if consumer.waiting.is_empty() { consumer.credit } else { 0 };
        let (limit, drains) = (consumer.received + u64::from(room), consumer.is_draining && room > 0);
        self.adapter.tell(LinkOperation::Credit { consumer: consumer.id.clone(), limit, drains });
        if consumer.credit == 0 {
            self.end_drain(link, out);
        } else if room == 0 {
            self.channels.entry(consumer.channel).and_modify(|state| _ = state.blocked.insert(link));
        }
    }

    /// Uses up the credit of a link that drains, since there is nothing more to send. A drain that ends too early here
    /// is asked for again when the window opens.
    pub(super) fn end_drain(&mut self, link: i64, out: &mut Outbound) {
        let Some(consumer) = self.consumers.get_mut(&link).filter(|consumer| consumer.is_draining) else {
            return;
        };
        let unfinished = self.channels.get(&consumer.channel).and_then(|state| state.unfinished.as_ref());
        if unfinished.is_some_and(|it| it.link == link)
            || (consumer.credit > 0 && !consumer.waiting.is_empty())
        {
            return;
        }
        consumer.delivery_count = consumer.delivery_count.wrapping_add(std::mem::take(&mut consumer.credit));
        self.write_consumer_flow(link, out);
        self.consumers.entry(link).and_modify(|consumer| consumer.is_draining = false);
    }

    pub(super) fn write_consumer_flow(&self, link: i64, out: &mut Outbound) {
        let Some(&Consumer { channel, handle, delivery_count, credit, is_draining, .. }) =
            self.consumers.get(&link)
        else {
            return;
        };
        if let Some(state) = self.channels.get(&channel) {
            state.write_flow(channel, Some(LinkFlow { handle, delivery_count, credit, is_draining }), out);
        }
    }
}
