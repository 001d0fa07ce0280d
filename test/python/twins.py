"""A sharded model beside its unsharded twin, which works through every rank's batch by itself."""

import copy

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import shardcoll.torch as zero

NOTHING_PERSISTS = {"parameter_persistence_elements": 0}
MIXED = {"parameter_persistence_elements": 20}  # the perceptron's weights are sharded


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def seeded(*numbers):
    return torch.Generator().manual_seed(hash(numbers) % 2**32)


def perceptron(width=16):
    return nn.Sequential(nn.Linear(8, width), nn.LayerNorm(width), nn.Tanh(), nn.Linear(width, 3))


def regress(model, generator):
    inputs = torch.randn(5, 8, generator=generator).to(next(model.parameters()).dtype)
    return (model(inputs).float() - torch.randn(5, 3, generator=generator)).square().mean()


class Language(nn.Module):
    """Attention uses out_proj's weight without calling that module."""

    def __init__(self, reentrant=None):
        super().__init__()
        self.embedding = nn.Embedding(11, 8)
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(8, 2, 16, 0.0) for _ in range(2))
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.embedding.weight
        self.reentrant = reentrant

    def forward(self, words):
        hidden = self.embedding(words)
        for layer in [*self.layers, self.layers[0]]:
            if self.reentrant is None:
                hidden = layer(hidden)
            else:
                hidden = checkpoint(layer, hidden, use_reentrant=self.reentrant)
        return self.head(hidden)


def predict(model, generator):
    words = torch.randint(11, (6,), generator=generator)
    return nn.functional.cross_entropy(model(words[:-1]), words[1:])


class Twins:
    """`loss_of(model, generator)` draws its batch from the generator. `alter` gets each copy."""

    def __init__(self, build, loss_of=regress, config=None, optimizer=sgd, alter=id, **options):
        torch.manual_seed(0)
        self.plain = build()
        self.model = copy.deepcopy(self.plain)
        alter(self.plain)
        alter(self.model)
        if dist.get_rank() > 0:  # only rank 0's values may count
            for parameter in self.model.parameters():
                parameter.data.fill_(3)
        zero.shard(self.model, config, **options)
        self.run = self.model
        self.loss_of = loss_of
        self.optimizer = optimizer(self.model)
        self.plain_optimizer = optimizer(self.plain)
        self.tolerance = {"rtol": 1e-4, "atol": 1e-5}
        self.passes = 0

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        if error is None:
            self.compare()
            zero.close(self.model)

    def backward(self, weight=1.0, backward=torch.Tensor.backward):
        """One pass on both. The twin's gradients count `weight` times."""
        self.passes += 1
        ranks = dist.get_world_size()
        loss = self.loss_of(self.run, seeded(self.passes, dist.get_rank()))
        backward(loss)
        for rank in range(ranks):
            expected = self.loss_of(self.plain, seeded(self.passes, rank))
            (expected * weight / ranks).backward()
            if rank == dist.get_rank():
                torch.testing.assert_close(loss, expected, **self.tolerance)
        return loss.detach()

    def step(self):
        for optimizer in (self.optimizer, self.plain_optimizer):
            optimizer.step()
            optimizer.zero_grad()

    def train(self, steps=3, **options):
        before = [parameter.detach().clone() for parameter in self.plain.parameters()]
        for _ in range(steps):
            self.backward(**options)
            self.step()
        assert not all(map(torch.equal, before, self.plain.parameters())), "nothing was learnt"

    def compare(self):
        own = {name: tensor.detach().clone() for name, tensor in self.model.named_parameters()}
        torch.testing.assert_close(own, dict(self.plain.named_parameters()), **self.tolerance)
