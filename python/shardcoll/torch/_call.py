"""One call of PyTorch's, which makes one or more of the library's."""

import functools
from collections.abc import Callable
from ctypes import byref, c_char_p, c_double, c_int, c_size_t, c_void_p
from typing import Any

from shardcoll import _library, _sites, errors
from shardcoll._communicator import Communicator
from shardcoll._request import Pending, Request
from shardcoll.torch import _origin
from shardcoll.torch._buffers import Buffers
from shardcoll.torch._types import stream_of

_POINTER, _COUNT, _DTYPE, _OP, _RANK, _TAG = c_void_p, c_size_t, c_int, c_int, c_int, c_int

# What comes before the communicator and the options.
_ARGUMENTS = {
    "all_gather": (_POINTER, _POINTER, _COUNT, _DTYPE),
    "all_gather_v": (_POINTER, _POINTER, _POINTER, _DTYPE),
    "all_reduce": (_POINTER, _POINTER, _COUNT, _DTYPE, _OP),
    "all_to_all_v": (_POINTER, _POINTER, _POINTER, _POINTER, _DTYPE),
    "barrier": (),
    "broadcast": (_POINTER, _COUNT, _DTYPE, _RANK),
    "gather": (_POINTER, _POINTER, _COUNT, _DTYPE, _RANK),
    "receive": (_POINTER, _COUNT, _DTYPE, _RANK, _TAG),
    "reduce": (_POINTER, _POINTER, _COUNT, _DTYPE, _OP, _RANK),
    "reduce_scatter": (_POINTER, _POINTER, _COUNT, _DTYPE, _OP),
    "reduce_scatter_v": (_POINTER, _POINTER, _POINTER, _DTYPE, _OP),
    "scatter": (_POINTER, _POINTER, _COUNT, _DTYPE, _RANK),
    "send": (_POINTER, _COUNT, _DTYPE, _RANK, _TAG),
}


class Options(_library.Sized):
    _fields_ = (
        ("size", c_size_t),
        ("label", c_char_p),
        ("scale", c_double),
        ("output_dtype", c_int),
        ("stream", c_void_p),
    )


@functools.cache
def _function(name: str, is_async: bool) -> Callable[..., int]:
    more = (c_void_p,) * (3 if is_async else 2)
    return _library.function(f"shc_{'i' * is_async}{name}", *_ARGUMENTS[name], *more)


@functools.lru_cache(maxsize=4096)
def _options(unit: str, kind: str, stream: int | None) -> Any:
    label = ", ".join(filter(None, (kind, unit)))  # a report shows only its start
    return byref(Options(label=label.encode(errors="replace"), stream=stream))


class Call:
    __slots__ = ("_comm", "_pending", "is_async", "rank", "requests", "site", "size", "unit")

    def __init__(self, comm: Communicator, pending: Pending, is_async: bool) -> None:
        self._comm = comm
        self._pending = pending
        self.rank = comm.rank
        self.size = comm.size
        self.is_async = is_async
        self.requests: list[Request] = []
        self.site, self.unit = _origin.find()
        _sites.show(self.site)

    def run(self, name: str, buffers: Buffers | None, *arguments: Any) -> None:
        """Makes the library's call of that name, or starts it."""
        comm = self._comm
        if not comm.handle:
            raise errors.StateError(f'the process group "{comm.name}" has been destroyed')
        if buffers is None:
            options, last_step = _options(self.unit, "", None), None
        else:
            options = _options(self.unit, buffers.encoding.label, stream_of(buffers.device))
            last_step = buffers.last_step()
        if self.is_async:
            request = Request(comm, buffers and buffers.memory(), last_step)
            self._start(request, _function(name, True), *arguments, comm.handle, options)
        else:
            with comm.watch:
                status = _function(name, False)(*arguments, comm.handle, options)
            if status != 0:
                raise _library.error_of(status)
            if last_step is not None:
                last_step()
        if len(self._pending.requests) > self.is_async:
            self._pending.reap()

    def _start(self, request: Request, function: Callable[..., int], *arguments: Any) -> None:
        try:
            with self._comm.watch:
                status = function(*arguments, byref(request.handle))
        finally:  # a signal's handler may raise as soon as the library has returned
            if request.handle:
                self._pending.requests.append(request)
        _library.check(status)
        self.requests.append(request)
