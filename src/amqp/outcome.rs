//! The outcomes of a delivery, and what the broker does for each.

use std::ops::Range;

use super::codes::*;
use super::decode::{Items, Malformed, Value};
use crate::command::internal::{Fate, LinkOperation};
use crate::command::{ConsumerId, Text};

const CAUSE_LEN_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Accepted,
    Rejected,
    Released,
    /// Released, with a higher delivery count.
    Failed,
}

impl Outcome {
    /// Returns `None` for a state that is no outcome. A rejection may have a cause.
    pub fn parse(
        (descriptor, mut fields): (u64, Items<'_>),
    ) -> Result<Option<(Self, Option<Text>)>, Malformed> {
        Ok(Some(match descriptor {
            ACCEPTED => (Self::Accepted, None),
            RELEASED => (Self::Released, None),
            REJECTED => {
                let mut error = fields.composite()?.unwrap_or_default().1;
                let condition = String::from_utf8_lossy(error.symbol()?.unwrap_or(b"rejected"));
                let cause = format!("{condition} {}", error.string()?.unwrap_or_default());
                (Self::Rejected, Some(cause[..cause.floor_char_boundary(CAUSE_LEN_MAX)].trim_end().into()))
            }
            MODIFIED => match (fields.flag()?, fields.flag()?) {
                (_, true) => (Self::Rejected, Some("undeliverable-here".into())),
                (has_failed, _) => (if has_failed { Self::Failed } else { Self::Released }, None),
            },
            _ => return Ok(None),
        }))
    }

    pub fn is_return(&self) -> bool {
        matches!(self, Self::Released | Self::Failed)
    }

    #[inline]
    pub fn encoded<'a>(self) -> Value<'a> {
        Value::Encoded(match self {
            Self::Accepted => &[0, 0x53, ACCEPTED as u8, 0x45],
            Self::Rejected => &[0, 0x53, REJECTED as u8, 0x45],
            Self::Released => &[0, 0x53, RELEASED as u8, 0x45],
            Self::Failed => &[0, 0x53, MODIFIED as u8, 0xC0, 2, 1, 0x41],
        })
    }

    #[inline]
    pub fn settlement(
        self,
        consumer: &ConsumerId,
        numbers: Range<u64>,
        cause: Option<Text>,
    ) -> LinkOperation {
        let fate = match self {
            Self::Accepted => Fate::Consumed(None),
            Self::Rejected => Fate::Poisoned(cause),
            Self::Released | Self::Failed => Fate::Returned { has_failed: self == Self::Failed },
        };
        LinkOperation::Settle { consumer: consumer.clone(), numbers, fate }
    }
}
