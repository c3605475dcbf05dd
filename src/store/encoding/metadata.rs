//! The encoding of metadata: a tag, then the fields as in any structure.

use super::session::{decode_entry, encode_entry};
use super::structure::{Reader, Writer, required};
use super::{Input, put_number, put_runs};
use crate::command::{Field, Malformed, RecentAtoms, Sink, Source, Text};
use crate::store::{Metadata, SeqSet, TransactionState};

const BROKER: u8 = 1;
const DESTINATION: u8 = 2;
const SUBSCRIPTION: u8 = 3;
const POSITION: u8 = 4;
const SCHEDULE: u8 = 5;
const OPEN_TRANSACTION: u8 = 6;
const PREPARED_TRANSACTION: u8 = 7;
const COMMITTED_TRANSACTION: u8 = 8;
const PRODUCER: u8 = 9;
const DELIVERED: u8 = 10;
const RETAINED: u8 = 11;
const SESSION: u8 = 12;
const SESSION_ENTRY: u8 = 13;

pub fn encode_metadata(metadata: &Metadata, out: &mut Vec<u8>) {
    let sink = &mut Writer::new(out, None);
    match metadata {
        Metadata::Broker { broker_id, ceiling } => {
            sink.out.push(BROKER);
            sink.string(Some(broker_id.as_bytes()));
            put_number(sink.out, *ceiling);
        }
        Metadata::Destination { destination, paused } => {
            sink.out.push(DESTINATION);
            sink.nested(Some(destination));
            sink.flag(*paused);
        }
        Metadata::Subscription { client_id, name, destination, selector, no_local } => {
            sink.out.push(SUBSCRIPTION);
            sink.string(Some(client_id.as_bytes()));
            sink.string(Some(name.as_bytes()));
            sink.nested(Some(destination));
            selector.write(sink);
            sink.flag(*no_local);
        }
        Metadata::Position { queue, topic, missed } => {
            sink.out.push(POSITION);
            sink.string(Some(queue.as_bytes()));
            sink.nested(Some(topic));
            put_number(sink.out, *missed);
        }
        Metadata::Schedule => sink.out.push(SCHEDULE),
        Metadata::Transaction { id, state } => {
            sink.out.push(match state {
                TransactionState::Open => OPEN_TRANSACTION,
                TransactionState::Prepared { .. } => PREPARED_TRANSACTION,
                TransactionState::Committed => COMMITTED_TRANSACTION,
            });
            sink.nested(Some(id));
            if let TransactionState::Prepared { acks } = state {
                put_number(sink.out, acks.len() as u64);
                for (reader, seqs) in acks {
                    put_number(sink.out, *reader);
                    put_runs(sink.out, seqs.runs_from(0));
                }
            }
        }
        Metadata::Producer { id, seen } => {
            sink.out.push(PRODUCER);
            sink.nested(Some(id));
            put_runs(sink.out, seen.runs_from(0));
        }
        Metadata::Delivered { reader, seqs } => {
            sink.out.push(DELIVERED);
            put_number(sink.out, *reader);
            put_runs(sink.out, seqs.runs_from(0));
        }
        Metadata::Retained => sink.out.push(RETAINED),
        Metadata::Session { client_id, user, expiry, offline } => {
            sink.out.push(SESSION);
            sink.string(Some(client_id.as_bytes()));
            user.write(sink);
            put_number(sink.out, (*expiry).into());
            put_number(sink.out, *offline as u64);
        }
        Metadata::SessionEntry { session, entry } => {
            sink.out.push(SESSION_ENTRY);
            put_number(sink.out, *session);
            encode_entry(entry, sink);
        }
    }
}

pub fn decode_metadata(bytes: &[u8], atoms: &mut RecentAtoms) -> Result<Metadata, Malformed> {
    let source = &mut Reader::new(Input(bytes), None, atoms);
    Ok(match source.input.byte()? {
        BROKER => Metadata::Broker { broker_id: text(source)?, ceiling: source.input.number()? },
        DESTINATION => Metadata::Destination { destination: required(source)?, paused: source.flag()? },
        SUBSCRIPTION => Metadata::Subscription {
            client_id: text(source)?,
            name: text(source)?,
            destination: required(source)?,
            selector: Field::read(source)?,
            no_local: source.flag()?,
        },
        POSITION => Metadata::Position {
            queue: text(source)?,
            topic: required(source)?,
            missed: source.input.number()?,
        },
        SCHEDULE => Metadata::Schedule,
        OPEN_TRANSACTION => Metadata::Transaction { id: required(source)?, state: TransactionState::Open },
        PREPARED_TRANSACTION => {
            let id = required(source)?;
            let acks = (0..source.input.number()?).map(|_| Ok((source.input.number()?, set(source)?)));
            Metadata::Transaction {
                id,
                state: TransactionState::Prepared { acks: acks.collect::<Result<_, _>>()? },
            }
        }
        COMMITTED_TRANSACTION => {
            Metadata::Transaction { id: required(source)?, state: TransactionState::Committed }
        }
        PRODUCER => Metadata::Producer { id: required(source)?, seen: set(source)? },
        DELIVERED => Metadata::Delivered { reader: source.input.number()?, seqs: set(source)? },
        RETAINED => Metadata::Retained,
        SESSION => Metadata::Session {
            client_id: required(source)?,
            user: Field::read(source)?,
            expiry: source.input.number()? as u32,
            offline: source.input.number()? as i64,
        },
        SESSION_ENTRY => {
            Metadata::SessionEntry { session: source.input.number()?, entry: decode_entry(source)? }
        }
        tag => return Err(Malformed::UnknownTag(tag)),
    })
}

fn text(source: &mut Reader<'_>) -> Result<Text, Malformed> {
    required(source)
}

fn set(source: &mut Reader<'_>) -> Result<SeqSet, Malformed> {
    let mut set = SeqSet::default();
    source.input.runs(|run| set.extend([run]))?;
    Ok(set)
}
