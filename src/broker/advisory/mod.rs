//! Advisories: messages about the broker's own events. An advisory is built only if it has a subscriber.

mod events;
mod replay;
mod system_producer;
mod topics;

pub use system_producer::SystemProducer;
