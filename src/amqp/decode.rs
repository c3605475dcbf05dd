//! Reads AMQP's types. A value borrows its bytes, and a compound one is read only as far as it is asked for. So no input
//! makes the decoder allocate, and only [`check`] descends.

use super::codes::{UNKNOWN, descriptor_named};

pub const DEPTH_MAX: usize = 64;
/// This bounds the time for checking one message.
pub const ELEMENTS_MAX: u32 = 4_000_000;

const TOO_DEEP: Malformed = Malformed("values may nest 64 levels deep");
const CUT_SHORT: Malformed = Malformed("a value is cut short");
pub const WRONG_TYPE: Malformed = Malformed("a field has the wrong type");
pub const MISSING: Malformed = Malformed("a mandatory field is missing");

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Malformed(pub &'static str);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    Ubyte(u8),
    Ushort(u16),
    Uint(u32),
    Ulong(u64),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Char(u32),
    Timestamp(i64),
    Uuid([u8; 16]),
    Binary(&'a [u8]),
    String(&'a str),
    Symbol(&'a [u8]),
    List(Items<'a>),
    /// Keys and values alternate.
    Map(Items<'a>),
    /// The bytes begin with the type that all elements have.
    Array(Items<'a>),
    Described(u64, Reader<'a>),
    /// A whole value that is passed on unread, such as a decimal.
    Encoded(&'a [u8]),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reader<'a>(pub &'a [u8]);

/// What is left of a compound value. Past its end come nulls, as the standard has it for fields.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Items<'a> {
    pub count: u32,
    pub rest: Reader<'a>,
}

impl<'a> Reader<'a> {
    #[inline]
    fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(CUT_SHORT)
    }

    #[inline]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    fn byte(&mut self) -> Result<u8, Malformed> {
        self.fixed().map(u8::from_be_bytes)
    }

    /// Reads a size or a count. The type's code says how wide that is.
    #[inline]
    fn size(&mut self, code: u8) -> Result<u32, Malformed> {
        if code & 0x10 == 0 { self.byte().map(u32::from) } else { self.fixed().map(u32::from_be_bytes) }
    }

    /// Takes what follows a type's code.
    #[inline]
    fn data(&mut self, code: u8) -> Result<&'a [u8], Malformed> {
        let len = match code >> 4 {
            0..4 => return Err(Malformed("a type is unknown")),
            width @ 4..10 => (1 << (width - 4)) >> 1,
            _ => self.size(code)? as usize,
        };
        self.take(len)
    }

    /// Takes the bytes of the next value.
    #[inline]
    pub fn encoded(&mut self) -> Result<&'a [u8], Malformed> {
        let (start, mut left) = (self.0, 1);
        for _ in 0..=2 * DEPTH_MAX {
            match self.byte()? {
                0 => left += 1,
                code => left -= self.data(code).map(|_| 1)?,
            }
            if left == 0 {
                return Ok(&start[..start.len() - self.0.len()]);
            }
        }
        Err(TOO_DEEP)
    }

    /// Reads the descriptor of a described value, and leaves the value itself.
    #[inline]
    pub fn descriptor(&mut self) -> Result<u64, Malformed> {
        if let [0, 0x53, code, rest @ ..] = self.0 {
            self.0 = rest;
            return Ok((*code).into());
        }
        let (0, code) = (self.byte()?, self.byte()?) else { return Err(WRONG_TYPE) };
        Ok(match self.of_type(code)? {
            Value::Ulong(number) => number,
            Value::Symbol(name) => descriptor_named(name),
            _ => UNKNOWN,
        })
    }

    #[inline]
    pub fn value(&mut self) -> Result<Value<'a>, Malformed> {
        match self.0 {
            [0, ..] => Ok(Value::Described(self.descriptor()?, Reader(self.encoded()?))),
            [0x74 | 0x84 | 0x94, ..] => self.encoded().map(Value::Encoded),
            _ => self.byte().and_then(|code| self.of_type(code)),
        }
    }

    #[inline]
    pub fn list(&mut self) -> Result<Items<'a>, Malformed> {
        match self.byte()? {
            0x45 => Ok(Items::default()),
            code @ (0xC0 | 0xD0) => self.items(code),
            _ => Err(WRONG_TYPE),
        }
    }

    #[inline]
    fn items(&mut self, code: u8) -> Result<Items<'a>, Malformed> {
        let mut rest = Reader(self.data(code)?);
        Ok(Items { count: rest.size(code)?, rest })
    }

    #[inline]
    fn of_type(&mut self, code: u8) -> Result<Value<'a>, Malformed> {
        Ok(match code {
            0x40 => Value::Null,
            0x41 | 0x42 => Value::Bool(code == 0x41),
            0x43 => Value::Uint(0),
            0x44 => Value::Ulong(0),
            0x45 => Value::List(Items::default()),
            0x50 => Value::Ubyte(self.byte()?),
            0x51 => Value::Byte(self.byte()? as i8),
            0x52 => Value::Uint(self.byte()?.into()),
            0x53 => Value::Ulong(self.byte()?.into()),
            0x54 => Value::Int((self.byte()? as i8).into()),
            0x55 => Value::Long((self.byte()? as i8).into()),
            0x56 => Value::Bool(self.byte()? != 0),
            0x60 => Value::Ushort(u16::from_be_bytes(self.fixed()?)),
            0x61 => Value::Short(i16::from_be_bytes(self.fixed()?)),
            0x70 => Value::Uint(u32::from_be_bytes(self.fixed()?)),
            0x71 => Value::Int(i32::from_be_bytes(self.fixed()?)),
            0x72 => Value::Float(f32::from_be_bytes(self.fixed()?)),
            0x73 => Value::Char(u32::from_be_bytes(self.fixed()?)),
            0x74 | 0x84 | 0x94 => Value::Encoded(self.data(code)?),
            0x80 => Value::Ulong(u64::from_be_bytes(self.fixed()?)),
            0x81 => Value::Long(i64::from_be_bytes(self.fixed()?)),
            0x82 => Value::Double(f64::from_be_bytes(self.fixed()?)),
            0x83 => Value::Timestamp(i64::from_be_bytes(self.fixed()?)),
            0x98 => Value::Uuid(self.fixed()?),
            0xA0 | 0xB0 => Value::Binary(self.data(code)?),
            0xA1 | 0xB1 => {
                Value::String(str::from_utf8(self.data(code)?).or(Err(Malformed("a string is not UTF-8")))?)
            }
            0xA3 | 0xB3 => Value::Symbol(self.data(code)?),
            0xC0 | 0xD0 => Value::List(self.items(code)?),
            0xC1 | 0xD1 => Value::Map(self.items(code)?),
            0xE0 | 0xF0 => Value::Array(self.items(code)?),
            _ => return Err(Malformed("a type is unknown")),
        })
    }
}

/// Defines a method that reads the next field as one of the given types, or as `None` if it is null.
macro_rules! typed_fields {
    ($($name:ident: $type:ty = $($variant:ident)|+;)*) => {$(
        #[inline]
        pub fn $name(&mut self) -> Result<Option<$type>, Malformed> {
            match self.value()? {
                Value::Null => Ok(None),
                $(Value::$variant(value) => Ok(Some(value.into())),)+
                _ => Err(WRONG_TYPE),
            }
        }
    )*};
}

impl<'a> Items<'a> {
    typed_fields! {
        boolean: bool = Bool;
        uint: u32 = Uint | Ushort | Ubyte;
        ulong: u64 = Ulong | Uint;
        timestamp: i64 = Timestamp;
        binary: &'a [u8] = Binary;
        string: &'a str = String;
        symbol: &'a [u8] = Symbol;
        map: Items<'a> = Map;
    }

    #[inline]
    pub fn value(&mut self) -> Result<Value<'a>, Malformed> {
        let Some(count) = self.count.checked_sub(1) else { return Ok(Value::Null) };
        self.count = count;
        self.rest.value()
    }

    #[inline]
    pub fn encoded(&mut self) -> Result<&'a [u8], Malformed> {
        let Some(count) = self.count.checked_sub(1) else { return Ok(&[0x40]) };
        self.count = count;
        self.rest.encoded()
    }

    #[inline]
    pub fn skip(&mut self, count: usize) -> Result<&mut Self, Malformed> {
        (0..count).try_for_each(|_| self.encoded().map(drop)).map(|()| self)
    }

    #[inline]
    pub fn flag(&mut self) -> Result<bool, Malformed> {
        self.boolean().map(Option::unwrap_or_default)
    }

    /// Reads a described list.
    #[inline]
    pub fn composite(&mut self) -> Result<Option<(u64, Self)>, Malformed> {
        composite(self.value()?)
    }

    /// Returns the next entry of a map.
    #[inline]
    pub fn entry(&mut self) -> Result<Option<(Value<'a>, Value<'a>)>, Malformed> {
        Ok(if self.count == 0 { None } else { Some((self.value()?, self.value()?)) })
    }

    /// Reads the elements of an array.
    fn elements(mut self) -> Result<impl Iterator<Item = Result<Value<'a>, Malformed>>, Malformed> {
        if self.rest.0.first() == Some(&0) {
            self.rest.descriptor()?;
        }
        // Some encoders give an empty array no type.
        let code = if self.count == 0 { 0 } else { self.rest.byte()? };
        Ok((0..self.count).map(move |_| self.rest.of_type(code)))
    }
}

#[inline]
pub fn composite(value: Value<'_>) -> Result<Option<(u64, Items<'_>)>, Malformed> {
    match value {
        Value::Null => Ok(None),
        Value::Described(descriptor, mut fields) => Ok(Some((descriptor, fields.list()?))),
        _ => Err(WRONG_TYPE),
    }
}

/// Whether a field that holds one symbol, or an array of them, has this one.
pub fn has_symbol(field: Value<'_>, wanted: &str) -> bool {
    let is_wanted = |value| value == Value::Symbol(wanted.as_bytes());
    match field {
        Value::Array(items) => items
            .elements()
            .is_ok_and(|all| all.take(items.rest.0.len()).map_while(Result::ok).any(is_wanted)),
        _ => is_wanted(field),
    }
}

/// Checks that all within a value is well-formed, and takes its elements off the allowance.
#[inline]
pub fn check(value: Value<'_>, depth: usize, allowance: &mut u32) -> Result<(), Malformed> {
    match value {
        Value::List(_) | Value::Map(_) | Value::Array(_) | Value::Described(..) => {
            check_within(value, depth, allowance)
        }
        _ => Ok(()),
    }
}

fn check_within(value: Value<'_>, depth: usize, allowance: &mut u32) -> Result<(), Malformed> {
    let mut items = match value {
        _ if depth > DEPTH_MAX => return Err(TOO_DEEP),
        Value::Map(items) if items.count % 2 == 1 => {
            return Err(Malformed("a map has a key without a value"));
        }
        Value::List(items) | Value::Map(items) | Value::Array(items) => items,
        Value::Described(_, rest) => Items { count: 1, rest },
        _ => return Ok(()),
    };
    *allowance =
        allowance.checked_sub(items.count).ok_or(Malformed("a message may have 4000000 elements"))?;
    if let Value::Array(_) = value {
        return items.elements()?.try_for_each(|element| check(element?, depth + 1, allowance));
    }
    while items.count > 0 {
        check(items.value()?, depth + 1, allowance)?;
    }
    if items.rest.0.is_empty() {
        Ok(())
    } else {
        Err(Malformed("a list or a map is longer than its elements"))
    }
}
