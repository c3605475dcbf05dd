//! What a run prints: its progress, and its result as a table or as JSON.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{bail, ensure};
use serde_json::json;

use super::checker::Faults;
use super::meter::{Reading, Traffic};
use super::plan::Plan;

const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];
/// If the bench is busy for this share of the time or more, it may have been the bottleneck instead of the
/// broker.
const BUSY_MAX: f64 = 0.9;

pub struct Report {
    seconds: f64,
    sent: u64,
    received: u64,
    /// The latency in microseconds at each of [`PERCENTILES`].
    latencies: Option<[f64; 5]>,
    broker_micros_per_message: Option<f64>,
    busy: f64,
    pub faults: Faults,
    /// The silence after which the run was given up.
    stall: Option<Duration>,
}

impl Report {
    pub fn new(traffic: &Traffic<'_>, [first, last]: [Reading; 2], is_stalled: bool) -> Self {
        let (args, histogram) = (&traffic.plan.args, &traffic.meter.latencies);
        let seconds = last.time.saturating_sub(first.time).as_secs_f64().max(1e-6);
        let (sent, received) = (last.sent - first.sent, last.delivered - first.delivered);
        let broker_cpu =
            last.broker_cpu.zip(first.broker_cpu).map(|(last, first)| last.saturating_sub(first));
        let micros = |(_, quantile)| histogram.value_at_quantile(quantile) as f64 / 1e3;
        Self {
            seconds,
            sent,
            received,
            // A drain has no latencies, because its stamps are from another run's clock.
            latencies: (args.only.is_none() && !histogram.is_empty()).then(|| PERCENTILES.map(micros)),
            broker_micros_per_message: broker_cpu
                .map(|cpu| cpu.as_secs_f64() * 1e6 / sent.max(received).max(1) as f64),
            busy: (1.0 - (last.waited - first.waited).as_secs_f64() / seconds).max(0.0),
            faults: traffic.checker.faults(),
            stall: is_stalled.then_some(args.timeout),
        }
    }

    pub fn verdict(&self) -> anyhow::Result<()> {
        if let Some(silence) = self.stall {
            bail!(
                "the broker fell silent for {silence:?} with the run unfinished: {}",
                self.describe_faults()
            );
        }
        ensure!(self.faults == Faults::default(), "the check failed: {}", self.describe_faults());
        Ok(())
    }

    fn describe_faults(&self) -> String {
        let Faults { lost, duplicates, out_of_order, damaged } = self.faults;
        format!("{lost} lost, {duplicates} duplicates, {out_of_order} out of order, {damaged} damaged")
    }

    pub fn to_table(&self) -> String {
        let mut rows = vec![format!("{:10}{:>14}{:>14}", "", "messages", "per second")];
        for (name, count) in [("sent", self.sent), ("received", self.received)] {
            rows.push(format!(
                "{name:10}{:>14}{:>14}",
                grouped(count as f64),
                grouped(count as f64 / self.seconds)
            ));
        }
        if let Some(latencies) = self.latencies {
            rows.push(format!("\n{:10}{}", "", PERCENTILES.map(|(name, _)| format!("{name:>10}")).concat()));
            rows.push(format!(
                "{:10}{}",
                "latency",
                latencies.map(|it| format!("{:>10}", with_unit(it))).concat()
            ));
        }
        rows.push(format!("\n{:10}{:.2} s", "time", self.seconds));
        rows.extend(
            self.broker_micros_per_message.map(|it| format!("{:10}{it:.2} µs of CPU per message", "broker")),
        );
        let caveat = ", so it was itself the bottleneck: the broker may be faster";
        let caveat = if self.busy >= BUSY_MAX { caveat } else { "" };
        rows.push(format!("{:10}busy {:.0}% of the time{caveat}", "bench", self.busy * 100.0));
        rows.push(format!("{:10}{}", "check", self.describe_faults()));
        rows.join("\n")
    }

    pub fn to_json(&self) -> String {
        let rounded = |value: f64| (value * 1e3).round() / 1e3;
        let named = |latencies| PERCENTILES.iter().zip(latencies).map(|((name, _), it)| (*name, rounded(it)));
        let report = json!({
            "ok": self.verdict().is_ok(),
            "seconds": rounded(self.seconds),
            "sent": self.sent,
            "received": self.received,
            "sent_per_second": rounded(self.sent as f64 / self.seconds),
            "received_per_second": rounded(self.received as f64 / self.seconds),
            "latency_us": self.latencies.map(|it| serde_json::Value::from_iter(named(it))),
            "broker_cpu_us_per_message": self.broker_micros_per_message.map(rounded),
            "bench_busy": rounded(self.busy),
            "bench_was_bottleneck": self.busy >= BUSY_MAX,
            "lost": self.faults.lost,
            "duplicates": self.faults.duplicates,
            "out_of_order": self.faults.out_of_order,
            "damaged": self.faults.damaged,
        });
        format!("{report:#}")
    }
}

/// Prints a line of progress each second on standard error. On a terminal, each line replaces the one before.
pub struct Progress {
    is_quiet: bool,
    is_terminal: bool,
    shown: Reading,
}

impl Progress {
    const CLEAR_LINE: &str = "\r\x1b[K";

    pub fn new(plan: &Plan, start: Reading) -> Self {
        Self { is_quiet: plan.args.quiet, is_terminal: io::stderr().is_terminal(), shown: start }
    }

    pub fn show(&mut self, reading: Reading) {
        let seconds = (reading.time - self.shown.time).as_secs_f64();
        if self.is_quiet || seconds < 1.0 {
            return;
        }
        let column = |now: u64, then: u64| {
            format!("{:>12} ({}/s)", grouped(now as f64), grouped((now - then) as f64 / seconds))
        };
        let (sent, received) =
            (column(reading.sent, self.shown.sent), column(reading.delivered, self.shown.delivered));
        let (start, end) = if self.is_terminal { (Self::CLEAR_LINE, "") } else { ("", "\n") };
        let line = format!("{start}{:4} s   sent {sent}   received {received}{end}", reading.time.as_secs());
        let _ = io::stderr().write_all(line.as_bytes());
        self.shown = reading;
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_terminal && !self.is_quiet {
            let _ = io::stderr().write_all(Self::CLEAR_LINE.as_bytes());
        }
    }
}

/// Formats a number with thousands separators, as in `1,234,567`.
fn grouped(number: f64) -> String {
    let mut text = format!("{number:.0}");
    (1..text.len()).rev().skip(2).step_by(3).for_each(|at| text.insert(at, ','));
    text
}

fn with_unit(micros: f64) -> String {
    match micros {
        ..1e3 => format!("{micros:.0} µs"),
        1e3..1e6 => format!("{:.1} ms", micros / 1e3),
        _ => format!("{:.2} s", micros / 1e6),
    }
}
