"""Tells the library which line of Python makes a call."""

import ctypes
import os
import sys
import sysconfig
from collections.abc import Sequence
from types import CodeType, FrameType

from shardcoll import _library

MOST_SITES = 4096  # that are remembered

# A line in one of these says little about where a program is. The last holds compiled graphs.
_FRAMEWORKS = ("shardcoll", "torch", "deepspeed")
_GENERATED = ("<eval_with_key>", "<frozen ", "<lambda>")
_STANDARD = sysconfig.get_path("stdlib") + os.sep

Place = tuple[str, str, int]  # function, file and line


class Frame(ctypes.Structure):
    _fields_ = (("function", ctypes.c_char_p), ("file", ctypes.c_char_p), ("line", ctypes.c_int))


_set_frames = _library.function("shc_set_frames", ctypes.c_void_p, ctypes.c_size_t)

_is_users: dict[str, bool] = {}  # by file
_sites: dict[tuple[CodeType, int], "ctypes.Array[Frame]"] = {}


def is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    known = _is_users.get(file)
    if known is None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_standard = file.startswith(_STANDARD) and package in sys.stdlib_module_names
        known = not (package in _FRAMEWORKS or is_standard or file.startswith(_GENERATED))
        _is_users[file] = known
    return known


def place_of(frame: FrameType) -> Place:
    return frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno or 0


def pack(places: Sequence[Place]) -> "ctypes.Array[Frame]":
    frames = [(name.encode(errors="replace"), os.fsencode(file), n) for name, file, n in places]
    return (Frame * len(frames))(*frames)


def mark() -> None:
    """Makes the user's innermost line the site of this thread's calls, or else the caller's."""
    site = sys._getframe(1)
    frame: FrameType | None = site
    while frame is not None and not is_users(frame):
        frame = frame.f_back
    site = frame or site
    key = site.f_code, site.f_lasti
    packed = _sites.get(key)
    if packed is None:
        if len(_sites) >= MOST_SITES:
            _sites.clear()
        packed = _sites[key] = pack([place_of(site)])
    _set_frames(packed, 1)
