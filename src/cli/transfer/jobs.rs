//! Moves scheduled jobs, through the scheduler's management topic.
//!
//! ActiveMQ does not tell when a job is due, but it browses by ranges of due times. So its jobs are found second by
//! second: first where their timestamps and delays point, and otherwise by bisection.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::ensure;

use super::job::{Job, restamp};
use super::session::{Answer, message_to};
use super::survey::plugin_address;
use super::{Mode, Transfer};
use crate::broker::scheduler::{DELAY, JOB_ID};
use crate::command::primitive::Primitive;
use crate::command::{Command, Destination, FailureKind, Message, Millis};

const MANAGEMENT: &str = "ActiveMQ.Scheduler.Management";
const ACTION: &str = "AMQ_SCHEDULER_ACTION";
const SECOND: Millis = 1000;
/// A job that is due this soon is left to fire at the source, because it could otherwise fire at both ends.
const IMMINENT: Millis = 2 * SECOND;
/// ActiveMQ rounds a job's start up by at most half a second, and its scheduler sleeps as long.
const ROUNDING: Millis = 600;

type Span = RangeInclusive<Millis>;

impl Transfer<'_> {
    pub fn has_jobs_for(&mut self, name: &Destination) -> anyhow::Result<bool> {
        let mut has_any = false;
        Search::new(self, std::slice::from_ref(name)).browse(None, |_, _| {
            has_any = true;
            Ok(())
        })?;
        Ok(has_any)
    }

    /// Takes the jobs for these destinations, or all jobs if there are none.
    pub fn take_jobs(&mut self, names: &[Destination]) -> anyhow::Result<()> {
        let mut search = Search::new(self, names);
        search.run()?;
        let takes_all = names.is_empty() || names.contains(&Destination::queue(">"));
        if takes_all && search.transfer.mode != Mode::Count && !search.transfer.survey.session.is_wireloop() {
            search.report_hidden()?;
        }
        if let Some(due) = search.last_imminent {
            std::thread::sleep(Duration::from_millis((due + 2 * ROUNDING - self.survey.now()).max(0) as u64));
        }
        Ok(())
    }
}

struct Search<'a, 'b> {
    transfer: &'a mut Transfer<'b>,
    names: &'a [Destination],
    found: u64,
    last_imminent: Option<Millis>,
}

impl<'a, 'b> Search<'a, 'b> {
    fn new(transfer: &'a mut Transfer<'b>, names: &'a [Destination]) -> Self {
        Self { transfer, names, found: 0, last_imminent: None }
    }

    fn run(&mut self) -> anyhow::Result<()> {
        let mut seconds = BTreeSet::new();
        self.browse(None, |search, job| {
            search.begin_row(&job)?;
            if job.due.is_some() || job.has_cron() || search.transfer.mode == Mode::Count {
                return search.take(job);
            }
            seconds.extend(
                [job.first_due(), job.first_due().saturating_add(ROUNDING)].map(|due| due.max(0) / SECOND),
            );
            Ok(())
        })?;
        let mut next = 0;
        for start in seconds.iter().map(|second| second * SECOND) {
            self.bisect(next..=start - 1)?;
            next = start.saturating_add(SECOND);
            self.take_within(start..=next - 1)?;
        }
        if seconds.is_empty() { Ok(()) } else { self.bisect(next..=Millis::MAX) }
    }

    /// ActiveMQ lets its reply expire if a job is older than its message's time to live. But it numbers the replies, so
    /// the step from one browse to the next shows how many it has made. A job of our own ensures that there is one.
    fn report_hidden(&mut self) -> anyhow::Result<()> {
        /// The firings of repeating jobs draw numbers too, so the smallest of a few steps counts.
        const BROWSES: usize = 4;
        let survey = &mut self.transfer.survey;
        if let Answer::Refused(_) = survey.session.try_request(message_to(plugin_address(MANAGEMENT)))? {
            return Ok(());
        }
        let own_queue = survey.reply_queue().clone();
        let mut probe = message_to(own_queue.clone());
        probe.edit_properties(&[], &[(DELAY, Primitive::Long(3600 * SECOND))]);
        survey.session.request(probe)?;
        let (mut hidden, mut expected, mut own) = (i64::MAX, None, None);
        for _ in 0..BROWSES {
            let request = self.request(None, &[(ACTION, Primitive::String(b"BROWSE"))]);
            let (survey, mut first, mut count) = (&mut self.transfer.survey, None, 0);
            survey.send_request(request)?;
            while let Some(reply) = survey.next_reply()? {
                (first, count) =
                    (first.or(reply.message_id.as_ref().map(|id| id.producer_sequence_id)), count + 1);
                own = Some(Job::of(reply))
                    .filter(|job| job.message.destination.as_ref() == Some(&own_queue))
                    .or(own);
            }
            hidden = hidden.min(first.zip(expected).map_or(i64::MAX, |(first, expected)| first - expected));
            expected = first.map(|first| first + count);
            if hidden <= 0 {
                break;
            }
        }
        own.iter().try_for_each(|job| self.remove(job, None))?;
        if hidden > 0 {
            self.transfer.report.turn_to("other jobs".into());
            self.transfer.report.complain(format!(
                "ActiveMQ hides {hidden} that are older than their time to live; move again when they have fired"
            ));
        }
        Ok(())
    }

    /// Counts a job. The first one makes sure that the target would not deliver it at once.
    fn begin_row(&mut self, job: &Job) -> anyhow::Result<()> {
        let Transfer { target, report, .. } = self.transfer;
        *report.turn_to(row_of(job)).depth.get_or_insert(0) += 1;
        self.found += 1;
        if self.found == 1 && !target.is_wireloop() {
            let answer = target.try_request(message_to(plugin_address(MANAGEMENT)))?;
            ensure!(
                matches!(answer, Answer::Done),
                "the source has scheduled jobs, and the target needs schedulerSupport for them"
            );
        }
        Ok(())
    }

    fn bisect(&mut self, span: Span) -> anyhow::Result<()> {
        let (start, end, mut has_any) = (*span.start(), *span.end(), false);
        if end - start < SECOND {
            return if span.is_empty() { Ok(()) } else { self.take_within(span) };
        }
        self.browse(Some(&span), |_, job| {
            has_any |= !job.has_cron();
            Ok(())
        })?;
        let middle = start.midpoint(end);
        if has_any {
            self.bisect(start..=middle).and_then(|()| self.bisect(middle + 1..=end))
        } else {
            Ok(())
        }
    }

    /// Takes the jobs that are due within a span of at most a second.
    fn take_within(&mut self, span: Span) -> anyhow::Result<()> {
        self.browse(Some(&span), |search, mut job| {
            if job.has_cron() {
                return Ok(());
            }
            let is_as_asked = (span.start() - SECOND..=*span.end()).contains(&job.first_due());
            job.set_due(if is_as_asked { job.first_due() } else { *span.end() });
            search.take(job)
        })
    }

    /// Shows the wanted jobs to `visit`, the soonest first.
    fn browse(
        &mut self,
        span: Option<&Span>,
        mut visit: impl FnMut(&mut Self, Job) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let request = self.request(span, &[(ACTION, Primitive::String(b"BROWSE"))]);
        let survey = &mut self.transfer.survey;
        match survey.send_request(request)? {
            // An ActiveMQ without a scheduler says that the temporary topic does not exist.
            Answer::Refused(failure)
                if survey.session.is_wireloop() || failure.kind == FailureKind::Security =>
            {
                return Err(survey.session.refusal(&failure));
            }
            _ => {}
        }
        while let Some(job) = self.transfer.survey.next_reply()?.map(Job::of) {
            let mut members = job.message.destination.iter().flat_map(Destination::members);
            if members.all(|member| {
                !member.is_temporary()
                    && (self.names.is_empty() || self.names.iter().any(|name| name.matches(&member)))
            }) {
                visit(self, job)?;
            }
        }
        Ok(())
    }

    fn take(&mut self, job: Job) -> anyhow::Result<()> {
        let Transfer { survey, target, report, mode, .. } = self.transfer;
        let once_at = job.due.filter(|_| !job.repeats());
        if *mode == Mode::Count {
            return Ok(());
        }
        // A job that is long overdue waits for room, and will not fire by itself.
        if *mode == Mode::Move && once_at.is_some_and(|due| due.abs_diff(survey.now()) < IMMINENT as u64) {
            self.last_imminent = self.last_imminent.max(once_at);
            return Ok(());
        }
        let mut message = job.to_send(survey.now());
        message.leave(&survey.session.broker);
        target.distinguish(&mut message);
        if !target.is_wireloop() {
            restamp(&mut message, survey.now());
        }
        let answer = target.try_request(Command::Message(message))?;
        report.turn_to(row_of(&job));
        report.count(&answer);
        report.show_progress();
        match answer {
            Answer::Refused(failure) => report.complain(target.refusal(&failure).to_string()),
            _ if *mode == Mode::Move => {
                let span = once_at.filter(|_| survey.session.is_wireloop()).map(|due| due..=due);
                self.remove(&job, span.as_ref())?;
            }
            _ => {}
        }
        Ok(())
    }

    /// A wireloop searches only `span` for the job.
    fn remove(&mut self, job: &Job, span: Option<&Span>) -> anyhow::Result<()> {
        let action = [(ACTION, Primitive::String(b"REMOVE")), (JOB_ID, Primitive::String(job.id.as_bytes()))];
        let correlation_id = job.message.message_id.as_ref().map(|id| id.to_string().into());
        let request = Message { correlation_id, ..self.request(span, &action) };
        self.transfer.survey.session.request(request).map(drop)
    }

    fn request(&self, span: Option<&Span>, properties: &[(&str, Primitive<'_>)]) -> Message {
        let is_wireloop = self.transfer.survey.session.is_wireloop();
        let mut request =
            message_to(if is_wireloop { Destination::topic(MANAGEMENT) } else { plugin_address(MANAGEMENT) });
        let times = span.map(|span| {
            [
                ("ACTION_START_TIME", Primitive::Long(*span.start())),
                ("ACTION_END_TIME", Primitive::Long(*span.end())),
            ]
        });
        request.edit_properties(&[], &[properties, times.as_slice().as_flattened()].concat());
        Message { jms_type: Some(Message::EXACT_JOB_REQUEST.into()), ..request }
    }
}

fn row_of(job: &Job) -> String {
    format!(
        "jobs for {}",
        job.message.destination.as_ref().map(Destination::qualified_name).unwrap_or_default()
    )
}
