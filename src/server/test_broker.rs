//! A throw-away broker for tests.

use std::net::SocketAddr;
use std::thread::{self, JoinHandle};

use mio::Waker;

use super::{Server, ServerError, ServerErrorKind};
use crate::config::Settings;

/// A broker in a background thread, which stops when this is dropped.
///
/// ```
/// let broker = wireloop::TestBroker::start()?;
/// assert!(broker.url().starts_with("tcp://127.0.0.1:"));
/// # Ok::<(), wireloop::ServerError>(())
/// ```
#[derive(Debug)]
pub struct TestBroker {
    urls: Vec<String>,
    addresses: Vec<SocketAddr>,
    admin_address: Option<SocketAddr>,
    stopper: Waker,
    thread: Option<JoinHandle<Result<(), ServerError>>>,
}

impl TestBroker {
    /// Starts a broker that keeps everything in memory and serves OpenWire on a free loopback port.
    pub fn start() -> Result<Self, ServerError> {
        Self::with_settings(Settings::default().in_memory())
    }

    /// Starts a broker with these settings. If they name no listener, it gets the same one as in
    /// [`Self::start`].
    pub fn with_settings(mut settings: Settings) -> Result<Self, ServerError> {
        if settings.listen.is_empty() {
            settings = settings
                .listen("tcp://127.0.0.1:0")
                .map_err(|error| ServerErrorKind::Settings.because(error))?;
        }
        let failed =
            |error| ServerErrorKind::System.because(format_args!("cannot start a broker's thread: {error}"));
        let mut server = Server::new(settings)?;
        let (registry, token) = server.interrupter();
        let stopper = Waker::new(registry, token).map_err(failed)?;
        let (urls, addresses, admin_address) = (server.urls(), server.addresses(), server.admin_address());
        let thread = thread::Builder::new().name("wireloop".into()).spawn(move || {
            while !server.take_interrupt() {
                server.turn(None)?;
            }
            server.stop()
        });
        Ok(Self { urls, addresses, admin_address, stopper, thread: Some(thread.map_err(failed)?) })
    }

    /// The URL of the first listener, such as `tcp://127.0.0.1:40123`.
    pub fn url(&self) -> &str {
        &self.urls[0]
    }

    /// The URL of each listener, in the order of the settings.
    pub fn urls(&self) -> &[String] {
        &self.urls
    }

    /// The address of the first listener.
    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    /// The address of each listener, in the order of the settings.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// The address of the admin port, if the settings have one.
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.admin_address
    }

    /// Stops the broker as dropping it does, and returns the error if it had failed.
    pub fn stop(mut self) -> Result<(), ServerError> {
        self.join()
    }

    fn join(&mut self) -> Result<(), ServerError> {
        let Some(thread) = self.thread.take() else { return Ok(()) };
        let failed = |cause: &dyn std::fmt::Display| {
            ServerErrorKind::System.because(format_args!("cannot stop the broker's thread: {cause}"))
        };
        self.stopper.wake().map_err(|error| failed(&error))?;
        thread.join().map_err(|_| failed(&"it has panicked"))?
    }
}

impl Drop for TestBroker {
    fn drop(&mut self) {
        if let Err(error) = self.join() {
            log::error!("{error}");
        }
    }
}
