"""Gives each fuzz target valid inputs to start from."""

import hashlib
import json
from pathlib import Path

HERE = Path(__file__).parent
VECTORS = HERE.parent / "vectors"

SELECTORS = [
    "int BETWEEN -70000 AND 0x1F * 2.5e3 OR NOT (long % 7 <> 010L) -- comment",
    "string LIKE 't_x!%%' ESCAPE '!' AND string NOT IN ('a', 'b''c') AND missing IS NOT NULL",
    "JMSCorrelationID = 'c' AND (JMSPriority / float >= 0 /* comment */ OR boolean = TRUE)",
    "convert_string_expressions:string + 'x' > byte - short AND JMSDeliveryMode = 'PERSISTENT'",
]
URIS = [
    "tcp://0.0.0.0:61616?maximumConnections=1000&wireFormat.maxFrameSize=104857600",
    "stomp+nio+ssl://[::1]:61612?needClientAuth=true&transport.defaultHeartBeat=5000,0",
    "ws://localhost:0?transport.hbGracePeriodMultiplier=1.5&soWriteTimeout=5s&trace=%74rue",
    "failover:(tcp://a:1?jms.userName=u,ssl://b:2)?randomize=false&backOffMultiplier=2.5",
]
SEND = "SEND\ndestination:/queue/a\n"
MAP = (
    '{"map":{"entry":[{"string":["k","\\u00e9"]},{"string":"l","list":{"byte-array":"AQ==","double":1e9}}]}}'
)
STOMP = [
    (
        f"SUBSCRIBE\nid:1\ndestination:/queue/*\nack:client\nselector:k > 1\nreceipt:r\n\n\0{SEND}k:2\npersistent:true\n\nx\0"
        "BEGIN\ntransaction:t\n\n\0ACK\nid:1-1\ntransaction:t\n\n\0ABORT\ntransaction:t\n\n\0NACK\nid:1-1\n\n\0"
    ),
    (
        "SUBSCRIBE\nid:1\ndestination:/topic/a,/topic/b\nactivemq.subscriptionName:d\nactivemq.retroactive:true\n\n\0"
        "SEND\ndestination:/topic/a\ncontent-length:1\nreply-to:/temp-queue/r\nexpires:1700000000005\n\n\0\0"
        "UNSUBSCRIBE\nid:1\n\n\0UNSUBSCRIBE\nid:1\nactivemq.subscriptionName:d\n\n\0"
    ),
    (
        f"SUBSCRIBE\nid:1\ndestination:a\ntransformation:jms-xml\n\n\0{SEND}transformation:jms-map-json\n\n{MAP}\0"
        f"{SEND}transformation:jms-map-xml\n\n<map><entry><string>&lt;&#x41;</string><null/></entry></map>\0"
    ),
    (
        f"{SEND}AMQ_SCHEDULED_DELAY:1\nAMQ_SCHEDULED_PERIOD:2\nAMQ_SCHEDULED_REPEAT:3\nJMSXGroupID:g\nJMSXGroupSeq:-1\n\n\0"
        f"{SEND}AMQ_SCHEDULED_CRON:*/5 1-3 * * 1\npriority:9\n\n\0SUBSCRIBE\nid:1\ndestination:a\nbrowser:true\n\n\0"
        "SEND\ndestination:/topic/ActiveMQ.Scheduler.Management\nAMQ_SCHEDULER_ACTION:BROWSE\nreply-to:/queue/a\n\n\0"
    ),
    (
        "SUBSCRIBE\nid:1\ndestination:/topic/ActiveMQ.Advisory.>\nactivemq.prefetchSize:2\n\n\0"
        "SUBSCRIBE\nid:2\ndestination:Consumer.A.VirtualTopic.t\nactivemq.exclusive:true\n\n\0BEGIN\ntransaction:t\n\n\0"
        "SEND\ndestination:/topic/VirtualTopic.t\ntransaction:t\n\n\0COMMIT\ntransaction:t\n\n\0"
    ),
]
HTTP = [
    "GET /api/queues?name=a%20b HTTP/1.1\r\nHost: localhost:8161\r\nAuthorization: Basic YTpi\r\n\r\n",
    "POST /api/queues/a/purge HTTP/1.0\r\nOrigin: http://localhost\r\nContent-Length: 2\r\n\r\n{}",
]
WEBSOCKET = [
    (
        b"GET / HTTP/1.1\r\nHost: a\r\nOrigin: http://a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
        b"Sec-WebSocket-Protocol: v12.stomp\r\n\r\n"
    ),
    b"\x01\x81mask1\x89\x80mask\x80\xfe\x00\x7emask" + bytes(126) + b"\x88\x82mask\x03\xe8",
]
MQTT = [
    [
        (0x10, b"\0\4MQTT\4\4\0\x09\0\1c\0\1w\0\1x"),
        (0x82, b"\0\1\0\3a/#\2"),
        (0x35, b"\0\3a/b\0\1x"),
        *((kind, b"\0\1") for kind in (0x62, 0x50, 0x70, 0x40)),
        (0xA2, b"\0\2\0\3a/#"),
    ],
    [
        (0x10, b"\0\4MQTT\5\0\0\0\x0b\x11\0\0\0\x09\x21\0\1\x22\0\2\0\1c"),
        (0x82, b"\0\1\2\x0b\7\0\1#\x09\0\x0a$share/g/+\1"),
        (0x32, b"\0\1a\0\1\x17\x23\0\1\x26\0\1k\0\1v\x08\0\1r\x09\0\1\xff\2\0\0\0\1x"),
        (0xE0, b"\4\0"),
    ],
]
AMQP = [
    (0x10, [b"\xa1\1c"], b""),
    (0x11, [b"\x40", b"\x43", b"\x52\2", b"\x52\2"], b""),
    (0x12, [b"\xa1\1s", b"\x43", b"\x42", *[b"\x40"] * 3, b"\0\x53\x29\xc0\4\1\xa1\1q"], b""),
    (0x12, [b"\xa1\1r", b"\x52\1", b"\x41", *[b"\x40"] * 2, b"\0\x53\x28\xc0\4\1\xa1\1q"], b""),
    (0x12, [b"\xa1\1t", b"\x52\2", b"\x42", *[b"\x40"] * 3, b"\0\x53\x30\x45"], b""),
    (0x14, [b"\x52\2", b"\x43"], b"\0\x53\x77\0\x53\x31\x45"),
    (0x14, [b"\x43", b"\x52\1"], b"\0\x53\x73\xc0\3\1\x53\7\0\x53\x77\xc1\5\2\xa1\1k\x45"),
    (0x13, [b"\x43", b"\x52\2", b"\x43", b"\x43", b"\x52\1", b"\x43", b"\x52\3", b"\x40", b"\x41"], b""),
    (
        0x15,
        [
            b"\x41",
            b"\x43",
            b"\x40",
            b"\x41",
            b"\0\x53\x34\xc0\x0f\2\xa0\x08" + bytes(7) + b"\1\0\x53\x24\x45",
        ],
        b"",
    ),
    (0x16, [b"\x52\2", b"\x41"], b""),
    (0x18, [], b""),
]


def amqp_frame(code, fields, payload):
    body = bytes([0, 0x53, code, 0xC0, 1 + sum(map(len, fields)), len(fields)]) + b"".join(fields) + payload
    return bytes([0, 0, 0, 8 + len(body), 2, 0, 0, 0]) + body


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def with_format(frames):
    """Behind the byte that names the format of the last one."""
    last = frames[-1]
    choice = last["version"] | last["tight"] << 4 | last.get("stackTraces", True) << 5 | last["cache"] << 7
    return bytes([choice]) + b"".join(bytes.fromhex(frame["hex"]) for frame in frames)


def seeds():
    conversations = [
        with_format([frame for frame in lines(path) if frame["direction"] == "client-to-broker"][1:])
        for path in VECTORS.glob("conversations/*.jsonl")
    ]
    fields = ("marshalledProperties", "content")
    maps = [
        bytes.fromhex(line["value"][field] or "")
        for line in lines(VECTORS / "bodies.jsonl")
        for field in fields
    ]
    connect = "\xffCONNECT\naccept-version:1.2\nclient-id:c\nheart-beat:0,100\n\n\0"
    return {
        "openwire": [with_format([frame]) for frame in lines(VECTORS / "v12.jsonl")] + conversations,
        "broker": conversations,
        "properties": maps,
        "selector": [text.encode() + b"\0" + maps[0] for text in SELECTORS],
        "uri": [text.encode() for text in URIS],
        "stomp": [f"{connect}{text}DISCONNECT\nreceipt:r\n\n\0".encode("latin-1") for text in STOMP],
        "mqtt": [b"\xff" + b"".join(bytes([kind, len(it)]) + it for kind, it in talk) for talk in MQTT],
        "amqp": [b"\xffAMQP\0\1\0\0" + b"".join(amqp_frame(*it) for it in AMQP)],
        "http": [text.encode() for text in HTTP],
        "websocket": WEBSOCKET,
        "recovery": [bytes(range(kind, kind + 10)) for kind in range(16)],
    }


for target, inputs in seeds().items():
    corpus = HERE / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    for data in inputs:
        (corpus / hashlib.sha256(data).hexdigest()[:16]).write_bytes(data)
