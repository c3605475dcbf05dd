//! Wakes the threads that wait on the socket when another has read what they may be waiting for.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

#[derive(Default)]
pub struct Wakers {
    spare: Vec<Arc<Waker>>,
    waiting: Vec<Arc<Waker>>,
}

pub struct Waker {
    sender: UnixDatagram,
    pub receiver: UnixDatagram,
}

impl Wakers {
    pub fn wake_all(&mut self) {
        for waker in self.waiting.drain(..) {
            // A waker is woken at most once before it is drained, so there is always room for the byte.
            let _ = waker.sender.send(&[0]);
        }
    }

    pub fn lend(&mut self) -> io::Result<Arc<Waker>> {
        let waker = match self.spare.pop() {
            Some(waker) => waker,
            None => {
                let (sender, receiver) = UnixDatagram::pair()?;
                receiver.set_nonblocking(true)?;
                Arc::new(Waker { sender, receiver })
            }
        };
        self.waiting.push(waker.clone());
        Ok(waker)
    }

    pub fn take_back(&mut self, waker: Arc<Waker>) {
        match self.waiting.iter().position(|other| Arc::ptr_eq(other, &waker)) {
            Some(index) => drop(self.waiting.swap_remove(index)),
            None => drop(waker.receiver.recv(&mut [0])),
        }
        self.spare.push(waker);
    }
}
