"""Lets Ctrl-C end a wait in the C library.

Python runs a signal's handler only once the main thread is back in Python code. So another thread
hears of the signal, through the wake-up descriptor, and aborts what is being waited for.
"""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable
from threading import get_ident
from time import monotonic

from shardcoll import _threads

# A wait is aborted only if it began this long before the signal, and goes on this long after. A
# younger one may be the program's answer to a KeyboardInterrupt that it has caught.
MARGIN_SECONDS = 0.1

_lock = threading.Lock()  # held while a watch is aborted or closed
_watches: set["Watch"] = set()
_listener: "_Listener | None" = None


class Watch:
    """Goes round C calls that may block. Any number of threads may be inside."""

    __slots__ = ("_abort", "_since")

    def __init__(self, abort: Callable[[str], None]) -> None:
        self._abort = abort
        self._since: dict[int, float] = {}  # by thread

    def __enter__(self) -> None:
        self._since[get_ident()] = monotonic()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._since.pop(get_ident(), None)

    def is_entered(self) -> bool:
        return bool(self._since)

    def close(self) -> None:
        """Once this has returned, `abort` is not running and is never called again."""
        with _lock:
            _watches.discard(self)


def watch(abort: Callable[[str], None]) -> Watch:
    """On Ctrl-C while a thread waits inside the watch, another thread calls `abort(reason)`."""
    global _listener
    made = Watch(abort)
    with _lock:
        _watches.add(made)
        if _listener is None and threading.current_thread() is threading.main_thread():
            _listener = _Listener()
    return made


def _abort_waits(older_than: float) -> None:
    with _lock:
        for each in _watches:
            if any(since < older_than for since in list(each._since.values())):
                each._abort("interrupted by Ctrl-C")


class _Listener:
    def __init__(self) -> None:
        self.reading, self.writing = os.pipe()
        os.set_blocking(self.writing, False)
        self.earlier = signal.set_wakeup_fd(self.writing, warn_on_full_buffer=False)
        self.interrupted = 0.0
        _threads.start("signals", self.listen)

    def listen(self) -> None:
        while signals := os.read(self.reading, 256):
            if self.earlier >= 0:
                with contextlib.suppress(OSError):
                    os.write(self.earlier, signals)
            if signal.SIGINT in signals:
                self.interrupt()

    def interrupt(self) -> None:
        """A handler of the program's own may only set a flag, so it takes a second Ctrl-C."""
        previous, self.interrupted = self.interrupted, monotonic()
        raises = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        time.sleep(MARGIN_SECONDS)
        _abort_waits(max(previous, self.interrupted - MARGIN_SECONDS) if raises else previous)

    def leave(self) -> None:
        current = signal.set_wakeup_fd(self.earlier)
        if current != self.writing:
            signal.set_wakeup_fd(current)
        os.close(self.reading)
        os.close(self.writing)


def _forget_in_child() -> None:
    """A child's signals must not reach its parent's listener."""
    global _listener, _lock
    _lock = threading.Lock()
    _watches.clear()
    if _listener is not None:
        _listener.leave()
        _listener = None


os.register_at_fork(after_in_child=_forget_in_child)
