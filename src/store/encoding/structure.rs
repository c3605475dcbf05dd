//! The store's encoding of any structure. An unset field takes one bit, and a repeated string becomes a
//! back-reference.

use std::ops::Range;

use bytes::Bytes;

use super::{Input, put_number, put_signed};
use crate::command::{Atom, Cacheable, Field, Malformed, Message, Nested, RecentAtoms, Sink, Source};

/// The OpenWire version whose fields are stored. It stays fixed, whatever later versions add.
const FIELDS_VERSION: u8 = 12;
/// The nesting limit is above the wire's, since the broker may wrap what it received in an advisory.
const DEPTH_MAX: u8 = 80;
/// The first strings of a record can be referred to by their number.
const KNOWN_STRINGS: usize = 8;
/// A body of at least this size is written by a system call of its own, instead of being copied.
const SPLICE_LEN_MIN: usize = 256 * 1024;

/// Bodies that were left out of an encoding. Each belongs in front of the byte at its offset.
pub type Splices = Vec<(usize, Bytes)>;

#[inline]
pub fn encode_message(message: &Message, out: &mut Vec<u8>, splices: &mut Splices) {
    out.push(message.code());
    message.write_fields(&mut Writer::new(out, Some(splices)));
}

/// Decodes a message. If `input` is a slice of `owner`, a body that makes up most of `owner` is shared, not
/// copied.
#[inline]
pub fn decode_message(
    mut input: Input<'_>,
    owner: Option<&Bytes>,
    atoms: &mut RecentAtoms,
) -> Result<Box<Message>, Malformed> {
    Message::read_boxed(input.byte()?, &mut Reader::new(input, owner, atoms))
}

pub(super) struct Writer<'a> {
    pub out: &'a mut Vec<u8>,
    splices: Option<&'a mut Splices>,
    /// The offset of the current flag byte. Eight flags share a byte, which is written where the first of
    /// them occurs.
    flags_at: usize,
    next_flag: u8,
    strings: [Range<usize>; KNOWN_STRINGS],
    string_count: usize,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, splices: Option<&'a mut Splices>) -> Self {
        Self { out, splices, flags_at: 0, next_flag: 0, strings: Default::default(), string_count: 0 }
    }
}

impl Sink for Writer<'_> {
    #[inline]
    fn version(&self) -> u8 {
        FIELDS_VERSION
    }

    fn has_stack_traces(&self) -> bool {
        true
    }

    #[inline(always)]
    fn flag(&mut self, value: bool) {
        if self.next_flag == 0 {
            (self.flags_at, self.next_flag) = (self.out.len(), 1);
            self.out.push(0);
        }
        if value {
            self.out[self.flags_at] |= self.next_flag;
        }
        self.next_flag <<= 1;
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self, bytes: [u8; N]) {
        const { assert!(N <= 8) };
        let number = bytes.into_iter().fold(0, |number, byte| number << 8 | u64::from(byte));
        self.flag(number != 0);
        if number != 0 {
            put_number(self.out, number);
        }
    }

    #[inline(always)]
    fn long(&mut self, value: i64) {
        self.flag(value != 0);
        if value != 0 {
            put_signed(self.out, value);
        }
    }

    #[inline(always)]
    fn string(&mut self, value: Option<&[u8]>) {
        self.flag(value.is_some());
        let Some(text) = value else { return };
        let known = self.strings[..self.string_count].iter().position(|at| self.out[at.clone()] == *text);
        put_number(self.out, known.unwrap_or(KNOWN_STRINGS + text.len()) as u64);
        if known.is_none() {
            if let Some(slot) = self.strings.get_mut(self.string_count) {
                *slot = self.out.len()..self.out.len() + text.len();
                self.string_count += 1;
            }
            self.out.extend_from_slice(text);
        }
    }

    #[inline(always)]
    fn bytes(&mut self, value: Option<&Bytes>) {
        self.flag(value.is_some());
        let Some(bytes) = value else { return };
        put_number(self.out, bytes.len() as u64);
        match &mut self.splices {
            Some(splices) if bytes.len() >= SPLICE_LEN_MIN => splices.push((self.out.len(), bytes.clone())),
            _ => self.out.extend_from_slice(bytes),
        }
    }

    #[inline(always)]
    fn nested<T: Nested>(&mut self, value: Option<&T>) {
        self.flag(value.is_some());
        if let Some(value) = value {
            self.out.push(value.code());
            value.write_fields(self);
        }
    }

    #[inline(always)]
    fn cached<T: Cacheable>(&mut self, value: Option<&T>) {
        self.nested(value);
    }
}

pub(super) struct Reader<'a> {
    pub input: Input<'a>,
    owner: Option<&'a Bytes>,
    atoms: &'a mut RecentAtoms,
    /// The unread flags, below a set bit that marks their end.
    flags: u16,
    strings: [&'a [u8]; KNOWN_STRINGS],
    string_count: usize,
    depth: u8,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn new(input: Input<'a>, owner: Option<&'a Bytes>, atoms: &'a mut RecentAtoms) -> Self {
        Self { input, owner, atoms, flags: 1, strings: Default::default(), string_count: 0, depth: 0 }
    }
}

impl<'a> Source<'a> for Reader<'a> {
    #[inline(always)]
    fn version(&self) -> u8 {
        FIELDS_VERSION
    }

    fn has_stack_traces(&self) -> bool {
        true
    }

    #[inline(always)]
    fn flag(&mut self) -> Result<bool, Malformed> {
        if self.flags == 1 {
            self.flags = 0x100 | u16::from(self.input.byte()?);
        }
        let is_set = self.flags & 1 == 1;
        self.flags >>= 1;
        Ok(is_set)
    }

    #[inline(always)]
    fn skip_null(&mut self) -> bool {
        if self.flags == 1
            && let Ok(byte) = self.input.byte()
        {
            self.flags = 0x100 | u16::from(byte);
        }
        let is_null = self.flags & 1 == 0;
        if is_null {
            self.flags >>= 1;
        }
        is_null
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let number = if self.flag()? { self.input.number()? } else { 0 };
        number.to_be_bytes().last_chunk().copied().ok_or(Malformed::CutShort)
    }

    #[inline(always)]
    fn long(&mut self) -> Result<i64, Malformed> {
        if self.flag()? { self.input.signed() } else { Ok(0) }
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        if !self.flag()? {
            return Ok(None);
        }
        let number: usize = self.input.narrow()?;
        let Some(len) = number.checked_sub(KNOWN_STRINGS) else {
            let known = self.strings[..self.string_count].get(number);
            return known.map(|&text| Some(text)).ok_or(Malformed::CacheSlot(number as i16));
        };
        let text = self.input.take(len)?;
        if let Some(slot) = self.strings.get_mut(self.string_count) {
            *slot = text;
            self.string_count += 1;
        }
        Ok(Some(text))
    }

    #[inline(always)]
    fn bytes(&mut self) -> Result<Option<Bytes>, Malformed> {
        if !self.flag()? {
            return Ok(None);
        }
        let len = self.input.narrow()?;
        let bytes = self.input.take(len)?;
        Ok(Some(match self.owner {
            // A slice keeps its whole buffer alive.
            Some(owner) if len >= owner.len() - owner.len() / 8 => owner.slice_ref(bytes),
            _ => Bytes::copy_from_slice(bytes),
        }))
    }

    fn count(&mut self) -> Result<usize, Malformed> {
        usize::try_from(i16::from_be_bytes(self.fixed()?)).map_err(|_| Malformed::NegativeLength)
    }

    #[inline(always)]
    fn descend<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Malformed>) -> Result<T, Malformed> {
        if self.depth == DEPTH_MAX {
            return Err(Malformed::TooDeep);
        }
        self.depth += 1;
        let value = read(self);
        self.depth -= 1;
        value
    }

    #[inline(always)]
    fn nested<T: Nested>(&mut self, target: &mut Option<T>) -> Result<(), Malformed> {
        if self.flag()? {
            return T::refill_fields(target, self.input.byte()?, self);
        }
        *target = None;
        Ok(())
    }

    #[inline(always)]
    fn cached<T: Cacheable>(&mut self, target: &mut Option<T>) -> Result<(), Malformed> {
        target.refill(self)
    }

    #[inline(always)]
    fn atom(&mut self, code: u8, text: Option<&[u8]>, numbers: [i64; 2]) -> &Atom {
        self.atoms.get(code, text, numbers)
    }
}

pub fn required<T>(source: &mut Reader<'_>) -> Result<T, Malformed>
where
    Option<T>: Field,
{
    Option::<T>::read(source)?.ok_or(Malformed::CutShort)
}
