//! What operators see of bridges.

use super::bridge::{Bridge, Counters, Stage};
use super::link::Link;
use crate::broker::Broker;
use crate::broker::backlog::{Backlog, Role};
use crate::broker::manage::{Listed, Walk};
use crate::broker::peer::PeerId;
use crate::command::{Millis, Text};

/// A peer that has not answered for this long holds its demand up.
const SILENT_FOR_LONG: Millis = 1000;

pub struct BridgeView {
    pub name: Text,
    /// Whether this broker has dialled.
    pub is_outbound: bool,
    pub is_duplex: bool,
    pub address: Text,
    pub peer: Option<Text>,
    /// `up`, `connecting`, `down` or `given_up`.
    pub state: &'static str,
    pub since: Millis,
    pub error: Option<Text>,
    pub demand: u64,
    pub held_back: u64,
    pub in_flight: u64,
    pub counters: Counters,
}

impl Link {
    fn cause(&self) -> Option<&String> {
        self.causes[self.remote].as_ref().or(self.causes.iter().flatten().next())
    }
}

impl BridgeView {
    fn of_link(link: &Link) -> Self {
        Self {
            name: link.connector.name.as_str().into(),
            is_outbound: true,
            is_duplex: link.connector.duplex,
            address: link.remotes[link.remote].to_string().into(),
            peer: link.peer_name.clone(),
            state: match link.cause() {
                _ if link.has_given_up => "given_up",
                Some(_) => "down",
                None => "connecting",
            },
            since: link.down_since,
            error: link.cause().map(|cause| cause.as_str().into()),
            demand: 0,
            held_back: 0,
            in_flight: 0,
            counters: link.counters,
        }
    }

    fn of_bridge(broker: &Broker, peer: PeerId, bridge: &Bridge) -> Self {
        let (client, link) = (&broker.clients[peer], bridge.link.map(|link| &broker.network.links[link]));
        let setbacks = || bridge.demands.iter().filter_map(|(_, demand)| demand.setback.as_ref());
        Self {
            name: bridge.connector.name.as_str().into(),
            is_outbound: link.is_some(),
            is_duplex: bridge.connector.duplex,
            address: client.peer_info().address.clone(),
            peer: Some(bridge.remote.name.clone()),
            state: "up",
            since: client.opened_at(),
            error: setbacks().next().map(|setback| setback.reason.as_str().into()),
            demand: bridge.demands.len() as u64,
            held_back: setbacks().count() as u64,
            in_flight: bridge.unanswered.len() as u64,
            counters: link.map_or(bridge.counters, |link| link.counters.plus(bridge.counters)),
        }
    }
}

/// The links come first, and then the bridges that peers have dialled.
impl Listed for BridgeView {
    fn next(broker: &Broker, walk: &mut Walk) -> Option<Self> {
        let links = &broker.network.links;
        let from = (walk.index..).find(|index| links.get(*index).is_none_or(|link| !link.is_removed))?;
        let mut running = broker.network.bridges.iter().filter(|(_, bridge)| bridge.stage == Stage::Running);
        let (index, view) = match links.get(from) {
            Some(link) => match running.find(|(_, bridge)| bridge.link == Some(from)) {
                Some((peer, bridge)) => (from, Self::of_bridge(broker, *peer, bridge)),
                None => (from, Self::of_link(link)),
            },
            None => {
                let index = |peer: &PeerId| links.len() + peer.index as usize;
                let (peer, bridge) =
                    running.find(|(peer, bridge)| bridge.link.is_none() && index(peer) >= from)?;
                (index(peer), Self::of_bridge(broker, *peer, bridge))
            }
        };
        (walk.index, walk.serial) = (index + 1, index as u64);
        Some(view)
    }
}

impl Broker {
    /// Says why a backlog waits for a bridge, if no local consumer reads it and a bridge is the reason.
    pub(in crate::broker) fn wait_for_bridge(&self, backlog: &Backlog) -> Option<String> {
        let consumers = || backlog.consumers().filter_map(|key| self.consumers.get(key));
        if consumers().any(|consumer| !self.clients[consumer.peer()].is_bridge) {
            return None;
        }
        let name = self.destinations[backlog.destination()].name();
        let refused = self.network.bridges.values().find_map(|bridge| {
            let demands =
                bridge.demands.iter().map(|(_, demand)| demand).filter(|it| it.destination.matches(name));
            let mut setbacks = demands.filter_map(|demand| demand.setback.as_ref());
            let setback =
                setbacks.find(|setback| setback.queues.is_empty() || setback.queues.contains(name))?;
            Some(format!("The bridge to {} holds its messages back: {}", bridge.remote.name, setback.reason))
        });
        let silent = || {
            let mut waiting = consumers().filter(|it| it.outstanding() > 0);
            let consumer = waiting.find(|it| self.now - it.last_progress() >= SILENT_FOR_LONG)?;
            let (name, seconds) = (
                &self.network.bridges.get(&consumer.peer())?.remote.name,
                (self.now - consumer.last_progress()) / 1000,
            );
            Some(format!(
                "The broker {name} has confirmed none of its messages for {seconds} s. It may be full."
            ))
        };
        let not_replayed = || {
            let mut bindings = backlog.bindings().active(backlog.lanes()).peekable();
            let has_passed_all =
                bindings.peek().is_some() && bindings.all(|it| !it.has_prospects && it.selector.is_none());
            (has_passed_all && backlog.waiting() > 0).then(|| {
                "Only other brokers have consumers, and a bridge's lists, TTL or replay settings keep the messages here."
                    .to_owned()
            })
        };
        let down = || {
            let is_for = |link: &Link| match backlog.role() {
                Role::Durable(durable) => {
                    durable.client_id.to_str().starts_with(&format!("{}_", link.connector.name))
                }
                _ => name.is_queue() && link.connector.lets_cross(name),
            };
            let mut links = self.network.links.iter().filter(|_| !backlog.has_consumers());
            let link = links.find(|link| {
                link.up_since.is_none() && !link.has_given_up && !link.is_removed && is_for(link)
            })?;
            let (name, url) = (&link.connector.name, &link.remotes[link.remote]);
            let cause = link.cause().map_or("it is connecting", String::as_str);
            Some(format!("No consumer is connected here, and the bridge {name} to {url} is down: {cause}"))
        };
        refused.or_else(silent).or_else(not_replayed).or_else(down)
    }
}
