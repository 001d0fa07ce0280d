"""What a sharded model knows of one parameter, and how it is found."""

import itertools
from typing import TYPE_CHECKING

import torch

from shardcoll import errors

if TYPE_CHECKING:
    from shardcoll.torch.sharding._sharding import Sharding

_keys = itertools.count()
_by_key: dict[int, "Slot | str"] = {}  # only a name, unless its model is open
_by_identity: dict[int, "Slot"] = {}  # of the parameter, which the slot keeps alive


class Slot:
    """`values`, `gradient` and `master` are this rank's part: flat, and only for an update."""

    values: torch.Tensor
    gradient: torch.Tensor | None
    part: torch.nn.Parameter  # what an optimizer sees: the same object at every step
    words: torch.Tensor  # `whole` as int64, with some of the zeros that follow it
    first: int  # where that part starts in the whole
    flat_index: int  # the flat span that it lies in, and where
    flat_first: int

    def __init__(
        self, sharding: "Sharding", parameter: torch.Tensor, name: str, number: int, group: int
    ) -> None:
        self.sharding = sharding
        self.parameter = parameter
        self.name = name
        self.number = number
        self.group = group
        self.key = next(_keys)
        _by_key[self.key] = name
        self.is_trained = parameter.requires_grad
        self.has_values = not parameter.is_meta
        self.whole: torch.Tensor | None = None  # flat, if it persists
        self.master: torch.Tensor | None = None  # fp32, which an optimizer gets for 16 bits

    def enlist(self) -> None:
        _by_key[self.key] = _by_identity[id(self.parameter)] = self

    def retire(self) -> None:
        _by_key[self.key] = self.name
        del _by_identity[id(self.parameter)]

    def key_as_tensor(self) -> torch.Tensor:
        return torch.tensor(self.key, device="cpu")

    def part_of(self, whole: torch.Tensor) -> torch.Tensor:
        return whole.reshape(-1)[self.first : self.first + len(self.values)]

    def check_has_values(self) -> None:
        if not self.has_values:
            raise errors.StateError(
                f'parameter "{self.name}" was on the meta device, and is not all set yet: call '
                "shardcoll.torch.load(), or set it inside shardcoll.torch.update()"
            )


def slot_of(parameter: object) -> Slot | None:
    return _by_identity.get(id(parameter))


def name_of_key(key: int) -> str:
    found = _by_key[key]
    return found if isinstance(found, str) else found.name


def slot_of_key(key: int) -> Slot:
    found = _by_key[key]
    if isinstance(found, str):
        raise errors.StateError(f'parameter "{found}" is gone: its sharded model has been closed')
    return found
