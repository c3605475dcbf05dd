"""Compares wireloop with Mosquitto, each on the first core, with the load on the second.

usage: speed.py WIRELOOP
"""

import contextlib
import json
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WIRELOOP = sys.argv[1]
WORKLOADS = {
    "QoS 0, one to one": [],
    "QoS 0, one to a hundred": ["--consumers=100"],
    "QoS 1, 64 publishers": ["--producers=64", "--persistent"],
    "The same, to a stored session": ["--producers=64", "--persistent", "--durable"],
}
# Without these, Mosquitto drops messages under this load, and holds back small packets.
MOSQUITTO = "allow_anonymous true\nmax_queued_messages 0\nmax_inflight_messages 1024\nset_tcp_nodelay true\n"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def broker(name):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
    with tempfile.TemporaryDirectory(dir=".") as root:
        settings = Path(root, "mosquitto.conf")
        settings.write_text(f"listener {port} 127.0.0.1\n{MOSQUITTO}")
        command = {
            "wireloop": [WIRELOOP, "serve", "--listen", f"mqtt://127.0.0.1:{port}", "--data", f"{root}/data"],
            "mosquitto": ["/usr/sbin/mosquitto", "-c", settings],
        }[name]
        with subprocess.Popen(["taskset", "-c", "0", *command], stderr=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None and not is_listening(port):
                    time.sleep(0.02)
                yield port, process.pid
            finally:
                process.kill()


def rate(port, flags):
    command = [
        WIRELOOP,
        "bench",
        "--url",
        f"mqtt://127.0.0.1:{port}",
        "--topic",
        "--duration=3s",
        "--json",
        "-q",
    ]
    return round(
        json.loads(subprocess.check_output(["taskset", "-c", "1", *command, *flags]))["received_per_second"]
    )


def subscriber(port, name, topics):
    def packet(first, body):
        digits = [len(body) >> shift & 0x7F for shift in range(0, len(body).bit_length(), 7)]
        return bytes([first, *(digit | 0x80 for digit in digits[:-1]), digits[-1]]) + body

    def text(value):
        return len(value).to_bytes(2) + value.encode()

    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(packet(0x10, b"\0\4MQTT\4\2\0\0" + text(name)))
    assert connection.recv(4, socket.MSG_WAITALL) == b"\x20\2\0\0"
    connection.sendall(packet(0x82, b"\0\1" + b"".join(text(topic) + b"\0" for topic in topics)))
    granted = packet(0x90, b"\0\1" + bytes(len(topics)))
    assert connection.recv(len(granted), socket.MSG_WAITALL) == granted
    return connection


def resident(pid):
    return 1024 * int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def idle_bytes(port, pid):
    before = resident(pid)
    held = [subscriber(port, f"idle-{number}", [f"idle/{number}"]) for number in range(10_000)]
    return (resident(pid) - before) // len(held)


def rate_among(count):
    def measure(port, _):
        topics = [f"other/{number}{['', '/+', '/#'][number % 3]}" for number in range(count)]
        with contextlib.ExitStack() as held:
            for start in range(0, count, 100):
                held.enter_context(subscriber(port, f"other-{start}", topics[start : start + 100]))
            return rate(port, [])

    return measure


resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
measures = {label: lambda port, _, flags=flags: rate(port, flags) for label, flags in WORKLOADS.items()}
measures |= {f"QoS 0 among {count:,} other subscriptions": rate_among(count) for count in (100, 100_000)}
for label, measure in (measures | {"Bytes for an idle subscriber": idle_bytes}).items():
    figures = []
    for name in ["wireloop", "mosquitto"]:
        with broker(name) as started:
            figures.append(f"{name} {measure(*started):,}")
    print(f"{label}: {', '.join(figures)}", flush=True)
