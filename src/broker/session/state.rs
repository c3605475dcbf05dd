//! The stored sessions, the wills that wait for their time, and the timers of both.

use std::collections::{BTreeMap, BTreeSet};

use crate::broker::commit::StoreHandle;
use crate::broker::tasks::{Task, Tasks};
use crate::command::internal::{SessionEntry, Source};
use crate::command::{Message, Millis, Text};
use crate::store::{Id, Metadata};

#[derive(Default)]
pub struct Sessions {
    /// Sessions and wills are kept by client id.
    pub(super) stored: BTreeMap<Text, Stored>,
    pub(super) wills: BTreeMap<Text, (Millis, Box<Message>)>,
    /// The footprints of all wills, including those of clients that are connected.
    pub(super) will_bytes: usize,
    /// How many stored sessions each shared subscription has among its members.
    members: BTreeMap<Text, usize>,
    timers: BTreeSet<(Millis, Timer, Text)>,
    planned: Option<Millis>,
    /// The client id of each session's metadata, while the store is being recovered.
    pub(super) recovering: BTreeMap<Id, Text>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Will,
    End,
}

pub struct Stored {
    pub id: Id,
    pub user: Option<Text>,
    /// The expiry is in seconds.
    pub expiry: u32,
    /// When the last connection has ended, or 0 while there is one.
    pub offline: Millis,
    pub ends_at: Option<Millis>,
    /// An entry without an id is not in the store.
    pub(super) entries: BTreeMap<Key, (Option<Id>, SessionEntry)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Filter(Text),
    Inbound(u16),
    Outbound(u16),
}

impl Key {
    pub(super) fn of(entry: &SessionEntry) -> Self {
        match entry {
            SessionEntry::Subscription(subscription) => Self::Filter(subscription.filter.clone()),
            SessionEntry::Received(packet) => Self::Inbound(*packet),
            SessionEntry::Sent { packet, .. } | SessionEntry::Released(packet) => Self::Outbound(*packet),
        }
    }
}

impl Stored {
    pub(super) fn new(id: Id, user: Option<Text>, expiry: u32, offline: Millis) -> Self {
        Self { id, user, expiry, offline, ends_at: None, entries: BTreeMap::new() }
    }

    pub fn entries(&self) -> impl Iterator<Item = &SessionEntry> {
        self.entries.values().map(|(_, entry)| entry)
    }

    pub(super) fn save(&self, client_id: &Text, store: &mut StoreHandle) {
        let (client_id, user) = (client_id.clone(), self.user.clone());
        store.define(
            self.id,
            Metadata::Session { client_id, user, expiry: self.expiry, offline: self.offline },
        );
    }
}

fn share_of(entry: &SessionEntry) -> Option<&Text> {
    let SessionEntry::Subscription(subscription) = entry else { return None };
    if let Source::Shared(name) = &subscription.source { Some(name) } else { None }
}

impl Sessions {
    #[cfg(feature = "admin")]
    pub fn count(&self) -> usize {
        self.stored.len()
    }

    pub fn has_members(&self, share: &Text) -> bool {
        self.members.contains_key(share)
    }

    /// Adds or replaces an entry, if the client has a stored session. Without `fresh`, an id, it stays in memory.
    pub(super) fn put(
        &mut self,
        client_id: &Text,
        entry: SessionEntry,
        fresh: Option<Id>,
        store: &mut StoreHandle,
    ) {
        let (Some(session), key) = (self.stored.get_mut(client_id), Key::of(&entry)) else { return };
        let old = session.entries.get(&key);
        if old.is_some_and(|(_, old)| *old == entry) {
            return;
        }
        if let Some(share) = share_of(&entry).filter(|_| old.is_none()) {
            *self.members.entry(share.clone()).or_default() += 1;
        }
        let id = old.and_then(|(id, _)| *id).or(fresh);
        id.into_iter().for_each(|id| {
            store.define(id, Metadata::SessionEntry { session: session.id, entry: entry.clone() })
        });
        session.entries.insert(key, (id, entry));
    }

    pub(super) fn remove(
        &mut self,
        client_id: &Text,
        key: &Key,
        store: &mut StoreHandle,
    ) -> Option<SessionEntry> {
        let (id, entry) = self.stored.get_mut(client_id)?.entries.remove(key)?;
        id.into_iter().for_each(|id| store.forget(id));
        if let Some(share) = share_of(&entry)
            && self.members.get_mut(share).is_some_and(|count| std::mem::replace(count, *count - 1) == 1)
        {
            self.members.remove(share);
        }
        Some(entry)
    }

    /// A session comes before its entries, because its id is lower.
    pub fn restore(&mut self, id: Id, metadata: Metadata, store: &mut StoreHandle) {
        match metadata {
            Metadata::Session { client_id, user, expiry, offline } => {
                self.recovering.insert(id, client_id.clone());
                self.stored.insert(client_id, Stored::new(id, user, expiry, offline));
            }
            Metadata::SessionEntry { session, entry } => {
                // A repair may have lost the session.
                let Some(session) = self.recovering.get(&session).and_then(|it| self.stored.get_mut(it))
                else {
                    return store.forget(id);
                };
                share_of(&entry)
                    .into_iter()
                    .for_each(|share| *self.members.entry(share.clone()).or_default() += 1);
                session.entries.insert(Key::of(&entry), (Some(id), entry));
            }
            _ => {}
        }
    }

    pub(super) fn set_timer(&mut self, at: Millis, timer: Timer, client_id: &Text, tasks: &mut Tasks) {
        self.timers.insert((at, timer, client_id.clone()));
        tasks.plan_once(&mut self.planned, at, Task::Sessions);
    }

    pub(super) fn cancel_timer(&mut self, at: Millis, timer: Timer, client_id: &Text) {
        self.timers.remove(&(at, timer, client_id.clone()));
    }

    /// Takes up to `count` timers that are due, and plans the task for the rest.
    pub(super) fn take_due(&mut self, now: Millis, count: usize, tasks: &mut Tasks) -> Vec<(Timer, Text)> {
        let next = || {
            self.timers.first().filter(|(at, ..)| *at <= now).is_some().then(|| self.timers.pop_first())?
        };
        let due =
            std::iter::from_fn(next).take(count).map(|(_, timer, client_id)| (timer, client_id)).collect();
        self.planned = None;
        self.timers
            .first()
            .into_iter()
            .for_each(|(at, ..)| tasks.plan_once(&mut self.planned, now.max(*at), Task::Sessions));
        due
    }
}
