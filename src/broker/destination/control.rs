//! Clients' requests to add and remove destinations.

use super::destinations::checked_members;
use crate::broker::Broker;
use crate::broker::checks::required;
use crate::broker::peer::PeerId;
use crate::broker::table::DestinationKey;
use crate::command::{Destination, DestinationInfo, Failure, FailureKind};
use crate::config::Right;

impl Broker {
    pub(in crate::broker) fn control_destination(
        &mut self,
        peer: PeerId,
        info: &DestinationInfo,
    ) -> Result<(), Failure> {
        let members = checked_members(&required(&info.destination, "destination")?.normalized())?;
        members.iter().try_for_each(|name| match info.operation_type {
            DestinationInfo::REMOVE => self.destroy(peer, name),
            _ if name.is_wildcard() => {
                Err(FailureKind::InvalidDestination.because(format_args!("{name} is a wildcard")))
            }
            DestinationInfo::ADD if name.is_temporary() => self.add_temporary(peer, name),
            DestinationInfo::ADD if self.destinations.find(name).is_some() => Ok(()),
            DestinationInfo::ADD => {
                self.check_right(peer, Right::Admin, name)?;
                self.open_destination(peer, name).map(drop)
            }
            DestinationInfo::RETAIN => {
                self.check_right(peer, Right::Write, name)?;
                self.open_retained(peer, name).map(drop)
            }
            other => Err(FailureKind::General.because(format_args!("Invalid destination operation {other}"))),
        })
    }

    fn add_temporary(&mut self, peer: PeerId, name: &Destination) -> Result<(), Failure> {
        match self.destinations.find(name) {
            Some(key) => self.check_owner(peer, key),
            None => {
                self.admit_destination(name)?;
                self.create_destination(name, Some(peer));
                Ok(())
            }
        }
    }

    /// Refuses a client the use of another client's temporary destination. The host's peers share theirs, and so do
    /// bridges.
    pub(in crate::broker) fn check_owner(&self, peer: PeerId, key: DestinationKey) -> Result<(), Failure> {
        let destination = &self.destinations[key];
        let is_shared = |owner| {
            let both = self.clients.get(owner).zip(self.clients.get(peer));
            both.is_some_and(|(a, b)| (a.is_host && b.is_host) || (a.is_bridge && b.is_bridge))
        };
        if destination.owner().is_none_or(|owner| owner == peer || is_shared(owner)) {
            return Ok(());
        }
        Err(FailureKind::InvalidDestination
            .because(format_args!("{} belongs to another connection", destination.name())))
    }

    fn destroy(&mut self, peer: PeerId, name: &Destination) -> Result<(), Failure> {
        self.check_right(peer, Right::Admin, name)?;
        // As in ActiveMQ, removing a wildcard removes none of the destinations that it covers.
        let Some(key) = self.destinations.find(name).filter(|key| self.destinations[*key].is_listed()) else {
            return Ok(());
        };
        self.check_owner(peer, key)?;
        if self.destinations[key].owner().is_none() && self.consumer_count(key) > 0 {
            let reason = format_args!("Destination still has an active subscription: {name}");
            return Err(FailureKind::General.because(reason));
        }
        self.remove_destination(key);
        Ok(())
    }
}
