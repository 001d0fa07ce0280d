"""Copies a slice of a parameter straight from its owners' shards."""

import math

import torch

from shardcoll import _model, errors
from shardcoll.torch._types import DTYPES
from shardcoll.torch.sharding._slot import Slot


def _rows_of(out: torch.Tensor, dim: int) -> torch.Tensor | None:
    """The C model writes evenly spaced runs: one for each index before `dim`."""
    try:
        rows = out.view(math.prod(out.shape[:dim]), math.prod(out.shape[dim:]))
    except RuntimeError:
        return None
    is_spaced = len(rows) == 1 or rows.stride(0) >= rows.shape[1]
    return rows if is_spaced and rows[0].is_contiguous() else None


def gather_slice(
    slot: Slot, dim: int, start: int, length: int, out: torch.Tensor | None
) -> torch.Tensor:
    view = slot.parameter.detach().narrow(dim, start, length)
    dim %= view.ndim
    start += slot.parameter.shape[dim] if start < 0 else 0
    out = view.new_empty(view.shape) if out is None else out
    if out.shape != view.shape:
        raise errors.ArgumentError(
            f'that slice of parameter "{slot.name}" is {list(view.shape)}, but out is '
            f"{list(out.shape)}"
        )
    if slot.whole is not None or out.numel() == 0:
        return out.copy_(view)
    is_alike = type(out) is torch.Tensor and (out.dtype, out.device) == (view.dtype, view.device)
    rows = _rows_of(out, dim) if is_alike and not out.requires_grad else None
    if rows is None:
        return out.copy_(gather_slice(slot, dim, start, length, None))
    stride = rows.stride(0) if len(rows) > 1 else rows.shape[1]
    room = (len(rows) - 1) * stride + rows.shape[1]
    slot.check_has_values()
    with slot.sharding.using():
        slot.sharding.update.check_is_closed(f'parameter "{slot.name}" cannot be gathered')
        slot.sharding.model.gather_slice(
            _model.ParameterSlice(
                slot.number, dim, start, length, rows.data_ptr(), DTYPES[out.dtype], room, stride
            )
        )
    torch.autograd.graph.increment_version(out)
    return out
