//! Settings, listener URIs, policies, and their validation.

mod policy;

pub use policy::*;
pub mod exports {}
