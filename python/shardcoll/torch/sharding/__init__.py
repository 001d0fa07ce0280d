"""ZeRO stages 0 to 3 for any nn.Module. shardcoll.torch exports all of this."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.optim import Optimizer
from typing_extensions import Unpack

from shardcoll import errors
from shardcoll.torch.sharding import _checkpoint, _conversion, _optimizers, _slices, _survey
from shardcoll.torch.sharding._options import Configuration, Options
from shardcoll.torch.sharding._sharding import Sharding, sharding_of
from shardcoll.torch.sharding._slot import Slot, slot_of

_Module = TypeVar("_Module", bound=nn.Module)
_Path = str | os.PathLike[str]
_Optimizers = Optimizer | Sequence[Optimizer]


def shard(
    model: _Module,
    config: Configuration = None,
    *,
    group: dist.ProcessGroup | None = None,
    device: torch.device | str | None = None,
    **options: Unpack[Options],
) -> _Module:
    """Shards `model` in place over the ranks of `group`, with rank 0's values. Collective.

    `config` is a DeepSpeed configuration, as a path or a dict, and `options` take precedence over
    it. With neither, this is stage 3. The group may be of any backend.

    Train it as any other, with any elementwise optimizer. A step averages the gradients over the
    ranks and `accumulation_steps`, and clears them.
    """
    _conversion.convert(model, config, options, group, device)
    _optimizers.install()
    return model


def _slots_among(things: Sequence[nn.Module | torch.Tensor]) -> list[Slot]:
    slots = []
    for thing in things:
        parameters = thing.parameters() if isinstance(thing, nn.Module) else [thing]
        slots += [slot for slot in map(slot_of, parameters) if slot is not None]
    return slots


@contextlib.contextmanager
def gathered(*things: nn.Module | torch.Tensor) -> Iterator[None]:
    """Keeps these modules and parameters resident: all of them, or after an error none.

    It is for generation, which would otherwise gather for every token. Inside, state_dict() gives
    ordinary tensors. It is not collective: one rank may do it alone.
    """

    def unpin(sharding: Sharding, slots: list[Slot]) -> None:
        with sharding.using():
            sharding.residents.unpin(slots)

    wanted = [slot for slot in _slots_among(things) if slot.whole is None]
    with contextlib.ExitStack() as stack:
        for sharding in dict.fromkeys(slot.sharding for slot in wanted):
            slots = [slot for slot in wanted if slot.sharding is sharding]
            with sharding.using():
                sharding.update.check_is_closed(f'parameter "{slots[0].name}" cannot be gathered')
                sharding.residents.pin(slots)
            stack.callback(unpin, sharding, slots)
        yield


def gather_slice(
    parameter: torch.Tensor, dim: int, start: int, length: int, *, out: torch.Tensor | None = None
) -> torch.Tensor:
    """A copy of parameter.narrow(dim, start, length), for which the whole is not gathered.

    `out` may be a part of a fused buffer. It is not collective.
    """
    if (slot := slot_of(parameter)) is None:
        raise errors.ArgumentError("gather_slice() needs a parameter of a sharded model")
    return _slices.gather_slice(slot, dim, start, length, out)


@contextlib.contextmanager
def update(model: nn.Module) -> Iterator[None]:
    """Inside, several optimizers can step, or parameters can be written. Collective.

    All ranks write the same, and elementwise, as load_state_dict() and nn.init do. Sharded
    parameters cannot be read there. The gradients are cleared at the end.
    """
    sharding = sharding_of(model)
    with sharding.using(), sharding.update.explicit("update()"):
        yield


def scale_loss(model: nn.Module, loss: torch.Tensor) -> torch.Tensor:
    """The loss times the loss scale, if there is one. A step that overflows is then skipped."""
    sharding = sharding_of(model)
    with sharding.using():
        if sharding.backward.are_all_zeroed():  # dropping them may change the scale
            sharding.update.drop_gradients()
        sharding.loss_was_scaled = True
        scale: float = sharding.model.describe().loss_scale
    return loss.to(torch.promote_types(loss.dtype, torch.float32)) * scale


def gradient_norm(model: nn.Module) -> float:
    """That of the latest step, before clipping. It needs max_gradient_norm or a loss scale."""
    sharding = sharding_of(model)
    if not sharding.measures_gradients:
        raise errors.StateError("without max_gradient_norm or a loss scale, no norm is measured")
    return sharding.gradient_norm


def counters(model: nn.Module) -> dict[str, int]:
    """What this rank has gathered, reduced and waited for: see shc_model_read_counters(3)."""
    sharding = sharding_of(model)
    with sharding.using():
        return sharding.model.counters()


def _listed(optimizers: _Optimizers) -> Sequence[Optimizer]:
    return optimizers if isinstance(optimizers, Sequence) else [optimizers]


def _whole_sharding_of(model: nn.Module) -> Sharding:
    sharding = sharding_of(model)
    _survey.check_is_as_sharded(model, sharding.slots)
    return sharding


def save(model: nn.Module, path: _Path, optimizer: _Optimizers = (), *, step: int = 0) -> None:
    """Writes one safetensors file of whole tensors, which any number of ranks loads. Collective.

    A `path` that does not end in .safetensors is a folder, and gets a model.safetensors.
    """
    _checkpoint.save(_whole_sharding_of(model), os.fspath(path), _listed(optimizer), step)


def load(model: nn.Module, path: _Path, optimizer: _Optimizers = ()) -> int:
    """Reads a safetensors file, or a folder of them, and returns its step. Collective.

    Each rank reads only its own part. A load that is refused changes nothing.
    """
    return _checkpoint.load(_whole_sharding_of(model), os.fspath(path), _listed(optimizer))


def close(model: nn.Module) -> None:
    """Ends a sharded model, whose memory then goes with its last tensor. Collective.

    A program that keeps its model to the end need not call it.
    """
    sharding_of(model).close()
