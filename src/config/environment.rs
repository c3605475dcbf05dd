//! The environment variables of the binary. The library never reads the environment itself; it is given a
//! lookup function.

use std::sync::Arc;

use super::access::ADMINS;
use super::{Environment, Password, Settings, SettingsError, User, value};

impl Settings {
    /// Loads the settings file, if there is one, and then applies the environment variables.
    pub(crate) fn load(
        file: Option<&std::path::Path>,
        environment: Environment,
    ) -> Result<Self, SettingsError> {
        let mut settings =
            file.map_or_else(|| Ok(Self::default()), |path| Self::from_file(path, environment))?;
        if let Some(mut user) = user("ACTIVEMQ_CONNECTION", "users", environment)? {
            if let Some(listed) = settings.access.user(&user.name) {
                user.groups.clone_from(&listed.groups);
            }
            settings.access.add_user(user);
        }
        settings.access.web_user = user("ACTIVEMQ_WEB", ADMINS, environment)?.map(Arc::new);
        if let Some(text) = environment("WIRELOOP_ALLOW_ANONYMOUS").filter(|text| !text.is_empty()) {
            let refusal = |problem| SettingsError::new(format!("WIRELOOP_ALLOW_ANONYMOUS: {problem}"));
            settings.access.allow_anonymous = value::switch(&text).map_err(refusal)?;
        }
        Ok(settings)
    }
}

/// The user that `PREFIX_USER` and `PREFIX_PASSWORD` define.
fn user(prefix: &str, group: &str, environment: Environment) -> Result<Option<User>, SettingsError> {
    let read = |suffix| environment(&format!("{prefix}_{suffix}")).filter(|text| !text.is_empty());
    match (read("USER"), read("PASSWORD")) {
        (Some(name), Some(password)) => {
            Ok(Some(User { name, groups: vec![group.into()], password: Password::clear(&password) }))
        }
        (None, None) => Ok(None),
        _ => Err(SettingsError::new(format!("set both {prefix}_USER and {prefix}_PASSWORD, or neither"))),
    }
}
