"""Reads a file of workloads."""

import codecs
import difflib
import json
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

Value = bool | int | str

SWITCHES = ["topic", "loose", "no_cache", "persistent", "reconnect", "selectors", "durable"]
SWITCHES += ["light_client", "stragglers"]
NUMBERS = ["producers", "consumers", "destinations", "idle", "window", "transaction", "rate", "in_flight"]
NUMBERS += ["properties", "groups", "prefetch", "count", "backlog"]
TIMES = ["duration", "warmup", "timeout"]
TEXTS = ["size", "ack", "title", "baseline"]
ACK_MODES = ["auto", "individual", "range"]
KEYS = SWITCHES + NUMBERS + TIMES + TEXTS
# What --brief allows at most.
BRIEF_LIMITS = {
    "producers": 20,
    "consumers": 20,
    "destinations": 30,
    "idle": 20,
    "count": 2000,
    "backlog": 2000,
}


class LoadError(Exception):
    """Its text is for the user."""


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    # For `wireloop bench`.
    options: dict[str, Value]
    backlog: int | None = None
    baseline: str | None = None
    light_client: bool = False
    stragglers: bool = False

    @property
    def connections(self) -> int:
        return sum(int(self.options.get(key, 1)) for key in ("producers", "consumers", "idle"))


def to_arguments(options: dict[str, Value]) -> list[str]:
    flags = (
        (f"--{key.replace('_', '-')}", value) for key, value in sorted(options.items()) if value is not False
    )
    return [flag if value is True else f"{flag}={value}" for flag, value in flags]


def read_workloads(path: Path, brief: bool) -> list[Workload]:
    try:
        data = path.read_bytes()
        text = data.decode(
            "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        )
        return parse_workloads(
            tomllib.loads(re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")), brief
        )
    except OSError as error:
        raise LoadError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise LoadError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None
    except (tomllib.TOMLDecodeError, LoadError) as error:
        raise LoadError(f"{path}: {error}") from None


def select(workloads: list[Workload], names: list[str]) -> list[Workload]:
    """Those that are named and their baselines, or else all."""
    known = {workload.name: workload for workload in workloads}
    wanted = {name.lower() for name in names}
    for name in wanted - known.keys():
        raise LoadError(f"there is no workload {name}{suggestion(name, known)}")
    baselines = {known[name].baseline for name in wanted}
    return [workload for workload in workloads if not names or workload.name in wanted | baselines]


def parse_workloads(document: dict[str, object], brief: bool) -> list[Workload]:
    tables: dict[str, dict[str, Value]] = {}
    for spelling, table in document.items():
        name = spelling.strip().lower()
        if not isinstance(table, dict):
            raise LoadError(f"{spelling} must be a table, as in [{name}], or stand in one such as [defaults]")
        if not re.fullmatch(r"[\w-]+", name) or name in tables:
            raise LoadError(f"[{spelling}] needs a name of its own, of letters, digits and dashes")
        tables[name] = parse_table(name, table)
    defaults = tables.pop("defaults", {})
    workloads: list[Workload] = []
    for name, table in tables.items():
        workload = to_workload(name, defaults | table, brief)
        earlier = [other.name for other in workloads]
        if workload.baseline is not None and workload.baseline not in earlier:
            hint = suggestion(workload.baseline, earlier)
            raise LoadError(f"[{name}]: the baseline {workload.baseline} is no earlier workload{hint}")
        workloads.append(workload)
    if not workloads:
        raise LoadError("there is no workload in it")
    return workloads


def parse_table(name: str, table: dict[str, object]) -> dict[str, Value]:
    values: dict[str, Value] = {}
    for spelling, value in table.items():
        key = spelling.strip().lower().replace("-", "_")
        if key not in KEYS:
            raise LoadError(f"[{name}]: unknown key {spelling}{suggestion(key, KEYS)}")
        if key in values:
            raise LoadError(f"[{name}]: {key} is given twice")
        values[key] = parse_value(name, key, value)
    return values


def parse_value(name: str, key: str, value: object) -> Value:
    text = str(value).strip() if isinstance(value, bool | int | str) else ""
    if key in SWITCHES:
        expected = "true or false"
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
    elif key in NUMBERS:
        expected = "a whole number"
        if text.isdecimal():
            return int(text)
    elif key in TIMES:
        expected = 'a time with its unit, as in "4s"'
        if text and not text.isdecimal():
            return text
    elif key == "ack":
        expected = f"one of {', '.join(ACK_MODES)}"
        if text.lower() in ACK_MODES:
            return text.lower()
    else:
        expected = "a text that is not empty"
        if text:
            return text if key in ("title", "size") else text.lower()
    raise LoadError(f"[{name}]: {key} is {expected}, not {json.dumps(value, default=str)}")


def to_workload(name: str, options: dict[str, Value], brief: bool) -> Workload:
    if brief:
        options |= {key: min(int(options[key]), most) for key, most in BRIEF_LIMITS.items() if key in options}
        options |= {"warmup": "20ms", "duration": "100ms"}
    backlog, baseline = options.pop("backlog", None), options.pop("baseline", None)
    stragglers = bool(options.pop("stragglers", False))
    if stragglers and backlog is None:
        raise LoadError(f"[{name}]: stragglers need a backlog")
    if backlog is not None or "count" in options:
        options = {key: value for key, value in options.items() if key not in ("duration", "warmup")}
    return Workload(
        name=name,
        title=str(options.pop("title", name)),
        light_client=bool(options.pop("light_client", False)),
        backlog=None if backlog is None else int(backlog),
        baseline=None if baseline is None else str(baseline),
        stragglers=stragglers,
        options=options,
    )


def suggestion(word: str, known: Iterable[str]) -> str:
    return "".join(f"; did you mean {match}?" for match in difflib.get_close_matches(word, list(known), 1))
