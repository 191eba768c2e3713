"""The operators whose index chooses element by element."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from torch import Tensor

from ._arguments import Bounds, Scalar, axis_of, is_known, policy_of, require_tensor
from ._primitives import is_eager
from ._reductions import fold_of
from ._selection import Selection, corner, without_repeats

Combine: TypeAlias = Literal["sum", "prod", "min", "max", "amin", "amax", "last"]

_FOLDS = ("sum", "prod", "min", "max", "last")


def _fits(index: Tensor, tensor: Tensor, but: int | None = None) -> bool:
    if index.dim() != tensor.dim():
        return False
    dims = (it for it in range(index.dim()) if it != but)
    return not any(is_known(index.shape[it] > tensor.shape[it]) for it in dims)


def _along(name: str, role: str, whole: Tensor, dim: int, index: Tensor, bounds: str) -> Selection:
    dim = axis_of(role, whole, dim)
    require_tensor("index", index)
    if not _fits(index, whole, but=dim):
        raise ValueError(
            f"index has shape {[*index.shape]}, which does not fit {[*whole.shape]} "
            f"beside dim {dim}"
        )
    # A traced program may get an index with other strides.
    distinct = without_repeats(index, dim) if is_eager() else index
    return Selection.along(name, whole.shape, dim, distinct, index.shape, policy_of(bounds), False)


def _leading(
    name: str, role: str, whole: Tensor, indices: Sequence[Tensor], bounds: str
) -> Selection:
    axis_of(role, whole, 0)
    if isinstance(indices, Tensor):
        raise TypeError("indices must be a sequence of tensors; unbind() makes one of a tensor")
    for number, index in enumerate(indices):
        require_tensor(f"indices[{number}]", index)
    if not 1 <= len(indices) <= whole.dim():
        raise ValueError(f"there are {len(indices)} indices, for {role} of shape {[*whole.shape]}")
    for dim in range(-max(it.dim() for it in indices), 0):
        first, *others = [it.shape[dim] for it in indices if it.dim() >= -dim]
        for extent in others:
            if is_known(first != extent) and is_known(first != 1) and is_known(extent != 1):
                raise ValueError(
                    f"indices of shapes {[[*it.shape] for it in indices]} do not broadcast"
                )
            first = extent if is_known(first == 1) else first
    return Selection.adjacent(name, whole.shape, 0, indices, policy_of(bounds), False)


def gather_elements(
    input: Tensor, dim: int, index: Tensor, *, fill: Scalar = 0, bounds: Bounds = "error"
) -> Tensor:
    """For each entry of `index`, the element of `input` that it names along `dim`."""
    return _along("gather_elements", "input", input, dim, index, bounds).take(input, fill)


def scatter_elements_(
    target: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: Combine = "sum",
    *,
    bounds: Bounds = "error",
) -> Tensor:
    """Join each element of `source` with the element of `target` that `gather_elements` would read.

    `reduce` is `sum`, `prod`, `min`, `max`, or `last` to overwrite. Contributions count in the
    row-major order of the index, after the old value. As in PyTorch, `source` may be larger than
    `index`. A bad index leaves `target` untouched.
    """
    return fold_elements_(target, dim, index, source, fold_of(reduce, _FOLDS), True, bounds)


def fold_elements_(
    target: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    fold: str,
    counts_target: bool = True,
    bounds: Bounds = "error",
) -> Tensor:
    """`scatter_elements_`, with all the folds of `Join`."""
    selection = _along("scatter_elements", "target", target, dim, index, bounds)
    require_tensor("source", source)
    if not _fits(index, source):
        raise ValueError(f"source has shape {[*source.shape]}, but index has {[*index.shape]}")
    return selection.put_(target, corner(source, index.shape), fold, counts_target)


def gather_nd(
    input: Tensor, indices: Sequence[Tensor], *, fill: Scalar = 0, bounds: Bounds = "error"
) -> Tensor:
    """`input[*indices]`, for integer tensors that broadcast."""
    return _leading("gather_nd", "input", input, indices, bounds).take(input, fill)


def scatter_nd_(
    target: Tensor,
    indices: Sequence[Tensor],
    source: Tensor,
    reduce: Combine = "sum",
    *,
    bounds: Bounds = "error",
) -> Tensor:
    """As `scatter_elements_`, for `target[*indices]`, whose shape `source` has."""
    selection = _leading("scatter_nd", "target", target, indices, bounds)
    require_tensor("source", source)
    chosen = selection.chosen
    if source.dim() != len(chosen) or any(
        is_known(it != chosen[at]) for at, it in enumerate(source.shape)
    ):
        raise ValueError(f"source has shape {[*source.shape]}, but the indices call for {chosen}")
    return selection.put_(target, source, fold_of(reduce, _FOLDS))
