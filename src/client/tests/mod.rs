//! The client against brokers that are faulty, or say what real ones rarely do.

mod control;
mod faults;
mod mock;

use std::time::Duration;

use super::{Connection, Options};
use crate::message::{Destination, Message};

fn queue() -> Destination {
    Destination::queue("q")
}

fn note() -> Message {
    Message::text("").with_persistence(false)
}

fn open(url: &str) -> Connection {
    Connection::open_with(url, Options::new().timeout(mock::TIMEOUT)).unwrap()
}

/// Logs in with a long timeout, and uses a short one from then on.
fn open_with_short_timeout(url: &str) -> Connection {
    let connection = open(url);
    connection.shared.lock().timeout = Duration::from_millis(100);
    connection
}
