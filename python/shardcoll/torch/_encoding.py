"""How each of PyTorch's dtypes and reductions is expressed in those that the library has."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from shardcoll import errors
from shardcoll.torch._types import DTYPES

_SUM, _AVG, _MIN, _MAX, _PROD = range(1, 6)  # shc_op

_OPERATORS = {"SUM": _SUM, "AVG": _AVG, "MIN": _MIN, "MAX": _MAX, "PRODUCT": _PROD}
_ON_BITS = {"BAND": _MIN, "BOR": _MAX, "BXOR": _SUM}
# A sum of truths is their "or", as in NCCL.
_ON_BOOLS = {"SUM": _MAX, "MIN": _MIN, "MAX": _MAX, "PRODUCT": _MIN, "BAND": _MIN, "BOR": _MAX}

# These hold every value of the narrow dtype.
_WIDER = {
    torch.int16: torch.int32,
    torch.uint16: torch.int32,
    torch.uint32: torch.int64,
    torch.float8_e4m3fn: torch.float32,
    torch.float8_e4m3fnuz: torch.float32,
    torch.float8_e5m2: torch.float32,
    torch.float8_e5m2fnuz: torch.float32,
}
_INTEGERS = {torch.bool, torch.int8, torch.int16, torch.int32, torch.int64}
_INTEGERS |= {torch.uint8, torch.uint16, torch.uint32, torch.uint64}
_QUANTIZED = {torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4}

_KINDS: Mapping[str, Any] = ReduceOp.RedOpType.__members__
_NAMES = {int(value): name for name, value in _KINDS.items()}
_PREMUL_SUM = int(_KINDS["PREMUL_SUM"])

Conversion = Callable[[Tensor], Tensor]  # of a flat, contiguous tensor into another


@dataclass(frozen=True, slots=True)
class Encoding:
    """Each element of `dtype` travels as `width` of `carrier`: its own bytes, unless converted."""

    dtype: torch.dtype
    carrier: torch.dtype
    width: int = 1
    operator: int = 0
    label: str = ""  # what else the ranks must agree on
    encode: Conversion | None = None
    decode: Conversion | None = None


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@functools.cache
def for_moving(dtype: torch.dtype) -> Encoding:
    if dtype in DTYPES:
        return Encoding(dtype, dtype)
    if dtype in _QUANTIZED:
        raise errors.UnsupportedError(f"shardcoll cannot move {dtype}: send its int_repr()")
    return Encoding(dtype, torch.uint8, dtype.itemsize, label=_name(dtype))


def _bitwise(dtype: torch.dtype, name: str) -> Encoding:
    """Each bit gets a byte. A sum wraps, so its lowest bit is the parity."""

    def places(like: Tensor) -> Tensor:
        return torch.arange(8, dtype=torch.uint8, device=like.device)

    def encode(values: Tensor) -> Tensor:
        return (values.view(torch.uint8)[:, None] >> places(values) & 1).view(-1)

    def decode(bits: Tensor) -> Tensor:
        return ((bits.view(-1, 8) & 1) << places(bits)).sum(1, dtype=torch.uint8).view(dtype)

    label = f"{name.lower()} of {_name(dtype)}"
    return Encoding(dtype, torch.uint8, 8 * dtype.itemsize, _ON_BITS[name], label, encode, decode)


def _unsigned_64(name: str) -> Encoding:
    """Sums and products have the bits of signed ones, and a flipped sign gives the same order."""
    plain = Encoding(torch.uint64, torch.int64, 1, _OPERATORS[name], "uint64")
    if name in ("SUM", "PRODUCT"):
        return plain

    def flip(values: Tensor) -> Tensor:
        return values.view(torch.int64) ^ -(2**63)

    return replace(plain, encode=flip, decode=lambda values: flip(values).view(torch.uint64))


@functools.cache
def _for_operator(dtype: torch.dtype, number: int) -> Encoding:
    name = _NAMES.get(number, f"number {number}")
    label = _name(dtype)
    if dtype == torch.bool and name in _ON_BOOLS:
        return Encoding(dtype, torch.uint8, 1, _ON_BOOLS[name], label)
    if dtype in _INTEGERS and name in _ON_BITS:
        return _bitwise(dtype, name)
    if dtype in DTYPES and name in _OPERATORS:
        return Encoding(dtype, dtype, 1, _OPERATORS[name])
    if dtype in _WIDER and name in _OPERATORS:
        wide = _WIDER[dtype]
        return Encoding(
            dtype, wide, 1, _OPERATORS[name], label, lambda x: x.to(wide), lambda x: x.to(dtype)
        )
    if dtype == torch.uint64 and name in _OPERATORS and name != "AVG":
        return _unsigned_64(name)
    if dtype.is_complex and name in ("SUM", "AVG"):
        return Encoding(dtype, dtype.to_real(), 2, _OPERATORS[name], label)
    raise errors.UnsupportedError(f"shardcoll cannot reduce {dtype} with ReduceOp.{name}")


def for_reducing(dtype: torch.dtype, operator: Any) -> Encoding:
    """`operator` is a ReduceOp, whose stub lacks its fields."""
    number = int(operator.op)
    if number != _PREMUL_SUM:
        return _for_operator(dtype, number)
    if dtype not in DTYPES or not dtype.is_floating_point:
        raise errors.UnsupportedError(f"shardcoll cannot reduce {dtype} with ReduceOp.PREMUL_SUM")
    # The library's own scale would save this pass, but ranks may have different factors.
    factor = operator.factor
    factor = factor.detach().reshape(()) if isinstance(factor, Tensor) else factor
    return Encoding(dtype, dtype, 1, _SUM, encode=lambda values: values * factor)
