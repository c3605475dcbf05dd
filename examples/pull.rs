//! The OpenMessaging producer and pull consumer, in process on a directory.

use std::error::Error;

use wireloop::pull::{AccessPoint, PullConsumer};

fn main() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    {
        // AccessPoint::connect("tcp://127.0.0.1:61616") would do the same against a server.
        let producer = AccessPoint::open(&directory)?.producer()?;
        for price in ["0.80", "0.85"] {
            let message = producer.create_bytes_message_to_topic("prices", price);
            producer.send(message.with_property("fruit", "apple"))?;
        }
        producer.send(producer.create_bytes_message_to_queue("billing", "invoice 1"))?;
        producer.flush()?;
    }

    // The consumers come after the messages, and after a restart. Each queue still gets the whole topic.
    let access = AccessPoint::open(&directory)?;
    let mut billing = access.consumer();
    billing.attach_queue("billing", ["prices"])?;
    assert_eq!(drain("billing", &mut billing)?, ["invoice 1", "0.80", "0.85"]);
    billing.close()?;

    let mut audit = access.consumer();
    audit.attach_queue("audit", ["prices"])?;
    assert_eq!(drain("audit", &mut audit)?, ["0.80", "0.85"]);

    // A new consumer on a queue goes on where the last one stopped.
    let mut billing = access.consumer();
    billing.attach_queue("billing", ["prices"])?;
    assert!(billing.poll()?.is_none());
    Ok(())
}

fn drain(name: &str, consumer: &mut PullConsumer) -> Result<Vec<String>, Box<dyn Error>> {
    let mut bodies = Vec::new();
    while let Some(message) = consumer.poll()? {
        let body = String::from_utf8(message.body()?.into_owned())?;
        println!("{name} got {body:?} from {}", message.destination());
        bodies.push(body);
    }
    Ok(bodies)
}
