//! Keeps the dead letters of one message apart on their way to another broker.

use crate::broker::backlog::FAILURE_CAUSE;
use crate::broker::consume::RECIPIENTS;
use crate::broker::publish::{destination_hash, hash_on};
use crate::command::Message;
use crate::command::primitive::Primitive;

/// One message makes a letter for each queue and subscription where it fails, and all of them have its id. ActiveMQ
/// would keep only the first.
pub fn distinguish_letter(message: &mut Message) {
    let origin = message.original_destination.as_ref();
    if let Some(origin) = origin.filter(|_| message.property(FAILURE_CAUSE.as_bytes()).is_some()) {
        let recipients = match message.property(RECIPIENTS.as_bytes()) {
            Some(Primitive::String(list)) => list,
            _ => &[],
        };
        message.vary_id(hash_on(destination_hash(origin), recipients));
    }
}
