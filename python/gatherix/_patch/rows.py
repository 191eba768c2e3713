"""PyTorch's kernels that take one list of rows."""

import torch
from torch import Tensor

from .._arguments import ERROR, FLOATS, NUMBERS, Scalar, accumulator, fitted
from .._primitives import OFFSETS, Gather, Join, Map, Reduce, Update
from .checks import (
    FORM,
    Invalid,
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

#: PyTorch's names of the reductions, and ours.
FOLDS = {"sum": "sum", "mean": "mean", "prod": "prod", "amin": "min", "amax": "max"}
FOLDS |= {"min": "min", "max": "max"}


def in_pairs(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def index_select(self: Tensor, dim: int, index: Tensor) -> Tensor:
    require_index(index, self)
    dim, table = axis(self, dim), listed(self)
    require(index.dim() <= 1 and (self.dim() > 0 or index.numel() == 1))
    require(table.shape[dim] > 0 or index.numel() == 0)
    require_movable(self)
    rows = Gather("index_select", table, dim, Map(listed(index), table.shape[dim], ERROR))()
    return rows if self.dim() > 0 else rows.view(())


def _rows(self: Tensor, dim: int, index: Tensor, source: Tensor, fold: str) -> tuple[int, Map]:
    """Checks a scatter of the slices of `source`."""
    dim, shape = axis(self, dim), [*listed(self).shape]
    require_index(index, self, only_long=fold == "last")
    require_alike(source, self)
    rows, shape[dim] = shape[dim], index.numel()
    require(index.dim() <= 1 and [*listed(source).shape] == shape)
    require(source.dim() == self.dim() or fold != "sum")
    require_foldable(self, fold, [index], rows)
    return dim, Map(listed(index), rows, ERROR)


def index_add(
    writable: Writable, self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    dim, map = _rows(self, dim, index, source, "sum")
    if self.is_complex():
        source, alpha = source if alpha == 1 else source * alpha, 1
    elif type(alpha) is not int or alpha != 1:
        try:
            alpha = fitted("alpha", alpha, accumulator(self.dtype))
        except (TypeError, ValueError):
            raise (Invalid if self.is_floating_point() else Repeatable) from None
    out = writable(self)
    Update("index_add", None, in_pairs(listed(source)), dim, map, "sum", alpha).run(
        in_pairs(listed(out))
    )
    return out


def index_copy(writable: Writable, self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    dim, map = _rows(self, dim, index, source, "last")
    Update("index_copy", None, listed(source), dim, map, "last").run(listed(out := writable(self)))
    return out


def index_reduce(
    writable: Writable,
    self: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    require(reduce in ("prod", "mean", "amin", "amax"))
    dim, map = _rows(self, dim, index, source, FOLDS[reduce])
    join = Join("index_reduce", None, listed(source), dim, map, FOLDS[reduce], include_self)
    join.run(listed(out := writable(self)))
    return out


def embedding_dense_backward(
    grad: Tensor, indices: Tensor, rows: int, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    require_index(indices, grad)
    require(grad.dim() > 0 and grad.numel() == indices.numel() * grad.shape[-1])
    flat, map = grad.reshape(indices.numel(), grad.shape[-1]), Map(indices.reshape(-1), rows, ERROR)
    require_foldable(flat, "mean" if scale_grad_by_freq else "sum", [map.entries], rows)
    out = Reduce("embedding", flat, 0, None, map, scale_grad_by_freq).as_gradient(sparse=False)
    if 0 <= padding_idx < rows:
        out[padding_idx] = 0
    return out


def bincount(self: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if weights is None or self.numel() == 0:
        raise Repeatable(FORM)
    is_integer = not (self.is_floating_point() or self.is_complex() or self.dtype == torch.bool)
    require(is_integer and self.dim() == 1 and minlength >= 0)
    require(
        weights.shape == self.shape and weights.device == self.device and not weights.is_complex()
    )
    least, greatest = torch.stack(self.aminmax()).tolist()
    require(least >= 0)
    weights = weights if weights.dtype == torch.float32 else weights.double()
    require_foldable(weights, "sum", [self], bins := max(greatest + 1, minlength))
    index = self if self.dtype in NUMBERS else self.int()
    return Reduce("bincount", weights, 0, None, Map(index, bins, ERROR))()


#: What a segment starts from, unless the caller says.
_INITIAL = {"sum": 0, "mean": 0, "prod": 1, "min": float("inf"), "max": -float("inf")}


def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Scalar | None = None,
) -> Tensor:
    given = lengths if offsets is None else offsets
    require(given is not None and indices is None and reduce in FOLDS and data.dim() > 0)
    assert given is not None
    # PyTorch gives each segment to one thread, or to one block.
    if given.dim() != 1 or data.dtype not in FLOATS or 0 in (given.numel(), data.numel()):
        raise Repeatable
    require_movable(data)
    require_index(given, data)
    require(axis in (0, -data.dim()))
    if offsets is None:
        offsets = torch.cat([given.new_zeros(1), given.cumsum(0)])
        require(unsafe or ((given.min() >= 0) & (offsets[-1] == data.shape[0])).item())
    fold, segments = FOLDS[reduce], Map(offsets, data.shape[0], OFFSETS)
    start = _INITIAL[fold] if initial is None else initial
    wide = data.to(accumulator(data.dtype)) if fold == "mean" else data
    out = wide.new_full((segments.rows, *data.shape[1:]), start)
    Join("segment_reduce", None, wide, 0, segments, "sum" if fold == "mean" else fold).run(out)
    if fold != "mean":
        return out
    counts = offsets.diff().view(-1, *[1] * (data.dim() - 1))
    return (out / (counts if initial is None else counts.clamp(min=1))).to(data.dtype)
