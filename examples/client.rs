//! The blocking client: a work queue, a transaction, and a request with its reply.
//!
//! `cargo run --example client` starts a broker of its own. With a URL as its argument, it uses that broker.

use std::error::Error;
use std::time::Duration;

use wireloop::client::{AckMode, Connection, ConsumerOptions};
use wireloop::{Destination, Message, TestBroker};

const PATIENCE: Duration = Duration::from_secs(10);

fn main() -> Result<(), Box<dyn Error>> {
    let own_broker;
    let connection = match std::env::args().nth(1) {
        Some(url) => Connection::open(&url)?,
        None => {
            own_broker = TestBroker::start()?;
            Connection::open(own_broker.url())?
        }
    };
    let (orders, invoices) = (Destination::queue("example.orders"), Destination::queue("example.invoices"));

    // One confirmation covers all that was pipelined.
    for (fruit, count) in [("apples", 2), ("pears", 500)] {
        connection.send_pipelined(&orders, Message::text(fruit).with_property("count", count))?;
    }
    connection.flush()?;

    // With manual acknowledgement, an order stays with the broker until it is dealt with.
    let large = ConsumerOptions::new().selector("count > 100").ack_mode(AckMode::Manual);
    let mut wholesale = connection.consumer_with(&orders, large)?;
    let order = wholesale.receive(PATIENCE)?.ok_or("no large order")?;
    assert_eq!(order.as_text()?, "pears");
    wholesale.acknowledge(&order)?;
    println!("wholesale took the {}", order.as_text()?);

    // The order goes and the invoice comes in one step, or neither does.
    let replies = connection.temporary_queue()?;
    let mut retail = connection.consumer(&orders)?;
    let mut transaction = connection.begin()?;
    let order = transaction.receive(&mut retail, PATIENCE)?.ok_or("no small order")?;
    let invoice = Message::map([("item", order.as_text()?), ("total", "1.60".into())]);
    transaction.send(&invoices, invoice.with_reply_to(&replies))?;
    transaction.commit()?;

    let invoice = connection.consumer(&invoices)?.receive(PATIENCE)?.ok_or("no invoice")?;
    assert_eq!(invoice.to_map()?["item"].as_str(), Some("apples"));
    connection.send(&invoice.reply_to().ok_or("no address")?, Message::text("paid"))?;

    let reply = connection.consumer(&replies)?.receive(PATIENCE)?.ok_or("no reply")?;
    assert_eq!(reply.as_text()?, "paid");
    println!("the {} are {}", order.as_text()?, reply.as_text()?);

    Ok(connection.close()?)
}
