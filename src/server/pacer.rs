//! Gathers a trickle of small frames into batches, as a network card moderates its interrupts.
//!
//! A client that streams one frame per write wakes the loop for each, and the waking costs both sides far
//! more than the frame. While that goes on and nobody waits for an answer, the loop sleeps briefly (a *nap*)
//! before it polls. A nap that gathers little only adds delay, so the pacer then backs off exponentially.

use std::time::Duration;

pub const NAP: Duration = Duration::from_micros(100);
/// A turn that has read this much, or written it at once, was a batch already.
const BATCH_BYTES: usize = 32 << 10;
/// Commands from one connection in one turn: how many suggest a stream, and how many show that a nap has paid
/// off.
const RUN_TO_TRY: u64 = 2;
const RUN_TO_GO_ON: u64 = 6;
const SKIPS_MAX: u32 = 4096;

#[derive(Default)]
pub struct Pacer {
    bytes: usize,
    longest_run: u64,
    has_napped: bool,
    /// How many chances for a nap are still to be skipped, and how many will be after the next useless nap.
    skips: u32,
    backoff: u32,
}

impl Pacer {
    #[inline]
    pub fn note_bytes(&mut self, count: usize) {
        self.bytes += count;
    }

    /// Counts a write too, because a few small acks may have let a whole batch of deliveries out.
    #[inline]
    pub fn note_write(&mut self, count: usize) {
        self.bytes = self.bytes.max(count);
    }

    #[inline]
    pub fn note_run(&mut self, commands: u64) {
        self.longest_run = self.longest_run.max(commands);
    }

    /// Decides from the turn that has ended whether to nap. `may_nap` is false if a client waits for the
    /// loop, or the loop has work.
    pub fn naps(&mut self, may_nap: bool) -> bool {
        let (bytes, run) = (std::mem::take(&mut self.bytes), std::mem::take(&mut self.longest_run));
        match (self.has_napped, run >= RUN_TO_GO_ON) {
            (true, true) => self.backoff /= 2,
            (true, false) => {
                self.skips = self.backoff;
                self.backoff = (2 * self.backoff + 1).min(SKIPS_MAX);
            }
            (false, _) => {}
        }
        let is_trickle = may_nap && run >= RUN_TO_TRY && bytes < BATCH_BYTES;
        self.has_napped = is_trickle && self.skips == 0;
        self.skips = self.skips.saturating_sub(is_trickle.into());
        self.has_napped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts the naps in 10,000 turns. `runs` is the peer's frames per turn, without a nap and with one.
    fn naps(runs: [u64; 2], frame_len: usize, may_nap: bool) -> usize {
        let (mut pacer, mut has_napped) = (Pacer::default(), false);
        let turn = |_: &u32| {
            let run = runs[usize::from(has_napped)];
            pacer.note_run(run);
            pacer.note_bytes(run as usize * frame_len);
            has_napped = pacer.naps(may_nap);
            has_napped
        };
        (0..10_000).filter(turn).count()
    }

    #[test]
    fn a_stream_of_small_frames_is_gathered() {
        assert_eq!(naps([2, 20], 200, true), 10_000);
    }

    #[test]
    fn lone_frames_large_frames_and_waiting_clients_are_never_delayed() {
        assert_eq!(
            [naps([1, 1], 200, true), naps([2, 20], 64 << 10, true), naps([2, 20], 200, false)],
            [0; 3]
        );
    }

    #[test]
    fn a_few_acks_that_let_a_batch_out_are_no_trickle() {
        let mut pacer = Pacer::default();
        pacer.note_run(5);
        pacer.note_bytes(1000);
        pacer.note_write(400 << 10);
        assert!(!pacer.naps(true));
    }

    #[test]
    fn naps_that_gather_nothing_become_rare() {
        assert!(naps([2, 2], 200, true) < 20);
    }
}
