//! Typed values, in properties and in map and stream bodies.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{MessageError, NAME_LEN_MAX};
use crate::command::Text;
use crate::command::primitive::{Entries, Primitive, Values};

/// The values are limited, because one may take a single byte on the wire and many times that in memory.
const DECODED_VALUES_MAX: usize = 10_000_000;

/// A property, or an element of a map or stream body, with the type that Java sees.
///
/// Rust's primitives convert with `into()`: `7` is an `Int`, and `7_i64` a `Long`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// `null`.
    Null,
    /// `boolean`.
    Bool(bool),
    /// `byte`.
    Byte(i8),
    /// `char`, which is one UTF-16 code unit.
    Char(u16),
    /// `short`.
    Short(i16),
    /// `int`.
    Int(i32),
    /// `long`.
    Long(i64),
    /// `float`.
    Float(f32),
    /// `double`.
    Double(f64),
    /// `String`. An unpaired surrogate is read as U+FFFD.
    String(String),
    /// `byte[]`.
    Bytes(Vec<u8>),
    /// A nested `List`.
    List(Vec<Value>),
    /// A nested `Map`.
    Map(BTreeMap<String, Value>),
}

impl Value {
    /// The value of a `Bool`.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(*value) } else { None }
    }

    /// The value of an integer of any width.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::Byte(value) => Some(value.into()),
            Self::Short(value) => Some(value.into()),
            Self::Int(value) => Some(value.into()),
            Self::Long(value) => Some(value),
            _ => None,
        }
    }

    /// The value of a `Float` or a `Double`.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Float(value) => Some(value.into()),
            Self::Double(value) => Some(value),
            _ => None,
        }
    }

    /// The value of a `String`.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(value) = self { Some(value) } else { None }
    }

    /// Appends this as an entry of the properties or of a map body.
    pub(super) fn encode_entry(&self, key: &str, out: &mut Vec<u8>) -> Result<(), MessageError> {
        encode_key(key, out)?;
        match self {
            // This is the only place where Java reads standard UTF-8, and it would garble the modified form
            // of an emoji.
            Self::String(text) => Primitive::String(text.as_bytes()).encode(out),
            other => other.encode(out)?,
        }
        Ok(())
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) -> Result<(), MessageError> {
        match self {
            Self::Null => Primitive::Null.encode(out),
            Self::Bool(value) => Primitive::Bool(*value).encode(out),
            Self::Byte(value) => Primitive::Byte(*value).encode(out),
            Self::Char(value) => Primitive::Char(*value).encode(out),
            Self::Short(value) => Primitive::Short(*value).encode(out),
            Self::Int(value) => Primitive::Int(*value).encode(out),
            Self::Long(value) => Primitive::Long(*value).encode(out),
            Self::Float(value) => Primitive::Float(*value).encode(out),
            Self::Double(value) => Primitive::Double(*value).encode(out),
            Self::String(text) => Primitive::String(&Text::encode(text)).encode(out),
            Self::Bytes(bytes) => Primitive::Bytes(bytes).encode(out),
            Self::List(values) => {
                Primitive::List(&count_prefix(values.len())).encode(out);
                values.iter().try_for_each(|value| value.encode(out))?;
            }
            Self::Map(entries) => {
                Primitive::Map(&count_prefix(entries.len())).encode(out);
                for (key, value) in entries {
                    encode_key(key, out)?;
                    value.encode(out)?;
                }
            }
        }
        Ok(())
    }
}

/// Encodes a count, saturating it. A count that does not fit belongs to a message that is refused for its
/// size anyway.
pub(super) fn count_prefix(count: usize) -> [u8; 4] {
    i32::try_from(count).unwrap_or(i32::MAX).to_be_bytes()
}

fn encode_key(key: &str, out: &mut Vec<u8>) -> Result<(), MessageError> {
    let key = Text::encode(key);
    if key.len() > NAME_LEN_MAX {
        return Err(MessageError::TooLong("the name of a property or of a map's entry"));
    }
    out.extend((key.len() as u16).to_be_bytes());
    out.extend_from_slice(&key);
    Ok(())
}

/// Turns encoded values into owned ones, up to a limit.
#[derive(Default)]
pub(super) struct ValueReader {
    count: usize,
}

impl ValueReader {
    pub fn value(&mut self, primitive: Primitive<'_>) -> Result<Value, MessageError> {
        self.count += 1;
        if self.count > DECODED_VALUES_MAX {
            return Err(MessageError::Unreadable(format!("it has over {DECODED_VALUES_MAX} values")));
        }
        Ok(match primitive {
            Primitive::Null => Value::Null,
            Primitive::Bool(value) => Value::Bool(value),
            Primitive::Byte(value) => Value::Byte(value),
            Primitive::Char(value) => Value::Char(value),
            Primitive::Short(value) => Value::Short(value),
            Primitive::Int(value) => Value::Int(value),
            Primitive::Long(value) => Value::Long(value),
            Primitive::Float(value) => Value::Float(value),
            Primitive::Double(value) => Value::Double(value),
            Primitive::String(text) => Text::decode(text).into(),
            Primitive::Bytes(bytes) => bytes.into(),
            Primitive::List(list) => Value::List(self.list(Values::of_list(list))?),
            Primitive::Map(map) => Value::Map(self.map(map)?),
        })
    }

    pub fn list(&mut self, values: Values<'_>) -> Result<Vec<Value>, MessageError> {
        values.map(|value| self.value(value?)).collect()
    }

    pub fn map(&mut self, encoded: &[u8]) -> Result<BTreeMap<String, Value>, MessageError> {
        Entries::of(encoded).map(|entry| self.entry(entry?)).collect()
    }

    pub fn entry(&mut self, (key, value): (&[u8], Primitive<'_>)) -> Result<(String, Value), MessageError> {
        Ok((Text::decode(key).into_owned(), self.value(value)?))
    }
}

macro_rules! conversions {
    ($($source:ty => $variant:ident,)*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions! {
    bool => Bool,
    i8 => Byte,
    i16 => Short,
    i32 => Int,
    i64 => Long,
    u32 => Long,
    f32 => Float,
    f64 => Double,
    &str => String,
    String => String,
    Cow<'_, str> => String,
    &[u8] => Bytes,
    Vec<u8> => Bytes,
    Vec<Value> => List,
    BTreeMap<String, Value> => Map,
}
