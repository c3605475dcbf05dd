//! A client's sends.

use super::client::{Awaited, Client, SESSION, Scene};
use super::ledger::{Ledger, Number, Sent};
use super::names::{Route, Topic};
use super::scenario::Feature;
use super::units::{Outcome, UnitId};
use crate::command::primitive::Primitive;
use crate::command::{BodyKind, Message, MessageId, Millis, TransactionId};

/// No job waits this long for its next firing.
pub const DELAY_MAX: Millis = 8000;

/// When a message is routed. The default is once, and at once.
#[derive(Default)]
struct Schedule {
    delay: Millis,
    period: Millis,
    repeats: usize,
}

impl Client {
    /// Sends a message of any size to any destination.
    pub fn send(&mut self, scene: &mut Scene<'_>, transaction: Option<(&TransactionId, UnitId)>) {
        let (random, scenario) = (&mut *scene.random, &scene.ledger.scenario);
        let route = random.choice(scenario.routes()).unwrap();
        let len = scenario.message_len(route, random);
        self.send_to(route, len, scene, transaction);
    }

    pub fn send_to(
        &mut self,
        route: Route,
        len: usize,
        scene: &mut Scene<'_>,
        transaction: Option<(&TransactionId, UnitId)>,
    ) {
        let (number, producer) = (scene.ledger.sent.len(), usize::from(transaction.is_some()));
        self.sequences[producer] += 1;
        let producer_id = self.connection.producer(SESSION, producer as i64);
        let mut body = vec![number as u8; len];
        body.extend(number.to_le_bytes());
        let mut message = Message {
            kind: BodyKind::Bytes,
            message_id: Some(MessageId::new(&producer_id, self.sequences[producer])),
            producer_id: Some(producer_id),
            destination: Some(route.destination()),
            transaction_id: transaction.map(|(id, _)| id.clone()),
            group_sequence: number as i32,
            persistent: transaction.is_some() || route.topic == Some(Topic::News) || scene.random.u8(..4) > 0,
            priority: scene.random.i8(0..10),
            content: Some(body.into()),
            ..Message::default()
        };
        if scene.has(Feature::Groups) && scene.random.bool() {
            message.group_id = Some(format!("group-{}", scene.random.u8(..3)).into());
        }
        let Schedule { delay, period, repeats } = schedule(&mut message, route, scene);
        let may_expire = scene.has(Feature::Expiry) && delay == 0 && route.topic != Some(Topic::News);
        if may_expire && scene.random.u8(..3) == 0 {
            message.expiration = scene.now + scene.random.choice([-1, 1, 300, 2000, 9000]).unwrap();
        }

        let unit = transaction.map_or_else(|| scene.ledger.units.begin(Outcome::InDoubt), |(_, unit)| unit);
        let stream = (delay == 0).then_some((self.index, producer as i64));
        for firing in 0..=repeats {
            scene.ledger.send(Sent {
                message: message.clone(),
                route,
                unit,
                stream,
                not_before: scene.now + delay + period * firing as Millis,
                repeats: repeats - firing,
                is_resent: false,
                has_seen_crash: false,
            });
        }
        if transaction.is_some() {
            return self.outbox.push(message.into());
        }
        self.unconfirmed.extend(message.persistent.then_some(number));
        self.request(message, Awaited::Send(number));
    }

    /// Sends again each persistent message that has no receipt.
    pub fn resend(&mut self, ledger: &mut Ledger) {
        for number in self.unconfirmed.clone() {
            let sent = &mut ledger.sent[number];
            // The broker may have refused the original and accepted a later send, with both answers lost.
            sent.stream.take_if(|_| ledger.may_be_full);
            sent.is_resent = true;
            self.request(sent.message.clone(), Awaited::Send(number));
        }
    }

    pub fn take_receipt(&mut self, number: Number, is_refused: bool, ledger: &mut Ledger) {
        self.unconfirmed.retain(|unconfirmed| *unconfirmed != number);
        let Sent { unit, is_resent, .. } = ledger.sent[number];
        if !is_refused {
            ledger.units.decide(unit, Outcome::Done, format_args!("message {number} has a receipt"));
        } else if !is_resent {
            // The refusal of a resend would say nothing about the original.
            ledger.units.decide(unit, Outcome::Undone, format_args!("message {number} was refused"));
        }
    }
}

/// Turns some of the persistent messages for queues into jobs.
fn schedule(message: &mut Message, route: Route, scene: &mut Scene<'_>) -> Schedule {
    if !message.persistent || route.topic.is_some() || scene.random.u8(..6) > 0 {
        return Schedule::default();
    }
    let delay = scene.random.i64(1..DELAY_MAX);
    message.edit_properties(&[], &[("AMQ_SCHEDULED_DELAY", Primitive::Long(delay))]);
    if !scene.has(Feature::RepeatingJobs) || scene.random.bool() {
        return Schedule { delay, ..Schedule::default() };
    }
    let (period, repeats) = (scene.random.choice([1, 100, 1500]).unwrap(), scene.random.usize(1..6));
    let properties = [
        ("AMQ_SCHEDULED_PERIOD", Primitive::Long(period)),
        ("AMQ_SCHEDULED_REPEAT", Primitive::Int(repeats as i32)),
    ];
    message.edit_properties(&[], &properties);
    Schedule { delay, period, repeats }
}
