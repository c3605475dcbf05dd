//! One event, as a trace keeps it.

use super::event::{Event, Loss};
use crate::broker::client::Clients;
use crate::broker::consume::Cause;
use crate::command::{Destination, Message, Millis, Text};

/// Clients choose their texts, so each is cut to this many characters.
const CHARS_MAX: usize = 300;

#[derive(Clone)]
pub struct Record {
    pub time: Millis,
    pub event: &'static str,
    pub id: Option<String>,
    pub correlation_id: Option<String>,
    pub destination: Option<Destination>,
    /// The client id and the address of the sender or the consumer.
    pub client: Option<(String, Text)>,
    pub cause: Option<&'static str>,
    pub detail: Option<String>,
}

impl Record {
    pub(super) fn of(message: &Message, event: Event<'_>, time: Millis, clients: &Clients) -> Self {
        let from = || message.original_destination.as_ref().map(|origin| format!("from {origin}"));
        let (name, peer, loss, detail) = match event {
            Event::Accepted(peer) => {
                let detail = message
                    .transaction_id
                    .as_ref()
                    .map(|_| "in a transaction, so it waits for the commit".into());
                ("accepted", peer, None, detail)
            }
            Event::Refused(peer, failure) => ("refused", Some(peer), None, Some(failure.message.clone())),
            Event::Blocked(peer, lack) => ("blocked", Some(peer), None, Some(lack.to_string())),
            Event::Scheduled(due) => {
                ("scheduled", None, None, Some(format!("due in {} ms", due.saturating_sub(time))))
            }
            Event::Routed => ("routed", None, None, from()),
            Event::Stored => ("stored", None, None, None),
            Event::Dispatched(peer) => ("dispatched", Some(peer), None, None),
            Event::Expired => ("expired", None, None, None),
            Event::DeadLettered(queue, cause) => {
                let exception =
                    if let Cause::Poison(Some(text)) = cause { format!(": {text}") } else { String::new() };
                let detail = format!("to {queue}, because {}{exception}", Loss::of(cause).reason());
                ("dead_lettered", None, Some(Loss::of(cause)), Some(detail))
            }
            Event::Dropped(loss, peer) => ("dropped", peer, Some(loss), Some(loss.reason().into())),
        };
        let cut = |text: &str| text.chars().take(CHARS_MAX).collect::<String>();
        let client = peer.and_then(|peer| clients.get(peer)).map(|client| {
            (
                cut(&client.client_id().map(Text::to_str).unwrap_or_default()),
                client.peer_info().address.clone(),
            )
        });
        Self {
            time,
            event: name,
            id: message.message_id.as_ref().map(|id| cut(&id.to_string())),
            correlation_id: message.correlation_id.as_ref().map(|id| cut(&id.to_str())),
            destination: message.destination.clone(),
            client,
            cause: loss.map(Loss::name),
            detail: detail.as_deref().map(cut),
        }
    }
}
