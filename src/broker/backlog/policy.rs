//! Changes the policy of a backlog that has messages.

use std::sync::Arc;

use super::state::Backlog;
use crate::broker::commit::StoreHandle;
use crate::broker::table::BacklogKey;
use crate::broker::tasks::Tasks;
use crate::command::Millis;
use crate::config::Policy;
use crate::store::{Seq, StoreError};

const SUMMARIES_PER_READ: usize = 4096;

impl Backlog {
    pub fn set_policy(
        &mut self,
        key: BacklogKey,
        policy: Arc<Policy>,
        now: Millis,
        store: &mut StoreHandle,
        tasks: &mut Tasks,
    ) {
        let has_counted = self.counts_bytes();
        self.policy = policy;
        self.shorten_wait_for_consumers(key, now, tasks);
        if !has_counted && self.counts_bytes() {
            match self.count_bytes(store) {
                Ok(bytes) => self.bytes = bytes,
                Err(error) => log::error!("a new limit on bytes counts only later messages: {error}"),
            }
        }
        if !self.is_sweeping() {
            self.cancel_sweep(key, tasks);
            self.watch_returned_expiry(key, now, tasks);
        }
    }

    fn count_bytes(&self, store: &mut StoreHandle) -> Result<u64, StoreError> {
        let mut bytes = 0;
        for lane in &self.lanes {
            let mut live = lane.live.iter_from(0).peekable();
            while live.peek().is_some() {
                let seqs: Vec<Seq> = live.by_ref().take(SUMMARIES_PER_READ).collect();
                bytes += self.summarize(&seqs, store)?.iter().map(|it| u64::from(it.size)).sum::<u64>();
            }
        }
        Ok(bytes)
    }
}
