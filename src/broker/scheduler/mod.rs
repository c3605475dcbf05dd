pub mod cron;
pub mod firing;
pub mod management;
