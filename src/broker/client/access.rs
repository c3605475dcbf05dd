//! Who a client is, and what it may do.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::broker::commands::Reply;
use crate::broker::tasks::Task;
use crate::broker::{Broker, Closing, PeerId};
use crate::command::{ConnectionInfo, Destination, Failure, FailureKind, Millis, Text};
use crate::config::{Access, Right, User};

/// Checking a hashed password takes some 30 ms, in which nobody else is served. They are kept this far apart.
const HASHING_INTERVAL: Millis = 250;
const WRONG_PASSWORDS_REMEMBERED: usize = 16;

pub enum Login {
    Accepted(Arc<User>),
    Refused,
    /// It takes a check of a hashed password, and those are rationed. Ask again later.
    Busy,
}

/// What costly checks have shown, as keyed digests. Once a user's password is known, none is needed again.
#[derive(Default)]
struct Verdicts {
    right: Option<u128>,
    wrong: VecDeque<u128>,
}

#[derive(Default)]
pub struct Logins {
    keys: [RandomState; 2],
    verdicts: HashMap<String, Verdicts>,
    waiting: VecDeque<(PeerId, ConnectionInfo)>,
    next_hashing: Millis,
    planned: Option<Millis>,
}

impl Broker {
    /// For the admin port, which has a user of its own beside those of the messaging ports.
    #[cfg(feature = "admin")]
    pub fn check_login(&mut self, name: &str, password: &[u8]) -> Login {
        self.check_password(self.settings.access.console_user(name).cloned(), password)
    }

    fn check_password(&mut self, user: Option<Arc<User>>, password: &[u8]) -> Login {
        let Some(user) = user else { return Login::Refused };
        let verdict = |is_right| if is_right { Login::Accepted(user.clone()) } else { Login::Refused };
        if !user.password.is_costly() {
            return verdict(user.password.verify(password));
        }
        let [high, low] =
            self.logins.keys.each_ref().map(|key| u128::from(key.hash_one((&user.name, password))));
        let digest = high << 64 | low;
        let known = self.logins.verdicts.entry(user.name.clone()).or_default();
        if known.right.is_none() && !known.wrong.contains(&digest) {
            // A clock that was set back must not lock everybody out.
            if (self.now + 1..=self.now + HASHING_INTERVAL).contains(&self.logins.next_hashing) {
                return Login::Busy;
            }
            self.logins.next_hashing = self.now + HASHING_INTERVAL;
            if user.password.verify(password) {
                known.right = Some(digest);
            } else {
                known.wrong.truncate(WRONG_PASSWORDS_REMEMBERED - 1);
                known.wrong.push_front(digest);
            }
        }
        verdict(known.right == Some(digest))
    }

    pub(in crate::broker) fn log_in(&mut self, peer: PeerId, info: ConnectionInfo) -> Result<Reply, Failure> {
        let access = &self.settings.access;
        let name = info.user_name.as_ref().map(Text::to_str).unwrap_or_default().into_owned();
        let user = if access.is_open() || self.clients[peer].peer_info.is_trusted {
            Ok(None)
        } else if let Some(anonymous) = access.anonymous().filter(|_| name.is_empty()) {
            Ok(Some(anonymous.clone()))
        } else {
            let password = info.password.as_ref().map(Text::to_str).unwrap_or_default();
            match self.check_password(access.user(&name).cloned(), password.as_bytes()) {
                Login::Accepted(user) => Ok(Some(user)),
                Login::Refused => {
                    let name = info.user_name.clone().unwrap_or_default();
                    Err(FailureKind::Security
                        .because(format_args!("User name [{name}] or password is invalid.")))
                }
                Login::Busy => {
                    self.clients[peer].is_waiting = true;
                    self.logins.waiting.push_back((peer, info));
                    self.tasks.plan_once(&mut self.logins.planned, self.logins.next_hashing, Task::Login);
                    return Ok(Reply::Later);
                }
            }
        };
        match user.and_then(|user| self.add_connection(peer, info, user)) {
            Ok(()) => Ok(Reply::Done),
            Err(failure) => Err(self.refuse(peer, failure)),
        }
    }

    /// Spends the next costly check, and lets in all whom the verdicts now cover.
    pub(in crate::broker) fn verify_next_login(&mut self) {
        self.logins.planned = None;
        let mut waiting = std::mem::take(&mut self.logins.waiting);
        waiting.retain(|(peer, _)| self.clients.get(*peer).is_some());
        let served = waiting.front().and_then(|(_, info)| info.user_name.clone());
        for (peer, info) in waiting {
            let header = info.header;
            match self.clients.get(peer).is_some().then(|| self.log_in(peer, info)) {
                None | Some(Ok(Reply::Later)) => {}
                Some(outcome) => self.finish_waiting(peer, header, outcome),
            }
        }
        // A storm against one user must not keep the others waiting.
        self.logins.waiting.make_contiguous().sort_by_key(|(_, info)| info.user_name == served);
    }

    /// New rights hold at once, also for consumers that are open. Clients whose user is gone are closed.
    pub fn set_access(&mut self, access: Access) {
        let old = std::mem::replace(&mut self.settings.access, access);
        let access = &self.settings.access;
        let password = |access: &Access, name: &str| access.user(name).map(|user| user.password.clone());
        self.logins.verdicts.retain(|name, _| password(&old, name) == password(access, name));

        let mut dismissed = Vec::new();
        for client in
            self.clients.peers.iter_mut().flatten().filter(|it| it.info.is_some() && !it.peer_info.is_trusted)
        {
            let was_anonymous = |user: &Arc<User>| old.anonymous().is_some_and(|it| Arc::ptr_eq(it, user));
            client.last_writable = None;
            client.user = match client.user.take().filter(|user| !was_anonymous(user)) {
                _ if access.is_open() => continue,
                Some(user) => access.user(&user.name).cloned(),
                None => access.anonymous().cloned(),
            };
            let may_read = |user: &User, destination: &Destination| {
                destination.members().iter().all(|member| allows(access, user, Right::Read, member))
            };
            let mut reads = client.consumers.values().map(|key| &self.consumers[*key].destination);
            if !client.user.as_ref().is_some_and(|user| reads.all(|destination| may_read(user, destination)))
            {
                dismissed.push(client.peer);
            }
        }
        for peer in dismissed {
            self.close_peer(
                peer,
                Closing::Dismissed("its user, or a right that it was using, is gone".into()),
            );
        }
    }

    /// `destination` is no composite.
    pub(in crate::broker) fn may(&self, peer: PeerId, right: Right, destination: &Destination) -> bool {
        self.clients[peer]
            .user
            .as_ref()
            .is_none_or(|user| allows(&self.settings.access, user, right, destination))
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
        let name = self.clients[peer].user.as_ref().map_or("", |user| &user.name);
        let verb = match right {
            Right::Read => "read from",
            Right::Write => "write to",
            Right::Admin => "create or remove",
        };
        Err(FailureKind::Security
            .because(format_args!("User {name} is not authorized to {verb}: {destination}")))
    }
}

/// Temporary destinations are guarded by their owners, and the stock client cannot work without their advisories.
pub fn allows(access: &Access, user: &User, right: Right, destination: &Destination) -> bool {
    let about_temporaries = [&b"ActiveMQ.Advisory.TempQueue"[..], b"ActiveMQ.Advisory.TempTopic"];
    destination.is_temporary()
        || (right == Right::Read
            && destination.is_topic()
            && about_temporaries.contains(&destination.name().as_bytes()))
        || access.allows(user, right, destination)
}
