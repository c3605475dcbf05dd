//! Connects the admin port's HTTP to its sockets.

use std::time::Duration;

use super::Server;
use super::transport::CloseReason;
use crate::admin::Output;

impl Server {
    /// Returns the clock's last reading, and how long the loop has waited for syncs in all.
    #[inline]
    pub(super) fn read_meters(&self) -> [Duration; 2] {
        let times = self.core.broker.as_ref().and_then(|broker| broker.sync_times());
        [self.peers.cx.clock.exact, times.map_or(Duration::ZERO, |times| times.waited)]
    }

    #[inline]
    pub(super) fn note_turn(&mut self, [start, waited_before]: [Duration; 2]) {
        let [end, waited] = self.read_meters();
        if let Some(admin) = &mut self.core.admin {
            admin.context.turns.add(end, end.saturating_sub(start), waited.saturating_sub(waited_before));
        }
    }

    pub(super) fn serve_admin(&mut self) {
        #[cfg(feature = "postgres")]
        self.show_role();
        let Some(admin) = &mut self.core.admin else { return };
        match &mut self.core.broker {
            Some(broker) => admin.turn(self.peers.cx.clock.wall(), Ok(broker)),
            None => admin.turn(self.peers.cx.clock.wall(), Err(&self.stage.to_string())),
        }
        while let Some((peer, output)) = admin.poll_output() {
            let Some((connection, cx)) = self.peers.connection(peer) else { continue };
            match output {
                Output::Bytes(bytes) => connection.send_bytes(&bytes, cx),
                Output::Resume => connection.schedule(cx),
                Output::Close => connection.end(CloseReason::Finished, cx),
                Output::Abort => connection.end(CloseReason::Lost(std::io::ErrorKind::TimedOut.into()), cx),
            }
        }
    }
}
