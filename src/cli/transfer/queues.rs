//! Moves, copies or counts the messages of queues.

use std::time::{Duration, Instant};

use super::pump::{Pump, Stall};
use super::session::{Login, Refusal, Session};
use super::sighting::Sighting;
use super::survey::reading;
use super::{Mode, Transfer, open_target};
use crate::command::{ConsumerInfo, Destination};

/// Old messages that do not come within this time are taken to be held by another consumer.
const HELD_AFTER: Duration = Duration::from_secs(2);
const FIRST_SILENCE: Duration = Duration::from_millis(2);
/// While new messages keep a queue busy, it is checked this often for old ones.
const CHECK_PERIOD: Duration = Duration::from_secs(1);

impl Transfer<'_> {
    pub fn take_queues(&mut self, queues: &[Destination]) -> anyhow::Result<()> {
        let mut source = Session::open(self.source, Login::Client)?;
        for queue in queues {
            let depth = self.survey.depth(queue)?;
            self.report.turn_to(queue.qualified_name()).depth = depth;
        }
        let (mut rest, mut has_stalled) = (queues.to_vec(), false);
        // A queue of ActiveMQ looks empty while others fill the cache, so the passes go on until one finds nothing.
        loop {
            let (mut has_found, mut next) = (false, Vec::new());
            for queue in rest {
                self.report.turn_to(queue.qualified_name());
                let outcome = match self.mode {
                    Mode::Move => self.drain(&mut source, &queue).map(|has_any| has_found |= has_any),
                    Mode::Copy => self.copy(&mut source, &queue),
                    Mode::Count => self.count(&queue),
                };
                let is_stall = outcome.as_ref().is_err_and(|error| error.is::<Stall>());
                if let Err(error) = outcome {
                    self.report.complain(format!("{error:#}"));
                    // After two stalls in a row, it is the target that is full, and not one of its queues.
                    if is_stall && !has_stalled {
                        source = Session::open(self.source, Login::Client)?;
                        self.target = open_target(self.target_endpoint, self.mode, false)?;
                    } else if !error.is::<Refusal>() {
                        return Err(error);
                    }
                }
                has_stalled = is_stall;
                next.extend(self.report.row().problem.is_none().then_some(queue));
            }
            if !has_found {
                return Ok(());
            }
            rest = next;
        }
    }

    /// Creates the queue at the target, so that even an empty consumer queue collects its virtual topic from now on.
    fn create(&mut self, queue: &Destination) -> anyhow::Result<()> {
        if queue.is_wildcard() { Ok(()) } else { self.target.create(queue) }
    }

    /// Moves at least what the queue held when the move began, and returns whether there was any of that.
    fn drain(&mut self, source: &mut Session, queue: &Destination) -> anyhow::Result<bool> {
        self.create(queue)?;
        // ActiveMQ forgets the ids that a network's consumer has taken, so the messages can be moved back.
        // An exclusive consumer waits until the source has closed that of a killed run, and so keeps the order.
        let info = ConsumerInfo { network_subscription: true, exclusive: true, ..reading(queue.clone(), 0) };
        let mut pump =
            Pump::open(source, &mut self.target, &mut self.report, info, self.survey.started_at())?;
        let (mut silence, mut last_progress) = (Duration::ZERO, Instant::now());
        let is_held = loop {
            let (began, before) = (Instant::now(), pump.old_messages);
            pump.run(silence, |pump| pump.has_seen_new && began.elapsed() >= CHECK_PERIOD)?;
            if pump.has_ended() || !self.survey.has_old_messages(queue)? {
                break false;
            }
            if pump.old_messages > before {
                (silence, last_progress) = (Duration::ZERO, Instant::now());
            } else if last_progress.elapsed() >= HELD_AFTER {
                break true;
            }
            silence = FIRST_SILENCE.max(2 * silence);
        };
        let has_found = pump.old_messages > 0;
        pump.close()?;
        if is_held {
            self.report
                .complain("another consumer holds messages or their groups, or the queue is paused".into());
        }
        Ok(has_found)
    }

    fn copy(&mut self, source: &mut Session, queue: &Destination) -> anyhow::Result<()> {
        self.create(queue)?;
        let (depth, timeout) = (self.survey.depth(queue)?, source.timeout);
        let info = ConsumerInfo { browser: true, ..reading(queue.clone(), 0) };
        let mut pump =
            Pump::open(source, &mut self.target, &mut self.report, info, self.survey.started_at())?;
        pump.run(timeout, |_| false)?;
        anyhow::ensure!(pump.has_ended(), "the source's browser has fallen silent");
        let doubt = pump.close()?.unwrap_or_default().doubt(&mut self.survey, queue, depth)?;
        doubt.into_iter().for_each(|doubt| self.report.complain(doubt));
        Ok(())
    }

    fn count(&mut self, queue: &Destination) -> anyhow::Result<()> {
        if self.report.row().depth.is_none() {
            let mut sighting = Sighting::default();
            self.survey.browse(queue, None, |message| {
                if message.destination.as_ref() == Some(queue) {
                    sighting.add(message);
                }
            })?;
            let doubt =
                if queue.is_wildcard() { None } else { sighting.doubt(&mut self.survey, queue, None)? };
            let row = self.report.row();
            (row.depth, row.problem) =
                (Some(sighting.count), doubt.map(|_| "or more: ActiveMQ's browser can stop early".into()));
        }
        Ok(())
    }
}
