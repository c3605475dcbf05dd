//! The position of a pass over a queue's messages, which takes several turns.

use crate::broker::table::BacklogKey;
use crate::command::Destination;
use crate::selector::Selector;
use crate::store::Seq;

/// Which messages of a queue a pass is about.
#[cfg_attr(not(feature = "admin"), expect(dead_code, reason = "a host purges all"))]
#[derive(Clone)]
pub enum Choice {
    All,
    Matching(Selector),
    Listed(Vec<Seq>),
}

/// A pass covers only the messages that the queue had when the pass began, so that it ends however busy the queue is.
pub struct Pass {
    pub(super) queue: Destination,
    pub(super) backlog: BacklogKey,
    pub(super) choice: Choice,
    pub(super) from: Seq,
    pub(super) end: Seq,
}
