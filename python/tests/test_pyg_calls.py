"""The calls of PyTorch's that an unfused layer may make, against PyTorch's own."""

import pytest
import torch
from test_pyg import NoVaryingSums, deterministic
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.nn.functional import embedding, linear
from torch_geometric import HashTensor
from torch_geometric.nn import MessagePassing

from gatherix.pyg import accelerate

pytestmark = pytest.mark.filterwarnings("ignore:.*([Ss]parse|index_reduce|reduce argument)")


class Calling(MessagePassing):
    def forward(self, call, *args):
        return call(*args)


def spread(i):
    return i[:, None, None].expand(-1, 6, 5)


def assigned(x, key, values):
    x = x.clone()
    x[key] = values
    return x


def shifted(x, i):
    x[:5][i] = x[6:]
    return x


def matrix(y, layout=torch.sparse_coo):
    return y.detach()[:, :, 0].round().to_sparse(layout=layout)


#: `x` is [6, 6, 5], `y` is [9, 6, 5], and `i` has 9 entries below 5.
TRACEABLE = {
    "index_select": lambda x, y, i: x.index_select(1, i),
    "keywords": lambda x, y, i: torch.gather(input=x, axis=0, index=spread(i)),
    "gather": lambda x, y, i: x.gather(0, spread(i), sparse_grad=False),
    "take": lambda x, y, i: x.take(i.view(3, 3) - 2),
    "take_along_dim": lambda x, y, i: x.take_along_dim(i[None, :, None], 1),
    "take_along_dim, flat": lambda x, y, i: torch.take_along_dim(x, i.view(3, 3)),
    "repeat_interleave": lambda x, y, i: y.repeat_interleave(i, dim=0, output_size=21),
    "embedding": lambda x, y, i: embedding(i.view(3, 3), x[0]),
    "embedding, padded": lambda x, y, i: embedding(i, x[0], padding_idx=-2),
    "x[i, :]": lambda x, y, i: x[i - 2, :],
    "x[..., i]": lambda x, y, i: x[..., i],
    "x[i, 0]": lambda x, y, i: x[i, 0],
    "x[None, i, 1::2, i]": lambda x, y, i: x[None, i, 1::2, i],
    "x[1, ..., i, None]": lambda x, y, i: x[1, ..., i, None],
    "x[:, i, i]": lambda x, y, i: x[:, i[:, None], i],
    "x[list]": lambda x, y, i: x[[0, 0, 3]],
    "x[i] = y": lambda x, y, i: assigned(x, (i, slice(1, None)), y.detach()[:, 1:]),
    "index_put": lambda x, y, i: x.index_put((i, i), y[:, 0], accumulate=True),
    "index_add": lambda x, y, i: torch.index_add(x, 0, i, y, alpha=2),
    "index_copy": lambda x, y, i: x.index_copy(0, i, y.detach()),
    "index_reduce": lambda x, y, i: x.index_reduce(-3, i, y, "mean"),
    "scatter": lambda x, y, i: x.scatter(0, spread(i), y.detach()),
    "scatter, adding": lambda x, y, i: x.detach().scatter(0, spread(i), y.detach(), reduce="add"),
    "scatter_add_": lambda x, y, i: x.clone().scatter_add_(0, spread(i), y),
    **{
        f"scatter_reduce, {fold}, {counts}": lambda x, y, i, fold=fold, counts=counts: (
            x.scatter_reduce(0, spread(i), y, fold, include_self=counts)
        )
        for fold in ("sum", "mean", "prod")
        for counts in (True, False)
    },
}
CALLS = TRACEABLE | {
    "torch.index_select": lambda x, y, i: torch.index_select(x, 1, i),
    "repeat_interleave, flat": lambda x, y, i: torch.repeat_interleave(x, i[2:3]),
    "x[i[1], :, i]": lambda x, y, i: x[i[1], :, i],
    "x[mask, i]": lambda x, y, i: x[x[..., 0] > 0.5, i[:, None]],
    "x[i] = another part of x": lambda x, y, i: shifted(y.detach().clone(), i[:3]),
    "sparse.mm": lambda x, y, i: torch.sparse.mm(matrix(y), x[0]),
    "sparse @ dense": lambda x, y, i: matrix(y, torch.sparse_csr) @ x[0],
    "dense @ sparse": lambda x, y, i: torch.mm(y[0].T, mat2=matrix(y).t()),
    "spmm": lambda x, y, i: torch.spmm(matrix(y), x[0]),
    "linear": lambda x, y, i: linear(matrix(y), x[0].T, x[1, 1]),
}

#: Those that are left to PyTorch.
OTHERS = {
    "x[mask]": lambda x, y, i: x[x > 0.5],
    "x[True, i]": lambda x, y, i: x[True, i],
    "x[i] = 0": lambda x, y, i: assigned(x, i, 0),
    "x[i] = y": lambda x, y, i: assigned(x, i, y),
    "integers": lambda x, y, i: x * assigned(i, i, y.detach()[:, 0, 0].long())[:5],
    "scatter, of a value": lambda x, y, i: x.scatter(0, spread(i), value=2.0),
    "repeat_interleave": lambda x, y, i: x.repeat_interleave(2, 1),
    "an empty index": lambda x, y, i: x.gather(0, i[:0]),
    "ten dimensions": lambda x, y, i: x[(..., *[None] * 7)][i].index_select(1, i),
    "out": lambda x, y, i: torch.index_select(x.detach(), 0, i, out=y.new_empty(0)),
    "dense @ dense": lambda x, y, i: y @ x[0].T,
    "HashTensor": lambda x, y, i: HashTensor(i[:3] + 7, y[:3]).index_select(0, i[:2] + 7),
}


@pytest.fixture
def operands(device):
    x, y = (torch.rand(it, 6, 5, dtype=torch.float64, device=device) for it in (6, 9))
    i = torch.tensor([4, 0, 2, 4, 4, 1, 0, 2, 4], device=device)
    return x.requires_grad_(), y.requires_grad_(), i


def outcome(layer, call, operands):
    result = layer(call, *operands)
    if not result.requires_grad:
        return result
    loss = (result * result.detach().cos()).sum()
    return result, torch.autograd.grad(loss, operands[:2], materialize_grads=True)


@pytest.mark.parametrize("name", CALLS)
def test_a_call_is_pytorchs_and_repeats(name, operands):
    expected = outcome(Calling(), CALLS[name], [it.cpu() for it in operands])
    with NoVaryingSums():
        found = outcome(accelerate(Calling()), CALLS[name], operands)
    torch.testing.assert_close(found, expected, check_device=False)


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_call_keeps_its_meaning(name, operands):
    with deterministic():
        expected = outcome(Calling(), OTHERS[name], operands)
        found = outcome(accelerate(Calling()), OTHERS[name], operands)
    torch.testing.assert_close(found, expected)


def test_the_calls_compile_whole(operands):
    def every(*args):
        return torch.cat([call(*args).flatten() for call in TRACEABLE.values()])

    def watched(graph, _):
        def run(*args):
            with NoVaryingSums():
                return graph(*args)

        return make_boxed_func(run)

    layer = accelerate(Calling())
    compiled = torch.compile(layer, fullgraph=True, backend=aot_autograd(fw_compiler=watched))
    expected = outcome(layer, every, operands)
    torch.testing.assert_close(outcome(compiled, every, operands), expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y, i: torch.sparse.mm(matrix(y), x),
        lambda x, y, i: torch.sparse.mm(matrix(y), x[0].float()),
        lambda x, y, i: x[i, i[:4]],
        lambda x, y, i: x[i, i, i, i],
        lambda x, y, i: x.index_reduce(0, i, y[:, 1:], "mean"),
    ],
)
def test_a_wrong_call_is_pytorchs_error(call, operands):
    with pytest.raises(Exception) as expected:
        call(*operands)
    with pytest.raises(expected.type):
        accelerate(Calling())(call, *operands)
