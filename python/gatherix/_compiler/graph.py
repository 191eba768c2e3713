"""Reads an FX graph of ATen's operators, and writes traced Python into it."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._functorch._aot_autograd.utils import _is_tangent
from torch._guards import detect_fake_mode
from torch._inductor.pattern_matcher import fwd_only
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._pytree import tree_flatten, tree_unflatten

aten, prims = torch.ops.aten, torch.ops.prims

#: They give the same elements in the same order, if they keep their number.
_RESHAPES = (
    aten.view.default,
    aten._unsafe_view.default,
    aten.reshape.default,
    aten.unsqueeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.alias.default,
    aten.clone.default,
    aten.expand.default,
)

#: What the partition into forward and backward, and an error's trace, read from a node.
_TAGS = ("partitioner_tag", "recompute", "ac_graph_id", "stack_trace", "seq_nr", "custom")


def value(node: Any) -> Any:
    return node.meta["val"] if isinstance(node, Node) else node


def calls(node: Any, *targets: Any) -> bool:
    return isinstance(node, Node) and node.op == "call_function" and node.target in targets


def same(these: Any, those: Any) -> bool:
    """Whether two sizes, or two shapes, are equal for every input."""
    if isinstance(these, tuple | list):
        return len(these) == len(those) and statically_known_true(sym_eq([*these], [*those]))
    return statically_known_true(these == those)


def unwrapped(node: Any) -> Any:
    """The node that this one is a copy of, in the same shape."""
    while calls(node, *_RESHAPES) and same(value(node).shape, value(node.args[0]).shape):
        node = node.args[0]
    return node


def list_behind(index: Node, dim: int) -> Node | None:
    """The list that `index` has along `dim`, and repeats along its other dimensions."""
    found, length = None, value(index).shape[dim]
    while True:
        shape = value(index).shape
        is_line = all(same(it, 1) for at, it in enumerate(shape) if at != dim)
        found = index if len(shape) == 1 else found
        if not calls(index, *_RESHAPES):
            return found
        inner: Any = index.args[0]
        inner_shape = value(inner).shape
        if index.target is aten.expand.default or same(shape, inner_shape):
            dim -= len(shape) - len(inner_shape)
        elif is_line:
            dim = next((at for at, it in enumerate(inner_shape) if same(it, length)), -1)
        else:
            return found
        if dim < 0 or not same(inner_shape[dim], length):
            return found
        index = inner


def share_indices(graph: Graph) -> None:
    """Makes one node of integer ones that are computed alike, so that they can share a plan."""
    known: dict[Any, Node] = {}
    for node in graph.nodes:
        target, result = node.target, node.meta.get("val")
        if not isinstance(target, torch._ops.OpOverload) or not isinstance(result, Tensor):
            continue
        is_pure = torch.Tag.nondeterministic_seeded not in target.tags and not node.is_impure()
        if result.is_floating_point() or not is_pure or target.namespace not in ("aten", "prims"):
            continue
        leaves, spec = tree_flatten((node.args, node.kwargs))
        key = target, spec, *(it if isinstance(it, Node) else repr(it) for it in leaves)
        # An output must not become an alias of another.
        if any(it.op == "output" for it in node.users) or "empty" in target.name():
            continue
        first = known.setdefault(key, node)
        if first is not node:
            _merge(node, first)


def _merge(node: Node, first: Node) -> None:
    """Sizes that depend on the data become one symbol too, or those of `node` would be unbound."""
    if node.meta.get("unbacked_bindings"):
        for own, other in zip(value(node).shape, value(first).shape, strict=True):
            if not same(own, other):
                _shapes(node)._eliminate_unbacked(own.node.expr, other.node.expr)
    node.replace_all_uses_with(first)


def _after(*nodes: Node) -> Node:
    """The first node before which all these, and every input, are there."""
    found = max(nodes).next
    while found.op == "placeholder":
        found = found.next
    return found


def emit_early(function: Callable[..., Any], *arguments: Any) -> Any:
    """`emit`, as early as can be, so that any later node can share the result."""
    nodes = (it for it in tree_flatten(arguments)[0] if isinstance(it, Node))
    return emit(_after(*nodes), function, *arguments)


def extent(whole: Node, dim: int) -> Node | int:
    """That size, from the first node that has it, so that nothing else is kept alive for it."""
    size = value(whole).shape[dim]
    if isinstance(size, int):
        return size
    # The forward pass cannot read a size from the gradient of its result.
    for node in itertools.filterfalse(_is_tangent, whole.graph.nodes):
        found = node.meta.get("val")
        if isinstance(found, torch.SymInt) and same(found, size):
            return node  # type: ignore[no-any-return]
        for at, each in enumerate(found.shape if isinstance(found, Tensor) else ()):
            if isinstance(each, torch.SymInt) and same(each, size):
                with node.graph.inserting_before(_after(node)):
                    made: Node = node.graph.call_function(aten.sym_size.int, (node, at))
                made.meta["val"] = size
                return made
    return int(size)


def emit(beside: Node, function: Callable[..., Any], *arguments: Any) -> Any:
    """Traces `function` into the graph, before a node. Nodes stand for its tensors and sizes."""
    leaves, spec = tree_flatten(arguments)
    nodes = [*dict.fromkeys(it for it in leaves if isinstance(it, Node))]

    def traced(*values: Any) -> Any:
        given = dict(zip(nodes, values, strict=True))
        return function(
            *tree_unflatten([given[it] if isinstance(it, Node) else it for it in leaves], spec)
        )

    # Two nodes may share one example, and tracing tells tensors apart by identity.
    mode = detect_fake_mode([value(it) for it in nodes])
    assert mode is not None
    with mode, torch.no_grad():
        examples = [it.detach() if isinstance(it, Tensor) else it for it in map(value, nodes)]
        part = fwd_only(traced, examples, run_functional_passes=False).graph
    part.eliminate_dead_code()
    copies = dict(zip(part.find_nodes(op="placeholder"), nodes, strict=True))
    with beside.graph.inserting_before(beside):
        result = beside.graph.graph_copy(part, copies)
    for old, new in copies.items():
        if old.op != "placeholder":
            new.meta.update({it: beside.meta[it] for it in _TAGS if it in beside.meta})
    return result


def replace(node: Node, result: Any) -> None:
    """Puts `result` in the place of `node`, with the same order of dimensions in memory."""
    if not isinstance(result, Node):
        for user in [*node.users]:
            assert user.target is operator.getitem
            replace(user, result[user.args[1]])
        return
    order = [*torch._inductor.ir.get_fill_order(value(node).stride(), _shapes(node))][::-1]
    if order != sorted(order):
        back = sorted(range(len(order)), key=order.__getitem__)
        result = emit(node, lambda it: it.permute(order).contiguous().permute(back), result)
    node.replace_all_uses_with(result)


def _shapes(node: Node) -> Any:
    return value(node).fake_mode.shape_env
