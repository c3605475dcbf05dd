//! Real sessions on the real broker and journal, with a simulated disk and clock, for the tests of any protocol.

use super::Session;
use crate::broker::{Broker, Closing, Flow, OutputSink, PeerId, PeerInfo};
use crate::command::{Command, ConnectionId, Delivery, Millis, Outbound};
use crate::config::Settings;
use crate::store::{Journal, SimulatedDisk, StoreError};

const AMPLE: u64 = 1 << 30;
const SEGMENT_MAX: u64 = 1 << 16;
/// Nothing that a test asks for takes more turns than this.
const SETTLING_TURNS: usize = 12;

pub struct Rig {
    pub broker: Broker,
    pub disk: SimulatedDisk,
    pub now: Millis,
    settings: Settings,
    links: Links,
}

struct Links(Vec<Link>);

struct Link {
    session: Box<dyn Session>,
    peer: PeerId,
    input: Vec<u8>,
    output: Outbound,
    is_open: bool,
}

impl Rig {
    pub fn new(settings: Settings, seed: u64) -> Self {
        let (disk, now) = (SimulatedDisk::new(seed, AMPLE), 1_700_000_000_000);
        Self { broker: open(&settings, &disk, now).unwrap(), disk, now, settings, links: Links(Vec::new()) }
    }

    /// Returns the number of the new connection.
    pub fn connect<S: Session + 'static>(&mut self, start: impl FnOnce(ConnectionId) -> S) -> usize {
        let index = self.links.0.len();
        let (peer, session) = (
            PeerId { index: index as u32, generation: 0 },
            start(ConnectionId::new(format!("ID:rig-{index}"))),
        );
        self.broker.connect(
            peer,
            PeerInfo { address: "rig".into(), listener: "rig".into(), is_trusted: false, subject: None },
        );
        self.links.0.push(Link {
            session: Box::new(session),
            peer,
            input: Vec::new(),
            output: Outbound::default(),
            is_open: true,
        });
        index
    }

    pub fn is_open(&self, link: usize) -> bool {
        self.links.0[link].is_open
    }

    pub fn write(&mut self, link: usize, bytes: &[u8]) {
        self.links.0[link].input.extend_from_slice(bytes);
    }

    pub fn read(&mut self, link: usize) -> Vec<u8> {
        let (Link { session, output, .. }, mut bytes) = (&mut self.links.0[link], Vec::new());
        while !output.is_empty() {
            output.write_to(&mut bytes).unwrap();
        }
        session.written(0);
        bytes
    }

    /// Breaks a connection, with all that is on its way.
    pub fn cut(&mut self, link: usize) {
        let link = &mut self.links.0[link];
        (link.is_open, link.output) = (false, Outbound::default());
        self.broker.disconnect(link.peer);
    }

    pub fn lose_power(&mut self) {
        self.links.0.iter_mut().for_each(|link| (link.is_open, link.output) = (false, Outbound::default()));
        self.disk.lose_power();
        self.broker = open(&self.settings, &self.disk, self.now).unwrap();
    }

    /// Lets the sessions read, and the broker answer what needs no commit.
    pub fn begin_turn(&mut self) -> Result<(), StoreError> {
        self.now += 1;
        self.broker.set_time(self.now);
        self.links.0.iter_mut().for_each(|link| link.feed(&mut self.broker, self.now));
        self.broker.work()?;
        self.broker.dispatch(&mut self.links);
        Ok(())
    }

    pub fn turn(&mut self) -> Result<(), StoreError> {
        self.begin_turn()?;
        self.broker.commit()?;
        self.broker.dispatch(&mut self.links);
        self.broker.maintain()
    }

    pub fn settle(&mut self) {
        (0..SETTLING_TURNS).for_each(|_| self.turn().unwrap());
    }
}

fn open(settings: &Settings, disk: &SimulatedDisk, now: Millis) -> Result<Broker, StoreError> {
    Broker::open(settings, Box::new(Journal::simulate(disk, AMPLE, SEGMENT_MAX)?), now, "ID:broker".into())
}

impl Link {
    fn feed(&mut self, broker: &mut Broker, now: Millis) {
        while self.is_open && broker.accepts_input(self.peer) {
            if let Some(command) = self.session.poll_command() {
                broker.handle(self.peer, command);
                continue;
            }
            match self.session.feed(&self.input, now, &mut self.output) {
                Ok(0) => break,
                Ok(len) => _ = self.input.drain(..len),
                Err(_) => self.is_open = false,
            }
        }
        if !self.is_open {
            broker.disconnect(self.peer);
        } else if !self.session.is_backed_up() {
            broker.decongest(self.peer);
        }
    }
}

impl OutputSink for Links {
    fn send(&mut self, peer: PeerId, command: Command) {
        let link = &mut self.0[peer.index as usize];
        link.is_open = link.is_open && link.session.send(command, &mut link.output).is_ok();
    }

    fn deliver(&mut self, peer: PeerId, delivery: Delivery<'_>) -> Flow {
        let link = &mut self.0[peer.index as usize];
        if link.is_open {
            link.session.deliver(delivery, &mut link.output);
        }
        if link.session.is_backed_up() { Flow::Congested } else { Flow::Open }
    }

    fn admit(&mut self, _: PeerId) {}

    fn resume(&mut self, _: PeerId) {}

    fn close(&mut self, peer: PeerId, _: Closing) {
        self.0[peer.index as usize].is_open = false;
    }
}
