//! The commands of one client that wait for room, and those that must not overtake them.

use std::collections::VecDeque;

use crate::broker::publish::Admitted;
use crate::command::{Cacheable, Command, ConnectionId, IdMap, Message, Millis, ProducerId, TransactionId};

/// One connection may park this much, and one command more.
const ALLOWANCE: usize = 8 << 20;

pub enum Pending {
    /// A send that has been admitted, and lacks only room.
    Send(Admitted),
    /// A commit that lacks room, or any command that must not overtake an earlier one.
    Command(Command),
}

impl Pending {
    pub fn message(&self) -> Option<&Message> {
        match self {
            Self::Send(send) => Some(send.message()),
            Self::Command(Command::Message(message)) => Some(message),
            Self::Command(_) => None,
        }
    }
}

pub struct ParkedCommand {
    pub pending: Pending,
    pub since: Millis,
    pub bytes: usize,
}

#[derive(Default)]
pub struct Parked {
    commands: VecDeque<ParkedCommand>,
    bytes: usize,
    /// Later commands of these producers and transactions must not overtake the parked ones.
    producers: IdMap<Option<ProducerId>, ()>,
    transactions: Vec<TransactionId>,
    is_exhausted: bool,
    /// Whether the connection has consumers, whose acks may be what frees the room.
    consumes: bool,
}

impl Parked {
    pub fn len(&self) -> usize {
        self.commands.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether a new command must queue behind the parked ones.
    pub fn holds_up(&self, command: &Command) -> bool {
        match command {
            Command::Message(message) => self.holds_up_send(message),
            Command::TransactionInfo(info) => self.has_transaction(&info.transaction_id),
            Command::RemoveInfo(info) => {
                info.object_id.as_ref().and_then(ConnectionId::from_object).is_some()
            }
            Command::FlushCommand(_) | Command::ShutdownInfo(_) => true,
            _ => false,
        }
    }

    pub fn holds_up_send(&self, message: &Message) -> bool {
        self.producers.contains_key(&message.producer_id) || self.has_transaction(&message.transaction_id)
    }

    fn has_transaction(&self, id: &Option<TransactionId>) -> bool {
        id.as_ref().is_some_and(|id| self.transactions.contains(id))
    }

    /// A connection that only produces is left unread once it has used up its allowance.
    #[inline]
    pub(super) fn stops_input(&self) -> bool {
        self.is_exhausted && !self.consumes
    }

    /// A connection that also consumes must be read for its acks, so its further sends are refused instead.
    pub fn refuses_sends(&self) -> bool {
        self.is_exhausted && self.consumes
    }

    /// Commands other than sends are small, and are refused only at twice the allowance.
    pub fn refuses_everything(&self) -> bool {
        self.refuses_sends() && self.bytes > 2 * ALLOWANCE
    }

    /// `is_broker_full` says whether all connections together have parked as much as they may.
    pub fn reassess(&mut self, is_broker_full: bool, consumes: bool) {
        (self.is_exhausted, self.consumes) = (self.bytes >= ALLOWANCE || is_broker_full, consumes);
    }

    /// Whether every command waits behind the first, because all have one producer and one transaction.
    pub fn is_one_sequence(&self) -> bool {
        self.producers.len() <= 1 && self.transactions.len() <= 1
    }

    /// Returns the memory that the command takes.
    pub fn push(&mut self, pending: Pending, since: Millis) -> usize {
        let (bytes, transaction) = match (pending.message(), &pending) {
            (Some(message), _) => {
                self.producers.insert(message.producer_id.clone(), ());
                (message.footprint(), message.transaction_id.as_ref())
            }
            (_, Pending::Command(Command::TransactionInfo(info))) => {
                (size_of::<ParkedCommand>(), info.transaction_id.as_ref())
            }
            _ => (size_of::<ParkedCommand>(), None),
        };
        self.transactions.extend(transaction.filter(|id| !self.transactions.contains(id)).cloned());
        self.commands.push_back(ParkedCommand { pending, since, bytes });
        self.bytes += bytes;
        bytes
    }

    pub fn pop(&mut self) -> Option<ParkedCommand> {
        self.commands.pop_front().inspect(|parked| self.bytes -= parked.bytes)
    }

    /// Puts `rest` behind these commands, which were taken from its front.
    pub fn append(&mut self, mut rest: Self) {
        rest.bytes += self.bytes;
        self.commands.drain(..).rev().for_each(|command| rest.commands.push_front(command));
        *self = rest;
    }
}
