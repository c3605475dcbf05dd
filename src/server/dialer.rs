//! Opens the connections of the broker's links.

use std::io;
use std::net::{IpAddr, SocketAddr};
#[cfg(feature = "tls")]
use std::sync::Arc;

use mio::net::TcpStream;

use super::clock::{Tick, Timer};
use super::listener::{Listener, configure};
use super::transport::Transport;
use super::{Server, ServerError, ServerErrorKind};
use crate::broker::{Dial, links_of};
use crate::config::{Address, Remote, Settings};
use crate::lookup::Lookup;

/// A look-up raises no event, because the poll's only waker may be the host's. So it is asked this often.
const LOOKUP_PERIOD: Tick = 20;

/// What the server keeps for one broker that it may dial.
pub struct Target {
    dial: Dial,
    /// The listener without a socket, which holds the settings of the connections.
    listener: usize,
    #[cfg(feature = "tls")]
    tls: Option<Arc<rustls::ClientConfig>>,
    lookup: Option<Lookup>,
    /// Counts the connections, so that each tries another of the host's addresses.
    attempts: usize,
}

#[cfg(feature = "tls")]
fn tls_of(remote: &Remote) -> Result<Option<Arc<rustls::ClientConfig>>, ServerError> {
    use crate::tls::{Trust, client_config};
    let Some(tls) = &remote.tls else { return Ok(None) };
    let trust = if tls.skips_host_name { Trust::Chain } else { Trust::ChainAndName }(tls.ca.as_deref());
    let config = client_config(trust, tls.certificate.as_deref(), tls.key.as_deref());
    config
        .map(Some)
        .map_err(|cause| ServerErrorKind::Settings.because(format_args!("network {remote}: {cause}")))
}

#[cfg(not(feature = "tls"))]
fn tls_of(remote: &Remote) -> Result<(), ServerError> {
    let lack = || ServerErrorKind::Settings.because(format_args!("{remote} needs wireloop's feature `tls`"));
    remote.tls.as_ref().map_or(Ok(()), |_| Err(lack()))
}

pub fn check_links(settings: &Settings) -> Result<(), ServerError> {
    links_of(settings).flat_map(|(_, remotes)| remotes).try_for_each(|remote| tls_of(remote).map(drop))
}

impl Server {
    /// Returns the number of a dial's target, which is added at its first use.
    fn target_of(&mut self, dial: &Dial) -> Result<usize, ServerError> {
        if let Some(number) = self.targets.iter().position(|target| target.dial == *dial) {
            return Ok(number);
        }
        self.targets.push(Target {
            dial: dial.clone(),
            listener: self.peers.cx.listeners.len(),
            #[cfg(feature = "tls")]
            tls: tls_of(&dial.remote)?,
            lookup: None,
            attempts: 0,
        });
        self.peers.cx.listeners.push(Listener::for_link(dial.link, &dial.remote));
        Ok(self.targets.len() - 1)
    }

    /// Reads the certificates of the links again, for their next connections. Those of removed links may be gone.
    #[cfg(feature = "tls")]
    pub(super) fn reload_targets(&mut self) {
        for target in &mut self.targets {
            tls_of(&target.dial.remote).into_iter().for_each(|tls| target.tls = tls);
        }
    }

    /// A new broker numbers its links anew, so it must not get what an earlier one has asked for.
    pub(super) fn forget_lookups(&mut self) {
        self.targets.iter_mut().for_each(|target| target.lookup = None);
    }

    /// Tells the broker by which URL others reach each OpenWire listener.
    pub(super) fn publish_listeners(&mut self) {
        let Some(broker) = &mut self.core.broker else { return };
        for listener in self.peers.cx.listeners.iter().filter(|listener| listener.socket.is_some()) {
            let Some(uri) =
                listener.uri.as_ref().filter(|uri| uri.wires().contains(&crate::config::Wire::OpenWire))
            else {
                continue;
            };
            let host = match listener.address.ip().is_unspecified() {
                true => rustix::system::uname().nodename().to_string_lossy().into(),
                false => uri.address.host.clone(),
            };
            let usual = format!("{}://{}", uri.scheme, Address { host, port: listener.address.port() });
            let published = uri.cluster.published_address.clone().unwrap_or(usual);
            broker.publish_listener(listener.url.clone(), published.into(), uri.cluster.clone());
        }
    }

    /// Begins the connections that the broker asks for.
    #[inline]
    pub(super) fn dial(&mut self) {
        for dial in self.core.broker.as_mut().map(|broker| broker.take_dials()).unwrap_or_default() {
            let number = match self.target_of(&dial) {
                Ok(number) => number,
                Err(error) => {
                    self.core.note_link_down(dial.link, &error.to_string());
                    continue;
                }
            };
            let (Address { host, port }, lookup) =
                (&dial.remote.socket.address, &mut self.targets[number].lookup);
            match host.parse::<IpAddr>() {
                Ok(ip) => {
                    let address = SocketAddr::new(ip, *port);
                    self.dial_addresses(number, Ok(vec![address]));
                }
                Err(_) => match Lookup::start(host.clone(), *port, || ()) {
                    Ok(started) => {
                        *lookup = Some(started);
                        self.await_lookup(number);
                    }
                    Err(error) => self.dial_addresses(number, Err(error)),
                },
            }
        }
    }

    pub(super) fn await_lookup(&mut self, number: usize) {
        let (lookup, cx) = (&mut self.targets[number].lookup, &mut self.peers.cx);
        let Some(running) = lookup else { return };
        match running.outcome() {
            Some(addresses) => {
                *lookup = None;
                self.dial_addresses(number, addresses);
            }
            None => cx.timers.set(cx.clock.now() + LOOKUP_PERIOD, Timer::Lookup(number)),
        }
    }

    fn dial_addresses(&mut self, number: usize, addresses: io::Result<Vec<SocketAddr>>) {
        let outcome = match self.core.broker {
            Some(_) => addresses.and_then(|addresses| self.try_to_connect(number, addresses)),
            None => Err(io::Error::other("this broker is not the master")),
        };
        if let Err(error) = outcome {
            self.core.note_link_down(self.targets[number].dial.link, &error.to_string());
        }
    }

    fn try_to_connect(&mut self, number: usize, mut addresses: Vec<SocketAddr>) -> io::Result<()> {
        let target = &mut self.targets[number];
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let address =
            *addresses.get(target.attempts % addresses.len().max(1)).ok_or(io::ErrorKind::NotFound)?;
        target.attempts += 1;
        let (stream, listener) = (TcpStream::connect(address)?, &self.peers.cx.listeners[target.listener]);
        listener.uri.iter().try_for_each(|uri| configure(&socket2::SockRef::from(&stream), uri))?;
        let mut transport: Transport = listener.transport(stream)?;
        transport.socket.await_connection();
        #[cfg(feature = "tls")]
        if let Some(config) = &target.tls {
            transport.tls =
                Some(super::transport::tls::Tls::dial(config, &target.dial.remote.socket.address.host)?);
        }
        let listener = target.listener;
        self.open(listener, transport, address)
    }
}
