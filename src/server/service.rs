//! What a listener serves, and the protocol settings that its URI gives.

use std::time::Duration;

use super::clock::ticks;
use crate::config::{self, ListenerUri};
use crate::openwire::{Format, Offer};
use crate::stomp;

/// The protocol that a listener serves, with its options.
pub enum Service {
    OpenWire(HandshakeSettings),
    Stomp(stomp::Options),
    #[cfg(feature = "admin")]
    Admin,
}

impl Service {
    pub fn of(uri: &ListenerUri) -> Self {
        match uri.protocol {
            config::Protocol::OpenWire => Self::OpenWire(HandshakeSettings::of(uri)),
            config::Protocol::Stomp | config::Protocol::WebSocket => Self::Stomp(stomp_options(uri)),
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
