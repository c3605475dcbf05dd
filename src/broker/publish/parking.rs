//! The totals of all parked commands.

use crate::command::Millis;

#[derive(Default)]
pub struct Parking {
    /// The memory of all parked commands.
    pub(super) bytes: usize,
    /// Whether the total has just fallen below its limit.
    pub(super) has_eased: bool,
    /// The parked command that is being tried again. Parking it again takes this away.
    pub(super) retry: Option<Retry>,
}

#[derive(Clone, Copy)]
pub struct Retry {
    pub(super) queue: u64,
    /// When the command was first parked.
    pub(super) since: Millis,
    /// Whether an earlier command of its queue has just gone through.
    pub(super) has_progressed: bool,
}
