//! Sends a new advisory subscriber the advisories for the connections, destinations, producers and consumers that
//! exist already.

use super::replays::{Replay, Subject};
use super::topics::{advisory_topic, topic_about, topic_for_kind};
use crate::broker::Broker;
use crate::broker::budget::{COPY, LOOK, UNITS_PER_TURN};
use crate::broker::destination::covers;
use crate::broker::table::ConsumerKey;
use crate::command::primitive::Primitive;
use crate::command::{Command, Destination, DestinationInfo, DestinationKind};
use crate::store::Id;

/// The units of work for building one advisory.
const ADVISORY: usize = 3 * COPY;
/// Each turn goes on with this much of the replays.
const SLICE: usize = UNITS_PER_TURN / 2;

type Count = Option<(&'static str, Primitive<'static>)>;

impl Broker {
    /// `members` are those of the consumer's destination. Its client is left unread until the replay is complete, so
    /// that no later consumer gets a message before the advisory that the message depends on.
    pub(in crate::broker) fn replay_advisories(&mut self, key: ConsumerKey, members: &[Destination]) {
        let members: Vec<Destination> =
            members.iter().filter(|member| member.is_advisory()).cloned().collect();
        if members.is_empty() {
            return;
        }
        let subjects = self.subjects_for(&members);
        self.budget.charge(subjects.len() * 2 * LOOK);
        let mut replay = Replay { subscriber: key, members, subjects: subjects.into_iter() };
        if !self.replay_slice(&mut replay, UNITS_PER_TURN.min(self.budget.used() + SLICE)) {
            let peer = self.consumers[key].peer();
            self.replays.push(peer, replay);
            self.yield_turn(peer);
        }
    }

    pub(in crate::broker) fn continue_replays(&mut self) {
        let limit = self.budget.used() + SLICE;
        while self.budget.used() < limit
            && let Some((peer, mut replay)) = self.replays.pop()
        {
            if !self.replay_slice(&mut replay, limit) {
                self.replays.push(peer, replay);
            }
        }
    }

    /// Replays until the budget has come to `limit`, and returns whether the replay is over.
    fn replay_slice(&mut self, replay: &mut Replay, limit: usize) -> bool {
        let Some(backlog) = self.consumers.get(replay.subscriber).and_then(|it| it.sole_backlog()) else {
            return true;
        };
        while self.budget.used() < limit
            && let Some(subject) = replay.subjects.next()
        {
            let further = self.describe_virtual_demand(&subject, &replay.members);
            for (topic, payload, count) in
                self.describe_subject(subject, &replay.members).into_iter().chain(further)
            {
                let advisory = self.advisory(topic, Some(payload), count.as_slice());
                self.enqueue_for(backlog, advisory);
                self.ready.mark_dirty(backlog, &mut self.backlogs[backlog]);
            }
            self.budget.charge(ADVISORY + self.destinations.take_work());
        }
        replay.subjects.as_slice().is_empty()
    }

    /// Lists the connections, destinations, producers and consumers that may concern these topics, the oldest first.
    fn subjects_for(&self, members: &[Destination]) -> Vec<Subject> {
        let mut subjects = Vec::new();
        let clients = || self.clients.iter_from(0);
        if covers(members, &advisory_topic("Connection")) {
            subjects
                .extend(clients().filter(|it| it.is_logged_in()).map(|it| Subject::Connection(it.peer())));
        }
        // Every stock client asks for the temporary destinations, so that must not cost a walk over all others.
        match DestinationKind::ALL.map(|kind| covers(members, &topic_for_kind(kind))) {
            [false, false, false, false] => {}
            [false, false, ..] => subjects.extend(self.destinations.temporaries().map(Subject::Destination)),
            _ => {
                let listed = self.destinations.iter_from(0).filter(|(_, it)| it.is_listed());
                subjects.extend(by_age(listed.map(|(key, it)| (it.log(), Subject::Destination(key)))));
            }
        }
        if may_cover(members, b"Producer") {
            subjects.extend(by_age(clients().flat_map(|client| {
                client.producers().map(|(id, it)| (it.serial, Subject::Producer(client.peer(), id.clone())))
            })));
        }
        if may_cover(members, b"Consumer") || may_cover(members, b"VirtualDestination") {
            let consumers = self.consumers.iter_from(0);
            subjects.extend(by_age(consumers.map(|(key, it)| (it.serial(), Subject::Consumer(key)))));
        }
        subjects
    }

    #[cfg_attr(not(feature = "network"), expect(unused_variables, reason = "only bridges ask for this"))]
    fn describe_virtual_demand(
        &self,
        subject: &Subject,
        members: &[Destination],
    ) -> Vec<(Destination, Command, Count)> {
        #[cfg(feature = "network")]
        if let Subject::Consumer(key) = subject
            && let Some(consumer) = self.consumers.get(*key)
        {
            let covered =
                self.virtual_demand(consumer, true).into_iter().filter(|(topic, _)| covers(members, topic));
            return covered.map(|(topic, payload)| (topic, payload, None)).collect();
        }
        Vec::new()
    }

    /// Returns the topic and the content of the advisory for a subject, if that exists and `members` cover the topic.
    fn describe_subject(
        &self,
        subject: Subject,
        members: &[Destination],
    ) -> Option<(Destination, Command, Count)> {
        let covered = |topic: Destination| covers(members, &topic).then_some(topic);
        match subject {
            Subject::Connection(peer) => {
                self.clients.get(peer)?;
                Some((advisory_topic("Connection"), self.connection_payload(peer)?, None))
            }
            Subject::Destination(key) => {
                let topic = covered(topic_for_kind(self.destinations.get(key)?.name().kind()))?;
                Some((topic, self.destination_payload(key, DestinationInfo::ADD), None))
            }
            Subject::Producer(peer, id) => {
                let info = &self.clients.get(peer)?.producer(&id)?.info;
                let destination = info.destination.as_ref()?;
                let topic = covered(topic_about("Producer", destination)?)?;
                Some((topic, info.clone().into(), Some(self.producers_of(destination))))
            }
            Subject::Consumer(key) => {
                let consumer = self.consumers.get(key)?;
                let topic = covered(topic_about("Consumer", consumer.destination())?)?;
                Some((
                    topic,
                    self.consumer_payload(consumer),
                    Some(self.consumers_of(consumer.destination())),
                ))
            }
        }
    }
}

fn by_age(subjects: impl Iterator<Item = (Id, Subject)>) -> impl Iterator<Item = Subject> {
    let mut subjects: Vec<(Id, Subject)> = subjects.collect();
    subjects.sort_by_key(|(id, _)| *id);
    subjects.into_iter().map(|(_, subject)| subject)
}

/// Whether any of the advisory topics may belong to a family such as `Producer`, going by its third segment.
fn may_cover(members: &[Destination], family: &[u8]) -> bool {
    members
        .iter()
        .filter_map(|member| member.segments().nth(2))
        .any(|third| [family, b"*", b">"].contains(&third))
}
