//! Why a destination is not moving, in words.

use super::load::reserved;
use super::views::{DestinationView, as_written};
use crate::broker::Broker;
use crate::broker::backlog::consumer::Consumer;
use crate::broker::backlog::{Backlog, Role};
use crate::command::{Millis, Text};

/// A full window is normal while it is being worked off. It holds things up after this long without an ack.
const FULL_FOR_LONG: Millis = 1000;
/// Consumers with room hold up nothing, and clients acknowledge in batches, so they get longer.
const HELD_FOR_LONG: Millis = 10_000;
/// An empty destination still counts as flowing this long after a message.
const RECENTLY: Millis = 2000;
const NAMED_MAX: usize = 3;
const QUOTED_CHARS_MAX: usize = 120;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    Flowing,
    Paused,
    NoConsumer,
    PrefetchFull,
    NoMatch,
    GroupBusy,
    Unacknowledged,
}

pub struct Diagnosis {
    state: State,
    pub reason: String,
}

impl State {
    fn because(self, reason: impl Into<String>) -> Diagnosis {
        Diagnosis { state: self, reason: reason.into() }
    }
}

impl Diagnosis {
    pub fn name(&self) -> &'static str {
        match self.state {
            State::Idle => "idle",
            State::Flowing => "flowing",
            State::Paused => "paused",
            State::NoConsumer => "no_consumer",
            State::PrefetchFull => "prefetch_full",
            State::NoMatch => "no_match",
            State::GroupBusy => "group_busy",
            State::Unacknowledged => "unacknowledged",
        }
    }

    pub fn is_stalled(&self) -> bool {
        !matches!(self.state, State::Idle | State::Flowing)
    }
}

impl Broker {
    /// A topic is judged by the subscription that is furthest behind.
    pub fn diagnose(&self, view: &DestinationView) -> Diagnosis {
        let place = self.destinations.find(&view.destination).map(|key| &self.destinations[key]);
        let backlogs = place.iter().flat_map(|place| &place.backlogs).map(|key| &self.backlogs[*key]);
        let owing = backlogs.filter(|backlog| !matches!(backlog.role, Role::History) && backlog.depth() > 0);
        let is_active = place
            .is_some_and(|place| place.counters.dispatched > 0 && self.now - place.last_active < RECENTLY);
        match owing.max_by_key(|backlog| backlog.depth()) {
            _ if view.is_paused => {
                State::Paused.because("It is paused: consumers get nothing until it is resumed.")
            }
            Some(backlog) => self.diagnose_backlog(backlog),
            None if is_active => State::Flowing.because("Consumers are keeping up."),
            None => State::Idle.because("No message is waiting."),
        }
    }

    fn diagnose_backlog(&self, backlog: &Backlog) -> Diagnosis {
        let bindings = &backlog.bindings;
        if bindings.is_empty() {
            return match &backlog.role {
                _ if backlog.waiting() == 0 => {
                    State::Unacknowledged.because("A transaction that is not completed holds its messages.")
                }
                Role::Durable(durable) => State::NoConsumer.because(format!(
                    "The durable subscription {} of {} has no consumer.",
                    quote(&durable.name),
                    quote(&durable.client_id)
                )),
                Role::Position { queue, .. } => {
                    State::NoConsumer.because(format!("No consumer pulls for the queue {}.", quote(queue)))
                }
                _ => State::NoConsumer.because("Messages are waiting, and no consumer is connected."),
            };
        }

        let active = || {
            bindings
                .table
                .iter()
                .filter(|(key, _)| bindings.exclusive.is_none_or(|only| only == *key))
                .map(|(_, binding)| binding)
        };
        let has_prospects = |cursor: usize| {
            let mut lanes = backlog.lanes.iter().zip(bindings.cursors[cursor].positions);
            lanes.any(|(lane, position)| lane.waiting.first_from(position).is_some())
        };
        let silence = |consumer: &Consumer| self.now - consumer.last_progress;
        let is_stuck = |consumer: &&Consumer| {
            (!consumer.has_credit() || consumer.is_stalled) && silence(consumer) >= FULL_FOR_LONG
        };

        let takers: Vec<&Consumer> = active()
            .filter(|binding| has_prospects(binding.cursor))
            .map(|binding| &self.consumers[binding.consumer])
            .collect();
        if !takers.is_empty() && takers.iter().all(is_stuck) {
            let whose = match bindings.exclusive {
                Some(_) => "The exclusive consumer's prefetch window is full",
                None if takers.len() < bindings.table.len() => {
                    "Every prefetch window is full where the selector may match"
                }
                None => "Every prefetch window is full",
            };
            return State::PrefetchFull.because(format!("{whose}: {}.", self.name_slowest(takers)));
        }
        let owners = active()
            .filter(|binding| !binding.reserved.is_empty())
            .map(|binding| &self.consumers[binding.consumer]);
        let owners: Vec<&Consumer> = owners.filter(is_stuck).collect();
        if !owners.is_empty() {
            let (count, owners) = (messages(reserved(backlog)), self.name_slowest(owners));
            return State::GroupBusy.because(format!(
                "A group's owner is busy, and no other consumer may take {count}: {owners}."
            ));
        }
        if takers.is_empty() && backlog.waiting() > 0 {
            let mut cursors: Vec<usize> = active().map(|binding| binding.cursor).collect();
            cursors.sort_unstable();
            cursors.dedup();
            let selectors = cursors.iter().filter_map(|cursor| bindings.cursors[*cursor].selector.as_ref());
            let selectors = list(selectors.map(|(text, _)| quote(&as_written(text))), cursors.len());
            return State::NoMatch.because(format!(
                "No selector matches the {} waiting. In use: {selectors}.",
                messages(backlog.waiting())
            ));
        }
        let holders =
            bindings.consumers().map(|key| &self.consumers[key]).filter(|consumer| consumer.outstanding > 0);
        let holders: Vec<&Consumer> = holders.collect();
        if takers.is_empty()
            && !holders.is_empty()
            && holders.iter().all(|consumer| silence(consumer) >= HELD_FOR_LONG)
        {
            return State::Unacknowledged
                .because(format!("Its messages are all with consumers: {}.", self.name_slowest(holders)));
        }
        match !takers.is_empty() && takers.iter().all(|consumer| !consumer.has_credit()) {
            true => State::Flowing
                .because("Every prefetch window is full, and consumers are working through them."),
            false => State::Flowing.because("Consumers are taking its messages."),
        }
    }

    fn name_slowest(&self, mut consumers: Vec<&Consumer>) -> String {
        consumers.sort_unstable_by_key(|consumer| (consumer.last_progress, consumer.age));
        let describe = |consumer: &&Consumer| {
            let client = &self.clients[consumer.peer];
            let who = format!(
                "{} at {}",
                client.client_id().map(quote).unwrap_or_default(),
                client.peer_info.address
            );
            let time = duration(self.now - consumer.last_progress);
            match consumer.outstanding {
                0 if consumer.prefetch == 0 => {
                    format!("{who} has prefetch 0 and has taken nothing for {time}")
                }
                _ if consumer.has_credit() && consumer.is_stalled => {
                    format!("{who} is not reading its socket, after {time} without an acknowledgement")
                }
                held => format!("{who} holds {} and has acknowledged none for {time}", messages(held)),
            }
        };
        list(consumers.iter().map(describe), consumers.len())
    }
}

fn list(items: impl Iterator<Item = String>, count: usize) -> String {
    let rest = (count > NAMED_MAX).then(|| format!("and {} more", count - NAMED_MAX));
    items.take(NAMED_MAX).chain(rest).collect::<Vec<_>>().join("; ")
}

fn quote(text: &Text) -> String {
    let text = text.to_str();
    match text.char_indices().nth(QUOTED_CHARS_MAX) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into_owned(),
    }
}

fn messages(count: u64) -> String {
    format!("{count} message{}", if count == 1 { "" } else { "s" })
}

fn duration(millis: Millis) -> String {
    match millis / 1000 {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}
