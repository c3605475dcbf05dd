//! The broker and the admin port, which the connections feed and which never touch a socket.

use super::protocol::Protocol;
#[cfg(feature = "admin")]
use crate::admin::Admin;
use crate::broker::{Broker, PeerId};
use crate::command::Millis;

#[derive(Default)]
pub struct Core {
    /// The broker is `None` on standby, and after a stop.
    pub broker: Option<Broker>,
    /// A master without a lease keeps its broker here, where it learns only which peers have gone.
    pub suspended: Option<Broker>,
    #[cfg(feature = "admin")]
    pub admin: Option<Admin>,
}

impl Core {
    #[inline]
    pub fn accepts_input(&self, peer: PeerId, protocol: &Protocol) -> bool {
        match protocol {
            Protocol::OpenWire(_) | Protocol::Translated(_) | Protocol::Undecided(_) => {
                self.broker.as_ref().is_some_and(|broker| broker.accepts_input(peer))
            }
            #[cfg(feature = "admin")]
            Protocol::Http => self.admin.as_ref().is_some_and(|admin| admin.wants_input(peer)),
        }
    }

    pub fn decongest(&mut self, peer: PeerId) {
        if let Some(broker) = self.broker.as_mut().or(self.suspended.as_mut()) {
            broker.decongest(peer);
        }
    }

    /// Reports that all of the peer's output has been written.
    #[inline]
    #[cfg_attr(not(feature = "admin"), expect(unused_variables, reason = "only the admin port streams"))]
    pub fn drained(&mut self, peer: PeerId, protocol: &Protocol) {
        #[cfg(feature = "admin")]
        if let (Protocol::Http, Some(admin)) = (protocol, &mut self.admin) {
            admin.drained(peer);
        }
    }

    pub fn disconnect(&mut self, peer: PeerId) {
        if let Some(broker) = self.broker.as_mut().or(self.suspended.as_mut()) {
            broker.disconnect(peer);
        }
        #[cfg(feature = "admin")]
        if let Some(admin) = &mut self.admin {
            admin.disconnect(peer);
        }
    }

    #[cfg(feature = "network")]
    pub fn note_link_down(&mut self, link: usize, cause: &str) {
        if let Some(broker) = self.broker.as_mut().or(self.suspended.as_mut()) {
            broker.note_link_down(link, cause);
        }
    }

    /// Disconnects a peer that sends no more, and returns whether the broker still has answers for it. If so, the broker
    /// closes it after them.
    pub fn hang_up(&mut self, peer: PeerId) -> bool {
        let is_owed = self.broker.as_mut().is_some_and(|broker| broker.hang_up(peer));
        self.disconnect(peer);
        is_owed
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        let deadline = self.broker.as_ref().and_then(Broker::next_deadline);
        #[cfg(feature = "admin")]
        let deadline = (self.admin.iter().filter_map(|admin| admin.next_deadline(self.broker.as_ref())))
            .chain(deadline)
            .min();
        deadline
    }
}
