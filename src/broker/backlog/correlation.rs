//! Finds a correlation id in a deep backlog without reading its messages. Many clients open one consumer with a
//! selector on `JMSCorrelationID` for each reply that they wait for.

use std::collections::BTreeMap;
use std::ops::Range;

use super::lane::Lane;
use crate::broker::memory::{Charge, Memory};
use crate::store::{Seq, Summary};

pub const BLOCK_LEN: u64 = 1024;
const UNKNOWN: u16 = 0;
const BYTES_PER_BLOCK: usize = 2 * BLOCK_LEN as usize + 64;
/// One dispatch drops at most this many blocks.
const PRUNED_BLOCKS_MAX: usize = 64;

/// Keeps two bytes of the hash for each message that such a search has passed. It is empty until the first search.
#[derive(Default)]
pub struct CorrelationIndex {
    blocks: BTreeMap<u64, Box<[u16; BLOCK_LEN as usize]>>,
    /// The search for blocks without a live message goes on from this one.
    prune_from: u64,
    charge: Option<Charge>,
}

/// Where a search of the index has stopped.
pub enum Stop {
    /// The message may have the correlation id.
    Candidate(Seq),
    /// The index does not know the message yet.
    Unknown(Seq),
    /// No message up to here has the correlation id.
    End(Seq),
}

impl CorrelationIndex {
    /// Searches `seqs` for a hash, but not beyond the block in which they start. While the index has no memory to
    /// grow, every message outside it is a candidate.
    pub fn search(&self, seqs: Range<Seq>, hash: u32, memory: &Memory) -> Stop {
        let (block, start) = (seqs.start / BLOCK_LEN, seqs.start % BLOCK_LEN);
        let len = (seqs.end - seqs.start).min(BLOCK_LEN - start);
        let Some(tags) = self.blocks.get(&block) else {
            let may_grow = memory.allows_table((self.blocks.len() + 1) * BYTES_PER_BLOCK);
            return if may_grow { Stop::Unknown(seqs.start) } else { Stop::Candidate(seqs.start) };
        };
        match find_either(&tags[start as usize..][..len as usize], tag(hash), UNKNOWN) {
            Some((offset, UNKNOWN)) => Stop::Unknown(seqs.start + offset as u64),
            Some((offset, _)) => Stop::Candidate(seqs.start + offset as u64),
            None => Stop::End(seqs.start + len),
        }
    }

    /// Adds the summaries of messages in one block.
    pub fn learn(&mut self, block: u64, summaries: &[Summary], memory: &Memory) {
        let tags = self.blocks.entry(block).or_insert_with(|| Box::new([UNKNOWN; BLOCK_LEN as usize]));
        for summary in summaries {
            tags[(summary.seq % BLOCK_LEN) as usize] = tag(summary.key_hash);
        }
        self.charge = Some(memory.charge(self.blocks.len() * BYTES_PER_BLOCK));
    }

    /// Drops the next blocks that have no live message. The calls go round all blocks in turn.
    #[inline]
    pub fn prune(&mut self, lanes: &[Lane]) {
        let Some(charge) = &mut self.charge else { return };
        for _ in 0..PRUNED_BLOCKS_MAX {
            let next = self.blocks.range(self.prune_from..).next().or_else(|| self.blocks.first_key_value());
            let Some((&block, _)) = next else { break };
            self.prune_from = block + 1;
            let mut next_live = lanes.iter().filter_map(|lane| lane.live.first_from(block * BLOCK_LEN));
            if next_live.any(|seq| seq / BLOCK_LEN == block) {
                break;
            }
            self.blocks.remove(&block);
        }
        charge.resize(self.blocks.len() * BYTES_PER_BLOCK);
        self.charge.take_if(|charge| charge.bytes() == 0);
    }
}

fn tag(hash: u32) -> u16 {
    (hash as u16).max(1)
}

fn find_either(tags: &[u16], a: u16, b: u16) -> Option<(usize, u16)> {
    let is_either = |tag: &u16| (*tag == a) | (*tag == b);
    // Without an early exit, the first pass compiles to vector instructions.
    let is_there = tags.iter().fold(false, |found, tag| found | is_either(tag));
    let offset = is_there.then(|| tags.iter().position(is_either))??;
    Some((offset, tags[offset]))
}
