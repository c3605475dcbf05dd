use wireloop::Message;
use wireloop::client::{Connection, ConsumerOptions, ErrorKind, Options};

use crate::proxy::Proxy;
use crate::support::*;

fn start() -> (Broker, Proxy, Connection) {
    let broker = Broker::start();
    let proxy = Proxy::to(&broker.url);
    let connection =
        Connection::open_with(&proxy.failover_url(), Options::new().client_id(&new_name())).unwrap();
    (broker, proxy, connection)
}

#[test]
fn consumers_and_temporary_destinations_are_restored() {
    let (broker, proxy, connection) = start();
    let destinations = [new_queue(), new_topic(), new_topic(), connection.temporary_queue().unwrap()];
    let plain = ConsumerOptions::new;
    let mut consumers: Vec<_> =
        (destinations.iter().zip([plain().prefetch(0), plain(), plain().durable("d"), plain()]))
            .map(|(destination, options)| connection.consumer_with(destination, options).unwrap())
            .collect();
    for round in ["first", "second"] {
        proxy.cut();
        connection.flush().unwrap();
        for (destination, consumer) in destinations.iter().zip(&mut consumers) {
            broker.connect().send(destination, Message::text(round)).unwrap();
            assert_eq!(next_text(consumer), round);
        }
        connection.flush().unwrap();
    }
}

#[test]
fn a_receive_reconnects_by_itself() {
    let (broker, proxy, connection) = start();
    let queue = new_queue();
    let mut consumer = connection.consumer(&queue).unwrap();
    proxy.cut();
    broker.connect().send(&queue, Message::text("a")).unwrap();
    assert_eq!(next_text(&mut consumer), "a");
}

#[test]
fn a_send_that_was_under_way_is_in_doubt_and_the_next_one_works() {
    let ((broker, proxy, connection), queue) = (start(), new_queue());
    proxy.cut_at_next_write();
    assert_eq!(connection.send(&queue, Message::text("lost")).unwrap_err().kind(), ErrorKind::InDoubt);
    connection.send(&queue, Message::text("a")).unwrap();

    proxy.cut_at_next_write();
    connection.send_pipelined(&queue, Message::text("lost")).unwrap();
    assert_eq!(connection.flush().unwrap_err().kind(), ErrorKind::InDoubt);
    connection.send_pipelined(&queue, Message::text("b")).unwrap();
    connection.flush().unwrap();
    assert_eq!(broker.drain_texts(&queue), ["a", "b"]);
}

#[test]
fn a_message_from_before_cannot_be_acknowledged_and_comes_again() {
    let (broker, proxy, connection) = start();
    let queue = broker.queue_with(&["a", "b"]);
    let mut consumer = connection.consumer_with(&queue, manual()).unwrap();
    let old = next(&mut consumer);
    proxy.cut();
    connection.flush().unwrap();
    assert_eq!(consumer.acknowledge(&old).unwrap_err().kind(), ErrorKind::InDoubt);
    assert_eq!([next_text(&mut consumer), next_text(&mut consumer)], ["a", "b"]);
    consumer.acknowledge_all().unwrap();
    connection.close().unwrap();
    assert!(broker.drain(&queue).is_empty());
}

#[test]
fn a_transaction_is_rolled_back_before_its_commit_and_in_doubt_during_it() {
    let (broker, proxy, connection) = start();
    let (from, to) = (broker.queue_with(&["a"]), new_queue());
    let mut consumer = connection.consumer(&from).unwrap();
    let mut begin = || {
        let mut transaction = connection.begin().unwrap();
        let message = transaction.receive(&mut consumer, PATIENCE).unwrap().unwrap();
        transaction.send(&to, message).unwrap();
        connection.flush().unwrap();
        transaction
    };
    let transaction = begin();
    proxy.cut();
    connection.flush().unwrap();
    assert_eq!(transaction.commit().unwrap_err().kind(), ErrorKind::RolledBack);

    let transaction = begin();
    proxy.cut_at_next_write();
    assert_eq!(transaction.commit().unwrap_err().kind(), ErrorKind::InDoubt);

    begin().commit().unwrap();
    assert_eq!(broker.drain_texts(&to), ["a"]);
}

#[test]
fn without_failover_or_attempts_a_lost_connection_stays_lost() {
    let broker = Broker::start();
    let proxy = Proxy::to(&broker.url);
    for url in [proxy.url(), format!("{}?maxReconnectAttempts=0", proxy.failover_url())] {
        let connection = Connection::open(&url).unwrap();
        let mut consumer = connection.consumer(&new_queue()).unwrap();
        proxy.cut();
        assert_eq!(consumer.receive(PATIENCE).unwrap_err().kind(), ErrorKind::Disconnected);
        assert_eq!(
            connection.send(&new_queue(), Message::text("")).unwrap_err().kind(),
            ErrorKind::Disconnected
        );
    }
}
