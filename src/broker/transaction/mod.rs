pub mod control;
pub mod staging;
