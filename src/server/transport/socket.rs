//! A TCP stream that remembers its readiness, since events only report changes.

use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;

use mio::event::Event;
use mio::net::TcpStream;

use super::count_of;

pub struct Socket {
    pub stream: TcpStream,
    is_readable: bool,
    /// True once the peer's FIN has raised its event. No further event will come, so reading must go on until
    /// a read returns 0.
    has_hung_up: bool,
    is_at_end: bool,
    is_blocked: bool,
    is_broken: bool,
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            is_readable: false,
            has_hung_up: false,
            is_at_end: false,
            is_blocked: false,
            is_broken: false,
        }
    }

    #[inline]
    pub fn note(&mut self, event: &Event) {
        self.has_hung_up |= event.is_read_closed();
        self.is_readable |= event.is_readable() || self.has_hung_up;
        self.is_blocked &= !event.is_writable();
        if event.is_error() {
            self.mark_broken();
        }
    }

    /// Holds writes back until an event says that the connection has come about.
    #[cfg(feature = "network")]
    pub fn await_connection(&mut self) {
        self.is_blocked = true;
    }

    /// Records that nothing can be written any more. What the peer sent before may still be there to read.
    pub fn mark_broken(&mut self) {
        (self.is_broken, self.has_hung_up, self.is_readable) = (true, true, true);
    }

    #[inline]
    pub fn is_readable(&self) -> bool {
        self.is_readable && !self.is_at_end
    }

    pub fn is_at_end(&self) -> bool {
        self.is_at_end
    }

    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    #[inline]
    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// Returns true if input is waiting, even if its event has not been seen yet.
    pub fn has_input(&self) -> bool {
        self.stream.peek(&mut [0]).is_ok_and(|count| count > 0)
    }

    /// Appends to `buffer` within its capacity, which need not be zeroed first.
    pub fn read_spare(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        self.receive(buffer.capacity() - buffer.len(), |stream| {
            Ok(rustix::io::read(stream, rustix::buffer::spare_capacity(buffer))?)
        })
    }

    /// Reads once from the socket, bypassing TLS and WebSocket, and discards the bytes.
    pub fn discard(&mut self, scratch: &mut [u8]) {
        self.is_at_end |= count_of(self.read(scratch)).is_err();
    }

    pub fn shut_down(&self) {
        // If the peer is gone already, the next read says so.
        let _ = self.stream.shutdown(Shutdown::Write);
    }

    #[inline]
    fn receive(
        &mut self,
        room: usize,
        read: impl FnOnce(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if !self.is_readable {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let result = read(&self.stream);
        match &result {
            Ok(0) => self.is_at_end = true,
            // A short read has emptied the socket, and more bytes raise a new event. That saves a read that
            // would block.
            Ok(count) => self.is_readable = *count == room || self.has_hung_up,
            Err(error) => self.is_readable = error.kind() != io::ErrorKind::WouldBlock,
        }
        result
    }

    #[inline]
    fn transmit(&mut self, write: impl FnOnce(&TcpStream) -> io::Result<usize>) -> io::Result<usize> {
        write(&self.stream).inspect_err(|error| self.is_blocked = error.kind() == io::ErrorKind::WouldBlock)
    }
}

impl Read for Socket {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.receive(buffer.len(), |mut stream| stream.read(buffer))
    }
}

impl Write for Socket {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.transmit(|mut stream| stream.write(bytes))
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        // `writev` would raise SIGPIPE in a host that has not chosen to ignore it.
        #[cfg(not(target_vendor = "apple"))]
        let flags = rustix::net::SendFlags::NOSIGNAL.bits() as i32;
        #[cfg(target_vendor = "apple")]
        let flags = 0;
        self.transmit(|stream| socket2::SockRef::from(stream).send_vectored_with_flags(slices, flags))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
