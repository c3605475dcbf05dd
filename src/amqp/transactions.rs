//! Local transactions, which a client declares and discharges on a link to the coordinator.

use std::ops::Range;

use super::codes::*;
use super::connection::{Amqp, Purpose};
use super::decode::{MISSING, Value, composite};
use super::encode;
use super::fault::*;
use super::incoming::Sections;
use super::outcome::Outcome;
use super::receive::Sent;
use super::settle::Settlement;
use super::unsettled::{Enlisted, Run};
use crate::command::{Outbound, TransactionId, TransactionInfo};

/// A range outlives its link, so the limits on unsettled deliveries do not bound these.
const ENLISTED_RANGES_MAX: usize = 1_000_000;

pub struct Transaction {
    id: TransactionId,
    coordinator: i64,
    /// Whether the broker has been told to end it.
    is_ending: bool,
    /// Whether one of its sends is lost, without the client having been told which.
    is_doomed: bool,
    /// The deliveries that it has given an outcome, each with its channel and that session's serial number.
    enlisted: Vec<((u16, i64), Range<u64>)>,
}

/// No transaction has the number 0, which stands for any id that the broker cannot have made.
pub fn transaction_number(id: &[u8]) -> u64 {
    id.try_into().map_or(0, u64::from_be_bytes)
}

impl Amqp {
    pub(super) fn transaction_id(&mut self, number: u64) -> Result<TransactionId, Fault> {
        self.active(number).map(|transaction| transaction.id.clone())
    }

    pub(super) fn doom(&mut self, number: Option<u64>) {
        if let Some(transaction) = number.and_then(|number| self.transactions.get_mut(&number)) {
            transaction.is_doomed = true;
        }
    }

    fn active(&mut self, number: u64) -> Result<&mut Transaction, Fault> {
        let transaction = self.transactions.get_mut(&number).filter(|transaction| !transaction.is_ending);
        transaction.ok_or_else(|| Fault::new(UNKNOWN_TRANSACTION, "no such transaction is open"))
    }

    pub(super) fn coordinate(&mut self, sent: Sent, sections: &Sections<'_>) -> Result<(), Fault> {
        match composite(sections.value())? {
            Some((DECLARE, fields)) if { fields }.value()? != Value::Null => {
                return Err(Fault::new(NOT_IMPLEMENTED, "transactions over AMQP are local"));
            }
            Some((DECLARE, _)) => {
                let (id, number) = (self.adapter.new_transaction(), self.adapter.last_transaction() as u64);
                self.adapter.ask(
                    self.adapter.transaction_step(&id, TransactionInfo::BEGIN),
                    Purpose::Declare(sent, number),
                );
                self.transactions.insert(
                    number,
                    Transaction {
                        id,
                        coordinator: sent.link,
                        is_ending: false,
                        is_doomed: false,
                        enlisted: Vec::new(),
                    },
                );
            }
            Some((DISCHARGE, mut fields)) => {
                let (transaction, is_commit) =
                    (transaction_number(fields.binary()?.ok_or(MISSING)?), !fields.flag()?);
                let is_doomed = is_commit && self.active(transaction)?.is_doomed;
                let is_commit = is_commit && !is_doomed;
                self.end_transaction(
                    transaction,
                    is_commit,
                    Purpose::Discharge { sent, transaction, is_commit, is_doomed },
                )?;
            }
            _ => return Err(Fault::new(DECODE_ERROR, "a coordinator takes only declare and discharge")),
        }
        Ok(())
    }

    fn end_transaction(&mut self, number: u64, is_commit: bool, purpose: Purpose) -> Result<(), Fault> {
        let transaction = self.active(number)?;
        transaction.is_ending = true;
        let (id, step) = (
            transaction.id.clone(),
            if is_commit { TransactionInfo::COMMIT_ONE_PHASE } else { TransactionInfo::ROLLBACK },
        );
        self.adapter.ask(self.adapter.transaction_step(&id, step), purpose);
        Ok(())
    }

    pub(super) fn answer_declare(
        &mut self,
        sent: Sent,
        number: u64,
        outcome: Result<(), Fault>,
        out: &mut Outbound,
    ) {
        if outcome.is_err() {
            self.conclude(number, false, out);
        }
        self.answer_send(
            sent,
            outcome.map(|()| Some(encode::composite(DECLARED, &[Value::Binary(&number.to_be_bytes())]))),
            out,
        );
    }

    pub(super) fn enlist(
        &mut self,
        number: u64,
        session: (u16, i64),
        at: u64,
        run: &Run,
    ) -> Result<(), Fault> {
        if self.enlisted_ranges >= ENLISTED_RANGES_MAX {
            self.doom(Some(number));
            return Err(Fault::new(
                LIMIT_EXCEEDED,
                format!("open transactions may have outcomes for {ENLISTED_RANGES_MAX} ranges of deliveries"),
            ));
        }
        let Transaction { id, enlisted, .. } = self.active(number)?;
        let id = id.clone();
        match enlisted.last_mut() {
            Some((last, range)) if *last == session && range.end == at => range.end += run.len(),
            _ => {
                enlisted.push((session, at..at + run.len()));
                self.enlisted_ranges += 1;
            }
        }
        if run.enlisted.is_some_and(|it| it.outcome == Outcome::Accepted) {
            self.consume_in(id, run);
        }
        Ok(())
    }

    pub(super) fn abandon_transactions(&mut self, coordinator: i64) {
        let own = self.transactions.iter().filter(|(_, transaction)| transaction.coordinator == coordinator);
        for number in own.map(|(number, _)| *number).collect::<Vec<_>>() {
            // One that is being discharged has its end already.
            _ = self.end_transaction(number, false, Purpose::Abandon(number));
        }
    }

    /// After a rollback, what the client had settled comes again, and the rest stays with it. Only
    /// `accepted` is part of the commit itself, and the other outcomes follow it.
    pub(super) fn conclude(&mut self, number: u64, is_committed: bool, out: &mut Outbound) {
        for ((channel, serial), range) in
            self.transactions.remove(&number).map(|it| it.enlisted).unwrap_or_default()
        {
            self.enlisted_ranges -= 1;
            let Some(state) = self.channels.get_mut(&channel).filter(|state| state.serial == serial) else {
                continue;
            };
            for (at, mut run) in state.unsettled.take(range) {
                let Some(Enlisted { outcome, is_settled }) = run.enlisted.take() else {
                    self.keep(channel, at, run);
                    continue;
                };
                let ids = [at as u32, (at + run.len() - 1) as u32];
                match (is_committed, outcome) {
                    (false, _) if is_settled => self.apply(run, Some(Outcome::Failed), None, out),
                    (false, _) => self.keep(channel, at, run),
                    (true, Outcome::Accepted) => self.copied_bytes -= run.copied_bytes(),
                    (true, _) => self.apply(run, Some(outcome), None, out),
                }
                if is_committed && !is_settled {
                    self.confirm_settlement(Settlement { channel, serial, ids, outcome }, out);
                }
            }
        }
    }
}
