//! Standard output, and the question of when a line counts as written.
//!
//! A pipe takes 64 KiB whether or not anybody will read them, so a write that succeeds proves little.

use std::io::{self, StdoutLock, Write};
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;

const BATCH_LEN: usize = 64 << 10;
/// This many lines go into a pipe one at a time, since `head` discards whatever else it finds there.
const SINGLE_LINES: u64 = 10_000;
/// A reader that has not begun by then may be waiting for this process to end.
const READER_TIMEOUT: Duration = Duration::from_secs(2);
const NAP_MAX: Duration = Duration::from_millis(20);

pub struct Output {
    stdout: StdoutLock<'static>,
    is_pipe: bool,
    batch: Vec<u8>,
    lines: u64,
    written: u64,
    /// When to stop waiting for a reader that has read nothing. `None` means never.
    gives_up_at: Option<Instant>,
    /// True if this process ends by itself, so that a reader could be waiting for that.
    has_end: bool,
}

impl Output {
    pub fn new(has_end: bool) -> Self {
        let stdout = io::stdout().lock();
        let is_pipe =
            rustix::fs::fstat(&stdout).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_fifo());
        Self { stdout, is_pipe, batch: Vec::new(), lines: 0, written: 0, gives_up_at: None, has_end }
    }

    pub fn add(&mut self, line: &[u8]) {
        self.batch.extend_from_slice(line);
        self.batch.push(b'\n');
        self.lines += 1;
    }

    pub fn is_due(&self) -> bool {
        self.batch.len() >= BATCH_LEN || self.is_pipe && self.lines <= SINGLE_LINES
    }

    /// Writes the batch. Returns true if all lines are now in the file, on the terminal or with the pipe's
    /// reader. Returns false if they are in a pipe that is still open, and from which nothing has been read.
    pub fn write_out(&mut self) -> anyhow::Result<bool> {
        if self.written == 0 && self.has_end {
            self.gives_up_at = Some(Instant::now() + READER_TIMEOUT);
        }
        let outcome = self.stdout.write_all(&self.batch).and_then(|()| self.stdout.flush());
        self.written += self.batch.len() as u64;
        self.batch.clear();
        outcome.and_then(|()| self.await_reader()).context("cannot write to standard output")
    }

    fn await_reader(&mut self) -> io::Result<bool> {
        let started = Instant::now();
        let mut nap = Duration::ZERO;
        while self.unread() > 0 {
            // Poll with a short timeout: no event says that a pipe has become empty, only that it was closed.
            let mut watched = [PollFd::new(&self.stdout, PollFlags::empty())];
            let timeout = Timespec::try_from(nap).map_err(io::Error::other)?;
            let is_closed = rustix::event::poll(&mut watched, Some(&timeout)).is_ok_and(|events| events > 0);
            match self.unread() {
                0 => break,
                _ if is_closed => return Err(io::ErrorKind::BrokenPipe.into()),
                unread
                    if unread >= self.written && self.gives_up_at.is_some_and(|at| at <= Instant::now()) =>
                {
                    return Ok(false);
                }
                _ => nap = NAP_MAX.min(started.elapsed() / 4),
            }
        }
        Ok(true)
    }

    fn unread(&self) -> u64 {
        if self.is_pipe { rustix::io::ioctl_fionread(&self.stdout).unwrap_or(0) } else { 0 }
    }
}
