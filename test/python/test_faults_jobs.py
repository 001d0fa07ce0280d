"""The jobs of test_faults.py. A comment of one word names a line that a report must show.

As a program it imports PyTorch once, and forks the ranks of each job that its input asks for.
"""

import ctypes
import gc
import json
import os
import signal
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch._dynamo  # DDP would import it in each rank
import torch.distributed as dist
from torch import nn

import shardcoll
import shardcoll.torch

PATIENCE_SECONDS = 120


def start(seconds=PATIENCE_SECONDS):
    place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
    store = dist.FileStore("store")
    store.set(f"rank {place['rank']}", "")  # a short timeout is not for starting up
    store.wait([f"rank {rank}" for rank in range(place["world_size"])])
    dist.init_process_group("shardcoll", store=store, timeout=timedelta(seconds=seconds), **place)
    dist.all_reduce(torch.ones(1))  # first
    return dist.get_rank()


def await_text(file, text=""):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (os.path.exists(file) and text in Path(file).read_text()):
        assert time.monotonic() < deadline, f"{file} never had {text!r}"
        time.sleep(0.02)


def await_warning():
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not os.path.exists("report.json") and time.monotonic() < deadline:
        time.sleep(0.02)


def interrupt_after_the_warning(times=1):
    """A straggler's report shows that this rank is well inside its wait."""

    def interrupt():
        await_warning()
        for _ in range(times):
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.5)
        Path("interrupted").touch()

    threading.Thread(target=interrupt, daemon=True).start()


def linger():
    """Outlasts rank 0."""
    await_text("0.status")


# ---- Disagreements ----


def wrong_order():
    rank = start()
    part, whole = torch.ones(4), torch.ones(4 * dist.get_world_size())
    if rank == 1:
        dist.all_gather_single(whole, part)  # gather
    dist.reduce_scatter_single(part, whole)  # scatter


def wrong_dtype(odd, usual):
    class Mixer(nn.Module):
        def forward(self, x):
            dist.all_gather_single(x.repeat(dist.get_world_size()), x)  # mix

    model = nn.Sequential(nn.Identity(), nn.Sequential(Mixer()))
    model(torch.ones(8, dtype=getattr(torch, odd if start() == 1 else usual)))


def extra_call_under_ddp():
    rank = start()
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 4))
    if rank == 1:
        dist.barrier()  # barrier
    model(torch.ones(4)).sum().backward()  # backward


def different_experts(version):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))

        def forward(self, x, choice):
            return self.experts[choice](x)  # expert

    rank, model = start(), Mixture()
    if version == "2":
        mesh = init_device_mesh("cpu", (2,))
        for module in *model.experts, model:
            fully_shard(module, mesh=mesh)
    else:
        options = {"auto_wrap_policy": lambda **_: True, "device_id": torch.device("cpu")}
        model = FullyShardedDataParallel(model, **options)
    for choice in 0, rank:
        model(torch.ones(4), choice).sum().backward()
        torch.optim.SGD(model.parameters()).step()


def polled():
    work = dist.all_reduce(torch.ones(1 + start()), async_op=True)
    while not work.is_completed():
        time.sleep(0.01)
    print(work.is_success())
    work.wait()


def recovery():
    rank = start()
    for attempt in range(2):
        try:
            dist.all_reduce(torch.ones(1 + rank + 2 * attempt))
        except shardcoll.MismatchError as error:
            print(sorted(party["call"]["count"] for party in error.report["parties"]))
        dist.destroy_process_group()
        start()
    dist.destroy_process_group()


def crossed_groups():
    rank = start(seconds=3)
    groups = [dist.new_group(timeout=timedelta(seconds=3)) for _ in range(2)]
    dist.barrier(groups[rank])  # crossed


# ---- Ranks that do not come ----


def killed(where):
    if start() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if where == "new_group":
        dist.new_group()
    dist.all_reduce(torch.ones(1))  # waits


def load_batch(manner):
    if manner == "sleeping":
        await_text("0.status")  # load
    while manner == "computing" and not os.path.exists("0.status"):
        torch.ones(200, 200).matrix_exp()  # compute
    if manner == "holding the GIL":
        os.mkfifo("fifo")
        hold = ctypes.PyDLL(None).open
        time.sleep(1)  # before
        hold(b"fifo", os.O_RDONLY)


def late(manner):
    if start(seconds=3) == 1:
        load_batch(manner)  # batch
        return
    try:
        dist.all_reduce(torch.ones(1))  # patient
    finally:
        if manner == "holding the GIL":
            os.close(os.open("fifo", os.O_WRONLY))


def late_but_in_time():
    if start() == 1:
        await_warning()
    dist.all_reduce(total := torch.ones(1))
    print(total.item())


def sampled_amid_garbage():
    """At one of these thresholds, the garbage is due just as the frames are listed."""

    class Garbage:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            threading.Thread(target=int).start()

    for threshold in range(1, 50):
        gc.set_threshold(threshold)
        Garbage()
        shardcoll._sampler._sample(set())
        gc.collect(1)
    gc.collect()


def late_for_a_monitored_barrier():
    if start() == 2:
        linger()
    dist.monitored_barrier(timeout=timedelta(seconds=1))


def stuck_in_a_hooks_callback():
    """Rank 1 makes its call only once rank 0's future has its callback, and then no more."""
    rank = start()
    group = dist.new_group(timeout=timedelta(seconds=2))

    def hook(_, bucket):
        if rank == 1:
            await_text("attached")
        future = dist.all_reduce(bucket.buffer(), group=group, async_op=True).get_future()
        if rank == 1:
            await_text("0.status")
            os._exit(0)
        future.then(lambda _: await_text("given up"))
        Path("attached").touch()
        try:
            dist.barrier(group)
        finally:
            Path("given up").touch()

    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 4))
    model.register_comm_hook(None, hook)
    model(torch.ones(4)).sum().backward()


def another_kind_of_bucket(bucket):
    """A callback that is not a hook's may wait for the program's next call."""
    rank = start()
    if rank == 1:
        await_text("attached")
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    if rank == 0:
        future = future.then(lambda _: await_text(bucket))
        Path("attached").touch()
    dist.barrier()
    Path(bucket).touch()
    future.wait()
    dist.destroy_process_group()


# ---- Ways to end ----


def no_destroy():
    """Rank 0 is gone before the others have taken its broadcast, and one still has a future."""
    rank = start()
    dist.new_group()
    dist.all_reduce(torch.ones(100000), async_op=True).get_future()
    if rank != 0:
        linger()
    dist.broadcast(tensor := torch.tensor([rank + 7]), 0)
    print(tensor.item())


def early_exit():
    if start() == 1:
        sys.exit(0)
    dist.barrier()


def exception(cleanup):
    rank = start()
    other = dist.new_group()
    try:
        if rank == 1:
            dist.all_reduce(torch.ones(100000), async_op=True).get_future()
            raise ValueError("a bad batch")
        dist.barrier(other)
    finally:
        if cleanup == "finally":
            dist.destroy_process_group()


def interrupted(where):
    rank = start()
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 4))
    if rank == 1:
        linger()
        return
    interrupt_after_the_warning()
    {
        "a call": dist.barrier,
        "a work": lambda: dist.barrier(async_op=True).wait(),
        "backward": lambda: model(torch.ones(4)).sum().backward(),
        "new_group": dist.new_group,
        "destroy": dist.destroy_process_group,
    }[where]()


def own_handler(times):
    reading, writing = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(writing)
    signal.signal(signal.SIGINT, lambda *_: print("handled"))
    if start() == 0:
        interrupt_after_the_warning(int(times))
    else:
        await_text("interrupted" if times == "1" else "0.status")
    dist.barrier()
    if dist.get_rank() == 0:
        print("woken by", *os.read(reading, 9))


def caught_interrupt():
    """The wait that follows is the program's answer to the signal."""
    if start() == 0:
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            print("caught")
    else:
        await_warning()
    dist.barrier()


def restarted():
    """Under torchrun, whose store keeps the first attempt's keys."""
    dist.init_process_group("shardcoll")
    attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    if attempt == 0 and dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    dist.all_reduce(total := torch.ones(1))
    print(f"attempt {attempt} got {total.item()}\n", end="")
    dist.destroy_process_group()


# ---- Sharded models ----


def sharded(seconds=PATIENCE_SECONDS):
    """A model that has taken one step, and a function that takes another."""

    def train():
        model(torch.ones(4)).sum().backward()
        optimizer.step()  # step

    start(seconds)
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    shardcoll.torch.shard(model, parameter_persistence_elements=4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    train()
    return model, train


def sharded_and_odd(manner):
    model, train = sharded(3 if manner == "sleeps" else PATIENCE_SECONDS)
    if dist.get_rank() == 1:
        if manner == "saves":
            shardcoll.torch.save(model, "alone")  # save
        elif manner == "skips":
            model(torch.ones(4)).sum().backward()
            model.zero_grad()
            model(torch.ones(4)).sum().backward()  # skip
        elif manner == "is killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif manner == "raises":
            raise ValueError("a bad batch")
        elif manner == "leaves":
            return
        linger()  # nap
    elif manner == "is interrupted":
        interrupt_after_the_warning()
    train()


def sharded_to_the_end(manner):
    """Rank 0 still reads rank 1's shards when that has nothing left to do."""
    model, _ = sharded()
    if dist.get_rank() == 1:
        Path("ending").touch()
    else:
        await_text("ending")
        time.sleep(0.3)
        print(model(torch.ones(4)).isfinite().all().item())
    if manner == "destroy":
        dist.destroy_process_group()


def sharded_and_forked():
    model, train = sharded()
    if (child := os.fork()) == 0:
        model(torch.ones(4))
    os.waitpid(child, 0)
    train()


# ---- The launcher ----


def become_rank(job, rank):
    os.chdir(job["folder"])
    for descriptor, name in (1, "out"), (2, "err"):
        os.dup2(os.open(f"{rank}.{name}", os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.update(job["environments"][rank], RANK=str(rank))
    os.environ["WORLD_SIZE"] = str(len(job["environments"]))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(PATIENCE_SECONDS)


def serve():
    """Returns only in a rank, with its job."""
    for line in sys.stdin:
        job, ranks = json.loads(line), {}
        for rank in range(len(job["environments"])):
            if (pid := os.fork()) == 0:
                become_rank(job, rank)
                return job["call"]
            ranks[pid] = rank
        while ranks:
            pid, status = os.wait()
            code = os.waitstatus_to_exitcode(status)
            Path(job["folder"], f"{ranks.pop(pid)}.status").write_text(str(code))
        print("ended", flush=True)
    sys.exit()


if __name__ == "__main__":
    name, *arguments = sys.argv[1:] or serve()
    globals()[name](*arguments)
