//! A network that fails on demand.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Proxy {
    address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    sockets: Mutex<Vec<TcpStream>>,
    cuts_at_next_write: AtomicBool,
    is_stopped: AtomicBool,
}

impl Proxy {
    pub fn to(url: &str) -> Self {
        let target = url.strip_prefix("tcp://").expect("a tcp:// URL").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = proxy.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.is_stopped.load(SeqCst)) {
                let broker = TcpStream::connect(&target).unwrap();
                state.sockets.lock().unwrap().extend([&client, &broker].map(|it| it.try_clone().unwrap()));
                for (from, to, is_from_client) in [(&client, &broker, true), (&broker, &client, false)] {
                    let (from, to, state) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), state.clone());
                    thread::spawn(move || state.pump(from, to, is_from_client));
                }
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("tcp://{}", self.address)
    }

    pub fn failover_url(&self) -> String {
        format!("failover:({})", self.url())
    }

    pub fn cut(&self) {
        self.state.cut();
    }

    /// Loses what the client writes next, and the connection with it.
    pub fn cut_at_next_write(&self) {
        self.state.cuts_at_next_write.store(true, SeqCst);
    }
}

impl State {
    fn cut(&self) {
        self.sockets.lock().unwrap().drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    fn pump(&self, mut from: TcpStream, mut to: TcpStream, is_from_client: bool) {
        let (mut buffer, _) = ([0; 16384], to.set_nodelay(true));
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if is_from_client && self.cuts_at_next_write.swap(false, SeqCst) {
                self.cut();
            }
            if to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, SeqCst);
        self.cut();
        let _ = TcpStream::connect(self.address);
    }
}
