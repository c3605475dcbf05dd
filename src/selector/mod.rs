//! Message selectors.

use crate::command::Message;

#[derive(Clone, Debug)]
pub struct Selector;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SelectorError;

impl std::fmt::Display for SelectorError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("selectors are not available yet")
    }
}

impl std::error::Error for SelectorError {}

impl Selector {
    pub fn parse(_: &str) -> Result<Self, SelectorError> {
        Err(SelectorError)
    }

    pub fn matches(&self, _: &Message, _: i32) -> bool {
        false
    }

    pub fn required_correlation_id(&self) -> Option<&[u8]> {
        None
    }
}
