"""Measures the broker's processor time for a message of 100 B through one queue, over AMQP and over OpenWire.

usage: speed.py WIRELOOP
"""

import os
import re
import socket
import struct
import subprocess
import sys
from pathlib import Path

WIRELOOP = sys.argv[1]
COUNT, BATCH = 2_000_000, 500
TRANSFER, DISPOSITION = b"\0\x53\x14", b"\0\x53\x15"
DATA = b"\0\x53\x75\xa0\x64" + bytes(100)
NULL, TRUE, FALSE, ACCEPTED = b"\x40", b"\x41", b"\x42", b"\0\x53\x24\x45"


def uint(number):
    return struct.pack(">BI", 0x70, number)


def composite(code, *fields):
    return bytes([0, 0x53, code, 0xC0, 1 + sum(map(len, fields)), len(fields)]) + b"".join(fields)


def frame(code, *fields, payload=b""):
    body = composite(code, *fields) + payload
    return struct.pack(">IBBH", 8 + len(body), 2, 0, 0) + body


def link(port, name, role):
    connection, ends = (
        socket.create_connection(("127.0.0.1", port)),
        [composite(it, b"\xa1\1q") for it in (0x28, 0x29)],
    )
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    opening = frame(0x10, b"\xa1\1" + name) + frame(0x11, NULL, uint(0), uint(2**30), uint(2**30))
    connection.sendall(b"AMQP\0\1\0\0" + opening + frame(0x12, b"\xa1\1l", uint(0), role, NULL, NULL, *ends))
    take(connection, b"\0\x53\x12", 1)
    return connection


def take(connection, marker, count):
    rest = b""
    while count > 0:
        rest = rest[1 - len(marker) :] + connection.recv(1 << 20)
        count -= rest.count(marker)


def over_amqp(port, is_confirmed):
    sender, receiver = link(port, b"s", FALSE), link(port, b"r", TRUE)
    receiver.sendall(frame(0x13, *map(uint, [0, 2**30, 0, 2**30, 0, 0, COUNT])))
    template = frame(
        0x14, uint(0), b"\x70####", b"\xa0\0", uint(0), FALSE if is_confirmed else TRUE, payload=DATA
    )
    before, after = template.split(b"####")
    for first in range(0, COUNT, BATCH):
        sender.sendall(
            b"".join([before + number.to_bytes(4) + after for number in range(first, first + BATCH)])
        )
        take(sender, *((DISPOSITION, BATCH) if is_confirmed else (b"\0\x53\x13", 1)))
        take(receiver, TRANSFER, BATCH)
        receiver.sendall(frame(0x15, TRUE, uint(first), uint(first + BATCH - 1), TRUE, ACCEPTED))


def over_openwire(port, is_confirmed):
    flags = [
        f"--count={COUNT}",
        f"--in-flight={BATCH}",
        "--ack=range",
        *([f"--window={BATCH}"] * is_confirmed),
    ]
    subprocess.run(
        [WIRELOOP, "bench", "--url", f"tcp://127.0.0.1:{port}", "-q", *flags],
        check=True,
        stdout=subprocess.DEVNULL,
    )


def cost(load, is_confirmed):
    command = ["taskset", "-c", "0", WIRELOOP, "serve", "--memory", "--listen", "auto://127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as broker:
        try:
            port = next(
                found for line in broker.stderr if (found := re.search(r"auto://127.0.0.1:(\d+)", line))
            )[1]
            load(int(port), is_confirmed)
            return int(Path(f"/proc/{broker.pid}/schedstat").read_text().split()[0]) / COUNT
        finally:
            broker.kill()


os.sched_setaffinity(0, {1})
for label, is_confirmed in [("Unconfirmed sends", False), ("Confirmed sends", True)]:
    amqp, openwire = (cost(load, is_confirmed) for load in (over_amqp, over_openwire))
    print(f"{label}: AMQP {amqp:.0f} ns, OpenWire {openwire:.0f} ns, ratio {amqp / openwire:.2f}")
