//! Shares the engine between handles and threads.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use super::engine::{self, Arrival, Engine, Key, Receiving, Step};
use super::wire::time_until;
use super::{Error, ErrorKind, net};

#[derive(Clone)]
pub struct Shared(Arc<Mutex<Engine>>);

impl Shared {
    pub fn new(engine: Engine) -> Self {
        Self(Arc::new(Mutex::new(engine)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Engine> {
        engine::lock(&self.0)
    }

    /// Waits for a message without holding the lock, so that other threads can use the connection meanwhile.
    /// `keep` runs under the lock, and decides what becomes of the message before any other thread can act.
    pub fn receive<T>(
        &self,
        key: Key,
        timeout: Duration,
        keep: impl FnOnce(&mut Engine, Arrival) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let mut receiving = Receiving::new(key, timeout);
        let mut engine = self.lock();
        loop {
            engine = match engine.try_receive(&mut receiving)? {
                Step::Done(arrival) => return arrival.map(|arrival| keep(&mut engine, arrival)).transpose(),
                Step::WaitUntil(deadline) => self.wait(engine, deadline).map_err(|cause| {
                    ErrorKind::Disconnected.because(format!("cannot wait for the broker: {cause}"))
                })?,
            };
        }
    }

    fn wait(
        &self,
        mut engine: MutexGuard<'_, Engine>,
        deadline: Instant,
    ) -> io::Result<MutexGuard<'_, Engine>> {
        let waker = engine.wakers.lend()?;
        let socket = engine.wire().and_then(|wire| Some((wire.socket()?, net::interest(wire.backlog() > 0))));
        drop(engine);
        let mut watched = vec![PollFd::new(&waker.receiver, PollFlags::IN)];
        watched.extend(socket.as_ref().map(|(socket, interest)| PollFd::new(socket, *interest)));
        let waited = net::await_readiness(&mut watched, time_until(deadline));
        let mut engine = self.lock();
        engine.wakers.take_back(waker);
        waited.map(|()| engine)
    }
}

/// A subscription, which ends when the last consumer or transaction that needs it is gone.
pub struct Lease {
    pub shared: Shared,
    pub key: Key,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.shared.lock().run_on_drop("closing a consumer", |engine| engine.unsubscribe(self.key));
    }
}
