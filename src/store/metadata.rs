//! The small records that the broker rebuilds itself from.

use super::{Id, SeqSet};
use crate::command::internal::SessionEntry;
use crate::command::{Destination, Millis, ProducerId, Text, TransactionId};

#[derive(Clone, Debug, PartialEq)]
pub enum Metadata {
    /// The broker's identity. Every id and sequence number in use is below `ceiling`.
    Broker { broker_id: Text, ceiling: u64 },
    /// A queue or topic, whose log has this entry's id. It owns the reader of a queue's backlog, or of a
    /// retained topic's history.
    Destination { destination: Destination, paused: bool },
    /// A durable subscription. It owns one reader.
    Subscription {
        client_id: Text,
        name: Text,
        destination: Destination,
        selector: Option<Text>,
        no_local: bool,
    },
    /// A queue's position in a topic, in the pull model. It owns one reader. Retention has dropped `missed`
    /// messages that the queue has neither read nor been told of.
    Position { queue: Text, topic: Destination, missed: u64 },
    /// The scheduler. Its log has this entry's id and holds the scheduled messages. It owns one reader.
    Schedule,
    /// A transaction. Its log has this entry's id and holds the sends that have not reached their
    /// destinations. It owns one reader.
    Transaction { id: TransactionId, state: TransactionState },
    /// The sequence numbers of a producer's latest sends, by which a resend is recognised.
    Producer { id: ProducerId, seen: SeqSet },
    /// The messages of a reader that may have been delivered.
    Delivered { reader: Id, seqs: SeqSet },
    /// The topics' retained messages, which are in the log with this entry's id. It owns one reader.
    Retained,
    /// An MQTT client's session. It lasts `expiry` seconds from when it has gone `offline`, which is 0 while it is not.
    Session { client_id: Text, user: Option<Text>, expiry: u32, offline: Millis },
    /// A part of the session whose entry has that id.
    SessionEntry { session: Id, entry: SessionEntry },
}

#[derive(Clone, Debug, PartialEq)]
pub enum TransactionState {
    /// The transaction is still open, and is stored because it is too large for memory. A restart rolls it
    /// back.
    Open,
    /// The transaction is in doubt. `acks` holds what it has acknowledged, by reader.
    Prepared { acks: Vec<(Id, SeqSet)> },
    /// The transaction has committed. A restart finishes delivering its sends.
    Committed,
}
