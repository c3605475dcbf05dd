//! The names of destinations, as the admin port reads and writes them.

use super::response::{Problem, Status};
use crate::command::{Destination, DestinationKind};

/// Reads `orders`, `queue://orders` or `topic://prices`.
pub fn parse_destination(text: &str) -> Result<Destination, Problem> {
    let destination = text.parse::<crate::Destination>().and_then(|destination| destination.to_wire());
    destination.map_err(|cause| Status::BadRequest.because(cause))
}

/// Returns the name of a kind of destination, such as `temp-queue`.
pub fn kind_name(kind: DestinationKind) -> &'static str {
    kind.scheme().trim_end_matches("://")
}
