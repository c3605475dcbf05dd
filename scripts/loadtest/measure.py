"""Runs one workload on one broker, with `wireloop bench`."""

import itertools
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from .brokers import CORES, Broker
from .workloads import LoadError, Value, Workload, to_arguments

EVERY_RUN: dict[str, Value] = {"timeout": "30s", "json": True, "quiet": True}
LIGHT_CLIENT: dict[str, Value] = {"rate": 1000, "duration": "1d"}
STRAGGLERS: dict[str, Value] = {"persistent": True, "count": 10**9, "only": "fill", "rate": 100}
WARMUP_SECONDS_MAX = 40
# The share of a core below which Java's compilers count as quiet.
QUIET_COMPILER_SHARE = 0.1


@dataclass(frozen=True)
class Result:
    """One row of a table."""

    workload: Workload
    # Empty, or a stage of a backlog's life.
    phase: str
    sent: int = 0
    # Deliveries, or sends while a backlog is filled.
    per_second: float | None = None
    cpu_us: float | None = None
    p99_us: float | None = None
    light_p99_us: float | None = None
    resident_bytes: int = 0
    note: str = ""
    bench_was_bottleneck: bool = False

    @property
    def title(self) -> str:
        return f"{self.workload.title}: {self.phase}" if self.phase else self.workload.title

    @property
    def is_about_latency(self) -> bool:
        return "rate" in self.workload.options and not self.phase


class Bench:
    def __init__(self, wireloop: Path, broker: Broker, settle_seconds: float) -> None:
        self.wireloop = wireloop
        self.broker = broker
        self.settle_seconds = settle_seconds
        self.names = (f"load{number}" for number in itertools.count())

    def warm_up(self, workloads: list[Workload]) -> None:
        """Gives Java short runs of the coming workloads until a whole round leaves its compilers quiet."""
        light = [
            workload for workload in workloads if workload.backlog is None and workload.connections < 100
        ]
        deadline = time.monotonic() + WARMUP_SECONDS_MAX
        while time.monotonic() < deadline:
            started, compiled = time.monotonic(), self.broker.compiler_seconds()
            for workload in light or [Workload("warm-up", "", {"persistent": True, "transaction": 100})]:
                options = {
                    key: value for key, value in workload.options.items() if key not in ("count", "warmup")
                }
                options |= {"duration": "1s", "destinations": min(10, int(options.get("destinations", 1)))}
                self.run(workload, "", options | {"name": next(self.names)})
            if self.broker.compiler_seconds() - compiled < QUIET_COMPILER_SHARE * (
                time.monotonic() - started
            ):
                return

    def measure(self, workload: Workload) -> Iterator[Result]:
        options = workload.options | {"name": next(self.names)}
        if workload.backlog is None:
            yield self.run(workload, "", options)
            return
        options["count"] = workload.backlog
        stragglers = STRAGGLERS | {"name": next(self.names)}
        with ExitStack() as stack:
            scatterer = stack.enter_context(self.started(stragglers)) if workload.stragglers else None
            yield self.run(workload, "fill", options | {"only": "fill"})
            scattered = self.interrupt(scatterer, workload).sent if scatterer else 0
        filled_bytes = self.broker.disk_bytes()
        yield self.run(workload, "drain", options | {"only": "drain", "rate": False})
        if scattered:
            yield self.watch_compaction(workload, filled_bytes)
            with self.started(stragglers | {"only": "drain", "count": scattered, "rate": False}) as drain:
                self.finish(drain, workload, "")

    def run(self, workload: Workload, phase: str, options: dict[str, Value]) -> Result:
        with ExitStack() as stack:
            light = stack.enter_context(self.light_client()) if workload.light_client else None
            process = stack.enter_context(self.started(options, workload.connections))
            if light:
                # The two share a core, and the light client's wait for it is not the broker's doing.
                os.setpriority(os.PRIO_PROCESS, process.pid, 19)
            result = self.finish(process, workload, phase)
            return replace(result, light_p99_us=self.interrupt(light, workload).p99_us) if light else result

    def watch_compaction(self, workload: Workload, filled_bytes: int) -> Result:
        """Runs the light client until the data directory has stopped shrinking."""
        with self.light_client() as light:
            before, after = float("inf"), self.broker.disk_bytes()
            while after < before:
                time.sleep(self.settle_seconds)
                before, after = after, self.broker.disk_bytes()
            result = self.interrupt(light, workload)
        note = f"disk from {filled_bytes >> 20:,} to {after >> 20:,} MiB"
        return Result(
            workload,
            "compaction",
            light_p99_us=result.p99_us,
            resident_bytes=result.resident_bytes,
            note=note,
        )

    @contextmanager
    def light_client(self) -> Iterator[subprocess.Popen[str]]:
        with self.started(LIGHT_CLIENT | {"name": next(self.names)}) as process:
            yield process

    @contextmanager
    def started(self, options: dict[str, Value], connections: int = 2) -> Iterator[subprocess.Popen[str]]:
        target: dict[str, Value] = {
            "url": self.broker.url(connections),
            "broker_pid": self.broker.process.pid,
        }
        arguments = to_arguments(EVERY_RUN | target | options)
        command = [str(self.wireloop), "bench", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(process.pid, CORES[:1])
                yield process
            finally:
                process.kill()

    def interrupt(self, process: subprocess.Popen[str], workload: Workload) -> Result:
        while process.poll() is None and not catches_interrupts(process.pid):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        return self.finish(process, workload, "")

    def finish(self, process: subprocess.Popen[str], workload: Workload, phase: str) -> Result:
        output, errors = process.communicate()
        if process.returncode != 0:
            raise LoadError(errors.partition("\n")[0].removeprefix("wireloop: ") or "bench was killed")
        report = json.loads(output)
        return Result(
            workload,
            phase,
            sent=report["sent"],
            per_second=report["sent_per_second" if phase == "fill" else "received_per_second"],
            cpu_us=report["broker_cpu_us_per_message"],
            p99_us=(report["latency_us"] or {}).get("p99"),
            resident_bytes=self.broker.resident_bytes(),
            bench_was_bottleneck=report["bench_was_bottleneck"],
        )


def catches_interrupts(pid: int) -> bool:
    caught = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return bool(int(caught, 16) >> (signal.SIGINT - 1) & 1)
