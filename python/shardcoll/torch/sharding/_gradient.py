"""What a sharded parameter's .grad is: enough of a tensor for zero_grad() and for clipping."""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch._compile import _disable_dynamo
from torch._ops import OpOverload

from shardcoll import errors
from shardcoll.torch.sharding._slot import Slot, name_of_key, slot_of_key
from shardcoll.torch.sharding._stand_in import StandIn

aten = torch.ops.aten

# Each rank does these to its own part, with arguments that are scalars.
_IN_PLACE = {aten.mul_, aten.div_, aten.clamp_, aten.clamp_min_, aten.clamp_max_, aten.nan_to_num_}


class ShardedGradient(StandIn):
    @staticmethod
    def __new__(
        cls: type["ShardedGradient"],
        key: torch.Tensor,
        size: Sequence[int],
        dtype: torch.dtype,
        device: torch.device,
    ) -> "ShardedGradient":
        made = torch.Tensor._make_wrapper_subclass(cls, size, dtype=dtype, device=device)
        made._key = key
        if not made._is_traced:
            made._refuse_address(str(_refusal(made.slot, "its memory cannot be reached")))
        return made

    @classmethod
    def standing_for(cls, slot: Slot) -> "ShardedGradient":
        like = slot.parameter
        return cls(slot.key_as_tensor(), like.shape, like.dtype, like.device)

    @property
    def slot(self) -> Slot:
        return slot_of_key(int(self._key))

    @_disable_dynamo
    def __tensor_flatten__(self) -> tuple[list[str], tuple[Any, ...]]:
        return ["_key"], (self.dtype, self.device)

    @staticmethod
    @_disable_dynamo
    def __tensor_unflatten__(
        inner: dict[str, torch.Tensor], context: tuple[Any, ...], size: Sequence[int], _: object
    ) -> "ShardedGradient":
        return ShardedGradient(inner["_key"], size, *context)

    @_disable_dynamo
    def _stable_hash_for_caching(self) -> str:
        return repr((self.__tensor_flatten__(), self.shape))

    @staticmethod
    def _operate(operator: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves = torch.utils._pytree.tree_leaves((args, kwargs))
        gradients = [leaf for leaf in leaves if isinstance(leaf, ShardedGradient)]
        first, name = gradients[0], operator.overloadpacket
        if name is aten.detach:
            return ShardedGradient(first._key, first.shape, first.dtype, first.device)
        if first._is_traced:
            raise errors.UnsupportedError(
                f"a sharded gradient cannot go into {operator.name()} under torch.compile: clip "
                "and step outside the compiled function"
            )
        slot = first.slot
        if name in (aten.zero_, aten._foreach_zero_):
            return _zero(args[0])
        if len(gradients) > 1 or first is not args[0]:
            raise _refusal(slot, f"{operator.name()} cannot use it")
        if name is aten.linalg_vector_norm and len(args) <= 2 and not kwargs:
            return _norm(slot, args[1] if len(args) > 1 else 2)
        are_scalars = all(leaf.ndim == 0 for leaf in leaves[1:] if isinstance(leaf, torch.Tensor))
        if name in _IN_PLACE and are_scalars:
            with slot.sharding.using():
                operator(_own_part(slot), *args[1:], **kwargs)
                slot.sharding.update.norms.clear()
            return args[0]
        raise _refusal(slot, f"{operator.name()} cannot use it")

    @property
    def data(self) -> torch.Tensor:
        return super().data

    @data.setter
    def data(self, _: torch.Tensor) -> NoReturn:
        raise _refusal(self.slot, "its .data cannot be replaced")

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        name = "" if self._is_traced else name_of_key(int(self._key))
        return f'ShardedGradient("{name}", size={tuple(self.shape)})'


def _refusal(slot: Slot, what: str) -> errors.UnsupportedError:
    return errors.UnsupportedError(
        f'the gradient of parameter "{slot.name}" is sharded, so {what}. It has a norm, and can be '
        "scaled, clamped and zeroed. Parameter hooks see this rank's whole gradient, and "
        "shardcoll.torch.scale_loss() takes the place of a GradScaler"
    )


def _zero(target: Any) -> Any:
    is_many = not isinstance(target, torch.Tensor)
    for gradient in target if is_many else [target]:
        if isinstance(gradient, ShardedGradient):
            gradient.slot.parameter.grad = None
        else:
            gradient.zero_()
    return None if is_many else target


def _own_part(slot: Slot) -> torch.Tensor:
    """Collective, if it is the first use of the step's gradients."""
    if slot.gradient is None or not slot.sharding.backward.has_gradients:
        raise errors.StateError(f'this gradient of "{slot.name}" ended with the optimizer\'s step')
    slot.sharding.update.open()
    return slot.gradient


def _norm(slot: Slot, order: float) -> torch.Tensor:
    """The first use finds those of all parameters, with one all-reduce."""
    if not order > 0:
        raise _refusal(slot, f"it has no norm of order {order}")
    sharding = slot.sharding
    with sharding.using():
        dtype = torch.promote_types(_own_part(slot).dtype, slot.parameter.dtype)
        if order not in sharding.update.norms:
            trained = [each for each in sharding.slots if each.is_trained]
            norms = _combine_norms([_own_part(each) for each in trained], order, slot)
            sharding.update.norms[order] = dict(zip(trained, norms, strict=True))
        return sharding.update.norms[order][slot].to(dtype, copy=True)


def _combine_norms(parts: Sequence[torch.Tensor], order: float, slot: Slot) -> torch.Tensor:
    def norm_of(part: torch.Tensor) -> torch.Tensor:
        dtype = torch.promote_types(part.dtype, torch.float32)
        some = part if len(part) > 0 else part.new_zeros(1)
        return torch.as_tensor(torch.linalg.vector_norm(some, order, dtype=dtype)).double()

    own, group = torch.stack([norm_of(part) for part in parts]), slot.sharding.group
    if order == math.inf:
        dist.all_reduce(own, dist.ReduceOp.MAX, group)
        return own
    own = own**order
    dist.all_reduce(own, dist.ReduceOp.SUM, group)
    return (own / slot.sharding.replicas) ** (1 / order)
