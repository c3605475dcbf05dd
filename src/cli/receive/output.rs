//! Standard output, and the question of when a line counts as written.
//!
//! A pipe takes 64 KiB whether or not anybody will read them, so a write that succeeds proves little.

use std::io::{self, StdoutLock, Write};
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;

const BATCH_LEN: usize = 64 << 10;
/// So many lines go into a pipe one at a time, since `head` discards whatever else it finds there.
const SINGLE_LINES: u64 = 1000;
/// A reader that takes longer may be waiting for this process to end, and then the pipe has to be trusted.
const READER_PATIENCE: Duration = Duration::from_secs(2);

pub struct Output {
    stdout: StdoutLock<'static>,
    batch: Vec<u8>,
    lines: u64,
    /// Whether this is a pipe whose reader has kept up so far.
    awaits_reader: bool,
}

impl Output {
    pub fn new() -> Self {
        let stdout = io::stdout().lock();
        let is_pipe =
            rustix::fs::fstat(&stdout).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_fifo());
        Self { stdout, batch: Vec::new(), lines: 0, awaits_reader: is_pipe }
    }

    pub fn add(&mut self, line: &[u8]) {
        self.batch.extend_from_slice(line);
        self.batch.push(b'\n');
        self.lines += 1;
    }

    pub fn is_due(&self) -> bool {
        self.batch.len() >= BATCH_LEN || self.awaits_reader && self.lines <= SINGLE_LINES
    }

    /// Returns when the lines are in the file, on the terminal or with the pipe's reader.
    pub fn write_out(&mut self) -> anyhow::Result<()> {
        let written = self.stdout.write_all(&self.batch).and_then(|()| self.stdout.flush());
        self.batch.clear();
        written.and_then(|()| self.await_reader()).context("cannot write to standard output")
    }

    fn await_reader(&mut self) -> io::Result<()> {
        let started = Instant::now();
        let mut is_closed = false;
        while self.awaits_reader && rustix::io::ioctl_fionread(&self.stdout).is_ok_and(|unread| unread > 0) {
            if is_closed {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            // No event tells that a pipe has become empty, only that it was closed.
            let nap = Timespec::try_from(started.elapsed() / 4).map_err(io::Error::other)?;
            let mut watched = [PollFd::new(&self.stdout, PollFlags::empty())];
            is_closed = rustix::event::poll(&mut watched, Some(&nap)).is_ok_and(|events| events > 0);
            self.awaits_reader = is_closed || started.elapsed() < READER_PATIENCE;
        }
        Ok(())
    }
}
