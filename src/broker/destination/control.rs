//! Clients' requests to add and remove destinations.

use crate::broker::destination::state::{DestinationState, checked_members};
use crate::broker::table::DestinationKey;
use crate::broker::{Broker, PeerId, required};
use crate::command::{Destination, DestinationInfo, Failure, FailureKind};
use crate::config::Right;

impl Broker {
    pub(in crate::broker) fn control_destination(
        &mut self,
        peer: PeerId,
        info: &DestinationInfo,
    ) -> Result<(), Failure> {
        let members = checked_members(&required(&info.destination, "destination")?.normalized())?;
        members.iter().try_for_each(|destination| match info.operation_type {
            DestinationInfo::REMOVE => self.destroy(peer, destination),
            _ if destination.is_wildcard() => {
                Err(FailureKind::InvalidDestination.because(format_args!("{destination} is a wildcard")))
            }
            DestinationInfo::ADD if destination.is_temporary() => self.add_temporary(peer, destination),
            DestinationInfo::ADD if self.destinations.find(destination).is_some() => Ok(()),
            DestinationInfo::ADD => {
                self.check_right(peer, Right::Admin, destination)?;
                self.open_destination(peer, destination).map(drop)
            }
            DestinationInfo::RETAIN => {
                self.check_right(peer, Right::Write, destination)?;
                self.open_retained(peer, destination).map(drop)
            }
            other => Err(FailureKind::General.because(format_args!("Invalid destination operation {other}"))),
        })
    }

    fn add_temporary(&mut self, peer: PeerId, destination: &Destination) -> Result<(), Failure> {
        match self.destinations.find(destination) {
            Some(key) => self.check_owner(peer, key),
            None => {
                self.check_destination_limit()?;
                self.create_destination(destination, Some(peer));
                Ok(())
            }
        }
    }

    pub(in crate::broker) fn check_owner(&self, peer: PeerId, key: DestinationKey) -> Result<(), Failure> {
        let DestinationState { owner, destination, .. } = &self.destinations[key];
        if owner.is_none_or(|owner| owner == peer) {
            return Ok(());
        }
        Err(FailureKind::InvalidDestination
            .because(format_args!("{destination} belongs to another connection")))
    }

    fn destroy(&mut self, peer: PeerId, destination: &Destination) -> Result<(), Failure> {
        self.check_right(peer, Right::Admin, destination)?;
        // As in ActiveMQ, a wildcard removes nothing that it covers.
        let Some(key) = self.destinations.find(destination).filter(|key| self.destinations[*key].is_listed())
        else {
            return Ok(());
        };
        self.check_owner(peer, key)?;
        if self.destinations[key].owner.is_none() && self.consumer_count(key) > 0 {
            let reason = format_args!("Destination still has an active subscription: {destination}");
            return Err(FailureKind::General.because(reason));
        }
        self.remove_destination(key);
        Ok(())
    }
}
