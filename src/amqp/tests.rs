use fastrand::Rng;

use super::codes::*;
use super::decode::{ELEMENTS_MAX, Items, Reader, Value, check};
use super::encode::{self, LIST, composite, put, put_compound, put_descriptor, put_frame_head};
use super::fault::*;
use super::outcome::Outcome;
use super::{Amqp, Options};
use crate::config::Settings;
use crate::session::rig::Rig;
use crate::store::for_seeds;

const NULL: Value<'_> = Value::Null;
const AMPLE: u32 = 100_000;
const SENDER: u32 = 0;
const RECEIVER: u32 = 1;

/// A frame from the broker: its descriptor, its fields and its payload.
#[derive(Debug)]
struct Frame(u64, Vec<u8>, Vec<u8>);

impl Frame {
    fn field(&self, index: usize) -> Value<'_> {
        Reader(&self.1).list().unwrap().skip(index).unwrap().value().unwrap()
    }

    fn has(&self, text: &str) -> bool {
        self.1.windows(text.len()).any(|part| part == text.as_bytes())
    }
}

fn frame(descriptor: u64, fields: &[Value<'_>], payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    put_frame_head(&mut out, (0, 0), descriptor, fields, payload.len());
    [&out, payload].concat()
}

fn section(descriptor: u64, value: Value<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    put_descriptor(&mut out, descriptor);
    put(&mut out, value);
    out
}

fn opening(name: &str, window: u32) -> Vec<u8> {
    let (open, begin) = (
        [Value::String(name), NULL, Value::Uint(512)],
        [NULL, Value::Uint(0), Value::Uint(window), Value::Uint(AMPLE)],
    );
    [b"AMQP\0\x01\0\0".to_vec(), frame(OPEN, &open, &[]), frame(BEGIN, &begin, &[])].concat()
}

fn attach(handle: u32, address: &str) -> Vec<u8> {
    let [source, target] =
        [SOURCE, TARGET].map(|descriptor| composite(descriptor, &[Value::String(address)]));
    let [name, role] = [Value::String("link"), Value::Bool(handle == RECEIVER)];
    frame(
        ATTACH,
        &[name, Value::Uint(handle), role, NULL, NULL, Value::Encoded(&source), Value::Encoded(&target)],
        &[],
    )
}

/// `seen` counts frames, and `taken` deliveries.
fn flow((seen, window): (u32, u32), (taken, credit): (u32, u32), drains: bool) -> Vec<u8> {
    let numbers = [seen, window, 0, AMPLE, RECEIVER, taken, credit, 0].map(Value::Uint);
    frame(FLOW, &[&numbers[..], &[Value::Bool(drains)]].concat(), &[])
}

fn transfer(id: u32, has_more: bool, payload: &[u8]) -> Vec<u8> {
    frame(
        TRANSFER,
        &[Value::Uint(SENDER), Value::Uint(id), Value::Binary(b"t"), NULL, NULL, Value::Bool(has_more)],
        payload,
    )
}

fn disposition(first: u32, last: u32, outcome: Outcome) -> Vec<u8> {
    frame(
        DISPOSITION,
        &[Value::Bool(true), Value::Uint(first), Value::Uint(last), Value::Bool(true), outcome.encoded()],
        &[],
    )
}

fn durable(bare: &[u8]) -> Vec<u8> {
    [&composite(HEADER, &[Value::Bool(true)]), bare].concat()
}

fn numbered(count: u32) -> Vec<u8> {
    (0..count)
        .flat_map(|id| transfer(id, false, &durable(&section(DATA, Value::Binary(&[id as u8])))))
        .collect()
}

fn read(rig: &mut Rig, link: usize) -> Vec<Frame> {
    let bytes = rig.read(link);
    let mut rest = bytes.strip_prefix(b"AMQP\0\x01\0\0").unwrap_or(&bytes);
    let next = || {
        let mut body =
            Reader(&rest.split_off(..u32::from_be_bytes(*rest.first_chunk()?) as usize).unwrap()[8..]);
        Some(Frame(body.descriptor().unwrap(), body.encoded().unwrap().into(), body.0.into()))
    };
    std::iter::from_fn(next).collect()
}

fn say(rig: &mut Rig, link: usize, frames: &[Vec<u8>]) -> Vec<Frame> {
    rig.write(link, &frames.concat());
    rig.settle();
    read(rig, link)
}

fn dial(rig: &mut Rig) -> usize {
    rig.connect(|id| {
        Amqp::new(id, Options { producer_credit: 8, message_len_max: 2 << 20, ..Options::default() })
    })
}

/// Returns a connection with a sender and a receiver for the address.
fn client(rig: &mut Rig, address: &str) -> usize {
    let link = dial(rig);
    let frames = say(
        rig,
        link,
        &[opening(&link.to_string(), AMPLE), attach(SENDER, address), attach(RECEIVER, address)],
    );
    assert_eq!(Vec::from_iter(frames.iter().map(|it| it.0)), [OPEN, BEGIN, ATTACH, FLOW, ATTACH]);
    link
}

fn rig() -> Rig {
    Rig::new(Settings::default(), 0)
}

fn last_bytes(frames: &[Frame]) -> Vec<u8> {
    frames.iter().filter(|it| it.0 == TRANSFER).map(|it| *it.2.last().unwrap()).collect()
}

fn put_any(out: &mut Vec<u8>, random: &mut Rng, depth: usize) {
    let text: String = (0..random.choice([0, 3, 200]).unwrap())
        .map(|_| random.choice(['a', '\0', 'é', '😀']).unwrap())
        .collect();
    let scalars = [
        NULL,
        Value::Bool(random.bool()),
        Value::Ubyte(random.u8(..)),
        Value::Ushort(random.u16(..)),
        Value::Uint(random.u32(..2)),
        Value::Ulong(random.u64(..)),
        Value::Byte(random.i8(..)),
        Value::Short(random.i16(..)),
        Value::Int(random.i32(..)),
        Value::Long(random.i64(..)),
        Value::Float(random.f32()),
        Value::Double(random.f64()),
        Value::Char(random.char(..).into()),
        Value::Timestamp(random.i64(..)),
        Value::Uuid(random.u128(..).to_be_bytes()),
        Value::Binary(text.as_bytes()),
        Value::String(&text),
        Value::Symbol(b"name"),
        Value::Encoded(&[0x74, 1, 2, 3, 4]),
    ];
    match random.u8(..if depth < 4 { 8 } else { 4 }) {
        0..4 => put(out, random.choice(scalars).unwrap()),
        4 => put_compound(out, LIST, |out| {
            (0..random.u32(..4)).map(|_| put_any(out, random, depth + 1)).count() as u32
        }),
        5 => put_map(out, random, depth + 1),
        6 => out.extend(encode::symbols(&["a", "b"])),
        _ => {
            put_descriptor(out, random.u64(..1000));
            put_any(out, random, depth + 1);
        }
    }
}

fn put_map(out: &mut Vec<u8>, random: &mut Rng, depth: usize) {
    put_compound(out, encode::MAP, |out| {
        (0..random.u32(..4)).fold(0, |count, _| {
            put(out, Value::String(&count.to_string()));
            put_any(out, random, depth);
            count + 2
        })
    });
}

fn any_bare_message(random: &mut Rng) -> Vec<u8> {
    let id = random
        .choice([
            NULL,
            Value::Ulong(7),
            Value::String("AMQP_x"),
            Value::Uuid([1; 16]),
            Value::Binary(&[0xFF]),
        ])
        .unwrap();
    let content_type = random.choice([NULL, Value::Symbol(b"text/plain")]).unwrap();
    let mut out = composite(PROPERTIES, &[id, NULL, NULL, NULL, NULL, id, content_type]);
    put_descriptor(&mut out, APPLICATION_PROPERTIES);
    put_map(&mut out, random, 0);
    for _ in 0..random.u8(..3) {
        out.extend(section(
            DATA,
            Value::Binary(random.choice([&b""[..], b"\xFF", "\0😀".as_bytes()]).unwrap()),
        ));
    }
    if !out.windows(3).any(|part| part == [0, 0x53, DATA as u8]) {
        put_descriptor(&mut out, VALUE);
        put_any(&mut out, random, 0);
    }
    put_descriptor(&mut out, FOOTER);
    put_map(&mut out, random, 3);
    out
}

#[test]
fn every_value_is_read_as_it_was_written_and_no_damage_to_it_panics() {
    for_seeds(2000, |seed| {
        let (mut random, mut bytes, mut again) = (Rng::with_seed(seed), Vec::new(), Vec::new());
        put_any(&mut bytes, &mut random, 0);
        let value = Reader(&bytes).value().unwrap();
        put(&mut again, value);
        assert_eq!((&again, check(value, 0, &mut { ELEMENTS_MAX })), (&bytes, Ok(())));
        assert!(Reader(&bytes[..random.usize(..bytes.len())]).value().is_err());
        again[random.usize(..bytes.len())] = random.u8(..);
        _ = Reader(&again).value().and_then(|value| check(value, 0, &mut 10_000));
    });
}

#[test]
fn any_bare_message_arrives_byte_for_byte_after_a_crash_and_as_a_dead_letter() {
    for_seeds(150, |seed| {
        let (rig, bare) = (&mut rig(), any_bare_message(&mut Rng::with_seed(seed)));
        let link = client(rig, "q");
        assert_eq!(
            say(rig, link, &[transfer(0, false, &durable(&bare))])[0].field(4),
            Reader(&[0, 0x53, 0x24, 0x45]).value().unwrap()
        );
        rig.lose_power();
        for queue in ["q", "ActiveMQ.DLQ"] {
            let link = client(rig, queue);
            let payload: Vec<u8> =
                say(rig, link, &[flow((0, AMPLE), (0, 1), false)]).into_iter().flat_map(|it| it.2).collect();
            let mut rest = Reader(&payload);
            rest.encoded().unwrap();
            assert_eq!(rest.0, bare);
            say(rig, link, &[disposition(0, 0, Outcome::Rejected)]);
        }
    });
}

#[test]
fn accepted_waits_for_the_commit() {
    let rig = &mut rig();
    let link = client(rig, "q");
    rig.write(link, &numbered(1));
    (0..3).for_each(|_| rig.begin_turn().unwrap());
    assert!(read(rig, link).is_empty());
    rig.turn().unwrap();
    assert_eq!(read(rig, link)[0].0, DISPOSITION);
}

#[test]
fn a_full_queue_withholds_credit_until_it_has_room() {
    let rig = &mut Rig::new(Settings::default().policy("q", "max_messages", "2").unwrap(), 0);
    let link = client(rig, "q");
    assert_eq!(Vec::from_iter(say(rig, link, &[numbered(8)]).iter().map(|it| it.0)), [DISPOSITION; 2]);
    say(rig, link, &[flow((0, AMPLE), (0, 2), false)]);
    let frames = say(rig, link, &[disposition(0, 1, Outcome::Accepted)]);
    assert_eq!(frames.iter().find(|it| it.0 == FLOW).unwrap().field(6), Value::Uint(4));
}

#[test]
fn no_more_frames_leave_than_the_window_takes_and_a_drain_ends_after_them() {
    let (rig, data) = (&mut rig(), section(DATA, Value::Binary(&[7; 1000])));
    let link = client(rig, "q");
    say(
        rig,
        link,
        &[transfer(0, true, &data[..5]), transfer(0, false, &data[5..]), transfer(1, false, &data)],
    );
    let mut frames = Vec::new();
    for seen in 0..6 {
        let drain = flow((seen, 1), (0, 5), true);
        let arrived = say(rig, link, &[drain]);
        assert_eq!(
            (last_bytes(&arrived).len(), arrived.iter().any(|it| it.0 == FLOW)),
            (1, seen == 5),
            "{seen}"
        );
        frames.extend(arrived);
    }
    assert_eq!([5, 6].map(|index| frames[6].field(index)), [Value::Uint(5), Value::Uint(0)]);
    assert_eq!(frames.into_iter().flat_map(|it| it.2).collect::<Vec<_>>(), data.repeat(2));
}

#[test]
fn outcomes_apply_to_any_range_on_queues_and_topics() {
    for address in ["q", "topic://t"] {
        let rig = &mut rig();
        let link = client(rig, address);
        assert_eq!(
            last_bytes(&say(rig, link, &[flow((0, AMPLE), (0, 6), false), numbered(6)])),
            [0, 1, 2, 3, 4, 5]
        );
        let outcomes = [
            disposition(2, 3, Outcome::Released),
            disposition(4, 4, Outcome::Failed),
            disposition(0, 99, Outcome::Accepted),
        ];
        assert!(say(rig, link, &outcomes).is_empty());
        let again = say(rig, link, &[flow((6, AMPLE), (6, 9), false)]);
        let count_of = |frame: &Frame| {
            Items { count: 1, rest: Reader(&frame.2) }
                .composite()
                .unwrap()
                .unwrap()
                .1
                .skip(4)
                .unwrap()
                .uint()
                .unwrap()
        };
        assert_eq!(
            (last_bytes(&again), Vec::from_iter(again.iter().flat_map(count_of))),
            (vec![2, 3, 4], vec![0, 0, 1])
        );
    }
}

/// Declares a transaction, does something in it, and returns the frames up to its discharge.
fn transact(rig: &mut Rig, link: usize, work: impl Fn(Value<'_>) -> Vec<u8>, fails: bool) -> Vec<Frame> {
    let (target, id) = (composite(COORDINATOR, &[]), 1_u64.to_be_bytes());
    let coordinator = frame(
        ATTACH,
        &[Value::String("t"), Value::Uint(2), Value::Bool(false), NULL, NULL, NULL, Value::Encoded(&target)],
        &[],
    );
    let control = |id, request: Vec<u8>| {
        frame(TRANSFER, &[Value::Uint(2), Value::Uint(id)], &section(VALUE, Value::Encoded(&request)))
    };
    let discharge = composite(DISCHARGE, &[Value::Binary(&id), Value::Bool(fails)]);
    say(
        rig,
        link,
        &[
            coordinator,
            control(100, composite(DECLARE, &[])),
            work(Value::Binary(&id)),
            control(101, discharge),
        ],
    )
}

#[test]
fn a_transaction_that_has_lost_a_settled_send_is_rolled_back() {
    let rig = &mut rig();
    let link = client(rig, "q");
    let sends = |id: Value<'_>| {
        let state = composite(TRANSACTIONAL_STATE, &[id]);
        let fields = [
            Value::Uint(SENDER),
            Value::Uint(0),
            NULL,
            NULL,
            Value::Bool(true),
            NULL,
            NULL,
            Value::Encoded(&state),
        ];
        [section(VALUE, NULL), vec![0xFF]]
            .iter()
            .flat_map(|payload| frame(TRANSFER, &fields, payload))
            .collect()
    };
    assert!(transact(rig, link, sends, false).last().unwrap().has(ROLLED_BACK));
    assert!(say(rig, link, &[flow((0, AMPLE), (0, 9), false)]).is_empty());
}

#[test]
fn an_outcome_in_a_transaction_counts_only_if_that_commits() {
    for (outcome, fails) in
        [Outcome::Accepted, Outcome::Rejected].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let rig = &mut rig();
        let link = client(rig, "q");
        say(rig, link, &[numbered(1), flow((0, AMPLE), (0, 9), false)]);
        let settle = |id: Value<'_>| {
            let state = composite(TRANSACTIONAL_STATE, &[id, outcome.encoded()]);
            frame(
                DISPOSITION,
                &[Value::Bool(true), Value::Uint(0), NULL, Value::Bool(true), Value::Encoded(&state)],
                &[],
            )
        };
        assert_eq!(last_bytes(&transact(rig, link, settle, fails)).len(), usize::from(fails));
        let letters = client(rig, "ActiveMQ.DLQ");
        assert_eq!(
            say(rig, letters, &[flow((0, AMPLE), (0, 9), false)]).len(),
            usize::from(outcome == Outcome::Rejected && !fails)
        );
    }
}

#[test]
fn a_link_that_withdraws_its_credit_gives_back_what_waited_for_its_window() {
    let rig = &mut rig();
    let (first, second) = (client(rig, "q"), client(rig, "q"));
    say(rig, first, &[numbered(3), flow((0, 0), (0, 9), false)]);
    say(rig, first, &[flow((0, 0), (0, 0), false)]);
    assert_eq!(last_bytes(&say(rig, second, &[flow((0, AMPLE), (0, 9), false)])), [0, 1, 2]);
}

#[test]
fn a_send_just_before_the_close_is_settled() {
    let rig = &mut rig();
    let link = client(rig, "q");
    assert_eq!(
        Vec::from_iter(say(rig, link, &[numbered(1), frame(CLOSE, &[], &[])]).iter().map(|it| it.0)),
        [DISPOSITION, CLOSE]
    );
}

#[test]
fn a_fault_ends_the_delivery_link_session_or_connection_that_it_concerns() {
    let nested = (0..10_000).fold(vec![0x45], |inner, _| {
        let mut outer = Vec::new();
        put(&mut outer, Value::List(Items { count: 1, rest: Reader(&inner) }));
        outer
    });
    let hollow = [0xF0, 0, 0, 0, 5, 0xFF, 0xFF, 0xFF, 0xFF, 0x40];
    let cases = [
        (transfer(0, false, &section(VALUE, Value::Encoded(&nested))), DISPOSITION, DECODE_ERROR),
        (transfer(0, false, &section(VALUE, Value::Encoded(&hollow))), DISPOSITION, DECODE_ERROR),
        (
            transfer(0, false, &[section(VALUE, NULL), composite(HEADER, &[])].concat()),
            DISPOSITION,
            DECODE_ERROR,
        ),
        (transfer(0, true, &[0; 120_000]).repeat(18), DETACH, MESSAGE_SIZE_EXCEEDED),
        (numbered(9), DETACH, TRANSFER_LIMIT_EXCEEDED),
        (attach(2, "temp-queue://gone"), DETACH, NOT_FOUND),
        (frame(DETACH, &[Value::Uint(9)], &[]), END, UNATTACHED_HANDLE),
        (attach(SENDER, "q"), CLOSE, HANDLE_IN_USE),
        (attach(1 << 16, "q"), CLOSE, FRAMING_ERROR),
        (vec![0x7F, 0, 0, 0, 2, 0, 0, 0], CLOSE, FRAMING_ERROR),
        (frame(FLOW, &[Value::String("x")], &[]), CLOSE, DECODE_ERROR),
        (frame(OPEN, &[], &[]), CLOSE, ILLEGAL_STATE),
    ];
    for (bytes, descriptor, condition) in cases {
        let rig = &mut rig();
        let link = client(rig, "q");
        let frames = say(rig, link, &[bytes]);
        assert!(frames.iter().any(|it| it.0 == descriptor && it.has(condition)), "{condition}: {frames:?}");
        assert_eq!(rig.is_open(link), descriptor != CLOSE);
    }
}

#[test]
fn the_broker_outlives_any_damage_to_a_conversation() {
    for_seeds(300, |seed| {
        let (rig, random) = (&mut rig(), &mut Rng::with_seed(seed));
        let talk = [
            opening("c", 2),
            attach(SENDER, "topic://t"),
            attach(RECEIVER, "topic://t"),
            flow((0, 2), (0, 3), random.bool()),
            transfer(0, false, &any_bare_message(random)),
            numbered(2),
            disposition(0, 1, Outcome::Failed),
            flow((2, 9), (1, 3), true),
            frame(random.choice([DETACH, END, CLOSE]).unwrap(), &[Value::Uint(RECEIVER)], &[]),
        ];
        let link = dial(rig);
        for mut part in talk {
            let at = random.usize(..part.len() * 5);
            part.get_mut(at).into_iter().for_each(|byte| *byte = random.u8(..));
            rig.write(link, &part);
            (0..3).for_each(|_| rig.turn().unwrap());
        }
        client(rig, "q");
    });
}
