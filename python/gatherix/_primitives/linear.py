"""Gather, reduce and sddmm, which are each other's derivatives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .. import _native
from .._arguments import FILL, Scalar, accumulator, fill_bytes, resized
from .base import Needs, Operands, Primitive
from .library import register
from .map import OFFSETS, Map
from .sort import distinct, sparse_rows


@register("gather", writes=True)
@dataclass
class Gather(Primitive):
    """For each edge, its row of `table` along `dim`, or `fill` if it has none."""

    OPERANDS = ("table",)
    BATCHED = ("table", "arg")

    #: The user's operator, for errors.
    name: str
    table: Tensor
    dim: int
    map: Map
    fill: Scalar = 0
    #: Whether a row is divided by its number of edges.
    divides: bool = False
    #: With this, an element goes only to the edge that is named in its place, and others get zero.
    arg: Tensor | None = None
    #: Whether the gradient of `table` is a sparse tensor.
    sparse: bool = False

    def allocate(self) -> Sequence[Tensor]:
        return [resized(self.table, self.dim, self.map.edges)]

    def run(self, out: Tensor) -> None:
        call = (self.name, out, self.table, self.dim, self.map)
        if self.divides or self.arg is not None or self.map.kind == OFFSETS:
            _native.scaled_gather(*call, transform_of(self.divides, self.arg), (1, None), False)
        else:
            _native.gather(*call, fill_bytes(self.fill, out.dtype))

    def vjp(self, grad: Tensor, needs: Needs) -> Operands:
        if self.arg is not None:
            return [take_winners(self.name, grad, self.dim, None, self.arg)]
        sums = Reduce(self.name, grad, self.dim, None, self.map, mean=self.divides)
        return [sums.as_gradient(self.sparse)]

    def jvp(self, tangents: Operands) -> Tensor:
        return self.but(table=tangents[0], fill=0)()


@register("reduce")
@dataclass
class Reduce(Primitive):
    """For each target, the sum of its edges' rows of `source` along `dim`.

    Without `sources` each edge has a row of its own. The later fields need them.
    """

    OPERANDS = ("source", "weights")
    BATCHED = ("source", "weights", "arg")

    name: str
    source: Tensor
    dim: int
    sources: Map | None
    targets: Map
    #: Whether a sum is divided by its number of edges.
    mean: bool = False
    #: Of the first dimensions of a tensor that has a row for each edge.
    weights: Tensor | None = None
    # These are as in a gather from `source`.
    divides: bool = False
    arg: Tensor | None = None
    sparse: bool = False
    #: Whether the weights are accumulators, for their gradient.
    wide: bool = False

    def allocate(self) -> Sequence[Tensor]:
        return [resized(self.source, self.dim, self.targets.rows)]

    def run(self, out: Tensor) -> None:
        edges, fold = (self.sources, self.targets), "mean" if self.mean else "sum"
        call = (self.name, out, self.source, self.dim, edges, fold)
        _native.reduce(*call, transform=transform_of(self.divides, self.arg), weights=self.weights)

    def for_derivatives(self) -> Primitive:
        return self.but(wide=True) if are_wider(self.weights, self.source) else self

    def vjp(self, grad: Tensor, needs: Needs) -> Operands:
        name, dim, sources, targets = self.name, self.dim, self.sources, self.targets
        if sources is None:
            return Gather(name, grad, dim, targets, divides=self.mean)(), None
        of_source = of_weights = None
        if needs[0] is not None and self.arg is not None:
            of_source = take_winners(name, grad, dim, targets, self.arg, self.weights)
        elif needs[0] is not None:
            flipped = Reduce(
                name, grad, dim, targets, sources, self.divides, self.weights, self.mean
            )
            of_source = flipped.as_gradient(self.sparse)
        if needs[1] is not None:
            kept = len(needs[1]) - dim
            if self.divides or self.arg is not None:
                call = (name, grad, self.source, dim, targets, sources, kept)
                of_weights = Sddmm(*call, self.wide, self.divides, self.arg)()
            else:
                of_weights = Sddmm(
                    name, self.source, grad, dim, sources, targets, kept, self.wide, self.mean
                )()
        return of_source, of_weights

    def as_gradient(self, sparse: bool) -> Tensor:
        """The result as a table's gradient, which may be complex, and `sparse`."""
        if sparse and not torch._C._are_functorch_transforms_active():
            rows, inverse, _ = distinct(self.targets)
            compact = Reduce(**{**vars(self), "targets": Map(inverse, rows.shape[0], FILL)})
            return sparse_rows(rows, compact.as_gradient(sparse=False), self.targets.rows)
        if self.source.is_complex():
            pairs = torch.view_as_real(self.source.resolve_conj())
            return torch.view_as_complex(self.but(source=pairs)())
        return self()


@register("sddmm")
@dataclass
class Sddmm(Primitive):
    """For each edge, the sum of the products of its source's row of `a` and its target's of `b`."""

    OPERANDS = ("a", "b")
    BATCHED = ("a", "b", "arg")

    name: str
    a: Tensor
    b: Tensor
    dim: int
    sources: Map
    targets: Map
    #: The dimensions from `dim` on that are kept, the edges' among them. Later ones are summed.
    kept: int
    #: Whether the result is of accumulators.
    wide: bool = False
    # These are as in a gather from `b`.
    divides: bool = False
    arg: Tensor | None = None

    def allocate(self) -> Sequence[Tensor]:
        shape = [*self.a.shape[: self.dim + self.kept]]
        shape[self.dim] = self.sources.edges
        return [self.a.new_empty(shape, dtype=accumulator(self.a.dtype) if self.wide else None)]

    def run(self, out: Tensor) -> None:
        a, b, arg = self.a, self.b, self.arg
        if self.dim > 0:
            out, a, b = (it.movedim(self.dim, 0) for it in (out, a, b))
            arg = None if arg is None else arg.movedim(self.dim, 0)
        _native.sddmm(
            self.name, out, a, b, (self.sources, self.targets), transform_of(self.divides, arg)
        )

    def vjp(self, grad: Tensor, needs: Needs) -> Operands:
        name, dim, sources, targets = self.name, self.dim, self.sources, self.targets
        of_a = of_b = None
        if needs[0] is not None:
            of_a = Reduce(
                name, self.b, dim, targets, sources, False, grad, self.divides, self.arg
            )()
        if needs[1] is not None and self.arg is not None:
            of_b = take_winners(name, self.a, dim, sources, self.arg, grad)
        elif needs[1] is not None:
            of_b = Reduce(name, self.a, dim, sources, targets, self.divides, grad)()
        return of_a, of_b


def transform_of(divides: bool, arg: Tensor | None) -> tuple[str, Tensor | None]:
    return ("mask", arg) if arg is not None else ("divide" if divides else "none", None)


def are_wider(weights: Tensor | None, rows: Tensor) -> bool:
    return weights is not None and weights.dtype != rows.dtype


def take_winners(
    name: str, values: Tensor, dim: int, map: Map | None, arg: Tensor, weights: Tensor | None = None
) -> Tensor:
    """For each element of `arg`, that column of the row of the edge that it names, or else zero.

    `values` may lack the last dimensions, as `weights` may, by which they are then multiplied.
    """
    if weights is not None:
        factors = take_winners(name, weights, dim, None, arg)
        return (factors * take_winners(name, values, dim, map, arg)).to(values.dtype)
    rows, inner = arg, math.prod(arg.shape[dim + 1 :])
    if map is not None:
        of_edges = Gather(name, torch.arange(map.rows, device=arg.device), 0, map)()
        rows = Gather(name, of_edges, 0, Map(arg.flatten(), map.edges, FILL))().view(arg.shape)
    slabs = torch.arange(math.prod(values.shape[:dim]), device=arg.device)[:, None, None]
    rows = rows.reshape(slabs.shape[0], arg.shape[dim], inner)
    columns = torch.arange(inner, device=arg.device) // math.prod(arg.shape[values.dim() :])
    places = (slabs * values.shape[dim] + rows) * math.prod(values.shape[dim + 1 :]) + columns
    places = places.flatten().masked_fill(arg.flatten() < 0, -1)
    return Gather(name, values.flatten(), 0, Map(places, values.numel(), FILL))().view(arg.shape)
