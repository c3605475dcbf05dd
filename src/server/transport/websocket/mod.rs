//! WebSocket as a filter on a stream. Payloads are unmasked where they were read and passed on at once, so
//! no message is ever assembled here, and the protocol's limits are the only ones on size.

mod handshake;
#[cfg(test)]
mod tests;

use std::io::Cursor;
use std::mem;
use std::sync::Arc;

pub use handshake::Origins;
use handshake::Refusal;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use super::CloseReason;
use crate::command::Outbound;

/// Leaves room for the cookies that a browser sends along.
const REQUEST_LEN_MAX: usize = 32 << 10;
const HEADER_LEN_MAX: usize = 14;
const CONTROL_LEN_MAX: u64 = 125;

pub struct WebSocket {
    /// A binary protocol never gets a text message.
    pub is_binary: bool,
    state: State,
    /// The incomplete start of a request, of a header or of a control frame's payload.
    held: Vec<u8>,
    is_in_message: bool,
    /// The reason to close, which is reported only once the payload before it has been passed on.
    close_reason: Option<CloseReason>,
    close_code: CloseCode,
}

enum State {
    Handshake(Arc<Origins>),
    Header,
    Payload { left: u64, mask: [u8; 4], control: Option<Control> },
    Closed,
}

impl WebSocket {
    pub fn new(origins: Arc<Origins>) -> Box<Self> {
        Box::new(Self {
            is_binary: false,
            state: State::Handshake(origins),
            held: Vec::new(),
            is_in_message: false,
            close_reason: None,
            close_code: CloseCode::Normal,
        })
    }

    pub fn has_ended(&self) -> bool {
        self.close_reason.is_some()
    }

    pub fn take_close_reason(&mut self) -> Option<CloseReason> {
        self.close_reason.take()
    }

    /// Strips the framing from `bytes`, moves the payload to the front, and returns its length. Replies go to
    /// `out`.
    pub fn unwrap(&mut self, bytes: &mut [u8], out: &mut Outbound) -> usize {
        let (mut read, mut payload_len) = (0, 0);
        while read < bytes.len() && self.close_reason.is_none() {
            let rest = &mut bytes[read..];
            read += match &mut self.state {
                State::Handshake(origins) => {
                    let origins = origins.clone();
                    self.take_request(rest, &origins, out)
                }
                State::Header => self.take_header(rest),
                State::Payload { left, mask, control } => {
                    let len = rest.len().min((*left).try_into().unwrap_or(usize::MAX));
                    unmask(&mut rest[..len], mask);
                    *left -= len as u64;
                    if control.is_some() {
                        self.held.extend_from_slice(&rest[..len]);
                    } else {
                        bytes.copy_within(read..read + len, payload_len);
                        payload_len += len;
                    }
                    len
                }
                State::Closed => rest.len(),
            };
            if let State::Payload { left: 0, control, .. } = self.state {
                self.finish_frame(control, out);
            }
        }
        payload_len
    }

    fn take_request(&mut self, bytes: &[u8], origins: &Origins, out: &mut Outbound) -> usize {
        let before = self.held.len();
        let bytes = &bytes[..bytes.len().min(REQUEST_LEN_MAX - before)];
        self.held.extend_from_slice(bytes);
        // A request that trickles in is parsed once for each line, not for each byte.
        let may_be_decided = before == 0 || bytes.contains(&b'\n');
        let refusal = match if may_be_decided { handshake::answer(&self.held, origins) } else { Ok(None) } {
            Ok(Some((len, response))) => {
                out.put(response.as_bytes());
                (self.state, self.held) = (State::Header, Vec::new());
                return len.saturating_sub(before);
            }
            Ok(None) if self.held.len() < REQUEST_LEN_MAX => return bytes.len(),
            Ok(None) => {
                Refusal::bad_request(format!("the WebSocket handshake is over {REQUEST_LEN_MAX} bytes"))
            }
            Err(refusal) => refusal,
        };
        out.put(refusal.to_response().as_bytes());
        (self.state, self.close_reason) = (State::Closed, Some(CloseReason::Dismissed(refusal.reason)));
        bytes.len()
    }

    fn take_header(&mut self, bytes: &[u8]) -> usize {
        let before = self.held.len();
        self.held.extend_from_slice(&bytes[..bytes.len().min(HEADER_LEN_MAX - before)]);
        let mut cursor = Cursor::new(&self.held);
        let parsed = FrameHeader::parse(&mut cursor);
        let header_len = cursor.position() as usize;
        let begun = match parsed {
            Ok(None) => return self.held.len() - before,
            Ok(Some((header, len))) => self.begin_frame(&header, len),
            Err(_) => Err("its opcode is unknown"),
        };
        if let Err(cause) = begun {
            self.close_code = CloseCode::Protocol;
            self.close_reason = Some(CloseReason::Fault(format!("bad WebSocket frame: {cause}")));
        }
        self.held.clear();
        header_len.saturating_sub(before)
    }

    fn begin_frame(&mut self, header: &FrameHeader, len: u64) -> Result<(), &'static str> {
        if header.rsv1 || header.rsv2 || header.rsv3 {
            return Err("it uses an extension that was not agreed");
        }
        let mask = header.mask.ok_or("it is not masked")?;
        let control = match header.opcode {
            OpCode::Control(control) if header.is_final && len <= CONTROL_LEN_MAX => Some(control),
            OpCode::Control(_) => return Err("a control frame is fragmented or too long"),
            OpCode::Data(data) if (data == Data::Continue) != self.is_in_message => {
                return Err("the fragments of a message are out of order");
            }
            OpCode::Data(_) => {
                self.is_in_message = !header.is_final;
                None
            }
        };
        self.state = State::Payload { left: len, mask, control };
        Ok(())
    }

    fn finish_frame(&mut self, control: Option<Control>, out: &mut Outbound) {
        match control {
            Some(Control::Ping) => put_frame(OpCode::Control(Control::Pong), &self.held, out),
            Some(Control::Close) => self.close_reason = Some(CloseReason::Finished),
            _ => {}
        }
        self.held.clear();
        self.state = State::Header;
    }

    /// Queues `frame` as one message. It is sent as text, which web pages expect, unless it is not valid
    /// UTF-8.
    pub fn wrap(&self, frame: &Outbound, out: &mut Outbound) {
        if frame.is_empty() || matches!(self.state, State::Handshake(_) | State::Closed) {
            return;
        }
        let is_text = !self.is_binary && frame.chunks().all(|chunk| str::from_utf8(chunk).is_ok());
        put_header(OpCode::Data(if is_text { Data::Text } else { Data::Binary }), frame.len(), out);
        let mut start = 0;
        for (offset, body) in &frame.bodies {
            out.put(&frame.bytes[mem::replace(&mut start, *offset)..*offset]);
            out.put_body(body);
        }
        out.put(&frame.bytes[start..]);
    }

    pub fn close(&mut self, out: &mut Outbound) {
        if let State::Header | State::Payload { .. } = mem::replace(&mut self.state, State::Closed) {
            put_frame(OpCode::Control(Control::Close), &u16::from(self.close_code).to_be_bytes(), out);
        }
    }
}

/// Unmasks `bytes`, and rotates `mask` so that it lines up with the next byte.
fn unmask(bytes: &mut [u8], mask: &mut [u8; 4]) {
    let (words, rest) = bytes.as_chunks_mut();
    let word_mask = u32::from_ne_bytes(*mask);
    words.iter_mut().for_each(|word| *word = (u32::from_ne_bytes(*word) ^ word_mask).to_ne_bytes());
    rest.iter_mut().zip(*mask).for_each(|(byte, mask)| *byte ^= mask);
    mask.rotate_left(rest.len());
}

fn put_header(opcode: OpCode, len: usize, out: &mut Outbound) {
    // Writing to memory cannot fail.
    let _ = FrameHeader { opcode, ..FrameHeader::default() }.format(len as u64, &mut out.bytes);
}

fn put_frame(opcode: OpCode, payload: &[u8], out: &mut Outbound) {
    put_header(opcode, payload.len(), out);
    out.put(payload);
}

/// Feeds `data` to a WebSocket as a handshake and to another as frames, cut into pieces.
#[cfg(any(test, fuzzing))]
pub fn fuzz_websocket(data: &[u8]) {
    let piece_len = data.first().map_or(1, |first| usize::from(*first) + 1);
    for is_open in [false, true] {
        let (mut websocket, mut out) = (WebSocket::new(Arc::default()), Outbound::default());
        if is_open {
            websocket.state = State::Header;
        }
        for piece in data.to_vec().chunks_mut(piece_len) {
            assert!(websocket.unwrap(piece, &mut out) <= piece.len());
            assert!(websocket.held.len() <= REQUEST_LEN_MAX);
        }
    }
}
