"""Starts communicators through the key-value store of a process group."""

import secrets
import time
import zlib
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed import distributed_c10d

from shardcoll import _report, errors
from shardcoll._communicator import Communicator

__all__ = ["Communicator", "communicator_of", "start"]

FIRST_NAP_SECONDS = 0.0002
LONGEST_NAP_SECONDS = 0.05

_of_backends: WeakValueDictionary[str, Communicator] = WeakValueDictionary()  # by group name
_of_others: WeakKeyDictionary[dist.ProcessGroup, Communicator] = WeakKeyDictionary()


class _Meeting:
    """All-gathers through a store, by way of rank 0.

    A store outlives a group that is destroyed, and a job that torchrun restarts, and the next one
    gets the same prefix. So all keys lie under a random name, which the ranks first agree on.
    """

    def __init__(self, store: Store, rank: int, size: int) -> None:
        self.store: Any = PrefixStore("shardcoll", store)  # its stub denies that it takes bytes
        self.rank = rank
        self.size = size
        self.name = ""
        self.rounds = 0
        self.is_too_late: Callable[[], bool] = lambda: False

    def all_gather(self, own: bytes, is_too_late: Callable[[], bool]) -> bytes:
        self.is_too_late = is_too_late
        self.name = self.name or (self._invite() if self.rank == 0 else self._join())
        self.rounds += 1
        key = f"{self.name}/round {self.rounds}"
        if self.rank != 0:
            self.store.set(f"{key}/{self.rank}", own)
            self._wait(lambda: self.store.check([key]))
            return zlib.decompress(self.store.get(key))
        gathered = b"".join([own, *self._collect(key)])
        self.store.set(key, zlib.compress(gathered, 1))  # a TCPStore takes 8 MB at most
        return gathered

    def _invite(self) -> str:
        name = secrets.token_hex(8)
        self.store.set("latest", name)
        for token in self._collect(name):
            self.store.set(token.decode(), name)
        return name

    def _join(self) -> str:
        """Answers each invitation, of which the first may be an old one, until one is confirmed."""
        token = secrets.token_hex(8)
        answered = set()

        def is_confirmed() -> bool:
            if self.store.check(["latest"]) and (name := self.store.get("latest")) not in answered:
                answered.add(name)
                self.store.set(f"{name.decode()}/{self.rank}", token)
            return bool(self.store.check([token]))

        self._wait(is_confirmed)
        return str(self.store.get(token).decode())

    def _collect(self, prefix: str) -> list[bytes]:
        keys = [f"{prefix}/{rank}" for rank in range(1, self.size)]
        if not keys:
            return []
        self._wait(lambda: self.store.check(keys))
        return list(self.store.multi_get(keys))

    def _wait(self, is_over: Callable[[], bool]) -> None:
        """Store.wait() would not hear Ctrl-C."""
        nap = FIRST_NAP_SECONDS
        while not is_over():
            if self.is_too_late():
                raise TimeoutError
            time.sleep(nap)
            nap = min(nap * 1.5, LONGEST_NAP_SECONDS)


def _create(
    name: str, store: Store, rank: int, job_ranks: Sequence[int], timeout: timedelta
) -> tuple[Communicator, Store]:
    meeting = _Meeting(store, rank, len(job_ranks))
    made = Communicator(name, rank, job_ranks, meeting.all_gather, timeout.total_seconds())
    private = PrefixStore(meeting.name, meeting.store)
    if len(job_ranks) == (dist.get_world_size() if dist.is_initialized() else len(job_ranks)):
        _report.relay_through(private)
    return made, private


def _title(group_name: str, description: str) -> str:
    """What reports call a group."""
    if description == "default_pg" or not dist.is_initialized():
        return "world"
    return f"group {group_name}" if description in ("", "undefined") else description


def start(options: Any) -> tuple[Communicator, Store]:
    """For one of the backend's own groups: its communicator, and a store that has no old keys."""
    made, store = _create(
        _title(options.group_id, getattr(options, "group_desc", "")),
        options.store,
        options.group_rank,
        options.global_ranks_in_group or range(options.group_size),
        options.timeout,
    )
    _of_backends[options.group_id] = made
    return made, store


def _timeout_of(group: dist.ProcessGroup) -> timedelta:
    for device in group._device_types:
        options = getattr(group._get_backend(device), "options", None)
        if isinstance(timeout := getattr(options, "_timeout", None), timedelta):
            return timeout
    return dist.default_pg_timeout


def communicator_of(group: dist.ProcessGroup | None) -> Communicator:
    """A shardcoll group's own. A group of another backend gets one, collectively, at first use."""
    if not dist.is_initialized():
        raise errors.StateError("there is no process group: call init_process_group() first")
    group = distributed_c10d._get_default_group() if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise errors.ArgumentError(f"rank {dist.get_rank()} is not a member of this process group")
    found = _of_others.get(group) or _of_backends.get(group.group_name)
    if found is None or not found.handle:
        found, _ = _create(
            _title(group.group_name, group.group_desc),
            distributed_c10d._get_process_group_store(group),
            group.rank(),
            dist.get_process_group_ranks(group),
            _timeout_of(group),
        )
        _of_others[group] = found
    return found
