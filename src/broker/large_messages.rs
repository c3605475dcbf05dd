//! Finds the copy of a large message that is in memory already, so that the backlogs of a log never load a second.
//!
//! The copy lives as long as a backlog holds the message, or a connection's output refers to its payload.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;

use crate::command::Message;
use crate::store::{Id, Seq};

/// A smaller payload costs less to read again than to keep track of.
pub const LARGE_LEN_MIN: usize = 32 << 10;

/// `Held` is the form in which backlogs hold a message.
pub struct LargeMessages<Held> {
    copies: BTreeMap<(Id, Seq), Known<Held>>,
    /// At this many entries, those whose copy is gone are dropped.
    prune_at: usize,
}

struct Known<Held> {
    original: Weak<Message>,
    held: Weak<Held>,
}

/// The body or the properties of a message, which keep the whole of it alive.
struct Part {
    bytes: Bytes,
    _original: Arc<Message>,
}

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl<Held> Default for LargeMessages<Held> {
    fn default() -> Self {
        Self { copies: BTreeMap::new(), prune_at: 0 }
    }
}

impl<Held> LargeMessages<Held> {
    /// Returns the first message of a log, from `seq` on, that has a copy.
    pub fn first_from(&self, log: Id, seq: Seq) -> Option<Seq> {
        let mut known = self.copies.range((log, seq)..=(log, Seq::MAX));
        known.find(|(_, known)| known.original.strong_count() > 0).map(|((_, seq), _)| *seq)
    }

    /// Returns the copy of a message. If only output refers to it, `hold` makes it fit for backlogs again.
    pub fn find(&mut self, log: Id, seq: Seq, hold: impl FnOnce(Message) -> Held) -> Option<Arc<Held>> {
        let known = self.copies.get_mut(&(log, seq))?;
        known.held.upgrade().or_else(|| Some(known.hold(&known.original.upgrade()?, hold)))
    }

    /// Makes `message` the copy that [`Self::find`] returns. The payload is shared, not copied.
    pub fn insert(
        &mut self,
        log: Id,
        seq: Seq,
        message: &Message,
        hold: impl FnOnce(Message) -> Held,
    ) -> Arc<Held> {
        if self.copies.len() >= self.prune_at {
            self.copies.retain(|_, known| known.original.strong_count() > 0);
            self.prune_at = 2 * self.copies.len() + 16;
        }
        let original = Arc::new(message.clone());
        let mut known = Known { original: Arc::downgrade(&original), held: Weak::new() };
        let held = known.hold(&original, hold);
        self.copies.insert((log, seq), known);
        held
    }
}

impl<Held> Known<Held> {
    fn hold(&mut self, original: &Arc<Message>, hold: impl FnOnce(Message) -> Held) -> Arc<Held> {
        let mut message = Message::clone(original);
        for part in [&mut message.content, &mut message.marshalled_properties].into_iter().flatten() {
            *part = Bytes::from_owner(Part { bytes: std::mem::take(part), _original: original.clone() });
        }
        let held = Arc::new(hold(message));
        self.held = Arc::downgrade(&held);
        held
    }
}
