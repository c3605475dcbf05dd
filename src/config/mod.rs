//! Settings, listener URIs, policies, and their validation.
//!
//! Whatever can be set by name (a URI's option, a limit, a key of a policy) is a row in a table of
//! [`key::Key`]s. The settings file, the builder and the importer all go through those tables.

mod access;
mod changes;
mod client_url;
#[cfg(feature = "network")]
mod cluster;
mod discovery;
#[cfg(feature = "cli")]
mod environment;
mod error;
#[cfg(feature = "settings-file")]
mod file;
mod hooks;
mod key;
mod limits;
mod listener;
#[cfg(feature = "network")]
mod network;
#[cfg(feature = "network")]
mod network_uri;
mod options;
mod password;
mod policies;
mod policy;
mod policy_keys;
#[cfg(feature = "network")]
pub mod properties;
mod redelivery;
mod routing;
#[cfg(any(feature = "network", feature = "postgres"))]
mod secret;
mod settings;
#[cfg(feature = "admin")]
mod shown;
#[cfg(feature = "postgres")]
mod store_url;
mod subject;
#[cfg(test)]
mod tests;
#[cfg(feature = "settings-file")]
pub mod text_file;
#[cfg(feature = "tls")]
mod tls_advice;
mod uri;
mod value;

pub use access::{Access, Right, User};
pub use client_url::{ClientUrl, Endpoint};
pub use discovery::Discovery;
pub use error::SettingsError;
pub use hooks::{Hook, Hooks, ReceiveFilter, Verdict};
pub use limits::Limits;
pub use listener::{ClientAuth, ListenerUri, Protocol, Wire};
pub use options::{Mirrors, Options, TimeStamping};
pub use password::Password;
pub use policies::Policies;
pub use policy::*;
pub use policy_keys::SHARED_DEAD_LETTER_QUEUE;
pub use redelivery::ClientRedelivery;
pub use routing::{Composite, VirtualTopic};
#[cfg(any(feature = "network", feature = "postgres"))]
pub use secret::Secret;
#[cfg(feature = "admin")]
pub use settings::Admin;
#[cfg(feature = "tls")]
pub use settings::Tls;
pub use settings::{Settings, Storage};
#[cfg(feature = "postgres")]
pub use store_url::{SslMode, StoreUrl};
pub use subject::Subject;
#[cfg(feature = "tls")]
pub use tls_advice::explain_tls;
pub use uri::Address;

#[cfg(feature = "cli")]
pub use {
    access::{ADMINS, ANONYMOUS, EVERYONE},
    file::node as toml_tree,
    key::{is_among, nearest},
    policies::specificity,
    value::{
        duration as parse_duration, pattern as parse_pattern, size as parse_size, switch as parse_switch,
    },
};

#[cfg(feature = "network")]
pub use {
    access::BRIDGES,
    cluster::ClusterUpdates,
    network::{Connector, HOPS_MAX},
    network_uri::{NetworkUri, Remote},
};

/// Looks up an environment variable.
#[cfg(feature = "settings-file")]
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub mod exports {
    pub use super::{Right, Settings, SettingsError};
}
