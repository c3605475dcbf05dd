pub mod acks;
pub mod browse;
pub mod dead_letter;
pub mod dispatch;
pub mod durable;
pub mod expiry;
pub mod subscribe;
