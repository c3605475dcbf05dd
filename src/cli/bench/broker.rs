//! The brokers that a URL names, and how to speak to them.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use super::options::{Target, Workload};
use crate::client::{Options, net};
use crate::config::{Address, ClientUrl, Wire};
use crate::openwire::{Format, Offer};

const DEFAULT_URL: &str = "tcp://127.0.0.1:61616";
/// The protocols besides OpenWire, with their schemes and their usual ports.
const OTHERS: [(Wire, &str, u16); 2] = [(Wire::Stomp, "stomp", 61613), (Wire::Mqtt, "mqtt", 1883)];
/// How such a scheme may end, and OpenWire's scheme with the same transport.
const TRANSPORTS: [(&str, &str); 4] =
    [("://", "tcp://"), ("+nio://", "tcp://"), ("+ssl://", "ssl://"), ("+nio+ssl://", "ssl://")];

#[derive(Clone)]
pub struct Broker {
    /// The URL without its options, which may hold a password.
    pub url: String,
    pub endpoints: Vec<Endpoint>,
    pub wire: Wire,
    pub fails_over: bool,
    pub offer: Offer,
    pub user: Option<String>,
    pub password: Option<String>,
}

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
}

pub fn parse_url(text: &str) -> anyhow::Result<(ClientUrl, Wire)> {
    let (mut text, mut found) = (text.to_owned(), Vec::new());
    for (wire, scheme, port) in OTHERS {
        for (ending, plain) in TRANSPORTS {
            while let Some(at) = text.to_ascii_lowercase().find(&[scheme, ending].concat()) {
                text.replace_range(at..at + scheme.len() + ending.len(), plain);
                found.push((wire, port));
            }
        }
    }
    let mut url: ClientUrl = text.parse()?;
    let Some(&(wire, usual_port)) = found.first() else { return Ok((url, Wire::OpenWire)) };
    let other = found.iter().map(|it| it.0).find(|other| *other != wire).unwrap_or(Wire::OpenWire);
    ensure!(
        other == Wire::OpenWire && found.len() == url.endpoints.len(),
        "a failover: URL cannot mix {wire} and {other}"
    );
    if !text.contains(":61616") {
        let ports = url.endpoints.iter_mut().map(|endpoint| &mut endpoint.address.port);
        ports.filter(|port| **port == 61616).for_each(|port| *port = usual_port);
    }
    Ok((url, wire))
}

fn check_for_mqtt(workload: &Workload) -> anyhow::Result<()> {
    ensure!(workload.topic, "MQTT has only topics: add --topic");
    ensure!(
        workload.window.is_none_or(|window| window < u16::MAX.into()),
        "MQTT has ids for a --window of 65534"
    );
    let unfit = [
        ("transaction", workload.transaction.is_some()),
        ("selectors", workload.selectors),
        ("properties", workload.properties > 0),
        ("request-reply", workload.request_reply),
    ];
    for (flag, is_set) in unfit {
        ensure!(!is_set, "MQTT 3.1.1 has nothing for --{flag}");
    }
    Ok(())
}

impl Broker {
    pub fn new(target: &Target, workload: &Workload) -> anyhow::Result<Self> {
        let (url, wire) =
            parse_url(target.url.as_deref().filter(|url| !url.is_empty()).unwrap_or(DEFAULT_URL))?;
        if wire == Wire::Mqtt {
            check_for_mqtt(workload)?;
        }
        let options = target.ca_file.iter().fold(Options::new(), Options::ca_file);
        let endpoints = url.endpoints.iter().map(|endpoint| {
            let tls =
                || anyhow::Ok((net::configure_tls(&options)?, endpoint.address.host.clone().try_into()?));
            Ok(Endpoint { address: resolve(&endpoint.address)?, tls: endpoint.tls.then(tls).transpose()? })
        });
        let shown = url.to_string();
        Ok(Self {
            url: match OTHERS.iter().find(|other| other.0 == wire) {
                Some((_, scheme, _)) => shown
                    .replace("tcp://", &format!("{scheme}://"))
                    .replace("ssl://", &format!("{scheme}+ssl://")),
                None => shown,
            },
            endpoints: endpoints.collect::<anyhow::Result<_>>()?,
            wire,
            fails_over: url.failover.is_some(),
            offer: offer(workload, &url),
            user: target.user.clone().or(url.user),
            password: target.password.clone().or(url.password),
        })
    }
}

fn resolve(address: &Address) -> anyhow::Result<SocketAddr> {
    let found = (address.host.as_str(), address.port).to_socket_addrs();
    // Prefer IPv4: `localhost` often resolves to `::1` first, where brokers seldom listen.
    let found = found.with_context(|| format!("cannot resolve {address}"))?.min_by_key(SocketAddr::is_ipv6);
    found.with_context(|| format!("{address} has no address"))
}

fn offer(workload: &Workload, url: &ClientUrl) -> Offer {
    let stock = Offer::default();
    let format = Format {
        version: url.version,
        tight: url.tight_encoding && !workload.loose,
        cache_slots: if url.cache_enabled && !workload.no_cache { stock.format.cache_slots } else { 0 },
        ..stock.format
    };
    Offer { format, max_inactivity: Duration::ZERO, max_frame_size: i32::MAX as usize, ..stock }
}
