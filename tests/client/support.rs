use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime};

use wireloop::client::{AckMode, Connection, Consumer, ConsumerOptions};
use wireloop::{Destination, Message, TestBroker};

/// How long a test waits for what must happen.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The broker at `WIRELOOP_TEST_URL`, or one of the test's own.
pub struct Broker {
    pub url: String,
    _own: Option<TestBroker>,
}

impl Broker {
    pub fn start() -> Self {
        if let Ok(url) = std::env::var("WIRELOOP_TEST_URL") {
            return Self { url, _own: None };
        }
        let own = TestBroker::start().unwrap();
        Self { url: own.url().into(), _own: Some(own) }
    }

    pub fn connect(&self) -> Connection {
        Connection::open(&self.url).unwrap()
    }

    /// A new queue that holds these texts.
    pub fn queue_with(&self, texts: &[&str]) -> Destination {
        let (queue, connection) = (new_queue(), self.connect());
        texts.iter().for_each(|text| connection.send_pipelined(&queue, Message::text(text)).unwrap());
        connection.close().unwrap();
        queue
    }

    /// Takes all that a queue holds. A message of our own marks the end, so that no silence has to be timed.
    pub fn drain(&self, queue: &Destination) -> Vec<Message> {
        let connection = self.connect();
        connection.send(queue, Message::text("").with_jms_type("end")).unwrap();
        let mut consumer = connection.consumer(queue).unwrap();
        std::iter::repeat_with(|| next(&mut consumer))
            .take_while(|it| it.jms_type().as_deref() != Some("end"))
            .collect()
    }

    pub fn drain_texts(&self, queue: &Destination) -> Vec<String> {
        self.drain(queue).iter().map(text).collect()
    }
}

/// A name that no other test or run has used.
pub fn new_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
    format!("test.{}.{now}.{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

pub fn new_queue() -> Destination {
    Destination::queue(&new_name())
}

pub fn new_topic() -> Destination {
    Destination::topic(&new_name())
}

pub fn manual() -> ConsumerOptions {
    ConsumerOptions::new().ack_mode(AckMode::Manual)
}

#[track_caller]
pub fn next(consumer: &mut Consumer) -> Message {
    consumer.receive(PATIENCE).unwrap().expect("a message")
}

#[track_caller]
pub fn next_text(consumer: &mut Consumer) -> String {
    text(&next(consumer))
}

pub fn text(message: &Message) -> String {
    message.as_text().unwrap().into_owned()
}

pub fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

pub fn strs(strings: &[String]) -> Vec<&str> {
    strings.iter().map(String::as_str).collect()
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(5));
    }
}
