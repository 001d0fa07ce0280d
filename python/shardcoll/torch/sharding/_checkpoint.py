"""Saves and loads a sharded module, with its buffers and optimizers, as one safetensors file."""

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator, Sequence
from ctypes import c_void_p
from typing import Any

import torch
from torch.nn import Parameter
from torch.optim import Optimizer

from shardcoll import _model, errors
from shardcoll.torch._types import DTYPES
from shardcoll.torch.sharding import _note, _survey
from shardcoll.torch.sharding._memory import give_memory
from shardcoll.torch.sharding._optimizers import (
    PART,
    fit_state,
    part_label,
    slots_of,
    stepped_dtype,
)
from shardcoll.torch.sharding._sharding import Sharding
from shardcoll.torch.sharding._slot import Slot, slot_of

MASTER = "master"

_Flats = list[torch.Tensor]  # one state, for each flat span of the C model


def _new_flats(sharding: Sharding, dtype: torch.dtype) -> _Flats:
    sizes = [sharding.model.span(i).elements for i in range(sharding.model.describe().spans)]
    return [torch.zeros(size, dtype=dtype, device=sharding.device) for size in sizes]


def _part_in(flats: _Flats, slot: Slot) -> torch.Tensor:
    return flats[slot.flat_index][slot.flat_first : slot.flat_first + len(slot.values)]


def _describe(
    states: dict[str, _Flats], extras: dict[str, torch.Tensor], step: int
) -> _model.Checkpoint:
    """It points into those tensors."""

    def state(name: str, flats: _Flats) -> _model.OptimizerState:
        spans = _model.array_of(c_void_p, [flat.data_ptr() for flat in flats])
        return _model.OptimizerState(name.encode(), DTYPES[flats[0].dtype], spans)

    def extra(name: str, tensor: torch.Tensor) -> _model.ExtraTensor:
        shape = _model.Shape(*tensor.shape[: _model.MAX_DIMENSIONS])
        dtype = DTYPES[tensor.dtype]
        return _model.ExtraTensor(name.encode(), dtype, tensor.ndim, shape, tensor.data_ptr())

    return _model.Checkpoint(
        states=_model.array_of(_model.OptimizerState, [state(*item) for item in states.items()]),
        state_count=len(states),
        step=step,
        extras=_model.array_of(_model.ExtraTensor, [extra(*item) for item in extras.items()]),
        extra_count=len(extras),
    )


def _storable(tensor: torch.Tensor) -> torch.Tensor:
    """A dtype that the C library lacks goes as its bytes."""
    if tensor.dtype in DTYPES:
        return tensor
    return (tensor if tensor.itemsize == 1 else tensor.unsqueeze(-1)).view(torch.uint8)


def _wholes(sharding: Sharding) -> dict[str, torch.Tensor]:
    return {w.name: w.tensor for w in _survey.find_wholes(sharding.module) if w.is_saved}


def _warn_of_omissions(module: torch.nn.Module) -> None:
    odd = [
        n for n, p in module.named_parameters() if slot_of(p) is None and type(p) is not Parameter
    ]
    for path, layer in module.named_modules():
        if type(layer).get_extra_state is not torch.nn.Module.get_extra_state:
            odd.append(f"{path}._extra_state".lstrip("."))
    if odd:
        warnings.warn(f"a checkpoint lacks {', '.join(odd)}: save that yourself", stacklevel=4)


@contextlib.contextmanager
def _between_steps(sharding: Sharding, verb: str) -> Iterator[None]:
    backward = sharding.backward
    if backward.has_gradients and not (sharding.update.is_explicit or backward.are_all_zeroed()):
        raise errors.StateError(
            f"cannot {verb} now, or gradients would be lost: call step() or zero_grad() first"
        )
    with sharding.using(), sharding.update.explicit(f"{verb}()"):
        sharding.update.settle_all(frozen_too=True)
        yield


# ---- Saving ----


def _pack(sharding: Sharding, parts: dict[Slot, torch.Tensor]) -> _Flats:
    """`parts` then lie in the result, so that a save needs room for one state at a time."""
    dtype = functools.reduce(torch.promote_types, (part.dtype for part in parts.values()))
    flats = _new_flats(sharding, dtype)
    for slot, part in parts.items():
        place = _part_in(flats, slot).copy_(part)
        if part.dtype == dtype:
            part.data = place
    return flats


def _pack_states(sharding: Sharding, optimizers: Sequence[Optimizer]) -> dict[str, _Flats]:
    by_name: dict[str, dict[Slot, torch.Tensor]] = {}
    for optimizer in optimizers:
        for slot in slots_of(optimizer):
            state = optimizer.state.get(slot.parameter, {}) if slot.is_trained else {}
            fit_state(slot, state)
            for name, value in state.items():
                if _note.is_elementwise(value):
                    if value.shape != slot.values.shape or value.dtype not in DTYPES:
                        raise errors.UnsupportedError(
                            f'cannot save the optimizer\'s state {name} of "{slot.name}", which is '
                            "neither one number nor one for each element"
                        )
                    by_name.setdefault(name, {})[slot] = value
    if optimizers and any(slot.master is not None for slot in sharding.slots):
        by_name[MASTER] = {
            slot: slot.values.to(stepped_dtype(slot), copy=True)
            if slot.master is None
            else slot.master
            for slot in sharding.slots
            if slot.is_trained
        }
    return {name: _pack(sharding, parts) for name, parts in by_name.items()}


def _file_in(path: str) -> str:
    """Any other path than that of a safetensors file is a folder's, as for Hugging Face."""
    file = path if path.endswith(".safetensors") else os.path.join(path, "model.safetensors")
    with contextlib.suppress(OSError):  # the library says why it cannot write there, on all ranks
        os.makedirs(os.path.dirname(file) or ".", exist_ok=True)
    return file


def save(sharding: Sharding, path: str, optimizers: Sequence[Optimizer], step: int) -> None:
    if not 0 <= step < 2**64:
        raise errors.ArgumentError(f"step is {step}, and must be from 0 to 2**64 - 1")
    _warn_of_omissions(sharding.module)
    with _between_steps(sharding, "save"):
        for slot in sharding.slots:
            slot.check_has_values()
        states = _pack_states(sharding, optimizers)
        extras = {
            name: _storable(tensor.detach().to(sharding.device).contiguous())
            for name, tensor in _wholes(sharding).items()
        }
        if optimizers:
            dtypes = {name: flats[0].dtype for name, flats in states.items()}
            note = bytearray(_note.compose(sharding, optimizers, dtypes))
            extras[_note.TENSOR] = torch.frombuffer(note, dtype=torch.uint8).to(sharding.device)
        sharding.model.save(_file_in(path), _describe(states, extras, step))


# ---- Loading ----


def _restore(optimizers: Sequence[Optimizer], note: _note.Note, states: dict[str, _Flats]) -> None:
    for optimizer, options in zip(optimizers, note.options, strict=True):
        for group, saved in zip(optimizer.param_groups, options, strict=True):
            group.update(saved)
        for slot in slots_of(optimizer):
            state: dict[str, Any] = dict(note.numbers[slot])
            state |= {name: _part_in(states[name], slot) for name in note.elementwise[slot]}
            optimizer.state.pop(slot.parameter, None)
            if state and slot.is_trained:
                optimizer.state[slot.parameter] = state | {PART: part_label(slot)}


def _take_values(slot: Slot, masters: _Flats | None) -> None:
    slot.has_values = True
    slot.master = None
    if masters is not None and slot.is_trained:
        master = _part_in(masters, slot).to(stepped_dtype(slot))
        if master.dtype == slot.values.dtype:
            slot.values.copy_(master)
        else:
            slot.master = master


def load(sharding: Sharding, path: str, optimizers: Sequence[Optimizer]) -> int:
    with _between_steps(sharding, "load"):
        note = _note.read(path, sharding, optimizers) if optimizers else _note.Note([], {}, {}, {})
        states = {name: _new_flats(sharding, dtype) for name, dtype in note.dtypes.items()}
        wholes = _wholes(sharding)
        loaded = {
            name: torch.empty(like.shape, dtype=like.dtype, device=sharding.device)
            for name, like in wholes.items()
        }
        checkpoint = _describe(states, {name: _storable(t) for name, t in loaded.items()}, 0)
        sharding.model.load(path, checkpoint)
        for slot in sharding.slots:
            _take_values(slot, states.get(MASTER))
        for name, tensor in wholes.items():
            if tensor.is_meta:
                give_memory(tensor, loaded[name])
            else:
                tensor.detach().copy_(loaded[name])
        _restore(optimizers, note, states)
        return int(checkpoint.step)
