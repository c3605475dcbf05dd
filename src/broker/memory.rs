//! The one memory limit, counted in the bytes that messages and tables really hold.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::large_messages::LargeMessages;
use crate::command::Message;
use crate::config::{Settings, Storage};
use crate::store::{Id, Seq};

pub const BYTES_PER_HOLDER: usize = size_of::<(u64, MessageRef)>();

/// Returns the part of the limit that the broker itself may hold. Without a disk, the store has the backlogs in memory,
/// and the broker keeps to an eighth.
pub fn own_memory(settings: &Settings) -> u64 {
    settings.limits.memory / if settings.storage == Storage::Memory { 8 } else { 1 }
}

pub struct Memory {
    /// The count is atomic only so that a broker may move between threads. It has one writer, so plain loads and
    /// stores are enough. It is leaked, because a reference count would cost more than all other accounting.
    used: &'static AtomicUsize,
    /// The part of `used` that the indexes of selectors take.
    in_indexes: &'static AtomicUsize,
    limit: usize,
    large: RefCell<LargeMessages<ChargedMessage>>,
}

impl Memory {
    pub fn new(limit: u64) -> Self {
        Self {
            used: Box::leak(Box::default()),
            in_indexes: Box::leak(Box::default()),
            limit: limit.try_into().unwrap_or(usize::MAX),
            large: RefCell::default(),
        }
    }

    pub fn set_limit(&mut self, limit: u64) {
        self.limit = limit.try_into().unwrap_or(usize::MAX);
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    #[inline]
    pub fn free(&self) -> usize {
        self.limit.saturating_sub(self.used())
    }

    /// Whether a holder may grow to `bytes`. No holder may have more than is left for the others. So one unread
    /// queue stops at half of the limit and the next at a quarter, and nothing ever has to be evicted.
    #[inline]
    pub fn allows(&self, bytes: usize) -> bool {
        bytes <= self.free()
    }

    /// Whether a table that the broker can do without may grow to `bytes`. It leaves more for the others than a
    /// holder of messages does.
    pub fn allows_table(&self, bytes: usize) -> bool {
        self.allows(4 * bytes)
    }

    /// Whether the indexes of selectors may grow by `bytes`. They share an eighth of the limit, because one wildcard can
    /// put a selector into thousands of them.
    pub fn allows_in_index(&self, bytes: usize) -> bool {
        self.in_indexes.load(Relaxed) + bytes <= self.limit / 8 && self.allows_table(bytes)
    }

    /// Returns the two charges of an index, which must both have its size.
    pub fn charge_index(&self) -> [Charge; 2] {
        [self.used, self.in_indexes].map(|used| Charge { bytes: 0, used })
    }

    /// Charges the bytes of a table. The charge is never refused, so a caller that can do without asks `allows` first.
    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { bytes: 0, used: self.used };
        charge.resize(bytes);
        charge
    }

    #[inline]
    pub fn hold(&self, message: Box<Message>) -> ChargedMessage {
        self.share(message, 1)
    }

    /// Returns the one copy of a large message of a log. `message` becomes that copy if there is none.
    #[cold]
    pub fn share_large(&self, log: Id, seq: Seq, message: &Message) -> MessageRef {
        self.find_large(log, seq).unwrap_or_else(|| {
            MessageRef::Shared(
                self.large.borrow_mut().insert(log, seq, message, |it| self.hold(it.into_box())),
            )
        })
    }

    pub fn find_large(&self, log: Id, seq: Seq) -> Option<MessageRef> {
        self.large.borrow_mut().find(log, seq, |it| self.hold(it.into_box())).map(MessageRef::Shared)
    }

    /// Returns the first message of a log, from `seq` on, that [`Self::find_large`] would find.
    pub fn first_large_from(&self, log: Id, seq: Seq) -> Option<Seq> {
        self.large.borrow().first_from(log, seq)
    }

    /// Charges a message that up to `holders` backlogs will refer to.
    #[inline(always)]
    pub fn share(&self, message: Box<Message>, holders: usize) -> ChargedMessage {
        let bytes = message.footprint() + holders * BYTES_PER_HOLDER;
        self.used.store(self.used() + bytes, Relaxed);
        ChargedMessage { message: Some(message), charge: bytes, used: self.used }
    }
}

/// Bytes that count against the limit until this is dropped.
pub struct Charge {
    bytes: usize,
    used: &'static AtomicUsize,
}

impl Charge {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn resize(&mut self, bytes: usize) {
        self.used.store(self.used.load(Relaxed) - self.bytes + bytes, Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// A message that counts against the limit until it is dropped. It counts once, however many backlogs share it.
pub struct ChargedMessage {
    /// The message is `None` only while this is being dropped.
    message: Option<Box<Message>>,
    charge: usize,
    used: &'static AtomicUsize,
}

impl ChargedMessage {
    #[inline]
    pub fn charge(&self) -> usize {
        self.charge
    }

    pub fn into_message(mut self) -> Box<Message> {
        self.message.take().expect("it is taken once")
    }
}

impl Drop for ChargedMessage {
    #[inline]
    fn drop(&mut self) {
        self.used.store(self.used.load(Relaxed) - self.charge, Relaxed);
        if let Some(message) = self.message.take() {
            message.recycle(self.charge);
        }
    }
}

impl Deref for ChargedMessage {
    type Target = Message;

    #[inline]
    fn deref(&self) -> &Message {
        self.message.as_deref().expect("it is taken only on the way out")
    }
}

/// A backlog's reference to a message. Most messages have one holder, and so need no reference count.
pub enum MessageRef {
    Sole(ChargedMessage),
    Shared(Arc<ChargedMessage>),
}

impl MessageRef {
    /// Gives a reference to each of `takers`.
    #[inline(always)]
    pub fn hand_out<T>(self, mut takers: impl ExactSizeIterator<Item = T>, mut give: impl FnMut(T, Self)) {
        let shared = match self {
            Self::Sole(_) if takers.len() <= 1 => {
                return takers.next().into_iter().zip([self]).for_each(|(to, it)| give(to, it));
            }
            Self::Sole(held) => Arc::new(held),
            Self::Shared(shared) => shared,
        };
        let count = takers.len();
        takers
            .zip(std::iter::repeat_n(shared, count))
            .for_each(|(taker, shared)| give(taker, Self::Shared(shared)));
    }
}

impl Deref for MessageRef {
    type Target = ChargedMessage;

    #[inline]
    fn deref(&self) -> &ChargedMessage {
        match self {
            Self::Sole(held) => held,
            Self::Shared(shared) => shared,
        }
    }
}

/// Frees the capacity that a burst has left behind, so that thousands of idle queues do not each keep it.
#[inline]
pub fn shrink_if_sparse<T>(list: &mut VecDeque<T>) {
    if list.capacity() > 16 * (list.len() + 4) {
        list.shrink_to(2 * list.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charge_counts_at_its_latest_size_until_it_is_dropped() {
        let memory = Memory::new(1000);
        let (mut first, second) = (memory.charge(100), memory.charge(10));
        first.resize(300);
        assert_eq!(memory.used(), 310);
        first.resize(50);
        assert_eq!((first.bytes(), memory.free()), (50, 940));
        drop((first, second));
        assert_eq!(memory.used(), 0);
    }
}
