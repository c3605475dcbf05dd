//! The mirror as a whole: a standby or a master, and the loop of requests and answers that drives either.

use std::io;

use super::cache::Cache;
use super::changes::Changes;
use super::context::{Context, Options, Purpose};
use super::database::{Database, Lease, Request};
use super::master::Master;
use super::standby::Standby;
use crate::command::Millis;
use crate::store::StoreError;
use crate::store::disk::{Disk, FileName};

pub enum Part {
    Standby(Standby),
    Master(Box<Master>),
}

pub struct State {
    pub cx: Context,
    pub part: Part,
    /// The error that has stopped the mirror.
    failure: Option<String>,
}

impl State {
    pub fn new(
        disk: Box<dyn Disk>,
        database: Box<dyn Database>,
        options: Options,
    ) -> Result<Self, StoreError> {
        let mut cache = Cache::open(disk, options.boot.clone())?;
        match options.purpose {
            // The directory becomes the new store's cache only when the copy is complete.
            #[cfg(feature = "cli")]
            Purpose::Push => cache.origin = None,
            purpose if cache.origin.is_none() && !cache.list()?.is_empty() => {
                let push = "copy it to the database with `wireloop store push`, or ";
                let advice = if purpose == Purpose::Serve { push } else { "" };
                return Err(StoreError::Database(format!(
                    "{} holds a store of its own, and is not a cache; {advice}name an empty directory",
                    cache.disk.directory().display()
                )));
            }
            _ => {}
        }
        let cx = Context { cache, database, options, sent_at: None, retry_at: 0, trouble: None };
        Ok(Self { cx, part: Part::Standby(Standby::default()), failure: None })
    }

    /// Takes the answer that has come, and sends the request that is due.
    pub fn work(&mut self) -> Result<(), StoreError> {
        self.guarded(Self::receive)?;
        self.send_if_due()
    }

    pub fn send_if_due(&mut self) -> Result<(), StoreError> {
        self.guarded(|state| {
            let is_due = state.due().is_some_and(|due| due <= state.cx.now());
            match &mut state.part {
                Part::Standby(standby) if is_due => standby.send(&mut state.cx),
                Part::Master(master) if is_due => master.send(&mut state.cx)?,
                _ => {}
            }
            Ok(())
        })
    }

    /// Runs a step unless the mirror has stopped, and stops it if the step fails.
    fn guarded(&mut self, step: impl FnOnce(&mut Self) -> Result<(), StoreError>) -> Result<(), StoreError> {
        match &self.failure {
            Some(cause) => Err(StoreError::Database(cause.clone())),
            None => step(self).inspect_err(|error| self.failure = Some(error.to_string())),
        }
    }

    fn receive(&mut self) -> Result<(), StoreError> {
        let answer = self.cx.database.receive();
        let answered = answer.and_then(|answer| Some((answer, self.cx.sent_at.take()?)));
        match (&mut self.part, answered) {
            (Part::Standby(standby), Some((answer, sent_at))) => {
                if let Some(lease) = standby.take(&mut self.cx, answer)? {
                    let rows = std::mem::take(&mut standby.replica.files).into_values();
                    let changes = Changes::new(rows, lease.epoch.number, lease.position);
                    self.begin_epoch(&lease, changes, sent_at)?;
                }
            }
            (Part::Master(master), Some((answer, sent_at))) => master.take(&mut self.cx, answer, sent_at)?,
            (_, None) => {}
        }
        if let Part::Master(master) = &mut self.part {
            master.maintain(&mut self.cx);
        }
        Ok(())
    }

    fn begin_epoch(&mut self, lease: &Lease, changes: Changes, sent_at: Millis) -> Result<(), StoreError> {
        let (master, cache) = (Master::new(lease, changes, sent_at), &mut self.cx.cache);
        let origin = master.confirmed;
        self.part = Part::Master(Box::new(master));
        if cache.origin.is_none() {
            return Ok(());
        }
        cache.advance(origin).map_err(cache.failure("write to"))?;
        // A new store has written nothing before its format file, and a push writes that file last.
        let names = cache.list()?;
        let mut others = names.iter().filter(|name| **name != FileName::NewFormat);
        if !names.contains(&FileName::Format)
            && others.any(|name| cache.disk.len(*name).is_ok_and(|len| len > 0))
        {
            let database = self.cx.database.name();
            return Err(StoreError::Database(format!(
                "{database} holds a part of a store; run `wireloop store push` again"
            )));
        }
        Ok(())
    }

    /// Returns when the next request is due, unless one is under way.
    fn due(&self) -> Option<Millis> {
        let due = match &self.part {
            _ if self.cx.sent_at.is_some() => return None,
            Part::Standby(standby) => standby.due(&self.cx),
            Part::Master(master) => master.due(&self.cx),
        };
        Some(due.max(self.cx.retry_at))
    }

    /// Returns when [`Self::work`] must be called, even without an event.
    pub fn deadline(&self) -> Option<Millis> {
        let now = self.cx.now();
        let of_master = match &self.part {
            _ if self.failure.is_some() => Some(now),
            Part::Master(master) if master.successor.is_some() => Some(now),
            Part::Master(master) => Some(master.lease_end(&self.cx)).filter(|end| *end > now),
            Part::Standby(_) => None,
        };
        [self.due(), self.cx.database.deadline(), of_master].into_iter().flatten().min()
    }

    /// Sleeps until there is something to do, but no longer than `until`, and does it.
    pub fn wait(&mut self, until: Millis) -> Result<(), StoreError> {
        let deadline = self.deadline().map_or(until, |deadline| deadline.min(until));
        self.cx.database.wait(deadline);
        self.work()
    }

    /// Returns the master, unless another broker has taken over.
    pub fn master(&mut self) -> io::Result<(&mut Master, &mut Context)> {
        match &mut self.part {
            Part::Master(master) if master.successor.is_none() => Ok((master, &mut self.cx)),
            _ => Err(io::Error::other("another broker has taken over")),
        }
    }

    /// Waits until the master is done. It gives up when the database has confirmed nothing for as long as a lease lasts.
    pub fn wait_for_master(&mut self, is_done: impl Fn(&Master) -> bool) -> io::Result<()> {
        let mut progress = None;
        loop {
            let (master, cx) = self.master()?;
            let (now, position) = (cx.now(), master.confirmed.position);
            let (_, until) = *progress.insert(
                progress
                    .filter(|(known, _)| *known == position)
                    .unwrap_or((position, now + cx.options.lease)),
            );
            if is_done(master) {
                return Ok(());
            }
            if now >= until {
                let silence = || format!("{} does not answer", cx.database.name());
                return Err(io::Error::other(
                    cx.trouble.as_ref().map_or_else(silence, |(cause, _)| cause.clone()),
                ));
            }
            self.wait(until).map_err(io::Error::other)?;
        }
    }

    /// Commits what is left and ends the lease, so that a standby takes over at once. The lease ends by itself otherwise.
    pub fn release(&mut self) {
        let is_running = self.failure.is_none() && self.cx.trouble.is_none();
        if is_running && let Err(error) = self.wait_for_master(Master::is_level) {
            log::warn!("the last changes were not committed: {error}");
        }
        let Ok((master, cx)) = self.master() else { return };
        let (epoch, until) = (master.confirmed.epoch, master.lease_end(cx));
        let mut is_sent = false;
        while cx.now() < until {
            match cx.sent_at {
                None if std::mem::replace(&mut is_sent, true) => break,
                None => cx.send(Request::Release(epoch)),
                Some(_) if cx.database.receive().is_some() => cx.sent_at = None,
                Some(_) => cx.database.wait(cx.database.deadline().map_or(until, |at| at.min(until))),
            }
        }
        self.step_down();
    }

    pub fn step_down(&mut self) {
        self.cx.database.reset();
        self.cx.sent_at = None;
        self.part = Part::Standby(Standby::resumed());
    }
}
