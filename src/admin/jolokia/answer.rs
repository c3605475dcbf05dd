//! The answer to one request, written a bean at a time.

use serde_json::{Map, Value, json};

use super::beans;
use super::name::ObjectName;
use super::query::{Fault, Kind, Query, ReadRequest};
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
    /// Writing the broker's bean, inside the first of `lists`, the attributes that list destinations.
    Lists {
        lists: Vec<(&'static str, DestinationKind)>,
        walk: Walk,
        is_empty: bool,
    },
    Destinations(Walk),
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
            Stage::Lists { lists, walk, is_empty } => self.list(lists, walk, is_empty, broker, view, out),
            Stage::Destinations(mut walk) => match DestinationView::next(broker, &mut walk) {
                Some(destination) if self.offer(&destination, view, out) && !self.is_plural() => Stage::End,
                Some(_) => Stage::Destinations(walk),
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
        let own_name = ObjectName::of(&view.name.to_str(), None);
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
        if found.is_some_and(|destination| self.offer(&destination, view, out)) {
            Stage::End
        } else {
            self.after_broker()
        }
    }

    fn after_broker(&self) -> Stage {
        if self.name().is_some_and(ObjectName::may_match_destinations) {
            Stage::Destinations(Walk::default())
        } else {
            Stage::End
        }
    }

    fn put_broker(&mut self, name: &ObjectName, view: &BrokerView, out: &mut Vec<u8>) -> Stage {
        let lists: Vec<_> = beans::LISTS.iter().filter(|(name, _)| self.wants(name)).copied().collect();
        let wanted = beans::BROKER.iter().filter(|(name, _)| self.wants(name));
        let values = wanted.map(|(name, value)| ((*name).to_owned(), value(view))).collect();
        let list_names: Vec<&str> = lists.iter().map(|(name, _)| *name).collect();
        if !self.put_bean(name, values, &list_names, out) || lists.is_empty() {
            return self.after_broker();
        }
        Stage::Lists { lists, walk: Walk::default(), is_empty: true }
    }

    fn list(
        &self,
        mut lists: Vec<(&'static str, DestinationKind)>,
        mut walk: Walk,
        mut is_empty: bool,
        broker: &Broker,
        view: &BrokerView,
        out: &mut Vec<u8>,
    ) -> Stage {
        match DestinationView::next(broker, &mut walk) {
            Some(found) if found.destination.kind() == lists[0].1 => {
                out.extend((!std::mem::take(&mut is_empty)).then_some(b','));
                put_json(out, &json!({ "objectName": name_of(&found, view).to_string() }));
            }
            Some(_) => {}
            None => {
                lists.remove(0);
                let Some((next, _)) = lists.first() else {
                    out.extend_from_slice(if self.is_bare() { b"]" } else { b"]}" });
                    return self.after_broker();
                };
                out.extend(format!("],\"{next}\":[").bytes());
                (walk, is_empty) = (Walk::default(), true);
            }
        }
        Stage::Lists { lists, walk, is_empty }
    }

    /// Writes the destination's bean if it matches the requested name, and returns whether it matched.
    fn offer(&mut self, destination: &DestinationView, view: &BrokerView, out: &mut Vec<u8>) -> bool {
        let name = name_of(destination, view);
        if !self.name().is_some_and(|wanted| wanted.matches(&name)) {
            return false;
        }
        let wanted = beans::DESTINATION.iter().filter(|(name, _)| self.wants(name));
        let values = wanted.map(|(name, value)| ((*name).to_owned(), value(destination, view))).collect();
        self.put_bean(&name, values, &[], out);
        true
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

fn name_of(DestinationView { destination, .. }: &DestinationView, broker: &BrokerView) -> ObjectName {
    ObjectName::of(
        &broker.name.to_str(),
        Some((beans::type_name(destination.kind()), &destination.name().to_str())),
    )
}
