//! The marshalling cache: one table for each direction, in slots that the sender picks.

use std::collections::VecDeque;

use crate::command::{Cacheable, IdMap, Malformed, ObjectId};

/// The bytes of names that one table may keep alive. Real clients stay below a tenth of this.
const TEXT_LEN_MAX: usize = 4 << 20;
/// As in Java, each frame starts with this many free slots, so that it cannot overwrite the slots that it
/// uses itself.
const SLOTS_KEPT_FREE: usize = 100;
/// Marks a value that the receiver is not to remember.
pub const NO_SLOT: i16 = -1;

fn text_len(value: Option<&ObjectId>) -> usize {
    value.map_or(0, ObjectId::text_len)
}

/// The peer's table. It grows with use, since most connections fill a handful of slots.
#[derive(Default)]
pub struct ReceiveCache {
    slots: Vec<Option<ObjectId>>,
    text_len: usize,
}

impl ReceiveCache {
    /// A slot that was never written holds null.
    #[inline]
    pub fn get(&self, slot: usize) -> Option<&ObjectId> {
        self.slots.get(slot)?.as_ref()
    }

    #[inline(always)]
    pub fn holds<T: Cacheable>(&self, slot: usize, value: Option<&T>) -> bool {
        match (self.slots.get(slot), value) {
            (Some(Some(object)), Some(value)) => value.is(object),
            (Some(None), None) => true,
            _ => false,
        }
    }

    pub fn set(&mut self, slot: usize, value: Option<ObjectId>) -> Result<(), Malformed> {
        if slot >= self.slots.len() {
            self.slots.resize(slot + 1, None);
        }
        self.text_len = self.text_len + text_len(value.as_ref()) - text_len(self.get(slot));
        self.slots[slot] = value;
        if self.text_len > TEXT_LEN_MAX { Err(Malformed::CacheTooLarge) } else { Ok(()) }
    }
}

/// Our table. Slots are reused in rotation, so the oldest value is evicted first.
#[derive(Default)]
pub struct SendCache {
    /// The remembered values, oldest first. The first has the number `forgotten`.
    values: VecDeque<Option<ObjectId>>,
    forgotten: usize,
    numbers: IdMap<u64, usize>,
    null_slot: Option<i16>,
    /// The fingerprint and the slot that were found last, for each sort of value.
    recent: [Option<(u64, i16)>; 8],
    text_len: usize,
}

impl SendCache {
    #[inline]
    pub fn make_room(&mut self, slots: u16) {
        while (self.values.len() + SLOTS_KEPT_FREE > slots.into() || self.text_len > TEXT_LEN_MAX / 2)
            && let Some(oldest) = self.values.pop_front()
        {
            self.text_len -= text_len(oldest.as_ref());
            match oldest {
                Some(value) => drop(self.numbers.remove(&value.fingerprint())),
                None => self.null_slot = None,
            }
            self.recent = Default::default();
            self.forgotten += 1;
        }
    }

    #[inline(always)]
    pub fn find<T: Cacheable>(&mut self, value: Option<&T>, slots: u16) -> Option<i16> {
        let Some(value) = value else { return self.null_slot };
        let (fingerprint, sort) = (value.fingerprint(), usize::from(value.code()) % self.recent.len());
        if self.recent[sort].is_none_or(|(found, _)| found != fingerprint) {
            self.recent[sort] = Some((fingerprint, self.search(value, fingerprint, slots)?));
        }
        self.recent[sort].map(|(_, slot)| slot)
    }

    #[inline(never)]
    fn search(&self, value: &impl Cacheable, fingerprint: u64, slots: u16) -> Option<i16> {
        let number = *self.numbers.get(&fingerprint)?;
        let held = self.values.get(number.checked_sub(self.forgotten)?)?.as_ref()?;
        value.is(held).then(|| Self::slot(number, slots))
    }

    pub fn add<T: Cacheable>(&mut self, value: Option<&T>, slots: u16) -> i16 {
        if self.values.len() >= slots.into() {
            return NO_SLOT;
        }
        let number = self.forgotten + self.values.len();
        match value {
            Some(value) => drop(self.numbers.insert(value.fingerprint(), number)),
            None => self.null_slot = Some(Self::slot(number, slots)),
        }
        let value = value.map(T::to_object);
        self.text_len += text_len(value.as_ref());
        self.values.push_back(value);
        Self::slot(number, slots)
    }

    #[inline]
    fn slot(number: usize, slots: u16) -> i16 {
        // Most connections never wrap around, so avoid the division for them.
        (if number < slots.into() { number } else { number % usize::from(slots) }) as i16
    }
}
