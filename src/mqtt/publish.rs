//! Takes a client's messages, and confirms them.

use std::collections::BTreeSet;

use super::incoming::to_message;
use super::packet::Publish;
use super::properties::ALIAS;
use super::reason::*;
use super::session::{Mqtt, Purpose};
use super::wire::{PUBACK, PUBCOMP, PUBREC};
use super::{ALIASES_MAX, RECEIVE_MAX, Version};
use crate::command::internal::{Operation, SessionOperation};
use crate::command::{Command, Destination, FlushCommand, Outbound};

/// A topic without a destination is one whose messages are dropped.
type Target = Option<Destination>;

#[derive(Default)]
pub struct Publishes {
    /// Most clients publish to the same topic again and again.
    last: Option<(Box<str>, Target)>,
    aliases: Vec<Option<Target>>,
    /// How many messages at QoS 1 have yet to be confirmed.
    unconfirmed: usize,
    /// The packets at QoS 2 that the client has yet to release.
    received: BTreeSet<u16>,
}

impl Publishes {
    pub fn note_received(&mut self, packet: u16) {
        self.received.insert(packet);
    }
}

impl Mqtt {
    #[inline]
    pub(super) fn publish(&mut self, publish: &Publish<'_>) -> Result<(), Refusal> {
        let &Publish { id, qos, .. } = publish;
        let target = self.target_of(publish)?;
        let Publishes { unconfirmed, received, .. } = &mut self.publishes;
        match qos {
            0 => {}
            1 => *unconfirmed += 1,
            _ if received.insert(id) => {}
            // The flush waits for the first packet, if that waits for room.
            _ => {
                self.adapter.ask(FlushCommand::default(), Purpose::Duplicate(id));
                return Ok(());
            }
        }
        if self.version == Version::V5 && *unconfirmed + received.len() > RECEIVE_MAX.into() && qos > 0 {
            return Err(Refusal::new(
                RECEIVE_MAX_EXCEEDED,
                format!("more than {RECEIVE_MAX} messages are unfinished"),
            ));
        }
        let Some(to) = target else {
            if qos > 0 {
                self.adapter
                    .ask(Operation::Barrier, Purpose::Dropped { id, qos, code: NO_MATCHING_SUBSCRIBERS });
            }
            return Ok(());
        };
        let mut message = to_message(publish, to, self.names(), self.now)?;
        self.adapter.identify(&mut message);
        if qos == 2 && self.terms.is_stored {
            message.arrival = id.into();
        }
        match qos {
            0 => self.adapter.tell(Command::Message(message)),
            _ => self.adapter.ask(Command::Message(message), Purpose::Publish { id, qos }),
        }
        Ok(())
    }

    #[inline]
    fn target_of(&mut self, publish: &Publish<'_>) -> Result<Target, Refusal> {
        let Some(alias) = publish.properties.number(ALIAS) else { return self.target_named(publish.topic) };
        if !(1..=ALIASES_MAX.into()).contains(&alias) {
            return Err(Refusal::new(ALIAS_INVALID, format!("a topic alias is from 1 to {ALIASES_MAX}")));
        }
        let index = alias as usize - 1;
        if !publish.topic.is_empty() {
            self.publishes.aliases.resize(self.publishes.aliases.len().max(index + 1), None);
            self.publishes.aliases[index] = Some(self.target_named(publish.topic)?);
        }
        let target = self.publishes.aliases.get(index).cloned().flatten();
        target
            .ok_or_else(|| Refusal::new(PROTOCOL_ERROR, format!("the topic alias {alias} has not been set")))
    }

    #[inline]
    fn target_named(&mut self, topic: &str) -> Result<Target, Refusal> {
        match &self.publishes.last {
            Some((last, target)) if **last == *topic => Ok(target.clone()),
            _ => Ok(self.publishes.last.insert((topic.into(), self.destination_for(topic)?)).1.clone()),
        }
    }

    pub(super) fn destination_for(&self, topic: &str) -> Result<Target, Refusal> {
        let to = self.names().destination(topic)?;
        let is_dropped = to.name().as_bytes().starts_with(b"$") && !self.options.publishes_dollar_topics;
        Ok(Some(to).filter(|_| !is_dropped))
    }

    /// Before MQTT 5, the only way to refuse a message is to close the connection.
    #[inline]
    pub(super) fn confirm(
        &mut self,
        id: u16,
        qos: u8,
        remark: Option<Refusal>,
        out: &mut Outbound,
    ) -> Result<(), Refusal> {
        self.publishes.unconfirmed -= usize::from(qos == 1);
        match &remark {
            Some(refusal) if refusal.code >= UNSPECIFIED && self.version != Version::V5 => {
                return Err(refusal.clone());
            }
            Some(refusal) if refusal.code >= UNSPECIFIED && qos == 2 => {
                _ = self.publishes.received.remove(&id)
            }
            _ => {}
        }
        self.write_ack(if qos == 1 { PUBACK } else { PUBREC }, id, remark, out);
        Ok(())
    }

    /// If the first packet has been refused or released meanwhile, the client has had its answer.
    pub(super) fn confirm_duplicate(&self, id: u16, out: &mut Outbound) {
        if self.publishes.received.contains(&id) {
            self.write_ack(PUBREC, id, None, out);
        }
    }

    /// The client may use the id again after the `PUBCOMP`, so the store must have forgotten it by then.
    pub(super) fn release_received(&mut self, id: u16, out: &mut Outbound) {
        match (self.publishes.received.remove(&id), self.terms.is_stored) {
            (true, true) => self.adapter.ask(SessionOperation::Forget(id), Purpose::Forget(id)),
            (false, true) => self.adapter.ask(Operation::Barrier, Purpose::Forget(id)),
            (is_known, false) => {
                self.write_ack(PUBCOMP, id, (!is_known).then(|| Refusal::new(PACKET_ID_NOT_FOUND, "")), out)
            }
        }
    }
}
