//! The state that all connections share: the time, the budgets, and the lists of peers that need attention.

use std::collections::VecDeque;
use std::fmt;

use super::budget::{BUDGET_MIN, InputBudget, OutputBudget};
use super::clock::{Clock, Timers};
use super::failure_log::FailureLog;
use super::large_output::LargeOutput;
use super::listener::Listener;
use super::pacer::Pacer;
use super::transport::CloseReason;
use crate::broker::PeerId;
use crate::config::Settings;
use crate::openwire::SharedFrames;

const WRITES_PER_SPARE_READ: usize = 64;
const SPARE_READS_MAX: usize = 16;

/// A turn visits only the peers in these lists, so idle ones cost nothing.
pub struct Context {
    /// The peers to read from. One that has used up its share of reads goes to the back.
    pub scheduled: VecDeque<PeerId>,
    /// The connections that have output to write.
    pub dirty: Vec<PeerId>,
    pub ended: Vec<(PeerId, CloseReason)>,
    pub dead: Vec<PeerId>,
    /// The host's watched consumers that have got output.
    pub readable: VecDeque<PeerId>,
    /// The number of writes in this turn so far.
    pub writes: usize,
    /// Reads that this turn may make beyond the connections' own shares.
    pub spare_reads: usize,

    pub listeners: Vec<Listener>,
    pub needs_login: bool,
    /// While this is set, nothing is written to a messaging connection.
    pub is_suspended: bool,
    /// Whether deliveries may be written during dispatch. A master on a database checks its lease first.
    pub writes_early: bool,
    pub clock: Clock,
    pub timers: Timers,
    pub pacer: Pacer,
    pub input: InputBudget,
    pub output: OutputBudget,
    pub large: LargeOutput,
    pub shared_frames: SharedFrames,
    pub failure_log: FailureLog,
}

impl Context {
    pub fn new(settings: &Settings) -> Self {
        let budget = budget_of(settings);
        Self {
            scheduled: VecDeque::new(),
            dirty: Vec::new(),
            ended: Vec::new(),
            dead: Vec::new(),
            readable: VecDeque::new(),
            writes: 0,
            spare_reads: 0,
            listeners: Vec::new(),
            needs_login: settings.access.checks_logins(),
            is_suspended: false,
            writes_early: true,
            clock: Clock::new(),
            timers: Timers::default(),
            pacer: Pacer::default(),
            input: InputBudget::new(budget),
            output: OutputBudget::new(budget),
            large: LargeOutput::new(budget),
            shared_frames: SharedFrames::default(),
            failure_log: FailureLog::default(),
        }
    }

    pub fn apply(&mut self, settings: &Settings) {
        let budget = budget_of(settings);
        self.needs_login = settings.access.checks_logins();
        (self.input.limit, self.output.limit) = (budget, budget);
        self.large.set_limit(budget);
    }

    /// Grants spare reads in proportion to the last turn's writes. A turn that writes to a thousand sockets
    /// must have read enough to make each write worth its system call.
    pub fn begin_turn(&mut self) {
        self.spare_reads = (std::mem::take(&mut self.writes) / WRITES_PER_SPARE_READ).min(SPARE_READS_MAX);
    }

    pub fn has_work(&self) -> bool {
        !self.scheduled.is_empty()
            || !self.dirty.is_empty()
            || !self.ended.is_empty()
            || self.input.can_serve()
            || self.large.can_serve()
            || self.listeners.iter().any(|listener| listener.is_ready)
    }

    pub fn log_failure(&mut self, line: fmt::Arguments<'_>) {
        self.failure_log.log(self.clock.now(), &mut self.timers, line);
    }
}

fn budget_of(settings: &Settings) -> usize {
    usize::try_from(settings.limits.memory).unwrap_or(usize::MAX).max(BUDGET_MIN)
}
