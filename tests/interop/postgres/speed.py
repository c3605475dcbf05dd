"""Compares the rates of 64 synced producers on one PostgreSQL, and times a take-over with a growing backlog.

This is a benchmark, and no part of the tests. It needs libpostgresql-jdbc-java, libcommons-dbcp2-java and a release build:
    WIRELOOP=$PWD/target/release/wireloop tests/interop/postgres/run --pattern speed.py
"""

import json
import os
import signal
import statistics
from pathlib import Path

from servers import (
    ENVIRONMENT,
    PASSWORD,
    WIRELOOP,
    Broker,
    Case,
    Postgres,
    ports,
    until,
)

LOAD = [
    "--persistent",
    "--size",
    "1KiB",
    "--producers",
    "64",
    "--warmup",
    "5s",
    "--duration",
    "10s",
    "--json",
]


class Speed(Case):
    def test_rates(self):
        database = Postgres(self)
        local, jdbc = (f"tcp://127.0.0.1:{next(ports)}" for _ in range(2))
        _, log = self.spawn(
            "local", WIRELOOP, "serve", "--data", self.root / "local", "--listen", local, env=ENVIRONMENT
        )
        until(lambda: "started" in log.read_text(), "wireloop")
        source = f"jdbc:postgresql://127.0.0.1:{database.port}/mq?user=mq&password={PASSWORD}"
        command = [Path(__file__).parents[2] / "activemq/run", self.root / "activemq", jdbc]
        _, log = self.spawn("activemq", *command, env=os.environ | {"REFERENCE_JDBC": source})
        until(lambda: "ready" in log.read_text(), "ActiveMQ")
        master = Broker(self, database.url)
        master.await_role("master")
        paired = Broker(self, f"{database.url}?group=pair")
        paired.await_role("master")
        Broker(self, paired.store).await_role("standby")
        urls = {
            "ActiveMQ on JDBC": jdbc,
            "local": local,
            "PostgreSQL": master.url,
            "with a standby": paired.url,
        }
        rates = {name: [] for name in urls}
        for _ in range(3):
            for name, url in urls.items():
                rates[name].append(json.loads(self.wireloop("bench", "--url", url, *LOAD))["sent_per_second"])
        median = {name: statistics.median(found) for name, found in rates.items()}
        for name, rate in median.items():
            print(
                f"{name}: {rate:,.0f}/s of {[round(each) for each in rates[name]]}, "
                f"{rate / median['ActiveMQ on JDBC']:.1f} of ActiveMQ, {rate / median['local']:.2f} of local"
            )
        self.assertGreaterEqual(
            median["PostgreSQL"], max(5 * median["ActiveMQ on JDBC"], median["local"] / 2)
        )

    def test_take_over(self):
        database = Postgres(self)
        master = Broker(self, database.url)
        master.await_role("master")
        standby = Broker(self, database.url)
        for count in [1000, 2_000_000]:
            fill = ["--persistent", "--size", "1KiB", "--window", "1000", "--name", count, "--count", count]
            self.wireloop("bench", "--url", master.url, *fill, "--only", "fill")
            for end in ["stop", "kill"]:
                standby.await_level()
                master.process.send_signal(signal.SIGTERM if end == "stop" else signal.SIGKILL)
                seconds = standby.await_role("master")
                master.process.wait()
                print(f"{count:,} messages, {end}: {seconds:.2f} s")
                self.assertLess(seconds, 1 if end == "stop" else 5)
                master.start()
                master, standby = standby, master
