//! STOMP listeners, and a client for the other tests.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use wireloop::{Settings, TestBroker};

use crate::process::dial;

pub const CONNECT: &str = "CONNECT\naccept-version:1.2\n\n\0";

pub struct Stomp<S = TcpStream>(pub BufReader<S>);

impl Stomp {
    pub fn connect(address: SocketAddr) -> Self {
        Self::over(dial(address)).unwrap()
    }

    /// The answer to a login.
    pub fn log_in(address: SocketAddr, user: &str, password: &str) -> String {
        let frame = format!("CONNECT\naccept-version:1.2\nlogin:{user}\npasscode:{password}\n\n\0");
        Self(BufReader::new(dial(address))).ask(&frame).unwrap()
    }
}

impl<S: Read + Write> Stomp<S> {
    pub fn over(stream: S) -> io::Result<Self> {
        let mut client = Self(BufReader::new(stream));
        let answer = client.ask(CONNECT)?;
        if answer.starts_with("CONNECTED") { Ok(client) } else { Err(io::Error::other(answer)) }
    }

    pub fn ask(&mut self, frame: &str) -> io::Result<String> {
        self.0.get_mut().write_all(frame.as_bytes())?;
        self.next_frame()
    }

    pub fn next_frame(&mut self) -> io::Result<String> {
        let mut frame = Vec::new();
        self.0.read_until(0, &mut frame)?;
        Ok(String::from_utf8_lossy(&frame).trim_start().to_owned())
    }

    #[track_caller]
    pub fn send(&mut self, queue: &str, body: &str) {
        let frame = format!("SEND\ndestination:/queue/{queue}\npersistent:true\nreceipt:1\n\n{body}\0");
        assert!(self.ask(&frame).unwrap().starts_with("RECEIPT"));
    }

    #[track_caller]
    pub fn assert_receives(&mut self, queue: &str, body: &str) {
        let message = self.ask(&format!("SUBSCRIBE\nid:{queue}\ndestination:/queue/{queue}\n\n\0")).unwrap();
        assert!(message.starts_with("MESSAGE") && message.ends_with(&format!("\n\n{body}\0")));
    }
}

fn broker(options: &str) -> TestBroker {
    let settings = Settings::default().in_memory().listen(&format!("stomp://127.0.0.1:0?{options}"));
    TestBroker::with_settings(settings.unwrap()).unwrap()
}

#[test]
fn a_client_that_writes_everything_and_closes_its_side_is_served_in_full() {
    let (broker, body) = (broker("trace=false"), "x".repeat(300_000));
    let mut stream = dial(broker.address());
    write!(stream, "{CONNECT}SEND\ndestination:/queue/q\nreceipt:7\n\n{body}\0").unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    assert!(io::read_to_string(stream).unwrap().contains("receipt-id:7"));
    Stomp::connect(broker.address()).assert_receives("q", &body);
}

#[test]
fn automatic_acks_keep_a_subscription_going_past_its_prefetch() {
    let broker = broker("trace=false");
    let mut client = Stomp::connect(broker.address());
    (0..50).for_each(|number| client.send("q", &number.to_string()));
    let first = client.ask("SUBSCRIBE\nid:1\ndestination:/queue/q\nactivemq.prefetchSize:1\n\n\0").unwrap();
    assert!(first.ends_with("\n0\0"));
    (1..50).for_each(|number| assert!(client.next_frame().unwrap().ends_with(&format!("\n{number}\0"))));
}

#[test]
fn heart_beats_are_written_and_silence_ends_in_an_error_frame() {
    let broker = broker("trace=false");
    let mut listener = Stomp(BufReader::new(dial(broker.address())));
    listener.ask("CONNECT\naccept-version:1.2\nheart-beat:0,20\n\n\0").unwrap();
    let mut beats = [0; 4];
    listener.0.read_exact(&mut beats).unwrap();
    assert_eq!(&beats, b"\n\n\n\n");

    let mut silent = Stomp(BufReader::new(dial(broker.address())));
    silent.ask("CONNECT\naccept-version:1.2\nheart-beat:20,0\n\n\0").unwrap();
    let error = silent.next_frame().unwrap();
    assert!(error.starts_with("ERROR") && error.contains("silent"), "{error}");
}

#[test]
fn a_client_that_never_connects_is_told_so() {
    let broker = broker("connectionTimeout=50");
    let answer = io::read_to_string(dial(broker.address())).unwrap();
    assert!(answer.starts_with("ERROR") && answer.contains("connectionTimeout"), "{answer}");
}
