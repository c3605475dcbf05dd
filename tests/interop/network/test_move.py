"""`wireloop move` and `send --json`, with ActiveMQ at one end."""

import json
import subprocess
import time

from brokers import WIRELOOP, Case, table, until
from nodes import free_port

CAPPED = '<destinationPolicy><policyMap><policyEntries><policyEntry queue=">"/></policyEntries></policyMap></destinationPolicy>'


def numbered(count):
    return [{"body": str(number)} for number in range(count)]


class Move(Case):
    def test_javas_messages_survive_a_move_there_and_back_and_a_file(self):
        old, new = self.activemq(), self.serve()

        def describe(url, queue):
            return subprocess.check_output(["java", "Shop", "describe", url, queue], text=True, timeout=60)

        subprocess.run(["java", "Shop", "samples", old, "samples"], check=True, timeout=60)
        original = describe(old, "samples")
        self.assertEqual(len(original.splitlines()), 14)
        for source, target in [(old, new), (new, old)]:
            self.assertEqual(
                table(self.wireloop("move", "--from", source, "--to", target, "samples"))["total"], 14
            )
            self.assertEqual((describe(source, "samples"), describe(target, "samples")), ("", original))
        lines = self.wireloop("receive", "--url", old, "samples", "--count", 14, "--json")
        for url in [old, new]:
            self.wireloop("send", "--url", url, "--json", text=lines)
            self.assertEqual(describe(url, "samples"), original)

    def test_a_move_that_is_killed_again_and_again_doubles_nothing(self):
        old, new = self.activemq(), self.serve()
        self.wireloop(
            "bench",
            "--url",
            old,
            "--name",
            "q",
            "--count",
            20000,
            "--persistent",
            "--transaction",
            500,
            "--only",
            "fill",
        )
        ids = [record["id"] for record in self.browse(old, "q.0")]
        for number in [1, 5000, 12000]:
            mover = subprocess.Popen(
                [WIRELOOP, "move", "--from", old, "--to", new], stdout=subprocess.DEVNULL
            )
            wanted = [
                "receive",
                "--url",
                new,
                "q.0",
                "--browse",
                "--selector",
                f"JMSMessageID = '{ids[number]}'",
                "--json",
            ]
            until(lambda wanted=wanted: self.wireloop(*wanted), "the move")
            mover.kill()
            mover.wait()
        self.wireloop("move", "--from", old, "--to", new)
        self.assertEqual(
            ([record["id"] for record in self.browse(new, "q.0")], self.browse(old, "q.0")), (ids, [])
        )

    def test_a_subscription_that_a_move_has_emptied_still_draws_messages(self):
        old, new, admin = self.activemq(), f"tcp://127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        durable = ["receive", "topic://prices", "--durable", "d", "--url", old]
        self.wireloop(*durable, "--timeout", "0s")
        self.wireloop("move", "--from", old, "--to", self.serve(), "topic://>")
        (self.root / "new.toml").write_text(
            f'broker_name = "new"\nlisten = ["{new}"]\n[[network]]\nuri = "static:({old})"'
        )
        self.spawn("new", "is up", WIRELOOP, "serve", "--config", "new.toml", "--admin", admin)
        subscriptions = ["curl", "-fsS", "--noproxy", "*", f"http://{admin}/api/subscriptions"]
        until(lambda: b"NC-DS_" in subprocess.check_output(subscriptions), "the bridge's demand", 20)
        self.send(new, "topic://prices", numbered(1))
        self.assertEqual(self.wireloop(*durable, "--count", 1), "0\n")

    def test_activemq_drops_neither_letters_of_one_id_nor_what_was_copied_before(self):
        old, new = self.serve(), self.activemq()
        for name in "ab":
            self.wireloop("receive", "--url", old, f"Consumer.{name}.VirtualTopic.t", "--timeout", "0s")
        self.send(old, "topic://VirtualTopic.t", [{"body": "late", "expiration": 1}])
        self.send(old, "plain", [{"body": "plain"}])
        ids = [record["id"] for record in self.browse(old, "ActiveMQ.DLQ")]
        self.assertEqual((len(ids), len(set(ids))), (3, 1))
        self.wireloop("move", "--from", old, "--to", new, "--keep", "plain")
        self.assertEqual(self.wireloop("receive", "--url", new, "plain", "--count", 1), "plain\n")
        self.wireloop("move", "--from", old, "--to", new)
        self.assertEqual([record["id"] for record in self.browse(new, "ActiveMQ.DLQ")], ids)
        self.assertEqual(len(self.browse(new, "plain")), 1)

    def test_keep_fails_where_a_browser_stops_early(self):
        for plugins, cause in [
            ("", "maxBrowsePageSize"),
            ("<plugins><statisticsBrokerPlugin/></plugins>", "400 of 450"),
        ]:
            old, new = self.activemq(CAPPED + plugins), self.serve()
            self.send(old, "short", numbered(30))
            self.send(old, "long", numbered(450))
            self.assertEqual(
                table(self.wireloop("move", "--from", old, "--to", new, "--keep", "short"))["total"], 30
            )
            self.assertIn(cause, self.wireloop("move", "--from", old, "--to", new, "--keep", status=1))
            moved = table(self.wireloop("move", "--from", old, "--to", self.serve()))
            self.assertEqual(moved, {"queue://long": 450, "queue://short": 30, "total": 480})

    def test_jobs_keep_their_times_whatever_their_senders_clocks_say(self):
        old, new = self.activemq(), self.serve()
        hour, now = 3_600_000, int(time.time() * 1000)
        jobs = [
            {"body": "plain", "properties": {"AMQ_SCHEDULED_DELAY": hour}},
            {"body": "skewed", "timestamp": now - 5 * hour, "properties": {"AMQ_SCHEDULED_DELAY": 2 * hour}},
            {"body": "cron", "properties": {"AMQ_SCHEDULED_CRON": "0 0 29 2 *"}},
            {"body": "hidden", "timestamp": 1, "expiration": 2, "properties": {"AMQ_SCHEDULED_DELAY": hour}},
        ]
        self.send(old, "later", jobs)
        sent = int(time.time() * 1000)
        output = self.wireloop("move", "--from", old, "--to", new, status=1)
        self.assertEqual(table(output)["jobs for queue://later"], 3)
        self.assertIn("hides 1 ", output)
        self.assertNotIn("jobs for", self.wireloop("move", "--from", old, "--to", new, "--dry-run"))

        request = {"reply_to": "queue://list", "properties": {"AMQ_SCHEDULER_ACTION": "BROWSE"}}
        for body, delay in [("plain", hour), ("skewed", 2 * hour)]:
            request["properties"] |= {
                "ACTION_START_TIME": now + delay,
                "ACTION_END_TIME": sent + delay + 3000,
            }
            self.send(new, "topic://ActiveMQ.Scheduler.Management", [request])
            found = self.wireloop("receive", "--url", new, "list", "--timeout", "0s", "--json")
            self.assertEqual(json.loads(found)["body"], body)
        self.assertEqual(
            table(self.wireloop("move", "--from", new, "--to", old, "later"))["jobs for queue://later"], 3
        )
