//! Describes the subject of an advisory, using the names of ActiveMQ's classes and fields.

use super::Element;
use crate::command::{
    BodyKind, Cacheable, Command, ConnectionId, ConsumerId, Destination, Nested, ObjectId, ProducerId, Text,
};

pub fn describe(event: &Command) -> Element {
    let mut name = Command::name_of(event.code()).unwrap_or_default();
    let fields = match event {
        Command::ConnectionInfo(info) => vec![
            info.connection_id.as_ref().map(connection),
            text("clientId", &info.client_id),
            text("clientIp", &info.client_ip),
            text("userName", &info.user_name),
            plain("manageable", info.manageable),
            plain("faultTolerant", info.fault_tolerant),
            plain("failoverReconnect", info.failover_reconnect),
        ],
        Command::ConsumerInfo(info) => vec![
            info.consumer_id.as_ref().map(consumer),
            info.destination.as_ref().map(destination),
            plain("prefetchSize", info.prefetch_size),
            plain("maximumPendingMessageLimit", info.maximum_pending_message_limit),
            plain("browser", info.browser),
            plain("dispatchAsync", info.dispatch_async),
            text("selector", &info.selector),
            text("clientId", &info.client_id),
            text("subscriptionName", &info.subscription_name),
            plain("noLocal", info.no_local),
            plain("exclusive", info.exclusive),
            plain("retroactive", info.retroactive),
            plain("priority", info.priority),
        ],
        Command::ProducerInfo(info) => vec![
            info.producer_id.as_ref().map(producer),
            info.destination.as_ref().map(destination),
            plain("dispatchAsync", info.dispatch_async),
            plain("windowSize", info.window_size),
        ],
        Command::DestinationInfo(info) => vec![
            info.connection_id.as_ref().map(connection),
            info.destination.as_ref().map(destination),
            plain("operationType", info.operation_type),
            plain("timeout", info.timeout),
        ],
        Command::RemoveSubscriptionInfo(info) => vec![
            info.connection_id.as_ref().map(connection),
            text("clientId", &info.client_id),
            text("subscriptionName", &info.subscription_name),
        ],
        Command::RemoveInfo(info) => vec![
            info.object_id.as_ref().and_then(object),
            plain("lastDeliveredSequenceId", info.last_delivered_sequence_id),
        ],
        Command::Message(message) => {
            name = [
                "ActiveMQMessage",
                "ActiveMQBytesMessage",
                "ActiveMQMapMessage",
                "ActiveMQObjectMessage",
                "ActiveMQStreamMessage",
                "ActiveMQTextMessage",
                "ActiveMQBlobMessage",
            ][usize::from(message.code() - BodyKind::FIRST_CODE)];
            let id = message.message_id.as_ref().map(|id| {
                let parts = [
                    id.producer_id.as_ref().map(producer),
                    plain("producerSequenceId", id.producer_sequence_id),
                ];
                Element::parent("messageId", parts.into_iter().flatten())
            });
            vec![
                id,
                message.destination.as_ref().map(destination),
                plain("expiration", message.expiration),
                plain("timestamp", message.timestamp),
                text("correlationId", &message.correlation_id),
                plain("persistent", message.persistent),
                text("type", &message.jms_type),
                plain("priority", message.priority),
                text("groupID", &message.group_id),
            ]
        }
        _ => Vec::new(),
    };
    Element::parent(name, fields.into_iter().flatten())
}

fn plain(name: &str, value: impl ToString) -> Option<Element> {
    Some(Element::leaf(name, value))
}

fn text(name: &str, value: &Option<Text>) -> Option<Element> {
    plain(name, value.as_ref()?.to_str())
}

fn destination(destination: &Destination) -> Element {
    let classes = ["ActiveMQQueue", "ActiveMQTopic", "ActiveMQTempQueue", "ActiveMQTempTopic"];
    let fields = [Element::leaf("string", destination.name().to_str()), Element::leaf("null", "")];
    Element { class: Some(classes[destination.kind() as usize]), ..Element::parent("destination", fields) }
}

fn connection(id: &ConnectionId) -> Element {
    Element::parent("connectionId", plain("value", id.name().to_str()))
}

fn consumer(id: &ConsumerId) -> Element {
    member("consumerId", id.connection(), id.session(), id.value())
}

fn producer(id: &ProducerId) -> Element {
    member("producerId", id.connection(), id.session(), id.value())
}

fn member(name: &str, connection: &Text, session: i64, value: i64) -> Element {
    let fields =
        [plain("connectionId", connection.to_str()), plain("sessionId", session), plain("value", value)];
    Element::parent(name, fields.into_iter().flatten())
}

fn object(id: &ObjectId) -> Option<Element> {
    let (class, fields) = (ConnectionId::from_object(id).map(|id| ("ConnectionId", connection(&id))))
        .or_else(|| ConsumerId::from_object(id).map(|id| ("ConsumerId", consumer(&id))))
        .or_else(|| ProducerId::from_object(id).map(|id| ("ProducerId", producer(&id))))?;
    Some(Element { name: "objectId".into(), class: Some(class), ..fields })
}
