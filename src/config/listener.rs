//! Listener URIs, as in ActiveMQ's `transportConnector`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::key::{self, Key};
use super::uri::{self, Address, Options, Uri};
use super::value::{self, bound, buffer_size, duration, multiplier, optional, switch, timeout, within};
use super::{Discovery, SettingsError};

/// How long ActiveMQ's status monitor lets writes stay blocked: two of its sweeps.
const STATUS_MONITOR_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    OpenWire,
    Stomp,
    Mqtt,
    Amqp,
    /// Whichever protocol a connection begins with.
    Auto,
    /// Any protocol but OpenWire, over WebSocket.
    WebSocket,
}

/// What one connection speaks.
#[allow(clippy::enum_variant_names, reason = "OpenWire is a name")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    OpenWire,
    Stomp,
    Mqtt,
    Amqp,
}

impl Wire {
    const ALL: [Self; 4] = [Self::OpenWire, Self::Stomp, Self::Mqtt, Self::Amqp];

    fn is_built(self) -> bool {
        [true, true, cfg!(feature = "mqtt"), cfg!(feature = "amqp")][self as usize]
    }
}

impl fmt::Display for Wire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["OpenWire", "STOMP", "MQTT", "AMQP"][*self as usize])
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MqttOptions {
    pub default_keep_alive: Option<Duration>,
    pub max_keep_alive: Option<Duration>,
    pub prefetch: Option<u16>,
    pub publish_dollar_topics: bool,
    pub uses_virtual_topics: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AmqpOptions {
    pub max_frame_size: usize,
    pub idle_timeout: Option<Duration>,
    pub producer_credit: u32,
    pub allows_non_sasl: bool,
    pub is_native: bool,
}

impl Default for AmqpOptions {
    fn default() -> Self {
        let idle_timeout = Some(Duration::from_secs(30));
        Self {
            max_frame_size: 128 << 10,
            idle_timeout,
            producer_credit: 1000,
            allows_non_sasl: true,
            is_native: false,
        }
    }
}

/// Whether a TLS client must show a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClientAuth {
    None,
    Wanted,
    Needed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListenerUri {
    pub scheme: &'static str,
    pub protocol: Protocol,
    pub tls: bool,
    pub address: Address,
    pub maximum_connections: Option<usize>,
    pub max_frame_size: usize,
    /// The longest silence that is allowed. Zero turns keep-alives off.
    pub max_inactivity: Duration,
    pub inactivity_initial_delay: Duration,
    pub version_min: u8,
    pub version_max: u8,
    pub tight_encoding: bool,
    pub cache_enabled: bool,
    pub cache_size: u16,
    pub stack_traces: bool,
    pub use_inactivity_monitor: bool,
    pub use_keep_alive: bool,
    /// The deadline for the handshake.
    pub connection_timeout: Option<Duration>,
    so_write_timeout: Option<Duration>,
    status_monitor: bool,
    /// With `None`, the system tunes the buffer sizes.
    pub socket_buffer_size: Option<usize>,
    pub backlog: i32,
    pub tcp_no_delay: bool,
    pub keep_alive: bool,
    pub so_linger: Option<Duration>,
    pub trace: bool,
    pub hb_grace_period_multiplier: f64,
    /// Stands in for the `heart-beat` header of a STOMP client that sends none.
    pub default_heart_beat: (Duration, Duration),
    pub max_data_length: usize,
    pub mqtt: MqttOptions,
    pub amqp: AmqpOptions,
    /// The protocols of an `auto` listener.
    auto_wires: Vec<Wire>,
    pub client_auth: ClientAuth,
    pub tls12: bool,
    pub tls13: bool,
    /// The enabled cipher suites, by their IANA names. An empty list enables all.
    pub cipher_suites: Vec<String>,
    /// The allowed origins, in lower case and without a final slash. `*` allows any.
    pub allowed_origins: Vec<String>,
    pub discovery: Option<Discovery>,
    #[cfg(feature = "network")]
    pub cluster: super::ClusterUpdates,
    pub warnings: Vec<String>,
}

/// Each scheme with its protocol, and whether it has TLS.
pub(super) const SCHEMES: [(&str, Protocol, bool); 22] = [
    ("tcp", Protocol::OpenWire, false),
    ("nio", Protocol::OpenWire, false),
    ("ssl", Protocol::OpenWire, true),
    ("nio+ssl", Protocol::OpenWire, true),
    ("stomp", Protocol::Stomp, false),
    ("stomp+nio", Protocol::Stomp, false),
    ("stomp+ssl", Protocol::Stomp, true),
    ("stomp+nio+ssl", Protocol::Stomp, true),
    ("mqtt", Protocol::Mqtt, false),
    ("mqtt+nio", Protocol::Mqtt, false),
    ("mqtt+ssl", Protocol::Mqtt, true),
    ("mqtt+nio+ssl", Protocol::Mqtt, true),
    ("amqp", Protocol::Amqp, false),
    ("amqp+nio", Protocol::Amqp, false),
    ("amqp+ssl", Protocol::Amqp, true),
    ("amqp+nio+ssl", Protocol::Amqp, true),
    ("auto", Protocol::Auto, false),
    ("auto+nio", Protocol::Auto, false),
    ("auto+ssl", Protocol::Auto, true),
    ("auto+nio+ssl", Protocol::Auto, true),
    ("ws", Protocol::WebSocket, false),
    ("wss", Protocol::WebSocket, true),
];

#[rustfmt::skip]
pub(super) const OPTIONS: Options<ListenerUri> = Options {
    prefixes: &["transport.", "socket."],
    keys: &[
        Key("maximumConnections", |l, v| optional(v, value::count).map(|v| l.maximum_connections = v)),
        Key("wireFormat.maxFrameSize maxFrameSize", |l, v| buffer_size(v).map(|v| l.max_frame_size = v)),
        Key("wireFormat.maxInactivityDuration maxInactivityDuration",
            |l, v| timeout(v).map(|v| l.max_inactivity = v.unwrap_or_default())),
        Key("wireFormat.maxInactivityDurationInitalDelay wireFormat.maxInactivityDurationInitialDelay
             maxInactivityDurationInitalDelay maxInactivityDurationInitialDelay",
            |l, v| duration(v).map(|v| l.inactivity_initial_delay = v)),
        Key("minmumWireFormatVersion minimumWireFormatVersion",
            |l, v| within(v, 0..=12).map(|v| l.version_min = v)),
        Key("wireFormat.version", |l, v| within(v, 1..=12).map(|v| l.version_max = v)),
        Key("wireFormat.tightEncodingEnabled", |l, v| switch(v).map(|v| l.tight_encoding = v)),
        Key("wireFormat.cacheEnabled", |l, v| switch(v).map(|v| l.cache_enabled = v)),
        Key("wireFormat.cacheSize", |l, v| within(v, 1..=16383).map(|v| l.cache_size = v)),
        Key("wireFormat.stackTraceEnabled", |l, v| switch(v).map(|v| l.stack_traces = v)),
        Key("useInactivityMonitor", |l, v| switch(v).map(|v| l.use_inactivity_monitor = v)),
        Key("useKeepAlive", |l, v| switch(v).map(|v| l.use_keep_alive = v)),
        Key("connectionTimeout connectAttemptTimeout wireFormat.connectionAttemptTimeout protocolDetectionTimeOut",
            |l, v| timeout(v).map(|v| l.connection_timeout = v)),
        // The option is accepted and ignored. In ActiveMQ it only wakes a reading thread, and no client
        // notices.
        Key("soTimeout", |_, v| timeout(v).map(drop)),
        Key("soWriteTimeout writeTimeout", |l, v| timeout(v).map(|v| l.so_write_timeout = v)),
        Key("enableStatusMonitor", |l, v| switch(v).map(|v| l.status_monitor = v)),
        Key("socketBufferSize", |l, v| socket_buffer_size(v).map(|v| l.socket_buffer_size = v)),
        Key("backlog", |l, v| within(v, 1..=i32::MAX).map(|v| l.backlog = v)),
        Key("tcpNoDelay wireFormat.tcpNoDelayEnabled", |l, v| switch(v).map(|v| l.tcp_no_delay = v)),
        Key("keepAlive", |l, v| switch(v).map(|v| l.keep_alive = v)),
        Key("soLinger", |l, v| optional(v, seconds).map(|v| l.so_linger = v)),
        Key("trace", |l, v| switch(v).map(|v| l.trace = v)),
        Key("hbGracePeriodMultiplier", |l, v| multiplier(v).map(|v| l.hb_grace_period_multiplier = v)),
        Key("defaultHeartBeat", |l, v| heart_beat(v).map(|v| l.default_heart_beat = v)),
        Key("wireFormat.maxDataLength maxDataLength", |l, v| buffer_size(v).map(|v| l.max_data_length = v)),
        Key("defaultKeepAlive", |l, v| timeout(v).map(|v| l.mqtt.default_keep_alive = v)),
        Key("maxKeepAlive", |l, v| timeout(v).map(|v| l.mqtt.max_keep_alive = v)),
        Key("activeMQSubscriptionPrefetch",
            |l, v| within(v, -1..=i32::MAX).map(|v| l.mqtt.prefetch = (v > 0).then_some(v.min(32_767) as u16))),
        Key("publishDollarTopics", |l, v| switch(v).map(|v| l.mqtt.publish_dollar_topics = v)),
        Key("subscriptionStrategy", |l, v| is_virtual_strategy(v).map(|v| l.mqtt.uses_virtual_topics = v)),
        Key("wireFormat.maxAmqpFrameSize", |l, v| buffer_size(v).map(|v| l.amqp.max_frame_size = v.clamp(512, 16 << 20))),
        Key("wireFormat.idleTimeout", |l, v| timeout(v).map(|v| l.amqp.idle_timeout = v)),
        Key("producerCredit wireFormat.producerCredit", |l, v| within(v, 1..=1_000_000).map(|v| l.amqp.producer_credit = v)),
        Key("wireFormat.allowNonSaslConnections", |l, v| switch(v).map(|v| l.amqp.allows_non_sasl = v)),
        Key("transformer wireFormat.transformer", |l, v| is_native_transformer(v).map(|v| l.amqp.is_native = v)),
        Key("auto.protocols", |l, v| wires(v).map(|v| l.auto_wires = v)),
        Key("needClientAuth", |l, v| l.ask_for_certificate(v, ClientAuth::Needed)),
        Key("wantClientAuth", |l, v| l.ask_for_certificate(v, ClientAuth::Wanted)),
        Key("enabledProtocols", ListenerUri::enable_protocols),
        Key("enabledCipherSuites", |l, v| items(v).map(|v| l.cipher_suites = v)),
        Key("allowedOrigins allowedOrigin", |l, v| origins(v).map(|v| l.allowed_origins.extend(v))),
        Key("discoveryUri discovery", ListenerUri::announce_at),
        #[cfg(feature = "network")]
        Key("updateClusterClients", |l, v| switch(v).map(|v| l.cluster.is_on = v)),
        #[cfg(feature = "network")]
        Key("updateClusterClientsOnRemove", |l, v| switch(v).map(|v| l.cluster.on_remove = v)),
        #[cfg(feature = "network")]
        Key("rebalanceClusterClients", |l, v| switch(v).map(|v| l.cluster.rebalances = v)),
        #[cfg(feature = "network")]
        Key("updateClusterFilter", |l, v| l.cluster.set_filter(v)),
        #[cfg(feature = "network")]
        Key("publishedAddress", |l, v| l.cluster.publish_as(v)),
    ],
    ignored: "useQueueForAccept dynamicManagement logWriterName startLogging jmxPort daemon stackSize
        joinOnStop ioBufferSize closeAsync useLocalHost diffServ typeOfService trafficClass threadName
        reuseAddress receiveBufferSize sendBufferSize verifyHostName keepAliveResponseRequired
        readCheckTime writeCheckTime initialDelayTime ignoreAllWireFormatInfo ignoreRemoteWireFormat
        allowLinkStealing name disableAsyncDispatch updateClusterClients rebalanceClusterClients
        updateClusterClientsOnRemove updateClusterFilter auditNetworkProducers warnOnRemoteClose
        displayStackTrace autoStart maximumProducersAllowedPerConnection
        maximumConsumersAllowedPerConnection maxConnectionThreadPoolSize
        enableTrace wireFormat.sizePrefixDisabled wireFormat.maxFrameSizeEnabled wireFormat.host
        wireFormat.providerName wireFormat.providerVersion wireFormat.platformDetails
        wireFormat.includePlatformDetails wireFormat.stompVersion wireFormat.serverMode websocket.
        jetty. http.",
};

impl ListenerUri {
    fn new(scheme: (&'static str, Protocol, bool), address: Address) -> Self {
        Self {
            scheme: scheme.0,
            protocol: scheme.1,
            tls: scheme.2,
            address,
            maximum_connections: None,
            max_frame_size: 100 << 20,
            max_inactivity: Duration::from_secs(30),
            inactivity_initial_delay: Duration::from_secs(10),
            version_min: 1,
            version_max: 12,
            tight_encoding: true,
            cache_enabled: true,
            cache_size: 1024,
            stack_traces: true,
            use_inactivity_monitor: true,
            use_keep_alive: true,
            connection_timeout: Some(Duration::from_secs(30)),
            so_write_timeout: None,
            status_monitor: false,
            socket_buffer_size: None,
            backlog: 5000,
            tcp_no_delay: true,
            keep_alive: true,
            so_linger: None,
            trace: false,
            hb_grace_period_multiplier: 1.5,
            default_heart_beat: Default::default(),
            max_data_length: 100 << 20,
            mqtt: MqttOptions::default(),
            amqp: AmqpOptions::default(),
            auto_wires: Wire::ALL.into(),
            client_auth: ClientAuth::None,
            tls12: true,
            tls13: true,
            cipher_suites: Vec::new(),
            allowed_origins: Vec::new(),
            discovery: None,
            #[cfg(feature = "network")]
            cluster: Default::default(),
            warnings: Vec::new(),
        }
    }

    /// Returns the protocols that the listener's connections may speak.
    pub fn wires(&self) -> Vec<Wire> {
        match self.protocol {
            Protocol::OpenWire => vec![Wire::OpenWire],
            Protocol::Stomp => vec![Wire::Stomp],
            Protocol::Mqtt => vec![Wire::Mqtt],
            Protocol::Amqp => vec![Wire::Amqp],
            // A protocol that is named alone must be built, as with its own scheme.
            Protocol::Auto => self
                .auto_wires
                .iter()
                .copied()
                .filter(|wire| wire.is_built() || self.auto_wires.len() == 1)
                .collect(),
            Protocol::WebSocket => Wire::ALL[1..].iter().copied().filter(|wire| wire.is_built()).collect(),
        }
    }

    /// How long writes may stay blocked before the connection is closed.
    pub fn write_timeout(&self) -> Option<Duration> {
        self.so_write_timeout.or(self.status_monitor.then_some(STATUS_MONITOR_TIMEOUT))
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let uri = Uri::split(text);
        let Some(scheme) = SCHEMES.into_iter().find(|scheme| scheme.0 == uri.scheme) else {
            return Err(match uri.scheme.split('+').next().unwrap_or_default() {
                "" => "expected a scheme, as in tcp://127.0.0.1:61616".into(),
                "vm" | "udp" | "http" | "https" => {
                    format!(
                        "wireloop has no {} listener; it has tcp, stomp, mqtt, amqp, auto and ws, each also with TLS",
                        uri.scheme
                    )
                }
                _ => key::unknown(
                    "scheme",
                    &uri.scheme,
                    key::nearest(&uri.scheme, SCHEMES.map(|scheme| scheme.0)),
                ),
            });
        };
        let mut listener = Self::new(scheme, Address::parse(uri.authority, None)?);
        let warnings = OPTIONS.apply(uri.query, &mut listener)?;
        listener.warnings.extend(warnings);
        if listener.version_min > listener.version_max {
            return Err("minmumWireFormatVersion is above wireFormat.version".into());
        }
        if listener.client_auth != ClientAuth::None && !listener.tls {
            return Err("client certificates need a TLS scheme: ssl, wss, or one that ends in +ssl".into());
        }
        Ok(listener)
    }

    fn ask_for_certificate(&mut self, text: &str, level: ClientAuth) -> Result<(), String> {
        if switch(text)? {
            self.client_auth = self.client_auth.max(level);
        }
        Ok(())
    }

    fn enable_protocols(&mut self, text: &str) -> Result<(), String> {
        const OBSOLETE: [&str; 4] = ["TLSv1", "TLSv1.1", "SSLv3", "SSLv2Hello"];
        (self.tls12, self.tls13) = (false, false);
        for name in value::list(text) {
            match name.to_ascii_lowercase().as_str() {
                "tlsv1.2" => self.tls12 = true,
                "tlsv1.3" => self.tls13 = true,
                _ if OBSOLETE.iter().any(|obsolete| obsolete.eq_ignore_ascii_case(name)) => {
                    self.warnings.push(format!("{name} is obsolete, and stays off"));
                }
                _ => return Err(key::unknown("protocol", name, key::nearest(name, ["TLSv1.2", "TLSv1.3"]))),
            }
        }
        if self.tls12 || self.tls13 { Ok(()) } else { Err("expected TLSv1.2, TLSv1.3 or both".into()) }
    }

    fn announce_at(&mut self, text: &str) -> Result<(), String> {
        let (discovery, warnings) = Discovery::parse(text)?;
        self.discovery = Some(discovery);
        self.warnings.extend(warnings);
        Ok(())
    }
}

impl FromStr for ListenerUri {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, SettingsError> {
        Self::parse(text).map_err(|problem| uri::refusal("listener", text, &problem))
    }
}

impl fmt::Display for ListenerUri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.address)
    }
}

pub(super) fn socket_buffer_size(text: &str) -> Result<Option<usize>, String> {
    Ok(bound(text, value::size)?.map(|size| size.min(i32::MAX as u64) as usize))
}

fn is_native_transformer(text: &str) -> Result<bool, String> {
    match &*text.trim().to_ascii_lowercase() {
        "jms" => Ok(false),
        "native" | "raw" => Ok(true),
        _ => Err("expected jms, native or raw".into()),
    }
}

/// ActiveMQ calls OpenWire `default` here.
fn wires(text: &str) -> Result<Vec<Wire>, String> {
    let names: Vec<String> =
        items(text)?.iter().map(|name| name.to_ascii_lowercase().replace("default", "openwire")).collect();
    let is_named = |wire: &Wire| names.contains(&wire.to_string().to_ascii_lowercase());
    let wires: Vec<Wire> = Wire::ALL.into_iter().filter(is_named).collect();
    match wires.len() == names.len() && !wires.is_empty() {
        true => Ok(wires),
        false => Err("expected some of default, stomp, mqtt and amqp, each once".into()),
    }
}

fn is_virtual_strategy(text: &str) -> Result<bool, String> {
    const NAMES: [&str; 2] = ["mqtt-default-subscriptions", "mqtt-virtual-topic-subscriptions"];
    let index = NAMES.iter().position(|name| name.eq_ignore_ascii_case(text.trim()));
    index.map(|index| index == 1).ok_or_else(|| format!("expected {}", NAMES.join(" or ")))
}

fn seconds(text: &str) -> Result<Duration, String> {
    within(text, 0..=65535).map(Duration::from_secs)
}

fn heart_beat(text: &str) -> Result<(Duration, Duration), String> {
    let (sends, expects) =
        text.split_once(',').ok_or("expected two numbers of milliseconds, as in 10000,0")?;
    Ok((duration(sends)?, duration(expects)?))
}

fn items(text: &str) -> Result<Vec<String>, String> {
    let items: Vec<_> = value::list(text).map(String::from).collect();
    if items.is_empty() { Err("expected names with commas between them".into()) } else { Ok(items) }
}

fn origins(text: &str) -> Result<Vec<String>, String> {
    let read = |origin: &String| match origin.trim_end_matches('/').to_ascii_lowercase() {
        origin if origin == "*" || origin == "null" || origin.contains("://") => Ok(origin),
        _ => Err("expected origins such as https://shop.example, or *".to_owned()),
    };
    items(text)?.iter().map(read).collect()
}
