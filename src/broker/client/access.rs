//! Logs clients in, and decides what each may do.

use std::sync::Arc;

use super::logins::Login;
use super::request::{Reply, Wait};
use super::state::Client;
use crate::broker::Broker;
use crate::broker::peer::{Closing, PeerId};
use crate::command::{ConnectionInfo, Destination, Failure, FailureKind, Text};
use crate::config::{Access, Password, Right, User};

impl Broker {
    /// Checks a login to the admin port, which has a user of its own besides those of the messaging ports.
    #[cfg(feature = "admin")]
    pub fn check_login(&mut self, name: &str, password: &[u8]) -> Login {
        self.logins.check(self.settings.access.console_user(name), password, self.now)
    }

    /// Logs a refused login to the admin port, under the same rate limit as those of the messaging ports.
    #[cfg(feature = "admin")]
    pub fn log_denial(&mut self, line: std::fmt::Arguments) {
        self.denials.log_line(line, self.now);
    }

    pub(in crate::broker) fn log_in(
        &mut self,
        peer: PeerId,
        mut info: ConnectionInfo,
    ) -> Result<Reply, Failure> {
        let access = &self.settings.access;
        let name = info.user_name.as_ref().map(Text::to_str).unwrap_or_default().into_owned();
        let subject = self.clients[peer].peer_info().subject.as_ref();
        let user = if access.is_open() || self.clients[peer].peer_info().is_trusted {
            Ok(None)
        } else if let Some(user) = subject.and_then(|subject| access.user_with_subject(subject)) {
            // Advisories and operators must not see a name that the client has merely claimed.
            info.user_name = Some(user.name.as_str().into());
            Ok(Some(user.clone()))
        } else if let Some(anonymous) = access.anonymous().filter(|_| name.is_empty()) {
            Ok(Some(anonymous.clone()))
        } else if access.has_authenticator && access.user(&name).is_none() {
            self.logins.unasked.push(peer);
            let wait = Wait::Login(info.header);
            self.clients[peer].unverified = Some(Box::new(info));
            return Ok(self.clients[peer].wait_for(wait));
        } else {
            let password = info.password.as_ref().map(Text::to_str).unwrap_or_default();
            match self.logins.check(access.user(&name), password.as_bytes(), self.now) {
                Login::Accepted(user) => Ok(Some(user)),
                Login::Refused => Err(wrong_login(&info)),
                Login::Busy => {
                    let wait = Wait::Login(info.header);
                    self.logins.postpone(peer, info, &mut self.tasks);
                    return Ok(self.clients[peer].wait_for(wait));
                }
            }
        };
        self.end_login(peer, info, user)
    }

    fn end_login(
        &mut self,
        peer: PeerId,
        info: ConnectionInfo,
        user: Result<Option<Arc<User>>, Failure>,
    ) -> Result<Reply, Failure> {
        #[cfg(feature = "network")]
        let user = user.and_then(|user| self.admit_bridge(peer, &info, user.as_deref()).map(|()| user));
        #[cfg(feature = "mqtt")]
        let user = user.and_then(|user| {
            self.clients[peer].user.clone_from(&user);
            self.admit_session(peer, &info).map(|()| user)
        });
        user.and_then(|user| self.add_connection(peer, info, user))
            .map_err(|failure| self.refuse(peer, failure))?;
        #[cfg(feature = "network")]
        self.start_bridge(peer);
        #[cfg(feature = "mqtt")]
        self.open_session(peer);
        Ok(Reply::Done)
    }

    /// Returns the new logins for the host's authenticator, each with its client's address.
    pub fn take_logins(&mut self) -> Vec<(PeerId, ConnectionInfo, Text)> {
        let clients = self.logins.unasked.drain(..).filter_map(|peer| self.clients.get(peer));
        let login = |it: &Client| Some((it.peer(), *it.unverified.clone()?, it.peer_info().address.clone()));
        clients.filter_map(login).collect()
    }

    /// Takes the authenticator's verdict: the user's groups, or `None`. The client may have gone meanwhile.
    pub fn decide_login(&mut self, peer: PeerId, groups: Option<Vec<String>>) {
        let Some(info) = self.clients.get_mut(peer).and_then(|client| client.unverified.take()) else {
            return;
        };
        let name = info.user_name.as_ref().map(Text::to_str).unwrap_or_default().into_owned();
        let user = groups.map(|groups| Some(Arc::new(User { name, groups, password: Password::absent() })));
        let user = user.ok_or_else(|| wrong_login(&info));
        let outcome = self.end_login(peer, *info, user);
        self.resume(peer, outcome);
    }

    /// Checks one hashed password, and answers every waiting login that the known results decide.
    pub(in crate::broker) fn verify_next_login(&mut self) {
        self.logins.planned = None;
        let mut waiting = std::mem::take(&mut self.logins.waiting);
        waiting.retain(|(peer, _)| self.clients.get(*peer).is_some());
        let served = waiting.front().and_then(|(_, info)| info.user_name.clone());
        for (peer, info) in waiting {
            match self.clients.get(peer).is_some().then(|| self.log_in(peer, info)) {
                None | Some(Ok(Reply::Later)) => {}
                Some(outcome) => self.resume(peer, outcome),
            }
        }
        // The user who was just served goes last, so that a flood of guesses at one user holds up no other.
        self.logins.waiting.make_contiguous().sort_by_key(|(_, info)| info.user_name == served);
    }

    /// Replaces the users and their rights, with immediate effect. A client is closed if its user is gone, or if it
    /// may no longer read what one of its consumers reads.
    pub fn set_access(&mut self, access: Access) {
        let old = std::mem::replace(&mut self.settings.access, access);
        let access = &self.settings.access;
        let password = |access: &Access, name: &str| {
            [access.user(name), access.console_user(name)].map(|user| user.map(|it| it.password.clone()))
        };
        self.logins.forget_changed(|name| password(&old, name) != password(access, name));

        #[cfg(feature = "admin")]
        self.tracer.check_logins(access);

        let mut dismissed = Vec::new();
        for client in self.clients.iter_mut().filter(|it| it.is_logged_in() && !it.peer_info().is_trusted) {
            let was_anonymous = |user: &Arc<User>| old.anonymous().is_some_and(|it| Arc::ptr_eq(it, user));
            client.last_writable = None;
            let groups = client.user().map(|user| user.groups.clone());
            client.user = match client.user.take().filter(|user| !was_anonymous(user)) {
                _ if access.is_open() => continue,
                // The authenticator's users are in no settings, even if one there has since got the same name.
                Some(user) if !old.user(&user.name).is_some_and(|it| Arc::ptr_eq(it, &user)) => Some(user),
                Some(user) => access.user(&user.name).cloned(),
                None => access.anonymous().cloned(),
            };
            let may_read = |user: &User, destination: &Destination| {
                // The receive filter has judged the waiting messages by the old groups.
                (self.settings.hooks.receive_filter.is_none() || groups.as_ref() == Some(&user.groups))
                    && destination.members().iter().all(|member| allows(access, user, Right::Read, member))
            };
            let mut reads = client.consumers().map(|key| self.consumers[key].destination());
            if !client.user().is_some_and(|user| reads.all(|destination| may_read(user, destination))) {
                dismissed.push(client.peer());
            }
        }
        #[cfg(feature = "network")]
        dismissed.extend(self.unauthorized_bridges());
        // A parked send may have lost its right.
        self.wake_all_waiters();
        for peer in dismissed {
            self.close_peer(
                peer,
                Closing::Dismissed("its user, or a right that it was using, is gone".into()),
            );
        }
    }

    /// Returns the user that hooks see, which is none for the host. An open broker has verified no name.
    pub(in crate::broker) fn user_for_hooks<'a>(&'a self, client: &'a Client) -> Option<&'a Arc<User>> {
        client.shared_user().or(self.settings.access.anonymous()).filter(|_| !client.peer_info().is_trusted)
    }

    /// Whether the client has a right to `destination`, which must not be a composite.
    pub(in crate::broker) fn may(&self, peer: PeerId, right: Right, destination: &Destination) -> bool {
        self.clients[peer].user().is_none_or(|user| allows(&self.settings.access, user, right, destination))
    }

    pub(in crate::broker) fn check_right(
        &self,
        peer: PeerId,
        right: Right,
        destination: &Destination,
    ) -> Result<(), Failure> {
        if self.may(peer, right, destination) {
            return Ok(());
        }
        let name = self.clients[peer].user().map_or("", |user| &user.name);
        let verb = match right {
            Right::Read => "read from",
            Right::Write => "write to",
            Right::Admin => "create or remove",
        };
        Err(FailureKind::Security
            .because(format_args!("User {name} is not authorized to {verb}: {destination}")))
    }
}

/// Temporary destinations need no right, because ownership guards them. Their advisories need none either, because
/// the stock client cannot work without them.
fn allows(access: &Access, user: &User, right: Right, destination: &Destination) -> bool {
    let about_temporaries = [&b"ActiveMQ.Advisory.TempQueue"[..], b"ActiveMQ.Advisory.TempTopic"];
    destination.is_temporary()
        || (right == Right::Read
            && destination.is_topic()
            && about_temporaries.contains(&destination.name().as_bytes()))
        || access.allows(user, right, destination)
}

fn wrong_login(info: &ConnectionInfo) -> Failure {
    let name = info.user_name.clone().unwrap_or_default();
    FailureKind::Security.because(format_args!("User name [{name}] or password is invalid."))
}
