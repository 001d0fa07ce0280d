"""What happens to a program that touches a sharded model in any other way than training."""

import copy
import gc
import io
import math
import weakref

import pytest
import torch
import torch.distributed as dist
from torch import nn

import shardcoll
import shardcoll.torch as zero
from shardcoll.torch.sharding._sharding import sharding_of
from twins import MIXED, NOTHING_PERSISTS, Language, Twins, perceptron, predict, regress, seeded

pytestmark = pytest.mark.ranks(2, full=(3, 4, "2x2"))


# ---- Gradients ----


@pytest.mark.parametrize(("order", "stage"), [(2, 3), (1, 0), (math.inf, 2)])
def test_pytorchs_own_clipping(order, stage):
    with Twins(perceptron, stage=stage, **MIXED) as twins:
        for _ in range(2):
            twins.backward()
            both = twins.model, twins.plain
            norms = [nn.utils.clip_grad_norm_(each.parameters(), 0.2, order) for each in both]
            torch.testing.assert_close(*norms)
            for each in both:
                nn.utils.clip_grad_value_(each.parameters(), 0.01)
            twins.step()


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("looks", [False, True])
def test_zero_grad_drops_gradients_without_a_step(set_to_none, looks):
    with Twins(perceptron, **MIXED) as twins:
        twins.backward()
        if looks:
            nn.utils.clip_grad_norm_(twins.model.parameters(), 1)
        twins.optimizer.zero_grad(set_to_none)
        twins.plain_optimizer.zero_grad()
        twins.train(2)


def test_other_uses_of_a_gradient_are_refused_by_name():
    with Twins(perceptron, **MIXED) as twins:
        twins.backward()
        gradient = twins.model[3].weight.grad
        assert gradient.shape == (3, 16)
        for use in (gradient.clone, gradient.sum, lambda: gradient.mul_(torch.ones(16))):
            with pytest.raises(shardcoll.UnsupportedError, match='"3.weight" is sharded'):
                use()
        with pytest.raises(shardcoll.StateError, match="gradients would be lost"):
            zero.save(twins.model, "never written")
        twins.step()
        with pytest.raises(shardcoll.StateError, match='"3.weight" ended'):
            gradient.norm()


def test_gradients_that_are_set_by_hand_are_refused_and_can_be_added():
    with Twins(perceptron, **MIXED) as twins:
        weight = twins.model[3].weight
        weight.grad = torch.ones(3, 16)
        for use in twins.optimizer.step, twins.backward:
            with pytest.raises(shardcoll.StateError, match='"3.weight" .* cannot be set'):
                use()
        weight.grad = None
        for model in twins.model, twins.plain:
            torch.autograd.backward(model[3].weight, torch.ones(3, 16))
        with pytest.raises(shardcoll.UnsupportedError, match="cannot be replaced"):
            weight.grad.data = torch.zeros(3, 16)
        twins.step()


def test_gradients_that_one_rank_zeroes_are_a_mismatch():
    with Twins(perceptron, **MIXED) as twins:
        twins.backward()
        if dist.get_rank() == 1:
            twins.model[3].zero_grad()
        with pytest.raises(shardcoll.MismatchError, match='some ranks would step .* "3.weight"'):
            twins.optimizer.step()
        for model in twins.model, twins.plain:
            model[3].zero_grad()
        twins.step()


def test_parameters_that_came_after_shard_are_refused(shared_path):
    model = zero.shard(perceptron(), **MIXED)
    loose = nn.Parameter(torch.ones(7))
    (regress(model, seeded(0)) + loose.sum()).backward()
    with pytest.raises(shardcoll.UnsupportedError, match=r"one of shape \[7\] that is not"):
        torch.optim.SGD([loose, *model.parameters()]).step()
    torch.optim.SGD([loose]).step()
    for other in nn.Sequential(model), model[0]:
        with pytest.raises(shardcoll.ArgumentError, match='"0.weight" of this'):
            zero.save(other, shared_path)
    model[3] = nn.Linear(16, 3)
    regress(model, seeded(0)).backward()
    for use in torch.optim.SGD(model[3].parameters()).step, lambda: zero.save(model, shared_path):
        with pytest.raises(shardcoll.StateError, match='"3.weight" was added or replaced'):
            use()
    zero.close(model)


def test_an_optimizer_in_the_backward_pass_is_refused():
    with Twins(perceptron, **MIXED) as twins:
        hook = twins.model[3].bias.register_post_accumulate_grad_hook(lambda _: None)
        with pytest.raises(shardcoll.UnsupportedError, match='"3.bias" .* post_accumulate'):
            twins.backward()
        hook.remove()
        twins.train(1)


def test_a_step_that_has_raised_can_be_taken_again():
    class Fickle(torch.optim.SGD):
        problems = [MemoryError()]

        def step(self):
            if self.problems:
                raise self.problems.pop()
            super().step()

    with Twins(perceptron, **MIXED) as twins:
        twins.optimizer = Fickle(twins.model.parameters(), lr=0.1, momentum=0.9)
        twins.backward()
        with pytest.raises(MemoryError):
            twins.optimizer.step()
        twins.step()
        twins.train(2)


def test_two_optimizers_step_in_one_update():
    def two(model):
        return [
            torch.optim.SGD(model[0].parameters(), 0.1),
            torch.optim.Adam(model[1:].parameters()),
        ]

    with Twins(perceptron, optimizer=two, **MIXED) as twins:
        twins.backward()
        with zero.update(twins.model):
            for optimizer in twins.optimizer + twins.plain_optimizer:
                optimizer.step()
        twins.plain.zero_grad()
        twins.backward()
        twins.optimizer[0].step()
        twins.plain_optimizer[0].step()
        with pytest.raises(shardcoll.StateError, match="step of another optimizer"):
            twins.optimizer[1].step()


def test_a_backward_pass_after_the_step_is_refused():
    with Twins(perceptron, **NOTHING_PERSISTS) as twins:
        stale = regress(twins.model, seeded(0))
        twins.train(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            stale.backward()


def test_an_optimizer_that_is_not_elementwise_or_has_another_ranks_state_is_refused():
    with Twins(perceptron, **MIXED) as twins:
        twins.train(1)
        with pytest.raises(shardcoll.UnsupportedError, match="Adafactor is not elementwise"):
            torch.optim.Adafactor(twins.model.parameters()).step()
        states = [None] * dist.get_world_size()
        dist.all_gather_object(states, twins.optimizer.state_dict())
        twins.optimizer.load_state_dict(states[dist.get_rank() - 1])
        with pytest.raises(shardcoll.StateError, match="another rank's part"):
            twins.optimizer.step()
        twins.optimizer.load_state_dict(states[dist.get_rank()])
        twins.train(1)


# ---- Touching parameters ----


def saved_and_loaded(tensor):
    torch.save(tensor, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def in_inference_mode(tensor):
    with torch.inference_mode():
        return tensor.t().reshape(-1).to(tensor.dtype).contiguous() + tensor.reshape(-1)


READS = [
    lambda w: w.data[2:, ::3].t(),
    lambda w: w.detach().chunk(3)[1].unbind()[1],
    lambda w: w.detach().view(torch.int16)[1:, 3:],
    lambda w: w.detach().expand(2, -1, -1).diagonal(),
    lambda w: w.detach().unsafe_chunk(2)[1],
    lambda w: torch.ops.aten._unsafe_view(w.detach(), (-1,)),
    lambda w: torch.view_as_complex(w.detach().view(16, 4, 2)).conj(),
    lambda w: torch.view_as_complex(w.detach().view(16, 4, 2)).conj().imag,
    lambda w: w[w > 0].detach(),
    lambda w: w[3, 4].item(),
    lambda w: w.tolist(),
    lambda w: w.detach().numpy(),
    lambda w: torch.from_dlpack(w.detach()),
    lambda w: torch.ones_like(w),
    lambda w: torch.zeros(16, 8).copy_(w.detach()),
    lambda w: copy.deepcopy(w).detach(),
    lambda w: saved_and_loaded(w).detach(),
    in_inference_mode,
]


def test_reads_of_any_kind_are_right_and_stay_so_while_others_are_gathered():
    def build():
        return nn.Sequential(
            nn.Linear(8, 16), *(nn.Linear(*s) for s in [(16, 8), (8, 16)] * 3), nn.Linear(16, 3)
        )

    with Twins(build, max_reuse_elements=0, **NOTHING_PERSISTS) as twins:
        results = [read(twins.model[0].weight) for read in READS]
        regress(twins.model, seeded(0))  # which reuses the memory
        for read, result in zip(READS, results, strict=True):
            result = result.clone() if isinstance(result, torch.Tensor) else result
            torch.testing.assert_close(result, read(twins.plain[0].weight))
        weight = twins.model[0].weight
        assert isinstance(weight, nn.Parameter) and weight.is_leaf and '"0.weight"' in repr(weight)


def test_writes_addresses_and_moves_are_refused_by_name():
    with Twins(perceptron, **MIXED) as twins:
        weight = twins.model[0].weight
        for touch in (
            lambda: weight.data.zero_(),
            lambda: weight.detach()[0].add_(1),
            lambda: torch.add(torch.ones(16, 8), 1, out=weight.detach()),
            lambda: torch._foreach_zero_([weight.detach()]),
            lambda: setattr(weight, "data", torch.ones(16, 8)),
            lambda: torch.Tensor.data_ptr(weight.t()),
            lambda: torch.utils.dlpack.to_dlpack(weight.detach()),
            lambda: dist.broadcast(weight.detach(), 0),
            lambda: torch.empty(0).set_(weight.detach()),
            lambda: twins.model.load_state_dict(twins.plain.state_dict()),
            twins.model.double,
        ):
            with pytest.raises(RuntimeError, match='"0.weight" is sharded'):
                touch()
        assert twins.model.to("cpu").float() is twins.model
        twins.train(2)
        bias = twins.model[0].bias
        place, bias.data = bias.data, bias.data.clone()
        with pytest.raises(shardcoll.StateError, match='"0.bias" has been given other memory'):
            twins.optimizer.step()
        bias.data = place


@pytest.mark.parametrize("stage", [0, 2, 3])
def test_writes_in_an_update_and_to_persistent_parameters_last(stage):
    with Twins(perceptron, stage=stage, **MIXED) as twins:
        twins.train(1)
        other = perceptron().state_dict()
        with zero.update(twins.model):
            for model in (twins.model, twins.plain):
                model.load_state_dict(other)
                model[0].weight.data[3].clamp_(-0.1, 0.1)
        twins.train(1)
        for model in (twins.model, twins.plain):
            model[1].weight.data.mul_(2)
        twins.train(1)


def test_writes_on_one_rank_are_a_mismatch():
    model = zero.shard(perceptron(1024), parameter_persistence_elements=1024)
    optimizer = torch.optim.SGD(model.parameters())
    for parameter, name in (model[0].weight, "0.weight"), (model[1].bias, "1.bias"):
        with pytest.raises(shardcoll.MismatchError, match=f'only a part of parameter "{name}"'):
            with zero.update(model):
                if dist.get_rank() == 0:
                    parameter.data.fill_(1)
    model[1].weight.data.mul_(1 + min(dist.get_rank(), 1))
    with pytest.raises(shardcoll.MismatchError, match='different values of parameter "1.weight"'):
        optimizer.step()
    dist.broadcast(model[1].weight.data, 0)
    optimizer.step()
    regress(model, seeded(0)).backward()
    with pytest.raises(shardcoll.StateError, match='"3.bias" was written after its step'):
        with zero.update(model):
            optimizer.step()
            model[3].bias.data.zero_()
    zero.close(model)


def test_a_step_inside_gathered_and_a_read_inside_update_are_refused():
    with Twins(perceptron, **MIXED) as twins:
        twins.backward()
        with zero.gathered(twins.model[3]), pytest.raises(shardcoll.StateError, match="3.weight"):
            twins.optimizer.step()
        twins.step()
        with pytest.raises(shardcoll.StateError, match='"0.weight" cannot be gathered inside'):
            with zero.update(twins.model):
                twins.model[0].weight.sum()
        twins.train(1)


def test_a_state_dict_inside_gathered_is_ordinary():
    with Twins(Language, predict, **MIXED) as twins:
        with zero.gathered(twins.model):
            state = twins.model.state_dict()
        assert {type(tensor) for tensor in state.values()} == {torch.Tensor}
        assert state["head.weight"] is state["embedding.weight"]
        torch.testing.assert_close(state, twins.plain.state_dict())


@pytest.mark.parametrize("stage", [0, 3])
def test_memory_lasts_as_long_as_any_tensor_on_it(stage):
    with Twins(perceptron, stage=stage, **MIXED) as twins:
        twins.train(1)
        memory = weakref.ref(sharding_of(twins.model).model)
    if stage == 3:
        with pytest.raises(shardcoll.StateError, match='"0.weight" is gone'):
            regress(twins.model, seeded(0))
    array, expected = twins.model[1].weight.detach().numpy(), twins.plain[1].weight.detach().numpy()
    del twins
    gc.collect()
    torch.testing.assert_close(array, expected)
    assert memory() is not None
    del array
    gc.collect()
    assert memory() is None


# ---- Refusals ----


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"stag": 3}, "did you mean stage"),
        ({"stage": 4}, "stage"),
        ({"prefetch_elements": -1}, "prefetch_elements is -1"),
        ({"accumulation_steps": 1.5}, "whole number"),
        ({"dtype": "bf16"}, "torch.bfloat16"),
        ({"config": {"zero_optimization": {"stage": "three"}}}, "zero_optimization.stage"),
        ({"config": 3}, "path of a DeepSpeed configuration"),
    ],
)
def test_bad_options_change_nothing(options, words):
    model = perceptron()
    with pytest.raises(shardcoll.ArgumentError, match=words):
        zero.shard(model, **options)
    with pytest.raises(shardcoll.ArgumentError, match="is not sharded"):
        zero.counters(model)


def test_models_that_cannot_be_sharded_are_refused_by_name():
    overlapping, running = perceptron(), perceptron()
    overlapping[1].bias.data = overlapping[0].weight.data[3:5].view(-1)
    loss = regress(running, seeded(0))
    for model, words in [
        (overlapping, '"0.weight": it shares memory with "1.bias"'),
        (running, '"0.weight": a view, an autograd graph'),
        (nn.LazyLinear(3), '"weight": its lazy module'),
        (nn.Linear(3, 3, dtype=torch.cfloat), '"weight": it is torch.complex64'),
        (nn.Embedding(3, 3, max_norm=1), '"weight": with max_norm'),
        (nn.Tanh(), "no parameters"),
    ]:
        with pytest.raises(shardcoll.ArgumentError, match=words):
            zero.shard(model)
    loss.backward()
    with pytest.raises(shardcoll.MismatchError, match=r"0.weight.*\[17, 8\]"):
        zero.shard(perceptron(16 + min(dist.get_rank(), 1)))
