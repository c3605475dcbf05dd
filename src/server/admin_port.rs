//! Connects the admin port's HTTP to its sockets.

use super::transport::Ending;
use super::{Server, Stage};
use crate::admin::Output;

impl Server {
    pub(super) fn serve_admin(&mut self) {
        let Some(admin) = &mut self.core.admin else { return };
        let broker = match (&mut self.core.broker, &self.stage) {
            (Some(broker), _) => Ok(broker),
            (None, Stage::Standby) => Err("standby: another broker has the data directory"),
            (None, Stage::Serving | Stage::Stopped(_)) => Err("recovering"),
        };
        admin.turn(self.links.cx.clock.wall(), broker);
        while let Some((link, output)) = admin.poll_output() {
            let Some((connection, cx)) = self.links.connection(link) else { continue };
            match output {
                Output::Bytes(bytes) => connection.send_bytes(&bytes, cx),
                Output::Resume => connection.schedule(cx),
                Output::Close => connection.end(Ending::Finished, cx),
                Output::Abort => connection.end(Ending::Lost(std::io::ErrorKind::TimedOut.into()), cx),
            }
        }
    }
}
