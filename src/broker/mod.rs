//! All messaging rules.

mod link;

pub use link::{Closing, Flow, LinkId, Outlet, Peer};
