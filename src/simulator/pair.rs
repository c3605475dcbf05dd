//! Two machines that share a simulated database. The world's clients use whichever is the master.
//!
//! A master that has been paused or cut off keeps its broker, which goes on writing until the mirror stops it.

use fastrand::Rng;

use super::scenario::{AMPLE, Scenario};
use super::trace;
use crate::broker::Broker;
use crate::command::Millis;
use crate::store::mirror::{Mirror, Options, Purpose, Role, SimulatedDatabase};
use crate::store::{Journal, SimulatedDisk, StoreError};

const LEASE: Millis = 1000;
/// A pair that has no master for this long is stuck.
const ELECTION_MAX: Millis = 600_000;

struct Machine {
    cache: SimulatedDisk,
    mirror: Mirror,
    link: usize,
    boot: u64,
    paused_until: Millis,
    cut_until: Millis,
    /// The broker of a former master that does not know yet.
    former: Option<Broker>,
}

pub struct Pair {
    random: Rng,
    database: SimulatedDatabase,
    machines: [Machine; 2],
    /// The machine whose broker the world runs.
    master: Option<usize>,
    has_faults: bool,
}

impl Machine {
    fn start(database: &SimulatedDatabase, cache: SimulatedDisk, boot: u64) -> Self {
        let (link, client) = database.connect();
        let options = Options {
            purpose: Purpose::Serve,
            token: link as u64 + 1,
            holder: format!("process {link}"),
            lease: LEASE,
            boot: boot.to_string(),
        };
        let mirror = Mirror::on(Box::new(cache.clone()), client, options).expect("a cache is never refused");
        Self { cache, mirror, link, boot, paused_until: 0, cut_until: 0, former: None }
    }
}

impl Pair {
    pub fn new(seed: u64) -> Self {
        let (mut random, database) = (Rng::with_seed(seed), SimulatedDatabase::new(seed));
        let machines = [0, 1].map(|_| Machine::start(&database, SimulatedDisk::new(seed, AMPLE), 0));
        machines
            .iter()
            .for_each(|machine| machine.mirror.connect().expect("the database starts without faults"));
        database.set_fault_odds(random.choice([0, 20, 100]).unwrap());
        Self { random, database, machines, master: None, has_faults: true }
    }

    pub fn end_faults(&mut self) {
        self.has_faults = false;
        self.database.set_fault_odds(0);
        // The requests that are still on their way arrive, and a master that has no broker gives up its lease.
        (0..8 * LEASE / 20).for_each(|_| self.tick(20));
    }

    /// Waits for a master, and opens its journal.
    pub fn elect(&mut self, scenario: &Scenario) -> Result<Journal, StoreError> {
        let (until, is_new) = (self.database.now() + ELECTION_MAX, |it: &Machine| it.former.is_none());
        while self.master.is_none() {
            assert!(self.database.now() < until, "fail-over: no broker takes over");
            self.tick(20);
            let now = self.database.now();
            let leads =
                |it: &Machine| is_new(it) && it.paused_until <= now && it.mirror.role() == Role::Master;
            self.master = self.machines.iter().position(leads);
        }
        let Machine { mirror, cache, .. } = &self.machines[self.master.unwrap_or_default()];
        trace(format_args!("-- machine {:?} takes over: {:?}", self.master, mirror.status()));
        let mut copies = cache.files();
        copies.retain(|name, _| name.is_mirrored());
        assert!(
            copies == self.database.files(),
            "fail-over: the new master's cache differs from the database"
        );
        Journal::simulate_mirrored(mirror, scenario.disk_limit, scenario.segment_max)
    }

    /// Lets the time of one turn pass, and more while the master is suspended. It fails once another has taken over.
    pub fn serve(&mut self) -> Result<(), StoreError> {
        loop {
            let millis = self.random.i64(1..6);
            self.tick(millis);
            let Some(master) = self.master.map(|index| &self.machines[index]) else { return Ok(()) };
            match master.mirror.role() {
                Role::Master if master.paused_until <= self.database.now() => return Ok(()),
                Role::Master | Role::Suspended => self.tick(20),
                Role::Deposed | Role::Standby => {
                    return Err(StoreError::Database("the lease is lost".into()));
                }
            }
        }
    }

    /// Whether the master waits for the database, whose answer would wake its loop.
    pub fn is_committing(&self) -> bool {
        self.master.is_some_and(|index| self.machines[index].mirror.has_syncs())
    }

    fn tick(&mut self, millis: Millis) {
        self.database.advance(millis);
        let now = self.database.now();
        if self.has_faults && self.random.u32(..600) == 0 {
            let index = self.random.usize(..2);
            self.disturb(index, 2 * LEASE);
        }
        for (index, machine) in self.machines.iter_mut().enumerate() {
            self.database.set_cut(machine.link, machine.cut_until > now);
            if machine.paused_until > now {
                continue;
            }
            // A pause may end in the middle of a turn, so the former master writes before it looks at its lease.
            if let Some(broker) = &mut machine.former {
                broker.request_sync();
                let _ = broker.work().and_then(|()| broker.maintain());
            }
            match machine.mirror.work() {
                // A broker that cannot reach the database at its start exits, and is started again.
                Err(error) if error.to_string().contains("does not match") => panic!("fail-over: {error}"),
                Err(_) => *machine = Machine::start(&self.database, machine.cache.clone(), machine.boot),
                Ok(()) if self.master == Some(index) => {}
                // The clients have left a former master that has kept its lease after all, so it starts afresh.
                Ok(()) if machine.former.is_some() && machine.mirror.role() == Role::Master => {
                    if machine.cut_until + LEASE < now && machine.paused_until + LEASE < now {
                        machine.former = None;
                        machine.mirror.step_down();
                    }
                }
                Ok(()) if machine.mirror.role() == Role::Deposed => {
                    machine.former = None;
                    machine.mirror.step_down();
                }
                Ok(()) => {}
            }
        }
        let masters = self.machines.iter().filter(|machine| machine.mirror.role() == Role::Master);
        assert!(masters.count() < 2, "fail-over: two brokers serve at once");
    }

    /// Pauses a machine, or cuts it off, for up to that long.
    fn disturb(&mut self, index: usize, millis: Millis) {
        let (machine, until) = (&mut self.machines[index], self.database.now() + self.random.i64(0..millis));
        let is_pause = self.random.bool();
        trace(format_args!(
            "-- machine {index} is {} until {until}",
            if is_pause { "paused" } else { "cut off" }
        ));
        *if is_pause { &mut machine.paused_until } else { &mut machine.cut_until } = until;
    }

    /// Takes the master away from the clients. `broker` is `None` if that has stopped by itself.
    pub fn lose_master(&mut self, broker: Option<Broker>) {
        let Some(index) = self.master.take() else { return };
        let machine = &mut self.machines[index];
        let (mut cache, mut boot) = (machine.cache.clone(), machine.boot);
        match (self.random.u8(..6), broker) {
            (0..3, Some(broker)) => {
                machine.former = Some(broker);
                return self.disturb(index, 6 * LEASE);
            }
            (0, None) => return machine.mirror.step_down(),
            (1 | 2, None) => machine.mirror.release(),
            (3, _) => cache = SimulatedDisk::new(self.random.u64(..), AMPLE),
            (4, _) => {
                cache.lose_power();
                boot += 1;
            }
            _ => {}
        }
        trace(format_args!("-- machine {index} restarts"));
        *machine = Machine::start(&self.database, cache, boot);
    }
}
