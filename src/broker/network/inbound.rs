//! Takes the commands that come over a bridge.

use super::bridge::{OUTBOUND, Stage};
use super::handshake::ADVISORY_PREFETCH;
use crate::broker::Broker;
use crate::broker::client::Reply;
use crate::broker::peer::{Closing, PeerId};
use crate::command::{
    Cacheable, Command, ConsumerId, ConsumerInfo, Destination, Failure, FailureKind, Message, MessageAck,
    Throwable,
};

/// The session of the producers that stand for the peer's destinations.
const INBOUND_SESSION: i64 = -1;

impl Broker {
    /// Handles what is meant for the bridge. Returns the command if the ordinary rules are to take it.
    pub(in crate::broker) fn screen(&mut self, peer: PeerId, command: Command) -> Option<Command> {
        let Some(bridge) = self.network.bridges.get_mut(&peer) else { return Some(command) };
        let (stage, has_dialled, forwards) = (bridge.stage, bridge.link.is_some(), bridge.forwards());
        match command {
            Command::KeepAliveInfo(_) => return Some(command),
            Command::BrokerInfo(greeting) if stage == Stage::Greeting => {
                if let Err(failure) = self.take_greeting(peer, &greeting) {
                    self.close_peer(peer, Closing::Dismissed(failure.message));
                }
            }
            Command::BrokerSubscriptionInfo(list) if forwards => {
                self.take_subscription_list(peer, list.subscription_infos.unwrap_or_default());
            }
            Command::BrokerInfo(_) | Command::BrokerSubscriptionInfo(_) => {}
            _ if !has_dialled && stage != Stage::Running => return Some(command),

            Command::ConnectionError(error) if forwards => self.note_complaint(peer, error.exception),
            Command::ShutdownInfo(_) if forwards => {
                let reason = "the peer has shut the bridge down, as when it stops or its user lacks a right";
                self.close_peer(peer, Closing::Dismissed(reason.into()));
            }
            Command::ExceptionResponse(refusal) if stage != Stage::Running => {
                self.note_complaint(peer, refusal.exception);
            }
            Command::Response(_) | Command::ConnectionInfo(_) if stage == Stage::LoggingIn => {
                self.start_bridge(peer)
            }
            _ if stage != Stage::Running => {}

            Command::Message(message) if forwards && is_about_demand(&message) => {
                self.take_advisory(peer, *message)
            }
            Command::Message(message) => return self.take_forwarded(peer, message).map(Command::Message),
            Command::ConsumerInfo(mut info) if !forwards => {
                info.network_subscription = true;
                return Some(info.into());
            }
            Command::MessageAck(_) => return Some(command),
            _ if !forwards => return Some(command),

            Command::Response(response) => self.take_answer(peer, response.correlation_id, None),
            Command::IntegerResponse(response) => self.take_answer(peer, response.correlation_id, None),
            Command::ExceptionResponse(refusal) => {
                self.take_answer(peer, refusal.correlation_id, Some(reason_of(refusal.exception)));
            }
            Command::MessageDispatch(dispatch) => {
                dispatch.message.into_iter().for_each(|advisory| self.take_advisory(peer, *advisory));
            }
            Command::ConsumerInfo(info) => self.subscribe_peer(peer, info),
            _ => {}
        }
        None
    }

    fn note_complaint(&mut self, peer: PeerId, exception: Option<Box<Throwable>>) {
        self.close_peer(peer, Closing::Dismissed(format!("the peer says: {}", reason_of(exception))));
    }

    /// Gives the message a producer for its destination alone, so that a full destination holds up no other.
    fn take_forwarded(&mut self, peer: PeerId, mut message: Box<Message>) -> Option<Box<Message>> {
        let (bridge, client) = (self.network.bridges.get_mut(&peer)?, &self.clients[peer]);
        let (Some(to), Some(connection)) = (&message.destination, client.connection_id()) else {
            return Some(message);
        };
        if bridge.last_inbound.as_ref().is_none_or(|(last, _)| last != to) {
            let may_cross = |member: &Destination| bridge.connector.lets_cross(&member.normalized());
            if bridge.forwards() && !(bridge.connector.duplex && to.members().iter().all(may_cross)) {
                let refusal =
                    FailureKind::InvalidDestination.because(format_args!("{to} does not cross this bridge"));
                self.answer(&self.request(peer, &Command::Message(message)), Err(refusal));
                return None;
            }
            bridge.last_inbound =
                Some((to.clone(), connection.producer(INBOUND_SESSION, to.fingerprint() as i64)));
        }
        message.producer_id = bridge.last_inbound.as_ref().map(|(_, producer)| producer.clone());
        message.transaction_id = None;
        bridge.counters.received += 1;
        Some(message)
    }

    /// Subscribes the other forwarder of a duplex bridge to this broker's advisories.
    fn subscribe_peer(&mut self, peer: PeerId, info: ConsumerInfo) {
        let request = self.request(peer, &info.clone().into());
        let is_duplex = self.network.bridges.get(&peer).is_some_and(|bridge| bridge.connector.duplex);
        let outcome =
            match &info.destination {
                Some(topics) if is_duplex && topics.members().iter().all(announces_demand) => {
                    let ConsumerInfo { consumer_id, destination, prefetch_size, .. } = info;
                    let info = ConsumerInfo { consumer_id, destination, prefetch_size, ..Default::default() };
                    self.open_consumer(peer, ConsumerInfo { network_subscription: true, ..info }, None)
                }
                _ => Err(FailureKind::General
                    .because("A duplex bridge subscribes only to advisories about consumers")),
            };
        self.answer(&request, outcome.map(|()| Reply::Done));
    }

    fn take_advisory(&mut self, peer: PeerId, advisory: Message) {
        let Some(bridge) = self.network.bridges.get_mut(&peer) else { return };
        bridge.unacknowledged_advisories += 1;
        if bridge.unacknowledged_advisories > ADVISORY_PREFETCH * 3 / 4 {
            let ack = MessageAck {
                header: bridge.next_header(false),
                destination: advisory.destination.clone(),
                consumer_id: Some(bridge.connection.consumer(OUTBOUND, OUTBOUND)),
                ack_type: MessageAck::STANDARD,
                last_message_id: advisory.message_id,
                message_count: std::mem::take(&mut bridge.unacknowledged_advisories),
                ..Default::default()
            };
            self.output.send(peer, ack);
        }
        match advisory.data_structure.map(|payload| *payload) {
            Some(Command::ConsumerInfo(info)) => {
                self.add_demand(peer, &info).unwrap_or_else(|failure| self.dismiss_bridge(peer, failure));
            }
            Some(Command::RemoveInfo(info)) => {
                let consumer = info.object_id.as_ref().and_then(ConsumerId::from_object);
                consumer.iter().for_each(|consumer| self.remove_demand(peer, consumer));
            }
            Some(Command::RemoveSubscriptionInfo(info)) => {
                self.remove_durable_demand(peer, &info, advisory.destination.as_ref());
            }
            Some(Command::DestinationInfo(info)) => self.mirror_temporary(peer, info),
            _ => {}
        }
    }

    /// Tells a peer why it is closed.
    pub(super) fn dismiss_bridge(&mut self, peer: PeerId, failure: Failure) {
        let reason = failure.message.clone();
        self.answer(&self.request(peer, &Command::KeepAliveInfo(Default::default())), Err(failure));
        self.close_peer(peer, Closing::Dismissed(reason));
    }
}

/// Whether an advisory topic is one of those that bridges interpret.
fn announces_demand(topic: &Destination) -> bool {
    const FAMILIES: [&[u8]; 4] = [b"Consumer", b"VirtualDestination", b"TempQueue", b"TempTopic"];
    topic.is_advisory() && topic.segments().nth(2).is_some_and(|family| FAMILIES.contains(&family))
}

pub fn is_about_demand(message: &Message) -> bool {
    message.destination.as_ref().is_some_and(announces_demand)
}

fn reason_of(exception: Option<Box<Throwable>>) -> String {
    const CHARS_MAX: usize = 400;
    Failure::from_throwable(&exception.unwrap_or_default()).message.chars().take(CHARS_MAX).collect()
}
