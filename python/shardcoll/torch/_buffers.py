"""Turns a call's tensors into addresses: their own where it can, and otherwise those of copies."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from shardcoll import errors
from shardcoll.torch._encoding import Encoding

_BY_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _copy(target: Tensor, source: Tensor) -> None:
    """Not every dtype can be copied under its own name."""
    if not (target.is_complex() or target.is_neg() or source.is_neg()):
        plain = _BY_SIZE[target.element_size()]
        target, source = target.view(plain), source.view(plain)
    target.copy_(source)


def _pieces(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    """A part of `flat` in the shape of each tensor."""
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


class Buffers:
    """Several tensors count as one buffer, in which they follow each other in row-major order.

    A call names what it writes before what it reads, which is copied if the two overlap.
    """

    __slots__ = ("_end", "_kept", "_staged", "_start", "_stream", "device", "encoding")

    def __init__(self, encoding: Encoding, device: torch.device) -> None:
        self.encoding = encoding
        self.device = device
        self._kept: list[Tensor] = []
        self._start = self._end = 0  # of what is written in place
        self._staged: tuple[Tensor, Sequence[Tensor]] | None = None
        self._stream: torch.cuda.Stream | None = None

    def _span(self, tensors: Sequence[Tensor]) -> tuple[int, int] | None:
        """Where the buffer starts and ends, if it is there as the library needs it."""
        start = end = 0
        is_whole = True
        for tensor in tensors:
            if tensor.dtype != self.encoding.dtype or tensor.device != self.device:
                raise errors.ArgumentError(
                    f"a call's tensors must be alike, but one is {self.encoding.dtype} on "
                    f"{self.device} and another {tensor.dtype} on {tensor.device}"
                )
            if length := tensor.nbytes:
                address = tensor.data_ptr()
                if end == 0:
                    start = end = address
                if address != end or not tensor.is_contiguous():
                    is_whole = False
                elif tensor.is_neg() or tensor.is_conj():
                    is_whole = False
                end += length
                self._kept.append(tensor)
        return (start, end) if is_whole else None

    def write(self, tensors: Sequence[Tensor]) -> int:
        span = self._span(tensors)
        if span is not None and self.encoding.decode is None:
            self._start, self._end = span
            return span[0]
        count = sum(tensor.numel() for tensor in tensors) * self.encoding.width
        staging = torch.empty(count, dtype=self.encoding.carrier, device=self.device)
        self._staged = staging, [tensor.detach() for tensor in tensors]
        self._stream = torch.cuda.current_stream(self.device) if staging.is_cuda else None
        return staging.data_ptr()

    def read(self, tensors: Sequence[Tensor], in_place: int | None = None) -> int:
        """`in_place` is the one address at which it may overlap what is written."""
        span = self._span(tensors)
        encode = self.encoding.encode
        if span is not None and encode is None:
            start, end = span
            if start == in_place or end <= self._start or self._end <= start:
                return start
        with torch.inference_mode():
            if encode is not None and span is not None and len(tensors) == 1:
                flat = tensors[0].view(-1)
            else:
                flat = self._join(tensors)
            flat = flat if encode is None or flat.numel() == 0 else encode(flat)
        self._kept.append(flat)
        return flat.data_ptr()

    def _join(self, tensors: Sequence[Tensor]) -> Tensor:
        count = sum(tensor.numel() for tensor in tensors)
        flat = torch.empty(count, dtype=self.encoding.dtype, device=self.device)
        for piece, tensor in zip(_pieces(flat, tensors), tensors, strict=True):
            _copy(piece, tensor)
        return flat

    def memory(self) -> object:
        """What must live as long as the call. A tensor may be given other storage meanwhile."""
        return self._staged, [tensor.untyped_storage() for tensor in self._kept]

    def last_step(self) -> Callable[[], None] | None:
        """What is left to do once the library has written the results."""
        return None if self._staged is None else self._copy_back

    def _copy_back(self) -> None:
        assert self._staged is not None
        staging, tensors = self._staged
        if staging.numel() == 0:
            return
        decode = self.encoding.decode
        with torch.inference_mode(), _using(self._stream):
            flat = staging.view(self.encoding.dtype) if decode is None else decode(staging)
            for piece, tensor in zip(_pieces(flat, tensors), tensors, strict=True):
                _copy(tensor, piece)


@contextlib.contextmanager
def _using(stream: torch.cuda.Stream | None) -> Iterator[None]:
    """Any thread, with any current stream, may end a call and use its results."""
    if stream is None:
        yield
        return
    with torch.cuda.stream(stream):
        yield
    stream.synchronize()
