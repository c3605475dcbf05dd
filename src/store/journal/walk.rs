//! Walks the index blocks of a sealed segment to find its live messages, for surveys and compactions.

use super::catalog::{Catalog, Demand};
use super::files::Files;
use super::index::{BlockInfo, Entry};
use super::segment::Segment;
use super::sizes::Sizes;
use super::volume::Volume;
use crate::store::{Id, StoreError};

/// Work is measured in bytes copied. These are the equivalent costs of looking up a reader, and of a small
/// read.
pub const LOOKUP_COST: u64 = 32;
pub const READ_COST: u64 = 4096;

/// The parts of the journal that a step of reclaiming works on.
pub struct ReclaimContext<'a> {
    pub files: &'a mut Files,
    pub volume: &'a mut Volume,
    pub catalog: &'a Catalog,
    pub sizes: Sizes,
    /// Receives the segments that the step removes from the volume.
    pub retired: &'a mut Vec<Segment>,
}

/// An iterator over the index blocks of one segment.
pub struct Walk {
    pub number: u32,
    /// The logs that have blocks in this segment.
    pub logs: Vec<Id>,
    blocks: std::vec::IntoIter<BlockInfo>,
}

impl Walk {
    pub fn begin(context: &mut ReclaimContext<'_>, number: u32, cost: &mut u64) -> Result<Self, StoreError> {
        let directory =
            context.volume.sealed.get_mut(&number).map(|segment| segment.directory(context.files));
        let directory = directory.transpose()?.unwrap_or_default();
        let mut logs: Vec<Id> = directory.iter().map(|block| block.log).collect();
        logs.sort_unstable();
        logs.dedup();
        *cost += READ_COST + LOOKUP_COST * directory.len() as u64;
        Ok(Self { number, logs, blocks: directory.into_iter() })
    }

    pub fn next(&mut self, context: &ReclaimContext<'_>, cost: &mut u64) -> Option<(BlockInfo, Demand)> {
        let (block, mut lookups) = (self.blocks.next()?, 1);
        let demand =
            context.catalog.demand(block.log, context.volume.active.id.durability, &block.seqs, &mut lookups);
        *cost += LOOKUP_COST * lookups;
        Some((block, demand))
    }

    pub fn needed(
        &self,
        context: &mut ReclaimContext<'_>,
        block: &BlockInfo,
        cost: &mut u64,
    ) -> Result<Vec<Entry>, StoreError> {
        let (mut entries, mut lookups) = (Vec::new(), 0);
        if let Some(segment) = context.volume.sealed.get_mut(&self.number) {
            segment.block(context.files, block.at, &mut entries)?;
            context.catalog.retain_needed(block.log, segment.id.durability, &mut entries, &mut lookups);
        }
        *cost += READ_COST + LOOKUP_COST * lookups;
        Ok(entries)
    }
}
