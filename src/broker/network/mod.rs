//! Networks of brokers, by ActiveMQ's protocol. `docs/networks.md` describes them.
//!
//! A *bridge* is one connection between two brokers. The *forwarder* learns of its peer's consumers from advisories,
//! subscribes locally on their behalf, which is called *demand*, and sends on what it receives. In a simplex bridge only
//! the dialler forwards. A *link* is the wish for a bridge: it dials, and dials again after a failure.

mod bridge;
mod cluster;
mod demand;
mod durable;
mod forward;
mod handshake;
mod inbound;
mod letter;
mod link;
mod state;
mod subscribe;
#[cfg(feature = "admin")]
mod views;

pub use forward::Forwarding;
#[cfg(feature = "cli")]
pub use letter::distinguish_letter;
pub use link::{Dial, links_of};
pub use state::Network;
#[cfg(feature = "admin")]
pub use views::BridgeView;
