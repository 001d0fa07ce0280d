"""Loads libshardcoll, and turns its statuses into exceptions.

ctypes releases the GIL for every call that may wait.
"""

import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shardcoll import _report, errors

# By shc_status, from 1.
_ERRORS = (
    errors.ArgumentError,
    errors.MismatchError,
    errors.DeadlockError,
    errors.StallError,
    errors.PeerError,
    errors.OutOfMemoryError,
    errors.RefusedError,
    errors.StateError,
    errors.UnsupportedError,
    errors.InternalError,
    errors.AbortedError,
)


def _load() -> ctypes.CDLL:
    bundled = Path(__file__).parent / "lib" / "libshardcoll.so.0"
    path = os.environ.get("SHARDCOLL_LIBRARY") or str(bundled)
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise ImportError(
            f"shardcoll cannot load its C library: {error}. Install the package with pip, or set "
            "SHARDCOLL_LIBRARY to the path of libshardcoll.so"
        ) from error


_library = _load()


def function(name: str, *arguments: Any, returns: Any = ctypes.c_int) -> Callable[..., Any]:
    """Declares one of the library's functions. A status that it returns is for check()."""
    declared = _library[name]
    declared.argtypes = arguments
    declared.restype = returns
    return declared


def brief_function(name: str, *arguments: Any) -> Callable[..., Any]:
    """One that never waits, and keeps the GIL: taking that back from a busy thread takes 5 ms."""
    return ctypes.PYFUNCTYPE(ctypes.c_int, *arguments)((name, _library))


_last_error = function("shc_last_error", returns=ctypes.c_char_p)
version: str = function("shc_version", returns=ctypes.c_char_p)().decode()


def error_of(status: int) -> errors.Error:
    """The exception for what this thread's latest call has returned."""
    kind = _ERRORS[status - 1] if 0 < status <= len(_ERRORS) else errors.Error
    text = _last_error().decode(errors="replace")
    report = _report.find(text)
    error = kind(text if report is None else _report.describe(report))
    error.report = report
    return error


def check(status: int) -> None:
    if status != 0:
        raise error_of(status)


class Sized(ctypes.Structure):
    """A struct that begins with its own size."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)
