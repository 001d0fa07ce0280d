"""The methods through which PyTorch calls a backend's collectives. Their names are PyTorch's."""

from collections.abc import Sequence
from typing import Any, TypeVar

from torch import Tensor
from torch._C import _distributed_c10d
from torch._C._dynamo import eval_frame

from shardcoll import errors
from shardcoll._communicator import Communicator
from shardcoll._request import Pending
from shardcoll.torch import _operations as operations
from shardcoll.torch._call import Call
from shardcoll.torch._work import Completer, Work

Tensors = Sequence[Tensor]
Item = TypeVar("Item")


def _only(items: Sequence[Item]) -> Item:
    if len(items) != 1:
        raise errors.UnsupportedError(
            f"shardcoll takes one tensor from each process in a call, and not {len(items)}"
        )
    return items[0]


def hide_from_compiler(owner: type) -> None:
    """Called from a compiled function, the class's methods would be compiled too."""
    skip = eval_frame._FrameAction.SKIP
    for method in vars(owner).values():
        if hasattr(method, "__code__"):
            strategy = eval_frame._FrameExecStrategy(skip, skip)
            eval_frame.set_code_exec_strategy(method.__code__, strategy)


class Collectives(_distributed_c10d.Backend):
    """A call without `asyncOp` has ended when it returns, and has no Work."""

    def __init__(self, comm: Communicator) -> None:
        super().__init__(comm.rank, comm.size)
        self.comm = comm
        self.pending = Pending()
        self.completer = Completer()
        self._coalesced: list[Work] | None = None

    def _begin(self, is_async: bool) -> Call:
        self.completer.wait_for_hooks(self.comm)
        return Call(self.comm, self.pending, is_async)

    def _work(self, call: Call, outputs: Tensors, in_turn: bool = True, peer: int = -1) -> Work:
        work = Work(call.requests, outputs, call.site, self.completer if in_turn else None, peer)
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def _end(self, call: Call, outputs: Tensors) -> Work | None:
        return self._work(call, outputs) if call.is_async else None

    def start_coalescing(self) -> None:
        """Calls that follow each other overlap anyway, so this only collects their works."""
        self._coalesced = []

    def end_coalescing(self) -> Work:
        works, self._coalesced = self._coalesced or [], None
        call = self._begin(True)
        call.requests = [request for work in works for request in work.requests]
        return self._work(call, [tensor for work in works for tensor in work.outputs], False)

    def all_gather_single(self, output: Tensor, own: Tensor, options: Any) -> Work | None:
        call = self._begin(options.asyncOp)
        operations.all_gather(call, output, own)
        return self._end(call, (output,))

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, options: Any
    ) -> Work | None:
        call = self._begin(options.asyncOp)
        for output, own in zip(outputs, inputs, strict=True):
            operations.all_gather(call, output, own)
        return self._end(call, outputs)

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, options: Any) -> Work | None:
        call = self._begin(options.asyncOp)
        operations.all_gather_list(call, _only(outputs), _only(inputs))
        return self._end(call, outputs[0])

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, options: Any
    ) -> Work | None:
        """`outputs` has a list for each rank."""
        call = self._begin(options.asyncOp)
        for own, *blocks in zip(inputs, *outputs, strict=True):
            operations.all_gather_list(call, blocks, own)
        return self._end(call, [tensor for of_rank in outputs for tensor in of_rank])

    def reduce_scatter_single(self, own: Tensor, whole: Tensor, options: Any) -> Work | None:
        call = self._begin(options.asyncOp)
        operations.reduce_scatter(call, own, whole, options.reduceOp)
        return self._end(call, (own,))

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, options: Any
    ) -> Work | None:
        call = self._begin(options.asyncOp)
        for own, whole in zip(outputs, inputs, strict=True):
            operations.reduce_scatter(call, own, whole, options.reduceOp)
        return self._end(call, outputs)

    def reduce_scatter(
        self, outputs: Tensors, inputs: Sequence[Tensors], options: Any
    ) -> Work | None:
        call = self._begin(options.asyncOp)
        operations.reduce_scatter_list(call, _only(outputs), _only(inputs), options.reduceOp)
        return self._end(call, outputs)

    def allreduce(self, tensors: Tensors, options: Any) -> Work | None:
        if _only(tensors).is_sparse:
            return self.allreduce_sparse(tensors, options)
        return self.allreduce_coalesced(tensors, options)

    def allreduce_coalesced(self, tensors: Tensors, options: Any) -> Work | None:
        call = self._begin(options.asyncOp)
        for tensor in tensors:
            operations.all_reduce(call, tensor, options.reduceOp)
        return self._end(call, tensors)

    def allreduce_sparse(self, tensors: Tensors, options: Any) -> Work:
        call = self._begin(False)
        operations.all_reduce_sparse(call, _only(tensors), options.reduceOp)
        return self._work(call, tensors)

    def reduce(self, tensors: Tensors, options: Any) -> Work | None:
        call = self._begin(options.asyncOp)
        operations.reduce(call, _only(tensors), options.reduceOp, options.rootRank)
        return self._end(call, tensors)

    def broadcast(self, tensors: Tensors, options: Any) -> Work | None:
        call = self._begin(options.asyncOp)
        operations.broadcast(call, _only(tensors), options.rootRank)
        return self._end(call, tensors)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, options: Any) -> Work | None:
        call = self._begin(options.asyncOp)
        blocks = _only(outputs) if outputs else ()
        operations.gather(call, blocks, _only(inputs), options.rootRank)
        return self._end(call, blocks)

    def gather_single(self, output: Tensor, own: Tensor, options: Any) -> Work | None:
        call = self._begin(options.asyncOp)
        operations.gather(call, (output,), own, options.rootRank, is_single=True)
        return self._end(call, (output,))

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], options: Any) -> Work | None:
        call = self._begin(options.asyncOp)
        operations.scatter(call, _only(outputs), _only(inputs) if inputs else (), options.rootRank)
        return self._end(call, outputs)

    def all_to_all_single(
        self, output: Tensor, whole: Tensor, output_rows: list[int], rows: list[int], options: Any
    ) -> Work | None:
        call = self._begin(options.asyncOp)
        operations.all_to_all(call, output, whole, output_rows, rows)
        return self._end(call, (output,))

    def alltoall(self, outputs: Tensors, inputs: Tensors, options: Any) -> Work | None:
        call = self._begin(options.asyncOp)
        operations.all_to_all_list(call, outputs, inputs)
        return self._end(call, outputs)

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        call = self._begin(True)
        operations.send(call, _only(tensors), peer, tag)
        return self._work(call, tensors, in_turn=False)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        call = self._begin(True)
        operations.receive(call, _only(tensors), peer, tag)
        return self._work(call, tensors, in_turn=False, peer=peer)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        if self.comm.size != 2:
            raise errors.UnsupportedError("shardcoll cannot receive from any rank: name the source")
        return self.recv(tensors, 1 - self.comm.rank, tag)

    def barrier(self, options: Any) -> Work | None:
        has_limit = not options.asyncOp and options.timeout.total_seconds() > 0
        call = self._begin(options.asyncOp or has_limit)
        call.run("barrier", None)
        if has_limit:
            self._work(call, ()).wait(options.timeout)
        return self._end(call, ())


hide_from_compiler(Collectives)
hide_from_compiler(Work)
