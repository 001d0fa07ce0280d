"""The update: the only time when shards can be written, and when no parameter can be gathered."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch

from shardcoll import errors
from shardcoll.torch.sharding._slot import Slot

if TYPE_CHECKING:
    from shardcoll.torch.sharding._sharding import Sharding


class Update:
    """A persistent parameter is an ordinary tensor, which the program may have written. So each
    rank takes its own part from there, once in each update, before anything else changes that.

    An update that is not an optimizer's step says what it is for, in a labelled barrier. Otherwise
    one that a rank made alone would pair with the others' next step, in silence.
    """

    def __init__(self, sharding: "Sharding") -> None:
        self._sharding = sharding
        self._persistent = [slot for slot in sharding.slots if slot.whole is not None]
        self._versions = {slot: slot.parameter._version for slot in self._persistent}
        self._settled: set[Slot] = set()
        self.is_open = False
        self.is_explicit = False  # the program is inside shardcoll.torch.update()
        self.overflowed = False
        self.stepped: set[Slot] = set()
        self.missed: set[Slot] = set()  # those that no optimizer stepped in the last update
        self.norms: dict[float, dict[Slot, torch.Tensor]] = {}  # by order

    def begin(self) -> None:
        """Collective, unless it has begun."""
        if self.is_open:
            return
        sharding = self._sharding
        self._check_addresses()
        sharding.check_loss_was_scaled()
        sharding.residents.drop_all()
        sharding.backward.submit_the_rest()
        sharding.model.begin_update()
        self.is_open = True
        if sharding.measures_gradients:
            self.overflowed = sharding.measure_gradients()

    def drop_gradients(self) -> None:
        """Collective. It changes no value, so it may come between a forward and a backward pass."""
        self.begin()
        self._sharding.model.barrier("zero_grad() without a step")
        self.end(has_new_values=False)

    def end(self, *, has_new_values: bool = True) -> None:
        """Collective. It drops the gradients."""
        sharding = self._sharding
        clashes = [slot for slot in self._settled if self._was_written(slot)]
        self.settle_all(frozen_too=any(not s.is_trained for s in self._written()))
        sharding.model.end_update()
        self.is_open = self.overflowed = False
        self.missed = {slot for slot in sharding.slots if self.stepped and slot not in self.stepped}
        self._settled.clear()
        self.stepped.clear()
        self.norms.clear()
        sharding.backward.forget()
        sharding.loss_was_scaled = False
        if has_new_values:
            sharding.note_new_values()
        self._versions = {slot: slot.parameter._version for slot in self._persistent}
        for slot in clashes:
            raise errors.StateError(
                f'parameter "{slot.name}" was written after its step, while it still had the old '
                "values, and that write is lost: make it in an update() of its own"
            )

    def check_is_closed(self, what: str) -> None:
        """A step that was given up after a look at the gradients ends here."""
        if self.is_open and not self.is_explicit and self._sharding.backward.are_all_zeroed():
            self.drop_gradients()
        if self.is_open:
            until = (
                "inside shardcoll.torch.update()"
                if self.is_explicit
                else "now: the gradients have been used, so a step() or zero_grad() must come first"
            )
            raise errors.StateError(f"{what} {until}")

    @contextlib.contextmanager
    def explicit(self, purpose: str) -> Iterator[None]:
        """After an exception, too, the update ends: the other ranks will be ending theirs."""
        if self.is_explicit:
            yield
            return
        self.begin()
        self._sharding.model.barrier(purpose)
        self.is_explicit = True
        try:
            yield
        except BaseException:
            self.is_explicit = False
            with contextlib.suppress(errors.Error):
                self.end()
            raise
        self.is_explicit = False
        self.end()

    @contextlib.contextmanager
    def writing(self, slot: Slot) -> Iterator[torch.Tensor]:
        """A flat whole, of which only this rank's part is right, and is written back."""
        with self._sharding.using():
            whole = slot.values.new_zeros(slot.parameter.numel())
            slot.part_of(whole).copy_(slot.values)
            yield whole
            self._adopt(slot, whole)
            slot.has_values = True

    def settle(self, slot: Slot) -> None:
        if slot.whole is not None and slot not in self._settled:
            if not slot.is_trained:
                self._sharding.model.parameter_span(slot.number)  # which has it refreshed
            slot.has_values |= self._was_written(slot)
            self._adopt(slot, slot.whole)
            self._versions[slot] = slot.parameter._version
            self._settled.add(slot)

    def settle_all(self, *, frozen_too: bool) -> None:
        for slot in self._persistent:
            if slot.is_trained or frozen_too:
                self.settle(slot)

    def _was_written(self, slot: Slot) -> bool:
        return bool(slot.parameter._version != self._versions[slot])

    def _written(self) -> list[Slot]:
        return [slot for slot in self._persistent if self._was_written(slot)]

    @staticmethod
    def _adopt(slot: Slot, whole: torch.Tensor) -> None:
        """A master keeps its extra bits wherever it still rounds to the parameter."""
        part = slot.part_of(whole)
        slot.values.copy_(part)
        if slot.master is not None:
            torch.where(slot.master.to(part.dtype) == part, slot.master, part, out=slot.master)

    def _check_addresses(self) -> None:
        for slot in self._persistent:
            assert slot.whole is not None
            if slot.parameter.data_ptr() != slot.whole.data_ptr() and len(slot.whole) > 0:
                raise errors.StateError(
                    f'parameter "{slot.name}" has been given other memory since shard(), and would '
                    "never be updated: write to it in place, with copy_()"
                )
