//! The public message, as the in-process API, the client and the pull model share it.
//!
//! Each type wraps its counterpart in [`command`](crate::command), so converting costs nothing, and a body is
//! decoded only when it is asked for.

mod body;
mod compression;
mod destination;
mod envelope;
mod error;
#[cfg(test)]
mod tests;
mod value;

pub use envelope::Tag;
pub use exports::*;

pub mod exports {
    pub use super::body::Body;
    pub use super::destination::Destination;
    pub use super::envelope::Message;
    pub use super::error::MessageError;
    pub use super::value::Value;
}

/// The format counts the bytes of a name or a header in 16 bits.
const NAME_LEN_MAX: usize = u16::MAX as usize;
