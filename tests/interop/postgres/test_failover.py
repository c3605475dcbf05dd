"""Java clients lose and duplicate nothing, whatever happens to the master or the database."""

import os
import signal
import subprocess
from contextlib import contextmanager

from servers import Broker, Case, Postgres, run, until


class FailOver(Case):
    def pair(self, store, **first):
        master = Broker(self, first.pop("own_store", store), **first)
        master.await_role("master")
        standby = Broker(self, store)
        standby.await_role("standby")
        return master, standby

    @contextmanager
    def traffic(self, *brokers):
        """Yields a function that returns once every client has made progress."""
        options = "wireFormat.maxInactivityDuration=4000&wireFormat.maxInactivityDurationInitalDelay=1000"
        urls = ",".join(f"{broker.url}?{options}" for broker in brokers)
        url = f"failover:({urls})?maxReconnectDelay=100&randomize=false"
        command = ["timeout", "120", "java", "-XX:TieredStopAtLevel=1", "Traffic", url]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as java:

            def progress():
                print(file=java.stdin, flush=True)
                self.assertEqual(java.stdout.readline(), "progress\n")

            try:
                progress()
                yield progress
                progress()
                self.assertRegex(java.communicate()[0], "^ok")
            finally:
                java.terminate()

    def test_a_master_that_burns_with_its_disk_or_stops_is_replaced(self):
        master, standby = self.pair(Postgres(self).url)
        with self.traffic(master, standby) as progress:
            for end in [Broker.burn, Broker.stop, Broker.burn]:
                end(master)
                print(f"{end.__name__}: taken over after {standby.await_role('master'):.2f} s")
                progress()
                master.start()
                master.await_role("standby")
                master, standby = standby, master
        self.assertIn("wireloop_epoch 4\n", master.get("/metrics"))
        self.assertIn("wireloop_standby 1\n", standby.get("/metrics"))

    def test_a_paused_master_wakes_up_as_a_standby(self):
        master, standby = self.pair(Postgres(self).url)
        with self.traffic(master, standby) as progress:
            for clients_move_first in [True, False]:
                master.process.send_signal(signal.SIGSTOP)
                standby.await_role("master")
                if clients_move_first:
                    progress()
                master.process.send_signal(signal.SIGCONT)
                master.await_role("standby")
                progress()
                master, standby = standby, master

    def test_a_partition_suspends_the_master_before_the_standby_begins(self):
        database = Postgres(self)
        holder, _ = self.spawn("namespace", "unshare", "--net", "sleep", "600")
        namespace = f"/proc/{holder.pid}/ns/net"
        until(lambda: os.readlink(namespace) != os.readlink("/proc/self/ns/net"), "a namespace")
        inside = ["nsenter", f"--net={namespace}"]
        for link, net in [("clients", "10.1.0"), ("database", "10.2.0")]:
            run("ip", "link", "add", link, "type", "veth", "peer", link, "netns", str(holder.pid))
            for prefix, host in [([], 1), (inside, 2)]:
                run(*prefix, "ip", "address", "add", f"{net}.{host}/24", "dev", link)
                run(*prefix, "ip", "link", "set", link, "up")
        own_store = database.url.replace("127.0.0.1", "10.2.0.1")
        master, standby = self.pair(database.url, own_store=own_store, host="10.1.0.2", prefix=inside)
        with self.traffic(master, standby) as progress:
            run("ip", "link", "set", "database", "down")
            standby.await_role("master")
            self.assertTrue(master.is_a("suspended"))
            progress()
            run("ip", "link", "set", "database", "up")
            master.await_role("standby")
            standby.stop()
            master.await_role("master")

    def test_the_brokers_resume_after_a_crash_of_the_database(self):
        database = Postgres(self)
        master, standby = self.pair(database.url)
        with self.traffic(master, standby) as progress:
            database.crash()
            database.start()
            progress()
            database.crash()
            master.await_role("suspended")
            database.start()

    def test_the_brokers_follow_the_promotion_of_a_synchronous_replica(self):
        primary = Postgres(self)
        replica = Postgres(self, primary, is_replica=True)
        primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.control("reload")
        until(lambda: primary.sql("SELECT sync_state FROM pg_stat_replication") == "sync", "the replica")
        master, standby = self.pair(f"postgres://mq@localhost:{replica.port},localhost:{primary.port}/mq")
        with self.traffic(master, standby) as progress:
            primary.crash()
            replica.control("promote")
            progress()
            master.burn()

    def test_a_pair_works_through_pgbouncer_in_transaction_mode(self):
        database, settings = Postgres(self), self.root / "pgbouncer.ini"
        secret = database.sql("SELECT passwd FROM pg_shadow WHERE usename = 'mq'")
        (self.root / "users").write_text(f'"mq" "{secret}"\n')
        settings.write_text(
            f"[databases]\nmq = host=127.0.0.1 port={database.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            "unix_socket_dir =\npool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 3\n"
            f"auth_type = scram-sha-256\nauth_file = {self.root}/users\n"
        )
        _, log = self.spawn("pgbouncer", "/usr/sbin/pgbouncer", settings, user="postgres")
        until(lambda: "process up" in log.read_text(), "PgBouncer")
        master, standby = self.pair("postgres://mq@127.0.0.1:6432/mq")
        with self.traffic(master, standby) as progress:
            master.burn()
            progress()
            database.crash()
            database.start()
