"""Takes each gradient from autograd as it comes, and hands it to the C model."""

import functools
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch._compile import _disable_dynamo

from shardcoll import errors
from shardcoll.torch._types import DTYPES
from shardcoll.torch.sharding._gradient import ShardedGradient
from shardcoll.torch.sharding._slot import Slot

if TYPE_CHECKING:
    from shardcoll.torch.sharding._sharding import Sharding


class Backward:
    """From the first gradient until the update, each .grad is a ShardedGradient. That is how a
    zero_grad() shows, and why code that reads gradients cannot pass over them in silence."""

    def __init__(self, sharding: "Sharding", shared_groups: int) -> None:
        """The first `shared_groups` hold many parameters each, and wait for the end of a pass."""
        self._sharding = sharding
        self._shared_groups = shared_groups
        self._unsubmitted: set[int] = set()
        self._tasks: set[int] = set()  # of autograd, whose end is awaited
        self._tokens = {s: ShardedGradient.standing_for(s) for s in sharding.slots if s.is_trained}
        self._nodes: list[torch.autograd.graph.Node] = []  # which last only while referred to
        self._hooks: list[torch.utils.hooks.RemovableHandle] = []
        self._left: dict[Slot, torch.Tensor | None] = {}  # in .grad, between a node's two hooks
        for slot in self._tokens:
            self._nodes.append(node := torch.autograd.graph.get_gradient_edge(slot.parameter).node)
            self._hooks.append(node.register_prehook(functools.partial(_intercept, slot)))
            self._hooks.append(node.register_hook(functools.partial(_restore, slot)))
        self.has_gradients = False
        self._passes = 0  # that have ended since the last update
        self._hasty_steps = 0  # in a row, which came after a single pass

    def close(self) -> None:
        self.forget()
        for hook in self._hooks:
            hook.remove()
        self._nodes.clear()

    def is_zeroed(self, slot: Slot) -> bool:
        """Whether the program has dropped what has been taken of this gradient."""
        gradient = slot.parameter.grad
        is_ours = isinstance(gradient, ShardedGradient) and gradient.slot is slot
        if gradient is not None and not is_ours:
            raise errors.StateError(
                f'parameter "{slot.name}" is sharded, so its .grad cannot be set: '
                "torch.autograd.backward(parameters, gradients) adds gradients of your own"
            )
        return self.has_gradients and gradient is None

    def are_all_zeroed(self) -> bool:
        return self.has_gradients and all(map(self.is_zeroed, self._tokens))

    def note_step(self) -> None:
        wanted = self._sharding.accumulation_steps
        self._hasty_steps = self._hasty_steps + 1 if self._passes == 1 < wanted else 0
        self._passes = 0
        if self._hasty_steps == 3:
            warnings.warn(
                f"accumulation_steps is {wanted}, and divides the gradients, but step() comes "
                "after every pass. Unlike DeepSpeed's engine, it steps whenever it is called",
                stacklevel=1,
            )

    def forget(self) -> None:
        self._passes = 0
        self.has_gradients = False
        for slot in self._tokens:
            slot.parameter.grad = None

    def intercept(self, slot: Slot, gradient: torch.Tensor | None) -> None:
        if gradient is not None:
            self._take(slot, gradient)
        self._left[slot] = slot.parameter.grad

    def restore(self, slot: Slot) -> None:
        """Compiled autograd puts back the .grad of before the pass, as if it were zeroed."""
        slot.parameter.grad = self._left.pop(slot)

    def _take(self, slot: Slot, gradient: torch.Tensor) -> None:
        slot.check_has_values()
        if slot.parameter._post_accumulate_grad_hooks:
            raise errors.UnsupportedError(
                f'parameter "{slot.name}" is sharded, and its gradient is not complete until the '
                "step, so its post_accumulate_grad_hook cannot run: use register_hook()"
            )
        if self.is_zeroed(slot):
            self._start_over(slot)
        self._sharding.update.check_is_closed(f'a gradient of "{slot.name}" cannot be added')
        if not self.has_gradients:
            for each in self._tokens:
                self.is_zeroed(each)  # which refuses a .grad of the program's
            self.has_gradients = True
            self._tasks.clear()
            for each, token in self._tokens.items():
                each.parameter.grad = token
        dense = gradient.detach().to_dense().contiguous()
        model = self._sharding.model
        model.add_gradient(slot.number, dense.data_ptr(), DTYPES[dense.dtype], dense.shape)
        if slot.group < self._shared_groups:
            self._unsubmitted.add(slot.group)
        else:
            model.submit_gradients(slot.group)
        self._await_end()

    def _start_over(self, zeroed: Slot) -> None:
        for slot in self._tokens:
            if not self.is_zeroed(slot):
                raise errors.UnsupportedError(
                    f'the gradient of "{zeroed.name}" was zeroed without a step, but that of '
                    f'"{slot.name}" was not. A sharded model drops all its gradients or none: call '
                    "its zero_grad(), or shard the two parts separately"
                )
        self._sharding.update.drop_gradients()

    def submit_the_rest(self) -> None:
        while self._unsubmitted:
            group = max(self._unsubmitted)
            self._sharding.model.submit_gradients(group)
            self._unsubmitted.remove(group)

    def _await_end(self) -> None:
        """Compiled autograd has no task, so its passes end only with the update."""
        task = torch._C._current_graph_task_id()
        if task >= 0 and task not in self._tasks:
            self._tasks.add(task)
            torch.autograd.Variable._execution_engine.queue_callback(self._end_task)

    def _end_task(self) -> None:
        """Reentrant checkpointing runs a task inside a node of another, which is the real pass."""
        if (outer := torch._C._current_autograd_node()) is not None:
            for node, _ in outer.next_functions:
                if node is not None:
                    self._await_end_from(node)
            return
        with self._sharding.using():
            self._passes += 1
            self.submit_the_rest()
            self._sharding.model.end_pass()

    def _await_end_from(self, node: torch.autograd.graph.Node) -> None:
        def once(_: object) -> None:
            hook.remove()
            self._await_end()

        hook = node.register_prehook(once)


@_disable_dynamo
def _intercept(slot: Slot, gradients: Sequence[torch.Tensor | None]) -> tuple[None]:
    """Runs in place of the accumulation into .grad, and so not for torch.autograd.grad()."""
    with slot.sharding.using():
        slot.sharding.backward.intercept(slot, gradients[0])
    return (None,)


@_disable_dynamo
def _restore(slot: Slot, *_: object) -> None:
    slot.sharding.backward.restore(slot)
