"""A GPU replays a call that keeps coming back, which must never stand in for another."""

import pytest
import torch

import gatherix as gx
from gatherix.nn import EmbeddingBags

#: Enough of one call for it to become a graph, then one that differs, and the first again.
ROUNDS = [*[False] * 12, True, False, True]


def rounds(device, make):
    """`make` gives a step whose tensors stay where they are, and which is told when to differ."""
    torch.manual_seed(0)
    index, x = torch.randint(40, (3000,)).to(device), torch.randn(3000, 2, 8).to(device)
    step, results = make(index, x), []
    for differs in ROUNDS:
        index.copy_(torch.randint(40, (3000,)))
        results.append(step(differs).detach().to("cpu", copy=True))
    return torch.stack(results)


def add(index, x):
    target = x.new_zeros(40, 2, 8)
    return lambda differs: gx.index_add_(target, 0, index, x, alpha=3 if differs else 2)


def patched_extreme(index, x):
    target, wide = x.new_zeros(40, 2, 8), index.view(-1, 1, 1).expand_as(x)
    return lambda differs: target.scatter_reduce_(0, wide, x, "amax", include_self=differs)


def strided_gather(index, x):
    return lambda differs: gx.index_select(x[::2] if differs else x[:1500], 0, index)


def attention(index, x):
    edges, rows = gx.EdgePlan(index, index.flip(0), 40), x[:40]
    return lambda differs: gx.dot_attention(rows, rows, rows, edges, scale=1.0 if differs else 0.5)


def training(option, value):
    def make(index, x):
        tables = EmbeddingBags([(40, 8)] * 2).to(x.device)
        optimizer = gx.optim.Adam(tables, lr=0.1)
        (group,), offsets = optimizer.param_groups, torch.arange(0, 3001, 10, device=x.device)
        usual = group[option]

        def step(differs):
            group[option] = value if differs else usual
            tables(index, offsets).backward(x[:150].view(150, 16))
            optimizer.step()
            return tables.weights[1]

        return step

    return make


STEPS = {
    "alpha": add,
    "include_self": patched_extreme,
    "strides": strided_gather,
    "scale": attention,
    "lr": training("lr", 0.2),
    "eps": training("eps", 0.1),
    "betas": training("betas", (0.9, 0.5)),
}


@pytest.mark.parametrize("change", STEPS)
def test_a_call_that_differs_in_one_thing_has_the_cpus_bits(change, cuda):
    with gx.patch_torch([cuda, "cpu"]):
        assert torch.equal(rounds(cuda, STEPS[change]), rounds("cpu", STEPS[change]))
