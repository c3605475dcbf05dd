//! What operators see and do.

use super::{Broker, LinkId};
use crate::command::Message;

#[derive(Default)]
pub struct State {}

impl State {
    pub(super) fn is_busy(&self) -> bool {
        false
    }
}

pub(super) fn work(_: &mut Broker) {}

/// Called for each permitted send that has a `reply_to`. Whether it was a request to the broker, and is dealt with.
pub(super) fn statistics(_: &mut Broker, _: LinkId, _: &Message) -> bool {
    false
}
