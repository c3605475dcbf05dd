//! The embedded server and the test broker, at the root of the crate.

use std::fmt::{Debug, Display};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use wireloop::{
    Destination, HostConsumer, Message, Receipt, Server, ServerError, ServerErrorKind, Settings,
    Subscription, TestBroker,
};

use crate::AutoTraits;

implements!(HostConsumer: AutoTraits + Debug);

implements!(Receipt: AutoTraits + Clone + Debug);
const _: fn(&Receipt) -> Option<Result<(), ServerError>> = Receipt::outcome;

implements!(Server: Send + Unpin + mio::event::Source + AsFd + Debug);
const _: fn(&mut Server, &Destination, Message) -> Result<Receipt, ServerError> = Server::send;
const _: fn(&mut Server, &Subscription) -> Result<HostConsumer, ServerError> = Server::subscribe;
const _: fn(&mut Server, &mut HostConsumer) -> Result<Option<Message>, ServerError> = Server::receive;
const _: fn(&mut Server, &HostConsumer, &Message) -> Result<(), ServerError> = Server::acknowledge;
const _: fn(&mut Server, HostConsumer) = Server::unsubscribe;
const _: fn(&mut Server, &str, &str) -> Result<(), ServerError> = Server::delete_subscription;
const _: fn(Settings) -> Result<Server, ServerError> = Server::new;
const _: fn(Settings) -> Result<Server, ServerError> = Server::standby;
const _: fn(&mut Server, &Settings) -> Result<(), ServerError> = Server::reload;
const _: fn(Server) -> Result<(), ServerError> = Server::stop;
const _: fn(&mut Server, Option<Duration>) -> Result<(), ServerError> = Server::turn;
const _: fn(&Server) -> Option<Duration> = Server::next_timeout;
const _: fn(&Server) -> Vec<SocketAddr> = Server::addresses;
const _: fn(&Server) -> Vec<String> = Server::urls;
const _: fn(&Server) -> Option<SocketAddr> = Server::admin_address;
const _: fn(&Server) -> bool = Server::is_standby;

implements!(ServerError: AutoTraits + Clone + Debug + PartialEq + Eq + Display + std::error::Error);
const _: fn(&ServerError) -> ServerErrorKind = ServerError::kind;

implements!(ServerErrorKind: AutoTraits + Clone + Copy + Debug + PartialEq + Eq);
const _: [ServerErrorKind; 7] = [
    ServerErrorKind::Settings,
    ServerErrorKind::System,
    ServerErrorKind::Locked,
    ServerErrorKind::Storage,
    ServerErrorKind::Full,
    ServerErrorKind::Refused,
    ServerErrorKind::Closed,
];

implements!(Subscription: AutoTraits + Clone + Debug);
const _: fn(Destination) -> Subscription = Subscription::new;
const _: fn(Subscription, &str) -> Subscription = Subscription::selector;
const _: fn(Subscription, &str, &str) -> Subscription = Subscription::durable;
const _: fn(Subscription, u16) -> Subscription = Subscription::prefetch;

implements!(TestBroker: Send + Sync + Unpin + Debug);
const _: fn() -> Result<TestBroker, ServerError> = TestBroker::start;
const _: fn(Settings) -> Result<TestBroker, ServerError> = TestBroker::with_settings;
const _: fn(&TestBroker) -> &str = TestBroker::url;
const _: fn(&TestBroker) -> &[String] = TestBroker::urls;
const _: fn(&TestBroker) -> SocketAddr = TestBroker::address;
const _: fn(&TestBroker) -> &[SocketAddr] = TestBroker::addresses;
const _: fn(&TestBroker) -> Option<SocketAddr> = TestBroker::admin_address;
const _: fn(TestBroker) -> Result<(), ServerError> = TestBroker::stop;
