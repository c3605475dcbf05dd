//! The answer to one request, written a bean at a time.

use serde_json::{Map, Value, json};

use super::beans;
use super::lists::{LISTS, List, Position};
use super::name::ObjectName;
use super::query::{Fault, Kind, Query, ReadRequest};
use super::subscriber::{self, Subscriber, Subscribers};
use crate::admin::job::{Step, put_json};
use crate::broker::Broker;
use crate::broker::manage::{BrokerView, DestinationView, Listed, Walk};
use crate::command::{Destination, DestinationKind};

pub struct Answer {
    query: Query,
    stage: Stage,
    /// How many beans have been written.
    found: usize,
    /// True if a bean matched the name, even if it lacked the requested attributes.
    has_matched: bool,
}

enum Stage {
    Broker,
    /// Writing the broker's bean, inside the first of these attributes.
    Lists(Vec<(&'static str, List)>, Box<Position>),
    Health,
    Destinations(Walk),
    Subscribers(Subscribers),
    End,
}

impl Answer {
    pub fn new(query: Query) -> Self {
        Self { query, stage: Stage::Broker, found: 0, has_matched: false }
    }

    /// Looks at one bean.
    pub fn step(&mut self, broker: &Broker, view: &BrokerView, out: &mut Vec<u8>) -> Step {
        self.stage = match std::mem::replace(&mut self.stage, Stage::End) {
            Stage::Broker => self.begin(broker, view, out),
            Stage::Lists(lists, at) => self.list(lists, at, broker, view, out),
            Stage::Health => {
                let name = ObjectName::of(&view.name.to_str(), &[("service", "Health")]);
                self.offer(&name, beans::HEALTH, |read| read(view), out);
                self.go_on("destinationName", Stage::Destinations(Walk::default()))
            }
            Stage::Destinations(mut walk) => match DestinationView::next(broker, &mut walk) {
                Some(destination) => {
                    self.offer_destination(&destination, broker, view, out);
                    self.go_on("destinationName", Stage::Destinations(walk))
                }
                None => self.go_on("endpoint", Stage::Subscribers(Subscribers::default())),
            },
            Stage::Subscribers(mut walk) => match walk.step(broker) {
                Some(found) => {
                    if let Some(found) = found {
                        self.offer(&found.name(view), subscriber::ATTRIBUTES, |read| read(&found), out);
                    }
                    self.go_on("endpoint", Stage::Subscribers(walk))
                }
                None => Stage::End,
            },
            Stage::End => {
                self.end(view, out);
                return Step::Done;
            }
        };
        Step::More
    }

    /// The cost of a step apart from its output, in the units of a budget.
    pub fn step_cost(&self) -> usize {
        512 + 64 * self.name().map_or(0, ObjectName::wildcard_len)
    }

    fn name(&self) -> Option<&ObjectName> {
        match &self.query.kind {
            Ok(Kind::Search(name) | Kind::Read(ReadRequest { name, .. })) => Some(name),
            _ => None,
        }
    }

    fn read_request(&self) -> Option<&ReadRequest> {
        if let Ok(Kind::Read(read_request)) = &self.query.kind { Some(read_request) } else { None }
    }

    fn is_plural(&self) -> bool {
        self.read_request().is_none_or(|read_request| read_request.name.is_pattern())
    }

    fn is_bare(&self) -> bool {
        !self.is_plural() && self.read_request().is_some_and(|read_request| read_request.is_bare)
    }

    fn begin(&mut self, broker: &Broker, view: &BrokerView, out: &mut Vec<u8>) -> Stage {
        out.extend_from_slice(b"{\"request\":");
        put_json(out, &self.query.echo);
        let Some(name) = self.name() else { return Stage::End };
        let own_name = ObjectName::of(&view.name.to_str(), &[]);
        if name.matches(&own_name) {
            return self.put_broker(&own_name, view, out);
        }
        // Most names can be looked up directly. One that had to be encoded is found by the search that
        // follows.
        let kind = DestinationKind::ALL
            .into_iter()
            .find(|&kind| name.get("destinationType") == Some(beans::type_name(kind)));
        let named = kind.zip(name.get("destinationName")).filter(|_| !self.is_plural());
        let found =
            named.and_then(|(kind, name)| broker.view_destination(&Destination::new(kind, name)).ok());
        found.iter().for_each(|destination| self.offer_destination(destination, broker, view, out));
        Stage::Health
    }

    /// Returns `next` if its beans, which all have the key, can still be wanted.
    fn go_on(&self, key: &str, next: Stage) -> Stage {
        let is_wanted =
            (self.is_plural() || !self.has_matched) && self.name().is_some_and(|name| name.allows(key));
        if is_wanted { next } else { Stage::End }
    }

    fn put_broker(&mut self, name: &ObjectName, view: &BrokerView, out: &mut Vec<u8>) -> Stage {
        let lists: Vec<_> = LISTS.iter().filter(|(name, _)| self.wants(name)).copied().collect();
        let values = self.values(beans::BROKER, |read| read(view));
        let list_names: Vec<&str> = lists.iter().map(|(name, _)| *name).collect();
        if !self.put_bean(name, values, &list_names, out) || lists.is_empty() {
            return Stage::Health;
        }
        Stage::Lists(lists, Box::default())
    }

    fn list(
        &self,
        mut lists: Vec<(&'static str, List)>,
        mut at: Box<Position>,
        broker: &Broker,
        view: &BrokerView,
        out: &mut Vec<u8>,
    ) -> Stage {
        match lists[0].1.step(&mut at, broker, view) {
            Some(Some(name)) => {
                out.extend(std::mem::replace(&mut at.has_items, true).then_some(b','));
                put_json(out, &reference(&name));
            }
            Some(None) => {}
            None => {
                lists.remove(0);
                let Some((next, _)) = lists.first() else {
                    out.extend_from_slice(if self.is_bare() { b"]" } else { b"]}" });
                    return Stage::Health;
                };
                out.extend(format!("],\"{next}\":[").bytes());
                *at = Position::default();
            }
        }
        Stage::Lists(lists, at)
    }

    /// Writes a bean if it matches the requested name.
    fn offer<F>(
        &mut self,
        name: &ObjectName,
        attributes: &[(&str, F)],
        read: impl Fn(&F) -> Value,
        out: &mut Vec<u8>,
    ) {
        if self.name().is_some_and(|wanted| wanted.matches(name)) {
            self.put_bean(name, self.values(attributes, read), &[], out);
        }
    }

    fn offer_destination(
        &mut self,
        found: &DestinationView,
        broker: &Broker,
        view: &BrokerView,
        out: &mut Vec<u8>,
    ) {
        let name = beans::name_of(&found.destination, &[], view);
        if !self.name().is_some_and(|wanted| wanted.matches(&name)) {
            return;
        }
        let mut values = self.values(beans::DESTINATION, |read| read(found, view));
        if self.wants("Subscriptions") {
            let (consumers, offline) = broker.view_subscribers(&found.destination);
            let all =
                consumers.into_iter().map(Subscriber::from).chain(offline.into_iter().map(Subscriber::from));
            values.insert("Subscriptions".into(), all.map(|it| reference(&it.name(view))).collect());
        }
        self.put_bean(&name, values, &[], out);
    }

    fn values<F>(&self, attributes: &[(&str, F)], read: impl Fn(&F) -> Value) -> Map<String, Value> {
        let wanted = attributes.iter().filter(|(name, _)| self.wants(name));
        wanted.map(|(name, attribute)| ((*name).to_owned(), read(attribute))).collect()
    }

    fn wants(&self, attribute: &str) -> bool {
        let is_among = |asked: &[String]| {
            asked.is_empty() || asked.binary_search_by(|name| name.as_str().cmp(attribute)).is_ok()
        };
        self.read_request().is_some_and(|read_request| is_among(&read_request.attributes))
    }

    /// Writes a bean, and returns true, if it has the requested attributes. With `lists`, the JSON is left
    /// open inside the first of them.
    fn put_bean(
        &mut self,
        name: &ObjectName,
        mut values: Map<String, Value>,
        lists: &[&str],
        out: &mut Vec<u8>,
    ) -> bool {
        self.has_matched = true;
        let Some(read_request) = self.read_request() else {
            out.extend_from_slice(if self.found == 0 { b",\"value\":[" } else { b"," });
            put_json(out, &name.to_string());
            self.found += 1;
            return true;
        };
        if !self.is_plural() {
            for attribute in
                read_request.attributes.iter().filter(|attribute| !lists.contains(&attribute.as_str()))
            {
                match values.entry(attribute) {
                    serde_json::map::Entry::Occupied(_) => {}
                    _ if !read_request.ignores_errors || read_request.is_bare => return false,
                    missing => _ = missing.or_insert(format!("ERROR: No such attribute: {attribute}").into()),
                }
            }
        } else if values.is_empty() && lists.is_empty() {
            return false;
        }

        out.extend_from_slice(if self.found == 0 { b",\"value\":" } else { b"," });
        if self.is_plural() {
            out.extend((self.found == 0).then_some(b'{'));
            put_json(out, &name.to_string());
            out.push(b':');
        }
        match (self.is_bare(), lists.first()) {
            (true, None) => values.values().for_each(|value| put_json(out, value)),
            (true, Some(_)) => out.push(b'['),
            (false, None) => put_json(out, &values),
            (false, Some(list)) => {
                values.insert((*list).to_owned(), json!([]));
                put_json(out, &values);
                out.truncate(out.len() - "]}".len());
            }
        }
        self.found += 1;
        true
    }

    fn end(&self, view: &BrokerView, out: &mut Vec<u8>) {
        let missing = |class, message| Some(Fault { status: 404, class, message });
        let (rest, absence) = match &self.query.kind {
            Ok(Kind::Version) => {
                (r#","value":{"agent":"1.7.2","protocol":"7.2","info":{"product":"wireloop"}}"#, None)
            }
            Ok(Kind::Search(_)) => (if self.found == 0 { r#","value":[]"# } else { "]" }, None),
            Ok(Kind::Read(_)) if self.found > 0 => (if self.is_plural() { "}" } else { "" }, None),
            Ok(Kind::Read(read_request)) if self.has_matched => {
                let message = format!(
                    "{} lacks an attribute among {}",
                    read_request.name,
                    read_request.attributes.join(", ")
                );
                ("", missing("javax.management.AttributeNotFoundException", message))
            }
            Ok(Kind::Read(read_request)) => {
                ("", missing("javax.management.InstanceNotFoundException", read_request.name.to_string()))
            }
            Err(_) => ("", None),
        };
        out.extend_from_slice(rest.as_bytes());
        let outcome = match self.query.kind.as_ref().err().or(absence.as_ref()) {
            None => json!({ "timestamp": view.time / 1000, "status": 200 }),
            Some(Fault { status, class, message }) => {
                json!({ "error_type": class, "error": format!("{class} : {message}"), "status": status })
            }
        };
        out.extend(outcome.to_string().replacen('{', ",", 1).bytes());
    }
}

fn reference(name: &ObjectName) -> Value {
    json!({ "objectName": name.to_string() })
}
