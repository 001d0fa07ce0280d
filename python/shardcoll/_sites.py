"""Tells the library which line of Python makes a call."""

import ctypes
import os
import sys
import sysconfig
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any

from shardcoll import _library

MOST_SITES = 4096  # that are remembered

# A line in one of these, or in the standard library, says little about where a program is.
_FRAMEWORKS = ("shardcoll", "torch", "deepspeed")
_GENERATED = ("<eval_with_key>", "<frozen ", "<lambda>")
_STANDARD = sysconfig.get_path("stdlib") + os.sep

Place = tuple[str, str, int]  # function, file and line
Site = Any  # an array of one _Frame


class _Frame(ctypes.Structure):
    _fields_ = (("function", ctypes.c_char_p), ("file", ctypes.c_char_p), ("line", ctypes.c_int))


_set_frames = _library.brief_function("shc_set_frames", ctypes.c_void_p, ctypes.c_size_t)

_is_users: dict[str, bool] = {}  # by file

# Code is slow to hash, so a key has its id, and the value keeps that id from being used again.
_sites: dict[tuple[int, int, str], tuple[Site, CodeType]] = {}


def is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    known = _is_users.get(file)
    if known is None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_standard = file.startswith(_STANDARD) and package in sys.stdlib_module_names
        known = not (package in _FRAMEWORKS or is_standard or file.startswith(_GENERATED))
        _is_users[file] = known
    return known


def users_frame(frame: FrameType) -> FrameType:
    """The user's innermost one from `frame` outwards, or else the outermost."""
    while not is_users(frame) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def place_of(frame: FrameType) -> Place:
    return frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno or 0


def pack(places: Sequence[Place]) -> "ctypes.Array[_Frame]":
    frames = [_Frame(name.encode(errors="replace"), os.fsencode(at), n) for name, at, n in places]
    return (_Frame * len(frames))(*frames)


def site_of(frame: FrameType, module: str = "") -> Site:
    """The frame's present line, for show(). `module` names the module whose code it is running."""
    code = frame.f_code
    key = id(code), frame.f_lasti, module
    known = _sites.get(key)
    if known is None:
        if len(_sites) >= MOST_SITES:
            _sites.clear()
        function, file, line = place_of(frame)
        function = f"{function} in {module}" if module else function
        known = _sites[key] = pack([(function, file, line)]), code
    return known[0]


def show(site: Site) -> None:
    """Makes that the site of this thread's calls."""
    _set_frames(site, 1)


def mark() -> None:
    """Makes the user's innermost line the site of this thread's calls."""
    show(site_of(users_frame(sys._getframe(1))))
