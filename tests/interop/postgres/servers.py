"""Starts PostgreSQL, PgBouncer and brokers. The network namespace is the tests' own, so every port is free."""

import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
import urllib.error
import urllib.request
from pathlib import Path

WIRELOOP = os.environ["WIRELOOP"]
BIN = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: int(path.parent.name))
PASSWORD = "s3cr@t/word"
ENVIRONMENT = {"PATH": os.environ["PATH"], "PGPASSWORD": PASSWORD}
ports = itertools.count(20000)


def until(condition, what, seconds=60):
    """Waits for a condition, and returns how long that took."""
    start = time.monotonic()
    while not condition():
        if time.monotonic() > start + seconds:
            raise AssertionError(f"waited {seconds} s in vain for {what}")
        time.sleep(0.02)
    return time.monotonic() - start


def run(*command, **options):
    outcome = subprocess.run(command, capture_output=True, text=True, check=False, cwd="/", **options)
    assert outcome.returncode == 0, f"{command}: {outcome.stdout}{outcome.stderr}"
    return outcome.stdout.strip()


def wireloop(*arguments, **variables):
    command, environment = [WIRELOOP, *map(str, arguments)], ENVIRONMENT | variables
    return subprocess.run(command, capture_output=True, text=True, check=False, env=environment, timeout=120)


class Case(unittest.TestCase):
    def setUp(self):
        self.root = Path(tempfile.mkdtemp())
        shutil.chown(self.root, "postgres")
        self.addCleanup(shutil.rmtree, self.root)

    def spawn(self, name, *command, **options):
        """Starts a process that ends with the test. Its log is printed if the test fails."""
        log = self.root / f"{name}.log"
        with log.open("a") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, cwd="/", **options)
        self.addCleanup(lambda: (process.kill(), process.wait()))
        return process, log

    def tearDown(self):
        for log in sorted(self.root.glob("*.log")):
            print(f"--- {log.name}", *log.read_text().splitlines()[-25:], sep="\n", file=sys.stderr)

    def wireloop(self, *arguments):
        outcome = wireloop(*arguments)
        self.assertEqual(outcome.returncode, 0, outcome.stdout + outcome.stderr)
        return outcome.stdout


class Postgres:
    """A server with the user and the database `mq`, or else a copy of `source`."""

    def __init__(self, case, source=None, is_replica=False):
        self.port = next(ports)
        self.data = case.root / f"postgres-{self.port}"
        self.url = f"postgres://mq@127.0.0.1:{self.port}/mq"
        if source:
            follows = ["--write-recovery-conf"] if is_replica else []
            copy = [BIN / "pg_basebackup", "--checkpoint=fast", "--no-sync", "-D", self.data, *follows]
            run(*copy, "-h", "/tmp", "-p", str(source.port), user="postgres")
        else:
            logins = ["--auth-local=trust", "--auth-host=scram-sha-256"]
            run(BIN / "initdb", "--no-sync", *logins, "-D", self.data, user="postgres")
            self.append("pg_hba.conf", "host all all 10.0.0.0/8 scram-sha-256")
        self.append(
            "postgresql.conf", f"port={self.port}\nlisten_addresses='*'\nunix_socket_directories='/tmp'"
        )
        self.start()
        case.addCleanup(lambda: (self.data / "postmaster.pid").exists() and self.crash())
        if not source:
            self.sql(f"CREATE USER mq PASSWORD '{PASSWORD}'", database="postgres")
            self.sql("CREATE DATABASE mq OWNER mq", database="postgres")

    def append(self, file, text):
        with (self.data / file).open("a") as settings:
            print(text, file=settings)

    def control(self, *arguments):
        run(BIN / "pg_ctl", "--wait", "-D", self.data, *arguments, user="postgres")

    def start(self):
        self.control("start", "-l", f"{self.data}.log")

    def crash(self):
        self.control("stop", "--mode=immediate")

    def sql(self, statement, database="mq"):
        where = ["-h", "/tmp", "-p", str(self.port), "-d", database]
        return run(BIN / "psql", "-XAt", *where, "-c", statement, user="postgres")


class Broker:
    def __init__(self, case, store, host="127.0.0.1", prefix=()):
        self.case, self.store, self.prefix = case, store, prefix
        self.url, self.admin = f"tcp://{host}:{next(ports)}", f"{host}:{next(ports)}"
        self.host, self.mqtt_port = host, next(ports)
        self.data = case.root / f"cache-{next(ports)}"
        self.start()

    def start(self):
        flags = ["--listen", self.url, "--admin", self.admin, "--allow-anonymous"]
        flags += ["--listen", f"mqtt://{self.host}:{self.mqtt_port}"]
        command = [*self.prefix, WIRELOOP, "serve", "--store", self.store, "--data", self.data, *flags]
        self.process, self.log = self.case.spawn(self.data.name, *command, env=ENVIRONMENT)

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{self.admin}{path}", timeout=5) as response:
                return response.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.read().decode()
        except OSError:
            return ""

    def is_a(self, role):
        return f"{role}: epoch" in self.get("/health/ready")

    def await_role(self, role):
        return until(lambda: self.is_a(role), f"a {role} at {self.admin}")

    def await_level(self):
        level = r"standby: epoch [1-9]\d*, lag 0 bytes"
        until(lambda: re.search(level, self.get("/health/ready")), f"a level standby at {self.admin}", 600)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        self.case.assertEqual(self.process.wait(60), 0)

    def burn(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.data)
