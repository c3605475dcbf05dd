//! Explains in words why a destination's messages are not moving.

use std::collections::BTreeMap;

use super::blocked::Blocked;
use super::listing::as_written;
use super::views::DestinationView;
use crate::broker::backlog::{Backlog, Consumer, Role};
use crate::broker::{Broker, PeerId};
use crate::command::{Millis, Text};

/// A full window is normal while the consumer works through it. It counts as a stall after this long without an ack.
const FULL_FOR_LONG: Millis = 1000;
/// A consumer that has room gets longer, because it holds up nothing and may be acknowledging in batches.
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
    Blocked,
    #[cfg(feature = "network")]
    Bridge,
}

pub struct Diagnosis {
    state: State,
    pub reason: String,
    pub blocked_producers: usize,
}

impl State {
    fn because(self, reason: impl Into<String>) -> Diagnosis {
        Diagnosis { state: self, reason: reason.into(), blocked_producers: 0 }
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
            State::Blocked => "producers_blocked",
            #[cfg(feature = "network")]
            State::Bridge => "bridge",
        }
    }

    pub fn is_stalled(&self) -> bool {
        !matches!(self.state, State::Idle | State::Flowing)
    }
}

impl Broker {
    /// The state is that of the consumers if they are the cause, and the sentence names the producers that wait too.
    pub fn diagnose(&self, view: &DestinationView) -> Diagnosis {
        let mut diagnosis = self.diagnose_consumers(view);
        let blocked =
            self.destinations.find(&view.destination).map(|key| self.blocked_at(key)).unwrap_or_default();
        diagnosis.blocked_producers = blocked.len();
        if let Some(first) = blocked.first() {
            let cause = match first.is_store_full {
                true => "the store is full",
                false => "it has reached max_messages or max_bytes",
            };
            let describe =
                |it: &Blocked| format!("{} for {}", self.name_client(it.peer), duration(self.now - it.since));
            let producers = list(blocked.iter().map(describe), blocked.len());
            diagnosis.reason += &format!(" Producers are blocked, because {cause}: {producers}.");
            if !diagnosis.is_stalled() && self.now - first.since >= FULL_FOR_LONG {
                diagnosis.state = State::Blocked;
            }
        }
        diagnosis
    }

    fn name_client(&self, peer: PeerId) -> String {
        let client = &self.clients[peer];
        format!("{} at {}", client.client_id().map(quote).unwrap_or_default(), client.peer_info().address)
    }

    /// A topic is judged by the subscription that is furthest behind.
    fn diagnose_consumers(&self, view: &DestinationView) -> Diagnosis {
        let destination = self.destinations.find(&view.destination).map(|key| &self.destinations[key]);
        let keys = || destination.iter().flat_map(|destination| destination.backlogs());
        let (backlogs, failed) = (
            keys().map(|key| &self.backlogs[*key]),
            keys().map(|key| self.failures.count(*key)).sum::<u64>(),
        );
        let given_up = keys().map(|key| self.failures.count_given_up(*key)).sum();
        let owing =
            backlogs.filter(|backlog| !matches!(backlog.role(), Role::History) && backlog.depth() > 0);
        let is_active = destination.is_some_and(|destination| {
            destination.counters().dispatched > 0 && self.now - destination.last_active() < RECENTLY
        });
        match owing.max_by_key(|backlog| backlog.depth()) {
            _ if view.is_paused => {
                State::Paused.because("It is paused: consumers get nothing until it is resumed.")
            }
            Some(_) if failed > 0 => State::Unacknowledged.because(lack_of_room(failed - given_up, given_up)),
            Some(backlog) => self.diagnose_backlog(backlog),
            None if is_active => State::Flowing.because("Consumers are keeping up."),
            None => State::Idle.because("No message is waiting."),
        }
    }

    fn diagnose_backlog(&self, backlog: &Backlog) -> Diagnosis {
        #[cfg(feature = "network")]
        if let Some(reason) = self.wait_for_bridge(backlog) {
            return State::Bridge.because(reason);
        }
        if !backlog.has_consumers() {
            return match backlog.role() {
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

        if let Some(at) = backlog.starts_at() {
            let time = duration(at - self.now + 999);
            return State::Paused
                .because(format!("Its policy waits for more consumers, for at most {time}."));
        }

        let active = || backlog.bindings().active(backlog.lanes());
        let silence = |consumer: &Consumer| self.now - consumer.last_progress();
        let is_stuck = |consumer: &&Consumer| {
            (!consumer.has_credit() || consumer.is_stalled()) && silence(consumer) >= FULL_FOR_LONG
        };

        let takers: Vec<&Consumer> = active()
            .filter(|binding| binding.has_prospects)
            .filter_map(|binding| self.consumers.get(binding.consumer))
            .collect();
        if !takers.is_empty() && takers.iter().all(is_stuck) {
            let whose = match backlog.bindings().has_exclusive() {
                true => "The exclusive consumer's prefetch window is full",
                false if takers.len() < backlog.consumer_count() => {
                    "Every prefetch window is full where the selector may match"
                }
                false => "Every prefetch window is full",
            };
            return State::PrefetchFull.because(format!("{whose}: {}.", self.name_slowest(takers)));
        }
        let owners =
            active().filter(|binding| binding.has_reserved).filter_map(|it| self.consumers.get(it.consumer));
        let owners: Vec<&Consumer> = owners.filter(is_stuck).collect();
        if !owners.is_empty() {
            let (count, owners) = (messages(backlog.reserved()), self.name_slowest(owners));
            return State::GroupBusy.because(format!(
                "A group's owner is busy, and no other consumer may take {count}: {owners}."
            ));
        }
        if takers.is_empty() && backlog.waiting() > 0 {
            let cursors: BTreeMap<usize, Option<&Text>> =
                active().map(|it| (it.cursor, it.selector)).collect();
            let selectors = cursors.values().flatten().map(|text| quote(&as_written(text)));
            let selectors = list(selectors, cursors.len());
            return State::NoMatch.because(format!(
                "No selector matches the {} waiting. In use: {selectors}.",
                messages(backlog.waiting())
            ));
        }
        let holders =
            backlog.consumers().filter_map(|key| self.consumers.get(key)).filter(|it| it.outstanding() > 0);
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
        consumers.sort_unstable_by_key(|consumer| (consumer.last_progress(), consumer.serial()));
        let describe = |consumer: &&Consumer| {
            let who = self.name_client(consumer.peer());
            let time = duration(self.now - consumer.last_progress());
            match consumer.outstanding() {
                0 if consumer.prefetch() == 0 => {
                    format!("{who} has prefetch 0 and has taken nothing for {time}")
                }
                _ if consumer.has_credit() && consumer.is_stalled() => {
                    format!("{who} is not reading its socket, after {time} without an acknowledgement")
                }
                held => format!("{who} holds {} and has acknowledged none for {time}", messages(held)),
            }
        };
        list(consumers.iter().map(describe), consumers.len())
    }
}

fn lack_of_room(waiting: u64, given_up: u64) -> String {
    let for_now = (waiting > 0).then(|| {
        format!(
            "The dead-letter queue or the store has no room yet for {} that failed or expired.",
            messages(waiting)
        )
    });
    let for_good = (given_up > 0).then(|| {
        format!(
            "The store is too small ever to dead-letter {} that failed or expired: delete {}, or raise limits.disk \
             and restart.",
            messages(given_up),
            if given_up == 1 { "it" } else { "them" }
        )
    });
    for_good.into_iter().chain(for_now).collect::<Vec<_>>().join(" ")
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
