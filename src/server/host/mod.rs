//! Messaging for the host program. The host gives the same commands as any client, as local peers without a socket.
//!
//! All sends share one peer, with a producer for each destination. Each consumer has a peer of its own, so one that is
//! not read holds up no other.

mod acks;
mod consumer;
mod deadlock;
mod held;
mod manage;
mod receipt;
mod receive;
mod send;
mod subscription;
mod transaction;
mod waiting;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Instant;

use self::consumer::Consumer;
use self::held::HeldAcks;
pub use self::manage::Statistics;
pub use self::receipt::Receipt;
use self::receipt::{Outcome, Receipts};
use self::send::Sender;
pub use self::subscription::{HostConsumer, Subscription};
pub use self::transaction::Transaction;
use self::waiting::Waiting;
use super::clock::wall_time;
use super::{Server, ServerError, ServerErrorKind, Stage};
use crate::broker::manage::Pass;
use crate::broker::{Broker, Handled, PeerId};
use crate::command::{Command, ConnectionId, ConnectionInfo, Text};

/// The id of the session that every connection has implicitly.
const SESSION: i64 = -1;

#[derive(Default)]
pub struct Host {
    sender: Option<Sender>,
    /// Numbers the host's sends, transactions and temporary destinations.
    last_number: u64,
    /// The memory of the messages that were sent since the last commit of the store.
    uncommitted_len: usize,
    receipts: Receipts,
    waiting: Waiting,
    held: HeldAcks,
    purges: VecDeque<(Pass, Outcome)>,
    consumers: HashMap<PeerId, Consumer, foldhash::fast::RandomState>,
    /// The consumers by the number that the tags of their messages have.
    peers_by_tag: HashMap<i64, PeerId, foldhash::fast::RandomState>,
    /// When each message that was given back is due, with its consumer and its ordinal.
    delays: BTreeSet<(Instant, PeerId, u64)>,
}

impl Host {
    pub fn awaits_sync(&self) -> bool {
        self.receipts.awaits_sync()
    }

    /// Returns when the host's own work needs the next turn.
    pub fn next_deadline(&self) -> Option<Instant> {
        if self.purges.is_empty() { self.delays.first().map(|(at, ..)| *at) } else { Some(Instant::now()) }
    }

    /// Fails all that is unconfirmed, because the server has stopped or lost its lease.
    pub fn fail(&mut self, why: &ServerError) {
        self.waiting.fail(why, &mut self.receipts);
        self.purges.drain(..).for_each(|(_, outcome)| self.receipts.settle(&outcome, Err(why.clone())));
        self.receipts.fail(why);
        (self.sender, self.held, self.consumers, self.peers_by_tag, self.delays) = Default::default();
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

impl Server {
    /// Returns the token of the next [consumer](Self::watch_consumer) or [receipt](Self::watch_receipt) that is ready.
    /// Call it after each turn until it returns `None`.
    pub fn next_ready(&mut self) -> Option<usize> {
        self.host.receipts.next_ready().or_else(|| self.peers.next_readable())
    }

    /// Does the host's part of a turn ahead of the commit, so that a send and the ack that has waited for it share it.
    #[inline]
    pub(super) fn work_for_host(&mut self) {
        if let Some(&Sender { peer, .. }) = self.host.sender.as_ref() {
            self.take_answers(peer);
            if !self.host.held.is_empty() {
                self.break_deadlocks(peer);
            }
            self.continue_purge();
        }
        if !self.host.delays.is_empty() {
            self.end_delays();
        }
    }

    #[inline]
    pub(super) fn settle_receipts(&mut self) {
        if let Some(broker) = self.core.broker.as_ref().filter(|_| self.host.sender.is_some()) {
            self.host.receipts.confirm(broker);
            self.host.uncommitted_len = 0;
        }
    }

    /// Returns the broker for a call of the host, which the next turn must follow up.
    fn serving(&mut self) -> Result<&mut Broker, ServerError> {
        #[cfg(feature = "postgres")]
        self.check_lease();
        match (&self.stage, &mut self.core.broker) {
            (Stage::Serving, Some(broker)) => {
                self.has_host_changes = true;
                Ok(broker)
            }
            (stage, _) => Err(not_serving(stage)),
        }
    }

    fn handle(&mut self, peer: PeerId, command: impl Into<Command>) -> Result<Handled, ServerError> {
        self.serving()?.handle_for_host(peer, command.into()).map_err(ServerError::of_failure)
    }

    /// Handles a command whose change the next turn syncs, although nobody waits for that.
    fn handle_and_sync(&mut self, peer: PeerId, command: impl Into<Command>) -> Result<(), ServerError> {
        if self.handle(peer, command)? == Handled::Stored {
            self.serving()?.request_sync();
        }
        Ok(())
    }

    fn connect(&mut self, client_id: Option<Text>) -> Result<(PeerId, ConnectionId), ServerError> {
        self.serving()?.set_time(wall_time());
        let (peer, id) = (self.open_local_peer(), self.ids.connection());
        self.serving()?.adopt_for_host(peer);
        let client_id = client_id.or_else(|| Some(id.name().clone()));
        let info = ConnectionInfo { connection_id: Some(id.clone()), client_id, ..Default::default() };
        self.handle(peer, info).inspect_err(|_| self.close_local_peer(peer))?;
        Ok((peer, id))
    }
}

fn not_serving(stage: &Stage) -> ServerError {
    match stage {
        Stage::Stopped(error) => error.clone(),
        _ => ServerErrorKind::Closed.because(format_args!("the server is not ready ({stage})")),
    }
}

fn refused(cause: impl std::fmt::Display) -> ServerError {
    ServerErrorKind::Refused.because(cause)
}
