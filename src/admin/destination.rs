//! The names of destinations, as the admin port reads and writes them.

use super::request::Parameters;
use super::response::{Problem, Status};
use crate::command::{Destination, DestinationKind, Text};

/// Reads `orders`, `queue://orders` or `topic://prices`.
pub fn parse_destination(text: &str) -> Result<Destination, Problem> {
    let destination = text.parse::<crate::Destination>().and_then(|destination| destination.to_wire());
    destination.map_err(|cause| Status::BadRequest.because(cause))
}

/// Reads the parameter `destination`.
pub fn destination_of(parameters: &Parameters<'_>) -> Result<Option<Destination>, Problem> {
    let destination = parameters.text("destination").map(parse_destination).transpose();
    destination.map_err(|problem| problem.about("the parameter destination"))
}

/// Reads the client id and the name of a durable subscription.
pub fn subscription_of(parameters: &Parameters<'_>) -> Result<(Text, Text), Problem> {
    match (parameters.text("client_id"), parameters.text("name")) {
        (Some(client_id), Some(name)) => Ok((client_id.into(), name.into())),
        _ => Err(Status::BadRequest.because("name the subscription by the parameters client_id and name")),
    }
}

/// Returns the name of a kind of destination, such as `temp-queue`.
pub fn kind_name(kind: DestinationKind) -> &'static str {
    kind.scheme().trim_end_matches("://")
}
