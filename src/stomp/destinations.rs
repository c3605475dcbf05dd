//! Maps STOMP's destination names to the broker's destinations, and back.

use std::collections::HashMap;

use super::error::Refusal;
use crate::command::{ConnectionId, Destination, DestinationKind, IdMap};

/// The prefix of each kind of destination, in the order of [`DestinationKind::ALL`].
const PREFIXES: [&str; 4] = ["/queue/", "/topic/", "/remote-temp-queue/", "/remote-temp-topic/"];
const OWN_PREFIXES: [(&str, DestinationKind); 2] =
    [("/temp-queue/", DestinationKind::TempQueue), ("/temp-topic/", DestinationKind::TempTopic)];
/// STOMP cannot delete a temporary destination, and some clients make one for each request.
const TEMPORARY_MAX: usize = 100_000;
const TEMPORARY_NAME_LEN_MAX: usize = 256;

pub struct Destinations {
    connection: ConnectionId,
    /// Temporary destinations by this client's name for them. Other clients use the broker's name.
    temporary: HashMap<Box<str>, Destination>,
    own_names: IdMap<Destination, Box<str>>,
    /// Temporary destinations that have not been created in the broker yet.
    pub unannounced: Vec<Destination>,
    last_resolved: Option<(Box<str>, Destination)>,
}

impl Destinations {
    pub fn new(connection: ConnectionId) -> Self {
        let (temporary, own_names, unannounced, last_resolved) = Default::default();
        Self { connection, temporary, own_names, unannounced, last_resolved }
    }

    /// Whether the name starts with a prefix such as `/topic/`. A name without a prefix means a queue.
    pub fn has_prefix(name: &str) -> bool {
        let prefixes = || PREFIXES.into_iter().chain(OWN_PREFIXES.map(|(prefix, _)| prefix));
        name.split(',').all(|member| prefixes().any(|prefix| member.trim().starts_with(prefix)))
    }

    pub fn resolve(&mut self, name: &str) -> Result<Destination, Refusal> {
        if let Some((_, destination)) = self.last_resolved.as_ref().filter(|(last, _)| **last == *name) {
            return Ok(destination.clone());
        }
        let bare = name.split('?').next().unwrap_or(name);
        let members = bare.split(',').map(str::trim).filter(|member| !member.is_empty());
        let members = members.map(|member| self.resolve_member(member)).collect::<Result<Vec<_>, _>>()?;
        let destination = match &members[..] {
            [] => return Err(Refusal::new("the destination is empty")),
            [single] => single.clone(),
            _ => {
                let names: Vec<_> = members.iter().map(Destination::qualified_name).collect();
                Destination::parse(&names.join(","), DestinationKind::Queue)
            }
        };
        self.last_resolved = Some((name.into(), destination.clone()));
        Ok(destination)
    }

    fn resolve_member(&mut self, name: &str) -> Result<Destination, Refusal> {
        if let Some((_, kind)) = OWN_PREFIXES.iter().find(|(prefix, _)| name.starts_with(prefix)) {
            return self.resolve_own(name, *kind);
        }
        let (kind, bare) = (DestinationKind::ALL.into_iter().zip(PREFIXES))
            .find_map(|(kind, prefix)| Some((kind, name.strip_prefix(prefix)?.trim())))
            .unwrap_or((DestinationKind::Queue, name));
        match bare.is_empty() {
            true => Err(Refusal::new(format!("the destination {name} has no name"))),
            false => Ok(Destination::new(kind, bare)),
        }
    }

    fn resolve_own(&mut self, name: &str, kind: DestinationKind) -> Result<Destination, Refusal> {
        if let Some(destination) = self.temporary.get(name) {
            return Ok(destination.clone());
        }
        if name.len() > TEMPORARY_NAME_LEN_MAX || self.temporary.len() == TEMPORARY_MAX {
            return Err(Refusal::new(format!(
                "a connection can have {TEMPORARY_MAX} temporary destinations, \
                 with names of up to {TEMPORARY_NAME_LEN_MAX} bytes"
            )));
        }
        let destination = Destination::new(kind, format!("{}:{}", self.connection, self.temporary.len() + 1));
        self.temporary.insert(name.into(), destination.clone());
        self.own_names.insert(destination.clone(), name.into());
        self.unannounced.push(destination.clone());
        Ok(destination)
    }

    pub fn name_of(&self, destination: &Destination) -> String {
        match self.own_names.get(destination) {
            Some(name) => name.to_string(),
            None => [PREFIXES[destination.kind() as usize], &destination.name().to_str()].concat(),
        }
    }
}
