//! The master commits its changes under its epoch, and each commit renews its lease.
//!
//! A commit names the position that it follows, so the database applies it once at most. After a failure the master polls
//! to learn whether it has. A commit that shows in a poll may still be missing on a synchronous replica, so it counts only
//! when the next renewal has been answered.

use super::cache::Origin;
use super::changes::Changes;
use super::context::Context;
use super::database::{Answer, Batch, Lease, Position, Request, Snapshot};
use crate::command::Millis;
use crate::store::StoreError;
use crate::store::disk::SyncTarget;

/// The lease is renewed this many times within its duration.
const RENEWALS_PER_LEASE: Millis = 12;
/// The master gives up this part of its lease, which covers clocks that run at different speeds and output on its way.
const MARGIN_SHARE: Millis = 6;
/// Changes that nobody waits for, such as acknowledgements, wait this long for a commit that they can join.
const LINGER: Millis = 2;

/// Where a batch that has not been confirmed stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Unsent,
    /// The last try has failed. A renewal comes before the next, so that a full database does not cost the lease.
    Failed,
    Applied,
}

pub struct Master {
    /// The last commit that the database has confirmed.
    pub confirmed: Origin,
    pub changes: Changes,
    batch: Option<(Batch, Fate)>,
    is_in_doubt: bool,
    /// When the last renewal that was answered had been sent.
    renewed_at: Millis,
    changed_at: Option<Millis>,
    /// The bytes that the database held when it ran out of space.
    capacity: Option<u64>,
    /// The broker that has taken over.
    pub successor: Option<Lease>,
}

impl Master {
    pub fn new(lease: &Lease, changes: Changes, renewed_at: Millis) -> Self {
        Self {
            confirmed: Origin { store: lease.store, epoch: lease.epoch, position: lease.position },
            changes,
            batch: None,
            is_in_doubt: false,
            renewed_at,
            changed_at: None,
            capacity: None,
            successor: None,
        }
    }

    /// Returns the time from which another broker may be about to take over.
    pub fn lease_end(&self, cx: &Context) -> Millis {
        self.renewed_at + cx.options.lease - cx.options.lease / MARGIN_SHARE
    }

    pub fn renewal_due(&self, cx: &Context) -> Millis {
        self.renewed_at + cx.options.lease / RENEWALS_PER_LEASE
    }

    pub fn is_level(&self) -> bool {
        self.batch.is_none() && self.changes.is_empty()
    }

    /// Returns the bytes that the database has not confirmed.
    pub fn lag(&self) -> u64 {
        let chunks = self.batch.iter().flat_map(|(batch, _)| &batch.chunks);
        self.changes.pending_len() + chunks.map(|chunk| chunk.bytes.len() as u64).sum::<u64>()
    }

    /// Returns how many more bytes a full database is known to take.
    pub fn free_bytes(&self) -> Option<u64> {
        self.capacity.map(|capacity| capacity.saturating_sub(self.changes.total_len))
    }

    pub fn ended_sync(&self) -> Option<SyncTarget> {
        self.changes.ended_sync(self.confirmed.position)
    }

    pub fn note_change(&mut self, cx: &Context) {
        self.changed_at.get_or_insert_with(|| cx.now());
    }

    pub fn due(&self, cx: &Context) -> Millis {
        match self.changed_at {
            _ if self.successor.is_some() => Millis::MAX,
            _ if self.is_in_doubt || self.batch.is_some() || self.changes.is_awaited() => 0,
            Some(at) => at + LINGER,
            None => self.renewal_due(cx),
        }
    }

    pub fn send(&mut self, cx: &mut Context) -> Result<(), StoreError> {
        let Origin { epoch, position, .. } = self.confirmed;
        if self.is_in_doubt {
            cx.send(Request::Poll { epoch: epoch.number, since: Some(Position::MAX >> 1) });
            return Ok(());
        }
        if self.batch.is_none() {
            if !self.changes.is_empty() {
                let batch = self.changes.take_batch(&mut *cx.cache.disk).map_err(cx.cache.failure("read"))?;
                self.batch = Some((batch, Fate::Unsent));
            }
            self.changed_at.take_if(|_| self.changes.is_empty());
        }
        cx.send(match &self.batch {
            Some((batch, Fate::Unsent)) => Request::Commit { epoch, position, batch: Some(batch) },
            Some((_, Fate::Applied)) => Request::Commit { epoch, position: position + 1, batch: None },
            Some((_, Fate::Failed)) | None => Request::Commit { epoch, position, batch: None },
        });
        Ok(())
    }

    pub fn take(&mut self, cx: &mut Context, answer: Answer, sent_at: Millis) -> Result<(), StoreError> {
        match answer {
            Answer::Done => self.take_commit(cx, sent_at),
            Answer::Snapshot(snapshot) => self.resolve(cx, snapshot)?,
            Answer::Missing => return Err(cx.mismatch("holds no store any more")),
            Answer::Refused | Answer::Chunks(_) => self.is_in_doubt = true,
            Answer::Failed(cause) => {
                self.is_in_doubt = true;
                cx.note_failure(cause);
            }
        }
        Ok(())
    }

    fn take_commit(&mut self, cx: &mut Context, sent_at: Millis) {
        self.renewed_at = sent_at;
        if let Some((_, fate @ Fate::Failed)) = &mut self.batch {
            return *fate = Fate::Unsent;
        }
        cx.note_success();
        if self.batch.take().is_some() {
            self.confirmed.position += 1;
            cx.cache.dirty.retain(|name| self.changes.differs(*name));
            // An older state is still true, so a failure to save this one does no harm.
            if cx.cache.origin.is_some() {
                let _ = cx.cache.advance(self.confirmed);
            }
        }
    }

    fn resolve(&mut self, cx: &mut Context, snapshot: Snapshot) -> Result<(), StoreError> {
        cx.check_history(&snapshot)?;
        let (lease, position) = (snapshot.lease, self.confirmed.position);
        match &mut self.batch {
            _ if lease.epoch != self.confirmed.epoch => self.successor = Some(lease),
            Some((_, fate)) if lease.position == position + 1 => *fate = Fate::Applied,
            Some((_, fate)) if lease.position == position => *fate = Fate::Failed,
            None if lease.position == position => {}
            _ => return Err(cx.mismatch(format_args!("is at commit {}, not {position}", lease.position))),
        }
        self.is_in_doubt = false;
        Ok(())
    }

    /// Lets the database tidy up, and follows whether it is full.
    pub fn maintain(&mut self, cx: &mut Context) {
        cx.database.maintain(self.changes.total_len, cx.trouble.is_some());
        self.capacity = match cx.database.is_full() {
            true => self.capacity.or_else(|| Some(self.changes.total_len.saturating_sub(self.lag()))),
            false => None,
        };
    }
}
