pub mod events;
pub mod replay;
