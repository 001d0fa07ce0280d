"""shardcoll_model.h, function for function. It knows nothing of PyTorch."""

import ctypes
import os
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from shardcoll import _interrupt, _sites
from shardcoll._communicator import Communicator
from shardcoll._library import Sized, check, function

MAX_DIMENSIONS = 8
NO_LIMIT: int = 2 ** (8 * ctypes.sizeof(c_size_t)) - 1
SUM, AVG = 1, 2
HOST, CUDA = 0, 1
_PERSISTENT = 3

Shape = c_size_t * MAX_DIMENSIONS


def _fields(kind: type, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Config(Sized):
    _fields_ = (
        ("size", c_size_t),
        *_fields(c_int, "stage shard_ranks dtype gradient_op accumulation_steps"),
        *_fields(c_int, "gradient_dtype communication_dtype overlaps"),
        *_fields(c_size_t, "bucket_bytes bucket_elements"),
        *_fields(c_double, "predivide_factor max_gradient_norm loss_scale"),
        *_fields(c_int, "loss_scale_window loss_scale_hysteresis"),
        ("min_loss_scale", c_double),
        *_fields(c_size_t, "parameter_persistence_elements model_persistence_elements"),
        *_fields(c_void_p, "persistence_rule persistence_context"),
        *_fields(c_size_t, "host_copy_bytes prefetch_elements max_live_elements"),
        ("max_reuse_elements", c_size_t),
        ("memory", c_int),
        ("stream", c_void_p),
    )

    def __init__(self) -> None:
        """As SHC_MODEL_CONFIG_INIT."""
        super().__init__(
            stage=3,
            gradient_op=AVG,
            accumulation_steps=1,
            gradient_dtype=1,
            overlaps=1,
            bucket_bytes=25_000_000,
            bucket_elements=NO_LIMIT,
            predivide_factor=1,
            loss_scale=1,
            loss_scale_hysteresis=1,
            min_loss_scale=1,
            parameter_persistence_elements=100_000,
            model_persistence_elements=NO_LIMIT,
            prefetch_elements=50_000_000,
            max_live_elements=1_000_000_000,
            max_reuse_elements=1_000_000_000,
        )

    def read(self, path: "str | os.PathLike[str]", hidden_size: int) -> None:
        check(_config_read(byref(self), os.fsencode(path), hidden_size))

    def parse(self, text: bytes, hidden_size: int) -> None:
        check(_config_parse(byref(self), text, len(text), b"config", hidden_size))


class ParameterInfo(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        *_fields(c_int, "group dtype dimensions residence"),
        ("shape", Shape),
        ("elements", c_size_t),
        *_fields(c_int, "is_frozen tied_to"),
    )


class ModelInfo(Sized):
    _fields_ = (
        ("size", c_size_t),
        *_fields(c_int, "groups parameters"),
        ("elements", c_size_t),
        ("loss_scale", c_double),
        *_fields(c_int, "persistent_parameters buckets spans"),
        *_fields(c_size_t, "persistent_elements shard_bytes buffer_bytes"),
        ("version", c_uint64),
    )


class Counters(Sized):
    _fields_ = (
        ("size", c_size_t),
        *_fields(c_uint64, "misses prefetch_hits reuse_hits gathers wasted_gathers shared_gathers"),
        *_fields(c_uint64, "gathered_bytes fetched_bytes bucket_turns reduced_bytes"),
        *_fields(c_uint64, "gather_wait_ns reduce_wait_ns live_elements peak_live_elements"),
        ("peak_bytes", c_uint64),
    )


class GradientInfo(Sized):
    _fields_ = (
        ("size", c_size_t),
        *_fields(c_double, "norm clip_factor"),
        *_fields(c_int, "has_overflow unused_parameters"),
    )


class Span(Sized):
    _fields_ = (
        ("size", c_size_t),
        *_fields(c_void_p, "data gradient"),
        *_fields(c_int, "dtype gradient_dtype"),
        *_fields(c_size_t, "first elements"),
        *_fields(c_int, "has_gradient flat_index"),
        ("flat_first", c_size_t),
    )


class ParameterSlice(ctypes.Structure):
    _fields_ = (
        *_fields(c_int, "parameter dimension"),
        *_fields(c_size_t, "first count"),
        ("destination", c_void_p),
        ("dtype", c_int),
        *_fields(c_size_t, "destination_elements stride_elements"),
    )


class OptimizerState(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("dtype", c_int), ("spans", POINTER(c_void_p)))


class ExtraTensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        *_fields(c_int, "dtype dimensions"),
        ("shape", Shape),
        ("data", c_void_p),
    )


class Checkpoint(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("states", POINTER(OptimizerState)),
        ("state_count", c_size_t),
        ("step", c_uint64),
        ("extras", POINTER(ExtraTensor)),
        ("extra_count", c_size_t),
    )


def _method(name: str, *arguments: Any) -> Callable[..., int]:
    return function(f"shc_model_{name}", c_void_p, *arguments)


_config_read = _method("config_read", c_char_p, c_size_t)
_config_parse = _method("config_parse", c_char_p, c_size_t, c_char_p, c_size_t)
_create = _method("create", c_void_p, c_void_p)
_add_group = _method("add_group", c_char_p, ctypes.c_uint, c_void_p)
_add_parameter = _method("add_parameter", c_int, c_char_p, c_int, c_int, c_void_p, c_void_p)
_add_tied_parameter = _method("add_tied_parameter", c_int, c_char_p, c_int, c_void_p)
_freeze = _method("freeze", c_int)
_commit = _method("commit")
_close = _method("close")
_destroy = _method("destroy")
_abort = _method("abort", c_char_p)
_set_stream = _method("set_stream", c_void_p)
_describe = _method("describe", c_void_p)
_describe_parameter = _method("describe_parameter", c_int, c_void_p)
_read_counters = _method("read_counters", c_void_p)
_acquire = _method("acquire_parameters", c_void_p, c_size_t)
_release = _method("release_parameters", c_void_p, c_size_t)
_data = _method("data", c_int, c_void_p)
_gather_slices = _method("gather_slices", c_void_p, c_size_t)
_add_gradient = _method("add_gradient", c_int, c_void_p, c_int, c_int, c_void_p)
_submit_gradients = _method("submit_gradients", c_int)
_end_pass = _method("end_pass")
_begin_update = _method("begin_update")
_measure_gradients = _method("measure_gradients", c_void_p)
_span = _method("span", c_int, c_void_p)
_parameter_span = _method("parameter_span", c_int, c_void_p)
_scatter = _method("scatter", c_int, c_void_p, c_int, c_size_t, c_size_t, c_int)
_compare = _method("compare", c_char_p, c_void_p, c_size_t, c_void_p)
_end_update = _method("end_update")
_save = _method("save", c_char_p, c_void_p)
_load = _method("load", c_char_p, c_void_p)
_checkpoint_read = function("shc_checkpoint_read", c_char_p, c_char_p, c_void_p, c_size_t, c_void_p)


def array_of(kind: Any, items: Sequence[Any]) -> "ctypes.Array[Any]":
    array: ctypes.Array[Any] = (kind * len(items))(*items)
    return array


def read_tensor(path: str, name: str, capacity_bytes: int) -> tuple[bytes, int]:
    """A stored tensor's bytes if there is room for them, and their number in any case."""
    data, size = ctypes.create_string_buffer(capacity_bytes), c_size_t()
    check(_checkpoint_read(os.fsencode(path), name.encode(), data, capacity_bytes, byref(size)))
    return data.raw[: size.value], size.value


class Model:
    """One thread at a time may use it.

    Its memory is freed with this object, so whatever points there must refer to it. Its owner keeps
    it until close(), before which freeing would be collective.
    """

    def __init__(self, communicator: Communicator, config: Config) -> None:
        self._handle = c_void_p()
        check(_create(communicator.handle, byref(config), byref(self._handle)))
        weakref.finalize(self, _destroy, self._handle).atexit = False
        self._watch = communicator.watch
        self._stream: int | None = config.stream

    def _call(self, method: Callable[..., int], *arguments: Any) -> None:
        check(method(self._handle, *arguments))

    def _wait(self, method: Callable[..., int], *arguments: Any) -> None:
        _sites.mark()
        with self._watch:
            status = method(self._handle, *arguments)
        check(status)

    def _answer(self, method: Callable[..., int], *arguments: Any) -> int:
        number = c_int()
        self._call(method, *arguments, byref(number))
        return number.value

    # ---- Declaring ----

    def add_group(self, name: str) -> int:
        return self._answer(_add_group, name.encode(), 0)

    def add_parameter(self, group: int, name: str, dtype: int, shape: Sequence[int]) -> int:
        extents = array_of(c_size_t, shape)
        return self._answer(_add_parameter, group, name.encode(), dtype, len(shape), extents)

    def add_tied_parameter(self, group: int, name: str, original: int) -> None:
        self._call(_add_tied_parameter, group, name.encode(), original, None)

    def freeze(self, parameter: int) -> None:
        self._call(_freeze, parameter)

    def commit(self) -> None:
        self._wait(_commit)
        self._watch = _interrupt.watch(self.abort)

    def abort(self, reason: str) -> None:
        _abort(self._handle, reason.encode(errors="replace"))

    def close(self) -> None:
        try:
            self._wait(_close)
        finally:
            self._watch.close()

    def set_stream(self, stream: int | None) -> None:
        if (stream or None) != self._stream:
            self._call(_set_stream, stream)
            self._stream = stream or None

    # ---- Asking ----

    def describe(self) -> ModelInfo:
        info = ModelInfo()
        self._call(_describe, byref(info))
        return info

    def persists(self, parameter: int) -> bool:
        info = ParameterInfo()
        self._call(_describe_parameter, parameter, byref(info))
        return bool(info.residence == _PERSISTENT)

    def counters(self) -> dict[str, int]:
        counters = Counters()
        self._call(_read_counters, byref(counters))
        return {field[0]: getattr(counters, field[0]) for field in Counters._fields_[1:]}

    # ---- Parameters ----

    def acquire(self, parameters: Sequence[int]) -> None:
        self._wait(_acquire, array_of(c_int, parameters), len(parameters))

    def release(self, parameters: Sequence[int]) -> None:
        self._call(_release, array_of(c_int, parameters), len(parameters))

    def data(self, parameter: int) -> int:
        address = c_void_p()
        self._call(_data, parameter, byref(address))
        return address.value or 0

    def gather_slice(self, wanted: ParameterSlice) -> None:
        self._wait(_gather_slices, byref(wanted), 1)

    # ---- Gradients ----

    def add_gradient(self, parameter: int, address: int, dtype: int, shape: Sequence[int]) -> None:
        self._wait(_add_gradient, parameter, address, dtype, len(shape), array_of(c_size_t, shape))

    def submit_gradients(self, group: int) -> None:
        self._wait(_submit_gradients, group)

    def end_pass(self) -> None:
        self._call(_end_pass)

    # ---- Updating ----

    def begin_update(self) -> None:
        self._wait(_begin_update)

    def measure_gradients(self) -> GradientInfo:
        info = GradientInfo()
        self._wait(_measure_gradients, byref(info))
        return info

    def span(self, index: int) -> Span:
        span = Span()
        self._call(_span, index, byref(span))
        return span

    def parameter_span(self, parameter: int) -> Span:
        span = Span()
        self._call(_parameter_span, parameter, byref(span))
        return span

    def scatter(self, parameter: int, address: int, dtype: int, elements: int) -> None:
        """From rank 0."""
        self._wait(_scatter, parameter, address, dtype, 0, elements, 0)

    def compare(self, label: str, values: Sequence[int]) -> int | None:
        """The index of the first that is not the same on all ranks."""
        first, array = c_size_t(), array_of(ctypes.c_int64, values)
        self._wait(_compare, label.encode(), array, len(values), byref(first))
        return first.value if first.value < len(values) else None

    def end_update(self) -> None:
        self._wait(_end_update)

    def save(self, path: str, checkpoint: Checkpoint) -> None:
        self._wait(_save, os.fsencode(path), byref(checkpoint))

    def load(self, path: str, checkpoint: Checkpoint) -> None:
        self._wait(_load, os.fsencode(path), byref(checkpoint))
