pub mod control;
pub mod counters;
pub mod last_value;
pub mod lifecycle;
pub mod retention;
pub mod state;
pub mod virtual_topic;
