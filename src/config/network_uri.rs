//! The URI of a network connector: `static:(…)` or `masterslave:(…)`.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::key::Key;
use super::uri::{Address, Options, Uri, without_prefix};
use super::value::{self, duration, multiplier, switch};
use super::{ListenerUri, Protocol};

const DEFAULT_PORT: u16 = 61616;
const EXPECTED: &str = "expected static:(tcp://HOST:PORT,…) or masterslave:(tcp://HOST:PORT,…)";

#[derive(Clone, Debug, PartialEq)]
pub struct NetworkUri {
    /// Each link keeps one bridge, to whichever of its remotes answers.
    pub links: Vec<Vec<Remote>>,
    pub initial_reconnect_delay: Duration,
    pub max_reconnect_delay: Duration,
    pub back_off_multiplier: f64,
    pub use_exponential_back_off: bool,
    pub warnings: Vec<String>,
}

/// A broker to dial.
#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    /// The address, and the options of the socket and the wire format, which are those of a listener.
    pub socket: ListenerUri,
    pub tls: Option<RemoteTls>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RemoteTls {
    pub ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub skips_host_name: bool,
}

impl Default for NetworkUri {
    fn default() -> Self {
        Self {
            links: Vec::new(),
            initial_reconnect_delay: Duration::from_secs(1),
            max_reconnect_delay: Duration::from_secs(30),
            back_off_multiplier: 2.0,
            use_exponential_back_off: true,
            warnings: Vec::new(),
        }
    }
}

const OPTIONS: Options<NetworkUri> = Options {
    prefixes: &[],
    keys: &[
        Key("initialReconnectDelay", |it, text| {
            duration(text).map(|delay| it.initial_reconnect_delay = delay)
        }),
        Key("maxReconnectDelay", |it, text| duration(text).map(|delay| it.max_reconnect_delay = delay)),
        Key("backOffMultiplier", |it, text| multiplier(text).map(|factor| it.back_off_multiplier = factor)),
        Key("useExponentialBackOff", |it, text| {
            switch(text).map(|is_on| it.use_exponential_back_off = is_on)
        }),
    ],
    ignored: "maxReconnectAttempts startupMaxReconnectAttempts minConnectTime randomize timeout priorityBackup \
              updateURIsSupported",
};

const TLS_OPTIONS: Options<RemoteTls> = Options {
    prefixes: &["socket.", "transport."],
    keys: &[
        Key("tls.ca", |it, text| value::text(text).map(|path| it.ca = path)),
        Key("tls.certificate", |it, text| value::text(text).map(|path| it.certificate = path)),
        Key("tls.key", |it, text| value::text(text).map(|path| it.key = path)),
        Key("verifyHostName", |it, text| switch(text).map(|is_on| it.skips_host_name = !is_on)),
    ],
    ignored: "",
};

impl NetworkUri {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut uri = Self::default();
        if let Some(rest) = without_prefix(text.trim(), "masterslave:") {
            uri.add_link(rest)?;
        } else if let Some(rest) = without_prefix(text.trim(), "static:") {
            let members = match without_prefix(rest.trim_start_matches('/'), "failover:") {
                Some(_) => rest.trim_start_matches('/'),
                None => uri.take_options(rest)?,
            };
            for member in split_outside_parentheses(members) {
                match without_prefix(member, "failover:") {
                    Some(rest) => uri.add_link(rest)?,
                    None => uri.links.push(vec![Remote::parse(member)?]),
                }
            }
        }
        if uri.links.is_empty() || uri.links.iter().any(Vec::is_empty) {
            return Err(EXPECTED.into());
        }
        let of_remotes = uri.links.iter().flatten().flat_map(|remote| remote.socket.warnings.clone());
        uri.warnings.extend(of_remotes);
        Ok(uri)
    }

    fn add_link(&mut self, text: &str) -> Result<(), String> {
        let remotes = value::list(self.take_options(text)?).map(Remote::parse).collect::<Result<_, _>>()?;
        self.links.push(remotes);
        Ok(())
    }

    /// Applies the options of `(members)?options`, and returns the members.
    fn take_options<'a>(&mut self, text: &'a str) -> Result<&'a str, String> {
        let text = text.trim_start_matches('/').trim();
        let Some(text) = text.strip_prefix('(') else { return Ok(text) };
        let (members, rest) = text.rsplit_once(')').ok_or("expected a closing parenthesis")?;
        let query = rest.trim().strip_prefix('?').or(rest.trim().is_empty().then_some(""));
        let query = query.ok_or("expected `?` before the options")?;
        if query.split('&').any(|option| option.starts_with("tls.")) {
            return Err("the options of TLS belong inside the parentheses, after each URL".into());
        }
        let warnings = OPTIONS.apply(query, self)?;
        self.warnings.extend(warnings);
        Ok(members)
    }

    /// Returns the pause after that many failures in a row, from 1 up.
    pub fn reconnect_delay(&self, failures: u32) -> Duration {
        const DELAY_MIN: Duration = Duration::from_millis(10);
        let growth = if self.use_exponential_back_off { self.back_off_multiplier } else { 1.0 };
        let delay = self.initial_reconnect_delay.as_secs_f64() * growth.powi(failures.min(64) as i32 - 1);
        Duration::from_secs_f64(delay.min(self.max_reconnect_delay.as_secs_f64())).max(DELAY_MIN)
    }

    /// Makes the relative paths of certificates start at a directory.
    #[cfg(feature = "settings-file")]
    pub fn rebase(&mut self, directory: &std::path::Path) {
        for tls in self.links.iter_mut().flatten().filter_map(|remote| remote.tls.as_mut()) {
            let paths = [&mut tls.ca, &mut tls.certificate, &mut tls.key];
            paths.into_iter().flatten().for_each(|path| *path = directory.join(&*path));
        }
    }
}

impl Remote {
    fn parse(text: &str) -> Result<Self, String> {
        let Uri { scheme, authority, query } = Uri::split(text);
        let Some((_, Protocol::OpenWire, has_tls)) =
            super::listener::SCHEMES.into_iter().find(|it| it.0 == scheme)
        else {
            return Err("expected each broker as tcp://HOST:PORT or ssl://HOST:PORT".into());
        };
        let is_for_tls = |option: &&str| {
            let name = option.split('=').next().unwrap_or_default().to_ascii_lowercase();
            name.contains("tls.") || name.contains("verifyhostname")
        };
        let (of_tls, others): (Vec<_>, Vec<_>) = query.split('&').partition(is_for_tls);
        if !has_tls && !of_tls.is_empty() {
            return Err("options of TLS need ssl://".into());
        }
        let mut tls = RemoteTls::default();
        TLS_OPTIONS.apply(&of_tls.join("&"), &mut tls)?;
        let address = Address::parse(authority, Some(DEFAULT_PORT))?;
        let socket =
            ListenerUri::parse(&format!("tcp://{address}?connectionTimeout=10s&{}", others.join("&")))?;
        Ok(Self { socket, tls: has_tls.then_some(tls) })
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls.is_some() { "ssl" } else { "tcp" }, self.socket.address)
    }
}

fn split_outside_parentheses(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_separator = move |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    text.split(is_separator).map(str::trim).filter(|member| !member.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn links(text: &str) -> Result<String, String> {
        let link = |link: &Vec<Remote>| link.iter().map(Remote::to_string).collect::<Vec<_>>().join("|");
        Ok(NetworkUri::parse(text)?.links.iter().map(link).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn static_keeps_a_bridge_to_each_and_masterslave_to_one() {
        for (text, expected) in [
            (" Static:(tcp://a:1, ssl://b?tls.ca=ca.pem)?maxReconnectDelay=5s", "tcp://a:1 ssl://b:61616"),
            ("static://(nio://a:1?wireFormat.maxInactivityDuration=0)", "tcp://a:1"),
            ("static:tcp://a:1", "tcp://a:1"),
            ("masterslave:(tcp://a:1,tcp://b:2)", "tcp://a:1|tcp://b:2"),
            ("static:failover:(tcp://a:1,tcp://b:2)?randomize=false", "tcp://a:1|tcp://b:2"),
            (
                "static:(failover:(tcp://a:1,tcp://b:2)?randomize=false,tcp://c:3)",
                "tcp://a:1|tcp://b:2 tcp://c:3",
            ),
        ] {
            assert_eq!(links(text).as_deref(), Ok(expected));
        }
        for text in
            ["tcp://a:1", "multicast://default", "static:()", "static:(stomp://a:1)", "static:(tcp://a"]
        {
            assert!(links(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_pause_doubles_up_to_its_limit() {
        let pauses =
            [1, 2, 5, 6, u32::MAX].map(|count| NetworkUri::default().reconnect_delay(count).as_secs());
        assert_eq!(pauses, [1, 2, 16, 30, 30]);
    }
}
