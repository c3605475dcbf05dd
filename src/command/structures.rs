//! Every OpenWire structure, with its fields in wire order.

use bytes::Bytes;

use super::field::{Array, layouts};
use super::{
    BodyKind, BrokerId, ConnectionId, ConsumerId, Destination, Field, Malformed, Millis, Nested, ObjectId,
    ProducerId, SessionId, Sink, Source, Text, Throwable, TransactionId,
};

layouts! {
    /// What every command starts with.
    #[derive(Copy)]
    Header {
        command_id: i32,
        response_required: bool,
    }

    /// An envelope, with property and body bytes that stay opaque to the broker.
    Message {
        kind: BodyKind as implied,
        blob: Option<Box<Blob>> as implied,
        header: Header,
        producer_id: Option<ProducerId> as cached,
        destination: Option<Destination> as cached,
        transaction_id: Option<TransactionId> as cached,
        original_destination: Option<Destination> as cached,
        message_id: Option<MessageId>,
        original_transaction_id: Option<TransactionId> as cached,
        group_id: Option<Text>,
        group_sequence: i32,
        correlation_id: Option<Text>,
        persistent: bool,
        /// When the message expires. 0 means never.
        expiration: Millis,
        priority: i8,
        reply_to: Option<Destination>,
        timestamp: Millis,
        jms_type: Option<Text>,
        content: Option<Bytes>,
        /// A primitive map.
        marshalled_properties: Option<Bytes>,
        /// The payload of an advisory.
        data_structure: Option<Box<Command>>,
        target_consumer_id: Option<ConsumerId> as cached,
        compressed: bool,
        redelivery_counter: i32,
        broker_path: Array<BrokerId>,
        arrival: i64,
        user_id: Option<Text>,
        received_by_bridge: bool,
        droppable: bool where 2..,
        cluster: Array<BrokerId> where 3..,
        broker_in_time: Millis where 3..,
        broker_out_time: Millis as departure where 3..,
        group_first_for_consumer: bool where 10..,
    }

    /// The extra fields of a blob message.
    Blob {
        remote_blob_url: Option<Text>,
        mime_type: Option<Text>,
        deleted_by_broker: bool,
    }

    MessageId {
        /// A foreign id, which replaces the text form.
        text_view: Option<Text> where 10..,
        producer_id: Option<ProducerId> as cached,
        producer_sequence_id: i64,
        /// The broker sets this field, which is not part of the id's identity.
        broker_sequence_id: i64,
    }

    #[derive(Eq, Hash)]
    LocalTransactionId {
        value: i64,
        connection_id: Option<ConnectionId> as cached,
    }

    #[derive(Eq, Hash)]
    XaTransactionId {
        format_id: i32,
        global_transaction_id: Option<Bytes>,
        branch_qualifier: Option<Bytes>,
    }

    WireFormatInfo {
        magic: [u8; 8],
        version: i32,
        marshalled_properties: Option<Bytes>,
    }

    BrokerInfo {
        header: Header,
        broker_id: Option<BrokerId> as cached,
        broker_url: Option<Text>,
        peer_broker_infos: Array<BrokerInfo>,
        broker_name: Option<Text>,
        slave_broker: bool,
        master_broker: bool,
        fault_tolerant_configuration: bool,
        duplex_connection: bool where 2..,
        network_connection: bool where 2..,
        connection_id: i64 where 2..,
        broker_upload_url: Option<Text> where 3..,
        network_properties: Option<Text> where 3..,
    }

    ConnectionInfo {
        header: Header,
        connection_id: Option<ConnectionId> as cached,
        client_id: Option<Text>,
        password: Option<Text>,
        user_name: Option<Text>,
        broker_path: Array<BrokerId>,
        broker_master_connector: bool,
        manageable: bool,
        client_master: bool where 2..,
        fault_tolerant: bool where 6..,
        failover_reconnect: bool where 6..,
        client_ip: Option<Text> where 8..,
    }

    SessionInfo {
        header: Header,
        session_id: Option<SessionId> as cached,
    }

    ConsumerInfo {
        header: Header,
        consumer_id: Option<ConsumerId> as cached,
        browser: bool,
        destination: Option<Destination> as cached,
        prefetch_size: i32,
        maximum_pending_message_limit: i32,
        dispatch_async: bool,
        selector: Option<Text>,
        client_id: Option<Text> where 10..,
        subscription_name: Option<Text>,
        no_local: bool,
        exclusive: bool,
        retroactive: bool,
        priority: i8,
        broker_path: Array<BrokerId>,
        additional_predicate: Option<Box<NetworkBridgeFilter>>,
        network_subscription: bool,
        optimized_acknowledge: bool,
        no_range_acks: bool,
        network_consumer_path: Array<ConsumerId> where 4..,
    }

    ProducerInfo {
        header: Header,
        producer_id: Option<ProducerId> as cached,
        /// The destination is `None` for an anonymous producer.
        destination: Option<Destination> as cached,
        broker_path: Array<BrokerId>,
        dispatch_async: bool where 2..,
        window_size: i32 where 3..,
    }

    TransactionInfo {
        header: Header,
        connection_id: Option<ConnectionId> as cached,
        transaction_id: Option<TransactionId> as cached,
        /// One of the constants of this type.
        step: u8,
    }

    DestinationInfo {
        header: Header,
        connection_id: Option<ConnectionId> as cached,
        destination: Option<Destination> as cached,
        /// One of the constants of this type.
        operation_type: u8,
        timeout: i64,
        broker_path: Array<BrokerId>,
    }

    RemoveSubscriptionInfo {
        header: Header,
        connection_id: Option<ConnectionId> as cached,
        subscription_name: Option<Text>,
        client_id: Option<Text>,
    }

    KeepAliveInfo {
        header: Header,
    }

    ShutdownInfo {
        header: Header,
    }

    RemoveInfo {
        header: Header,
        object_id: Option<ObjectId> as cached,
        /// The `broker_sequence_id` that the application saw last, or a constant of this type.
        last_delivered_sequence_id: i64 where 5..,
    }

    ControlCommand {
        header: Header,
        command: Option<Text>,
    }

    FlushCommand {
        header: Header,
    }

    ConnectionError {
        header: Header,
        exception: Option<Box<Throwable>>,
        connection_id: Option<ConnectionId>,
    }

    ConsumerControl {
        header: Header,
        destination: Option<Destination> where 6..,
        close: bool,
        consumer_id: Option<ConsumerId>,
        prefetch: i32,
        flush: bool where 2..,
        start: bool where 2..,
        stop: bool where 2..,
    }

    ConnectionControl {
        header: Header,
        close: bool,
        exit: bool,
        fault_tolerant: bool,
        resume: bool,
        suspend: bool,
        connected_brokers: Option<Text> where 6..,
        reconnect_to: Option<Text> where 6..,
        rebalance_connection: bool where 6..,
        token: Option<Bytes> where 8..,
    }

    ProducerAck {
        header: Header,
        producer_id: Option<ProducerId>,
        size: i32,
    }

    MessagePull {
        header: Header,
        consumer_id: Option<ConsumerId> as cached,
        destination: Option<Destination> as cached,
        /// The timeout in milliseconds. 0 waits for ever, and -1 does not wait.
        timeout: i64,
        correlation_id: Option<Text> where 3..,
        message_id: Option<MessageId> where 3..,
    }

    MessageDispatch {
        header: Header,
        consumer_id: Option<ConsumerId> as cached,
        destination: Option<Destination> as cached,
        /// A dispatch without a message ends a browse, or a pull that found nothing.
        message: Option<Box<Message>>,
        redelivery_counter: i32,
    }

    MessageAck {
        header: Header,
        destination: Option<Destination> as cached,
        transaction_id: Option<TransactionId> as cached,
        consumer_id: Option<ConsumerId> as cached,
        /// One of the constants of this type.
        ack_type: u8,
        first_message_id: Option<MessageId>,
        last_message_id: Option<MessageId>,
        message_count: i32,
        poison_cause: Option<Box<Throwable>> where 7..,
    }

    Response {
        header: Header,
        correlation_id: i32,
    }

    ExceptionResponse {
        header: Header,
        correlation_id: i32,
        exception: Option<Box<Throwable>>,
    }

    DataArrayResponse {
        header: Header,
        correlation_id: i32,
        data: Array<Command>,
    }

    IntegerResponse {
        header: Header,
        correlation_id: i32,
        result: i32,
    }
}

// These structures never pass between a client and a broker by themselves, but may be nested in ones that do.
layouts! {
    DataResponse {
        header: Header,
        correlation_id: i32,
        data: Option<Box<Command>>,
    }

    DiscoveryEvent {
        service_name: Option<Text>,
        broker_name: Option<Text>,
    }

    JournalTopicAck {
        destination: Option<Destination>,
        message_id: Option<MessageId>,
        message_sequence_id: i64,
        subscription_name: Option<Text>,
        client_id: Option<Text>,
        transaction_id: Option<TransactionId>,
    }

    JournalQueueAck {
        destination: Option<Destination>,
        message_ack: Option<Box<MessageAck>>,
    }

    JournalTrace {
        message: Option<Text>,
    }

    JournalTransaction {
        transaction_id: Option<TransactionId>,
        step: u8,
        was_prepared: bool,
    }

    SubscriptionInfo {
        client_id: Option<Text>,
        destination: Option<Destination> as cached,
        selector: Option<Text>,
        subscription_name: Option<Text>,
        subscribed_destination: Option<Destination> where 3..,
        no_local: bool where 11..,
    }

    PartialCommand {
        command_id: i32,
        data: Option<Bytes>,
    }

    LastPartialCommand {
        partial: PartialCommand,
    }

    ReplayCommand {
        header: Header,
        first_nak_number: i32,
        last_nak_number: i32,
    }

    MessageDispatchNotification {
        header: Header,
        consumer_id: Option<ConsumerId> as cached,
        destination: Option<Destination> as cached,
        delivery_sequence_id: i64,
        message_id: Option<MessageId>,
    }

    NetworkBridgeFilter {
        network_ttl: i32 where ..10,
        network_broker_id: Option<BrokerId> as cached,
        message_ttl: i32 where 10..,
        consumer_ttl: i32 where 10..,
    }

    BrokerSubscriptionInfo {
        header: Header,
        broker_id: Option<BrokerId>,
        broker_name: Option<Text>,
        subscription_infos: Array<ConsumerInfo>,
    }
}

impl TransactionInfo {
    pub const BEGIN: u8 = 0;
    pub const PREPARE: u8 = 1;
    pub const COMMIT_ONE_PHASE: u8 = 2;
    pub const COMMIT_TWO_PHASE: u8 = 3;
    pub const ROLLBACK: u8 = 4;
    pub const RECOVER: u8 = 5;
    pub const FORGET: u8 = 6;
    pub const END: u8 = 7;
}

impl DestinationInfo {
    pub const ADD: u8 = 0;
    pub const REMOVE: u8 = 1;
}

impl RemoveInfo {
    pub const NONE_DELIVERED: i64 = -1;
    pub const UNKNOWN_DELIVERED: i64 = -2;
}

impl MessageAck {
    pub const CODE: u8 = 22;

    pub const DELIVERED: u8 = 0;
    pub const POISON: u8 = 1;
    pub const STANDARD: u8 = 2;
    pub const REDELIVERED: u8 = 3;
    pub const INDIVIDUAL: u8 = 4;
    pub const EXPIRED: u8 = 6;
}

/// Gives each structure its type code, and declares [`Command`] as any one of them.
macro_rules! type_codes {
    (with_header { $($command:ident = $command_code:literal,)* } bare { $($bare:ident = $bare_code:literal,)* }) => {
        type_codes!(@all $($command = $command_code,)* $($bare = $bare_code,)*);

        impl Command {
            /// Returns the header, or the default one for a structure that has none.
            #[inline]
            pub fn header(&self) -> Header {
                match self {
                    Self::Message(message) => message.header,
                    Self::Internal(internal) => internal.header,
                    $(Self::$command(command) => command.header,)*
                    _ => Header::default(),
                }
            }

            pub fn header_mut(&mut self) -> Option<&mut Header> {
                match self {
                    Self::Message(message) => Some(&mut message.header),
                    Self::Internal(internal) => Some(&mut internal.header),
                    $(Self::$command(command) => Some(&mut command.header),)*
                    _ => None,
                }
            }
        }
    };
    (@all $($name:ident = $code:literal,)*) => {
        /// Any structure: the content of a frame, or of a field that takes them all.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Command {
            Message(Box<Message>),
            Id(ObjectId),
            Internal(Box<super::internal::Internal>),
            $($name($name),)*
        }

        impl Command {
            /// The name of the structure that has this type code.
            pub fn name_of(code: u8) -> Option<&'static str> {
                match code {
                    $($code => Some(stringify!($name)),)*
                    BodyKind::FIRST_CODE..=BodyKind::LAST_CODE => Some("Message"),
                    100..=103 | 111 | 112 | 120..=124 => Some("Id"),
                    _ => None,
                }
            }
        }

        impl Nested for Command {
            #[inline]
            fn code(&self) -> u8 {
                match self {
                    Self::Message(message) => message.code(),
                    Self::Id(id) => id.code(),
                    Self::Internal(_) => 0,
                    $(Self::$name(_) => $code,)*
                }
            }

            fn read_fields<'a>(code: u8, source: &mut impl Source<'a>) -> Result<Self, Malformed> {
                source.descend(|source| match code {
                    BodyKind::FIRST_CODE..=BodyKind::LAST_CODE => Nested::read_fields(code, source).map(Self::Message),
                    $($code => Field::read(source).map(Self::$name),)*
                    _ if Self::name_of(code).is_some() => Nested::read_fields(code, source).map(Self::Id),
                    _ => Err(Malformed::UnknownType(code)),
                })
            }

            fn write_fields(&self, sink: &mut impl Sink) {
                match self {
                    Self::Message(message) => message.write_fields(sink),
                    Self::Id(id) => id.write_fields(sink),
                    Self::Internal(_) => {}
                    $(Self::$name(structure) => structure.write(sink),)*
                }
            }
        }

        $(
            impl Nested for $name {
                #[inline]
                fn code(&self) -> u8 {
                    $code
                }
                #[inline]
                fn read_fields<'a>(code: u8, source: &mut impl Source<'a>) -> Result<Self, Malformed> {
                    if code == $code { source.descend(Field::read) } else { Err(Malformed::MisplacedType(code)) }
                }
                #[inline]
                fn refill_fields<'a>(
                    target: &mut Option<Self>,
                    code: u8,
                    source: &mut impl Source<'a>,
                ) -> Result<(), Malformed> {
                    match code {
                        $code => source.descend(|source| target.get_or_insert_default().refill(source)),
                        _ => Err(Malformed::MisplacedType(code)),
                    }
                }
                #[inline]
                fn write_fields(&self, sink: &mut impl Sink) {
                    self.write(sink);
                }
            }

            impl From<$name> for Command {
                fn from(structure: $name) -> Self {
                    Self::$name(structure)
                }
            }
        )*
    };
}

type_codes! {
    with_header {
        BrokerInfo = 2,
        ConnectionInfo = 3,
        SessionInfo = 4,
        ConsumerInfo = 5,
        ProducerInfo = 6,
        TransactionInfo = 7,
        DestinationInfo = 8,
        RemoveSubscriptionInfo = 9,
        KeepAliveInfo = 10,
        ShutdownInfo = 11,
        RemoveInfo = 12,
        ControlCommand = 14,
        FlushCommand = 15,
        ConnectionError = 16,
        ConsumerControl = 17,
        ConnectionControl = 18,
        ProducerAck = 19,
        MessagePull = 20,
        MessageDispatch = 21,
        MessageAck = 22,
        Response = 30,
        ExceptionResponse = 31,
        DataResponse = 32,
        DataArrayResponse = 33,
        IntegerResponse = 34,
        ReplayCommand = 65,
        MessageDispatchNotification = 90,
        BrokerSubscriptionInfo = 92,
    }
    bare {
        WireFormatInfo = 1,
        DiscoveryEvent = 40,
        JournalTopicAck = 50,
        JournalQueueAck = 52,
        JournalTrace = 53,
        JournalTransaction = 54,
        SubscriptionInfo = 55,
        PartialCommand = 60,
        LastPartialCommand = 61,
        NetworkBridgeFilter = 91,
        MessageId = 110,
    }
}
