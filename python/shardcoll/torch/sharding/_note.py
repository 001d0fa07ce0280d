"""All of some optimizers but their elementwise states, as the JSON that goes into a checkpoint.

shardcoll-checkpoint(5) has the format.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from shardcoll import _model, errors
from shardcoll.torch._types import DTYPES
from shardcoll.torch.sharding._optimizers import PART
from shardcoll.torch.sharding._sharding import Sharding
from shardcoll.torch.sharding._slot import Slot, slot_of

TENSOR = "__optimizer__/torch"
FORMAT = 1
MOST_BYTES = 64 << 20

_DTYPES = {str(dtype): dtype for dtype in DTYPES}
_LISTS = ("params", "param_names")


class Note(NamedTuple):
    options: list[list[dict[str, Any]]]  # by optimizer and group
    numbers: dict[Slot, dict[str, Any]]  # the states that are not elementwise
    elementwise: dict[Slot, list[str]]
    dtypes: dict[str, torch.dtype]  # of the checkpoint's states


def is_elementwise(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim > 0


def _encode(value: object, what: str) -> object:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(item, what) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), what)}
    if isinstance(value, torch.Tensor) and value.ndim == 0 and value.dtype in DTYPES:
        return {"tensor": value.item(), "dtype": str(value.dtype), "on_cpu": value.is_cpu}
    raise errors.UnsupportedError(f"cannot save the optimizer's {what}, a {type(value).__name__}")


def _decode(value: Any, device: torch.device) -> Any:
    if isinstance(value, list):
        return [_decode(item, device) for item in value]
    if isinstance(value, dict) and "tuple" in value:
        return tuple(_decode(value["tuple"], device))
    if isinstance(value, dict):
        place = "cpu" if value["on_cpu"] else device
        return torch.tensor(value["tensor"], dtype=_DTYPES[value["dtype"]], device=place)
    return value


def _slots_in(sharding: Sharding, group: dict[str, Any]) -> list[Slot]:
    slots = [slot_of(parameter) for parameter in group["params"]]
    own = [slot for slot in slots if slot is not None and slot.sharding is sharding]
    if len(own) < len(slots):
        raise errors.ArgumentError("the optimizer also has parameters that are not this model's")
    return own


def _describe_group(sharding: Sharding, optimizer: Optimizer, group: dict[str, Any]) -> object:
    def describe(slot: Slot) -> object:
        state = {k: v for k, v in optimizer.state.get(slot.parameter, {}).items() if k != PART}
        state = state if slot.is_trained else {}
        elementwise = [name for name, value in state.items() if is_elementwise(value)]
        numbers = {k: _encode(v, f"state {k}") for k, v in state.items() if k not in elementwise}
        return {"name": slot.name, "elementwise": elementwise, "numbers": numbers}

    return {
        "options": {k: _encode(v, f"option {k}") for k, v in group.items() if k not in _LISTS},
        "parameters": [describe(slot) for slot in _slots_in(sharding, group)],
    }


def compose(
    sharding: Sharding, optimizers: Sequence[Optimizer], dtypes: dict[str, torch.dtype]
) -> bytes:
    described = [
        {
            "class": type(optimizer).__name__,
            "groups": [_describe_group(sharding, optimizer, g) for g in optimizer.param_groups],
        }
        for optimizer in optimizers
    ]
    states = {name: str(dtype) for name, dtype in dtypes.items()}
    return json.dumps({"format": FORMAT, "states": states, "optimizers": described}).encode()


class _Differs(Exception):
    pass


def _expect(what: str, stored: object, own: object) -> None:
    if stored != own:
        raise _Differs(f"{what} is {stored} there, and {own} here")


def _interpret(stored: Any, sharding: Sharding, optimizers: Sequence[Optimizer]) -> Note:
    if stored["format"] > FORMAT:
        raise _Differs(f"its optimizers have format {stored['format']}: use a newer shardcoll")
    note = Note([], {}, {}, {name: _DTYPES[dtype] for name, dtype in stored["states"].items()})
    _expect("the number of optimizers", len(stored["optimizers"]), len(optimizers))
    for saved, optimizer in zip(stored["optimizers"], optimizers, strict=True):
        _expect("the optimizer", saved["class"], type(optimizer).__name__)
        _expect("the number of groups", len(saved["groups"]), len(optimizer.param_groups))
        note.options.append([])
        for saved_group, group in zip(saved["groups"], optimizer.param_groups, strict=True):
            options = saved_group["options"].items()
            note.options[-1].append(
                {k: _decode(v, sharding.device) for k, v in options if k not in _LISTS}
            )
            by_name = {entry["name"]: entry for entry in saved_group["parameters"]}
            slots = _slots_in(sharding, group)
            for name in sorted(by_name.keys() ^ {slot.name for slot in slots}):
                raise _Differs(f'parameter "{name}" is in another of the optimizer\'s groups')
            for slot in slots:
                numbers = by_name[slot.name]["numbers"].items()
                note.numbers[slot] = {k: _decode(v, sharding.device) for k, v in numbers}
                note.elementwise[slot] = by_name[slot.name]["elementwise"]
                if not note.dtypes.keys() >= set(note.elementwise[slot]):
                    raise ValueError(f'"{slot.name}" has a state that is not listed')
    return note


def read(path: str, sharding: Sharding, optimizers: Sequence[Optimizer]) -> Note:
    """It changes nothing."""
    try:
        _, size = _model.read_tensor(path, TENSOR, 0)
    except errors.ArgumentError as error:
        error.args = (f"{error}{', so it has no optimizer' if TENSOR in str(error) else ''}",)
        raise
    try:
        if size > MOST_BYTES:
            raise ValueError(f"it has {size} bytes, and the limit is {MOST_BYTES}")
        return _interpret(
            json.loads(_model.read_tensor(path, TENSOR, size)[0]), sharding, optimizers
        )
    except errors.Error:
        raise
    except _Differs as error:
        raise errors.ArgumentError(f'cannot load "{path}": {error}') from None
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
        raise errors.ArgumentError(
            f'cannot load "{path}": "{TENSOR}" is damaged: {error!r}'
        ) from None
