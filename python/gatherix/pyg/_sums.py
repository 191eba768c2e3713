"""Gives the code of an unfused layer gatherix's sums, forward and backward.

This works above autograd, unlike `patch_torch`, so it need not last until the backward pass. But it
does not see what one call of PyTorch's makes of others, so it has each that hides a sum.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._arguments import FLOATS, is_known
from .._elements import fold_elements_, gather_elements
from .._gathers import index_select
from .._patch import sparse, subscripts
from .._patch.checks import (
    Declined,
    Repeatable,
    axis,
    require,
    require_alike,
    require_index,
    require_movable,
)
from .._patch.elements import SCATTER_FOLDS
from .._scatters import index_add_, index_copy_
from .._sparse import sparse_mm


def _require_index(input: Tensor, index: Any) -> None:
    require(isinstance(index, Tensor) and input.layout == torch.strided)
    require(0 not in (input.dim(), index.dim()) and not is_known(index.numel() == 0))
    require_index(index, input)
    require_movable(input, index)


def _require_grad(input: Tensor) -> None:
    """Without a gradient, a gather has no sum."""
    if not input.requires_grad:
        raise Repeatable


def _require_no_grad(source: Any) -> None:
    """Where PyTorch's gradient is not gatherix's: it gives one to all duplicates that overwrite."""
    require(isinstance(source, Tensor) and not (source.requires_grad and torch.is_grad_enabled()))


def _index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    _require_index(input, index)
    return index_select(input, dim, index)


def _gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    _require_index(input, index)
    require(not sparse_grad)
    return gather_elements(input, dim, index)


def _take(input: Tensor, index: Tensor) -> Tensor:
    _require_index(input, index)
    return index_select(input.flatten(), 0, index, bounds="wrap")


def _take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    _require_index(input, indices)
    if dim is None:
        return _take(input, indices.flatten())
    require(input.dim() == indices.dim())
    dim = axis(input, dim)
    shapes = [[*it.shape[:dim], 1, *it.shape[dim + 1 :]] for it in (input, indices)]
    shape = [*torch.broadcast_shapes(*shapes)]
    shape[dim] = -1
    return gather_elements(input.expand(shape), dim, indices.expand(shape), bounds="wrap")


def _repeat_interleave(
    input: Tensor, repeats: Any, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    _require_grad(input)
    _require_index(input, repeats)
    rows, dim = (input.flatten(), 0) if dim is None else (input, dim)
    index = torch.repeat_interleave(repeats.expand(rows.shape[dim]), output_size=output_size)
    return index_select(rows, dim, index)


def _embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    _require_grad(weight)
    _require_index(weight, input)
    require(max_norm is None and not scale_grad_by_freq and not sparse)
    rows = index_select(weight, 0, input)
    if padding_idx is None:
        return rows
    return torch.where((input == padding_idx % weight.shape[0])[..., None], rows.detach(), rows)


def _extent(subscript: Any) -> int:
    """How many dimensions it takes."""
    if isinstance(subscript, Tensor) and subscript.dtype == torch.bool:
        return subscript.dim()
    return 0 if subscript is None or subscript is ... else 1


def _split(input: Tensor, key: Any) -> tuple[Tensor, list[Tensor | None]]:
    """The view that the plain subscripts make, and the indices into that."""
    keys = key if isinstance(key, tuple) else (key,)
    plain: list[Any] = []
    indices: list[Tensor | None] = []
    require(input.layout == torch.strided)
    for it in keys:
        require(not isinstance(it, bool))
        if isinstance(it, list):
            require(len(it) > 0 and all(type(each) is int for each in it))
            it = torch.tensor(it, device=input.device)
        if isinstance(it, Tensor) and it.dim() > 0:
            plain += [slice(None)] * _extent(it)
            indices.append(it)
            continue
        plain.append(it)
        if it is ...:
            indices += [None] * (input.dim() - sum([_extent(each) for each in keys]))
        elif it is None or isinstance(it, slice):
            indices.append(None)
        else:
            require(isinstance(it, int) or (isinstance(it, Tensor) and it.dtype == torch.int64))
    if all(it is None for it in indices):
        raise Repeatable
    is_whole = all(isinstance(it, slice) and it == slice(None) for it in plain)
    return input if is_whole else input[tuple(plain)], indices


def _getitem(input: Tensor, key: Any) -> Tensor:
    _require_grad(input)
    view, indices = _split(input, key)
    order, selection = subscripts.subscript("index", view, indices)
    require_movable(view, *selection.indices)
    return selection.take(view if order is None else view.permute(order))


def _setitem(input: Tensor, key: Any, values: Any) -> None:
    _index_put_(*_split(input, key), values)


def _index_put_(input: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    if not accumulate:
        _require_no_grad(values)
    return subscripts.index_put_(lambda it: it, input, indices, values, accumulate)


def _index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor:
    _require_index(input, index)
    return index_add_(input, dim, index, source, alpha=alpha)


def _index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    _require_no_grad(source)
    _require_index(input, index)
    return index_copy_(input, dim, index, source)


def _scatter_reduce_(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """PyTorch's own minima and maxima repeat."""
    _require_index(input, index)
    require(reduce in ("sum", "prod", "mean"))
    return fold_elements_(input, dim, index, src, reduce, include_self)


def _index_reduce_(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    dim = axis(input, dim)
    require(reduce != "sum" and index.dim() == 1)
    require(source.shape == (*input.shape[:dim], index.shape[0], *input.shape[dim + 1 :]))
    spread = index.view([-1 if it == dim else 1 for it in range(input.dim())]).expand_as(source)
    return _scatter_reduce_(input, dim, spread, source, reduce, include_self=include_self)


def _scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scatter_reduce_(input, dim, index, src, "sum")


def _scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Any = None,
    *,
    value: Any = None,
    reduce: str | None = None,
) -> Tensor:
    _require_no_grad(src)
    _require_index(input, index)
    require(reduce in SCATTER_FOLDS)
    return fold_elements_(input, dim, index, src, SCATTER_FOLDS[reduce])


def _sparse_mm(matrix: Tensor, dense: Tensor, reduce: Any = "sum") -> Tensor:
    require(dense.layout == torch.strided)
    sparse.require_product(matrix, dense)
    return sparse_mm(matrix, dense, reduce)


def _mm(input: Tensor, other: Any, out_dtype: torch.dtype | None = None) -> Tensor:
    """Unlike that of `torch.sparse.mm`, the gradient of this sparse matrix would be dense."""
    require(isinstance(other, Tensor) and input.layout != other.layout and out_dtype is None)
    _require_no_grad(other if input.layout == torch.strided else input)
    return _as_autocast(sparse.mm(input, other))


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    require(input.layout != weight.layout and weight.dim() == 2)
    if bias is None:
        return _mm(input, weight.t())
    require_alike(bias, weight)
    return _as_autocast(_mm(input, weight.t()) + bias)


def _as_autocast(product: Tensor) -> Tensor:
    kind = product.device.type
    is_cast = torch.is_autocast_enabled(kind) and product.dtype != torch.float64
    return product.to(torch.get_autocast_dtype(kind)) if is_cast else product


def _on_a_copy(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda input, *args, **kwargs: function(input.clone(), *args, **kwargs)


_IN_PLACE: dict[str, Any] = {
    "index_add_": _index_add_,
    "index_copy_": _index_copy_,
    "index_put_": _index_put_,
    "index_reduce_": _index_reduce_,
    "scatter_": _scatter_,
    "scatter_add_": _scatter_add_,
    "scatter_reduce_": _scatter_reduce_,
}
_BY_NAME: dict[str, Any] = {
    **_IN_PLACE,
    **{name.removesuffix("_"): _on_a_copy(it) for name, it in _IN_PLACE.items()},
    "__getitem__": _getitem,
    "__setitem__": _setitem,
    "index_select": _index_select,
    "gather": _gather,
    "take": _take,
    "take_along_dim": _take_along_dim,
    "repeat_interleave": _repeat_interleave,
    **dict.fromkeys(("mm", "spmm", "matmul", "__matmul__"), _mm),
}

# PyG wraps `torch.index_select`. A mode is shown the original, or by Dynamo at most the wrapper.
_FUNCTIONS: dict[Any, Any] = {
    getattr(owner, name): function
    for owner in (torch, torch._C._VariableFunctions, Tensor)
    for name, function in _BY_NAME.items()
    if hasattr(owner, name)
} | {
    torch.nn.functional.embedding: _embedding,
    torch.nn.functional.linear: _linear,
    torch._C._sparse._sparse_mm: _sparse_mm,  # type: ignore[attr-defined]
}

#: Other keywords that PyTorch takes for the same arguments.
_ALIASES = {
    "axis": "dim",
    "mat2": "other",
    "x2": "other",
    "x": "input",
    "x1": "input",
    "a": "input",
}


def _is_served(args: Any, kwargs: dict[str, Any]) -> bool:
    """A subclass, such as PyG's `HashTensor`, may give an index another meaning."""
    given = [it for it in (*args, *kwargs.values()) if isinstance(it, Tensor)]
    floats = [it for it in given if it.dtype in FLOATS]
    is_plain = not any(hasattr(it, "__tensor_flatten__") for it in floats)
    return len(floats) > 0 and is_plain and "out" not in kwargs


class RepeatableSums(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _FUNCTIONS and _is_served(args, kwargs):
            try:
                named = {_ALIASES.get(name, name): it for name, it in kwargs.items()}
                return _FUNCTIONS[func](*args, **named)
            except Declined:
                pass
        return func(*args, **kwargs)
