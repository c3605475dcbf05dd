//! Changes the settings of a running server.

use super::lifecycle::check_settings;
use super::{Server, ServerError, ServerErrorKind};
use crate::config::Settings;

impl Server {
    /// Adopts the users, permissions and certificates of `settings`, and ignores the rest.
    ///
    /// Certificate files are read again, and used for new connections.
    ///
    /// # Errors
    ///
    /// Fails without changing anything if the settings are faulty, or would leave the broker or the admin
    /// port open without a login.
    pub fn reload(&mut self, settings: &Settings) -> Result<(), ServerError> {
        let mut updated = self.settings.clone();
        (updated.access, updated.tls) = (settings.access.clone(), settings.tls.clone());
        self.adopt(updated).map(drop)
    }

    /// Like [`Self::reload`], but also adopts the limits, policies, options, virtual destinations and bridges. The hooks
    /// stay. Returns the changes that need a restart, in words.
    pub fn reconfigure(&mut self, settings: &Settings) -> Result<Vec<String>, ServerError> {
        let (updated, kept) = self.settings.updated_to(settings);
        let of_policies =
            self.adopt(updated)?.into_iter().map(|key| format!("{key} of existing destinations"));
        Ok(kept.into_iter().map(String::from).chain(of_policies).collect())
    }

    fn adopt(&mut self, mut settings: Settings) -> Result<Vec<&'static str>, ServerError> {
        settings.access.has_authenticator = self.settings.access.has_authenticator;
        check_settings(&settings)?;
        // Refuse to drop all users: a failed edit can leave an empty file, which is valid.
        let (old, new) = (&self.settings.access, &settings.access);
        if (new.is_empty() && !old.is_empty()) || (old.console_needs_login() && !new.console_needs_login()) {
            let reason = "the new settings have no users; opening the broker to everyone takes a restart";
            return Err(ServerErrorKind::Settings.because(reason));
        }
        #[cfg(feature = "tls")]
        {
            let listeners = &mut self.peers.cx.listeners;
            let configs =
                listeners.iter().map(|listener| super::ports::tls_of(&settings, listener.uri.as_ref()));
            let configs: Vec<_> = configs.collect::<Result<_, _>>()?;
            listeners.iter_mut().zip(configs).for_each(|(listener, config)| listener.tls = config);
        }
        #[cfg(all(feature = "network", feature = "tls"))]
        self.reload_targets();
        let broker = self.core.broker.as_mut().or(self.core.suspended.as_mut());
        let outdated = broker.map(|broker| broker.reconfigure(&settings)).unwrap_or_default();
        #[cfg(feature = "admin")]
        if let Some(admin) = &mut self.core.admin {
            admin.reload(&settings);
        }
        settings.warnings().iter().for_each(|warning| log::warn!("{warning}"));
        self.peers.cx.apply(&settings);
        (self.settings, self.has_host_changes) = (settings, true);
        Ok(outdated.into_iter().collect())
    }

    #[cfg(feature = "cli")]
    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Returns a reload that the admin port has been asked for. Until the first call, the port refuses such requests.
    #[cfg(feature = "cli")]
    pub(crate) fn take_reload_request(&mut self) -> Option<crate::admin::ReloadAnswer> {
        self.core.admin.as_mut()?.context.reloads.get_or_insert_default().pop()
    }
}
