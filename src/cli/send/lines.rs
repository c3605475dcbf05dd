//! Standard input, line by line, as any system's editor has saved it.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};

use anyhow::{bail, ensure};

use super::BODY_LEN_MAX;

pub struct Lines<R> {
    input: BufReader<R>,
    /// Text may start with a byte order mark, and end its lines with LF, CRLF or CR. Bytes end them with LF.
    is_text: bool,
    is_at_start: bool,
    /// The lines that were ended by CR alone.
    split: VecDeque<Vec<u8>>,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R, is_text: bool) -> Self {
        Self {
            input: BufReader::with_capacity(1 << 20, input),
            is_text,
            is_at_start: true,
            split: VecDeque::new(),
        }
    }

    /// Returns true if [`Self::next`] can return a line without waiting for input.
    pub fn has_line_ready(&self) -> bool {
        !self.split.is_empty() || self.input.buffer().contains(&b'\n')
    }

    pub fn next(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        if let Some(line) = self.split.pop_front() {
            return Ok(Some(line));
        }
        let mut line = Vec::new();
        self.input.by_ref().take(BODY_LEN_MAX + 1).read_until(b'\n', &mut line)?;
        ensure!(line.len() as u64 <= BODY_LEN_MAX, "it is over the limit of {BODY_LEN_MAX} bytes");
        if std::mem::take(&mut self.is_at_start) && self.is_text {
            remove_byte_order_mark(&mut line)?;
        }
        if line.is_empty() {
            return Ok(None);
        }
        let has_line_feed = line.pop_if(|last| *last == b'\n').is_some();
        if !self.is_text {
            return Ok(Some(line));
        }
        // CRLF that was converted once too often has two CRs.
        while line.pop_if(|last| *last == b'\r').is_some() && has_line_feed {}
        if !line.contains(&b'\r') {
            return Ok(Some(line));
        }
        self.split = line.split(|&byte| byte == b'\r').map(<[u8]>::to_vec).collect();
        Ok(self.split.pop_front())
    }
}

/// Removes a UTF-8 byte order mark, and refuses UTF-16, which would otherwise pass for text with NULs in it.
pub fn remove_byte_order_mark(text: &mut Vec<u8>) -> anyhow::Result<()> {
    match text[..] {
        [0xEF, 0xBB, 0xBF, ..] => drop(text.drain(..3)),
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..] => {
            bail!(
                "this is UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`, or send it as it is with --bytes"
            )
        }
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(input: &[u8], is_text: bool) -> anyhow::Result<Vec<Vec<u8>>> {
        let mut lines = Lines::new(input, is_text);
        std::iter::from_fn(|| lines.next().transpose()).collect()
    }

    #[test]
    fn every_systems_text_gives_the_same_lines() {
        for input in ["a\n\n b\n", "a\n\n b", "\u{FEFF}a\r\n\r\n b\r\n", "a\r\r b\r", "a\r\r\n\r\r\n b\r\r\n"]
        {
            assert_eq!(lines(input.as_bytes(), true).unwrap(), [&b"a"[..], b"", b" b"], "{input:?}");
        }
        assert!(lines("\u{FEFF}".as_bytes(), true).unwrap().is_empty());
    }

    #[test]
    fn bytes_are_only_cut_at_line_feeds() {
        assert_eq!(lines(b"\xFF\xFE\r\nb", false).unwrap(), [&b"\xFF\xFE\r"[..], b"b"]);
    }

    #[test]
    fn utf_16_is_named() {
        assert!(lines(b"\xFF\xFEa\0\n\0", true).unwrap_err().to_string().contains("UTF-16"));
    }
}
