//! AMQP's errors. Whoever handles one decides whether it ends a delivery, a link, a session or the connection.

use super::codes::ERROR;
use super::decode::{Malformed, Value};
use super::encode;
use crate::command::{ConsumerInfo, Failure, FailureKind};

pub const DECODE_ERROR: &str = "amqp:decode-error";
pub const ILLEGAL_STATE: &str = "amqp:illegal-state";
pub const INVALID_FIELD: &str = "amqp:invalid-field";
pub const NOT_FOUND: &str = "amqp:not-found";
pub const NOT_IMPLEMENTED: &str = "amqp:not-implemented";
pub const LIMIT_EXCEEDED: &str = "amqp:resource-limit-exceeded";
pub const UNAUTHORIZED: &str = "amqp:unauthorized-access";
pub const CONNECTION_FORCED: &str = "amqp:connection:forced";
pub const FRAMING_ERROR: &str = "amqp:connection:framing-error";
pub const HANDLE_IN_USE: &str = "amqp:session:handle-in-use";
pub const UNATTACHED_HANDLE: &str = "amqp:session:unattached-handle";
pub const DETACH_FORCED: &str = "amqp:link:detach-forced";
pub const TRANSFER_LIMIT_EXCEEDED: &str = "amqp:link:transfer-limit-exceeded";
pub const MESSAGE_SIZE_EXCEEDED: &str = "amqp:link:message-size-exceeded";
pub const UNKNOWN_TRANSACTION: &str = "amqp:transaction:unknown-id";
pub const ROLLED_BACK: &str = "amqp:transaction:rollback";

/// With this, an error fits into the smallest frame that a peer may ask for.
const DESCRIPTION_LEN_MAX: usize = 300;

#[derive(Debug)]
pub struct Fault {
    pub condition: &'static str,
    pub description: String,
    /// The field that is invalid.
    field: Option<&'static str>,
}

impl Fault {
    #[cold]
    pub fn new(condition: &'static str, description: impl Into<String>) -> Self {
        Self { condition, description: description.into(), field: None }
    }

    pub fn encode(&self) -> Vec<u8> {
        let description = &self.description[..self.description.floor_char_boundary(DESCRIPTION_LEN_MAX)];
        let info = self
            .field
            .map(|field| encode::map(&[(Value::Symbol(b"invalid-field"), Value::Symbol(field.as_bytes()))]));
        let fields = [Value::Symbol(self.condition.as_bytes()), Value::String(description), optional(&info)];
        encode::composite(ERROR, &fields)
    }
}

pub fn optional(encoded: &Option<Vec<u8>>) -> Value<'_> {
    encoded.as_deref().map_or(Value::Null, Value::Encoded)
}

impl From<Malformed> for Fault {
    fn from(Malformed(reason): Malformed) -> Self {
        Self::new(DECODE_ERROR, reason)
    }
}

impl From<Failure> for Fault {
    fn from(Failure { kind, message }: Failure) -> Self {
        let condition = match kind {
            FailureKind::Security => UNAUTHORIZED,
            FailureKind::ResourceAllocation => LIMIT_EXCEEDED,
            FailureKind::InvalidClientId | FailureKind::InvalidSelector | FailureKind::MessageFormat => {
                INVALID_FIELD
            }
            FailureKind::InvalidDestination | FailureKind::NoSuchDestination => NOT_FOUND,
            FailureKind::RolledBack => ROLLED_BACK,
            FailureKind::IllegalState => ILLEGAL_STATE,
            // OpenWire has no exception of its own for a subscription that is in use.
            FailureKind::General if message.starts_with(ConsumerInfo::IN_USE) => "amqp:resource-locked",
            FailureKind::General | FailureKind::Xa => "amqp:not-allowed",
        };
        Self {
            condition,
            description: message,
            field: (kind == FailureKind::InvalidClientId).then_some("container-id"),
        }
    }
}
