"""Brings a fault's report into its exception.

The library gives each rank the report's first line. One rank writes the rest, on its own host,
before any call fails. Ranks of that host read it there, and relay it to the other hosts.
"""

import contextlib
import hashlib
import itertools
import json
import os
import re
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

RELAY_SECONDS = 2.0
MOST_PARTIES = 12
MOST_STACKS = 4
MOST_FRAMES = 12
MOST_MACHINE_FRAMES = 3

_VERDICT = re.compile("(mismatch|deadlock|suspected_deadlock|dead_rank|straggler|network): ")
_RECORD = re.compile(r"job-[0-9a-f]{16}/rank-\d+-[0-9a-f]{16}\.shc$")

_ROLES = {
    "called": "called",
    "ahead": "is ahead",
    "killed": "was killed",
    "exited": "has exited",
    "finished": "has finished",
    "stopped": "is stopped",
    "frozen": "does not answer",
    "absent": "has not arrived",
    "outside": "is outside the library",
    "slow": "is slow",
    "cut_off": "is cut off",
    "refused": "refuses connections",
    "unreachable": "cannot be reached",
    "unknown": "left no record",
    "stream": "waits for its own CUDA stream",
    "gpu": "waits for its own GPU",
    "waiting": "waits",
}

Report = dict[str, Any]


class Store(Protocol):
    def set(self, key: str, value: Any) -> None: ...
    def get(self, key: str) -> bytes: ...
    def check(self, keys: list[str]) -> bool: ...


_path: Path | None = None
_store: Store | None = None
_found: dict[str, Report | None] = {}  # by first line


def locate() -> None:
    """Notes where the job that this process has just joined would write a report."""
    global _path
    _found.clear()
    _path = None
    if chosen := os.environ.get("SHC_REPORT"):
        _path = Path(chosen).absolute()
        return
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if _RECORD.search(file := os.readlink(descriptor)):
                _path = Path(file).with_name("report.json")


def relay_through(store: Store) -> None:
    """All ranks of the job give the same store."""
    global _store
    _store = store


def _read(summary: str) -> Report | None:
    with contextlib.suppress(OSError, ValueError):
        report = json.loads(_path.read_bytes()) if _path and _path.is_file() else None
        if isinstance(report, dict) and report.get("summary") == summary:
            return report
    return None


def _relay(store: Store, summary: str, deadline: float) -> None:
    key = "report " + hashlib.sha256(summary.encode()).hexdigest()
    with contextlib.suppress(RuntimeError):  # the store may have gone with a rank
        if _found[summary] is not None:
            if not store.check([key]):
                store.set(key, zlib.compress(json.dumps(_found[summary]).encode()))
            return
        while time.monotonic() < deadline and _found[summary] is None:
            time.sleep(0.02)
            is_there = store.check([key])
            _found[summary] = json.loads(zlib.decompress(store.get(key))) if is_there else None


def find(summary: str) -> Report | None:
    """The report that begins with this error text, if there is one and it can be had."""
    if _VERDICT.match(summary) and summary not in _found:
        _found[summary] = _read(summary)
        if _store is not None:  # which would wait long for a host that is gone
            arguments = _store, summary, time.monotonic() + RELAY_SECONDS
            relay = threading.Thread(target=_relay, args=arguments, daemon=True)
            with contextlib.suppress(RuntimeError):  # the interpreter is ending
                relay.start()
                relay.join(RELAY_SECONDS + 0.5)
    return _found.get(summary)


# ---- As text ----


def _ranks(ranks: Sequence[int]) -> str:
    runs: list[list[int]] = []
    for rank in ranks:
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    words = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    return ("rank " if len(ranks) == 1 else "ranks ") + _some(words, 8, ",")


def _some(words: Sequence[str], most: int, separator: str) -> str:
    return separator.join([*words[:most], *["..."] * (len(words) > most)])


def _site(site: dict[str, Any]) -> str:
    place = site.get("file", "") + (f":{site['line']}" if site.get("line") else "")
    return f"{site['function']} ({place})" if "function" in site else place


def _party(party: dict[str, Any], parties: Sequence[dict[str, Any]]) -> Iterator[str]:
    role = party["role"]
    line = (
        f"  {_ranks(party['ranks'])} ({_some(party['hosts'], 2, ', ')}): {_ROLES.get(role, role)}"
    )
    if "exit_status" in party:
        line += f" with status {party['exit_status']}"
    if awaited := {rank for at in party.get("waits_for", ()) for rank in parties[at]["ranks"]}:
        line += f" for {_ranks(sorted(awaited))}"
    if "phase" in party:
        line += f', in phase "{party["phase"]}"'
    if call := party.get("activity") or party.get("call", {}).get("text"):
        joint = " " if role == "called" else " in " if "waiting" in party else "; last call "
        line += joint + call + (f' on "{party["comm"]}"' if "comm" in party else "")
    yield line
    if "site" in party:
        yield f"      at {_site(party['site'])}"


def _stack(stack: dict[str, Any]) -> Iterator[str]:
    state = stack["state"] + (f" in {stack['blocked_in']}" if "blocked_in" in stack else "")
    thread = f'thread "{name}"' if (name := stack.get("thread_name")) else "a thread"
    yield f"  {_ranks(stack['ranks'])}, {thread}: {'last seen at' if state == 'unknown' else state}"
    with_source = [*itertools.takewhile(lambda frame: frame.get("line"), stack["frames"])]
    for frame in stack["frames"][: min(len(with_source) + MOST_MACHINE_FRAMES, MOST_FRAMES)]:
        yield f"      {_site(frame)}"


def describe(report: Report) -> str:
    lines = [report["summary"]]
    for party in report["parties"][:MOST_PARTIES]:
        lines += _party(party, report["parties"])
    for link in report["links"][:MOST_PARTIES]:
        lines.append(f"  {link.get('from')} cannot reach {link.get('to')}")
    # Where no stack was taken, a lone frame would only repeat the site of a call.
    stacks = [one for one in report["stacks"] if one["state"] != "unknown" or one["frames"][1:]]
    for stack in stacks[:MOST_STACKS]:
        lines += _stack(stack)
    if len(report["parties"]) > MOST_PARTIES or len(stacks) > MOST_STACKS:
        lines.append("  The rest is in this exception's `report`.")
    return "\n".join(lines)
