//! Opens and closes the messaging ports and the admin port.

use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use mio::Interest;

use super::clock::Timer;
use super::discovery::Announcer;
use super::listener::Listener;
use super::peers::listener_token;
use super::{Server, ServerError, ServerErrorKind};

/// A broker that is killed may lose its lock a moment before its ports.
const PORT_RELEASE_TIME: Duration = Duration::from_secs(5);

impl Server {
    pub(super) fn open_ports_after_standby(&mut self) -> Result<(), ServerError> {
        let retry_until = Instant::now() + PORT_RELEASE_TIME;
        self.open_listeners(retry_until)?;
        // Only log a failure: messaging matters more than the admin port.
        self.open_admin_port(retry_until).unwrap_or_else(|error| log::error!("{error}"));
        self.peers.cx.clock.advance(0);
        Ok(())
    }

    /// Closes the messaging ports. Their listeners stay, because connections refer to them.
    #[cfg(feature = "postgres")]
    pub(super) fn close_listeners(&mut self) {
        let cx = &mut self.peers.cx;
        for listener in cx.listeners.iter_mut().filter(|listener| listener.uri.is_some()) {
            listener.socket = None;
        }
        self.announcers.clear();
        cx.timers.cancel_all(|timer| matches!(timer, Timer::Announce(_)));
    }

    pub(super) fn open_listeners(&mut self, retry_until: Instant) -> Result<(), ServerError> {
        for mut uri in self.settings.listen.clone() {
            // A port that was closed is opened again under the same number, even if the system has picked that.
            let is_closed = |listener: &Listener| listener.socket.is_none() && listener.link.is_none();
            let closed = self.peers.cx.listeners.iter().position(is_closed);
            closed.into_iter().for_each(|at| uri.address.port = self.peers.cx.listeners[at].address.port());
            let listener = self.add_listener(&uri, closed, retry_until, || Listener::bind(&uri))?;
            log::info!("listening on {}", listener.url);
            if let (Some(discovery), address) = (&uri.discovery, listener.address) {
                let announcer = Announcer::new(discovery, uri.scheme, address);
                self.announcers
                    .push(announcer.map_err(|error| system_error(format_args!("announce {uri}"), error))?);
                self.peers.cx.timers.set(0, Timer::Announce(self.announcers.len() - 1));
                log::info!("announcing it at {} in the group {}", discovery.address, discovery.group);
            }
        }
        #[cfg(feature = "network")]
        self.publish_listeners();
        Ok(())
    }

    #[cfg(feature = "admin")]
    pub(super) fn open_admin_port(&mut self, retry_until: Instant) -> Result<(), ServerError> {
        let Some(admin) = self.settings.admin.clone().filter(|_| self.core.admin.is_none()) else {
            return Ok(());
        };
        let name = format!("the admin port {}", admin.address);
        let listener = self.add_listener(&name, None, retry_until, || Listener::bind_admin(&admin))?;
        log::info!("admin on {}", listener.url);
        let address = listener.address;
        self.core.admin = Some(crate::admin::Admin::new(&self.settings, address, super::clock::wall_time()));
        Ok(())
    }

    #[cfg(not(feature = "admin"))]
    pub(super) fn open_admin_port(&mut self, _: Instant) -> Result<(), ServerError> {
        Ok(())
    }

    fn add_listener(
        &mut self,
        name: &dyn fmt::Display,
        replaces: Option<usize>,
        retry_until: Instant,
        bind: impl Fn() -> io::Result<Listener>,
    ) -> Result<&Listener, ServerError> {
        let failed = |error| system_error(format_args!("listen on {name}"), error);
        let mut listener = loop {
            match bind() {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < retry_until => {
                    thread::sleep(Duration::from_millis(10));
                }
                bound => break bound.map_err(failed)?,
            }
        };
        #[cfg(feature = "tls")]
        {
            listener.tls = tls_of(&self.settings, listener.uri.as_ref())?;
        }
        let listeners = &mut self.peers.cx.listeners;
        let token = listener_token(replaces.unwrap_or(listeners.len()));
        let register = |socket| self.poll.registry().register(socket, token, Interest::READABLE);
        listener.socket.iter_mut().try_for_each(register).map_err(failed)?;
        Ok(match replaces {
            Some(at) => {
                listener.connections = listeners[at].connections;
                listeners[at] = listener;
                &listeners[at]
            }
            None => listeners.push_mut(listener),
        })
    }
}

pub fn system_error(action: impl fmt::Display, error: io::Error) -> ServerError {
    ServerErrorKind::System.because(match error.kind() {
        io::ErrorKind::AddrInUse => format!("cannot {action}: the port is in use by another program"),
        _ => format!("cannot {action}: {error}"),
    })
}

/// Returns the TLS configuration for a listener, if it uses TLS. `uri` is `None` for the admin port.
#[cfg(feature = "tls")]
pub fn tls_of(
    settings: &crate::config::Settings,
    uri: Option<&crate::config::ListenerUri>,
) -> Result<Option<std::sync::Arc<rustls::ServerConfig>>, ServerError> {
    if !uri.map_or(settings.admin.as_ref().is_some_and(|admin| admin.tls), |uri| uri.tls) {
        return Ok(None);
    }
    let files =
        settings.tls.as_ref().ok_or_else(|| "TLS needs `certificate` and `key` under [tls]".to_owned());
    let config = files.and_then(|files| super::certificates::configure(files, uri));
    config.map(Some).map_err(|cause| ServerErrorKind::Settings.because(cause))
}
