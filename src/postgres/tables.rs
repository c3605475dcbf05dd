//! The tables of one group of brokers, and the SQL for each request. `docs/high-availability.md` describes the tables.
//!
//! Each request is a single simple query, which PostgreSQL runs as one transaction. That needs no prepared statement or
//! other state of the session, so a pooler may give each one another connection. It also means that no row is locked while
//! the server waits for the broker: a broker that is paused or cut off in the middle of a request holds up nobody.

use std::fmt::Write;

use bytes::BufMut;
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::session::Query;
use crate::config::StoreUrl;
use crate::store::mirror::database::{Batch, Chunk, Epoch, FileRow, Request};

pub const VERSION: u64 = 1;
/// A chunk of this length fills a page, and needs no TOAST table.
const CHUNK_LEN: usize = 8100;
/// A commit must wait for the synchronous replicas, whatever the defaults are. It must not wait long for a lock, or the
/// retries behind a commit that hangs would use up the server's connections.
const WRITING: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on; SET LOCAL lock_timeout = '2s';";

/// The quoted names.
pub struct Tables {
    lease: String,
    epochs: String,
    pub files: String,
    pub chunks: String,
    pub reserve: String,
    index: String,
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
            index: escape_identifier(&format!("{prefix}_chunks_span")),
        }
    }

    pub fn query(&self, request: Request<'_>) -> Query {
        let Self { lease, epochs, files, chunks, .. } = self;
        let sql = match request {
            Request::Open => format!("SELECT version FROM {lease}"),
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
                         coalesce((SELECT start FROM {epochs} WHERE epoch = {epoch} + 1), position)
                     FROM {lease};
                     SELECT id, name, version, len FROM {files}
                     WHERE name IS NOT NULL AND (changed > {since} OR (SELECT unlinked FROM {lease}) > {since})"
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
            Request::Acquire { seen, token, duration, holder } => format!(
                "{WRITING} UPDATE {lease} SET epoch = epoch + 1, token = {token}, millis = {duration},
                     holder = {holder}, renewed = now(), {renewal};
                 INSERT INTO {epochs} SELECT epoch, token, position, holder, renewed FROM {lease}",
                holder = escape_literal(holder),
                renewal = renew_if(seen.epoch, &format!("renewals = {}", seen.renewals)),
            ),
            Request::Commit { epoch, position, batch: Some(batch) } => {
                return self.commit(epoch, position, batch);
            }
            Request::Commit { epoch, position, batch: None } => format!(
                "{WRITING} UPDATE {lease} SET renewed = now(), {}",
                renew_if(epoch, &format!("position = {position}"))
            ),
            Request::Release(epoch) => {
                format!("{WRITING} UPDATE {lease} SET millis = 0, {}", renew_if(epoch, "true"))
            }
        };
        Query { sql, copy_data: None }
    }

    /// The lock makes brokers that start together take turns. The low fill factors keep the rows that every commit
    /// changes within their pages, and make the reserve cheap to write.
    fn create(&self, store: u64) -> String {
        let Self { lease, epochs, files, chunks, reserve, index } = self;
        format!(
            "{WRITING} SELECT pg_advisory_xact_lock({lock});
             CREATE TABLE IF NOT EXISTS {lease} (
                 version integer PRIMARY KEY, store bigint NOT NULL, epoch bigint NOT NULL, token bigint NOT NULL,
                 renewals bigint NOT NULL, position bigint NOT NULL, unlinked bigint NOT NULL, millis bigint NOT NULL,
                 holder text NOT NULL, renewed timestamptz NOT NULL) WITH (fillfactor = 10);
             CREATE TABLE IF NOT EXISTS {epochs} (
                 epoch bigint PRIMARY KEY, token bigint NOT NULL, start bigint NOT NULL, holder text NOT NULL,
                 began timestamptz NOT NULL);
             CREATE TABLE IF NOT EXISTS {files} (
                 id bigint PRIMARY KEY, name text, version bigint NOT NULL, len bigint NOT NULL,
                 changed bigint NOT NULL) WITH (fillfactor = 50);
             CREATE TABLE IF NOT EXISTS {chunks} (file bigint NOT NULL, start bigint NOT NULL, bytes bytea NOT NULL);
             ALTER TABLE {chunks} ALTER bytes SET STORAGE PLAIN;
             CREATE INDEX IF NOT EXISTS {index} ON {chunks} (file, start);
             CREATE UNLOGGED TABLE IF NOT EXISTS {reserve} (filler name) WITH (fillfactor = 10);
             INSERT INTO {lease} VALUES ({VERSION}, {store}, 0, {store}, 0, 0, 0, 0, '', now()) ON CONFLICT DO NOTHING;
             INSERT INTO {epochs} VALUES (0, {store}, 0, '', now()) ON CONFLICT DO NOTHING",
            lock = crc32c::crc32c(b"wireloop"),
        )
    }

    /// The chunks come first, and the lease is locked only when the server has them all. They have no unique key, so
    /// those of a transaction that never ends are in nobody's way.
    fn commit(&self, epoch: Epoch, position: u64, batch: &Batch) -> Query {
        let (Self { lease, files, chunks, .. }, next) = (self, position + 1);
        let copy_data = (!batch.chunks.is_empty()).then(|| copy_data(&batch.chunks));
        let copy = copy_data.as_ref().map_or(String::new(), |_| format!("COPY {chunks} FROM STDIN BINARY;"));
        let unlinked = if batch.unlinks { format!("unlinked = {next},") } else { String::new() };
        let mut sql = format!(
            "{WRITING} {copy} UPDATE {lease} SET position = {next}, {unlinked} renewed = now(), {};",
            renew_if(epoch, &format!("position = {position}"))
        );
        let mut add = |statement: std::fmt::Arguments<'_>| _ = sql.write_fmt(statement);
        for (file, len) in &batch.truncated {
            add(format_args!(
                "DELETE FROM {chunks} WHERE file = {file} AND start >= {len};
                 UPDATE {chunks} SET bytes = substring(bytes FOR ({len} - start)::integer)
                 WHERE file = {file} AND start > {len} - {CHUNK_LEN} AND start + length(bytes) > {len};"
            ));
        }
        if !batch.removed.is_empty() {
            let ids: Vec<_> = batch.removed.iter().map(u64::to_string).collect();
            add(format_args!("UPDATE {files} SET name = NULL WHERE id IN ({});", ids.join(",")));
        }
        for FileRow { id, name, version, len } in &batch.files {
            match *version == next {
                true => add(format_args!(
                    "INSERT INTO {files} VALUES ({id}, '{name}', {next}, {len}, {next}) ON CONFLICT (id)
                     DO UPDATE SET name = '{name}', version = {next}, len = {len}, changed = {next};"
                )),
                false => {
                    add(format_args!("UPDATE {files} SET len = {len}, changed = {next} WHERE id = {id};"))
                }
            }
        }
        Query { sql, copy_data }
    }
}

/// Counts a renewal, if the lease has that epoch and meets the condition. Otherwise the count becomes null, which the
/// table forbids, and so the whole transaction fails. This is the fence.
fn renew_if(Epoch { number, token }: Epoch, condition: &str) -> String {
    format!(
        "renewals = CASE WHEN epoch = {number} AND token = {token} AND {condition} THEN renewals + 1 END
         RETURNING renewals"
    )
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
