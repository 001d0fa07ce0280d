"""Changes the few methods of a module that would otherwise undo its sharding.

A copy of the module has ordinary parameters, and inherits these. So each looks before it acts.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from shardcoll import errors
from shardcoll.torch.sharding._parameter import ShardedTensor
from shardcoll.torch.sharding._slot import slot_of, slot_of_key

_Conversion = Callable[[torch.Tensor], torch.Tensor]


def _apply(module: nn.Module, convert: _Conversion, recurse: bool = True) -> Any:
    """What .to() and its like call. One that would change no parameter is allowed."""
    slots = [slot for slot in map(slot_of, module.parameters(recurse)) if slot is not None]
    if not slots:
        return type(module)._apply(module, convert, recurse)
    for slot in slots:
        probe = torch.zeros((1,) * slot.parameter.ndim).to(slot.values)
        if convert(probe) is not probe or probe.is_shared() and not probe.is_cuda:
            raise errors.StateError(
                f'parameter "{slot.name}" is sharded, and cannot be moved or cast: do that first, '
                "or give shard() a dtype= or device="
            )
    for child in module.children() if recurse else ():
        child._apply(convert)
    for name, buffer in list(module.named_buffers(recurse=False, remove_duplicate=False)):
        setattr(module, name, convert(buffer))
    return module


def _stay_apart() -> None:
    """In place of flatten_parameters(), which moves a recurrent layer's weights."""


def _copy_gathered(module: nn.Module, state: dict[str, Any], prefix: str, metadata: object) -> None:
    """Inside gathered(), a state_dict() has ordinary tensors, and tied ones are one."""
    copies: dict[int, torch.Tensor] = {}
    for name, value in state.items():
        if isinstance(value, ShardedTensor) and not isinstance(value, nn.Parameter):
            slot = slot_of_key(int(value._key))
            if slot.sharding.residents.is_pinned(slot) and value.shape == slot.parameter.shape:
                if slot.key not in copies:
                    copies[slot.key] = value.clone()
                state[name] = copies[slot.key]


def check_values(module: nn.Module, inputs: object) -> None:
    """Before a forward pass, until all have them. Nothing else sees a persistent one being read."""
    for slot in map(slot_of, module.parameters()):
        if slot is not None:
            slot.check_has_values()


def release_references(module: nn.Module) -> None:
    """Before the parameters change."""
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase):
            layer._flat_weight_refs = []


def install(module: nn.Module) -> None:
    """After they have."""
    module.register_state_dict_post_hook(_copy_gathered)
    for layer in module.modules():
        vars(layer)["_apply"] = functools.partial(_apply, layer)
        if isinstance(layer, nn.RNNBase):
            vars(layer)["flatten_parameters"] = _stay_apart
            layer._init_flat_weights()
