"""The life of a communicator, from its creation to the end of the process."""

import atexit
import contextlib
import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

from shardcoll import _interrupt, _library, _sites, errors

# A process is a rank of one job at a time, and the library needs the id only to tell those apart.
JOB_ID = int.from_bytes(b"python", "big")

_ERR_TIMEOUT, _ERR_SYSTEM = 4, 7

# Takes this rank's bytes and a limit in seconds, or None. Returns those of all ranks, in order, or
# raises TimeoutError.
AllGather = Callable[[bytes, float | None], bytes]

_AllGather = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t, c_uint64)


class _Bootstrap(_library.Sized):
    _fields_ = (
        ("size", c_size_t),
        ("rank", c_int),
        ("ranks", c_int),
        ("job_id", c_uint64),
        ("job_rank", c_int),
        ("all_gather", _AllGather),
        ("context", c_void_p),
        ("job_ranks", POINTER(c_int)),
    )


class _Config(_library.Sized):
    _fields_ = (("size", c_size_t), ("name", c_char_p), ("settings", POINTER(c_char_p)))


_create = _library.function("shc_comm_create", c_void_p, c_void_p, c_void_p)
_destroy = _library.function("shc_comm_destroy", c_void_p)
_abort = _library.function("shc_comm_abort", c_void_p, c_char_p)

_open: list["Communicator"] = []  # oldest first, which is an order that all ranks share


def _configure(name: str, timeout: float) -> _Config:
    defaults = {"SHC_THREADED": "1", "SHC_TIMEOUT": f"{min(timeout, 1e8):.3f}"}
    settings = [
        f"{key}={value}".encode() for key, value in defaults.items() if key not in os.environ
    ]
    return _Config(name=name.encode(), settings=(c_char_p * (len(settings) + 1))(*settings))


class Communicator:
    """Creating one is collective. `job_ranks` has each member's rank in the whole job."""

    def __init__(
        self, name: str, rank: int, job_ranks: Sequence[int], all_gather: AllGather, timeout: float
    ) -> None:
        self.name = name
        self.rank = rank
        self.size = len(job_ranks)
        self.handle = c_void_p()
        self._meet(job_ranks, all_gather, _configure(name, timeout))
        self.watch = _interrupt.watch(self.abort)
        _open.append(self)

    def _meet(self, job_ranks: Sequence[int], all_gather: AllGather, config: _Config) -> None:
        raised: list[BaseException] = []  # no exception can pass through C

        def gather(_: int, send: int, recv: int, length: int, timeout_ns: int) -> int:
            try:
                gathered = all_gather(ctypes.string_at(send, length), timeout_ns / 1e9 or None)
                if len(gathered) != length * self.size:
                    raise errors.MismatchError("the ranks run different versions of shardcoll")
                ctypes.memmove(recv, gathered, len(gathered))
            except TimeoutError:
                return _ERR_TIMEOUT
            except BaseException as error:
                raised.append(error)
                return _ERR_SYSTEM
            return 0

        peers = _Bootstrap(
            rank=self.rank,
            ranks=self.size,
            job_id=JOB_ID,
            job_rank=job_ranks[self.rank],
            all_gather=_AllGather(gather),
            job_ranks=(c_int * self.size)(*job_ranks),
        )
        _sites.mark()
        status = _create(byref(peers), byref(config), byref(self.handle))
        if raised:
            raise raised[0]
        _library.check(status)

    def abort(self, reason: str) -> None:
        """Fails it on all its ranks."""
        if self.handle:
            _abort(self.handle, reason.encode(errors="replace"))

    def destroy(self) -> None:
        """Collective."""
        if self not in _open:
            return
        _open.remove(self)
        self.watch.close()
        handle, self.handle.value = self.handle.value, None
        _sites.mark()
        _library.check(_destroy(handle))


@atexit.register
def _leave() -> None:
    error = getattr(sys, "last_value", None)
    for communicator in list(_open):
        if error is not None:
            communicator.abort(f"uncaught {type(error).__name__}: {error}")
        with contextlib.suppress(errors.Error):
            communicator.destroy()


os.register_at_fork(after_in_child=_open.clear)
