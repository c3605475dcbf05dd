//! The scheduler. A job is a message in the scheduler's log, and only its due time stays in memory.

mod blocked;
mod cron;
mod firing;
mod management;
mod state;
mod timing;

#[cfg(feature = "admin")]
pub use blocked::JobKey;
pub use management::is_management_topic;
pub use state::Scheduler;
#[cfg(feature = "cli")]
pub use timing::DELAY;
#[cfg(feature = "admin")]
pub use timing::{CRON, PERIOD, REPEAT, number};
pub use timing::{JOB_ID, REDELIVERY_DELAY, Timing, job_id};
