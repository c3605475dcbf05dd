//! A byte stream that never blocks, with or without TLS.

use std::io::{self, IoSlice, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::{SockRef, TcpKeepalive};

use crate::client::wire::time_until;
use crate::client::{Error, ErrorKind};
use crate::config::{Address, ClientUrl, Endpoint};

pub struct Stream {
    pub socket: Arc<TcpStream>,
    #[cfg(feature = "tls")]
    pub tls: Option<Box<rustls::ClientConnection>>,
}

impl Stream {
    /// Tries each of the host's addresses, giving each an equal share of the time.
    pub fn connect(endpoint: &Endpoint, url: &ClientUrl, deadline: Instant) -> Result<Self, Error> {
        let Address { host, port } = &endpoint.address;
        let no_such_host = |cause: &dyn std::fmt::Display| {
            ErrorKind::NoSuchHost.because(format!("no such host as {host:?}; check the URL ({cause})"))
        };
        let addresses: Vec<_> =
            (host.as_str(), *port).to_socket_addrs().map_err(|cause| no_such_host(&cause))?.collect();
        let mut failure = no_such_host(&"it has no address");
        for (tried, address) in addresses.iter().enumerate() {
            let share = time_until(deadline) / (addresses.len() - tried) as u32;
            let connected = TcpStream::connect_timeout(address, share.max(Duration::from_millis(1)));
            failure = match connected.and_then(|socket| Self::over(socket, url)) {
                Ok(stream) => return Ok(stream),
                Err(cause) if cause.kind() == io::ErrorKind::TimedOut => ErrorKind::TimedOut.because(
                    format!("timed out connecting to {endpoint}; check the address and any firewall"),
                ),
                Err(cause) => ErrorKind::ConnectionRefused
                    .because(format!("cannot connect to {endpoint}: {cause}; is a broker running there?")),
            };
        }
        Err(failure)
    }

    fn over(socket: TcpStream, url: &ClientUrl) -> io::Result<Self> {
        // There is no thread for OpenWire's keep-alives, so TCP keep-alives find a dead peer, within a
        // minute.
        let probes = TcpKeepalive::new()
            .with_time(Duration::from_secs(30))
            .with_interval(Duration::from_secs(10))
            .with_retries(3);
        let options = SockRef::from(&socket);
        if url.keep_alive {
            options.set_tcp_keepalive(&probes)?;
        }
        if let Some(size) = url.socket_buffer_size {
            options.set_send_buffer_size(size)?;
            options.set_recv_buffer_size(size)?;
        }
        socket.set_nodelay(url.tcp_no_delay)?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket: Arc::new(socket),
            #[cfg(feature = "tls")]
            tls: None,
        })
    }

    /// Returns true if bytes that were accepted still wait for [`Write::flush`].
    pub fn has_output(&self) -> bool {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.wants_write();
        }
        false
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return super::tls::read(tls, &self.socket, buffer);
        }
        (&*self.socket).read(buffer)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            super::tls::flush(tls, &self.socket)?;
            return tls.writer().write_vectored(slices);
        }
        (&*self.socket).write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return super::tls::flush(tls, &self.socket);
        }
        Ok(())
    }
}

#[cfg(feature = "tls")]
impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            // The `close_notify` is only a courtesy, so a failure to send it does not matter.
            let _ = self.flush();
        }
    }
}
