"""One sharded module: its C model and its parts, from the first values to the close."""

import atexit
import contextlib
import math
import os
import threading
from collections.abc import Iterator, Sequence

import torch
import torch.distributed as dist

from shardcoll import _exit, _model, errors
from shardcoll.torch._types import stream_of
from shardcoll.torch.sharding._backward import Backward
from shardcoll.torch.sharding._parameter import ShardedTensor
from shardcoll.torch.sharding._residents import Residents
from shardcoll.torch.sharding._slot import Slot, slot_of
from shardcoll.torch.sharding._update import Update

_open: list["Sharding"] = []  # oldest first, which is an order that all ranks share


class Sharding:
    backward: Backward
    update: Update

    def __init__(
        self,
        module: torch.nn.Module,
        model: _model.Model,
        config: _model.Config,
        group: dist.ProcessGroup | None,
        device: torch.device,
    ) -> None:
        self.module = module
        self.model = model
        self.group = group
        self.device = device
        ranks = dist.get_world_size(group)
        self.replicas = ranks if config.stage == 0 else ranks // (config.shard_ranks or ranks)
        self.has_one_shard = self.replicas == ranks  # which is then the persistent copy too
        self.accumulation_steps = config.accumulation_steps
        self.slots: list[Slot] = []
        self.guard_of_values: torch.utils.hooks.RemovableHandle | None = None
        self.residents = Residents(model)
        self.scales_loss = config.loss_scale != 1 or config.loss_scale_window != 0
        self.loss_was_scaled = False
        self.measures_gradients = self.scales_loss or config.max_gradient_norm != 0
        self.gradient_norm = math.nan
        self._lock = threading.RLock()

    def keep(self) -> None:
        """From commit on, it must not be freed before all ranks have closed it."""
        _open.append(self)

    def start(self, shared_groups: int) -> None:
        """Once the parameters are in their new form."""
        for slot in self.slots:
            slot.enlist()
        self.backward = Backward(self, shared_groups)
        self.update = Update(self)

    def close(self) -> None:
        with self.using():
            _open.remove(self)
            if hasattr(self, "backward"):
                self.backward.close()
                for slot in self.slots:
                    slot.retire()
            self.model.close()

    @contextlib.contextmanager
    def using(self) -> Iterator[None]:
        """Goes round every use of the C model. Autograd may call from a thread of its own."""
        with self._lock:
            self.model.set_stream(stream_of(self.device))
            yield

    @contextlib.contextmanager
    def reading(self, slots: Sequence[Slot]) -> Iterator[list[torch.Tensor]]:
        """Each one's flat whole, of which nothing may outlast the block."""
        with self.using():
            self.update.check_is_closed(f'parameter "{slots[0].name}" cannot be gathered')
            yield self.residents.fetch(slots)

    def note_new_values(self) -> None:
        """So that autograd refuses a backward pass whose forward pass saw the old ones."""
        changed = [slot.parameter for slot in self.slots if slot.is_trained]
        keys = [tensor._key for tensor in changed if isinstance(tensor, ShardedTensor)]
        torch.autograd.graph.increment_version(changed + keys)
        if self.guard_of_values is not None and all(slot.has_values for slot in self.slots):
            self.guard_of_values.remove()
            self.guard_of_values = None

    def measure_gradients(self) -> bool:
        """Returns whether they have overflowed the loss scale."""
        info = self.model.measure_gradients()
        if info.unused_parameters < sum(slot.is_trained for slot in self.slots):
            self.gradient_norm = info.norm
        return bool(info.has_overflow) and self.scales_loss

    def check_loss_was_scaled(self) -> None:
        if self.scales_loss and self.backward.has_gradients and not self.loss_was_scaled:
            raise errors.StateError(
                "the configuration has a loss scale, by which these gradients would be divided: "
                "call shardcoll.torch.scale_loss(model, loss).backward()"
            )


def open_shardings() -> Sequence[Sharding]:
    return _open


def sharding_of(module: torch.nn.Module) -> Sharding:
    found = {slot.sharding for slot in map(slot_of, module.parameters()) if slot is not None}
    if len(found) != 1:
        problem = f"has {len(found)} parts that were sharded apart" if found else "is not sharded"
        raise errors.ArgumentError(f"this {type(module).__name__} {problem}")
    return found.pop()


@atexit.register
def _leave() -> None:
    """Other ranks may still be reading this one's shards."""
    error = _exit.uncaught()
    for sharding in list(_open):
        if error is not None:
            sharding.model.abort(_exit.announce(error))
        with contextlib.suppress(errors.Error):
            sharding.close()


os.register_at_fork(after_in_child=_open.clear)
