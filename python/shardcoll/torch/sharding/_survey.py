"""Lists a module's parameters and buffers, and refuses what cannot be sharded."""

import itertools
import re
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from shardcoll import errors
from shardcoll.torch._types import DTYPES
from shardcoll.torch.sharding._slot import Slot, slot_of

_WRAPPERS = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module)\.")


class Found(NamedTuple):
    parameter: nn.Parameter
    names: list[str]  # more than one if it is tied


class Whole(NamedTuple):
    """What every rank has all of: a buffer, or a frozen parameter that the C model cannot take."""

    name: str
    tensor: torch.Tensor
    is_saved: bool  # as in state_dict()


def _own_name(name: str) -> str:
    """Without what torch.compile and checkpoint_wrapper add."""
    return _WRAPPERS.sub("", name)


def _refuse(name: str, problem: str) -> errors.ArgumentError:
    return errors.ArgumentError(f'cannot shard parameter "{name}": {problem}')


def _is_wanted(parameter: nn.Parameter, name: str) -> bool:
    """A frozen parameter of a kind that the C model lacks stays whole on every rank."""
    if slot_of(parameter) is not None:
        raise _refuse(name, "it is sharded already")
    if isinstance(parameter, nn.UninitializedParameter):
        raise _refuse(name, "its lazy module must run once first")
    if type(parameter) is not nn.Parameter:
        problem = f"it is a {type(parameter).__name__}, and not a plain Parameter"
    elif parameter.layout != torch.strided or parameter.dtype not in DTYPES:
        problem = f"it is {parameter.dtype} and {parameter.layout}, and not dense real numbers"
    else:
        return True
    if parameter.requires_grad:
        raise _refuse(name, problem)
    return False


def _check_is_free(found: Found, known_references: set[int]) -> None:
    """It is to keep its identity and change its nature, which torch.utils.swap_tensors() does."""
    parameter: Any = found.parameter
    is_watched = any(id(ref) not in known_references for ref in weakref.getweakrefs(parameter))
    if is_watched or parameter._use_count() > 1:
        raise _refuse(
            found.names[0],
            "a view, an autograd graph, a compiled graph or another wrapper still refers to it. "
            "Shard the model before it runs, or delete those",
        )


def _check_are_apart(parameters: list[Found]) -> None:
    def extent(found: Found) -> tuple[int, int, str]:
        tensor = found.parameter
        last = sum(
            (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize, found.names[0]

    real = [
        each for each in parameters if each.parameter.numel() > 0 and not each.parameter.is_meta
    ]
    for (_, end, name), (start, _, other) in itertools.pairwise(sorted(map(extent, real))):
        if start < end:
            raise _refuse(
                name, f'it shares memory with "{other}". To tie them, make them one Parameter'
            )


def _check_layers(module: nn.Module) -> None:
    for path, layer in module.named_modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.max_norm is not None:
            name = _own_name(f"{path}.weight".lstrip("."))
            raise _refuse(name, "with max_norm, each rank's forward pass would write other rows")


def _detach_derived_weights(module: nn.Module) -> None:
    """weight_norm() and prune keep one, with its graph, and make it anew for each forward pass."""
    for layer in module.modules():
        for hook in layer._forward_pre_hooks.values():
            name = getattr(hook, "_tensor_name", None) or getattr(hook, "name", None)
            if isinstance(name, str) and isinstance(vars(layer).get(name), torch.Tensor):
                vars(layer)[name] = vars(layer)[name].detach()


def find_parameters(module: nn.Module) -> list[Found]:
    _check_layers(module)
    _detach_derived_weights(module)
    by_identity: dict[int, Found] = {}
    for name, parameter in module.named_parameters(remove_duplicate=False):
        if _is_wanted(parameter, _own_name(name)):
            by_identity.setdefault(id(parameter), Found(parameter, [])).names.append(
                _own_name(name)
            )
    parameters = list(by_identity.values())
    if not parameters:
        raise errors.ArgumentError(f"this {type(module).__name__} has no parameters to shard")
    layers = [layer for layer in module.modules() if isinstance(layer, nn.RNNBase)]
    known_references = {id(ref) for layer in layers for ref in layer._flat_weight_refs}
    for found in parameters:
        _check_is_free(found, known_references)
    _check_are_apart(parameters)
    return parameters


def find_device(parameters: list[Found], wanted: torch.device | str | None) -> torch.device:
    places = {each.parameter.device: each.names[0] for each in parameters}
    places.pop(torch.device("meta"), None)
    if wanted is None and len(places) > 1:
        where = ", and ".join(f'"{name}" is on {place}' for place, name in places.items())
        raise errors.ArgumentError(f"shard() needs one device, but {where}: pass device=")
    device = torch.device(wanted or next(iter(places), "cpu"))
    if device.type not in ("cpu", "cuda"):
        raise errors.UnsupportedError(f"shard() works on CPU and CUDA tensors, and not on {device}")
    return torch.empty(0, device=device).device  # which has an index


def find_wholes(module: nn.Module) -> Iterator[Whole]:
    """Each one once."""
    for name, buffer in module.named_buffers():
        path, _, own = name.rpartition(".")
        is_saved = own not in module.get_submodule(path)._non_persistent_buffers_set
        yield Whole(_own_name(name), buffer, is_saved)
    for name, parameter in module.named_parameters():
        if type(parameter) is nn.Parameter and slot_of(parameter) is None:
            yield Whole(_own_name(name), parameter, True)


def check_none_was_added(module: nn.Module) -> None:
    for name, parameter in module.named_parameters():
        if parameter.requires_grad and slot_of(parameter) is None:
            raise errors.StateError(
                f'parameter "{_own_name(name)}" was added or replaced after shard(), and each rank '
                "would train its own: change the model before shard(), or shard the new part too"
            )


def check_is_as_sharded(module: nn.Module, slots: list[Slot]) -> None:
    """So that a checkpoint is of this module, as it is now."""
    check_none_was_added(module)
    named = {_own_name(n): p for n, p in module.named_parameters(remove_duplicate=False)}
    for slot in slots:
        if named.get(slot.name) is not slot.parameter:
            raise errors.ArgumentError(
                f'"{slot.name}" of this {type(module).__name__} is not the parameter that was '
                "sharded under that name: pass the module that shard() got, and leave it as it was"
            )
