"""PyTorch's own clients and DeepSpeed, unmodified: each trains on shardcoll as it does on Gloo."""

import functools
import json
import os
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from conftest import HERE, launch

everywhere = pytest.mark.ranks(2, 4, full=("2x2",))

STEPS = 4
WIDTH = 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 24)
        self.down = nn.Linear(24, WIDTH)

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).tanh())


class Model(nn.Module):
    def __init__(self, seed=0, sparse=False):
        super().__init__()
        torch.manual_seed(seed)
        self.embedding = nn.Embedding(11, WIDTH, sparse=sparse)
        self.blocks = nn.Sequential(Block(), Block())
        self.head = nn.Linear(WIDTH, 3)  # fewer rows than ranks

    def forward(self, tokens):
        return self.head(self.blocks(self.embedding(tokens)))


def loss_of(model, step, rank):
    tokens = torch.randint(11, (8,), generator=torch.Generator().manual_seed(100 * step + rank))
    return nn.functional.cross_entropy(model(tokens).float(), tokens % 3)


def sgd(model):
    """Adam would hide a gradient of the wrong scale."""
    return torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.5)


def train(model, optimizer=None, steps=range(STEPS), ranks=None):
    """Returns this rank's losses. With several ranks, it trains on the mean of theirs."""
    optimizer = optimizer or sgd(model)
    losses = []
    for step in steps:
        each = {rank: loss_of(model, step, rank) for rank in ranks or [dist.get_rank()]}
        (sum(each.values()) / len(each)).backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(each.get(dist.get_rank(), next(iter(each.values()))).item())
    return losses


@functools.cache
def unsharded():
    return train(Model(), ranks=range(dist.get_world_size()))


@functools.cache
def world_of(backend):
    group = dist.new_group(backend=backend)
    assert group._get_backend(torch.device("cpu")).name() == backend
    return group


def mesh_of(backend):
    return DeviceMesh.from_group(world_of(backend), "cpu")


def check(run, expected=None, tolerance=1e-5):
    ours = run("shardcoll")
    assert ours == pytest.approx(run("gloo"), rel=tolerance)
    assert expected is None or ours == pytest.approx(expected, rel=tolerance)


def with_fsdp2(model, mesh, **options):
    for module in *model.blocks, model:
        fully_shard(module, mesh=mesh, **options)
    return model


@everywhere
@pytest.mark.parametrize("option", ["gradient_as_bucket_view", "find_unused_parameters"])
def test_ddp(option):
    def run(backend):
        model = Model(seed=dist.get_rank())  # it must take rank 0's
        options = {option: True, "bucket_cap_mb": 0.001, "process_group": world_of(backend)}
        return train(DistributedDataParallel(model, **options))

    check(run, unsharded())


@everywhere
def test_ddp_with_sparse_gradients():
    def run(backend):
        return train(DistributedDataParallel(Model(sparse=True), process_group=world_of(backend)))

    check(run, unsharded())


@everywhere
def test_ddp_where_ranks_have_unequal_data():
    def run(backend):
        model = DistributedDataParallel(Model(), process_group=world_of(backend))
        with model.join():
            return train(model, steps=range(2 + dist.get_rank()))

    check(run)


@everywhere
@pytest.mark.parametrize("hook", ["fp16", "PowerSGD"])
def test_ddp_with_a_hook(hook):
    def run(backend):
        group = world_of(backend)
        model = DistributedDataParallel(Model(), process_group=group)
        if hook == "fp16":
            model.register_comm_hook(group, default_hooks.fp16_compress_hook)
        else:
            state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
            model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        return train(model)

    check(run, tolerance=2e-3 if hook == "fp16" else 1e-5)


@everywhere
def test_a_hooks_callback_makes_its_call_before_the_next_bucket_does():
    """Rank 0's callbacks start late, and the other ranks' hooks do."""
    size = dist.get_world_size()

    def hook(group, bucket):
        def again(done):
            time.sleep(0.01 * (dist.get_rank() == 0))
            dist.all_reduce(total := done.value()[0], dist.ReduceOp.MAX, group)
            return total / size

        time.sleep(0.01 * (dist.get_rank() != 0))
        return dist.all_reduce(bucket.buffer(), group=group, async_op=True).get_future().then(again)

    group = world_of("shardcoll")
    model = DistributedDataParallel(Model(), process_group=group, bucket_cap_mb=0.001)
    model.register_comm_hook(group, hook)
    assert train(model) == pytest.approx(unsharded(), rel=1e-5)


@pytest.mark.ranks(2, 4, "2x2", full=("3x1",))
def test_fsdp2(ranks):
    check(lambda backend: train(with_fsdp2(Model(), mesh_of(backend))), unsharded())
    if isinstance(ranks, str):
        dist.all_gather_object(hosts := [None] * dist.get_world_size(), os.uname().nodename)
        assert len(set(hosts)) == int(ranks[0])
        with open("/proc/self/maps") as maps:
            assert "libucp" in maps.read()


@everywhere
def test_fsdp2_in_bf16_with_prefetch_and_clipping():
    def run(backend):
        model = with_fsdp2(
            Model(), mesh_of(backend), mp_policy=MixedPrecisionPolicy(torch.bfloat16)
        )
        model._set_unshard_async_op(True)
        model.blocks[0].set_modules_to_forward_prefetch([model.blocks[1]])
        optimizer = sgd(model)
        optimizer.register_step_pre_hook(
            lambda *_: nn.utils.clip_grad_norm_(model.parameters(), 0.5) and None
        )
        return train(model, optimizer)

    check(run, tolerance=2e-2)


@everywhere
def test_fsdp2_where_ranks_wrap_modules_differently():
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    model = Model()
    if dist.get_rank() == 0:
        model.blocks[1] = checkpoint_wrapper(model.blocks[1])
    assert train(with_fsdp2(model, mesh_of("shardcoll"))) == pytest.approx(unsharded(), rel=1e-5)


@everywhere
@pytest.mark.parametrize("use_orig_params", [False, True])
def test_fsdp1(use_orig_params):
    def run(backend):
        model = FullyShardedDataParallel(
            Model(),
            world_of(backend),
            auto_wrap_policy=ModuleWrapPolicy([Block]),
            device_id=torch.device("cpu"),
            use_orig_params=use_orig_params,
        )
        return train(model)

    check(run, unsharded())


@everywhere
def test_hsdp():
    def run(backend):
        names = ("replicate", "shard")
        mesh = init_device_mesh(
            "cpu",
            (2, dist.get_world_size() // 2),
            mesh_dim_names=names,
            backend_override=dict.fromkeys(names, backend),
        )
        assert [dist.get_backend(group) for group in mesh.get_all_groups()] == [backend] * 2
        return train(with_fsdp2(Model(), mesh))

    check(run, unsharded())


@everywhere
@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)]
)
def test_dtensor_under_torch_compile(compiler):
    def run(backend):
        model = Model()
        for block in model.blocks:
            plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
            parallelize_module(block, mesh_of(backend), plan)
        torch.compiler.reset()
        model.blocks[0].compile(backend=compiler, fullgraph=True)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.5, foreach=False)
        return train(model, optimizer, ranks=[0])

    check(run, train(Model(), ranks=[0]))


@everywhere
@pytest.mark.parametrize("manner", ["save", "async_save"])
def test_distributed_checkpoints(shared_path, manner):
    """What one backend has saved halfway, the other loads and goes on from."""

    def build(backend, seed):
        model = with_fsdp2(Model(seed), mesh_of(backend))
        return model, sgd(model)

    def state_of(model, optimizer):
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    def run(saver):
        loader = "gloo" if saver == "shardcoll" else "shardcoll"
        losses = train(*(first := build(saver, 0)), range(2))
        place = {"checkpoint_id": shared_path / saver}
        saving = getattr(dcp, manner)(state_of(*first), process_group=world_of(saver), **place)
        if manner == "async_save":
            saving.result()
        state = state_of(*(second := build(loader, 1)))
        dcp.load(state, process_group=world_of(loader), **place)
        set_state_dict(
            *second, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        assert all(isinstance(weight, DTensor) for weight in second[0].parameters())
        return losses + train(*second, range(2, STEPS))

    check(run, unsharded())


@everywhere
@pytest.mark.parametrize("stage", [2, 3])
def test_deepspeed(shared_path, monkeypatch, stage):
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    import deepspeed

    # It would spend a minute on compiling an all-reduce that only inference uses.
    monkeypatch.setitem(deepspeed.ops.__compatible_ops__, "deepspeed_shm_comm", False)
    zero = {"stage": stage, "reduce_bucket_size": 500, "stage3_param_persistence_threshold": 20}
    config = {
        "train_micro_batch_size_per_gpu": 8,
        "zero_optimization": zero,
        "zero_allow_untested_optimizer": True,
        "gradient_clipping": 0,
    }

    def start_over(backend, name):
        """DeepSpeed uses the default group, and keeps a copy of it."""
        place = {"rank": dist.get_rank(), "world_size": dist.get_world_size()}
        dist.destroy_process_group()
        world_of.cache_clear()
        deepspeed.utils.groups._WORLD_GROUP = None
        dist.init_process_group(backend, store=dist.FileStore(str(shared_path / name)), **place)

    def run(backend):
        start_over(backend, backend)
        model = Model()
        engine, *_ = deepspeed.initialize(model=model, optimizer=sgd(model), config=config)
        assert dist.get_backend(engine.data_parallel_group) == backend
        losses = []
        for step in range(STEPS):
            engine.backward(loss := loss_of(engine, step, dist.get_rank()))
            engine.step()
            losses.append(loss.item())
        engine.destroy()
        return losses

    check(run, unsharded())
    start_over("shardcoll", "afterwards")


def test_the_benchmark_against_gloo_checks_and_times_both_operations():
    program = HERE.parents[1] / "python/benchmarks/collectives.py"
    status, output = launch(2, [program, "--kib", "16", "--turns", "1", "--json"], {})
    assert status == 0, output
    rows = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert [row["operation"] for row in rows] == ["reduce-scatter", "all-gather"]
    assert all(row["median_us"][name] > 0 for row in rows for name in ("gloo", "shardcoll"))
