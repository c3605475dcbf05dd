//! A broker that does only what a test tells it to.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::command::{
    BodyKind, Command, ConnectionId, ConnectionInfo, ConsumerInfo, Message, MessageDispatch, MessageId,
    Outbound, Response,
};
use crate::openwire::{Decoder, Encoder, Format, Offer};

pub const TIMEOUT: Duration = Duration::from_secs(60);

/// A scripted broker. Dropping it waits for the script, and fails the test if the script has failed.
pub struct Mock {
    pub url: String,
    script: Option<JoinHandle<()>>,
}

impl Mock {
    pub fn listening(script: impl FnOnce(&TcpListener) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("tcp://{}", listener.local_addr().unwrap());
        Self { url, script: Some(thread::spawn(move || script(&listener))) }
    }

    /// The script starts when a client has logged in.
    pub fn new(script: impl FnOnce(&mut Peer) + Send + 'static) -> Self {
        Self::listening(|listener| script(&mut Peer::accept(listener)))
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        if let Some(script) = self.script.take().filter(|_| !thread::panicking()) {
            script.join().unwrap();
        }
    }
}

pub struct Peer {
    pub socket: TcpStream,
    pub agreed: Offer,
    pub login: ConnectionInfo,
    encoder: Encoder,
    decoder: Decoder,
}

impl Peer {
    pub fn accept(listener: &TcpListener) -> Self {
        let (socket, _) = listener.accept().unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.set_nodelay(true).unwrap();
        let (encoder, decoder) = (Encoder::new(Format::HANDSHAKE), Decoder::new(Format::HANDSHAKE));
        let agreed = Offer { provider: Some("ActiveMQ".into()), ..Offer::default() };
        let mut peer = Self { socket, agreed, login: ConnectionInfo::default(), encoder, decoder };
        peer.send(peer.agreed.to_info());
        let Some(Command::WireFormatInfo(offer)) = peer.read() else { panic!("no offer") };
        peer.agreed = peer.agreed.agree(&offer, 1).unwrap();
        (peer.encoder, peer.decoder) = (Encoder::new(peer.agreed.format), Decoder::new(peer.agreed.format));
        if let Command::ConnectionInfo(login) = peer.serve_through("ConnectionInfo") {
            peer.login = login;
        }
        peer.serve_through("ProducerInfo");
        peer
    }

    /// Reads the next command, or returns `None` when the client has hung up.
    pub fn read(&mut self) -> Option<Command> {
        let mut frame = vec![0; 4];
        self.socket.read_exact(&mut frame).ok()?;
        frame.resize(4 + u32::from_be_bytes(*frame.first_chunk()?) as usize, 0);
        self.socket.read_exact(&mut frame[4..]).ok()?;
        self.decoder.decode(&frame).unwrap()
    }

    pub fn encode(&mut self, command: impl Into<Command>) -> Vec<u8> {
        let mut frame = Outbound::default();
        self.encoder.encode(&command.into(), &mut frame);
        frame.chunks().collect::<Vec<_>>().concat()
    }

    /// Sends a command, and returns whether the client is still connected.
    pub fn send(&mut self, command: impl Into<Command>) -> bool {
        let frame = self.encode(command);
        self.socket.write_all(&frame).is_ok()
    }

    pub fn confirm(&mut self, command: &Command) {
        if command.header().response_required {
            self.send(Response { correlation_id: command.header().command_id, ..Response::default() });
        }
    }

    /// Confirms all commands before the next one of that name, and returns that one.
    pub fn serve_until(&mut self, name: &str) -> Command {
        loop {
            let command = self.read().unwrap_or_else(|| panic!("no {name}"));
            if Command::name_of(crate::command::Nested::code(&command)) == Some(name) {
                return command;
            }
            self.confirm(&command);
        }
    }

    pub fn serve_through(&mut self, name: &str) -> Command {
        let command = self.serve_until(name);
        self.confirm(&command);
        command
    }

    pub fn serve_to_the_end(&mut self) {
        while let Some(command) = self.read() {
            self.confirm(&command);
        }
    }

    pub fn ignore_to_the_end(&mut self) {
        while self.read().is_some() {}
    }

    pub fn await_consumer(&mut self) -> ConsumerInfo {
        let Command::ConsumerInfo(info) = self.serve_through("ConsumerInfo") else { unreachable!() };
        info
    }
}

pub fn dispatch(consumer: &ConsumerInfo, sequence: i64) -> MessageDispatch {
    let message_id = Some(MessageId::new(&ConnectionId::new("mock").producer(1, 1), sequence));
    MessageDispatch {
        consumer_id: consumer.consumer_id.clone(),
        destination: consumer.destination.clone(),
        message: Some(Box::new(Message { kind: BodyKind::Map, message_id, ..Message::default() })),
        ..MessageDispatch::default()
    }
}
