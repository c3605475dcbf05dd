//! The encoding of a session's entries: a tag, then the fields.

use super::put_number;
use super::structure::{Reader, Writer, required};
use crate::command::internal::{SessionEntry, Source, Subscription};
use crate::command::{Malformed, Sink};

const LIVE: u8 = 1;
const DURABLE: u8 = 2;
const SHARED: u8 = 3;
const QUEUE: u8 = 4;
const RECEIVED: u8 = 5;
const SENT: u8 = 6;
const RELEASED: u8 = 7;

pub fn encode_entry(entry: &SessionEntry, sink: &mut Writer<'_>) {
    let mut put = |tag, numbers: &[u64]| {
        sink.out.push(tag);
        numbers.iter().for_each(|number| put_number(sink.out, *number));
    };
    match entry {
        SessionEntry::Received(packet) => put(RECEIVED, &[(*packet).into()]),
        SessionEntry::Released(packet) => put(RELEASED, &[(*packet).into()]),
        SessionEntry::Sent { packet, reader, seq, broker_sequence } => {
            put(SENT, &[(*packet).into(), *reader, *seq, *broker_sequence as u64]);
        }
        SessionEntry::Subscription(Subscription { filter, options, identifier, topic, source }) => {
            let tag = match source {
                Source::Live => LIVE,
                Source::Durable(_) => DURABLE,
                Source::Shared(_) => SHARED,
                Source::Queue(_) => QUEUE,
            };
            put(tag, &[(*options).into(), (*identifier).into()]);
            sink.string(Some(filter.as_bytes()));
            sink.nested(Some(topic));
            match source {
                Source::Live => {}
                Source::Durable(name) | Source::Shared(name) => sink.string(Some(name.as_bytes())),
                Source::Queue(queue) => sink.nested(Some(queue)),
            }
        }
    }
}

pub fn decode_entry(source: &mut Reader<'_>) -> Result<SessionEntry, Malformed> {
    let (tag, first) = (source.input.byte()?, source.input.number()?);
    Ok(match tag {
        RECEIVED => SessionEntry::Received(first as u16),
        RELEASED => SessionEntry::Released(first as u16),
        SENT => SessionEntry::Sent {
            packet: first as u16,
            reader: source.input.number()?,
            seq: source.input.number()?,
            broker_sequence: source.input.number()? as i64,
        },
        LIVE..=QUEUE => SessionEntry::Subscription(Subscription {
            options: first as u8,
            identifier: source.input.number()? as u32,
            filter: required(source)?,
            topic: required(source)?,
            source: match tag {
                LIVE => Source::Live,
                DURABLE => Source::Durable(required(source)?),
                SHARED => Source::Shared(required(source)?),
                _ => Source::Queue(required(source)?),
            },
        }),
        tag => return Err(Malformed::UnknownTag(tag)),
    })
}
