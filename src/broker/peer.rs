//! How the broker sees the outside: links that commands come in on, and an outlet for what goes back.

use crate::command::{Command, Delivery, Text};

/// A socket or an in-process client. The caller picks the ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId {
    /// Small, as from a slab: the broker indexes a table by it.
    pub index: u32,
    /// Differs between the links that have had this index.
    pub generation: u32,
}

#[derive(Clone, Debug)]
pub struct PeerInfo {
    /// As in `tcp://127.0.0.1:50312`.
    pub address: Text,
    /// The URI of the listener that accepted it.
    pub listener: Text,
    /// The host of an embedded broker needs no password and has every right.
    pub is_trusted: bool,
}

/// Whether a link wants more deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// Its output is past the watermark. Deliveries pause until `Broker::decongest`.
    Congested,
}

/// Why the broker is done with a link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Closing {
    /// The client said goodbye.
    Finished,
    /// For the log. The client has been told, if there is a way to.
    Dismissed(String),
}

/// Takes the broker's output, in the order in which it is to be written. Links that are gone are ignored.
pub trait OutputSink {
    fn send(&mut self, to: PeerId, command: Command);
    fn deliver(&mut self, to: PeerId, delivery: Delivery<'_>) -> Flow;
    /// The link's first `ConnectionInfo` was accepted.
    fn admit(&mut self, peer: PeerId);
    /// `Broker::accepts_input` has turned true again.
    fn resume(&mut self, peer: PeerId);
    /// Write what is pending, then close. The broker has forgotten the link.
    fn close(&mut self, peer: PeerId, why: Closing);
}
