//! The server from outside: the binary as a process, and the library as a host uses it.
#![cfg(feature = "cli")]

mod bench;
mod check;
mod embedding;
mod entry_point;
mod forwarding;
mod hooks;
mod host_calls;
mod logins;
mod network;
mod operating;
mod pipelines;
mod process;
mod reload;
mod serve;
mod standby;
mod stomp;
mod tls;
mod websocket;

use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(30);

/// Asks until `probe` gives something.
#[track_caller]
fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
