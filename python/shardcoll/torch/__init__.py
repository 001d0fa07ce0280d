"""PyTorch on shardcoll: a torch.distributed backend, and shard()."""
