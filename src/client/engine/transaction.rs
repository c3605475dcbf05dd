//! Local transactions.

use std::collections::BTreeMap;

use super::{Arrival, Engine, Key, next_number};
use crate::client::{Error, ErrorKind};
use crate::command::{MessageAck, TransactionId, TransactionInfo};
use crate::message::{Destination, Message};

/// An open transaction. What it receives is acknowledged only at the commit, so a rollback can redeliver
/// locally.
pub struct Work {
    id: TransactionId,
    epoch: u64,
    received: BTreeMap<Key, Vec<Arrival>>,
    /// An earlier failure, because of which a commit would leave something out.
    flaw: Option<Error>,
}

impl Work {
    pub fn add(&mut self, key: Key, arrival: Arrival) {
        self.received.entry(key).or_default().push(arrival);
    }
}

impl Engine {
    pub fn begin(&mut self) -> Result<Work, Error> {
        self.prepare()?;
        let id = TransactionId::local(&self.id, next_number());
        self.tell(self.step(&id, TransactionInfo::BEGIN));
        self.open_transactions += 1;
        Ok(Work { id, epoch: self.epoch, received: BTreeMap::new(), flaw: None })
    }

    /// Fails if the transaction can only be rolled back.
    pub fn check_work(&mut self, work: &mut Work) -> Result<(), Error> {
        if work.epoch != self.epoch {
            let reason = "the transaction was rolled back because the connection was lost; try it again";
            return Err(ErrorKind::RolledBack.because(reason));
        }
        work.flaw = work.flaw.take().or_else(|| self.complaint.take());
        work.flaw.clone().map_or(Ok(()), Err)
    }

    pub fn send_as_part(&mut self, work: &mut Work, to: &Destination, message: Message) -> Result<(), Error> {
        self.check_work(work)?;
        let outcome = self.send_in(&work.id, to, message);
        self.check_work(work).and(outcome)
    }

    pub fn commit(&mut self, mut work: Work) -> Result<(), Error> {
        if let Err(cause) = self.prepare_commit(&mut work) {
            // If the rollback fails too, the transaction still has not committed.
            self.tidy_up("rolling back", |engine| engine.roll_back(work));
            return Err(rolled_back(cause));
        }
        self.open_transactions -= 1;
        for (&key, arrivals) in &mut work.received {
            self.queue_acks(key);
            arrivals.sort_by_key(|arrival| arrival.ordinal);
            arrivals.iter().try_for_each(|arrival| self.acknowledge(key, arrival))?;
            for ack in self.subscription(key)?.take_acks() {
                self.tell(MessageAck { transaction_id: Some(work.id.clone()), ..ack });
            }
        }
        match self.request(self.step(&work.id, TransactionInfo::COMMIT_ONE_PHASE)) {
            Ok(()) => Ok(()),
            Err(cause) if work.epoch != self.epoch || cause.kind() == ErrorKind::TimedOut => {
                Err(cause.leaves_in_doubt("the commit"))
            }
            Err(cause) => {
                self.deliver_again(work, true);
                // The broker's asynchronous error about a send says more than its refusal to commit.
                Err(rolled_back(self.complaint.take().unwrap_or(cause)))
            }
        }
    }

    fn prepare_commit(&mut self, work: &mut Work) -> Result<(), Error> {
        self.catch_up();
        self.await_held_sends()?;
        self.check_work(work)?;
        work.received.keys().try_for_each(|key| self.subscription(*key)?.check_open())
    }

    pub fn roll_back(&mut self, work: Work) -> Result<(), Error> {
        self.open_transactions -= 1;
        let step = (work.epoch == self.epoch).then(|| self.step(&work.id, TransactionInfo::ROLLBACK));
        self.deliver_again(work, false);
        match step.map(|step| self.request(step)) {
            // Losing the connection rolls back just as well.
            Some(Err(cause)) if self.link.is_ok() => Err(cause),
            _ => Ok(()),
        }
    }

    fn deliver_again(&mut self, work: Work, was_acknowledged: bool) {
        for (key, arrivals) in work.received {
            let Some(subscription) = self.subscriptions.get_mut(&key) else { continue };
            for arrival in arrivals.into_iter().rev() {
                if was_acknowledged {
                    subscription.unsettle(&arrival);
                }
                subscription.put_back(arrival);
            }
        }
        self.bells.ring();
    }

    fn step(&self, id: &TransactionId, step: u8) -> TransactionInfo {
        TransactionInfo {
            connection_id: Some(self.id.clone()),
            transaction_id: Some(id.clone()),
            step,
            ..TransactionInfo::default()
        }
    }
}

/// Wraps the cause of a rollback, keeping the error kinds that say what to change before another try.
fn rolled_back(cause: Error) -> Error {
    let kind = match cause.kind() {
        ErrorKind::RolledBack => return cause,
        kind @ (ErrorKind::NotAuthorized | ErrorKind::InvalidInput | ErrorKind::BrokerFull) => kind,
        _ => ErrorKind::RolledBack,
    };
    kind.because(format!("the transaction was rolled back: {cause}"))
}
