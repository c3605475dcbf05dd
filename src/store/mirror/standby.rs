//! A standby follows the database, and takes the lease once its cache is level and the master has fallen silent.
//!
//! It measures that silence on its own clock, from the answer that first showed the last renewal. The master measures
//! its lease from before it sent that renewal. So no two clocks are ever compared.

use super::context::{Context, Purpose};
use super::database::{Answer, Epoch, Lease, Request, Snapshot};
use super::replica::Replica;
use crate::command::Millis;
use crate::store::StoreError;
use crate::store::disk::FileName;

const POLL_PERIOD: Millis = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Step {
    #[default]
    Open,
    Create,
    CheckRights,
    Poll,
    Fetch,
    Acquire,
}

#[derive(Default)]
pub struct Standby {
    /// The request that is under way, or else the last one.
    step: Step,
    /// Until the database has answered a poll, a failure is the operator's to mend and is not waited out.
    pub has_started: bool,
    pub replica: Replica,
    /// The lease as the last poll showed it, and the time since which it has been the same. A failure forgets it, so that
    /// after an outage of the database the master has a whole lease in which to come back.
    pub seen: Option<(Lease, Millis)>,
    /// Whether another broker has been seen to renew the lease.
    pub has_seen_master: bool,
    polled_at: Millis,
    /// The position at which a fetch has found nothing.
    found_nothing_at: Option<u64>,
}

impl Standby {
    /// Returns the standby that a former master becomes.
    pub fn resumed() -> Self {
        Self { step: Step::Poll, has_started: true, ..Self::default() }
    }

    /// Returns the next request, and when it is due.
    fn next(&self, cx: &Context) -> (Millis, Step) {
        let poll = (self.polled_at + POLL_PERIOD, Step::Poll);
        let Some((lease, since)) = &self.seen else { return (0, self.step) };
        let free_at = if lease.epoch.token == cx.options.token { *since } else { since + lease.duration };
        match self.replica.is_level() {
            _ if poll.0 <= cx.now() => poll,
            true if free_at < poll.0 => (free_at, Step::Acquire),
            false if self.found_nothing_at != Some(lease.position) || self.step == Step::Poll => {
                (0, Step::Fetch)
            }
            _ => poll,
        }
    }

    pub fn due(&self, cx: &Context) -> Millis {
        self.next(cx).0
    }

    pub fn send(&mut self, cx: &mut Context) {
        self.step = self.next(cx).1;
        if self.step == Step::Acquire
            && cx.cache.origin.is_some()
            && self.replica.has_lost_files(&mut cx.cache)
        {
            log::warn!(
                "files have gone from {}: fetching the cache again",
                cx.cache.disk.directory().display()
            );
            cx.cache.origin = None;
            cx.cache.dirty.extend(std::mem::take(&mut self.replica).files.into_keys());
            self.step = Step::Poll;
        }
        let (token, duration) = (cx.options.token, cx.options.lease);
        match (self.step, &self.seen) {
            (Step::Open, _) => cx.send(Request::Open),
            (Step::CheckRights, _) => cx.send(Request::CheckRights),
            (Step::Create, _) => cx.send(Request::Create { store: token }),
            (Step::Fetch, _) => cx.send(Request::Fetch(&self.replica.wanted())),
            (Step::Acquire, Some((seen, _))) => {
                cx.send(Request::Acquire { seen, token, duration, holder: &cx.options.holder.clone() });
            }
            (Step::Poll | Step::Acquire, _) => {
                let epoch = cx.cache.origin.map_or(0, |origin| origin.epoch.number);
                cx.send(Request::Poll { epoch, since: self.replica.position });
            }
        }
    }

    /// Takes an answer. Returns the lease, if that is now this broker's.
    pub fn take(&mut self, cx: &mut Context, answer: Answer) -> Result<Option<Lease>, StoreError> {
        match (self.step, answer) {
            (Step::Open, Answer::Done) => self.step = Step::CheckRights,
            (Step::Create, Answer::Done) => self.step = Step::Open,
            (_, Answer::Missing) => self.take_missing(cx)?,
            (_, Answer::Snapshot(snapshot)) => self.take_snapshot(cx, snapshot)?,
            (_, Answer::Chunks(chunks)) => match self.replica.store(&mut cx.cache, &chunks) {
                Ok(None) => {
                    self.found_nothing_at = None;
                    cx.note_success();
                }
                Ok(Some(name)) => self.note_gap(cx, name)?,
                Err(error) => self.fail(cx, cx.cache.failure("write to")(error).to_string())?,
            },
            (Step::Acquire, Answer::Done) => {
                return Ok(self.seen.take().map(|(lease, _)| Lease {
                    epoch: Epoch { number: lease.epoch.number + 1, token: cx.options.token },
                    ..lease
                }));
            }
            (_, Answer::Done | Answer::Refused) => (self.seen, self.step) = (None, Step::Poll),
            (_, Answer::Failed(cause)) => self.fail(cx, cause)?,
        }
        Ok(None)
    }

    fn fail(&mut self, cx: &mut Context, cause: String) -> Result<(), StoreError> {
        if !self.has_started || cx.options.purpose != Purpose::Serve {
            return Err(StoreError::Database(cause));
        }
        (self.seen, self.step) = (None, Step::Poll);
        cx.note_failure(cause);
        Ok(())
    }

    fn take_missing(&mut self, cx: &Context) -> Result<(), StoreError> {
        match cx.options.purpose {
            Purpose::Serve if cx.cache.origin.is_some() => return Err(cx.mismatch("holds no store")),
            #[cfg(feature = "cli")]
            Purpose::Pull => {
                return Err(StoreError::Database(format!("{} holds no store", cx.database.name())));
            }
            _ => (self.seen, self.step) = (None, Step::Create),
        }
        Ok(())
    }

    fn take_snapshot(&mut self, cx: &mut Context, snapshot: Snapshot) -> Result<(), StoreError> {
        let now = cx.now();
        match cx.options.purpose {
            // The cache is the source, so it stays as it is.
            #[cfg(feature = "cli")]
            Purpose::Push => {
                self.replica.files.extend(snapshot.files.iter().map(|row| (row.name, *row)));
                self.replica.position = Some(snapshot.lease.position);
                if self.replica.files.contains_key(&FileName::Format) {
                    let database = cx.database.name();
                    return Err(StoreError::Database(format!(
                        "{database} holds a store already; name a new group in the URL, as in ?group=second"
                    )));
                }
            }
            _ => {
                cx.check_history(&snapshot)?;
                let (found, committed) = (self.replica.total_len(&snapshot), snapshot.lease.total_len);
                if found != committed {
                    return Err(cx.damage(found, committed));
                }
                if let Err(error) = self.replica.apply(&mut cx.cache, &snapshot) {
                    return self.fail(cx, cx.cache.failure("write to")(error).to_string());
                }
            }
        }
        match &self.seen {
            Some((lease, _)) if *lease == snapshot.lease => {}
            earlier => {
                self.has_seen_master |= earlier.is_some() && snapshot.lease.duration > 0;
                self.seen = Some((snapshot.lease, now));
            }
        }
        (self.has_started, self.polled_at) = (true, now);
        if self.replica.is_level() {
            cx.note_success();
        }
        Ok(())
    }

    /// A fetch finds nothing if the file has just been removed, and the next poll then shows a later position.
    fn note_gap(&mut self, cx: &mut Context, name: FileName) -> Result<(), StoreError> {
        let position = self.seen.as_ref().map(|(lease, _)| lease.position);
        if std::mem::replace(&mut self.found_nothing_at, position) != position {
            return Ok(());
        }
        let database = cx.database.name();
        self.fail(
            cx,
            format!("{database} is damaged: it lacks a part of {name}, so this broker cannot take over"),
        )
    }
}
