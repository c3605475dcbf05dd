//! Advisories: messages about the broker's own events. An advisory is built only if it has a subscriber.

mod events;
mod replay;
mod replays;
mod system_producer;
mod topics;
#[cfg(feature = "network")]
mod virtual_demand;

pub use replays::Replays;
pub use system_producer::SystemProducer;
