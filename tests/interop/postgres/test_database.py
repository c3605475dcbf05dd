"""Logins, TLS, groups, space, lost commits, and the way in and out."""

import shutil
from pathlib import Path

from servers import (
    ENVIRONMENT,
    PASSWORD,
    WIRELOOP,
    Broker,
    Case,
    Postgres,
    ports,
    run,
    until,
    wireloop,
)


class Database(Case):
    def setUp(self):
        super().setUp()
        self.database = Postgres(self)

    def master(self, store=None):
        broker = Broker(self, store or self.database.url)
        broker.await_role("master")
        return broker

    def receive(self, url):
        return self.wireloop("receive", "--url", url, "q", "--timeout", "1s").split()

    def refusal(self, store, data=None, **variables):
        data = data or self.root / f"refused-{next(ports)}"
        outcome = wireloop(
            "serve", "--store", store, "--data", data, "--listen", "tcp://127.0.0.1:0", **variables
        )
        self.assertEqual((outcome.returncode, outcome.stderr.count("\n")), (1, 1), outcome.stderr)
        self.assertNotIn(variables.get("PGPASSWORD") or PASSWORD, outcome.stderr)
        return outcome.stderr

    def test_a_wrong_password_a_missing_right_and_an_unreachable_host_get_one_sentence_each(self):
        url = self.database.url
        self.assertIn("password authentication failed", self.refusal(url, PGPASSWORD="hunter2"))
        self.assertIn("set PGPASSWORD", self.refusal(url, PGPASSWORD=""))
        self.assertIn("Connection refused", self.refusal("postgres://mq@127.0.0.1:1/mq"))
        self.assertIn("no TLS", self.refusal(f"{url}?sslmode=require"))
        self.database.sql(f"CREATE USER guest PASSWORD '{PASSWORD}'")
        self.assertIn("permission denied for schema", self.refusal(url.replace("mq@", "guest@")))
        self.master()
        self.database.sql("GRANT SELECT ON ALL TABLES IN SCHEMA public TO guest")
        self.assertIn("permission denied for table", self.refusal(url.replace("mq@", "guest@")))
        self.database.sql("UPDATE wireloop_lease SET version = 2")
        self.assertIn("version 2", self.refusal(url))

    def test_mqtt_sessions_and_retained_messages_outlive_their_machine(self):
        def mosquitto(tool, broker, *flags):
            return run(
                f"mosquitto_{tool}",
                "-h",
                "127.0.0.1",
                "-p",
                str(broker.mqtt_port),
                "-q",
                "2",
                *flags,
                timeout=60,
            )

        first = self.master()
        mosquitto("sub", first, "-c", "-i", "till", "-t", "orders/#", "-E")
        mosquitto("pub", first, "-t", "orders/1", "-m", "tea")
        mosquitto("pub", first, "-t", "state", "-r", "-m", "open")
        first.burn()
        second = self.master()
        self.assertEqual(mosquitto("sub", second, "-c", "-i", "till", "-t", "none", "-C", "1"), "tea")
        self.assertEqual(mosquitto("sub", second, "-t", "#", "-C", "1"), "open")

    def test_verify_full_checks_the_certificate_and_its_name(self):
        for name in ["server", "other"]:
            files = [
                "-keyout",
                self.database.data / f"{name}.key",
                "-out",
                self.database.data / f"{name}.crt",
            ]
            subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
            run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *subject, user="postgres")
        self.database.append("postgresql.conf", "ssl = on")
        self.database.crash()
        self.database.start()

        def url(host, mode, root):
            trust = f"sslmode={mode}&sslrootcert={self.database.data}/{root}.crt"
            return f"postgres://mq@{host}:{self.database.port}/mq?{trust}"

        self.assertIn("TLS failed", self.refusal(url("localhost", "verify-full", "other")))
        self.assertIn("TLS failed", self.refusal(url("127.0.0.1", "verify-full", "server")))
        master = self.master(url("localhost", "verify-full", "server"))
        self.wireloop(
            "bench",
            "--url",
            master.url,
            "--persistent",
            "--name",
            "q",
            "--count",
            "40",
            "--size",
            "1MiB",
            "--only",
            "fill",
        )
        stores = [url("127.0.0.1", "verify-ca", "server"), self.database.url]
        for standby in [Broker(self, store) for store in stores]:
            standby.await_level()
        plain = "SELECT count(*) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'mq' AND NOT ssl"
        self.assertEqual(self.database.sql(plain), "0")

    def test_groups_share_a_database_and_no_cache(self):
        first, second = self.master(), self.master(f"postgres://mq@%2Ftmp:{self.database.port}/mq?group=EU-2")
        self.wireloop("send", "--url", first.url, "q", "one")
        self.wireloop("send", "--url", second.url, "q", "two")
        self.assertEqual([self.receive(first.url), self.receive(second.url)], [["one"], ["two"]])
        first.stop()
        self.assertIn("holds another store", self.refusal(second.store, first.data))
        self.assertIn("is the cache of a database", wireloop("serve", "--data", first.data).stderr)

    def test_a_database_without_confirmed_commits_is_reported_and_the_cache_can_replace_it(self):
        master = self.master()
        self.wireloop("send", "--url", master.url, "q", "one")
        backup = Postgres(self, self.database)
        self.wireloop("send", "--url", master.url, "q", "two")
        self.database.crash()
        backup.append("postgresql.conf", f"port={self.database.port}")
        backup.crash()
        backup.start()
        self.assertEqual(master.process.wait(60), 1)
        self.assertIn("has lost commits", master.log.read_text())
        self.assertIn("has lost commits", self.refusal(master.store, master.data))
        self.wireloop("store", "push", master.data, "--store", f"{master.store}?group=rescued")
        self.assertEqual(self.receive(self.master(f"{master.store}?group=rescued").url), ["one", "two"])

    def test_tables_that_lack_rows_are_refused_and_nothing_is_overwritten(self):
        master = self.master()
        self.wireloop("send", "--url", master.url, "q", "one")
        master.process.kill()
        master.process.wait()
        self.database.sql("TRUNCATE wireloop_chunks")
        self.assertIn("is damaged", self.refusal(master.store, master.data))
        self.database.sql("DROP TABLE wireloop_lease, wireloop_epochs")
        self.assertIn("without its table", self.refusal(master.store))
        self.wireloop("store", "push", master.data, "--store", f"{master.store}?group=rescued")
        self.assertEqual(self.receive(self.master(f"{master.store}?group=rescued").url), ["one"])

    def test_a_damaged_cache_is_fetched_again(self):
        master = self.master()
        self.wireloop("send", "--url", master.url, "q", "unharmed")
        master.stop()
        for journal in master.data.glob("*.journal"):
            journal.write_bytes(journal.read_bytes().replace(b"unharmed", b"DAMAGED!"))
        master.start()
        self.assertEqual(self.receive(f"failover:({master.url})?maxReconnectDelay=20"), ["unharmed"])
        self.assertIn("fetched again", master.log.read_text())

    def test_a_directory_of_the_first_release_goes_in_and_comes_out_whole(self):
        source, target, url = self.root / "source", self.root / "target", self.database.url
        shutil.copytree(Path(__file__).parents[2] / "data/format-1", source)
        count = self.wireloop("store", "check", source).split("sound: ")[1].split(" in ")[0]
        self.assertIn(count, self.wireloop("store", "push", source, "--store", url))
        self.assertIn(count, self.wireloop("store", "pull", self.root / "copy", "--store", url))
        master = self.master()
        self.wireloop("send", "--url", master.url, "q", "one")
        self.assertIn("is in use by the broker", wireloop("store", "pull", target, "--store", url).stderr)
        master.stop()
        self.wireloop("store", "pull", target, "--store", url)
        alone = f"tcp://127.0.0.1:{next(ports)}"
        _, log = self.spawn("alone", WIRELOOP, "serve", "--data", target, "--listen", alone, env=ENVIRONMENT)
        until(lambda: "started" in log.read_text(), "the broker")
        self.assertEqual(self.receive(alone), ["one"])

    def test_a_full_database_holds_producers_back_until_consumers_have_made_room(self):
        space = self.root / "space"
        space.mkdir()
        run("mount", "-t", "tmpfs", "-o", "size=100m,uid=postgres,mode=700", "tmpfs", space)
        self.addCleanup(run, "umount", "--lazy", space)
        self.database.sql(f"CREATE TABLESPACE small OWNER mq LOCATION '{space}'")
        self.database.sql("ALTER USER mq SET default_tablespace = small")
        master = self.master()
        load = [
            "bench",
            "--url",
            master.url,
            "--persistent",
            "--name",
            "q",
            "--count",
            "4000",
            "--size",
            "64KiB",
        ]
        producer, _ = self.spawn("producer", WIRELOOP, *load, "--only", "fill", "--timeout", "60s")
        until(lambda: "wireloop_blocked_messages 1" in master.get("/metrics"), "a blocked producer")
        self.assertIn("wireloop_database_full 1\n", master.get("/metrics"))
        self.wireloop(*load, "--only", "drain", "--timeout", "60s")
        self.assertEqual(producer.wait(60), 0)
        until(lambda: "wireloop_database_full 0\n" in master.get("/metrics"), "room")
        self.assertIn("wireloop_epoch 1\n", master.get("/metrics"))

    def test_the_space_of_consumed_messages_is_used_again_without_autovacuum(self):
        self.database.sql("ALTER SYSTEM SET autovacuum = off")
        self.database.control("reload")
        self.wireloop(
            "bench", "--url", self.master().url, "--persistent", "--count", "6000", "--size", "64KiB"
        )
        size = "SELECT pg_total_relation_size('wireloop_chunks')"
        live = "SELECT coalesce(sum(length(bytes)), 0) FROM wireloop_chunks"
        until(lambda: int(self.database.sql(live)) < 4 << 20, "the deletion of the chunks")
        self.assertLess(int(self.database.sql(size)), 6000 * (64 << 10) * 3 // 4)
