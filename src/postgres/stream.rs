//! A socket to PostgreSQL that never blocks: TCP with or without TLS, or a Unix socket.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use mio::net::{TcpStream, UnixStream};
use mio::{Interest, Registry, Token};
use rustls::ClientConnection;
use socket2::{SockRef, TcpKeepalive};

/// These probes find a server that has vanished during a long statement.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(3));
const READ_LEN: usize = 64 << 10;

enum Socket {
    Tcp(TcpStream),
    Unix(UnixStream),
}

trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

pub struct Stream {
    socket: Socket,
    pub tls: Option<Box<ClientConnection>>,
    pub input: BytesMut,
    pub output: BytesMut,
    scratch: Box<[u8]>,
}

impl Stream {
    pub fn tcp(address: SocketAddr, registry: &Registry) -> io::Result<Self> {
        let mut socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        registry.register(&mut socket, Token(0), Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self::over(Socket::Tcp(socket)))
    }

    pub fn unix(path: &Path, registry: &Registry) -> io::Result<Self> {
        let mut socket = UnixStream::connect(path)?;
        registry.register(&mut socket, Token(0), Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self::over(Socket::Unix(socket)))
    }

    fn over(socket: Socket) -> Self {
        Self {
            socket,
            tls: None,
            input: BytesMut::new(),
            output: BytesMut::new(),
            scratch: vec![0; READ_LEN].into(),
        }
    }

    pub fn is_connected(&self) -> io::Result<bool> {
        let Socket::Tcp(socket) = &self.socket else { return Ok(true) };
        socket.take_error()?.map_or_else(|| Ok(socket.peer_addr().is_ok()), Err)
    }

    /// Writes as much of the output as the socket takes, and returns the number of bytes.
    pub fn write(&mut self) -> io::Result<usize> {
        let (socket, before) = (self.socket.io(), self.output.len());
        let outcome = (|| loop {
            let count = match &mut self.tls {
                Some(tls) if tls.wants_write() => tls.write_tls(socket).map(|_| None)?,
                _ if self.output.is_empty() => return Ok(()),
                Some(tls) => Some(tls.writer().write(&self.output)?),
                None => Some(socket.write(&self.output)?),
            };
            if count == Some(0) {
                return Ok(());
            }
            self.output.advance(count.unwrap_or(0));
        })();
        ignore_would_block(outcome).map(|()| before - self.output.len())
    }

    /// Reads once into the input, and returns the number of bytes. That is 0 only if the socket has none now.
    pub fn read(&mut self) -> io::Result<usize> {
        let (socket, before) = (self.socket.io(), self.input.len());
        let outcome = (|| loop {
            let count = match &mut self.tls {
                None => socket.read(&mut self.scratch)?,
                Some(tls) if !tls.wants_read() => tls.reader().read(&mut self.scratch)?,
                Some(tls) => match tls.read_tls(socket)? {
                    0 => 0,
                    _ => {
                        tls.process_new_packets().map_err(io::Error::other)?;
                        continue;
                    }
                },
            };
            self.input.extend_from_slice(&self.scratch[..count]);
            return if count > 0 {
                Ok(())
            } else {
                Err(io::Error::other("the server has closed the connection"))
            };
        })();
        ignore_would_block(outcome).map(|()| self.input.len() - before)
    }
}

impl Socket {
    fn io(&mut self) -> &mut dyn Duplex {
        match self {
            Self::Tcp(socket) => socket,
            Self::Unix(socket) => socket,
        }
    }
}

fn ignore_would_block(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(()) } else { Err(error) })
}
