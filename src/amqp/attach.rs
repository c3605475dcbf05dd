//! Attaches links. That takes up to two requests to the broker, and no frame is read meanwhile.

use super::channel::HANDLE_MAX;
use super::codes::*;
use super::connection::{Amqp, Purpose};
use super::decode::{Items, MISSING, Reader, Value, composite, has_symbol};
use super::deliver::Consumer;
use super::encode::{self, put_frame};
use super::fault::*;
use super::handshake::SHARED_SUBSCRIPTIONS;
use super::receive::{Producer, Target};
use super::terminus::{Terminus, destination_at};
use crate::command::internal::{FoundSubscription, LinkOperation, Operation};
use crate::command::{ConsumerId, ConsumerInfo, Destination, DestinationInfo, Outbound, ProducerInfo, Text};

const LINKS_MAX: usize = 100_000;
const SETTLED: u32 = 1;
const MIXED: u32 = 2;

/// The link that is being attached.
pub struct Attachment {
    id: ConsumerId,
    channel: u16,
    handle: u32,
    name: String,
    is_consumer: bool,
    is_coordinator: bool,
    /// The sender's settle mode, and the receiver's.
    modes: [u32; 2],
    /// The broker's end of the link, and the client's, which is only echoed.
    own: Terminus,
    theirs: Vec<u8>,
    delivery_count: u32,
    message_len_max: u64,
    destination: Option<Destination>,
    /// The client id and the name of a durable or a shared subscription.
    subscription: Option<(Text, Text)>,
}

impl Amqp {
    pub(super) fn attach(
        &mut self,
        channel: u16,
        mut fields: Items<'_>,
        out: &mut Outbound,
    ) -> Result<(), Fault> {
        let (name, handle) = (fields.string()?.ok_or(MISSING)?, fields.uint()?.ok_or(MISSING)?);
        let (is_consumer, modes) = (
            fields.boolean()?.ok_or(MISSING)?,
            [fields.uint()?.unwrap_or(MIXED), fields.uint()?.unwrap_or(0)],
        );
        let (source, target) = (fields.encoded()?, fields.encoded()?);
        let (own, theirs) = if is_consumer { (source, target) } else { (target, source) };
        let own = composite(Reader(own).value()?)?;
        let (delivery_count, message_len_max) =
            (fields.skip(2)?.uint()?.unwrap_or(0), fields.ulong()?.filter(|len| *len > 0));
        let wants_global = has_symbol(fields.skip(1)?.value()?, "global");
        let id = self.claim_handle(channel, handle)?;
        let is_coordinator = !is_consumer && matches!(own, Some((COORDINATOR, _)));
        let terminus =
            own.filter(|_| !is_coordinator).map(|(descriptor, fields)| Terminus::parse(descriptor, fields));
        let mut link = Box::new(Attachment {
            id,
            channel,
            handle,
            name: name.into(),
            is_consumer,
            is_coordinator,
            modes,
            own: terminus.transpose()?.unwrap_or_default(),
            theirs: theirs.into(),
            delivery_count,
            message_len_max: message_len_max.unwrap_or(u64::MAX),
            destination: None,
            subscription: None,
        });
        link.destination = match link.own.dynamic {
            Some(kind) => {
                Some(Destination::new(kind, format!("{}:{}", self.adapter.connection(), link.id.value())))
            }
            None => link.own.address.as_deref().map(destination_at),
        };
        let node = link.destination.clone().filter(|_| link.own.dynamic.is_some());
        node.iter().for_each(|node| link.own.address = Some(node.qualified_name()));
        let has_address = link.destination.is_some();
        self.attachment = Some(link);
        match node {
            Some(node) => self
                .wait_for(self.adapter.destination_change(node, DestinationInfo::ADD), Purpose::CreateNode),
            None if is_consumer && own.is_none() => {
                let own = (self.container.clone(), name.into());
                let shared = (ConsumerInfo::SHARED_DURABLE.into(), self.shared_name(name, wants_global));
                self.wait_for(LinkOperation::Find([own, shared]), Purpose::FindSubscription);
            }
            None if is_consumer && !has_address => {
                self.finish_attach(Err(Fault::new(INVALID_FIELD, "a source needs an address")), out)
            }
            None => self.open_link(),
        }
        Ok(())
    }

    fn claim_handle(&mut self, channel: u16, handle: u32) -> Result<ConsumerId, Fault> {
        if handle > HANDLE_MAX {
            return Err(Fault::new(FRAMING_ERROR, format!("the highest handle is {HANDLE_MAX}")));
        }
        if self.handle_count >= LINKS_MAX {
            return Err(Fault::new(LIMIT_EXCEEDED, format!("a connection may have {LINKS_MAX} links")));
        }
        let id = self.adapter.new_consumer();
        self.handle_count += 1;
        match self.channels.get_mut(&channel).and_then(|state| state.links.insert(handle, id.value())) {
            Some(_) => Err(Fault::new(HANDLE_IN_USE, format!("the handle {handle} is in use"))),
            None => Ok(id),
        }
    }

    /// Qpid JMS keeps its link names apart by what follows a bar.
    fn shared_name(&self, link_name: &str, is_global: bool) -> Text {
        let name = link_name.split('|').next().unwrap_or_default();
        if is_global { name.into() } else { format!("{}|{name}", self.container.to_str()).into() }
    }

    pub(super) fn note_found(
        &mut self,
        FoundSubscription { key, destination, selector, no_local }: FoundSubscription,
    ) {
        let Some(link) = &mut self.attachment else { return };
        (link.own.address, link.own.is_durable, link.own.copies) =
            (Some(destination.qualified_name()), true, true);
        link.own.selector = selector.map(|text| (b"jms-selector".into(), text.to_str().into()));
        link.own.no_local = no_local.then(|| b"no-local".into());
        (link.destination, link.subscription) = (Some(destination), Some(key));
    }

    pub(super) fn open_link(&mut self) {
        let Some(mut link) = self.attachment.take() else { return };
        if link.is_coordinator {
            self.wait_for(Operation::Barrier, Purpose::Attach);
        } else if link.is_consumer {
            let info = self.consumer_info(&mut link);
            self.wait_for(info, Purpose::Attach);
        } else {
            let (producer_id, destination) =
                (Some(self.adapter.producer_for(&link.id)), link.destination.clone());
            self.wait_for(ProducerInfo { producer_id, destination, ..Default::default() }, Purpose::Attach);
        }
        self.attachment = Some(link);
    }

    fn consumer_info(&self, link: &mut Attachment) -> ConsumerInfo {
        let (source, is_topic) =
            (&mut link.own, link.destination.as_ref().is_some_and(Destination::is_topic));
        source.is_durable &= is_topic;
        source.no_local.take_if(|_| !is_topic || source.is_shared);
        let asked = match (source.is_shared && is_topic, source.is_durable) {
            (true, true) => {
                Some((ConsumerInfo::SHARED_DURABLE.into(), self.shared_name(&link.name, source.is_global)))
            }
            (true, false) => {
                Some((ConsumerInfo::SHARED_VOLATILE.into(), self.shared_name(&link.name, source.is_global)))
            }
            (false, true) => Some((self.container.clone(), link.name.as_str().into())),
            (false, false) => None,
        };
        link.subscription = link.subscription.take().or(asked);
        let (client_id, subscription_name) = link.subscription.clone().unzip();
        ConsumerInfo {
            consumer_id: Some(link.id.clone()),
            destination: link.destination.clone(),
            browser: source.copies && !is_topic,
            selector: source.selector.as_ref().map(|(_, text)| text.as_str().into()),
            no_local: source.no_local.is_some(),
            client_id,
            subscription_name,
            ..Default::default()
        }
    }

    /// A link that is refused is attached without its terminus, and detached at once.
    pub(super) fn finish_attach(&mut self, outcome: Result<(), Fault>, out: &mut Outbound) {
        let Some(link) = self.attachment.take() else { return };
        self.write_attach(&link, outcome.is_ok(), out);
        let Attachment { id, channel, handle, own, destination, subscription, .. } = *link;
        let node = destination.clone().filter(|_| own.dynamic.is_some());
        if let Err(fault) = outcome {
            self.remove_node(node);
            self.write_detach(channel, handle, true, Some(fault), out);
        } else if link.is_consumer {
            let is_queue = destination.as_ref().is_some_and(Destination::is_queue);
            let is_browser = is_queue && own.copies;
            let consumer = Consumer {
                channel,
                handle,
                is_presettled: link.modes[0] == SETTLED,
                is_browser,
                is_tracked: (is_queue && !is_browser) || subscription.is_some(),
                durable: subscription.filter(|_| own.is_durable),
                default_outcome: own.default_outcome,
                message_len_max: link.message_len_max,
                node,
                ..Consumer::new(id.clone())
            };
            self.consumers.insert(id.value(), consumer);
        } else {
            let target = if link.is_coordinator {
                Target::Coordinator
            } else {
                destination.map_or(Target::Relay, Target::Node)
            };
            let producer = Producer::new(
                self.adapter.producer_for(&id),
                (channel, handle),
                target,
                link.delivery_count,
                node,
            );
            self.producers.insert(id.value(), producer);
            self.replenish(id.value(), 0, out);
        }
    }

    fn write_attach(&self, link: &Attachment, is_accepted: bool, out: &mut Outbound) {
        let own = is_accepted.then(|| match link.is_coordinator {
            true => {
                let capabilities =
                    ["amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"];
                encode::composite(COORDINATOR, &[Value::Encoded(&encode::symbols(&capabilities))])
            }
            false => link.own.encode(if link.is_consumer { SOURCE } else { TARGET }),
        });
        let (own, theirs, offered) =
            (optional(&own), Value::Encoded(&link.theirs), encode::symbols(&[SHARED_SUBSCRIPTIONS]));
        let mut fields = [Value::Null; 12];
        fields[..3].copy_from_slice(&[
            Value::String(&link.name),
            Value::Uint(link.handle),
            Value::Bool(!link.is_consumer),
        ]);
        if link.is_consumer {
            let modes =
                [Value::Ubyte((link.modes[0] == SETTLED).into()), Value::Ubyte((link.modes[1] > 0).into())];
            fields[3..7].copy_from_slice(&[modes[0], modes[1], own, theirs]);
            (fields[9], fields[11]) = (Value::Uint(0), Value::Encoded(&offered));
        } else {
            fields[3..7].copy_from_slice(&[
                Value::Ubyte(link.modes[0].min(MIXED) as u8),
                Value::Ubyte(0),
                theirs,
                own,
            ]);
            fields[10] = Value::Ulong(self.options.message_len_max as u64);
        }
        put_frame(&mut out.bytes, link.channel, ATTACH, &fields);
    }
}
