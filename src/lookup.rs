//! Looks up a host's addresses. The system's resolver blocks, so it gets a thread that does nothing else.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::mpsc;
use std::{io, thread};

pub struct Lookup(mpsc::Receiver<io::Result<Vec<SocketAddr>>>);

impl Lookup {
    /// `notify` is called on that thread when the outcome is known.
    pub fn start(host: String, port: u16, notify: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().name("wireloop-lookup".into()).spawn(move || {
            let found = (host, port).to_socket_addrs().map(Vec::from_iter);
            // Nobody listens any more if the broker has stopped.
            let _ = sender.send(found.map_err(|error| io::Error::other(format!("no such host ({error})"))));
            notify();
        })?;
        Ok(Self(receiver))
    }

    pub fn outcome(&self) -> Option<io::Result<Vec<SocketAddr>>> {
        self.0.try_recv().ok()
    }
}
