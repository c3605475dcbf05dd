//! Translates STOMP 1.0 to 1.2, in ActiveMQ's dialect, to and from the broker's commands.

mod consumer;
mod destinations;
mod error;
mod handshake;
mod incoming;
mod outgoing;
mod parser;
mod requests;
mod session;
mod subscriptions;
#[cfg(test)]
mod tests;
mod transform;
mod writer;

pub use session::Stomp;
#[cfg(feature = "cli")]
pub use writer::FrameWriter;

/// The options that a listener's URI can set. The defaults are ActiveMQ's.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// `wireFormat.maxFrameSize`.
    pub frame_len_max: usize,
    /// `wireFormat.maxDataLength`. It also caps what a compressed body may inflate to.
    pub body_len_max: usize,
    /// `transport.hbGracePeriodMultiplier`.
    pub grace_multiplier: f64,
    /// `transport.defaultHeartBeat`. It applies to a client that sends no `heart-beat` header.
    pub default_heart_beat: (u64, u64),
}

impl Default for Options {
    fn default() -> Self {
        Self {
            frame_len_max: 100 << 20,
            body_len_max: 100 << 20,
            grace_multiplier: 1.0,
            default_heart_beat: (0, 0),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Version {
    V1_0,
    V1_1,
    V1_2,
}

impl Version {
    fn name(self) -> &'static str {
        ["1.0", "1.1", "1.2"][self as usize]
    }
}
