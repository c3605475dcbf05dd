//! Finds a correlation id in a deep backlog without reading it, for the habit of one consumer per reply.

use std::collections::BTreeMap;

use super::Backlog;
use super::offer::MESSAGE_COST;
use crate::store::{Seq, Store, StoreError};

const BLOCK_LEN: u64 = 1024;
const UNKNOWN: u16 = 0;
/// What learning one block from the index costs a scan's patience. Searching a known one costs as much as a message.
const LEARNING_COST: usize = 128 * MESSAGE_COST;

/// Stored in the index, so it must never change. 0 is left for "none".
pub fn key_hash(key: &[u8]) -> u32 {
    crc32c::crc32c(key).max(1)
}

fn tag(hash: u32) -> u16 {
    (hash as u16).max(1)
}

/// Two bytes for each message that such a search has passed. Empty until there is one.
#[derive(Default)]
pub struct Digest {
    blocks: BTreeMap<u64, Box<[u16; BLOCK_LEN as usize]>>,
    /// At this many blocks, those without a live message are dropped.
    prune_at: usize,
}

impl Backlog {
    /// Moves a scan for one correlation id up to the next message that may have it, as far as its patience lasts.
    pub(super) fn seek_correlation(
        &mut self,
        cursor: usize,
        lane: usize,
        store: &mut dyn Store,
    ) -> Result<(), StoreError> {
        let Some(wanted) = self.bindings.cursors[cursor].correlation.map(tag) else { return Ok(()) };
        loop {
            let cursor = &mut self.bindings.cursors[cursor];
            let from = cursor.positions[lane];
            let Some(run) = self.lanes[lane].waiting.runs_from(from).next().filter(|_| cursor.budget > 0)
            else {
                return Ok(());
            };
            let (block, start) = (run.start / BLOCK_LEN, run.start % BLOCK_LEN);
            let len = (run.end - run.start).min(BLOCK_LEN - start);
            let tags =
                self.correlations.blocks.get(&block).map(|tags| &tags[start as usize..][..len as usize]);
            let stop = tags.map_or(Some((0, UNKNOWN)), |tags| find_either(tags, wanted, UNKNOWN));
            cursor.positions[lane] = run.start + stop.map_or(len, |(offset, _)| offset as u64);
            match stop {
                None => cursor.budget = cursor.budget.saturating_sub(MESSAGE_COST),
                Some((_, UNKNOWN)) => {
                    let from = cursor.positions[lane];
                    let learnt =
                        self.lanes[lane].waiting.iter_from(from).take_while(|seq| seq / BLOCK_LEN == block);
                    let learnt: Vec<Seq> = learnt.collect();
                    cursor.budget =
                        cursor.budget.saturating_sub(learnt.len() * LEARNING_COST / BLOCK_LEN as usize);
                    self.learn(block, &learnt, store)?;
                }
                Some(_) => return Ok(()),
            }
        }
    }

    fn learn(&mut self, block: u64, seqs: &[Seq], store: &mut dyn Store) -> Result<(), StoreError> {
        let summaries = self.summarize(seqs, store)?;
        let Digest { blocks, prune_at } = &mut self.correlations;
        if blocks.len() >= *prune_at {
            let next_live = |block: u64| {
                self.lanes.iter().filter_map(move |lane| lane.live.first_from(block * BLOCK_LEN))
            };
            blocks.retain(|block, _| next_live(*block).any(|seq| seq / BLOCK_LEN == *block));
            *prune_at = 2 * blocks.len() + 2;
        }
        let tags = blocks.entry(block).or_insert_with(|| Box::new([UNKNOWN; BLOCK_LEN as usize]));
        for summary in summaries {
            tags[(summary.seq % BLOCK_LEN) as usize] = tag(summary.key_hash);
        }
        Ok(())
    }
}

fn find_either(tags: &[u16], a: u16, b: u16) -> Option<(usize, u16)> {
    let is_either = |tag: &u16| (*tag == a) | (*tag == b);
    // Without an early exit, the first pass compiles to vector instructions.
    let is_there = tags.iter().fold(false, |found, tag| found | is_either(tag));
    let offset = is_there.then(|| tags.iter().position(is_either))??;
    Some((offset, tags[offset]))
}
