//! Connects the admin port's HTTP to its sockets.

use super::Server;
use super::transport::CloseReason;
use crate::admin::Output;

impl Server {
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
