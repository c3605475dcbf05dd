//! Opens, resumes and ends a connection.

use super::incoming::to_message;
use super::packet::{Connect, Publish};
use super::properties::{self as id, Value};
use super::reason::*;
use super::session::{Mqtt, Purpose, Stage, Terms};
use super::wire::{CONNACK, PACKET_LEN_MAX, Reader, put_packet};
use super::{ALIASES_MAX, RECEIVE_MAX, Version};
use crate::command::internal::{self, Operation, SessionEntry, SessionOperation};
use crate::command::{Message, MessageId, Outbound, ShutdownInfo, Text};

impl Mqtt {
    pub(super) fn connect(&mut self, body: &[u8]) -> Result<(), Refusal> {
        let mut reader = Reader(body);
        self.version = Connect::version(&mut reader)?;
        let connect = Connect::parse(reader, self.version)?;
        let (properties, is_v5) = (connect.properties, self.version == Version::V5);
        if properties.get(id::AUTHENTICATION_METHOD).is_some() {
            return Err(Refusal::new(
                BAD_AUTHENTICATION_METHOD,
                "a login takes a name and a password, or a certificate",
            ));
        }
        let client_id = match connect.client_id {
            "" if is_v5 || (connect.is_clean && self.version == Version::V3_1_1) => {
                self.adapter.connection().name().clone()
            }
            "" => {
                return Err(Refusal::new(
                    CLIENT_ID_INVALID,
                    "a client without an id needs a clean session, and MQTT 3.1.1",
                ));
            }
            id => id.into(),
        };
        let expiry = match is_v5 || connect.is_clean {
            true => properties.number(id::SESSION_EXPIRY).unwrap_or(0),
            false => u32::MAX,
        };
        let limit = |id, otherwise: usize| properties.number(id).map_or(otherwise, |limit| limit as usize);
        self.terms = Terms {
            client_id: client_id.clone(),
            keep_alive: self.keep_alive_for(connect.keep_alive),
            has_expiry: expiry > 0,
            is_stored: expiry > 0,
            is_resumed: false,
            in_flight_max: limit(id::RECEIVE_MAX, usize::MAX).min(self.options.in_flight_max.into()),
            packet_len_max: limit(id::PACKET_SIZE_MAX, usize::MAX).min(PACKET_LEN_MAX),
            aliases_max: limit(id::ALIAS_MAX, 0).min(ALIASES_MAX.into()),
            wants_reasons: properties.number(id::REQUEST_PROBLEMS) != Some(0),
        };
        let will_delay =
            connect.will.as_ref().and_then(|will| will.properties.number(id::WILL_DELAY)).unwrap_or(0);
        let will = connect.will.as_ref().map(|will| self.will_of(will)).transpose()?.flatten();
        self.adapter.tell(SessionOperation::Connect(Box::new(internal::Connect {
            is_clean: connect.is_clean,
            expiry,
            will,
            will_delay,
        })));
        let password = connect.password.map(|it| Text::from(&*String::from_utf8_lossy(it)));
        let login = self.adapter.login(client_id, connect.user.map(Text::from), password);
        self.adapter.ask(
            login,
            Purpose::Connect(if is_v5 { self.announcements(&connect).into() } else { Box::default() }),
        );
        self.stage = Stage::LoggingIn;
        Ok(())
    }

    fn keep_alive_for(&self, asked: u16) -> u16 {
        let seconds = if asked == 0 { self.options.default_keep_alive } else { asked };
        let max = self
            .options
            .keep_alive_max
            .filter(|max| self.version == Version::V5 && (seconds == 0 || seconds > *max));
        max.unwrap_or(seconds)
    }

    /// A will is made at the time 0, so that its expiration is its time to live.
    fn will_of(&self, will: &Publish<'_>) -> Result<Option<Box<Message>>, Refusal> {
        let Some(to) = self.destination_for(will.topic)? else { return Ok(None) };
        let (mut message, producer) =
            (to_message(will, to, self.names(), 0)?, self.adapter.connection().producer(0, 0));
        (message.message_id, message.producer_id) = (Some(MessageId::new(&producer, 1)), Some(producer));
        Ok(Some(message))
    }

    fn announcements(&self, connect: &Connect<'_>) -> Vec<u8> {
        let (client_id, keep_alive) = (self.terms.client_id.to_str(), self.terms.keep_alive);
        let limits = [
            (id::RECEIVE_MAX, RECEIVE_MAX.into()),
            (id::ALIAS_MAX, ALIASES_MAX.into()),
            (id::PACKET_SIZE_MAX, self.options.packet_len_max.min(PACKET_LEN_MAX) as u32),
        ];
        let choices = [
            connect.client_id.is_empty().then_some((id::ASSIGNED_CLIENT_ID, Value::Text(&client_id))),
            (keep_alive != connect.keep_alive)
                .then_some((id::SERVER_KEEP_ALIVE, Value::Number(keep_alive.into()))),
        ];
        id::encode(
            limits
                .map(|(id, limit)| (id, Value::Number(limit)))
                .into_iter()
                .chain(choices.into_iter().flatten()),
        )
    }

    /// Takes in the stored session, which comes before the answer to the login.
    pub(super) fn resume(&mut self, entries: Vec<SessionEntry>) {
        (self.terms.is_stored, self.terms.is_resumed) = (true, true);
        for entry in entries {
            match entry {
                SessionEntry::Subscription(subscription) => {
                    self.subscriptions.add(self.adapter.new_consumer(), subscription)
                }
                SessionEntry::Received(packet) => self.publishes.note_received(packet),
                SessionEntry::Sent { packet, broker_sequence, .. } => {
                    self.deliveries.expect(packet, broker_sequence)
                }
                SessionEntry::Released(packet) => self.deliveries.await_completion(packet),
            }
        }
    }

    pub(super) fn accept(&mut self, properties: &[u8], out: &mut Outbound) {
        let is_present = self.terms.is_resumed && self.version != Version::V3_1;
        put_packet(&mut out.bytes, CONNACK, &[&[is_present.into(), SUCCESS], properties]);
        self.stage = Stage::Open;
        self.resend_releases(out);
        self.reopen_subscriptions();
        // The packets that came behind the `CONNECT` are read with the next command.
        self.adapter.tell(Operation::Barrier);
    }

    pub(super) fn disconnect(&mut self, code: u8, expiry: Option<u32>) -> Result<(), Refusal> {
        if !self.terms.has_expiry && expiry.is_some_and(|expiry| expiry > 0) {
            return Err(Refusal::new(
                PROTOCOL_ERROR,
                "a session that was to end with its connection cannot be kept",
            ));
        }
        self.adapter.tell(SessionOperation::Disconnect { expiry, keeps_will: code != SUCCESS });
        self.adapter.tell(ShutdownInfo::default());
        self.stage = Stage::Closing;
        Ok(())
    }
}
