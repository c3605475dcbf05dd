//! What a listener tells its failover clients about the other brokers of a network.

use regex_lite::Regex;

use super::value;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterUpdates {
    pub is_on: bool,
    pub on_remove: bool,
    pub rebalances: bool,
    /// The URL by which clients and other brokers reach this listener, if its address does not say so.
    pub published_address: Option<String>,
    filter: Option<Filter>,
}

/// Picks brokers by their names.
#[derive(Clone, Debug)]
struct Filter(Regex);

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl ClusterUpdates {
    /// Takes regular expressions with commas between them, of which one must match a whole name.
    pub(super) fn set_filter(&mut self, text: &str) -> Result<(), String> {
        let pattern = format!("^(?:{})$", value::list(text).collect::<Vec<_>>().join("|"));
        let regex = Regex::new(&pattern).map_err(|error| format!("expected regular expressions: {error}"))?;
        self.filter = (!text.trim().is_empty()).then_some(Filter(regex));
        Ok(())
    }

    pub(super) fn publish_as(&mut self, text: &str) -> Result<(), String> {
        let url: super::ClientUrl =
            text.parse().map_err(|_| "expected tcp://HOST:PORT or ssl://HOST:PORT")?;
        self.published_address = url.endpoints.first().map(ToString::to_string);
        Ok(())
    }

    pub fn admits(&self, broker_name: &str) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.0.is_match(broker_name))
    }
}
