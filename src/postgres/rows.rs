//! Reads the rows that answer the queries of [`super::tables`]. Each function returns `None` for rows of another shape.

use std::str::FromStr;

use super::session::Row;
use crate::store::FileName;
use crate::store::mirror::database::{Chunk, Epoch, FileRow, Lease, Snapshot};

pub fn text(row: &Row, index: usize) -> Option<&str> {
    std::str::from_utf8(row.get(index)?.as_ref()?).ok()
}

pub fn number<T: FromStr>(row: &Row, index: usize) -> Option<T> {
    text(row, index)?.parse().ok()
}

/// Reads a `bigint` that is not negative.
fn count(row: &Row, index: usize) -> Option<u64> {
    number::<i64>(row, index)?.try_into().ok()
}

pub fn snapshot(rows: &[Row]) -> Option<Snapshot> {
    let (row, files) = rows.split_first()?;
    let lease = Lease {
        store: count(row, 1)?,
        epoch: Epoch { number: number::<u32>(row, 2)?.into(), token: count(row, 3)? },
        renewals: count(row, 4)?,
        position: count(row, 5)?,
        total_len: count(row, 11)?,
        duration: number::<u32>(row, 6)?.into(),
        holder: text(row, 7)?.into(),
    };
    let file = |row| {
        Some(FileRow {
            id: count(row, 0)?,
            name: FileName::parse(text(row, 1)?).filter(|name| name.is_mirrored())?,
            version: count(row, 2)?,
            len: count(row, 3)?,
        })
    };
    Some(Snapshot {
        lease,
        has_all_files: text(row, 8)? == "t",
        history: count(row, 9).zip(count(row, 10)),
        files: files.iter().map(file).collect::<Option<_>>()?,
    })
}

pub fn chunks(rows: Vec<Row>) -> Option<Vec<Chunk>> {
    let binary = |field: &[u8]| field.try_into().ok().map(u64::from_be_bytes);
    let chunk = |row: Row| match <[_; 3]>::try_from(row).ok()? {
        [Some(file), Some(start), Some(bytes)] => {
            Some(Chunk { file: binary(&file)?, offset: binary(&start)?, bytes })
        }
        _ => None,
    };
    rows.into_iter().map(chunk).collect()
}
