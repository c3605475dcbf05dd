//! Reads a file's records from front to back.

use super::files::Files;
use super::record::{self, HEADER_LEN, Key, Kind, Record};
use crate::store::StoreError;
use crate::store::disk::FileName;

/// A read is small enough to stay in the processor's cache until its checksum is computed.
const READ_LEN: usize = 128 * 1024;

pub struct Scanner {
    file: FileName,
    key: Key,
    file_len: u64,
    offset: u64,
    /// Holds the file's bytes from `buffer_offset` on.
    buffer: Vec<u8>,
    buffer_offset: u64,
}

impl Scanner {
    pub fn new(files: &mut Files, file: FileName) -> Result<Self, StoreError> {
        let file_len = files.len(file)?;
        Ok(Self { file, key: files.key(file), file_len, offset: 0, buffer: Vec::new(), buffer_offset: 0 })
    }

    /// The offset at which the next record is expected.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn is_at_end(&self) -> bool {
        self.offset >= self.file_len
    }

    /// Returns the error for the offset at which [`Self::next`] found no record.
    pub fn damage(&self, files: &Files) -> StoreError {
        let cause = if self.is_at_end() { "the file ends too early" } else { "a record fails its checksum" };
        files.damaged(self.file, self.offset, cause)
    }

    /// Returns the next record, or `None` at the end of the file and at anything that is not a valid record.
    #[inline]
    pub fn next(&mut self, files: &mut Files) -> Result<Option<Record<'_>>, StoreError> {
        let Some((_, len)) = self.peek_header(files)? else { return Ok(None) };
        let start = self.fill(files, len)?;
        let record = self.key.verify(&self.buffer[start..], self.offset);
        self.offset = record.map_or(self.offset, |record| record.end());
        Ok(record)
    }

    /// Skips to the next valid record whose kind and length `is_wanted` accepts, or else to the end. Returns
    /// whether it skipped anything but zeroes.
    pub fn search(
        &mut self,
        files: &mut Files,
        is_wanted: impl Fn(Kind, usize) -> bool,
    ) -> Result<bool, StoreError> {
        let mut passed_data = false;
        while !self.is_at_end() {
            let start = self.fill(files, HEADER_LEN)?;
            // Skip zeroes in bulk: preallocated space is all zeroes, and a header never is.
            let (blocks, _) = self.buffer[start..].as_chunks::<64>();
            let blank = 64 * blocks.iter().take_while(|&block| *block == [0; 64]).count();
            if blank > 0 {
                self.offset += (blank - HEADER_LEN) as u64;
                continue;
            }
            let is_data = self.buffer.get(start).is_some_and(|&byte| byte != 0);
            if let Some((kind, len)) = self.peek_header(files)?
                && is_wanted(kind, len)
                && self.is_followed_by_header(files, len)?
            {
                let start = self.fill(files, len)?;
                if self.key.verify(&self.buffer[start..], self.offset).is_some() {
                    break;
                }
            }
            passed_data |= is_data;
            self.offset += 1;
        }
        Ok(passed_data)
    }

    /// A cheap check that avoids computing a checksum for most of the long records that random bytes seem to
    /// begin.
    fn is_followed_by_header(&self, files: &mut Files, len: usize) -> Result<bool, StoreError> {
        if len <= READ_LEN {
            return Ok(true);
        }
        let end = self.offset + len as u64;
        let next = files.read_span(self.file, end..end + HEADER_LEN as u64)?;
        Ok(next.is_empty() || record::peek(&next).is_some_and(|(_, len)| end + len as u64 <= self.file_len))
    }

    /// Returns the kind and length in the header at the current offset, if such a record would fit in the
    /// file.
    #[inline]
    fn peek_header(&mut self, files: &mut Files) -> Result<Option<(Kind, usize)>, StoreError> {
        let start = self.fill(files, HEADER_LEN)?;
        Ok(record::peek(&self.buffer[start..]).filter(|(_, len)| self.offset + *len as u64 <= self.file_len))
    }

    /// Buffers `len` bytes from the current offset, or as many as remain, and returns their start in the
    /// buffer.
    #[inline]
    fn fill(&mut self, files: &mut Files, len: usize) -> Result<usize, StoreError> {
        let left = self.file_len.saturating_sub(self.offset);
        if self.offset + left.min(len as u64) > self.buffer_offset + self.buffer.len() as u64 {
            self.buffer.resize(left.min(len.max(READ_LEN) as u64) as usize, 0);
            let filled = files.read(self.file, self.offset, &mut self.buffer)?;
            self.buffer.truncate(filled);
            self.buffer_offset = self.offset;
        }
        Ok(((self.offset - self.buffer_offset) as usize).min(self.buffer.len()))
    }
}
