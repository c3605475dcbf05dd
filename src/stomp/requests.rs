//! Translates each frame from the client into commands for the broker.

use std::collections::HashSet;

use super::Version;
use super::consumer::consumer_info;
use super::error::Refusal;
use super::handshake::Handshake;
use super::incoming::to_message;
use super::parser::{Frame, Verb};
use super::session::{Purpose, Stomp};
use super::subscriptions::{AckId, AckMode, Subscription, Unacked};
use crate::command::{
    DestinationInfo, FlushCommand, MessageAck, Millis, RemoveSubscriptionInfo, Text, TransactionId,
    TransactionInfo,
};

pub struct Transaction {
    id: TransactionId,
    /// Deliveries acknowledged in the transaction. An abort makes them unacknowledged again.
    acked: Vec<Unacked>,
    /// The hashes of the message ids in `acked`.
    acked_ids: HashSet<u64>,
    /// The broker cannot dead-letter inside a transaction, so these deliveries wait for the commit.
    nacked: Vec<Unacked>,
}

impl Stomp {
    pub(super) fn translate(&mut self, frame: &mut Frame, now: Millis) -> Result<(), Refusal> {
        match (frame.verb, self.handshake.is_some()) {
            (Verb::Connect, false) => self.connect(frame),
            (Verb::Connect, true) => Err(Refusal::new("already connected")),
            (Verb::Disconnect, false) => Ok(()),
            (_, false) => Err(Refusal::new("not connected: the first frame must be CONNECT")),
            (Verb::Send, _) => self.publish(frame, now),
            (Verb::Subscribe, _) => self.subscribe(frame),
            (Verb::Unsubscribe, _) => self.unsubscribe(frame),
            (Verb::Ack, _) => self.ack(frame),
            (Verb::Nack, _) => self.nack(frame),
            (Verb::Begin, _) => self.begin(frame),
            (Verb::Commit | Verb::Abort, _) => self.end_transaction(frame),
            (Verb::Disconnect, _) => {
                self.disconnect(frame);
                Ok(())
            }
        }
    }

    /// Starts the login. Later frames do not wait for it: if it fails, the broker refuses their commands.
    fn connect(&mut self, frame: &Frame) -> Result<(), Refusal> {
        let handshake = Handshake::read(frame, &self.adapter.connection().name().to_str(), &self.options)?;
        let [user, password] = ["login", "passcode"].map(|name| frame.get(name).map(Text::from));
        let login = self.adapter.login(handshake.client_id.as_str().into(), user, password);
        self.parser.version = Some(handshake.version);
        self.handshake = Some(handshake);
        self.request(login, Purpose::Connect, frame.get("receipt"));
        Ok(())
    }

    fn disconnect(&mut self, frame: &Frame) {
        self.is_closing = true;
        // The flush waits for sends that flow control has blocked, which a close would drop.
        self.request(FlushCommand::default(), Purpose::Disconnect, frame.get("receipt"));
        self.postpone_last_command();
    }

    fn publish(&mut self, frame: &mut Frame, now: Millis) -> Result<(), Refusal> {
        let transaction_id = self.transaction_of(frame)?;
        let mut message = to_message(frame, &mut self.destinations, now)?;
        self.adapter.identify(&mut message);
        message.transaction_id = transaction_id;
        self.announce_temporary_destinations();
        self.request(message, Purpose::Receipt, frame.get("receipt"));
        Ok(())
    }

    fn announce_temporary_destinations(&mut self) {
        for destination in self.destinations.unannounced.drain(..) {
            self.adapter.tell(self.adapter.destination_change(destination, DestinationInfo::ADD));
        }
    }

    /// Returns the `id` header, which is optional only in STOMP 1.0.
    fn subscription_id<'a>(&self, frame: &'a Frame) -> Result<Option<&'a str>, Refusal> {
        if self.version() == Version::V1_0 { Ok(frame.get("id")) } else { frame.require("id").map(Some) }
    }

    fn subscribe(&mut self, frame: &Frame) -> Result<(), Refusal> {
        let id = self.subscription_id(frame)?;
        let destination = self.destinations.resolve(frame.require("destination")?)?;
        let mut info = consumer_info(frame, &destination)?;
        if frame.is_true("browser") && self.version() == Version::V1_0 {
            return Err(Refusal::new("browsing needs STOMP 1.1 or later"));
        }
        let mode = match frame.get("ack").map(str::trim) {
            Some("client") => AckMode::Client,
            Some("client-individual") => AckMode::Individual,
            _ => AckMode::Auto,
        };
        let consumer = self.adapter.new_consumer();
        info.consumer_id = Some(consumer.clone());
        let subscription = Subscription {
            id: id.map(Box::from),
            consumer,
            destination,
            mode,
            is_browser: info.browser,
            transformation: frame.get("transformation").map(Box::from),
        };
        self.charge(subscription.text_len());
        self.subscriptions.add(subscription);
        self.announce_temporary_destinations();

        // Clients expect the receipt before the first message, so the prefetch stays 0 until then.
        let receipt = frame.get("receipt");
        let withheld = receipt.map(|_| std::mem::take(&mut info.prefetch_size));
        self.request(info, Purpose::Subscribe(self.adapter.last_consumer(), withheld), receipt);
        Ok(())
    }

    fn unsubscribe(&mut self, frame: &Frame) -> Result<(), Refusal> {
        let consumer = match self.subscription_id(frame)? {
            Some(id) => self.subscriptions.with_id(id),
            None => self.subscriptions.oldest_on(&self.destinations.resolve(frame.require("destination")?)?),
        };
        if let Some(name) = frame.get("activemq.subscriptionName") {
            let removal = RemoveSubscriptionInfo {
                connection_id: Some(self.adapter.connection().clone()),
                client_id: self.handshake.as_ref().map(|handshake| handshake.client_id.as_str().into()),
                subscription_name: Some(name.into()),
                ..RemoveSubscriptionInfo::default()
            };
            self.request(removal, Purpose::Receipt, frame.get("receipt"));
            return Ok(());
        }
        let subscription = consumer.and_then(|consumer| self.forget_subscription(consumer));
        let subscription = subscription.ok_or_else(|| Refusal::new("no subscription matches"))?;
        let removal = self.adapter.removal(&subscription.consumer);
        self.request(removal, Purpose::Receipt, frame.get("receipt"));
        if subscription.mode == AckMode::Auto {
            self.postpone_last_command();
        }
        Ok(())
    }

    pub(super) fn forget_subscription(&mut self, consumer: i64) -> Option<Subscription> {
        self.subscriptions.remove(consumer).inspect(|subscription| self.refund(subscription.text_len()))
    }

    /// Finds the delivery that an `ACK` or a `NACK` names, and its subscription.
    ///
    /// Returns `None` if the frame has nothing left to do. Either its subscription has ended, and the message may
    /// be another consumer's by now, or it repeats an `ACK` of its transaction.
    fn delivery_of(&self, frame: &Frame) -> Result<Option<(AckId, &Subscription)>, Refusal> {
        let name = frame.require(if self.version() == Version::V1_2 { "id" } else { "message-id" })?;
        let ack_id = match (self.version(), frame.get("subscription")) {
            (Version::V1_2, _) => AckId::from_header(name),
            (Version::V1_0, None) => self.subscriptions.find(name, None),
            _ => (self.subscriptions.with_id(frame.require("subscription")?))
                .and_then(|consumer| self.subscriptions.find(name, Some(consumer))),
        };
        let found = ack_id.and_then(|ack_id| Some((ack_id, self.subscriptions.owner(ack_id)?)));
        let is_late = || match self.version() {
            Version::V1_2 => {
                ack_id.is_some_and(|id| self.subscriptions.has_ended(id, self.adapter.last_consumer()))
            }
            _ => self.subscriptions.has_returned(name) || self.repeats_ack(frame, name),
        };
        match found.is_some() || is_late() {
            true => Ok(found),
            false => Err(Refusal::new(format!("no message awaits an acknowledgement as '{name}'"))),
        }
    }

    fn repeats_ack(&self, frame: &Frame, message_id: &str) -> bool {
        let transaction = frame.get("transaction").and_then(|name| self.transactions.get(name));
        let id_hash = self.subscriptions.id_hash(message_id);
        frame.verb == Verb::Ack && transaction.is_some_and(|it| it.acked_ids.contains(&id_hash))
    }

    fn ack(&mut self, frame: &Frame) -> Result<(), Refusal> {
        let transaction_id = self.transaction_of(frame)?;
        let Some((ack_id, subscription)) = self.delivery_of(frame)? else {
            self.confirm(frame);
            return Ok(());
        };
        let mut taken = self.subscriptions.take(ack_id, subscription.mode == AckMode::Client);
        for (index, unacked) in taken.iter().enumerate() {
            let transaction_id = transaction_id.clone();
            let ack = MessageAck { transaction_id, ..unacked.delivered.ack(MessageAck::INDIVIDUAL) };
            self.request(ack, Purpose::Receipt, frame.get("receipt").filter(|_| index + 1 == taken.len()));
        }
        if let Some(transaction) = frame.get("transaction").and_then(|name| self.transactions.get_mut(name)) {
            transaction.acked_ids.extend(taken.iter().map(|unacked| unacked.id_hash));
            transaction.acked.append(&mut taken);
        }
        Ok(())
    }

    fn nack(&mut self, frame: &Frame) -> Result<(), Refusal> {
        if self.version() == Version::V1_0 {
            return Err(Refusal::new("NACK needs STOMP 1.1 or later"));
        }
        self.transaction_of(frame)?;
        let Some((ack_id, subscription)) = self.delivery_of(frame)? else {
            self.confirm(frame);
            return Ok(());
        };
        if subscription.is_browser {
            return Err(Refusal::new("a browser cannot NACK"));
        }
        let mut taken = self.subscriptions.take(ack_id, false);
        match frame.get("transaction").and_then(|name| self.transactions.get_mut(name)) {
            Some(transaction) => transaction.nacked.append(&mut taken),
            None => self.dead_letter(&taken),
        }
        self.confirm(frame);
        Ok(())
    }

    fn dead_letter(&mut self, nacked: &[Unacked]) {
        nacked.iter().for_each(|unacked| self.adapter.tell(unacked.delivered.ack(MessageAck::POISON)));
    }

    /// Schedules the frame's receipt for when the broker has handled all earlier commands.
    fn confirm(&mut self, frame: &Frame) {
        if let Some(receipt) = frame.get("receipt") {
            self.request(FlushCommand::default(), Purpose::Receipt, Some(receipt));
        }
    }

    fn transaction_of(&self, frame: &Frame) -> Result<Option<TransactionId>, Refusal> {
        let Some(name) = frame.get("transaction") else { return Ok(None) };
        let transaction = self.transactions.get(name).ok_or_else(|| unknown_transaction(name))?;
        Ok(Some(transaction.id.clone()))
    }

    fn begin(&mut self, frame: &Frame) -> Result<(), Refusal> {
        let name = frame.require("transaction")?;
        if self.transactions.contains_key(name) {
            return Err(Refusal::new(format!("the transaction '{name}' has begun already")));
        }
        let id = self.adapter.new_transaction();
        self.request(
            self.adapter.transaction_step(&id, TransactionInfo::BEGIN),
            Purpose::Receipt,
            frame.get("receipt"),
        );
        self.charge(name.len());
        let (acked, acked_ids, nacked) = Default::default();
        self.transactions.insert(name.into(), Transaction { id, acked, acked_ids, nacked });
        Ok(())
    }

    fn end_transaction(&mut self, frame: &Frame) -> Result<(), Refusal> {
        let name = frame.require("transaction")?;
        let Transaction { id, acked, nacked, .. } =
            self.transactions.remove(name).ok_or_else(|| unknown_transaction(name))?;
        self.refund(name.len());
        let step = if frame.verb == Verb::Commit {
            // The dead letters go before the commit, so that the commit's receipt covers them.
            self.dead_letter(&nacked);
            TransactionInfo::COMMIT_ONE_PHASE
        } else {
            acked.into_iter().chain(nacked).for_each(|unacked| self.subscriptions.restore(unacked));
            TransactionInfo::ROLLBACK
        };
        self.request(self.adapter.transaction_step(&id, step), Purpose::Receipt, frame.get("receipt"));
        Ok(())
    }
}

fn unknown_transaction(name: &str) -> Refusal {
    Refusal::new(format!("there is no open transaction '{name}'"))
}
