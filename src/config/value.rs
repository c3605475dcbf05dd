//! Parsers for values as people write them. Each error says what was expected, and does not repeat the value.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::command::{Destination, DestinationKind};

/// The longest duration, which is far beyond any use and safe to add to any clock.
const DURATION_MAX: Duration = Duration::from_secs(100 * 365 * 86_400);

pub fn switch(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

pub fn text<T: for<'a> From<&'a str>>(text: &str) -> Result<Option<T>, String> {
    if text.is_empty() { Err("expected a value".into()) } else { Ok(Some(text.into())) }
}

pub fn within<T>(text: &str, range: RangeInclusive<T>) -> Result<T, String>
where
    T: std::str::FromStr + PartialOrd + Display,
{
    (text.trim().replace('_', "").parse().ok())
        .filter(|number| range.contains(number))
        .ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
}

/// Parses a whole number of at least 1.
pub fn count(text: &str) -> Result<usize, String> {
    within(text, 1..=usize::MAX).map_err(|_| "expected a whole number of at least 1".into())
}

pub fn prefetch(text: &str) -> Result<u32, String> {
    within(text, 0..=i32::MAX as u32)
}

pub fn multiplier(text: &str) -> Result<f64, String> {
    within(text, 1.0..=1000.0)
}

/// Parses an optional value. ActiveMQ's -1, and words such as `off`, give `None`.
pub fn optional<T>(text: &str, read: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "-1" | "off" | "none" | "unlimited" | "false" => Ok(None),
        _ => read(text).map(Some),
    }
}

/// Like [`optional`], but zero means no bound too.
pub fn bound<T: Default + PartialEq>(
    text: &str,
    read: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    Ok(optional(text, read)?.filter(|bound| *bound != T::default()))
}

pub fn timeout(text: &str) -> Result<Option<Duration>, String> {
    bound(text, duration)
}

pub fn whole(text: &str) -> Result<u64, String> {
    within(text, 0..=u64::MAX).map_err(|_| "expected a whole number that is not negative".into())
}

/// Parses a number of retries, where -1 means no limit.
pub fn attempts(text: &str) -> Result<Option<u32>, String> {
    optional(text, |text| within(text, 0..=u32::MAX))
}

/// Splits text into a leading decimal number, the letters after it, and the rest.
fn quantity(text: &str) -> Option<(f64, &str, &str)> {
    let (number, rest) =
        text.split_at(text.find(|c| !matches!(c, '0'..='9' | '.' | '_')).unwrap_or(text.len()));
    let rest = rest.trim_start();
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
    Some((number.replace('_', "").parse().ok()?, unit, rest.trim_start()))
}

/// Parses a number of bytes, or a number with a unit. As in ActiveMQ, every unit is binary: `1 MB` is
/// `1 MiB`.
pub fn size(text: &str) -> Result<u64, String> {
    let read = || {
        let (number, unit, "") = quantity(text.trim())? else { return None };
        let power = match unit.to_ascii_lowercase().as_str() {
            "" | "b" | "byte" | "bytes" if number.fract() == 0.0 => 0,
            "k" | "kb" | "ki" | "kib" => 1,
            "m" | "mb" | "mi" | "mib" => 2,
            "g" | "gb" | "gi" | "gib" => 3,
            "t" | "tb" | "ti" | "tib" => 4,
            _ => return None,
        };
        let bytes = number * 1024_f64.powi(power);
        (bytes <= i64::MAX as f64).then_some(bytes as u64)
    };
    read().ok_or_else(|| "expected a size such as \"64 MiB\", or a number of bytes".into())
}

/// Parses a size, and caps it at what Java's `int` can hold.
pub fn buffer_size(text: &str) -> Result<usize, String> {
    match size(text)? {
        0 => Err("expected a size above 0".into()),
        size => Ok(size.min(i32::MAX as u64) as usize),
    }
}

/// Parses milliseconds as in ActiveMQ, or numbers with units, as in `30s` and `1h 30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let read = || {
        let mut rest = text;
        let mut millis = 0.0;
        loop {
            let (number, unit, tail) = quantity(rest)?;
            let unit_millis = match unit.to_ascii_lowercase().as_str() {
                "" if rest == text && tail.is_empty() && number.fract() == 0.0 => 1,
                "ms" | "msec" | "millis" | "millisecond" | "milliseconds" => 1,
                "s" | "sec" | "secs" | "second" | "seconds" => 1_000,
                // Refuse a capital M, which other programs read as a month.
                "m" if unit == "M" => return None,
                "m" | "min" | "mins" | "minute" | "minutes" => 60_000,
                "h" | "hr" | "hrs" | "hour" | "hours" => 3_600_000,
                "d" | "day" | "days" => 86_400_000,
                "w" | "week" | "weeks" => 604_800_000,
                _ => return None,
            };
            millis += number * f64::from(unit_millis);
            rest = tail;
            if rest.is_empty() {
                return Some(Duration::from_millis(millis.round() as u64).min(DURATION_MAX));
            }
        }
    };
    read().ok_or_else(|| {
        "expected a duration such as \"30s\" or \"1h 30m\", or a number of milliseconds".into()
    })
}

/// Yields the items between commas, trimmed and without the empty ones.
pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Parses a prefix or a suffix for names.
pub fn affix(text: &str) -> Result<String, String> {
    match text.contains([',', '*', '>', '?']) {
        true => Err("expected part of a name, without wildcards".into()),
        false => Ok(text.trim().into()),
    }
}

/// Parses the name of one queue or topic, in which whole segments may be wildcards.
pub fn pattern(text: &str, default: DestinationKind) -> Result<Destination, String> {
    let pattern = Destination::parse(text, default);
    let is_partial = |segment: &[u8]| segment.len() > 1 && segment.iter().any(|byte| b"*>".contains(byte));
    if pattern.name().is_empty() || pattern.is_composite() || pattern.is_temporary() {
        Err("expected the name of one queue or topic".into())
    } else if pattern.segments().any(is_partial) {
        Err("expected `*` and `>` to be whole segments, as in \"orders.>\"".into())
    } else if pattern.segments().skip_while(|segment| *segment != b">").count() > 1 {
        Err("expected `>` only as the last segment".into())
    } else {
        Ok(pattern)
    }
}

/// Parses the name of one queue or topic, without wildcards.
pub fn destination(text: &str, default: DestinationKind) -> Result<Destination, String> {
    let destination = Destination::parse(text, default);
    match destination.is_wildcard() || destination.is_composite() || destination.is_temporary() {
        false if !destination.name().is_empty() => Ok(destination),
        _ => Err("expected the name of one queue or topic, without wildcards".into()),
    }
}
