"""The update: the only time when shards can be written, and when no parameter can be gathered."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

import torch

from shardcoll import errors
from shardcoll.torch.sharding._slot import Slot

if TYPE_CHECKING:
    from shardcoll.torch.sharding._sharding import Sharding


def _checksums(slots: Sequence[Slot]) -> dict[Slot, int]:
    """Of persistent parameters. A write through .data or NumPy leaves no other trace."""
    sums = torch.stack([slot.words.sum() for slot in slots]).tolist() if slots else []
    return dict(zip(slots, sums, strict=True))


class Update:
    """A persistent parameter is an ordinary tensor, which the program may have written. So each
    rank takes its own part from there, once in each update, before anything else changes that.

    What one rank does alone would thus reach only its own parts. So the ranks compare what each
    update is for, their persistent parameters, and which ones they step and write.
    """

    def __init__(self, sharding: "Sharding") -> None:
        self._sharding = sharding
        self._persistent = [slot for slot in sharding.slots if slot.whole is not None]
        self._checksums: dict[Slot, int] = {}  # as last seen
        self._versions: dict[Slot, int] = {}
        self._written: set[Slot] = set()
        self._settled: set[Slot] = set()
        self.is_open = False
        self.is_explicit = False  # the program is inside shardcoll.torch.update()
        self.overflowed = False
        self.stepped: set[Slot] = set()
        self.missed: set[Slot] = set()  # those that no optimizer stepped in the last update
        self.norms: dict[float, dict[Slot, torch.Tensor]] = {}  # by order

    # ---- Beginning and ending, which are collective ----

    def open(self) -> None:
        """Enough to use the gradients. It does nothing a second time."""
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

    def _begin(self, purpose: str) -> None:
        self.open()
        self._written |= self._look()
        if slot := self._compare(purpose, self._checksums):
            raise errors.MismatchError(
                f'the ranks have different values of parameter "{slot.name}": it has been written '
                "on only some, or with other values. Write it alike on all ranks, or on all of "
                "them inside shardcoll.torch.update()"
            )

    def begin_step(self, slots: Collection[Slot]) -> None:
        """`slots` are those that the optimizer is to change."""
        if self.is_explicit:
            self._look_for_writes()
        else:
            self._begin("step()")
        if slot := self._compare("step()", dict.fromkeys(slots, 1)):
            raise errors.MismatchError(
                f'only some ranks would step parameter "{slot.name}". Its gradient is the mean of '
                "all, so all must zero it or none. To leave a batch out, skip its backward()"
            )
        for slot in slots:
            self._settle(slot)

    def drop_gradients(self) -> None:
        """It changes no value, so it may come between a forward and a backward pass."""
        self._begin("zero_grad() without a step")
        self.end(has_new_values=False)

    def end(self, *, has_new_values: bool = True) -> None:
        """It drops the gradients."""
        sharding = self._sharding
        self.settle_all(frozen_too=any(not slot.is_trained for slot in self._written))
        sharding.model.end_update()
        self.is_open = self.overflowed = sharding.loss_was_scaled = False
        self.missed = {slot for slot in sharding.slots if self.stepped and slot not in self.stepped}
        for each in self._written, self._settled, self.stepped, self.norms:
            each.clear()
        sharding.backward.forget()
        if has_new_values:
            sharding.note_new_values()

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
        self._begin(purpose)
        earlier, self._written = self._written, set()
        self.is_explicit = True
        try:
            yield
        except BaseException:
            with contextlib.suppress(errors.Error):
                self._end_explicit(purpose, earlier)
            raise
        self._end_explicit(purpose, earlier)

    def _end_explicit(self, purpose: str, earlier: set[Slot]) -> None:
        self.is_explicit = False
        try:
            self._look_for_writes()
        finally:
            for slot in self._written.union(self._persistent):
                self._find_whether_set(slot)
            states = {slot: 1 + slot.has_values for slot in self._written}
            odd = self._compare(f"the end of {purpose}", states)
            self._written |= earlier
            self.end()
        if odd is not None:
            raise errors.MismatchError(
                f'only a part of parameter "{odd.name}" has been set. Each rank keeps its own '
                "part, so all must write it, and all of it if it was on the meta device"
            )

    def _compare(self, label: str, values: dict[Slot, int]) -> Slot | None:
        slots = self._sharding.slots
        first = self._sharding.model.compare(label, [values.get(slot, 0) for slot in slots])
        return None if first is None else slots[first]

    # ---- The program's writes ----

    @contextlib.contextmanager
    def writing(self, slot: Slot) -> Iterator[torch.Tensor]:
        """A flat whole, of which only this rank's part is right, and is written back."""
        with self._sharding.using():
            whole = slot.values.new_zeros(slot.parameter.numel())
            slot.part_of(whole).copy_(slot.values)
            yield whole
            self._adopt(slot, whole)
            self._written.add(slot)

    def _look(self) -> set[Slot]:
        """The persistent parameters that are not as they last were."""
        checksums = _checksums(self._persistent)
        versions = {slot: slot.parameter._version for slot in self._persistent}
        changes = checksums.items() - self._checksums.items()
        changes |= versions.items() - self._versions.items()
        self._checksums, self._versions = checksums, versions
        return {slot for slot, _ in changes}

    def _look_for_writes(self) -> None:
        written = self._look()
        self._written |= written
        for slot in () if self._sharding.has_one_shard else written & self._settled:
            raise errors.StateError(
                f'parameter "{slot.name}" was written after its step, while it still had the old '
                "values, and that write is lost: make it in an update() of its own"
            )

    @staticmethod
    def _find_whether_set(slot: Slot) -> None:
        """Floats from the meta device start as NaN."""
        if slot.has_values:
            return
        known = slot.values if slot.whole is None else slot.whole
        is_touched = known.is_floating_point() or slot.whole is None or slot.parameter._version > 0
        slot.has_values = is_touched and not known.isnan().any()

    def _settle(self, slot: Slot) -> None:
        if slot.whole is not None and slot not in self._settled:
            if not slot.is_trained:
                self._sharding.model.parameter_span(slot.number)  # which has it refreshed
            self._adopt(slot, slot.whole)
            self._settled.add(slot)

    def settle_all(self, *, frozen_too: bool) -> None:
        for slot in self._persistent:
            if slot.is_trained or frozen_too:
                self._settle(slot)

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
