//! What the admin port knows apart from the broker.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::group::Group;
use super::guard::Guard;
use super::turns::Turns;

pub struct Context {
    pub(super) guard: Guard,
    /// A broker with a database keeps this current.
    pub group: Option<Group>,
    pub turns: Turns,
    /// The reloads that have been asked for. There is no list unless the program can read its settings again.
    pub reloads: Option<Vec<ReloadAnswer>>,
}

/// The place for the outcome of a reload. A failure is a sentence.
pub type ReloadAnswer = Arc<OnceLock<Result<Reloaded, String>>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Reloaded {
    /// What has changed and holds now, apart from users, permissions and certificates.
    pub applied: Vec<String>,
    pub need_restart: Vec<String>,
    pub warnings: Vec<String>,
}
