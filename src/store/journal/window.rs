//! Reads records that lie close together with one call.

use super::files::Files;
use super::index::Entry;
use super::record::{Key, Record};
use crate::store::StoreError;
use crate::store::disk::{FileName, SegmentId};

const READ_LEN_MAX: u64 = 256 * 1024;
/// Copying a gap this long costs about as much as another system call.
const GAP_MAX: u64 = 4096;

/// A buffered span of one segment.
#[derive(Default)]
pub struct Window {
    segment: Option<(SegmentId, Key)>,
    offset: u64,
    /// The buffer only grows, so that it need not be zeroed again.
    buffer: Vec<u8>,
    len: usize,
}

impl Window {
    /// Returns the record of `entry`. If that needs a read, the read also covers the `upcoming` entries that
    /// lie nearby.
    #[inline]
    pub fn record(
        &mut self,
        files: &mut Files,
        segment: SegmentId,
        entry: &Entry,
        upcoming: impl Iterator<Item = Entry>,
    ) -> Result<Record<'_>, StoreError> {
        let is_inside = self.offset <= entry.offset && entry.end() <= self.offset + self.len as u64;
        let key = match self.segment {
            Some((id, key)) if id == segment && is_inside => key,
            _ => self.move_to(files, segment, entry, upcoming)?,
        };
        verified(files, segment, key, &self.buffer[(entry.offset - self.offset) as usize..self.len], entry)
    }

    fn move_to(
        &mut self,
        files: &mut Files,
        segment: SegmentId,
        entry: &Entry,
        upcoming: impl Iterator<Item = Entry>,
    ) -> Result<Key, StoreError> {
        let mut end = entry.end();
        for next in upcoming {
            if !(end..=end + GAP_MAX).contains(&next.offset) || next.end() - entry.offset > READ_LEN_MAX {
                break;
            }
            end = next.end();
        }
        let (file, len) = (FileName::Segment(segment), (end - entry.offset) as usize);
        if self.buffer.len() < len {
            self.buffer.resize(len, 0);
        }
        (self.offset, self.len) = (entry.offset, 0);
        self.len = files.read(file, entry.offset, &mut self.buffer[..len])?;
        Ok(self.segment.insert((segment, files.key(file))).1)
    }
}

/// Verifies and returns the record of `entry`, which is at the start of `bytes`.
#[inline]
pub fn verified<'a>(
    files: &Files,
    segment: SegmentId,
    key: Key,
    bytes: &'a [u8],
    entry: &Entry,
) -> Result<Record<'a>, StoreError> {
    key.verify(bytes, entry.offset)
        .ok_or_else(|| files.damaged(FileName::Segment(segment), entry.offset, "a record fails its checksum"))
}
