//! Connects the clients to the broker, and checks the rules that concern several clients.

use std::collections::BTreeMap;

use super::client::Client;
use super::ledger::{Cause, CopyId, Inbox, Ledger};
use super::trace;
use crate::broker::{Closing, Flow, OutputSink, PeerId};
use crate::command::{Command, ConsumerId, Delivery, Described, Millis, Text};
use crate::store::SimulatedDisk;

pub const CLIENTS: usize = 3;

pub struct Network {
    pub clients: Vec<Client>,
    pub peers: Vec<PeerId>,
    pub ledger: Ledger,
    pub now: Millis,
    /// When the broker last sent something other than the end of a pull.
    pub last_heard: Millis,
    pub transcript: Vec<(PeerId, Command)>,
    disk: SimulatedDisk,
    /// The consumer that last got a message of each group.
    owners: BTreeMap<(Inbox, Text), (ConsumerId, CopyId)>,
}

impl Network {
    pub fn new(disk: SimulatedDisk, ledger: Ledger) -> Self {
        let now = 1_700_000_000_000;
        Self {
            clients: (0..CLIENTS).map(Client::new).collect(),
            peers: (0..CLIENTS as u32).map(|index| PeerId { index, generation: 0 }).collect(),
            ledger,
            now,
            last_heard: now,
            transcript: Vec::new(),
            disk,
            owners: BTreeMap::new(),
        }
    }

    fn recipient(&mut self, peer: PeerId) -> Option<usize> {
        self.ledger.is_disk_failing = self.disk.has_struck();
        self.peers.iter().position(|current| *current == peer)
    }

    fn holders(&self, copy: CopyId) -> usize {
        self.clients.iter().flat_map(|client| &client.held).filter(|held| held.copy == copy).count()
    }

    /// A group stays with its owner for as long as that consumer is open. A broker that is short of memory may forget
    /// the owner, but not while the owner holds the group's last delivery.
    fn check_owner(&mut self, copy: CopyId, group: &Text, consumer: &ConsumerId) {
        let former = self.owners.insert((copy.inbox, group.clone()), (consumer.clone(), copy));
        let Some((former, last)) = former.filter(|(former, _)| former != consumer) else { return };
        let still_owns = |client: &Client| match self.ledger.scenario.may_evict_groups() {
            true => client.held.iter().any(|held| held.consumer == former && held.copy == last),
            false => client.consumers.get(&copy.inbox) == Some(&former),
        };
        assert!(
            !self.clients.iter().any(still_owns),
            "{copy:?} went to {consumer}, but {former} owns {group}"
        );
    }
}

impl OutputSink for Network {
    fn send(&mut self, to: PeerId, command: Command) {
        if !matches!(command, Command::MessageDispatch(_)) {
            self.last_heard = self.now;
        }
        if let Some(index) = self.recipient(to) {
            trace(format_args!("{index} < {}", Described(&command)));
            self.transcript.push((to, command.clone()));
            self.clients[index].take_command(command, &mut self.ledger);
        }
    }

    fn deliver(&mut self, to: PeerId, delivery: Delivery<'_>) -> Flow {
        self.last_heard = self.now;
        let index = self.recipient(to).expect("a delivery to a live connection");
        trace(format_args!("{index} < for {}: {}", delivery.consumer, Described(delivery.message)));
        self.transcript.push((to, delivery.to_command()));
        let copy = self.clients[index].take_delivery(&delivery, &mut self.ledger, self.now);
        assert_eq!(self.holders(copy), 1, "{copy:?} is with two consumers");
        if let Some(Cause::ExpiredIn(queue)) = copy.cause {
            let original = CopyId::new(copy.number, Inbox::Queue(queue));
            assert_eq!(self.holders(original), 0, "{original:?} has expired while a consumer held it");
        }
        if let Some(group) = &delivery.message.group_id {
            self.check_owner(copy, group, delivery.consumer);
        }
        Flow::Open
    }

    fn admit(&mut self, _: PeerId) {}

    fn resume(&mut self, _: PeerId) {}

    fn close(&mut self, peer: PeerId, why: Closing) {
        assert!(!self.peers.contains(&peer), "a client was dismissed: {why:?}");
    }
}
