//! Maps whose keys no peer can choose.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use super::Id;

/// The broker picks the ids, so one multiplication is hash enough. Iteration order repeats from run to run.
pub(super) type ById<V, K = Id> = HashMap<K, V, BuildHasherDefault<Multiplied>>;

#[derive(Default)]
pub(super) struct Multiplied(u64);

impl Hasher for Multiplied {
    #[inline]
    fn finish(&self) -> u64 {
        self.0.rotate_left(26)
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline]
    fn write_u64(&mut self, word: u64) {
        self.0 = self.0.wrapping_add(word).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    }
}
