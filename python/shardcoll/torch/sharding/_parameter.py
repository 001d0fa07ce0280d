"""A parameter that is not resident: a tensor with its full shape, and no data.

Each operator that reads one gathers it, and lets it go. So it does not matter which module uses it,
or when, and no tensor of the program's ever points to memory that is about to be reused. A view of
one is such a tensor too, which is what autograd saves for the backward pass.

All that it holds is a key, in a tensor. To torch.compile that is an input like any other, and the
gather is an operator in the graph.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch._compile import _disable_dynamo
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from shardcoll import errors
from shardcoll.torch.sharding._slot import Slot, name_of_key, slot_of_key
from shardcoll.torch.sharding._stand_in import StandIn

aten = torch.ops.aten
_is_alias_of = torch._C._is_alias_of  # type: ignore[attr-defined]

# These read no element of their first argument.
_SHAPE_ONLY = {
    *(aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like),
    *(aten.rand_like, aten.randn_like, aten.randint_like),
    *(aten.new_empty, aten.new_empty_strided, aten.new_zeros, aten.new_ones, aten.new_full),
}
# These write each element without regard to any other, as those that are tagged pointwise do.
_FILLS = {aten.copy_, aten.fill_, aten.zero_, aten.normal_, aten.uniform_}


class _Whole(NamedTuple):
    """The parameter that a tensor is, or is a view of."""

    elements: int
    dtype: torch.dtype
    device: torch.device


@torch.library.custom_op("shardcoll::gather", mutates_args=())
def _gather(
    key: torch.Tensor, elements: int, dtype: torch.dtype, device: torch.device, backward: bool
) -> torch.Tensor:
    """A copy, since a compiled graph reuses its buffers as it likes.

    `backward` keeps the two passes from sharing one gather, which would then be saved.
    """
    slot = slot_of_key(int(key))
    with slot.sharding.reading([slot]) as (whole,):
        return whole.clone()


@_gather.register_fake
def _(
    key: torch.Tensor, elements: int, dtype: torch.dtype, device: torch.device, backward: bool
) -> torch.Tensor:
    return torch.empty(elements, dtype=dtype, device=device)


class ShardedTensor(StandIn):
    _whole: _Whole

    @staticmethod
    def __new__(
        cls: type["ShardedTensor"],
        key: torch.Tensor,
        whole: _Whole,
        dtype: torch.dtype,
        size: Sequence[int],
        stride: Sequence[int] | None = None,
        offset: int | torch.SymInt | None = None,
    ) -> "ShardedTensor":
        made = torch.Tensor._make_wrapper_subclass(
            cls, size, stride, offset, dtype=dtype, device=whole.device
        )
        made._key = key
        made._whole = whole
        if not made._is_traced:
            made._refuse_address(made._has_no_address())
        return made

    @classmethod
    def standing_for(cls, slot: Slot, dtype: torch.dtype, device: torch.device) -> "ShardedTensor":
        whole = _Whole(slot.parameter.numel(), dtype, device)
        return cls(slot.key_as_tensor(), whole, dtype, slot.parameter.shape)

    # ---- For torch.compile, which must not compile these in turn ----

    @_disable_dynamo
    def __tensor_flatten__(self) -> tuple[list[str], tuple[Any, ...]]:
        return ["_key"], (*self._whole, self.dtype, self.storage_offset())

    @staticmethod
    @_disable_dynamo
    def __tensor_unflatten__(
        inner: dict[str, torch.Tensor],
        context: tuple[Any, ...],
        size: Sequence[int],
        stride: Sequence[int],
    ) -> "ShardedTensor":
        *whole, dtype, offset = context
        return ShardedTensor(inner["_key"], _Whole(*whole), dtype, size, stride, offset)

    @_disable_dynamo
    def _stable_hash_for_caching(self) -> str:
        return repr((self.__tensor_flatten__(), self.shape, self.stride(), self.requires_grad))

    # ---- Operators ----

    @staticmethod
    def _operate(operator: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _handler_of(operator)(operator, args, kwargs)

    def _within(self, whole: torch.Tensor) -> torch.Tensor:
        """This view, of a flat tensor that stands for all of the parameter."""
        if whole.dtype != self.dtype:
            elements = whole.numel() * whole.dtype.itemsize // self.dtype.itemsize
            whole = whole.view(torch.uint8)[: elements * self.dtype.itemsize].view(self.dtype)
        return whole.as_strided(self.shape, self.stride(), self.storage_offset())

    @property
    def _name(self) -> str:
        return "a parameter" if self._is_traced else f'parameter "{name_of_key(int(self._key))}"'

    def _has_no_address(self) -> str:
        return (
            f"{self._name} is sharded, and has no memory of its own: only PyTorch's operators can "
            "read it. Its .clone() is an ordinary tensor, and so is what state_dict() gives inside "
            "shardcoll.torch.gathered()"
        )

    # ---- What does not go through an operator ----

    @property
    def data(self) -> torch.Tensor:
        return super().data

    @data.setter
    def data(self, _: torch.Tensor) -> NoReturn:
        raise _cannot_write(self, "its .data cannot be replaced")

    def data_ptr(self) -> NoReturn:
        raise errors.StateError(self._has_no_address())

    def _plain(self) -> torch.Tensor:
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(copy, self.requires_grad) if is_parameter else copy

    def numpy(self, *, force: bool = False) -> Any:
        array = self._plain().numpy(force=force)
        array.flags.writeable = False  # a write would reach only this copy
        return array

    def tolist(self) -> Any:
        return self._plain().tolist()

    def __dlpack__(self, **options: Any) -> Any:
        return self._plain().__dlpack__(**options)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self._plain()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"ShardedTensor({self._name}, size={tuple(self.shape)}, dtype={self.dtype})"


def _cannot_write(tensor: ShardedTensor, what: str) -> errors.StateError:
    return errors.StateError(
        f"{tensor._name} is sharded, so {what}. Set it before shard(), or elementwise and on all "
        "ranks inside shardcoll.torch.update()"
    )


# ---- What an operator does with one ----

_Arguments = tuple[Any, ...]
_Keywords = dict[str, Any]


def _sharded_among(arguments: Any) -> list[ShardedTensor]:
    return [leaf for leaf in pytree.tree_leaves(arguments) if isinstance(leaf, ShardedTensor)]


def _call(
    operator: OpOverload,
    args: _Arguments,
    kwargs: _Keywords,
    whole_of: Callable[[ShardedTensor], torch.Tensor],
) -> Any:
    args, kwargs = pytree.tree_map_only(
        ShardedTensor, lambda tensor: tensor._within(whole_of(tensor)), (args, kwargs)
    )
    return operator(*args, **kwargs)


def _traced_gather(tensor: ShardedTensor) -> torch.Tensor:
    whole: torch.Tensor = _gather(
        tensor._key, *tensor._whole, torch._C._current_graph_task_id() >= 0
    )
    return whole


def _read(operator: OpOverload, args: _Arguments, kwargs: _Keywords) -> Any:
    tensors = _sharded_among((args, kwargs))
    if tensors[0]._is_traced:
        return _call(operator, args, kwargs, _traced_gather)
    slots = [slot_of_key(int(tensor._key)) for tensor in tensors]
    wholes = {}
    with contextlib.ExitStack() as stack:
        for sharding in dict.fromkeys(slot.sharding for slot in slots):
            own = [slot for slot in slots if slot.sharding is sharding]
            for slot, whole in zip(own, stack.enter_context(sharding.reading(own)), strict=True):
                wholes[slot.key] = whole

        def unshare(result: torch.Tensor) -> torch.Tensor:
            """Some operators return their input or a view of it, and do not say so."""
            is_alias = any(_is_alias_of(result, whole) for whole in wholes.values())
            return result.clone() if is_alias else result

        results = _call(operator, args, kwargs, lambda tensor: wholes[int(tensor._key)])
        return pytree.tree_map_only(torch.Tensor, unshare, results)


def _is_geometry(view: torch.Tensor) -> bool:
    """Whether its sizes, strides and dtype say all about it."""
    return view.layout == torch.strided and not (view.is_conj() or view.is_neg() or view.is_nested)


def _view(operator: OpOverload, args: _Arguments, kwargs: _Keywords) -> Any:
    base = args[0]
    if not isinstance(base, ShardedTensor):
        return _read(operator, args, kwargs)

    def wrap(outline: torch.Tensor) -> ShardedTensor:
        geometry = outline.dtype, outline.shape, outline.stride(), outline.storage_offset()
        with torch.inference_mode(base.is_inference()):
            view = ShardedTensor(base._key, base._whole, *geometry)
        if base._is_traced:  # the compiler knows aliases by their storage
            torch._functionalize_unsafe_set(view, base)
        return view

    # In a trace, the outline takes no memory either: nothing uses it, so it is dropped.
    elements, dtype, device = base._whole
    place = device if base._is_traced else "meta"
    outline = base._key.new_empty(elements, dtype=dtype, device=place)
    views = _call(operator, args, kwargs, lambda _: outline)
    if all(map(_is_geometry, views if isinstance(views, list | tuple) else [views])):
        return pytree.tree_map_only(torch.Tensor, wrap, views)
    return _read(operator, args, kwargs)


def _use_shape(operator: OpOverload, args: _Arguments, kwargs: _Keywords) -> Any:
    if not isinstance(like := args[0], ShardedTensor):
        return _read(operator, args, kwargs)
    hollow = like._key.new_empty((), dtype=like.dtype, device=like.device).expand(like.shape)
    return operator(hollow, *args[1:], **kwargs)


def _write(operator: OpOverload, args: _Arguments, kwargs: _Keywords) -> Any:
    formals = operator._schema.arguments
    given = dict(zip((formal.name for formal in formals), args, strict=False)) | kwargs
    written = _sharded_among([given.get(formal.name) for formal in formals if formal.is_write])
    if not written:
        return _read(operator, args, kwargs)
    target = written[0]
    is_elementwise = torch.Tag.pointwise in operator.tags or operator.overloadpacket in _FILLS
    if is_elementwise and target is args[0] and not target._is_traced:
        slot = slot_of_key(int(target._key))
        if slot.sharding.update.is_explicit:
            with slot.sharding.update.writing(slot) as whole:
                operator(target._within(whole), *args[1:], **kwargs)
            return target
    raise _cannot_write(target, f"{operator.name()} cannot write to it")


def _refuse(operator: OpOverload, args: _Arguments, kwargs: _Keywords) -> NoReturn:
    """For one that would still use the gathered copy after it has returned."""
    name = _sharded_among((args, kwargs))[0]._name
    raise errors.StateError(f"{name} is sharded, so {operator.name()} needs a .clone() of it")


def _decompose(operator: OpOverload, args: _Arguments, kwargs: _Keywords) -> Any:
    return operator.decompose(*args, **kwargs)


@functools.cache
def _handler_of(operator: OpOverload) -> Callable[[OpOverload, _Arguments, _Keywords], Any]:
    if operator.namespace == "c10d" or operator.overloadpacket is aten.set_:
        return _refuse
    if operator._schema.is_mutable:
        return _write
    if operator.is_view:
        # One that only may return a view, such as reshape, gets here in inference mode.
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), composite)
        return _decompose if is_composite else _view
    return _use_shape if operator.overloadpacket in _SHAPE_ONLY else _read
