//! Where a listener announces itself.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use super::key::Key;
use super::uri::{Address, Options, Uri};
use super::value::{timeout, within};

/// A discovery URI, as in `multicast://default?group=shop`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Discovery {
    pub address: SocketAddrV4,
    pub group: String,
    pub keep_alive_interval: Duration,
    pub time_to_live: u32,
    pub interface: Option<Ipv4Addr>,
}

/// What `multicast://default` stands for.
const DEFAULT_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(239, 255, 2, 3), 6155);

pub(super) const OPTIONS: Options<Discovery> = Options {
    prefixes: &[],
    keys: &[
        Key("group", |d, v| {
            d.group = v.into();
            Ok(())
        }),
        Key("keepAliveInterval", |d, v| {
            d.keep_alive_interval = timeout(v)?.ok_or("expected a duration above 0")?;
            Ok(())
        }),
        Key("timeToLive", |d, v| within(v, 0..=255).map(|v| d.time_to_live = v)),
        Key("interface", |d, v| {
            d.interface = Some(v.parse().map_err(|_| "expected the IPv4 address of an interface")?);
            Ok(())
        }),
    ],
    ignored: "loopBackMode networkInterface joinNetworkInterface initialReconnectDelay maxReconnectDelay
        backOffMultiplier useExponentialBackOff maxReconnectAttempts reportAdvertizeFailed",
};

impl Discovery {
    /// Parses a discovery URI, and returns it with the warnings about its options.
    pub(super) fn parse(text: &str) -> Result<(Self, Vec<String>), String> {
        let uri = Uri::split(text);
        if uri.scheme != "multicast" {
            return Err("expected multicast://default or multicast://ADDRESS:PORT".into());
        }
        let Address { host, port } = Address::parse(uri.authority, Some(DEFAULT_ADDRESS.port()))?;
        let ip = match host.parse::<Ipv4Addr>() {
            Ok(ip) if ip.is_multicast() => ip,
            _ if host.eq_ignore_ascii_case("default") => *DEFAULT_ADDRESS.ip(),
            _ => return Err("expected `default` or an IPv4 multicast address".into()),
        };
        let mut discovery = Self {
            address: SocketAddrV4::new(ip, port),
            group: "default".into(),
            keep_alive_interval: Duration::from_millis(500),
            time_to_live: 1,
            interface: None,
        };
        let warnings = OPTIONS.apply(uri.query, &mut discovery)?;
        Ok((discovery, warnings))
    }
}
