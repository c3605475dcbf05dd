//! The loop around the broker, and all that goes wrong.

use std::env;
use std::sync::LazyLock;

use fastrand::Rng;

use super::client::{Client, Scene};
use super::ledger::Ledger;
use crate::broker::{Broker, Closing, Flow, OutputSink, PeerId, PeerInfo};
use crate::command::{Command, Delivery, Described, Millis};
use crate::config::Settings;
use crate::store::{Journal, SimulatedDisk, StoreError};

const CLIENTS: usize = 3;
const LIVES: usize = 5;
const TURNS_PER_LIFE_MAX: u32 = 50;
const CAPACITY: u64 = 1 << 30;
/// Longer than any message is scheduled ahead.
const SILENCE: Millis = 10_000;

/// Prints an event, if a single seed is being replayed.
fn trace(event: std::fmt::Arguments<'_>) {
    static IS_REPLAY: LazyLock<bool> =
        LazyLock::new(|| env::var_os("WIRELOOP_SEED").is_some() && env::var_os("WIRELOOP_SECONDS").is_none());
    if *IS_REPLAY {
        println!("{event}");
    }
}

pub struct World {
    random: Rng,
    disk: SimulatedDisk,
    settings: Settings,
    segment_len: u64,
    is_disk_squeezed: bool,
    outside: Outside,
}

/// The clients, which take the broker's output.
struct Outside {
    disk: SimulatedDisk,
    clients: Vec<Client>,
    peers: Vec<PeerId>,
    ledger: Ledger,
    now: Millis,
    last_heard: Millis,
    transcript: Vec<(PeerId, Command)>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (disk, mut settings, mut ledger) =
            (SimulatedDisk::new(seed, CAPACITY), Settings::default(), Ledger::default());
        // With little memory, messages spill and transactions are staged.
        settings.limits.memory = random.choice([8_000, 40_000, 64 << 20]).unwrap();
        if random.u8(..5) == 0 {
            (settings.limits.disk, ledger.may_be_full) = (80_000, true);
        }
        let clients = (0..CLIENTS).map(Client::new).collect();
        let peers = (0..CLIENTS as u32).map(|index| PeerId { index, generation: 0 }).collect();
        let now = 1_700_000_000_000;
        let outside = Outside {
            disk: disk.clone(),
            clients,
            peers,
            ledger,
            now,
            last_heard: now,
            transcript: Vec::new(),
        };
        let segment_len = random.choice([1024, 4096, 16_384]).unwrap();
        Self { random, disk, settings, segment_len, is_disk_squeezed: false, outside }
    }

    /// Returns all that the broker has sent.
    pub fn run(mut self) -> Vec<(PeerId, Command)> {
        for _ in 0..LIVES {
            self.plant_fault();
            if let Err(error) = self.live() {
                trace(format_args!("-- the broker stops: {error}"));
                let is_explained = self.disk.has_struck() || self.is_disk_squeezed;
                assert!(is_explained && !error.is_damage(), "the broker stopped: {error}");
            }
            self.crash();
        }
        self.disk.leave_free(CAPACITY);
        self.settings.limits.disk = CAPACITY;
        self.drain().unwrap();
        self.outside.ledger.close();
        self.outside.transcript
    }

    /// Sets a disk fault. Some strike so soon that they hit the recovery.
    fn plant_fault(&mut self) {
        let range = self.random.choice([10, 60, 300]).unwrap();
        match self.random.u8(..5) {
            0 | 1 => self.disk.halt_after(self.random.u64(..range)),
            2 => self.disk.fail_sync_after(self.random.u64(..range / 3)),
            _ => {}
        }
    }

    fn crash(&mut self) {
        let is_power_lost = self.random.u8(..4) > 0;
        if is_power_lost {
            self.disk.lose_power()
        } else {
            self.disk.restart()
        }
        trace(format_args!("-- crash; power lost: {is_power_lost}"));
        self.outside.ledger.note_crash(is_power_lost);
        self.outside.now += self.random.i64(0..3000);
    }

    fn start(&mut self) -> Result<Broker, StoreError> {
        let journal = Journal::simulate(&self.disk, self.settings.limits.disk, self.segment_len)?;
        let fresh_id = format!("ID:broker-{}", self.random.u64(..)).into();
        let mut broker = Broker::open(&self.settings, Box::new(journal), self.outside.now, fresh_id)?;
        (0..CLIENTS).for_each(|index| self.reconnect(&mut broker, index));
        Ok(broker)
    }

    fn reconnect(&mut self, broker: &mut Broker, index: usize) {
        let peer = &mut self.outside.peers[index];
        broker.disconnect(*peer);
        peer.generation += 1;
        broker.connect(
            *peer,
            PeerInfo { address: "client".into(), listener: "simulator".into(), is_trusted: false },
        );
        self.outside.clients[index].reconnect(&mut self.outside.ledger);
        self.let_act(broker, index, |_, _| {});
    }

    /// The broker takes a client's commands at once, so the ledger's order is the broker's.
    fn let_act(&mut self, broker: &mut Broker, index: usize, act: fn(&mut Client, &mut Scene<'_>)) {
        let Outside { clients, peers, ledger, now, .. } = &mut self.outside;
        let (client, peer) = (&mut clients[index], peers[index]);
        if client.outbox.is_empty() && broker.accepts_input(peer) {
            act(client, &mut Scene { random: &mut self.random, ledger, now: *now });
        }
        while !client.outbox.is_empty() && broker.accepts_input(peer) {
            trace(format_args!("{index} > {}", Described(&client.outbox[0])));
            broker.handle(peer, client.outbox.remove(0));
        }
    }

    /// Runs the broker from a start to a crash, or to a clean stop.
    fn live(&mut self) -> Result<(), StoreError> {
        let mut broker = self.start()?;
        let turns = self.random.u32(..TURNS_PER_LIFE_MAX);
        for turn in 0..=turns {
            for _ in 0..self.random.u8(..8) {
                let index = self.random.usize(..CLIENTS);
                match self.random.u8(..60) {
                    0 => self.reconnect(&mut broker, index),
                    _ => self.let_act(&mut broker, index, Client::act),
                }
                if self.random.bool() {
                    broker.dispatch(&mut self.outside);
                }
            }
            if turn == turns && self.random.bool() {
                broker.dispatch(&mut self.outside);
                return Ok(());
            }
            self.finish_turn(&mut broker)?;
            self.squeeze_disk();
        }
        if self.random.u8(..3) == 0 { broker.close() } else { Ok(()) }
    }

    fn finish_turn(&mut self, broker: &mut Broker) -> Result<(), StoreError> {
        broker.work()?;
        broker.dispatch(&mut self.outside);
        broker.commit()?;
        trace(format_args!("-- commit at {}", self.outside.now));
        self.outside.ledger.turn += 1;
        broker.dispatch(&mut self.outside);
        broker.maintain()?;
        self.outside.now += self.random.choice([0, 1, 1, 20, 300, 1200]).unwrap();
        broker.set_time(self.outside.now);
        Ok(())
    }

    fn squeeze_disk(&mut self) {
        if self.random.u8(..if self.is_disk_squeezed { 15 } else { 200 }) == 0 {
            self.is_disk_squeezed = !self.is_disk_squeezed;
            self.disk.leave_free(if self.is_disk_squeezed { self.random.u64(..3000) } else { CAPACITY });
            self.outside.ledger.may_be_full = true;
        }
    }

    /// On a sound disk, the clients take all there is.
    fn drain(&mut self) -> Result<(), StoreError> {
        let mut broker = self.start()?;
        self.outside.last_heard = self.outside.now;
        let mut silent_turns = 0;
        while silent_turns < 10 || self.outside.now < self.outside.last_heard + SILENCE {
            let (turn, heard) = (self.outside.ledger.turn, self.outside.last_heard);
            assert!(turn < 10_000, "the broker never comes to rest");
            (0..CLIENTS).for_each(|index| self.let_act(&mut broker, index, Client::drain));
            self.finish_turn(&mut broker)?;
            silent_turns = if self.outside.last_heard == heard { silent_turns + 1 } else { 0 };
            self.outside.now += 500;
        }
        broker.close()
    }
}

impl Outside {
    fn hear(&mut self, peer: PeerId) -> Option<usize> {
        self.ledger.is_disk_failing = self.disk.has_struck();
        self.last_heard = self.now;
        self.peers.iter().position(|current| *current == peer)
    }
}

impl OutputSink for Outside {
    fn send(&mut self, to: PeerId, command: Command) {
        if let Some(index) = self.hear(to) {
            trace(format_args!("{index} < {}", Described(&command)));
            self.transcript.push((to, command.clone()));
            self.clients[index].take_command(command, &mut self.ledger);
        }
    }

    fn deliver(&mut self, to: PeerId, delivery: Delivery<'_>) -> Flow {
        let index = self.hear(to).expect("a delivery to a live connection");
        trace(format_args!("{index} < for {}: {}", delivery.consumer, Described(delivery.message)));
        self.transcript.push((to, delivery.to_command()));
        let (inbox, number) = self.clients[index].take_delivery(delivery, &mut self.ledger, self.now);
        let holders = self.clients.iter().flat_map(|client| &client.held);
        let count = holders.filter(|held| (held.inbox, held.number) == (inbox, number)).count();
        assert_eq!(count, 1, "message {number} of {inbox:?} is with two consumers");
        Flow::Open
    }

    fn admit(&mut self, _: PeerId) {}

    fn resume(&mut self, _: PeerId) {}

    fn close(&mut self, peer: PeerId, why: Closing) {
        assert!(!self.peers.contains(&peer), "a client was dismissed: {why:?}");
    }
}
