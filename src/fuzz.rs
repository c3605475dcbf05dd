//! Entry points for the fuzz targets of `tests/fuzz`. Each takes any bytes, and panics only on a bug.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::broker::{Broker, Closing, Flow, OutputSink, PeerId, PeerInfo};
use crate::command::primitive::{Entries, encode_map};
use crate::command::{BodyKind, Command, ConnectionId, Delivery, Described, Message, Millis, Outbound};
use crate::config::{ClientUrl, ListenerUri, Settings};
use crate::openwire::{Decoder, Encoder, Format, Offer, frame_len};
use crate::selector::Selector;
use crate::session::Session;
use crate::stomp::{Options, Stomp};
use crate::store::MemoryStore;

const LEN_MAX: usize = 1 << 20;

/// A byte that picks the format, then frames. What decodes must come back the same from its own encoding.
pub fn openwire(data: &[u8]) {
    for (format, command) in commands(data) {
        let _ = Described(&command).to_string();
        if let Command::WireFormatInfo(info) = &command {
            let _ = Offer::default().agree(info, 1);
        }
        let mut out = Outbound::default();
        Encoder::new(format).encode(&command, &mut out);
        let frame = out.chunks().collect::<Vec<_>>().concat();
        assert_eq!(Decoder::new(format).decode(&frame), Ok(Some(command)));
    }
}

/// The same input, as a client's commands to a broker.
pub fn broker(data: &[u8]) {
    let mut harness = Harness::new(None);
    harness.waiting.extend(commands(data).map(|(_, command)| command));
    harness.settle();
    harness.finish();
}

fn commands(data: &[u8]) -> impl Iterator<Item = (Format, Command)> {
    let (choice, mut rest) = data.split_first().map_or((0, data), |(choice, rest)| (*choice, rest));
    let format = Format {
        version: (choice & 0x0F).clamp(1, Format::VERSION_MAX),
        tight: choice & 0x10 != 0,
        stack_traces: choice & 0x20 != 0,
        cache_slots: [0, 4, 1024, 16383][usize::from(choice >> 6)],
    };
    let mut decoder = Decoder::new(format);
    let next = move || decoder.decode(rest.split_off(..frame_len(rest, LEN_MAX).ok()??)?).ok();
    std::iter::from_fn(next).flatten().map(move |command| (format, command))
}

/// A property map, which is also tried as every kind of body, in Rust and on its way to STOMP.
pub fn properties(data: &[u8]) {
    if let Ok(entries) = Entries::of(data).collect::<Result<Vec<_>, _>>() {
        let encoded = encode_map(entries);
        assert_eq!(encode_map(Entries::of(&encoded).map(Result::unwrap)), encoded);
    }
    let connection = ConnectionId::new("ID:fuzz");
    let mut session = Stomp::new(connection.clone(), &stomp_options());
    let mut opening = &b"CONNECT\n\n\0SUB\ndestination:q\ntransformation:jms-json\n\n\0"[..];
    while !opening.is_empty() {
        opening = &opening[session.feed(opening, 0, &mut Outbound::default()).unwrap()..];
    }
    let bytes = Some(Bytes::copy_from_slice(data));
    for kind in [BodyKind::Map, BodyKind::Stream, BodyKind::Text, BodyKind::Bytes] {
        let (content, marshalled_properties, compressed) =
            (bytes.clone(), bytes.clone(), data.contains(&b'x'));
        let mut message = Message { kind, content, marshalled_properties, compressed, ..Message::default() };
        let consumer = &connection.consumer(-1, 1);
        session.deliver(
            Delivery { consumer, message: &message, redeliveries: 0, departure: 0, shared_as: None },
            &mut Outbound::default(),
        );
        message.edit_properties(&["string"], &[]);
        let message = crate::Message::from_wire(message.into());
        let _ = (message.body(), message.properties());
    }
}

/// A selector, a NUL, and the properties to evaluate it on.
pub fn selector(data: &[u8]) {
    let (text, properties) = data.split_at(data.iter().position(|&byte| byte == 0).unwrap_or(data.len()));
    let message = Message {
        marshalled_properties: properties.get(1..).map(Bytes::copy_from_slice),
        correlation_id: Some("c".into()),
        ..Message::default()
    };
    if let Ok(selector) = Selector::parse(&String::from_utf8_lossy(text))
        && selector.matches(&message, 0)
    {
        assert!(matches!(selector.required_correlation_id(), None | Some(b"c")));
    }
}

/// A listener's URI or a client's URL.
pub fn uri(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let _ = text.parse::<ListenerUri>().map(|uri| uri.to_string());
    let _ = text.parse::<ClientUrl>().map(|url| url.to_string());
}

/// A byte that says how the rest is cut, then a STOMP client's bytes, with a broker behind the session.
pub fn stomp(data: &[u8]) {
    converse(Stomp::new(ConnectionId::new("ID:fuzz"), &stomp_options()), data);
}

/// An MQTT client's bytes, after one that says how they are cut.
#[cfg(feature = "mqtt")]
pub fn mqtt(data: &[u8]) {
    let options = crate::mqtt::Options { packet_len_max: LEN_MAX, in_flight_max: 2, ..Default::default() };
    converse(crate::mqtt::Mqtt::new(ConnectionId::new("ID:fuzz"), options), data);
}

/// An AMQP client's bytes, after one that says how they are cut.
#[cfg(feature = "amqp")]
pub fn amqp(data: &[u8]) {
    let options = crate::amqp::Options { message_len_max: LEN_MAX, producer_credit: 4, ..Default::default() };
    converse(crate::amqp::Amqp::new(ConnectionId::new("ID:fuzz"), options), data);
}

fn converse(session: impl Session + 'static, data: &[u8]) {
    let Some((piece_len, data)) = data.split_first() else { return };
    let (mut harness, mut input) = (Harness::new(Some(Box::new(session))), Vec::new());
    for piece in data.chunks(usize::from(*piece_len) + 1) {
        input.extend_from_slice(piece);
        while let Some(session) = harness.client.session.as_mut().filter(|_| !input.is_empty())
            && !harness.client.is_closed
        {
            match session.feed(&input, harness.now, &mut Outbound::default()) {
                Ok(0) => break,
                Ok(taken) => _ = input.drain(..taken),
                Err(_) => harness.client.is_closed = true,
            }
            harness.settle();
        }
    }
    harness.finish();
}

/// A WebSocket client's handshake, and its frames.
#[cfg(feature = "websocket")]
pub fn websocket(data: &[u8]) {
    crate::server::fuzz_websocket(data);
}

/// A request to the admin port. A whole one must not need more bytes than it says it took.
#[cfg(feature = "admin")]
pub fn http(data: &[u8]) {
    use crate::admin::Request;

    if let Ok(Some((_, len))) = Request::parse(data) {
        assert!(matches!(Request::parse(&data[..len]), Ok(Some((_, again))) if again == len));
    }
}

/// Damage to a data directory.
pub fn recovery(data: &[u8]) {
    crate::store::fuzz_recovery(data);
}

fn stomp_options() -> Options {
    Options { body_len_max: LEN_MAX, ..Options::default() }
}

/// One peer of a broker in memory, on a clock that jumps.
struct Harness {
    broker: Broker,
    client: Client,
    waiting: VecDeque<Command>,
    now: Millis,
}

struct Client {
    session: Option<Box<dyn Session>>,
    is_closed: bool,
}

impl Harness {
    const PEER: PeerId = PeerId { index: 0, generation: 0 };
    /// A client can keep a broker busy for ever, as with a job that repeats.
    const IDLE_TURNS: usize = 3;

    fn new(session: Option<Box<dyn Session>>) -> Self {
        let (now, store) = (1_700_000_000_000, Box::new(MemoryStore::new(LEN_MAX as u64)));
        let mut broker = Broker::open(&Settings::default(), store, now, "ID:broker".into()).unwrap();
        let address = "tcp://127.0.0.1:1";
        broker.connect(
            Self::PEER,
            PeerInfo { address: address.into(), listener: address.into(), is_trusted: false, subject: None },
        );
        Self { broker, client: Client { session, is_closed: false }, waiting: VecDeque::new(), now }
    }

    fn settle(&mut self) {
        for _ in 0..Self::IDLE_TURNS {
            if let Some(session) = &mut self.client.session {
                session.written(0);
                self.waiting.extend(std::iter::from_fn(|| session.poll_command()));
            }
            while !self.client.is_closed
                && self.broker.accepts_input(Self::PEER)
                && let Some(command) = self.waiting.pop_front()
            {
                if !matches!(command, Command::WireFormatInfo(_)) {
                    self.broker.handle(Self::PEER, command);
                    self.turn(1);
                }
            }
            self.turn(1);
        }
    }

    fn turn(&mut self, elapsed: Millis) {
        self.now += elapsed;
        self.broker.set_time(self.now);
        self.broker.work().unwrap();
        self.broker.commit().unwrap();
        self.broker.dispatch(&mut self.client);
        self.broker.maintain().unwrap();
    }

    fn finish(mut self) {
        self.turn(60_000);
        self.broker.disconnect(Self::PEER);
        self.turn(60_000);
        self.broker.close().unwrap();
    }
}

impl OutputSink for Client {
    fn send(&mut self, _: PeerId, command: Command) {
        if let Some(session) = &mut self.session {
            self.is_closed |= session.send(command, &mut Outbound::default()).is_err();
        }
    }

    fn deliver(&mut self, _: PeerId, delivery: Delivery<'_>) -> Flow {
        if let Some(session) = &mut self.session {
            session.deliver(delivery, &mut Outbound::default());
        }
        Flow::Open
    }

    fn admit(&mut self, _: PeerId) {}

    fn resume(&mut self, _: PeerId) {}

    fn close(&mut self, _: PeerId, _: Closing) {
        self.is_closed = true;
    }
}
