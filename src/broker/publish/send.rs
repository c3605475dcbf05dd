//! A send on its way through admission.

use crate::broker::peer::PeerId;
use crate::broker::scheduler::Timing;
use crate::command::Message;

#[derive(Clone, Copy)]
pub enum Sender {
    Client(PeerId),
    /// An operator has every right, and is refused where a client would have to wait.
    #[cfg_attr(
        not(any(feature = "admin", feature = "mqtt")),
        expect(dead_code, reason = "operators come through the admin port")
    )]
    Operator,
}

impl Sender {
    #[inline(always)]
    pub fn peer(self) -> Option<PeerId> {
        if let Self::Client(peer) = self { Some(peer) } else { None }
    }
}

/// A send that has passed its checks, and needs only room.
pub struct Admitted {
    pub(super) message: Box<Message>,
    pub(super) timing: Option<Timing>,
}

impl Admitted {
    pub fn message(&self) -> &Message {
        &self.message
    }
}
