//! PostgreSQL as the mirror's database, on sockets that never block.

mod connection;
mod maintenance;
mod rows;
mod session;
mod stream;
mod tables;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token, Waker};

use self::connection::{Connection, Target};
use self::maintenance::Maintenance;
use self::session::{Failure, Row};
use self::tables::{Tables, VERSION};
use crate::command::Millis;
use crate::config::{SslMode, StoreUrl};
use crate::store::StoreError;
use crate::store::mirror::database::{Answer, Database, Request};
use crate::store::mirror::{Mirror, Options, Purpose};
use crate::tls::{self, Trust};

/// A server that is silent for this long, or for a whole lease if that is longer, is given up for the next host.
const SILENCE_MIN: Duration = Duration::from_secs(5);
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// Opens a directory as the cache of a database. The descriptor is readable whenever the mirror has work.
pub fn open_mirror(
    url: &StoreUrl,
    directory: &Path,
    purpose: Purpose,
) -> Result<(Mirror, OwnedFd), StoreError> {
    let unusable = |cause: String| StoreError::Database(format!("cannot use {url}: {cause}"));
    let tls = configure_tls(url).map_err(unusable)?;
    let database = Postgres::new(url, tls).map_err(|error| unusable(error.to_string()))?;
    let event =
        database.poll.registry().as_fd().try_clone_to_owned().map_err(|error| unusable(error.to_string()))?;
    let token = RandomState::new().hash_one((std::process::id(), Instant::now())) >> 1;
    let options = Options {
        purpose,
        token,
        holder: format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id()),
        lease: url.lease.as_millis() as Millis,
        // Where the system does not tell one run from the next, a cache is trusted only within one process.
        boot: std::fs::read_to_string(BOOT_ID).map_or(token.to_string(), |id| id.trim().into()),
    };
    Ok((Mirror::open(directory, Box::new(database), options)?, event))
}

pub fn configure_tls(url: &StoreUrl) -> Result<Option<Arc<rustls::ClientConfig>>, String> {
    let authorities = url.root_certificate.as_deref();
    let trust = match url.ssl_mode {
        SslMode::Disable => return Ok(None),
        SslMode::Prefer | SslMode::Require => Trust::Anybody,
        SslMode::VerifyCa => Trust::Chain(authorities),
        SslMode::VerifyFull => Trust::ChainAndName(authorities),
    };
    tls::client_config(trust, url.certificate.as_deref(), url.key.as_deref()).map(Some)
}

/// How to read the answer to the request that is under way.
#[derive(Clone, Copy)]
enum Expected {
    Version,
    Nothing,
    Snapshot,
    Chunks,
    /// The fence has returned its row. A commit that removes files leaves garbage.
    Renewal {
        removes_files: bool,
    },
}

struct Postgres {
    poll: Poll,
    events: Events,
    target: Target,
    tables: Tables,
    name: String,
    origin: Instant,
    connection: Connection,
    expected: Expected,
    /// Only the master has this.
    maintenance: Option<Maintenance>,
}

impl Postgres {
    fn new(url: &StoreUrl, tls: Option<Arc<rustls::ClientConfig>>) -> io::Result<Self> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), Token(0))?);
        let target = Target { url: url.clone(), tls, registry: poll.registry().try_clone()?, waker };
        Ok(Self {
            poll,
            events: Events::with_capacity(8),
            tables: Tables::of(url),
            name: url.to_string(),
            origin: Instant::now(),
            connection: Connection::new(&target, url.lease.max(SILENCE_MIN)),
            expected: Expected::Nothing,
            maintenance: None,
            target,
        })
    }

    fn answer(&mut self, rows: Vec<Row>) -> Result<Answer, Failure> {
        let answer = match self.expected {
            Expected::Version => match rows.first().and_then(|row| rows::number::<u64>(row, 0)) {
                Some(version) if version > VERSION => {
                    return Err(Failure::new(format!(
                        "its tables have version {version}, and this release of wireloop reads only up to {VERSION}"
                    )));
                }
                version => version.map(|_| Answer::Done),
            },
            Expected::Nothing => Some(Answer::Done),
            // A pooler may have moved to a replica, whose lag would pass for lost commits.
            Expected::Snapshot if rows.first().and_then(|row| rows::text(row, 0)) == Some("on") => {
                self.connection.close();
                return Err(Failure::new("the server is read-only, as a replica is"));
            }
            Expected::Snapshot => rows::snapshot(&rows).map(Answer::Snapshot),
            Expected::Chunks => rows::chunks(rows).map(Answer::Chunks),
            Expected::Renewal { removes_files } => {
                self.maintenance.iter_mut().for_each(|maintenance| maintenance.note_commit(removes_files));
                (rows.len() == 1).then_some(Answer::Done)
            }
        };
        answer.ok_or_else(|| Failure::new("its tables do not hold what wireloop has written"))
    }

    fn explain(&mut self, failure: Failure) -> Answer {
        const UNDEFINED_TABLE: &str = "42P01";
        const DIVISION_BY_ZERO: &str = "22012";

        self.tables.forget();
        if let Some(maintenance) = &mut self.maintenance {
            maintenance.note_failure(is_full(&failure));
        }
        match (failure.code.as_deref(), self.expected) {
            (Some(UNDEFINED_TABLE), Expected::Version | Expected::Snapshot)
                if failure.text.contains("_lease") =>
            {
                Answer::Missing
            }
            (Some(DIVISION_BY_ZERO), Expected::Nothing) => Answer::Failed(format!(
                "{} is damaged: it holds a store without its table {}. Nothing was changed",
                self.name, self.tables.lease
            )),
            (Some(DIVISION_BY_ZERO), Expected::Renewal { .. }) => Answer::Refused,
            _ if is_full(&failure) => Answer::Failed(format!("{} is full: {}", self.name, failure.text)),
            _ => Answer::Failed(format!("cannot use {}: {}", self.name, failure.text)),
        }
    }

    fn millis(&self, moment: Instant) -> Millis {
        moment.saturating_duration_since(self.origin).as_millis() as Millis
    }
}

fn is_full(failure: &Failure) -> bool {
    const DISK_FULL: &str = "53100";
    failure.code.as_deref() == Some(DISK_FULL)
}

impl Database for Postgres {
    fn name(&self) -> &str {
        &self.name
    }

    fn now(&self) -> Millis {
        self.millis(Instant::now())
    }

    fn send(&mut self, request: Request<'_>) {
        self.expected = match request {
            Request::Open => Expected::Version,
            Request::Create { .. } | Request::CheckRights => Expected::Nothing,
            Request::Poll { .. } => Expected::Snapshot,
            Request::Fetch(_) => Expected::Chunks,
            Request::Commit { batch: Some(batch), .. } => {
                Expected::Renewal { removes_files: !batch.removed.is_empty() }
            }
            Request::Commit { .. } | Request::Acquire { .. } | Request::Release(_) => {
                Expected::Renewal { removes_files: false }
            }
        };
        self.connection.send(self.tables.query(request));
    }

    fn receive(&mut self) -> Option<Answer> {
        // The events only have to be taken, so that the next one wakes the loop again. Each socket is tried anyway.
        let _ = self.poll.poll(&mut self.events, Some(Duration::ZERO));
        let outcome = self.connection.receive(&self.target)?;
        Some(outcome.and_then(|rows| self.answer(rows)).unwrap_or_else(|failure| self.explain(failure)))
    }

    fn reset(&mut self) {
        self.maintenance = None;
        self.tables.forget();
        if self.connection.is_busy() {
            self.connection.close();
        }
    }

    fn deadline(&self) -> Option<Millis> {
        let deadlines =
            [self.connection.deadline(), self.maintenance.as_ref().and_then(Maintenance::deadline)];
        let (first, now) = (deadlines.into_iter().flatten().min()?, Instant::now());
        // A deadline is rounded up, or the loop would spin through its last millisecond.
        Some(self.millis(first) + Millis::from(first > now))
    }

    fn wait(&mut self, until: Millis) {
        let timeout = Duration::from_millis(until.saturating_sub(self.now()).clamp(0, 60_000) as u64);
        // A signal ends the wait early, which does no harm.
        let _ = self.poll.poll(&mut self.events, Some(timeout));
    }

    fn maintain(&mut self, stored: u64, is_behind: bool) {
        let maintenance = self.maintenance.get_or_insert_with(|| Maintenance::new(&self.target));
        maintenance.work(&self.target, &self.tables, stored, is_behind);
    }

    fn is_full(&self) -> bool {
        self.maintenance.as_ref().is_some_and(|maintenance| maintenance.is_full)
    }
}
