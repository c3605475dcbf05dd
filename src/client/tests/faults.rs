use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::mpsc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::mock::{Mock, TIMEOUT, dispatch};
use super::{note, open, open_with_short_timeout, queue};
use crate::client::{Connection, ConsumerOptions, ErrorKind, Options};
use crate::command::{ExceptionResponse, Header, KeepAliveInfo, Response};
use crate::message::Message;

/// An address that is ours, and at which nothing listens.
fn dead_port() -> (Socket, String) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let url = format!("tcp://{}", socket.local_addr().unwrap().as_socket().unwrap());
    (socket, url)
}

#[test]
fn each_failure_to_connect_has_its_kind() {
    let (_port, url) = dead_port();
    let kind = |url: &str| Connection::open(url).unwrap_err().kind();
    assert_eq!(kind(&url), ErrorKind::ConnectionRefused);
    assert_eq!(
        kind(&format!("failover:({url})?startupMaxReconnectAttempts=2")),
        ErrorKind::ConnectionRefused
    );
    assert_eq!(kind(&format!("failover:({url})?timeout=50")), ErrorKind::TimedOut);
    assert_eq!(kind(&url.replace("tcp", "amqp")), ErrorKind::InvalidInput);
    // A DNS label of this length is refused without asking any name server.
    assert_eq!(kind(&format!("tcp://{}.invalid:1", "x".repeat(70))), ErrorKind::NoSuchHost);
}

#[test]
fn failover_passes_over_a_broker_that_is_down() {
    let ((_port, dead), mock) = (dead_port(), Mock::new(|peer| peer.serve_to_the_end()));
    open(&format!("failover:({dead},{})?randomize=false", mock.url)).close().unwrap();
}

#[test]
fn a_peer_that_is_silent_or_speaks_another_protocol_is_named() {
    for (greeting, timeout, kind) in [
        (&b""[..], Duration::from_millis(50), ErrorKind::TimedOut),
        (b"\0\0\0\x20\x01Active", Duration::from_millis(50), ErrorKind::TimedOut),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", TIMEOUT, ErrorKind::Protocol),
        (b"\0\xFF\xFF\xFF\x01ActiveMQ", TIMEOUT, ErrorKind::Protocol),
    ] {
        let mock = Mock::listening(move |listener| {
            let (mut socket, _) = listener.accept().unwrap();
            let _ = socket.write_all(greeting).and_then(|()| io::copy(&mut socket, &mut io::sink()));
        });
        let error = Connection::open_with(&mock.url, Options::new().timeout(timeout)).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains("OpenWire port"), "{error:?}");
    }
}

#[test]
fn a_late_or_stray_response_is_not_taken_for_another() {
    let mock = Mock::new(|peer| {
        let [late, refused] = [(); 2].map(|()| peer.serve_until("Message"));
        peer.confirm(&late);
        peer.send(Response { correlation_id: -7, ..Response::default() });
        peer.send(ExceptionResponse { correlation_id: refused.header().command_id, ..Default::default() });
        peer.serve_to_the_end();
    });
    let connection = open_with_short_timeout(&mock.url);
    assert_eq!(connection.send(&queue(), note()).unwrap_err().kind(), ErrorKind::TimedOut);
    connection.shared.lock().timeout = TIMEOUT;
    assert_eq!(connection.send(&queue(), note()).unwrap_err().kind(), ErrorKind::Rejected);
    connection.close().unwrap();
}

#[test]
fn chatter_does_not_put_off_a_time_out() {
    let mock = Mock::new(|peer| {
        while peer.send(KeepAliveInfo { header: Header { command_id: 0, response_required: true } }) {}
    });
    assert_eq!(open_with_short_timeout(&mock.url).flush().unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn a_broker_that_stops_reading_times_the_sends_out() {
    let (done, wait) = mpsc::channel::<()>();
    let mock = Mock::new(move |_| wait.recv().unwrap_or_default());
    let connection = open_with_short_timeout(&format!("{}?jms.producerWindowSize=2000000000", mock.url));
    let large = Message::bytes(vec![0; 1 << 20]);
    let error = (0..200).find_map(|_| connection.send_pipelined(&queue(), large.clone()).err());
    assert_eq!(error.unwrap().kind(), ErrorKind::TimedOut);
    drop((connection, done));
}

#[test]
fn a_pull_or_a_browse_that_never_ends_times_out() {
    let mock = Mock::new(|peer| peer.serve_to_the_end());
    let connection = open(&mock.url);
    let mut consumer = connection.consumer_with(&queue(), ConsumerOptions::new().prefetch(0)).unwrap();
    let mut browser = connection.browse(&queue(), None).unwrap();
    connection.shared.lock().timeout = Duration::from_millis(50);
    assert_eq!(consumer.receive(Duration::ZERO).unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(browser.next().unwrap().unwrap_err().kind(), ErrorKind::TimedOut);
    assert!(browser.next().is_none());
}

#[test]
fn a_browse_that_is_cut_short_does_not_pass_for_complete() {
    let mock = Mock::new(|peer| {
        let browser = peer.await_consumer();
        peer.send(dispatch(&browser, 1));
    });
    let last = open(&mock.url).browse(&queue(), None).unwrap().last();
    assert_eq!(last.unwrap().unwrap_err().kind(), ErrorKind::Disconnected);
}

#[test]
fn a_frame_that_cannot_be_read_ends_the_connection() {
    for frame in [&b"\x7F\xFF\xFF\xFF"[..], b"\x80\0\0\0", b"\0\0\0\x01\xEE", b"\0\0\0\x02\x15\x05"] {
        let mock = Mock::new(move |peer| {
            peer.serve_until("FlushCommand");
            peer.socket.write_all(frame).unwrap();
            peer.ignore_to_the_end();
        });
        assert_eq!(open(&mock.url).flush().unwrap_err().kind(), ErrorKind::Protocol);
    }
}

#[test]
fn a_flood_of_messages_ends_the_connection_before_the_memory() {
    let mock = Mock::new(|peer| {
        let consumer = peer.await_consumer();
        peer.send(dispatch(&consumer, 1));
        let flood = peer.encode(dispatch(&consumer, 2)).repeat(1000);
        while peer.socket.write_all(&flood).is_ok() {}
    });
    let connection = open(&mock.url);
    let _consumer = connection.consumer(&queue()).unwrap();
    assert_eq!(connection.flush().unwrap_err().kind(), ErrorKind::Protocol);
}

#[test]
fn damaged_dispatches_neither_panic_nor_hang() {
    for seed in 0..200 {
        let mock = Mock::new(move |peer| {
            let (consumer, mut random) = (peer.await_consumer(), fastrand::Rng::with_seed(seed));
            let mut frames: Vec<_> =
                (1..4).flat_map(|sequence| peer.encode(dispatch(&consumer, sequence))).collect();
            for _ in 0..3 {
                let at = random.usize(..frames.len());
                frames[at] = random.u8(..);
            }
            let _ = peer.socket.write_all(&frames).and_then(|()| peer.socket.shutdown(Shutdown::Write));
            let _ = io::copy(&mut peer.socket, &mut io::sink());
        });
        let error = open(&mock.url).consumer(&queue()).and_then(|mut consumer| -> Result<(), _> {
            loop {
                let message = consumer.receive(TIMEOUT)?.expect("the end of the stream is an error");
                drop((message.body(), message.properties()));
            }
        });
        assert_ne!(error.unwrap_err().kind(), ErrorKind::TimedOut, "seed {seed}");
    }
}
