//! The byte encodings of numbers, sets, messages and metadata.

mod delta;
mod metadata;
mod session;
mod structure;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use delta::{Delta, put_delta};
pub use metadata::{decode_metadata, encode_metadata};
pub use structure::{Splices, decode_message, encode_message};

use super::Seq;
use crate::command::Malformed;

/// Writes a varint: seven bits per byte, lowest first, with the top bit set if more bytes follow.
#[inline]
pub fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub fn number_len(number: u64) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

/// Moves the sign to the lowest bit, so that small magnitudes make short varints.
#[inline]
pub fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

#[inline]
pub fn from_zigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

#[inline]
pub fn put_signed(out: &mut Vec<u8>, number: i64) {
    put_number(out, zigzag(number));
}

/// Writes ascending runs, each as its length and its distance from the previous run. A length of 0 ends the
/// list.
pub fn put_runs(out: &mut Vec<u8>, runs: impl Iterator<Item = Range<Seq>>) {
    let mut end = 0;
    for run in runs {
        put_number(out, run.end - run.start);
        put_number(out, run.start - end);
        end = run.end;
    }
    out.push(0);
}

/// A cursor over the unread bytes. None of its methods can panic.
#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.0.split_off_first().copied().ok_or(Malformed::CutShort)
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed::CutShort)
    }

    #[inline(always)]
    pub fn number(&mut self) -> Result<u64, Malformed> {
        match self.byte()? {
            byte @ ..0x80 => Ok(byte.into()),
            byte => self.rest_of_number(u64::from(byte & 0x7F)),
        }
    }

    fn rest_of_number(&mut self, mut number: u64) -> Result<u64, Malformed> {
        let mut shift = 7;
        while shift < u64::BITS {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
            shift += 7;
        }
        Err(Malformed::TooManyElements)
    }

    /// Reads a number that must fit a narrower type.
    #[inline]
    pub fn narrow<T: TryFrom<u64>>(&mut self) -> Result<T, Malformed> {
        self.number()?.try_into().map_err(|_| Malformed::TooManyElements)
    }

    /// Reads a number that was stored as its distance from `base`.
    #[inline]
    pub fn after(&mut self, base: u64) -> Result<u64, Malformed> {
        base.checked_add(self.number()?).ok_or(Malformed::TooManyElements)
    }

    #[inline]
    pub fn signed(&mut self) -> Result<i64, Malformed> {
        self.number().map(from_zigzag)
    }

    pub fn runs(&mut self, mut each: impl FnMut(Range<Seq>)) -> Result<(), Malformed> {
        let mut end = 0;
        while let len @ 1.. = self.number()? {
            let start = self.after(end)?;
            end = start.checked_add(len).ok_or(Malformed::TooManyElements)?;
            each(start..end);
        }
        Ok(())
    }
}
