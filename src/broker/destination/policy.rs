//! Gives the existing destinations the policies of new settings.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::broker::Broker;
use crate::broker::table::DestinationKey;
use crate::broker::tasks::Task;
use crate::config::Policy;

type Switch = fn(&mut Policy) -> &mut bool;

/// These keys decide how a backlog is built, so an existing destination keeps their values.
const FIXED: [(&str, Switch); 4] = [
    ("prioritized_messages", |policy| &mut policy.prioritized_messages),
    ("persist_jms_redelivered", |policy| &mut policy.persist_jms_redelivered),
    ("enable_audit", |policy| &mut policy.enable_audit),
    ("all_consumers_exclusive_by_default", |policy| &mut policy.all_consumers_exclusive_by_default),
];

impl Broker {
    /// Returns the fixed keys that some destination has kept against the settings.
    pub(in crate::broker) fn change_policies(&mut self) -> BTreeSet<&'static str> {
        self.destinations.recount_caps(&self.settings);
        // Destinations share their policies, so each pair of an old one and a new one is merged only once.
        let (mut merged, mut kept) = (HashMap::new(), BTreeSet::new());
        let keys: Vec<DestinationKey> = self.destinations.iter_from(0).map(|(key, _)| key).collect();
        for key in keys {
            let old = self.destinations[key].policy().clone();
            let new = self.settings.policies.resolve(self.destinations[key].name());
            let (_, policy) = merged.entry([&old, &new].map(Arc::as_ptr)).or_insert_with(|| {
                let (mut before, mut after) = (Policy::clone(&old), Policy::clone(&new));
                for (name, switch) in FIXED {
                    let wanted = std::mem::replace(switch(&mut after), *switch(&mut before));
                    kept.extend((wanted != *switch(&mut before)).then_some(name));
                }
                (old.clone(), Arc::new(after))
            });
            self.change_policy(key, policy.clone());
        }
        kept
    }

    fn change_policy(&mut self, key: DestinationKey, policy: Arc<Policy>) {
        let destination = &mut self.destinations[key];
        self.tasks.withdraw(&mut destination.collect_at, Task::Collect(key));
        if destination.policy != policy {
            for &backlog in &destination.backlogs {
                self.backlogs[backlog].set_policy(
                    backlog,
                    policy.clone(),
                    self.now,
                    &mut self.store,
                    &mut self.tasks,
                );
                self.ready.mark_dirty(backlog, &mut self.backlogs[backlog]);
            }
            self.tasks.withdraw(&mut destination.trim_at, Task::Trim(key));
            let has_lost_retention = destination.policy.retention.is_some() && policy.retention.is_none();
            destination.policy = policy;
            if has_lost_retention {
                self.end_history(key);
            }
        }
        self.start_policy(key);
    }
}
