//! The mio loop, and the order of a run.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use mio::{Events, Poll, Token};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Half;
use super::client::{Client, Role, Stage};
use super::consumer::Consumer;
use super::meter::{Reading, Traffic};
use super::plan::Plan;
use super::producer::{Pause, Producer};
use super::report::{Progress, Report};

const READ_LEN: usize = 256 * 1024;
/// The most handshakes at a time, which is few enough for any listener's backlog.
const HANDSHAKES_MAX: usize = 100;
/// How often consumers acknowledge what does not fill a range.
const TICK: Duration = Duration::from_millis(250);
/// How late the system may wake a sleeper.
const OVERSLEEP: Duration = Duration::from_micros(150);

pub fn run(plan: &Plan) -> anyhow::Result<Report> {
    Driver::new(plan)?.run().with_context(|| format!("tcp://{}", plan.address))
}

struct Driver<'a> {
    plan: &'a Plan,
    traffic: Traffic<'a>,
    poll: Poll,
    events: Events,
    buffer: Vec<u8>,
    /// The producers come first, so a producer's index is also its index here.
    clients: Vec<Client>,
    ready: Queue,
    /// Producers that wait for the consumers.
    held_back: Queue,
    /// The number of producers that have started and not finished.
    producing: usize,
    /// At a fixed rate, the number of messages whose producers have been woken.
    released: u64,
    last_activity: Instant,
}

impl<'a> Driver<'a> {
    fn new(plan: &'a Plan) -> anyhow::Result<Self> {
        let args = &plan.args;
        allow_descriptors(u64::from(args.producers + args.consumers + args.idle))?;
        Ok(Self {
            plan,
            traffic: Traffic::new(plan)?,
            poll: Poll::new()?,
            events: Events::with_capacity(1024),
            buffer: vec![0; READ_LEN],
            clients: Vec::new(),
            ready: Queue::default(),
            held_back: Queue::default(),
            producing: 0,
            released: 0,
            last_activity: Instant::now(),
        })
    }

    fn run(mut self) -> anyhow::Result<Report> {
        let (plan, args) = (self.plan, &self.plan.args);
        let producers = if args.only == Some(Half::Drain) { 0 } else { args.producers };
        let producers =
            self.add((0..producers).map(|index| Role::Producer(Producer::new(index, plan).into())));
        let consumers = if args.only == Some(Half::Fill) && !args.durable { 0 } else { args.consumers };
        let consumers = self.add((0..consumers).map(|index| Role::Consumer(Consumer::new(index))));
        let idle = self.add((0..args.idle).map(|_| Role::Idle));

        self.drive_to_stage(idle.clone(), Stage::Open)?;
        // Take a reading first, since a backlog starts to flow as soon as its first consumer subscribes.
        let before_consumers = self.traffic.reading()?;
        self.drive_to_stage(consumers.clone(), Stage::Open)?;
        if args.only == Some(Half::Fill) {
            self.drive_to_stage(consumers.clone(), Stage::Closed)?;
        }
        self.drive_to_stage(producers.clone(), Stage::Open)?;
        let start = match args.only {
            Some(Half::Drain) => before_consumers,
            _ => self.start_producers(producers)?,
        };
        let (readings, is_stalled) = self.measure(start)?;
        if !is_stalled {
            self.drive_to_stage(consumers.start..idle.end, Stage::Closed)?;
            let cleaner = self.add(args.name.is_none().then_some(Role::Cleaner).into_iter());
            self.drive_to_stage(cleaner.clone(), Stage::Open)?;
            self.drive_to_stage(cleaner, Stage::Closed)?;
        }
        Ok(Report::new(&self.traffic, readings, is_stalled))
    }

    fn add(&mut self, roles: impl Iterator<Item = Role>) -> Range<usize> {
        let start = self.clients.len();
        self.clients.extend(roles.map(Client::new));
        start..self.clients.len()
    }

    /// Opens or closes the clients, some at a time.
    fn drive_to_stage(&mut self, clients: Range<usize>, goal: Stage) -> anyhow::Result<()> {
        for start in clients.clone().step_by(HANDSHAKES_MAX) {
            let batch = start..clients.end.min(start + HANDSHAKES_MAX);
            for index in batch.clone() {
                match goal {
                    Stage::Open => self.clients[index].open(self.plan, self.poll.registry(), Token(index))?,
                    _ => self.clients[index].close(self.plan),
                }
                self.ready.push(index);
            }
            self.last_activity = Instant::now();
            while self.clients[batch.clone()].iter().any(|client| client.stage != goal) {
                ensure!(!self.is_stalled(), "the broker did not answer within {:?}", self.plan.args.timeout);
                self.turn(TICK)?;
            }
        }
        Ok(())
    }

    fn start_producers(&mut self, producers: Range<usize>) -> anyhow::Result<Reading> {
        self.producing = producers.len();
        producers.for_each(|index| self.ready.push(index));
        self.traffic.meter.start();
        self.traffic.reading()
    }

    /// Runs until all is sent and received. Returns the first and last readings, and whether the run stalled.
    fn measure(&mut self, mut first: Reading) -> anyhow::Result<([Reading; 2], bool)> {
        let mut progress = Progress::new(self.plan, first);
        let mut warmup = Some(self.plan.warmup).filter(|warmup| !warmup.is_zero());
        let (mut next_tick, mut has_woken_all) = (first.time + TICK, false);
        while !self.is_complete() && !self.is_stalled() {
            let now = self.traffic.meter.now();
            if warmup.take_if(|warmup| now >= *warmup).is_some() {
                first = self.traffic.reading()?;
            }
            if self.producing > 0
                && self.plan.is_interrupted()
                && !std::mem::replace(&mut has_woken_all, true)
            {
                (0..self.plan.args.producers as usize).for_each(|index| self.ready.push(index));
            }
            if now >= next_tick {
                next_tick = now + TICK;
                self.acknowledge_leftovers();
                progress.show(self.traffic.reading()?);
            }
            let deadline =
                [self.release_due_messages(now), warmup].into_iter().flatten().fold(next_tick, Ord::min);
            self.turn(deadline.saturating_sub(now))?;
        }
        let mut last = self.traffic.reading()?;
        if !self.is_complete() {
            last.time = last.time.saturating_sub(self.last_activity.elapsed());
        }
        Ok(([first, last], !self.is_complete()))
    }

    fn is_complete(&self) -> bool {
        self.producing == 0
            && (self.plan.args.only == Some(Half::Fill) || self.traffic.checker.outstanding() == 0)
    }

    fn is_stalled(&self) -> bool {
        // At a slow rate, silence is to be expected until a transaction is full.
        let expected = self.plan.due_time(self.plan.args.transaction.unwrap_or(1).into()).unwrap_or_default();
        self.last_activity.elapsed() > self.plan.args.timeout + expected
    }

    fn acknowledge_leftovers(&mut self) {
        for (index, client) in self.clients.iter_mut().enumerate() {
            if client.acknowledge_leftovers(self.plan) {
                self.ready.push(index);
            }
        }
    }

    /// Wakes the producers of the messages that have fallen due, and returns when the next message does.
    fn release_due_messages(&mut self, now: Duration) -> Option<Duration> {
        let (due, producers) = (self.plan.due_count(now)?, u64::from(self.plan.args.producers));
        for number in (self.released..due).take(producers as usize) {
            self.ready.push((number % producers) as usize);
        }
        self.released = due;
        self.plan.due_time(due).filter(|_| Some(due) < self.plan.count)
    }

    fn turn(&mut self, timeout: Duration) -> anyhow::Result<()> {
        self.wait(timeout)?;
        for event in &self.events {
            if let Some(wire) = &mut self.clients[event.token().0].wire {
                wire.notice(event);
                self.ready.push(event.token().0);
            }
        }
        for _ in 0..self.ready.order.len() {
            let Some(index) = self.ready.pop() else { break };
            self.serve(index)?;
        }
        let share = self.traffic.outstanding_max / u64::from(self.plan.args.producers);
        for _ in 0..self.traffic.room().div_ceil(share.max(1)) {
            let Some(index) = self.held_back.pop() else { break };
            self.ready.push(index);
        }
        Ok(())
    }

    /// Polls. A poll's timeout is in whole milliseconds, and the rounding would show as latency at a fixed
    /// rate. So the last millisecond is spent in a sleep if no delivery is expected, and in a spin otherwise.
    fn wait(&mut self, timeout: Duration) -> anyhow::Result<()> {
        let (is_busy, since) = (!self.ready.order.is_empty(), Instant::now());
        let timeout = if is_busy { Duration::ZERO } else { timeout.saturating_sub(OVERSLEEP) };
        let whole_millis = Duration::from_millis(timeout.as_millis() as u64);
        match self.poll.poll(&mut self.events, Some(whole_millis)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
            _ if is_busy => return Ok(()),
            _ if !whole_millis.is_zero() || !self.events.is_empty() => {}
            _ if self.traffic.checker.outstanding() == 0 => thread::sleep(timeout),
            _ => thread::yield_now(),
        }
        self.traffic.meter.waited += since.elapsed();
        Ok(())
    }

    /// Gives one client its turn: one read, a batch of sends, and a write.
    fn serve(&mut self, index: usize) -> anyhow::Result<()> {
        let client = &mut self.clients[index];
        let (was_connected, sent_before) = (client.wire.is_some(), self.traffic.meter.sent);
        let has_input = client.receive(&mut self.buffer, &mut self.traffic)?;
        let pause = if self.producing > 0 { client.produce(&mut self.traffic) } else { Pause::Event };
        if has_input || self.traffic.meter.sent > sent_before {
            self.last_activity = Instant::now();
        }
        if pause == Pause::Consumers {
            self.held_back.push(index);
        }
        match (&mut client.wire, &client.role) {
            (Some(wire), _) => {
                wire.flush()?;
                if wire.is_readable
                    || pause == Pause::Turn
                    || (pause == Pause::Socket && !wire.is_congested())
                {
                    self.ready.push(index);
                }
            }
            (None, Role::Producer(producer)) if was_connected => {
                match producer.is_finished(self.plan, self.traffic.meter.now()) {
                    true => self.producing -= 1,
                    false => client.open(self.plan, self.poll.registry(), Token(index))?,
                }
            }
            (None, _) => {}
        }
        Ok(())
    }
}

/// A queue of clients in order of arrival, in which each appears at most once.
#[derive(Default)]
struct Queue {
    order: VecDeque<usize>,
    is_queued: Vec<bool>,
}

impl Queue {
    fn push(&mut self, index: usize) {
        self.is_queued.resize(self.is_queued.len().max(index + 1), false);
        if !std::mem::replace(&mut self.is_queued[index], true) {
            self.order.push_back(index);
        }
    }

    fn pop(&mut self) -> Option<usize> {
        self.order.pop_front().inspect(|&index| self.is_queued[index] = false)
    }
}

fn allow_descriptors(connections: u64) -> anyhow::Result<()> {
    const OTHER_DESCRIPTORS: u64 = 32;
    let (needed, limit) = (connections + OTHER_DESCRIPTORS, getrlimit(Resource::Nofile));
    if limit.current.is_some_and(|current| current < needed) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(needed), ..limit }).with_context(|| {
            format!("{connections} connections need a hard limit of {needed} open files (ulimit -Hn)")
        })?;
    }
    Ok(())
}
