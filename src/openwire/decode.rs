//! Frames to commands, through one cursor that cannot panic.

use bytes::Bytes;

use super::cache::{NO_SLOT, ReceiveCache};
use super::{Format, SIZE_PREFIX_LEN, is_marshal_aware};
use crate::command::{Atom, Cacheable, Command, Malformed, Memo, Nested, RecentAtoms, Source};

/// Far beyond the causes of any real exception, and far within any thread's stack.
const DEPTH_MAX: u8 = 64;
/// Array elements and stack frames in one frame.
const ELEMENTS_MAX: usize = 1 << 16;

/// One direction of a connection. It must see every frame, or its cache goes stale.
pub struct Decoder {
    format: Format,
    cache: ReceiveCache,
    recent: RecentAtoms,
}

impl Decoder {
    pub fn new(format: Format) -> Self {
        Self { format, cache: ReceiveCache::default(), recent: RecentAtoms::default() }
    }

    /// Decodes one whole frame with its size prefix, and copies what it keeps. `None` is the null frame.
    #[inline(always)]
    pub fn decode(&mut self, frame: &[u8]) -> Result<Option<Command>, Malformed> {
        self.decode_from(frame, None)
    }

    /// As [`Self::decode`], but a body that makes up most of the frame stays where it is.
    pub fn decode_shared(&mut self, frame: &Bytes) -> Result<Option<Command>, Malformed> {
        self.decode_from(frame, Some(frame))
    }

    #[inline(always)]
    fn decode_from(&mut self, frame: &[u8], owner: Option<&Bytes>) -> Result<Option<Command>, Malformed> {
        let data = frame.get(SIZE_PREFIX_LEN..).ok_or(Malformed::CutShort)?;
        match self.format.tight {
            true => Reader::<true>::new(self, data, owner).frame(),
            false => Reader::<false>::new(self, data, owner).frame(),
        }
    }
}

struct Reader<'a, const TIGHT: bool> {
    decoder: &'a mut Decoder,
    format: Format,
    data: &'a [u8],
    owner: Option<&'a Bytes>,
    bits: &'a [u8],
    bits_read: usize,
    depth: u8,
    elements: usize,
}

impl<'a, const TIGHT: bool> Reader<'a, TIGHT> {
    #[inline]
    fn new(decoder: &'a mut Decoder, data: &'a [u8], owner: Option<&'a Bytes>) -> Self {
        Self { format: decoder.format, decoder, data, owner, bits: &[], bits_read: 0, depth: 0, elements: 0 }
    }

    #[inline(always)]
    fn frame(mut self) -> Result<Option<Command>, Malformed> {
        let [code] = self.fixed()?;
        if code == 0 {
            return Ok(None);
        }
        if TIGHT {
            let is_known = Command::name_of(code).is_some();
            self.open_bit_stream()
                .map_err(|error| if is_known { error } else { Malformed::UnknownType(code) })?;
        }
        Command::read_fields(code, &mut self).map(Some)
    }

    #[inline(always)]
    fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.data.split_off(..len).ok_or(Malformed::CutShort)
    }

    #[inline]
    fn counted_bytes(&mut self) -> Result<Bytes, Malformed> {
        let len = i32::from_be_bytes(self.fixed()?).try_into().map_err(|_| Malformed::NegativeLength)?;
        let bytes = self.take(len)?;
        Ok(match self.owner {
            // A slice keeps its whole buffer alive.
            Some(frame) if len >= frame.len() - frame.len() / 8 => frame.slice_ref(bytes),
            _ => Box::<[u8]>::from(bytes).into(),
        })
    }

    fn open_bit_stream(&mut self) -> Result<(), Malformed> {
        let len = match self.fixed()? {
            [0xC0] => u8::from_be_bytes(self.fixed()?).into(),
            [0x80] => u16::from_be_bytes(self.fixed()?),
            [len] => len.into(),
        };
        (self.bits, self.bits_read) = (self.take(len.into())?, 0);
        Ok(())
    }

    #[inline(never)]
    fn structure<T: Nested>(&mut self, place: &mut Option<T>) -> Result<(), Malformed> {
        let [code] = self.fixed()?;
        if TIGHT && is_marshal_aware(code) && self.flag()? {
            return self.embedded(code).map(|value| *place = Some(value));
        }
        T::refill_fields(place, code, self)
    }

    /// A structure nested as a whole frame, with a bit stream of its own.
    #[cold]
    fn embedded<T: Nested>(&mut self, code: u8) -> Result<T, Malformed> {
        self.take(SIZE_PREFIX_LEN + 1)?;
        let outer = (self.bits, self.bits_read);
        self.open_bit_stream()?;
        let value = T::read_fields(code, self)?;
        (self.bits, self.bits_read) = outer;
        Ok(value)
    }

    fn cached_in_slot<T: Cacheable>(&mut self, place: &mut Option<T>) -> Result<(), Malformed> {
        let is_new = self.flag()?;
        let slot = i16::from_be_bytes(self.fixed()?);
        if is_new && slot == NO_SLOT {
            return self.nested(place);
        }
        if slot as u16 >= self.format.cache_slots {
            return Err(Malformed::CacheSlot(slot));
        }
        if is_new {
            self.nested(place)?;
            return self.decoder.cache.set(slot as usize, place.as_ref().map(T::to_object));
        }
        match self.decoder.cache.get(slot as usize) {
            None => *place = None,
            Some(object) if place.as_ref().is_some_and(|held| held.is(object)) => {}
            Some(object) => {
                *place = Some(T::from_object(object).ok_or(Malformed::MisplacedType(object.code()))?)
            }
        }
        Ok(())
    }
}

impl<'a, const TIGHT: bool> Source<'a> for Reader<'a, TIGHT> {
    #[inline(always)]
    fn version(&self) -> u8 {
        self.format.version
    }

    fn has_stack_traces(&self) -> bool {
        self.format.stack_traces
    }

    #[inline(always)]
    fn flag(&mut self) -> Result<bool, Malformed> {
        if !TIGHT {
            return Ok(self.fixed()? != [0]);
        }
        let byte = self.bits.get(self.bits_read / 8).ok_or(Malformed::CutShort)?;
        let is_set = byte >> (self.bits_read % 8) & 1 == 1;
        self.bits_read += 1;
        Ok(is_set)
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, tail) = self.data.split_first_chunk().ok_or(Malformed::CutShort)?;
        self.data = tail;
        Ok(*head)
    }

    #[inline(always)]
    fn long(&mut self) -> Result<i64, Malformed> {
        let form = if TIGHT { (self.flag()?, self.flag()?) } else { (true, true) };
        Ok(match form {
            (false, false) => 0,
            (false, true) => u16::from_be_bytes(self.fixed()?).into(),
            (true, false) => u32::from_be_bytes(self.fixed()?).into(),
            (true, true) => i64::from_be_bytes(self.fixed()?),
        })
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        if !self.flag()? {
            return Ok(None);
        }
        if TIGHT {
            let _is_ascii = self.flag()?;
        }
        let len = u16::from_be_bytes(self.fixed()?);
        self.take(len.into()).map(Some)
    }

    #[inline(always)]
    fn bytes(&mut self) -> Result<Option<Bytes>, Malformed> {
        if self.flag()? { self.counted_bytes().map(Some) } else { Ok(None) }
    }

    fn count(&mut self) -> Result<usize, Malformed> {
        let count =
            usize::try_from(i16::from_be_bytes(self.fixed()?)).map_err(|_| Malformed::NegativeLength)?;
        self.elements += count;
        if self.elements > ELEMENTS_MAX { Err(Malformed::TooManyElements) } else { Ok(count) }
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
    fn nested<T: Nested>(&mut self, place: &mut Option<T>) -> Result<(), Malformed> {
        if self.flag()? {
            return self.structure(place);
        }
        *place = None;
        Ok(())
    }

    #[inline(always)]
    fn cached<T: Cacheable>(&mut self, place: &mut Option<T>) -> Result<(), Malformed> {
        if self.format.cache_slots > 0 {
            return self.cached_in_slot(place);
        }
        // The id that is in place already is the likeliest, and an encoder may have left its loose form with it.
        if let (false, Some(form)) = (TIGHT, place.as_ref().and_then(T::memo).and_then(Memo::get))
            && let Some(rest) = self.data.strip_prefix(&form[..])
        {
            self.data = rest;
            return Ok(());
        }
        self.nested(place)
    }

    #[inline(always)]
    fn atom(&mut self, code: u8, text: Option<&[u8]>, numbers: [i64; 2]) -> &Atom {
        self.decoder.recent.get(code, text, numbers)
    }
}
