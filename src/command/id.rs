//! Ids. They repeat in every command, so each is reference-counted and carries its hash.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock};

use super::{
    Cacheable, Destination, Field, LocalTransactionId, Malformed, Memo, Nested, Sink, Source, Text,
    XaTransactionId,
};

/// The hash is keyed at random, because peers choose the ids.
static HASHING: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// What every id and destination consists of: a type code, a string and up to two numbers.
#[derive(Clone)]
pub struct Atom(Arc<AtomFields>);

struct AtomFields {
    hash: u64,
    code: u8,
    numbers: [i64; 2],
    text: Option<Text>,
    memo: Memo,
}

impl Atom {
    pub fn new(code: u8, text: Option<Text>, numbers: [i64; 2]) -> Self {
        let hash = HASHING.hash_one((code, &text, numbers));
        Self(Arc::new(AtomFields { hash, code, numbers, text, memo: Memo::new() }))
    }

    #[inline(always)]
    pub(super) fn text(&self) -> &Text {
        static EMPTY: LazyLock<Text> = LazyLock::new(Text::default);
        self.0.text.as_ref().unwrap_or_else(|| &EMPTY)
    }

    #[inline]
    fn has_text(&self, text: Option<&[u8]>) -> bool {
        self.0.text.as_ref().map(Text::as_bytes) == text
    }

    #[inline(never)]
    fn has_fields_of(&self, other: &Self) -> bool {
        let (a, b) = (&self.0, &other.0);
        (a.code, a.numbers, &a.text) == (b.code, b.numbers, &b.text)
    }

    #[inline]
    pub(super) fn hash_value(&self) -> u64 {
        self.0.hash
    }

    #[inline(always)]
    pub(super) fn is_shared_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[inline(always)]
    pub(super) fn memo(&self) -> &Memo {
        &self.0.memo
    }

    /// The names of the string and of the numbers, in wire order.
    #[inline(always)]
    fn labels(code: u8) -> Option<(&'static str, &'static [&'static str])> {
        match code {
            Destination::FIRST_CODE..=Destination::LAST_CODE => Some(("physical_name", &[])),
            ConnectionId::CODE | BrokerId::CODE => Some(("value", &[])),
            SessionId::CODE => Some(("connection_id", &["value"])),
            ConsumerId::CODE => Some(("connection_id", &["session_id", "value"])),
            ProducerId::CODE => Some(("connection_id", &["value", "session_id"])),
            _ => None,
        }
    }

    /// Reads an atom. `layout` is any type code with the same layout. The typed views pass a constant, which
    /// lets the compiler remove the branches.
    #[inline(always)]
    pub(super) fn read_as<'a, 's>(
        layout: u8,
        code: u8,
        source: &'s mut impl Source<'a>,
    ) -> Result<&'s Self, Malformed> {
        let (_, labels) = Self::labels(layout).ok_or(Malformed::MisplacedType(code))?;
        let text = source.string()?;
        let mut numbers = [0; 2];
        for number in &mut numbers[..labels.len()] {
            *number = source.long()?;
        }
        Ok(source.atom(code, text, numbers))
    }

    #[inline(always)]
    pub(super) fn write_as(&self, layout: u8, sink: &mut impl Sink) {
        let (text_label, labels) = Self::labels(layout).unwrap_or_default();
        sink.label(text_label);
        sink.string(self.0.text.as_ref().map(Text::as_bytes));
        for (label, number) in labels.iter().zip(&self.0.numbers) {
            sink.label(label);
            sink.long(*number);
        }
    }
}

impl Nested for Atom {
    #[inline]
    fn code(&self) -> u8 {
        self.0.code
    }

    fn read_fields<'a>(code: u8, source: &mut impl Source<'a>) -> Result<Self, Malformed> {
        Self::read_as(code, code, source).cloned()
    }

    fn write_fields(&self, sink: &mut impl Sink) {
        self.write_as(self.0.code, sink);
    }
}

impl PartialEq for Atom {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.is_shared_with(other) || (self.0.hash == other.0.hash && self.has_fields_of(other))
    }
}

impl Eq for Atom {}

impl Hash for Atom {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl fmt::Debug for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}{:?}", self.0.code, self.text(), self.0.numbers)
    }
}

/// The last atom of each sort that a decoder made, so that a repeat costs only a comparison.
#[derive(Default)]
pub struct RecentAtoms([Option<Atom>; 4]);

impl RecentAtoms {
    #[inline(always)]
    pub fn get(&mut self, code: u8, text: Option<&[u8]>, numbers: [i64; 2]) -> &Atom {
        let sort = match code {
            ProducerId::CODE => 0,
            ConsumerId::CODE => 1,
            Destination::FIRST_CODE..=Destination::LAST_CODE => 2,
            _ => 3,
        };
        let is_equal = |atom: &Atom| atom.0.code == code && atom.0.numbers == numbers && atom.has_text(text);
        if !self.0[sort].as_ref().is_some_and(is_equal) {
            return self.replace(sort, code, text, numbers);
        }
        self.0[sort].as_ref().expect("it was just compared")
    }

    #[inline(never)]
    fn replace(&mut self, sort: usize, code: u8, text: Option<&[u8]>, numbers: [i64; 2]) -> &Atom {
        // Share the text with another recent atom if possible, since all of a connection's ids repeat its
        // name.
        let known =
            self.0.iter().flatten().find(|atom| atom.has_text(text)).and_then(|atom| atom.0.text.clone());
        self.0[sort].insert(Atom::new(code, known.or_else(|| text.map(Text::from_wire)), numbers))
    }
}

/// A map whose keys are ids or destinations, which carry their own hash.
pub type IdMap<K, V> = HashMap<K, V, BuildHasherDefault<CarriedHash>>;

/// Passes on a hash that was computed before, mixed with any integers that follow it.
#[derive(Default)]
pub struct CarriedHash(u64);

impl Hasher for CarriedHash {
    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.write_u64(HASHING.hash_one(bytes));
    }

    #[inline]
    fn write_u64(&mut self, hash: u64) {
        self.0 = self.0.rotate_left(5) ^ hash;
    }
}

/// Declares a typed view of [`Atom`].
macro_rules! atom_type {
    ($(#[$attribute:meta])* $name:ident, $first:path $(, $last:path)?) => {
        $(#[$attribute])*
        #[derive(Clone, PartialEq, Eq, Hash)]
        pub struct $name(Atom);

        impl Nested for $name {
            #[inline]
            fn code(&self) -> u8 {
                self.0.code()
            }
            #[inline]
            fn read_fields<'a>(code: u8, source: &mut impl Source<'a>) -> Result<Self, Malformed> {
                match code {
                    $first $(..=$last)? => Atom::read_as($first, code, source).cloned().map(Self),
                    _ => Err(Malformed::MisplacedType(code)),
                }
            }
            #[inline]
            fn refill_fields<'a>(
                target: &mut Option<Self>,
                code: u8,
                source: &mut impl Source<'a>,
            ) -> Result<(), Malformed> {
                if !matches!(code, $first $(..=$last)?) {
                    return Err(Malformed::MisplacedType(code));
                }
                let atom = Atom::read_as($first, code, source)?;
                if !target.as_ref().is_some_and(|held| held.0.is_shared_with(atom)) {
                    *target = Some(Self(atom.clone()));
                }
                Ok(())
            }
            #[inline]
            fn write_fields(&self, sink: &mut impl Sink) {
                self.0.write_as($first, sink);
            }
        }

        impl Cacheable for $name {
            fn to_object(&self) -> ObjectId {
                ObjectId::Atom(self.0.clone())
            }
            #[inline]
            fn from_object(object: &ObjectId) -> Option<Self> {
                match object {
                    ObjectId::Atom(atom) if matches!(atom.code(), $first $(..=$last)?) => Some(Self(atom.clone())),
                    _ => None,
                }
            }
            #[inline]
            fn fingerprint(&self) -> u64 {
                self.0.hash_value()
            }
            #[inline]
            fn is(&self, object: &ObjectId) -> bool {
                matches!(object, ObjectId::Atom(atom) if *atom == self.0)
            }
            #[inline(always)]
            fn memo(&self) -> Option<&Memo> {
                Some(self.0.memo())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}
pub(super) use atom_type;

atom_type!(ConnectionId, ConnectionId::CODE);
atom_type!(SessionId, SessionId::CODE);
atom_type!(ConsumerId, ConsumerId::CODE);
atom_type!(ProducerId, ProducerId::CODE);
atom_type!(BrokerId, BrokerId::CODE);

impl ConnectionId {
    const CODE: u8 = 120;

    pub fn new(name: impl Into<Text>) -> Self {
        Self(Atom::new(Self::CODE, Some(name.into()), [0; 2]))
    }

    pub fn name(&self) -> &Text {
        self.0.text()
    }

    pub fn session(&self, session: i64) -> SessionId {
        SessionId(Atom::new(SessionId::CODE, Some(self.name().clone()), [session, 0]))
    }

    pub fn consumer(&self, session: i64, value: i64) -> ConsumerId {
        ConsumerId(Atom::new(ConsumerId::CODE, Some(self.name().clone()), [session, value]))
    }

    pub fn producer(&self, session: i64, value: i64) -> ProducerId {
        ProducerId(Atom::new(ProducerId::CODE, Some(self.name().clone()), [value, session]))
    }
}

impl SessionId {
    const CODE: u8 = 121;

    #[inline(always)]
    pub fn connection(&self) -> &Text {
        self.0.text()
    }

    pub fn value(&self) -> i64 {
        self.0.0.numbers[0]
    }
}

impl ConsumerId {
    const CODE: u8 = 122;

    #[inline(always)]
    pub fn connection(&self) -> &Text {
        self.0.text()
    }

    pub fn session(&self) -> i64 {
        self.0.0.numbers[0]
    }

    pub fn value(&self) -> i64 {
        self.0.0.numbers[1]
    }
}

impl ProducerId {
    const CODE: u8 = 123;

    #[inline(always)]
    pub fn connection(&self) -> &Text {
        self.0.text()
    }

    pub fn session(&self) -> i64 {
        self.0.0.numbers[1]
    }

    pub fn value(&self) -> i64 {
        self.0.0.numbers[0]
    }
}

impl BrokerId {
    const CODE: u8 = 124;

    pub fn new(name: impl Into<Text>) -> Self {
        Self(Atom::new(Self::CODE, Some(name.into()), [0; 2]))
    }

    pub fn name(&self) -> &Text {
        self.0.text()
    }
}

impl fmt::Display for ConnectionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.name(), f)
    }
}

impl fmt::Display for BrokerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.name(), f)
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.connection(), self.value())
    }
}

impl fmt::Display for ConsumerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.connection(), self.session(), self.value())
    }
}

impl fmt::Display for ProducerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.connection(), self.session(), self.value())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TransactionId {
    Local(Arc<LocalTransactionId>),
    Xa(Arc<XaTransactionId>),
}

impl TransactionId {
    const LOCAL_CODE: u8 = 111;
    const XA_CODE: u8 = 112;

    pub fn local(connection: &ConnectionId, value: i64) -> Self {
        Self::Local(Arc::new(LocalTransactionId { value, connection_id: Some(connection.clone()) }))
    }

    pub fn is_xa(&self) -> bool {
        matches!(self, Self::Xa(_))
    }
}

impl Nested for TransactionId {
    fn code(&self) -> u8 {
        if self.is_xa() { Self::XA_CODE } else { Self::LOCAL_CODE }
    }

    fn read_fields<'a>(code: u8, source: &mut impl Source<'a>) -> Result<Self, Malformed> {
        match code {
            Self::LOCAL_CODE => Field::read(source).map(Arc::new).map(Self::Local),
            Self::XA_CODE => Field::read(source).map(Arc::new).map(Self::Xa),
            _ => Err(Malformed::MisplacedType(code)),
        }
    }

    fn write_fields(&self, sink: &mut impl Sink) {
        match self {
            Self::Local(id) => id.write(sink),
            Self::Xa(id) => id.write(sink),
        }
    }
}

impl Cacheable for TransactionId {
    fn to_object(&self) -> ObjectId {
        ObjectId::Transaction(self.clone())
    }

    fn from_object(object: &ObjectId) -> Option<Self> {
        match object {
            ObjectId::Transaction(id) => Some(id.clone()),
            ObjectId::Atom(_) => None,
        }
    }

    fn fingerprint(&self) -> u64 {
        HASHING.hash_one(self)
    }

    fn is(&self, object: &ObjectId) -> bool {
        matches!(object, ObjectId::Transaction(id) if id == self)
    }
}

impl fmt::Display for TransactionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(id) => match &id.connection_id {
                Some(connection) => write!(f, "TX:{connection}:{}", id.value),
                None => write!(f, "TX:null:{}", id.value),
            },
            Self::Xa(id) => {
                let [global, branch] = [&id.global_transaction_id, &id.branch_qualifier]
                    .map(|part| part.clone().unwrap_or_default());
                write!(f, "XID:[{},globalId={global:x},branchId={branch:x}]", id.format_id)
            }
        }
    }
}

/// Any id or destination. [`Cacheable::from_object`] tells which.
#[derive(Clone, Debug, PartialEq)]
pub enum ObjectId {
    Atom(Atom),
    Transaction(TransactionId),
}

impl ObjectId {
    /// The bytes that this id keeps alive beyond a fixed overhead.
    pub fn text_len(&self) -> usize {
        match self {
            Self::Atom(atom) => atom.text().len(),
            Self::Transaction(TransactionId::Local(id)) => {
                id.connection_id.as_ref().map_or(0, |id| id.name().len())
            }
            Self::Transaction(TransactionId::Xa(id)) => [&id.global_transaction_id, &id.branch_qualifier]
                .into_iter()
                .flatten()
                .map(|part| part.len())
                .sum(),
        }
    }
}

impl Nested for ObjectId {
    fn code(&self) -> u8 {
        match self {
            Self::Atom(atom) => atom.code(),
            Self::Transaction(id) => id.code(),
        }
    }

    fn read_fields<'a>(code: u8, source: &mut impl Source<'a>) -> Result<Self, Malformed> {
        match code {
            TransactionId::LOCAL_CODE | TransactionId::XA_CODE => {
                Nested::read_fields(code, source).map(Self::Transaction)
            }
            _ => Nested::read_fields(code, source).map(Self::Atom),
        }
    }

    fn write_fields(&self, sink: &mut impl Sink) {
        match self {
            Self::Atom(atom) => atom.write_fields(sink),
            Self::Transaction(id) => id.write_fields(sink),
        }
    }
}

impl Cacheable for ObjectId {
    fn to_object(&self) -> ObjectId {
        self.clone()
    }

    fn from_object(object: &ObjectId) -> Option<Self> {
        Some(object.clone())
    }

    fn fingerprint(&self) -> u64 {
        match self {
            Self::Atom(atom) => atom.hash_value(),
            Self::Transaction(id) => id.fingerprint(),
        }
    }

    fn is(&self, object: &ObjectId) -> bool {
        self == object
    }
}
