//! The module `client`.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::iter::FusedIterator;
use std::time::Duration;

use wireloop::client::{
    AckMode, Browser, Connection, Consumer, ConsumerOptions, Error, ErrorKind, Options, Transaction,
};
use wireloop::{Destination, Message, MessageError};

use crate::AutoTraits;

implements!(AckMode: AutoTraits + Clone + Copy + Debug + Default + PartialEq + Eq);
const _: [AckMode; 3] = [AckMode::Auto, AckMode::Lazy, AckMode::Manual];

implements!(Browser: AutoTraits + Iterator<Item = Result<Message, Error>> + FusedIterator + Debug);

implements!(Connection: AutoTraits + Debug);
const _: fn(&str) -> Result<Connection, Error> = Connection::open;
const _: fn(&str, Options) -> Result<Connection, Error> = Connection::open_with;
const _: fn(&Connection, &Destination, Message) -> Result<(), Error> = Connection::send;
const _: fn(&Connection, &Destination, Message) -> Result<(), Error> = Connection::send_pipelined;
const _: fn(&Connection) -> Result<(), Error> = Connection::flush;
const _: fn(&Connection, &Destination) -> Result<Consumer, Error> = Connection::consumer;
const _: fn(&Connection, &Destination, ConsumerOptions) -> Result<Consumer, Error> =
    Connection::consumer_with;
const _: fn(&Connection, &Destination, Option<&str>) -> Result<Browser, Error> = Connection::browse;
const _: fn(&Connection) -> Result<Transaction, Error> = Connection::begin;
const _: fn(&Connection) -> Result<Destination, Error> = Connection::temporary_queue;
const _: fn(&Connection) -> Result<Destination, Error> = Connection::temporary_topic;
const _: fn(&Connection, &Destination) -> Result<(), Error> = Connection::delete;
const _: fn(&Connection, &str) -> Result<(), Error> = Connection::unsubscribe;
const _: fn(Connection) -> Result<(), Error> = Connection::close;

implements!(Consumer: AutoTraits + Debug);
const _: fn(&mut Consumer, Duration) -> Result<Option<Message>, Error> = Consumer::receive;
const _: fn(&mut Consumer, &Message) -> Result<(), Error> = Consumer::acknowledge;
const _: fn(&mut Consumer) -> Result<(), Error> = Consumer::acknowledge_all;
const _: fn(&mut Consumer, &Message, &str) -> Result<(), Error> = Consumer::reject;
const _: fn(&mut Consumer) -> Result<(), Error> = Consumer::recover;
const _: fn(Consumer) -> Result<(), Error> = Consumer::close;

implements!(ConsumerOptions: AutoTraits + Clone + Debug + Default);
const _: fn() -> ConsumerOptions = ConsumerOptions::new;
const _: fn(ConsumerOptions, AckMode) -> ConsumerOptions = ConsumerOptions::ack_mode;
const _: fn(ConsumerOptions, &str) -> ConsumerOptions = ConsumerOptions::selector;
const _: fn(ConsumerOptions, &str) -> ConsumerOptions = ConsumerOptions::durable;
const _: fn(ConsumerOptions, u16) -> ConsumerOptions = ConsumerOptions::prefetch;
const _: fn(ConsumerOptions) -> ConsumerOptions = ConsumerOptions::exclusive;
const _: fn(ConsumerOptions) -> ConsumerOptions = ConsumerOptions::retroactive;
const _: fn(ConsumerOptions) -> ConsumerOptions = ConsumerOptions::no_local;

implements!(Error: AutoTraits + Clone + Debug + PartialEq + Eq + Display + std::error::Error);
const _: fn(&Error) -> ErrorKind = Error::kind;
const _: fn(MessageError) -> Error = From::from;

implements!(ErrorKind: AutoTraits + Clone + Copy + Debug + PartialEq + Eq + Hash);
const _: [ErrorKind; 13] = [
    ErrorKind::InvalidInput,
    ErrorKind::NoSuchHost,
    ErrorKind::ConnectionRefused,
    ErrorKind::Tls,
    ErrorKind::NotAuthorized,
    ErrorKind::TimedOut,
    ErrorKind::Disconnected,
    ErrorKind::InDoubt,
    ErrorKind::RolledBack,
    ErrorKind::BrokerFull,
    ErrorKind::Rejected,
    ErrorKind::ConsumerClosed,
    ErrorKind::Protocol,
];

implements!(Options: AutoTraits + Clone + Default + Debug);
const _: fn() -> Options = Options::new;
const _: fn(Options, &str, &str) -> Options = Options::credentials;
const _: fn(Options, &str) -> Options = Options::client_id;
const _: fn(Options, Duration) -> Options = Options::timeout;

#[cfg(feature = "tls")]
fn _options_ca_file(this: Options, path: impl Into<std::path::PathBuf>) -> Options {
    Options::ca_file(this, path)
}

#[cfg(feature = "tls")]
fn _options_client_certificate(
    this: Options,
    certificate: impl Into<std::path::PathBuf>,
    key: impl Into<std::path::PathBuf>,
) -> Options {
    Options::client_certificate(this, certificate, key)
}

implements!(Transaction: AutoTraits + Debug);
const _: fn(&mut Transaction, &Destination, Message) -> Result<(), Error> = Transaction::send;
const _: fn(&mut Transaction, &mut Consumer, Duration) -> Result<Option<Message>, Error> =
    Transaction::receive;
const _: fn(Transaction) -> Result<(), Error> = Transaction::commit;
const _: fn(Transaction) -> Result<(), Error> = Transaction::rollback;
