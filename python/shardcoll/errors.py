"""One exception for each status of the C library."""

from typing import Any


class Error(RuntimeError):
    """Any failure of shardcoll. For a fault of the job, its text is the whole report."""

    report: dict[str, Any] | None = None
    """The JSON form of that report: see shardcoll-diagnostics(7)."""


class ArgumentError(Error, ValueError):
    """A bad argument or setting. Nothing has changed."""


class MismatchError(Error):
    """Ranks disagree about a call, a setting or a model."""


class DeadlockError(Error):
    """Ranks wait for each other, or for one that has finished."""


class StallError(Error, TimeoutError):
    """Nothing moved for as long as the timeout."""


class PeerError(Error):
    """Another rank died or failed."""


class OutOfMemoryError(Error):
    """Host or device memory ran out."""


class RefusedError(Error):
    """The operating system or another library refused."""


class StateError(Error):
    """The call is not allowed now."""


class UnsupportedError(Error, NotImplementedError):
    """This build or this job cannot do that."""


class InternalError(Error):
    """A bug in shardcoll."""


class AbortedError(Error):
    """A rank has aborted the communicator, or was interrupted."""
