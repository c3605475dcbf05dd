//! What differs between the running settings and new ones.

use super::Settings;

fn names<const N: usize>(changes: [(&'static str, bool); N]) -> Vec<&'static str> {
    changes.into_iter().filter_map(|(name, has_changed)| has_changed.then_some(name)).collect()
}

impl Settings {
    /// Returns `new` with all that a running broker cannot change put back, and the names of what has been put back.
    pub(crate) fn updated_to(&self, new: &Self) -> (Self, Vec<&'static str>) {
        let kept = names([
            ("listen", self.listen != new.listen),
            ("admin", self.admin != new.admin),
            ("broker_name", self.broker_name != new.broker_name),
            ("data or persistent", self.storage != new.storage),
            #[cfg(feature = "postgres")]
            ("store", self.store != new.store),
        ]);
        let Self { listen, admin, broker_name, storage, hooks, .. } = self.clone();
        let updated = Self {
            listen,
            admin,
            broker_name,
            storage,
            hooks,
            #[cfg(feature = "postgres")]
            store: self.store.clone(),
            ..new.clone()
        };
        (updated, kept)
    }

    /// Names the changes that a running broker adopts, other than those to users, permissions and certificates.
    #[cfg(feature = "cli")]
    pub(crate) fn live_changes(&self, new: &Self) -> Vec<&'static str> {
        names([
            ("limits", self.limits != new.limits || self.policies.defaults != new.policies.defaults),
            ("policy", self.policies.entries != new.policies.entries),
            ("virtual_topic", self.virtual_topics != new.virtual_topics),
            ("composite", self.composites != new.composites),
            ("network", self.connectors != new.connectors),
            ("queues or topics", self.destinations != new.destinations),
            ("the options of the whole broker", self.options != new.options),
        ])
    }
}
