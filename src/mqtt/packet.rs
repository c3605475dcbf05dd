//! Parses the packets that a client sends. A packet borrows its bytes.

use super::Version;
use super::properties::{self as id, Properties};
use super::reason::{MALFORMED, PROTOCOL_ERROR, QUOTA_EXCEEDED, Refusal, UNSUPPORTED_VERSION};
use super::wire::*;

/// This bounds the work for one `SUBSCRIBE` or `UNSUBSCRIBE`.
const FILTERS_MAX: usize = 100_000;

const MESSAGE_PROPERTIES: [u8; 5] =
    [id::PAYLOAD_FORMAT, id::MESSAGE_EXPIRY, id::CONTENT_TYPE, id::RESPONSE_TOPIC, id::CORRELATION_DATA];

#[derive(Debug)]
pub enum Packet<'a> {
    Publish(Publish<'a>),
    /// A `PUBACK`, `PUBREC`, `PUBREL` or `PUBCOMP`.
    Ack {
        kind: u8,
        id: u16,
        code: u8,
    },
    /// Each filter comes with its options.
    Subscribe {
        id: u16,
        identifier: u32,
        filters: Vec<(&'a str, u8)>,
    },
    Unsubscribe {
        id: u16,
        filters: Vec<&'a str>,
    },
    Ping,
    Disconnect {
        code: u8,
        expiry: Option<u32>,
    },
}

#[derive(Debug, Default)]
pub struct Publish<'a> {
    pub topic: &'a str,
    /// The id is 0 at QoS 0.
    pub id: u16,
    pub qos: u8,
    pub retain: bool,
    pub properties: Properties<'a>,
    pub payload: &'a [u8],
}

#[derive(Debug)]
pub struct Connect<'a> {
    pub client_id: &'a str,
    pub is_clean: bool,
    pub keep_alive: u16,
    pub properties: Properties<'a>,
    pub will: Option<Publish<'a>>,
    pub user: Option<&'a str>,
    pub password: Option<&'a [u8]>,
}

struct Parser<'a> {
    reader: Reader<'a>,
    version: Version,
}

impl<'a> Packet<'a> {
    #[inline]
    pub fn parse(first: u8, body: &'a [u8], version: Version) -> Result<Self, Refusal> {
        let mut parser = Parser { reader: Reader(body), version };
        // MQTT 3.1 marks a repeated packet of any kind.
        let packet = match if version == Version::V3_1 { first & !8 } else { first } {
            PUBLISH..PUBACK => return parser.publish(first).map(Self::Publish),
            kind @ (PUBACK | PUBREC | PUBREL | PUBCOMP) => {
                Self::Ack { kind, id: parser.id()?, code: parser.ending(&[id::REASON])?.0 }
            }
            SUBSCRIBE => Self::Subscribe {
                id: parser.id()?,
                identifier: parser
                    .properties(&[id::SUBSCRIPTION_ID])?
                    .number(id::SUBSCRIPTION_ID)
                    .unwrap_or(0),
                filters: parser.list(|parser| Ok((parser.reader.text()?, parser.options()?)))?,
            },
            UNSUBSCRIBE => Self::Unsubscribe {
                id: parser.id()?,
                filters: parser.properties(&[]).and_then(|_| parser.list(|it| it.reader.text()))?,
            },
            PINGREQ => Self::Ping,
            DISCONNECT => {
                let (code, properties) =
                    parser.ending(&[id::SESSION_EXPIRY, id::REASON, id::SERVER_REFERENCE])?;
                Self::Disconnect { code, expiry: properties.number(id::SESSION_EXPIRY) }
            }
            CONNECT | CONNACK | SUBACK | UNSUBACK | PINGRESP | AUTH => {
                return Err(Refusal::new(
                    PROTOCOL_ERROR,
                    format!("a packet of type {} is out of place", first >> 4),
                ));
            }
            _ => return Err(Refusal::new(MALFORMED, format!("no packet begins with {first:#04x}"))),
        };
        parser.end().map(|()| packet)
    }
}

impl<'a> Connect<'a> {
    /// Reads the protocol's name and level, which decide how the rest is read, and how it is refused.
    pub fn version(reader: &mut Reader<'a>) -> Result<Version, Refusal> {
        match (reader.binary()?, reader.byte()?) {
            (b"MQIsdp", 3) => Ok(Version::V3_1),
            (b"MQTT", 4) => Ok(Version::V3_1_1),
            (b"MQTT", 5) => Ok(Version::V5),
            (b"MQTT" | b"MQIsdp", level) => {
                Err(Refusal::new(UNSUPPORTED_VERSION, format!("there is no MQTT of level {level}")))
            }
            _ => Err(Refusal::new(PROTOCOL_ERROR, "its CONNECT names another protocol than MQTT")),
        }
    }

    pub fn parse(reader: Reader<'a>, version: Version) -> Result<Self, Refusal> {
        let mut parser = Parser { reader, version };
        let (flags, keep_alive) = (parser.reader.byte()?, parser.reader.short()?);
        let [is_reserved, is_clean, has_will, _, _, retain, has_password, has_user] =
            std::array::from_fn(|bit| flags & 1 << bit != 0);
        let qos = flags >> 3 & 3;
        let is_lax = version == Version::V3_1;
        if is_reserved
            || qos == 3
            || (!has_will && (qos > 0 || retain) && !is_lax)
            || (has_password && !has_user && version == Version::V3_1_1)
        {
            return Err(Refusal::new(MALFORMED, format!("{flags:#04x} are no valid flags of a CONNECT")));
        }
        let properties = parser.properties(&[
            id::SESSION_EXPIRY,
            id::RECEIVE_MAX,
            id::PACKET_SIZE_MAX,
            id::ALIAS_MAX,
            id::REQUEST_PROBLEMS,
            id::REQUEST_RESPONSE_INFORMATION,
            id::AUTHENTICATION_METHOD,
            id::AUTHENTICATION_DATA,
        ])?;
        let (client_id, mut will) = (parser.reader.text()?, None);
        if has_will {
            let properties = parser.properties(&[&MESSAGE_PROPERTIES[..], &[id::WILL_DELAY]].concat())?;
            will = Some(Publish {
                properties,
                topic: parser.reader.text()?,
                payload: parser.reader.binary()?,
                id: 0,
                qos,
                retain,
            });
        }
        // MQTT 3.1 may announce a name and a password, and leave them out.
        let user = (has_user && !(is_lax && parser.reader.0.is_empty()))
            .then(|| parser.reader.text())
            .transpose()?;
        let password = (has_password && !(is_lax && parser.reader.0.is_empty()))
            .then(|| parser.reader.binary())
            .transpose()?;
        parser.end().map(|()| Self { client_id, is_clean, keep_alive, properties, will, user, password })
    }
}

impl<'a> Parser<'a> {
    #[inline]
    fn publish(&mut self, first: u8) -> Result<Publish<'a>, Refusal> {
        const ALLOWED: [u8; 6] = {
            let [a, b, c, d, e] = MESSAGE_PROPERTIES;
            [a, b, c, d, e, id::ALIAS]
        };
        let (qos, topic) = (first >> 1 & 3, self.reader.text()?);
        let id = match qos {
            0 if first & 8 == 0 || self.version == Version::V3_1 => 0,
            1 | 2 => self.id()?,
            _ => return Err(Refusal::new(MALFORMED, "a PUBLISH has QoS 3, or is a duplicate at QoS 0")),
        };
        Ok(Publish {
            topic,
            id,
            qos,
            retain: first & 1 != 0,
            properties: self.properties(&ALLOWED)?,
            payload: self.reader.0,
        })
    }

    #[inline]
    fn id(&mut self) -> Result<u16, Refusal> {
        Some(self.reader.short()?)
            .filter(|id| *id > 0)
            .ok_or_else(|| Refusal::new(PROTOCOL_ERROR, "a packet has the id 0"))
    }

    #[inline]
    fn properties(&mut self, allowed: &[u8]) -> Result<Properties<'a>, Refusal> {
        if self.version == Version::V5 {
            Properties::read(&mut self.reader, allowed)
        } else {
            Ok(Properties::default())
        }
    }

    /// Reads a reason code and properties, which a packet may leave out.
    #[inline]
    fn ending(&mut self, allowed: &[u8]) -> Result<(u8, Properties<'a>), Refusal> {
        let code =
            if self.version == Version::V5 && !self.reader.0.is_empty() { self.reader.byte()? } else { 0 };
        Ok((code, if self.reader.0.is_empty() { Properties::default() } else { self.properties(allowed)? }))
    }

    fn options(&mut self) -> Result<u8, Refusal> {
        let reserved = if self.version == Version::V5 { 0xC0 } else { 0xFC };
        match self.reader.byte()? {
            options if options & reserved != 0 => {
                Err(Refusal::new(MALFORMED, "a subscription has reserved options"))
            }
            options if options & 3 == 3 || options >> 4 == 3 => {
                Err(Refusal::new(PROTOCOL_ERROR, "a subscription has QoS 3, or retain handling 3"))
            }
            options => Ok(options),
        }
    }

    fn list<T>(&mut self, read: impl Fn(&mut Self) -> Result<T, Refusal>) -> Result<Vec<T>, Refusal> {
        let items = std::iter::from_fn(|| (!self.reader.0.is_empty()).then(|| read(self)));
        match items.take(FILTERS_MAX + 1).collect::<Result<Vec<T>, _>>()? {
            items if items.is_empty() => Err(Refusal::new(PROTOCOL_ERROR, "a packet names no filter")),
            items if items.len() > FILTERS_MAX => {
                Err(Refusal::new(QUOTA_EXCEEDED, format!("a packet may name {FILTERS_MAX} filters")))
            }
            items => Ok(items),
        }
    }

    #[inline]
    fn end(&self) -> Result<(), Refusal> {
        if self.reader.0.is_empty() {
            Ok(())
        } else {
            Err(Refusal::new(MALFORMED, "a packet has bytes after its end"))
        }
    }
}
