"""shard(): training, against an unsharded twin."""

import copy
import math

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils import prune

import shardcoll
import shardcoll.torch as zero
from twins import MIXED, NOTHING_PERSISTS, Language, Twins, perceptron, predict, regress, seeded

pytestmark = pytest.mark.ranks(2, full=(3, 4, "2x2"))


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
def test_every_stage_accumulates_and_clips(stage):
    with Twins(perceptron, stage=stage, accumulation_steps=2, max_gradient_norm=0.5, **MIXED) as t:
        for _ in range(3):
            t.backward(1 / 2)
            t.backward(1 / 2)
            norm = nn.utils.clip_grad_norm_(t.plain.parameters(), 0.5).item()
            t.step()
            assert norm > 0.5 and zero.gradient_norm(t.model) == pytest.approx(norm, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in "Adadelta Adagrad Adamax ASGD NAdam RAdam RMSprop Rprop".split()),
        ("Adam", {"amsgrad": True, "foreach": True}),
        ("AdamW", {"fused": True}),
    ],
)
def test_any_elementwise_optimizer_with_groups_and_a_schedule(name, options):
    def build():
        model = perceptron()
        model.register_parameter("scalar", nn.Parameter(torch.tensor(1.5)))
        model.register_parameter("empty", nn.Parameter(torch.empty(0, 8)))
        return model

    def loss_of(model, generator):
        return regress(model, generator) * model.scalar + model.empty.sum()

    def make(model):
        parameters = list(model.parameters())
        groups = [{"params": parameters[::2]}, {"params": parameters[1::2], "lr": 0.003}]
        return getattr(torch.optim, name)(groups, lr=0.01, **options)

    with Twins(build, loss_of, optimizer=make, **MIXED) as twins:
        both = twins.optimizer, twins.plain_optimizer
        schedules = [torch.optim.lr_scheduler.ExponentialLR(each, 0.5) for each in both]
        for _ in range(3):
            twins.train(1)
            for schedule in schedules:
                schedule.step()


def test_an_optimizer_and_hooks_from_before_shard_go_on():
    torch.manual_seed(0)
    plain = perceptron()
    model = copy.deepcopy(plain)
    pairs = [(each, torch.optim.Adam(each.parameters(), 0.01)) for each in (model, plain)]
    for step in range(4):
        if step == 2:
            zero.shard(model, **MIXED)
        for each, optimizer in pairs:
            if step == 0:
                each[0].weight.register_hook(lambda gradient: -gradient)
            optimizer.step(lambda each=each, step=step: regress(each, seeded(step)).backward())
            optimizer.zero_grad()
    torch.testing.assert_close(copy.deepcopy(model).state_dict(), plain.state_dict())
    zero.close(model)


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_tied_weights_shared_layers_and_activation_checkpointing(reentrant):
    with Twins(lambda: Language(reentrant), predict, max_reuse_elements=0, **MIXED) as twins:
        twins.train()
        assert twins.model.head.weight is twins.model.embedding.weight


def test_only_a_few_parameters_are_resident_at_a_time():
    def build():
        return nn.Sequential(
            nn.Linear(8, 32), *(nn.Linear(32, 32) for _ in range(12)), nn.Linear(32, 3)
        )

    options = {
        "max_reuse_elements": 0,
        "prefetch_elements": 1,
        "parameter_persistence_elements": 32,
    }
    with Twins(build, **options) as twins:
        twins.train()
        counters = zero.counters(twins.model)
        assert counters["peak_live_elements"] <= 3 * 32 * 32
        assert counters["prefetch_hits"] > counters["misses"] > 0


def test_replicas_a_group_of_another_backend_and_a_group_of_one():
    gloo = dist.new_group(backend="gloo")
    with Twins(perceptron, group=gloo, shard_ranks=1, **MIXED) as twins:
        twins.train()
    alone, _ = dist.new_subgroups(1)
    model = zero.shard(nn.ParameterList([torch.full((30,), float(dist.get_rank()))]), group=alone)
    model[0].sum().backward()
    torch.optim.SGD(model.parameters(), 1).step()
    assert model[0].tolist() == [dist.get_rank() - 1] * 30
    zero.close(model)


def test_frozen_sparse_channels_last_and_autocast():
    class Assorted(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(9, 16, sparse=True)
            self.convolution = nn.Conv2d(4, 4, 2).to(memory_format=torch.channels_last)
            self.frozen = nn.Linear(4, 30).requires_grad_(False)
            self.codes = nn.Parameter(torch.arange(30), requires_grad=False)
            self.mask = nn.Parameter(torch.arange(30) % 2 == 0, requires_grad=False)

        def forward(self, words):
            hidden = self.convolution(self.embedding(words).view(-1, 4, 2, 2)).flatten(1)
            with torch.autocast("cpu"):
                return self.frozen(hidden).float() * self.codes / 30

    def loss_of(model, generator):
        return model(torch.randint(9, (5,), generator=generator)).square().mean()

    def make(model):
        return torch.optim.SGD(model.parameters(), 0.1)

    with Twins(Assorted, loss_of, optimizer=make, **MIXED) as twins:
        twins.tolerance = {"rtol": 0.004, "atol": 2e-4}  # the twin takes its mean in bf16
        twins.train()
        twins.model.frozen.weight.requires_grad_()
        with pytest.raises(shardcoll.StateError, match='"frozen.weight" was frozen'):
            twins.optimizer.step()


def test_complex_views_and_weights_that_hooks_derive():
    def build():
        model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
        model.register_parameter("modes", nn.Parameter(torch.randn(5, 5, 2)))
        return model

    def derive(model):
        with pytest.warns(FutureWarning):
            nn.utils.weight_norm(model[0])
        prune.l1_unstructured(model[1], "weight", 0.5)

    def loss_of(model, generator):
        spectrum = torch.fft.rfft(model(torch.randn(5, 8, generator=generator)))
        return torch.fft.irfft(spectrum * torch.view_as_complex(model.modes)).square().mean()

    with Twins(build, loss_of, alter=derive, **MIXED) as twins:
        twins.train()


def test_an_optimizers_own_hooks_and_tables_see_what_they_would():
    class Lookahead(torch.optim.SGD):
        @torch.no_grad()
        def step(self):
            slow = vars(self).setdefault("slow", {})
            for parameter in self.param_groups[0]["params"]:
                slow.setdefault(parameter, parameter.clone())
                slow[parameter].lerp_(parameter - parameter.grad, 0.1)
                parameter.lerp_(slow[parameter], 0.5)

    def make(model):
        def after(*_):
            seen.append(torch.cat([model[0].weight.flatten(), model[0].bias]).detach())
            model[0].bias.data.clamp_(-0.1, 0.1)

        optimizer = Lookahead(model.parameters())
        optimizer.register_step_pre_hook(lambda *_: clip(model.parameters(), 0.01))
        optimizer.register_step_post_hook(after)
        return optimizer

    seen, clip = [], nn.utils.clip_grad_value_
    with Twins(perceptron, optimizer=make, **MIXED) as twins:
        twins.train()
        torch.testing.assert_close(seen[::2], seen[1::2])


def test_a_step_after_every_pass_draws_a_warning_if_passes_should_add_up():
    with Twins(perceptron, accumulation_steps=4) as twins:
        with pytest.warns(UserWarning, match="accumulation_steps is 4"):
            twins.train(3, weight=1 / 4)


def test_a_gradient_penalty():
    def loss_of(model, generator):
        inputs = torch.randn(5, 8, generator=generator, requires_grad=True)
        wrt = inputs, model[0].weight
        slopes = torch.autograd.grad(model(inputs).square().sum(), wrt, create_graph=True)
        return sum(slope.square().mean() for slope in slopes) / 100

    with Twins(perceptron, loss_of, **NOTHING_PERSISTS) as twins:
        twins.train()


def test_fp16_skips_a_step_that_overflows():
    config = {"fp16": {"enabled": True, "initial_scale_power": 17, "hysteresis": 1}}
    model = zero.shard(nn.ParameterList([torch.ones(40)]), config, stage=3, **MIXED)
    optimizer = torch.optim.SGD(model.parameters(), 2**-4)
    seen = []
    for _ in range(4):
        zero.scale_loss(model, model[0].float().sum()).backward()
        optimizer.step()
        seen.append((model[0][39].item(), math.isfinite(zero.gradient_norm(model))))
    assert seen == [(1, False), (1, False), (1 - 2**-4, True), (1 - 2**-3, True)]
    model[0].sum().backward()
    with pytest.raises(shardcoll.StateError, match="scale_loss"):
        optimizer.step()
    zero.close(model)
