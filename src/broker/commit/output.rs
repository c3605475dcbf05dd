//! Holds back what must not leave before the sync that covers it.

use std::collections::VecDeque;

use crate::broker::table::BacklogKey;
use crate::broker::{Broker, Closing, OutputSink, PeerId};
use crate::command::Command;
use crate::store::{Mark, StoreError};

/// Counts commits. What changes now belongs to the current round.
pub type CommitNumber = u64;

pub enum Output {
    Command(Command),
    Admit,
    Resume,
    Close(Closing),
}

enum Waiter {
    Output(PeerId, Output),
    Backlog(BacklogKey),
}

#[derive(Default)]
pub struct PendingOutput {
    commits: CommitNumber,
    durable: CommitNumber,
    wants_sync: bool,
    waiting: VecDeque<(CommitNumber, Waiter)>,
    /// The syncs that were asked for and are not yet reported done.
    syncing: VecDeque<(CommitNumber, Mark)>,
    /// Free to leave.
    outbox: VecDeque<(PeerId, Output)>,
}

impl PendingOutput {
    #[inline]
    pub fn current_commit(&self) -> CommitNumber {
        self.commits + 1
    }

    /// Whether the next commit will sync.
    #[inline]
    pub fn wants_sync(&self) -> bool {
        self.wants_sync
    }

    pub fn ask_for_sync(&mut self) {
        self.wants_sync = true;
    }

    pub fn is_syncing(&self) -> bool {
        !self.syncing.is_empty()
    }

    pub fn has_output(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// Output that promises nothing about the disk.
    pub fn push(&mut self, to: PeerId, output: Output) {
        self.outbox.push_back((to, output));
    }

    /// Output that leaves once the round `after` is durable. If it has to wait, so does all that follows with the
    /// same `after`, which keeps a link's answers in order.
    pub fn push_after(&mut self, after: &mut CommitNumber, to: PeerId, output: Output) {
        if *after <= self.durable {
            return self.push(to, output);
        }
        *after = self.current_commit();
        self.hold(Waiter::Output(to, output));
    }

    /// Lifts the backlog's oldest barrier once the current round is durable.
    pub fn hold_backlog(&mut self, backlog: BacklogKey) {
        self.hold(Waiter::Backlog(backlog));
    }

    fn hold(&mut self, waiter: Waiter) {
        self.waiting.push_back((self.current_commit(), waiter));
        self.ask_for_sync();
    }

    #[inline]
    pub fn flush(&mut self, out: &mut impl OutputSink) {
        while let Some((peer, output)) = self.outbox.pop_front() {
            match output {
                Output::Command(command) => out.send(peer, command),
                Output::Admit => out.admit(peer),
                Output::Resume => out.resume(peer),
                Output::Close(why) => out.close(peer, why),
            }
        }
    }
}

impl Broker {
    /// Whether this turn will end in a sync, which more input could share.
    pub fn wants_sync(&self) -> bool {
        self.output.wants_sync
    }

    /// One write for all that changed, and a sync if anything waits for one. Then [`Self::dispatch`] has the
    /// receipts and the messages that waited.
    pub fn commit(&mut self) -> Result<(), StoreError> {
        self.audit.save(&mut *self.store);
        let sync = std::mem::take(&mut self.output.wants_sync);
        self.store.commit(sync)?;
        self.output.commits += 1;
        if sync {
            self.output.syncing.push_back((self.output.commits, self.store.mark()));
        }
        while let Some((current_commit, _)) =
            self.output.syncing.pop_front_if(|(_, mark)| *mark <= self.store.durable())
        {
            self.output.durable = current_commit;
        }
        while let Some((_, waiter)) =
            self.output.waiting.pop_front_if(|(current_commit, _)| *current_commit <= self.output.durable)
        {
            match waiter {
                Waiter::Output(peer, output) => self.output.push(peer, output),
                Waiter::Backlog(key) => {
                    if let Some(backlog) = self.backlogs.get_mut(key) {
                        backlog.lift_barrier();
                        self.tasks.mark_dirty(key, backlog);
                    }
                }
            }
        }
        Ok(())
    }
}
