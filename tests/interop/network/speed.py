"""Compares bridges between wireloops and between ActiveMQs, and a move with a plain drain.

This is a benchmark, and no part of the tests. It needs a release build:
    WIRELOOP=$PWD/target/release/wireloop tests/interop/network/run --pattern speed.py
"""

import statistics
import time
from contextlib import ExitStack

import nodes
from brokers import WIRELOOP, Case
from check import form
from scenarios import Network

nodes.JAVA = ("java", "-Xmx1G")


class Speed(Case):
    def load(self, url, name, count, *half):
        started = time.monotonic()
        self.wireloop(
            "bench",
            "--url",
            url,
            "--name",
            name,
            "--count",
            count,
            "--size",
            "1KiB",
            "--persistent",
            "--timeout",
            "1m",
            *half,
        )
        return count / (time.monotonic() - started)

    def fill(self, url, name, count):
        self.load(url, name, count, "--only", "fill", "--transaction", 1000)

    def drain(self, url, name, count):
        return self.load(url, name, count, "--only", "drain", "--ack", "range")

    def test_bridge(self):
        rates = {}
        for kind, count in [(nodes.ACTIVEMQ, 30_000), (WIRELOOP, 500_000)]:
            with ExitStack() as cleanup:
                pair = form(Network("pair", [("A", "B", {})], []), {"A": kind, "B": kind}, self.root, cleanup)
                a, b = (f"tcp://127.0.0.1:{node.openwire_port}" for node in pair)
                found = [self.fill(a, number, count) or self.drain(b, number, count) for number in range(4)][
                    1:
                ]
            rates[kind] = statistics.median(found)
            print(f"{kind}: {rates[kind]:,.0f}/s of {[round(rate) for rate in found]}")
        self.assertGreaterEqual(rates[WIRELOOP], 5 * rates[nodes.ACTIVEMQ])

    def test_move(self):
        for source, count in [(self.activemq(), 100_000), (self.serve(), 500_000)]:
            drains, moves, target = [], [], self.serve()
            for number in range(4):
                self.fill(source, f"drained-{number}", count)
                drains.append(self.drain(source, f"drained-{number}", count))
                self.fill(source, f"moved-{number}", count)
                started = time.monotonic()
                self.wireloop("move", "--from", source, "--to", target, f"moved-{number}.0")
                moves.append(count / (time.monotonic() - started))
            drain, move = statistics.median(drains[1:]), statistics.median(moves[1:])
            print(
                f"{count:,} messages: drained at {drain:,.0f}/s, moved at {move:,.0f}/s, {move / drain:.2f}"
            )
