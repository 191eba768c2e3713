"""From PyG's forms of a graph to a plan, with no wait for the GPU.

A plan with self-loops keeps the given ones in their places, as skipped edges, so its size does not
depend on the data. Their weights and features stay too, and count for nothing.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing, aggr
from torch_geometric.typing import SparseTensor

from .._arguments import FLOATS
from .._edge_plan import EdgePlan, looped
from .._gathers import index_select
from .._reductions import Mode
from .._sparse import LAYOUTS, entries_of

_FOLDS: dict[type, Mode] = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MinAggregation: "min",
    aggr.MaxAggregation: "max",
}


class Unfused(Exception):
    """Why PyG's code is to run this call. It is raised before the call has had any effect."""


def fold_of(layer: Any) -> Mode:
    module = layer.aggr_module
    if type(module) not in _FOLDS:
        raise Unfused(f"it aggregates with {type(module).__name__}")
    if module._forward_hooks or module._forward_pre_hooks:
        raise Unfused("it has a hook on its aggregation")
    return _FOLDS[type(module)]


def is_matrix(edges: Any) -> bool:
    """Whether the edges are a transposed adjacency matrix, whose rows are the targets."""
    return isinstance(edges, SparseTensor) or getattr(edges, "layout", None) in LAYOUTS


def is_reversed(layer: Any) -> bool:
    return bool(layer.flow == "target_to_source")


def require_fusable(layer: Any, edges: Any) -> None:
    if is_matrix(edges):
        if is_reversed(layer):
            raise Unfused("its flow was reversed, on a sparse matrix")
    elif not isinstance(edges, EdgePlan) and not (
        isinstance(edges, Tensor)
        and edges.dtype in (torch.int32, torch.int64)
        and edges.dim() == 2
        and edges.shape[0] == 2
    ):
        raise Unfused("its edge_index was not [2, edges] of int32 or int64")


def require_one_reading(layer: Any, first: Tensor, second: Tensor | None) -> None:
    """In a reversed flow, PyG's templates send a pair's first rows, and its methods the second."""
    if not is_reversed(layer):
        return
    if second is None or first.shape[-2] != second.shape[-2]:
        raise Unfused("its flow was reversed, on a bipartite graph")
    if layer.decomposed_layers != 1 or type(layer).propagate is MessagePassing.propagate:
        raise Unfused("its flow is reversed, and it does not use PyG's templates")


def require_rows(*features: Any) -> None:
    for it in features:
        if not isinstance(it, Tensor) or it.layout != torch.strided or it.dtype not in FLOATS:
            raise Unfused("its features were not dense floats")


def ends_and_values(edges: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    """The two rows of an `edge_index`, and the values of a matrix."""
    if isinstance(edges, EdgePlan):
        first, second = edges._indices()
        return first, second, None
    if is_matrix(edges):
        row, col, values = edges.coo() if isinstance(edges, SparseTensor) else entries_of(edges)
        return col, row, values
    first, second = (edges.as_tensor() if isinstance(edges, EdgeIndex) else edges).unbind()
    return first, second, None


def sizes_of(edges: Any, size: Any, *nodes: int | None) -> tuple[int, int]:
    """The numbers of nodes at both rows of the edges, where the features have so many `nodes`."""
    if isinstance(edges, EdgePlan):
        size = edges.size
    elif is_matrix(edges):
        size = edges.size(1), edges.size(0)
    elif isinstance(edges, EdgeIndex):
        size = edges.num_rows, edges.num_cols
    found = []
    for stated, given in zip((None, None) if size is None else size, nodes, strict=True):
        if stated is not None and given is not None and stated != given:
            raise ValueError(f"there are features of {given} nodes, but the edges have {stated}")
        found.append(given if stated is None else stated)
    first, second = found
    return second if first is None else first, first if second is None else second  # type: ignore[return-value]


@dataclass
class Graph:
    """The edges along which messages flow, and what a matrix has for each given one."""

    plan: EdgePlan
    values: Tensor | None = None
    #: The rows of the `edge_index`, unless a plan was given.
    ends: tuple[Tensor, Tensor] | None = None

    @staticmethod
    def of(layer: Any, edges: Any, size: tuple[int, int], with_loops: bool = False) -> "Graph":
        if isinstance(edges, EdgePlan):
            plan = edges._with_loops() if with_loops else edges
            return Graph(plan.flip() if is_reversed(layer) else plan)
        first, second, values = ends_and_values(edges)
        call = (second, first, size[::-1]) if is_reversed(layer) else (first, second, size)
        return Graph(looped(*call) if with_loops else EdgePlan(*call), values, (first, second))


def for_last_use(plan: EdgePlan, edges: Any) -> EdgePlan:
    """A plan that the layer made of `edges` is sorted within that use's gradient, if not by now."""
    # A compiler makes one sort serve all layers.
    if not isinstance(edges, EdgePlan) and not torch.compiler.is_compiling():
        plan._defers_sort = True
    return plan


def compacted(plan: EdgePlan, values: Any, is_flipped: bool) -> tuple[Tensor, Any]:
    """The `edge_index` and the values of the edges that are not skipped. This synchronizes."""
    ends = torch.stack(plan._indices())
    kept = (ends[0] >= 0).nonzero()[:, 0]
    return (ends.flip(0) if is_flipped else ends)[
        :, kept
    ], None if values is None else index_select(values, 0, kept)


def as_edge_index(plan: EdgePlan) -> Tensor:
    plan._repeat_error()
    if plan.bounds == "fill":
        return compacted(plan, None, False)[0]
    return torch.stack(plan._indices())


@dataclass
class Cached:
    """What a layer with `cached=True` keeps, in the place where PyG keeps and resets its own."""

    plan: EdgePlan
    weights: Tensor
    #: That of PyG's weights, which takes part in the result's type.
    dtype: torch.dtype


def release_caches(layer: Any) -> None:
    """Turns what a fused call has cached into what PyG's code reads."""
    for name in ("_cached_edge_index", "_cached_adj_t"):
        cached = getattr(layer, name, None)
        if isinstance(cached, Cached):
            edges, weights = compacted(
                cached.plan, cached.weights.to(cached.dtype), is_reversed(layer)
            )
            if name == "_cached_adj_t":
                setattr(
                    layer, name, SparseTensor.from_edge_index(edges, weights, cached.plan.size).t()
                )
            else:
                setattr(layer, name, (edges, weights))
