//! Negotiates the version and the heart-beats from a `CONNECT` frame.

use std::time::Duration;

use bytes::Bytes;

use super::error::Refusal;
use super::parser::Frame;
use super::writer::FrameWriter;
use super::{Options, Version};
use crate::command::Outbound;
use crate::session::HeartBeats;

/// Some clients look here for ActiveMQ's name before they use its extensions.
const SERVER: &str = concat!("ActiveMQ/5.17.2 (wireloop/", env!("CARGO_PKG_VERSION"), ")");
const INTERVAL_MIN_MS: u64 = 100;
const INTERVAL_MAX_MS: u64 = i32::MAX as u64;

pub struct Handshake {
    pub version: Version,
    pub client_id: String,
    request_id: Option<String>,
    read_interval_ms: u64,
    write_interval_ms: u64,
}

impl Handshake {
    pub fn read(frame: &Frame, default_client_id: &str, options: &Options) -> Result<Self, Refusal> {
        let accepted = frame.get("accept-version").unwrap_or("1.0");
        let version = [Version::V1_2, Version::V1_1, Version::V1_0]
            .into_iter()
            .find(|version| accepted.split(',').any(|name| name.trim() == version.name()))
            .ok_or_else(|| Refusal::fatal(format!("the versions are 1.0,1.1,1.2, not '{accepted}'")))?;
        let (read_interval_ms, write_interval_ms) = match frame.get("heart-beat") {
            None => options.default_heart_beat,
            Some(pair) => (pair.split_once(','))
                .and_then(|(read, write)| Some((read.trim().parse().ok()?, write.trim().parse().ok()?)))
                .ok_or_else(|| Refusal::fatal(format!("heart-beat needs two numbers, not '{pair}'")))?,
        };
        let bounded = |ms: u64| if ms == 0 { 0 } else { ms.clamp(INTERVAL_MIN_MS, INTERVAL_MAX_MS) };
        Ok(Self {
            version,
            client_id: frame.get("client-id").filter(|id| !id.is_empty()).unwrap_or(default_client_id).into(),
            request_id: frame.get("request-id").or(frame.get("receipt")).map(String::from),
            read_interval_ms: bounded(read_interval_ms),
            write_interval_ms: bounded(write_interval_ms),
        })
    }

    pub fn heart_beats(&self, options: &Options) -> HeartBeats {
        let scaled = |ms: u64, factor: f64| {
            Duration::try_from_secs_f64(ms as f64 * factor / 1000.0).ok().filter(|time| !time.is_zero())
        };
        HeartBeats {
            // Heart-beats are sent early, so that a client with no grace period does not time out.
            write_every: scaled(self.write_interval_ms, 0.75),
            // ActiveMQ checks once per interval, which gives clients half an interval more on average.
            silence_max: scaled(self.read_interval_ms, options.grace_multiplier.min(1000.0) + 0.5),
        }
    }

    pub fn write_connected(&self, out: &mut Outbound) {
        // This frame is never escaped.
        let mut frame = FrameWriter::new("CONNECTED", Version::V1_0, out);
        frame.header("server", SERVER);
        frame.header("heart-beat", &format!("{},{}", self.write_interval_ms, self.read_interval_ms));
        frame.header("session", &self.client_id);
        frame.header("version", self.version.name());
        frame.optional("response-id", self.request_id.as_ref());
        frame.optional("receipt-id", self.request_id.as_ref());
        frame.finish(&Bytes::new());
    }
}
