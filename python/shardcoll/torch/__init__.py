"""PyTorch on shardcoll: a torch.distributed backend, and shard()."""

from shardcoll.torch import backend
from shardcoll.torch.sharding import (
    close,
    counters,
    gather_slice,
    gathered,
    gradient_norm,
    load,
    save,
    scale_loss,
    shard,
    update,
)

__all__ = [
    "backend",
    "close",
    "counters",
    "gather_slice",
    "gathered",
    "gradient_norm",
    "load",
    "save",
    "scale_loss",
    "shard",
    "update",
]

backend.register()
