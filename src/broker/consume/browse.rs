//! Browsers: every unacknowledged message that matches, in order, and then a null dispatch.

use crate::broker::backlog::consumer::Reading;
use crate::broker::table::{BacklogKey, ConsumerKey};
use crate::broker::tasks::Task;
use crate::broker::{Broker, Flow, OutputSink};
use crate::command::Delivery;
use crate::store::Seq;

const SLICE_BYTES: usize = 512 << 10;

pub struct Browse {
    /// Each with its end when the browse began, so that a busy queue has one.
    queues: Vec<(BacklogKey, Seq)>,
    queue: usize,
    lane: usize,
    position: Seq,
    is_finished: bool,
}

impl Browse {
    pub fn of(queues: Vec<(BacklogKey, Seq)>) -> Self {
        Self { queues, queue: 0, lane: 0, position: 0, is_finished: false }
    }

    pub fn backlogs(&self) -> impl Iterator<Item = BacklogKey> {
        self.queues.iter().map(|(backlog, _)| *backlog)
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn next_lane(&mut self, lanes: usize) {
        (self.lane, self.position) = (self.lane + 1, 0);
        if self.lane >= lanes {
            (self.queue, self.lane) = (self.queue + 1, 0);
        }
    }
}

impl Broker {
    /// Shows a browser one slice, and plans the next if it has room for more.
    pub(in crate::broker) fn browse(&mut self, key: ConsumerKey, out: &mut impl OutputSink) {
        let Some(consumer) = self.consumers.get_mut(key) else { return };
        let mut reading = std::mem::replace(&mut consumer.reading, Reading::Live);
        if let Reading::Browse(browse) = &mut reading
            && !browse.is_finished
        {
            self.browse_slice(key, browse, out);
        }
        self.consumers[key].reading = reading;
    }

    fn browse_slice(&mut self, key: ConsumerKey, browse: &mut Browse, out: &mut impl OutputSink) {
        let (backlog, seqs) = loop {
            let Some(&(backlog, end)) = browse.queues.get(browse.queue) else {
                browse.is_finished = true;
                return self.send_null_dispatch(key);
            };
            let Some(backlog) = self.backlogs.get(backlog) else {
                browse.next_lane(0);
                continue;
            };
            let mut rest = backlog.lanes[browse.lane]
                .live
                .iter_from(browse.position)
                .take_while(|seq| *seq < end)
                .peekable();
            if rest.peek().is_none() {
                browse.next_lane(backlog.lanes.len());
                continue;
            }
            let shown =
                rest.take_while(|seq| *seq < backlog.visible_end()).take(backlog.policy.max_page_size);
            break (backlog, shown.collect::<Vec<_>>());
        };
        let consumer = &mut self.consumers[key];
        if !consumer.has_credit() || !self.clients.is_open_to(key, consumer) {
            return;
        }
        let wanted =
            if consumer.interest.selector.is_some() { seqs.len() } else { consumer.credit() as usize };
        let seqs = &seqs[..wanted.min(seqs.len())];
        let messages = backlog.read(seqs, SLICE_BYTES, &mut *self.store).unwrap_or_else(|error| {
            log::error!("a browser passes over a message: {error}");
            browse.position = seqs[0] + 1;
            Vec::new()
        });
        for (&seq, message) in seqs.iter().zip(&messages) {
            if !consumer.has_credit() || !self.clients.is_open_to(key, consumer) {
                break;
            }
            browse.position = seq + 1;
            let redeliveries = message.redelivery_counter.saturating_add_unsigned(backlog.redeliveries(seq));
            let selector = consumer.interest.selector.as_ref();
            if message.is_expired(self.now)
                || selector.is_some_and(|(_, it)| !it.matches(message, redeliveries))
            {
                continue;
            }
            let delivery = Delivery { consumer: &consumer.id, message, redeliveries, departure: self.now };
            if out.deliver(consumer.peer, delivery) == Flow::Congested {
                self.clients.congest(consumer.peer);
            }
            consumer.count_delivery(self.now);
        }
        self.tasks.plan(self.now, Task::Browse(key));
    }
}
