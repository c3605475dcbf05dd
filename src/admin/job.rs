//! Work that answers a request, a slice at a time.

use std::io::Write;

use serde::Serialize;

use super::response::{Head, Problem};
use crate::broker::Broker;
use crate::broker::manage::{BrokerView, Survey};
use crate::command::Millis;

/// A job appends to the response's body at each call. An error replaces the response, unless part of it has
/// been sent.
pub type Job = Box<dyn FnMut(&mut Broker, &mut Vec<u8>) -> Result<Step, Problem> + Send>;

#[derive(Debug, PartialEq)]
pub enum Step {
    More,
    /// The job has nothing to do for this long. What it has written is sent, and it ends if its peer hangs up.
    Wait(Millis),
    Done,
    /// The job is done, and its response has a head of its own.
    DoneWith(Head),
}

/// A job that has its answer already.
pub fn answer(value: serde_json::Value) -> Job {
    Box::new(move |_, out| {
        put_json(out, &value);
        Ok(Step::Done)
    })
}

/// A job that needs the broker's totals before it can begin.
pub fn after_survey(start: impl FnOnce(BrokerView) -> Job + Send + 'static) -> Job {
    let (mut survey, mut start, mut job) = (Survey::default(), Some(start), None::<Job>);
    Box::new(move |broker, out| {
        if job.is_none() {
            job = survey.step(broker).and_then(|view| Some(start.take()?(view)));
        }
        job.as_mut().map_or(Ok(Step::More), |job| job(broker, out))
    })
}

pub fn put_json(out: &mut impl Write, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("plain values can be written to memory");
}

/// The work that one slice may do: a few hundred rows, or fewer with long texts.
pub struct Budget(usize);

impl Budget {
    const ROW_COST: usize = 256;

    pub fn new() -> Self {
        Self(128 * 1024)
    }

    pub fn is_left(&self) -> bool {
        self.0 > 0
    }

    /// Accounts for a row, and for the `bytes` that were read or written for it.
    pub fn spend(&mut self, bytes: usize) {
        self.0 = self.0.saturating_sub(Self::ROW_COST + bytes);
    }
}

/// A job leaves the device some time to fetch what it wants to read, before it holds up the loop for it.
#[derive(Default)]
pub struct Fetch {
    since: Option<Millis>,
}

impl Fetch {
    /// A file system that ignores read-ahead never has the data ready.
    const MILLIS_MAX: Millis = 50;

    pub fn may_block(&mut self, now: Millis) -> bool {
        now - *self.since.get_or_insert(now) >= Self::MILLIS_MAX
    }
}
