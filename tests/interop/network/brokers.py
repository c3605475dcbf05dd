"""Starts the brokers for the tests of `wireloop move`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from nodes import free_port

WIRELOOP = os.environ["WIRELOOP"]
ROOT = Path(__file__).parents[3]


def until(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited {seconds} s in vain for {what}"
        time.sleep(0.02)


def table(output):
    """Returns the first number of each row, by the row's name."""
    rows = ([cell.strip() for cell in line.split("  ") if cell] for line in output.splitlines()[1:])
    return {row[0]: int(row[1]) for row in rows if row[1].isdigit()}


class Case(unittest.TestCase):
    def setUp(self):
        self.root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.root)

    def tearDown(self):
        for log in sorted(self.root.glob("*.log")):
            print(f"--- {log.name}", *log.read_text().splitlines()[-15:], sep="\n", file=sys.stderr)

    def spawn(self, name, ready, *command, **options):
        """Starts a process that ends with the test, and waits until it has printed `ready`."""
        log = self.root / f"{name}.log"
        with log.open("w") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, cwd=self.root, **options)
        self.addCleanup(lambda: (process.kill(), process.wait()))
        until(lambda: ready in log.read_text() or process.poll() is not None, name)
        self.assertIsNone(process.poll(), log.read_text())
        return process

    def activemq(self, content=None):
        """Returns the URL of an ActiveMQ that has this inside its <broker>."""
        port, variables = free_port(), {"JAVA_OPTS": "-Xmx512m"}
        if content is not None:
            variables["REFERENCE_XML"] = str(self.write_xml(f"{port}.xml", content))
        url = f"tcp://127.0.0.1:{port}"
        command = [ROOT / "tests/activemq/run", self.root / str(port), url]
        self.last_activemq = self.spawn(f"activemq-{port}", "ready", *command, env=os.environ | variables)
        return url

    def write_xml(self, name, content):
        broker = f'<broker xmlns="http://activemq.apache.org/schema/core">{content}</broker>'
        (self.root / name).write_text(
            f'<beans xmlns="http://www.springframework.org/schema/beans">{broker}</beans>'
        )
        return self.root / name

    def serve(self):
        url = f"tcp://127.0.0.1:{(port := free_port())}"
        self.spawn(f"wireloop-{port}", "started", WIRELOOP, "serve", "--data", str(port), "--listen", url)
        return url

    def wireloop(self, *arguments, status=0, text=None):
        command = [WIRELOOP, *map(str, arguments)]
        outcome = subprocess.run(
            command, input=text, capture_output=True, text=True, check=False, timeout=300
        )
        self.assertEqual(outcome.returncode, status, outcome.stdout + outcome.stderr)
        return outcome.stdout

    def send(self, url, queue, records):
        self.wireloop("send", "--url", url, queue, "--json", text="\n".join(map(json.dumps, records)))

    def browse(self, url, queue):
        return [
            json.loads(line)
            for line in self.wireloop("receive", "--url", url, queue, "--browse", "--json").splitlines()
        ]
