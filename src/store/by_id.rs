//! Hash maps keyed by ids that the broker assigns.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use super::Id;

/// No client can choose these keys, so a single multiplication is a good enough hash. Iteration order is the
/// same in every run.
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
