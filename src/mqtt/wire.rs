//! The fixed header, and the types that packets are made of.

use super::reason::{MALFORMED, Refusal};

/// The first byte of each packet. That of a `PUBLISH` has flags in its lower half.
pub const CONNECT: u8 = 0x10;
pub const CONNACK: u8 = 0x20;
pub const PUBLISH: u8 = 0x30;
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
pub const SUBSCRIBE: u8 = 0x82;
pub const SUBACK: u8 = 0x90;
pub const UNSUBSCRIBE: u8 = 0xA2;
pub const UNSUBACK: u8 = 0xB0;
pub const PINGREQ: u8 = 0xC0;
pub const PINGRESP: u8 = 0xD0;
pub const DISCONNECT: u8 = 0xE0;
pub const AUTH: u8 = 0xF0;

/// The longest packet that the fixed header can describe.
pub const PACKET_LEN_MAX: usize = (1 << 28) - 1 + 5;

/// Returns where the body of the first packet begins and ends, once its fixed header is complete.
#[inline]
pub fn frame(input: &[u8]) -> Result<Option<(usize, usize)>, Refusal> {
    let digits = input.get(1..).unwrap_or_default();
    if digits.len() < 4 && digits.iter().all(|digit| *digit >= 0x80) {
        return Ok(None);
    }
    let mut reader = Reader(digits);
    let len = reader.number()? as usize;
    let start = input.len() - reader.0.len();
    Ok(Some((start, start + len)))
}

/// What is left of a packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Refusal> {
        self.0.split_off(..len).ok_or_else(|| Refusal::new(MALFORMED, "a packet ends too early"))
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Refusal> {
        Ok(self.take(1)?[0])
    }

    #[inline]
    pub fn short(&mut self) -> Result<u16, Refusal> {
        self.take(2).map(|bytes| u16::from_be_bytes([bytes[0], bytes[1]]))
    }

    pub fn long(&mut self) -> Result<u32, Refusal> {
        Ok(u32::from(self.short()?) << 16 | u32::from(self.short()?))
    }

    /// Reads a variable byte integer.
    #[inline]
    pub fn number(&mut self) -> Result<u32, Refusal> {
        let mut number = 0;
        for shift in [0, 7, 14, 21] {
            let digit = self.byte()?;
            number |= u32::from(digit & 0x7F) << shift;
            if digit < 0x80 {
                return Ok(number);
            }
        }
        Err(Refusal::new(MALFORMED, "a length has more than four bytes"))
    }

    #[inline]
    pub fn binary(&mut self) -> Result<&'a [u8], Refusal> {
        let len = self.short()?;
        self.take(len.into())
    }

    #[inline]
    pub fn text(&mut self) -> Result<&'a str, Refusal> {
        let text = str::from_utf8(self.binary()?).ok().filter(|text| !text.contains('\0'));
        text.ok_or_else(|| Refusal::new(MALFORMED, "a string is not UTF-8, or has a NUL"))
    }
}

#[inline]
pub fn number_len(number: usize) -> usize {
    1 + (number | 1).ilog2() as usize / 7
}

#[inline]
pub fn put_number(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// The bytes must be fewer than 65,536.
#[inline]
pub fn put_binary(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
    out.extend_from_slice(bytes);
}

#[inline]
pub fn put_packet(out: &mut Vec<u8>, first: u8, parts: &[&[u8]]) {
    out.push(first);
    put_number(out, parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| out.extend_from_slice(part));
}
