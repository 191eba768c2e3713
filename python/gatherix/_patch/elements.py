"""PyTorch's kernels whose index has an entry for each element."""

import math

import torch
from torch import Tensor

from .._arguments import ERROR, WRAP, Scalar, shares_memory
from .._selection import Selection, corner, without_repeats
from .checks import (
    FORM,
    Repeatable,
    Writable,
    axis,
    listed,
    require,
    require_alike,
    require_foldable,
    require_index,
    require_movable,
)
from .rows import FOLDS, in_pairs

#: By the `reduce` of PyTorch's `scatter`, ours.
SCATTER_FOLDS = {None: "last", "add": "sum", "multiply": "prod"}


def along(name: str, self: Tensor, dim: int, index: Tensor) -> Selection:
    """Both have dimensions, and `dim` counts from the front."""
    require_index(index, self)
    whole, chosen = self.shape, index.shape
    require(len(chosen) == len(whole))
    require(all(it == dim or extent <= whole[it] for it, extent in enumerate(chosen)))
    return Selection.along(name, whole, dim, without_repeats(index, dim), chosen, ERROR)


def gather(self: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    dim, table = axis(self, dim), listed(self)
    if index.numel() == 0:
        require(index.device == self.device)
        return self.new_empty(index.shape)
    require_movable(self)
    chosen = along("gather", table, dim, listed(index)).take(table)
    return chosen if index.dim() > 0 else chosen.view(())


def put_elements(
    writable: Writable,
    self: Tensor,
    selection: Selection,
    source: Tensor,
    fold: str,
    counts_self: bool = True,
) -> Tensor:
    """`source` has the chosen shape."""
    dims = selection.dims
    rows = math.prod(selection.whole[dims.start : dims.stop])
    require_foldable(self, fold, selection.indices, rows)
    out = writable(self)
    if self.is_complex() and fold == "sum":
        selection = selection.of_pairs()
        selection.put_(in_pairs(listed(out)), in_pairs(source), fold, counts_self)
    else:
        selection.put_(listed(out), source, fold, counts_self)
    return out


def _scatter(
    name: str,
    writable: Writable,
    self: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    fold: str,
    counts_self: bool = True,
) -> Tensor:
    dim = axis(self, dim)
    require_alike(src, self)
    if index.numel() == 0:
        return writable(self)
    index, src = listed(index), listed(src)
    require(
        src.dim() == index.dim() and all(it <= src.shape[at] for at, it in enumerate(index.shape))
    )
    selection = along(name, listed(self), dim, index)
    return put_elements(writable, self, selection, corner(src, index.shape), fold, counts_self)


def scatter(
    writable: Writable,
    self: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Scalar,
    *,
    reduce: str | None = None,
) -> Tensor:
    require(reduce in SCATTER_FOLDS)
    if not isinstance(src, Tensor):
        if reduce is None:
            raise Repeatable(FORM)
        src = torch.full((), src, dtype=self.dtype, device=self.device).expand(index.shape)
    return _scatter("scatter", writable, self, dim, index, src, SCATTER_FOLDS[reduce])


def scatter_add(writable: Writable, self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scatter("scatter_add", writable, self, dim, index, src, "sum")


def scatter_reduce(
    writable: Writable,
    self: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    require(reduce in FOLDS)
    return _scatter("scatter_reduce", writable, self, dim, index, src, FOLDS[reduce], include_self)


def _flat_selection(name: str, self: Tensor, index: Tensor) -> Selection:
    require_index(index, self, only_long=True)
    require(self.numel() > 0 or index.numel() == 0)
    return Selection.adjacent(name, [self.numel()], 0, [index.reshape(-1)], WRAP)


def take(self: Tensor, index: Tensor) -> Tensor:
    return _flat_selection("take", self, index).take(self.reshape(-1)).view(index.shape)


def put(
    writable: Writable, self: Tensor, index: Tensor, source: Tensor, accumulate: bool = False
) -> Tensor:
    require_alike(source, self)
    require(source.numel() == index.numel())
    selection, flat = _flat_selection("put", self, index), self.reshape(-1)
    put_elements(writable, flat, selection, source.reshape(-1), "sum" if accumulate else "last")
    return self if shares_memory(flat, self) else self.copy_(flat.view(self.shape))
