"""What a call with async_op=True returns, and the threads that complete its future."""

import queue
import sys
import threading
import time
from collections.abc import Sequence
from datetime import timedelta
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import GradBucket
from torch.futures import Future

from shardcoll import _sites, errors
from shardcoll._communicator import Communicator
from shardcoll._request import Request

JOINING_SECONDS = 10.0
LOOKING_SECONDS = 0.1


class _Thread(threading.local):
    is_completing = False
    asked: "list[Work] | None" = None  # see see_through_wrappers()


_this_thread = _Thread()


def _is_in_ddp_hook() -> bool:
    """DDP requires a communication hook to take its GradBucket as an argument of this name."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        arguments = frame.f_code.co_varnames[: frame.f_code.co_argcount]
        if "bucket" in arguments and isinstance(frame.f_locals.get("bucket"), GradBucket):
            return True
        frame = frame.f_back
    return False


class Completer:
    """A thread that waits for works in turn, and runs their futures' callbacks."""

    def __init__(self) -> None:
        self._works: queue.SimpleQueue[Work | threading.Event | None] = queue.SimpleQueue()
        self._hooks_done: threading.Event | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def add(self, work: "Work") -> None:
        with self._lock:
            self._works.put(work)
            if _is_in_ddp_hook():
                self._hooks_done = threading.Event()
                self._works.put(self._hooks_done)
            if self._thread is None:
                self._thread = threading.Thread(
                    target=self._run, args=(self._works,), name="shardcoll-futures", daemon=True
                )
                self._thread.start()

    def wait_for_hooks(self, comm: Communicator) -> None:
        """Calls that a hook's callbacks make, as PowerSGD's do, must precede the next bucket's.

        On NCCL they do, since its futures complete at once. Here timing would decide on each rank,
        and calls of equal size would be matched wrongly without a word.

        Time in the library does not count, since that has deadlines and better reports of its own.
        """
        done = self._hooks_done
        if done is None or done.is_set() or _this_thread.is_completing:
            return
        _sites.mark()
        seconds = 0.0
        while not done.wait(LOOKING_SECONDS):
            if comm.watch.is_entered():
                seconds = 0.0
            elif comm.status() != 0:
                return  # and the call raises that failure
            elif 0 < comm.timeout <= (seconds := seconds + LOOKING_SECONDS):
                reason = f"a callback of a DDP hook's future has run for {comm.timeout:g} s"
                comm.abort(reason)
                raise errors.StallError(f"{reason}, and the group's next call must wait for it")

    def dismiss(self) -> threading.Thread | None:
        """Its thread ends once it has completed what it has been given."""
        with self._lock:
            thread, self._thread = self._thread, None
            self._works.put(None)
            self._works = queue.SimpleQueue()
        return thread

    def join(self, seconds: float = JOINING_SECONDS) -> None:
        thread = self.dismiss()
        if thread is not None and thread is not threading.current_thread():
            thread.join(seconds)

    @staticmethod
    def _run(works: "queue.SimpleQueue[Work | threading.Event | None]") -> None:
        _this_thread.is_completing = True
        while (work := works.get()) is not None:
            if isinstance(work, threading.Event):
                work.set()
            else:
                _sites.show(work.site)
                work.complete_future()
            del work


class Work(dist.Work):
    """Without a completer, its future gets a thread of its own, since it may end out of turn."""

    def __init__(
        self,
        requests: Sequence[Request],
        outputs: Sequence[Tensor],
        site: _sites.Site,
        completer: Completer | None,
        peer: int = -1,
    ) -> None:
        super().__init__()
        self.requests = requests
        self.outputs = list(outputs)
        self.site = site
        self._completer = completer
        self._peer = peer
        self._futures: tuple[Future[Any], Future[Any]] | None = None

    def ends_within(self, seconds: float | None) -> bool:
        """Raises its error, if it has one."""
        deadline = time.monotonic() + (seconds or 0)
        for request in self.requests:
            if not request.wait(seconds and max(deadline - time.monotonic(), 0)):
                return False
            request.check()
        return True

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout else 0
        if not all(request.has_ended for request in self.requests):
            _sites.mark()
        if not self.ends_within(seconds if seconds > 0 else None):
            raise errors.StallError(f"the call has not ended within {seconds:g} s, and goes on")
        return True

    def is_completed(self) -> bool:
        return all(request.wait(0) for request in self.requests)

    def is_success(self) -> bool:
        try:
            self.ends_within(0)
        except Exception:
            return False
        return True

    def source_rank(self) -> int:
        if self._peer < 0:
            raise errors.StateError("only a receive has a source rank")
        return self._peer

    def result(self) -> list[Tensor]:
        self.ends_within(None)
        return self.outputs

    def get_future(self) -> Future[Any]:
        if _this_thread.asked is not None:
            _this_thread.asked.append(self)
            return Future()
        if self._futures is None:
            devices: list[Any] = list({tensor.device for tensor in self.outputs if tensor.is_cuda})
            inner: Future[Any] = Future(devices=devices or None)
            # C++ takes an exception that Python has set for a value, and a raised one for an error.
            self._futures = inner, inner.then(lambda done: done.wait())
            # A callback may wait for this future, and so could not leave it to its own thread.
            if _this_thread.is_completing or all(each.has_ended for each in self.requests):
                self.complete_future()
            elif self._completer is not None:
                self._completer.add(self)
            else:
                own = Completer()
                own.add(self)
                own.dismiss()
        return self._futures[1]

    def complete_future(self) -> None:
        assert self._futures is not None
        try:
            self.ends_within(None)
        except Exception as error:
            self._futures[0].set_exception(error)
        else:
            self._futures[0].set_result(self.outputs)


def see_through_wrappers() -> None:
    """PyTorch wraps each Work. In 2.14 the wrapper passes on only wait() and get_future().

    A loop on is_completed() would never end. So the other methods ask for the future, in a way that
    tells them which of our works is inside, if any is.
    """

    def unwrapped(work: dist.Work) -> Work | None:
        asked: list[Work] = []
        _this_thread.asked = asked
        try:
            work.get_future()
        except RuntimeError:  # another backend's, which has no future
            pass
        finally:
            _this_thread.asked = None
        return asked[0] if asked else None

    def pass_on(name: str, own_name: str) -> None:
        original = getattr(dist.Work, name)

        def method(work: dist.Work) -> Any:
            inner = unwrapped(work) if type(work) is dist.Work else None
            return original(work) if inner is None else getattr(inner, own_name)()

        setattr(dist.Work, name, method)

    pass_on("is_success", "is_success")  # which even 2.16 answers itself, with True
    if torch.__version__ < "2.16":
        pass_on("is_completed", "is_completed")
        pass_on("result", "result")
        pass_on("_source_rank", "source_rank")
