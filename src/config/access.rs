//! Who may log in, and what they may do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Password, Subject};
use crate::command::Destination;

/// The group that everyone is in.
pub const EVERYONE: &str = "*";
/// The name and the group of a client that does not log in.
pub const ANONYMOUS: &str = "anonymous";
/// The group that may change things through the admin port.
#[cfg(feature = "admin")]
pub const ADMINS: &str = "admins";

/// The group that may act as a bridge, and so send messages under the ids and the users of others.
#[cfg(feature = "network")]
pub const BRIDGES: &str = "bridges";

/// What a permission grants on a destination, as in ActiveMQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Right {
    /// The right to consume and browse.
    Read,
    /// The right to send.
    Write,
    /// The right to create and remove the destination. A destination is created by its first use.
    Admin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
    pub password: Password,
}

impl User {
    pub fn is_in(&self, group: &str) -> bool {
        group == EVERYONE || self.groups.iter().any(|ours| ours == group)
    }

    #[cfg(feature = "admin")]
    pub fn is_admin(&self) -> bool {
        self.is_in(ADMINS)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Grant {
    pub pattern: Destination,
    pub right: Right,
    pub groups: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Access {
    pub allow_anonymous: bool,
    users: BTreeMap<String, Arc<User>>,
    /// Whether the host's authenticator knows further users.
    pub has_authenticator: bool,
    /// The names of the users that a client certificate identifies.
    pub(super) subjects: BTreeMap<Subject, String>,
    /// An admin user for the admin port only, as in ActiveMQ's container image.
    pub(super) web_user: Option<Arc<User>>,
    /// The logins that may read the metrics, and do nothing else.
    pub(super) scrapers: BTreeMap<String, Arc<User>>,
    anonymous: Arc<User>,
    pub(super) grants: Vec<Grant>,
}

impl Default for Access {
    fn default() -> Self {
        let anonymous =
            User { name: ANONYMOUS.into(), groups: vec![ANONYMOUS.into()], password: Password::clear("") };
        Self {
            allow_anonymous: false,
            users: BTreeMap::new(),
            has_authenticator: false,
            subjects: BTreeMap::new(),
            web_user: None,
            scrapers: BTreeMap::new(),
            anonymous: Arc::new(anonymous),
            grants: Vec::new(),
        }
    }
}

impl Access {
    /// Returns true if there are neither users nor permissions, so that any client may do anything under any
    /// name.
    pub fn is_open(&self) -> bool {
        self.is_empty() && !self.has_authenticator
    }

    /// Whether the settings themselves name neither users nor permissions.
    pub fn is_empty(&self) -> bool {
        self.users.is_empty() && self.grants.is_empty()
    }

    pub fn has_users(&self) -> bool {
        !self.users.is_empty() || self.has_authenticator
    }

    pub fn user(&self, name: &str) -> Option<&Arc<User>> {
        self.users.get(name)
    }

    pub fn user_with_subject(&self, subject: &Subject) -> Option<&Arc<User>> {
        self.user(self.subjects.get(subject)?)
    }

    pub fn users(&self) -> impl Iterator<Item = &Arc<User>> {
        self.users.values()
    }

    /// Returns the user for a client that gives no name, or `None` if such a client may not connect.
    pub fn anonymous(&self) -> Option<&Arc<User>> {
        (self.allow_anonymous || !self.has_users()).then_some(&self.anonymous)
    }

    /// Whether a login may be refused or left unanswered, so that it needs a time limit.
    pub fn checks_logins(&self) -> bool {
        self.anonymous().is_none() || self.has_authenticator
    }

    pub fn console_needs_login(&self) -> bool {
        self.web_user.is_some() || !self.users.is_empty() || !self.scrapers.is_empty()
    }

    pub fn console_user(&self, name: &str) -> Option<&Arc<User>> {
        self.web_user
            .as_ref()
            .filter(|user| user.name == name)
            .or(self.user(name))
            .or(self.scrapers.get(name))
    }

    #[cfg(feature = "admin")]
    pub fn is_scraper(&self, name: &str) -> bool {
        self.console_user(name)
            .zip(self.scrapers.get(name))
            .is_some_and(|(user, scraper)| Arc::ptr_eq(user, scraper))
    }

    /// Whether rights must be granted. Otherwise every user has them all.
    #[cfg(feature = "admin")]
    pub fn has_permissions(&self) -> bool {
        !self.grants.is_empty()
    }

    /// Checks a right. A wildcard needs one grant that covers all that it can match, and a composite needs
    /// one for each member.
    pub fn allows(&self, user: &User, right: Right, destination: &Destination) -> bool {
        let is_granted = |destination: &Destination| {
            self.grants.iter().any(|grant| {
                grant.right == right
                    && grant.pattern.matches(destination)
                    && grant.groups.iter().any(|group| user.is_in(group))
            })
        };
        match destination.is_composite() {
            _ if self.grants.is_empty() => true,
            true => destination.members().iter().all(is_granted),
            false => is_granted(destination),
        }
    }

    /// Warns of each group that has rights but no members, which usually means that its name is misspelt.
    pub(super) fn warnings(&self) -> Vec<String> {
        let known: BTreeSet<_> = self.users().chain(self.anonymous()).flat_map(|user| &user.groups).collect();
        let granted: BTreeSet<_> = self.grants.iter().flat_map(|grant| &grant.groups).collect();
        let empty = granted.difference(&known).filter(|group| **group != EVERYONE && !self.has_authenticator);
        empty
            .map(|group| format!("the group `{}` has permissions but no users", group.escape_debug()))
            .collect()
    }

    /// Adds a user, replacing any user of the same name.
    pub(super) fn add_user(&mut self, user: User) {
        self.users.insert(user.name.clone(), Arc::new(user));
    }
}
