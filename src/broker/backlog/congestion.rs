//! The peers whose output is past its watermark, and the consumers that wait for them.

use std::hint::cold_path;

use super::consumer::Consumer;
use crate::broker::peer::{LARGE_DELIVERY_LEN, OutputSink, PeerId};
use crate::broker::table::{ConsumerKey, OfConsumer, Table};
use crate::command::Message;

/// A congested peer still gets this much of the advisories about temporary destinations.
const OVERTAKING_BYTES_MAX: usize = 1 << 20;

/// The index is [`PeerId::index`].
#[derive(Default)]
pub struct Congestion(Vec<Option<Congested>>);

struct Congested {
    peer: PeerId,
    stalled: Vec<ConsumerKey>,
    /// How many of the stalled consumers have been removed since.
    removed: usize,
    /// The bytes that the peer has been sent in spite of its congestion.
    overtaken: usize,
}

impl Congestion {
    /// Notes that a peer has reported congestion when it took `message`.
    #[cold]
    pub fn congest(&mut self, peer: PeerId, message: &Message) {
        let index = peer.index as usize;
        self.0.resize_with(self.0.len().max(index + 1), || None);
        match &mut self.0[index] {
            Some(congested) => congested.overtaken += message.footprint(),
            slot => *slot = Some(Congested { peer, stalled: Vec::new(), removed: 0, overtaken: 0 }),
        }
    }

    /// Whether a consumer has credit, and its peer takes deliveries. A consumer that has to wait for its peer is
    /// remembered.
    #[inline]
    pub fn has_room(&mut self, key: ConsumerKey, consumer: &mut Consumer) -> bool {
        if !consumer.has_credit() {
            return false;
        }
        let Some(Some(congested)) = self.0.get_mut(consumer.peer.index as usize) else { return true };
        cold_path();
        let overtakes = consumer.overtakes() && congested.overtaken < OVERTAKING_BYTES_MAX;
        if !overtakes && !std::mem::replace(&mut consumer.is_stalled, true) {
            congested.stalled.push(key);
        }
        overtakes
    }

    /// Whether a consumer that has room may be sent this message. If not, its peer is congested from now on.
    #[inline(always)]
    pub fn admits(&mut self, consumer: &Consumer, message: &Message, out: &mut impl OutputSink) -> bool {
        if message.payload_len() <= LARGE_DELIVERY_LEN {
            return true;
        }
        cold_path();
        let admits =
            consumer.overtakes() || out.admits_large(consumer.peer, message, consumer.outstanding() > 0);
        if !admits {
            self.congest(consumer.peer, message);
        }
        admits
    }

    /// Returns the consumers that wait for a peer. Some may have been removed.
    pub fn stalled(&self, peer: PeerId) -> &[ConsumerKey] {
        self.0.get(peer.index as usize).and_then(Option::as_ref).map_or(&[], |it| &it.stalled)
    }

    /// Notes that a stalled consumer has been removed. The list is pruned when half of it is stale.
    pub fn note_removed(&mut self, peer: PeerId, consumers: &Table<OfConsumer, Consumer>) {
        let Some(Some(congested)) = self.0.get_mut(peer.index as usize) else { return };
        congested.removed += 1;
        if 2 * congested.removed >= congested.stalled.len() {
            congested.stalled.retain(|key| consumers.get(*key).is_some());
            congested.removed = 0;
        }
    }

    /// Ends a peer's congestion, and returns the consumers to wake.
    pub fn end(&mut self, peer: PeerId, consumers: &mut Table<OfConsumer, Consumer>) -> Vec<ConsumerKey> {
        let slot = self.0.get_mut(peer.index as usize);
        let Some(Congested { mut stalled, .. }) = slot.and_then(|slot| slot.take_if(|it| it.peer == peer))
        else {
            return Vec::new();
        };
        stalled.retain(|key| consumers.get_mut(*key).map(|consumer| consumer.is_stalled = false).is_some());
        // The first consumer is the one that filled the peer's output, so it goes last this time.
        let first = stalled.len().min(1);
        stalled.rotate_left(first);
        stalled.sort_by_key(|key| !consumers[*key].overtakes());
        stalled
    }
}
