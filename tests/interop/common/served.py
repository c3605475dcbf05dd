"""A broker that a test can kill and start again at the same ports, and the clients of its other protocols."""

import json
import os
import queue
import re
import subprocess
import tempfile
import time
import unittest
import urllib.request
from pathlib import Path

import stomp

WIRELOOP = os.environ["WIRELOOP"]
PATIENCE = 30
TEXT = "grüß 😀"
USERS = """
[[user]]
name = "shop"
password_hash = "{hash}"
groups = ["sellers"]
[[permission]]
topic = "shop.>"
read = ["sellers"]
write = ["sellers"]
admin = ["sellers"]
[[permission]]
queue = "shop.>"
read = ["sellers"]
write = ["sellers"]
admin = ["sellers"]
"""


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.02)
    return value


def run(*command, **options):
    outcome = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120, **options)
    assert outcome.returncode == 0, f"{command}: {outcome.stdout}{outcome.stderr}"
    return outcome.stdout


class Case(unittest.TestCase):
    """Each test has a broker of its own, with a listener for each of `schemes`."""

    schemes = ()
    has_users = False

    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.ports = dict.fromkeys(["tcp", "stomp", *self.schemes], 0)
        settings = ""
        if self.has_users:
            settings += USERS.format(hash=run(WIRELOOP, "hash-password", input="secret\n").strip())
        if any("ssl" in scheme for scheme in self.schemes):
            self.certificate, key = self.root / "server.pem", self.root / "server.key"
            names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
            files = ["-keyout", key, "-out", self.certificate]
            run("openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", *names, *files)
            settings += f'[tls]\ncertificate = "{self.certificate}"\nkey = "{key}"\n'
        (self.root / "wireloop.toml").write_text(settings)
        self.start()

    def start(self):
        log = self.root / "log"
        flags = [f"--listen={scheme}://127.0.0.1:{port}" for scheme, port in self.ports.items()]
        flags += [
            "--admin=127.0.0.1:0",
            "--config",
            self.root / "wireloop.toml",
            "--data",
            self.root / "data",
        ]
        with log.open("w") as output:
            self.broker = self.spawn(WIRELOOP, "serve", *flags, stderr=output)
        until(lambda: "started" in log.read_text() or self.broker.poll() is not None, "the broker")
        self.assertIsNone(self.broker.poll(), log.read_text())
        ports = dict(re.findall(r"([a-z+]+)://127.0.0.1:(\d+)", log.read_text()))
        self.ports, self.admin_port = {scheme: int(ports[scheme]) for scheme in self.ports}, ports["http"]

    def crash(self):
        self.broker.kill()
        self.broker.wait()
        self.start()

    def spawn(self, *command, **options):
        process = self.enterContext(subprocess.Popen(command, encoding="utf-8", **options))
        self.addCleanup(process.kill)
        return process

    def url(self, scheme):
        return f"{scheme}://127.0.0.1:{self.ports[scheme]}"

    def api(self, path, method="GET"):
        request = urllib.request.Request(f"http://127.0.0.1:{self.admin_port}/api/{path}", method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)

    def java(self, destination, count):
        """Starts `Mirror`, and returns a function that reads what it has seen of a message."""
        command = ["java", "-Dfile.encoding=UTF-8", "Mirror", self.url("tcp"), destination, str(count)]
        mirror = self.spawn(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.assertEqual(mirror.stdout.readline(), "ready\n")
        return lambda: set(mirror.stdout.readline().strip().split("|"))

    def stomp(self, destination):
        """Returns a connection that subscribes to the destination, and a function that takes a message."""
        connection = stomp.Connection12([("127.0.0.1", self.ports["stomp"])], auto_decode=False)
        inbox, listener = queue.Queue(), stomp.ConnectionListener()
        listener.on_message = listener.on_receipt = inbox.put
        connection.set_listener("inbox", listener)
        connection.connect(wait=True)
        self.addCleanup(connection.transport.disconnect_socket)
        connection.subscribe(destination, id="1", receipt="subscribed")
        inbox.get(timeout=PATIENCE)
        return connection, lambda: inbox.get(timeout=PATIENCE)
