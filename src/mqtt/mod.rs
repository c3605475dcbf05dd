//! Translates MQTT 3.1, 3.1.1 and 5 to and from the broker's commands, with ActiveMQ's mapping of names and bodies.

#[cfg(test)]
pub mod client;
mod connect;
mod deliver;
mod incoming;
mod names;
mod outgoing;
mod overlap;
pub mod packet;
pub mod properties;
mod publish;
pub mod reason;
mod session;
mod subscribe;
#[cfg(all(test, feature = "cli"))]
mod tests;
pub mod wire;

pub use session::Mqtt;

/// How many of a client's messages at QoS 1 and 2 may be unfinished in MQTT 5.
const RECEIVE_MAX: u16 = 1024;
/// The most topic aliases in each direction.
const ALIASES_MAX: u16 = 256;

/// The options that a listener's URI can set. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub packet_len_max: usize,
    /// Stands in for a keep-alive of 0.
    pub default_keep_alive: u16,
    /// Only MQTT 5 can tell a client of this.
    pub keep_alive_max: Option<u16>,
    /// How many deliveries at QoS 1 and 2 may be unfinished, unless the client asks for fewer.
    pub in_flight_max: u16,
    pub publishes_dollar_topics: bool,
    pub uses_virtual_topics: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            packet_len_max: 100 << 20,
            default_keep_alive: 0,
            keep_alive_max: None,
            in_flight_max: 1024,
            publishes_dollar_topics: false,
            uses_virtual_topics: false,
        }
    }
}

/// The discriminants are the protocol levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V3_1 = 3,
    V3_1_1,
    V5,
}
