//! Opens and closes a connection: the protocol headers, SASL, `open` and `close`.

use std::time::Duration;

use super::channel::CHANNEL_MAX;
use super::codes::*;
use super::connection::{Amqp, Purpose, Stage};
use super::decode::{Items, MISSING, Value};
use super::encode::{self, SASL_FRAME, put_frame, put_frame_head};
use super::fault::*;
use crate::command::{Cacheable, FlushCommand, Outbound, RemoveInfo, Text};
use crate::session::Fatal;

const AMQP_HEADER: &[u8; 8] = b"AMQP\0\x01\0\0";
const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\0\0";
const FRAME_LEN_MIN: u32 = 512;
const HEART_BEAT_MIN: Duration = Duration::from_millis(50);
const SASL_OK: u8 = 0;
const SASL_REFUSED: u8 = 1;
pub const SHARED_SUBSCRIPTIONS: &str = "SHARED-SUBS";

fn put_sasl(out: &mut Outbound, descriptor: u64, field: Value<'_>) {
    put_frame_head(&mut out.bytes, (SASL_FRAME, 0), descriptor, &[field], 0);
}

impl Amqp {
    pub(super) fn take_header(&mut self, header: &[u8; 8], out: &mut Outbound) -> Result<(), Fault> {
        self.stage = match (self.stage, header) {
            (Stage::New, SASL_HEADER) => Stage::Sasl,
            (Stage::New, AMQP_HEADER) if self.options.needs_sasl => {
                return Err(Fault::new(UNAUTHORIZED, "it does not use SASL, which this listener requires"));
            }
            (_, AMQP_HEADER) => Stage::Opening,
            _ => return Err(Fault::new(FRAMING_ERROR, "it does not begin with the header of AMQP 1.0")),
        };
        out.put(header);
        if self.stage == Stage::Sasl {
            put_sasl(out, SASL_MECHANISMS, Value::Encoded(&encode::symbols(&["PLAIN", "ANONYMOUS"])));
        }
        Ok(())
    }

    /// SASL must end before `open` names the client id. So a password is tried with a login that ends at once.
    pub(super) fn authenticate(
        &mut self,
        descriptor: u64,
        mut fields: Items<'_>,
        out: &mut Outbound,
    ) -> Result<(), Fault> {
        let mechanism = if descriptor == SASL_INIT { fields.symbol()?.ok_or(MISSING)? } else { b"PLAIN" };
        let parts = fields.binary()?.unwrap_or_default().splitn(3, |byte| *byte == 0);
        match (mechanism, &parts.map(String::from_utf8_lossy).collect::<Vec<_>>()[..]) {
            (b"ANONYMOUS", _) => self.end_sasl(out),
            (b"PLAIN", [nothing]) if nothing.is_empty() && descriptor == SASL_INIT => {
                put_sasl(out, SASL_CHALLENGE, Value::Binary(&[]))
            }
            (b"PLAIN", [_, user, password]) => {
                self.credentials = Some((Text::from(&**user), Text::from(&**password)));
                let (user, password) = self.credentials.clone().unzip();
                self.wait_for(
                    self.adapter.login(self.adapter.connection().name().clone(), user, password),
                    Purpose::Authenticate,
                );
            }
            _ => {
                return Err(Fault::new(
                    UNAUTHORIZED,
                    "a login is SASL PLAIN with a name and a password, or ANONYMOUS",
                ));
            }
        }
        Ok(())
    }

    pub(super) fn end_probe(&mut self, out: &mut Outbound) {
        self.adapter.tell(RemoveInfo {
            object_id: Some(self.adapter.connection().to_object()),
            ..Default::default()
        });
        self.end_sasl(out);
    }

    fn end_sasl(&mut self, out: &mut Outbound) {
        put_sasl(out, SASL_OUTCOME, Value::Ubyte(SASL_OK));
        self.stage = Stage::Authenticated;
    }

    pub(super) fn open(&mut self, mut fields: Items<'_>) -> Result<(), Fault> {
        let container = fields.string()?.filter(|name| !name.is_empty());
        let frame_len_max = fields.skip(1)?.uint()?.unwrap_or(u32::MAX);
        let idle_timeout = fields.skip(1)?.uint()?.filter(|millis| *millis > 0);
        if frame_len_max < FRAME_LEN_MIN {
            return Err(Fault::new(INVALID_FIELD, format!("max-frame-size is at least {FRAME_LEN_MIN}")));
        }
        self.container = container.map_or_else(|| self.adapter.connection().name().clone(), Text::from);
        self.peer_frame_len_max = self.options.frame_len_max.min(frame_len_max as usize);
        self.heart_beat =
            idle_timeout.map(|millis| HEART_BEAT_MIN.max(Duration::from_millis(u64::from(millis) / 2)));
        let (user, password) = self.credentials.take().unzip();
        self.wait_for(self.adapter.login(self.container.clone(), user, password), Purpose::Open);
        Ok(())
    }

    pub(super) fn accept(&mut self, out: &mut Outbound) {
        let properties = [
            ("queue-prefix", "queue://"),
            ("topic-prefix", "topic://"),
            ("product", env!("CARGO_PKG_NAME")),
            ("version", env!("CARGO_PKG_VERSION")),
        ];
        self.write_open(
            &properties.map(|(key, value)| (Value::Symbol(key.as_bytes()), Value::String(value))),
            out,
        );
        self.stage = Stage::Open;
    }

    fn write_open(&self, properties: &[(Value<'_>, Value<'_>)], out: &mut Outbound) {
        // The standard advises announcing half of the real time-out.
        let idle_timeout =
            self.options.idle_timeout.map(|time| (time.as_millis() / 2).try_into().unwrap_or(u32::MAX));
        let fields = [
            Value::String(env!("CARGO_PKG_NAME")),
            Value::Null,
            Value::Uint(self.options.frame_len_max as u32),
            Value::Ushort(CHANNEL_MAX),
            idle_timeout.map_or(Value::Null, Value::Uint),
            Value::Null,
            Value::Null,
            Value::Encoded(&encode::symbols(&["ANONYMOUS-RELAY", "DELAYED_DELIVERY", SHARED_SUBSCRIPTIONS])),
            Value::Null,
            Value::Encoded(&encode::map(properties)),
        ];
        put_frame(&mut out.bytes, 0, OPEN, &fields);
    }

    /// The reply waits for all that the client has sent, even settled sends that have no room yet.
    pub(super) fn close(&mut self) {
        let mut channels: Vec<u16> = self.channels.keys().copied().collect();
        channels.sort_unstable();
        channels.into_iter().for_each(|channel| self.release_channel(channel));
        self.adapter.ask(FlushCommand::default(), Purpose::Close);
        self.stage = Stage::Closing;
    }

    /// Tells the client why the connection ends, as far as its stage allows.
    pub(super) fn refuse(&mut self, fault: Fault, out: &mut Outbound) -> Fatal {
        let stage = std::mem::replace(&mut self.stage, Stage::Closing);
        match stage {
            Stage::New => out.put(SASL_HEADER),
            Stage::Sasl => put_sasl(out, SASL_OUTCOME, Value::Ubyte(SASL_REFUSED)),
            Stage::Authenticated => out.put(AMQP_HEADER),
            Stage::Opening => self.write_open(
                &[(Value::Symbol(b"amqp:connection-establishment-failed"), Value::Bool(true))],
                out,
            ),
            Stage::Open | Stage::Closing => {}
        }
        if matches!(stage, Stage::Opening | Stage::Open) {
            put_frame(&mut out.bytes, 0, CLOSE, &[Value::Encoded(&fault.encode())]);
        }
        (self.channels, self.consumers, self.producers) = Default::default();
        Fatal(fault.description)
    }
}
