//! Delivers neighbouring messages as runs, where none of them needs a decision of its own.

use std::ops::Range;

use super::{Backlog, Dispatching, Releases, Slot};
use crate::broker::backlog::consumer::InFlight;
use crate::broker::table::BindingKey;
use crate::broker::{Flow, OutputSink};
use crate::command::{Delivery, Message};
use crate::store::Seq;

impl Backlog {
    /// The short way, while there is no selector to ask and the messages are at hand, alive, new and in no group.
    #[inline(always)]
    pub(super) fn stream(&mut self, lane: usize, context: &mut Dispatching<'_, impl OutputSink>) {
        let &mut [index] = &mut context.cursors[..] else { return };
        let cursor = &mut self.bindings.cursors[index];
        cursor.has_taker = false;
        if cursor.selector.is_some() || self.duplicates.is_some() || self.policy.advisory_for_consumed {
            return;
        }
        let (from, visible_end) = (cursor.positions[lane], self.visible_end());
        while let Some(run) = self.lanes[lane].waiting.run_from(from)
            && let Some(run) =
                Some(run.start.max(from)..run.end.min(visible_end)).filter(|run| !run.is_empty())
            && let Some(rank) = self.next_in_line(index, context)
            && self.deliver_run(lane, run, rank.binding, context)
        {}
    }

    /// Delivers from the start of `seqs` for as long as it is that seat's turn. Tells whether there was any.
    #[inline(always)]
    fn deliver_run(
        &mut self,
        lane: usize,
        mut seqs: Range<Seq>,
        binding: BindingKey,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) -> bool {
        let consumer = &mut context.consumers[self.bindings.table[binding].consumer];
        let turn = if self.bindings.takes_turns() { 1 } else { consumer.credit() };
        let returned = self.redeliveries.range(seqs.clone()).next().map_or(Seq::MAX, |(seq, _)| *seq);
        let end = seqs.end.min(seqs.start.saturating_add(turn)).min(returned);
        let Some(messages) = self.bodies.run_from(seqs.start) else { return false };
        let (is_durable, mut bytes) = (self.is_durable(), 0);
        seqs.end = seqs.start;
        for (seq, message) in messages {
            let message: &Message = message;
            if seq == end || message.group_id.is_some() || message.is_expired(context.now) {
                break;
            }
            let redeliveries = message.redelivery_counter;
            let delivery = Delivery { consumer: &consumer.id, message, redeliveries, departure: context.now };
            let flow = context.out.deliver(consumer.peer, delivery);
            consumer.count_delivery(context.now);
            let slot = Slot { seq, size: message.payload_len() as u32, lane: lane as u8 };
            if is_durable {
                consumer.dispatched.push_back(InFlight::new(
                    context.key,
                    slot,
                    message,
                    0,
                    consumer.deliveries,
                ));
            }
            (seqs.end, bytes) = (seq + 1, bytes + u64::from(slot.size));
            if flow == Flow::Congested {
                context.clients.congest(consumer.peer);
                break;
            }
        }
        if seqs.is_empty() {
            return false;
        }
        context.delivered += self.lanes[lane].waiting.remove_run(seqs.clone());
        self.bodies.unpage_run(seqs.clone());
        if !is_durable {
            self.settle_run(lane, seqs, bytes, &mut Releases::to(context.store));
        }
        if !self.policy.strict_order_dispatch {
            self.bindings.rotate(binding);
        }
        true
    }
}
