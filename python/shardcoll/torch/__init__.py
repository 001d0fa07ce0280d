"""PyTorch on shardcoll: a torch.distributed backend, and shard()."""

from shardcoll.torch import backend

backend.register()
