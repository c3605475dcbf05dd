//! The parts that know no sockets, which the connections feed.

use super::protocol::Protocol;
#[cfg(any())]
use crate::admin::Admin;
use crate::broker::{Broker, LinkId};
use crate::command::Millis;

#[derive(Default)]
pub struct Core {
    /// `None` on standby, and after a stop.
    pub broker: Option<Broker>,
    #[cfg(any())]
    pub admin: Option<Admin>,
}

impl Core {
    #[inline]
    pub fn accepts_input(&self, link: LinkId, protocol: &Protocol) -> bool {
        match protocol {
            Protocol::OpenWire(_) | Protocol::Stomp(_) => {
                self.broker.as_ref().is_some_and(|broker| broker.accepts_input(link))
            }
            #[cfg(any())]
            Protocol::Http => self.admin.as_ref().is_some_and(|admin| admin.wants_input(link)),
        }
    }

    pub fn decongest(&mut self, link: LinkId) {
        if let Some(broker) = &mut self.broker {
            broker.decongest(link);
        }
    }

    /// All output of the link is written.
    #[inline]
    #[cfg_attr(not(any()), expect(unused_variables, reason = "only the admin port streams"))]
    pub fn drained(&mut self, link: LinkId, protocol: &Protocol) {
        #[cfg(any())]
        if let (Protocol::Http, Some(admin)) = (protocol, &mut self.admin) {
            admin.drained(link);
        }
    }

    pub fn disconnect(&mut self, link: LinkId) {
        if let Some(broker) = &mut self.broker {
            broker.disconnect(link);
        }
        #[cfg(any())]
        if let Some(admin) = &mut self.admin {
            admin.disconnect(link);
        }
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        let deadline = self.broker.as_ref().and_then(Broker::next_deadline);
        #[cfg(any())]
        let deadline = deadline.into_iter().chain(self.admin.as_ref().and_then(Admin::next_deadline)).min();
        deadline
    }
}
