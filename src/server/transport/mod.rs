//! A stream of bytes in each direction: a socket, perhaps with TLS and WebSocket on top.

mod socket;
#[cfg(feature = "tls")]
pub mod tls;
#[cfg(feature = "websocket")]
pub mod websocket;

use std::io::{self, Read};

pub use socket::Socket;

use crate::command::Outbound;
use crate::config::Subject;

/// Why a connection closes.
#[derive(Debug)]
pub enum CloseReason {
    /// The peer said goodbye, or has closed its side.
    Finished,
    Lost(io::Error),
    /// The peer is at fault, and is told so if its protocol allows.
    Fault(String),
    /// The peer has missed its heart-beats, and is told so if its protocol allows.
    Silent(String),
    /// The peer is at fault, and has been told or cannot be.
    Dismissed(String),
    /// The peer is not responding, so nothing more is written to it.
    Stuck(String),
}

impl std::fmt::Display for CloseReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Finished => f.write_str("the peer has closed the connection"),
            Self::Lost(error) => error.fmt(f),
            Self::Fault(cause) | Self::Silent(cause) | Self::Dismissed(cause) | Self::Stuck(cause) => {
                f.write_str(cause)
            }
        }
    }
}

pub struct Transport {
    pub socket: Socket,
    /// The pending output. The buffer has no capacity while there is nothing to write.
    pub output: Outbound,
    #[cfg(feature = "tls")]
    pub tls: Option<Box<tls::Tls>>,
    #[cfg(feature = "websocket")]
    pub websocket: Option<Box<websocket::WebSocket>>,
}

impl Transport {
    /// Returns true if a read may yield something. Data buffered in the TLS or WebSocket layer raises no
    /// event, so it is checked here.
    #[inline]
    pub fn is_readable(&self) -> bool {
        #[cfg(feature = "websocket")]
        if self.websocket.as_ref().is_some_and(|websocket| websocket.has_ended()) {
            return true;
        }
        #[cfg(feature = "tls")]
        if self.tls.as_ref().is_some_and(|tls| tls.has_plaintext()) {
            return true;
        }
        self.socket.is_readable()
    }

    /// Reads the available bytes. A count of 0 means that there are none for now.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize, CloseReason> {
        #[cfg(feature = "websocket")]
        if let Some(close_reason) =
            self.websocket.as_mut().and_then(|websocket| websocket.take_close_reason())
        {
            return Err(close_reason);
        }
        let count = self.read_stream(buffer)?;
        #[cfg(feature = "websocket")]
        if let Some(websocket) = &mut self.websocket {
            return Ok(websocket.unwrap(&mut buffer[..count], &mut self.output));
        }
        Ok(count)
    }

    fn read_stream(&mut self, buffer: &mut [u8]) -> Result<usize, CloseReason> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.read(&mut self.socket, buffer);
        }
        count_of(self.socket.read(buffer))
    }

    /// Reads into the spare capacity of `frame`: straight from the socket, or else by way of `scratch`.
    pub fn read_spare(&mut self, frame: &mut Vec<u8>, scratch: &mut [u8]) -> Result<usize, CloseReason> {
        if !self.has_layers() {
            return count_of(self.socket.read_spare(frame));
        }
        let room = scratch.len().min(frame.capacity() - frame.len());
        let count = self.read(&mut scratch[..room])?;
        frame.extend_from_slice(&scratch[..count]);
        Ok(count)
    }

    pub fn client_subject(&self) -> Option<Subject> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.client_subject();
        }
        None
    }

    /// Whether what the socket yields has to be decrypted or unmasked.
    fn has_layers(&self) -> bool {
        #[cfg(feature = "websocket")]
        if self.websocket.is_some() {
            return true;
        }
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            return true;
        }
        false
    }

    /// Queues what `write` produces, which over WebSocket makes one message.
    pub fn put_frame<T>(&mut self, write: impl FnOnce(&mut Outbound) -> T) -> T {
        #[cfg(feature = "websocket")]
        if let Some(websocket) = &self.websocket {
            let mut frame = Outbound::default();
            let result = write(&mut frame);
            websocket.wrap(&frame, &mut self.output);
            return result;
        }
        write(&mut self.output)
    }

    #[inline]
    pub fn wants_write(&self) -> bool {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.wants_write(&self.output);
        }
        !self.output.is_empty()
    }

    /// Returns an upper bound on the queued bytes that have not reached the socket.
    pub fn unwritten_len(&self) -> usize {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return self.output.len() + tls.unwritten_len_max();
        }
        self.output.len()
    }

    /// Makes one write.
    pub fn write(&mut self) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.write(&mut self.output, &mut self.socket);
        }
        self.output.write_to(&mut self.socket)
    }

    /// Queues the WebSocket and TLS close messages, after all other output.
    pub fn queue_close(&mut self) {
        #[cfg(feature = "websocket")]
        if let Some(websocket) = &mut self.websocket {
            websocket.close(&mut self.output);
        }
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            tls.close();
        }
    }
}

/// Maps the result of a read to a count, which is 0 if nothing is available now, or to the end of the
/// connection.
fn count_of(read: io::Result<usize>) -> Result<usize, CloseReason> {
    match read {
        Ok(0) => Err(CloseReason::Finished),
        Ok(count) => Ok(count),
        Err(error) => match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted => Ok(0),
            // The peer closed TLS without a `close_notify`, which is common. The protocols notice if that
            // cuts a frame.
            io::ErrorKind::UnexpectedEof => Err(CloseReason::Finished),
            _ => Err(CloseReason::Lost(error)),
        },
    }
}
