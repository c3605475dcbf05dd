//! The settings that a broker starts with.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use super::access::Grant;
use super::key::{self, Key};
use super::policy_keys::{self, Assignment};
use super::routing::{self, Forward};
use super::uri::{self, Uri};
use super::{
    Access, Address, ClientAuth, Composite, Hooks, Limits, ListenerUri, Options, Password, Policies, Right,
    SettingsError, User, VirtualTopic, limits, value,
};
use crate::command::{Destination, DestinationKind};
use crate::selector::Selector;

/// The keys of a policy that may also stand among the limits, and then hold for every destination.
pub(super) const BROKER_WIDE_POLICY_KEYS: [&str; 3] =
    ["producer_flow_control", "send_fail_if_no_space", "send_fail_if_no_space_after_timeout"];

/// The settings of a broker.
///
/// By default it opens no port and keeps its data in `./wireloop-data`. Keys and values are those of the
/// settings file, which `docs/configuration.md` lists.
///
/// ```
/// use wireloop::{Right, Settings};
///
/// let settings = Settings::default()
///     .listen("tcp://127.0.0.1:0")?
///     .in_memory()
///     .policy("queue://orders.>", "prioritized_messages", true)?
///     .user("shop", "secret", ["sellers"])
///     .permit("queue://orders.>", [Right::Read, Right::Write, Right::Admin], "sellers")?;
/// # Ok::<(), wireloop::SettingsError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) broker_name: String,
    pub(crate) listen: Vec<ListenerUri>,
    pub(crate) admin: Option<Admin>,
    pub(crate) storage: Storage,
    /// With a database, the directory of `storage` is only its cache.
    #[cfg(feature = "postgres")]
    pub(crate) store: Option<super::StoreUrl>,
    #[cfg(feature = "network")]
    pub(crate) connectors: Vec<super::Connector>,
    pub(crate) tls: Option<Tls>,
    pub(crate) limits: Limits,
    pub(crate) options: Options,
    pub(crate) policies: Policies,
    pub(crate) virtual_topics: Vec<VirtualTopic>,
    /// Whether the default virtual topic has been replaced.
    pub(super) has_own_virtual_topics: bool,
    pub(crate) composites: Vec<Composite>,
    /// The destinations that are created at the start.
    pub(crate) destinations: Vec<Destination>,
    pub(crate) access: Access,
    pub(crate) hooks: Hooks,
    /// The warnings about the file and the environment.
    pub(super) file_warnings: Vec<String>,
    #[cfg(feature = "cli")]
    pub(crate) is_file_empty: bool,
    /// The documented names of the top-level keys that the file has, even if their values are empty or
    /// `false`.
    #[cfg(feature = "cli")]
    pub(super) file_keys: Vec<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Storage {
    Directory(PathBuf),
    Memory,
}

/// The paths of the PEM files for TLS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The certificates of the authorities that sign the clients' certificates.
    pub client_ca: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admin {
    pub address: Address,
    pub tls: bool,
    /// Further names that `Host` may hold, in lower case and without a port.
    pub allowed_hosts: Vec<String>,
}

impl Default for Admin {
    fn default() -> Self {
        Self { address: Address::loopback(8161), tls: false, allowed_hosts: Vec::new() }
    }
}

impl FromStr for Admin {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, SettingsError> {
        let uri = Uri::split(text);
        let address = match uri.scheme.as_str() {
            "" | "http" | "https" if uri.query.is_empty() => Address::parse(uri.authority, None),
            _ => Err("expected HOST:PORT or https://HOST:PORT".into()),
        };
        let address = address.map_err(|problem| uri::refusal("admin address", text, &problem))?;
        Ok(Self { address, tls: uri.scheme == "https", ..Self::default() })
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            broker_name: "localhost".into(),
            listen: Vec::new(),
            admin: None,
            storage: Storage::Directory("wireloop-data".into()),
            #[cfg(feature = "postgres")]
            store: None,
            #[cfg(feature = "network")]
            connectors: Vec::new(),
            tls: None,
            limits: Limits::default(),
            options: Options::default(),
            policies: Policies::default(),
            virtual_topics: vec![VirtualTopic::default()],
            has_own_virtual_topics: false,
            composites: Vec::new(),
            destinations: Vec::new(),
            access: Access::default(),
            hooks: Hooks::default(),
            file_warnings: Vec::new(),
            #[cfg(feature = "cli")]
            is_file_empty: false,
            #[cfg(feature = "cli")]
            file_keys: Vec::new(),
        }
    }
}

impl Settings {
    /// Adds a listener in ActiveMQ's syntax, as in `tcp://127.0.0.1:61616?maximumConnections=1000`.
    /// Port 0 picks a free port.
    pub fn listen(mut self, uri: &str) -> Result<Self, SettingsError> {
        self.listen.push(uri.parse()?);
        Ok(self)
    }

    /// Opens the admin port at `HOST:PORT`, or with TLS at `https://HOST:PORT`. It needs the feature `admin`.
    pub fn admin(mut self, address: &str) -> Result<Self, SettingsError> {
        let Admin { address, tls, .. } = address.parse()?;
        let admin = self.admin.get_or_insert_default();
        admin.address = address;
        admin.tls |= tls;
        Ok(self)
    }

    /// Keeps the journal in this directory, which is made if it is missing.
    pub fn data_directory(mut self, path: impl Into<PathBuf>) -> Self {
        self.storage = Storage::Directory(path.into());
        self
    }

    /// Keeps the messages in a PostgreSQL database, as in `postgres://user@host/db`, so that a broker on another machine
    /// can take over. The data directory is then only a cache. `docs/high-availability.md` has the URL's options.
    ///
    /// `environment` looks up `PGPASSWORD` and libpq's other variables: pass `|name| std::env::var(name).ok()`, or
    /// `|_| None`. It needs the feature `postgres`.
    #[cfg(feature = "postgres")]
    pub fn store(
        mut self,
        url: &str,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, SettingsError> {
        self.store = Some(super::StoreUrl::parse(url, &environment)?);
        Ok(self)
    }

    /// Keeps a bridge to other brokers, with any keys of `[[network]]`, as in
    /// `network("static:(tcp://b:61616)", [("duplex", "true")])`. It needs the feature `network`.
    #[cfg(feature = "network")]
    pub fn network<'a>(
        mut self,
        uri: &'a str,
        keys: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, SettingsError> {
        let entries: Vec<_> = [("uri", uri)].into_iter().chain(keys).collect();
        let connector = super::Connector::of(&entries).map_err(|(_, problem)| SettingsError::new(problem))?;
        self.add_connector(connector).map_err(SettingsError::new)?;
        Ok(self)
    }

    /// A bridge is known by its connector's name and its address, so no two may have both the same.
    #[cfg(feature = "network")]
    pub(super) fn add_connector(&mut self, connector: super::Connector) -> Result<(), String> {
        let namesakes =
            self.connectors.iter().chain([&connector]).filter(|other| other.name == connector.name);
        let mut seen = std::collections::BTreeSet::new();
        for remote in namesakes.flat_map(|it| it.uri.links.iter().flatten()).map(ToString::to_string) {
            if let Some(remote) = seen.replace(remote) {
                return Err(format!(
                    "there is a bridge to {remote} already; a second one needs another `name`"
                ));
            }
        }
        self.connectors.push(connector);
        Ok(())
    }

    /// Keeps nothing on disk, so every message ends with the broker.
    pub fn in_memory(mut self) -> Self {
        self.storage = Storage::Memory;
        self
    }

    /// Sets the name that clients, advisories and monitoring see. It is `localhost` by default.
    pub fn broker_name(mut self, name: impl Into<String>) -> Self {
        self.broker_name = name.into();
        self
    }

    /// Bounds the bytes that messages take in memory: 64 MiB by default.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.limits.memory = bytes;
        self
    }

    /// Bounds the bytes in the data directory: 100 GiB by default.
    pub fn disk_limit(mut self, bytes: u64) -> Self {
        self.limits.disk = bytes;
        self
    }

    /// Sets any key of `[limits]`, as in `limit("destinations", 500)`.
    pub fn limit(mut self, key: &str, value: impl Display) -> Result<Self, SettingsError> {
        self.set_limit(key, &value.to_string()).map_err(SettingsError::new)?;
        Ok(self)
    }

    /// Sets one of the options of the whole broker, as in `option("time_stamping.ttl_ceiling", "1d")`.
    pub fn option(mut self, key: &str, value: impl Display) -> Result<Self, SettingsError> {
        self.options.set(key, &value.to_string()).map_err(SettingsError::new)?;
        Ok(self)
    }

    /// Sets any key of `[[policy]]` for the destinations that match, as in
    /// `policy("topic://prices.>", "retention.age", "7d")`. A pattern without a scheme is for queues.
    pub fn policy(mut self, pattern: &str, key: &str, value: impl Display) -> Result<Self, SettingsError> {
        let assignment = Assignment::new(key, &value.to_string()).map_err(SettingsError::new)?;
        self.policies.set(Some(&parse_pattern(pattern)?), assignment);
        Ok(self)
    }

    /// Adds a virtual topic: each message of the topics that match is copied to every queue whose name is `prefix`
    /// followed by the topic's, as in `virtual_topic("events.>", "Subscriber.*.", false)`. If it is `selector_aware`, a
    /// queue gets only what its consumers' selectors match.
    ///
    /// As in the settings file, the first replaces the default, which is `VirtualTopic.>` with `Consumer.*.`.
    pub fn virtual_topic(
        mut self,
        topics: &str,
        prefix: &str,
        selector_aware: bool,
    ) -> Result<Self, SettingsError> {
        let name = routing::topic_pattern(topics).map_err(bad("virtual topic", topics))?;
        let prefix = routing::consumer_prefix(prefix).map_err(bad("prefix", prefix))?;
        if !std::mem::replace(&mut self.has_own_virtual_topics, true) {
            self.virtual_topics.clear();
        }
        self.virtual_topics.push(VirtualTopic { name, prefix, selector_aware, ..VirtualTopic::default() });
        Ok(self)
    }

    /// Adds a composite: the messages that are sent to `from` go to each target whose selector they match, as in
    /// `composite("orders", [("billing", None), ("topic://large", Some("price > 100"))], true)`. Unless it is
    /// `forward_only`, `from` keeps them too. A target without a scheme is of the same kind as `from`.
    pub fn composite<'a>(
        mut self,
        from: &str,
        targets: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
        forward_only: bool,
    ) -> Result<Self, SettingsError> {
        let from = parse_pattern(from)?;
        let forward = |(to, selector): (&str, Option<&str>)| {
            let compile =
                |text| Selector::parse(text).map_err(|error| bad("selector", text)(error.to_string()));
            Ok(Forward {
                to: value::destination(to, from.kind()).map_err(bad("target", to))?,
                selector: selector.map(compile).transpose()?,
                selector_text: selector.map(String::from),
            })
        };
        let forward_to: Vec<_> = targets.into_iter().map(forward).collect::<Result<_, SettingsError>>()?;
        if forward_to.is_empty() {
            return Err(SettingsError::new(format!("the composite {from} needs a target")));
        }
        let composite = Composite { from, forward_only, send_when_not_matched: false, forward_to };
        composite.join(&mut self.composites).map_err(SettingsError::new)?;
        Ok(self)
    }

    /// Adds a user. Once there is one, clients must log in.
    pub fn user<'a>(mut self, name: &str, password: &str, groups: impl IntoIterator<Item = &'a str>) -> Self {
        let groups = groups.into_iter().map(String::from).collect();
        self.access.add_user(User { name: name.into(), groups, password: Password::clear(password) });
        self
    }

    /// Adds a login that may read the metrics on the admin port, and do nothing else.
    pub fn scraper(mut self, name: &str, password: &str) -> Self {
        let user = User { name: name.into(), groups: Vec::new(), password: Password::clear(password) };
        self.access.scrapers.insert(name.into(), user.into());
        self
    }

    /// Grants rights on the destinations that match to a group, or with `*` to everyone. Once anything is
    /// granted, all else is denied.
    pub fn permit(
        mut self,
        pattern: &str,
        rights: impl IntoIterator<Item = Right>,
        group: &str,
    ) -> Result<Self, SettingsError> {
        let pattern = parse_pattern(pattern)?;
        let grant = |right| Grant { pattern: pattern.clone(), right, groups: vec![group.into()] };
        self.access.grants.extend(rights.into_iter().map(grant));
        Ok(self)
    }

    /// Lets clients in without a login: beside any users, and also from other machines.
    pub fn allow_anonymous(mut self, allowed: bool) -> Self {
        self.access.allow_anonymous = allowed;
        self
    }

    /// Names the PEM files for the TLS listeners, which need the feature `tls`.
    pub fn tls(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        let client_ca = self.tls.and_then(|tls| tls.client_ca);
        self.tls = Some(Tls { certificate: certificate.into(), key: key.into(), client_ca });
        self
    }

    /// Names the PEM file of the authorities that sign the clients' certificates. Call [`tls`](Self::tls)
    /// first.
    pub fn tls_client_ca(mut self, path: impl Into<PathBuf>) -> Result<Self, SettingsError> {
        let tls = self.tls.as_mut().ok_or_else(|| SettingsError::new("call `tls` before `tls_client_ca`"))?;
        tls.client_ca = Some(path.into());
        Ok(self)
    }

    /// If no listener is named, opens the binary's usual ports on loopback.
    #[cfg(feature = "cli")]
    pub(crate) fn fill_default_endpoints(&mut self) {
        if self.listen.is_empty() && !self.file_keys.contains(&"listen") {
            let defaults = ["tcp://127.0.0.1:61616", "stomp://127.0.0.1:61613"];
            self.listen = defaults.into_iter().flat_map(str::parse).collect();
            if !self.file_keys.contains(&"admin") {
                self.admin.get_or_insert_default();
            }
        }
    }

    /// Checks the rules that involve more than one setting.
    pub(crate) fn validate(&self) -> Result<(), SettingsError> {
        #[cfg(feature = "postgres")]
        if self.store.is_some() && self.storage == Storage::Memory {
            return Err(SettingsError::new(
                "`store` needs a data directory for its cache, so it cannot be in memory only",
            ));
        }
        let checks = [self.limits.check(), self.check_tls(), self.check_ports(), self.check_exposure()];
        checks.into_iter().collect::<Result<(), _>>().map_err(SettingsError::new)
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let of_listener = |listener: &ListenerUri| -> Vec<_> {
            listener.warnings.iter().map(|warning| format!("{listener}: {warning}")).collect()
        };
        let of_listeners = self.listen.iter().flat_map(of_listener);
        let mut warnings: Vec<_> =
            self.file_warnings.iter().cloned().chain(of_listeners).chain(self.access.warnings()).collect();
        #[cfg(feature = "postgres")]
        warnings.extend(
            self.store.iter().flat_map(|url| &url.warnings).map(|warning| format!("store: {warning}")),
        );
        #[cfg(feature = "network")]
        for connector in &self.connectors {
            let texts = connector.warnings.iter().chain(&connector.uri.warnings);
            warnings.extend(texts.map(|warning| format!("network {}: {warning}", connector.name)));
        }
        if !self.access.subjects.is_empty() && self.listen.iter().all(|it| it.client_auth == ClientAuth::None)
        {
            let text =
                "certificate_subject has no effect until a TLS listener has needClientAuth or wantClientAuth";
            warnings.push(text.into());
        }
        warnings
    }

    /// Returns the limit of the store, which is in memory if there is no directory.
    pub(crate) fn store_limit(&self) -> u64 {
        if self.storage == Storage::Memory { self.limits.memory } else { self.limits.disk }
    }

    /// Sets one key of `[limits]`, and returns its documented name.
    pub(super) fn set_limit(&mut self, name: &str, value: &str) -> Result<&'static str, String> {
        if let Some(key) = Key::find(limits::KEYS, name) {
            key.1(&mut self.limits, value).map_err(|problem| format!("{name}: {problem}"))?;
            return Ok(key.name());
        }
        match Key::find(policy_keys::KEYS, name) {
            Some(key) if BROKER_WIDE_POLICY_KEYS.contains(&key.name()) => {
                self.policies.set(None, Assignment::new(name, value)?);
                Ok(key.name())
            }
            Some(_) => Err(format!("`{name}` belongs in a [[policy]]")),
            None => {
                let names = limits::KEYS.iter().map(Key::name).chain(BROKER_WIDE_POLICY_KEYS);
                Err(key::unknown("key", name, key::nearest(name, names)))
            }
        }
    }

    fn check_tls(&self) -> Result<(), String> {
        let Some(tls) = &self.tls else {
            let listener = self.listen.iter().find(|listener| listener.tls).map(ListenerUri::to_string);
            let admin = self.admin.as_ref().filter(|admin| admin.tls).map(|_| "the admin port".to_owned());
            return listener.or(admin).map_or(Ok(()), |what| {
                Err(format!("{what} needs `certificate` and `key` under [tls] in the settings file"))
            });
        };
        match self.listen.iter().find(|listener| listener.client_auth != ClientAuth::None) {
            Some(listener) if tls.client_ca.is_none() => {
                Err(format!("{listener} asks for client certificates, which needs `client_ca` under [tls]"))
            }
            _ => Ok(()),
        }
    }

    fn check_ports(&self) -> Result<(), String> {
        let listeners = self.listen.iter().map(|listener| (&listener.address, listener.to_string()));
        let admin = self.admin.iter().map(|it| (&it.address, format!("the admin port {}", it.address)));
        let ports: Vec<_> = listeners.chain(admin).collect();
        for (index, (address, name)) in ports.iter().enumerate() {
            if let Some((_, other)) = ports[..index].iter().find(|(other, _)| other.collides_with(address)) {
                return Err(format!("{other} and {name} need the same port"));
            }
        }
        Ok(())
    }

    pub(crate) fn check_exposure(&self) -> Result<(), String> {
        let refuse = |what: &dyn Display, variables: &str| {
            Err(format!(
                "{what} can be reached from other machines, and there are no users: add a [[user]] to the \
                 settings or set {variables}_USER and {variables}_PASSWORD, or let everyone in with \
                 --allow-anonymous or WIRELOOP_ALLOW_ANONYMOUS=true"
            ))
        };
        let listener = self.listen.iter().find(|listener| !listener.address.is_loopback());
        let admin = self.admin.as_ref().filter(|admin| !admin.address.is_loopback());
        match (listener, admin) {
            _ if self.access.allow_anonymous => Ok(()),
            (Some(listener), _) if !self.access.has_users() => refuse(listener, "ACTIVEMQ_CONNECTION"),
            (_, Some(admin)) if !self.access.console_needs_login() => {
                refuse(&format_args!("the admin port {}", admin.address), "ACTIVEMQ_WEB")
            }
            _ => Ok(()),
        }
    }
}

fn parse_pattern(text: &str) -> Result<Destination, SettingsError> {
    value::pattern(text, DestinationKind::Queue).map_err(bad("pattern", text))
}

fn bad(what: &str, text: &str) -> impl FnOnce(String) -> SettingsError {
    move |problem| SettingsError::new(format!("bad {what} `{}`: {problem}", text.escape_debug()))
}
