//! The clients that have parked commands.

use std::collections::VecDeque;

use crate::broker::peer::PeerId;
use crate::command::Millis;

#[derive(Default)]
pub struct Parking {
    pub(super) peers: VecDeque<PeerId>,
    /// The memory of all parked commands.
    pub(super) bytes: usize,
    pub(super) planned: Option<Millis>,
    /// While a parked command is being retried, this is the time at which it was first parked.
    pub(super) retrying_since: Option<Millis>,
}
