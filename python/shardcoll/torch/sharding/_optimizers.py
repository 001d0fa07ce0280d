"""Lets an unmodified optimizer step a sharded model.

For the length of its step(), each parameter in its groups is replaced by this rank's part, which
has that part of the gradient. A global hook of PyTorch's sees to that: an optimizer that had to be
wrapped would train nothing, in silence, where someone forgot.
"""

import functools
import re
import traceback
import warnings
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._compile import _disable_dynamo
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from shardcoll import errors
from shardcoll.torch.sharding._sharding import Sharding, open_shardings
from shardcoll.torch.sharding._slot import Slot, slot_of
from shardcoll.torch.sharding._survey import check_none_was_added

# In a parameter's state: which part of the parameter its tensors are for.
PART = "shardcoll.part"

# These work on rows, matrices or norms, and would do something else to a flat part.
_NOT_ELEMENTWISE = re.compile(
    r"adafactor|muon|lbfgs|sparseadam|lamb|lars|shampoo|soap|novograd|galore|prodigy|dadapt", re.I
)
# The states of torch.optim that are one number, even for a parameter that is one number too.
_COUNTS = ("step", "mu_product", "eta", "mu")
_ROUNDED = (
    "load_state_dict() has rounded the optimizer's fp32 states to the parameters' 16 bits: "
    "shardcoll.torch.save() and load() keep them"
)
_HOOK_KEY = -1  # PyTorch counts its own from 0


def slots_of(optimizer: Optimizer) -> Iterator[Slot]:
    for group in optimizer.param_groups:
        yield from (slot for slot in map(slot_of, group["params"]) if slot is not None)


def stepped_dtype(slot: Slot) -> torch.dtype:
    return torch.promote_types(slot.values.dtype, torch.float32)


def part_label(slot: Slot) -> tuple[int, int]:
    return slot.first, len(slot.values)


def fit_state(slot: Slot, state: dict[str, Any]) -> None:
    """Cuts down a state that was made for the whole parameter, and refuses another rank's."""
    if PART in state and tuple(state[PART]) != part_label(slot):
        raise errors.StateError(
            f"the optimizer's state of \"{slot.name}\" is another rank's part. Its state_dict() is "
            "not whole: use shardcoll.torch.save() and load()"
        )
    shape = slot.values.shape if PART in state else slot.parameter.shape
    for name, value in state.items():
        if isinstance(value, torch.Tensor) and value.shape == shape and name not in _COUNTS:
            part = value if PART in state else slot.part_of(value).clone()
            dtype = stepped_dtype(slot) if part.is_floating_point() else part.dtype
            if PART in state and part.itemsize < dtype.itemsize:
                warnings.warn(_ROUNDED, stacklevel=1)
            state[name] = part.to(slot.values.device, dtype)
    if state:
        state[PART] = part_label(slot)


def _check(optimizer: Optimizer, slots: list[Slot]) -> None:
    name = type(optimizer).__name__
    if _NOT_ELEMENTWISE.search(name):
        raise errors.UnsupportedError(
            f'{name} is not elementwise, and each rank has only a flat part of "{slots[0].name}"'
        )
    for slot in slots:
        if not slot.is_trained and slot.parameter.requires_grad:
            raise errors.StateError(
                f'parameter "{slot.name}" was frozen when it was sharded, and cannot be trained: '
                "to thaw it later, freeze it only after shard()"
            )
        if slot.is_trained:
            slot.sharding.backward.is_zeroed(slot)  # which refuses a .grad of the program's
            fit_state(slot, optimizer.state.get(slot.parameter, {}))


def _check_strangers(optimizer: Optimizer, slots: list[Slot]) -> None:
    """A parameter that is not sharded would follow this rank's gradient alone."""
    parameters = (each for group in optimizer.param_groups for each in group["params"])
    strangers = [each for each in parameters if slot_of(each) is None and each.grad is not None]
    if not strangers:
        return
    for sharding in open_shardings():
        check_none_was_added(sharding.module)
    if slots:
        raise errors.UnsupportedError(
            f"the optimizer has sharded parameters, and one of shape {list(strangers[0].shape)} "
            "that is not, whose gradient is neither averaged, clipped nor unscaled: shard the "
            "module that has it, or give it an optimizer of its own"
        )


def _has_gradient(slot: Slot) -> bool:
    sharding = slot.sharding
    if not slot.is_trained or sharding.update.overflowed or sharding.backward.is_zeroed(slot):
        return False
    return bool(sharding.model.parameter_span(slot.number).has_gradient)


def _check_came_in_time(slots: list[Slot]) -> None:
    sharding = slots[0].sharding
    if not (sharding.update.is_open or sharding.backward.has_gradients):
        for slot in sharding.update.missed.intersection(slots):
            raise errors.StateError(
                f'the gradient of "{slot.name}" ended with the step of another optimizer: step '
                "them all inside `with shardcoll.torch.update(model):`"
            )


def _begin(sharding: Sharding, slots: list[Slot]) -> list[Slot]:
    """Returns those of its own that have a gradient."""
    own = [slot for slot in slots if slot.sharding is sharding]
    with sharding.using():
        _check_came_in_time(own)
        sharding.backward.note_step()
        sharding.update.open()
        changed = list(filter(_has_gradient, own))
        sharding.update.begin_step(changed)
    return changed


class _Step:
    def __init__(self, optimizer: Optimizer, slots: list[Slot]) -> None:
        self.depth = 0  # a subclass's step() may call that of its base
        self.shardings = list(dict.fromkeys(slot.sharding for slot in slots))
        changed = [slot for each in self.shardings for slot in _begin(each, slots)]
        self.parts = {slot: self._part_of(slot) for slot in changed}
        self.lists = [group["params"] for group in optimizer.param_groups]
        for slot in slots:
            slot.sharding.update.stepped.add(slot)
        for slot, part in self.parts.items():
            optimizer.state[part] = optimizer.state.pop(slot.parameter, {})
            optimizer.state[part].pop(PART, None)
        for group in optimizer.param_groups:
            pairs = [(parameter, slot_of(parameter)) for parameter in group["params"]]
            group["params"] = [
                parameter if slot is None else self.parts[slot]
                for parameter, slot in pairs
                if slot is None or slot in self.parts
            ]

    @staticmethod
    def _part_of(slot: Slot) -> torch.Tensor:
        assert slot.gradient is not None
        dtype = stepped_dtype(slot)
        if slot.master is None and dtype != slot.values.dtype:
            slot.master = slot.values.to(dtype)
        slot.part.data = slot.values if slot.master is None else slot.master
        slot.part.grad = slot.gradient.to(dtype)
        return slot.part

    def put_back(self, optimizer: Optimizer) -> None:
        for group, parameters in zip(optimizer.param_groups, self.lists, strict=True):
            group["params"] = parameters
        for slot, part in self.parts.items():
            if state := optimizer.state.pop(part):
                optimizer.state[slot.parameter] = state | {PART: part_label(slot)}
            slot.values.copy_(part.detach())  # nothing, unless it is a master or was replaced
            part.grad = None

    def finish(self, optimizer: Optimizer) -> None:
        self.put_back(optimizer)
        for sharding in self.shardings:
            if not sharding.update.is_explicit:
                with sharding.using():
                    sharding.update.end()


_steps: WeakKeyDictionary[Optimizer, _Step] = WeakKeyDictionary()

_Call = tuple[tuple[Any, ...], dict[str, Any]]


def _is_inside_step(optimizer: Optimizer) -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(None) if "step" in frame.f_code.co_name)
    return any(frame.f_locals.get("self") is optimizer for frame in frames)


def _evaluate_closure(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
    """It runs the model, which must come before the update."""
    is_positional = len(args) > 1
    closure = args[1] if is_positional else kwargs.get("closure")
    if not callable(closure):
        return args, kwargs
    with torch.enable_grad():
        loss = closure()
    if is_positional:
        return (args[0], lambda: loss, *args[2:]), kwargs
    return args, {**kwargs, "closure": lambda: loss}


@_disable_dynamo
def _before_step(
    optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> _Call | None:
    if optimizer in _steps and _is_inside_step(optimizer):
        _steps[optimizer].depth += 1
        return None
    if optimizer in _steps:  # which has raised
        _steps.pop(optimizer).put_back(optimizer)
    slots = list(slots_of(optimizer))
    if not slots:  # any longer
        return None
    call = _evaluate_closure(args, kwargs)
    _check_strangers(optimizer, slots)
    _check(optimizer, slots)
    _steps[optimizer] = _Step(optimizer, slots)
    return call


@_disable_dynamo
def _after_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    step = _steps.get(optimizer)
    if step is not None and step.depth > 0:
        step.depth -= 1
    elif step is not None:
        _steps.pop(optimizer).finish(optimizer)


@_disable_dynamo
def _add_hooks(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """They come innermost, so that the program's own hooks see its parameters."""
    if not any(slots_of(optimizer)):
        return _check_strangers(optimizer, [])
    before: Any = optimizer._optimizer_step_pre_hooks
    after: Any = optimizer._optimizer_step_post_hooks
    before[_HOOK_KEY], after[_HOOK_KEY] = _before_step, _after_step
    before.move_to_end(_HOOK_KEY)
    after.move_to_end(_HOOK_KEY, last=False)


@functools.cache
def install() -> None:
    register_optimizer_step_pre_hook(_add_hooks)
