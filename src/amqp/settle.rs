//! Applies the outcomes that a client gives its deliveries.

use super::codes::*;
use super::connection::{Amqp, Purpose};
use super::decode::{Items, MISSING, Malformed, Value};
use super::encode::put_frame;
use super::outcome::Outcome;
use super::transactions::transaction_number;
use super::unsettled::{Enlisted, Run};
use crate::command::internal::{Fate, LinkOperation, Operation};
use crate::command::{Outbound, Text, TransactionId};

/// The broker's `disposition` for deliveries that the client has given an outcome, but has not settled.
pub struct Settlement {
    pub channel: u16,
    pub serial: i64,
    pub ids: [u32; 2],
    pub outcome: Outcome,
}

impl Amqp {
    pub(super) fn take_disposition(
        &mut self,
        channel: u16,
        mut fields: Items<'_>,
        out: &mut Outbound,
    ) -> Result<(), Malformed> {
        // The broker has settled what the client has sent, so a sender's disposition changes nothing.
        let (true, Some(state)) = (fields.boolean()?.ok_or(MISSING)?, self.channels.get_mut(&channel)) else {
            return Ok(());
        };
        let first = fields.uint()?.ok_or(MISSING)?;
        let (last, is_settled) = (fields.uint()?.unwrap_or(first), fields.flag()?);
        let (transaction, outcome) = match fields.composite()? {
            Some((TRANSACTIONAL_STATE, mut state)) => {
                (Some(transaction_number(state.binary()?.ok_or(MISSING)?)), state.composite()?)
            }
            outcome => (None, outcome),
        };
        let (outcome, cause) = outcome.map(Outcome::parse).transpose()?.flatten().unzip();
        let (transaction, cause) = (transaction.zip(outcome), cause.flatten());
        if outcome.is_none() && !is_settled {
            return Ok(());
        }
        let (serial, age) = (state.serial, u64::from((state.next_delivery as u32).wrapping_sub(first)));
        let end = state.next_delivery + u64::from(last.wrapping_sub(first)) + 1;
        for (at, mut run) in
            state.unsettled.take(state.next_delivery.saturating_sub(age)..end.saturating_sub(age))
        {
            match (&mut run.enlisted, transaction) {
                (Some(enlisted), _) => enlisted.is_settled |= is_settled,
                (None, Some((transaction, outcome))) => {
                    run.enlisted = Some(Enlisted { outcome, is_settled });
                    if let Err(fault) = self.enlist(transaction, (channel, serial), at, &run) {
                        self.fail_link(run.link, fault, out);
                    }
                }
                (None, None) => {
                    self.apply(run, outcome, cause.clone(), out);
                    continue;
                }
            }
            self.keep(channel, at, run);
        }
        if let (Some(outcome), None, false) = (outcome, transaction, is_settled) {
            self.adapter.ask(
                Operation::Barrier,
                Purpose::Settle(Settlement { channel, serial, ids: [first, last], outcome }),
            );
        }
        Ok(())
    }

    /// Puts a run back among the unsettled ones, unless its link is gone.
    pub(super) fn keep(&mut self, channel: u16, at: u64, run: Run) {
        match self.channels.get_mut(&channel).filter(|_| self.consumers.contains_key(&run.link)) {
            Some(state) => state.unsettled.put(at, run),
            None => self.copied_bytes -= run.copied_bytes(),
        }
    }

    /// Without an outcome, the source's default holds, or else `accepted`.
    pub(super) fn apply(
        &mut self,
        run: Run,
        outcome: Option<Outcome>,
        cause: Option<Text>,
        out: &mut Outbound,
    ) {
        self.copied_bytes -= run.copied_bytes();
        let Some(consumer) = self.consumers.get(&run.link) else { return };
        let outcome = outcome.or(consumer.default_outcome).unwrap_or(Outcome::Accepted);
        match run.copy {
            None => self.adapter.tell(outcome.settlement(&consumer.id, run.numbers, cause)),
            Some(mut copy) if outcome.is_return() => {
                copy.redelivery_counter =
                    copy.redelivery_counter.saturating_add((outcome == Outcome::Failed).into());
                self.queue(run.link, copy, run.numbers.start, out);
            }
            Some(_) => {}
        }
    }

    pub(super) fn consume_in(&mut self, transaction: TransactionId, run: &Run) {
        if let Some(consumer) = self.consumers.get(&run.link).filter(|consumer| consumer.is_tracked) {
            let (consumer, numbers) = (consumer.id.clone(), run.numbers.clone());
            self.adapter.tell(LinkOperation::Settle {
                consumer,
                numbers,
                fate: Fate::Consumed(Some(transaction)),
            });
        }
    }

    pub(super) fn confirm_settlement(
        &self,
        Settlement { channel, serial, ids, outcome }: Settlement,
        out: &mut Outbound,
    ) {
        if self.channels.get(&channel).is_some_and(|state| state.serial == serial) {
            let fields = [
                Value::Bool(false),
                Value::Uint(ids[0]),
                Value::Uint(ids[1]),
                Value::Bool(true),
                outcome.encoded(),
            ];
            put_frame(&mut out.bytes, channel, DISPOSITION, &fields);
        }
    }
}
