"""The life of a communicator, from its creation to its end."""

import ctypes
import os
import time
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

from shardcoll import _interrupt, _library, _report, _sampler, _sites, errors

# A process is a rank of one job at a time, and the library needs the id only to tell those apart.
JOB_ID = int.from_bytes(b"python", "big")

LEAVING_SECONDS = 10.0

_ERR_ARGUMENT, _ERR_TIMEOUT, _ERR_SYSTEM, _ERR_ABORTED = 1, 4, 7, 11

# Takes this rank's bytes, and returns those of all ranks in order. It raises TimeoutError once the
# function that it is given says that it is too late.
AllGather = Callable[[bytes, Callable[[], bool]], bytes]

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

_broadcast = _library.function(
    "shc_broadcast", c_void_p, c_size_t, c_int, c_int, c_void_p, c_void_p
)

_open: list["Communicator"] = []


def _configure(name: str, timeout: float) -> _Config:
    defaults = {"SHC_THREADED": "1", "SHC_TIMEOUT": f"{min(timeout, 1e8):.3f}"}
    settings = [
        f"{key}={value}".encode() for key, value in defaults.items() if not os.environ.get(key)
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
        self.timeout = float(os.environ.get("SHC_TIMEOUT") or timeout)  # seconds, or 0 for never
        self.watch = _interrupt.watch(self.abort)
        if not _open:
            _report.locate()
        _open.append(self)
        _sampler.start()

    def _meet(self, job_ranks: Sequence[int], all_gather: AllGather, config: _Config) -> None:
        raised: list[BaseException] = []  # no exception can pass through C
        # A fault of the job fails these too. The library then puts it in the timeout's place.
        witnesses = [other for other in _open if other.status() == 0][:1]

        def gather(_: int, send: int, recv: int, length: int, timeout_ns: int) -> int:
            deadline_ns = time.monotonic_ns() + timeout_ns

            def is_too_late() -> bool:
                has_fault = any(other.status() not in (0, _ERR_ABORTED) for other in witnesses)
                return has_fault or (timeout_ns > 0 and time.monotonic_ns() > deadline_ns)

            try:
                gathered = all_gather(ctypes.string_at(send, length), is_too_late)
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

    def status(self) -> int:
        """That of its failure, or 0."""
        # A failed communicator says so before it looks at a call. Otherwise it refuses this root.
        status: int = _broadcast(None, 0, 0, -1, self.handle, None)
        return 0 if status == _ERR_ARGUMENT else status

    def abort(self, reason: str) -> None:
        """Fails it on all its ranks."""
        _abort(self.handle, reason.encode(errors="replace"))

    def destroy(self) -> None:
        """Collective. Calls that other threads have under way must be about to return."""
        if self not in _open:
            return
        _open.remove(self)
        self.watch.close()
        handle, self.handle.value = self.handle.value, None
        deadline = time.monotonic() + LEAVING_SECONDS
        while self.watch.is_entered() and time.monotonic() < deadline:
            time.sleep(0.001)
        if self.watch.is_entered():
            _abort(handle, b"it was destroyed while another thread was using it")
            raise errors.StateError(f'another thread is still using "{self.name}"')
        _sites.mark()
        _library.check(_destroy(handle))


os.register_at_fork(after_in_child=_open.clear)
