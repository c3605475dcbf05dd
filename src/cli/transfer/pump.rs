//! Passes one consumer's messages on to the target, and acknowledges each at the source once the target has confirmed it.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use super::report::Report;
use super::session::{Answer, Session};
use super::sighting::Sighting;
use crate::client::net::await_readiness;
use crate::command::{
    Command, ConsumerControl, ConsumerId, ConsumerInfo, Destination, MessageAck, MessageDispatch, MessageId,
    MessagePull, Millis,
};

/// The messages that may be unconfirmed. A wireloop's audit remembers at least twice as many, however their ids are
/// scattered, so it knows each of them when a move that was killed runs again.
pub const PREFETCH: i32 = 2000;
/// The source is not read while this many bytes are unconfirmed.
const WINDOW_LEN: usize = 8 << 20;
/// The longest sleep, which keeps the progress line going.
const NAP: Duration = Duration::from_millis(200);

/// The target has been silent for this long. Neither session is of any further use.
#[derive(Debug)]
pub struct Stall(Duration);

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the target has confirmed nothing for {}, and may be full",
            humantime::format_duration(self.0)
        )
    }
}

impl std::error::Error for Stall {}

struct Sent {
    command: i32,
    id: Option<MessageId>,
    destination: Option<Destination>,
    len: usize,
    /// Whether the target has the message, once it has answered.
    has_arrived: Option<bool>,
}

pub struct Pump<'a> {
    source: &'a mut Session,
    target: &'a mut Session,
    report: &'a mut Report,
    consumer: ConsumerId,
    /// The address of the one durable subscription that is to get the messages.
    pub subscription: Option<ConsumerId>,
    /// What the consumer has seen, if it is a browser.
    pub sighting: Option<Sighting>,
    /// When the move began. A message that came to the source before then is *old*.
    started_at: Millis,
    pub old_messages: u64,
    pub has_seen_new: bool,
    sent: VecDeque<Sent>,
    sent_len: usize,
    has_ended: bool,
    /// The first refusal. It ends the sends, so that no more messages overtake the one that was refused.
    refusal: Option<anyhow::Error>,
}

impl<'a> Pump<'a> {
    pub fn open(
        source: &'a mut Session,
        target: &'a mut Session,
        report: &'a mut Report,
        info: ConsumerInfo,
        started_at: Millis,
    ) -> anyhow::Result<Self> {
        // With the target in its path, the consumer is no demand for a bridge that would bring the messages back.
        let broker_path = Some([Some(target.broker.clone())].into());
        let sighting = info.browser.then(Sighting::default);
        let consumer = source.subscribe(ConsumerInfo { broker_path, prefetch_size: PREFETCH, ..info })?;
        Ok(Self {
            source,
            target,
            report,
            consumer,
            subscription: None,
            sighting,
            started_at,
            old_messages: 0,
            has_seen_new: false,
            sent: VecDeque::new(),
            sent_len: 0,
            has_ended: false,
            refusal: None,
        })
    }

    /// Whether the browser has come to its end, or the target has refused a message.
    pub fn has_ended(&self) -> bool {
        self.has_ended || self.refusal.is_some()
    }

    /// Runs until all is confirmed, and the source has been silent for `silence` or `is_enough` has said so.
    pub fn run(&mut self, silence: Duration, is_enough: impl Fn(&Self) -> bool) -> anyhow::Result<()> {
        let mut last_transfer = Instant::now();
        loop {
            let takes_more = !self.has_ended() && !is_enough(self);
            let has_room = takes_more && self.sent_len < WINDOW_LEN;
            let has_read = has_room && self.source.exchange(Duration::ZERO)?;
            while has_room
                && !self.has_ended()
                && let Some(dispatch) = self.source.dispatches.pop_front()
            {
                self.forward(dispatch);
            }
            let has_exchanged = self.target.exchange(Duration::ZERO)?;
            self.settle()?;
            self.source.wire.write();
            self.report.show_progress();

            let limit = if self.sent.is_empty() { silence } else { self.target.timeout };
            if has_read || has_exchanged {
                last_transfer = Instant::now();
            } else if self.sent.is_empty()
                && (!takes_more || self.has_ended() || last_transfer.elapsed() >= limit)
            {
                return Ok(());
            } else if last_transfer.elapsed() >= limit {
                return Err(Stall(limit).into());
            } else {
                self.sleep(has_room, NAP.min(limit.saturating_sub(last_transfer.elapsed())))?;
            }
        }
    }

    fn forward(&mut self, dispatch: MessageDispatch) {
        let Some(mut message) = dispatch.message else { return self.has_ended = true };
        self.sighting.iter_mut().for_each(|sighting| sighting.add(&message));
        match message.broker_in_time <= self.started_at {
            true => self.old_messages += 1,
            false => self.has_seen_new = true,
        }
        let (id, len) = (message.message_id.clone(), message.payload_len());
        message.leave(&self.source.broker);
        self.target.distinguish(&mut message);
        message.target_consumer_id.clone_from(&self.subscription);
        (message.redelivery_counter, message.group_first_for_consumer) = (dispatch.redelivery_counter, false);
        match self.target.ask(Command::Message(message)) {
            Ok(command) => {
                self.sent.push_back(Sent {
                    command,
                    id,
                    destination: dispatch.destination,
                    len,
                    has_arrived: None,
                });
                self.sent_len += len;
            }
            Err(error) => self.refusal = Some(error),
        }
    }

    /// Takes the target's answers, and acknowledges the messages before the first that is unanswered.
    fn settle(&mut self) -> anyhow::Result<()> {
        while let Some((command, answer)) = self.target.answers.pop_front() {
            let first = self.sent.front().map_or(0, |sent| sent.command);
            let Some(sent) = self.sent.get_mut(command.wrapping_sub(first) as usize) else { continue };
            sent.has_arrived = Some(self.report.count(&answer));
            if let Answer::Refused(failure) = answer {
                self.refusal.get_or_insert_with(|| self.target.refusal(&failure));
            }
        }
        while let Some(first @ Sent { has_arrived: Some(has_arrived), .. }) = self.sent.front() {
            let is_alike =
                |sent: &&Sent| sent.has_arrived == Some(true) && sent.destination == first.destination;
            // After a refusal, a range would include the refused message.
            let count =
                if self.refusal.is_some() { 1 } else { self.sent.iter().take_while(is_alike).count() };
            if self.refusal.is_none() {
                self.source.acknowledge(
                    &self.consumer,
                    &first.destination,
                    [&first.id, &self.sent[count - 1].id],
                    count,
                )?;
            } else if *has_arrived {
                self.source.tell(MessageAck {
                    consumer_id: Some(self.consumer.clone()),
                    destination: first.destination.clone(),
                    ack_type: MessageAck::INDIVIDUAL,
                    last_message_id: first.id.clone(),
                    message_count: 1,
                    ..Default::default()
                })?;
            }
            self.sent_len -= self.sent.drain(..count).map(|sent| sent.len).sum::<usize>();
        }
        Ok(())
    }

    fn sleep(&self, reads_source: bool, timeout: Duration) -> anyhow::Result<()> {
        let sockets =
            [(&self.source.wire, reads_source), (&self.target.wire, true)].map(|(wire, is_read)| {
                let mut flags = PollFlags::empty();
                flags.set(PollFlags::IN, is_read);
                flags.set(PollFlags::OUT, wire.backlog() > 0);
                wire.socket().filter(|_| !flags.is_empty()).map(|socket| (socket, flags))
            });
        let mut watched: Vec<_> =
            sockets.iter().flatten().map(|(socket, flags)| PollFd::new(socket, *flags)).collect();
        Ok(await_readiness(&mut watched, timeout)?)
    }

    /// Takes what a durable subscription holds, and returns when the source has said that there is no more. Only a
    /// consumer without a prefetch can ask that.
    pub fn run_to_end(&mut self, destination: &Option<Destination>) -> anyhow::Result<()> {
        const SILENCE: Duration = Duration::from_millis(50);
        let (consumer_id, destination) = (Some(self.consumer.clone()), destination.clone());
        let prefetch = |prefetch| ConsumerControl {
            consumer_id: consumer_id.clone(),
            destination: destination.clone(),
            prefetch,
            ..Default::default()
        };
        loop {
            self.run(SILENCE, |pump| pump.has_seen_new)?;
            if self.has_ended() || self.has_seen_new {
                return Ok(());
            }
            self.source.request(prefetch(0))?;
            self.source.tell(MessagePull {
                consumer_id: consumer_id.clone(),
                destination: destination.clone(),
                timeout: -1,
                ..Default::default()
            })?;
            self.source.wait_for("an answer", |source| source.dispatches.front().map(drop))?;
            self.source.tell(prefetch(PREFETCH))?;
        }
    }

    /// Returns when the source has taken all acks. A refusal goes into the report.
    pub fn close(self) -> anyhow::Result<Option<Sighting>> {
        self.refusal.iter().for_each(|error| self.report.complain(format!("{error:#}")));
        self.source.close(&self.consumer).map(|()| self.sighting)
    }
}
