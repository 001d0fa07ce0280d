"""The failures that people reported of other libraries, each against unsharded training."""

import pytest
import torch
import torch.distributed as dist
import torch.utils.checkpoint
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import shardcoll
import shardcoll.torch as zero
from twins import NOTHING_PERSISTS, Twins, perceptron, seeded, sgd

pytestmark = pytest.mark.ranks(2, full=(3,))

# ---- DeepSpeed 6719: LayerNorm under torch.compile and compiled autograd ----

WITH_A_TRAILING_COMMA = """{
    "train_batch_size": 32,
    "zero_optimization": {"stage": 3, "overlap_comm": false, "reduce_scatter": false},
}"""


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1 = nn.Linear(784, 128)  # just too large to persist
        self.norm = nn.LayerNorm(128)
        self.fc2 = nn.Linear(128, 10)

    def forward(self, images):
        return self.fc2(self.norm(torch.relu(self.fc1(images.flatten(1)))))


def classify(model, generator):
    images = torch.randn(4, 28, 28, generator=generator)
    return nn.functional.cross_entropy(model(images), torch.randint(10, (4,), generator=generator))


@pytest.mark.parametrize(
    ("backend", "threshold", "compiles_forward", "compiles_backward"),
    [
        ("inductor", None, True, True),
        ("aot_eager", 0, True, True),
        ("aot_eager", 0, False, True),
        ("aot_eager", 0, True, False),
        pytest.param("inductor", 0, True, True, marks=pytest.mark.full),
        pytest.param("inductor", 0, True, False, marks=pytest.mark.full),
    ],
)
def test_layer_norm_compiled(backend, threshold, compiles_forward, compiles_backward, tmp_path):
    from torch._dynamo import compiled_autograd, utils

    def backward(loss):
        if not compiles_backward:
            return loss.backward()
        with compiled_autograd._enable(torch.compile(backend=backend)):
            loss.backward()

    torch.compiler.reset()
    utils.counters.clear()
    (config := tmp_path / "ds_config.json").write_text(WITH_A_TRAILING_COMMA)
    options = {} if threshold is None else NOTHING_PERSISTS
    with Twins(Classifier, classify, config, **options) as twins:
        if compiles_forward:
            twins.run = torch.compile(twins.model, backend=backend, fullgraph=True)
        twins.train(2, backward=backward)
        graphs = utils.counters["stats"]["unique_graphs"]
        twins.train(2, backward=backward)
        assert utils.counters["stats"]["unique_graphs"] == graphs > 0, "it compiles at every step"
        assert (utils.counters["compiled_autograd"]["captures"] > 0) == compiles_backward
        for _ in range(2):  # from the second on, each .grad is there already
            twins.backward(backward=backward)
        twins.step()
        assert zero.counters(twins.model)["gathers"] > 0
        assert twins.model.norm.weight.shape == (128,)


def test_a_whole_step_in_one_compiled_function():
    def step(model, optimizer, inputs):
        model(inputs).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    def build():
        return nn.Sequential(nn.Linear(8, 6, bias=False), nn.LayerNorm(6, bias=False))

    torch.compiler.reset()
    with Twins(build, optimizer=adamw, parameter_persistence_elements=6) as twins:
        with torch._dynamo.config.patch(compiled_autograd=True):
            compiled = torch.compile(step, backend="aot_eager")
            for number in range(3):
                batches = torch.randn(dist.get_world_size(), 5, 8, generator=seeded(number))
                compiled(twins.model, twins.optimizer, batches[dist.get_rank()])
                step(twins.plain, twins.plain_optimizer, batches)


def test_hugging_faces_gpt2_compiled_with_checkpointing():
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
    from transformers import GPT2Config, GPT2LMHeadModel

    def build():
        sizes = {"n_layer": 1, "n_embd": 16, "n_head": 2, "vocab_size": 50, "n_positions": 12}
        dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
        model = GPT2LMHeadModel(GPT2Config(**sizes, **dropout, use_cache=False))
        for block in model.transformer.h:
            block.mlp = checkpoint_wrapper(block.mlp)
        return model

    def loss_of(model, generator):
        tokens = torch.randint(50, (2, 9), generator=generator)
        return model(tokens, labels=tokens).loss

    torch.compiler.reset()
    config = {"zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": "auto"}}
    with Twins(build, loss_of, config) as twins:
        twins.train(1)
        twins.run = torch.compile(twins.model, backend="aot_eager")
        twins.train(2)
        assert type(twins.model.lm_head.weight) is not nn.Parameter


def test_a_compiled_graph_gathers_again_for_its_backward_pass():
    def build():
        return nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 64), nn.Linear(64, 3))

    def note(tensor):
        saved.append(tensor.numel())
        return tensor

    torch.compiler.reset()
    saved = []
    with Twins(build, **NOTHING_PERSISTS) as twins:
        twins.run = torch.compile(twins.model, backend="aot_eager", fullgraph=True)
        twins.train(1)
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            twins.run(torch.randn(5, 8))
        assert max(saved) == 5 * 64


def test_a_graph_is_compiled_anew_between_two_passes():
    torch.compiler.reset()
    with Twins(perceptron, **NOTHING_PERSISTS) as twins:
        twins.backward()
        twins.run = torch.compile(twins.model, backend="aot_eager", fullgraph=True)
        twins.train(1)


def test_compiled_slices_of_any_length_and_graph_breaks():
    class Positions(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Parameter(torch.randn(12, 8))
            self.weight = nn.Parameter(torch.randn(3, 8))

        def forward(self, inputs):
            transposed = self.weight.t()
            inputs = inputs + self.table[1 : len(inputs) + 1]
            torch._dynamo.graph_break()
            return inputs @ transposed

    def loss_of(model, generator):
        length = int(torch.randint(2, 11, (), generator=generator))
        return model(torch.randn(length, 8, generator=generator)).tanh().mean()

    torch.compiler.reset()
    with Twins(Positions, loss_of, **NOTHING_PERSISTS) as twins:
        twins.run = torch.compile(twins.model, backend="aot_eager", dynamic=True)
        twins.train()


# ---- ColossalAI 1092: weights that were released while the backward pass needed them ----


class Tagger(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.embedding = nn.Embedding(20, 12)
        self.recurrent = layer(12, 16, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(32, 1)

    def forward(self, words, lengths):
        self.recurrent.flatten_parameters()
        packed = pack_padded_sequence(self.embedding(words), lengths, True, enforce_sorted=False)
        return self.head(pad_packed_sequence(self.recurrent(packed)[0], True)[0])


def tag(model, generator):
    words = torch.randint(20, (3, 7), generator=generator)
    return (model(words, torch.randint(1, 8, (3,), generator=generator)) - 1).square().mean()


@pytest.mark.parametrize(("layer", "stage"), [(nn.GRU, 3), (nn.GRU, 2), (nn.LSTM, 3)])
def test_a_bidirectional_recurrent_layer_with_packed_sequences(layer, stage):
    options = {"communication_dtype": torch.float32, "predivide_factor": 2, **NOTHING_PERSISTS}
    options["bucket_bytes"] = 25e6 if stage == 2 else 4000
    with Twins(lambda: Tagger(layer), tag, stage=stage, max_reuse_elements=0, **options) as twins:
        twins.train()
        parameters = len(list(twins.model.parameters()))
        assert zero.counters(twins.model)["gathers"] <= 3 * 3 * parameters, "one at each time step"


# ---- Generation with tensor parallelism: q, k and v were empty when they were fused ----


def attention():
    return nn.ModuleDict({name: nn.Linear(10, 6) for name in "qkv"})


def attend(model, generator):
    inputs = torch.randn(4, 10, generator=generator)
    return ((model.q(inputs) @ model.k(inputs).T).softmax(-1) @ model.v(inputs)).square().mean()


@pytest.mark.parametrize("dim", [0, 1])
def test_slices_of_q_k_and_v_are_fused_without_gathering_them(dim):
    with Twins(attention, attend, parameter_persistence_elements=10, prefetch_elements=0) as twins:
        twins.train()
        half = dist.get_rank() % 2
        parts = [twins.plain[name].weight.detach().chunk(2, dim)[half] for name in "qkv"]
        length = parts[0].shape[dim]
        fused = torch.zeros_like(torch.cat(parts, dim))
        before = zero.counters(twins.model)
        for name, out in zip("qkv", fused.chunk(3, dim), strict=True):
            zero.gather_slice(twins.model[name].weight, dim, half * length, length, out=out)
        after = zero.counters(twins.model)
        torch.testing.assert_close(fused, torch.cat(parts, dim))
        assert after["gathers"] == before["gathers"]
        assert after["gathered_bytes"] - before["gathered_bytes"] == fused.nbytes

        weight = twins.model.q.weight
        odd = torch.empty(parts[0].T.shape, dtype=torch.float64).T
        zero.gather_slice(weight, dim - 2, (half - 2) * length, length, out=odd)
        torch.testing.assert_close(odd.float(), parts[0])
        with pytest.raises(shardcoll.ArgumentError, match=r'"q.weight" is \[.*out is'):
            zero.gather_slice(weight, dim, 0, length, out=fused)


def test_weights_that_are_fused_unannounced_are_gathered_and_their_address_is_refused():
    with Twins(attention, attend, parameter_persistence_elements=10) as twins:
        twins.train()
        fused = [torch.cat([m[n].weight.data for n in "qkv"]) for m in (twins.model, twins.plain)]
        torch.testing.assert_close(*fused)
        with pytest.raises(shardcoll.StateError, match='"k.weight" is sharded'):
            twins.model.k.weight.data_ptr()


def test_one_rank_generates_with_one_gather_for_all_tokens():
    options = {"max_reuse_elements": 0, "prefetch_elements": 0, **NOTHING_PERSISTS}
    with Twins(attention, attend, **options) as twins:
        twins.train(1)
        if dist.get_rank() == 1:
            before = zero.counters(twins.model)["gathers"]
            with zero.gathered(twins.model), torch.inference_mode():
                for token in range(5):
                    outputs = [
                        attend(m, torch.manual_seed(token)) for m in (twins.model, twins.plain)
                    ]
                    torch.testing.assert_close(*outputs)
            assert zero.counters(twins.model)["gathers"] - before == 6
        twins.train(1)


# ---- DeepSpeed 2700: a parameter of 3 elements misaligned all that followed it ----


class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.three = nn.Parameter(torch.randn(3))
        self.first = nn.Linear(8, 17)
        self.second = nn.Linear(17, 3)

    def forward(self, inputs):
        return self.second(self.first(inputs).tanh()) * self.three


@torch.library.custom_op("tests::address_of", mutates_args=())
def address_of(tensor: torch.Tensor) -> int:
    """As a kernel gets it."""
    return tensor.data_ptr()


class WithMasters:
    """Mixed precision by hand: the reference for a 16-bit model's optimizer."""

    def __init__(self, model, make):
        self.pairs = [(p, nn.Parameter(p.detach().float())) for p in model.parameters()]
        self.inner = make([master for _, master in self.pairs])
        self.zero_grad = model.zero_grad

    @torch.no_grad()
    def step(self):
        for parameter, master in self.pairs:
            master.grad = parameter.grad.float()
        self.inner.step()
        for parameter, master in self.pairs:
            parameter.copy_(master)


@pytest.mark.parametrize("stage", [2, 3])
def test_bf16_parameters_are_aligned_whatever_comes_before_them(stage):
    config = {
        "bf16": {"enabled": True},
        "data_types": {"grad_accum_dtype": "bf16"},
        "zero_optimization": {"stage": stage, "param_persistence_threshold": 60},
        "communication_data_type": "bfp16",
    }
    with Twins(Shifted, config=config) as twins:
        twins.plain.bfloat16()
        twins.plain_optimizer = WithMasters(twins.plain, lambda p: torch.optim.SGD(p, 0.1, 0.9))
        twins.tolerance = {"rtol": 0.02, "atol": 0.004}
        twins.train(5)
        resident = [p for p in twins.model.parameters() if type(p) is nn.Parameter]
        assert [parameter.data_ptr() % 256 for parameter in resident] == [0] * (7 - stage)
        if stage == 3:
            assert address_of(twins.model.first.weight) % 256 == 0


def test_steps_that_are_too_small_for_bf16_add_up_in_the_master():
    def build():
        return nn.ParameterList([torch.ones(7), torch.ones(300)])

    model = zero.shard(build(), dtype=torch.bfloat16, parameter_persistence_elements=10)
    optimizer = torch.optim.SGD(model.parameters(), lr=2**-11)
    for _ in range(16):
        (model[0].sum() + model[1].sum()).backward()
        optimizer.step()
    assert {value for parameter in model for value in parameter.tolist()} == {1 - 2**-7}
    zero.close(model)


# ---- DeepSpeed 4808 and 7998: ranks pick different experts ----


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(8, 12)
        self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(12))

    def forward(self, inputs, chosen):
        for expert in chosen:
            inputs = inputs + self.gate(inputs).softmax(-1)[:, [expert]] * self.experts[expert](
                inputs
            )
        return inputs


def route(model, generator):
    """Any number of experts, in any order. The last is never used."""
    count = int(torch.randint(1, 11, (), generator=generator))
    chosen = torch.randperm(11, generator=generator)[:count].tolist()
    return model(torch.randn(4, 8, generator=generator), chosen).square().mean()


def adamw(model):
    return torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1, eps=1e-4)


@pytest.mark.parametrize(("stage", "optimizer"), [(1, sgd), (2, adamw), (3, adamw)])
def test_ranks_pick_different_experts_and_log_their_loss(stage, optimizer):
    options = {"stage": stage, "bucket_bytes": 1, **NOTHING_PERSISTS}
    with Twins(Mixture, route, optimizer=optimizer, **options) as twins:
        for _ in range(6):
            dist.all_reduce(twins.backward())
            twins.step()
        assert twins.model.experts[11].weight not in twins.optimizer.state


def test_experts_under_reentrant_checkpoints_are_still_one_pass():
    class Checkpointed(Mixture):
        def forward(self, inputs, chosen):
            inputs.requires_grad_()
            for expert in chosen:
                inputs = torch.utils.checkpoint.checkpoint(
                    super().forward, inputs, [expert], use_reentrant=True
                )
            return inputs

    with Twins(Checkpointed, route, bucket_bytes=1, **NOTHING_PERSISTS) as twins:
        for _ in range(4):
            dist.all_reduce(twins.backward())
            twins.step()


def test_ranks_make_different_numbers_of_passes():
    with Twins(Mixture, route, bucket_bytes=1, gradient_op="sum", **NOTHING_PERSISTS) as twins:
        for rank in range(dist.get_world_size()):
            for number in range(2 * rank):
                route(twins.plain, torch.manual_seed(10 * rank + number)).backward()
                if rank == dist.get_rank():
                    route(twins.model, torch.manual_seed(10 * rank + number)).backward()
        twins.step()
