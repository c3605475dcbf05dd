//! Opens, resumes and ends sessions.

use super::state::{Key, Stored, Timer};
use crate::broker::Broker;
use crate::broker::backlog::Role;
use crate::broker::checks::{check_limit, check_name};
use crate::broker::peer::{Closing, PeerId};
use crate::broker::table::BacklogKey;
use crate::broker::tasks::millis;
use crate::command::internal::{SessionEntry, SessionOperation, Source, Subscription};
use crate::command::{ConnectionInfo, Failure, FailureKind, Text};
use crate::config::Right;

const TIMERS_PER_TASK: usize = 32;

impl Broker {
    /// Checks what an MQTT client asks for, and only then closes the connection that has its client id.
    pub(in crate::broker) fn admit_session(
        &mut self,
        peer: PeerId,
        info: &ConnectionInfo,
    ) -> Result<(), Failure> {
        let Some(connect) = self.clients[peer].connect.clone() else { return Ok(()) };
        let client_id = info.client_id.clone().unwrap_or_default();
        check_name(&client_id, "client id", FailureKind::InvalidClientId)?;
        connect.will.iter().try_for_each(|will| self.check_will(peer, will))?;
        self.check_heir(peer, &client_id)?;
        if connect.expiry > 0 && !self.sessions.stored.contains_key(&client_id) {
            check_limit(self.sessions.stored.len(), self.settings.limits.stored_sessions, "stored_sessions")?;
            self.room_for_metadata(client_id.len())?;
        }
        if let Some(holder) = self.clients.with_client_id(&client_id).filter(|it| self.clients[*it].is_device)
        {
            self.output.send(holder, SessionOperation::TakenOver);
            self.close_peer(holder, Closing::Finished);
            log::debug!(
                "{:?} has connected anew, from {}",
                client_id.to_str(),
                self.clients[peer].peer_info().address
            );
        }
        Ok(())
    }

    /// A user may resume or discard another's session only with the right to read all that it subscribes to.
    fn check_heir(&self, peer: PeerId, client_id: &Text) -> Result<(), Failure> {
        let Some(session) = self.sessions.stored.get(client_id) else {
            return self
                .durables_of_device(client_id)
                .iter()
                .try_for_each(|(key, _)| self.check_subscription_right(peer, *key));
        };
        let is_own = session.user == self.user_name(peer);
        session.entries().filter(|_| !is_own).try_for_each(|entry| match entry {
            SessionEntry::Subscription(subscription) => {
                self.check_right(peer, Right::Read, &subscription.topic)
            }
            _ => Ok(()),
        })
    }

    pub(super) fn user_name(&self, peer: PeerId) -> Option<Text> {
        self.clients[peer].user().map(|user| user.name.as_str().into())
    }

    /// Returns a client's durable subscriptions that have MQTT's names. `wireloop move` brings them without a session.
    fn durables_of_device(&self, client_id: &Text) -> Vec<(BacklogKey, Subscription)> {
        let describe = |key: BacklogKey| {
            let Role::Durable(durable) = self.backlogs[key].role() else { return None };
            let (filter, options) = (Subscription::PREFIXES.iter().zip(1..)).find_map(|(prefix, qos)| {
                Some((durable.name.as_bytes().strip_prefix(prefix.as_bytes())?, qos))
            })?;
            let (topic, source) = (durable.destination.clone(), Source::Durable(durable.name.clone()));
            Some((
                key,
                Subscription { filter: Text::from_wire(filter), options, identifier: 0, topic, source },
            ))
        };
        self.durables.of_client(client_id).filter_map(describe).collect()
    }

    /// Follows an MQTT client's login.
    pub(in crate::broker) fn open_session(&mut self, peer: PeerId) {
        let client = &self.clients[peer];
        let (Some(connect), Some(client_id)) = (&client.connect, client.client_id().cloned()) else { return };
        let (is_clean, expiry, user) = (connect.is_clean, connect.expiry, self.user_name(peer));
        self.sessions.will_bytes += connect.will.as_ref().map_or(0, |will| will.footprint());
        let ends_at = self.sessions.stored.get(&client_id).and_then(|session| session.ends_at);
        if is_clean || ends_at.is_some_and(|at| at <= self.now) {
            self.end_session(&client_id);
        }
        self.withdraw_will(&client_id);
        let is_stored = self.sessions.stored.contains_key(&client_id);
        let moved = if is_stored { Vec::new() } else { self.durables_of_device(&client_id) };
        let is_present = is_stored || !moved.is_empty();
        if !is_present && expiry == 0 {
            return;
        }
        let fresh = self.next_id();
        let session =
            self.sessions.stored.entry(client_id.clone()).or_insert_with(|| Stored::new(fresh, None, 0, 0));
        (session.user, session.expiry, session.offline) = (user, expiry, 0);
        // The answer to the login waits for this, and so for all that an earlier connection has changed.
        session.save(&client_id, &mut self.store);
        session
            .ends_at
            .take()
            .into_iter()
            .for_each(|at| self.sessions.cancel_timer(at, Timer::End, &client_id));
        self.note_change(peer);
        moved.into_iter().for_each(|(_, it)| self.put_entry(&client_id, SessionEntry::Subscription(it)));
        if is_present {
            self.release_lost_packets(&client_id);
            self.output.send(
                peer,
                SessionOperation::Resumed(self.sessions.stored[&client_id].entries().cloned().collect()),
            );
        }
    }

    /// Follows the end of an MQTT client's connection.
    pub(in crate::broker) fn leave_session(&mut self, peer: PeerId, client_id: Option<Text>) {
        let Some((connect, client_id)) =
            client_id.and_then(|id| Some((self.clients[peer].connect.take()?, id)))
        else {
            return;
        };
        if let Some(mut will) = connect.will {
            self.sessions.will_bytes -= will.footprint();
            will.user_id = self.user_name(peer).filter(|_| !self.settings.access.is_open());
            self.plan_will(
                &client_id,
                will,
                self.now + 1000 * i64::from(connect.will_delay.min(connect.expiry)),
            );
        }
        if let Some(session) = self.sessions.stored.get_mut(&client_id) {
            (session.expiry, session.offline) = (connect.expiry, self.now);
            session.save(&client_id, &mut self.store);
            self.plan_end(&client_id);
        }
    }

    fn plan_end(&mut self, client_id: &Text) {
        let Some(session) = self.sessions.stored.get_mut(client_id) else { return };
        let own = (session.expiry < u32::MAX).then_some(1000 * i64::from(session.expiry));
        let timeout =
            own.into_iter().chain(self.settings.options.offline_durable_subscriber_timeout.map(millis)).min();
        session.ends_at = timeout.map(|timeout| session.offline.saturating_add(timeout));
        session
            .ends_at
            .into_iter()
            .for_each(|at| self.sessions.set_timer(at, Timer::End, client_id, &mut self.tasks));
    }

    /// Discards the session of a client that has no consumers, and publishes a will that has waited for that.
    fn end_session(&mut self, client_id: &Text) {
        let keys: Vec<Key> =
            self.sessions.stored.get(client_id).iter().flat_map(|it| it.entries.keys().cloned()).collect();
        keys.iter().for_each(|key| self.remove_entry(client_id, key));
        if let Some(session) = self.sessions.stored.remove(client_id) {
            self.store.forget(session.id);
            session.ends_at.into_iter().for_each(|at| self.sessions.cancel_timer(at, Timer::End, client_id));
        }
        let others = self.durables_of_device(client_id);
        others.into_iter().for_each(|(_, subscription)| self.discard_source(client_id, &subscription.source));
        self.publish_will(client_id);
    }

    #[cfg(feature = "admin")]
    pub fn end_session_as_operator(&mut self, client_id: &Text) -> Result<(), Failure> {
        match self.sessions.stored.get(client_id).map(|session| session.offline) {
            None => {
                return Err(
                    FailureKind::IllegalState.because(format_args!("{client_id} has no stored session"))
                );
            }
            Some(0) => {
                return Err(FailureKind::General
                    .because(format_args!("{client_id} is connected: close its connection first")));
            }
            Some(_) => self.end_session(client_id),
        }
        Ok(())
    }

    pub(in crate::broker) fn tend_sessions(&mut self) {
        for (timer, client_id) in self.sessions.take_due(self.now, TIMERS_PER_TASK, &mut self.tasks) {
            match timer {
                Timer::Will => self.publish_will(&client_id),
                Timer::End => self.end_session(&client_id),
            }
        }
    }

    /// Follows a recovery. The sessions that were connected go offline now.
    pub(in crate::broker) fn resume_sessions(&mut self) {
        for client_id in std::mem::take(&mut self.sessions.recovering).into_values() {
            let Some(session) = self.sessions.stored.get_mut(&client_id) else { continue };
            session.offline = if session.offline == 0 { self.now } else { session.offline };
            for entry in session.entries().cloned().collect::<Vec<_>>() {
                if let SessionEntry::Subscription(subscription) = entry
                    && let Some(key) = self.backlog_of_source(&client_id, &subscription.source)
                {
                    self.apply_options(key, &subscription, None);
                    self.durables.note_online(key, &mut self.tasks);
                    self.note_offline(key);
                }
            }
            self.plan_end(&client_id);
        }
    }
}
