//! A connection's subscriptions.

use std::collections::BTreeMap;

use super::Version;
use super::names::{Filter, Names};
use super::overlap::Overlaps;
use super::reason::*;
use super::session::{Mqtt, Purpose};
use super::wire::{SUBACK, UNSUBACK, put_packet};
use crate::command::internal::{Operation, SessionOperation, Source, Subscription};
use crate::command::{ConsumerId, Failure, Outbound, Text};

/// The filters of one connection may take this much, each with an allowance for its entries in the tables.
const FILTERS_LEN_MAX: usize = 32 << 20;
const ENTRY_LEN: usize = 128;
/// A message at QoS 2 would be tied to one member, and that for as long as it is away.
const SHARED_QOS_MAX: u8 = 1;

#[derive(Default)]
pub struct Subscriptions {
    by_consumer: foldhash::HashMap<i64, Box<(ConsumerId, Subscription)>>,
    by_filter: BTreeMap<Text, i64>,
    len: usize,
    /// The filters of the next `SUBACK` that the broker has refused, by their places.
    refused: Vec<(u32, Refusal)>,
    pub overlaps: Overlaps,
}

impl Subscriptions {
    #[inline]
    pub fn get(&self, consumer: i64) -> Option<&Subscription> {
        self.by_consumer.get(&consumer).map(|entry| &entry.1)
    }

    pub fn consumer_of(&self, filter: &Text) -> Option<i64> {
        self.by_filter.get(filter).copied()
    }

    pub fn add(&mut self, consumer: ConsumerId, subscription: Subscription) {
        self.len += ENTRY_LEN + subscription.filter.len();
        self.overlaps.add(consumer.value(), &subscription);
        self.by_filter.insert(subscription.filter.clone(), consumer.value());
        self.by_consumer.insert(consumer.value(), Box::new((consumer, subscription)));
    }

    fn remove(&mut self, consumer: i64) -> Option<(ConsumerId, Subscription)> {
        let entry = *self.by_consumer.remove(&consumer)?;
        self.by_filter.remove(&entry.1.filter);
        self.overlaps.remove(consumer);
        self.len -= ENTRY_LEN + entry.1.filter.len();
        Some(entry)
    }
}

impl Mqtt {
    pub(super) fn subscribe(
        &mut self,
        id: u16,
        identifier: u32,
        filters: &[(&str, u8)],
    ) -> Result<(), Refusal> {
        let mut codes = Vec::with_capacity(filters.len());
        for (index, &(text, options)) in (0..).zip(filters) {
            codes.push(match self.names().filter(text) {
                Ok(Filter { share: Some(_), .. }) if options & Subscription::NO_LOCAL != 0 => {
                    return Err(Refusal::new(PROTOCOL_ERROR, "a shared subscription cannot have No Local"));
                }
                Ok(_) if self.subscriptions.len > FILTERS_LEN_MAX => QUOTA_EXCEEDED,
                Ok(filter) => self.subscribe_to(text, filter, options, identifier, index),
                Err(refusal) => refusal.code,
            });
        }
        self.adapter.ask(Operation::Barrier, Purpose::Acknowledge { kind: SUBACK, id, codes: codes.into() });
        Ok(())
    }

    /// Returns the QoS that is granted.
    fn subscribe_to(
        &mut self,
        text: &str,
        filter: Filter<'_>,
        options: u8,
        identifier: u32,
        index: u32,
    ) -> u8 {
        let qos = (options & 3).min(if filter.share.is_some() { SHARED_QOS_MAX } else { 2 });
        let (source, text) = (self.source_for(text, &filter, qos), Text::from(text));
        let old =
            self.subscriptions.consumer_of(&text).and_then(|consumer| self.subscriptions.remove(consumer));
        let wants_retained =
            filter.share.is_none() && [true, old.is_none(), false][usize::from(options >> 4)];
        // A repeated subscription keeps its messages, and so the place where they wait.
        let (consumer, source, is_new) = match old {
            Some((consumer, old)) if old.source != Source::Live || source == Source::Live => {
                (consumer, old.source, false)
            }
            old => {
                old.into_iter().for_each(|(consumer, _)| self.adapter.tell(self.adapter.removal(&consumer)));
                (self.adapter.new_consumer(), source, true)
            }
        };
        let subscription = Subscription {
            filter: text,
            options: options & !3 | qos,
            identifier,
            topic: filter.topic,
            source,
        };
        let purpose = Purpose::Subscribe { consumer: consumer.value(), index: Some(index), is_new };
        self.subscriptions.add(consumer.clone(), subscription.clone());
        self.adapter.ask(SessionOperation::Subscribe { consumer, subscription, wants_retained }, purpose);
        qos
    }

    fn source_for(&self, text: &str, filter: &Filter<'_>, qos: u8) -> Source {
        let prefix = usize::from(qos)
            .checked_sub(1)
            .filter(|_| self.terms.is_stored)
            .map(|index| Subscription::PREFIXES[index]);
        match (filter.share, prefix) {
            (Some(share), _) => Source::Shared(share.into()),
            (None, None) => Source::Live,
            (None, Some(prefix)) if self.options.uses_virtual_topics && !text.starts_with('$') => {
                Source::Queue(Names::queue(
                    &self.terms.client_id.to_str(),
                    prefix.trim_end_matches(':'),
                    &filter.topic,
                ))
            }
            (None, Some(prefix)) => Source::Durable([prefix, text].concat().into()),
        }
    }

    pub(super) fn reopen_subscriptions(&mut self) {
        for number in self.subscriptions.by_filter.values() {
            let (consumer, subscription) = *self.subscriptions.by_consumer[number].clone();
            let purpose = Purpose::Subscribe { consumer: *number, index: None, is_new: true };
            self.adapter
                .ask(SessionOperation::Subscribe { consumer, subscription, wants_retained: false }, purpose);
        }
    }

    pub(super) fn unsubscribe(&mut self, id: u16, filters: &[&str]) {
        let mut codes = Vec::with_capacity(filters.len());
        for filter in filters.iter().map(|filter| Text::from(*filter)) {
            let old = self
                .subscriptions
                .consumer_of(&filter)
                .and_then(|consumer| self.subscriptions.remove(consumer));
            codes.push(if old.is_some() { SUCCESS } else { NO_SUBSCRIPTION_EXISTED });
            self.adapter
                .tell(SessionOperation::Unsubscribe { consumer: old.map(|(consumer, _)| consumer), filter });
        }
        codes.retain(|_| self.version == Version::V5);
        self.adapter
            .ask(Operation::Barrier, Purpose::Acknowledge { kind: UNSUBACK, id, codes: codes.into() });
    }

    pub(super) fn note_refused(&mut self, consumer: i64, index: Option<u32>, is_new: bool, failure: Failure) {
        if is_new {
            self.subscriptions.remove(consumer);
        }
        self.subscriptions.refused.extend(index.map(|index| (index, Refusal::of(failure, FILTER_INVALID))));
    }

    pub(super) fn write_codes(&mut self, kind: u8, id: u16, mut codes: Box<[u8]>, out: &mut Outbound) {
        let refused = std::mem::take(&mut self.subscriptions.refused);
        refused.iter().for_each(|(index, refusal)| codes[*index as usize] = refusal.code);
        let properties = if self.version == Version::V5 {
            self.encode_reason(
                refused.first().filter(|_| self.terms.wants_reasons).map_or("", |it| &it.1.reason),
                codes.len(),
            )
        } else {
            codes.iter_mut().for_each(|code| *code = UNSPECIFIED.min(*code));
            Vec::new()
        };
        put_packet(&mut out.bytes, kind, &[&id.to_be_bytes(), &properties, &codes]);
        if !self.adapter.awaits_answers() {
            self.adapter.shrink();
        }
    }
}
