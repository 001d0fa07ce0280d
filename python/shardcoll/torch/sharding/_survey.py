"""Lists a module's parameters and buffers, and refuses what cannot be sharded."""

import itertools
import re
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import nn

from shardcoll import errors
from shardcoll.torch._types import DTYPES
from shardcoll.torch.sharding._slot import slot_of

_WRAPPERS = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module)\.")


class Found(NamedTuple):
    parameter: nn.Parameter
    names: list[str]  # more than one if it is tied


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
    parameter = found.parameter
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


def find_parameters(module: nn.Module) -> list[Found]:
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


def find_buffers(module: nn.Module, *, saved_only: bool) -> Iterator[tuple[str, torch.Tensor]]:
    """Each one once. Those that state_dict() leaves out are not saved."""
    for name, buffer in module.named_buffers():
        path, _, own = name.rpartition(".")
        if not (saved_only and own in module.get_submodule(path)._non_persistent_buffers_set):
            yield _own_name(name), buffer
