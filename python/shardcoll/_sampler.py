"""Keeps each thread's Python frames in the rank's record, where the watchdog finds them.

The watchdog never calls Python. So a report shows the frames as they were when this thread last had
the GIL.
"""

import ctypes
import gc
import os
import sys
import threading
import time
from types import FrameType

from shardcoll import _library, _sites, _threads

INTERVAL_SECONDS = 0.25
MOST_FRAMES = 8  # that a record keeps of a thread

_set_thread_frames = _library.brief_function(
    "shc_set_thread_frames", ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t
)

_started = threading.Lock()


def places_from(frame: FrameType | None) -> list[_sites.Place]:
    """The user's frames. If the innermost is a framework's, that and its entry come before them."""
    inner: list[FrameType] = []
    users: list[FrameType] = []
    while frame is not None and len(users) < MOST_FRAMES:
        if _sites.is_users(frame):
            users.append(frame)
        elif not users:
            inner[1:] = [frame]
        frame = frame.f_back
    return [_sites.place_of(each) for each in inner + users] if users else []


def _current_frames() -> dict[int, FrameType]:
    """Before 3.11.9, Python 3.11 may collect garbage in there while it holds its list of threads.

    A finalizer that then lets another thread start or end deadlocks the process.
    """
    if not ((3, 11) <= sys.version_info < (3, 11, 9) and gc.isenabled()):
        return sys._current_frames()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        gc.enable()


def _sample(shown: set[int]) -> set[int]:
    """Takes and returns the threads that have frames in the record."""
    frames = _current_frames()
    del frames[threading.get_ident()]  # a cycle would keep the others' locals alive
    showing = set()
    for thread in threading.enumerate():
        places = places_from(frames.get(thread.ident or 0))
        # After a fork, some versions of Python keep the parent's id.
        native_id = os.getpid() if thread is threading.main_thread() else thread.native_id
        if places and native_id is not None:
            _set_thread_frames(native_id, _sites.pack(places), len(places))
            showing.add(native_id)
    for gone in shown - showing:
        _set_thread_frames(gone, None, 0)
    return showing


def _run() -> None:
    shown: set[int] = set()
    while True:
        time.sleep(INTERVAL_SECONDS)
        shown = _sample(shown)


def start() -> None:
    if _started.acquire(blocking=False):
        _threads.start("frames", _run)


def _forget_in_child() -> None:
    global _started
    _started = threading.Lock()


os.register_at_fork(after_in_child=_forget_in_child)
