//! The order of a run in one thread: connect, send and measure, close.

use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};

use super::client::{Client, Stage};
use super::clients::Clients;
use super::consumer::Consumer;
use super::options::Half;
use super::outcome::{Ending, Outcome, Shortfall};
use super::plan::Plan;
use super::producer::Producer;
use super::progress::Counters;
use crate::config::Wire;

/// The most handshakes at a time, which is few enough for any listener's backlog.
const HANDSHAKES_MAX: usize = 100;
/// How often consumers acknowledge what does not fill a range.
const TICK: Duration = Duration::from_millis(250);
/// After Ctrl-C, the run waits this long for the messages that are still under way.
const INTERRUPT_GRACE: Duration = Duration::from_secs(3);
/// Messages that count as dropped still come if only the connection was lost. The run waits until none has for this long.
const LINGER: Duration = Duration::from_secs(1);
/// A stage has missed its rate if it has sent less than this share, and is further behind than a hiccup explains.
const RATE_SHARE_MIN: f64 = 0.95;
const HICCUP: Duration = Duration::from_millis(50);
/// The unit of the times in `/proc`, on every architecture that Linux still has.
const CLOCK_TICK: Duration = Duration::from_millis(10);

pub struct Driver<'a> {
    plan: &'a Plan,
    clients: Clients<'a>,
    broker_pid: Option<u32>,
    /// The clients that stay open until all has arrived.
    listeners: Range<usize>,
    /// At a fixed rate: the number of messages whose producers have been woken, the stage that is under way, and how many
    /// messages had been sent when it began.
    released: u64,
    stage: (usize, u64),
    shortfall: Option<Shortfall>,
    interrupted_at: Option<Duration>,
}

/// The counters at one moment.
#[derive(Clone, Copy)]
struct Reading {
    time: Duration,
    sent: u64,
    received: u64,
    waited: Duration,
    broker_cpu: Option<Duration>,
}

impl<'a> Driver<'a> {
    /// Opens all connections, except those of a drain, whose backlog would start to flow.
    pub fn connect(plan: &'a Plan, broker_pid: Option<u32>) -> anyhow::Result<Self> {
        let (args, mut clients) = (&plan.args, Clients::new(plan)?);
        let client = |producer: Option<Producer>, consumer: Option<Consumer>| {
            let mut client = Client::default();
            (client.producer, client.consumer) = (producer.map(Box::new), consumer.map(Box::new));
            client
        };
        let producers = (0..args.producers).filter(|_| args.only != Some(Half::Drain));
        let producers = clients.add(producers.map(|index| {
            client(Some(Producer::new(index, plan)), args.request_reply.then(|| Consumer::new(index, true)))
        }));
        let consumers = (0..args.consumers).filter(|_| args.only != Some(Half::Fill) || args.durable);
        let consumers = clients.add(consumers.map(|index| client(None, Some(Consumer::new(index, false)))));
        let idle = clients.add((0..args.idle).map(|_| Client::default()));

        let (listeners, stage) = (if args.request_reply { 0 } else { consumers.start }..idle.end, (0, 0));
        let mut driver = Self {
            plan,
            clients,
            broker_pid,
            listeners,
            released: 0,
            stage,
            shortfall: None,
            interrupted_at: None,
        };
        driver.reading()?;
        driver.drive_to_stage(idle, Stage::Open)?;
        if args.only != Some(Half::Drain) {
            driver.drive_to_stage(consumers.clone(), Stage::Open)?;
        }
        if args.only == Some(Half::Fill) {
            driver.drive_to_stage(consumers, Stage::Closed)?;
        }
        driver.drive_to_stage(producers, Stage::Open).map(|()| driver)
    }

    /// Runs from `origin` on, and closes. A failure is part of the outcome, so that what was measured is kept.
    pub fn run(mut self, origin: Instant, counters: &Counters) -> Outcome {
        self.clients.traffic.meter.start(origin);
        let (mut first, mut ending) = (None, Ending::Complete);
        if let Err(error) = self.measure(&mut first, &mut ending, counters) {
            ending = Ending::Failed(format!("{}: {error:#}", self.plan.broker.url));
        }
        let mut last = self.reading().unwrap_or_else(|_| self.reading_with(None));
        self.judge_stages(self.interrupted_at.unwrap_or(last.time), true);
        self.clients.traffic.end_seconds(last.time);
        self.clients.traffic.end_second(last.time);
        self.clients.traffic.end_open_pause();
        let has_lingered = ending == Ending::Complete && self.clients.traffic.checker.has_dropped();
        if has_lingered || matches!(ending, Ending::Stalled(_)) {
            last.time = last.time.saturating_sub(self.clients.last_activity.elapsed());
        }
        // A duplicate may still come while the clients close.
        if let (Ending::Complete, Err(error)) =
            (&ending, (ending == Ending::Complete).then(|| self.close()).transpose())
        {
            ending = Ending::Failed(format!("{}: {error:#}", self.plan.broker.url));
        }
        self.into_outcome([first.unwrap_or(last), last], ending)
    }

    fn into_outcome(self, [first, last]: [Reading; 2], ending: Ending) -> Outcome {
        let (mut faults, meter) = (self.clients.traffic.checker.faults(), self.clients.traffic.meter);
        // Only a broker that has fallen silent is known to have lost what is missing.
        let unchecked =
            if matches!(ending, Ending::Stalled(_)) { 0 } else { std::mem::take(&mut faults.lost) };
        let seconds = last.time.saturating_sub(first.time).as_secs_f64().max(1e-6);
        Outcome {
            measured: first.time..last.time.max(first.time),
            sent: last.sent - first.sent,
            received: last.received - first.received,
            hurried: meter.hurried,
            latencies: meter.latencies,
            longest_pause: meter.longest_pause,
            series: meter.series,
            broker_cpu: last.broker_cpu.zip(first.broker_cpu).map(|(last, first)| last.saturating_sub(first)),
            busy: (1.0 - (last.waited - first.waited).as_secs_f64() / seconds).max(0.0),
            faults,
            unchecked,
            failovers: self.clients.failovers,
            shortfall: self.shortfall,
            was_interrupted: self.interrupted_at.is_some(),
            ending,
        }
    }

    fn close(&mut self) -> anyhow::Result<()> {
        self.drive_to_stage(self.listeners.clone(), Stage::Closed)?;
        let mut cleaner = Client::default();
        cleaner.is_cleaner = true;
        let is_needed = self.plan.args.name.is_none() && self.plan.broker.wire == Wire::OpenWire;
        let cleaner = self.clients.add(is_needed.then_some(cleaner).into_iter());
        self.drive_to_stage(cleaner.clone(), Stage::Open)?;
        self.drive_to_stage(cleaner, Stage::Closed)
    }

    /// Opens or closes the clients, some at a time.
    fn drive_to_stage(&mut self, clients: Range<usize>, goal: Stage) -> anyhow::Result<()> {
        for start in clients.clone().step_by(HANDSHAKES_MAX) {
            let (batch, since) = (start..clients.end.min(start + HANDSHAKES_MAX), Instant::now());
            self.clients.last_activity = since;
            while self.clients.all[batch.clone()].iter().any(|client| client.stage != goal) {
                for index in batch.clone() {
                    match (self.clients.all[index].stage, goal) {
                        (Stage::Closed, Stage::Open) => self.clients.open(index)?,
                        (Stage::Open, Stage::Closed) => self.clients.all[index].close(self.plan),
                        _ => continue,
                    }
                    self.clients.ready.push(index);
                }
                ensure!(
                    !self.is_silent(),
                    self.with_last_loss(format!("the broker did not answer within {:?}", self.plan.timeout))
                );
                ensure!(
                    !self.plan.is_interrupted() || since.elapsed() < INTERRUPT_GRACE,
                    "stopped while the broker did not answer"
                );
                self.clients.turn(TICK)?;
            }
        }
        Ok(())
    }

    fn with_last_loss(&self, text: String) -> String {
        let cause = self
            .clients
            .last_loss
            .as_ref()
            .filter(|_| self.clients.all.iter().any(|it| it.stage != Stage::Open));
        cause.map_or_else(|| text.clone(), |cause| format!("{text} (the last try to connect: {cause:#})"))
    }

    /// Runs until all is sent and received. `first` gets the reading at the end of the warm-up.
    fn measure(
        &mut self,
        first: &mut Option<Reading>,
        ending: &mut Ending,
        counters: &Counters,
    ) -> anyhow::Result<()> {
        let (plan, mut next_tick, mut has_started) = (self.plan, TICK, false);
        self.clients.last_activity = Instant::now();
        if plan.args.only == Some(Half::Drain) {
            *first = Some(self.reading()?);
            self.drive_to_stage(0..plan.args.consumers as usize, Stage::Open)?;
        } else {
            self.clients.producing = plan.args.producers as usize;
        }
        while !self.is_complete() {
            let now = self.clients.traffic.meter.now();
            self.clients.traffic.end_seconds(now);
            if first.is_none() && now >= plan.measure_from {
                *first = Some(self.reading()?);
            }
            if now >= plan.send_from && !std::mem::replace(&mut has_started, true) {
                self.clients.wake_producers();
            }
            if plan.is_interrupted() && self.interrupted_at.is_none() {
                self.judge_stages(now, true);
                self.interrupted_at = Some(now);
                (0..self.clients.all.len()).for_each(|index| self.clients.ready.push(index));
            }
            if now >= next_tick {
                next_tick = now + TICK;
                if let Some(end) = self.tick(now, counters) {
                    *ending = end;
                    break;
                }
            }
            let starts = [plan.send_from, plan.measure_from].into_iter().filter(|at| *at > now);
            let deadline = starts.chain(self.follow_schedule(now)).fold(next_tick, Ord::min);
            self.clients.turn(deadline.saturating_sub(now))?;
        }
        Ok(())
    }

    /// Does the work that need not be done in each turn, and returns how the run ends if it must end early.
    fn tick(&mut self, now: Duration, counters: &Counters) -> Option<Ending> {
        let Clients { all, ready, traffic, producing, last_activity, .. } = &mut self.clients;
        let acknowledgers = all.iter_mut().map(|client| client.acknowledge_leftovers(self.plan)).enumerate();
        acknowledgers.filter(|(_, has_sent)| *has_sent).for_each(|(index, _)| ready.push(index));
        counters.set(traffic.meter.sent, traffic.meter.received);

        // Silence is to be expected until the next message is due, or until a transaction is full.
        let is_early = self
            .plan
            .schedule
            .as_ref()
            .map_or(now < self.plan.send_from, |it| traffic.meter.sent >= it.due_count(now));
        let is_nothing_owed = traffic.checker.outstanding() == 0
            || self.plan.args.transaction.is_some()
            || self.plan.args.only.is_some();
        if *producing > 0
            && is_early
            && is_nothing_owed
            && traffic.disconnected == 0
            && !self.plan.is_interrupted()
        {
            *last_activity = Instant::now();
        }
        let is_drain = self.plan.args.only == Some(Half::Drain);
        if self.interrupted_at.is_some_and(|at| is_drain || now >= at + INTERRUPT_GRACE) {
            return Some(Ending::Interrupted);
        }
        (self.is_silent() && !self.is_complete()).then(|| match self.clients.traffic.disconnected {
            0 => Ending::Stalled(self.plan.timeout),
            _ => Ending::Failed(self.with_last_loss(format!(
                "{}: no broker came back within {:?}",
                self.plan.broker.url, self.plan.timeout
            ))),
        })
    }

    fn is_complete(&self) -> bool {
        let checker = &self.clients.traffic.checker;
        let may_come = || checker.has_dropped() && !self.is_silent_for(LINGER.min(self.plan.timeout / 2));
        self.clients.producing == 0
            && (self.plan.args.only == Some(Half::Fill) || (checker.outstanding() == 0 && !may_come()))
    }

    fn is_silent(&self) -> bool {
        self.is_silent_for(self.plan.timeout)
    }

    fn is_silent_for(&self, time: Duration) -> bool {
        let work = Duration::from_nanos(self.plan.args.work.map_or(0, |work| work.most));
        self.clients.last_activity.elapsed() > time + work
    }

    /// Wakes the producers of the messages that have fallen due, and returns when the next message does or the stage ends.
    fn follow_schedule(&mut self, now: Duration) -> Option<Duration> {
        let (schedule, producers) = (self.plan.schedule.as_ref()?, u64::from(self.plan.args.producers));
        if schedule.due_time(self.released).is_some_and(|due| due <= now) {
            let due = schedule.due_count(now);
            for number in (self.released..due).take(producers as usize) {
                self.clients.ready.push((number % producers) as usize);
            }
            self.released = due;
        }
        self.judge_stages(now, false);
        let stage_end = schedule.pieces.get(self.stage.0).map(|stage| stage.end());
        schedule.due_time(self.released).into_iter().chain(stage_end).min()
    }

    /// Notes the worst of the stages that have ended below their rates. With `is_last`, the current one ends now.
    fn judge_stages(&mut self, now: Duration, is_last: bool) {
        let Some(schedule) = self.plan.schedule.as_ref().filter(|_| self.interrupted_at.is_none()) else {
            return;
        };
        while let Some(stage) =
            schedule.pieces.get(self.stage.0).filter(|it| now >= it.end() || (is_last && now > it.start))
        {
            let (end, sent) = (now.min(stage.end()), self.clients.traffic.meter.sent);
            let (due, seconds) =
                (schedule.due_count(end).min(stage.first + stage.count), (end - stage.start).as_secs_f64());
            let [asked, reached] =
                [due - stage.first, sent - self.stage.1].map(|count| count as f64 / seconds);
            let is_behind = schedule.due_time(sent).is_some_and(|due| due + HICCUP < end);
            if is_behind && reached < RATE_SHARE_MIN * asked && stage.start >= self.plan.measure_from {
                self.shortfall =
                    Shortfall::worse(self.shortfall, Some(Shortfall { asked, reached, from: stage.start }));
            }
            self.stage = (self.stage.0 + 1, sent);
        }
    }

    fn reading(&self) -> anyhow::Result<Reading> {
        let broker_cpu = |pid| cpu_time(pid).with_context(|| anyhow!("cannot read /proc/{pid}/stat"));
        Ok(self.reading_with(self.broker_pid.map(broker_cpu).transpose()?))
    }

    fn reading_with(&self, broker_cpu: Option<Duration>) -> Reading {
        let meter = &self.clients.traffic.meter;
        Reading {
            time: meter.now(),
            sent: meter.sent,
            received: meter.received,
            waited: meter.waited,
            broker_cpu,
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
