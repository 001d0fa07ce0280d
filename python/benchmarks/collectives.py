"""Times reduce-scatter and all-gather on shardcoll and on Gloo, through torch.distributed.

    torchrun --nproc-per-node 2 python/benchmarks/collectives.py

The backends take turns on the same ordinary tensors, and every result is checked. So does "local",
in which each rank makes its result from tensors that it already has: that is the cost of memory.
"""

import argparse
import functools
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import shardcoll.torch  # noqa: F401

BACKENDS = ("gloo", "shardcoll")
OPERATIONS = ("reduce-scatter", "all-gather", "all-reduce")
TURN_SECONDS = 0.05
MOST_CALLS = 200  # in a turn


def input_of(rank: int, count: int) -> Tensor:
    """Small whole numbers, whose sum is exact in any order."""
    return (torch.arange(count) % 251 + rank).float()


def prepare(operation: str, kib: int) -> tuple[Tensor, list[Tensor], Tensor]:
    """The input, what each rank adds to this one's output, and what that must become."""
    rank, ranks = dist.get_rank(), range(dist.get_world_size())
    count = kib * 1024 // 4 // len(ranks)
    if operation == "all-gather":
        blocks = [input_of(other, count) for other in ranks]
        return blocks[rank], blocks, torch.cat(blocks)
    whole = count * len(ranks)
    blocks = [input_of(other, whole) for other in ranks]
    if operation == "reduce-scatter":
        blocks = [block.chunk(len(ranks))[rank] for block in blocks]
    return input_of(rank, whole), blocks, torch.stack(blocks).sum(0)


def all_reduce(output: Tensor, source: Tensor, group: dist.ProcessGroup) -> None:
    """PyTorch's is in place, so both backends pay for a copy."""
    dist.all_reduce(output.copy_(source), group=group)


def add_up(blocks: list[Tensor], out: Tensor) -> None:
    torch.add(blocks[0], blocks[1], out=out)
    for block in blocks[2:]:
        out += block


def slowest(seconds: list[float]) -> list[float]:
    """A call takes as long as it does on its slowest rank."""
    dist.all_reduce(times := torch.tensor(seconds, dtype=torch.float64), dist.ReduceOp.MAX)
    return times.tolist()


def time_calls(call: Callable[[], object], count: int) -> list[float]:
    dist.barrier()
    call()
    seconds = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return slowest(seconds)


def measure(
    operation: str, kib: int, turns: int, groups: dict[str, dist.ProcessGroup]
) -> dict[str, float]:
    """Each backend's median, in microseconds."""
    source, blocks, expected = prepare(operation, kib)
    output = torch.empty_like(expected)
    functions: list[Any] = [dist.reduce_scatter_single, dist.all_gather_single, all_reduce]
    function = functions[OPERATIONS.index(operation)]
    calls: dict[str, Callable[[], object]] = {
        name: functools.partial(function, output, source, group=groups[name]) for name in groups
    }
    local: Callable[..., object] = torch.cat if operation == "all-gather" else add_up
    calls["local"] = functools.partial(local, blocks, out=output)
    counts = {
        name: max(2, min(MOST_CALLS, int(TURN_SECONDS / min(time_calls(call, 2)))))
        for name, call in calls.items()
    }
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(turns):
        for name, call in calls.items():
            output.fill_(-1)
            seconds[name] += time_calls(call, counts[name])
            if not torch.equal(output, expected):
                raise SystemExit(f"{name} got the {operation} of {kib} KiB wrong")
    return {name: statistics.median(times) * 1e6 for name, times in seconds.items()}


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    sizes = [16 * 4**step for step in range(7)]
    parser.add_argument("--kib", type=positive, nargs="+", default=sizes, help="of a whole buffer")
    parser.add_argument("--turns", type=positive, default=7, help="that each backend takes")
    parser.add_argument("--all-reduce", action="store_true", help="time that too")
    parser.add_argument("--json", action="store_true", help="print an object for each row")
    arguments = parser.parse_args()

    dist.init_process_group("shardcoll")
    if dist.get_world_size() < 2:
        raise SystemExit("it needs 2 ranks or more: start it with torchrun --nproc-per-node 2")
    groups: dict[str, Any] = {name: dist.new_group(backend=name) for name in BACKENDS}
    speaks = dist.get_rank() == 0
    if speaks and not arguments.json:
        print(f"PyTorch {torch.__version__}, {dist.get_world_size()} ranks, f32, median µs")
        print(f"{'':15}{'KiB':>7}{'gloo':>11}{'shardcoll':>11}{'ratio':>8}{'local':>11}")
    for operation in OPERATIONS[: 3 if arguments.all_reduce else 2]:
        for kib in arguments.kib:
            us = measure(operation, kib, arguments.turns, groups)
            gloo, ours = us["gloo"], us["shardcoll"]
            if speaks and arguments.json:
                print(json.dumps({"operation": operation, "kib": kib, "median_us": us}), flush=True)
            elif speaks:
                figures = f"{gloo:11.1f}{ours:11.1f}{gloo / ours:7.1f}x{us['local']:11.1f}"
                print(f"{operation:15}{kib:7}{figures}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
