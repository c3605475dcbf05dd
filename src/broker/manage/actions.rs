//! The changes that an operator can make, except those to a queue's messages. No permission limits an operator.

use std::ops::Bound;
use std::sync::Arc;

use super::operations::Unscheduling;
use crate::broker::Broker;

use crate::broker::peer::Closing;
use crate::broker::scheduler::{JOB_ID, JobKey};
use crate::broker::table::BacklogKey;
use crate::command::primitive::Primitive;
use crate::command::{ConnectionId, Destination, Failure, FailureKind, MessageId, Millis, Text};
use crate::config::Policy;
use crate::store::StoreError;

const JOBS_PER_SLICE: usize = 4096;

impl Broker {
    pub fn next_message_id(&mut self) -> MessageId {
        self.system_producer.next_message_id()
    }

    /// Returns the policy that holds for a name, whether or not the destination exists.
    pub fn view_policy(&self, name: &Destination) -> Arc<Policy> {
        self.policy_of(name)
    }

    pub fn remove_as_operator(&mut self, destination: &Destination) -> Result<(), Failure> {
        let key = self.existing_destination(destination)?;
        if self.consumer_count(key) > 0 {
            return Err(FailureKind::General
                .because(format_args!("{destination} still has consumers or durable subscriptions")));
        }
        self.remove_destination(key);
        Ok(())
    }

    pub fn close_as_operator(&mut self, connection: &Text) -> Result<(), Failure> {
        let peer = self.clients.with_connection(&ConnectionId::new(connection.clone()));
        let peer = peer.ok_or_else(|| {
            FailureKind::IllegalState.because(format_args!("There is no connection {connection}"))
        })?;
        if self.clients[peer].peer_info().is_trusted {
            return Err(
                FailureKind::General.because("This connection belongs to the program that hosts the broker")
            );
        }
        self.close_peer(peer, Closing::Dismissed("an operator closed it".into()));
        Ok(())
    }

    /// Returns the depth that the listing shows for a subscription, or 0 if there is none.
    pub fn subscription_depth(&self, client_id: &Text, name: &Text) -> u64 {
        let backlog = self.durables.subscription(client_id, name).map(|key| &self.backlogs[key]);
        backlog.map_or(0, |backlog| backlog.depth() - backlog.prepared().len())
    }

    pub(super) fn subscription_named(&self, client_id: &Text, name: &Text) -> Result<BacklogKey, Failure> {
        let unknown =
            || FailureKind::IllegalState.because(format_args!("{client_id} has no subscription {name}"));
        self.durables.subscription(client_id, name).ok_or_else(unknown)
    }

    pub fn unsubscribe_as_operator(&mut self, client_id: &Text, name: &Text) -> Result<(), Failure> {
        let key = self.subscription_named(client_id, name)?;
        if self.backlogs[key].has_consumers() {
            return Err(FailureKind::General.because(format_args!(
                "The subscription {name} has a consumer: close its connection first"
            )));
        }
        self.remove_durable(key);
        Ok(())
    }
}

impl Unscheduling {
    /// With `due`, only one job is removed: the soonest that is due then or later, as a job is once it has repeated.
    pub fn of(id: Text, destination: Option<Destination>, due: Option<Millis>) -> Self {
        let start = due.map_or(Bound::Unbounded, |due| Bound::Included((due, 0)));
        Self { id, start, destination, takes_one: due.is_some(), has_found: false }
    }

    /// Searches one slice of the jobs, and returns whether it was the last.
    pub fn step(&mut self, broker: &mut Broker) -> Result<bool, Failure> {
        let unreadable = |error: StoreError| FailureKind::General.because(error);
        let jobs: Vec<JobKey> =
            broker.scheduler.jobs_in((self.start, Bound::Unbounded)).take(JOBS_PER_SLICE).collect();
        let Some(&last) = jobs.last() else {
            let unknown = || FailureKind::IllegalState.because(format_args!("There is no job {}", self.id));
            return self.has_found.then_some(true).ok_or_else(unknown);
        };
        self.start = Bound::Excluded(last);
        for job in broker.scheduler.candidates_for(&self.id, jobs, &mut broker.store).map_err(unreadable)? {
            let message = broker.scheduler.read(job, &mut broker.store).map_err(unreadable)?;
            if message.property(JOB_ID.as_bytes()) == Some(Primitive::String(self.id.as_bytes()))
                && (self.destination.is_none() || self.destination == message.destination)
            {
                broker.remove_job(job);
                if self.takes_one {
                    return Ok(true);
                }
                self.has_found = true;
            }
        }
        Ok(false)
    }
}
