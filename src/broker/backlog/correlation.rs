//! Finds a correlation id in a deep backlog without reading its messages. Many clients open one consumer with a
//! selector on `JMSCorrelationID` for each reply that they wait for.

use std::collections::BTreeMap;
use std::ops::Range;

use super::lane::Lane;
use crate::store::{Seq, Summary};

pub const BLOCK_LEN: u64 = 1024;
const UNKNOWN: u16 = 0;

/// Keeps two bytes of the hash for each message that such a search has passed. It is empty until the first search.
#[derive(Default)]
pub struct CorrelationIndex {
    blocks: BTreeMap<u64, Box<[u16; BLOCK_LEN as usize]>>,
    /// At this many blocks, the blocks without a live message are dropped.
    prune_at: usize,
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
    /// Searches `seqs` for a hash, but not beyond the block in which they start.
    pub fn search(&self, seqs: Range<Seq>, hash: u32) -> Stop {
        let (block, start) = (seqs.start / BLOCK_LEN, seqs.start % BLOCK_LEN);
        let len = (seqs.end - seqs.start).min(BLOCK_LEN - start);
        let Some(tags) = self.blocks.get(&block) else { return Stop::Unknown(seqs.start) };
        match find_either(&tags[start as usize..][..len as usize], tag(hash), UNKNOWN) {
            Some((offset, UNKNOWN)) => Stop::Unknown(seqs.start + offset as u64),
            Some((offset, _)) => Stop::Candidate(seqs.start + offset as u64),
            None => Stop::End(seqs.start + len),
        }
    }

    /// Adds the summaries of messages in one block.
    pub fn learn(&mut self, block: u64, summaries: &[Summary], lanes: &[Lane]) {
        if self.blocks.len() >= self.prune_at {
            let next_live =
                |block: u64| lanes.iter().filter_map(move |lane| lane.live.first_from(block * BLOCK_LEN));
            self.blocks.retain(|block, _| next_live(*block).any(|seq| seq / BLOCK_LEN == *block));
            self.prune_at = 2 * self.blocks.len() + 2;
        }
        let tags = self.blocks.entry(block).or_insert_with(|| Box::new([UNKNOWN; BLOCK_LEN as usize]));
        for summary in summaries {
            tags[(summary.seq % BLOCK_LEN) as usize] = tag(summary.key_hash);
        }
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
