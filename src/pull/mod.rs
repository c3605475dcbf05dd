//! The OpenMessaging model: a producer of bytes messages, and a consumer that polls one queue and any topics.
//!
//! ```
//! use wireloop::pull::AccessPoint;
//!
//! # let directory = tempfile::tempdir()?;
//! let access = AccessPoint::open(&directory)?; // or AccessPoint::connect("tcp://127.0.0.1:61616")
//! let producer = access.producer()?;
//! producer.send(producer.create_bytes_message_to_topic("prices", "0.80"))?;
//! producer.flush()?;
//!
//! let mut consumer = access.consumer();
//! consumer.attach_queue("billing", ["prices"])?;
//! assert_eq!(*consumer.poll()?.expect("the topic's first message").body()?, *b"0.80");
//! assert!(consumer.poll()?.is_none());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each queue has a durable position in each topic, which starts at the topic's first message. Consumers on
//! one queue share its positions, and consumers on different queues each get the whole topic. These are the
//! queues and topics that JMS clients see.

mod access;
mod consumer;
mod error;
mod in_process;
mod message;
mod producer;
mod reader;

pub use access::AccessPoint;
pub use consumer::PullConsumer;
pub use error::Error;
pub use message::BytesMessage;
pub use producer::Producer;
