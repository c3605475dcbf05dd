//! Cron lines of five fields, in the machine's time zone as in ActiveMQ.

use crate::command::Millis;

/// Returns the first time after `now` that the line names.
#[cfg(feature = "cron")]
pub fn next_after(line: &str, now: Millis) -> Result<Millis, String> {
    next_in_zone(line, now, jiff::tz::TimeZone::system())
}

#[cfg(not(feature = "cron"))]
pub fn next_after(_line: &str, _now: Millis) -> Result<Millis, String> {
    Err("this broker was built without the feature `cron`".into())
}

#[cfg(feature = "cron")]
fn next_in_zone(line: &str, now: Millis, zone: jiff::tz::TimeZone) -> Result<Millis, String> {
    use croner::parser::{CronParser, Seconds, Year};

    /// The limit leaves room to list every value of every field.
    const LINE_LEN_MAX: usize = 1024;
    if line.len() > LINE_LEN_MAX {
        return Err(format!("it is longer than {LINE_LEN_MAX} bytes"));
    }
    let parser =
        CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
    let mut fields: Vec<&str> = line.split_whitespace().collect();
    // Where Unix fires on either day, ActiveMQ goes by the day of the month alone.
    if let [_, _, day_of_month, _, day_of_week] = &mut fields[..]
        && !matches!(*day_of_month, "*" | "?")
    {
        *day_of_week = "*";
    }
    let cron = parser.parse(&fields.join(" ")).map_err(|error| error.to_string())?;
    let start = jiff::Timestamp::from_second(now.div_euclid(1000))
        .map_err(|error| error.to_string())?
        .to_zoned_datetime(zone);
    let next = cron.find_next_occurrence(&start, false).map_err(|_| "it names no time to come")?;
    Ok(next.timestamp().as_millisecond())
}

#[cfg(all(test, feature = "cron"))]
mod tests {
    use super::*;

    fn next(line: &str, after: &str) -> Result<String, String> {
        let now = after.parse::<jiff::Timestamp>().unwrap().as_millisecond();
        let next = next_in_zone(line, now, jiff::tz::TimeZone::UTC)?;
        Ok(jiff::Timestamp::from_millisecond(next).unwrap().to_string())
    }

    #[test]
    fn a_line_names_the_next_whole_minute_that_fits() {
        let monday = "2030-01-07T10:15:30.5Z";
        assert_eq!(next("* * * * *", monday).unwrap(), "2030-01-07T10:16:00Z");
        assert_eq!(next("*/20 * * * *", monday).unwrap(), "2030-01-07T10:20:00Z");
        assert_eq!(next("0/20 * * * *", monday).unwrap(), "2030-01-07T10:20:00Z");
        assert_eq!(next("30 6 * * 0", monday).unwrap(), "2030-01-13T06:30:00Z");
        assert_eq!(next("0 0 13 * 5", monday).unwrap(), "2030-01-13T00:00:00Z");
        assert_eq!(next("0 0 ? * 3", monday).unwrap(), "2030-01-09T00:00:00Z");
        assert_eq!(next("0 0 1 3 *", monday).unwrap(), "2030-03-01T00:00:00Z");
        assert_eq!(next("* * * * *", "2030-01-07T10:16:00Z").unwrap(), "2030-01-07T10:17:00Z");
    }

    #[test]
    fn faulty_and_impossible_lines_are_refused() {
        for line in ["", "* * *", "61 * * * *", "* * * * * *", "*/0 * * * *", "0 0 31 2 *", "soon"] {
            assert!(next(line, "2030-01-07T10:15:00Z").is_err(), "{line}");
        }
    }

    #[test]
    fn noise_gives_a_later_time_or_an_error() {
        let parts = [
            "*",
            "/",
            "-",
            ",",
            "0",
            "1",
            "5",
            "12",
            "31",
            "59",
            "L",
            "#",
            "W",
            "?",
            "é",
            "MON",
            "99999999999",
        ];
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut field = || match random.usize(..6) {
                ..3 => "*".into(),
                len => (2..len).map(|_| parts[random.usize(..parts.len())]).collect::<String>(),
            };
            let line = [field(), field(), field(), field(), field()].join(" ");
            let now = 1_900_000_000_000;
            assert!(
                next_in_zone(&line, now, jiff::tz::TimeZone::UTC).map_or(true, |next| next > now),
                "{line}"
            );
        }
    }
}
