//! The stamp by which the checker recognises a message.

use std::time::Duration;

/// The stamp at the start of each message's body.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub run: u32,
    pub stream: u32,
    pub sequence: u64,
    /// When the message was sent or due, measured from the start of the run.
    pub time: Duration,
}

impl Stamp {
    pub const LEN: usize = 24;

    #[inline]
    pub fn write(self, body: &mut [u8]) {
        body[..4].copy_from_slice(&self.run.to_be_bytes());
        body[4..8].copy_from_slice(&self.stream.to_be_bytes());
        body[8..16].copy_from_slice(&self.sequence.to_be_bytes());
        body[16..Self::LEN].copy_from_slice(&(self.time.as_nanos() as u64).to_be_bytes());
    }

    #[inline]
    pub fn read(body: &[u8]) -> Option<Self> {
        let (run, body) = body.split_first_chunk()?;
        let (stream, body) = body.split_first_chunk()?;
        let (sequence, body) = body.split_first_chunk()?;
        Some(Self {
            run: u32::from_be_bytes(*run),
            stream: u32::from_be_bytes(*stream),
            sequence: u64::from_be_bytes(*sequence),
            time: Duration::from_nanos(u64::from_be_bytes(*body.first_chunk()?)),
        })
    }
}
