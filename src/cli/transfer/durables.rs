//! Moves durable subscriptions with their backlogs.

use anyhow::ensure;

use super::pump::Pump;
use super::session::{Login, Session};
use super::{Mode, Transfer};
use crate::command::{ConsumerInfo, Destination, Message, Text};

/// The start of the name of a subscription that a bridge has made.
const OF_BRIDGE: &[u8] = b"NC-DS_";

/// Returns `CLIENT_ID:NAME`.
fn key_of(info: &ConsumerInfo) -> String {
    [&info.client_id, &info.subscription_name]
        .map(|part| part.as_ref().map(Text::to_str).unwrap_or_default())
        .join(":")
}

/// A subscription that is opened with anything else here loses its backlog.
fn definition(info: &ConsumerInfo) -> ConsumerInfo {
    let ConsumerInfo { client_id, subscription_name, destination, selector, no_local, .. } = info.clone();
    ConsumerInfo { client_id, subscription_name, destination, selector, no_local, ..Default::default() }
}

impl Transfer<'_> {
    /// Finds the subscriptions that have one of the keys, or read one of the topics.
    pub fn find_durables(
        &mut self,
        keys: &[String],
        topics: &[&Destination],
    ) -> anyhow::Result<Vec<ConsumerInfo>> {
        if keys.is_empty() && topics.is_empty() {
            return Ok(Vec::new());
        }
        let mut all =
            Session::open(self.source, Login::Bridge { lists_subscriptions: true, is_copy: false })?
                .take_subscriptions()?;
        all.retain(|info| {
            info.subscription_name.as_ref().is_some_and(|name| !name.as_bytes().starts_with(OF_BRIDGE))
        });
        for key in keys {
            ensure!(
                all.iter().any(|info| key_of(info) == *key),
                "the source has no durable subscription {key:?}; `--dry-run 'topic://>'` lists them"
            );
        }
        all.retain(|info| {
            let mut members = info.destination.iter().flat_map(Destination::members);
            keys.contains(&key_of(info))
                || members.any(|member| topics.iter().any(|topic| topic.matches(&member)))
        });
        all.sort_by_cached_key(key_of);
        ensure!(
            all.is_empty() || self.target.is_wireloop(),
            "durable subscriptions can move only to a wireloop"
        );
        ensure!(
            all.is_empty() || self.mode != Mode::Copy,
            "--keep cannot copy a durable subscription, since none can be browsed"
        );
        Ok(all.iter().map(definition).collect())
    }

    pub fn take_durables(&mut self, durables: Vec<ConsumerInfo>) -> anyhow::Result<()> {
        let present = if durables.is_empty() { Vec::new() } else { self.target.take_subscriptions()? };
        for info in durables {
            let (key, topic) = (key_of(&info), info.destination.as_ref().map(Destination::qualified_name));
            self.report.turn_to(format!("{} for {key}", topic.unwrap_or_default()));
            let namesake = present.iter().find(|it| {
                (&it.client_id, &it.subscription_name) == (&info.client_id, &info.subscription_name)
            });
            if namesake.is_some_and(|namesake| definition(namesake) != info) {
                self.report.complain("the target has it with another topic or selector".into());
            } else if self.mode == Mode::Move {
                self.move_durable(info, namesake.is_some())?;
            }
        }
        Ok(())
    }

    fn move_durable(&mut self, info: ConsumerInfo, is_at_target: bool) -> anyhow::Result<()> {
        let [client_id, name] =
            [&info.client_id, &info.subscription_name].map(|it| it.clone().unwrap_or_default());
        let mut source = match Session::open(self.source, Login::As(client_id.clone())) {
            Ok(session) => session,
            Err(error) => {
                self.report.complain(format!("its subscriber must be offline: {error:#}"));
                return Ok(());
            }
        };
        if !is_at_target {
            // With the source in its path, the subscription draws no second copy of the source's messages over a bridge.
            let broker_path = Some([Some(source.broker.clone())].into());
            let consumer = self.target.subscribe(ConsumerInfo { broker_path, ..info.clone() })?;
            self.target.close(&consumer)?;
        }
        let topic = info.destination.clone();
        let mut pump = Pump::open(&mut source, &mut self.target, &mut self.report, info, self.survey.now())?;
        pump.subscription = Some(Message::subscription_target(&client_id, &name));
        pump.run_to_end(&topic)?;
        pump.close()?;
        source.shut_down()
    }
}
