//! Queues and topics by name, with ActiveMQ's wildcards and composites.

use std::borrow::Cow;
use std::fmt;

use super::id::atom_type;
use super::{Atom, Cacheable, Malformed, Memo, Nested, ObjectId, Sink, Source, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DestinationKind {
    Queue,
    Topic,
    TempQueue,
    TempTopic,
}

impl DestinationKind {
    pub const ALL: [Self; 4] = [Self::Queue, Self::Topic, Self::TempQueue, Self::TempTopic];

    pub fn scheme(self) -> &'static str {
        ["queue://", "topic://", "temp-queue://", "temp-topic://"][self as usize]
    }
}

atom_type!(
    /// A kind and a name. The name may be a wildcard pattern or a comma-separated composite.
    Destination,
    Destination::FIRST_CODE,
    Destination::LAST_CODE
);

impl Destination {
    pub(super) const FIRST_CODE: u8 = 100;
    pub(super) const LAST_CODE: u8 = 103;
    pub const ADVISORY_PREFIX: &str = "ActiveMQ.Advisory.";

    pub fn new(kind: DestinationKind, name: impl Into<Text>) -> Self {
        Self(Atom::new(Self::FIRST_CODE + kind as u8, Some(name.into()), [0; 2]))
    }

    pub fn queue(name: impl Into<Text>) -> Self {
        Self::new(DestinationKind::Queue, name)
    }

    pub fn topic(name: impl Into<Text>) -> Self {
        Self::new(DestinationKind::Topic, name)
    }

    /// Reads `queue://orders` and the like; a name without a scheme is of the `default` kind.
    pub fn parse(text: &str, default: DestinationKind) -> Self {
        Self::parse_wire(&Text::encode(text), default)
    }

    fn parse_wire(text: &[u8], default: DestinationKind) -> Self {
        let text = text.trim_ascii();
        let (kind, name) = DestinationKind::ALL
            .into_iter()
            .find_map(|kind| Some((kind, text.strip_prefix(kind.scheme().as_bytes())?)))
            .unwrap_or((default, text));
        Self::new(kind, Text::from_wire(name.trim_ascii()))
    }

    #[inline]
    pub fn kind(&self) -> DestinationKind {
        DestinationKind::ALL[usize::from(self.0.code() - Self::FIRST_CODE)]
    }

    #[inline]
    pub fn name(&self) -> &Text {
        self.0.text()
    }

    /// Replaces `self` with a clone of `equal`, so that later comparisons of the two only compare pointers.
    #[inline(always)]
    pub fn share_with(&mut self, equal: &Self) {
        if !self.0.is_shared_with(&equal.0) {
            *self = equal.clone();
        }
    }

    /// Returns the memory that a message is charged for naming this destination in a further field.
    #[inline]
    pub fn footprint(&self) -> usize {
        2 * self.name().len() + 128
    }

    /// Returns the name with its scheme, as in `queue://orders`, with nothing escaped.
    pub fn qualified_name(&self) -> String {
        [self.kind().scheme(), &self.name().to_str()].concat()
    }

    #[inline]
    pub fn is_queue(&self) -> bool {
        matches!(self.kind(), DestinationKind::Queue | DestinationKind::TempQueue)
    }

    #[inline]
    pub fn is_topic(&self) -> bool {
        !self.is_queue()
    }

    #[inline]
    pub fn is_temporary(&self) -> bool {
        matches!(self.kind(), DestinationKind::TempQueue | DestinationKind::TempTopic)
    }

    pub fn is_advisory(&self) -> bool {
        self.kind() == DestinationKind::Topic
            && self.name().as_bytes().starts_with(Self::ADVISORY_PREFIX.as_bytes())
    }

    pub fn is_composite(&self) -> bool {
        self.name().as_bytes().contains(&b',')
    }

    pub fn is_wildcard(&self) -> bool {
        self.segments().any(|segment| segment == b"*" || segment == b">")
    }

    pub fn begins_with_wildcard(&self) -> bool {
        matches!(self.segments().next(), Some(b"*" | b">"))
    }

    pub fn segments(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.name().as_bytes().split(|&byte| byte == b'.')
    }

    /// Strips the spaces around the name and the `?options` after it, as Java does.
    pub fn normalized(&self) -> Cow<'_, Self> {
        let name = self.name().as_bytes();
        let bare = name.split(|&byte| byte == b'?').next().unwrap_or(name).trim_ascii();
        match bare.len() == name.len() {
            true => Cow::Borrowed(self),
            false => Cow::Owned(Self::new(self.kind(), Text::from_wire(bare))),
        }
    }

    /// The distinct members of a composite, or else the destination itself.
    pub fn members(&self) -> Vec<Self> {
        if !self.is_composite() {
            return vec![self.clone()];
        }
        #[expect(clippy::mutable_key_type, reason = "the memo is no part of a name's identity")]
        let mut seen = super::IdMap::default();
        (self.name().as_bytes().split(|&byte| byte == b','))
            .map(|member| Self::parse_wire(member, self.kind()))
            .filter(|member| !member.name().is_empty() && seen.insert(member.clone(), ()).is_none())
            .collect()
    }

    /// Returns true if this pattern covers `other`: `*` is one segment, and `>` is all that remain, if any.
    pub fn matches(&self, other: &Self) -> bool {
        if self.kind() != other.kind() {
            return false;
        }
        let mut theirs = other.segments();
        for ours in self.segments() {
            match (ours, theirs.next()) {
                (b">", _) => return true,
                (b"*", Some(segment)) if segment != b">" => {}
                (_, Some(segment)) if ours == segment => {}
                _ => return false,
            }
        }
        theirs.next().is_none()
    }

    /// Returns true if some name is covered by both patterns.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (mut ours, mut theirs) = (self.segments(), other.segments());
        loop {
            match (ours.next(), theirs.next()) {
                (Some(b">"), _) | (_, Some(b">")) | (None, None) => return self.kind() == other.kind(),
                (Some(a), Some(b)) if a == b || a == b"*" || b == b"*" => {}
                _ => return false,
            }
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.kind().scheme(), self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_whole_segments_of_their_own_kind() {
        let matches =
            |pattern: &str, name: &str| Destination::queue(pattern).matches(&Destination::queue(name));
        assert!(matches("a.*.c", "a.b.c") && matches("a.>", "a") && matches("a.>", "a.b.c"));
        assert!(!matches("a.*", "a") && !matches("a.*", "a.b.c") && !matches("a*", "ab"));
        assert!(!matches("a.*", "a.>"), "one segment does not cover any number of them");
        assert!(!Destination::topic(">").matches(&Destination::queue("a")));
    }

    #[test]
    fn composites_drop_empty_and_repeated_members() {
        assert_eq!(
            Destination::queue("a, topic://b,,a").members(),
            [Destination::queue("a"), Destination::topic("b")]
        );
    }

    #[test]
    fn options_and_spaces_are_no_part_of_a_name() {
        assert_eq!(*Destination::queue(" a?consumer.exclusive=true").normalized(), Destination::queue("a"));
    }
}
