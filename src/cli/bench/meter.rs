//! What all clients share: the checker, the clock and the measurements.

use std::fs;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use bytes::Bytes;
use hdrhistogram::Histogram;

use super::checker::Checker;
use super::plan::Plan;
use super::properties::property_maps;
use crate::command::Millis;

/// The unit of the times in `/proc`, on every architecture that Linux still has.
const CLOCK_TICK: Duration = Duration::from_millis(10);
const LATENCY_MAX: Duration = Duration::from_secs(3600);

pub struct Traffic<'a> {
    pub plan: &'a Plan,
    pub checker: Checker<'a>,
    pub meter: Meter,
    pub properties: Vec<Bytes>,
    pub outstanding_max: u64,
}

/// The counters at one moment.
#[derive(Clone, Copy)]
pub struct Reading {
    pub time: Duration,
    pub sent: u64,
    pub delivered: u64,
    pub waited: Duration,
    pub broker_cpu: Option<Duration>,
}

impl<'a> Traffic<'a> {
    pub fn new(plan: &'a Plan) -> anyhow::Result<Self> {
        let meter = Meter {
            origin: Instant::now(),
            origin_millis: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis,
            warmup: plan.warmup,
            sent: 0,
            waited: Duration::ZERO,
            latencies: Histogram::new_with_max(LATENCY_MAX.as_nanos() as u64, 3)?,
        };
        let (checker, properties) = (Checker::new(plan), property_maps(plan));
        Ok(Self { plan, checker, meter, properties, outstanding_max: plan.outstanding_max() })
    }

    /// Returns how many more deliveries the producers may cause.
    #[inline]
    pub fn room(&self) -> u64 {
        self.outstanding_max.saturating_sub(self.checker.outstanding())
    }

    pub fn reading(&self) -> anyhow::Result<Reading> {
        let broker_cpu = |pid| cpu_time(pid).with_context(|| format!("cannot read /proc/{pid}/stat"));
        Ok(Reading {
            time: self.meter.now(),
            sent: self.meter.sent,
            delivered: self.checker.delivered,
            waited: self.meter.waited,
            broker_cpu: self.plan.args.broker_pid.map(broker_cpu).transpose()?,
        })
    }
}

pub struct Meter {
    origin: Instant,
    origin_millis: Millis,
    warmup: Duration,
    pub sent: u64,
    /// The time for which the loop had nothing to do.
    pub waited: Duration,
    /// The latencies, in nanoseconds.
    pub latencies: Histogram<u64>,
}

impl Meter {
    /// Restarts the clock at 0.
    pub fn start(&mut self) {
        (self.origin_millis, self.origin) = (self.wall_clock(self.now()), Instant::now());
    }

    pub fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    pub fn wall_clock(&self, time: Duration) -> Millis {
        self.origin_millis + time.as_millis() as Millis
    }

    #[inline]
    pub fn record(&mut self, sent: Duration, received: Duration) {
        if sent >= self.warmup {
            self.latencies.saturating_record(received.saturating_sub(sent).as_nanos() as u64);
        }
    }
}

/// Returns the process's CPU time, in user and kernel mode, over all threads.
fn cpu_time(pid: u32) -> Option<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The second field is the program's name, in brackets, and may hold anything.
    let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    ticks.map(|ticks| Some(CLOCK_TICK * ticks.parse().ok()?)).sum()
}
