"""PyTorch's dtypes and streams, as the C library takes them."""

import torch

# To shc_dtype.
DTYPES: dict[torch.dtype, int] = {
    torch.float32: 1,
    torch.float64: 2,
    torch.bfloat16: 3,
    torch.float16: 4,
    torch.int8: 5,
    torch.uint8: 6,
    torch.int32: 7,
    torch.int64: 8,
}

_CPU = torch.device("cpu")


def stream_of(device: torch.device) -> int | None:
    """The handle of the device's current CUDA stream, or None for the CPU."""
    if device == _CPU or device.type != "cuda":  # the first is much the faster test
        return None
    return int(torch.cuda.current_stream(device).cuda_stream)
