"""The torch.distributed backend "shardcoll": how its groups begin and end."""

import atexit
import contextlib
import os
import sys
import time
import warnings
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d

from shardcoll import _exit, errors
from shardcoll.torch import _bootstrap, _work
from shardcoll.torch._call import Call
from shardcoll.torch._collectives import Collectives, hide_from_compiler

__all__ = ["NAME", "Backend", "register"]

NAME = "shardcoll"

# How long a rank that is leaving waits for what should be over at once.
GRACE_SECONDS = 5.0

_open: list["Backend"] = []


class Backend(Collectives):
    """One process group's. PyTorch makes it, and calls its methods."""

    # In PyTorch 2.14, reading one of these that is inherited recurses until the stack overflows.
    supports_coalescing = supports_reconfigure = supports_shrinking = False
    supports_splitting = supports_time_estimate = supports_window = False

    def __init__(self, options: Any) -> None:
        comm, self._store = _bootstrap.start(options)
        super().__init__(comm)
        self._job_ranks = options.global_ranks_in_group or range(comm.size)
        self._options = _distributed_c10d.Backend.Options(NAME, options.timeout)
        self._monitored_barriers = 0
        _open.append(self)

    @property
    def options(self) -> _distributed_c10d.Backend.Options:
        return self._options

    def getBackendName(self) -> str:
        return NAME

    def get_error(self) -> _distributed_c10d.ErrorType:
        kinds = _distributed_c10d.ErrorType
        return kinds.SUCCESS if self.comm.status() == 0 else kinds.COMM_ERROR

    def set_timeout(self, timeout: timedelta) -> None:
        if timeout != self._options._timeout:
            warnings.warn(
                f"shardcoll keeps the timeout that a group was made with: {self._options._timeout}",
                stacklevel=3,
            )

    def monitored_barrier(self, options: Any, wait_all_ranks: bool) -> None:
        """Whichever rank's time is up first names all that have not come, and fails the group."""
        self._monitored_barriers += 1
        self._store.add(f"monitored/{self.comm.rank}", 1)
        seconds = options.timeout.total_seconds()
        if self._barrier("monitored_barrier").ends_within(seconds if seconds > 0 else None):
            return
        absent = [
            job_rank
            for rank, job_rank in enumerate(self._job_ranks)
            if self._store.add(f"monitored/{rank}", 0) < self._monitored_barriers
        ]
        reason = f"ranks {absent} did not come to monitored_barrier within {seconds:g} s"
        self.comm.abort(reason)
        raise errors.StallError(reason)

    def _barrier(self, label: str) -> _work.Work:
        call = Call(
            self.comm, self.pending, is_async=True
        )  # it has a limit, so nothing precedes it
        call.unit = label
        call.run("barrier", None)
        return self._work(call, ())

    def abort(self) -> None:
        self.comm.abort("its process group was aborted")
        self._close()

    def shutdown(self) -> None:
        """Collective. It raises only a disagreement that no other call could have raised."""
        if self not in _open:
            return
        try:
            if self.comm.status() == 0:
                self._take_leave(sys.exc_info()[1])
        except (errors.AbortedError, errors.PeerError, errors.StallError):
            pass  # this rank's own work is done, and the report is out
        except BaseException:
            self.comm.abort("it was interrupted in destroy_process_group")
            raise
        finally:
            self._close()

    def _take_leave(self, handling: BaseException | None) -> None:
        """Waits for the others here, since Ctrl-C could not end the library's own wait."""
        if handling is None or (isinstance(handling, SystemExit) and not handling.code):
            self._barrier("destroy_process_group").ends_within(None)
            return
        # The others may never come, and the exception in hand says more than a mismatch would.
        reason = _exit.announce(handling)
        with contextlib.suppress(errors.Error):
            if not self._barrier("destroy_process_group").ends_within(GRACE_SECONDS):
                self.comm.abort(f"it {reason}")
        _exit.retract()

    def _close(self) -> None:
        if self not in _open:
            return
        _open.remove(self)
        if not self.pending.finish(GRACE_SECONDS):
            self.comm.abort("it destroyed the group with a send or a receive pending")
            self.pending.finish(GRACE_SECONDS)
        self.completer.join()
        with contextlib.suppress(errors.Error):  # every failure has had its turn
            self.comm.destroy()


hide_from_compiler(Backend)


@atexit.register
def _leave() -> None:
    """A group that is still open stays so: see _exit."""
    deadline = time.monotonic() + (GRACE_SECONDS if _exit.uncaught() is None else 0)
    for backend in _open:
        if backend.pending.finish(deadline - time.monotonic()):
            backend.completer.join()
        backend.pending.abandon()


os.register_at_fork(after_in_child=_open.clear)


def _create(options: Any, own_options: object) -> Backend:
    if torch.__version__ < "2.14":
        raise errors.UnsupportedError(f"the backend needs PyTorch 2.14, not {torch.__version__}")
    if getattr(options, "enable_reconfigure", False):
        raise errors.UnsupportedError("shardcoll cannot reconfigure a process group")
    return Backend(options)


def register() -> None:
    """Makes "shardcoll" a backend that init_process_group() and new_group() know."""
    if NAME.upper() not in dist.Backend._plugins:
        dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu", "cuda"])
        _work.see_through_wrappers()
