//! Follows messages for operators, and counts those that are dropped. Without the admin port, nobody could look.

mod event;
#[cfg(feature = "admin")]
mod hooks;
#[cfg(feature = "admin")]
mod record;
#[cfg(feature = "admin")]
mod tracer;

pub use event::{Event, Loss};
#[cfg(feature = "admin")]
pub use {
    record::Record,
    tracer::{Interest, Tracer},
};

#[cfg(not(feature = "admin"))]
impl super::Broker {
    pub(super) fn is_tracing(&self) -> bool {
        false
    }

    pub(super) fn trace(&mut self, _: &crate::command::Message, _: Event<'_>) {}

    pub(super) fn note_loss(
        &mut self,
        _: Option<&crate::command::Message>,
        _: Loss,
        _: Option<super::PeerId>,
    ) {
    }
}
