//! Announces a listener by multicast, for clients that connect to `discovery:(multicast://default)`.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use socket2::SockRef;

use super::clock::{Timer, ticks};
use super::context::Context;
use crate::config::Discovery;

/// Announces one listener periodically, and announces it as dead when dropped.
pub struct Announcer {
    socket: UdpSocket,
    settings: Discovery,
    scheme: &'static str,
    address: SocketAddr,
    is_failing: bool,
}

impl Announcer {
    pub fn new(settings: &Discovery, scheme: &'static str, address: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        socket.set_nonblocking(true)?;
        // A loopback address means something else on every other machine, so a TTL of 0 keeps the
        // announcement on this one.
        socket.set_multicast_ttl_v4(if address.ip().is_loopback() { 0 } else { settings.time_to_live })?;
        if let Some(interface) = &settings.interface {
            SockRef::from(&socket).set_multicast_if_v4(interface)?;
        }
        Ok(Self { socket, settings: settings.clone(), scheme, address, is_failing: false })
    }

    /// Announces that the listener is alive, and sets the timer for the next announcement.
    pub fn announce(&mut self, number: usize, cx: &mut Context) {
        let sent = self.send("alive");
        if let (Err(error), false) = (&sent, self.is_failing) {
            log::warn!(
                "cannot announce {} at {}, and will keep trying: {error}",
                self.address,
                self.settings.address
            );
        }
        self.is_failing = sent.is_err();
        let period = ticks(self.settings.keep_alive_interval).max(1);
        cx.timers.set(cx.clock.now().saturating_add(period), Timer::Announce(number));
    }

    fn send(&mut self, state: &str) -> io::Result<usize> {
        // Connecting selects the outgoing interface. Its address is announced if the listener is bound to all
        // interfaces.
        self.socket.connect(self.settings.address)?;
        let ip = match (self.address.ip(), self.socket.local_addr()?.ip()) {
            (bound, _) if !bound.is_unspecified() => bound,
            (_, outgoing) if !outgoing.is_unspecified() => outgoing,
            _ => Ipv4Addr::LOCALHOST.into(),
        };
        let url = format!("{}://{}", self.scheme, SocketAddr::new(ip, self.address.port()));
        self.socket.send(datagram(&self.settings.group, state, &url).as_bytes())
    }
}

impl Drop for Announcer {
    fn drop(&mut self) {
        // An error is harmless: clients that miss this forget the listener after ten silent periods.
        let _ = self.send("dead");
    }
}

/// ActiveMQ puts `localhost` between the percent signs, whatever the broker is called.
fn datagram(group: &str, state: &str, url: &str) -> String {
    format!("{group}.ActiveMQ-4.{state}.%localhost%{url}")
}
