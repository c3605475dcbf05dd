//! AMQP's sessions: their beginning and end, their windows, and the frames that concern their links.

use std::collections::{BTreeMap, BTreeSet};

use super::codes::*;
use super::connection::{Amqp, Purpose};
use super::decode::{Items, MISSING, Value};
use super::deliver::Unfinished;
use super::encode::put_frame;
use super::fault::*;
use super::unsettled::Unsettled;
use crate::command::Outbound;
use crate::command::internal::Operation;

pub const CHANNEL_MAX: u16 = 9999;
pub const HANDLE_MAX: u32 = u16::MAX as u32;
/// Link credit and the limit on a message hold a client back, so the broker's windows never do.
const WINDOW: Value<'_> = Value::Uint(i32::MAX as u32);

/// The broker answers on the channel, and with the handles, that the client has chosen.
#[derive(Default)]
pub struct Channel {
    /// Tells this session from an earlier one on the same channel.
    pub serial: i64,
    /// Whether the broker has ended the session, and waits for the client's `end`.
    is_ending: bool,
    pub links: BTreeMap<u32, i64>,
    /// These three count frames.
    next_incoming: u32,
    pub next_outgoing: u32,
    pub window: u32,
    /// A delivery's id is the lower half of this count.
    pub next_delivery: u64,
    pub unsettled: Unsettled,
    pub unfinished: Option<Unfinished>,
    /// The consumers that wait for the window.
    pub blocked: BTreeSet<i64>,
}

/// What a `flow` says of a link.
pub struct LinkFlow {
    pub handle: u32,
    pub delivery_count: u32,
    pub credit: u32,
    pub is_draining: bool,
}

impl Channel {
    pub fn write_flow(&self, channel: u16, link: Option<LinkFlow>, out: &mut Outbound) {
        let mut fields = [Value::Null; 9];
        fields[..4].copy_from_slice(&[
            Value::Uint(self.next_incoming),
            WINDOW,
            Value::Uint(self.next_outgoing),
            WINDOW,
        ]);
        if let Some(LinkFlow { handle, delivery_count, credit, is_draining }) = link {
            fields[4..7].copy_from_slice(&[handle, delivery_count, credit].map(Value::Uint));
            fields[8] = Value::Bool(is_draining);
        }
        put_frame(&mut out.bytes, channel, FLOW, &fields);
    }
}

/// Returns what is left of an allowance that the peer has granted when it had seen only `seen` of `sent`.
pub fn left_of(allowance: u32, seen: u32, sent: u32) -> u32 {
    allowance.saturating_sub(sent.wrapping_sub(seen))
}

impl Amqp {
    pub(super) fn begin(
        &mut self,
        channel: u16,
        mut fields: Items<'_>,
        out: &mut Outbound,
    ) -> Result<(), Fault> {
        if channel > CHANNEL_MAX {
            return Err(Fault::new(FRAMING_ERROR, format!("the highest channel is {CHANNEL_MAX}")));
        }
        if fields.uint()?.is_some() || self.channels.contains_key(&channel) {
            return Err(Fault::new(
                ILLEGAL_STATE,
                format!("the channel {channel} is in use, or its begin answers none"),
            ));
        }
        let (next_incoming, window) = (fields.uint()?.ok_or(MISSING)?, fields.uint()?.ok_or(MISSING)?);
        let serial = self.adapter.new_consumer().value();
        self.channels.insert(channel, Channel { serial, next_incoming, window, ..Channel::default() });
        put_frame(
            &mut out.bytes,
            channel,
            BEGIN,
            &[Value::Ushort(channel), Value::Uint(0), WINDOW, WINDOW, Value::Uint(HANDLE_MAX)],
        );
        Ok(())
    }

    #[inline]
    pub(super) fn perform_on(
        &mut self,
        channel: u16,
        descriptor: u64,
        mut fields: Items<'_>,
        payload: &[u8],
        out: &mut Outbound,
    ) -> Result<(), Fault> {
        let Some(state) = self.channels.get_mut(&channel) else {
            return Err(Fault::new(ILLEGAL_STATE, format!("the channel {channel} has no session")));
        };
        match descriptor {
            END => self.end(channel),
            _ if state.is_ending => {}
            TRANSFER => {
                state.next_incoming = state.next_incoming.wrapping_add(1);
                let handle = fields.uint()?.ok_or(MISSING)?;
                let session = (channel, state.serial);
                match state.links.get(&handle).copied() {
                    Some(link) => self.transfer(session, link, fields, payload, out)?,
                    None => self.end_for_handle(channel, handle, out),
                }
            }
            DISPOSITION => self.take_disposition(channel, fields, out)?,
            FLOW => self.take_flow(channel, fields, out)?,
            ATTACH => self.attach(channel, fields, out)?,
            _ => {
                let handle = fields.uint()?.ok_or(MISSING)?;
                match state.links.remove(&handle) {
                    Some(link) => self.detach(link, channel, handle, fields.flag()?),
                    None => self.end_for_handle(channel, handle, out),
                }
            }
        }
        Ok(())
    }

    fn take_flow(&mut self, channel: u16, mut fields: Items<'_>, out: &mut Outbound) -> Result<(), Fault> {
        let Some(state) = self.channels.get_mut(&channel) else { return Ok(()) };
        let (seen, window) = (fields.uint()?.unwrap_or(0), fields.uint()?.ok_or(MISSING)?);
        state.window = left_of(window, seen, state.next_outgoing);
        let (handle, delivery_count, credit) =
            (fields.skip(2)?.uint()?, fields.uint()?.unwrap_or(0), fields.uint()?);
        let (is_draining, wants_echo) = (fields.skip(1)?.flag()?, fields.flag()?);
        let mut properties = fields.map()?.unwrap_or_default();
        let link = handle.map(|handle| (handle, state.links.get(&handle).copied()));
        self.use_window(channel, out);
        match link {
            None => self
                .channels
                .get(&channel)
                .filter(|_| wants_echo)
                .into_iter()
                .for_each(|it| it.write_flow(channel, None, out)),
            Some((handle, None)) => self.end_for_handle(channel, handle, out),
            Some((handle, Some(link))) => {
                while let Some((key, value)) = properties.entry()? {
                    if key == Value::Symbol(b"txn-id") && value != Value::Null {
                        self.fail_link(
                            link,
                            Fault::new(NOT_IMPLEMENTED, "messages cannot be acquired in a transaction"),
                            out,
                        );
                    }
                }
                credit.into_iter().for_each(|credit| {
                    self.set_credit(link, LinkFlow { handle, delivery_count, credit, is_draining }, out)
                });
                if wants_echo {
                    self.write_consumer_flow(link, out);
                    self.write_producer_flow(link, out);
                }
            }
        }
        Ok(())
    }

    fn end(&mut self, channel: u16) {
        self.release_channel(channel);
        if self.channels.remove(&channel).is_some_and(|state| !state.is_ending) {
            self.wait_for(Operation::Barrier, Purpose::End(channel));
        }
    }

    #[cold]
    fn end_for_handle(&mut self, channel: u16, handle: u32, out: &mut Outbound) {
        self.release_channel(channel);
        self.channels.insert(channel, Channel { is_ending: true, ..Channel::default() });
        let fault = Fault::new(UNATTACHED_HANDLE, format!("no link has the handle {handle}"));
        put_frame(&mut out.bytes, channel, END, &[Value::Encoded(&fault.encode())]);
    }

    /// Gives up all that a session holds.
    pub(super) fn release_channel(&mut self, channel: u16) {
        let Some(state) = self.channels.get_mut(&channel) else { return };
        let (links, unsettled) = (std::mem::take(&mut state.links), std::mem::take(&mut state.unsettled));
        self.copied_bytes -= unsettled.copied_bytes();
        self.handle_count -= links.len();
        links.into_values().for_each(|link| _ = self.release_link(link));
    }
}
