"""PyTorch's collectives in terms of the library's: checks of sizes, and which tensor goes where."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from shardcoll import errors
from shardcoll.torch._buffers import Buffers
from shardcoll.torch._call import Call
from shardcoll.torch._encoding import for_moving, for_reducing
from shardcoll.torch._types import DTYPES

Tensors = Sequence[Tensor]


def _moving(like: Tensor) -> tuple[Buffers, int, int]:
    """Also returns the library's dtype, and how many of that make one element."""
    encoding = for_moving(like.dtype)
    return Buffers(encoding, like.device), DTYPES[encoding.carrier], encoding.width


def _reducing(like: Tensor, op: ReduceOp) -> tuple[Buffers, tuple[int, int], int]:
    """The same, with the library's operator beside its dtype."""
    encoding = for_reducing(like.dtype, op)
    kind = DTYPES[encoding.carrier], encoding.operator
    return Buffers(encoding, like.device), kind, encoding.width


def _sizes(counts: Sequence[int], width: int) -> "ctypes.Array[ctypes.c_size_t]":
    return (ctypes.c_size_t * len(counts))(*(count * width for count in counts))


def _check_whole(call: Call, what: str, whole: Tensor, part: Tensor) -> None:
    if whole.numel() != part.numel() * call.size:
        raise errors.ArgumentError(
            f"{what} has {whole.numel()} elements, but must have {part.numel()} for each of "
            f"{call.size} ranks"
        )


def _counts(call: Call, what: str, blocks: Tensors, own: Tensor | None = None) -> list[int]:
    if len(blocks) != call.size:
        raise errors.ArgumentError(f"{what} has {len(blocks)} tensors for {call.size} ranks")
    counts = [block.numel() for block in blocks]
    if own is not None and counts[call.rank] != own.numel():
        raise errors.ArgumentError(
            f"{what} has {counts[call.rank]} elements for this rank, whose own tensor has "
            f"{own.numel()}"
        )
    return counts


def _check_even(call: Call, what: str, blocks: Tensors, own: Tensor) -> None:
    if len(set(counts := _counts(call, what, blocks, own))) > 1:
        raise errors.ArgumentError(f"{what} must have tensors of one size, but has {counts}")


def all_gather(call: Call, output: Tensor, own: Tensor) -> None:
    _check_whole(call, "all_gather: the output", output, own)
    buffers, dtype, width = _moving(own)
    recv = buffers.write((output,))
    send = buffers.read((own,), in_place=recv + call.rank * own.nbytes)
    call.run("all_gather", buffers, send, recv, own.numel() * width, dtype)


def all_gather_list(call: Call, outputs: Tensors, own: Tensor) -> None:
    counts = _counts(call, "all_gather: the output", outputs, own)
    buffers, dtype, width = _moving(own)
    recv = buffers.write(outputs)
    send = buffers.read((own,), in_place=recv + sum(counts[: call.rank]) * own.element_size())
    if len(set(counts)) == 1:
        call.run("all_gather", buffers, send, recv, counts[0] * width, dtype)
    else:
        call.run("all_gather_v", buffers, send, recv, _sizes(counts, width), dtype)


def reduce_scatter(call: Call, own: Tensor, whole: Tensor, op: ReduceOp) -> None:
    _check_whole(call, "reduce_scatter: the input", whole, own)
    buffers, kind, width = _reducing(own, op)
    recv = buffers.write((own,))
    send = buffers.read((whole,), in_place=recv - call.rank * own.nbytes)
    call.run("reduce_scatter", buffers, send, recv, own.numel() * width, *kind)


def reduce_scatter_list(call: Call, own: Tensor, inputs: Tensors, op: ReduceOp) -> None:
    counts = _counts(call, "reduce_scatter: the input", inputs, own)
    buffers, kind, width = _reducing(own, op)
    recv = buffers.write((own,))
    send = buffers.read(inputs, in_place=recv - sum(counts[: call.rank]) * own.element_size())
    if len(set(counts)) == 1:
        call.run("reduce_scatter", buffers, send, recv, counts[0] * width, *kind)
    else:
        call.run("reduce_scatter_v", buffers, send, recv, _sizes(counts, width), *kind)


def all_reduce(call: Call, tensor: Tensor, op: ReduceOp) -> None:
    buffers, kind, width = _reducing(tensor, op)
    recv = buffers.write((tensor,))
    send = buffers.read((tensor,), in_place=recv)
    call.run("all_reduce", buffers, send, recv, tensor.numel() * width, *kind)


def all_reduce_sparse(call: Call, tensor: Tensor, op: Any) -> None:
    """Gathers every rank's entries. The call must be a blocking one."""
    if op.op != ReduceOp.SUM or tensor.layout != torch.sparse_coo:
        raise errors.UnsupportedError("of sparse tensors, shardcoll can only sum those in COO form")
    own = tensor.detach().coalesce()
    indices, values = own.indices().T, own.values()
    call.unit = f"sparse {list(tensor.shape)}"
    entries = indices.new_empty(call.size)
    all_gather(call, entries, indices.new_tensor([len(values)]))
    counts = entries.tolist()
    wholes = [part.new_empty((sum(counts), *part.shape[1:])) for part in (indices, values)]
    for whole, part in zip(wholes, (indices, values), strict=True):
        all_gather_list(call, whole.split(counts), part)
    total = torch.sparse_coo_tensor(wholes[0].T, wholes[1], tensor.shape, check_invariants=False)
    with torch.no_grad():
        tensor.copy_(total.coalesce())


def reduce(call: Call, tensor: Tensor, op: ReduceOp, root: int) -> None:
    buffers, kind, width = _reducing(tensor, op)
    recv = buffers.write((tensor,)) if call.rank == root else None
    send = buffers.read((tensor,), in_place=recv)
    call.run("reduce", buffers, send, recv, tensor.numel() * width, *kind, root)


def broadcast(call: Call, tensor: Tensor, root: int) -> None:
    buffers, dtype, width = _moving(tensor)
    address = buffers.read((tensor,)) if call.rank == root else buffers.write((tensor,))
    call.run("broadcast", buffers, address, tensor.numel() * width, dtype, root)


def gather(call: Call, outputs: Tensors, own: Tensor, root: int, is_single: bool = False) -> None:
    if call.rank == root and is_single:
        _check_whole(call, "gather: the output", outputs[0], own)
    elif call.rank == root:
        _check_even(call, "gather: the output", outputs, own)
    buffers, dtype, width = _moving(own)
    recv = buffers.write(outputs if call.rank == root else ())
    send = buffers.read((own,), in_place=recv + root * own.nbytes)
    call.run("gather", buffers, send, recv, own.numel() * width, dtype, root)


def scatter(call: Call, own: Tensor, inputs: Tensors, root: int) -> None:
    if call.rank == root:
        _check_even(call, "scatter: the input", inputs, own)
    buffers, dtype, width = _moving(own)
    recv = buffers.write((own,))
    send = buffers.read(inputs if call.rank == root else (), in_place=recv - root * own.nbytes)
    call.run("scatter", buffers, send, recv, own.numel() * width, dtype, root)


def _exchange(
    call: Call, outputs: Tensors, received: list[int], inputs: Tensors, sent: list[int]
) -> None:
    """Always the uneven form: a rank cannot tell from its own sizes that all are even."""
    buffers, dtype, width = _moving(inputs[0])
    recv = buffers.write(outputs)
    send = buffers.read(inputs)
    arguments = send, _sizes(sent, width), recv, _sizes(received, width)
    call.run("all_to_all_v", buffers, *arguments, dtype)


def all_to_all_list(call: Call, outputs: Tensors, inputs: Tensors) -> None:
    received = _counts(call, "all_to_all: the output", outputs)
    _exchange(call, outputs, received, inputs, _counts(call, "all_to_all: the input", inputs))


def _split(call: Call, what: str, tensor: Tensor, rows: Sequence[int]) -> list[int]:
    length = tensor.shape[0] if tensor.dim() > 0 else 1
    parts = rows or [length // call.size] * call.size
    if len(parts) != call.size or sum(parts) != length or min(parts) < 0:
        how = f"as {list(rows)}" if rows else "evenly"
        raise errors.ArgumentError(
            f"all_to_all: the {what} has {length} rows, which {call.size} ranks cannot share {how}"
        )
    return [part * tensor.shape[1:].numel() for part in parts]


def all_to_all(
    call: Call, output: Tensor, whole: Tensor, output_rows: Sequence[int], rows: Sequence[int]
) -> None:
    received = _split(call, "output", output, output_rows)
    _exchange(call, (output,), received, (whole,), _split(call, "input", whole, rows))


def send(call: Call, tensor: Tensor, peer: int, tag: int) -> None:
    buffers, dtype, width = _moving(tensor)
    call.run("send", buffers, buffers.read((tensor,)), tensor.numel() * width, dtype, peer, tag)


def receive(call: Call, tensor: Tensor, peer: int, tag: int) -> None:
    buffers, dtype, width = _moving(tensor)
    address = buffers.write((tensor,))
    call.run("receive", buffers, address, tensor.numel() * width, dtype, peer, tag)
