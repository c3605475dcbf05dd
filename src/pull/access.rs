//! The entry point to a broker, in this process or over the network.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use super::in_process::Host;
use super::reader::Reader;
use super::{Error, Producer, PullConsumer};
use crate::client::Options;
use crate::client::engine::{Engine, lock};
use crate::client::net::Dialer;
use crate::command::Destination;
use crate::config::Settings;
use crate::server::exports::Server;

/// Makes producers and consumers. Clones share the broker, and may go to other threads.
#[derive(Clone)]
pub struct AccessPoint {
    route: Route,
    /// One reader for each queue that has consumers.
    readers: Arc<Mutex<HashMap<Destination, Weak<Mutex<Reader>>>>>,
}

#[derive(Clone)]
enum Route {
    InProcess(Host),
    Remote(Arc<(String, Options)>),
}

impl AccessPoint {
    /// Runs a broker in this process on a data directory, which is created if need be.
    ///
    /// The broker has no thread and no port: the calls of producers and consumers drive it. It stops, and
    /// frees the directory, when the last of them and of the access point's clones is dropped.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(Settings::default().data_directory(directory.as_ref()))
    }

    /// Like [`open`](Self::open), with limits and policies such as retention. A listener would be served only
    /// during calls; to serve other clients too, run a [`Server`] and [`connect`](Self::connect) to it.
    pub fn open_with(settings: Settings) -> Result<Self, Error> {
        let host = Host::new(Server::new(settings).map_err(Error::Open)?);
        Ok(Self { route: Route::InProcess(host), readers: Arc::default() })
    }

    /// Uses a running wireloop, by any URL that [`Connection::open`](crate::client::Connection::open) takes.
    pub fn connect(url: &str) -> Result<Self, Error> {
        Self::connect_with(url, Options::new())
    }

    /// Like [`connect`](Self::connect), with credentials, certificates or another timeout. Each producer and
    /// each queue has a connection of its own, so a client id is not used.
    pub fn connect_with(url: &str, options: Options) -> Result<Self, Error> {
        let access = Self { route: Route::Remote(Arc::new((url.into(), options))), readers: Arc::default() };
        // Connect once now, so that a wrong address or password shows here and not at some later call.
        access.open_engine()?.close()?;
        Ok(access)
    }

    /// Makes a producer. For speed, give each thread its own.
    pub fn producer(&self) -> Result<Producer, Error> {
        self.open_engine().map(Producer::new)
    }

    /// Makes a consumer, which is not yet attached to a queue.
    pub fn consumer(&self) -> PullConsumer {
        PullConsumer::new(self.clone())
    }

    pub(super) fn reader(&self, queue: &Destination) -> Result<Arc<Mutex<Reader>>, Error> {
        let mut readers = lock(&self.readers);
        if let Some(reader) = readers.get(queue).and_then(Weak::upgrade) {
            return Ok(reader);
        }
        if readers.len() == readers.capacity() {
            readers.retain(|_, reader| reader.strong_count() > 0);
        }
        let reader = Arc::new(Mutex::new(Reader::new(self.open_engine()?, queue.clone())));
        readers.insert(queue.clone(), Arc::downgrade(&reader));
        Ok(reader)
    }

    fn open_engine(&self) -> Result<Engine, Error> {
        // No producer window is needed: these connections never both send and consume, so the wire alone can
        // hold a producer back.
        const NO_WINDOW: usize = 0;

        let engine = match &self.route {
            Route::InProcess(host) => Engine::open(Box::new(host.clone()), &Options::new(), NO_WINDOW)?,
            Route::Remote(remote) => {
                let (dialer, options) = Dialer::new(&remote.0, remote.1.clone())?;
                Engine::open(Box::new(dialer), &options.without_client_id(), NO_WINDOW)?
            }
        };
        if engine.is_foreign() { Err(Error::NotWireloop) } else { Ok(engine) }
    }
}

impl fmt::Debug for AccessPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_remote = matches!(self.route, Route::Remote(_));
        f.debug_struct("AccessPoint").field("is_remote", &is_remote).finish_non_exhaustive()
    }
}
