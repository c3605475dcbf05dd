//! MQTT clients with stored sessions, whose connections break, and whose broker loses power, at any point.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;

use super::trace;
use crate::config::Settings;
use crate::mqtt::client::{self, FOR_EVER, Received};
use crate::mqtt::properties::{RECEIVE_MAX, Value};
use crate::mqtt::reason::QUOTA_EXCEEDED;
use crate::mqtt::wire::*;
use crate::mqtt::{Mqtt, Options};
use crate::session::rig::Rig;

const FAULTY_TURNS: usize = 300;
const CALM_TURNS: usize = 3000;
/// There are so few ids that each is used again and again.
const IDS: u16 = 4;
const DUPLICATE: u8 = 8;

/// Every device publishes its numbers to a topic of its own, and subscribes to all of them.
#[derive(Default)]
struct Device {
    link: Option<usize>,
    is_connected: bool,
    is_subscribed: bool,
    sent: u32,
    /// The id of each unfinished packet, with its number until the broker has received it.
    outbound: VecDeque<(u16, Option<u32>)>,
    inbound: BTreeSet<u16>,
    /// The numbers that have come from each device.
    seen: [Vec<u32>; 3],
}

/// The last device publishes at QoS 1.
fn qos_of(index: usize) -> u8 {
    if index == 2 { 1 } else { 2 }
}

fn publish(index: usize, id: u16, number: u32, flags: u8) -> Vec<u8> {
    client::publish(qos_of(index) << 1 | flags, id, &format!("numbers/{index}"), &[], &number.to_be_bytes())
}

impl Device {
    fn act(&mut self, index: usize, rig: &mut Rig, may_publish: bool, random: &mut Rng) {
        let Some(link) = self.link.filter(|link| rig.is_open(*link)) else {
            let link = rig.connect(|id| Mqtt::new(id, Options::default()));
            let properties = [FOR_EVER, (RECEIVE_MAX, Value::Number(random.u32(1..6)))];
            rig.write(link, &client::connect(&format!("device-{index}"), 0, &properties, &[]));
            return (self.link, self.is_connected) = (Some(link), false);
        };
        for packet in client::parse(&rig.read(link)) {
            trace(format_args!("{index} < {packet:?}"));
            rig.write(link, &self.answer(index, &packet));
        }
        let free = (1..=IDS).find(|id| self.outbound.iter().all(|(used, _)| used != id));
        if let Some(id) = free.filter(|_| may_publish && self.is_connected && random.u8(..3) == 0) {
            self.outbound.push_back((id, Some(self.sent)));
            rig.write(link, &publish(index, id, self.sent, 0));
            self.sent += 1;
        }
    }

    fn answer(
        &mut self,
        index: usize,
        &Received { first, id, ref topic, ref rest, .. }: &Received,
    ) -> Vec<u8> {
        match first {
            CONNACK => {
                assert!(
                    rest[1] == 0 && (rest[0] == 1 || !self.is_subscribed),
                    "the session is lost: {rest:?}"
                );
                self.is_connected = true;
                let again = self.outbound.iter().flat_map(|&(id, number)| match number {
                    Some(number) => publish(index, id, number, DUPLICATE),
                    None => client::ack(PUBREL, id),
                });
                return if self.is_subscribed { again.collect() } else { client::subscribe("numbers/#", 2) };
            }
            // A broker whose disk has just failed refuses these, and is asked again after its restart.
            SUBACK => self.is_subscribed = rest.last() == Some(&2),
            PUBACK | PUBREC if rest.first() == Some(&QUOTA_EXCEEDED) => {}
            PUBREC => {
                self.outbound.iter_mut().find(|it| it.0 == id).expect("a packet in flight").1 = None;
                return client::ack(PUBREL, id);
            }
            PUBACK | PUBCOMP => self.outbound.retain(|it| it.0 != id),
            PUBREL => {
                self.inbound.remove(&id);
                return client::ack(PUBCOMP, id);
            }
            PUBLISH..PUBACK => {
                let source: usize = topic["numbers/".len()..].parse().unwrap();
                assert_eq!(first >> 1 & 3, qos_of(source));
                if qos_of(source) == 1 || self.inbound.insert(id) {
                    self.seen[source].push(u32::from_be_bytes(rest[..].try_into().unwrap()));
                }
                return client::ack(if qos_of(source) == 1 { PUBACK } else { PUBREC }, id);
            }
            _ => panic!("an unexpected packet: {first:#x} {rest:?}"),
        }
        Vec::new()
    }
}

pub fn run(seed: u64) {
    let (mut random, mut devices) = (Rng::with_seed(seed), <[Device; 3]>::default());
    let mut rig = Rig::new(Settings::default().memory_limit(random.choice([8_000, 64 << 20]).unwrap()), seed);
    rig.disk.set_lag(random.choice([0, 2, 8]).unwrap());
    for turn in 0..FAULTY_TURNS + CALM_TURNS {
        let (is_faulty, are_ready) = (turn < FAULTY_TURNS, devices.iter().all(|it| it.is_subscribed));
        for (index, device) in devices.iter_mut().enumerate() {
            match random.u8(..90) {
                0 if is_faulty => device.link.take().into_iter().for_each(|link| rig.cut(link)),
                // The broker has not noticed the loss of this connection, so the next one takes its place.
                1 if is_faulty => device.link = None,
                2..30 => {}
                _ => device.act(index, &mut rig, is_faulty && are_ready, &mut random),
            }
        }
        if is_faulty && random.u8(..40) == 0 {
            trace(format_args!("-- the power is lost"));
            rig.disk.halt_after(random.u64(..4));
            _ = if random.bool() { rig.turn() } else { rig.begin_turn() };
            (0..devices.len()).for_each(|index| devices[index].act(index, &mut rig, false, &mut random));
            rig.lose_power();
        }
        rig.turn().unwrap();
        let is_complete = |it: &Device| {
            it.seen
                .iter()
                .zip(&devices)
                .all(|(seen, source)| seen.last().map_or(0, |last| last + 1) == source.sent)
        };
        if turn > 2 * FAULTY_TURNS
            && devices.iter().all(|it| is_complete(it) && it.outbound.is_empty() && it.inbound.is_empty())
        {
            break;
        }
    }
    for device in &devices {
        assert!(device.outbound.is_empty() && device.inbound.is_empty(), "an exchange has not ended");
        for (index, mut seen) in device.seen.iter().cloned().enumerate() {
            let mut once = BTreeSet::new();
            seen.retain(|number| qos_of(index) == 2 || once.insert(*number));
            assert_eq!(seen, Vec::from_iter(0..devices[index].sent), "from device {index}");
        }
    }
}
