"""A small call of every differentiable operator, beside the same in plain PyTorch."""

import itertools

import torch
from torch.nn.functional import leaky_relu

import gatherix as gx
import gatherix.torch_scatter as ts

INDEX, OFFSETS, BAGS = [2, 0, 2, 3, 2], [0, 3, 3, 5], [0, 0, 0, 2, 2]
ROWS, ENTRIES = (4, 3), (5, 3)


def lists(like):
    return torch.tensor(INDEX, device=like.device), torch.tensor(OFFSETS, device=like.device)


def index(like):
    return lists(like)[0]


def by_group(source, reduce, index, size):
    empty = source.new_full(source.shape[1:], int(reduce == "prod"))
    groups = [source[[at for at, it in enumerate(index) if it == row]] for row in range(size)]
    function = getattr(torch, {"min": "amin", "max": "amax"}.get(reduce, reduce))
    return torch.stack([function(group, 0) if len(group) else empty for group in groups])


def last_wins(target, source):
    return target.index_copy(0, index(target)[[1, 3, 4]], source[[1, 3, 4]])


#: The shapes of the inputs, gatherix's function of them, and PyTorch's.
CASES = {
    "index_select": (
        [(3, 4)],
        lambda x: gx.index_select(x, -1, index(x)),
        lambda x: x[:, index(x)],
    ),
    "index_select-plan": (
        [ROWS],
        lambda x: gx.index_select(x, 0, gx.IndexPlan(index(x), 4)),
        lambda x: x[index(x)],
    ),
    "index_select-batch": (
        [(2, 4, 3)],
        lambda x: gx.index_select(x, 1, index(x)[1:].view(2, 2)),
        lambda x: x[:, index(x)[1:].view(2, 2)],
    ),
    "index_select_cat": (
        [ROWS, (6,)],
        lambda x, y: gx.index_select_cat([x, y], [gx.IndexPlan(index(x), 4), lists(x)[1]]),
        lambda x, y: torch.cat([x[index(x)].flatten(), y[lists(x)[1]]]),
    ),
    "sparse_gather": (
        [ROWS],
        lambda x: gx.sparse_gather(x, index(x), 3),
        lambda x: x[index(x)[:3]],
    ),
    "padded_index_select": (
        [ROWS],
        lambda x: gx.padded_index_select(x, index(x), lists(x)[1] - 1, 0.5),
        lambda x: torch.cat([x.new_full((1, 3), 0.5), x[[2, 2, 2]]]),
    ),
    "index_add_": (
        [ROWS, ENTRIES],
        lambda x, y: gx.index_add_(x.clone(), 0, index(x), y),
        lambda x, y: x.index_add(0, index(x), y),
    ),
    "index_add_-scaled": (
        [ROWS, ENTRIES, (3,)],
        lambda x, y, s: gx.index_add_(x.clone(), 0, index(x), y, alpha=0.5, scale=s),
        lambda x, y, s: x.index_add(0, index(x), y * s, alpha=0.5),
    ),
    "index_add_-scaled-rows": (
        [(3, 4), (3, 5), (4,)],
        lambda x, y, s: gx.index_add_(x.clone(), 1, index(x), y, scale=s),
        lambda x, y, s: x + torch.zeros_like(x).index_add(1, index(x), y) * s,
    ),
    "sparse_scatter_add_": (
        [ROWS, (6, 3)],
        lambda x, y: gx.sparse_scatter_add_(x.clone(), index(x), y, 4),
        lambda x, y: x.index_add(0, index(x)[:4], y[:4]),
    ),
    "index_copy_": (
        [ROWS, ENTRIES],
        lambda x, y: gx.index_copy_(x.clone(), 0, index(x), y),
        last_wins,
    ),
    "embedding_bag-weights": (
        [ROWS, (5,)],
        lambda x, w: gx.embedding_bag(x, *lists(x), weights=w),
        lambda x, w: by_group(x[index(x)] * w[:, None], "sum", BAGS, 3),
    ),
}
for how in ("sum", "mean", "min", "max", "prod"):
    CASES[f"index_reduce-{how}"] = (
        [ENTRIES],
        lambda x, how=how: gx.index_reduce(x, 0, index(x), 4, how),
        lambda x, how=how: by_group(x, how, INDEX, 4),
    )
    CASES[f"segment_reduce-{how}"] = (
        [(3, 5)],
        lambda x, how=how: gx.segment_reduce(x, lists(x)[1], how, dim=1),
        lambda x, how=how: by_group(x.T, how, BAGS, 3).T,
    )
    if how != "prod":
        CASES[f"embedding_bag-{how}"] = (
            [ROWS],
            lambda x, how=how: gx.embedding_bag(x, *lists(x), how),
            lambda x, how=how: by_group(x[index(x)], how, BAGS, 3),
        )
for how in ("sum", "mul", "mean", "min", "max"):
    plain = how.replace("mul", "prod")
    CASES[f"scatter_{how}"] = (
        [ENTRIES],
        lambda x, how=how: ts.scatter(x, index(x), 0, dim_size=4, reduce=how),
        lambda x, how=plain: by_group(x, how, INDEX, 4),
    )
    if how != "mul":
        CASES[f"segment_{how}_csr"] = (
            [ENTRIES],
            lambda x, how=how: ts.segment_csr(x, lists(x)[1], reduce=how),
            lambda x, how=how: by_group(x, how, BAGS, 3),
        )
        CASES[f"segment_{how}_coo"] = (
            [ENTRIES],
            lambda x, how=how: ts.segment_coo(x, index(x), dim_size=4, reduce=how),
            lambda x, how=how: by_group(x, how, INDEX, 4),
        )


def softmax(x):
    return x.exp() / by_group(x.exp(), "sum", INDEX, 4)[INDEX]


CASES |= {
    "scatter_sum-out": (
        [ROWS, ENTRIES],
        lambda x, y: ts.scatter_sum(y, index(x), 0, out=x.clone()),
        lambda x, y: x.index_add(0, index(x), y),
    ),
    "scatter_softmax": ([ENTRIES], lambda x: ts.scatter_softmax(x, index(x), 0, 4), softmax),
    "scatter_log_softmax": (
        [ENTRIES],
        lambda x: ts.scatter_log_softmax(x, index(x), 0, dim_size=4),
        lambda x: softmax(x).log(),
    ),
    "scatter_logsumexp": (
        [ENTRIES],
        lambda x: ts.scatter_logsumexp(x, index(x), 0, dim_size=4)[2:],
        lambda x: by_group(x.exp(), "sum", INDEX, 4)[2:].log(),
    ),
    "scatter_std": (
        [ENTRIES],
        lambda x: ts.scatter_std(x, index(x), 0, dim_size=4)[2],
        lambda x: x[::2].std(0) * (2 / (2 + 1e-6)) ** 0.5,
    ),
    "gather_coo": ([ROWS], lambda x: ts.gather_coo(x, index(x)), lambda x: x[INDEX]),
    "gather_csr": ([(3, 2)], lambda x: ts.gather_csr(x, lists(x)[1]), lambda x: x[BAGS]),
}


SOURCES = [1, 1, 0, 2, 2]
CHOICE = [[2, 0], [7, 2], [0, 1]]


def edges(like):
    return gx.EdgePlan(torch.tensor(SOURCES, device=like.device), index(like), (3, 4))


def routing(like):
    return gx.Routing(torch.tensor(CHOICE, device=like.device), 3, bounds="fill")


for how in ("sum", "mean", "min", "max"):
    CASES[f"spmm-{how}"] = (
        [(3, 2)],
        lambda x, how=how: gx.spmm(x, edges(x), reduce=how),
        lambda x, how=how: by_group(x[SOURCES], how, INDEX, 4),
    )
    for shape in [(5,), (5, 2), (5, 2, 2)]:
        CASES[f"spmm-{how}-weights{len(shape)}"] = (
            [(3, 2, 2), shape],
            lambda x, w, how=how: gx.spmm(x, edges(x), w, how),
            lambda x, w, how=how: by_group(
                x[SOURCES] * w[(..., *[None] * (3 - w.dim()))], how, INDEX, 4
            ),
        )

CASES |= {
    "spmm-flipped": (
        [ROWS],
        lambda x: gx.spmm(x, edges(x).flip()),
        lambda x: by_group(x[INDEX], "sum", SOURCES, 3),
    ),
    "spmm-gcn": (
        [ROWS],
        lambda x: gx.spmm(x, plan := gx.EdgePlan(index(x), index(x), 4), plan.gcn_weights(x.dtype)),
        lambda x: by_group(x[INDEX], "mean", INDEX, 4),
    ),
    "spmm-csr": (
        [ROWS],
        lambda x: gx.spmm(x, gx.EdgePlan.from_csr(lists(x)[1], index(x), 4), reduce="mean"),
        lambda x: by_group(x[INDEX], "mean", BAGS, 3),
    ),
    "sddmm": (
        [(3, 2, 2), (4, 2, 2)],
        lambda a, b: gx.sddmm(a, b, edges(a)),
        lambda a, b: (a[SOURCES] * b[INDEX]).sum(-1),
    ),
    "index_softmax": ([ENTRIES], lambda x: gx.index_softmax(x, 0, index(x), 4), softmax),
    "index_softmax-log": (
        [ENTRIES],
        lambda x: gx.index_softmax(x, 0, index(x), 4, log=True),
        lambda x: softmax(x).log(),
    ),
    "segment_softmax": (
        [(2, 6)],
        lambda x: gx.segment_softmax(x, lists(x)[1], dim=1),
        lambda x: torch.cat([x[:, :3].softmax(1), x[:, 3:5].softmax(1), x[:, 5:] * 0], 1),
    ),
    "segment_softmax-log": (
        [(6,)],
        lambda x: gx.segment_softmax(x, lists(x)[1], log=True),
        lambda x: torch.cat([x[:3].log_softmax(0), x[3:5].log_softmax(0), x[5:] * 0]),
    ),
    "Routing.permute": (
        [(3, 2)],
        lambda x: routing(x).permute(x),
        lambda x: torch.cat([x[[0, 2, 2, 0, 1]], x[:1] * 0]),
    ),
    "Routing.unpermute": (
        [(6, 2), (3, 2)],
        lambda y, w: routing(y).unpermute(y, w),
        lambda y, w: by_group(
            y[[3, 0, 4, 1, 2]] * w.flatten()[[0, 1, 3, 4, 5], None], "sum", [0, 0, 1, 2, 2], 3
        ),
    ),
    "scatter_logsumexp-out": (
        [ROWS, ENTRIES],
        lambda x, y: ts.scatter_logsumexp(y, index(x), 0, out=x.clone()),
        lambda x, y: (x.exp() + by_group(y.exp(), "sum", INDEX, 4)).log(),
    ),
}


def attended(scores, values, weights=1):
    return by_group((softmax(scores) * weights)[..., None] * values[SOURCES], "sum", INDEX, 4)


CASES |= {
    "gat_attention": (
        [(3, 2), (4, 2), (3, 2, 2), (5, 2), (5, 2)],
        lambda s, t, v, b, w: gx.gat_attention(s, t, v, edges(s), bias=b, weights=w),
        lambda s, t, v, b, w: attended(leaky_relu(s[SOURCES] + t[INDEX] + b, 0.2), v, w),
    ),
    "gatv2_attention": (
        [(3, 2, 3), (4, 2, 3), (2, 3)],
        lambda s, t, a: gx.gatv2_attention(s, t, a, edges(s), negative_slope=0.3),
        lambda s, t, a: attended((a * leaky_relu(s[SOURCES] + t[INDEX], 0.3)).sum(-1), s),
    ),
    "dot_attention": (
        [(4, 1, 4), (3, 1, 4), (3, 1, 2), (5, 1)],
        lambda q, k, v, b: gx.dot_attention(q, k, v, edges(q), bias=b),
        lambda q, k, v, b: attended((q[INDEX] * k[SOURCES]).sum(-1) / 2 + b, v),
    ),
}


def with_gradients(function, inputs):
    result = function(*inputs)
    return result, torch.autograd.grad(result.sin().sum(), inputs)


def grid(like):
    return torch.tensor([[2, 0], [2, 3], [1, 0]], device=like.device)


def cells(like):
    return grid(like)[:, :1], torch.tensor([2, 2, 0], device=like.device)


def scattered(target, source, reduce):
    """Element by element, as the operator's documentation has it."""
    join = {"sum": torch.add, "prod": torch.mul, "max": torch.maximum, "last": lambda _, new: new}
    elements = [list(row) for row in target]
    for (at, column), row in zip(
        itertools.product(range(3), range(2)), [2, 0, 2, 3, 1, 0], strict=True
    ):
        elements[row][column] = join[reduce](elements[row][column], source[at, column])
    return torch.stack([torch.stack(row) for row in elements])


CASES |= {
    "gather_elements": (
        [ROWS],
        lambda x: gx.gather_elements(x, 0, grid(x)),
        lambda x: x.gather(0, grid(x)),
    ),
    "gather_nd": (
        [(2, 3, 4)],
        lambda x: gx.gather_nd(x.permute(2, 1, 0), cells(x)),
        lambda x: x.permute(2, 1, 0)[cells(x)],
    ),
    "scatter_nd_": (
        [(3, 4), (3, 3)],
        lambda x, y: gx.scatter_nd_(x.clone().T, cells(x), y),
        lambda x, y: x.T.index_put(cells(x), y, accumulate=True),
    ),
}
for reduce in ("sum", "prod", "max", "last"):
    CASES[f"scatter_elements_-{reduce}"] = (
        [ROWS, (3, 2)],
        lambda x, y, reduce=reduce: gx.scatter_elements_(x.clone(), 0, grid(x), y, reduce),
        lambda x, y, reduce=reduce: scattered(x, y, reduce),
    )
