//! Shows operators the stored sessions.

use std::ops::Bound;

use crate::broker::Broker;
use crate::broker::manage::{Listed, SessionView, Walk};
use crate::command::internal::{SessionEntry, Source};

impl Listed for SessionView {
    fn next(broker: &Broker, walk: &mut Walk) -> Option<Self> {
        let start = walk.session.take().map_or(Bound::Unbounded, Bound::Excluded);
        let (client_id, session) = broker.sessions.stored.range((start, Bound::Unbounded)).next()?;
        (walk.session, walk.serial) = (Some(client_id.clone()), session.id);
        let sources = session.entries().filter_map(|entry| match entry {
            SessionEntry::Subscription(subscription) => Some(&subscription.source),
            _ => None,
        });
        let (subscriptions, depth) = sources.fold((0, 0), |(count, depth), source| {
            let own =
                broker.backlog_of_source(client_id, source).filter(|_| !matches!(source, Source::Shared(_)));
            (count + 1, depth + own.map_or(0, |key| broker.backlogs[key].depth()))
        });
        Some(Self {
            client_id: client_id.clone(),
            user: session.user.clone(),
            offline_since: Some(session.offline).filter(|time| *time > 0),
            expires: session.ends_at,
            subscriptions,
            depth,
        })
    }
}
