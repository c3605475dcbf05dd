//! The settings, at the root of the crate.

use std::fmt::{Debug, Display};
use std::path::PathBuf;

use wireloop::{Right, Settings, SettingsError};

use crate::AutoTraits;

implements!(Right: AutoTraits + Clone + Copy + Debug + PartialEq + Eq);
const _: [Right; 3] = [Right::Read, Right::Write, Right::Admin];

implements!(Settings: AutoTraits + Clone + Debug + Default);
#[cfg(feature = "settings-file")]
const _: fn(&str) -> Result<Settings, SettingsError> = Settings::from_toml;
const _: fn(Settings, &str) -> Result<Settings, SettingsError> = Settings::listen;
const _: fn(Settings, &str) -> Result<Settings, SettingsError> = Settings::admin;
const _: fn(Settings) -> Settings = Settings::in_memory;
const _: fn(Settings, u64) -> Settings = Settings::memory_limit;
const _: fn(Settings, u64) -> Settings = Settings::disk_limit;
const _: fn(Settings, bool) -> Settings = Settings::allow_anonymous;

#[cfg(feature = "settings-file")]
fn _settings_from_file(
    path: impl AsRef<std::path::Path>,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Settings, SettingsError> {
    Settings::from_file(path, environment)
}

fn _settings_data_directory(this: Settings, path: impl Into<PathBuf>) -> Settings {
    Settings::data_directory(this, path)
}

fn _settings_broker_name(this: Settings, name: impl Into<String>) -> Settings {
    Settings::broker_name(this, name)
}

fn _settings_limit(this: Settings, key: &str, value: impl Display) -> Result<Settings, SettingsError> {
    Settings::limit(this, key, value)
}

fn _settings_policy(
    this: Settings,
    pattern: &str,
    key: &str,
    value: impl Display,
) -> Result<Settings, SettingsError> {
    Settings::policy(this, pattern, key, value)
}

fn _settings_user<'a>(
    this: Settings,
    name: &str,
    password: &str,
    groups: impl IntoIterator<Item = &'a str>,
) -> Settings {
    Settings::user(this, name, password, groups)
}

fn _settings_permit(
    this: Settings,
    pattern: &str,
    rights: impl IntoIterator<Item = Right>,
    group: &str,
) -> Result<Settings, SettingsError> {
    Settings::permit(this, pattern, rights, group)
}

fn _settings_tls(this: Settings, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Settings {
    Settings::tls(this, certificate, key)
}

fn _settings_tls_client_ca(this: Settings, path: impl Into<PathBuf>) -> Result<Settings, SettingsError> {
    Settings::tls_client_ca(this, path)
}

implements!(SettingsError: AutoTraits + Clone + Debug + PartialEq + Eq + Display + std::error::Error);
