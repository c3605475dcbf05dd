//! A message broker for ActiveMQ Classic's clients that runs on one thread.
//!
//! - [`Server`] is the broker. It runs inside your own mio loop, configured by [`Settings`].
//! - [`TestBroker`] is a throw-away one for a test.
//! - [`client`] talks to wireloop or to ActiveMQ, without a JVM.
//! - [`pull`] is the OpenMessaging producer and pull consumer.
//!
//! ```
//! use std::time::Duration;
//! use wireloop::client::Connection;
//! use wireloop::{Destination, Message, TestBroker};
//!
//! let broker = TestBroker::start()?;
//! let connection = Connection::open(broker.url())?;
//! let orders = Destination::queue("orders");
//! connection.send(&orders, Message::text("coffee"))?;
//!
//! let order = connection.consumer(&orders)?.receive(Duration::from_secs(30))?;
//! assert_eq!(order.unwrap().as_text()?, "coffee");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "admin")]
mod admin;
#[cfg(feature = "amqp")]
mod amqp;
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
mod hooks;
#[cfg(any(feature = "network", feature = "postgres"))]
mod lookup;
mod message;
#[cfg(feature = "mqtt")]
mod mqtt;
mod openwire;
#[cfg(feature = "postgres")]
mod postgres;
pub mod pull;
mod selector;
mod server;
mod session;
#[cfg(test)]
mod simulator;
mod stomp;
mod store;
#[cfg(feature = "tls")]
mod tls;

pub use config::exports::*;
pub use hooks::{Login, User};
pub use message::exports::*;
pub use server::exports::*;

/// Compiles the code in the manual.
#[cfg(all(doctest, feature = "cli"))]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/hooks.md")]
#[doc = include_str!("../docs/client.md")]
struct Manual;
