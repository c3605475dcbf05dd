//! The traces that are running, each with the events that its reader has yet to take.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use super::event::{Event, Loss};
use super::record::Record;
use crate::broker::backlog::InFlight;
use crate::broker::client::Clients;
use crate::broker::table::BacklogKey;
use crate::command::{Destination, Failure, FailureKind, Message, Millis};
use crate::config::{Access, Right, User};
use crate::selector::Selector;

const TRACES_MAX: usize = 8;
/// This bounds both the unread events of a trace and the deliveries whose acks it waits for.
const RECORDS_MAX: usize = 4096;

/// Which messages a trace follows, and for whom. Each part that is set must match.
pub struct Interest {
    pub destination: Option<Destination>,
    pub selector: Option<Selector>,
    /// A message id or a correlation id.
    pub id: Option<String>,
    /// The login under which the trace runs, if the port needs one.
    pub login: Option<Arc<User>>,
    /// The user whose right to read bounds the trace. An admin has none.
    pub reader: Option<Arc<User>>,
}

/// A trace runs until this is dropped.
pub struct Trace(Arc<()>);

struct Running {
    owner: Weak<()>,
    interest: Interest,
    unread: VecDeque<Record>,
    /// The events that found no room since the reader last caught up.
    skipped: u64,
    /// An ack comes without its message, so each delivery is remembered, by the broker's sequence id and the backlog.
    delivered: BTreeMap<(i64, BacklogKey), Record>,
}

#[derive(Default)]
pub struct Tracer {
    running: Vec<Running>,
    /// Indexed by [`Loss`]. These are counted whether or not a trace runs.
    pub losses: [u64; Loss::ALL.len()],
}

impl Interest {
    fn covers(&self, message: &Message, access: &Access) -> bool {
        let Some(to) = &message.destination else { return false };
        let is_meant = match &self.destination {
            None => !to.is_advisory(),
            Some(wanted) => [to].into_iter().chain(&message.original_destination).any(|name| {
                (wanted.is_advisory() || !name.is_advisory())
                    && wanted
                        .members()
                        .iter()
                        .any(|wanted| name.members().iter().any(|it| wanted.matches(it)))
            }),
        };
        let has_id = |id: &String| {
            message.correlation_id.as_ref().is_some_and(|it| it.to_str() == *id)
                || message.message_id.as_ref().is_some_and(|it| it.to_string() == *id)
        };
        is_meant
            && self
                .reader
                .as_ref()
                .is_none_or(|user| !to.is_temporary() && access.allows(user, Right::Read, to))
            && self.id.as_ref().is_none_or(has_id)
            && self.selector.as_ref().is_none_or(|it| it.matches(message, message.redelivery_counter))
    }
}

impl Running {
    /// Adds an event if there is room. Once one is skipped, so are all until the reader has been told.
    fn add(&mut self, make: impl FnOnce() -> Record) -> Option<&Record> {
        let is_full = self.skipped > 0 || self.unread.len() >= RECORDS_MAX;
        self.skipped += u64::from(is_full);
        (!is_full).then(|| &*self.unread.push_back_mut(make()))
    }
}

impl Tracer {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn start(&mut self, interest: Interest) -> Result<Trace, Failure> {
        self.end_abandoned();
        if self.running.len() >= TRACES_MAX {
            return Err(FailureKind::General
                .because(format_args!("{TRACES_MAX} traces are running, which is the limit")));
        }
        let (owner, (unread, skipped, delivered)) = (Arc::new(()), Default::default());
        self.running.push(Running { owner: Arc::downgrade(&owner), interest, unread, skipped, delivered });
        Ok(Trace(owner))
    }

    /// Takes the next event, or else the count of those that were skipped. Returns `None` if the trace has been ended.
    pub fn take(&mut self, trace: &Trace) -> Option<Result<Record, u64>> {
        let running = self.running.iter_mut().find(|it| it.owner.as_ptr() == Arc::as_ptr(&trace.0))?;
        Some(running.unread.pop_front().ok_or_else(|| std::mem::take(&mut running.skipped)))
    }

    #[inline]
    pub fn end_abandoned(&mut self) {
        self.running.retain(|running| running.owner.strong_count() > 0);
    }

    /// Ends the traces whose logins have changed or gone.
    pub fn check_logins(&mut self, access: &Access) {
        self.running.retain(|running| match &running.interest.login {
            Some(user) => access.console_user(&user.name) == Some(user) && !access.is_scraper(&user.name),
            None => !access.console_needs_login(),
        });
    }

    /// `awaits_ack` is the backlog of a delivery that will be acknowledged.
    #[cold]
    pub fn record(
        &mut self,
        message: &Message,
        event: Event<'_>,
        awaits_ack: Option<BacklogKey>,
        (now, clients, access): (Millis, &Clients, &Access),
    ) {
        for running in self.running.iter_mut().filter(|running| running.interest.covers(message, access)) {
            let record = running.add(|| Record::of(message, event, now, clients));
            if let Some((backlog, record)) = awaits_ack.zip(record).map(|(key, it)| (key, it.clone())) {
                running.delivered.insert((message.broker_sequence(), backlog), record);
                if running.delivered.len() > RECORDS_MAX {
                    running.delivered.pop_first();
                }
            }
        }
    }

    #[cold]
    pub fn record_acks(&mut self, entries: impl Iterator<Item = InFlight>, time: Millis) {
        for entry in entries {
            for running in &mut self.running {
                if let Some(delivery) = running.delivered.remove(&(entry.broker_sequence, entry.backlog)) {
                    running.add(|| Record { time, event: "acknowledged", ..delivery });
                }
            }
        }
    }
}
