//! The model: what was asked of the broker, what it has answered, and what may therefore be delivered.
//!
//! A send, an acknowledgement and a transaction are each one *unit*, which takes effect whole or not at all. A crash
//! leaves units in doubt, and what is delivered afterwards decides them. Evidence for both outcomes is a failure.

use std::collections::BTreeMap;

use crate::command::{Message, Millis};

pub type UnitId = usize;
/// Of a message, in the order of sending.
pub type Number = usize;

/// Where a copy of a message waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Inbox {
    Queue(u8),
    DeadLetters,
    Subscription(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// A transaction whose commit has not been asked for.
    Open,
    InDoubt,
    Done,
    Undone,
}

struct Unit {
    outcome: Outcome,
    /// For a plain acknowledgement that nothing can have lost yet: the turn in which the broker took it.
    taken_in: Option<u64>,
}

pub struct Sent {
    pub message: Message,
    pub unit: UnitId,
    /// Messages of one stream must arrive in the order of their numbers.
    pub stream: Option<(usize, i64)>,
    pub not_before: Millis,
    /// A crash may have taken it, which is allowed if it is not persistent.
    pub has_seen_crash: bool,
}

struct Copy {
    /// What put it there.
    source: UnitId,
    is_promised: bool,
    /// The broker's own number, from the first delivery on.
    stored_as: Option<i64>,
    /// Since the last delivery.
    ack: Option<UnitId>,
}

/// A durable subscription to the one topic.
#[derive(Default)]
pub struct Subscription {
    pub lowest_priority: i8,
    pub is_confirmed: bool,
    pub is_abandoned: bool,
}

#[derive(Default)]
pub struct Ledger {
    pub sent: Vec<Sent>,
    pub subscriptions: Vec<Subscription>,
    pub turn: u64,
    /// While this is set, the broker cannot be expected to read what it has stored.
    pub is_disk_failing: bool,
    /// From then on, a send may be refused.
    pub may_be_full: bool,
    units: Vec<Unit>,
    copies: BTreeMap<(Inbox, Number), Copy>,
    latest: BTreeMap<(Inbox, (usize, i64)), Number>,
}

impl Ledger {
    pub fn begin(&mut self, outcome: Outcome) -> UnitId {
        self.units.push(Unit { outcome, taken_in: None });
        self.units.len() - 1
    }

    pub fn begin_plain_ack(&mut self) -> UnitId {
        self.units.push(Unit { outcome: Outcome::InDoubt, taken_in: Some(self.turn) });
        self.units.len() - 1
    }

    pub fn decide(&mut self, unit: UnitId, outcome: Outcome, evidence: std::fmt::Arguments<'_>) {
        let known = &mut self.units[unit].outcome;
        let is_possible = match *known {
            Outcome::Open => outcome != Outcome::Done,
            Outcome::InDoubt => true,
            Outcome::Done | Outcome::Undone => outcome == *known,
        };
        assert!(is_possible, "unit {unit} is {known:?}, but also {outcome:?}, because {evidence}");
        *known = outcome;
    }

    /// A commit is asked for, perhaps not for the first time.
    pub fn doubt(&mut self, unit: UnitId) {
        if self.units[unit].outcome == Outcome::Open {
            self.units[unit].outcome = Outcome::InDoubt;
        }
    }

    pub fn send(&mut self, sent: Sent, queues: &[u8], is_published: bool) {
        let takers = self.subscriptions.iter().enumerate().filter(|(_, subscription)| {
            is_published && subscription.is_confirmed && sent.message.priority >= subscription.lowest_priority
        });
        let inboxes =
            takers.map(|(at, _)| Inbox::Subscription(at)).chain(queues.iter().copied().map(Inbox::Queue));
        for inbox in inboxes.collect::<Vec<_>>() {
            self.promise(inbox, self.sent.len(), sent.unit);
        }
        self.sent.push(sent);
    }

    pub fn promise(&mut self, inbox: Inbox, number: Number, source: UnitId) {
        self.copies.insert((inbox, number), Copy { source, is_promised: true, stored_as: None, ack: None });
    }

    pub fn acknowledge(&mut self, inbox: Inbox, number: Number, unit: UnitId) {
        self.copies.get_mut(&(inbox, number)).unwrap().ack = Some(unit);
    }

    /// The client has it in its hands again after a rollback.
    pub fn unacknowledge(&mut self, inbox: Inbox, number: Number, unit: UnitId) {
        self.copies.get_mut(&(inbox, number)).unwrap().ack.take_if(|ack| *ack == unit);
    }

    /// Plain acknowledgements are written in their turn, so only the loss of power takes earlier ones.
    pub fn note_crash(&mut self, is_power_lost: bool) {
        self.sent.iter_mut().for_each(|sent| sent.has_seen_crash = true);
        for unit in &mut self.units {
            unit.taken_in.take_if(|turn| is_power_lost || *turn == self.turn);
        }
    }

    pub fn deliver(&mut self, inbox: Inbox, message: &Message, now: Millis) -> Number {
        let number = message.group_sequence as Number;
        let sent = &self.sent[number];
        assert!(message.content == sent.message.content, "message {number} has another body");
        assert!(now >= sent.not_before, "message {number} came before its time");
        if let Inbox::Subscription(at) = inbox {
            assert!(message.priority >= self.subscriptions[at].lowest_priority, "{number} was not selected");
            // A subscription may get what was on its way when it began.
            let unpromised = Copy { source: sent.unit, is_promised: false, stored_as: None, ack: None };
            self.copies.entry((inbox, number)).or_insert(unpromised);
        }
        let copy = self.copies.get_mut(&(inbox, number)).expect("a message only where it was sent");
        let first_stored_as = copy.stored_as.replace(message.broker_sequence());
        assert!(
            first_stored_as.is_none_or(|first| first == message.broker_sequence()),
            "{number} is stored twice"
        );
        if let Some(stream) = sent.stream.filter(|_| first_stored_as.is_none() && inbox != Inbox::DeadLetters)
        {
            let latest = self.latest.insert((inbox, stream), number);
            assert!(latest < Some(number), "message {number} came to {inbox:?} after {latest:?}");
        }

        let (source, ack) = (copy.source, copy.ack.take());
        if sent.message.persistent {
            self.decide(source, Outcome::Done, format_args!("message {number} came to {inbox:?}"));
        } else {
            assert!(!sent.has_seen_crash, "message {number} has survived a crash");
        }
        if let Some(ack) = ack {
            let may_be_lost = self.units[ack].taken_in.is_none() || self.is_disk_failing;
            assert!(may_be_lost, "message {number} came to {inbox:?} again after its acknowledgement");
            self.decide(ack, Outcome::Undone, format_args!("message {number} came to {inbox:?} again"));
        }
        number
    }

    /// Every inbox has been emptied.
    pub fn close(mut self) {
        let mut copies = std::mem::take(&mut self.copies);
        copies.retain(|&(inbox, number), _| {
            let is_abandoned =
                matches!(inbox, Inbox::Subscription(at) if self.subscriptions[at].is_abandoned);
            !is_abandoned && (self.sent[number].message.persistent || !self.sent[number].has_seen_crash)
        });
        for ((inbox, number), copy) in copies.iter().filter(|(_, copy)| copy.stored_as.is_some()) {
            let ack =
                copy.ack.unwrap_or_else(|| panic!("message {number} has left {inbox:?} unacknowledged"));
            self.decide(ack, Outcome::Done, format_args!("message {number} never came to {inbox:?} again"));
        }
        for ((inbox, number), copy) in
            copies.iter().filter(|(_, copy)| copy.is_promised && copy.stored_as.is_none())
        {
            self.decide(
                copy.source,
                Outcome::Undone,
                format_args!("message {number} never came to {inbox:?}"),
            );
        }
    }
}
