"""Real MQTT clients on all three versions."""

import json
import os
import queue
import subprocess
import uuid

import served
from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from served import PATIENCE, TEXT, WIRELOOP, run, until

VERSIONS = {"mqttv31": paho.MQTTv31, "mqttv311": paho.MQTTv311, "mqttv5": paho.MQTTv5}


def properties(kind, **values):
    made = Properties(kind)
    for name, value in values.items():
        setattr(made, name, value)
    return made


class Client(paho.Client):
    def __init__(self, version, name, is_stored):
        super().__init__(name, None if version == paho.MQTTv5 else not is_stored, protocol=version)
        self.inbox, self.answers = queue.Queue(), queue.Queue()
        self.on_message = lambda _client, _data, message: self.inbox.put(message)
        self.on_connect = lambda _client, _data, flags, code, *_: self.answers.put((flags, code))
        self.on_subscribe = lambda _client, _data, _id, codes, *_: self.answers.put(codes[0])
        self.reconnect_delay_set(0.05, 0.2)

    def answer(self):
        return self.answers.get(timeout=PATIENCE)

    def follow(self, topic, qos):
        self.subscribe(topic, qos)
        code = self.answer()
        return getattr(code, "value", code)

    def take(self):
        return self.inbox.get(timeout=PATIENCE)


class Case(served.Case):
    schemes = ("mqtt", "ws")

    def connect(self, version=paho.MQTTv5, name=None, is_stored=False, password=None):
        client, options = Client(version, name or uuid.uuid4().hex[:20], is_stored), {}
        if version == paho.MQTTv5 and is_stored:
            lasting = properties(PacketTypes.CONNECT, SessionExpiryInterval=3600)
            options = {"clean_start": False, "properties": lasting}
        if password:
            client.username_pw_set("shop", password)
        client.connect("127.0.0.1", self.ports["mqtt"], **options)
        client.loop_start()
        self.addCleanup(client.disconnect)
        client.flags, client.code = client.answer()
        return client


class Clients(Case):
    schemes = ("mqtt", "mqtt+ssl", "ws")

    def test_mosquittos_clients_get_retained_and_stored_messages_after_a_kill(self):
        def mosquitto(tool, version, *flags):
            where = ["-h", "localhost", "-p", str(self.ports["mqtt+ssl"]), "--cafile", self.certificate]
            return run(f"mosquitto_{tool}", *where, "-V", version, *flags)

        for version in VERSIONS:
            mosquitto("sub", version, "-c", "-i", version, "-q", "2", "-t", f"{version}/#", "-E")
            for qos in "12":
                mosquitto("pub", version, "-q", qos, "-t", f"{version}/{qos}", "-m", TEXT)
            mosquitto("pub", version, "-q", "1", "-r", "-t", f"state/{version}", "-m", "on")
        self.crash()
        for version in VERSIONS:
            stored = mosquitto("sub", version, "-c", "-i", version, "-t", "none", "-C", "2", "-F", "%q %p")
            self.assertEqual(sorted(stored.splitlines()), [f"1 {TEXT}", f"2 {TEXT}"])
            retained = mosquitto("sub", version, "-t", "state/+", "-C", "3", "-F", "%r %t %p")
            self.assertEqual(sorted(retained.splitlines()), [f"1 state/{it} on" for it in VERSIONS])

    def test_a_killed_client_leaves_its_will(self):
        watcher = self.connect()
        watcher.follow("will", 1)
        will = ["--will-topic", "will", "--will-payload", "gone", "-i", "doomed"]
        doomed = self.spawn(
            "mosquitto_sub", "-h", "127.0.0.1", "-p", str(self.ports["mqtt"]), "-t", "t", *will
        )
        until(lambda: self.api("connections?search=doomed")["items"], "the client")
        doomed.kill()
        self.assertEqual(watcher.take().payload, b"gone")

    def test_mqtt_js_works_over_websocket(self):
        script = f"{os.environ['NODE_TESTS']}/mqttjs.test.mjs"
        self.assertIn(
            "# pass 3",
            run("node", "--test-reporter=tap", script, env=os.environ | {"WEBSOCKET_URL": self.url("ws")}),
        )


class Sessions(Case):
    def test_qos_2_is_exactly_once_and_in_order_through_kills(self):
        for name, version in VERSIONS.items():
            with self.subTest(name):
                reader, writer = (self.connect(version, name + role, is_stored=True) for role in "rw")
                self.assertEqual(reader.follow(name, 2), 2)
                numbers = [b"%d" % number for number in range(600)]
                for number in numbers:
                    writer.publish(name, number, 2)
                seen = [reader.take().payload for _ in range(100)]
                self.crash()
                seen += [reader.take().payload for _ in numbers[100:]]
                writer.publish(name, "end", 2)
                self.assertEqual([*seen, reader.take().payload], [*numbers, b"end"])
                self.assertEqual(reader.answer()[0]["session present"], version != paho.MQTTv31)

    def test_operators_see_and_end_a_session(self):
        reader = self.connect(name="till", is_stored=True)
        reader.follow("prices/#", 1)
        self.assertEqual(self.api("connections")["items"][0]["protocol"], "MQTT")
        reader.disconnect()
        until(lambda: self.api("sessions")["items"][0]["offline_since"], "the goodbye")
        self.connect().publish("prices/tea", "3", 1, retain=True).wait_for_publish()
        [session] = self.api("sessions")["items"]
        self.assertEqual([session[key] for key in ("client_id", "subscriptions", "depth")], ["till", 1, 1])
        self.api("sessions/till", "DELETE")
        self.assertEqual(
            [self.api("broker")[key] for key in ("sessions", "subscriptions", "retained")], [0, 0, 1]
        )

    def test_bench_accounts_for_every_message(self):
        for flags in [[], ["--persistent", "--durable", "--producers=4", "--window=8"]]:
            report = run(
                WIRELOOP,
                "bench",
                "--url",
                self.url("mqtt"),
                "--topic",
                "--consumers=3",
                "--count=500",
                "--json",
                *flags,
            )
            self.assertEqual(json.loads(report)["received"], 1500)
        refusal = subprocess.run(
            [WIRELOOP, "bench", "--url", self.url("mqtt")], capture_output=True, check=False
        )
        self.assertIn(b"add --topic", refusal.stderr)


class OtherProtocols(Case):
    def test_java_answers_a_request_and_its_answers_outlive_a_kill(self):
        seen, device = self.java("topic://shop.*", 1), self.connect(name="device", is_stored=True)
        device.follow("answers/1", 1)
        device.disconnect()
        request = properties(
            PacketTypes.PUBLISH,
            ResponseTopic="answers/1",
            CorrelationData=b"\0\xff",
            UserProperty=("colour", TEXT),
        )
        self.connect().publish("shop/a.b", b"\0\xff", 1, properties=request)
        expected = {"topic://shop.a/b", "bytes=00ff", "persistent=true", "ActiveMQ.MQTT.QoS:Integer=1"}
        self.assertLessEqual(expected | {f"colour:String={TEXT}"}, seen())
        self.assertEqual(seen(), {""})
        self.crash()
        device = self.connect(name="device", is_stored=True)
        answers = [device.take() for _ in range(4)]
        self.assertEqual(
            [it.payload for it in answers], [TEXT.encode(), b"\0\xff", b"{count=3}", f"[{TEXT}, 7]".encode()]
        )
        first = answers[0].properties
        self.assertEqual(
            (answers[0].qos, first.CorrelationData, first.UserProperty), (1, b"\0\xff", [("count", "3")])
        )

    def test_stomp_reads_and_writes_the_same_topics(self):
        for name, version in VERSIONS.items():
            (connection, take), device = self.stomp(f"/topic/{name}.up"), self.connect(version)
            device.follow(f"{name}/down", 1)
            device.publish(f"{name}/up", TEXT)
            self.assertEqual(take().body, TEXT.encode())
            for persistent in ["false", "true"]:
                connection.send(f"/topic/{name}.down", TEXT, headers={"persistent": persistent})
                message = device.take()
                self.assertEqual((message.payload, message.qos), (TEXT.encode(), persistent == "true"))


class Users(Case):
    has_users = True

    def test_logins_and_permissions_apply(self):
        for version, bad_login, no_right in [(paho.MQTTv311, 5, 0x80), (paho.MQTTv5, 0x87, 0x87)]:
            self.assertEqual(self.connect(version, password="wrong").code, bad_login)
            client = self.connect(version, password="secret")
            self.assertEqual(
                [client.follow(topic, 1) for topic in ["shop/#", "#", "bank"]], [1, no_right, no_right]
            )
