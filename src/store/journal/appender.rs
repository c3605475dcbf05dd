//! Adds records to the end of a file, through a buffer.

use std::ops::Range;

use super::files::Files;
use super::record::{self, HEADER_LEN, Key, Kind};
use crate::command::Message;
use crate::store::disk::FileName;
use crate::store::encoding::{Splices, encode_message};
use crate::store::{Id, StoreError, Summary};

pub struct Appender {
    file: FileName,
    key: Key,
    exists: bool,
    /// The bytes written to the file so far, which is the offset at which `buffer` starts.
    written: u64,
    buffer: Vec<u8>,
}

impl Appender {
    /// The file is created by the first write.
    pub fn new(files: &Files, file: FileName) -> Self {
        Self { file, key: files.key(file), exists: false, written: 0, buffer: Vec::new() }
    }

    pub fn resume(files: &Files, file: FileName, len: u64) -> Self {
        Self { exists: true, written: len, ..Self::new(files, file) }
    }

    pub fn file(&self) -> FileName {
        self.file
    }

    /// The length of the file, including the bytes that are still buffered.
    #[inline]
    pub fn len(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    #[inline]
    pub fn written(&self) -> u64 {
        self.written
    }

    #[inline]
    pub fn buffered(&self) -> u64 {
        self.buffer.len() as u64
    }

    /// Appends a record, and returns its span in the file.
    #[inline]
    pub fn push(&mut self, kind: Kind, fill: impl FnOnce(&mut Vec<u8>)) -> Range<u64> {
        let offset = self.len();
        self.key.frame(&mut self.buffer, self.written, kind, fill);
        offset..self.len()
    }

    /// Appends a message record, and returns its span in the file. A record with a large body is written at
    /// once, without copying the body.
    #[inline]
    pub fn push_message(
        &mut self,
        files: &mut Files,
        log: Id,
        summary: Summary,
        message: &Message,
    ) -> Result<Range<u64>, StoreError> {
        let (start, mut splices) = (self.buffer.len(), Splices::new());
        let span = self.push(Kind::Message, |out| {
            record::put_message_head(out, log, summary);
            encode_message(message, out, &mut splices);
        });
        if !splices.is_empty() {
            self.write_spliced(files, start, &splices)?;
        }
        Ok(span.start..self.len())
    }

    /// Recomputes the last record's checksum to include its spliced bodies, and writes out the whole buffer.
    #[cold]
    fn write_spliced(
        &mut self,
        files: &mut Files,
        start: usize,
        splices: &Splices,
    ) -> Result<(), StoreError> {
        let spliced_len = splices.iter().map(|(_, body)| body.len()).sum();
        let crc = crc32c::crc32c(record::set_len(&mut self.buffer[start..], spliced_len));
        let crc = pieces(&self.buffer, start + HEADER_LEN, splices).fold(crc, crc32c::crc32c_append);
        self.key.write_checksum(&mut self.buffer[start..], self.written + start as u64, crc);
        files.check_lock()?;
        self.create(files)?;
        for piece in pieces(&self.buffer, 0, splices) {
            files.write(self.file, self.written, piece)?;
            self.written += piece.len() as u64;
        }
        self.buffer.clear();
        Ok(())
    }

    pub fn create(&mut self, files: &mut Files) -> Result<(), StoreError> {
        if !self.exists {
            files.create(self.file)?;
            self.exists = true;
        }
        Ok(())
    }

    pub fn flush(&mut self, files: &mut Files) -> Result<(), StoreError> {
        if !self.buffer.is_empty() {
            self.create(files)?;
            files.write(self.file, self.written, &self.buffer)?;
            self.written = self.len();
            self.buffer.clear();
        }
        Ok(())
    }

    /// Frees the buffer's spare capacity after a busy period.
    pub fn shrink(&mut self) {
        self.buffer.shrink_to_fit();
    }
}

/// Yields `buffer` from `start` on, with each spliced body inserted at its offset.
fn pieces<'a>(buffer: &'a [u8], mut start: usize, splices: &'a Splices) -> impl Iterator<Item = &'a [u8]> {
    let bodies = splices.iter().map(|(at, body)| (*at, &body[..]));
    (bodies.chain([(buffer.len(), &[][..])]))
        .flat_map(move |(at, body)| [&buffer[std::mem::replace(&mut start, at)..at], body])
        .filter(|piece| !piece.is_empty())
}
