//! The admin port and a broker, without sockets and on a clock of the test's own.

mod actions;
mod bounds;
mod guards;
mod http;
mod messaging;
mod monitoring;
mod refusals;
mod tracing;
mod views;

use std::net::SocketAddr;

use base64::Engine;
use serde_json::Value;

use super::{Admin, Output};
use crate::broker::{Broker, Closing, Flow, OutputSink, PeerId, PeerInfo};
use crate::command::{
    Cacheable, Command, ConnectionId, ConnectionInfo, ConsumerId, ConsumerInfo, Delivery, Destination,
    DestinationKind, Message, MessageAck, Millis, RemoveInfo,
};
use crate::config::Settings;
use crate::store::{MemoryStore, Store};

const CLIENT: PeerId = PeerId { index: 0, generation: 0 };

struct Rig {
    admin: Admin,
    broker: Broker,
    now: Millis,
    /// Why the admin port gets no broker.
    absence: Option<&'static str>,
    inbox: Inbox,
    turns: usize,
    counter: u32,
}

#[derive(Default)]
struct Inbox {
    deliveries: Vec<(ConsumerId, Message)>,
    closed: Vec<PeerId>,
}

impl OutputSink for Inbox {
    fn send(&mut self, _: PeerId, command: Command) {
        assert!(!matches!(command, Command::ConnectionError(_)), "{command:?}");
    }

    fn deliver(&mut self, _: PeerId, delivery: Delivery<'_>) -> Flow {
        self.deliveries.push((delivery.consumer.clone(), delivery.to_message()));
        Flow::Open
    }

    fn admit(&mut self, _: PeerId) {}

    fn resume(&mut self, _: PeerId) {}

    fn close(&mut self, peer: PeerId, _: Closing) {
        self.closed.push(peer);
    }
}

#[derive(Debug)]
struct Reply {
    status: u16,
    head: String,
    body: String,
}

impl Reply {
    fn parse(text: &str) -> Self {
        let (head, mut rest) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no head in {text:?}"));
        let mut body = String::new();
        while head.contains("chunked") && !rest.is_empty() {
            let (len, tail) = rest.split_once("\r\n").unwrap();
            let len = usize::from_str_radix(len, 16).unwrap();
            body += &tail[..len];
            rest = &tail[len + 2..];
        }
        Self { status: head[9..12].parse().unwrap(), head: head.into(), body: body + rest }
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|cause| panic!("{cause} in {self:?}"))
    }
}

impl Rig {
    fn new() -> Self {
        Self::with(&Settings::default(), "127.0.0.1:8161")
    }

    fn from_toml(toml: &str) -> Self {
        Self::with(&Settings::from_toml(toml).unwrap(), "127.0.0.1:8161")
    }

    fn with(settings: &Settings, bound: &str) -> Self {
        Self::on(Box::new(MemoryStore::new(1 << 30)), settings, bound)
    }

    /// One client is connected, as `worker`.
    fn on(store: Box<dyn Store>, settings: &Settings, bound: &str) -> Self {
        let now = 1_700_000_000_000;
        let mut broker = Broker::open(settings, store, now, "ID:test".into()).unwrap();
        let peer = PeerInfo {
            address: "tcp://127.0.0.1:5000".into(),
            listener: "tcp://127.0.0.1:61616".into(),
            is_trusted: settings.access.console_needs_login(),
            subject: None,
        };
        broker.connect(CLIENT, peer);
        let info = ConnectionInfo {
            connection_id: Some(connection()),
            client_id: Some("worker".into()),
            ..Default::default()
        };
        broker.handle(CLIENT, info.into());
        let admin = Admin::new(settings, bound.parse().unwrap(), now);
        Self { admin, broker, now, absence: None, inbox: Inbox::default(), turns: 0, counter: 0 }
    }

    fn next_number(&mut self) -> u32 {
        self.counter += 1;
        self.counter
    }

    fn turn(&mut self) {
        self.turns += 1;
        self.broker.set_time(self.now);
        self.broker.work().unwrap();
        self.admin.turn(self.now, self.absence.map_or(Ok(&mut self.broker), Err));
        self.broker.dispatch(&mut self.inbox);
        self.broker.commit_and_wait().unwrap();
        self.broker.dispatch(&mut self.inbox);
        self.broker.maintain().unwrap();
    }

    fn is_busy(&self) -> bool {
        [self.admin.next_deadline(Some(&self.broker)), self.broker.next_deadline()]
            .into_iter()
            .flatten()
            .any(|due| due <= self.now)
    }

    fn open(&mut self) -> PeerId {
        let peer = PeerId { index: self.next_number(), generation: 0 };
        self.admin.open(peer, SocketAddr::from(([127, 0, 0, 1], 40000)), self.now);
        peer
    }

    /// Runs turns until nothing is left to do. Returns all that was written, and how the last connection
    /// ended.
    fn settle(&mut self) -> (String, Option<Output>) {
        let (mut written, mut end) = (Vec::new(), None);
        for _ in 0..10_000 {
            self.turn();
            while let Some((peer, output)) = self.admin.poll_output() {
                match output {
                    Output::Bytes(bytes) => {
                        written.extend(bytes);
                        self.admin.drained(peer);
                    }
                    Output::Resume => {}
                    Output::Close | Output::Abort => end = Some(output),
                }
            }
            if !self.is_busy() {
                return (String::from_utf8(written).unwrap(), end);
            }
        }
        panic!("the broker and its admin port never come to rest");
    }

    fn begin(&mut self, line: &str, headers: &[&str], body: &str) -> PeerId {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let peer = self.open();
        let request = format!("{line} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        self.admin.receive(peer, request.as_bytes());
        peer
    }

    fn ask(&mut self, line: &str, headers: &[&str], body: &str) -> Reply {
        let peer = self.begin(line, headers, body);
        let (written, _) = self.settle();
        self.admin.disconnect(peer);
        Reply::parse(&written)
    }

    #[track_caller]
    fn succeed(&mut self, line: &str, body: &str) -> Value {
        let reply = self.ask(line, &[], body);
        assert_eq!(reply.status, 200, "{line}: {}", reply.body);
        reply.json()
    }

    #[track_caller]
    fn get(&mut self, path: &str) -> Value {
        self.succeed(&format!("GET /api/{path}"), "")
    }

    #[track_caller]
    fn post(&mut self, path: &str, body: Value) -> Value {
        self.succeed(&format!("POST /api/{path}"), &body.to_string())
    }

    fn depth(&mut self, queue: &str) -> u64 {
        self.get(&format!("destinations/{queue}"))["depth"].as_u64().unwrap()
    }

    fn send(&mut self, destination: &str, message: crate::Message) {
        let id = (&connection().producer(-1, 1), self.next_number().into());
        let wire = message.into_wire(&destination.parse().unwrap(), id, self.now).unwrap();
        self.broker.handle(CLIENT, Command::Message(wire));
    }

    /// Sends texts from "0" on, each with its number as the property `n`.
    fn fill(&mut self, destination: &str, count: i32) {
        for n in 0..count {
            self.send(destination, crate::Message::text(n.to_string()).with_property("n", n));
        }
        self.settle();
    }

    fn consume(&mut self, destination: &str, info: ConsumerInfo) -> ConsumerId {
        let id = connection().consumer(-1, self.next_number().into());
        let destination = Some(Destination::parse(destination, DestinationKind::Queue));
        self.broker
            .handle(CLIENT, ConsumerInfo { consumer_id: Some(id.clone()), destination, ..info }.into());
        self.settle();
        id
    }

    fn close(&mut self, consumer: &ConsumerId) {
        self.broker.handle(
            CLIENT,
            RemoveInfo { object_id: Some(consumer.to_object()), ..Default::default() }.into(),
        );
        self.settle();
    }

    /// Lets time pass, and returns what was written meanwhile.
    fn wait(&mut self, millis: Millis) -> String {
        let before = self.settle().0;
        self.now += millis;
        before + &self.settle().0
    }

    /// Acknowledges the oldest delivery.
    fn acknowledge(&mut self, ack_type: u8) {
        let (consumer, message) = self.inbox.deliveries.remove(0);
        let ack = MessageAck {
            consumer_id: Some(consumer),
            destination: message.destination,
            ack_type,
            first_message_id: message.message_id.clone(),
            last_message_id: message.message_id,
            message_count: 1,
            ..Default::default()
        };
        self.broker.handle(CLIENT, ack.into());
        self.settle();
    }
}

/// `shop` may use only `orders`, and `prometheus` is a scraper.
const USERS: &str = "
    user = [
        { name = 'ada', password = 'pw', groups = ['admins'] },
        { name = 'shop', password = 'pw', groups = ['sellers'] },
        { name = 'prometheus', password = 'pw', scraper = true },
    ]
    permission = [{ queue = 'orders', read = ['sellers'], write = ['sellers'], admin = ['sellers'] }]
";

fn login(credentials: &str) -> String {
    format!("Authorization: Basic {}", base64::engine::general_purpose::STANDARD.encode(credentials))
}

fn connection() -> ConnectionId {
    ConnectionId::new("ID:client")
}

fn prefetch(prefetch_size: i32) -> ConsumerInfo {
    ConsumerInfo { prefetch_size, ..Default::default() }
}

/// One field of each item of a listing.
fn column(listing: &Value, name: &str) -> Value {
    listing["items"].as_array().unwrap().iter().map(|item| item[name].clone()).collect()
}
