//! The tables of one group of brokers, and the SQL for each request. `docs/high-availability.md` describes the tables.
//!
//! Each request is a single simple query, which PostgreSQL runs as one transaction. That needs no prepared statement or
//! other state of the session, so a pooler may give each one another connection. It also means that no row is locked while
//! the server waits for the broker: a broker that is paused or cut off in the middle of a request holds up nobody.
//!
//! A long transaction elsewhere in the database keeps every old version of a row alive. So the only row that each commit
//! changes is the lease, and that is always found through an index on its count of renewals.

use bytes::BufMut;
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::session::Query;
use crate::config::StoreUrl;
use crate::store::mirror::database::{Batch, Chunk, Epoch, FileId, FileRow, Request};

pub const VERSION: u64 = 1;
/// A chunk of this length fills a page, and needs no TOAST table.
const CHUNK_LEN: usize = 8100;
/// A commit must wait for the synchronous replicas, whatever the defaults are. It must not wait long for a lock, or the
/// retries behind a commit that hangs would use up the server's connections.
const WRITING: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on; SET LOCAL lock_timeout = '2s';";

/// The quoted names.
pub struct Tables {
    pub lease: String,
    epochs: String,
    pub files: String,
    pub chunks: String,
    pub reserve: String,
    index: String,
    /// The files whose rows are known to have no length, which means that their last chunk gives it.
    growing: Vec<FileId>,
}

impl Tables {
    pub fn of(url: &StoreUrl) -> Self {
        let prefix = url.group.as_ref().map_or("wireloop".into(), |group| format!("wireloop_{group}"));
        let schema = url.schema.as_ref().map_or(String::new(), |schema| escape_identifier(schema) + ".");
        let [lease, epochs, files, chunks, reserve] = ["lease", "epochs", "files", "chunks", "reserve"]
            .map(|name| format!("{schema}{}", escape_identifier(&format!("{prefix}_{name}"))));
        Self {
            lease,
            epochs,
            files,
            chunks,
            reserve,
            growing: Vec::new(),
            index: escape_identifier(&format!("{prefix}_chunks_span")),
        }
    }

    /// Notes that a request has failed, so that nothing is known of its effect.
    pub fn forget(&mut self) {
        self.growing.clear();
    }

    pub fn query(&mut self, request: Request<'_>) -> Query {
        let Self { lease, epochs, files, chunks, .. } = &*self;
        let current = format!("(SELECT * FROM {lease} ORDER BY renewals DESC LIMIT 1) AS lease");
        let sql = match request {
            Request::Open => format!("SELECT version FROM {lease} ORDER BY renewals DESC LIMIT 1"),
            Request::CheckRights => format!(
                "SET LOCAL lock_timeout = '2s';
                 UPDATE {lease} SET epoch = epoch WHERE false;
                 INSERT INTO {epochs} SELECT * FROM {epochs} WHERE false;
                 INSERT INTO {files} SELECT * FROM {files} WHERE false;
                 INSERT INTO {chunks} SELECT * FROM {chunks} WHERE false;
                 UPDATE {files} SET id = id WHERE false; DELETE FROM {files} WHERE false;
                 UPDATE {chunks} SET file = file WHERE false; DELETE FROM {chunks} WHERE false"
            ),
            Request::Create { store } => self.create(store),
            Request::Poll { epoch, since } => {
                let since = since.map_or(-1, |since| since as i64);
                format!(
                    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
                     SELECT current_setting('transaction_read_only'), store, epoch, token, renewals, position, millis,
                         holder, unlinked > {since}, (SELECT token FROM {epochs} WHERE epoch = {epoch}),
                         coalesce((SELECT start FROM {epochs} WHERE epoch = {epoch} + 1), position), bytes
                     FROM {current};
                     SELECT id, name, file.version, coalesce(len, {len}) FROM {files} AS file, {current}
                     WHERE name IS NOT NULL AND position > {since} AND (len IS NULL OR changed > {since} OR unlinked > {since})",
                    len = self.len_by_chunks(),
                )
            }
            // A binary cursor is how a simple query gets bytes that are not in hexadecimal.
            Request::Fetch(spans) => spans.iter().fold(String::new(), |sql, (file, span)| {
                format!(
                    "{sql} DECLARE span BINARY NO SCROLL CURSOR FOR SELECT file, start, bytes FROM {chunks}
                     WHERE file = {file} AND start > {} - {CHUNK_LEN} AND start < {} ORDER BY start;
                     FETCH ALL span; CLOSE span;",
                    span.start, span.end
                )
            }),
            Request::Acquire { seen, token, duration, holder } => {
                let change = format!(
                    "epoch = epoch + 1, token = {token}, millis = {duration}, holder = {},",
                    escape_literal(holder)
                );
                format!(
                    "{WRITING} {} INSERT INTO {epochs} SELECT epoch, token, position, holder, renewed FROM {current}",
                    self.renew_if(seen.epoch, &format!("renewals = {}", seen.renewals), &change)
                )
            }
            Request::Commit { epoch, position, batch: Some(batch) } => {
                return self.commit(epoch, position, batch);
            }
            Request::Commit { epoch, position, batch: None } => {
                WRITING.to_owned() + &self.renew_if(epoch, &format!("position = {position}"), "")
            }
            Request::Release(epoch) => WRITING.to_owned() + &self.renew_if(epoch, "true", "millis = 0,"),
        };
        Query { sql, copy_data: None }
    }

    /// This is the fence. It renews the lease if that has the epoch and meets the condition. Otherwise it divides by zero,
    /// which is how plain SQL fails a transaction.
    fn renew_if(&self, Epoch { number, token }: Epoch, condition: &str, change: &str) -> String {
        format!(
            "WITH renewal AS (
                 UPDATE {lease} SET {change} renewals = renewals + 1, renewed = now()
                 WHERE renewals = (SELECT renewals FROM {lease} ORDER BY renewals DESC LIMIT 1)
                     AND epoch = {number} AND token = {token} AND {condition} RETURNING 1)
             SELECT 1 / count(*) FROM renewal;",
            lease = self.lease
        )
    }

    /// Returns the expression for the length of the row `file`.
    fn len_by_chunks(&self) -> String {
        let chunks = &self.chunks;
        format!(
            "(SELECT start + length(bytes) FROM {chunks} AS chunk WHERE chunk.file = file.id ORDER BY start DESC LIMIT 1), 0"
        )
    }

    /// The lock makes brokers that start together take turns. The low fill factor makes the reserve cheap to write. If the
    /// other tables hold a store whose lease is gone, this divides by zero.
    fn create(&self, store: u64) -> String {
        let Self { lease, epochs, files, chunks, reserve, index, .. } = self;
        format!(
            "{WRITING} SELECT pg_advisory_xact_lock({lock});
             CREATE TABLE IF NOT EXISTS {lease} (
                 version integer NOT NULL, store bigint NOT NULL, epoch bigint NOT NULL, token bigint NOT NULL,
                 renewals bigint PRIMARY KEY, position bigint NOT NULL, unlinked bigint NOT NULL, millis bigint NOT NULL,
                 holder text NOT NULL, renewed timestamptz NOT NULL, bytes bigint NOT NULL)
                 WITH (vacuum_truncate = off);
             CREATE TABLE IF NOT EXISTS {epochs} (
                 epoch bigint PRIMARY KEY, token bigint NOT NULL, start bigint NOT NULL, holder text NOT NULL,
                 began timestamptz NOT NULL);
             CREATE TABLE IF NOT EXISTS {files} (
                 id bigint PRIMARY KEY, name text, version bigint NOT NULL, len bigint, changed bigint NOT NULL)
                 WITH (vacuum_truncate = off);
             CREATE TABLE IF NOT EXISTS {chunks} (file bigint NOT NULL, start bigint NOT NULL, bytes bytea NOT NULL);
             ALTER TABLE {chunks} ALTER bytes SET STORAGE PLAIN;
             CREATE INDEX IF NOT EXISTS {index} ON {chunks} (file, start);
             CREATE UNLOGGED TABLE IF NOT EXISTS {reserve} (filler name) WITH (fillfactor = 10);
             INSERT INTO {lease} SELECT {VERSION}, {store}, 0, {store}, 0, 0, 0, 0, '', now(), 0
                 WHERE NOT EXISTS (SELECT FROM {lease}) AND NOT EXISTS (SELECT FROM {epochs})
                     AND NOT EXISTS (SELECT FROM {files});
             SELECT 1 / count(*) FROM {lease};
             INSERT INTO {epochs} VALUES (0, {store}, 0, '', now()) ON CONFLICT DO NOTHING",
            lock = crc32c::crc32c(b"wireloop"),
        )
    }

    /// The chunks come first, and the lease is locked only when the server has them all. They have no unique key, so
    /// those of a transaction that never ends are in nobody's way.
    fn commit(&mut self, epoch: Epoch, position: u64, batch: &Batch) -> Query {
        let (Self { files, chunks, .. }, next) = (&*self, position + 1);
        let copy_data = (!batch.chunks.is_empty()).then(|| copy_data(&batch.chunks));
        let copy = copy_data.as_ref().map_or(String::new(), |_| format!("COPY {chunks} FROM STDIN BINARY;"));
        let unlinked = if batch.unlinks { format!("unlinked = {next},") } else { String::new() };
        let fence = self.renew_if(
            epoch,
            &format!("position = {position}"),
            &format!("position = {next}, bytes = {}, {unlinked}", batch.total_len),
        );
        let mut sql = vec![format!("{WRITING} {copy} {fence}")];
        sql.extend(batch.truncated.iter().map(|(file, len)| {
            format!(
                "DELETE FROM {chunks} WHERE file = {file} AND start >= {len};
                 UPDATE {chunks} SET bytes = substring(bytes FOR ({len} - start)::integer)
                 WHERE file = {file} AND start > {len} - {CHUNK_LEN} AND start + length(bytes) > {len};"
            )
        }));
        let len = self.len_by_chunks();
        sql.extend(batch.removed.iter().map(|id| {
            format!("UPDATE {files} AS file SET name = NULL, len = coalesce({len}) WHERE id = {id};")
        }));
        // A new file is the occasion to give the others their lengths, so that a poll has few to look up.
        let has_new_version = batch.files.iter().any(|row| row.version == next);
        if has_new_version {
            sql.push(format!(
                "UPDATE {files} AS file SET len = coalesce({len}), changed = {next} WHERE len IS NULL;"
            ));
        }
        let is_known = |row: &&FileRow| !has_new_version && self.growing.contains(&row.id);
        let rows: Vec<_> = batch.files.iter().filter(|row| !is_known(row)).collect();
        sql.extend(rows.iter().map(|FileRow { id, name, version, .. }| {
            format!(
                "INSERT INTO {files} VALUES ({id}, '{name}', {version}, NULL, {next}) ON CONFLICT (id)
                 DO UPDATE SET name = '{name}', version = {version}, len = NULL, changed = {next};"
            )
        }));
        self.growing.retain(|_| !has_new_version);
        self.growing.extend(rows.iter().map(|row| row.id));
        Query { sql: sql.concat(), copy_data }
    }
}

/// Encodes chunks as rows in the binary format of `COPY`.
fn copy_data(chunks: &[Chunk]) -> Vec<u8> {
    let len: usize = chunks.iter().map(|chunk| chunk.bytes.len()).sum();
    let mut data = Vec::with_capacity(len + len / 128 + 256);
    data.put_slice(b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0");
    for Chunk { file, offset, bytes } in chunks {
        for (start, piece) in (*offset..).step_by(CHUNK_LEN).zip(bytes.chunks(CHUNK_LEN)) {
            data.put_i16(3);
            for field in [&file.to_be_bytes(), &start.to_be_bytes(), piece] {
                data.put_i32(field.len() as i32);
                data.put_slice(field);
            }
        }
    }
    data.put_i16(-1);
    data
}
