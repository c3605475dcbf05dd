//! What a listener serves, and the protocol settings that its URI gives.

use std::time::Duration;

use super::clock::ticks;
use crate::config::{ListenerUri, Wire};
use crate::openwire::{Format, Offer};
use crate::stomp;

pub enum Service {
    Messaging(Box<Messaging>),
    #[cfg(feature = "admin")]
    Admin,
}

/// The protocols that a listener serves, and the options of each.
pub struct Messaging {
    pub wires: Vec<Wire>,
    pub openwire: HandshakeSettings,
    pub stomp: stomp::Options,
    #[cfg(feature = "mqtt")]
    pub mqtt: crate::mqtt::Options,
    #[cfg(feature = "amqp")]
    pub amqp: crate::amqp::Options,
}

impl Service {
    pub fn of(uri: &ListenerUri) -> Self {
        Self::Messaging(Box::new(Messaging {
            wires: uri.wires(),
            openwire: HandshakeSettings::of(uri),
            stomp: stomp_options(uri),
            #[cfg(feature = "mqtt")]
            mqtt: mqtt_options(uri),
            #[cfg(feature = "amqp")]
            amqp: amqp_options(uri),
        }))
    }

    pub fn messaging(&mut self) -> Option<&mut Messaging> {
        match self {
            Self::Messaging(messaging) => Some(messaging),
            #[cfg(feature = "admin")]
            Self::Admin => None,
        }
    }
}

/// A listener's settings for every OpenWire handshake.
pub struct HandshakeSettings {
    pub offer: Offer,
    pub version_min: u8,
    /// The largest frame that clients may send. The offer's limit is raised above this once a dispatch needs
    /// more.
    pub frame_size_max: usize,
    pub sends_keep_alives: bool,
}

impl HandshakeSettings {
    fn of(uri: &ListenerUri) -> Self {
        let offer = Offer {
            format: Format {
                version: uri.version_max,
                tight: uri.tight_encoding,
                stack_traces: uri.stack_traces,
                cache_slots: if uri.cache_enabled { uri.cache_size } else { 0 },
            },
            // Without a monitor we send no keep-alives, so the client must not expect any.
            max_inactivity: if uri.use_inactivity_monitor { uri.max_inactivity } else { Duration::ZERO },
            inactivity_initial_delay: uri.inactivity_initial_delay,
            max_frame_size: uri.max_frame_size,
            ..Offer::default()
        };
        Self {
            offer,
            version_min: uri.version_min,
            frame_size_max: uri.max_frame_size,
            sends_keep_alives: uri.use_keep_alive,
        }
    }
}

fn stomp_options(uri: &ListenerUri) -> stomp::Options {
    stomp::Options {
        frame_len_max: uri.max_frame_size,
        body_len_max: uri.max_data_length,
        grace_multiplier: uri.hb_grace_period_multiplier,
        default_heart_beat: (ticks(uri.default_heart_beat.0), ticks(uri.default_heart_beat.1)),
    }
}

#[cfg(feature = "mqtt")]
fn mqtt_options(ListenerUri { mqtt, max_frame_size, .. }: &ListenerUri) -> crate::mqtt::Options {
    let seconds = |time: Duration| u16::try_from(time.as_millis().div_ceil(1000)).unwrap_or(u16::MAX);
    crate::mqtt::Options {
        packet_len_max: *max_frame_size,
        default_keep_alive: mqtt.default_keep_alive.map_or(0, seconds),
        keep_alive_max: mqtt.max_keep_alive.map(seconds),
        in_flight_max: mqtt.prefetch.unwrap_or(crate::mqtt::Options::default().in_flight_max),
        publishes_dollar_topics: mqtt.publish_dollar_topics,
        uses_virtual_topics: mqtt.uses_virtual_topics,
    }
}

#[cfg(feature = "amqp")]
fn amqp_options(ListenerUri { amqp, max_frame_size, .. }: &ListenerUri) -> crate::amqp::Options {
    crate::amqp::Options {
        frame_len_max: amqp.max_frame_size,
        message_len_max: *max_frame_size,
        idle_timeout: amqp.idle_timeout,
        producer_credit: amqp.producer_credit,
        needs_sasl: !amqp.allows_non_sasl,
        is_native: amqp.is_native,
    }
}
