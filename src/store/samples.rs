//! Sample messages and metadata for tests and fuzzing.

use std::sync::Arc;

use bytes::Bytes;

use super::{Id, Metadata, Seq, SeqSet, Summary, TransactionState};
use crate::command::{
    Blob, BodyKind, BrokerId, ConnectionId, ConsumerInfo, Destination, Header, Message, MessageId,
    TransactionId, XaTransactionId,
};

fn connection() -> ConnectionId {
    ConnectionId::new("ID:host-40001-1700000000000-1:1")
}

fn xid(branch: &'static str) -> TransactionId {
    let [global_transaction_id, branch_qualifier] = ["global", branch].map(|part| Some(Bytes::from(part)));
    TransactionId::Xa(Arc::new(XaTransactionId { format_id: -7, global_transaction_id, branch_qualifier }))
}

/// Returns a message as a stock client sends it, different for each log and sequence.
pub fn message(log: Id, seq: Seq, body_len: usize) -> (Summary, Message) {
    let producer = connection().producer(1, 1);
    let mut body = format!("{log}/{seq} ").repeat(body_len / 4 + 1).into_bytes();
    body.truncate(body_len);
    let message = Message {
        kind: BodyKind::Bytes,
        message_id: Some(MessageId::new(&producer, seq as i64)),
        producer_id: Some(producer),
        destination: Some(Destination::queue(format!("queue.{log}"))),
        persistent: true,
        priority: 4,
        timestamp: 1_700_000_000_000,
        content: Some(body.into()),
        ..Message::default()
    };
    let (deadline, key_hash) = ((seq % 3) as i64 * 1_700_000_000_000, (seq % 2 * 0xFEDC_BA98) as u32);
    (Summary { seq, deadline, size: body_len as u32, key_hash, priority: (seq % 10) as u8 }, message)
}

/// Returns a message with every field set.
pub fn full_message() -> Message {
    let connection = connection();
    let advice = ConsumerInfo {
        consumer_id: Some(connection.consumer(2, 3)),
        selector: Some("colour = 'grün'".into()),
        priority: -1,
        ..ConsumerInfo::default()
    };
    let blob = Blob {
        remote_blob_url: Some("file:///a".into()),
        mime_type: Some("".into()),
        deleted_by_broker: true,
    };
    Message {
        kind: BodyKind::Blob,
        blob: Some(Box::new(blob)),
        header: Header { command_id: i32::MIN, response_required: true },
        producer_id: Some(connection.producer(-1, 2)),
        destination: Some(Destination::topic("prices")),
        transaction_id: Some(TransactionId::local(&connection, 9)),
        original_destination: Some(Destination::queue("prices")),
        message_id: Some(MessageId {
            text_view: Some("ID:foreign".into()),
            producer_id: Some(connection.producer(1, 2)),
            producer_sequence_id: i64::MAX,
            broker_sequence_id: i64::MIN,
        }),
        original_transaction_id: Some(xid("first")),
        group_id: Some("group".into()),
        group_sequence: -1,
        correlation_id: Some("a\0😀".into()),
        persistent: true,
        expiration: 4_000_000_000_000,
        priority: 9,
        reply_to: Some(Destination::queue("replies")),
        timestamp: 1_700_000_000_000,
        jms_type: Some("type".into()),
        content: Some(Bytes::new()),
        marshalled_properties: Some(Bytes::from_static(b"\0\0\0\x01\0\x01k\x01\x01")),
        data_structure: Some(Box::new(advice.into())),
        target_consumer_id: Some(connection.consumer(1, 1)),
        compressed: true,
        redelivery_counter: 6,
        broker_path: Some([Some(BrokerId::new("one")), None, Some(BrokerId::new("two"))].into()),
        arrival: 5,
        user_id: Some("ada".into()),
        received_by_bridge: true,
        droppable: true,
        cluster: Some([].into()),
        broker_in_time: 1_700_000_000_001,
        broker_out_time: 1_700_000_000_002,
        group_first_for_consumer: true,
    }
}

/// Returns one metadata entry of each kind.
pub fn metadata() -> Vec<Metadata> {
    let seqs: SeqSet = [1..4, 9..10, 1 << 40..1 << 41].into_iter().collect();
    let prepared = TransactionState::Prepared { acks: vec![(3, seqs.clone()), (4, SeqSet::default())] };
    vec![
        Metadata::Broker { broker_id: "ID:broker".into(), ceiling: 1 << 42 },
        Metadata::Destination { destination: Destination::queue("orders"), paused: true },
        Metadata::Subscription {
            client_id: "shop".into(),
            name: "shop".into(),
            destination: Destination::topic("prices.>"),
            selector: Some("price > 5".into()),
            no_local: true,
        },
        Metadata::Position { queue: "reader".into(), topic: Destination::topic("prices"), missed: 300 },
        Metadata::Schedule,
        Metadata::Transaction { id: TransactionId::local(&connection(), 1), state: TransactionState::Open },
        Metadata::Transaction { id: xid("prepared"), state: prepared },
        Metadata::Transaction { id: xid("committed"), state: TransactionState::Committed },
        Metadata::Producer { id: connection().producer(1, 1), seen: seqs },
    ]
}

/// The kinds of metadata that format 1 lacks.
#[cfg(test)]
pub fn sessions() -> Vec<Metadata> {
    use crate::command::internal::{SessionEntry, Source, Subscription};

    let subscription = |source| {
        let (filter, topic) = ("a/#".into(), Destination::topic("a.>"));
        SessionEntry::Subscription(Subscription { filter, options: 0x2D, identifier: 1 << 27, topic, source })
    };
    let sources = [
        Source::Live,
        Source::Durable("d".into()),
        Source::Shared("s".into()),
        Source::Queue(Destination::queue("q")),
    ];
    let sent = SessionEntry::Sent { packet: 2, reader: 3, seq: 1 << 40, broker_sequence: 1 << 50 };
    let entries = sources.map(subscription).into_iter().chain([
        SessionEntry::Received(u16::MAX),
        sent,
        SessionEntry::Released(1),
    ]);
    let session = Metadata::Session {
        client_id: "c".into(),
        user: Some("u".into()),
        expiry: u32::MAX,
        offline: 1 << 41,
    };
    entries
        .map(|entry| Metadata::SessionEntry { session: 7, entry })
        .chain([session, Metadata::Retained])
        .collect()
}
