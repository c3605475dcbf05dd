//! Publishes the will of a client that has gone without a goodbye.

use super::state::Timer;
use crate::broker::Broker;
use crate::broker::peer::PeerId;
use crate::command::{Failure, FailureKind, Message, Millis, Text};

/// Wills have a limit of their own, so that a deep backlog keeps no device from connecting.
const WILL_BYTES_MAX: usize = 256 << 20;
const RETRY_MILLIS: Millis = 1000;
/// A will that waits for room is filed under its client id, this and a number, where no return can withdraw it.
const OVERDUE: char = '\0';

impl Broker {
    /// The rights are checked at the login, because nobody could be told later.
    pub(super) fn check_will(&mut self, peer: PeerId, will: &Message) -> Result<(), Failure> {
        if self.sessions.will_bytes + will.footprint() > WILL_BYTES_MAX {
            return Err(FailureKind::ResourceAllocation
                .because(format_args!("The wills of all clients may take {WILL_BYTES_MAX} bytes")));
        }
        will.destination.iter().try_for_each(|topic| self.open_for_sending(peer, topic))
    }

    pub(super) fn plan_will(&mut self, client_id: &Text, will: Box<Message>, at: Millis) {
        self.take_will(client_id);
        self.sessions.will_bytes += will.footprint();
        self.sessions.wills.insert(client_id.clone(), (at, will));
        self.sessions.set_timer(at, Timer::Will, client_id, &mut self.tasks);
    }

    fn take_will(&mut self, client_id: &Text) -> Option<Box<Message>> {
        let (at, will) = self.sessions.wills.remove(client_id)?;
        self.sessions.cancel_timer(at, Timer::Will, client_id);
        self.sessions.will_bytes -= will.footprint();
        Some(will)
    }

    /// Settles the will of a client that is back. One that is due must not come after the client's new messages.
    pub(super) fn withdraw_will(&mut self, client_id: &Text) {
        if self.sessions.wills.get(client_id).is_some_and(|(at, _)| *at <= self.now) {
            self.publish_will(client_id);
        }
        self.take_will(client_id);
    }

    pub(super) fn publish_will(&mut self, client_id: &Text) {
        let Some(will) = self.take_will(client_id) else { return };
        let expiration = if will.expiration > 0 { self.now.saturating_add(will.expiration) } else { 0 };
        if let Some(topic) =
            will.destination.as_ref().filter(|it| it.is_topic() && self.destinations.find(it).is_none())
            && !topic.is_temporary()
            && self.admit_destination(topic).is_ok()
        {
            self.create_transient(topic);
        }
        let (key, client_id) = (
            client_id.to_str(),
            client_id.to_str().split(OVERDUE).next().map(Text::from).unwrap_or_default(),
        );
        let mut message = Box::new(Message { expiration, timestamp: self.now, ..*will.clone() });
        // A client that is back has the last word on its state.
        if key.contains(OVERDUE) && self.clients.with_client_id(&client_id).is_some() {
            message.edit_properties(&[Message::RETAIN], &[]);
        }
        match self.send_as_operator(message) {
            Err(failure) if failure.kind == FailureKind::ResourceAllocation => {
                let key = format!("{}{OVERDUE}{}", client_id.to_str(), self.next_id());
                self.plan_will(&key.into(), will, self.now + RETRY_MILLIS);
            }
            Err(failure) => {
                log::warn!("the will of {:?} is not published: {:?}", client_id.to_str(), failure.message)
            }
            Ok(()) => {}
        }
    }
}
