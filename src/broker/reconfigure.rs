//! Changes the settings of a running broker.

use std::collections::BTreeSet;

use super::Broker;
use super::backlog::Role;
use super::memory::own_memory;
use super::table::{BacklogKey, ConsumerKey};
use crate::config::Settings;

impl Broker {
    /// Adopts settings whose listeners, name and storage are the same as before. Returns the keys of policies that
    /// existing destinations can take only at a restart.
    pub fn reconfigure(&mut self, settings: &Settings) -> BTreeSet<&'static str> {
        let access = self.settings.access.clone();
        let old = std::mem::replace(&mut self.settings, Settings::clone(settings));
        self.settings.access = access;
        if old.limits != settings.limits {
            self.memory.set_limit(own_memory(settings));
            self.group_share.set_limits(&settings.limits, own_memory(settings));
            self.store.set_limit(settings.store_limit());
        }
        let routes = |it: &Settings| {
            (it.virtual_topics.clone(), it.composites.clone(), it.options.mirrored_queues.clone())
        };
        if routes(&old) != routes(settings) {
            self.destinations.reroute(settings);
            let wide = self.consumers.iter_from(0).filter(|(_, it)| it.is_wide() && !it.info().browser);
            for (peer, name) in wide.map(|(_, it)| (it.peer(), it.destination().clone())).collect::<Vec<_>>()
            {
                if self.clients.get(peer).is_some() {
                    self.open_collectors(peer, &name.members());
                }
            }
        }
        if old.policies != settings.policies || old.destinations != settings.destinations {
            self.outdated_policy_keys = self.change_policies();
            let consumers: Vec<ConsumerKey> = self.consumers.iter_from(0).map(|(key, _)| key).collect();
            consumers.into_iter().for_each(|key| self.watch_pace(key));
        }
        if old.options.offline_durable_subscriber_timeout
            != settings.options.offline_durable_subscriber_timeout
        {
            self.restart_offline_timeouts();
        }
        settings.destinations.iter().for_each(|name| self.make_lasting(name));
        #[cfg(feature = "network")]
        self.open_links();
        self.set_access(settings.access.clone());
        self.outdated_policy_keys.clone()
    }

    fn restart_offline_timeouts(&mut self) {
        let is_offline = |key: &BacklogKey| {
            matches!(self.backlogs[*key].role(), Role::Durable(_)) && !self.backlogs[*key].has_consumers()
        };
        for key in self.durables.subscriptions().values().copied().filter(is_offline).collect::<Vec<_>>() {
            self.durables.note_online(key, &mut self.tasks);
            self.note_offline(key);
        }
    }
}
