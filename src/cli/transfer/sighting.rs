//! Decides whether a browser has seen a whole queue.
//!
//! ActiveMQ ends a browse as if it were complete at `maxBrowsePageSize`, and when its cache is 70% full.

use super::survey::Survey;
use crate::command::{Destination, Message};

/// ActiveMQ counts this much for each message, beside its body and properties.
const MESSAGE_OVERHEAD: usize = 1024;
/// This is 70% of 1 MiB, the smallest `memoryLimit` in common use.
const SAFE_LEN_MAX: usize = 700 << 10;

/// What one browser has seen.
#[derive(Default)]
pub struct Sighting {
    pub count: u64,
    len: usize,
    /// The ids, as a selector lists them. They are kept only up to [`SAFE_LEN_MAX`].
    ids: Vec<String>,
}

impl Sighting {
    pub fn add(&mut self, message: &Message) {
        self.count += 1;
        self.len += MESSAGE_OVERHEAD + message.payload_len();
        let id = message.message_id.as_ref().filter(|_| self.len <= SAFE_LEN_MAX);
        self.ids.extend(id.map(|id| format!("'{}'", id.to_string().replace('\'', "''"))));
    }

    /// Returns why the queue may hold more. `depth` is its depth before the browse.
    pub fn doubt(
        &self,
        survey: &mut Survey,
        queue: &Destination,
        depth: Option<u64>,
    ) -> anyhow::Result<Option<String>> {
        let count = self.count;
        if survey.session.is_wireloop() {
            return Ok(None);
        }
        if let Some(depth) = depth.min(survey.depth(queue)?) {
            return Ok((count < depth)
                .then(|| format!("ActiveMQ's browser has stopped after {count} of {depth} messages")));
        }
        let unseen = format!(
            "JMSActiveMQBrokerInTime <= {} AND JMSMessageID NOT IN ({})",
            survey.started_at(),
            self.ids.join(",")
        );
        Ok(if self.len > SAFE_LEN_MAX || unseen.len() > u16::MAX.into() {
            Some(format!(
                "ActiveMQ's browser may have stopped early after {count} messages, and only its <statisticsBrokerPlugin/> could tell"
            ))
        } else {
            (count > 0 && survey.finds(queue, &unseen)?).then(|| {
                format!("ActiveMQ's browser has stopped after {count} messages; raise its maxBrowsePageSize")
            })
        })
    }
}
