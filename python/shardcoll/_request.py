"""Non-blocking calls, which keep their buffers alive until they have ended."""

import copy
import ctypes
import threading
import time
from collections import deque
from collections.abc import Callable
from ctypes import byref, c_int, c_uint64, c_void_p

from shardcoll import _library, errors
from shardcoll._communicator import Communicator

_wait = _library.function("shc_wait", c_void_p)
_wait_for = _library.function("shc_wait_for", c_void_p, c_uint64, c_void_p)

LONGEST_WAIT_SECONDS = 1e9


class Request:
    """Any threads may wait for it at once. The first to see it succeed calls `then`."""

    __slots__ = ("_comm", "_error", "_lock", "_then", "buffers", "handle", "has_ended")

    def __init__(
        self, comm: Communicator, buffers: object, then: Callable[[], None] | None
    ) -> None:
        self.handle = c_void_p()
        self.buffers = buffers
        self.has_ended = False
        self._comm = comm
        self._then = then
        self._error: Exception | None = None
        self._lock = threading.Lock()

    def wait(self, seconds: float | None = None) -> bool:
        """Returns whether it has ended, well or not."""
        if self.has_ended:
            return True
        start = time.monotonic()
        if not self._lock.acquire(timeout=-1 if seconds is None else seconds):
            return False
        try:
            if not self.has_ended:
                self._advance(None if seconds is None else seconds + start - time.monotonic())
        finally:
            if not self.has_ended and not self.handle:  # a signal's handler has raised
                self._end(errors.AbortedError("the wait for this call was interrupted"))
            self._lock.release()
        return self.has_ended

    def check(self) -> None:
        if self._error is not None:
            raise copy.copy(self._error)  # a traceback would keep its frames' tensors alive

    def _advance(self, seconds: float | None) -> None:
        done = c_int(1)
        with self._comm.watch:
            if not self._comm.handle:
                self._end(errors.StateError(f'"{self._comm.name}" was destroyed during this call'))
                return
            if seconds is None:
                status = _wait(byref(self.handle))
            else:
                nanoseconds = int(min(max(seconds, 0), LONGEST_WAIT_SECONDS) * 1e9)
                status = _wait_for(byref(self.handle), nanoseconds, byref(done))
        if status != 0:
            self._end(_library.error_of(status))
        elif done:
            self._end(self._complete())

    def _complete(self) -> Exception | None:
        try:
            if self._then is not None:
                self._then()
        except Exception as error:
            return error.with_traceback(None)
        return None

    def _end(self, error: Exception | None) -> None:
        self._error = error
        self.buffers = self._then = None
        self.has_ended = True


class Pending:
    """A communicator's requests that are not known to have ended, even if nobody waits for them."""

    def __init__(self) -> None:
        self.requests: deque[Request] = deque()

    def reap(self) -> None:
        """Stops at the first that goes on, and moves that to the back."""
        try:
            while (oldest := self.requests[0]).wait(0):
                self.requests.remove(oldest)
        except (IndexError, ValueError):  # there are no more, or another thread is at it
            return
        self.requests.rotate(-1)

    def finish(self, seconds: float) -> bool:
        """Returns whether all have ended."""
        deadline = time.monotonic() + seconds
        return all([each.wait(max(deadline - time.monotonic(), 0)) for each in list(self.requests)])

    def abandon(self) -> None:
        """For the process's end: the library may write to the buffers after Python has gone."""
        for request in list(self.requests):
            if not request.has_ended:
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(request.buffers))
