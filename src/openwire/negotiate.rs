//! The handshake: each side makes an offer, and both compute the same result.

use std::time::Duration;

use super::{SIZE_PREFIX_LEN, WireError};
use crate::command::primitive::{self, Entries, Primitive};
use crate::command::{Text, WireFormatInfo};

const MAGIC: [u8; 8] = *b"ActiveMQ";
/// What a cache size of 0 stands for.
const CACHE_SLOTS_MAX: u16 = 16383;

/// All that decides how a command is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub version: u8,
    pub tight: bool,
    pub stack_traces: bool,
    /// The number of cache slots, which is 0 without the cache.
    pub cache_slots: u16,
}

impl Format {
    pub const VERSION_MAX: u8 = 12;
    /// The format of each side's first frame.
    pub const HANDSHAKE: Self = Self { version: 1, tight: false, stack_traces: false, cache_slots: 0 };
}

/// What one side proposes, or what both have agreed on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub format: Format,
    pub tcp_no_delay: bool,
    /// The longest silence that is allowed. Zero turns keep-alives off.
    pub max_inactivity: Duration,
    pub inactivity_initial_delay: Duration,
    pub max_frame_size: usize,
    /// `ProviderName`, as in `ActiveMQ` or [`Offer::PROVIDER`].
    pub provider: Option<Text>,
}

impl Default for Offer {
    fn default() -> Self {
        Self {
            format: Format {
                version: Format::VERSION_MAX,
                tight: true,
                stack_traces: true,
                cache_slots: 1024,
            },
            tcp_no_delay: true,
            max_inactivity: Duration::from_secs(30),
            inactivity_initial_delay: Duration::from_secs(10),
            max_frame_size: 100 << 20,
            provider: Some(Self::PROVIDER.into()),
        }
    }
}

impl Offer {
    pub const PROVIDER: &str = "wireloop";

    /// Fails as soon as the first bytes of a stream cannot be the start of a handshake.
    pub fn check_opening(input: &[u8]) -> Result<(), WireError> {
        let expected = [1].iter().chain(&MAGIC);
        let fits = input.first().is_none_or(|&byte| byte == 0)
            && input.iter().skip(SIZE_PREFIX_LEN).zip(expected).all(|(byte, expected)| byte == expected);
        if fits { Ok(()) } else { Err(WireError::NotOpenWire) }
    }

    pub fn to_info(&self) -> WireFormatInfo {
        let millis =
            |duration: Duration| Primitive::Long(duration.as_millis().try_into().unwrap_or(i64::MAX));
        let provider =
            self.provider.as_ref().map_or(Primitive::Null, |name| Primitive::String(name.as_bytes()));
        let options = [
            ("TightEncodingEnabled", Primitive::Bool(self.format.tight)),
            ("CacheEnabled", Primitive::Bool(self.format.cache_slots > 0)),
            ("CacheSize", Primitive::Int(self.format.cache_slots.into())),
            ("StackTraceEnabled", Primitive::Bool(self.format.stack_traces)),
            ("SizePrefixDisabled", Primitive::Bool(false)),
            ("TcpNoDelayEnabled", Primitive::Bool(self.tcp_no_delay)),
            ("MaxInactivityDuration", millis(self.max_inactivity)),
            ("MaxInactivityDurationInitalDelay", millis(self.inactivity_initial_delay)),
            ("MaxFrameSize", Primitive::Long(self.max_frame_size.try_into().unwrap_or(i64::MAX))),
            ("MaxFrameSizeEnabled", Primitive::Bool(true)),
            ("ProviderName", provider),
            ("ProviderVersion", Primitive::String(env!("CARGO_PKG_VERSION").as_bytes())),
            ("PlatformDetails", Primitive::String(b"Rust")),
        ];
        let properties = primitive::encode_map(options.map(|(key, value)| (key.as_bytes(), value)));
        WireFormatInfo {
            magic: MAGIC,
            version: self.format.version.into(),
            marshalled_properties: Some(properties.into()),
        }
    }

    /// Computes the agreement between this offer and the peer's. The result has the peer's `provider`.
    pub fn agree(&self, peer: &WireFormatInfo, version_min: u8) -> Result<Self, WireError> {
        if peer.magic != MAGIC {
            return Err(WireError::NotOpenWire);
        }
        let version_min = version_min.max(1);
        if peer.version < version_min.into() {
            return Err(WireError::VersionTooOld { version: peer.version, version_min });
        }
        let options = Entries::of(peer.marshalled_properties.as_deref().unwrap_or_default());
        options.clone().try_for_each(|entry| entry.map(drop))?;
        let option = |name: &str| {
            options.clone().flatten().find(|(key, _)| *key == name.as_bytes()).map(|entry| entry.1)
        };
        let is_on = |name| option(name) == Some(Primitive::Bool(true));
        let number =
            |name| option(name).and_then(Primitive::as_integer).map_or(0, |number| number.max(0) as u64);

        let cache_slots = match number("CacheSize").min(self.format.cache_slots.into()) {
            _ if self.format.cache_slots == 0 || !is_on("CacheEnabled") => 0,
            0 => CACHE_SLOTS_MAX,
            slots => slots as u16,
        };
        let duration = |name| Duration::from_millis(number(name));
        Ok(Self {
            format: Format {
                version: peer.version.min(self.format.version.into()) as u8,
                tight: self.format.tight && is_on("TightEncodingEnabled"),
                stack_traces: self.format.stack_traces && is_on("StackTraceEnabled"),
                cache_slots,
            },
            tcp_no_delay: self.tcp_no_delay && is_on("TcpNoDelayEnabled"),
            max_inactivity: self.max_inactivity.min(duration("MaxInactivityDuration")),
            inactivity_initial_delay: self
                .inactivity_initial_delay
                .min(duration("MaxInactivityDurationInitalDelay")),
            max_frame_size: match number("MaxFrameSize") {
                0 => self.max_frame_size,
                size => self.max_frame_size.min(size.try_into().unwrap_or(usize::MAX)),
            },
            provider: match option("ProviderName") {
                Some(Primitive::String(name)) => Some(Text::from_wire(name)),
                _ => None,
            },
        })
    }
}
