//! Writes AMQP's types and frames.

use super::decode::{Items, Value};

pub const FRAME_HEADER_LEN: usize = 8;
pub const AMQP_FRAME: u8 = 0;
pub const SASL_FRAME: u8 = 1;
pub const LIST: u8 = 0xD0;
pub const MAP: u8 = 0xD1;
pub const BINARY: u8 = 0xA0;
pub const STRING: u8 = 0xA1;
const SYMBOL: u8 = 0xA3;
const ARRAY: u8 = 0xF0;

#[inline(always)]
fn put_coded<const N: usize>(out: &mut Vec<u8>, code: u8, bytes: [u8; N]) {
    out.push(code);
    out.extend_from_slice(&bytes);
}

/// Writes what comes before the bytes of a binary, a string or a symbol.
#[inline]
pub fn put_size(out: &mut Vec<u8>, code: u8, len: usize) {
    match u8::try_from(len) {
        Ok(len) => put_coded(out, code, [len]),
        Err(_) => put_coded(out, code | 0x10, (len as u32).to_be_bytes()),
    }
}

#[inline]
fn put_sized(out: &mut Vec<u8>, code: u8, bytes: &[u8]) {
    put_size(out, code, bytes.len());
    out.extend_from_slice(bytes);
}

fn put_items(out: &mut Vec<u8>, code: u8, items: Items<'_>) {
    put_compound(out, code, |out| {
        out.extend_from_slice(items.rest.0);
        items.count
    });
}

#[inline]
pub fn put(out: &mut Vec<u8>, value: Value<'_>) {
    match value {
        Value::Null => out.push(0x40),
        Value::Bool(value) => out.push(0x42 - u8::from(value)),
        Value::Ubyte(value) => put_coded(out, 0x50, [value]),
        Value::Ushort(value) => put_coded(out, 0x60, value.to_be_bytes()),
        Value::Uint(0) => out.push(0x43),
        Value::Uint(value) => put_coded(out, 0x70, value.to_be_bytes()),
        Value::Ulong(value) => put_coded(out, 0x80, value.to_be_bytes()),
        Value::Byte(value) => put_coded(out, 0x51, value.to_be_bytes()),
        Value::Short(value) => put_coded(out, 0x61, value.to_be_bytes()),
        Value::Int(value) => put_coded(out, 0x71, value.to_be_bytes()),
        Value::Long(value) => put_coded(out, 0x81, value.to_be_bytes()),
        Value::Float(value) => put_coded(out, 0x72, value.to_be_bytes()),
        Value::Double(value) => put_coded(out, 0x82, value.to_be_bytes()),
        Value::Char(value) => put_coded(out, 0x73, value.to_be_bytes()),
        Value::Timestamp(value) => put_coded(out, 0x83, value.to_be_bytes()),
        Value::Uuid(bytes) => put_coded(out, 0x98, bytes),
        Value::Binary(bytes) => put_sized(out, BINARY, bytes),
        Value::String(text) => put_sized(out, STRING, text.as_bytes()),
        Value::Symbol(name) => put_sized(out, SYMBOL, name),
        Value::List(items) => put_items(out, LIST, items),
        Value::Map(items) => put_items(out, MAP, items),
        Value::Array(items) => put_items(out, ARRAY, items),
        Value::Described(descriptor, value) => {
            put_descriptor(out, descriptor);
            out.extend_from_slice(value.0);
        }
        Value::Encoded(bytes) => out.extend_from_slice(bytes),
    }
}

#[inline]
pub fn put_descriptor(out: &mut Vec<u8>, descriptor: u64) {
    out.push(0);
    match u8::try_from(descriptor) {
        Ok(small) => put_coded(out, 0x53, [small]),
        Err(_) => put_coded(out, 0x80, descriptor.to_be_bytes()),
    }
}

/// `fill` writes the elements, and returns their count.
#[inline]
pub fn put_compound(out: &mut Vec<u8>, code: u8, fill: impl FnOnce(&mut Vec<u8>) -> u32) {
    put_coded(out, code, [0; 8]);
    let start = out.len();
    let (count, size) = (fill(out), out.len() - start + 4);
    out[start - 8..start].copy_from_slice(&((size as u64) << 32 | u64::from(count)).to_be_bytes());
}

/// Writes a described list, without the nulls at its end.
#[inline]
pub fn put_composite(out: &mut Vec<u8>, descriptor: u64, fields: &[Value<'_>]) {
    let count = fields.iter().rposition(|field| !matches!(field, Value::Null)).map_or(0, |last| last + 1);
    put_descriptor(out, descriptor);
    put_compound(out, LIST, |out| fields[..count].iter().map(|field| put(out, *field)).count() as u32);
}

pub fn composite(descriptor: u64, fields: &[Value<'_>]) -> Vec<u8> {
    let mut out = Vec::new();
    put_composite(&mut out, descriptor, fields);
    out
}

pub fn map(entries: &[(Value<'_>, Value<'_>)]) -> Vec<u8> {
    let mut out = Vec::new();
    put_compound(&mut out, MAP, |out| {
        entries.iter().flat_map(|(key, value)| [key, value]).map(|it| put(out, *it)).count() as u32
    });
    out
}

/// Each name must be shorter than 256 bytes.
pub fn symbols(names: &[&str]) -> Vec<u8> {
    let mut out = Vec::new();
    put_compound(&mut out, ARRAY, |out| {
        out.push(SYMBOL);
        names.iter().map(|name| out.extend([name.len() as u8].into_iter().chain(name.bytes()))).count() as u32
    });
    out
}

/// Writes a frame up to its payload, which the caller appends. The route is the frame's type and its channel.
#[inline]
pub fn put_frame_head(
    out: &mut Vec<u8>,
    (kind, channel): (u8, u16),
    descriptor: u64,
    fields: &[Value<'_>],
    payload_len: usize,
) {
    let (start, [high, low]) = (out.len(), channel.to_be_bytes());
    out.extend_from_slice(&[0, 0, 0, 0, 2, kind, high, low]);
    put_composite(out, descriptor, fields);
    let len = (out.len() - start + payload_len) as u32;
    out[start..start + 4].copy_from_slice(&len.to_be_bytes());
}

#[inline]
pub fn put_frame(out: &mut Vec<u8>, channel: u16, descriptor: u64, fields: &[Value<'_>]) {
    put_frame_head(out, (AMQP_FRAME, channel), descriptor, fields, 0);
}
