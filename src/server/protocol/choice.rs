//! Starts the protocol that a listener serves, or that a connection's first bytes ask for.

use super::{OpenWire, Protocol, SessionIo, Translated};
use crate::command::ConnectionId;
use crate::config::Wire;
use crate::server::service::Messaging;
use crate::server::transport::{CloseReason, Transport};
use crate::stomp::Stomp;

impl Protocol {
    /// `new_id` makes an id that has never been used.
    pub fn open(
        service: &Messaging,
        new_id: impl FnOnce() -> ConnectionId,
        transport: &mut Transport,
    ) -> Self {
        match service.wires[..] {
            [wire] => Self::start(wire, service, new_id, transport),
            _ => Self::Undecided(new_id()),
        }
    }

    /// Returns `None` until enough has arrived.
    pub(super) fn detect(
        opening: &[u8],
        id: &ConnectionId,
        io: &mut SessionIo<'_>,
    ) -> Result<Option<Self>, CloseReason> {
        let Some(service) = io.listener.service.messaging() else { return Ok(None) };
        let wire = match opening {
            [] | [0] | [b'A'] => return Ok(None),
            // No handshake of OpenWire's is as long as 64 KiB, and its size comes first.
            [0, 0, ..] => Wire::OpenWire,
            [0x10, ..] => Wire::Mqtt,
            [b'A', b'M', ..] => Wire::Amqp,
            _ => Wire::Stomp,
        };
        if !service.wires.contains(&wire) {
            return Err(CloseReason::Dismissed(format!(
                "it speaks {wire}, which this listener does not serve"
            )));
        }
        Ok(Some(Self::start(wire, service, || id.clone(), io.transport)))
    }

    fn start(
        wire: Wire,
        service: &Messaging,
        new_id: impl FnOnce() -> ConnectionId,
        transport: &mut Transport,
    ) -> Self {
        #[cfg(feature = "websocket")]
        transport.websocket.iter_mut().for_each(|websocket| websocket.is_binary = wire != Wire::Stomp);
        match wire {
            Wire::Stomp => Self::Translated(Translated::new(Stomp::new(new_id(), &service.stomp))),
            #[cfg(feature = "mqtt")]
            Wire::Mqtt => Self::Translated(Translated::new(crate::mqtt::Mqtt::new(new_id(), service.mqtt))),
            #[cfg(feature = "amqp")]
            Wire::Amqp => Self::Translated(Translated::new(crate::amqp::Amqp::new(new_id(), service.amqp))),
            // The settings are refused if they name a protocol that the build lacks.
            _ => Self::OpenWire(OpenWire::new(&service.openwire, transport)),
        }
    }
}
