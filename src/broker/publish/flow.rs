//! Flow control. A send that finds no room is parked without an answer, while its connection's acks go on.

use std::sync::Arc;

use super::parking::Retry;
use crate::broker::Broker;
use crate::broker::budget::{BYTES_PER_UNIT, COPY};
use crate::broker::client::{Parked, Pending, Reply, Request};
use crate::broker::commit::Output;
use crate::broker::peer::PeerId;
use crate::broker::space::{Lack, Resource, Shortage, Waiter};
use crate::broker::table::TransactionKey;
use crate::broker::tasks::{Task, millis};
use crate::command::{Command, Failure, FailureKind, TransactionInfo};
use crate::config::Policy;

impl Broker {
    /// Words a shortage for an operator, who does not wait.
    pub(in crate::broker) fn refusal_for(&self, shortage: &Shortage) -> Failure {
        let name =
            shortage.destination.map_or("The broker".into(), |key| self.destinations[key].name().to_string());
        FailureKind::ResourceAllocation
            .because(format_args!("{name} takes no more messages: {}", shortage.lack))
    }

    /// Parks a send or a commit that lacks room. It fails instead if `policy` says so, or if waiting cannot help.
    #[cold]
    pub(in crate::broker) fn hold_back(
        &mut self,
        peer: PeerId,
        pending: Pending,
        shortage: Shortage,
        policy: Option<Arc<Policy>>,
        transaction: Option<TransactionKey>,
    ) -> Result<(), Failure> {
        let Shortage { destination, lack, .. } = shortage;
        let name = |broker: &Self| {
            destination.map_or("a transaction".into(), |key| broker.destinations[key].name().to_string())
        };
        let refusal = |broker: &Self| {
            FailureKind::ResourceAllocation.because(format_args!("No space in {}: {lack}", name(broker)))
        };
        match (lack, pending.message(), transaction) {
            (Lack::Capacity, Some(message), None) => {
                let (name, len, limit) = (name(self), message.payload_len(), self.store.usage().limit_bytes);
                return Err(FailureKind::ResourceAllocation.because(format_args!(
                    "No space in {name}: a message of {len} bytes can never fit in limits.disk, which is {limit} \
                     bytes, or on the device. A part of that is kept for moves, each copy counts, and a message that \
                     is scheduled or may expire must fit twice"
                )));
            }
            (Lack::Capacity | Lack::Deadlock | Lack::LargeBatch, ..) => {
                // Others may be waiting for the room that the transaction holds.
                let failure = refusal(self);
                pending.transaction().into_iter().for_each(|id| self.set_rollback_only(id, peer, &failure));
                return Err(failure);
            }
            _ => {}
        }
        self.warn_of(&shortage);
        if let Some(key) = destination.filter(|key| lack.is_full() && self.destinations[*key].set_full(true))
        {
            self.advise_full(key, peer, pending.message());
        }

        let since = self.parking.retry.map_or(self.now, |retry| retry.since);
        // The store reclaims space within moments and by itself, so that wait is not the policy's concern. Nor is a
        // bridge's.
        let timeout =
            policy.filter(|_| lack != Lack::Reclaim && !self.clients[peer].is_bridge).and_then(|policy| {
                let fails_at_once = policy.send_fail_if_no_space || !policy.producer_flow_control;
                policy.send_fail_if_no_space_after_timeout.map(millis).or(fails_at_once.then_some(0))
            });
        let deadline = timeout.map(|timeout| since.saturating_add(timeout));
        if deadline.is_some_and(|deadline| self.now >= deadline)
            || self.is_refused(peer, Parked::refuses_sends)
        {
            return Err(refusal(self));
        }
        let (queue, has_progressed) = self.park(peer, pending);
        let [cause, other] = shortage.resources();
        // A transaction's send may get room from the transaction's next ack.
        let acks = transaction.filter(|_| other.is_none()).map(Resource::Transaction);
        self.wait_for(Waiter::Parked(peer, queue), [cause, other.or(acks)], has_progressed);
        if let Some(planned) = self.clients[peer].parked_mut().and_then(|parked| parked.deadline_mut(queue)) {
            self.tasks.withdraw(planned, Task::TimeOutParked(peer, queue));
            deadline
                .into_iter()
                .for_each(|at| self.tasks.plan_once(planned, at, Task::TimeOutParked(peer, queue)));
        }
        Ok(())
    }

    /// Whether a new command is beyond the client's allowance. A command that is being retried never is.
    fn is_refused(&mut self, peer: PeerId, refuses: fn(&Parked) -> bool) -> bool {
        self.reassess_allowance(peer);
        self.parking.retry.is_none()
            && !self.host.waives_allowance
            && self.clients[peer].parked().is_some_and(refuses)
    }

    /// Parks a command that must not overtake a parked one.
    #[cold]
    pub(in crate::broker) fn park_behind(&mut self, peer: PeerId, command: Command) {
        let request = self.request(peer, &command);
        let outcome = self.try_to_park_behind(peer, command);
        self.answer(&request, outcome);
    }

    pub(in crate::broker) fn try_to_park_behind(
        &mut self,
        peer: PeerId,
        command: Command,
    ) -> Result<Reply, Failure> {
        self.check_allowance(peer, &command)?;
        let rolled_back = match &command {
            Command::TransactionInfo(info) if info.step == TransactionInfo::ROLLBACK => {
                info.transaction_id.clone()
            }
            _ => None,
        };
        self.park(peer, Pending::Command(command));
        if let Some(id) = rolled_back {
            self.set_rollback_only(&id, peer, &FailureKind::RolledBack.because("it was rolled back"));
        }
        Ok(Reply::Later)
    }

    /// Parks a command of the host, which cannot be left unread, until the command that it waits for is answered.
    pub(in crate::broker) fn park_until_resumed(
        &mut self,
        peer: PeerId,
        command: Command,
    ) -> Result<Reply, Failure> {
        self.check_allowance(peer, &command)?;
        let (queue, _) = self.park(peer, Pending::Command(command));
        self.wait_for(Waiter::Parked(peer, queue), [Some(Resource::Client(peer)), None], false);
        Ok(Reply::Later)
    }

    fn check_allowance(&mut self, peer: PeerId, command: &Command) -> Result<(), Failure> {
        let is_refused = match command {
            Command::Message(_) => self.is_refused(peer, Parked::refuses_sends),
            // Each transaction of the host parks one such command, and has to end.
            _ => !self.clients[peer].is_host && self.is_refused(peer, Parked::refuses_everything),
        };
        if !is_refused {
            return Ok(());
        }
        if let Command::Message(message) = command
            && let Some(credit) = self.clients[peer].window_credit(message)
        {
            self.output.send(peer, credit);
        }
        Err(FailureKind::ResourceAllocation.because("No space, and too many sends are waiting for some"))
    }

    /// Wakes the parked sends of a transaction that has become rollback-only, because they need no room any more.
    pub(in crate::broker) fn wake_parked_in(&mut self, peer: PeerId, id: &crate::command::TransactionId) {
        if let Some(queue) = self.clients.get(peer).and_then(|client| client.parked()?.queue_of(id)) {
            self.wake_waiter(Waiter::Parked(peer, queue));
        }
    }

    /// Returns the command's queue, and whether that queue has made progress in this try.
    fn park(&mut self, peer: PeerId, pending: Pending) -> (u64, bool) {
        let parked = self.clients[peer].parked_or_default();
        let before = parked.bytes();
        let position = match self.parking.retry.take() {
            Some(Retry { queue, since, has_progressed }) => {
                parked.put_back(queue, pending, since);
                (queue, has_progressed)
            }
            None => (parked.push(pending, self.now), false),
        };
        self.parking.bytes += parked.bytes() - before;
        self.reassess_allowance(peer);
        position
    }

    fn is_parking_full(&self) -> bool {
        self.parking.bytes as u64 >= self.settings.limits.memory / 2
    }

    fn reassess_allowance(&mut self, peer: PeerId) {
        let is_broker_full = self.is_parking_full();
        let Some(client) = self.clients.get_mut(peer).filter(|client| client.parked().is_some()) else {
            return;
        };
        // Every stock client has a consumer of advisories, whose acks free nothing.
        let consumes = client.is_host || client.consumers().any(|key| !self.consumers[key].is_advisory());
        // A refusal would end ActiveMQ's bridge, so a bridge is left unread instead.
        let (consumes, allowance) =
            if client.is_bridge { (false, self.settings.limits.memory / 4) } else { (consumes, 0) };
        client.parked_or_default().reassess(is_broker_full, consumes, allowance as usize);
    }

    pub(in crate::broker) fn time_out_parked(&mut self, peer: PeerId, queue: u64) {
        if let Some(planned) = self.clients.get_mut(peer).and_then(|it| it.parked_mut()?.deadline_mut(queue))
        {
            *planned = None;
            self.wake_waiter(Waiter::Parked(peer, queue));
        }
    }

    /// Takes the memory of commands that are no longer parked off the total.
    fn unpark_bytes(&mut self, bytes: usize) {
        let was_full = self.is_parking_full();
        self.parking.bytes -= bytes;
        // Clients that were left unread for the sake of the total are read again when their queues are tried.
        self.parking.has_eased |= was_full && !self.is_parking_full();
    }

    fn wake_if_eased(&mut self) {
        if std::mem::take(&mut self.parking.has_eased) && !self.is_parking_full() {
            self.wake_all_waiters();
        }
    }

    /// Tries the commands of one queue, until one has to wait again.
    pub(in crate::broker) fn retry_parked(&mut self, peer: PeerId, queue: u64) {
        let (waiter, was_unread) = (Waiter::Parked(peer, queue), !self.accepts_input(peer));
        let (mut count, used_before) = (0, self.budget.used());
        loop {
            let Some(client) = self.clients.get_mut(peer) else { return self.end_wait(waiter) };
            if client.is_waiting() {
                self.wait_for(waiter, [Some(Resource::Client(peer)), None], count > 0);
                break;
            }
            let Some(parked) = client.parked_mut() else { return self.end_wait(waiter) };
            let before = parked.bytes();
            let Some((pending, since)) = parked.pop(queue) else {
                self.end_queue(peer, queue);
                break;
            };
            let bytes = before - parked.bytes();
            self.unpark_bytes(bytes);
            self.parking.retry = Some(Retry { queue, since, has_progressed: count > 0 });
            if count > 0 && self.is_slice_over(self.budget.used() - used_before) {
                self.park(peer, pending);
                self.continue_next_turn(waiter);
                break;
            }
            count += 1;
            self.budget.charge(COPY + bytes / BYTES_PER_UNIT);
            self.retry(peer, pending);
            if self.parking.retry.take().is_none() {
                break;
            }
        }
        self.wake_if_eased();
        self.reassess_allowance(peer);
        if was_unread && self.accepts_input(peer) {
            self.output.push(peer, Output::Resume);
        }
    }

    fn retry(&mut self, peer: PeerId, pending: Pending) {
        match pending {
            Pending::Command(command) => self.execute(peer, command),
            Pending::Send(send) => {
                let request = Request::for_send(peer, send.message(), self.store.mark());
                let outcome = self.retry_send(peer, send);
                self.answer(&request, outcome);
            }
        }
    }

    fn end_queue(&mut self, peer: PeerId, queue: u64) {
        self.end_wait(Waiter::Parked(peer, queue));
        let client = &mut self.clients[peer];
        let parked = client.parked_or_default();
        if let Some(planned) = parked.deadline_mut(queue) {
            self.tasks.withdraw(planned, Task::TimeOutParked(peer, queue));
        }
        parked.end(queue);
        if parked.is_empty() {
            client.take_parked();
        }
    }

    pub(in crate::broker) fn abandon_parked(&mut self, peer: PeerId) {
        let client = &mut self.clients[peer];
        let Some(parked) = client.take_parked() else { return };
        if let count @ 1.. = parked.len() {
            let address = &client.peer_info().address;
            log::warn!(
                "{address} has gone while {count} of its commands were waiting, unconfirmed, for space"
            );
        }
        for (queue, deadline) in parked.queues() {
            self.end_wait(Waiter::Parked(peer, queue));
            deadline.into_iter().for_each(|at| self.tasks.cancel(at, Task::TimeOutParked(peer, queue)));
        }
        self.unpark_bytes(parked.bytes());
        self.wake_if_eased();
    }
}
