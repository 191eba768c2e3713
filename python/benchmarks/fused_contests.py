"""As `contests`, for the fused operators and whole models."""

import copy
import functools
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from contests import Contest, compiled, deterministic, draw
from graphs import Graph
from timing import Call
from torch import Tensor

import gatherix

Function = Callable[..., Tensor]


def _both_passes(function: Function, inputs: Sequence[Tensor], grad: Tensor) -> Call:
    def call() -> object:
        result = function(*inputs)
        return result.detach(), *torch.autograd.grad(result, inputs, grad)

    return call


def _trained(ours: Function, theirs: Function, *inputs: Tensor) -> Contest:
    """Forward and backward, to every input."""
    grad = torch.randn_like(ours(*inputs))
    leaves = [it.requires_grad_() for it in inputs]
    own, eager, fused = (_both_passes(it, leaves, grad) for it in (ours, theirs, compiled(theirs)))
    return Contest(own, [], [eager], fused)


def _plan(graph: Graph) -> gatherix.EdgePlan:
    return gatherix.EdgePlan(graph.source, graph.target, graph.nodes)


def _csr_plan(matrix: Tensor) -> gatherix.EdgePlan:
    return gatherix.EdgePlan.from_csr(matrix.crow_indices(), matrix.col_indices(), matrix.shape[1])


def _sum(graph: Graph, messages: Tensor) -> Tensor:
    zeros = messages.new_zeros((graph.nodes, *messages.shape[1:]))
    return zeros.index_add_(0, graph.target, messages)


def _max(graph: Graph, messages: Tensor) -> Tensor:
    zeros = messages.new_zeros(graph.nodes, messages.shape[1])
    index = graph.target.unsqueeze(1).expand_as(messages)
    return zeros.scatter_reduce(0, index, messages, "amax", include_self=False)


def _softmax(graph: Graph, scores: Tensor) -> Tensor:
    powers = torch.exp(scores - _max(graph, scores.detach())[graph.target])
    return powers / _sum(graph, powers)[graph.target]


def spmm(graph: Graph, width: int, dtype: torch.dtype) -> Contest:
    """Forward only. gatherix and cuSPARSE are each handed the edges in CSR order."""
    x, weights = torch.randn(graph.nodes, width, dtype=dtype), torch.randn(graph.edges, dtype=dtype)
    matrix = graph.csr(weights)
    edges, in_order = _csr_plan(matrix), matrix.values()
    fused = compiled(lambda x, weights: _sum(graph, weights.unsqueeze(1) * x[graph.source]))
    return Contest(
        lambda: gatherix.spmm(x, edges, in_order),
        [],
        [lambda: torch.sparse.mm(matrix, x)],
        lambda: fused(x, weights),
    )


def sddmm(graph: Graph, width: int, *, csr: bool = False) -> Contest:
    """Forward only. cuSPARSE gives its results in CSR order, and gatherix only with `csr`."""
    (a, b), pattern = torch.randn(2, graph.nodes, width), graph.csr(torch.ones(graph.edges))
    edges = _csr_plan(pattern) if csr else _plan(graph)
    fused = compiled(lambda a, b: torch.sum(a[graph.source] * b[graph.target], 1))
    return Contest(
        lambda: gatherix.sddmm(a, b, edges),
        [],
        [lambda: torch.sparse.sampled_addmm(pattern, b, a.t(), beta=0)],
        lambda: fused(a, b),
    )


def weighted_sum(graph: Graph, row: Sequence[int], weight: Sequence[int]) -> Contest:
    """`row` is the shape of a node's features, and `weight` as much of it as an edge has."""
    edges, spare = _plan(graph), [1] * (len(row) - len(weight))
    return _trained(
        lambda x, weights: gatherix.spmm(x, edges, weights),
        lambda x, weights: _sum(graph, weights.view(-1, *weight, *spare) * x[graph.source]),
        torch.randn(graph.nodes, *row),
        torch.randn(graph.edges, *weight),
    )


def greatest(graph: Graph, width: int) -> Contest:
    ours = functools.partial(gatherix.spmm, edges=_plan(graph), reduce="max")
    return _trained(ours, lambda x: _max(graph, x[graph.source]), torch.randn(graph.nodes, width))


def softmax(graph: Graph, heads: int) -> Contest:
    plan = gatherix.IndexPlan(graph.target, graph.nodes)
    return _trained(
        lambda scores: gatherix.index_softmax(scores, 0, plan, graph.nodes),
        lambda scores: _softmax(graph, scores),
        torch.randn(graph.edges, heads),
    )


def attention(graph: Graph, form: str, heads: int, width: int) -> Contest:
    """`form` is `gat`, `gatv2` or `dot`, and `width` that of one head."""
    s, t, rows = graph.source, graph.target, (graph.nodes, heads, width)

    def attend(scores: Tensor, values: Tensor) -> Tensor:
        return _sum(graph, _softmax(graph, scores).unsqueeze(2) * values[s])

    def gat(left: Tensor, right: Tensor, values: Tensor) -> Tensor:
        return attend(F.leaky_relu(left[s] + right[t], 0.2), values)

    def gatv2(left: Tensor, right: Tensor, vector: Tensor) -> Tensor:
        return attend(torch.sum(vector * F.leaky_relu(left[s] + right[t], 0.2), 2), left)

    def dot(query: Tensor, key: Tensor, values: Tensor) -> Tensor:
        return attend(torch.sum(query[t] * key[s], 2) * width**-0.5, values)

    forms: dict[str, tuple[Function, Sequence[Sequence[int]]]] = {
        "gat": (gat, [rows[:2], rows[:2], rows]),
        "gatv2": (gatv2, [rows, rows, rows[1:]]),
        "dot": (dot, [rows, rows, rows]),
    }
    ours = functools.partial(getattr(gatherix, f"{form}_attention"), edges=_plan(graph))
    theirs, shapes = forms[form]
    return _trained(ours, theirs, *map(torch.randn, shapes))


class _TwoLayers(torch.nn.Module):
    def __init__(self, layer: Callable[[], torch.nn.Module]) -> None:
        super().__init__()
        self.first, self.second = layer(), layer()

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        result: Tensor = self.second(self.first(x, edges).relu(), edges)
        return result


def model(graph: Graph, layer: str, width: int, heads: int, *, backend: bool) -> Contest:
    """Two PyG layers, under `accelerate` or else the compiler `backend`. Each call sorts anew."""
    import torch_geometric.nn

    options = {"heads": heads} if heads > 1 else {}
    net = _TwoLayers(lambda: getattr(torch_geometric.nn, layer)(width, width // heads, **options))
    x, edge_index = torch.randn(graph.nodes, width), torch.stack([graph.source, graph.target])

    def step(change: Callable[[torch.nn.Module], Function], edges: Tensor = edge_index) -> Call:
        own = copy.deepcopy(net)
        run, parameters = change(own), list(own.parameters())
        return lambda: torch.autograd.grad(run(x, edges).square().mean(), parameters)

    eager = [step(lambda it: it)]
    if layer in ("GCNConv", "SAGEConv"):
        adj_t = graph.csr(torch.ones(graph.edges)).to_sparse_coo().to_sparse_csr()
        eager.append(step(lambda it: it, adj_t))
    ours = step(lambda it: compiled(it, "gatherix") if backend else gatherix.pyg.accelerate(it))
    return Contest(ours, [], eager, step(compiled))


def tables(count: int, rows: int, width: int, batch: int, each: int, spread: str) -> Contest:
    """A step of row-wise Adagrad, with bags of `each`. PyTorch gets the tables joined into one."""
    index = torch.stack([draw(spread, batch * each, rows) for _ in range(count)])
    offsets, grad = torch.arange(count * batch + 1) * each, torch.randn(count * batch, width)
    module = gatherix.nn.EmbeddingBags([(rows, width)] * count)
    optimizer = gatherix.optim.RowWiseAdagrad(module, lr=0.01)

    entries, of_pooled = index.view(-1), grad.view(batch, -1)

    def ours() -> None:
        module(entries, offsets).backward(of_pooled)
        optimizer.step()

    table, state = torch.randn(count * rows, width), torch.zeros(count * rows)
    keys = (index + rows * torch.arange(count).unsqueeze(1)).view(-1)

    def update(used: Tensor, slots: Tensor) -> Tensor:
        sums = grad.new_zeros(len(used), width)
        sums.index_add_(0, slots, grad.repeat_interleave(each, 0))
        totals = state[used] + torch.mean(sums * sums, 1)
        state[used] = totals
        table[used] -= sums * (0.01 / (totals.sqrt() + 1e-8)).unsqueeze(1)
        return totals

    def theirs(update: Function) -> Call:
        return lambda: (
            F.embedding_bag(keys, table, offsets, mode="sum", include_last_offset=True),
            update(*torch.unique(keys, return_inverse=True)),
        )

    return Contest(ours, [], [theirs(update)], theirs(compiled(update)))


def experts(tokens: int, width: int, count: int, chosen: int) -> Contest:
    """Rows go to their experts and back, forward and backward. The experts do nothing."""
    choice = torch.rand(tokens, count).argsort(1)[:, :chosen].contiguous()

    def ours(x: Tensor, weights: Tensor) -> Tensor:
        routing = gatherix.Routing(choice, count)
        return routing.unpermute(routing.permute(x), weights)

    def permute(x: Tensor, order: Tensor) -> Tensor:
        return x[order // chosen]

    def unpermute(y: Tensor, weights: Tensor, order: Tensor) -> Tensor:
        places = torch.empty_like(order)
        places[order] = torch.arange(len(order), device=order.device)
        return torch.sum(weights.unsqueeze(2) * y[places.view_as(choice)], 1)

    inputs = [torch.randn(tokens, it, dtype=torch.bfloat16) for it in (width, chosen)]
    inputs, grad = [it.requires_grad_() for it in inputs], torch.randn_like(inputs[0])

    # Compiled as one function, the two moves would cancel, which they cannot around real experts.
    def theirs(out: Function, back: Function) -> Call:
        def moves(x: Tensor, weights: Tensor) -> Tensor:
            order = torch.argsort(choice.view(-1), stable=True)
            return back(out(x, order), weights, order)

        return _both_passes(moves, inputs, grad)

    eager, fused = theirs(permute, unpermute), theirs(compiled(permute), compiled(unpermute))
    return Contest(_both_passes(ours, inputs, grad), [], [eager], fused)


def scatter_elements(target: Tensor, dim: int, source: Tensor) -> Contest:
    index = torch.randint_like(source, target.shape[dim], dtype=torch.int64)
    theirs = functools.partial(target.scatter_add_, dim, index, source)
    return Contest(
        lambda: gatherix.scatter_elements_(target, dim, index, source),
        [deterministic(theirs)],
        [theirs],
    )


def voxels(side: int, width: int, points: int) -> Contest:
    """Points of a normal distribution are added into a grid."""
    grid, features = torch.zeros(side, side, side, width), torch.randn(points, width)
    cells = tuple(torch.empty(3, points).normal_(side / 2, side / 8).long().clamp_(0, side - 1))
    return Contest(
        lambda: gatherix.scatter_nd_(grid, cells, features),
        [lambda: grid.index_put_(cells, features, accumulate=True)],
    )
