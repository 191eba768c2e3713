"""The elements that an index chooses, as rows of a tensor in which some dimensions are made one."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ._arguments import FILL, Scalar, is_known, shares_memory
from ._primitives import Gather, Join, Locate, Map, Update, is_eager


def without_repeats(index: Tensor, dim: int) -> Tensor:
    """`index`, with one entry along each dimension but `dim` that is broadcast."""
    for other, (extent, stride) in enumerate(zip(index.shape, index.stride(), strict=True)):
        if other != dim and stride == 0 and extent > 1:
            index = index.narrow(other, 0, 1)
    return index


def corner(tensor: Tensor, shape: Sequence[int], but: range = range(0)) -> Tensor:
    """The start of `tensor`, in that shape except along the dimensions of `but`."""
    for dim, extent in enumerate(shape):
        if dim not in but and not is_known(tensor.shape[dim] == extent):
            tensor = tensor.narrow(dim, 0, extent)
    return tensor


def _is_update(fold: str, counts_target: bool) -> bool:
    return fold == "last" or (fold == "sum" and counts_target)


def fold_rows(
    name: str,
    target: Tensor | None,
    source: Tensor,
    dim: int,
    map: Map,
    fold: str,
    counts_target: bool,
    runs: int = 1,
) -> Update | Join:
    arguments = (name, target, source, dim, map, fold)
    if _is_update(fold, counts_target):
        return Update(*arguments, runs=runs)
    return Join(*arguments, counts_target)


@dataclass
class Selection:
    name: str
    policy: int
    #: The shapes of the tensor that is indexed, and of what is chosen.
    whole: Sequence[int]
    chosen: Sequence[int]
    #: The dimensions of each that are made one. The others are those of a row.
    dims: range
    chosen_dims: range
    #: As in `Locate`.
    indices: list[Tensor]
    dim: int | None
    #: Whether an error may give a flat position, which spares a single index its own pass.
    is_terse: bool

    @staticmethod
    def along(
        name: str,
        whole: Sequence[int],
        dim: int,
        index: Tensor,
        chosen: Sequence[int],
        policy: int,
        is_terse: bool = True,
    ) -> "Selection":
        """`index` broadcasts to `chosen`, and chooses along `dim`."""
        varying = [dim, *(it for it in range(len(whole)) if not is_known(index.shape[it] == 1))]
        dims = range(min(varying), max(varying) + 1)
        index = index.expand([extent if it in dims else 1 for it, extent in enumerate(chosen)])
        return Selection(name, policy, whole, chosen, dims, dims, [index], dim, is_terse)

    @staticmethod
    def adjacent(
        name: str,
        whole: Sequence[int],
        first: int,
        indices: Sequence[Tensor],
        policy: int,
        is_terse: bool = True,
    ) -> "Selection":
        """The `indices` broadcast, and choose along the dimensions from `first` on."""
        indices = [*torch.broadcast_tensors(*indices)] if len(indices) > 1 else [*indices]
        dims, common = range(first, first + len(indices)), indices[0].shape
        chosen = [*whole[:first], *common, *whole[dims.stop :]]
        indices = indices if common else [it[None] for it in indices]
        chosen_dims = range(first, first + len(common))
        return Selection(name, policy, whole, chosen, dims, chosen_dims, indices, None, is_terse)

    @staticmethod
    def of_subscripts(
        name: str, whole: Sequence[int], indices: dict[int, Tensor], policy: int
    ) -> tuple[list[int] | None, "Selection"]:
        """Any order that brings the indexed dimensions together, and the selection in that."""
        order, first = None, min(indices)
        if max(indices) - first >= len(indices):
            order, first = [*indices, *(it for it in range(len(whole)) if it not in indices)], 0
            whole = [whole[it] for it in order]
        return order, Selection.adjacent(name, whole, first, [*indices.values()], policy)

    def of_pairs(self) -> "Selection":
        """The same, for the real and imaginary parts of complex tensors."""
        indices = self.indices if self.dim is None else [self.indices[0][..., None]]
        return replace(self, whole=[*self.whole, 2], chosen=[*self.chosen, 2], indices=indices)

    def map(self, strides: Sequence[int] = (), rows: int | None = None) -> Map:
        """To the `rows` of the whole, which its `dims` may step through with other `strides`."""
        index, dims = self.indices[0], self.dims
        extents = self.whole[dims.start : dims.stop]
        rows = math.prod(extents) if rows is None else rows
        if len(dims) == 1 and self.is_terse:
            return Map(index if index.dim() == 1 else index.flatten(), rows, self.policy)
        if self.dim is not None:
            before, after = dims.start, len(self.whole) - dims.stop
            extents = [*[1] * before, *extents, *[1] * after]
            strides = strides and [*[0] * before, *strides, *[0] * after]
        whole, is_wide = index.new_empty(()).expand(extents), not is_eager() or rows >= 2**31
        locate = Locate(self.name, whole, self.indices, self.dim, self.policy, [*strides], is_wide)
        return Map(locate(), rows, FILL)

    def rows_of(self, chosen: Tensor) -> Tensor:
        dims = self.chosen_dims
        return chosen.flatten(dims.start, dims.stop - 1) if dims else chosen.unsqueeze(dims.start)

    def _covered(self, whole: Tensor) -> Tensor:
        return whole if self.dim is None else corner(whole, self.chosen, but=self.dims)

    def _flat(self, whole: Tensor) -> Tensor:
        return whole.flatten(self.dims.start, self.dims.stop - 1)

    def _steps(self, whole: Tensor) -> list[tuple[int, int]]:
        return [(whole.shape[it], whole.stride(it)) for it in self.dims if whole.shape[it] != 1]

    def _is_flat(self, whole: Tensor) -> bool:
        """Whether `_flat` is a view."""
        pairs = itertools.pairwise(self._steps(whole))
        return 0 in whole.shape or all(outer == size * inner for (_, outer), (size, inner) in pairs)

    def _spanned(self, whole: Tensor) -> tuple[Tensor, list[int]]:
        """A view whose rows are all that lies between those of `whole`, and the strides in it."""
        dims, shape, strides, steps = self.dims, whole.shape, whole.stride(), self._steps(whole)
        unit = math.gcd(*(stride for _, stride in steps))
        rows = 1 + sum((extent - 1) * stride for extent, stride in steps) // unit
        view = whole.as_strided(
            [*shape[: dims.start], rows, *shape[dims.stop :]],
            [*strides[: dims.start], unit, *strides[dims.stop :]],
        )
        return view, [strides[it] // unit for it in dims]

    def take(self, whole: Tensor, fill: Scalar = 0) -> Tensor:
        whole = self._covered(whole)
        if len(self.dims) > 1 and _is_plain(whole) and not self._is_flat(whole):
            table, strides = self._spanned(whole)
            map = self.map(strides, table.shape[self.dims.start])
        else:
            table, map = self._flat(whole), self.map()
        rows = Gather(self.name, table, self.dims.start, map, fill)()
        return rows if len(self.chosen_dims) == 1 else rows.view(self.chosen)

    def _call(
        self,
        target: Tensor | None,
        source: Tensor,
        map: Map,
        fold: str,
        counts_target: bool,
        is_flat: bool = True,
    ) -> Update | Join:
        """`map` leads to the rows of `_flat`, or else to those of `_spanned`."""
        first = self.dims.start
        outer = range(first, self.dim) if is_flat and self.dim is not None else ()
        covers = all(is_known(self.chosen[it] == self.whole[it]) for it in outer)
        runs = math.prod([self.chosen[it] for it in outer]) if covers else 1
        return fold_rows(
            self.name, target, self.rows_of(source), first, map, fold, counts_target, runs
        )

    def joined(
        self, target: Tensor, source: Tensor, fold: str, counts_target: bool = True
    ) -> Tensor:
        """What `put_` leaves in the part of the target that the index covers."""
        covered = self._covered(target)
        return self._call(self._flat(covered), source, self.map(), fold, counts_target)().view(
            covered.shape
        )

    def put_(self, target: Tensor, source: Tensor, fold: str, counts_target: bool = True) -> Tensor:
        """Joins `source`, of the chosen shape, with the elements of `target`."""
        covered = self._covered(target)
        if is_flat := len(self.dims) == 1 or (is_eager() and self._is_flat(covered)):
            table, map = self._flat(covered), self.map()
        elif self._can_span(covered, source):
            table, strides = self._spanned(covered)
            map = self.map(strides, table.shape[self.dims.start])
        else:
            # The gradient of a `Join` needs the old values.
            old = target if _is_update(fold, counts_target) else target.clone()
            covered.copy_(self.joined(old, source, fold, counts_target))
            return target
        self._call(None, source, map, fold, counts_target, is_flat).in_place(table)
        return target

    def _can_span(self, target: Tensor, source: Tensor) -> bool:
        """Whether the view of `_spanned` overlaps nothing, and its rows can be sorted."""
        if not _is_plain(target) or not _is_plain(source) or shares_memory(target, source):
            return False
        view, strides = self._spanned(target)
        if 0 in strides or view.shape[self.dims.start] >= 2**32:
            return False
        steps = sorted(
            (it, extent) for it, extent in zip(view.stride(), view.shape, strict=True) if extent > 1
        )
        return all(
            0 < inner * extent <= outer for (inner, extent), (outer, _) in itertools.pairwise(steps)
        )


def _is_plain(tensor: Tensor) -> bool:
    """Whether nothing follows what is done to it."""
    return is_eager() and not (tensor.requires_grad and torch.is_grad_enabled())
