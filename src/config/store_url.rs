//! The URL of a PostgreSQL database, in libpq's syntax and with its environment variables.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::key::Key;
use super::uri::{Address, Options, without_prefix};
use super::{Secret, SettingsError, value};

const PORT: u16 = 5432;
/// The directory of the server's socket on Debian, Red Hat and in the official image.
const SOCKET_DIRECTORY: &str = "/var/run/postgresql";
/// PostgreSQL cuts names off after 63 bytes.
const GROUP_LEN_MAX: usize = 40;
const LEASE_MIN: Duration = Duration::from_secs(1);
const LEASE_MAX: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreUrl {
    /// A host that begins with a slash is the directory of a Unix socket.
    pub hosts: Vec<Address>,
    pub user: String,
    pub password: Option<Secret>,
    pub database: String,
    pub ssl_mode: SslMode,
    /// Without a file, the system's authorities are trusted.
    pub root_certificate: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub connect_timeout: Duration,
    pub application_name: String,
    pub options: Option<String>,
    pub schema: Option<String>,
    pub group: Option<String>,
    pub lease: Duration,
    pub warnings: Vec<String>,
}

/// Each mode demands more than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// A URL as it is read. Hosts and ports are paired only at the end, because each may come from elsewhere.
struct Draft {
    url: StoreUrl,
    hosts: Vec<String>,
    ports: Vec<u16>,
    trusts_system: bool,
}

const OPTIONS: Options<Draft> = Options {
    prefixes: &[],
    keys: &[
        Key("host", |it, text| set(&mut it.hosts, text.split(',').map(|host| host.trim().into()).collect())),
        Key("port", |it, text| set(&mut it.ports, text.split(',').map(port).collect::<Result<_, _>>()?)),
        Key("user", |it, text| set(&mut it.url.user, text.into())),
        Key("password", |it, text| set(&mut it.url.password, Some(Secret(text.into())))),
        Key("dbname", |it, text| set(&mut it.url.database, text.into())),
        Key("sslmode", |it, text| set(&mut it.url.ssl_mode, ssl_mode(text)?)),
        Key("ssl", |it, text| {
            set(&mut it.url.ssl_mode, if value::switch(text)? { SslMode::Require } else { SslMode::Disable })
        }),
        Key("sslrootcert", |it, text| {
            it.trusts_system = text == "system";
            set(&mut it.url.root_certificate, (!it.trusts_system).then(|| text.into()))
        }),
        Key("sslcert", |it, text| set(&mut it.url.certificate, Some(text.into()))),
        Key("sslkey", |it, text| set(&mut it.url.key, Some(text.into()))),
        Key("connect_timeout", |it, text| {
            let seconds = Some(value::within(text, 0..=3600)?).filter(|seconds| *seconds > 0);
            set(&mut it.url.connect_timeout, Duration::from_secs(seconds.unwrap_or(3600)))
        }),
        Key("application_name", |it, text| set(&mut it.url.application_name, text.into())),
        Key("options", |it, text| set(&mut it.url.options, Some(text.into()))),
        Key("target_session_attrs", |_, text| match text.to_ascii_lowercase().as_str() {
            "any" | "read-write" | "primary" => Ok(()),
            _ => Err("a broker needs the primary, so expected read-write, primary or any".into()),
        }),
        Key("channel_binding", |_, text| match text.to_ascii_lowercase().as_str() {
            "disable" | "prefer" => Ok(()),
            _ => Err("wireloop has no channel binding; use sslmode=verify-full instead".into()),
        }),
        Key("schema", |it, text| set(&mut it.url.schema, Some(text.into()))),
        Key("group", |it, text| set(&mut it.url.group, Some(group(text)?))),
        Key("lease", |it, text| match value::duration(text)? {
            lease if (LEASE_MIN..=LEASE_MAX).contains(&lease) => set(&mut it.url.lease, lease),
            _ => Err("expected a time from 1s to 10m, with its unit".into()),
        }),
    ],
    ignored: "keepalives keepalives_idle keepalives_interval keepalives_count tcp_user_timeout client_encoding \
              fallback_application_name gssencmode sslcompression sslsni load_balance_hosts",
};

/// The environment variables that give an option its default.
const VARIABLES: [(&str, &str); 11] = [
    ("PGHOST", "host"),
    ("PGPORT", "port"),
    ("PGUSER", "user"),
    ("PGPASSWORD", "password"),
    ("PGDATABASE", "dbname"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGAPPNAME", "application_name"),
];

fn set<T>(field: &mut T, value: T) -> Result<(), String> {
    *field = value;
    Ok(())
}

/// The error does not quote the text, which may be a part of a mistyped password.
fn port(text: &str) -> Result<u16, String> {
    match text.trim() {
        "" => Ok(PORT),
        text => text.parse().ok().filter(|port| *port > 0).ok_or("expected a port from 1 to 65535".into()),
    }
}

fn ssl_mode(text: &str) -> Result<SslMode, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "disable" => Ok(SslMode::Disable),
        "allow" | "prefer" => Ok(SslMode::Prefer),
        "require" => Ok(SslMode::Require),
        "verify-ca" => Ok(SslMode::VerifyCa),
        "verify-full" => Ok(SslMode::VerifyFull),
        _ => Err("expected disable, allow, prefer, require, verify-ca or verify-full".into()),
    }
}

fn group(text: &str) -> Result<String, String> {
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    match is_name && (1..=GROUP_LEN_MAX).contains(&text.len()) {
        true => Ok(text.to_ascii_lowercase()),
        false => Err(format!("expected up to {GROUP_LEN_MAX} letters, digits, `_` or `-`")),
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

impl StoreUrl {
    /// Parses a URL. What it leaves out comes from `environment`. No error quotes it, because it may hold a password.
    pub fn parse(text: &str, environment: &dyn Fn(&str) -> Option<String>) -> Result<Self, SettingsError> {
        let mut draft = Draft::new();
        (draft.read_environment(environment))
            .and_then(|()| draft.read(text.trim()))
            .and_then(|()| draft.finish(environment))
            .map_err(|problem| SettingsError::new(format!("bad store URL: {problem}")))
    }

    /// Makes the relative paths of certificates start at a directory.
    #[cfg(feature = "settings-file")]
    pub fn rebase(&mut self, directory: &Path) {
        let paths = [&mut self.root_certificate, &mut self.certificate, &mut self.key];
        paths.into_iter().flatten().for_each(|path| *path = directory.join(&*path));
    }
}

impl Draft {
    fn new() -> Self {
        let url = StoreUrl {
            hosts: Vec::new(),
            user: String::new(),
            password: None,
            database: String::new(),
            ssl_mode: SslMode::Prefer,
            root_certificate: None,
            certificate: None,
            key: None,
            connect_timeout: Duration::from_secs(3),
            application_name: "wireloop".into(),
            options: None,
            schema: None,
            group: None,
            lease: Duration::from_secs(3),
            warnings: Vec::new(),
        };
        Self { url, hosts: vec![String::new()], ports: vec![PORT], trusts_system: false }
    }

    fn read_environment(&mut self, environment: &dyn Fn(&str) -> Option<String>) -> Result<(), String> {
        for (variable, option) in VARIABLES {
            if let Some(text) = environment(variable).filter(|text| !text.is_empty())
                && let Some(Key(_, set)) = Key::find(OPTIONS.keys, option)
            {
                set(self, &text).map_err(|problem| format!("{variable}: {problem}"))?;
            }
        }
        Ok(())
    }

    fn read(&mut self, text: &str) -> Result<(), String> {
        let rest = (without_prefix(text, "postgres://").or_else(|| without_prefix(text, "postgresql://")))
            .ok_or("expected postgres://USER@HOST/DATABASE")?;
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = location.split_once('/').unwrap_or((location, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let hides_login = |option: &str| option.split('=').next().is_some_and(|name| name.contains('@'));
        if database.contains('@') || query.split('&').any(hides_login) {
            return Err(
                "write `/`, `?` and `@` in a name or password as %2F, %3F and %40, or set PGPASSWORD".into(),
            );
        }
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        for (field, text) in [(&mut self.url.user, user), (&mut self.url.database, database)] {
            if !text.is_empty() {
                *field = decode(text);
            }
        }
        if !password.is_empty() {
            self.url.password = Some(Secret(decode(password)));
        }
        if !hosts.is_empty() {
            let split = |host: &'_ str| match host.trim().rsplit_once(':').filter(|_| !host.ends_with(']')) {
                Some((host, text)) => port(text).map(|port| (decode(host), Some(port))),
                None => Ok((decode(host.trim()), None)),
            };
            let ports: Vec<Option<u16>>;
            (self.hosts, ports) = hosts.split(',').map(split).collect::<Result<_, _>>()?;
            if ports.iter().any(Option::is_some) {
                self.ports = ports.into_iter().map(|port| port.unwrap_or(PORT)).collect();
            }
        }
        self.url.warnings = OPTIONS.apply(query, self)?;
        Ok(())
    }

    fn finish(mut self, environment: &dyn Fn(&str) -> Option<String>) -> Result<StoreUrl, String> {
        if self.ports.len() != 1 && self.ports.len() != self.hosts.len() {
            return Err("expected one port, or one for each host".into());
        }
        let url = &mut self.url;
        for (host, &port) in self.hosts.iter().zip(self.ports.iter().cycle()) {
            url.hosts.push(match host.as_str() {
                "" => Address { host: SOCKET_DIRECTORY.into(), port },
                host if host.starts_with('/') || host.parse::<std::net::Ipv6Addr>().is_ok() => {
                    Address { host: host.into(), port }
                }
                host => Address::parse(host, Some(port))?,
            });
        }
        if url.user.is_empty() {
            url.user = environment("USER").ok_or("it names no user, as in postgres://USER@HOST/DATABASE")?;
        }
        if url.database.is_empty() {
            url.database.clone_from(&url.user);
        }
        if url.root_certificate.is_none() && !self.trusts_system {
            let usual = environment("HOME").map(|home| Path::new(&home).join(".postgresql/root.crt"));
            url.root_certificate = usual.filter(|path| path.exists());
        }
        url.ssl_mode = match url.ssl_mode {
            SslMode::Prefer | SslMode::VerifyFull if self.trusts_system => SslMode::VerifyFull,
            _ if self.trusts_system => return Err("sslrootcert=system needs sslmode=verify-full".into()),
            // Anybody can get a certificate from one of the system's authorities.
            SslMode::VerifyCa if url.root_certificate.is_none() => {
                return Err("sslmode=verify-ca needs sslrootcert".into());
            }
            SslMode::Require if url.root_certificate.is_some() => SslMode::VerifyCa,
            mode => mode,
        };
        if url.user.contains(':') || [&url.user, &url.database].iter().any(|it| it.contains("password=")) {
            return Err(
                "a name seems to hold the password; options follow a `?`, with `&` between them".into()
            );
        }
        let texts = [Some(&url.user), Some(&url.database), Some(&url.application_name), url.schema.as_ref()];
        if texts.into_iter().flatten().any(|text| text.contains(char::is_control)) {
            return Err("a name holds a control character".into());
        }
        Ok(self.url)
    }
}

/// The form for the log has no password, and only the options that say where the tables are.
impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(|host| host.to_string().replace('/', "%2F")).collect();
        write!(f, "postgres://{}@{}/{}", self.user, hosts.join(","), self.database)?;
        let options = [("schema", &self.schema), ("group", &self.group)];
        let named = options.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        named.zip(['?', '&']).try_for_each(|((name, value), mark)| write!(f, "{mark}{name}={value}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_in(text: &str, variables: &[(&str, &str)]) -> Result<StoreUrl, String> {
        let environment = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        StoreUrl::parse(text, &environment).map_err(|error| error.to_string())
    }

    #[test]
    fn the_forms_of_libpq_name_the_same_database() {
        for (text, shown) in [
            (" PostgreSQL://mq@db/orders\r\n", "postgres://mq@db:5432/orders"),
            (
                "postgres://mq@a:1,[::1],c:3/x?target_session_attrs=read-write",
                "postgres://mq@a:1,[::1]:5432,c:3/x",
            ),
            ("postgres:///x?host=a,::1&port=7&user=m%40q", "postgres://m@q@a:7,[::1]:7/x"),
            ("postgres://mq@%2Ftmp:9", "postgres://mq@%2Ftmp:9/mq"),
            (
                "postgres://mq@/x?Group=EU-1&schema=s",
                "postgres://mq@%2Fvar%2Frun%2Fpostgresql:5432/x?schema=s&group=eu-1",
            ),
        ] {
            assert_eq!(parse_in(text, &[]).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn the_url_wins_over_the_environment() {
        let variables =
            [("PGPASSWORD", "outer"), ("PGPORT", "6432"), ("PGUSER", "mq"), ("PGSSLMODE", "require")];
        let url = parse_in("postgres://db/x", &variables).unwrap();
        assert_eq!((url.to_string(), url.ssl_mode), ("postgres://mq@db:6432/x".into(), SslMode::Require));
        assert_eq!(url.password, Some(Secret("outer".into())));
        let url = parse_in("postgres://u:p%2F@w@db:1/x?sslmode=disable", &variables).unwrap();
        assert_eq!((url.to_string(), url.ssl_mode), ("postgres://u@db:1/x".into(), SslMode::Disable));
        assert_eq!(url.password, Some(Secret("p/@w".into())));
    }

    #[test]
    fn a_faulty_url_is_explained_without_its_password() {
        for (text, cause) in [
            ("jdbc:postgresql://db/x?password=hunter2", "expected postgres://"),
            ("postgres://u:hunter2/x@db/x", "%2F"),
            ("postgres://u:12?hunter2@db/x", "%3F"),
            ("postgres://u:hunter2/x", "expected a port"),
            ("postgres://u@db/x?password=a&hunter2", "%26"),
            ("postgres://u:hunter2@db/x?sslmod=require", "sslmode"),
            ("postgres://u:hunter2@db/x?sslmode=verify-ca", "sslrootcert"),
            ("postgres://u:hunter2@db/x?group=a;b", "letters"),
            ("postgres://u:hunter2@db/x?lease=3", "1s"),
            ("postgres://db/x", "no user"),
            ("postgres://u@db/x&password=hunter2", "options follow"),
            ("postgres://db/x?user=u;password=hunter2", "options follow"),
            ("postgres://u%3Ahunter2@db/x", "hold the password"),
        ] {
            let error = parse_in(text, &[]).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
        assert!(!format!("{:?}", parse_in("postgres://u:hunter2@db/x", &[])).contains("hunter2"));
    }
}
