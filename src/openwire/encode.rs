//! Commands to frames, in one pass and always in the shortest form.

use bytes::Bytes;

use super::cache::SendCache;
use super::{Format, SIZE_PREFIX_LEN, is_marshal_aware};
use crate::command::{Cacheable, Delivery, Millis, Nested, Outbound, Sink};

/// One direction of a connection. The peer must see every frame, or its cache goes stale.
pub struct Encoder {
    format: Format,
    /// Only tight or cached formats need this, so the others do not pay for it.
    state: Option<Box<State>>,
}

#[derive(Default)]
struct State {
    cache: SendCache,
    /// The finished words of the bit stream.
    bits: Vec<u8>,
    /// The room to leave for the next bit stream: frames mostly resemble the one before.
    bit_stream_len: usize,
}

impl Encoder {
    pub fn new(format: Format) -> Self {
        Self { format, state: (format.tight || format.cache_slots > 0).then(Box::default) }
    }

    /// Appends one frame. Strings are cut to the 65,535 bytes that the format has room for.
    pub fn encode(&mut self, command: &impl Nested, out: &mut Outbound) {
        match self.format.tight {
            true => self.frame::<true>(command.code(), None, out, |writer| command.write_fields(writer)),
            false => self.frame::<false>(command.code(), None, out, |writer| command.write_fields(writer)),
        }
    }

    /// Appends a `MessageDispatch`.
    pub fn encode_delivery(&mut self, delivery: Delivery<'_>, out: &mut Outbound) {
        let departure = Some(delivery.departure);
        match self.format.tight {
            true => {
                self.frame::<true>(Delivery::CODE, departure, out, |writer| delivery.write_fields(writer))
            }
            false => {
                self.frame::<false>(Delivery::CODE, departure, out, |writer| delivery.write_fields(writer))
            }
        }
    }

    #[inline]
    fn frame<const TIGHT: bool>(
        &mut self,
        code: u8,
        departure: Option<Millis>,
        out: &mut Outbound,
        write_fields: impl FnOnce(&mut Writer<'_, TIGHT>),
    ) {
        let (start, len_before) = (out.bytes.len(), out.len());
        out.put(&[0, 0, 0, 0, code]);
        let bit_stream_start = out.bytes.len();
        if let Some(state) = &mut self.state {
            state.cache.make_room(self.format.cache_slots);
            out.bytes.resize(bit_stream_start + state.bit_stream_len, 0);
        }
        let state = self.state.as_deref_mut();
        let mut writer = Writer { format: self.format, state, out, departure, word: 0, word_len: 0 };
        write_fields(&mut writer);
        if TIGHT {
            writer.place_bit_stream(bit_stream_start);
        }
        let size = (out.len() - len_before - SIZE_PREFIX_LEN) as u32;
        out.bytes[start..start + SIZE_PREFIX_LEN].copy_from_slice(&size.to_be_bytes());
    }
}

struct Writer<'a, const TIGHT: bool> {
    format: Format,
    state: Option<&'a mut State>,
    out: &'a mut Outbound,
    departure: Option<Millis>,
    /// The flags that are not yet in `State::bits`.
    word: u64,
    word_len: u32,
}

impl<const TIGHT: bool> Writer<'_, TIGHT> {
    fn place_bit_stream(self, start: usize) {
        let Some(State { bits, bit_stream_len, .. }) = self.state else { return };
        bits.extend_from_slice(&self.word.to_le_bytes()[..self.word_len.div_ceil(8) as usize]);
        let [high, low] = (bits.len() as u16).to_be_bytes();
        let count: &[u8] = match bits.len() {
            ..64 => &[low],
            64..256 => &[0xC0, low],
            _ => &[0x80, high, low],
        };
        let reserved = std::mem::replace(bit_stream_len, count.len() + bits.len());
        if reserved != *bit_stream_len {
            self.out.bytes.splice(start..start + reserved, std::iter::repeat_n(0, *bit_stream_len));
            let moved = self.out.bodies.iter_mut().rev().take_while(|(offset, _)| *offset > start);
            moved.for_each(|(offset, _)| *offset = *offset + *bit_stream_len - reserved);
        }
        let (count_room, bits_room) =
            self.out.bytes[start..start + *bit_stream_len].split_at_mut(count.len());
        count_room.copy_from_slice(count);
        bits_room.copy_from_slice(bits);
        bits.clear();
    }

    fn cached_in_slot<T: Cacheable>(&mut self, value: Option<&T>) {
        let slots = self.format.cache_slots;
        let known = self.state.as_ref().and_then(|state| state.cache.find(value, slots));
        self.flag(known.is_none());
        if let Some(slot) = known {
            return self.fixed(slot.to_be_bytes());
        }
        let slot_at = self.out.bytes.len();
        self.fixed([0; 2]);
        // Java numbers a cached value inside another first if tight, and last if loose.
        if TIGHT {
            self.nested(value);
        }
        if let Some(state) = &mut self.state {
            self.out.bytes[slot_at..slot_at + 2]
                .copy_from_slice(&state.cache.add(value, slots).to_be_bytes());
        }
        if !TIGHT {
            self.nested(value);
        }
    }
}

impl<const TIGHT: bool> Sink for Writer<'_, TIGHT> {
    #[inline]
    fn version(&self) -> u8 {
        self.format.version
    }

    fn has_stack_traces(&self) -> bool {
        self.format.stack_traces
    }

    #[inline]
    fn flag(&mut self, value: bool) {
        if !TIGHT {
            return self.out.bytes.push(value.into());
        }
        self.word |= u64::from(value) << self.word_len;
        self.word_len += 1;
        if self.word_len == u64::BITS
            && let Some(state) = &mut self.state
        {
            state.bits.extend(self.word.to_le_bytes());
            (self.word, self.word_len) = (0, 0);
        }
    }

    #[inline]
    fn fixed<const N: usize>(&mut self, bytes: [u8; N]) {
        self.out.put(&bytes);
    }

    #[inline]
    fn long(&mut self, value: i64) {
        if !TIGHT {
            return self.fixed(value.to_be_bytes());
        }
        let value = value as u64;
        self.flag(value > 0xFFFF);
        self.flag(matches!(value, 1..=0xFFFF | 0x1_0000_0000..));
        match value {
            0 => {}
            1..=0xFFFF => self.fixed((value as u16).to_be_bytes()),
            0x1_0000..=0xFFFF_FFFF => self.fixed((value as u32).to_be_bytes()),
            _ => self.fixed(value.to_be_bytes()),
        }
    }

    #[inline]
    fn string(&mut self, value: Option<&[u8]>) {
        self.flag(value.is_some());
        let Some(text) = value else { return };
        let len = u16::try_from(text.len()).unwrap_or(u16::MAX);
        if TIGHT {
            // Clients read the length of an ASCII string as signed.
            self.flag(len <= i16::MAX as u16 && text.is_ascii());
        }
        self.fixed(len.to_be_bytes());
        self.out.put(&text[..len.into()]);
    }

    #[inline]
    fn bytes(&mut self, value: Option<&Bytes>) {
        self.flag(value.is_some());
        if let Some(bytes) = value {
            self.fixed((bytes.len() as u32).to_be_bytes());
            self.out.put_body(bytes);
        }
    }

    #[inline]
    fn nested<T: Nested>(&mut self, value: Option<&T>) {
        self.flag(value.is_some());
        let Some(value) = value else { return };
        self.fixed([value.code()]);
        if TIGHT && is_marshal_aware(value.code()) {
            self.flag(false);
        }
        value.write_fields(self);
    }

    #[inline]
    fn cached<T: Cacheable>(&mut self, value: Option<&T>) {
        if self.format.cache_slots == 0 { self.nested(value) } else { self.cached_in_slot(value) }
    }

    #[inline]
    fn departure(&mut self, recorded: Millis) {
        self.long(self.departure.unwrap_or(recorded));
    }
}
