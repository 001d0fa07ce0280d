"""Acquires parameters for the operators that read them."""

import contextlib
from collections import Counter
from collections.abc import Sequence

import torch

from shardcoll import errors
from shardcoll._model import Model
from shardcoll.torch.sharding._memory import tensor_at
from shardcoll.torch.sharding._slot import Slot

# This many stay after their operators, for a recurrent layer that uses them at every time step.
# All other keeping, and all prefetching, is the C model's.
LINGERING = 2


class Residents:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._recent: dict[Slot, torch.Tensor] = {}  # acquired once each; the oldest is first
        self._pins: Counter[Slot] = Counter()

    def fetch(self, slots: Sequence[Slot]) -> list[torch.Tensor]:
        """Each one's flat whole, which is valid until the next call."""
        wanted = dict.fromkeys(slots)
        others = [slot for slot in self._recent if slot not in wanted]
        self._drop(others[: max(0, len(others) + len(wanted) - LINGERING)])
        missing = [slot for slot in wanted if slot not in self._recent]
        if missing:
            self._acquire(missing)
        for slot in wanted:
            whole = self._recent.pop(slot, None)
            self._recent[slot] = self._find(slot) if whole is None else whole
        return [self._recent[slot] for slot in slots]

    def _acquire(self, slots: Sequence[Slot]) -> None:
        for slot in slots:
            slot.check_has_values()
        self._model.acquire([slot.number for slot in slots])

    def _find(self, slot: Slot) -> torch.Tensor:
        address, like = self._model.data(slot.number), slot.values
        return tensor_at(self._model, address, slot.parameter.numel(), like.dtype, like.device)

    def _drop(self, slots: Sequence[Slot]) -> None:
        for slot in slots:
            del self._recent[slot]
        if slots:
            self._model.release([slot.number for slot in slots])

    def drop_all(self) -> None:
        for slot in self._pins:
            raise errors.StateError(
                f'parameter "{slot.name}" is held by shardcoll.torch.gathered(), and would go '
                "stale: leave that block first"
            )
        self._drop(list(self._recent))

    def pin(self, slots: Sequence[Slot]) -> None:
        """All of them, or after an error none."""
        self._acquire(slots)
        self._pins.update(slots)

    def unpin(self, slots: Sequence[Slot]) -> None:
        for slot in slots:  # Counter's -= would look at every pin
            self._pins[slot] -= 1
            if self._pins[slot] == 0:
                del self._pins[slot]
        with contextlib.suppress(errors.Error):  # a failed model says so at its next real use
            self._model.release([slot.number for slot in slots])

    def is_pinned(self, slot: Slot) -> bool:
        return slot in self._pins
