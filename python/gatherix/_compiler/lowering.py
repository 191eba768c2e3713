"""What takes a node's place. These functions are traced, so they change none of their arguments."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arguments import ERROR, NUMBERS, WRAP, accumulator, cast, is_known
from .._patch import bags
from .._primitives import (
    OFFSETS,
    Gather,
    ListEdges,
    Map,
    Reduce,
    Sddmm,
    Sort,
    SortEdges,
    kind_of_end,
)
from .._selection import Selection, corner, fold_rows

_NAME = "compiled code"

#: The edges in a part of `sum_in_parts`.
SUM_PART = 128

#: An edge list, and a tensor as long as each of its ends has nodes.
Edges = Sequence[Tensor]


def index_plan(index: Tensor, rows: int, policy: int) -> Tensor:
    return Sort(Map(index.flatten(), rows, policy))()


def edge_plan(source: Sequence[Any], target: Sequence[Any]) -> list[Tensor]:
    """The `Edges` between two ends, each the arguments of a `Map`, and their sort by the second."""
    ends = Map(*source), Map(*target)
    edges, by_target = ListEdges(*ends).results()
    return [edges, *(edges[0].expand(it.size) for it in ends), by_target]


def end(edges: Edges, is_second: bool, plan: Tensor | None = None) -> Map:
    nodes = edges[1 + is_second]
    return Map(edges[0], nodes.shape[0], kind_of_end(ERROR, is_second), plan, nodes)


def sort_by_first_end(edges: Edges) -> Tensor:
    return SortEdges(end(edges, False))()


def _weights(factors: Sequence[Any], rows: Tensor, edges: int) -> Tensor | None:
    """Their product, without the last dimensions along which it is constant."""
    if not factors:
        return None
    product = rows.new_ones([1] * rows.dim(), dtype=accumulator(rows.dtype))
    for factor in factors:
        product = product * _unexpanded(factor)
    while product.dim() > 1 and is_known(product.shape[-1] == 1):
        product = product[..., 0]
    return product.expand(edges, *rows.shape[1 : product.dim()])


def _unexpanded(factor: Any) -> Any:
    for dim in range(factor.dim() if isinstance(factor, Tensor) else 0):
        factor = (
            factor.narrow(dim, 0, 1)
            if is_known(factor.stride(dim) == 0) and is_known(factor.shape[dim] > 0)
            else factor
        )
    return factor


def spmm(
    target: Tensor | None,
    table: Tensor,
    factors: Sequence[Any],
    dtype: torch.dtype,
    edges: Edges,
    to_second: bool,
    plan: Tensor,
) -> Tensor:
    rows, sources, targets = (
        cast(table, dtype),
        end(edges, not to_second),
        end(edges, to_second, plan),
    )
    sums = Reduce(
        _NAME, rows, 0, sources, targets, weights=_weights(factors, rows, sources.edges)
    )()
    return sums if target is None else target + sums


def sddmm(
    a: Tensor,
    b: Tensor,
    kept: int,
    rank: int,
    dtype: torch.dtype,
    edges: Edges,
    b_is_second: bool,
    plan: Tensor,
) -> Tensor:
    """The sums over all but the `kept` dimensions, in a result of this `rank`."""
    common = torch.promote_types(a.dtype, b.dtype)
    ends = end(edges, not b_is_second), end(edges, b_is_second, plan)
    dots = Sddmm(_NAME, cast(a, common), cast(b, common), 0, *ends, kept, wide=dtype != common)()
    return cast(dots, dtype)[(..., *[None] * (rank - kept))]


def sum_in_parts(terms: Tensor, dims: Sequence[int], rank: int, dtype: torch.dtype) -> Tensor:
    """The sums over `dims`, of which the first is 0, in a result of this `rank`."""
    # Never a single part, for which a dynamic shape would be compiled again.
    parts = terms.shape[0] // SUM_PART + 2
    padding = [0] * (2 * terms.dim() - 1) + [parts * SUM_PART - terms.shape[0]]
    padded = torch.constant_pad_nd(terms, padding).view(parts, SUM_PART, *terms.shape[1:])
    partial = padded.sum([it + 1 for it in dims], rank == terms.dim(), dtype=accumulator(dtype))
    return cast(partial.sum(0), dtype)


def _in_numbers(function: Any, target: Tensor, source: Tensor, fold: str) -> Tensor:
    """`function` of both, in a type that can be folded."""
    result: Tensor
    if fold == "last" or target.dtype in NUMBERS:
        result = function(target, source)
    elif target.is_complex() and fold == "sum":
        result = torch.complex(
            function(target.real, source.real), function(target.imag, source.imag)
        )
    else:
        result = function(target.int(), source.int()).to(target.dtype)
    return result


def _source(
    source: Any, target: Tensor, shape: Sequence[int], alpha: Any, broadcasts: bool
) -> Tensor:
    if not isinstance(source, Tensor):
        source = target.new_full((), source)
    if source.dim() == 0 or broadcasts:
        source = source.to(target.device, target.dtype).expand(shape)
    part = corner(source, shape)
    return part if alpha == 1 else part.mul(alpha)


def scatter_rows(
    target: Tensor,
    source: Any,
    dim: int,
    map: Sequence[Any],
    fold: str,
    counts_target: bool,
    is_zeros: bool,
    alpha: Any,
    broadcasts: bool,
) -> Tensor:
    """`map` is an index with its policy and plan, or `Edges` with an end and its sort."""
    groups = (
        Map(map[0].flatten(), target.shape[dim], *map[1:])
        if isinstance(map[0], Tensor)
        else end(*map)
    )
    shape = [*target.shape[:dim], groups.edges, *target.shape[dim + 1 :]]

    def joined(target: Tensor, source: Tensor) -> Tensor:
        if is_zeros and fold == "sum":
            return Reduce(_NAME, source, dim, None, groups)()
        return fold_rows(_NAME, target, source, dim, groups, fold, counts_target)()

    return _in_numbers(joined, target, _source(source, target, shape, alpha, broadcasts), fold)


def _pasted(whole: Tensor, part: Tensor, dim: int = 0) -> Tensor:
    """`whole`, with `part` in its corner."""
    if dim == whole.dim():
        return part
    if is_known(whole.shape[dim] == part.shape[dim]):
        return _pasted(whole, part, dim + 1)
    inner = _pasted(whole.narrow(dim, 0, part.shape[dim]), part, dim + 1)
    return whole.slice_scatter(inner, dim, 0, part.shape[dim])


def scatter_elements(
    target: Tensor, source: Any, dim: int, index: Tensor, fold: str, counts_target: bool
) -> Tensor:
    index = index if index.dim() > 0 else index[None]
    distinct = _unexpanded(index.movedim(dim, -1)[..., :1]).movedim(-1, dim).shape
    distinct_index = corner(index, distinct, but=range(dim, dim + 1))
    selection = Selection.along(_NAME, target.shape, dim, distinct_index, index.shape, ERROR)

    def joined(target: Tensor, source: Tensor) -> Tensor:
        return _pasted(target, selection.joined(target, source, fold, counts_target))

    return _in_numbers(joined, target, _source(source, target, index.shape, 1, False), fold)


def scatter_subscripts(
    target: Tensor, source: Tensor, indices: Sequence[Tensor | None], policy: int, fold: str
) -> Tensor:
    found = {dim: it.to(target.device) for dim, it in enumerate(indices) if it is not None}
    order, selection = Selection.of_subscripts(_NAME, target.shape, found, policy)
    source = _source(source, target, selection.chosen, 1, True)
    result = _in_numbers(
        functools.partial(selection.joined, fold=fold),
        target if order is None else target.permute(order),
        source,
        fold,
    )
    return (
        result
        if order is None
        else result.permute(sorted(range(len(order)), key=order.__getitem__))
    )


def masked_put(
    target: Tensor, mask: Tensor, indices: Sequence[Tensor | None], values: Tensor
) -> Tensor:
    inside = [
        it if it is None else it.clamp(-size, size - 1)
        for it, size in zip(indices, target.shape, strict=False)
    ]
    return scatter_subscripts(target, values.masked_fill(~mask, 0), inside, WRAP, "sum")


def put(target: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    flat = scatter_subscripts(
        target.flatten(), source.flatten(), [index.flatten()], WRAP, "sum" if accumulate else "last"
    )
    return flat.view(target.shape)


def checked(index: Tensor, size: int, policy: int) -> Tensor:
    """The rows that `index` names, or after a bad entry, which is reported, only row 0."""
    distinct = _unexpanded(index)
    rows = Selection.adjacent(_NAME, [size], 0, [distinct], policy, is_terse=False).map()
    return rows.entries.clamp(min=0).view(distinct.shape).expand(index.shape)


def spread(line: Tensor, dim: int, like: Tensor) -> Tensor:
    return line[(..., *[None] * (like.dim() - dim - 1))].expand(like.shape)


def bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    bag_size: Tensor,
    maximum_indices: Tensor,
    num_weights: int,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    *rest: Any,
) -> Tensor:
    numbers = torch.arange(grad.shape[0], device=grad.device)
    ends = torch.cat([offsets[: grad.shape[0]], offsets.new_full((1,), indices.shape[0])])
    bag_of = Gather(_NAME, numbers, 0, Map(ends, indices.shape[0], OFFSETS))()
    return bags.table_gradient(
        grad,
        indices,
        bag_of,
        bag_size,
        maximum_indices,
        num_weights,
        scale_grad_by_freq,
        mode,
        *rest,
    )
