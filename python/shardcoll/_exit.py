"""Says why a process ends, for the report that its peers will make.

A process need not destroy its communicators. The library sees its exit status, and takes it for a
dead rank only if that is not 0, or if another rank still needs it.
"""

import atexit
import ctypes
import sys

from shardcoll import _library

_set_phase = _library.function("shc_set_phase", ctypes.c_char_p, returns=None)


def uncaught() -> BaseException | None:
    """The exception that is ending the process, if one is."""
    is_interactive = hasattr(sys, "ps1")
    return None if is_interactive else getattr(sys, "last_value", None)


def announce(error: BaseException) -> str:
    """Puts the exception in the rank's record as its phase, and returns that."""
    text = f"raised {type(error).__name__}: {error}".partition("\n")[0].removesuffix(": ")
    _set_phase(text.encode(errors="replace"))
    return text


def retract() -> None:
    _set_phase(None)


@atexit.register
def _announce_uncaught() -> None:
    if (error := uncaught()) is not None:
        announce(error)
