"""ATen's many gathers and scatters, in one form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from .._arguments import ERROR, WRAP
from .._patch.elements import SCATTER_FOLDS
from .._patch.rows import FOLDS
from .graph import aten, calls, list_behind, prims, same, unwrapped, value

#: Inductor makes subscripts of these, but they take no negative index.
_UNWRAPPED = ("index_select", "index_add", "index_copy", "embedding")

_PUTS = (aten.index_put.default, aten._unsafe_index_put.default)
_BY_ELEMENT = {
    aten.scatter.src: "last",
    aten.scatter_add.default: "sum",
    aten.scatter.reduce: None,
    aten.scatter.value_reduce: None,
    aten.scatter_reduce.two: None,
}
_BY_ROW = {
    aten.index_copy.default: "last",
    aten.index_add.default: "sum",
    aten.index_reduce.default: None,
}
_FOLDS = FOLDS | SCATTER_FOLDS


@dataclass(frozen=True)
class Rows:
    """A list that chooses whole slices along `dim`."""

    index: Node
    dim: int
    policy: int


@dataclass(frozen=True)
class Elements:
    """An index with an entry for each element."""

    index: Node
    dim: int
    policy: int = ERROR


@dataclass(frozen=True)
class Subscripts:
    """Integer indices for some dimensions."""

    indices: Sequence[Node | None]
    policy: int


Choice = Rows | Elements | Subscripts


@dataclass
class Scatter:
    target: Node
    choice: Choice
    #: A node, or one number for all.
    source: Any
    fold: str
    counts_target: bool = True
    alpha: Any = 1


def _policy(node: Node) -> int:
    origin = node.meta.get("original_aten")
    return ERROR if origin is not None and origin.overloadpacket.__name__ in _UNWRAPPED else WRAP


def _subscripts(node: Node) -> Choice | None:
    indices: Any = node.args[1]
    given = [(dim, it) for dim, it in enumerate(indices) if it is not None]
    if any(value(it).dtype not in (torch.int32, torch.int64) for _, it in given):
        return None
    (dim, index), device = given[0], value(node).device
    if len(given) == 1 and value(index).dim() == 1 and value(index).device == device:
        return Rows(list_behind(index, 0) or index, dim, _policy(node))
    return Subscripts(indices, _policy(node))


def _elements(node: Node) -> Choice:
    whole, dim, index = value(node.args[0]).shape, node.args[1], node.args[2]
    assert isinstance(dim, int) and isinstance(index, Node)
    dim, shape = dim % len(whole), value(index).shape
    covers = len(shape) == len(whole) and all(
        same(it, whole[at]) for at, it in enumerate(shape) if at != dim
    )
    line = list_behind(index, dim) if covers else None
    return Elements(index, dim) if line is None else Rows(line, dim, ERROR)


def _has_places(node: Node, *lists: int) -> bool:
    """Among one element there is nothing to choose, and among none nothing to do."""
    shapes = [value(node.args[it]).shape for it in (0, *lists)]
    return len(shapes[0]) > 0 and not any(same(extent, 0) for it in shapes[1:] for extent in it)


def gather_of(node: Any) -> tuple[Node, Choice] | None:
    """The table and the choice."""
    choice: Choice | None = None
    if calls(node, aten.index.Tensor):
        choice = _subscripts(node)
    elif calls(node, aten.gather.default) and _has_places(node, 2):
        choice = _elements(node)
    elif calls(node, aten.embedding.default):
        choice = (
            Rows(node.args[1], 0, ERROR)
            if value(node.args[1]).dim() == 1
            else Subscripts([node.args[1]], ERROR)
        )
    return None if choice is None else (node.args[0], choice)


def scatter_of(node: Any) -> Scatter | None:
    if calls(node, *_PUTS):
        choice: Choice | None = _subscripts(node)
        adds = node.args[3] if len(node.args) > 3 else node.kwargs.get("accumulate", False)
        fold = "sum" if adds else "last"
        return None if choice is None else Scatter(node.args[0], choice, node.args[2], fold)
    if not calls(node, *_BY_ELEMENT, *_BY_ROW) or not _has_places(node, 2):
        return None
    target, dim, index, source, *rest = node.args
    fold = (_BY_ELEMENT | _BY_ROW)[node.target] or _FOLDS[
        rest[0] if rest else node.kwargs["reduce"]
    ]
    if node.target in _BY_ELEMENT:
        choice = _elements(node)
    else:
        choice = Rows(index, dim % value(target).dim(), ERROR)
    options = node.kwargs.get("include_self", True), node.kwargs.get("alpha", 1)
    return Scatter(target, choice, source, fold, *options)


def rows_behind(node: Any) -> tuple[Node, Rows] | None:
    """The table and the list, if `node` is its rows, in that type or another float."""
    node = unwrapped(node)
    while calls(node, prims.convert_element_type.default):
        before, after = value(node.args[0]).dtype, value(node).dtype
        if not before.is_floating_point or torch.promote_types(before, after) != after:
            return None
        node = unwrapped(node.args[0])
    table, choice = gather_of(node) or (None, None)
    return (
        (table, choice)
        if table is not None and isinstance(choice, Rows) and choice.dim == 0
        else None
    )


def factors_of(node: Any) -> list[Any]:
    """Those of a product of tensors that have its shape; the others are left whole."""
    inner = unwrapped(node)
    if not calls(inner, aten.mul.Tensor):
        return [node]
    shape = value(inner).shape
    is_full = [
        isinstance(value(it), torch.Tensor) and same(value(it).shape, shape) for it in inner.args
    ]
    parts = zip(inner.args, is_full, strict=True)
    return [each for it, splits in parts for each in (factors_of(it) if splits else [it])]


def is_zeros(node: Any) -> bool:
    node = unwrapped(node)
    return calls(node, aten.full.default) and node.args[1] == 0


def reads_rows(node: Node) -> bool:
    """Whether gathered rows are among the elements of which this is an elementwise function."""
    pending, seen = [node], {node}
    while pending:
        each = unwrapped(pending.pop())
        if rows_behind(each):
            return True
        if torch.Tag.pointwise in getattr(each.target, "tags", ()):
            inputs = [it for it in each.all_input_nodes if it not in seen]
            pending += inputs
            seen.update(inputs)
    return False
