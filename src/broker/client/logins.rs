//! Checks passwords, and rations the checks of hashed ones.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::broker::peer::PeerId;
use crate::broker::tasks::{Task, Tasks};
use crate::command::{ConnectionInfo, Millis};
use crate::config::User;

/// Checking a hashed password takes some 30 ms, in which nobody else is served. Checks are kept this far apart.
const HASHING_INTERVAL: Millis = 250;
const WRONG_PASSWORDS_REMEMBERED: usize = 16;

pub enum Login {
    Accepted(Arc<User>),
    Refused,
    /// The password is hashed, and it is too soon for another such check. The caller asks again later.
    Busy,
}

/// The results of one user's earlier checks, as keyed digests. Once the right password is known, no check is needed.
#[derive(Default)]
struct Verdicts {
    right: Option<u128>,
    wrong: VecDeque<u128>,
}

#[derive(Default)]
pub struct Logins {
    keys: [RandomState; 2],
    verdicts: HashMap<String, Verdicts>,
    next_hashing: Millis,
    /// The logins that were told [`Login::Busy`].
    pub(super) waiting: VecDeque<(PeerId, ConnectionInfo)>,
    /// The clients about whom the host's authenticator has yet to be asked.
    pub(super) unasked: Vec<PeerId>,
    pub(super) planned: Option<Millis>,
}

impl Logins {
    pub fn check(&mut self, user: Option<&Arc<User>>, password: &[u8], now: Millis) -> Login {
        let Some(user) = user else { return Login::Refused };
        let verdict = |is_right| if is_right { Login::Accepted(user.clone()) } else { Login::Refused };
        if !user.password.is_costly() {
            return verdict(user.password.verify(password));
        }
        let [high, low] = self.keys.each_ref().map(|key| u128::from(key.hash_one((&user.name, password))));
        let digest = high << 64 | low;
        let known = self.verdicts.entry(user.name.clone()).or_default();
        if known.right.is_none() && !known.wrong.contains(&digest) {
            // The range has an upper end so that a clock that was set back does not lock everybody out.
            if (now + 1..=now + HASHING_INTERVAL).contains(&self.next_hashing) {
                return Login::Busy;
            }
            self.next_hashing = now + HASHING_INTERVAL;
            if user.password.verify(password) {
                known.right = Some(digest);
            } else {
                known.wrong.truncate(WRONG_PASSWORDS_REMEMBERED - 1);
                known.wrong.push_front(digest);
            }
        }
        verdict(known.right == Some(digest))
    }

    /// Queues a login for the next time that a hashed password may be checked.
    pub(super) fn postpone(&mut self, peer: PeerId, info: ConnectionInfo, tasks: &mut Tasks) {
        self.waiting.push_back((peer, info));
        tasks.plan_once(&mut self.planned, self.next_hashing, Task::Login);
    }

    /// Forgets the earlier checks of each user whose password has changed.
    pub(super) fn forget_changed(&mut self, has_changed: impl Fn(&str) -> bool) {
        self.verdicts.retain(|name, _| !has_changed(name));
    }
}
