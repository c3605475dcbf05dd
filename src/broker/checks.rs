//! The checks that many commands share.

use crate::command::{Failure, FailureKind, Text};

/// The limit for the names of destinations, clients and subscriptions, and for the ids that clients make up.
const NAME_LEN_MAX: usize = 4096;

/// Unwraps a field that may be null on the wire, but that the command cannot do without.
pub fn required<'a, T>(field: &'a Option<T>, name: &str) -> Result<&'a T, Failure> {
    field.as_ref().ok_or_else(|| FailureKind::General.because(format_args!("The command has no {name}")))
}

pub fn check_name(name: &Text, what: &str, kind: FailureKind) -> Result<(), Failure> {
    match name.len() {
        0 => Err(kind.because(format_args!("The {what} is empty"))),
        1..=NAME_LEN_MAX => Ok(()),
        len => Err(kind.because(format_args!("The {what} has {len} bytes, and the limit is {NAME_LEN_MAX}"))),
    }
}

/// Refuses one more item if there are `limit` already. `setting` is the limit's key under `[limits]`.
pub fn check_limit(count: usize, limit: usize, setting: &str) -> Result<(), Failure> {
    if count < limit {
        return Ok(());
    }
    Err(FailureKind::ResourceAllocation
        .because(format_args!("The limit of {limit} is reached (limits.{setting})")))
}
