//! The choices for a connection and for a consumer.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::{Error, ErrorKind};
use crate::command::{ConnectionId, ConnectionInfo, ConsumerInfo, Text};
use crate::config::ClientUrl;
use crate::message::Destination;

/// How to log in, whom to trust and how long to wait.
///
/// ```
/// # use std::time::Duration;
/// # use wireloop::client::Options;
/// let options = Options::new().credentials("shop", "secret").timeout(Duration::from_secs(5));
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Options {
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    pub(super) client_id: Option<String>,
    pub(super) timeout: Option<Duration>,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) certificate_file: Option<PathBuf>,
    pub(super) key_file: Option<PathBuf>,
}

impl Options {
    const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

    /// Returns the defaults: no credentials, the system's certificate authorities and a timeout of 30
    /// seconds.
    pub fn new() -> Self {
        Self::default()
    }

    /// Logs in as this user.
    pub fn credentials(mut self, user: &str, password: &str) -> Self {
        (self.user, self.password) = (Some(user.into()), Some(password.into()));
        self
    }

    /// Names this client, as durable subscriptions require. One connection at a time may use a name.
    pub fn client_id(mut self, id: &str) -> Self {
        self.client_id = Some(id.into());
        self
    }

    /// Sets how long a call waits for a broker that makes no progress. [`Duration::MAX`] waits for ever.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Trusts the certificates in this PEM file, in place of the system's.
    #[cfg(feature = "tls")]
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca_file = Some(path.into());
        self
    }

    /// Shows a certificate chain to a broker that asks for one. Both files are PEM.
    #[cfg(feature = "tls")]
    pub fn client_certificate(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        (self.certificate_file, self.key_file) = (Some(certificate.into()), Some(key.into()));
        self
    }

    pub(super) fn with_defaults_from(self, url: &ClientUrl) -> Self {
        let reconnect_timeout = url.failover.as_ref().and_then(|failover| failover.timeout);
        Self {
            user: self.user.or_else(|| url.user.clone()),
            password: self.password.or_else(|| url.password.clone()),
            client_id: self.client_id.or_else(|| url.client_id.clone()),
            timeout: self.timeout.or(url.send_timeout).or(reconnect_timeout),
            ca_file: self.ca_file.or_else(|| url.ca_file.clone()),
            certificate_file: self.certificate_file.or_else(|| url.certificate_file.clone()),
            key_file: self.key_file.or_else(|| url.key_file.clone()),
        }
    }

    pub(crate) fn without_client_id(self) -> Self {
        Self { client_id: None, ..self }
    }

    pub(crate) fn login(&self, id: &ConnectionId) -> Result<ConnectionInfo, Error> {
        Ok(ConnectionInfo {
            connection_id: Some(id.clone()),
            client_id: field("the client id", self.client_id.as_deref())?.or(Some(id.name().clone())),
            user_name: field("the user name", self.user.as_deref())?,
            password: field("the password", self.password.as_deref())?,
            client_master: true,
            ..ConnectionInfo::default()
        })
    }

    pub(crate) fn effective_timeout(&self) -> Duration {
        self.timeout.unwrap_or(Self::DEFAULT_TIMEOUT)
    }
}

/// Leaves out the password.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("user", &self.user)
            .field("client_id", &self.client_id)
            .field("timeout", &self.effective_timeout())
            .finish_non_exhaustive()
    }
}

/// When a consumer tells the broker that it is done with a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AckMode {
    /// The message is acknowledged as `receive` returns it, so a crash loses the message being processed. JMS
    /// calls this `AUTO_ACKNOWLEDGE`.
    #[default]
    Auto,
    /// Messages are acknowledged in batches, after `receive` has returned them. This is the fastest mode; a
    /// crash repeats up to a batch. JMS calls it `DUPS_OK_ACKNOWLEDGE`.
    Lazy,
    /// Messages are acknowledged when you call [`acknowledge`](super::Consumer::acknowledge) or
    /// [`acknowledge_all`](super::Consumer::acknowledge_all). A crash loses nothing.
    Manual,
}

/// Which messages a consumer gets, and how.
///
/// ```
/// # use wireloop::client::{AckMode, ConsumerOptions};
/// let options = ConsumerOptions::new().selector("price > 100").ack_mode(AckMode::Manual);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConsumerOptions {
    pub(super) ack_mode: AckMode,
    selector: Option<String>,
    durable: Option<String>,
    prefetch: Option<u16>,
    is_exclusive: bool,
    is_retroactive: bool,
    is_no_local: bool,
}

impl ConsumerOptions {
    /// Returns the defaults: all messages, acknowledged automatically.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses when messages are acknowledged.
    pub fn ack_mode(mut self, mode: AckMode) -> Self {
        self.ack_mode = mode;
        self
    }

    /// Takes only the messages that match a JMS selector, such as `region = 'eu' AND price > 100`.
    pub fn selector(mut self, selector: &str) -> Self {
        self.selector = Some(selector.to_owned()).filter(|selector| !selector.trim().is_empty());
        self
    }

    /// Subscribes to a topic under a name, so that messages wait while the consumer is away. The connection
    /// needs a [client id](Options::client_id).
    pub fn durable(mut self, name: &str) -> Self {
        self.durable = Some(name.into());
        self
    }

    /// Sets how many messages the broker may send ahead. With 0, each `receive` asks for one. The defaults
    /// are ActiveMQ's: 1,000 for a queue, 32,767 for a topic and 100 for a durable subscription.
    pub fn prefetch(mut self, count: u16) -> Self {
        self.prefetch = Some(count);
        self
    }

    /// Takes all of a queue's messages, or stands by while another exclusive consumer does.
    pub fn exclusive(mut self) -> Self {
        self.is_exclusive = true;
        self
    }

    /// Starts with the history that the broker keeps for a topic, if any.
    pub fn retroactive(mut self) -> Self {
        self.is_retroactive = true;
        self
    }

    /// Leaves out what this connection itself sends to a topic.
    pub fn no_local(mut self) -> Self {
        self.is_no_local = true;
        self
    }

    pub(super) fn to_info(&self, destination: &Destination, url: &ClientUrl) -> Result<ConsumerInfo, Error> {
        let default_prefetch = match (&self.durable, destination.is_queue()) {
            (None, true) => url.queue_prefetch,
            (None, false) => url.topic_prefetch,
            (Some(_), false) => url.durable_topic_prefetch,
            (Some(_), true) => {
                let reason = format!("a durable subscription needs a topic, and {destination} is a queue");
                return Err(ErrorKind::InvalidInput.because(reason));
            }
        };
        Ok(ConsumerInfo {
            destination: Some(destination.to_wire()?),
            prefetch_size: prefetch_size(self.prefetch.map_or(default_prefetch, u32::from)),
            selector: field("the selector", self.selector.as_deref())?,
            subscription_name: field("the subscription's name", self.durable.as_deref())?,
            exclusive: self.is_exclusive,
            retroactive: self.is_retroactive,
            no_local: self.is_no_local,
            dispatch_async: true,
            ..ConsumerInfo::default()
        })
    }
}

/// Caps a prefetch, because a URL may ask for any number and the inbox has a limit.
pub(super) fn prefetch_size(count: u32) -> i32 {
    count.min(u16::MAX.into()) as i32
}

/// Refuses a text that the encoder would have to cut.
pub(super) fn field(name: &'static str, text: Option<&str>) -> Result<Option<Text>, Error> {
    match text.map(Text::from) {
        Some(text) if text.len() > u16::MAX.into() => Err(crate::message::MessageError::TooLong(name).into()),
        text => Ok(text),
    }
}
