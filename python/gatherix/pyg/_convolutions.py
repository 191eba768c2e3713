"""The layers whose message is a source's row, weighted or not. Each function is a `forward`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import dropout, normalize
from torch_geometric.typing import SparseTensor

from .._arguments import accumulator, cast
from .._edge_plan import EdgePlan, ends_of
from .._messages import spmm
from .._primitives import Reduce, Sddmm
from .._reductions import index_reduce
from .._scatters import index_copy_
from ._dense import biased, mapped
from ._graph import (
    Cached,
    Graph,
    Unfused,
    ends_and_values,
    fold_of,
    for_last_use,
    is_matrix,
    require_fusable,
    require_one_reading,
    require_rows,
    sizes_of,
)
from ._shortcuts import Summed, is_usual, raw_plan


def _require_plain(layer: Any, x: Any, edges: Any, weights: Tensor | None = None) -> None:
    fold_of(layer)
    require_fusable(layer, edges)
    if not isinstance(x, Tensor) or x.dim() < 2 or layer.node_dim not in (-2, x.dim() - 2):
        raise Unfused("its features were not one tensor of [..., nodes, channels]")
    if weights is not None and (
        weights.is_complex() or weights.numel() != weights.shape[:1].numel()
    ):
        raise Unfused("its weights were not one real number for each edge")
    if is_matrix(edges) and edges.dim() != 2:
        raise Unfused("its sparse matrix had more than one number for an edge")


def _stays_narrow(rows: Tensor, dtype: torch.dtype) -> bool:
    """Whether rows are summed in their own type, for a result of `dtype`."""
    return rows.dtype == dtype or (
        dtype == torch.float32 and torch.is_autocast_enabled(rows.device.type)
    )


def _aggregate(
    layer: Any, x: Tensor, plan: EdgePlan, weights: Tensor | None, dtype: torch.dtype | None = None
) -> Tensor:
    """The result has the type of PyG's, whose weights are of `dtype`."""
    if weights is None:
        dtype = x.dtype
    else:
        dtype = torch.promote_types(x.dtype, weights.dtype if dtype is None else dtype)
        x = x if _stays_narrow(x, dtype) else cast(x, dtype)
        weights = cast(weights if weights.dim() == 1 else weights.flatten(), accumulator(x.dtype))
    if x.dim() == 2:
        return cast(spmm(x, plan, weights, fold_of(layer)), dtype)
    out = spmm(x.movedim(-2, 0), plan, weights, fold_of(layer))
    return out.movedim(0, -2).to(dtype).contiguous()


def _at_once(
    layer: Any, x: Tensor, edges: Any, targets: int, normalizes: bool, with_loops: bool = False
) -> Tensor | None:
    """The shortcut for edges that come without weights, where it serves."""
    fold = fold_of(layer)
    if fold not in ("sum", "mean") or x.dim() != 2 or not is_usual(layer, edges, x):
        return None
    plan = raw_plan(edges, x.shape[0], targets, with_loops)
    return Summed.apply(x, edges, plan, normalizes, fold == "mean")


def _loop_weights(edges: Any, graph: Graph, weights: Tensor, fill: float) -> Tensor:
    """PyG treats a given self-loop differently in each form of a graph."""
    loops = weights.new_full(graph.plan.size[:1], fill)
    if isinstance(edges, SparseTensor):
        return loops
    first, second = ends_and_values(edges)[:2] if graph.ends is None else graph.ends
    nodes = torch.where(first == second, first, -1)
    if is_matrix(edges):
        return loops + index_reduce(weights, 0, nodes, loops.shape[0], "sum", bounds="fill")
    loops = index_copy_(loops, 0, nodes, weights.detach(), bounds="fill")
    if not weights.requires_grad:
        return loops
    # The last of a node's loops gives the weight, but in PyG all of them get its gradient.
    zeros = weights - weights.detach()
    return loops + index_reduce(zeros, 0, nodes, loops.shape[0], "sum", bounds="fill")


def _normalized(
    layer: Any, x: Tensor, edges: Any, weights: Tensor | None, with_loops: bool, fill: float = 1
) -> Cached:
    """Each weight is divided by the roots of the weighted in-degrees of its ends."""
    nodes = x.shape[-2]
    graph = Graph.of(layer, edges, sizes_of(edges, None, nodes, nodes), with_loops)
    if is_matrix(edges):
        weights = graph.values
        if weights is None:
            weights = x.new_ones(edges.nnz())
    if weights is None:
        return Cached(graph.plan, graph.plan.gcn_weights(accumulator(x.dtype)), x.dtype)
    dtype = weights.dtype if weights.is_floating_point() else x.dtype
    weights = weights.flatten().to(accumulator(dtype))
    if with_loops:
        weights = torch.cat([weights, _loop_weights(edges, graph, weights, fill)])
    ones = torch.ones(nodes, 1, dtype=accumulator(dtype), device=x.device)
    ends = ends_of(graph.plan, weights)
    degrees = Reduce("accelerate", ones, 0, *ends, weights=weights)()
    is_lone = degrees == 0
    scales = degrees.masked_fill(is_lone, 1).rsqrt().masked_fill(is_lone, 0)
    return Cached(graph.plan, Sddmm("accelerate", scales, scales, 0, *ends, 1)() * weights, dtype)


def _weighted(
    layer: Any, x: Tensor, edges: Any, weights: Tensor | None
) -> tuple[EdgePlan, Tensor | None, None]:
    graph = Graph.of(layer, edges, sizes_of(edges, None, x.shape[-2], None))
    return graph.plan, graph.values if is_matrix(edges) else weights, None


def _cached_or_normalized(
    layer: Any, x: Tensor, edges: Any, weights: Tensor | None, fill: float = 1
) -> tuple[EdgePlan, Tensor | None, torch.dtype | None]:
    if not layer.normalize:
        return _weighted(layer, x, edges, weights)
    name = "_cached_adj_t" if isinstance(edges, SparseTensor) else "_cached_edge_index"
    cached = getattr(layer, name)
    if cached is None:
        cached = _normalized(layer, x, edges, weights, layer.add_self_loops, fill)
        if layer.cached:
            setattr(layer, name, cached)
    elif not isinstance(cached, Cached):
        return _weighted(layer, x, *(cached if isinstance(cached, tuple) else (cached, None)))
    return cached.plan, cached.weights, cached.dtype


def gcn(layer: Any, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
    _require_plain(layer, x, edge_index, edge_weight)
    if not x.is_floating_point():
        raise Unfused("its features were not floats")
    rows, fill = mapped(layer.lin, x), 2 if layer.improved else 1
    has_cache = layer.cached or layer._cached_edge_index is not None
    dtype = torch.promote_types(rows.dtype, x.dtype) if layer.normalize else rows.dtype
    if edge_weight is None and not has_cache and _stays_narrow(rows, dtype):
        with_loops = layer.normalize and layer.add_self_loops
        out = _at_once(layer, rows, edge_index, x.shape[-2], layer.normalize, with_loops)
        if out is not None:
            return biased(cast(out, dtype), layer.bias)
    plan, weights, of_weights = _cached_or_normalized(layer, x, edge_index, edge_weight, fill)
    plan = plan if layer.cached else for_last_use(plan, edge_index)
    return biased(_aggregate(layer, rows, plan, weights, of_weights), layer.bias)


def sg(layer: Any, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Any:
    if layer._cached_x is not None:
        return layer.lin(layer._cached_x.detach())
    _require_plain(layer, x, edge_index, edge_weight)
    require_rows(x)
    edges = _normalized(layer, x, edge_index, edge_weight, layer.add_self_loops)
    for _ in range(layer.K):
        x = _aggregate(layer, x, edges.plan, edges.weights, edges.dtype)
    if layer.cached and layer.K > 0:
        layer._cached_x = x
    return layer.lin(x)


def appnp(layer: Any, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
    _require_plain(layer, x, edge_index, edge_weight)
    require_rows(x)
    plan, weights, dtype = _cached_or_normalized(layer, x, edge_index, edge_weight)
    restart = layer.alpha * x
    for _ in range(layer.K):
        if layer.training and layer.dropout > 0:
            if weights is None:
                raise ValueError("APPNP drops edge weights, but has none without normalize")
            weights = dropout(weights, layer.dropout)
        x = (1 - layer.alpha) * _aggregate(layer, x, plan, weights, dtype) + restart
    return x


def lg(layer: Any, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
    _require_plain(layer, x, edge_index, edge_weight)
    require_rows(x)
    if not layer.normalize:
        plan, weights, _ = _weighted(layer, x, edge_index, edge_weight)
        return _aggregate(layer, x, for_last_use(plan, edge_index), weights)
    edges = _normalized(layer, x, edge_index, edge_weight, with_loops=False)
    return _aggregate(layer, x, for_last_use(edges.plan, edge_index), edges.weights, edges.dtype)


def _pair(layer: Any, x: Any, edges: Any, weights: Tensor | None = None) -> tuple[Any, Any]:
    first, second = (x, x) if isinstance(x, Tensor) else x
    _require_plain(layer, first, edges, weights)
    require_rows(first)
    require_one_reading(layer, first, second)
    return first, second


def _neighbours(
    layer: Any, pair: tuple[Any, Any], edges: Any, size: Any, weights: Any, has_weights: bool
) -> Tensor:
    """Layers that have no weights ignore the values of a `SparseTensor`, but not of PyTorch's."""
    nodes = (None if it is None else it.shape[-2] for it in pair)
    size = sizes_of(edges, size, *nodes)
    if weights is None and (out := _at_once(layer, pair[0], edges, size[1], False)) is not None:
        return out
    graph = Graph.of(layer, edges, size)
    if is_matrix(edges) and (has_weights or not isinstance(edges, SparseTensor)):
        weights = graph.values
    return _aggregate(layer, pair[0], for_last_use(graph.plan, edges), weights)


def sage(layer: Any, x: Any, edge_index: Any, size: Any = None) -> Tensor:
    first, root = _pair(layer, x, edge_index)
    if layer.project and hasattr(layer, "lin"):
        first = layer.lin(first).relu()
    out = mapped(layer.lin_l, _neighbours(layer, (first, root), edge_index, size, None, False))
    if layer.root_weight and root is not None:
        out = out + mapped(layer.lin_r, root)
    return normalize(out, dim=-1) if layer.normalize else out


def graph_conv(
    layer: Any, x: Any, edge_index: Any, edge_weight: Tensor | None = None, size: Any = None
) -> Any:
    pair = _pair(layer, x, edge_index, edge_weight)
    out = mapped(layer.lin_rel, _neighbours(layer, pair, edge_index, size, edge_weight, True))
    return out if pair[1] is None else out + mapped(layer.lin_root, pair[1])


def gin(layer: Any, x: Any, edge_index: Any, size: Any = None) -> Any:
    pair = _pair(layer, x, edge_index)
    out = _neighbours(layer, pair, edge_index, size, None, False)
    return layer.nn(out if pair[1] is None else out + (1 + layer.eps) * pair[1])
