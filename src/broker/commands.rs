//! Takes each command to the rule that handles it, and answers it.

use super::client::{Client, Reply, Request, Wait};
use super::commit::Output;
use super::peer::{Closing, PeerId};
use super::space::Resource;
use super::{Broker, fast_path};
#[cfg(any(feature = "amqp", feature = "mqtt"))]
use crate::command::internal::Operation;
#[cfg(feature = "mqtt")]
use crate::command::internal::SessionOperation;
use crate::command::{
    Command, ConnectionError, DataArrayResponse, ExceptionResponse, Failure, FailureKind, Header,
    IntegerResponse, KeepAliveInfo, Message, MessageAck, Nested, ObjectId, Response,
};

impl Broker {
    /// Whether the broker can take the peer's next command. If not, it calls
    /// [`OutputSink::resume`](super::OutputSink::resume) when it can.
    #[inline]
    pub fn accepts_input(&self, peer: PeerId) -> bool {
        self.clients.get(peer).is_none_or(|client| client.accepts_input())
    }

    pub fn commands_handled(&self) -> u64 {
        self.commands_handled
    }

    /// Whether the broker has served a client that waits for each round trip, since the last call.
    pub fn take_urgency(&mut self) -> bool {
        std::mem::take(&mut self.is_urgent)
    }

    #[inline]
    pub fn handle(&mut self, peer: PeerId, command: Command) {
        match command {
            Command::Message(message) => self.handle_message(peer, message),
            Command::MessageAck(ack) => self.handle_ack(peer, &ack),
            command => self.handle_any(peer, command),
        }
    }

    #[inline]
    pub fn handle_message(&mut self, peer: PeerId, mut message: Box<Message>) {
        let Some(target) = self.sole_target(peer, &mut message) else {
            return self.handle_any(peer, Command::Message(message));
        };
        self.commands_handled += 1;
        let request = Request { peer, header: message.header, transaction: None, mark: self.store.mark() };
        self.send_to(target, peer, message);
        self.answer(&request, Ok(Reply::Done));
        if self.output.is_overloaded() {
            self.pause_for_sync(peer);
        }
        self.yield_if_spent(peer);
    }

    /// The fast path is for an ack that wants no answer, is in no transaction and has nothing to wait behind.
    #[inline]
    pub fn handle_ack(&mut self, peer: PeerId, ack: &MessageAck) {
        let is_plain = fast_path::is_on() && !ack.header.response_required && ack.transaction_id.is_none();
        if !is_plain || !self.clients.get(peer).is_some_and(|it| it.is_logged_in() && it.parked().is_none()) {
            return self.handle_any(peer, ack.clone().into());
        }
        self.commands_handled += 1;
        let request = Request { peer, header: ack.header, transaction: None, mark: self.store.mark() };
        let outcome = self.acknowledge(peer, ack);
        self.answer(&request, outcome);
        self.yield_if_spent(peer);
    }

    #[inline(never)]
    fn handle_any(&mut self, peer: PeerId, command: Command) {
        self.commands_handled += 1;
        #[cfg(feature = "network")]
        let Some(command) = self.screen(peer, command) else { return self.yield_if_spent(peer) };
        let Some(client) = self.clients.get(peer) else { return };
        let must_wait = client.parked().is_some_and(|parked| parked.holds_up(&command));
        // An ack that wants no answer adds next to nothing, and its consumer must not wait for the producers' syncs.
        let must_pause = self.output.is_overloaded()
            && !matches!(&command, Command::MessageAck(ack) if !ack.header.response_required);
        match command {
            Command::KeepAliveInfo(KeepAliveInfo { header }) if header.response_required => {
                self.output.send(peer, KeepAliveInfo::default());
            }
            _ if must_wait => self.park_behind(peer, command),
            _ => self.execute(peer, command),
        }
        if must_pause {
            self.pause_for_sync(peer);
        }
        self.yield_if_spent(peer);
    }

    #[inline(always)]
    pub(super) fn request(&self, peer: PeerId, command: &Command) -> Request {
        let header = command.header();
        let transaction = match command {
            _ if header.response_required => None,
            Command::Message(message) => message.transaction_id.clone(),
            Command::MessageAck(ack) => ack.transaction_id.clone(),
            _ => None,
        };
        Request { peer, header, transaction, mark: self.store.mark() }
    }

    #[inline(always)]
    pub(super) fn execute(&mut self, peer: PeerId, command: Command) {
        let request = self.request(peer, &command);
        let outcome = match command {
            _ if !self.clients[peer].is_logged_in() => self.apply_before_login(peer, command),

            Command::MessageAck(ref ack) => self.acknowledge(peer, ack),
            _ => self.apply(peer, command),
        };
        self.answer(&request, outcome);
    }

    #[inline(never)]
    pub(super) fn apply(&mut self, peer: PeerId, command: Command) -> Result<Reply, Failure> {
        match command {
            Command::TransactionInfo(info) => return self.control_transaction(peer, &info),
            Command::Message(message) => return self.send(peer, message),
            Command::Internal(internal) => match internal.operation {
                #[cfg(feature = "mqtt")]
                Operation::Session(operation) => self.control_session(peer, operation),
                #[cfg(feature = "amqp")]
                Operation::Link(operation) => self.control_link(peer, operation),
                _ => Ok(()),
            },
            Command::MessagePull(pull) => self.pull(peer, &pull),
            Command::ConsumerControl(control) => self.set_prefetch(peer, &control),
            Command::SessionInfo(info) => self.add_session(peer, &info),
            Command::ProducerInfo(info) => self.add_producer(peer, info),
            Command::ConsumerInfo(info) => self.add_consumer(peer, info),
            Command::DestinationInfo(info) => self.control_destination(peer, &info),
            Command::RemoveSubscriptionInfo(info) => self.unsubscribe(peer, &info),
            Command::RemoveInfo(info) => self.remove_object(peer, &info),
            Command::ConnectionInfo(info)
                if info.connection_id.as_ref() == self.clients[peer].connection_id() =>
            {
                Ok(())
            }
            Command::ConnectionInfo(_) => {
                Err(FailureKind::General.because("This socket has a connection already"))
            }
            command => return self.apply_at_any_time(peer, command),
        }
        .map(|()| Reply::Done)
    }

    #[cold]
    fn apply_before_login(&mut self, peer: PeerId, command: Command) -> Result<Reply, Failure> {
        match (command, self.clients[peer].refusal()) {
            (Command::ConnectionInfo(info), None) => self.log_in(peer, info),
            #[cfg(feature = "network")]
            (Command::BrokerInfo(hello), None) if hello.network_connection => self.take_hello(peer, &hello),
            #[cfg(feature = "mqtt")]
            (Command::Internal(internal), None) => {
                if let Operation::Session(SessionOperation::Connect(connect)) = internal.operation {
                    (self.clients[peer].is_device, self.clients[peer].connect) = (true, Some(connect));
                }
                Ok(Reply::Done)
            }
            // A client that was refused still closes in the usual way.
            (Command::RemoveInfo(_) | Command::Internal(_), _) => Ok(Reply::Done),
            (command, _) => self.apply_at_any_time(peer, command),
        }
    }

    fn apply_at_any_time(&mut self, peer: PeerId, command: Command) -> Result<Reply, Failure> {
        let name = Command::name_of(command.code()).unwrap_or_default();
        let reason = match command {
            Command::KeepAliveInfo(_)
            | Command::FlushCommand(_)
            | Command::ControlCommand(_)
            | Command::ConnectionControl(_)
            | Command::ConnectionError(_)
            | Command::ProducerAck(_)
            | Command::MessageDispatch(_)
            | Command::Response(_) => return Ok(Reply::Done),
            Command::ShutdownInfo(info) => {
                self.answer(&self.request(peer, &info.into()), Ok(Reply::Done));
                self.close_peer(peer, Closing::Finished);
                return Ok(Reply::Later);
            }
            Command::BrokerInfo(_) | Command::BrokerSubscriptionInfo(_)
                if self.clients[peer].refusal().is_none() =>
            {
                match cfg!(feature = "network") {
                    true => "A bridge must begin with BrokerInfo, as a network connection".into(),
                    false => "Bridges need wireloop's feature `network`, which this build lacks".into(),
                }
            }
            _ if !self.clients[peer].is_logged_in() => {
                let early =
                    || FailureKind::IllegalState.because(format_args!("{name} came before any connection"));
                return Err(self.clients[peer].refusal().cloned().unwrap_or_else(early));
            }
            _ => format!("{name} is no command for a broker"),
        };
        self.answer(&self.request(peer, &command), Err(FailureKind::General.because(&reason)));
        self.close_peer(peer, Closing::Dismissed(reason));
        Ok(Reply::Later)
    }

    /// Answers a command. The answer leaves only when all that the peer has changed so far is durable.
    #[inline(always)]
    pub(super) fn answer(&mut self, request: &Request, outcome: Result<Reply, Failure>) {
        if self.store.mark() != request.mark {
            self.note_change(request.peer);
        }
        match outcome {
            Ok(reply) if request.header.response_required => self.respond(request, Ok(reply)),
            Ok(reply) => drop(reply),
            Err(failure) => self.respond(request, Err(failure)),
        }
    }

    /// Leaves a client unread for the rest of the turn if the budget is spent. Every client still gets a share of
    /// each turn, and at least one command, so one that spends the budget holds up no other.
    #[inline(always)]
    fn yield_if_spent(&mut self, peer: PeerId) {
        self.budget.charge(self.destinations.take_work());
        if self.budget.must_yield(peer) {
            self.yield_turn(peer);
        }
    }

    #[cold]
    pub(super) fn yield_turn(&mut self, peer: PeerId) {
        if let Some(client) = self.clients.get_mut(peer).filter(|client| !client.is_waiting()) {
            client.wait_for(Wait::NextTurn);
            self.budget.note_yielded(peer);
        }
    }

    /// Whether the peer is left unread only until the next turn.
    pub fn has_yielded(&self, peer: PeerId) -> bool {
        self.clients.get(peer).is_some_and(Client::has_yielded)
    }

    /// Takes a peer's next command in this turn after all. It is for acks that cannot wait, as when the peer is about to go.
    pub fn cancel_yield(&mut self, peer: PeerId) {
        if self.has_yielded(peer) {
            self.clients[peer].end_wait();
            self.note_changed(Resource::Client(peer));
        }
    }

    /// Lets all clients that have yielded be read in the next turn, but for those whose last command has left work.
    pub(super) fn resume_yielded(&mut self) {
        for peer in self.budget.take_yielded() {
            if self.consumer_steps.has_any_of(peer) || self.replays.has_any_of(peer) {
                self.budget.note_yielded(peer);
            } else if self.has_yielded(peer) {
                self.resume(peer, Ok(Reply::Later));
            }
        }
    }

    /// Makes the peer's next answers wait until the current commit is durable.
    #[inline]
    pub(super) fn note_change(&mut self, peer: PeerId) {
        if let Some(client) = self.clients.get_mut(peer) {
            client.note_change(&self.output);
        }
    }

    fn respond(&mut self, request: &Request, outcome: Result<Reply, Failure>) {
        let Some(client) = self.clients.get(request.peer) else { return };
        self.is_urgent = true;
        let (header, correlation_id) = (Header::default(), request.header.command_id);
        let response: Command = match outcome {
            Ok(Reply::Later) => return,
            outcome if client.is_host && request.header.response_required => {
                return self.host.answer(correlation_id, outcome.map(drop));
            }
            Ok(Reply::Done) => Response { header, correlation_id }.into(),
            Ok(Reply::Vote(result)) => IntegerResponse { header, correlation_id, result }.into(),
            #[cfg(feature = "network")]
            Ok(Reply::Duplicate) => IntegerResponse { header, correlation_id, result: 1 }.into(),
            Ok(Reply::InDoubt(ids)) => {
                let data = ids.into_iter().map(|id| Some(Command::Id(ObjectId::Transaction(id))));
                DataArrayResponse { header, correlation_id, data: Some(data.collect()) }.into()
            }
            Err(failure) => {
                // A refused client gets its refusal again for each further command.
                if failure.kind == FailureKind::Security && client.is_logged_in() {
                    self.denials.log(&client.peer_info().address, &failure, self.now);
                } else {
                    log::debug!("{}: {:?}", client.peer_info().address, failure.message);
                }
                let exception = Some(failure.to_throwable());
                if request.header.response_required {
                    ExceptionResponse { header, correlation_id, exception }.into()
                } else {
                    let connection_id = client.connection_id().cloned();
                    request
                        .transaction
                        .iter()
                        .for_each(|id| self.set_rollback_only(id, request.peer, &failure));
                    ConnectionError { header, exception, connection_id }.into()
                }
            }
        };
        self.clients[request.peer].send_when_durable(Output::Command(response), &mut self.output);
    }

    /// Answers the command that a client has been waiting on, and takes its next commands again.
    pub(super) fn resume(&mut self, peer: PeerId, outcome: Result<Reply, Failure>) {
        if let Some(header) = self.clients.get_mut(peer).and_then(|client| client.end_wait()) {
            self.answer(&Request { peer, header, transaction: None, mark: self.store.mark() }, outcome);
            self.output.push(peer, Output::Resume);
            self.note_changed(Resource::Client(peer));
        }
    }
}
