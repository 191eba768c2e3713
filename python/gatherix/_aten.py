"""PyTorch's row-wise kernels, on gatherix.

These run below autograd, in the place of a device's own kernels. Each raises `Unserved`,
`TypeError` or `ValueError` before it has written anything, if PyTorch is to run the call instead.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import _native
from ._arguments import ERROR, WRAP, Scalar, axis_of, require_list, resized
from ._operator import Function
from ._plan import Index, build_plan
from ._reductions import reduce_by_index
from ._scatters import add


class Unserved(Exception):
    """The call does not choose whole rows with one list of integers."""


def _index(entries: Tensor, policy: int = ERROR, only_long: bool = False) -> Index:
    if entries.dtype != torch.int64 and (only_long or entries.dtype != torch.int32):
        raise TypeError(f"PyTorch takes no index of {entries.dtype} here")
    require_list("index", entries)
    return entries, None, policy


def _add(target: Tensor, dim: int, index: Index, source: Tensor, alpha: Scalar = 1) -> Tensor:
    add.writing.kernel(target, dim, *index, source, alpha, None, False, True)
    return target


def _select(input: Tensor, dim: int, index: Index) -> Tensor:
    out = resized(input, dim, index[0].shape[0])
    _native.select(out, input, dim, index, None, None, False)
    return out


def index_select(self: Tensor, dim: int, index: Tensor) -> Tensor:
    return _select(self, axis_of("self", self, dim), _index(index))


def index_add_(
    self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    if isinstance(alpha, float) and not self.is_floating_point():
        raise TypeError("PyTorch has its own rules for a fraction of an integer")
    return _add(self, axis_of("self", self, dim), _index(index), source, alpha)


def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    _native.copy(self, axis_of("self", self, dim), _index(index, only_long=True), source)
    return self


def embedding_dense_backward(
    grad: Tensor, indices: Tensor, rows: int, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    if scale_grad_by_freq or grad.shape[:-1] != indices.shape or padding_idx >= rows:
        raise ValueError("the gradient is not a plain sum")
    out = grad.new_empty((rows, grad.shape[-1]))
    flat = grad.reshape(indices.numel(), grad.shape[-1])
    _native.select_backward(out, flat, 0, _index(indices.reshape(-1)), None)
    if padding_idx >= 0:
        out[padding_idx] = 0
    return out


def _subscript(self: Tensor, indices: Sequence[Tensor | None]) -> tuple[int, Index, list[int]]:
    """The dimension, the flat index and the result's shape of `self[:, ..., index]`."""
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) != 1 or given[0][1].dtype in (torch.bool, torch.uint8):
        raise Unserved
    dim, index = given[0]
    axis_of("self", self, len(indices) - 1)
    shape = [*self.shape[:dim], *index.shape, *self.shape[dim + 1 :]]
    return dim, _index(index.reshape(-1), WRAP), shape


def index(self: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    dim, flat, shape = _subscript(self, indices)
    if len(shape) == 4 == self.dim() and self.stride(1) == 1 < self.stride(3):
        # PyTorch keeps channels last, on which the speed of a convolution depends.
        out = torch.empty_permuted(shape, (0, 2, 3, 1), dtype=self.dtype, device=self.device)
        _native.select(out, self, dim, flat, None, None, False)
        return out
    return _select(self, dim, flat).resize_(shape)


def index_put_(
    self: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Tensor:
    """With `accumulate`, this is the gradient of `index`."""
    if not accumulate:
        raise Unserved
    dim, flat, shape = _subscript(self, indices)
    if list(values.shape) != shape:
        raise ValueError("the values are to be broadcast")
    rows = values.reshape(*self.shape[:dim], flat[0].shape[0], *self.shape[dim + 1 :])
    return _add(self, dim, flat, rows)


def _row_wise(self: Tensor, dim: int, index: Tensor) -> tuple[int, Index, Tensor]:
    """The dimension, the list that `index` repeats, and the part of `self` that it covers."""
    dim, shape, strides = axis_of("self", self, dim), list(index.shape), index.stride()
    if len(shape) != self.dim() or 0 in shape:
        raise ValueError("the index does not have the tensor's rank, or is empty")
    for other, extent in enumerate(shape):
        if other != dim and extent > 1 and strides[other] != 0:
            raise Unserved
    entries = index if len(shape) == 1 else index.as_strided((shape[dim],), (strides[dim],))
    shape[dim] = self.shape[dim]
    return dim, _index(entries), _corner(self, shape)


def _corner(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    if list(tensor.shape) == list(shape):
        return tensor
    if tensor.dim() != len(shape) or any(
        own < extent for own, extent in zip(tensor.shape, shape, strict=True)
    ):
        raise ValueError("the index is larger than the tensor")
    return tensor.as_strided(shape, tensor.stride())


def gather(self: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    dim, entries, table = _row_wise(self, dim, index)
    return _select(table, dim, entries)


def scatter_add_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    dim, entries, target = _row_wise(self, dim, index)
    _add(target, dim, entries, _corner(src, index.shape))
    return self


#: For each of PyTorch's reductions, ours, and how its result joins the target's own value.
_REDUCTIONS: dict[str, tuple[str, Function]] = {
    "sum": ("sum", torch.add),
    "mean": ("sum", torch.add),
    "prod": ("prod", torch.mul),
    "amin": ("min", torch.minimum),
    "amax": ("max", torch.maximum),
}


def scatter_reduce_(
    self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    if reduce == "sum" and include_self:
        return scatter_add_(self, dim, index, src)
    dim, (entries, _, policy), target = _row_wise(self, dim, index)
    if reduce not in _REDUCTIONS or (src.dtype, src.device) != (self.dtype, self.device):
        raise ValueError("the reduction is unknown, or the source does not suit the tensor")
    if (
        torch._debug_has_internal_overlap(self) == 1
        or src.untyped_storage() is self.untyped_storage()
    ):
        raise ValueError("the tensor may overlap itself or the source")
    (ours, join), size = _REDUCTIONS[reduce], target.shape[dim]
    planned = (entries, build_plan.kernel(entries, policy, size), policy, size)
    groups, _ = reduce_by_index.kernel(_corner(src, index.shape), dim, *planned, ours, False)
    counts, _ = reduce_by_index.kernel(
        entries.new_ones(1).expand(entries.shape), 0, *planned, "sum", False
    )
    counts = counts.view(size, *[1] * (self.dim() - dim - 1))
    if include_self:
        groups = join(target, groups)
    if reduce == "mean":
        divisor = counts + 1 if include_self else counts.clamp(min=1)
        groups = _mean(groups, divisor)
    torch.where(counts > 0, groups, target, out=target)
    return self


def _mean(sums: Tensor, counts: Tensor) -> Tensor:
    if not sums.is_floating_point():
        return sums.div(counts, rounding_mode="floor").to(sums.dtype)
    wide = torch.promote_types(sums.dtype, torch.float32)
    return (sums.to(wide) / counts).to(sums.dtype)


def _on_a_copy(in_place: Function) -> Function:
    return lambda self, *args, **kwargs: in_place(
        self.clone(memory_format=torch.contiguous_format), *args, **kwargs
    )


#: By the names of their overloads in `aten`.
KERNELS: dict[str, Function] = {
    "index_select": index_select,
    "index_add": _on_a_copy(index_add_),
    "index_add_": index_add_,
    "index_copy": _on_a_copy(index_copy_),
    "index_copy_": index_copy_,
    "embedding_dense_backward": embedding_dense_backward,
    "index.Tensor": index,
    "_index_put_impl_": index_put_,
    "gather": gather,
    "scatter_add": _on_a_copy(scatter_add_),
    "scatter_add_": scatter_add_,
    "scatter_reduce.two": _on_a_copy(scatter_reduce_),
    "scatter_reduce_.two": scatter_reduce_,
}
