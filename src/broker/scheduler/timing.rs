//! The properties with which a message asks to be scheduled.

use super::cron;
use crate::command::primitive::Primitive;
use crate::command::{Failure, FailureKind, Message, Millis, Text};

pub const DELAY: &str = "AMQ_SCHEDULED_DELAY";
pub const PERIOD: &str = "AMQ_SCHEDULED_PERIOD";
pub const REPEAT: &str = "AMQ_SCHEDULED_REPEAT";
pub const CRON: &str = "AMQ_SCHEDULED_CRON";
pub const JOB_ID: &str = "scheduledJobId";
/// Marks a job as the broker's retry of a poison message, and holds the delay. The stock client also takes this
/// property as the sign that the broker counts redeliveries.
pub const REDELIVERY_DELAY: &str = "redeliveryDelay";
const REPEAT_MAX: i64 = 1000;

#[derive(Default)]
pub struct Timing {
    delay: Millis,
    pub(super) period: Millis,
    /// How many more times the job fires. A negative count means for ever.
    pub(super) repeat: i64,
    pub(super) cron: Option<String>,
}

impl Timing {
    /// Returns `None` for a message that is to be routed now.
    #[inline(always)]
    pub fn of(message: &Message) -> Result<Option<Self>, Failure> {
        match message.marshalled_properties.is_some() && Self::is_asked_for(message) {
            true => Self::read(message).map(Some),
            false => Ok(None),
        }
    }

    /// Whether a message asks to be scheduled. One that has a job's id has been scheduled already.
    pub fn is_asked_for(message: &Message) -> bool {
        let asks = |key: &[u8]| [DELAY, PERIOD, CRON].iter().any(|name| name.as_bytes() == key);
        message.properties().map_while(Result::ok).any(|(key, value)| asks(key) && value != Primitive::Null)
            && message.property(JOB_ID.as_bytes()).is_none()
    }

    pub(super) fn read(message: &Message) -> Result<Self, Failure> {
        let cron = match message.property(CRON.as_bytes()) {
            None | Some(Primitive::Null) => None,
            Some(Primitive::String(line)) => {
                Some(Text::decode(line).trim().to_owned()).filter(|line| !line.is_empty())
            }
            Some(_) => return Err(FailureKind::MessageFormat.because(format_args!("{CRON} is not a string"))),
        };
        let [delay, period, repeat] =
            [DELAY, PERIOD, REPEAT].map(|name| number(message, name).map(Option::unwrap_or_default));
        Ok(Self { delay: delay?.max(0), period: period?.max(0), repeat: repeat?, cron })
    }

    /// Whether the job stays after a firing.
    pub fn repeats(&self) -> bool {
        self.cron.is_some() || self.repeat != 0
    }

    pub fn check(&self, now: Millis) -> Result<(), Failure> {
        if self.repeat > REPEAT_MAX {
            let reason =
                format_args!("The scheduled repeat value is too large: {} is over {REPEAT_MAX}", self.repeat);
            return Err(FailureKind::MessageFormat.because(reason));
        }
        let refusal =
            |cause| FailureKind::MessageFormat.because(format_args!("{CRON} is not valid: {cause}"));
        self.first_due(now).map(drop).map_err(refusal)
    }

    pub(super) fn first_due(&self, now: Millis) -> Result<Millis, String> {
        Ok(match &self.cron {
            // With repeats, each cron time starts a series of firings, and that series applies the delay.
            Some(line) if self.repeat != 0 => cron::next_after(line, now)?,
            Some(line) => cron::next_after(line, now)?.saturating_add(self.delay),
            None => self.first_due_without_cron(now),
        })
    }

    pub(super) fn first_due_without_cron(&self, now: Millis) -> Millis {
        now.saturating_add(if self.delay > 0 { self.delay } else { self.period })
    }
}

/// Reads a property that is a whole number, or the text of one.
pub fn number(message: &Message, name: &str) -> Result<Option<i64>, Failure> {
    let value = match message.property(name.as_bytes()) {
        None | Some(Primitive::Null) => return Ok(None),
        Some(Primitive::String(text)) => Text::decode(text).trim().parse().ok(),
        Some(other) => other.as_integer(),
    };
    value
        .map(Some)
        .ok_or_else(|| FailureKind::MessageFormat.because(format_args!("{name} is not a whole number")))
}

/// A job's id is that of the message that created it.
pub fn job_id(message: &Message) -> Text {
    message.message_id.as_ref().map(ToString::to_string).unwrap_or_default().into()
}
