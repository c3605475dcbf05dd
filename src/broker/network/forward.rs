//! Sends what demand receives on to the peer, and acknowledges it here when the peer has answered.

use super::bridge::{Bridge, Sent, contains, hops};
use super::inbound::is_about_demand;
use super::letter::distinguish_letter;
use super::state::Network;
use crate::broker::Broker;
use crate::broker::peer::{Closing, Flow, OutputSink, PeerId};
use crate::command::{BrokerId, Command, Delivery, Destination, Message, MessageAck};

/// One demand has about this many bytes on their way. The peer can park as much for several full destinations, and
/// still read the others' messages.
const WINDOW_LEN: usize = 2 << 20;

/// A sink that turns the deliveries to a bridge into sends.
pub struct Forwarding<'a, O> {
    pub out: &'a mut O,
    pub network: &'a mut Network,
    pub own_id: &'a BrokerId,
}

impl<O: OutputSink> Forwarding<'_, O> {
    #[inline(never)]
    fn deliver_to_bridge(&mut self, to: PeerId, delivery: Delivery<'_>) -> Flow {
        let Some(bridge) = self.network.bridges.get_mut(&to).filter(|bridge| bridge.forwards()) else {
            return self.out.deliver(to, delivery);
        };
        let (id, message) = (delivery.consumer.value(), delivery.message);
        let Some(demand) =
            bridge.demands.get_mut(id).filter(|it| it.consumer.as_ref() == Some(delivery.consumer))
        else {
            // This is an advisory for the other forwarder of a duplex bridge, which takes it as a plain message.
            let advisory = bridge.copy_for_peer(delivery, self.own_id, false);
            return self.out.forward(to, &advisory).unwrap_or(Flow::Open);
        };
        demand.in_flight += 1;
        let window = &mut demand.window;
        window.message_len = message.payload_len().max(window.message_len - window.message_len / 16);
        let wants_advisories = demand.destination.is_advisory();
        let sent =
            Sent { demand: id, id: message.message_id.clone(), destination: message.destination.clone() };

        let topic = message.destination.as_ref().filter(|destination| destination.is_topic());
        let stays = |topic: &Destination| {
            (topic.is_advisory() && (!wants_advisories || is_about_demand(message)))
                || hops(&message.broker_path) >= bridge.connector.message_ttl
                || contains(&message.broker_path, &bridge.remote.id)
                || !bridge.connector.lets_cross(topic)
        };
        let refusal = if topic.is_some_and(stays) || (topic.is_some() && bridge.demands.pass(id, message)) {
            None
        } else {
            let copy = bridge.copy_for_peer(delivery, self.own_id, true);
            match self.out.forward(to, &copy) {
                Ok(flow) => {
                    bridge.unanswered.insert(copy.header.command_id, sent);
                    return flow;
                }
                Err(limit) => {
                    let len = message.payload_len();
                    Some(format!(
                        "a message of {len} bytes does not fit the bridge's wireFormat.maxFrameSize of {limit}"
                    ))
                }
            }
        };
        bridge.unsent.push((sent, refusal));
        self.network.has_unsent = true;
        Flow::Open
    }
}

impl<O: OutputSink> OutputSink for Forwarding<'_, O> {
    #[inline]
    fn deliver(&mut self, to: PeerId, delivery: Delivery<'_>) -> Flow {
        match self.network.bridges.contains_key(&to) {
            true => self.deliver_to_bridge(to, delivery),
            false => self.out.deliver(to, delivery),
        }
    }

    #[inline]
    fn deliver_all<'a>(&mut self, to: PeerId, mut deliveries: impl Iterator<Item = Delivery<'a>>) -> Flow {
        if !self.network.bridges.contains_key(&to) {
            return self.out.deliver_all(to, deliveries);
        }
        let is_congested = deliveries.any(|delivery| self.deliver_to_bridge(to, delivery) == Flow::Congested);
        if is_congested { Flow::Congested } else { Flow::Open }
    }

    fn send(&mut self, to: PeerId, command: Command) {
        self.out.send(to, command);
    }

    fn admits_large(&mut self, to: PeerId, message: &Message, is_ahead: bool) -> bool {
        self.out.admits_large(to, message, is_ahead)
    }

    fn admit(&mut self, peer: PeerId) {
        self.out.admit(peer);
    }

    fn resume(&mut self, peer: PeerId) {
        self.out.resume(peer);
    }

    fn close(&mut self, peer: PeerId, why: Closing) {
        self.out.close(peer, why);
    }
}

impl Bridge {
    fn copy_for_peer(&mut self, delivery: Delivery<'_>, own_id: &BrokerId, wants_answer: bool) -> Message {
        let mut copy = delivery.to_message();
        copy.leave(own_id);
        distinguish_letter(&mut copy);
        (copy.header, copy.producer_id) = (self.next_header(wants_answer), Some(self.producer.clone()));
        copy
    }
}

impl Broker {
    pub(super) fn take_answer(&mut self, peer: PeerId, command: i32, refusal: Option<String>) {
        let Some(bridge) = self.network.bridges.get_mut(&peer) else { return };
        let Some(sent) = bridge.unanswered.remove(&command) else { return };
        bridge.counters.forwarded += u64::from(refusal.is_none());
        if let Some(demand) = bridge.demands.get_mut(sent.demand).filter(|_| refusal.is_none()) {
            demand.setback.take_if(|setback| setback.until.is_none() && !setback.is_stale);
        }
        self.settle_sent(peer, sent, refusal);
    }

    /// Settles the deliveries that a dispatch has not sent.
    #[inline]
    pub(in crate::broker) fn settle_unsent(&mut self) {
        if std::mem::take(&mut self.network.has_unsent) {
            let bridges = self.network.bridges.iter_mut();
            let unsent =
                bridges.flat_map(|(peer, bridge)| bridge.unsent.drain(..).map(|unsent| (*peer, unsent)));
            for (peer, (sent, refusal)) in unsent.collect::<Vec<_>>() {
                self.settle_sent(peer, sent, refusal);
            }
        }
    }

    /// Acknowledges a message, unless it was refused and can be sent again later.
    fn settle_sent(&mut self, peer: PeerId, sent: Sent, refusal: Option<String>) {
        let Some(bridge) = self.network.bridges.get_mut(&peer) else { return };
        let Some(demand) = bridge.demands.get_mut(sent.demand) else { return };
        demand.in_flight -= 1;
        let window = &mut demand.window;
        let fitting =
            (WINDOW_LEN / window.message_len.max(1)).clamp(1, bridge.connector.prefetch_size as usize);
        window.prefetch = window.prefetch.saturating_add(1).min(fitting as u32);
        bridge.counters.refused += u64::from(refusal.is_some());

        let can_wait =
            demand.is_durable() || (demand.destination.is_queue() && !demand.destination.is_temporary());
        let consumer_id = demand.consumer.clone();
        match refusal {
            Some(reason) if can_wait => self.hold_demand_back(peer, sent.demand, sent.destination, reason),
            refusal => {
                if let Some(reason) = refusal.filter(|_| !demand.destination.is_temporary()) {
                    let (name, topic) = (&bridge.remote.name, &demand.destination);
                    let line =
                        format_args!("a message of {topic} does not reach the broker {name}: {reason:?}");
                    self.denials.log_line(line, self.now);
                }
                let ack_type = MessageAck::INDIVIDUAL;
                let ack =
                    MessageAck { consumer_id, ack_type, last_message_id: sent.id, ..Default::default() };
                // The only failure is a missing id, which admission has ruled out.
                let _ = self.acknowledge(peer, &ack);
            }
        }
        self.tend_demand(peer, sent.demand);
    }
}
