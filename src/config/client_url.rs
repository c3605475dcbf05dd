//! The URL that a client connects to, as ActiveMQ's Java client writes it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::key::Key;
use super::listener::{Protocol, SCHEMES, socket_buffer_size};
use super::uri::{self, Address, Options, Uri};
use super::value::{
    attempts, buffer_size, duration, multiplier, optional, prefetch, switch, text, timeout, within,
};
use super::{ClientRedelivery, SettingsError};

const DEFAULT_PORT: u16 = 61616;

/// `tcp://host:port?options`, `ssl://…` or `failover:(tcp://a,tcp://b)?options`.
///
/// Options inside the parentheses hold for every endpoint.
#[derive(Clone, PartialEq)]
pub struct ClientUrl {
    /// The brokers to try. There is always at least one.
    pub endpoints: Vec<Endpoint>,
    pub failover: Option<Failover>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub client_id: Option<String>,
    pub connection_timeout: Option<Duration>,
    pub send_timeout: Option<Duration>,
    pub use_compression: bool,
    pub producer_window_size: u32,
    pub queue_prefetch: u32,
    pub queue_browser_prefetch: u32,
    pub topic_prefetch: u32,
    pub durable_topic_prefetch: u32,
    /// The policy is `None` unless the URL has one of its options.
    pub redelivery: Option<ClientRedelivery>,
    pub version: u8,
    pub tight_encoding: bool,
    pub cache_enabled: bool,
    pub tcp_no_delay: bool,
    pub keep_alive: bool,
    pub max_frame_size: usize,
    pub socket_buffer_size: Option<usize>,
    pub verify_host_name: bool,
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub address: Address,
    pub tls: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failover {
    pub initial_reconnect_delay: Duration,
    pub max_reconnect_delay: Duration,
    pub back_off_multiplier: f64,
    pub use_exponential_back_off: bool,
    /// The most attempts to reconnect. `None` means no limit.
    pub max_reconnect_attempts: Option<u32>,
    /// The most attempts for the first connection. With `None`, `max_reconnect_attempts` applies.
    pub startup_max_reconnect_attempts: Option<u32>,
    /// How long an operation waits for a connection.
    pub timeout: Option<Duration>,
    pub randomize: bool,
    /// If true, a broker may announce further endpoints.
    pub update_uris_supported: bool,
    /// If true, a broker may redirect the client to another.
    pub reconnect_supported: bool,
}

impl Default for Failover {
    fn default() -> Self {
        Self {
            initial_reconnect_delay: Duration::from_millis(10),
            max_reconnect_delay: Duration::from_secs(30),
            back_off_multiplier: 2.0,
            use_exponential_back_off: true,
            max_reconnect_attempts: None,
            startup_max_reconnect_attempts: None,
            timeout: None,
            randomize: true,
            update_uris_supported: true,
            reconnect_supported: true,
        }
    }
}

#[rustfmt::skip]
const OPTIONS: Options<ClientUrl> = Options {
    prefixes: &["nested.", "transport.", "socket."],
    keys: &[
        Key("jms.userName", |u, v| text(v).map(|v| u.user = v)),
        Key("jms.password", |u, v| text(v).map(|v| u.password = v)),
        Key("jms.clientID", |u, v| text(v).map(|v| u.client_id = v)),
        Key("connectionTimeout jms.connectResponseTimeout",
            |u, v| timeout(v).map(|v| u.connection_timeout = v)),
        Key("jms.sendTimeout", |u, v| timeout(v).map(|v| u.send_timeout = v)),
        Key("jms.useCompression", |u, v| switch(v).map(|v| u.use_compression = v)),
        Key("jms.producerWindowSize", |u, v| prefetch(v).map(|v| u.producer_window_size = v)),
        Key("jms.prefetchPolicy.all", |u, v| prefetch(v).map(|v| u.prefetch_everywhere(v))),
        Key("jms.prefetchPolicy.queuePrefetch", |u, v| prefetch(v).map(|v| u.queue_prefetch = v)),
        Key("jms.prefetchPolicy.queueBrowserPrefetch",
            |u, v| prefetch(v).map(|v| u.queue_browser_prefetch = v)),
        Key("jms.prefetchPolicy.topicPrefetch", |u, v| prefetch(v).map(|v| u.topic_prefetch = v)),
        Key("jms.prefetchPolicy.durableTopicPrefetch",
            |u, v| prefetch(v).map(|v| u.durable_topic_prefetch = v)),
        Key("jms.redeliveryPolicy.maximumRedeliveries",
            |u, v| attempts(v).map(|v| u.redelivery().maximum_redeliveries = v)),
        Key("jms.redeliveryPolicy.initialRedeliveryDelay",
            |u, v| duration(v).map(|v| u.redelivery().initial_redelivery_delay = v)),
        Key("jms.redeliveryPolicy.redeliveryDelay",
            |u, v| duration(v).map(|v| u.redelivery().redelivery_delay = v)),
        Key("jms.redeliveryPolicy.useExponentialBackOff",
            |u, v| switch(v).map(|v| u.redelivery().use_exponential_back_off = v)),
        Key("jms.redeliveryPolicy.backOffMultiplier",
            |u, v| within(v, 0.0..=f64::MAX).map(|v| u.redelivery().back_off_multiplier = v)),
        Key("jms.redeliveryPolicy.maximumRedeliveryDelay",
            |u, v| optional(v, duration).map(|v| u.redelivery().maximum_redelivery_delay = v)),
        Key("jms.redeliveryPolicy.useCollisionAvoidance",
            |u, v| switch(v).map(|v| u.redelivery().use_collision_avoidance = v)),
        Key("jms.redeliveryPolicy.collisionAvoidancePercent",
            |u, v| within(v, 0..=100).map(|v| u.redelivery().collision_avoidance_percent = v)),
        Key("jms.redeliveryPolicy.preDispatchCheck",
            |u, v| switch(v).map(|v| u.redelivery().pre_dispatch_check = v)),
        Key("wireFormat.version", |u, v| within(v, 1..=12).map(|v| u.version = v)),
        Key("wireFormat.tightEncodingEnabled", |u, v| switch(v).map(|v| u.tight_encoding = v)),
        Key("wireFormat.cacheEnabled", |u, v| switch(v).map(|v| u.cache_enabled = v)),
        Key("wireFormat.maxFrameSize", |u, v| buffer_size(v).map(|v| u.max_frame_size = v)),
        Key("tcpNoDelay wireFormat.tcpNoDelayEnabled", |u, v| switch(v).map(|v| u.tcp_no_delay = v)),
        Key("keepAlive", |u, v| switch(v).map(|v| u.keep_alive = v)),
        Key("socketBufferSize", |u, v| socket_buffer_size(v).map(|v| u.socket_buffer_size = v)),
        Key("verifyHostName", |u, v| switch(v).map(|v| u.verify_host_name = v)),
        Key("tls.ca", |u, v| text(v).map(|v| u.ca_file = v)),
        Key("tls.certificate", |u, v| text(v).map(|v| u.certificate_file = v)),
        Key("tls.key", |u, v| text(v).map(|v| u.key_file = v)),
        Key("initialReconnectDelay",
            |u, v| duration(v).and_then(|v| u.retry(|f| f.initial_reconnect_delay = v))),
        Key("maxReconnectDelay", |u, v| duration(v).and_then(|v| u.retry(|f| f.max_reconnect_delay = v))),
        Key("reconnectDelayExponent backOffMultiplier",
            |u, v| multiplier(v).and_then(|v| u.retry(|f| f.back_off_multiplier = v))),
        Key("useExponentialBackOff",
            |u, v| switch(v).and_then(|v| u.retry(|f| f.use_exponential_back_off = v))),
        Key("maxReconnectAttempts",
            |u, v| attempts(v).and_then(|v| u.retry(|f| f.max_reconnect_attempts = v))),
        Key("startupMaxReconnectAttempts",
            |u, v| attempts(v).and_then(|v| u.retry(|f| f.startup_max_reconnect_attempts = v))),
        Key("timeout", |u, v| timeout(v).and_then(|v| u.retry(|f| f.timeout = v))),
        Key("randomize", |u, v| switch(v).and_then(|v| u.retry(|f| f.randomize = v))),
        Key("updateURIsSupported", |u, v| switch(v).and_then(|v| u.retry(|f| f.update_uris_supported = v))),
        Key("reconnectSupported", |u, v| switch(v).and_then(|v| u.retry(|f| f.reconnect_supported = v))),
    ],
    ignored: "soTimeout soWriteTimeout soLinger trace daemon ioBufferSize closeAsync useLocalHost diffServ
        typeOfService trafficClass threadName stackSize logWriterName dynamicManagement startLogging
        jmxPort useInactivityMonitor useKeepAlive keepAliveResponseRequired connectAttemptTimeout
        minmumWireFormatVersion enabledProtocols enabledCipherSuites reconnectDelay backup
        backupPoolSize trackMessages trackTransactionProducers maxCacheSize priorityBackup
        priorityURIs updateURIsURL rebalanceUpdateURIs warnAfterReconnectAttempts
        wireFormat.maxInactivityDuration wireFormat.maxInactivityDurationInitalDelay
        wireFormat.cacheSize wireFormat.stackTraceEnabled wireFormat.sizePrefixDisabled
        wireFormat.maxFrameSizeEnabled jms.closeTimeout jms.useAsyncSend jms.alwaysSyncSend
        jms.watchTopicAdvisories jms.copyMessageOnSend jms.disableTimeStampsByDefault
        jms.optimizedMessageDispatch jms.sendAcksAsync jms.useRetroactiveConsumer
        jms.exclusiveConsumer jms.messagePrioritySupported jms.dispatchAsync
        jms.objectMessageSerializationDefered jms.alwaysSessionAsync jms.optimizeAcknowledge
        jms.optimizeAcknowledgeTimeOut jms.optimizedAckScheduledAckInterval
        jms.nestedMapAndListEnabled jms.clientIDPrefix jms.connectionIDPrefix jms.statsEnabled
        jms.warnAboutUnstartedConnectionTimeout jms.auditDepth jms.auditMaximumProducerNumber
        jms.useDedicatedTaskRunner jms.checkForDuplicates jms.consumerFailoverRedeliveryWaitPeriod
        jms.transactedIndividualAck jms.nonBlockingRedelivery jms.maxThreadPoolSize
        jms.rmIdFromConnectionId jms.consumerExpiryCheckEnabled jms.trustedPackages
        jms.trustAllPackages jms.xaAckMode jms.prefetchPolicy.optimizeDurableTopicPrefetch
        jms.prefetchPolicy.maximumPendingMessageLimit jms.redeliveryPolicy. jms.blobTransferPolicy.",
};

impl ClientUrl {
    fn without_endpoints() -> Self {
        Self {
            endpoints: Vec::new(),
            failover: None,
            user: None,
            password: None,
            client_id: None,
            connection_timeout: Some(Duration::from_secs(30)),
            send_timeout: None,
            use_compression: false,
            producer_window_size: 0,
            queue_prefetch: 1000,
            queue_browser_prefetch: 500,
            topic_prefetch: 32767,
            durable_topic_prefetch: 100,
            redelivery: None,
            version: 12,
            tight_encoding: true,
            cache_enabled: true,
            tcp_no_delay: true,
            keep_alive: true,
            max_frame_size: 100 << 20,
            socket_buffer_size: None,
            verify_host_name: true,
            ca_file: None,
            certificate_file: None,
            key_file: None,
            warnings: Vec::new(),
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut url = Self::without_endpoints();
        let Some(list) = uri::without_prefix(text.trim(), "failover:") else {
            url.add_endpoint(text)?;
            return Ok(url);
        };
        url.failover = Some(Failover::default());
        let list = list.trim_start_matches('/').trim_start();
        let (members, query) = match list.strip_prefix('(') {
            Some(list) => list.split_once(')').ok_or("expected a closing parenthesis")?,
            None => list.split_at(list.find('?').unwrap_or(list.len())),
        };
        super::value::list(members).try_for_each(|member| url.add_endpoint(member))?;
        match query.trim().strip_prefix('?') {
            _ if url.endpoints.is_empty() => {
                Err("expected URLs, as in failover:(tcp://a:61616,tcp://b:61616)".into())
            }
            Some(query) => url.apply(query).map(|()| url),
            None if query.trim().is_empty() => Ok(url),
            None => Err("expected `?` before the options".into()),
        }
    }

    fn add_endpoint(&mut self, text: &str) -> Result<(), String> {
        let uri = Uri::split(text);
        let tls = match SCHEMES.into_iter().find(|scheme| scheme.0 == uri.scheme) {
            Some((_, Protocol::OpenWire, tls)) => tls,
            None if uri.scheme.is_empty() => false,
            _ => return Err("expected tcp://HOST:PORT, ssl://HOST:PORT or failover:(…)".into()),
        };
        self.endpoints.push(Endpoint { address: Address::parse(uri.authority, Some(DEFAULT_PORT))?, tls });
        self.apply(uri.query)
    }

    fn apply(&mut self, query: &str) -> Result<(), String> {
        let warnings = OPTIONS.apply(query, self)?;
        self.warnings.extend(warnings);
        // Whoever misspells an option wants a policy too. Without one, a failing message comes again for ever.
        if query.to_ascii_lowercase().contains("jms.redeliverypolicy.") {
            self.redelivery();
        }
        Ok(())
    }

    fn prefetch_everywhere(&mut self, size: u32) {
        (self.queue_prefetch, self.queue_browser_prefetch) = (size, size);
        (self.topic_prefetch, self.durable_topic_prefetch) = (size, size);
    }

    fn redelivery(&mut self) -> &mut ClientRedelivery {
        self.redelivery.get_or_insert_default()
    }

    fn retry(&mut self, edit: impl FnOnce(&mut Failover)) -> Result<(), String> {
        self.failover.as_mut().map(edit).ok_or_else(|| "this is an option of failover:(…) URLs".into())
    }
}

impl FromStr for ClientUrl {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, SettingsError> {
        Self::parse(text).map_err(|problem| uri::refusal("URL", text, &problem))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "ssl" } else { "tcp" }, self.address)
    }
}

/// The options are left out, because they can hold a password.
impl fmt::Display for ClientUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoints = self.endpoints.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(",");
        if self.failover.is_some() { write!(f, "failover:({endpoints})") } else { f.write_str(&endpoints) }
    }
}

impl fmt::Debug for ClientUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
