"""Collectives for sharded training. shardcoll.torch is the part for PyTorch."""

from shardcoll._library import version as __version__
from shardcoll.errors import (
    AbortedError,
    ArgumentError,
    DeadlockError,
    Error,
    InternalError,
    MismatchError,
    OutOfMemoryError,
    PeerError,
    RefusedError,
    StallError,
    StateError,
    UnsupportedError,
)

__all__ = [
    "AbortedError",
    "ArgumentError",
    "DeadlockError",
    "Error",
    "InternalError",
    "MismatchError",
    "OutOfMemoryError",
    "PeerError",
    "RefusedError",
    "StallError",
    "StateError",
    "UnsupportedError",
    "__version__",
]
