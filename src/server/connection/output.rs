//! From the broker to the socket. Output is queued at once, and written when the turn says so.

use std::io::ErrorKind;
use std::mem;

use super::{Connection, Pause, Phase};
use crate::broker::LARGE_DELIVERY_LEN;
use crate::command::{Command, Delivery};
use crate::server::Core;
use crate::server::budget::ALLOWANCE;
use crate::server::budget::WATERMARK;
use crate::server::context::Context;
use crate::server::protocol::SessionIo;

/// After this many bytes to one connection the others have their turn, however fast its peer reads.
const WRITE_BYTES_PER_TURN_MAX: usize = 4 << 20;
/// So much output, apart from large bodies, is worth a system call of its own.
const EARLY_WRITE_LEN: usize = 64 << 10;

impl Connection {
    #[inline]
    pub fn send(&mut self, command: Command, cx: &mut Context) {
        if self.phase > Phase::Ended || self.transport.socket.is_broken() {
            return;
        }
        self.borrow_buffer(cx);
        let listener = &mut cx.listeners[self.listener];
        let mut io = SessionIo {
            peer: self.id,
            peer_address: self.peer_address,
            listener,
            transport: &mut self.transport,
        };
        let outcome = self.protocol.send(command, &mut io);
        self.note_replies(cx);
        self.follow_up(cx);
        self.adopt_heartbeat(cx);
        if let Err(close_reason) = outcome {
            self.end(close_reason, cx);
        }
    }

    #[inline]
    pub fn takes_deliveries(&self) -> bool {
        self.phase <= Phase::Open && !self.transport.socket.is_broken()
    }

    /// Queues deliveries until the connection is congested, and returns whether it is. A message that is not written
    /// stays in flight, and returns to its queue when the connection closes.
    #[inline]
    pub fn deliver<'a>(&mut self, deliveries: impl Iterator<Item = Delivery<'a>>, cx: &mut Context) -> bool {
        self.borrow_buffer(cx);
        let mut watermark = cx.output.watermark();
        for delivery in deliveries {
            let (before, listener) = (self.transport.output.len(), &mut cx.listeners[self.listener]);
            let mut io = SessionIo {
                peer: self.id,
                peer_address: self.peer_address,
                listener,
                transport: &mut self.transport,
            };
            self.protocol.deliver(delivery, &mut cx.shared_frames, &mut io);
            self.deliveries = self.deliveries.saturating_add(1);
            let len = self.transport.output.len();
            // The budget is charged in steps, and may lower the watermark.
            if len >= self.charged_output + ALLOWANCE {
                self.charge_output(cx);
                watermark = cx.output.watermark();
                if len > before + LARGE_DELIVERY_LEN {
                    self.hold_large(delivery.message, len - before, cx);
                }
            }
            self.is_congested |= len >= watermark || self.protocol.is_backed_up();
            if self.is_congested {
                break;
            }
        }
        self.charge_output(cx);
        if self.transport.output.bytes.len() >= EARLY_WRITE_LEN && !self.is_congested && cx.writes_early {
            self.write_early(cx);
        }
        self.mark_dirty(cx);
        self.follow_up(cx);
        self.is_congested
    }

    /// Queues a bridge's send as [`Self::deliver`] queues a delivery.
    #[cfg(feature = "network")]
    pub fn forward(&mut self, message: &crate::command::Message, cx: &mut Context) -> Result<bool, usize> {
        self.borrow_buffer(cx);
        let before = self.transport.output.len();
        if let crate::server::protocol::Protocol::OpenWire(session) = &mut self.protocol {
            session.forward(message, &mut self.transport)?;
        }
        self.deliveries = self.deliveries.saturating_add(1);
        self.charge_output(cx);
        if self.charged_output > before + LARGE_DELIVERY_LEN {
            self.hold_large(message, self.charged_output - before, cx);
        }
        self.is_congested |= self.charged_output >= cx.output.watermark();
        self.mark_dirty(cx);
        Ok(self.is_congested)
    }

    /// Writes while the output is still in the processor's cache, and leaves the buffer to the next subscriber.
    #[inline(never)]
    fn write_early(&mut self, cx: &mut Context) {
        let count = self.write_some();
        if !self.transport.socket.is_broken() {
            self.note_written(count, cx);
            if self.transport.output.is_empty() {
                cx.output.take_back(mem::take(&mut self.transport.output));
            }
        }
    }

    fn note_written(&mut self, count: usize, cx: &mut Context) {
        self.charge_output(cx);
        self.replies_len = self.replies_len.min(self.charged_output);
        self.note_write(count, cx);
        cx.pacer.note_write(count);
        self.protocol.written(&self.transport);
    }

    #[cfg(feature = "admin")]
    pub fn send_bytes(&mut self, bytes: &bytes::Bytes, cx: &mut Context) {
        if self.phase <= Phase::Ended {
            self.borrow_buffer(cx);
            self.transport.output.put_body(bytes);
            self.note_replies(cx);
            self.mark_dirty(cx);
        }
    }

    pub(super) fn send_keep_alive(&mut self, cx: &mut Context) {
        self.borrow_buffer(cx);
        self.protocol.keep_alive(&mut self.transport);
        self.note_replies(cx);
    }

    #[inline]
    fn borrow_buffer(&mut self, cx: &mut Context) {
        if self.transport.output.bytes.capacity() == 0 && self.transport.output.is_empty() {
            self.transport.output = cx.output.lend();
            self.mark_dirty(cx);
        }
    }

    /// Counts everything that was queued since the last accounting as replies, not deliveries.
    #[inline]
    pub(super) fn note_replies(&mut self, cx: &mut Context) {
        self.replies_len += self.transport.output.len() - self.charged_output;
        self.charge_output(cx);
        self.mark_dirty_if_writable(cx);
        // An ack can end a congestion, and leave nothing to write.
        if self.is_congested && self.charged_output == 0 {
            self.mark_dirty(cx);
        }
    }

    #[inline]
    fn charge_output(&mut self, cx: &mut Context) {
        let len = self.transport.output.len();
        cx.output.charge(mem::replace(&mut self.charged_output, len), len);
    }

    #[inline]
    fn follow_up(&mut self, cx: &mut Context) {
        if self.protocol.has_commands() {
            self.schedule(cx);
        }
    }

    #[inline]
    pub(super) fn mark_dirty_if_writable(&mut self, cx: &mut Context) {
        if self.transport.wants_write() && !self.transport.socket.is_blocked() {
            self.mark_dirty(cx);
        }
    }

    #[inline]
    pub fn mark_dirty(&mut self, cx: &mut Context) {
        if !mem::replace(&mut self.is_dirty, true) {
            cx.dirty.push(self.id);
        }
    }

    pub fn write(&mut self, core: &mut Core, cx: &mut Context) {
        self.is_dirty = false;
        if self.phase > Phase::Closing || (cx.is_suspended && self.is_messaging()) {
            return;
        }
        let count = self.write_some();
        if self.transport.socket.is_broken() {
            self.drop_output(cx);
            return self.schedule(cx);
        }
        self.note_written(count, cx);
        self.follow_up(cx);
        self.mark_dirty_if_writable(cx);

        if self.charged_output < WATERMARK / 2 {
            self.release_large(cx);
        }
        if self.is_congested
            && self.charged_output < cx.output.watermark() / 2
            && !self.protocol.is_backed_up()
        {
            self.is_congested = false;
            core.decongest(self.id);
        }
        if self.pause == Some(Pause::Replies) && self.replies_len < cx.output.watermark() {
            self.schedule(cx);
        }
        self.settle_output(core, cx);
    }

    fn write_some(&mut self) -> usize {
        let mut count = 0;
        while self.transport.wants_write()
            && !self.transport.socket.is_blocked()
            && count < WRITE_BYTES_PER_TURN_MAX
        {
            match self.transport.write() {
                Ok(written @ 1..) => count += written,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Ok(0) | Err(_) => {
                    self.transport.socket.mark_broken();
                    break;
                }
            }
        }
        count
    }

    /// Releases or shrinks the output buffer, and resumes whatever waited for the output to be written.
    fn settle_output(&mut self, core: &mut Core, cx: &mut Context) {
        let output = &mut self.transport.output;
        if output.is_empty() {
            cx.output.take_back(mem::take(output));
        } else if output.bytes.capacity() > 8 * output.bytes.len() {
            // A peer that has stopped reading must not keep a large buffer with a few bytes in it.
            output.bytes.shrink_to(2 * output.bytes.len());
        }
        if self.transport.wants_write() {
            return;
        }
        if self.phase != Phase::Closing {
            core.drained(self.id, &self.protocol);
        } else if self.transport.socket.is_at_end() {
            self.mark_dead(cx);
        } else {
            self.transport.socket.shut_down();
            self.phase = Phase::Draining;
            self.schedule(cx);
        }
    }

    pub(super) fn drop_output(&mut self, cx: &mut Context) {
        (self.transport.output, self.replies_len) = Default::default();
        self.charge_output(cx);
        self.release_large(cx);
        self.claim.iter_mut().for_each(|claim| cx.large.stop_waiting(claim));
    }
}
