//! A slab with generational keys: the key of a removed value never finds the value that reuses its slot.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use slab::Slab;

/// `K` is a marker that keeps the keys of different tables apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key<K> {
    index: u32,
    generation: u32,
    table: PhantomData<K>,
}

impl<K> Key<K> {
    pub fn index(self) -> usize {
        self.index as usize
    }
}

macro_rules! keys {
    ($($key:ident of $marker:ident,)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $marker {}
        pub type $key = Key<$marker>;
    )*};
}

keys! {
    DestinationKey of OfDestination,
    BacklogKey of OfBacklog,
    ConsumerKey of OfConsumer,
    BindingKey of OfBinding,
    TransactionKey of OfTransaction,
}

/// Indexing panics on a stale key. Use [`Table::get`] for a key whose value may have been removed.
pub struct Table<K, T> {
    slots: Slab<(Key<K>, T)>,
    generation: u32,
}

impl<K, T> Default for Table<K, T> {
    fn default() -> Self {
        Self { slots: Slab::new(), generation: 0 }
    }
}

impl<K: Copy, T> Table<K, T> {
    pub fn insert(&mut self, value: T) -> Key<K> {
        if self.slots.capacity() == 0 {
            // Most tables are a backlog's bindings, and most backlogs never have a second consumer.
            self.slots.reserve_exact(1);
        }
        self.generation = self.generation.wrapping_add(1);
        let key =
            Key { index: self.slots.vacant_key() as u32, generation: self.generation, table: PhantomData };
        self.slots.insert((key, value));
        key
    }

    pub fn remove(&mut self, key: Key<K>) -> Option<T> {
        self.get(key)?;
        Some(self.slots.remove(key.index()).1)
    }

    #[inline]
    pub fn get(&self, key: Key<K>) -> Option<&T> {
        self.slots
            .get(key.index())
            .filter(|(held, _)| held.generation == key.generation)
            .map(|(_, value)| value)
    }

    #[inline]
    pub fn get_mut(&mut self, key: Key<K>) -> Option<&mut T> {
        self.slots
            .get_mut(key.index())
            .filter(|(held, _)| held.generation == key.generation)
            .map(|(_, value)| value)
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key<K>, &T)> {
        self.iter_from(0)
    }

    /// Resumes a walk at [`Key::index`].
    pub fn iter_from(&self, index: usize) -> impl Iterator<Item = (Key<K>, &T)> {
        (index..self.slots.capacity())
            .filter_map(|index| self.slots.get(index))
            .map(|(key, value)| (*key, value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().map(|(_, (_, value))| value)
    }
}

impl<K: Copy, T> Index<Key<K>> for Table<K, T> {
    type Output = T;

    #[inline]
    #[track_caller]
    fn index(&self, key: Key<K>) -> &T {
        self.get(key).expect("a live key")
    }
}

impl<K: Copy, T> IndexMut<Key<K>> for Table<K, T> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, key: Key<K>) -> &mut T {
        self.get_mut(key).expect("a live key")
    }
}
