"""save() and load(), against the safetensors package and against training that never stopped."""

import copy
import json
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch import nn

import shardcoll
import shardcoll.torch as zero
from twins import MIXED, Twins, regress, seeded

pytestmark = pytest.mark.ranks(2, full=(3,))

SAMPLE = Path(__file__).with_name("optimizer-1.safetensors")


def network():
    model = nn.Sequential(
        nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 3)
    )
    model[3].weight = model[2].weight
    model[2].bias.requires_grad_(False)
    model.register_parameter("unused", nn.Parameter(torch.ones(2)))
    return model


def nadam(model, lr=0.01):
    first, *rest = model.parameters()
    return torch.optim.NAdam([{"params": rest}, {"params": [first], "betas": (0.5, 0.9)}], lr)


def train(model, optimizer, steps):
    for step in steps:
        regress(model, seeded(step)).backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_training_resumes_to_the_bit_on_other_ranks_and_another_stage(dtype, shared_path):
    """All ranks have one batch, so the mean does not depend on how many there are."""
    pair = dist.new_group([0, 1])
    alone, _ = dist.new_subgroups(1)
    if dist.get_rank() < 2:
        torch.manual_seed(0)
        model = zero.shard(network(), group=pair, dtype=dtype, **MIXED)
        optimizer = nadam(model)
        train(model, optimizer, range(3))
        optimizer.param_groups[0]["lr"] = 0.02
        zero.save(model, shared_path / "run", optimizer, step=3)
        train(model, optimizer, range(3, 6))
        with torch.device("meta"):
            resumed = network()
        zero.shard(resumed, group=alone, dtype=dtype, stage=1)
        optimizer = nadam(resumed, lr=1)
        assert zero.load(resumed, shared_path / "run", optimizer) == 3
        train(resumed, optimizer, range(3, 6))
        tolerance = {"rtol": 0, "atol": 0} if dtype == torch.bfloat16 else {"rtol": 0, "atol": 1e-7}
        torch.testing.assert_close(
            resumed.state_dict(), copy.deepcopy(model).state_dict(), **tolerance
        )
        zero.close(model)
        zero.close(resumed)


def test_the_file_has_the_whole_parameters_and_states(shared_path):
    with Twins(network, optimizer=nadam, **MIXED) as twins:
        twins.train()
        zero.save(twins.model, shared_path / "a.safetensors", twins.optimizer)
        stored = load_file(shared_path / "a.safetensors")
        for name, parameter in twins.plain.named_parameters():
            torch.testing.assert_close(stored[name], parameter)
        state = twins.plain_optimizer.state[twins.plain[2].weight]
        torch.testing.assert_close(stored["__optimizer__/exp_avg/2.weight"], state["exp_avg"])
        twins.train()


def test_buffers_start_from_rank_0_and_come_back(shared_path):
    def build(value):
        model = nn.Sequential(nn.Linear(8, 3), nn.BatchNorm1d(3))
        model.register_buffer("mask", torch.arange(3) == value)
        model.register_buffer("short", torch.tensor(value, dtype=torch.int16))
        model.register_buffer("cache", torch.tensor(value), persistent=False)
        model[1].register_parameter("flags", nn.Parameter(torch.arange(2) == value, False))
        return model

    with torch.device("cpu" if dist.get_rank() == 0 else "meta"):
        model = build(dist.get_rank())
    zero.shard(model, **MIXED)
    assert (model.mask.tolist(), model.short, model.cache) == ([True, False, False], 0, 0)
    assert model[1].flags.tolist() == [True, False]
    train(model, torch.optim.SGD(model.parameters(), 0.1), range(2))
    zero.save(model, shared_path)
    assert "cache" not in load_file(shared_path / "model.safetensors")
    other = zero.shard(build(2), **MIXED)
    zero.load(other, shared_path)
    torch.testing.assert_close(*(copy.deepcopy(each).state_dict() for each in (other, model)))
    assert other[1].num_batches_tracked == 2
    zero.close(model)
    zero.close(other)


def test_a_model_on_the_meta_device_must_get_values_first(shared_path):
    with torch.device("meta"):
        model = zero.shard(network(), **MIXED)
    for use in (lambda: regress(model, seeded(0)), lambda: zero.save(model, shared_path)):
        with pytest.raises(shardcoll.StateError, match="meta device"):
            use()
    for unset, words in (model[4].bias, '"4.bias" was on'), (None, None):
        with zero.update(model):
            for parameter in model.parameters():
                if parameter is not unset:
                    nn.init.normal_(parameter, generator=seeded(dist.get_rank()))
        with pytest.raises(shardcoll.StateError, match=words) if words else nullcontext():
            assert regress(model, seeded(0)).isfinite()
    with zero.update(model):
        for parameter in model.parameters():
            nn.init.constant_(parameter, 0.25)
    train(model, torch.optim.SGD(model.parameters(), 0), range(1))
    assert {value for p in model.parameters() for value in p.flatten().tolist()} == {0.25}
    zero.close(model)


def test_a_meta_parameter_that_is_only_partly_set_is_refused():
    model = zero.shard(nn.Linear(40, 40, bias=False, device="meta"), **MIXED)
    with pytest.raises(shardcoll.MismatchError, match='only a part of parameter "weight"'):
        with zero.update(model):
            model.weight.data[:-1].zero_()
    zero.close(model)


def test_what_is_rounded_or_left_out_draws_a_warning(shared_path):
    class Rotary(nn.Linear):
        def get_extra_state(self):
            return 1

    model = nn.Sequential(Rotary(8, 3))
    model.register_buffer("frequencies", torch.tensor(0.001), persistent=False)
    zero.shard(model, dtype=torch.bfloat16)
    assert model.frequencies.dtype == torch.float32
    train(model, optimizer := torch.optim.Adam(model.parameters()), range(1))
    with pytest.warns(UserWarning, match="lacks 0._extra_state"):
        zero.save(model, shared_path)
    optimizer.load_state_dict(optimizer.state_dict())
    with pytest.warns(UserWarning, match="rounded the optimizer's fp32 states"):
        train(model, optimizer, range(1))
    zero.close(model)


def damaged(tensors, change):
    note = json.loads(bytes(tensors["__optimizer__/torch"].tolist()))
    text = change(note) or json.dumps(note)
    return tensors | {"__optimizer__/torch": torch.tensor(list(text.encode()), dtype=torch.uint8)}


def test_a_load_that_is_refused_changes_nothing(shared_path):
    with Twins(network, optimizer=nadam, **MIXED) as twins:
        twins.train(1)
        zero.save(twins.model, shared_path, twins.optimizer)
        good = load_file(shared_path / "model.safetensors")
        twins.train(1)
        path = shared_path / "bad.safetensors"
        for tensors, words in [
            ({k: v for k, v in good.items() if "__" not in k}, "it has no optimizer"),
            (good | {"4.bias": torch.ones(4)}, r'"4.bias" has the shape \[4\]'),
            (damaged(good, lambda note: "[" * 100_000), "is damaged"),
            (damaged(good, lambda note: note.update(format=2)), "newer shardcoll"),
            (damaged(good, lambda note: note.update(states={})), "is damaged"),
            (
                damaged(good, lambda note: note["optimizers"][0].update({"class": "SGD"})),
                "SGD there",
            ),
            (damaged(good, lambda note: note["optimizers"][0]["groups"].reverse()), "another of"),
        ]:
            if dist.get_rank() == 0:
                save_file(tensors, path)
            dist.barrier()
            with pytest.raises(shardcoll.ArgumentError, match=words):
                zero.load(twins.model, path, twins.optimizer)
        twins.train(2)


def sample_model():
    model = nn.Linear(3, 2, bias=False)
    model.weight.data = torch.arange(6.0).view(2, 3)
    return model


def sample_step(model, optimizer):
    model.weight.float().square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def test_format_1_of_an_optimizer_still_loads():
    """The sample is sample_model() in bf16, after one sample_step() of Adam(lr=0.25)."""
    plain = sample_model()
    plain_optimizer = torch.optim.Adam(plain.parameters(), lr=0.25)
    for _ in range(2):
        sample_step(plain, plain_optimizer)
    model = zero.shard(nn.Linear(3, 2, bias=False), dtype=torch.bfloat16)
    optimizer = torch.optim.Adam(model.parameters())
    assert zero.load(model, SAMPLE, optimizer) == 1
    sample_step(model, optimizer)
    torch.testing.assert_close(model.weight, plain.weight.bfloat16(), rtol=0, atol=0)
    zero.close(model)
