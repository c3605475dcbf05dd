//! MQTT 5's properties.

use super::reason::{MALFORMED, PACKET_TOO_LARGE, PROTOCOL_ERROR, Refusal};
use super::wire::{Reader, put_binary, put_number};

pub const PAYLOAD_FORMAT: u8 = 1;
pub const MESSAGE_EXPIRY: u8 = 2;
pub const CONTENT_TYPE: u8 = 3;
pub const RESPONSE_TOPIC: u8 = 8;
pub const CORRELATION_DATA: u8 = 9;
pub const SUBSCRIPTION_ID: u8 = 11;
pub const SESSION_EXPIRY: u8 = 17;
pub const ASSIGNED_CLIENT_ID: u8 = 18;
pub const SERVER_KEEP_ALIVE: u8 = 19;
pub const AUTHENTICATION_METHOD: u8 = 21;
pub const AUTHENTICATION_DATA: u8 = 22;
pub const REQUEST_PROBLEMS: u8 = 23;
pub const WILL_DELAY: u8 = 24;
pub const REQUEST_RESPONSE_INFORMATION: u8 = 25;
pub const SERVER_REFERENCE: u8 = 28;
pub const REASON: u8 = 31;
pub const RECEIVE_MAX: u8 = 33;
pub const ALIAS_MAX: u8 = 34;
pub const ALIAS: u8 = 35;
pub const USER_PROPERTY: u8 = 38;
pub const PACKET_SIZE_MAX: u8 = 39;

/// This bounds the work for one packet's properties.
const LEN_MAX: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Number(u32),
    Text(&'a str),
    Binary(&'a [u8]),
    Pair(&'a str, &'a str),
}

/// A packet's properties, which have been checked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Properties<'a> {
    encoded: Reader<'a>,
    /// Has a bit for each id that is there.
    present: u64,
}

impl<'a> Properties<'a> {
    /// Every packet may have user properties, besides those that are `allowed`.
    #[inline]
    pub fn read(reader: &mut Reader<'a>, allowed: &[u8]) -> Result<Self, Refusal> {
        let len = reader.number()? as usize;
        let (encoded, mut present) = (Reader(reader.take(len)?), 0);
        if len > LEN_MAX {
            return Err(Refusal::new(
                PACKET_TOO_LARGE,
                format!("a packet's properties may have {LEN_MAX} bytes"),
            ));
        }
        let mut rest = encoded;
        while !rest.0.is_empty() {
            let (id, value) = read_one(&mut rest)?;
            let objection = match (id, value) {
                (USER_PROPERTY, _) => None,
                _ if !allowed.contains(&id) => Some((MALFORMED, "does not belong in its packet")),
                _ if present & 1 << id != 0 => Some((PROTOCOL_ERROR, "is repeated")),
                (SUBSCRIPTION_ID | RECEIVE_MAX | PACKET_SIZE_MAX, Value::Number(0))
                | (PAYLOAD_FORMAT | REQUEST_PROBLEMS | REQUEST_RESPONSE_INFORMATION, Value::Number(2..)) => {
                    Some((PROTOCOL_ERROR, "has a forbidden value"))
                }
                _ => None,
            };
            if let Some((code, objection)) = objection {
                return Err(Refusal::new(code, format!("the property {id} {objection}")));
            }
            present |= 1 << id;
        }
        Ok(Self { encoded, present })
    }

    /// Whether there is any property but a topic alias.
    #[inline]
    pub fn concern_the_message(&self) -> bool {
        self.present & !(1 << ALIAS) != 0
    }

    pub fn iter(&self) -> impl Iterator<Item = (u8, Value<'a>)> + use<'a> {
        let mut rest = self.encoded;
        std::iter::from_fn(move || (!rest.0.is_empty()).then(|| read_one(&mut rest).ok())?)
    }

    #[inline]
    pub fn get(&self, id: u8) -> Option<Value<'a>> {
        (self.present & 1 << id != 0).then(|| self.iter().find(|it| it.0 == id))?.map(|(_, value)| value)
    }

    #[inline]
    pub fn number(&self, id: u8) -> Option<u32> {
        if let Value::Number(number) = self.get(id)? { Some(number) } else { None }
    }
}

fn read_one<'a>(reader: &mut Reader<'a>) -> Result<(u8, Value<'a>), Refusal> {
    let id = reader.byte()?;
    let value = match id {
        PAYLOAD_FORMAT | REQUEST_PROBLEMS | REQUEST_RESPONSE_INFORMATION => {
            Value::Number(reader.byte()?.into())
        }
        SERVER_KEEP_ALIVE | RECEIVE_MAX | ALIAS_MAX | ALIAS => Value::Number(reader.short()?.into()),
        MESSAGE_EXPIRY | SESSION_EXPIRY | WILL_DELAY | PACKET_SIZE_MAX => Value::Number(reader.long()?),
        SUBSCRIPTION_ID => Value::Number(reader.number()?),
        CONTENT_TYPE
        | RESPONSE_TOPIC
        | ASSIGNED_CLIENT_ID
        | AUTHENTICATION_METHOD
        | SERVER_REFERENCE
        | REASON => Value::Text(reader.text()?),
        CORRELATION_DATA | AUTHENTICATION_DATA => Value::Binary(reader.binary()?),
        USER_PROPERTY => Value::Pair(reader.text()?, reader.text()?),
        _ => return Err(Refusal::new(MALFORMED, format!("a client has no property {id} to send"))),
    };
    Ok((id, value))
}

/// Appends a property, unless MQTT has no form for its value.
pub fn put(out: &mut Vec<u8>, id: u8, value: Value<'_>) {
    let fits = |bytes: &[u8]| bytes.len() <= u16::MAX.into();
    let is_text = |text: &str| fits(text.as_bytes()) && !text.contains('\0');
    match value {
        Value::Text(text) if !is_text(text) => return,
        Value::Binary(bytes) if !fits(bytes) => return,
        Value::Pair(name, text) if !is_text(name) || !is_text(text) => return,
        _ => out.push(id),
    }
    match (id, value) {
        (PAYLOAD_FORMAT | REQUEST_PROBLEMS, Value::Number(number)) => out.push(number as u8),
        (SERVER_KEEP_ALIVE | RECEIVE_MAX | ALIAS_MAX | ALIAS, Value::Number(number)) => {
            out.extend((number as u16).to_be_bytes())
        }
        (SUBSCRIPTION_ID, Value::Number(number)) => put_number(out, number as usize),
        (_, Value::Number(number)) => out.extend(number.to_be_bytes()),
        (_, Value::Text(text)) => put_binary(out, text.as_bytes()),
        (_, Value::Binary(bytes)) => put_binary(out, bytes),
        (_, Value::Pair(name, text)) => [name, text].iter().for_each(|it| put_binary(out, it.as_bytes())),
    }
}

/// Encodes some properties, behind their length.
pub fn encode<'a>(properties: impl IntoIterator<Item = (u8, Value<'a>)>) -> Vec<u8> {
    let (mut encoded, mut out) = (Vec::new(), Vec::new());
    properties.into_iter().for_each(|(id, value)| put(&mut encoded, id, value));
    put_number(&mut out, encoded.len());
    [out, encoded].concat()
}
