//! Tests of a session, in which the test plays both the client and the broker.

mod bodies;
mod framing;
mod messaging;

use super::{Options, Stomp};
use crate::command::{
    BodyKind, Command, ConnectionId, ConsumerId, Delivery, Destination, ExceptionResponse, FailureKind,
    Message, MessageId, Outbound, Response,
};
use crate::session::{Fatal, Session};

struct Peer {
    session: Stomp,
    out: Outbound,
}

impl Peer {
    fn new(options: &Options) -> Self {
        Self { session: Stomp::new(ConnectionId::new("ID:c"), options), out: Outbound::default() }
    }

    fn connected(version: &str) -> Self {
        Self::connected_with(version, &Options::default())
    }

    fn connected_with(version: &str, options: &Options) -> Self {
        let mut peer = Self::new(options);
        peer.confirmed(&format!("CONNECT\naccept-version:{version}\n\n\0"));
        assert!(peer.output().starts_with("CONNECTED\n"));
        peer
    }

    fn try_feed(&mut self, mut input: &[u8]) -> Result<Vec<Command>, Fatal> {
        while !input.is_empty() {
            let taken = self.session.feed(input, 1000, &mut self.out)?;
            assert!(taken > 0);
            input = &input[taken..];
        }
        Ok(self.commands())
    }

    fn feed(&mut self, input: &str) -> Vec<Command> {
        self.try_feed(input.as_bytes()).unwrap()
    }

    fn commands(&mut self) -> Vec<Command> {
        std::iter::from_fn(|| self.session.poll_command()).collect()
    }

    fn confirm(&mut self, command: &Command) -> Result<(), Fatal> {
        let response = Response { correlation_id: command.header().command_id, ..Default::default() };
        self.session.send(response.into(), &mut self.out)
    }

    fn reject(&mut self, command: &Command, reason: &str) -> Result<(), Fatal> {
        let response = ExceptionResponse {
            correlation_id: command.header().command_id,
            exception: Some(FailureKind::Security.because(reason).to_throwable()),
            ..Default::default()
        };
        self.session.send(response.into(), &mut self.out)
    }

    fn confirmed(&mut self, input: &str) -> Vec<Command> {
        let commands = self.feed(input);
        for command in commands.iter().filter(|command| command.header().response_required) {
            self.confirm(command).unwrap();
        }
        commands
    }

    fn subscribe(&mut self, headers: &str) -> ConsumerId {
        match &self.confirmed(&format!("SUBSCRIBE\n{headers}\nid:s\ndestination:/queue/q\n\n\0"))[..] {
            [Command::ConsumerInfo(info)] => info.consumer_id.clone().unwrap(),
            other => panic!("{other:?}"),
        }
    }

    fn sent(&mut self, headers: &str, body: &str) -> Message {
        match self.feed(&format!("SEND\n{headers}\ndestination:/queue/q\n\n{body}\0")).pop() {
            Some(Command::Message(message)) => *message,
            other => panic!("{other:?} {}", self.output()),
        }
    }

    fn deliver(&mut self, consumer: &ConsumerId, message: &Message) -> String {
        self.session.deliver(
            Delivery { consumer, message, redeliveries: 0, departure: 0, shared_as: None },
            &mut self.out,
        );
        self.output()
    }

    fn output(&mut self) -> String {
        let bytes = std::mem::take(&mut self.out).chunks().collect::<Vec<_>>().concat();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// Builds a message whose id is `ID:p:1:1:` followed by the number.
fn numbered(number: i64) -> Message {
    Message {
        kind: BodyKind::Text,
        destination: Some(Destination::queue("q")),
        message_id: Some(MessageId::new(&ConnectionId::new("ID:p").producer(1, 1), number)),
        ..Message::default()
    }
}

fn header<'a>(frame: &'a str, name: &str) -> Option<&'a str> {
    let lines = frame.lines().take_while(|line| !line.is_empty());
    lines.filter_map(|line| line.split_once(':')).find(|(key, _)| *key == name).map(|(_, value)| value)
}

fn body(frame: &str) -> &str {
    frame.split_once("\n\n").unwrap().1.strip_suffix("\0\n").unwrap()
}

/// Overwrites, drops and repeats a few bytes.
fn damage(random: &mut fastrand::Rng, clean: &[u8]) -> Vec<u8> {
    let mut bytes = clean.to_vec();
    for _ in 0..random.usize(1..6) {
        let at = random.usize(..bytes.len());
        match random.u8(..4) {
            0 => bytes[at] = random.u8(..),
            1 => bytes[at] = clean[random.usize(..clean.len())],
            2 => _ = bytes.remove(at),
            _ => _ = bytes.splice(at..at, clean.iter().skip(random.usize(..clean.len())).take(30).copied()),
        }
    }
    bytes
}
