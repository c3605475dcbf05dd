//! Runs the broker's loop, and injects the faults.

use fastrand::Rng;

use super::client::{Client, Scene};
use super::ledger::{FINAL_HISTORY, Ledger};
use super::limits::Limits;
use super::network::{CLIENTS, Network};
#[cfg(feature = "admin")]
use super::operator::Operator;
#[cfg(feature = "postgres")]
use super::pair::Pair;
use super::producer::DELAY_MAX;
use super::scenario::{AMPLE, Feature, Scenario};
use super::trace;
use crate::broker::{Broker, PeerId, PeerInfo};
use crate::command::{Command, Described, Millis};
use crate::store::{Journal, SimulatedDisk, StoreError};

/// The broker is stopped this many times before its last life, which has no faults.
const CRASHES: usize = 5;
const TURNS_PER_LIFE_MAX: u32 = 50;
/// A broker that has sent nothing for this long has nothing more to send.
const SILENCE: Millis = DELAY_MAX + 2000;
/// The clients of a silent broker try again this often.
const DRAIN_PAUSE: Millis = 500;
/// A broker whose next deadline is nearer than this is still at work, for example deleting files in steps.
const REST: Millis = 20;
const DRAIN_TURNS_MAX: u32 = 50_000;

pub struct World {
    random: Rng,
    scenario: Scenario,
    disk: SimulatedDisk,
    /// Whether another program has taken nearly all free space.
    is_disk_squeezed: bool,
    network: Network,
    limits: Limits,
    #[cfg(feature = "admin")]
    operator: Operator,
    /// With a pair, the store is in its database, and `disk` is not used.
    #[cfg(feature = "postgres")]
    pair: Option<Pair>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let scenario = Scenario::new(&mut random);
        trace(format_args!("-- {scenario:?}"));
        let disk = SimulatedDisk::new(seed, scenario.device_bytes);
        disk.set_lag(scenario.sync_lag);
        Self {
            random,
            network: Network::new(disk.clone(), Ledger::new(scenario.clone())),
            limits: Limits::new(scenario.clone(), disk.clone()),
            scenario,
            disk,
            is_disk_squeezed: false,
            #[cfg(feature = "admin")]
            operator: Operator::default(),
            #[cfg(feature = "postgres")]
            pair: None,
        }
    }

    #[cfg(feature = "postgres")]
    pub fn on_database(seed: u64) -> Self {
        Self { pair: Some(Pair::new(seed)), ..Self::new(seed) }
    }

    /// Runs the lives of the brokers of a pair, each until its machine is lost, paused or cut off.
    #[cfg(feature = "postgres")]
    pub fn run_pair(mut self) {
        for _ in 0..CRASHES {
            let outcome = self.live();
            trace(format_args!("-- the master's life ends: {:?}", outcome.as_ref().err()));
            assert!(!outcome.as_ref().is_err_and(StoreError::is_damage), "stop: {:?}", outcome.err());
            self.pair.as_mut().unwrap().lose_master(outcome.ok().flatten());
            self.crash();
        }
        self.pair.as_mut().unwrap().end_faults();
        self.live_without_faults().unwrap_or_else(|error| panic!("stop: the broker stopped: {error}"));
        self.network.ledger.close();
    }

    /// Returns all that the broker has sent.
    pub fn run(mut self) -> Vec<(PeerId, Command)> {
        for _ in 0..CRASHES {
            self.plant_fault();
            self.squeeze_disk();
            if let Err(error) = self.live() {
                trace(format_args!("-- the broker stops: {error}"));
                let never_had_room = self.is_disk_squeezed && !self.disk.has_had_reserve();
                let is_explained = self.disk.has_struck() || never_had_room;
                assert!(is_explained && !error.is_damage(), "stop: the broker stopped: {error}");
            }
            self.crash();
        }
        self.disk.leave_free(AMPLE);
        trace(format_args!("-- the faults end"));
        self.live_without_faults().unwrap_or_else(|error| panic!("stop: the broker stopped: {error}"));
        self.limits.check_files();
        self.network.ledger.close();
        self.network.transcript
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

    fn squeeze_disk(&mut self) {
        if self.random.u8(..if self.is_disk_squeezed { 15 } else { 200 }) == 0 {
            self.is_disk_squeezed = !self.is_disk_squeezed;
            self.limits.note_squeezed();
            trace(format_args!("-- another program fills the device: {}", self.is_disk_squeezed));
            self.disk.leave_free(if self.is_disk_squeezed { self.random.u64(..3000) } else { AMPLE });
            self.network.ledger.may_be_full = true;
        }
    }

    fn crash(&mut self) {
        self.limits.check_files();
        let (is_power_lost, bytes_before) = (self.random.u8(..4) > 0, self.disk.used_bytes());
        // What the database has not confirmed is lost with any master.
        #[cfg(feature = "postgres")]
        let is_power_lost = self.pair.as_mut().map(|pair| pair.lose_master(None)).is_some() || is_power_lost;
        if is_power_lost {
            self.disk.lose_power()
        } else {
            self.disk.restart()
        }
        self.limits.note_restored(self.disk.used_bytes().saturating_sub(bytes_before));
        trace(format_args!("-- crash; power lost: {is_power_lost}"));
        self.network.ledger.note_crash(is_power_lost, self.network.now);
        self.network.now += self.random.i64(1..3000);
    }

    fn open_journal(&mut self) -> Result<Journal, StoreError> {
        #[cfg(feature = "postgres")]
        if let Some(pair) = &mut self.pair {
            return pair.elect(&self.scenario);
        }
        Journal::simulate(&self.disk, self.scenario.disk_limit, self.scenario.segment_max)
    }

    fn start(&mut self) -> Result<Broker, StoreError> {
        let journal = self.open_journal()?;
        let fresh_id = format!("ID:broker-{}", self.random.u64(..)).into();
        let mut broker =
            Broker::open(&self.scenario.settings(), Box::new(journal), self.network.now, fresh_id)?;
        self.limits.begin_turn();
        #[cfg(feature = "admin")]
        std::mem::take(&mut self.operator);
        (0..CLIENTS).for_each(|index| self.reconnect(&mut broker, index, false));
        Ok(broker)
    }

    /// Runs the broker from a start to a crash, and returns it, or to a clean stop.
    fn live(&mut self) -> Result<Option<Broker>, StoreError> {
        let mut broker = self.start()?;
        let turns = self.random.u32(..TURNS_PER_LIFE_MAX);
        for turn in 0..=turns {
            if turn > 0 && !self.let_operator_act(&mut broker) {
                return Ok(Some(broker));
            }
            self.let_clients_act(&mut broker);
            if turn == turns && self.random.bool() {
                self.dispatch(&mut broker);
                return Ok(Some(broker));
            }
            self.finish_turn(&mut broker)?;
            self.begin_busy_turn(&mut broker);
            self.squeeze_disk();
        }
        if self.random.u8(..3) == 0 { broker.close().map(|()| None) } else { Ok(Some(broker)) }
    }

    /// Runs the broker's last life, in which the clients go on for a while and then take all there is.
    fn live_without_faults(&mut self) -> Result<(), StoreError> {
        let mut broker = self.start()?;
        for _ in 0..self.random.u32(..TURNS_PER_LIFE_MAX) * self.random.u32(..2) {
            self.let_clients_act(&mut broker);
            self.finish_turn(&mut broker)?;
            self.begin_busy_turn(&mut broker);
        }
        self.drain(&mut broker)?;
        while broker.has_left_messages_to_operator() {
            broker.close()?;
            self.crash();
            broker = self.start()?;
            self.drain(&mut broker)?;
        }
        if self.scenario.has(Feature::Retention) {
            self.network.clients[0].subscriptions.push(FINAL_HISTORY);
            self.drain(&mut broker)?;
        }
        for (Client { index, awaited, .. }, peer) in self.network.clients.iter().zip(&self.network.peers) {
            assert!(awaited.is_empty(), "drain: client {index} has no answer to {awaited:?}");
            assert!(broker.accepts_input(*peer), "drain: the broker reads nothing more from client {index}");
        }
        self.limits.check_empty(&broker);
        broker.close()
    }

    fn drain(&mut self, broker: &mut Broker) -> Result<(), StoreError> {
        trace(format_args!("-- the clients drain"));
        self.network.last_heard = self.network.now;
        let mut next_try = self.network.now;
        for _ in 0..DRAIN_TURNS_MAX {
            let now = self.network.now;
            if now >= next_try {
                (0..CLIENTS).for_each(|index| self.let_act(broker, index, Client::drain));
                next_try = now + DRAIN_PAUSE;
            }
            self.finish_turn(broker)?;
            if self.network.last_heard == now {
                next_try = next_try.min(now + 1);
            }
            // As in the real loop, time passes only until the broker's next deadline.
            let deadline = broker.next_deadline().unwrap_or(Millis::MAX).max(now);
            #[cfg(feature = "postgres")]
            let deadline = if self.pair.as_ref().is_some_and(Pair::is_committing) {
                deadline.min(now + 1)
            } else {
                deadline
            };
            self.begin_turn(broker, deadline.min(next_try) - now);
            let is_at_rest = deadline >= now + REST && now >= self.network.last_heard + SILENCE;
            if is_at_rest {
                if !self.reconnect_blocked_producers(broker) {
                    return Ok(());
                }
                self.network.last_heard = self.network.now;
            }
        }
        panic!("drain: the broker never comes to rest");
    }

    /// The broker may stop reading from a connection that only produces, which then cannot open a consumer. Such a
    /// client connects again, and opens its consumers before it resends. Returns whether there was one.
    fn reconnect_blocked_producers(&mut self, broker: &mut Broker) -> bool {
        let Network { clients, peers, .. } = &self.network;
        let is_blocked =
            |index: &usize| !broker.accepts_input(peers[*index]) && clients[*index].only_produces();
        let blocked: Vec<usize> = (0..CLIENTS).filter(is_blocked).collect();
        blocked.iter().for_each(|index| self.reconnect(broker, *index, true));
        !blocked.is_empty()
    }

    /// Returns false if the disk has failed under the operator. The broker's next commit would stop it.
    #[cfg(feature = "admin")]
    fn let_operator_act(&mut self, broker: &mut Broker) -> bool {
        if !self.scenario.has(Feature::Operator) {
            return true;
        }
        let Network { ledger, now, .. } = &mut self.network;
        ledger.is_disk_failing = self.disk.has_struck();
        let outcome = self.operator.act(broker, &mut Scene { random: &mut self.random, ledger, now: *now });
        assert!(outcome.is_ok() || self.disk.has_struck(), "the operator failed: {outcome:?}");
        outcome.is_ok()
    }

    #[cfg(not(feature = "admin"))]
    fn let_operator_act(&mut self, _: &mut Broker) -> bool {
        true
    }

    fn let_clients_act(&mut self, broker: &mut Broker) {
        for _ in 0..self.random.u8(..9) {
            let index = self.random.usize(..CLIENTS);
            match self.random.u8(..70) {
                0 => self.reconnect(broker, index, false),
                _ => self.let_act(broker, index, Client::act),
            }
            if self.random.bool() {
                self.dispatch(broker);
            }
        }
    }

    fn reconnect(&mut self, broker: &mut Broker, index: usize, consumes_first: bool) {
        let peer = &mut self.network.peers[index];
        broker.disconnect(*peer);
        peer.generation += 1;
        broker.connect(
            *peer,
            PeerInfo {
                address: "client".into(),
                listener: "simulator".into(),
                is_trusted: false,
                subject: None,
            },
        );
        let Network { clients, ledger, now, .. } = &mut self.network;
        clients[index].reconnect(&mut Scene { random: &mut self.random, ledger, now: *now }, consumes_first);
        self.let_act(broker, index, |_, _| {});
    }

    /// A client acts only while the broker reads from it, so the broker takes the first new command at once.
    fn let_act(&mut self, broker: &mut Broker, index: usize, act: fn(&mut Client, &mut Scene<'_>)) {
        let Network { clients, peers, ledger, now, .. } = &mut self.network;
        let (client, peer) = (&mut clients[index], peers[index]);
        if client.outbox.is_empty() && broker.accepts_input(peer) {
            act(client, &mut Scene { random: &mut self.random, ledger, now: *now });
        }
        while !client.outbox.is_empty() && broker.accepts_input(peer) {
            trace(format_args!("{index} > {}", Described(&client.outbox[0])));
            self.limits.handle(broker, peer, client.outbox.remove(0));
            self.limits.check(broker, ledger);
        }
    }

    fn dispatch(&mut self, broker: &mut Broker) {
        self.limits.check(broker, &self.network.ledger);
        broker.dispatch(&mut self.network);
        self.limits.check(broker, &self.network.ledger);
    }

    fn finish_turn(&mut self, broker: &mut Broker) -> Result<(), StoreError> {
        broker.work()?;
        self.dispatch(broker);
        broker.commit()?;
        trace(format_args!("-- commit at {}", self.network.now));
        self.network.ledger.units.turn += 1;
        self.dispatch(broker);
        broker.maintain()?;
        self.limits.check(broker, &self.network.ledger);
        #[cfg(feature = "postgres")]
        self.pair.iter_mut().try_for_each(Pair::serve)?;
        Ok(())
    }

    fn begin_turn(&mut self, broker: &mut Broker, pause: Millis) {
        self.network.now += pause;
        broker.set_time(self.network.now);
        self.limits.begin_turn();
    }

    /// Begins a turn after a random pause, however much work the broker has left.
    fn begin_busy_turn(&mut self, broker: &mut Broker) {
        let pause = self.random.choice([0, 1, 1, 20, 300, 1200]).unwrap();
        self.begin_turn(broker, pause);
        // The fast paths cost fewer units. A budget that ran out within a turn would make the two runs differ.
        if self.scenario.has(Feature::BusyTurns) && self.random.u8(..3) == 0 {
            trace(format_args!("-- the budget is spent"));
            broker.spend_budget();
        }
    }
}
