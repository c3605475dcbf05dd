use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use rustix::process::Signal;
use tempfile::TempDir;
use wireloop::client::{Connection, ErrorKind};
use wireloop::{Destination, Message};

use crate::PATIENCE;
use crate::process::{Process, STARTED, dial, http_get};

#[test]
fn a_standby_takes_over_from_a_killed_broker_and_a_failover_client_carries_on() {
    let data = TempDir::new().unwrap();
    let data = data.path().to_str().unwrap();
    // No other test uses this address, so the port stays free while nobody has it.
    let host = if cfg!(target_os = "linux") { "127.0.0.77" } else { "127.0.0.1" };
    let spare = TcpListener::bind((host, 0)).unwrap().local_addr().unwrap();
    let mut first = Process::start(&["--data", data, "--listen=tcp://127.0.0.1:0"]);
    let second = Process::spawn(&["--data", data, &format!("--listen=tcp://{spare}"), "--admin=127.0.0.1:0"]);
    second.line_with("waiting on standby");

    let health = |path| http_get(dial(second.address("http")), path);
    assert!(health("/health/live").starts_with("HTTP/1.1 200"));
    let ready = health("/health/ready");
    assert!(ready.starts_with("HTTP/1.1 503") && ready.contains("standby"), "{ready}");
    assert!(TcpStream::connect(spare).is_err() && !second.log().contains(STARTED));

    let url = format!("failover:(tcp://{},tcp://{spare})?randomize=false", first.address("tcp"));
    let (connection, queue) = (Connection::open(&url).unwrap(), Destination::queue("q"));
    for number in 0..200 {
        if number == 100 {
            first.signal(Signal::KILL);
            first.exit_status();
        }
        let send = || connection.send(&queue, Message::text(number.to_string()));
        // The client cannot know that the broker was dead before that send.
        send().or_else(|error| if error.kind() == ErrorKind::InDoubt { send() } else { Err(error) }).unwrap();
    }
    let mut consumer = connection.consumer(&queue).unwrap();
    for number in 0..200 {
        assert_eq!(consumer.receive(PATIENCE).unwrap().unwrap().as_text().unwrap(), number.to_string());
    }
    assert!(consumer.receive(Duration::ZERO).unwrap().is_none());
    assert!(health("/health/ready").starts_with("HTTP/1.1 200") && second.log().contains(STARTED));
}

#[test]
fn a_standby_with_the_same_addresses_gets_them_at_the_take_over_and_can_be_stopped() {
    let data = TempDir::new().unwrap();
    let data = data.path().to_str().unwrap();
    let host = if cfg!(target_os = "linux") { "127.0.0.78" } else { "127.0.0.1" };
    let first =
        Process::start(&["--data", data, &format!("--listen=tcp://{host}:0"), &format!("--admin={host}:0")]);
    let (listen, admin) =
        (format!("--listen=tcp://{}", first.address("tcp")), first.address("http").to_string());
    let [second, mut third] = [(); 2].map(|()| Process::spawn(&["--data", data, &listen, "--admin", &admin]));
    second.line_with("it will be opened at the take-over");
    third.line_with("waiting on standby");
    third.signal(Signal::TERM);
    assert!(third.exit_status().success());

    first.signal(Signal::TERM);
    let second = second.started();
    assert_eq!(second.address("tcp"), first.address("tcp"));
    assert!(http_get(dial(first.address("http")), "/health/ready").starts_with("HTTP/1.1 200"));
}

#[test]
fn a_broker_whose_lock_file_is_gone_stops() {
    let data = TempDir::new().unwrap();
    let mut broker = Process::start(&["--data", data.path().to_str().unwrap(), "--listen=tcp://127.0.0.1:0"]);
    let connection = Connection::open(&format!("tcp://{}", broker.address("tcp"))).unwrap();
    std::fs::remove_file(data.path().join("lock")).unwrap();
    crate::wait_for("a refused send", || connection.send(&Destination::queue("q"), Message::text("x")).err());
    assert_eq!(broker.exit_status().code(), Some(1));
    broker.line_with("lock");
}
