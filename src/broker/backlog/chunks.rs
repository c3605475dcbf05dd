//! A vector that grows and shrinks in chunks, so that no push has to move the whole of it.

use std::ops::{Index, IndexMut};

const CHUNK_LEN: usize = 256;

pub struct Chunks<T> {
    /// Every chunk but the last is full, and none is empty.
    chunks: Vec<Vec<T>>,
    len: usize,
}

impl<T> Default for Chunks<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), len: 0 }
    }
}

impl<T> Chunks<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns the allocated memory.
    pub fn bytes(&self) -> usize {
        let spare = self.chunks.last().map_or(0, |last| last.capacity() - last.len());
        (self.len + spare) * size_of::<T>() + self.chunks.capacity() * size_of::<Vec<T>>()
    }

    pub fn push(&mut self, value: T) {
        match self.chunks.last_mut().filter(|last| last.len() < CHUNK_LEN) {
            Some(last) => last.push(value),
            None => self.chunks.push(vec![value]),
        }
        self.len += 1;
    }

    pub fn pop(&mut self) -> Option<T> {
        let last = self.chunks.last_mut()?;
        let value = last.pop();
        self.len -= 1;
        if last.is_empty() {
            self.chunks.pop();
        } else if last.capacity() > 4 * last.len() {
            last.shrink_to(last.capacity() / 2);
        }
        value
    }
}

impl<T> Index<u32> for Chunks<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &self.chunks[index as usize / CHUNK_LEN][index as usize % CHUNK_LEN]
    }
}

impl<T> IndexMut<u32> for Chunks<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.chunks[index as usize / CHUNK_LEN][index as usize % CHUNK_LEN]
    }
}
