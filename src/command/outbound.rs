//! Encoded frames on their way to a socket.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};

use bytes::{Buf, Bytes};

/// Frames that wait to be written. Small parts are copied together; large bodies are only referred to.
#[derive(Default)]
pub struct Outbound {
    /// Encoders append here. The first `written` bytes have been written already.
    pub(crate) bytes: Vec<u8>,
    written: usize,
    /// Each body goes in front of the byte at its offset.
    pub(crate) bodies: VecDeque<(usize, Bytes)>,
    bodies_len: usize,
}

impl Outbound {
    /// From this size on, an entry in a vectored write is cheaper than a copy.
    pub const SHARED_LEN_MIN: usize = 4096;
    const SLICES_PER_WRITE: usize = 128;

    /// The bytes that are still to be written.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.written + self.bodies_len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    pub fn put_body(&mut self, body: &Bytes) {
        if body.len() < Self::SHARED_LEN_MIN { self.put(body) } else { self.refer_to(body, self.bytes.len()) }
    }

    /// Inserts a body in front of the byte at `offset`, which must come after all other bodies.
    pub fn refer_to(&mut self, body: &Bytes, offset: usize) {
        self.bodies_len += body.len();
        self.bodies.push_back((offset, body.clone()));
    }

    /// Makes one write, and drops the bytes that were written.
    pub fn write_to(&mut self, writer: &mut impl Write) -> io::Result<usize> {
        let count = if self.bodies.is_empty() {
            writer.write(&self.bytes[self.written..])?
        } else {
            let mut slices = [IoSlice::new(&[]); Self::SLICES_PER_WRITE];
            let used = slices
                .iter_mut()
                .zip(self.chunks())
                .map(|(slice, chunk)| *slice = IoSlice::new(chunk))
                .count();
            writer.write_vectored(&slices[..used])?
        };
        self.advance(count);
        Ok(count)
    }

    /// What is still to be written, in order.
    pub fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        let bodies = self.bodies.iter().map(|(offset, body)| (*offset, &body[..]));
        let mut start = self.written;
        (bodies.chain([(self.bytes.len(), &[][..])]))
            .flat_map(move |(offset, body)| {
                [&self.bytes[std::mem::replace(&mut start, offset)..offset], body]
            })
            .filter(|chunk| !chunk.is_empty())
    }

    /// Drops the first `count` bytes.
    pub fn advance(&mut self, mut count: usize) {
        while let Some((offset, body)) = self.bodies.front_mut()
            && count > *offset - self.written
        {
            count -= *offset - self.written;
            self.written = *offset;
            let taken = count.min(body.len());
            body.advance(taken);
            (count, self.bodies_len) = (count - taken, self.bodies_len - taken);
            if body.is_empty() {
                self.bodies.pop_front();
            }
        }
        self.written += count;
        // Compact the buffer, so that a peer that is always a little behind does not make it grow.
        if self.written >= self.bytes.len() - self.written {
            self.bytes.drain(..self.written);
            self.bodies.iter_mut().for_each(|(offset, _)| *offset -= self.written);
            self.written = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_writes_give_every_byte_once_and_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut outbound, mut expected, mut actual) = (Outbound::default(), Vec::new(), Vec::new());
        for round in 0..2000 {
            let body = Bytes::from(vec![round as u8; random.usize(..9000)]);
            outbound.put_body(&body);
            expected.extend_from_slice(&body);
            let mut socket = vec![0; random.usize(..9000)];
            let count = outbound.write_to(&mut &mut socket[..]).unwrap();
            actual.extend_from_slice(&socket[..count]);
            assert_eq!(outbound.len(), expected.len() - actual.len());
        }
        outbound.chunks().for_each(|chunk| actual.extend_from_slice(chunk));
        assert!(actual == expected);
    }
}
