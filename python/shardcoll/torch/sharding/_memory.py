"""Tensors on the C model's memory, and on memory that they did not start with."""

import ctypes

import torch

from shardcoll._model import Model


class _CudaBytes:
    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }


def tensor_at(
    model: Model, address: int, elements: int, dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    """It is flat, and keeps `model` from being freed for as long as it or any view of it lives."""
    size = elements * dtype.itemsize
    if size == 0:
        return torch.empty(0, dtype=dtype, device=device)
    if device.type == "cuda":
        on_gpu = _CudaBytes(address, size)
        vars(on_gpu)["owner"] = model
        return torch.as_tensor(on_gpu, device=device).view(dtype)
    on_host = (ctypes.c_char * size).from_address(address)
    vars(on_host)["owner"] = model
    return torch.frombuffer(on_host, dtype=dtype)


def give_memory(tensor: torch.Tensor, source: torch.Tensor) -> None:
    """It stays the same object, even if it was on the meta device."""
    if not tensor.is_meta:
        tensor.data = source
    elif isinstance(tensor, torch.nn.Parameter):
        torch.utils.swap_tensors(tensor, torch.nn.Parameter(source, requires_grad=False))
    else:
        torch.utils.swap_tensors(tensor, source)
