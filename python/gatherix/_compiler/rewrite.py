"""The pass: scatters become gatherix's operators, with the gathers and products before them.

The graph is functional, so an index that is one node has one value, and can have one plan.
"""

import functools
import logging
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from .._arguments import ERROR, FLOATS, MAX_RANK, NUMBERS, is_known
from .._patch import bags
from . import lowering
from .access import (
    Elements,
    Rows,
    Scatter,
    factors_of,
    gather_of,
    is_zeros,
    reads_rows,
    rows_behind,
    scatter_of,
)
from .graph import (
    aten,
    calls,
    emit,
    emit_early,
    extent,
    replace,
    same,
    share_indices,
    unwrapped,
    value,
)

_LOG = logging.getLogger("gatherix.compile")

#: Operators that are replaced whole, by a function of the same arguments.
_WHOLE: dict[Any, Callable[..., Any]] = {
    aten._unsafe_masked_index_put_accumulate.default: lowering.masked_put,
    aten.put.default: lowering.put,
    aten._embedding_bag.default: functools.partial(bags.pooled, True),
    aten._embedding_bag_forward_only.default: functools.partial(bags.pooled, False),
    aten._embedding_bag_backward.default: lowering.bag_backward,
    aten._embedding_bag_dense_backward.default: bags.table_gradient,
}

#: An index, the number of rows that it chooses among, and its policy.
End = tuple[Node, Node | int, int]


class Pass(CustomGraphPass):
    def __init__(self, devices: frozenset[str], earlier: Any) -> None:
        """`earlier` is the user's pass, a list of them, or `None`."""
        self._devices = devices
        self._earlier = (
            [*earlier] if isinstance(earlier, list | tuple) else [earlier] * (earlier is not None)
        )

    def __call__(self, graph: Graph) -> None:
        for each in self._earlier:
            each(graph)
        _Rewrite(graph, self._devices).run()

    def uuid(self) -> Any:
        """The key in Inductor's caches, or `None` if the user's pass has none."""
        others = [it.uuid() if isinstance(it, CustomGraphPass) else None for it in self._earlier]
        sources = tuple(sorted(map(str, Path(__file__).parents[1].rglob("*.py"))))
        return (
            None if None in others else (get_hash_for_files(sources), sorted(self._devices), others)
        )


def _end(whole: Node, rows: Rows) -> End:
    return rows.index, extent(whole, rows.dim), rows.policy


def _split_sum(node: Node) -> str | None:
    """Inductor leaves a sum over all edges to a few blocks, if its terms are gathered."""
    terms: Any = node.args[0]
    dims: Any = node.args[1]
    shape = value(terms).shape
    dims = sorted(it % len(shape) for it in dims or ()) if shape else []
    if dims[:1] != [0] or len(dims) == len(shape) or not reads_rows(terms):
        return None
    if is_known(shape[0] < lowering.SUM_PART**2) or free_unbacked_symbols(shape[0]):
        return None
    replace(
        node, emit(node, lowering.sum_in_parts, terms, dims, value(node).dim(), value(node).dtype)
    )
    return "summed in two steps"


class _Rewrite:
    def __init__(self, graph: Graph, devices: frozenset[str]) -> None:
        self._graph, self._devices = graph, devices
        self._made: dict[Any, Any] = {}
        self._pairs: list[tuple[End, End]] = []

    def run(self) -> None:
        share_indices(self._graph)
        self._graph.eliminate_dead_code()
        # Each stage sees the gathers that the one before has left.
        for stage in (self._fuse, self._replace, self._check):
            for node in [*self._graph.nodes]:
                results = node.meta.get("val")
                result = results[0] if isinstance(results, tuple | list) and results else results
                is_ours = isinstance(result, torch.Tensor) and result.device.type in self._devices
                if (
                    is_ours
                    and node.op == "call_function"
                    and node.users
                    and (outcome := stage(node))
                ):
                    _LOG.info("%s of shape %s: %s", node.target, [*result.shape], outcome)
            self._graph.eliminate_dead_code(self._is_kept)
        self._graph.eliminate_dead_code()

    def _is_kept(self, node: Node) -> bool:
        """A plan's unused parts stay, for the stages to come."""
        is_ours = node.target is operator.getitem or node.target is aten.expand.default
        return node.is_impure() or (is_ours and node in tree_leaves([*self._made.values()]))

    def _once(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if (function, arguments) not in self._made:
            self._made[function, arguments] = emit_early(function, *arguments)
        return self._made[function, arguments]

    def _edges(self, source: End, target: End) -> tuple[Any, bool, Node]:
        """The edges between both, whether `target` is their second end, and their sort by it."""
        is_second = (source, target) in self._pairs or (target, source) not in self._pairs
        self._pairs.append((source, target) if is_second else (target, source))
        *edges, plan = self._once(lowering.edge_plan, *self._pairs[-1])
        return (
            edges,
            is_second,
            plan if is_second else self._once(lowering.sort_by_first_end, tuple(edges)),
        )

    def _fuse(self, node: Node) -> str | None:
        if getattr(value(node), "dtype", None) not in FLOATS:
            return None
        if calls(node, aten.sum.dim_IntList):
            return self._fuse_dots(node) or _split_sum(node)
        scatter = scatter_of(node)
        if (
            scatter is None
            or not isinstance(scatter.choice, Rows)
            or not isinstance(scatter.source, Node)
        ):
            return None
        is_sum = scatter.fold == "sum" and scatter.counts_target and scatter.choice.dim == 0
        shape = (value(scatter.choice.index).numel(), *value(node).shape[1:])
        if (
            not is_sum
            or not 1 < len(shape) <= MAX_RANK
            or not same(value(scatter.source).shape, shape)
        ):
            return None
        factors = factors_of(scatter.source)
        for at, factor in enumerate(factors):
            if (found := rows_behind(factor)) and same(value(factor).shape, shape):
                table, rows = found
                others = [
                    *factors[:at],
                    *factors[at + 1 :],
                    *[scatter.alpha] * (scatter.alpha != 1),
                ]
                edges = self._edges(_end(table, rows), _end(scatter.target, scatter.choice))
                target = None if is_zeros(scatter.target) else scatter.target
                replace(
                    node,
                    emit(node, lowering.spmm, target, table, others, value(node).dtype, *edges),
                )
                return "spmm"
        return None

    def _fuse_dots(self, node: Node) -> str | None:
        product = unwrapped(node.args[0])
        dims: Any = node.args[1]
        if not calls(product, aten.mul.Tensor) or not dims:
            return None
        shape = value(product).shape
        kept, (first, second) = len(shape) - len(dims), map(rows_behind, product.args)
        if first is None or second is None or not 0 < kept < len(shape) <= MAX_RANK:
            return None
        is_last = sorted(it % len(shape) for it in dims) == [*range(kept, len(shape))]
        if not is_last or not all(
            same(value(it).shape, shape) and value(it).dtype in FLOATS for it in product.args
        ):
            return None
        # The product is symmetric, so either sort will do.
        if (_end(*second), _end(*first)) in self._pairs:
            first, second = second, first
        edges, result = self._edges(_end(*first), _end(*second)), value(node)
        replace(
            node,
            emit(
                node, lowering.sddmm, first[0], second[0], kept, result.dim(), result.dtype, *edges
            ),
        )
        return "sddmm"

    def _replace(self, node: Node) -> str | None:
        if node.target in _WHOLE:
            replace(
                node,
                emit(
                    node,
                    lambda args, kwargs: _WHOLE[node.target](*args, **kwargs),
                    node.args,
                    node.kwargs,
                ),
            )
            return "replaced"
        scatter = scatter_of(node)
        if scatter is None:
            return None
        dtype = value(node).dtype
        is_inexact = dtype.is_floating_point or (dtype.is_complex and scatter.fold != "sum")
        if value(node).dim() > MAX_RANK or (
            is_inexact and dtype not in NUMBERS and scatter.fold != "last"
        ):
            raise NotImplementedError(f"gatherix has no repeatable {node.target} of {value(node)}")
        replace(node, self._scatter(node, scatter))
        return f"repeatable {scatter.fold}"

    def _scatter(self, node: Node, scatter: Scatter) -> Any:
        choice, given, how = (
            scatter.choice,
            (scatter.target, scatter.source),
            (scatter.fold, scatter.counts_target),
        )
        if isinstance(choice, Elements):
            return emit(node, lowering.scatter_elements, *given, choice.dim, choice.index, *how)
        if not isinstance(choice, Rows):
            return emit(
                node,
                lowering.scatter_subscripts,
                *given,
                choice.indices,
                choice.policy,
                scatter.fold,
            )
        broadcasts = node.target in (aten.index_put.default, aten._unsafe_index_put.default)
        map = self._groups(node, _end(scatter.target, choice))
        rest = is_zeros(scatter.target), scatter.alpha, broadcasts
        return emit(node, lowering.scatter_rows, *given, choice.dim, map, *how, *rest)

    def _groups(self, node: Node, end: End) -> Any:
        """The sort of a fused product's edges by this end, or else a plan of its own."""
        for pair in self._pairs:
            if end in pair and self._once(lowering.edge_plan, *pair)[0] < node:
                return self._edges(pair[pair[0] == end], end)
        return end[0], end[2], self._once(lowering.index_plan, *end)

    def _check(self, node: Node) -> str | None:
        """Hands Inductor's own kernel an index that cannot fail its assert."""
        whole: Any = node.args[0] if node.args else None

        def checked(index: Any, dim: Any, policy: int) -> Any:
            if index is None or any(same(it, 0) for it in value(index).shape):
                return index
            return self._once(lowering.checked, index, extent(whole, dim), policy)

        found = gather_of(node)
        if found is not None and calls(node, aten.gather.default) and isinstance(found[1], Rows):
            line = checked(found[1].index, found[1].dim, ERROR)
            node.update_arg(2, emit(node, lowering.spread, line, found[1].dim, node.args[2]))
        elif calls(node, aten.scatter.value, aten.gather.default) and value(whole).dim() > 0:
            node.update_arg(2, checked(node.args[2], node.args[1], ERROR))
        elif calls(node, aten.embedding.default):
            node.update_arg(1, checked(node.args[1], 0, ERROR))
        elif found is not None:
            indices: Any = node.args[1]
            node.update_arg(
                1, [checked(it, dim, found[1].policy) for dim, it in enumerate(indices)]
            )
        else:
            return None
        return "left to Inductor, with its index checked"
