"""Times a training step of GPT-2 under shard(), and under FSDP2 and DeepSpeed ZeRO-3 on Gloo.

    python python/benchmarks/step.py

Each contender has a torchrun job of its own, so that its memory is its own, and they take turns.
All have the same weights, batches and optimizer, and must come to the same losses.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from collectives import positive

import shardcoll.torch

WARM_STEPS = 2
MEMORY_STEPS = 2  # which are not timed, since looking at the memory slows them
JOB_SECONDS = 1800

Step = Callable[[torch.Tensor], torch.Tensor]  # from tokens to their loss

# ---- The contenders ----


def optimizer_of(model: torch.nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)


def plain_loop(model: Any) -> Step:
    optimizer = optimizer_of(model)

    def step(tokens: torch.Tensor) -> torch.Tensor:
        loss: Any = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return torch.as_tensor(loss)

    return step


def with_shard(model: Any, **options: Any) -> Step:
    return plain_loop(shardcoll.torch.shard(model, **options))


def with_fsdp2(model: Any, reshards: bool) -> Step:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for block in model.transformer.h:
        fully_shard(block, mesh=mesh, reshard_after_forward=reshards)
    return plain_loop(fully_shard(model, mesh=mesh))


def with_deepspeed(model: Any, **zero: float) -> Step:
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed

    # It would spend a minute on compiling an all-reduce that only inference uses.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "zero_optimization": {"stage": 3, **zero},
        "gradient_clipping": 0,
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer_of(model), config=config)

    def step(tokens: torch.Tensor) -> torch.Tensor:
        engine.backward(loss := engine(tokens, labels=tokens).loss)
        engine.step()
        return torch.as_tensor(loss)

    return step


# Each has its defaults, and the setting that trades most between time and memory.
CONTENDERS: dict[str, tuple[str, Callable[[Any], Step]]] = {
    "shard": ("shardcoll", with_shard),
    "shard-lean": ("shardcoll", partial(with_shard, max_reuse_elements=0, prefetch_elements=0)),
    "fsdp2": ("gloo", partial(with_fsdp2, reshards=True)),
    "fsdp2-kept": ("gloo", partial(with_fsdp2, reshards=False)),
    "deepspeed": ("gloo", with_deepspeed),
    "deepspeed-lean": (
        "gloo",
        partial(
            with_deepspeed,
            reduce_bucket_size=5e6,
            stage3_prefetch_bucket_size=5e6,
            stage3_max_reuse_distance=0,
        ),
    ),
}

# ---- One rank of a job ----


def proportional_bytes(process: int) -> int:
    """PSS: a page that several processes share counts once over them all."""
    text = Path(f"/proc/{process}/smaps_rollup").read_text()
    return int(text.partition("\nPss:")[2].split()[0]) * 1024


@contextmanager
def sampling_memory(samples: list[int]) -> Iterator[None]:
    """Of all ranks together, as often as the kernel can say."""

    def sample() -> None:
        while not ends.wait(0.001):
            samples.append(sum(map(proportional_bytes, processes)))

    processes = [0] * dist.get_world_size()
    dist.all_gather_object(processes, os.getpid())
    ends, sampler = threading.Event(), threading.Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        ends.set()
        sampler.join()


def gpt2(layers: int) -> Any:
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    no_dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    config = GPT2Config.from_dict({"n_layer": layers, "use_cache": False, **no_dropout})
    return GPT2LMHeadModel(config).train()


def run_rank(arguments: argparse.Namespace) -> None:
    backend, prepare = CONTENDERS[arguments.contenders[0]]
    dist.init_process_group(backend)
    step = prepare(gpt2(arguments.layers))
    generator = torch.Generator().manual_seed(dist.get_rank())
    tokens = torch.randint(50257, (1, arguments.tokens), generator=generator)
    losses, seconds = [], []

    def train(steps: int) -> None:
        for _ in range(steps):
            start = time.perf_counter()
            losses.append(step(tokens).item())
            dist.barrier()
            seconds.append(time.perf_counter() - start)

    samples: list[int] = []
    train(WARM_STEPS + arguments.steps)
    with sampling_memory(samples):
        train(MEMORY_STEPS)
    if dist.get_rank() == 0:
        timed = seconds[WARM_STEPS:-MEMORY_STEPS]
        result = {"losses": losses, "seconds": timed, "peak_bytes": max(samples)}
        Path(arguments.result).write_text(json.dumps(result))


# ---- The jobs ----


def run_job(name: str, arguments: argparse.Namespace) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "result.json"
        command = ["timeout", str(JOB_SECONDS), sys.executable, "-m", "torch.distributed.run"]
        command += ["--standalone", f"--nproc-per-node={arguments.ranks}", __file__, name]
        command += [f"--{key}={vars(arguments)[key]}" for key in ("layers", "tokens", "steps")]
        job = subprocess.run([*command, f"--result={result}"], capture_output=True, text=True)
        if job.returncode != 0:
            raise SystemExit(f"{job.stderr}\nthe job of {name} ended with {job.returncode}")
        return json.loads(result.read_text())


def check_losses(results: dict[str, list[Any]]) -> None:
    first, (reference, *_) = next(iter(results.items()))
    for name, jobs in results.items():
        for job in jobs:
            pairs = zip(job["losses"], reference["losses"], strict=True)
            if not all(math.isclose(a, b, rel_tol=1e-3) for a, b in pairs):
                raise SystemExit(f"{name} has {job['losses']}, and {first} {reference['losses']}")


def compare(arguments: argparse.Namespace) -> None:
    results: dict[str, list[Any]] = {name: [] for name in arguments.contenders or CONTENDERS}
    for _ in range(arguments.turns):
        for name, jobs in results.items():
            jobs.append(run_job(name, arguments))
            check_losses(results)
    rows = {
        name: {
            "median_ms": 1e3 * statistics.median(s for job in jobs for s in job["seconds"]),
            "peak_mib": max(job["peak_bytes"] for job in jobs) / 2**20,
        }
        for name, jobs in results.items()
    }
    if arguments.json:
        print(json.dumps(rows))
        return
    first = next(iter(rows.values()))
    print(f"PyTorch {torch.__version__}, {arguments.ranks} ranks, {arguments.tokens} tokens each")
    print(f"{'':16}{'median ms':>10}{'ratio':>8}{'peak MiB':>10}{'ratio':>8}")
    for name, row in rows.items():
        cells = [f"{value:10.0f}{value / first[key]:7.2f}x" for key, value in row.items()]
        print(f"{name:16}{''.join(cells)}")


def contender(text: str) -> str:
    if text not in CONTENDERS:
        raise argparse.ArgumentTypeError(f"{text} is not one of {', '.join(CONTENDERS)}")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("contenders", type=contender, nargs="*", help=", ".join(CONTENDERS))
    parser.add_argument("--ranks", type=positive, default=2)
    parser.add_argument("--layers", type=positive, default=12)
    parser.add_argument("--tokens", type=positive, default=16, help="in each rank's batch")
    parser.add_argument("--steps", type=positive, default=5, help="that are timed in a job")
    parser.add_argument("--turns", type=positive, default=2, help="jobs that each contender has")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--result", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    (run_rank if arguments.result else compare)(arguments)


if __name__ == "__main__":
    main()
