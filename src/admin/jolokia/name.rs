//! JMX object names, and patterns of them.

use std::fmt;

const DOMAIN: &str = "org.apache.activemq";

#[derive(Clone, Debug, PartialEq)]
pub struct ObjectName {
    domain: String,
    /// The properties are sorted by key, which is the canonical form.
    properties: Vec<(String, String)>,
    /// True if the name ends in `,*`, and so matches names with further keys.
    is_open: bool,
}

impl ObjectName {
    pub fn parse(text: &str) -> Option<Self> {
        let (domain, list) = text.split_once(':')?;
        let mut name = Self { domain: domain.into(), properties: Vec::new(), is_open: false };
        for property in list.split(',') {
            match property.split_once('=') {
                Some((key, value)) if !key.is_empty() && name.get(key).is_none() => {
                    name.properties.push((key.into(), value.into()));
                }
                None if property == "*" => name.is_open = true,
                _ => return None,
            }
        }
        name.properties.sort();
        Some(name)
    }

    /// Returns the name of the broker's bean or, with further properties, of a bean below it.
    pub fn of(broker: &str, more: &[(&str, &str)]) -> Self {
        let properties = [("type", "Broker"), ("brokerName", broker)];
        let mut properties: Vec<_> =
            properties.iter().chain(more).map(|(key, value)| ((*key).into(), encode(value))).collect();
        properties.sort();
        Self { domain: DOMAIN.into(), properties, is_open: false }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.properties.iter().find(|(known, _)| known == key).map(|(_, value)| value.as_str())
    }

    pub fn is_pattern(&self) -> bool {
        let has_wildcard = |text: &str| text.contains(['*', '?']);
        self.is_open
            || has_wildcard(&self.domain)
            || self.properties.iter().any(|(_, value)| has_wildcard(value))
    }

    /// The length of the parts with wildcards, which a match may have to retry at each character of a name.
    pub fn wildcard_len(&self) -> usize {
        let parts = self.properties.iter().map(|(_, value)| value).chain([&self.domain]);
        parts.filter(|part| part.contains('*')).map(String::len).sum()
    }

    /// Whether this can match a name that has the key.
    pub fn allows(&self, key: &str) -> bool {
        self.is_open || self.get(key).is_some()
    }

    pub fn matches(&self, name: &Self) -> bool {
        (self.is_open || self.properties.len() == name.properties.len())
            && glob(&self.domain, &name.domain)
            && self
                .properties
                .iter()
                .all(|(key, pattern)| name.get(key).is_some_and(|value| glob(pattern, value)))
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let properties = self.properties.iter().map(|(key, value)| format!("{key}={value}"));
        let parts: Vec<String> = properties.chain(self.is_open.then(|| "*".into())).collect();
        write!(f, "{}:{}", self.domain, parts.join(","))
    }
}

/// Replaces the characters that an object name cannot hold, as ActiveMQ does.
fn encode(part: &str) -> String {
    let mut encoded = String::with_capacity(part.len());
    for character in part.chars() {
        match character {
            ':' | ',' | '\'' | '"' | '\n' => encoded.push('_'),
            '?' => encoded.push_str("&qe;"),
            '=' => encoded.push_str("&amp;"),
            '*' => encoded.push_str("&ast;"),
            _ => encoded.push(character),
        }
    }
    encoded
}

/// Matches a pattern in which `*` is any text and `?` is one character. It backtracks only to the latest `*`.
fn glob(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    let mut retry = None;
    loop {
        match pattern.next() {
            Some('*') if pattern.as_str().is_empty() => return true,
            Some('*') => retry = Some((pattern.clone(), text.clone())),
            wanted => match (wanted, text.next()) {
                (wanted, None) => return wanted.is_none(),
                (Some(wanted), Some(found)) if wanted == '?' || wanted == found => {}
                _ => {
                    let Some((after_star, skipped)) = &mut retry else { return false };
                    skipped.next();
                    (pattern, text) = (after_star.clone(), skipped.clone());
                }
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_stand_for_any_text_or_one_character() {
        assert!(glob("*", "") && glob("a*c", "abcbc") && glob("a?c", "aéc") && glob("*.DLQ.*", "x.DLQ.y"));
        assert!(!glob("a*c", "abcb") && !glob("a?", "a") && !glob("a", "ab") && !glob("", "a"));
    }

    #[test]
    fn a_pattern_needs_a_final_star_to_match_further_keys() {
        let queue = ObjectName::of("b", &[("destinationType", "Queue"), ("destinationName", "a:b=c")]);
        let matches = |pattern: &str| ObjectName::parse(pattern).unwrap().matches(&queue);
        assert!(matches("*:*") && matches("org.apache.activemq:destinationName=a_b&amp;c,*"));
        assert!(!matches("org.apache.activemq:type=Broker,brokerName=*"));
    }
}
