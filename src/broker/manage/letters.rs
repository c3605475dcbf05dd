//! Reads from a dead letter where it has failed, and why.

use crate::broker::backlog::FAILURE_CAUSE;
use crate::broker::consume::ORIGINAL_EXPIRATION;
use crate::command::primitive::Primitive;
use crate::command::{Destination, Message, Text};

/// A cause may be a whole stack trace.
const CAUSE_LEN_MAX: usize = 2000;
const QUOTED_CHARS_MAX: usize = 160;

pub fn origin_of_dead_letter(message: &Message) -> Option<&Destination> {
    let origin = message
        .original_destination
        .as_ref()
        .filter(|origin| (origin.is_queue() || !origin.is_wildcard()) && !origin.is_composite());
    // ActiveMQ gives no cause to a letter that a STOMP client has refused.
    origin.filter(|_| {
        [FAILURE_CAUSE, ORIGINAL_EXPIRATION].iter().any(|it| message.property(it.as_bytes()).is_some())
    })
}

/// Puts the exception that ActiveMQ or its client has recorded into a plain sentence.
pub fn cause_of_dead_letter(message: &Message) -> Option<String> {
    origin_of_dead_letter(message)?;
    let Some(Primitive::String(cause)) = message.property(FAILURE_CAUSE.as_bytes()) else {
        return Some("A consumer gave up on it.".into());
    };
    let cause = Text::decode(&cause[..cause.len().min(CAUSE_LEN_MAX)]);
    let cause = cause.strip_prefix("java.lang.Throwable: ").unwrap_or(&cause);
    let quote = |text: &str| {
        text.lines().next().unwrap_or_default().chars().take(QUOTED_CHARS_MAX).collect::<String>()
    };
    Some(match cause.split_once("exceeds redelivery policy limit") {
        Some((_, rest)) => match rest.split_once("cause:").filter(|(_, exception)| *exception != "null") {
            Some((_, exception)) => format!("It was redelivered too often: {}", quote(exception)),
            None => "It was redelivered too often.".into(),
        },
        None if cause.starts_with("Message Expired") => "It expired.".into(),
        None if cause.starts_with("TopicSubDiscard") => "A subscriber was too slow for it.".into(),
        None if cause.starts_with("duplicate ") => "It was a duplicate.".into(),
        None if cause.starts_with("The consumer gave up") => "A consumer gave up on it.".into(),
        None => format!("A consumer gave up on it: {}", quote(cause)),
    })
}
