//! Accepts new connections, within the listeners' limits and the process's limit on descriptors.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use mio::Interest;
use mio::net::TcpListener;
use rustix::process::{Resource, getrlimit};

use super::Server;
use super::clock::{Tick, Timer};
use super::connection::Connection;
use super::peers::{PEERS_MAX, Peer, peer_token};
use super::protocol::Protocol;
use super::service::Service;
use super::transport::Transport;
use crate::config::Wire;

const ACCEPTS_PER_TURN_MAX: usize = 128;
/// Freeing a descriptor raises no event, so a listener that ran out of them tries again after this long.
const RETRY_DELAY: Tick = 100;
/// Descriptors that are reserved for the journal's files, the listeners and the loop.
const DESCRIPTORS_KEPT: usize = 48;
/// Further descriptors that are reserved for the admin port, so that a full broker can still be inspected.
const DESCRIPTORS_FOR_ADMIN: usize = 16;

/// Returns how many sockets the server may have open.
pub fn sockets_max() -> usize {
    let limit =
        getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    (limit - DESCRIPTORS_KEPT.min(limit / 2)).min(PEERS_MAX)
}

impl Server {
    pub(super) fn accept(&mut self) {
        for number in 0..self.peers.cx.listeners.len() {
            for _ in 0..ACCEPTS_PER_TURN_MAX {
                if !self.peers.cx.listeners[number].is_ready {
                    break;
                }
                self.accept_one(number);
            }
        }
    }

    fn accept_one(&mut self, number: usize) {
        let cx = &mut self.peers.cx;
        let listener = &mut cx.listeners[number];
        let url = listener.url.clone();
        match listener.socket.as_ref().map_or(Err(ErrorKind::WouldBlock.into()), TcpListener::accept) {
            Ok((stream, peer_address)) => {
                listener.is_failing = false;
                // A dual-stack socket shows its IPv4 peers as mapped addresses.
                let peer_address = SocketAddr::new(peer_address.ip().to_canonical(), peer_address.port());
                let transport =
                    self.check_room(number).and_then(|()| self.peers.cx.listeners[number].transport(stream));
                if let Err(cause) = transport.and_then(|transport| self.open(number, transport, peer_address))
                {
                    self.peers.cx.log_failure(format_args!("refused {peer_address} on {url}: {cause}"));
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => listener.is_ready = false,
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {}
            Err(error) => {
                listener.is_ready = false;
                cx.timers.set((cx.clock.now() + 1).next_multiple_of(RETRY_DELAY), Timer::Accept);
                if !std::mem::replace(&mut listener.is_failing, true) {
                    cx.log_failure(format_args!("cannot accept on {url} for now: {error}"));
                }
            }
        }
    }

    fn check_room(&self, number: usize) -> io::Result<()> {
        let listener = &self.peers.cx.listeners[number];
        let maximum = listener.uri.as_ref().and_then(|uri| uri.maximum_connections);
        let sockets_max = match listener.service {
            #[cfg(feature = "admin")]
            Service::Admin if listener.connections >= crate::admin::Admin::CONNECTIONS_MAX => {
                return Err(io::Error::other(format!(
                    "the admin port has {} connections",
                    listener.connections
                )));
            }
            #[cfg(feature = "admin")]
            Service::Admin => self.sockets_max,
            _ => self.sockets_max - DESCRIPTORS_FOR_ADMIN.min(self.sockets_max / 4),
        };
        let cause = match maximum {
            Some(maximum) if listener.connections >= maximum => format!("maximumConnections is {maximum}"),
            _ if self.peers.len() >= sockets_max => {
                format!("{sockets_max} connections are all that the limit on open files allows (ulimit -n)")
            }
            _ => return Ok(()),
        };
        Err(io::Error::other(cause))
    }

    pub(super) fn open(
        &mut self,
        number: usize,
        mut transport: Transport,
        peer_address: SocketAddr,
    ) -> io::Result<()> {
        let id = self.peers.next_id();
        self.poll.registry().register(
            &mut transport.socket.stream,
            peer_token(id),
            Interest::READABLE | Interest::WRITABLE,
        )?;
        let cx = &mut self.peers.cx;
        let listener = &cx.listeners[number];
        let protocol = match &listener.service {
            Service::Messaging(service) => {
                if service.wires == [Wire::OpenWire] {
                    transport.output = cx.output.lend();
                }
                Protocol::open(service, || self.ids.connection(), &mut transport)
            }
            #[cfg(feature = "admin")]
            Service::Admin => {
                self.core.admin.iter_mut().for_each(|admin| admin.open(id, peer_address, cx.clock.wall()));
                Protocol::Http
            }
        };
        log::debug!("connected to {peer_address} on {}", listener.url);
        let connection = Connection::new(id, number, peer_address, transport, protocol, cx);
        self.peers.insert(Peer::Remote(connection));
        Ok(())
    }
}
