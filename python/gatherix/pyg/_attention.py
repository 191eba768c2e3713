"""The attention layers. Each public function is a `forward`.

They are fused, unless edge features enter as whole rows. Then they take the same steps one by one,
on the same plan. So do the weights that a caller asks for, which leave the result as it is.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch_geometric
from torch import Tensor
from torch.nn.functional import dropout, leaky_relu, linear
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor

from .._arguments import accumulator, cast, widened
from .._attention import dot_attention, gat_attention, gatv2_attention
from .._edge_plan import EdgePlan, ends_of
from .._messages import sddmm, spmm
from .._primitives import Gather, Reduce, Softmax, count_edges
from .._reductions import index_reduce
from ._dense import biased, forked, is_plain, mapped
from ._graph import (
    Graph,
    Unfused,
    compacted,
    ends_and_values,
    fold_of,
    for_last_use,
    is_matrix,
    is_reversed,
    require_fusable,
    require_one_reading,
    sizes_of,
)
from ._shortcuts import Attended, is_usual, raw_plan

#: Before PyG 2.8, `return_attention_weights=False` returns them too.
_FALSE_ASKS = torch_geometric.__version__.startswith("2.7.")

#: By PyG's names, the ways to give a self-loop the features of its node's edges.
_FILLS: dict[str, Any] = {it: it for it in ("sum", "mean", "min", "max", "amin", "amax")}
_FILLS |= {"add": "sum", "mul": "prod"}


def _pair(layer: Any, x: Any, edges: Any, needs_both: bool) -> tuple[Tensor, Any]:
    if fold_of(layer) != "sum":
        raise Unfused("it does not aggregate with a sum")
    require_fusable(layer, edges)
    first, second = (x, x) if isinstance(x, Tensor) else x
    for it in (first, second) if needs_both or second is not None else (first,):
        if not isinstance(it, Tensor) or it.dim() != 2 or not it.is_floating_point():
            raise Unfused("its features were not floats of [nodes, channels]")
    return first, second


def _in_heads(layer: Any, rows: Tensor) -> Tensor:
    return rows.view(rows.shape[0], layer.heads, layer.out_channels)


def _joined(layer: Any, out: Tensor, dtype: torch.dtype) -> Tensor:
    return cast(out.flatten(1) if layer.concat else out.mean(1), dtype)


def _mask(layer: Any, edge_list: Tensor, rows: Tensor) -> Tensor | None:
    if not layer.training or layer.dropout == 0:
        return None
    ones = rows.new_ones(count_edges(edge_list), layer.heads, dtype=accumulator(rows.dtype))
    return dropout(ones, layer.dropout)


def _at_once(
    layer: Any, name: str, inputs: Sequence[Tensor], factor: float, edges: Any, size: Sequence[int]
) -> Tensor | None:
    """The shortcut for edges that come without features, where it serves."""
    alike = inputs if name == "dot_attention" else inputs[:2]
    if len({it.dtype for it in alike}) > 1 or not is_usual(layer, edges, *inputs):
        return None
    plan = raw_plan(edges, size[0], size[1], name != "dot_attention" and layer.add_self_loops)
    mask = _mask(layer, plan[0], inputs[0])
    return Attended.apply(name, factor, edges, plan, mask, *inputs)


def _at_sources(rows: Tensor, plan: EdgePlan) -> Tensor:
    return Gather("accelerate", rows, 0, ends_of(plan, rows)[0])()


def _at_targets(rows: Tensor, plan: EdgePlan) -> Tensor:
    return Gather("accelerate", rows, 0, ends_of(plan)[1])()


def _softmax(scores: Tensor, plan: EdgePlan) -> Tensor:
    return Softmax("accelerate", widened(scores), 0, ends_of(plan)[1], False)()


def _edge_features(edges: Any, graph: Graph, given: Tensor | None) -> Tensor | None:
    """Those that were given, or else a matrix's."""
    values = graph.values
    if (
        given is None
        and values is not None
        and (values.dim() > 1 or isinstance(edges, SparseTensor))
    ):
        return values
    return given


def _with_loop_features(layer: Any, edges: Any, graph: Graph, features: Tensor) -> Tensor:
    fill, shape = layer.fill_value, (min(graph.plan.size), *features.shape[1:])
    if isinstance(fill, str):
        first, second = ends_and_values(edges)[:2] if graph.ends is None else graph.ends
        nodes = torch.where(first == second, -1, second)
        loops = index_reduce(features, 0, nodes, shape[0], _FILLS[fill], bounds="fill")
    elif isinstance(fill, Tensor):
        loops = fill.to(features).expand(shape)
    else:
        loops = features.new_full(shape, 1 if fill is None else fill)
    return torch.cat([features, loops])


def _asks_for_weights(layer: Any, edges: Any, edge_attr: Tensor | None, option: Any) -> bool:
    """This also refuses the calls of a GAT layer that are left to PyG."""
    asks = isinstance(option, bool) if _FALSE_ASKS else bool(option)
    if asks and (is_matrix(edges) or isinstance(edges, EdgeIndex)):
        raise Unfused("it was asked for the weights of a sparse matrix or an EdgeIndex")
    if (
        layer.add_self_loops
        and isinstance(layer.fill_value, str)
        and layer.fill_value not in _FILLS
    ):
        raise Unfused(f"its fill_value is {layer.fill_value!r}")
    has_features = edge_attr is not None or (
        isinstance(edges, SparseTensor) and layer.edge_dim is not None
    )
    if layer.add_self_loops and has_features and is_matrix(edges):
        raise Unfused("it had self-loops and edge features, on a sparse matrix")
    return asks


def _gat_graph(
    layer: Any, pair: tuple[Any, Any], edges: Any, size: Any, edge_attr: Tensor | None
) -> tuple[EdgePlan, Tensor | None]:
    """The plan, and any features of its edges."""
    nodes = (None if it is None else it.shape[0] for it in pair)
    graph = Graph.of(layer, edges, sizes_of(edges, size, *nodes), layer.add_self_loops)
    features = _edge_features(edges, graph, edge_attr)
    if features is None or layer.lin_edge is None:
        return graph.plan, None
    features = features[:, None] if features.dim() == 1 else features
    if layer.add_self_loops:
        features = _with_loop_features(layer, edges, graph, features)
    return graph.plan, features


def _gat_result(layer: Any, out: Tensor, vector: Tensor, residual: Tensor | None) -> Tensor:
    out = _joined(layer, out, torch.promote_types(out.dtype, vector.dtype))
    return biased(out if residual is None else out + residual, layer.bias)


def _with_weights(layer: Any, out: Tensor, plan: EdgePlan, weights: Tensor | None) -> Any:
    if weights is None:
        return out
    return out, compacted(plan, weights.to(out.dtype), is_reversed(layer))


def _blocks(*vectors: Tensor) -> Tensor:
    """The linear map from flat rows to each head's dot product with each of the vectors."""
    return torch.diag_embed(torch.cat(vectors).mT, dim1=1, dim2=2).view(-1, vectors[0].numel())


def _edge_scores(layer: Any, features: Tensor) -> Tensor:
    lin = layer.lin_edge
    if not is_plain(lin) or lin.bias is not None:
        return linear(lin(features), _blocks(layer.att_edge))
    # Two linear maps make one, whose result has no row for each edge.
    weight: Tensor = lin.weight.view(layer.heads, layer.out_channels, -1)
    return features @ torch.sum(weight * layer.att_edge[0, ..., None], 1).T


def gat(
    layer: Any,
    x: Any,
    edge_index: Any,
    edge_attr: Tensor | None = None,
    size: Any = None,
    return_attention_weights: bool | None = None,
) -> Any:
    first, second = _pair(layer, x, edge_index, needs_both=False)
    require_one_reading(layer, first, second)
    asks = _asks_for_weights(layer, edge_index, edge_attr, return_attention_weights)
    residual = None if second is None or layer.res is None else mapped(layer.res, second)
    if isinstance(x, Tensor) and layer.lin is not None:
        first, both = forked(mapped(layer.lin, x), _blocks(layer.att_src, layer.att_dst))
        second, (of_first, of_second) = first, both.chunk(2, 1)
    else:
        maps = (layer.lin_src, layer.lin_dst) if layer.lin is None else (layer.lin, layer.lin)
        first = mapped(maps[0], first)
        of_first = linear(first, _blocks(layer.att_src))
        if second is not None:
            second = mapped(maps[1], second)
            of_second = linear(second, _blocks(layer.att_dst))
    values, slope = _in_heads(layer, first), layer.negative_slope
    if not asks and edge_attr is None and size is None and second is not None:
        inputs = widened(of_first), widened(of_second), values
        nodes = first.shape[0], second.shape[0]
        if (out := _at_once(layer, "gat_attention", inputs, slope, edge_index, nodes)) is not None:
            return _gat_result(layer, out, layer.att_src, residual)
    plan, features = _gat_graph(layer, (first, second), edge_index, size, edge_attr)
    if second is None:
        of_second = of_first.new_zeros(plan.size[1], layer.heads)
    scores = of_first, of_second
    bias = None if features is None else _edge_scores(layer, features)
    mask, weights = _mask(layer, plan._list, values), None
    if asks:
        sums = _at_sources(widened(scores[0]), plan) + _at_targets(widened(scores[1]), plan)
        weights = _softmax(leaky_relu(sums if bias is None else sums + bias, slope), plan)
        weights = weights if mask is None else weights * mask
    plan = for_last_use(plan, edge_index)
    out = gat_attention(*scores, values, plan, negative_slope=slope, bias=bias, weights=mask)
    return _with_weights(layer, _gat_result(layer, out, layer.att_src, residual), plan, weights)


def gatv2(
    layer: Any,
    x: Any,
    edge_index: Any,
    edge_attr: Tensor | None = None,
    return_attention_weights: bool | None = None,
) -> Any:
    first, second = _pair(layer, x, edge_index, needs_both=True)
    require_one_reading(layer, first, second)
    asks = _asks_for_weights(layer, edge_index, edge_attr, return_attention_weights)
    if edge_attr is not None and layer.lin_edge is None:
        raise Unfused("it got edge features, but has no edge_dim")
    residual = None if layer.res is None else mapped(layer.res, second)
    source = _in_heads(layer, mapped(layer.lin_l, first))
    is_shared = layer.share_weights and isinstance(x, Tensor)
    target = source if is_shared else _in_heads(layer, mapped(layer.lin_r, second))
    inputs, slope = (source, target, widened(layer.att[0])), layer.negative_slope
    if not asks and edge_attr is None:
        nodes = source.shape[0], target.shape[0]
        out = _at_once(layer, "gatv2_attention", inputs, slope, edge_index, nodes)
        if out is not None:
            return _gat_result(layer, out, layer.att, residual)
    plan, features = _gat_graph(layer, (source, target), edge_index, None, edge_attr)
    mask, weights = _mask(layer, plan._list, source), None
    if asks or features is not None:
        sums = _at_sources(source, plan) + _at_targets(target, plan)
        if features is not None:
            sums = sums + _in_heads(layer, layer.lin_edge(features))
        weights = _softmax((leaky_relu(sums, slope) * layer.att).sum(-1), plan)
        weights = weights if mask is None else weights * mask
    plan = for_last_use(plan, edge_index)
    if features is not None:
        out = spmm(source, plan, weights)
    else:
        out = gatv2_attention(*inputs, plan, negative_slope=slope, weights=mask)
    out = _gat_result(layer, out, layer.att, residual)
    return _with_weights(layer, out, plan, weights if asks else None)


def _transformer_result(layer: Any, out: Tensor, value: Tensor, second: Tensor) -> Tensor:
    # On a GPU, autocast runs the sums of PyG's scores in float32.
    is_widened = value.is_cuda and torch.is_autocast_enabled("cuda")
    out = _joined(layer, out, accumulator(value.dtype) if is_widened else value.dtype)
    if layer.root_weight:
        root = mapped(layer.lin_skip, second)
        if layer.lin_beta is None:
            out = out + root
        else:
            gate = layer.lin_beta(torch.cat([out, root, out - root], -1)).sigmoid()
            out = gate * root + (1 - gate) * out
    return out


def transformer(
    layer: Any,
    x: Any,
    edge_index: Any,
    edge_attr: Tensor | None = None,
    return_attention_weights: bool | None = None,
) -> Any:
    first, second = _pair(layer, x, edge_index, needs_both=True)
    asks = isinstance(return_attention_weights, bool)
    if layer.lin_edge is None and (edge_attr is not None or _has_features(edge_index)):
        raise Unfused("it got edge features, but has no edge_dim")
    query = _in_heads(layer, mapped(layer.lin_query, second))
    key, value = (_in_heads(layer, mapped(lin, first)) for lin in (layer.lin_key, layer.lin_value))
    nodes = (first.shape[0], second.shape[0])
    if not asks and layer.lin_edge is None:
        scale = 1 / math.sqrt(layer.out_channels)
        out = _at_once(layer, "dot_attention", (query, key, value), scale, edge_index, nodes)
        if out is not None:
            return _transformer_result(layer, out, value, second)
    size = sizes_of(edge_index, None, *(nodes[::-1] if is_reversed(layer) else nodes))
    graph = Graph.of(layer, edge_index, size)
    plan, mask, rows = graph.plan, _mask(layer, graph.plan._list, value), None
    if asks or layer.lin_edge is not None:
        scores = widened(sddmm(key, query, plan))
        if layer.lin_edge is not None:
            features = _edge_features(edge_index, graph, edge_attr)
            if features is None:
                raise ValueError("this TransformerConv has an edge_dim, so it needs edge_attr")
            rows = _in_heads(layer, layer.lin_edge(features))
            scores = scores + (_at_targets(query, plan) * rows).sum(-1)
        weights = _softmax(scores / math.sqrt(layer.out_channels), plan)
    plan = for_last_use(plan, edge_index)
    if rows is not None:
        kept = weights if mask is None else weights * mask
        out = spmm(value, plan, kept)
        out = out + Reduce("accelerate", rows * kept[..., None], 0, None, ends_of(plan)[1])()
    else:
        out = dot_attention(query, key, value, plan, weights=mask)
    out = _transformer_result(layer, out, value, second)
    if not asks:
        return out
    weights = weights.to(out.dtype)
    if isinstance(edge_index, SparseTensor):
        return out, edge_index.set_value(weights, layout="coo")
    if isinstance(edge_index, EdgePlan):
        return out, compacted(plan, weights, is_reversed(layer))
    return out, (edge_index, weights)


def _has_features(edges: Any) -> bool:
    if isinstance(edges, SparseTensor):
        return bool(edges.has_value())
    return is_matrix(edges) and edges.dim() > 2
