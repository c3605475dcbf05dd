//! The stomp.
