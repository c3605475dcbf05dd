//! The flags with which `send` and `receive` connect to a broker.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt};

use anyhow::bail;

use crate::client::{Connection, Options};

const DEFAULT_URL: &str = "tcp://127.0.0.1:61616";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Broker {
    /// tcp://HOST:PORT, ssl://HOST:PORT or failover:(URL,URL) [default: tcp://127.0.0.1:61616]
    #[arg(long, env = "WIRELOOP_URL", hide_env_values = true)]
    url: Option<String>,
    /// Logs in as this user
    #[arg(long, env = "WIRELOOP_USER", value_name = "NAME")]
    user: Option<String>,
    /// Other users of this machine can see a flag, so prefer the variable
    #[arg(long, env = "WIRELOOP_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// Trusts the certificates in this PEM file, in place of the system's
    #[arg(long, env = "WIRELOOP_CA_FILE", value_name = "PATH")]
    ca_file: Option<PathBuf>,
    /// Shows this PEM certificate to a broker that asks for one
    #[arg(long, value_name = "PATH")]
    certificate: Option<PathBuf>,
    /// The certificate's private key, if it is not in the same file
    #[arg(long, value_name = "PATH", requires = "certificate")]
    key: Option<PathBuf>,
    /// How long to wait for a broker that does not answer or is full [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    broker_timeout: Option<Duration>,
}

impl Broker {
    pub fn connect(&self, mut options: Options) -> anyhow::Result<Connection> {
        let url = self.url.as_deref().filter(|url| !url.is_empty());
        // Inside the broker's container, fall back on the broker's own user. That password must go to no
        // other broker.
        let own = |name| env::var(name).ok().filter(|_| url.is_none() && self.user.is_none());
        let user = self.user.clone().or_else(|| own("ACTIVEMQ_CONNECTION_USER"));
        let password = self.password.clone().or_else(|| own("ACTIVEMQ_CONNECTION_PASSWORD"));
        options = with_credentials(options, user, password, "")?;
        options = self.ca_file.iter().fold(options, Options::ca_file);
        options = self.broker_timeout.into_iter().fold(options, Options::timeout);
        if let Some(certificate) = &self.certificate {
            options = options.client_certificate(certificate, self.key.as_ref().unwrap_or(certificate));
        }
        Ok(Connection::open_with(url.unwrap_or(DEFAULT_URL), options)?)
    }
}

/// `prefix` is what the names of the two flags begin with.
pub fn with_credentials(
    options: Options,
    user: Option<String>,
    password: Option<String>,
    prefix: &str,
) -> anyhow::Result<Options> {
    let variable = format!("WIRELOOP_{}", prefix.to_ascii_uppercase().replace('-', "_"));
    match (user, password) {
        (Some(user), Some(password)) => Ok(options.credentials(&user, &password)),
        (Some(_), None) => {
            bail!("the user needs a password: set {variable}PASSWORD, or give --{prefix}password")
        }
        (None, Some(_)) => bail!("the password needs a user: give --{prefix}user, or set {variable}USER"),
        (None, None) => Ok(options),
    }
}

/// Leaves out the password, and the URL that may hold one.
impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("user", &self.user).finish_non_exhaustive()
    }
}

/// Parses a duration. A bare number is refused, since it means seconds to some and milliseconds to ActiveMQ's
/// users.
pub fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(&text.trim().to_ascii_lowercase())
        .map_err(|_| "expected a number with its unit, as in 500ms, 5s, 10m or 2h".into())
}
