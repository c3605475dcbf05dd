//! MQTT 5's reason codes, which the session uses for every version.

use crate::command::{Failure, FailureKind};

pub const SUCCESS: u8 = 0;
pub const NO_MATCHING_SUBSCRIBERS: u8 = 0x10;
pub const NO_SUBSCRIPTION_EXISTED: u8 = 0x11;
/// This code and all above it are failures.
pub const UNSPECIFIED: u8 = 0x80;
pub const MALFORMED: u8 = 0x81;
pub const PROTOCOL_ERROR: u8 = 0x82;
pub const IMPLEMENTATION_SPECIFIC: u8 = 0x83;
pub const UNSUPPORTED_VERSION: u8 = 0x84;
pub const CLIENT_ID_INVALID: u8 = 0x85;
pub const NOT_AUTHORIZED: u8 = 0x87;
pub const SHUTTING_DOWN: u8 = 0x8B;
pub const BAD_AUTHENTICATION_METHOD: u8 = 0x8C;
pub const KEEP_ALIVE_TIMEOUT: u8 = 0x8D;
pub const TAKEN_OVER: u8 = 0x8E;
pub const FILTER_INVALID: u8 = 0x8F;
pub const TOPIC_INVALID: u8 = 0x90;
pub const PACKET_ID_NOT_FOUND: u8 = 0x92;
pub const RECEIVE_MAX_EXCEEDED: u8 = 0x93;
pub const ALIAS_INVALID: u8 = 0x94;
pub const PACKET_TOO_LARGE: u8 = 0x95;
pub const QUOTA_EXCEEDED: u8 = 0x97;
pub const ADMINISTRATIVE_ACTION: u8 = 0x98;

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub code: u8,
    pub reason: String,
}

impl Refusal {
    #[cold]
    pub fn new(code: u8, reason: impl Into<String>) -> Self {
        Self { code, reason: reason.into() }
    }

    /// `bad_name` is the code for a name that the broker has refused.
    pub fn of(failure: Failure, bad_name: u8) -> Self {
        let code = match failure.kind {
            FailureKind::Security => NOT_AUTHORIZED,
            FailureKind::ResourceAllocation => QUOTA_EXCEEDED,
            FailureKind::InvalidClientId => CLIENT_ID_INVALID,
            FailureKind::InvalidDestination | FailureKind::NoSuchDestination => bad_name,
            _ => UNSPECIFIED,
        };
        Self { code, reason: failure.message }
    }

    /// Returns the `CONNACK` code of the versions before 5, if they have one.
    pub fn legacy_code(&self) -> Option<u8> {
        match self.code {
            UNSUPPORTED_VERSION => Some(1),
            CLIENT_ID_INVALID => Some(2),
            UNSPECIFIED | QUOTA_EXCEEDED => Some(3),
            NOT_AUTHORIZED => Some(5),
            _ => None,
        }
    }
}
