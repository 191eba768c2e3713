"""Reduce and sddmm over many tables, whose edges are bags."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._arguments import accumulator, cast
from .base import Needs, Operands, Primitive, total
from .library import register
from .linear import Reduce
from .map import OFFSETS, Map

_NAME = "EmbeddingBags"


class Bags(NamedTuple):
    """One lookup: the bags of table 0, then those of table 1, and so on."""

    entries: Tensor
    offsets: Tensor
    weights: Tensor | None


def sparse_gradients(
    grad: Tensor, bags: Bags, mean: bool, policy: int, widths: Sequence[int], needs: Needs
) -> Operands:
    """That of each table whose shape `needs` has. It synchronizes with the GPU."""
    if all(it is None for it in needs):
        return [None] * len(needs)
    batch, offsets, found = grad.shape[0], bags.offsets.long(), list[Tensor | None]()
    starts = offsets[::batch].tolist() if batch > 0 else [0] * (len(needs) + 1)
    tables = zip(grad.split(widths, 1), needs, itertools.pairwise(starts), strict=True)
    for number, (columns, shape, (start, end)) in enumerate(tables):
        if shape is None:
            found.append(None)
            continue
        rows = Map(bags.entries[start:end], shape[0], policy)
        own = Map(offsets[number * batch :][: batch + 1] - start, rows.edges, OFFSETS)
        weights = None if bags.weights is None else bags.weights[start:end]
        found.append(
            Reduce(_NAME, columns, 0, own, rows, False, weights, mean).as_gradient(sparse=True)
        )
    return found


@dataclass
class _OverTables(Primitive):
    tables: list[Tensor]
    index: Tensor
    offsets: Tensor
    policy: int
    #: Whether the result is of accumulators.
    wide: bool
    #: Whether the tables' gradients are left to the caller.
    frozen: bool
    #: The tables' widths. Only the gradient needs them, which spares it the tables.
    widths: list[int]

    def operands(self) -> Operands:
        return [*super().operands(), *(() if self.frozen else self.tables)]

    def survey(self, *others: Tensor) -> bool | None:
        return super().survey(*others) and self.needs_grad(*others)

    def with_operands(self, operands: Operands) -> Primitive:
        call = super().with_operands(operands[:1])
        return call if self.frozen else call.but(tables=[*operands[1:]])

    def for_derivatives(self) -> Primitive:
        return self if self.frozen else self.but(widths=[it.shape[1] for it in self.tables])

    def unsaved(self, needs: Needs) -> Collection[str]:
        return ("tables",) if needs[0] is None else ()

    def jvp(self, tangents: Operands) -> Tensor:
        first, *of_tables = tangents
        terms = [] if first is None else [self.but(**{self.OPERANDS[0]: first})()]
        if any(it is not None for it in of_tables):
            pairs = zip(self.tables, of_tables, strict=True)
            terms += [
                self.but(tables=[torch.zeros_like(a) if b is None else b for a, b in pairs])()
            ]
        return total(terms)

    def _empty(self, *shape: int) -> Tensor:
        dtype = self.tables[0].dtype
        return self.tables[0].new_empty(shape, dtype=accumulator(dtype) if self.wide else dtype)

    def _common(
        self, wide: bool
    ) -> tuple[list[Tensor], Tensor, Tensor, int, bool, bool, list[int]]:
        return self.tables, self.index, self.offsets, self.policy, wide, self.frozen, self.widths


@register("pool_bags")
@dataclass
class PoolBags(_OverTables):
    """For each sample, the sum or the mean of its bag in each table, side by side."""

    OPERANDS = ("weights",)

    weights: Tensor | None
    mean: bool
    #: The tables' type, for the gradient of a wide result.
    dtype: torch.dtype

    def allocate(self) -> Sequence[Tensor]:
        batch = (self.offsets.shape[0] - 1) // len(self.tables)
        return [self._empty(batch, sum([it.shape[1] for it in self.tables]))]

    def run(self, out: Tensor) -> None:
        bags = self.index, self.offsets, self.weights
        _native.pool_bags(out, (self.tables, self.mean, self.policy), bags)

    def vjp(self, grad: Tensor, needs: Needs) -> Operands:
        grad, of_weights = cast(grad, self.dtype), None
        if needs[0] is not None and self.weights is not None:
            of_weights = BagDots(*self._common(self.weights.dtype != self.dtype), grad)()
        bags = Bags(self.index, self.offsets, self.weights)
        return [
            of_weights,
            *sparse_gradients(grad, bags, self.mean, self.policy, self.widths, needs[1:]),
        ]


@register("bag_dots")
@dataclass
class BagDots(_OverTables):
    """For each entry, the dot product of its row and its bag's columns of `grad`."""

    OPERANDS = ("grad",)

    grad: Tensor

    def allocate(self) -> Sequence[Tensor]:
        return [self._empty(self.index.shape[0])]

    def run(self, out: Tensor) -> None:
        bags = self.index, self.offsets, None
        _native.bag_dots(out, (self.tables, False, self.policy), bags, self.grad)

    def for_derivatives(self) -> Primitive:
        if self.frozen:
            raise NotImplementedError(
                "the gradient of the weights of an EmbeddingBags cannot be differentiated while "
                "its tables have an optimizer of gatherix's, or are in host memory"
            )
        return super().for_derivatives()

    def vjp(self, weights: Tensor, needs: Needs) -> Operands:
        of_grad = None
        if needs[0] is not None:
            of_grad = PoolBags(*self._common(False), weights, False, self.grad.dtype)()
        bags = Bags(self.index, self.offsets, weights)
        return [
            of_grad,
            *sparse_gradients(self.grad, bags, False, self.policy, self.widths, needs[1:]),
        ]
