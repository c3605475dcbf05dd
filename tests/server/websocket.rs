use std::io::{self, Read, Write};

use tungstenite::client::IntoClientRequest;
use tungstenite::{Message, WebSocket};
use wireloop::{Settings, TestBroker};

use crate::process::{dial, http_get};
use crate::stomp::CONNECT;

fn broker(options: &str) -> TestBroker {
    let settings = Settings::default().in_memory().listen(&format!("ws://127.0.0.1:0?{options}"));
    TestBroker::with_settings(settings.unwrap()).unwrap()
}

fn open<S: Read + Write>(stream: S, origin: &str) -> Option<WebSocket<S>> {
    let mut request = "ws://localhost/stomp".into_client_request().unwrap();
    request.headers_mut().insert("Sec-WebSocket-Protocol", "v12.stomp".parse().unwrap());
    request.headers_mut().insert("Origin", origin.parse().unwrap());
    tungstenite::client(request, stream).ok().map(|(socket, _)| socket)
}

fn ask(socket: &mut WebSocket<impl Read + Write>, message: impl Into<Message>) -> Message {
    socket.send(message.into()).unwrap();
    socket.read().unwrap()
}

pub fn assert_round_trip(stream: impl Read + Write) {
    let mut socket = open(stream, "http://localhost:3000").unwrap();
    assert!(ask(&mut socket, CONNECT).to_text().unwrap().starts_with("CONNECTED"));
    assert_eq!(ask(&mut socket, Message::Ping("hello".into())), Message::Pong("hello".into()));
    socket.send("SUBSCRIBE\nid:1\ndestination:/queue/ws\n\n\0".into()).unwrap();

    let text = "é".repeat(200_000);
    let message = ask(&mut socket, format!("SEND\ndestination:/queue/ws\n\n{text}\0"));
    assert!(message.is_text() && message.to_text().unwrap().contains(&text));
    let message = ask(&mut socket, &b"SEND\ndestination:/queue/ws\ncontent-length:2\n\n\xFF\0\0"[..]);
    assert!(message.is_binary() && message.into_data().ends_with(b"\n\n\xFF\0\0\n"));
    assert!(ask(&mut socket, Message::Close(None)).is_close());
}

#[test]
fn each_stomp_frame_is_one_message_and_pings_and_closes_are_answered() {
    assert_round_trip(dial(broker("trace=false").address()));
}

#[test]
fn foreign_pages_need_to_be_allowed() {
    let (default, listed) = (broker("trace=false"), broker("allowedOrigins=https://shop.example"));
    assert!(open(dial(default.address()), "https://shop.example").is_none());
    assert!(open(dial(listed.address()), "https://shop.example").is_some());
    assert!(open(dial(listed.address()), "https://other.example").is_none());
}

#[test]
fn a_message_over_the_frame_size_gets_an_error_and_a_close() {
    let broker = broker("wireFormat.maxFrameSize=100000");
    let mut socket = open(dial(broker.address()), "http://localhost").unwrap();
    ask(&mut socket, CONNECT);
    let answer = ask(&mut socket, format!("SEND\ndestination:/queue/q\n\n{}\0", "x".repeat(3 << 20)));
    assert!(answer.to_text().unwrap().starts_with("ERROR"));
    assert!(socket.read().unwrap().is_close());
}

#[test]
fn plain_http_is_told_what_the_port_is_for_and_a_stalled_handshake_is_closed() {
    assert!(http_get(dial(broker("trace=false").address()), "/").starts_with("HTTP/1.1 426"));
    let impatient = broker("connectionTimeout=50");
    let mut stalled = dial(impatient.address());
    stalled.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    assert_eq!(io::read_to_string(stalled).unwrap(), "");
}
