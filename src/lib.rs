//! A message broker for ActiveMQ Classic's clients that runs on one thread.

#[cfg(feature = "admin")]
mod admin;
mod broker;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod client;
mod command;
mod config;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod message;
mod openwire;
pub mod pull;
mod selector;
mod server;
#[cfg(test)]
mod simulator;
mod stomp;
mod store;

pub use config::exports::*;
pub use message::exports::*;
pub use server::exports::*;
