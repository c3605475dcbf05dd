//! Translates AMQP 1.0 to and from the broker's commands, with the mapping of ActiveMQ's `jms` transformer.
//!
//! AMQP's sessions are called *channels* here, because [`Session`](crate::session::Session) is the whole connection. A
//! link on which the client sends is a *producer*, and one on which it receives a *consumer*.

mod attach;
mod channel;
mod codes;
mod connection;
mod convert;
mod decode;
mod deliver;
mod detach;
mod encode;
mod fault;
mod handshake;
mod incoming;
mod outcome;
mod outgoing;
mod receive;
mod settle;
mod terminus;
#[cfg(test)]
mod tests;
mod transactions;
mod unsettled;

use std::time::Duration;

pub use connection::Amqp;

/// The options that a listener's URI can set.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub frame_len_max: usize,
    pub message_len_max: usize,
    pub idle_timeout: Option<Duration>,
    pub producer_credit: u32,
    pub needs_sasl: bool,
    /// Whether other protocols get each message still encoded, as bytes.
    pub is_native: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            frame_len_max: 128 << 10,
            message_len_max: 100 << 20,
            idle_timeout: Some(Duration::from_secs(30)),
            producer_credit: 1000,
            needs_sasl: false,
            is_native: false,
        }
    }
}
