//! The queue browser.

use std::fmt;
use std::iter::FusedIterator;

use super::Error;
use super::shared::Lease;
use crate::message::Message;

/// Iterates over the messages of a queue, in order, without consuming them. An error is the last item.
pub struct Browser {
    /// The subscription, or `None` once the browse has ended.
    lease: Option<Lease>,
}

impl Browser {
    pub(super) fn new(lease: Lease) -> Self {
        Self { lease: Some(lease) }
    }
}

impl Iterator for Browser {
    type Item = Result<Message, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let Lease { shared, key } = self.lease.as_ref()?;
        let timeout = shared.lock().timeout;
        // A browser's acknowledgements remove nothing; they only ask for more messages.
        let item = shared.receive(*key, timeout, |engine, arrival| {
            engine.acknowledge(*key, &arrival).map(|()| Message::from_wire(arrival.message))
        });
        if !matches!(item, Ok(Some(_))) {
            self.lease = None;
        }
        item.transpose()
    }
}

impl FusedIterator for Browser {}

impl fmt::Debug for Browser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Browser").finish_non_exhaustive()
    }
}
