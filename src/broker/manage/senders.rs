//! Who has sent to each destination lately. A send costs one addition, or one look-up if it differs from the last.

use crate::broker::client::Client;
use crate::broker::peer::PeerId;
use crate::broker::table::DestinationKey;
use crate::command::{IdMap, Millis, Text};

const SENDERS_MAX: usize = 16_384;
/// A sender is shown for this long after its last message.
pub const RECENT: Millis = 300_000;
/// A rate is taken over the current period and the one before it.
const PERIOD: Millis = 5000;
/// A full table gives up the oldest of this many rows.
const CANDIDATES: usize = 8;
const NAME_LEN_MAX: usize = 256;

/// One connection's sends to one destination.
pub struct Sender {
    key: (PeerId, DestinationKey),
    pub client_id: Text,
    pub address: Text,
    pub user: Option<Text>,
    pub count: u64,
    pub last_sent: Millis,
    /// The start of the previous period and of the current one, each with the count at that time.
    periods: [(Millis, u64); 2],
}

#[derive(Default)]
pub struct Senders {
    rows: Vec<Sender>,
    index: IdMap<(PeerId, DestinationKey), usize>,
    latest: usize,
    /// Where the next search for a row to give up begins.
    hand: usize,
}

impl Sender {
    pub fn peer(&self) -> PeerId {
        self.key.0
    }

    pub fn destination(&self) -> DestinationKey {
        self.key.1
    }

    pub fn per_minute(&self, now: Millis) -> u64 {
        let (since, before) = self.periods[0];
        let recent = if now - self.last_sent < 2 * PERIOD { self.count - before } else { 0 };
        recent * 60_000 / (now - since).max(1000) as u64
    }
}

impl Senders {
    pub fn get(&self, row: usize) -> Option<&Sender> {
        self.rows.get(row)
    }

    /// Counts a send, if the last one was the same client's to the same destination in the same period.
    #[inline(always)]
    pub fn count_again(&mut self, peer: PeerId, to: DestinationKey, now: Millis) -> bool {
        let row = self
            .rows
            .get_mut(self.latest)
            .filter(|it| it.key == (peer, to) && now - it.periods[1].0 < PERIOD);
        row.map(|row| (row.count, row.last_sent) = (row.count + 1, now)).is_some()
    }

    #[inline(never)]
    pub fn count(&mut self, client: &Client, to: DestinationKey, now: Millis) {
        self.latest =
            self.index.get(&(client.peer(), to)).copied().unwrap_or_else(|| self.add(client, to, now));
        let row = &mut self.rows[self.latest];
        if now - row.periods[1].0 >= PERIOD {
            row.periods = [row.periods[1], (now, row.count)];
        }
        (row.count, row.last_sent) = (row.count + 1, now);
    }

    #[cold]
    fn add(&mut self, client: &Client, to: DestinationKey, now: Millis) -> usize {
        let cut = |name: &Text| name.as_bytes().get(..NAME_LEN_MAX).map_or(name.clone(), Text::from_wire);
        let sender = Sender {
            key: (client.peer(), to),
            client_id: client.client_id().map(cut).unwrap_or_default(),
            address: client.peer_info().address.clone(),
            user: client.info().and_then(|info| info.user_name.as_ref()).map(cut),
            count: 0,
            last_sent: now,
            periods: [(now, 0); 2],
        };
        let candidates =
            (self.hand..self.hand + CANDIDATES).filter_map(|row| row.checked_rem(self.rows.len()));
        let oldest = candidates.min_by_key(|row| self.rows[*row].last_sent);
        let free =
            oldest.filter(|row| self.rows.len() == SENDERS_MAX || now - self.rows[*row].last_sent > RECENT);
        self.hand = (self.hand + CANDIDATES) % self.rows.len().max(1);
        let (row, key) = (free.unwrap_or(self.rows.len()), sender.key);
        match self.rows.get_mut(row) {
            Some(old) => _ = self.index.remove(&std::mem::replace(old, sender).key),
            None => self.rows.push(sender),
        }
        self.index.insert(key, row);
        row
    }
}
