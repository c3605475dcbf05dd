//! A broker inside a host's mio loop. One `Poll` serves a socket of the host's own and the broker's remote
//! clients, and the host sends and consumes in process beside them.
//!
//! A remote client orders a coffee and a sensor reports over UDP. The host answers the first, and turns
//! the second into a message.

use std::error::Error;
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use mio::net::UdpSocket;
use mio::{Events, Interest, Poll, Token};
use wireloop::client::Connection;
use wireloop::{Destination, Message, Server, Settings, Subscription};

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

const BROKER: Token = Token(0);
const SENSOR: Token = Token(1);

fn main() -> Outcome<()> {
    let mut poll = Poll::new()?;
    let mut server = Server::new(Settings::default().in_memory().listen("tcp://127.0.0.1:0")?)?;
    let mut sensor = UdpSocket::bind("127.0.0.1:0".parse()?)?;
    poll.registry().register(&mut server, BROKER, Interest::READABLE)?;
    poll.registry().register(&mut sensor, SENSOR, Interest::READABLE)?;

    let (url, sensor_address) = (server.urls().remove(0), sensor.local_addr()?);
    println!("the broker listens on {url}");
    let remote = thread::spawn(move || outside_world(&url, sensor_address));

    let mut orders = server.subscribe(&Subscription::new(Destination::queue("orders")))?;
    let news = Destination::queue("news");
    let (mut events, mut receipts) = (Events::with_capacity(16), Vec::new());
    while !remote.is_finished() {
        // The host has a timer of its own, to see whether the remote client is done.
        let own_timeout = Duration::from_millis(50);
        poll.poll(&mut events, Some(server.next_timeout().map_or(own_timeout, |due| due.min(own_timeout))))?;
        server.turn(Some(Duration::ZERO))?;

        while let Some(order) = server.receive(&mut orders)? {
            receipts.push(server.send(&news, Message::text(format!("{} is ready", order.as_text()?)))?);
            server.acknowledge(&orders, &order)?;
        }
        if events.iter().any(|event| event.token() == SENSOR) {
            let mut reading = [0; 64];
            while let Ok(len) = sensor.recv(&mut reading) {
                receipts.push(server.send(&news, Message::text(str::from_utf8(&reading[..len])?))?);
            }
        }
    }

    let received = remote.join().map_err(|_| "the remote client panicked")??;
    assert_eq!(received, ["coffee is ready", "21 degrees"]);
    for receipt in receipts {
        receipt.outcome().ok_or("a message was delivered before it was confirmed")??;
    }
    println!("the remote client received {received:?}");
    Ok(server.stop()?)
}

/// Orders, reports a temperature, and returns the news that came of each.
fn outside_world(url: &str, sensor: SocketAddr) -> Outcome<[String; 2]> {
    let connection = Connection::open(url)?;
    let mut news = connection.consumer(&Destination::queue("news"))?;
    let mut next = || -> Outcome<String> {
        let message = news.receive(Duration::from_secs(10))?.ok_or("the host has sent nothing")?;
        Ok(message.as_text()?.into_owned())
    };
    connection.send(&Destination::queue("orders"), Message::text("coffee"))?;
    let answer = next()?;
    std::net::UdpSocket::bind("127.0.0.1:0")?.send_to(b"21 degrees", sensor)?;
    Ok([answer, next()?])
}
