//! Ends batches, syncs them, and keeps track of how far the journal is durable.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::catalog::push_numbers;
use super::record::{AHEAD_OF_SEAL, Kind};
use super::syncs::Ticket;
use super::{JOURNAL, Journal};
use crate::store::disk::SyncTarget;
use crate::store::{Durability, Mark, StoreError, SyncTimes};

/// Leaving a sync to the kernel adds some tens of microseconds, which matters only if it is shorter than this.
const QUICK_SYNC_TIME: Duration = Duration::from_millis(2);
const QUICK_SYNC_LEN: u64 = 32 << 10;

/// The offsets are those of the active segment.
#[derive(Default)]
pub struct Progress {
    pub committed: Mark,
    pub durable: Mark,
    /// A sync has been asked for up to this mark.
    wanted: Mark,
    /// The end of the last batch that changed something.
    pub batch_end: u64,
    /// The end of the last batch of any kind.
    pub whole_len: u64,
    pub synced_len: u64,
    /// The synced length that the last commit record states.
    pub stated_len: u64,
    /// Whether the last commit record says that the previous segment's seal was not durable yet.
    is_ahead_of_seal: bool,
    /// The oldest comes first. Only a seal is ever added behind another.
    flights: VecDeque<Flight>,
    pub times: SyncTimes,
}

/// A sync of the journal that has not ended.
struct Flight {
    /// The journal's own sync, and those of the reserve file, without which a full device could not be drained.
    tickets: [Ticket; 3],
    mark: Mark,
    len: u64,
    is_seal: bool,
    started: Instant,
}

impl Progress {
    pub fn synced_up_to(len: u64) -> Self {
        Self { batch_end: len, whole_len: len, synced_len: len, ..Self::default() }
    }

    /// Whether the previous segment may not be durable yet. The offsets then still refer to that segment.
    pub fn is_sealing(&self) -> bool {
        self.flights.back().is_some_and(|flight| flight.is_seal)
    }

    pub fn is_syncing(&self) -> bool {
        !self.flights.is_empty()
    }
}

impl Journal {
    pub(super) fn end_batch(&mut self, kind: Kind) {
        self.volumes[JOURNAL].active.place_runs();
        let (progress, appender) = (&mut self.progress, &mut self.volumes[JOURNAL].active.appender);
        progress.is_ahead_of_seal = progress.is_sealing();
        if progress.is_ahead_of_seal {
            push_numbers(appender, kind, &[0, AHEAD_OF_SEAL]);
        } else {
            push_numbers(appender, kind, &[progress.synced_len]);
            progress.stated_len = progress.synced_len;
        }
        progress.whole_len = appender.len();
        self.flush(Durability::Persistent);
    }

    pub(super) fn unsynced_len(&self) -> u64 {
        let seal = self.progress.flights.back().filter(|flight| flight.is_seal);
        let active = &self.volumes[JOURNAL].active;
        active.appender.written() + active.buffered() + seal.map_or(0, |seal| seal.len)
            - self.progress.synced_len
    }

    pub(super) fn is_next_sync_quick(&self) -> bool {
        !self.progress.is_syncing()
            && self.unsynced_len() <= QUICK_SYNC_LEN
            && self.files.sync_time() < QUICK_SYNC_TIME
    }

    /// Has all committed batches synced in the background. Call it only between two batches.
    pub(super) fn request_sync(&mut self) -> Result<(), StoreError> {
        self.progress.wanted = self.progress.committed;
        self.start_wanted_sync()
    }

    pub(super) fn start_wanted_sync(&mut self) -> Result<(), StoreError> {
        if self.progress.is_syncing() || self.progress.durable >= self.progress.wanted {
            return Ok(());
        }
        self.record_durable_seal()?;
        self.start_flight(false)
    }

    /// Starts the sync that ends the active segment, whose last record must be its seal.
    pub(super) fn start_seal_sync(&mut self) -> Result<(), StoreError> {
        self.start_flight(true)
    }

    fn start_flight(&mut self, is_seal: bool) -> Result<(), StoreError> {
        let appender = &self.volumes[JOURNAL].active.appender;
        let (len, [reserve, directory]) = (appender.len(), self.files.reserve_syncs);
        let started = Instant::now();
        let ticket =
            self.files.start_sync(SyncTarget::File(appender.file())).map_err(|error| self.stop(error))?;
        let flight = Flight {
            tickets: [ticket, reserve, directory],
            mark: self.progress.committed,
            len,
            is_seal,
            started,
        };
        self.progress.flights.push_back(flight);
        self.end_flights()
    }

    /// Takes note of the syncs that have ended, or stops the store if one has failed.
    pub(super) fn collect_syncs(&mut self) -> Result<(), StoreError> {
        self.check_running()?;
        self.files.collect_syncs().map_err(|error| self.stop(error))?;
        self.end_flights()
    }

    fn end_flights(&mut self) -> Result<(), StoreError> {
        while let Some(flight) =
            self.progress.flights.pop_front_if(|flight| self.files.are_synced(&flight.tickets))
        {
            self.progress.times.add(flight.started.elapsed());
            self.note_synced(flight.mark, flight.len)?;
            if flight.is_seal {
                (self.progress.synced_len, self.progress.stated_len) = (0, 0);
            }
        }
        Ok(())
    }

    fn note_synced(&mut self, mark: Mark, len: u64) -> Result<(), StoreError> {
        // A broker that took over while the disk stalled has not seen what this sync covers.
        self.files.check_lock().map_err(|error| self.stop(error))?;
        self.prealloc.note_sync(len - self.progress.synced_len);
        (self.progress.synced_len, self.progress.durable) = (len, mark);
        Ok(())
    }

    /// Records that the previous segment is durable, before anything in this one is confirmed. Recovery then takes a
    /// fault in that segment for damage, and not for a torn write that makes this one void.
    fn record_durable_seal(&mut self) -> Result<(), StoreError> {
        if self.progress.is_ahead_of_seal {
            self.end_batch(Kind::Commit);
        }
        self.check_running()
    }

    /// Waits for the journal's syncs that are under way.
    pub(super) fn await_flights(&mut self) -> Result<(), StoreError> {
        let tickets: Vec<Ticket> = self.progress.flights.iter().flat_map(|flight| flight.tickets).collect();
        let reserve_syncs = self.files.reserve_syncs;
        (self.files.await_syncs(&tickets).and_then(|()| self.files.await_syncs(&reserve_syncs)))
            .map_err(|error| self.stop(error))?;
        self.end_flights()
    }

    /// Makes all committed batches durable before it returns, or stops the store.
    pub(super) fn sync(&mut self) -> Result<(), StoreError> {
        self.await_flights()?;
        self.record_durable_seal()?;
        let appender = &self.volumes[JOURNAL].active.appender;
        let (len, started) = (appender.len(), Instant::now());
        self.files.sync(appender.file()).map_err(|error| self.stop(error))?;
        let (times, time) = (&mut self.progress.times, started.elapsed());
        times.add(time);
        times.waited += time;
        self.note_synced(self.progress.committed, len)
    }
}
