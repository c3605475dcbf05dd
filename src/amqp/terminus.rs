//! Reads the source or the target that a link asks for, and writes the one that it gets.

use super::codes::*;
use super::decode::{Items, Malformed, Value, WRONG_TYPE, has_symbol};
use super::encode;
use super::outcome::Outcome;
use crate::command::{Destination, DestinationKind};

/// What a source or a target says. Only a source has the fields from `copies` on.
#[derive(Default)]
pub struct Terminus {
    pub address: Option<String>,
    pub is_durable: bool,
    /// The kind of the temporary destination that the link asks for.
    pub dynamic: Option<DestinationKind>,
    capabilities: Option<Vec<u8>>,
    pub copies: bool,
    pub is_shared: bool,
    /// Whether a shared subscription's name holds for all containers.
    pub is_global: bool,
    /// Each filter has the key that the client has given it.
    pub selector: Option<(Vec<u8>, String)>,
    pub no_local: Option<Vec<u8>>,
    pub default_outcome: Option<Outcome>,
}

pub fn destination_at(address: &str) -> Destination {
    Destination::parse(address, DestinationKind::Queue)
}

impl Terminus {
    pub fn parse(descriptor: u64, mut fields: Items<'_>) -> Result<Self, Malformed> {
        let mut terminus = Self {
            address: fields.string()?.filter(|it| !it.is_empty()).map(String::from),
            ..Self::default()
        };
        terminus.is_durable = fields.uint()?.is_some_and(|durability| durability > 0);
        let is_dynamic = fields.skip(2)?.flag()?;
        fields.skip(1)?;
        if descriptor == SOURCE {
            terminus.copies = fields.symbol()? == Some(b"copy");
            terminus.read_filters(fields.map()?.unwrap_or_default())?;
            terminus.default_outcome =
                fields.composite()?.map(Outcome::parse).transpose()?.flatten().map(|it| it.0);
            fields.skip(1)?;
        }
        let capabilities = { fields }.value()?;
        terminus.capabilities = Some(fields.encoded()?.into());
        [terminus.is_shared, terminus.is_global] =
            ["shared", "global"].map(|name| has_symbol(capabilities, name));
        let is_topic = has_symbol(capabilities, "temporary-topic");
        terminus.dynamic = is_dynamic.then_some(if is_topic {
            DestinationKind::TempTopic
        } else {
            DestinationKind::TempQueue
        });
        Ok(terminus)
    }

    fn read_filters(&mut self, mut filters: Items<'_>) -> Result<(), Malformed> {
        while let Some(entry) = filters.entry()? {
            match entry {
                (Value::Symbol(key), Value::Described(SELECTOR_FILTER, mut text)) => {
                    let Value::String(text) = text.value()? else { return Err(WRONG_TYPE) };
                    self.selector = Some((key.into(), text.into()));
                }
                (Value::Symbol(key), Value::Described(NO_LOCAL_FILTER, _)) => {
                    self.no_local = Some(key.into())
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Only the filters that the broker applies are echoed.
    pub fn encode(&self, descriptor: u64) -> Vec<u8> {
        let mut fields = vec![
            self.address.as_deref().map_or(Value::Null, Value::String),
            Value::Uint(if self.is_durable { 2 } else { 0 }),
            Value::Symbol(if self.is_durable { b"never" } else { b"link-detach" }),
            Value::Null,
            Value::Bool(self.dynamic.is_some()),
            Value::Null,
        ];
        let mut selector = Vec::new();
        encode::put_descriptor(&mut selector, SELECTOR_FILTER);
        self.selector.iter().for_each(|(_, text)| encode::put(&mut selector, Value::String(text)));
        let no_local = encode::composite(NO_LOCAL_FILTER, &[]);
        let filters = (self.selector.iter().map(|(key, _)| (key, &selector)))
            .chain(self.no_local.iter().map(|key| (key, &no_local)));
        let filters: Vec<_> =
            filters.map(|(key, filter)| (Value::Symbol(key), Value::Encoded(filter))).collect();
        let filters = (!filters.is_empty()).then(|| encode::map(&filters));
        let outcomes = encode::symbols(&[
            "amqp:accepted:list",
            "amqp:rejected:list",
            "amqp:released:list",
            "amqp:modified:list",
        ]);
        if descriptor == SOURCE {
            fields.extend([
                if self.copies { Value::Symbol(b"copy") } else { Value::Null },
                filters.as_deref().map_or(Value::Null, Value::Encoded),
                self.default_outcome.filter(Outcome::is_return).map_or(Value::Null, Outcome::encoded),
                Value::Encoded(&outcomes),
            ]);
        }
        fields.push(self.capabilities.as_deref().map_or(Value::Null, Value::Encoded));
        encode::composite(descriptor, &fields)
    }
}
