"""Qpid Proton, alone and with the other protocols. Its links are named and described as Qpid JMS has them."""

import os
import time
import uuid

import proton
import served
from proton import Delivery, Described, Message, Terminus, symbol, ulong
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import AtMostOnce, Container, Copy, Filter, LinkOption, Selector
from proton.utils import BlockingConnection, ConnectionClosed, LinkDetached
from served import PATIENCE, TEXT, WIRELOOP, run

VALUES = [
    *(None, True, proton.ubyte(255), proton.ushort(65535), proton.uint(2**32 - 1), ulong(2**64 - 1)),
    *(proton.byte(-128), proton.short(-1), proton.int32(-(2**31)), 2**63 - 1, proton.float32(0.5), 1e300),
    *(proton.decimal32(1), proton.decimal64(2), proton.decimal128(bytes(range(16))), proton.char("😀")),
    *(proton.timestamp(1), uuid.UUID(int=1), b"\0\xff", TEXT, symbol("name"), [1, [TEXT]], {1: {"a": None}}),
    *(proton.Array(proton.UNDESCRIBED, proton.Data.INT, 1, 2), Described(symbol("mine"), [1])),
]


class Source(LinkOption):
    def __init__(self, *capabilities, is_durable=False):
        self.capabilities, self.is_durable = list(map(symbol, capabilities)), is_durable

    def apply(self, link):
        link.source.durability = Terminus.DELIVERIES if self.is_durable else Terminus.NONDURABLE
        if self.capabilities:
            link.source.capabilities.put_object(
                proton.Array(proton.UNDESCRIBED, proton.Data.SYMBOL, *self.capabilities)
            )


class Lookup(LinkOption):
    def apply(self, link):
        link.source.type = Terminus.UNSPECIFIED


class Case(served.Case):
    schemes = ("amqp",)

    def connect(self, name=None, url=None, **options):
        container = Container()
        container.container_id = name or str(uuid.uuid4())
        connection = BlockingConnection(url or self.url("amqp"), PATIENCE, container, **options)
        self.addCleanup(connection.container.stop)
        return connection

    def send(self, address, *messages):
        connection = self.connect()
        sender = connection.create_sender(address)
        for message in messages:
            sender.send(message if isinstance(message, Message) else Message(message, durable=True))
        connection.close()

    def drain(self, receiver, settle=lambda it: it.accept()):
        """Returns the messages that are there now."""
        receiver.link.drain(10_000)
        receiver.connection.wait(lambda: not receiver.link.draining() and not receiver.link.queued)
        messages = [message for message, _ in receiver.fetcher.incoming]
        for _ in messages:
            receiver.fetcher.pop()
            if receiver.fetcher.unsettled:
                settle(receiver)
        return messages

    def bodies(self, receiver):
        return [message.body for message in self.drain(receiver)]

    def receiver(self, address, connection=None, **options):
        return (connection or self.connect()).create_receiver(address, credit=0, **options)

    def refusal(self, action, kind=LinkDetached):
        with self.assertRaises(kind) as caught:
            action()
        return caught.exception.condition


class Messages(Case):
    def test_every_type_arrives_byte_for_byte_after_a_kill(self):
        sent = [Message(value, id=ulong(7), properties={"value": value}, durable=True) for value in VALUES]
        sent.append(Message(os.urandom(3 << 20), id=uuid.uuid4(), inferred=True, durable=True))
        self.send("q", *sent)
        self.crash()
        received = self.drain(self.receiver("q", self.connect(max_frame_size=1024)))
        self.assertEqual([it.encode() for it in received], [it.encode() for it in sent])

    def test_a_small_session_window_holds_deliveries_back_and_loses_none(self):
        bodies = [bytes([number]) * 3000 for number in range(200)]
        self.send("q", *bodies)
        connection = self.connect(max_frame_size=1024)
        session = connection.conn.session()
        session.incoming_capacity = 8192
        session.open()
        connection.conn._session_policy = type("Policy", (), {"session": lambda *_: session})()
        self.assertEqual(self.bodies(self.receiver("q", connection)), bodies)

    def test_the_four_outcomes(self):
        def modify(is_undeliverable):
            def settle(receiver):
                state = receiver.fetcher.unsettled[0].local
                state.failed, state.undeliverable = True, is_undeliverable
                receiver.settle(Delivery.MODIFIED)

            return settle

        self.send("q", "first")
        receiver = self.receiver("q")
        steps = [lambda it: it.release(delivered=False), modify(False), modify(True), None]
        self.assertEqual(
            [[it.delivery_count for it in self.drain(receiver, step)] for step in steps], [[0], [0], [1], []]
        )
        for body, settle in [("second", lambda it: it.reject()), ("third", lambda it: it.accept())]:
            self.send("q", body)
            self.drain(receiver, settle)
        receiver.connection.close()
        self.crash()
        self.assertEqual(
            [self.bodies(self.receiver(it)) for it in ["q", "ActiveMQ.DLQ"]], [[], ["first", "second"]]
        )

    def test_presettled_links_carry_more_than_one_grant_of_credit(self):
        connection = self.connect()
        sender = connection.create_sender("q", options=AtMostOnce())
        for number in range(2500):
            connection.wait(lambda: sender.credit > 0)
            sender.send(Message(number))
        connection.close()
        self.assertEqual(self.bodies(self.receiver("q", options=AtMostOnce())), list(range(2500)))

    def test_a_reply_goes_through_the_relay_to_a_dynamic_node_which_ends_with_its_link(self):
        inbox, relay = self.receiver(None, dynamic=True), self.connect().create_sender(None)
        reply = Message("pong", address=inbox.remote_source.address)
        relay.send(reply)
        self.assertEqual(self.bodies(inbox), ["pong"])
        inbox.close()
        self.assertEqual(relay.send(reply, error_states=[]).remote.condition.name, "amqp:not-found")

    def test_selectors_browsers_and_no_local(self):
        self.send("q", *(Message(n, properties={"n": proton.uint(n)}, subject="s") for n in range(4)))
        self.assertEqual(self.bodies(self.receiver("q", options=Copy())), [0, 1, 2, 3])
        self.assertEqual(self.bodies(self.receiver("q", options=Selector("n > 1 AND JMSType = 's'"))), [2, 3])
        for address in ["q", "topic://t"]:
            self.assertEqual(
                self.refusal(lambda it=address: self.receiver(it, options=Selector("n >"))),
                "amqp:invalid-field",
            )
        no_local = Filter({symbol("no-local"): Described(ulong(0x468C00000003), "NoLocalFilter{}")})
        receiver = self.receiver("topic://t", options=no_local)
        receiver.connection.create_sender("topic://t").send(Message("own"))
        self.send("topic://t", "foreign")
        self.assertEqual(self.bodies(receiver), ["foreign"])

    def test_expiry_and_groups_apply(self):
        expired = Message("expired", expiry_time=time.time() - 1)
        self.send("q", expired, Message(1, group_id="g"))
        owner, other = self.receiver("q"), self.receiver("q")
        self.assertEqual(self.bodies(owner), [1])
        self.send("q", Message(2, group_id="g"))
        self.assertEqual([self.bodies(other), self.bodies(owner)], [[], [2]])

    def test_a_scheduled_message_outlives_a_kill_and_comes_unchanged_at_its_time(self):
        due = int(time.time() * 1000) + 1500
        sent = Message({"a": ulong(1)}, durable=True, annotations={symbol("x-opt-delivery-time"): due})
        self.send("q", sent)
        self.crash()
        self.assertEqual(self.connect().create_receiver("q").receive().encode(), sent.encode())
        self.assertGreaterEqual(time.time() * 1000, due)


class Subscriptions(Case):
    def detach(self, receiver):
        receiver.link.detach()
        receiver.connection.close()

    def test_a_durable_link_is_kept_by_a_detach_found_by_its_name_and_deleted_by_a_close(self):
        options = [Source(is_durable=True), Selector("JMSPriority = 4")]
        self.detach(self.receiver("topic://t", self.connect("shop"), name="prices", options=options))
        self.send("topic://t", "kept", Message("other", priority=1, durable=True))
        self.crash()
        found = self.receiver(None, self.connect("shop"), name="prices", options=Lookup())
        self.assertEqual((found.remote_source.address, self.bodies(found)), ("topic://t", ["kept"]))
        found.close()
        self.assertEqual(
            self.refusal(lambda: self.receiver(None, found.connection, name="prices", options=Lookup())),
            "amqp:not-found",
        )

    def test_a_shared_durable_subscription_outlives_its_consumers_and_a_kill(self):
        def join(name):
            return self.receiver(
                "topic://t", name=name, options=Source("topic", "shared", "global", is_durable=True)
            )

        self.detach(join("work|global"))
        self.send("topic://t", 1, 2)
        self.crash()
        first, second = join("work|global"), join("work|global2")
        self.assertEqual([first.receive().body, second.receive().body], [1, 2])
        self.detach(second)
        first.close()
        self.assertEqual(self.api("subscriptions")["items"], [])

    def test_a_shared_volatile_subscription_belongs_to_its_container_and_ends_with_its_last_consumer(self):
        own, options = self.connect(), Source("topic", "shared")
        first, second = (
            self.receiver("topic://t", own, name=f"work|volatile{n}", options=options) for n in (1, 2)
        )
        foreign = self.receiver("topic://t", name="work|volatile1", options=options)
        self.send("topic://t", 1, 2)
        self.assertEqual([first.receive().body, second.receive().body, self.bodies(foreign)], [1, 2, [1, 2]])
        own.close()
        served.until(lambda: self.api("broker")["subscriptions"] == 1, "the end of one")
        self.crash()
        served.until(lambda: self.api("broker")["subscriptions"] == 0, "the end of the other")


class Worker(MessagingHandler, TransactionHandler):
    """Takes a message and sends a result in each transaction. It aborts the first, and leaves the third open."""

    def __init__(self, url):
        super().__init__(prefetch=0, auto_accept=False)
        self.url, self.seen = url, []

    def on_start(self, event):
        self.connection = event.container.connect(self.url, reconnect=False)
        self.receiver = event.container.create_receiver(self.connection, "in")
        self.sender = event.container.create_sender(self.connection, "out")
        self.on_transaction_committed(event)

    def on_transaction_committed(self, event):
        event.container.declare_transaction(self.connection, handler=self)

    on_transaction_aborted = on_transaction_committed

    def on_transaction_declared(self, event):
        self.transaction = event.transaction
        self.receiver.flow(1)

    def on_message(self, event):
        self.seen.append(event.message.body)
        self.transaction.send(self.sender, Message(len(self.seen), durable=True))
        self.transaction.accept(event.delivery)
        [self.transaction.abort, self.transaction.commit, self.connection.close][len(self.seen) - 1]()


class Connections(Case):
    schemes = ("amqp", "amqp+ssl", "ws", "auto")

    def test_only_a_committed_transaction_counts(self):
        self.send("in", "a", "b")
        Container(worker := Worker(self.url("amqp"))).run()
        self.crash()
        self.assertEqual(
            [worker.seen, *(self.bodies(self.receiver(it)) for it in ["in", "out"])],
            [["a", "a", "b"], ["b"], [2]],
        )

    def test_heart_beats_keep_an_idle_connection_open(self):
        receiver = self.connect(heartbeat=1).create_receiver("q")
        self.send("q", Message("late", annotations={symbol("x-opt-delivery-delay"): 2500}))
        self.assertEqual(receiver.receive().body, "late")

    def test_a_container_id_is_taken_only_once(self):
        self.connect("shop")
        self.assertEqual(
            self.refusal(lambda: self.connect("shop").wait(lambda: False), ConnectionClosed),
            "amqp:invalid-field",
        )

    def test_tls(self):
        domain = proton.SSLDomain(proton.SSLDomain.MODE_CLIENT)
        domain.set_trusted_ca_db(str(self.certificate))
        domain.set_peer_authentication(proton.SSLDomain.VERIFY_PEER)
        self.send("q", "secret")
        connection = self.connect(url=f"amqps://127.0.0.1:{self.ports['amqp+ssl']}", ssl_domain=domain)
        self.assertEqual(self.bodies(self.receiver("q", connection)), ["secret"])

    def test_rhea_works_over_tcp_and_websocket(self):
        where = {"AMQP_PORT": str(self.ports["amqp"]), "WEBSOCKET_URL": self.url("ws")}
        script = f"{os.environ['NODE_TESTS']}/rhea.test.mjs"
        self.assertIn("# fail 0", run("node", "--test-reporter=tap", script, env=os.environ | where))

    def test_one_port_serves_every_protocol(self):
        self.ports |= dict.fromkeys(["tcp", "stomp", "amqp"], self.ports["auto"])
        run(WIRELOOP, "send", "--url", self.url("tcp"), "q", "openwire")
        run(
            "mosquitto_pub",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.ports["auto"]),
            "-q",
            "1",
            "-t",
            "$queue/q",
            "-m",
            "mqtt",
        )
        connection, take = self.stomp("/queue/none")
        connection.send("/queue/q", "stomp", receipt="sent")
        take()
        self.assertEqual(self.bodies(self.receiver("q")), ["openwire", b"mqtt", b"stomp"])
        self.assertIn("AMQP", [row["protocol"] for row in self.api("connections")["items"]])


class OtherProtocols(Case):
    def test_java_reads_every_body_and_its_answers_outlive_a_kill(self):
        headers = {
            "id": uuid.UUID(int=1),
            "correlation_id": ulong(7),
            "subject": "order",
            "group_id": "g",
            "priority": 7,
        }
        typed = {"count": proton.uint(3), "name": symbol("s"), "ratio": 0.5}
        messages = {
            f"text={TEXT}": Message(TEXT, properties=typed, **headers),
            "text={}": Message(b"{}", inferred=True, content_type="application/json"),
            "map=3": Message({"count": 3}),
            f"stream={TEXT}": Message([TEXT, 1]),
            "bytes=00ff": Message(b"\0\xff", inferred=True, reply_to="answers", correlation_id=b"\1"),
        }
        for message in messages.values():
            message.durable = True
        self.send("q", *messages.values())
        self.crash()
        seen = self.java("q", len(messages))
        lines = [seen() for _ in messages]
        self.assertEqual([body for body, line in zip(messages, lines) if body in line], list(messages))
        expected = {
            f"id=ID:AMQP_UUID:{uuid.UUID(int=1)}",
            "correlation=AMQP_ULONG:7",
            "type=order",
            "group=g",
            "priority=7",
        }
        self.assertLessEqual(expected | {"count:Integer=3", "name:String=s", "ratio:Double=0.5"}, lines[0])
        self.assertEqual(seen(), {""})
        self.crash()
        answers = self.drain(self.receiver("answers"))
        self.assertEqual([it.body for it in answers], [TEXT, b"\0\xff", {"count": 3}, [TEXT, 7]])
        first = answers[0]
        self.assertEqual(
            [first.correlation_id, first.subject, first.properties, first.address],
            [b"\1", "answer", {"count": 3}, "queue://answers"],
        )

    def test_stomp_reads_and_writes_the_same_destinations(self):
        (connection, take), receiver = self.stomp("/topic/up"), self.connect().create_receiver("down")
        self.send("topic://up", Message(TEXT, properties={"n": 1}))
        frame = take()
        self.assertEqual((frame.body, frame.headers["n"]), (TEXT.encode(), "1"))
        connection.send("/queue/down", TEXT, headers={"amq-msg-type": "text", "colour": "red"})
        message = receiver.receive()
        self.assertEqual((message.body, message.properties["colour"]), (TEXT, "red"))


class Users(Case):
    has_users = True

    def test_logins_and_permissions_apply(self):
        def log_in(password):
            return self.connect(
                user="shop", password=password, allowed_mechs="PLAIN", allow_insecure_mechs=True
            )

        with self.assertRaisesRegex(proton.ConnectionException, "unauthorized-access"):
            log_in("wrong")
        self.assertEqual(
            self.refusal(lambda: self.connect().wait(lambda: False), ConnectionClosed),
            "amqp:unauthorized-access",
        )
        connection = log_in("secret")
        for create in [connection.create_sender, connection.create_receiver]:
            self.assertEqual(self.refusal(lambda it=create: it("bank")), "amqp:unauthorized-access")
        connection.create_sender("shop.orders").send(Message("tea"))
        self.assertEqual(self.bodies(self.receiver("shop.orders", connection)), ["tea"])
