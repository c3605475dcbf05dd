//! The scheduler. A job is a message in the scheduler's log, and only its due time stays in memory.

mod cron;
mod firing;
mod management;
mod state;
mod timing;

pub use management::is_management_topic;
#[cfg(feature = "admin")]
pub use state::JobKey;
pub use state::Scheduler;
#[cfg(feature = "admin")]
pub use timing::{CRON, PERIOD, REPEAT, number};
pub use timing::{JOB_ID, REDELIVERY_DELAY, Timing, job_id};
