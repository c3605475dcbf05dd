//! Listening sockets, and what each one's options mean for its connections.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
#[cfg(any(feature = "tls", feature = "websocket"))]
use std::sync::Arc;
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use socket2::{Domain, TcpKeepalive, Type};

use super::clock::{NEVER, Tick, ticks};
use super::service::Service;
#[cfg(feature = "websocket")]
use super::transport::websocket::{Origins, WebSocket};
use super::transport::{Socket, Transport};
use crate::broker::PeerInfo;
use crate::command::Text;
use crate::config::{Address, ListenerUri};

/// How long a closing connection has to take its last output, unless `soLinger` says otherwise.
const LINGER: Tick = 10_000;
/// The system's default is two hours, for which a vanished client would keep its messages and its id.
const TCP_KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

pub struct Listener {
    /// The socket is `None` while a former master has the port closed.
    pub socket: Option<TcpListener>,
    pub address: SocketAddr,
    /// The listener's URL, with the port that was bound and without options.
    pub url: Text,
    /// The configured URI, or `None` for the admin port.
    pub uri: Option<ListenerUri>,
    pub service: Service,
    /// A listener for a link has no socket. It holds the settings of the connections that are dialled.
    pub link: Option<usize>,
    pub connections: usize,
    pub is_ready: bool,
    /// True if the last accept failed, which has been logged.
    pub is_failing: bool,
    #[cfg(feature = "tls")]
    pub tls: Option<Arc<rustls::ServerConfig>>,
    #[cfg(feature = "websocket")]
    origins: Option<Arc<Origins>>,
}

impl Listener {
    pub fn bind(uri: &ListenerUri) -> io::Result<Self> {
        let socket = bind(&uri.address)?;
        // Accepted sockets inherit these options, which saves system calls on each.
        configure(&socket, uri)?;
        let mut listener = Self::listen(socket, uri.backlog, uri.scheme, Service::of(uri))?;
        #[cfg(feature = "websocket")]
        if uri.protocol == crate::config::Protocol::WebSocket {
            let is_listener_loopback = listener.address.ip().to_canonical().is_loopback();
            listener.origins =
                Some(Origins { allowed: uri.allowed_origins.clone(), is_listener_loopback }.into());
        }
        listener.uri = Some(uri.clone());
        Ok(listener)
    }

    #[cfg(feature = "admin")]
    pub fn bind_admin(admin: &crate::config::Admin) -> io::Result<Self> {
        const BACKLOG: i32 = 1024;
        let socket = bind(&admin.address)?;
        socket.set_tcp_nodelay(true)?;
        Self::listen(socket, BACKLOG, if admin.tls { "https" } else { "http" }, Service::Admin)
    }

    fn listen(socket: socket2::Socket, backlog: i32, scheme: &str, service: Service) -> io::Result<Self> {
        socket.listen(backlog)?;
        socket.set_nonblocking(true)?;
        let socket = TcpListener::from_std(socket.into());
        let address = socket.local_addr()?;
        Ok(Self { socket: Some(socket), ..Self::new(address, format!("{scheme}://{address}"), service) })
    }

    #[cfg(feature = "network")]
    pub fn for_link(link: usize, remote: &crate::config::Remote) -> Self {
        let (address, uri) = ((Ipv4Addr::UNSPECIFIED, 0).into(), &remote.socket);
        Self {
            link: Some(link),
            uri: Some(uri.clone()),
            ..Self::new(address, remote.to_string(), Service::of(uri))
        }
    }

    fn new(address: SocketAddr, url: String, service: Service) -> Self {
        Self {
            socket: None,
            address,
            url: url.into(),
            uri: None,
            service,
            link: None,
            connections: 0,
            is_ready: false,
            is_failing: false,
            #[cfg(feature = "tls")]
            tls: None,
            #[cfg(feature = "websocket")]
            origins: None,
        }
    }

    pub fn transport(&self, stream: TcpStream) -> io::Result<Transport> {
        Ok(Transport {
            socket: Socket::new(stream),
            output: Default::default(),
            #[cfg(feature = "tls")]
            tls: self.tls.as_ref().map(super::transport::tls::Tls::new).transpose()?,
            #[cfg(feature = "websocket")]
            websocket: self.origins.clone().map(WebSocket::new),
        })
    }

    pub fn peer_info(&self, address: SocketAddr, transport: &Transport) -> PeerInfo {
        PeerInfo {
            address: format!("tcp://{address}").into(),
            listener: self.url.clone(),
            is_trusted: false,
            subject: transport.client_subject().map(Box::new),
        }
    }

    #[inline]
    pub fn traces(&self) -> bool {
        self.uri.as_ref().is_some_and(|uri| uri.trace)
    }

    pub fn handshake_time(&self) -> Tick {
        self.uri.as_ref().and_then(|uri| uri.connection_timeout).map_or(NEVER, ticks)
    }

    pub fn write_time(&self) -> Tick {
        self.uri.as_ref().and_then(ListenerUri::write_timeout).map_or(NEVER, ticks)
    }

    pub fn linger_time(&self) -> Tick {
        self.uri.as_ref().and_then(|uri| uri.so_linger).filter(|time| !time.is_zero()).map_or(LINGER, ticks)
    }
}

pub fn configure(socket: &socket2::Socket, uri: &ListenerUri) -> io::Result<()> {
    socket.set_tcp_nodelay(uri.tcp_no_delay)?;
    if uri.keep_alive {
        socket.set_tcp_keepalive(&TCP_KEEPALIVE)?;
    }
    if let Some(size) = uri.socket_buffer_size {
        socket.set_recv_buffer_size(size)?;
        socket.set_send_buffer_size(size)?;
    }
    // A non-zero linger would make `close` block the loop, so the loop does that waiting itself.
    if uri.so_linger == Some(Duration::ZERO) {
        socket.set_linger(uri.so_linger)?;
    }
    Ok(())
}

fn bind(address: &Address) -> io::Result<socket2::Socket> {
    // Prefer IPv4, as Java does, so that `localhost` is the address that Java clients connect to.
    let resolved = (address.host.as_str(), address.port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    let address = resolved.ok_or_else(|| io::Error::other("the host has no address"))?;
    match bind_to(address) {
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && lacks_ipv6(&error) => {
            bind_to((Ipv4Addr::UNSPECIFIED, address.port()).into())
                .inspect(|_| log::info!("{address} serves only IPv4, because IPv6 is not available: {error}"))
        }
        bound => bound,
    }
}

fn bind_to(address: SocketAddr) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Systems differ in whether an IPv6 socket also serves IPv4 by default.
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

/// Systems report missing IPv6 in many ways. A port that is taken is none of them, and must not hide behind IPv4.
fn lacks_ipv6(error: &io::Error) -> bool {
    error.kind() != io::ErrorKind::AddrInUse
}
