//! A socket that never blocks, with or without TLS.

use std::io::{self, ErrorKind, IoSlice, Read, Write};

use mio::net::TcpStream;
use rustls::ClientConnection;

/// With or without TLS, a read that does not fill its buffer has emptied the socket.
pub struct Stream {
    pub socket: TcpStream,
    pub tls: Option<Box<ClientConnection>>,
}

impl Stream {
    /// Returns true if bytes that were accepted still wait for [`Write::flush`].
    #[inline]
    pub fn has_output(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }
}

impl Read for Stream {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.read(buffer) };
        let mut filled = 0;
        while filled < buffer.len() {
            let step = match tls.reader().read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => Ok(count),
                Err(error) if error.kind() == ErrorKind::WouldBlock => tls
                    .read_tls(&mut self.socket)
                    .and_then(|_| tls.process_new_packets().map(|_| 0).map_err(io::Error::other)),
                Err(error) => Err(error),
            };
            match step {
                Ok(count) => filled += count,
                Err(error) if filled == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(filled)
    }
}

impl Write for Stream {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.tls {
            Some(_) => self.write_vectored(&[IoSlice::new(bytes)]),
            None => self.socket.write(bytes),
        }
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush()?;
        match &mut self.tls {
            Some(tls) => tls.writer().write_vectored(slices),
            None => self.socket.write_vectored(slices),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.socket)?;
        }
        Ok(())
    }
}
