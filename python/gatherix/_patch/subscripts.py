"""`x[...]` with tensors among its subscripts, and assignment to that."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import WRAP
from .._selection import Selection
from .checks import FORM, Invalid, Repeatable, Writable, require, require_movable
from .elements import put_elements
from .strides import strides_of_subscript

_MASKS = (torch.bool, torch.uint8)


def _by_dimension(self: Tensor, indices: Sequence[Tensor | None]) -> dict[int, Tensor]:
    """The integer indices, which a mask makes one of for each of its dimensions."""
    if all(it is None or it.dtype in _MASKS for it in indices):
        # One mask names no element twice, and nor do several, whose entries pair up.
        raise Repeatable(FORM)
    found, dim = {}, 0
    for index in indices:
        if index is None:
            dim += 1
            continue
        require(index.is_cpu or index.device == self.device)
        if index.dtype == torch.bool:
            require(index.dim() > 0 and index.shape == self.shape[dim : dim + index.dim()])
        else:
            require(index.dtype in (torch.int64, torch.int32))
        for each in index.nonzero().unbind(1) if index.dtype == torch.bool else [index]:
            found[dim] = (
                each
                if each.device == self.device
                else each.to(self.device, non_blocking=not each.is_pinned())
            )
            dim += 1
    require(dim <= self.dim())
    return found


def subscript(
    name: str, self: Tensor, indices: Sequence[Tensor | None]
) -> tuple[list[int] | None, Selection]:
    found = _by_dimension(self, indices)
    try:
        order, selection = Selection.of_subscripts(name, self.shape, found, WRAP)
    except RuntimeError:
        raise Invalid from None
    require(all(self.shape[it] > 0 for it in found) or selection.indices[0].numel() == 0)
    return order, selection


def index(self: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    order, selection = subscript("index", self, indices)
    table = self if order is None else self.permute(order)
    require_movable(table, *selection.indices)
    chosen, strides = selection.take(table), strides_of_subscript(table, selection)
    if strides is None or tuple(strides) == chosen.stride():
        return chosen
    return chosen.new_empty_strided(chosen.shape, strides).copy_(chosen)


def index_put_(
    writable: Writable,
    self: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Tensor:
    """With `accumulate`, this is the gradient of `index`."""
    if not accumulate and values.numel() == 1:
        raise Repeatable(FORM)
    order, selection = subscript("index_put", self, indices)
    if values.dim() == 0 and values.device != self.device:
        values = values.to(self.device)
    chosen = selection.chosen
    require(values.dtype == self.dtype and values.device == self.device)
    require(values.dim() <= len(chosen))
    # Dynamo, which traces this for an unfused layer, can miss a symbolic size that is `in` a tuple.
    require(all(it == 1 or it == chosen[at] for at, it in enumerate(values.shape, -values.dim())))
    target = self if order is None else self.permute(order)
    put_elements(
        writable, target, selection, values.expand(chosen), "sum" if accumulate else "last"
    )
    return self
