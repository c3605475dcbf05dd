//! Shares the engine between handles and threads.

use std::io;
use std::os::unix::net::UnixDatagram;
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
        let bell = engine.bells.lend()?;
        let socket = engine.wire().and_then(|wire| Some((wire.socket()?, net::interest(wire.backlog() > 0))));
        drop(engine);
        let mut watched = vec![PollFd::new(&bell.ear, PollFlags::IN)];
        watched.extend(socket.as_ref().map(|(socket, interest)| PollFd::new(socket, *interest)));
        let waited = net::await_readiness(&mut watched, time_until(deadline));
        let mut engine = self.lock();
        engine.bells.take_back(bell);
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
        self.shared.lock().tidy_up("closing a consumer", |engine| engine.unsubscribe(self.key));
    }
}

/// Wakes the threads that wait on the socket when another has read what they may be waiting for.
#[derive(Default)]
pub struct Bells {
    spare: Vec<Arc<Bell>>,
    unrung: Vec<Arc<Bell>>,
}

struct Bell {
    rope: UnixDatagram,
    ear: UnixDatagram,
}

impl Bells {
    pub fn ring(&mut self) {
        for bell in self.unrung.drain(..) {
            // A waker is woken at most once before it is drained, so there is always room for the byte.
            let _ = bell.rope.send(&[0]);
        }
    }

    fn lend(&mut self) -> io::Result<Arc<Bell>> {
        let bell = match self.spare.pop() {
            Some(bell) => bell,
            None => {
                let (rope, ear) = UnixDatagram::pair()?;
                ear.set_nonblocking(true)?;
                Arc::new(Bell { rope, ear })
            }
        };
        self.unrung.push(bell.clone());
        Ok(bell)
    }

    fn take_back(&mut self, bell: Arc<Bell>) {
        match self.unrung.iter().position(|other| Arc::ptr_eq(other, &bell)) {
            Some(index) => drop(self.unrung.swap_remove(index)),
            None => drop(bell.ear.recv(&mut [0])),
        }
        self.spare.push(bell);
    }
}
