//! The common data model: typed commands, ids, destinations and messages.
//!
//! Every protocol, and the in-process API, translates to and from these types. Each structure lists
//! its fields once, in [`structures`]; an encoding is a [`Source`] and a [`Sink`] for those fields.

mod batch;
mod describe;
mod destination;
pub mod extension;
mod failure;
mod field;
mod id;
pub mod internal;
mod message;
mod original;
mod outbound;
pub mod primitive;
mod structures;
mod template;
mod text;

pub use batch::Batch;
pub use describe::Described;
pub use destination::{Destination, DestinationKind};
pub use failure::{Failure, FailureKind, Throwable};
#[cfg(feature = "network")]
pub use field::Array;
pub use field::{Cacheable, Field, Malformed, Memo, Nested, Sink, Source, out_of_line};
pub use id::{
    Atom, BrokerId, ConnectionId, ConsumerId, IdMap, ObjectId, ProducerId, RecentAtoms, SessionId,
    TransactionId,
};
pub use message::{BodyKind, Delivery, MessageKey, Messages};
pub use outbound::Outbound;
pub use structures::*;
pub use template::{Numbers, Parts, Template};
pub use text::Text;

/// Milliseconds since the Unix epoch, as in a message's timestamps.
pub type Millis = i64;
