//! Networks of wireloops, and `wireloop move` between them. `tests/interop/network` tries both with ActiveMQ.

mod defects;
mod operating;
mod transfer;

use std::fs;

use serde_json::Value;
use tempfile::TempDir;
use wireloop::client::{Connection, Consumer, ConsumerOptions, Options};
use wireloop::{Destination, Message};

use crate::process::{Process, dial, http_get};
use crate::{PATIENCE, wait_for};

struct Node {
    process: Process,
    name: &'static str,
    home: TempDir,
}

impl Node {
    fn start(name: &'static str, settings: &str) -> Self {
        Self::start_in(TempDir::new().unwrap(), name, settings)
    }

    fn start_in(home: TempDir, name: &'static str, settings: &str) -> Self {
        let listen = "listen = ['tcp://127.0.0.1:0', 'stomp://127.0.0.1:0']";
        let listen = if settings.starts_with("listen") { "" } else { listen };
        let file = home.path().join("wireloop.toml");
        let text =
            format!("broker_name = '{name}'\ndata = 'data'\nadmin = '127.0.0.1:0'\n{listen}\n{settings}");
        fs::write(&file, text).unwrap();
        Self { process: Process::start(&["--config", file.to_str().unwrap()]), name, home }
    }

    /// Kills the broker, and starts it on other ports.
    fn crash(self, settings: &str) -> Self {
        drop(self.process);
        Self::start_in(self.home, self.name, settings)
    }

    fn url(&self) -> String {
        format!("tcp://{}", self.process.address("tcp"))
    }

    /// Returns the settings with which another broker dials this one.
    fn entry(&self, keys: &str) -> String {
        format!("[[network]]\nuri = 'static:({})?maxReconnectDelay=50ms'\n{keys}\n", self.url())
    }

    fn connect(&self) -> Connection {
        Connection::open(&self.url()).unwrap()
    }

    fn send(&self, to: &str, texts: impl IntoIterator<Item = impl ToString>) {
        let connection = self.connect();
        for text in texts {
            connection.send_pipelined(&to.parse().unwrap(), Message::text(text.to_string())).unwrap();
        }
        connection.close().unwrap();
    }

    fn consumer(&self, from: &str) -> Consumer {
        self.connect().consumer(&from.parse().unwrap()).unwrap()
    }

    fn durable(&self, topic: &str, name: &str) -> Consumer {
        let connection = Connection::open_with(&self.url(), Options::new().client_id(name)).unwrap();
        connection.consumer_with(&Destination::topic(topic), ConsumerOptions::new().durable(name)).unwrap()
    }

    fn browse(&self, queue: &str) -> Vec<Message> {
        self.connect().browse(&Destination::queue(queue), None).unwrap().map(Result::unwrap).collect()
    }

    fn get(&self, path: &str) -> String {
        http_get(dial(self.process.address("http")), path)
    }

    fn rows(&self, listing: &str) -> Vec<Value> {
        let response = self.get(&format!("/api/{listing}"));
        let json = &response[response.find('{').unwrap()..=response.rfind('}').unwrap()];
        serde_json::from_str::<Value>(json).unwrap()["items"].as_array().unwrap().clone()
    }

    /// Waits until a field has this value in some row.
    #[track_caller]
    fn await_row(&self, listing: &str, field: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        wait_for(&format!("{field} = {value} in {listing}"), || {
            self.rows(listing).into_iter().find(|row| row[field] == value)
        })
    }

    /// Returns when this broker has heard of all that has happened to the other's consumers, since that travels in order.
    fn hear_from(&self, other: &Self) {
        let queue = format!("fence.{}", fastrand::u64(..));
        let mut consumer = other.consumer(&queue);
        self.send(&queue, ["fence"]);
        assert_eq!(texts(&mut consumer, 1), ["fence"]);
    }
}

/// Returns a broker that dials, and the one that it dials.
fn pair(keys: &str) -> (Node, Node) {
    let b = Node::start("b", "");
    (Node::start("a", &b.entry(keys)), b)
}

#[track_caller]
fn texts(consumer: &mut Consumer, count: usize) -> Vec<String> {
    (0..count).map(|_| text(&consumer.receive(PATIENCE).unwrap().expect("a message"))).collect()
}

fn text(message: &Message) -> String {
    message.as_text().unwrap().into_owned()
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}
