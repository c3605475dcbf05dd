//! The master's second connection, which deletes the chunks of removed files, vacuums, and keeps a reserve of space.
//!
//! None of that holds up a commit, and none of it needs the lease: a file without a name is garbage for every broker.
//!
//! The journal only appends, so a full database could not even record that its messages have been consumed. The reserve
//! is a table of filler. It is given up when the database runs out of space, and producers wait until it fits again.

use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_literal;

use super::connection::{Connection, Target};
use super::rows::number;
use super::session::Query;
use super::tables::Tables;

/// A vacuum of a large table takes long, and says nothing meanwhile.
const SILENCE_MAX: Duration = Duration::from_secs(3600);
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// A vacuum reads the whole index, so it waits until this much is dead, or this share of what is live.
const VACUUM_LEN_MIN: u64 = 1 << 20;
const VACUUM_SHARE: u64 = 16;
/// The reserve is as large as the store within these bounds. The upper one covers the unsynced sends and a compaction.
const RESERVE_MIN: u64 = 1 << 20;
const RESERVE_MAX: u64 = 64 << 20;
/// Each renewal leaves about this much that is dead.
const RENEWAL_LEN: u64 = 200;
/// A row of the reserve takes this much of its table.
const FILLER_LEN: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Task {
    FreeReserve,
    Delete,
    Vacuum,
    GrowReserve(u64),
}

pub struct Maintenance {
    connection: Connection,
    running: Option<Task>,
    /// The task that has failed last, and when it may be tried again. The others go on.
    failed: Option<(Task, Instant)>,
    has_garbage: bool,
    /// The bytes that have been deleted since the last vacuum.
    dead_len: u64,
    reserve_len: u64,
    must_free_reserve: bool,
    pub is_full: bool,
    last_warning: String,
}

impl Maintenance {
    pub fn new(target: &Target) -> Self {
        Self {
            connection: Connection::new(target, SILENCE_MAX),
            running: None,
            failed: None,
            has_garbage: true,
            dead_len: 0,
            reserve_len: 0,
            must_free_reserve: false,
            is_full: false,
            last_warning: String::new(),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.connection.deadline()
    }

    pub fn note_commit(&mut self, removes_files: bool) {
        self.has_garbage |= removes_files;
        self.dead_len += RENEWAL_LEN;
    }

    /// Notes that a commit has failed. A crash or a fail-over of the server empties the reserve, so it is checked again.
    pub fn note_failure(&mut self, is_full: bool) {
        (self.reserve_len, self.has_garbage) = (0, true);
        if is_full {
            // The rows of the failed commit are dead too.
            (self.is_full, self.must_free_reserve, self.dead_len) =
                (true, true, self.dead_len.max(VACUUM_LEN_MIN));
        }
    }

    pub fn work(&mut self, target: &Target, tables: &Tables, stored: u64, is_behind: bool) {
        if let Some(outcome) = self.connection.receive(target)
            && let Some(task) = self.running.take()
        {
            match (task, outcome) {
                (Task::FreeReserve | Task::Vacuum, Ok(_)) => {}
                (Task::Delete, Ok(rows)) => {
                    let len = rows.first().and_then(|row| number::<u64>(row, 0));
                    self.has_garbage |= len.is_some();
                    self.dead_len = self.dead_len.saturating_add(len.unwrap_or(0));
                }
                (Task::GrowReserve(len), Ok(_)) if !self.must_free_reserve => {
                    self.reserve_len = len;
                    if std::mem::take(&mut self.is_full) {
                        log::info!("{} has space again", target.url);
                    }
                }
                (Task::GrowReserve(_), Ok(_)) => {}
                (task, Err(failure)) => {
                    self.failed = Some((task, Instant::now() + RETRY_PAUSE));
                    self.must_free_reserve |= task == Task::FreeReserve;
                    let is_full = super::is_full(&failure);
                    if is_full && !self.is_full {
                        log::warn!(
                            "{} is nearly full, so producers are held back: {}",
                            target.url,
                            failure.text
                        );
                    } else if !is_full && !is_behind && self.last_warning != failure.text {
                        log::warn!("cannot reclaim or reserve space in {}: {}", target.url, failure.text);
                        self.last_warning = failure.text;
                    }
                    self.note_failure(is_full);
                }
            }
        }
        if !self.connection.is_busy()
            && let Some(task) = self.next_task(stored, is_behind)
        {
            self.start(task, tables);
        }
    }

    fn next_task(&mut self, stored: u64, is_behind: bool) -> Option<Task> {
        self.failed.take_if(|(_, retry_at)| Instant::now() >= *retry_at);
        let reserve_len = stored.clamp(RESERVE_MIN, RESERVE_MAX).next_power_of_two();
        let dead_max =
            if self.is_full { VACUUM_LEN_MIN / 16 } else { VACUUM_LEN_MIN.max(stored / VACUUM_SHARE) };
        let tasks = [
            (Task::FreeReserve, self.must_free_reserve),
            (Task::Vacuum, self.dead_len >= dead_max.saturating_mul(if self.has_garbage { 64 } else { 1 })),
            (Task::Delete, self.has_garbage),
            (Task::GrowReserve(reserve_len), self.reserve_len < reserve_len && !is_behind),
        ];
        // After any failure but the reserve's lack of space, the server is probably gone.
        let may_run = |task: Task| match self.failed {
            Some((Task::GrowReserve(_), _)) => !matches!(task, Task::GrowReserve(_)),
            failed => failed.is_none(),
        };
        tasks.into_iter().find(|(task, is_due)| *is_due && may_run(*task)).map(|(task, _)| task)
    }

    fn start(&mut self, task: Task, Tables { lease, files, chunks, reserve, .. }: &Tables) {
        let sql = match task {
            Task::FreeReserve => {
                self.must_free_reserve = false;
                format!("SET LOCAL synchronous_commit = local; SET LOCAL lock_timeout = '2s'; TRUNCATE {reserve}")
            }
            Task::Delete => {
                self.has_garbage = false;
                format!(
                    "SET LOCAL synchronous_commit = off; SET LOCAL statement_timeout = 0;
                     WITH file AS (DELETE FROM {files} WHERE id = (SELECT min(id) FROM {files} WHERE name IS NULL)
                                   RETURNING id, len),
                          gone AS (DELETE FROM {chunks} WHERE file = (SELECT id FROM file))
                     SELECT len FROM file"
                )
            }
            Task::Vacuum => {
                self.dead_len = 0;
                format!("VACUUM {lease}, {files}, {chunks}")
            }
            Task::GrowReserve(len) => format!(
                "SET LOCAL synchronous_commit = off;
                 INSERT INTO {reserve} SELECT '' FROM generate_series(1, ({len} - pg_relation_size({})) / {FILLER_LEN})",
                escape_literal(reserve)
            ),
        };
        self.running = Some(task);
        self.connection.send(Query { sql, copy_data: None });
    }
}
