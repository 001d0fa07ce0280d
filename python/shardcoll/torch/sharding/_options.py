"""From a DeepSpeed configuration and keyword arguments to an shc_model_config."""

import ctypes
import difflib
import json
import math
import os
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

import torch

from shardcoll import _model, errors
from shardcoll.torch._types import DTYPES, stream_of

Configuration = str | os.PathLike[str] | Mapping[str, Any] | None

FLOATS = (torch.float32, torch.bfloat16, torch.float16)


class Options(TypedDict, total=False):
    """The fields of shc_model_config, which shc_model_create(3) describes."""

    stage: int
    shard_ranks: int
    dtype: torch.dtype | None
    gradient_op: Literal["mean", "sum"]
    accumulation_steps: int
    gradient_dtype: torch.dtype | None
    communication_dtype: torch.dtype | None
    overlaps: bool
    bucket_bytes: float
    bucket_elements: float
    predivide_factor: float
    max_gradient_norm: float
    loss_scale: float
    loss_scale_window: int
    loss_scale_hysteresis: int
    min_loss_scale: float
    parameter_persistence_elements: float
    model_persistence_elements: float
    host_copy_bytes: float
    prefetch_elements: float
    max_live_elements: float
    max_reuse_elements: float


_C_TYPES = {field[0]: field[1] for field in _model.Config._fields_}
_DTYPE_CHOICES = {None: 0} | {dtype: DTYPES[dtype] for dtype in FLOATS}
_CHOICES: dict[str, dict[Any, int]] = {
    "dtype": _DTYPE_CHOICES,
    "gradient_dtype": _DTYPE_CHOICES,
    "communication_dtype": _DTYPE_CHOICES,
    "gradient_op": {"mean": _model.AVG, "sum": _model.SUM},
}


def _refuse(name: str, value: object, wanted: str) -> errors.ArgumentError:
    return errors.ArgumentError(f"shard(): {name} is {value!r}, and must be {wanted}")


def _number(name: str, value: object) -> float:
    """ctypes would wrap what does not fit. The library checks the rest."""
    if not isinstance(value, int | float):
        raise _refuse(name, value, "a number")
    if _C_TYPES[name] is ctypes.c_double:
        return float(value)
    is_size = _C_TYPES[name] is ctypes.c_size_t
    if is_size and value >= _model.NO_LIMIT:
        return _model.NO_LIMIT
    if not (0 <= value < (math.inf if is_size else 2**31) and value == int(value)):
        raise _refuse(name, value, "a whole number of 0 or more")
    return int(value)


def _convert(name: str, value: object) -> float:
    if name not in Options.__annotations__:
        like = difflib.get_close_matches(name, Options.__annotations__, n=1)
        hint = f": did you mean {like[0]}?" if like else ""
        raise errors.ArgumentError(f"shard() has no option {name}{hint}")
    if name not in _CHOICES:
        return _number(name, value)
    for choice, number in _CHOICES[name].items():
        if value == choice:
            return number
    raise _refuse(name, value, "one of " + ", ".join(map(repr, _CHOICES[name])))


def _read(config: _model.Config, source: Configuration, hidden_size: int) -> None:
    if isinstance(source, str | os.PathLike):
        config.read(source, hidden_size)
    elif isinstance(source, Mapping):
        config.parse(json.dumps(dict(source), indent=0, default=str).encode(), hidden_size)
    elif source is not None:
        raise _refuse("config", source, "the path of a DeepSpeed configuration, or a dict")


def configure(
    source: Configuration, options: Options, hidden_size: int, device: torch.device
) -> tuple[_model.Config, torch.dtype | None]:
    """Also returns the dtype that floats are to be cast to, if any."""
    config = _model.Config()
    given = {name: _convert(name, value) for name, value in options.items()}
    _read(config, source, hidden_size)
    if config.dtype == DTYPES[torch.float32]:  # which only says that the file asks for no cast
        config.dtype = 0
    for name, value in given.items():
        setattr(config, name, value)
    config.memory = _model.CUDA if device.type == "cuda" else _model.HOST
    config.stream = stream_of(device)
    return config, next((dtype for dtype in FLOATS if DTYPES[dtype] == config.dtype), None)
