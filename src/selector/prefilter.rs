//! A prefilter that rules out most selectors by hash, without evaluating them.
//!
//! Selectors on one destination mostly partition it by one value, as in `region = 'north' AND …`. That value
//! is read and hashed once for all of them, and each selector only compares the hash.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use super::expression::{Expression, Program, Step};
use super::header::Header;
use super::value::{Comparison, Value};
use crate::command::Message;

/// The hash is keyed at random, so that no peer can make two names collide.
static HASHING: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// A header or property that must have one of a few values, or else the selector cannot match.
#[derive(Debug)]
pub struct Prefilter {
    subject: Subject,
    subject_hash: u64,
    /// The digests of the allowed values, sorted.
    digests: Box<[u64]>,
}

#[derive(Debug, Hash)]
enum Subject {
    Header(Header),
    Property(Box<[u8]>),
}

impl Prefilter {
    pub fn of(program: &Program) -> Option<Self> {
        let (subject, mut digests) =
            Self::find(&program.root, program).filter(|_| !program.converts_strings)?;
        digests.sort_unstable();
        Some(Self { subject_hash: HASHING.hash_one(&subject), subject, digests: digests.into() })
    }

    fn find(condition: &Expression, program: &Program) -> Option<(Subject, Vec<u64>)> {
        let (subject, digests) = match condition {
            Expression::All(terms) => return terms.iter().find_map(|term| Self::find(term, program)),
            Expression::Chain(first, steps) => match (&**first, &steps[..]) {
                (subject, [Step::Compare(Comparison::Equal, Expression::Literal(value))])
                | (Expression::Literal(value), [Step::Compare(Comparison::Equal, subject)]) => {
                    (subject, vec![digest(value)])
                }
                (subject, [Step::In(strings)]) => {
                    (subject, strings.iter().map(|text| digest(&Value::String((**text).into()))).collect())
                }
                _ => return None,
            },
            _ => return None,
        };
        let subject = match subject {
            Expression::Header(header) => Subject::Header(*header),
            Expression::Property { slot } => {
                Subject::Property(program.slots.iter().find(|(_, it)| *it == slot)?.0.clone())
            }
            _ => return None,
        };
        Some((subject, digests))
    }
}

/// Returns a digest that is the same for equal values, whatever their types. A collision only costs an
/// evaluation.
fn digest(value: &Value) -> u64 {
    match value {
        Value::String(text) => crc32c::crc32c(text.as_bytes()).into(),
        Value::Bool(value) => u64::from(*value),
        // Adding 0.0 turns -0.0 into 0.0, so that both zeroes have one digest.
        number => number.real().map_or(u64::MAX, |real| (real + 0.0).to_bits()),
    }
}

/// A message that several selectors are about to be checked against.
pub struct Candidate<'a> {
    message: &'a Message,
    redeliveries: i32,
    /// The hash of the subject that was read last, and the digest of its value.
    last_read: Option<(u64, u64)>,
    reads: usize,
}

impl<'a> Candidate<'a> {
    #[inline]
    pub fn new(message: &'a Message, redeliveries: i32) -> Self {
        Self { message, redeliveries, last_read: None, reads: 0 }
    }

    /// Returns how often a value had to be read from the message itself.
    pub fn reads(&self) -> usize {
        self.reads
    }

    #[inline]
    pub(super) fn fails(&mut self, prefilter: &Prefilter) -> bool {
        let digest = match self.last_read {
            Some((subject_hash, digest)) if subject_hash == prefilter.subject_hash => digest,
            _ => self.read(&prefilter.subject),
        };
        self.last_read = Some((prefilter.subject_hash, digest));
        prefilter.digests.binary_search(&digest).is_err()
    }

    fn read(&mut self, subject: &Subject) -> u64 {
        self.reads += 1;
        digest(&match subject {
            Subject::Header(header) => header.read(self.message, self.redeliveries),
            Subject::Property(name) => self.message.property(name).map_or(Value::Null, Value::from),
        })
    }
}
