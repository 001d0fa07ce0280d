"""Declares a module to the C model, and turns its parameters into sharded ones."""

import math

import torch
import torch.distributed as dist
from torch import nn

from shardcoll import _model
from shardcoll.torch._bootstrap import communicator_of
from shardcoll.torch._types import DTYPES
from shardcoll.torch.sharding import _guards, _survey
from shardcoll.torch.sharding._memory import give_memory, tensor_at
from shardcoll.torch.sharding._options import Configuration, Options, configure
from shardcoll.torch.sharding._parameter import ShardedTensor
from shardcoll.torch.sharding._sharding import Sharding
from shardcoll.torch.sharding._slot import Slot

SMALL_ELEMENTS = 100_000
SHARED_GROUP_ELEMENTS = 4_000_000

_DTYPE_OF = {number: dtype for dtype, number in DTYPES.items()}


def _cast(tensor: torch.Tensor, dtype: torch.dtype | None) -> torch.dtype:
    return dtype if dtype is not None and tensor.is_floating_point() else tensor.dtype


def _share_groups(parameters: list[_survey.Found], config: _model.Config) -> dict[str, int]:
    """The groups of the small persistent parameters, by name. Each other one is a group by itself.

    Buckets are reduced in the reverse order of their groups. The gradients of large weights nearly
    always come in that order, and those of norms and biases often do not. So these are declared
    first, and are submitted at the end of a pass.
    """
    persists = config.parameter_persistence_elements if config.stage == 3 else math.inf
    groups, total = {}, 0
    for parameter, names in parameters:
        if parameter.numel() <= min(SMALL_ELEMENTS, persists):
            groups[names[0]] = total // SHARED_GROUP_ELEMENTS
            total += parameter.numel()
    return groups


def _declare(
    sharding: Sharding,
    parameters: list[_survey.Found],
    shared: dict[str, int],
    dtype: torch.dtype | None,
) -> None:
    model = sharding.model
    for group in sorted(set(shared.values())):
        model.add_group(f"small parameters {group}")
    for parameter, (name, *others) in parameters:
        group = shared[name] if name in shared else model.add_group(name)
        number = model.add_parameter(group, name, DTYPES[_cast(parameter, dtype)], parameter.shape)
        if not parameter.requires_grad:
            model.freeze(number)
        for other in others:
            model.add_tied_parameter(group, other, number)
        sharding.slots.append(Slot(sharding, parameter, name, number, group))


def _find_part(slot: Slot) -> None:
    model, device = slot.sharding.model, slot.sharding.device
    span = model.parameter_span(slot.number)
    slot.first, slot.flat_index, slot.flat_first = span.first, span.flat_index, span.flat_first
    slot.values = tensor_at(model, span.data, span.elements, _DTYPE_OF[span.dtype], device)
    slot.gradient = None
    if slot.is_trained:
        dtype = _DTYPE_OF[span.gradient_dtype]
        slot.gradient = tensor_at(model, span.gradient, span.elements, dtype, device)
        slot.part = nn.Parameter(slot.values)


def _scatter(slot: Slot) -> None:
    """Rank 0's values count, and the others may have theirs on the meta device."""
    address = 0
    if dist.get_rank(slot.sharding.group) == 0:
        source = slot.parameter.detach().to(slot.values.dtype).contiguous()
        address = source.data_ptr()
    slot.sharding.model.scatter(
        slot.number, address, DTYPES[slot.values.dtype], slot.parameter.numel()
    )


def _replace(slot: Slot) -> None:
    """The parameter stays the same object, for the optimizers and modules that have it already."""
    old, model, like = slot.parameter, slot.sharding.model, slot.values
    if model.persists(slot.number):
        slot.whole = tensor_at(model, model.data(slot.number), old.numel(), like.dtype, like.device)
        words = math.ceil(slot.whole.nbytes / 8)
        slot.words = tensor_at(model, model.data(slot.number), words, torch.int64, like.device)
        new: torch.Tensor = nn.Parameter(slot.whole.data.view(old.shape), slot.is_trained)
    else:
        new = ShardedTensor.standing_for(slot, like.dtype, like.device)
        new.requires_grad_(slot.is_trained)
        vars(new)["_is_param"] = True
    vars(new).update(vars(old))
    hooks = list((old._backward_hooks or {}).values())
    old.grad = old._backward_hooks = None
    torch.utils.swap_tensors(old, new)
    for hook in hooks:
        old.register_hook(hook)


def _as_on_rank_0(sharding: Sharding, flags: list[bool]) -> list[bool]:
    tensor = torch.tensor(flags, dtype=torch.bool, device=sharding.device)
    dist.broadcast(tensor, group=sharding.group, group_src=0)
    return tensor.tolist()


def _spread_wholes(sharding: Sharding, dtype: torch.dtype | None) -> None:
    """A buffer that is not saved keeps its dtype: rotary frequencies need more than 16 bits."""
    wholes = [w for w in _survey.find_wholes(sharding.module) if w.tensor.layout == torch.strided]
    are_real = _as_on_rank_0(sharding, [not whole.tensor.is_meta for whole in wholes])
    for (_, tensor, is_saved), is_real in zip(wholes, are_real, strict=True):
        if is_real:
            form = sharding.device, _cast(tensor, dtype if is_saved else None)
            source = torch.empty_like(tensor, device=form[0]) if tensor.is_meta else tensor.detach()
            moved = source.to(*form).contiguous()
            dist.broadcast(moved.view(-1).view(torch.uint8), group=sharding.group, group_src=0)
            give_memory(tensor, moved)


def _fill(sharding: Sharding) -> None:
    """Each old parameter is freed as soon as its shard has been taken."""
    have_values = _as_on_rank_0(sharding, [slot.has_values for slot in sharding.slots])
    for slot, has_values in zip(sharding.slots, have_values, strict=True):
        slot.has_values = has_values
    sharding.model.begin_update()
    _guards.release_references(sharding.module)
    for slot in sharding.slots:
        _find_part(slot)
        if slot.has_values:
            _scatter(slot)
        elif slot.values.is_floating_point():
            slot.values.fill_(math.nan)
        _replace(slot)
    _guards.install(sharding.module)
    if not all(have_values):
        sharding.guard_of_values = sharding.module.register_forward_pre_hook(_guards.check_values)
    sharding.model.end_update()


def convert(
    module: nn.Module,
    source: Configuration,
    options: Options,
    group: dist.ProcessGroup | None,
    wanted_device: torch.device | str | None,
) -> None:
    parameters = _survey.find_parameters(module)
    device = _survey.find_device(parameters, wanted_device)
    hidden_size = getattr(getattr(module, "config", None), "hidden_size", 0)
    config, dtype = configure(source, options, int(hidden_size or 0), device)
    model = _model.Model(communicator_of(group), config)
    sharding = Sharding(module, model, config, group, device)
    shared = _share_groups(parameters, config)
    _declare(sharding, parameters, shared, dtype)
    model.commit()
    sharding.keep()
    _fill(sharding)
    sharding.start(len(set(shared.values())))
    _spread_wholes(sharding, dtype)
