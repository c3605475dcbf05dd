//! Clients' requests to add and remove destinations.

use crate::broker::destination::state::{Place, checked_members};
use crate::broker::table::PlaceKey;
use crate::broker::{Broker, PeerId, required};
use crate::command::{Destination, DestinationInfo, Failure, FailureKind};
use crate::config::Right;

impl Broker {
    pub(in crate::broker) fn control_destination(
        &mut self,
        link: PeerId,
        info: &DestinationInfo,
    ) -> Result<(), Failure> {
        let members = checked_members(&required(&info.destination, "destination")?.normalized())?;
        members.iter().try_for_each(|destination| match info.operation_type {
            DestinationInfo::REMOVE => self.destroy(link, destination),
            _ if destination.is_wildcard() => {
                Err(FailureKind::InvalidDestination.because(format_args!("{destination} is a wildcard")))
            }
            DestinationInfo::ADD if destination.is_temporary() => self.add_temporary(link, destination),
            DestinationInfo::ADD if self.places.find(destination).is_some() => Ok(()),
            DestinationInfo::ADD => {
                self.check_right(link, Right::Admin, destination)?;
                self.open_place(link, destination).map(drop)
            }
            DestinationInfo::RETAIN => {
                self.check_right(link, Right::Write, destination)?;
                self.open_retained(link, destination).map(drop)
            }
            other => Err(FailureKind::General.because(format_args!("Invalid destination operation {other}"))),
        })
    }

    fn add_temporary(&mut self, link: PeerId, destination: &Destination) -> Result<(), Failure> {
        match self.places.find(destination) {
            Some(key) => self.check_owner(link, key),
            None => {
                self.check_room_for_place()?;
                self.create_place(destination, Some(link));
                Ok(())
            }
        }
    }

    pub(in crate::broker) fn check_owner(&self, link: PeerId, key: PlaceKey) -> Result<(), Failure> {
        let Place { owner, destination, .. } = &self.places[key];
        if owner.is_none_or(|owner| owner == link) {
            return Ok(());
        }
        Err(FailureKind::InvalidDestination
            .because(format_args!("{destination} belongs to another connection")))
    }

    fn destroy(&mut self, link: PeerId, destination: &Destination) -> Result<(), Failure> {
        self.check_right(link, Right::Admin, destination)?;
        // As in ActiveMQ, a wildcard removes nothing that it covers.
        let Some(key) = self.places.find(destination).filter(|key| self.places[*key].is_listed()) else {
            return Ok(());
        };
        self.check_owner(link, key)?;
        if self.places[key].owner.is_none() && self.consumer_count(key) > 0 {
            let reason = format_args!("Destination still has an active subscription: {destination}");
            return Err(FailureKind::General.because(reason));
        }
        self.remove_place(key);
        Ok(())
    }
}
