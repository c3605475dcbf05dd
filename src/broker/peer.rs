//! The broker's view of the outside: peers that send commands, and a sink for the output to them.

use crate::command::{Command, Delivery, Message, Text};
use crate::config::Subject;

/// A message with a longer payload is delivered only if [`OutputSink::admits_large`] agrees.
pub const LARGE_DELIVERY_LEN: usize = 512 << 10;

/// Identifies a socket or an in-process client. The broker's caller picks the ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId {
    /// The index must be small, like a slab's, because the broker indexes a table by it.
    pub index: u32,
    /// The generation tells apart the peers that have had the same index.
    pub generation: u32,
}

#[derive(Clone, Debug)]
pub struct PeerInfo {
    /// The remote address, such as `tcp://127.0.0.1:50312`.
    pub address: Text,
    /// The URI of the listener that accepted the peer.
    pub listener: Text,
    /// The host of an embedded broker is trusted: it needs no password and has every right.
    pub is_trusted: bool,
    /// The subject of the client's certificate, if TLS has verified one.
    pub subject: Option<Box<Subject>>,
}

/// Whether a peer can take more deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// The peer's output is past the watermark. Deliveries pause until `Broker::decongest`.
    Congested,
}

/// Why the broker closes a peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Closing {
    /// The client has shut down in order, or its login was refused, which is in the log already.
    Finished,
    /// The broker has ended the connection. The reason is for the log; the client has been told, if it can be.
    Dismissed(String),
}

/// Takes the broker's output, in the order in which it must be written. It ignores peers that are gone.
pub trait OutputSink {
    fn send(&mut self, to: PeerId, command: Command);
    fn deliver(&mut self, to: PeerId, delivery: Delivery<'_>) -> Flow;
    /// Takes deliveries until the peer is congested. Each that it takes counts as delivered.
    fn deliver_all<'a>(&mut self, to: PeerId, mut deliveries: impl Iterator<Item = Delivery<'a>>) -> Flow {
        let is_congested = deliveries.any(|delivery| self.deliver(to, delivery) == Flow::Congested);
        if is_congested { Flow::Congested } else { Flow::Open }
    }
    /// Sends a message as a producer would. Fails with the peer's frame size limit, if the message does not fit that.
    #[cfg(feature = "network")]
    fn forward(&mut self, to: PeerId, message: &Message) -> Result<Flow, usize> {
        self.send(to, message.clone().into());
        Ok(Flow::Open)
    }
    /// Whether a large message may be delivered now. If not, deliveries to the peer pause until `Broker::decongest`.
    /// `is_ahead` says that the consumer has not acknowledged all of its earlier messages.
    fn admits_large(&mut self, _to: PeerId, _message: &Message, _is_ahead: bool) -> bool {
        true
    }
    /// Reports that the peer's first `ConnectionInfo` was accepted.
    fn admit(&mut self, peer: PeerId);
    /// Reports that `Broker::accepts_input` is true again for the peer.
    fn resume(&mut self, peer: PeerId);
    /// Writes what is pending for the peer, then closes it. The broker has forgotten the peer already.
    fn close(&mut self, peer: PeerId, why: Closing);
}
