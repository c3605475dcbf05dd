//! Indexes names and wildcards by their segments, so that neither has to be matched against all of the other.
//!
//! Both indexes hold hashes and cover only the first segments. They yield candidates, which the caller must match.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::command::Destination;
use crate::store::Id;

const SEGMENTS_MAX: usize = u16::BITS as usize;

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Hashes each segment together with its position and the destination's kind.
fn segments(name: &Destination) -> impl Iterator<Item = (usize, u64)> {
    hashed(name.segments().enumerate(), name)
}

/// Like [`segments`], but only for those that a name must have to be covered by `wildcard`.
fn literals(wildcard: &Destination) -> impl Iterator<Item = (usize, u64)> {
    let segments = wildcard.segments().enumerate().take_while(|(_, segment)| *segment != b">");
    hashed(segments.filter(|(_, segment)| *segment != b"*"), wildcard)
}

fn hashed<'a>(
    segments: impl Iterator<Item = (usize, &'a [u8])>,
    name: &Destination,
) -> impl Iterator<Item = (usize, u64)> {
    let segments = segments.take_while(|(position, _)| *position < SEGMENTS_MAX);
    segments.map(|(position, segment)| (position, hash_of((name.kind(), position, segment))))
}

/// Finds the names that a wildcard may cover.
#[derive(Default)]
pub struct NameIndex(BTreeSet<(u64, u32)>);

impl NameIndex {
    /// Each name is listed under its kind, and under each of its segments.
    fn rows(name: &Destination, slot: usize) -> impl Iterator<Item = (u64, u32)> {
        segments(name).map(|(_, hash)| hash).chain([name.kind() as u64]).map(move |hash| (hash, slot as u32))
    }

    pub fn insert(&mut self, name: &Destination, slot: usize) {
        self.0.extend(Self::rows(name, slot));
    }

    pub fn remove(&mut self, name: &Destination, slot: usize) {
        Self::rows(name, slot).for_each(|row| _ = self.0.remove(&row));
    }

    /// Returns the slots of the names that have the wildcard's rarest segment.
    pub fn candidates(&self, wildcard: &Destination) -> impl Iterator<Item = usize> {
        let listed = |hash| self.0.range((hash, 0)..=(hash, u32::MAX));
        let mut lists: Vec<_> = literals(wildcard).map(|(_, hash)| (hash, listed(hash))).collect();
        // The lists are walked in step, and the shortest ends first.
        while lists.len() > 1 {
            if let Some(shortest) = lists.iter_mut().position(|(_, list)| list.next().is_none()) {
                lists = vec![lists.swap_remove(shortest)];
            }
        }
        listed(lists.first().map_or(wildcard.kind() as u64, |(hash, _)| *hash))
            .map(|(_, slot)| *slot as usize)
    }
}

/// Finds the wildcards and composites that cover a name. A member's *shape* has a bit for each literal segment.
pub struct WildcardIndex<T> {
    entries: BTreeMap<Id, (T, Vec<Destination>)>,
    /// For each shape in use, the hashes of the members' literal segments, each with its entry and member.
    shapes: BTreeMap<u16, BTreeSet<(u64, Id, usize)>>,
}

impl<T> Default for WildcardIndex<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), shapes: BTreeMap::new() }
    }
}

fn shape_and_hash(literals: impl Iterator<Item = (usize, u64)>) -> (u16, u64) {
    literals.fold((0, 0), |(shape, sum), (position, hash)| (shape | 1 << position, sum ^ hash))
}

impl<T: Copy> WildcardIndex<T> {
    pub fn insert(&mut self, id: Id, value: T, members: Vec<Destination>) {
        for (number, member) in members.iter().enumerate() {
            let (shape, hash) = shape_and_hash(literals(member));
            self.shapes.entry(shape).or_default().insert((hash, id, number));
        }
        self.entries.insert(id, (value, members));
    }

    pub fn remove(&mut self, id: Id) {
        let Some((_, members)) = self.entries.remove(&id) else { return };
        for (number, member) in members.iter().enumerate() {
            let (shape, hash) = shape_and_hash(literals(member));
            if self
                .shapes
                .get_mut(&shape)
                .is_some_and(|rows| rows.remove(&(hash, id, number)) && rows.is_empty())
            {
                self.shapes.remove(&shape);
            }
        }
    }

    /// Returns the entries that cover a name, by rising id, and how many shapes and members it has looked at.
    pub fn covering(&self, name: &Destination) -> (Vec<T>, usize) {
        if self.shapes.is_empty() {
            return (Vec::new(), 0);
        }
        let mut hashes = [0; SEGMENTS_MAX];
        segments(name).for_each(|(position, hash)| hashes[position] = hash);
        let (mut found, mut looks) = (Vec::new(), self.shapes.len());
        for (shape, rows) in &self.shapes {
            let literals = hashes.into_iter().enumerate().filter(|(position, _)| shape >> position & 1 == 1);
            let (_, hash) = shape_and_hash(literals);
            for (_, id, number) in rows.range((hash, 0, 0)..=(hash, Id::MAX, usize::MAX)) {
                let (value, members) = &self.entries[id];
                found.extend(members[*number].matches(name).then_some((*id, *value)));
                looks += 1;
            }
        }
        found.sort_by_key(|(id, _)| *id);
        found.dedup_by_key(|(id, _)| *id);
        (found.into_iter().map(|(_, value)| value).collect(), looks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::DestinationKind;

    #[test]
    fn the_indexes_find_all_that_matching_every_pair_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut name = || {
            let prefix = "a.".repeat(random.choice([0, 0, 0, 14]).unwrap());
            let segments: Vec<&str> =
                (0..random.usize(1..5)).map(|_| random.choice(["a", "b", "", "*", ">"]).unwrap()).collect();
            Destination::new(DestinationKind::ALL[random.usize(..2)], prefix + &segments.join("."))
        };
        let all: Vec<Destination> = (0..400).map(|_| name()).collect();
        let (mut names, mut wildcards) = (NameIndex::default(), WildcardIndex::default());
        for (slot, name) in all.iter().enumerate() {
            names.insert(name, slot);
            wildcards.insert(slot as Id, slot, vec![name.clone(), name.clone()]);
        }
        for name in &all {
            let covered = |slot: &usize| name.matches(&all[*slot]);
            assert!(names.candidates(name).filter(covered).eq((0..all.len()).filter(covered)), "{name}");
            let covering = (0..all.len()).filter(|slot| all[*slot].matches(name));
            assert!(wildcards.covering(name).0.into_iter().eq(covering), "{name}");
        }
        for (slot, name) in all.iter().enumerate() {
            names.remove(name, slot);
            wildcards.remove(slot as Id);
        }
        assert!(names.0.is_empty() && wildcards.shapes.is_empty());
    }
}
