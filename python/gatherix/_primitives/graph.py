"""The sorts of a graph's edges, and the gather in their order."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .. import _native
from .._arguments import resized
from .._streams import note_new_plan
from .base import Needs, Operands, Primitive
from .library import register
from .linear import Reduce
from .map import LIST_WORDS, Map


def _memory(beside: Tensor, words: int) -> Tensor:
    return beside.new_empty(words, dtype=torch.int64)


def _sorted_memory(beside: Tensor, edges: int, rows: int) -> Tensor:
    """The native side refuses any other length."""
    schedule = 0 if beside.is_cpu else 16 + edges // 16 + 2 * rows
    return _memory(beside, 48 + 2 * edges + rows // 2 + schedule)


def edge_memory(beside: Tensor, edges: int, targets: int) -> tuple[Tensor, Tensor]:
    """That of an edge list, and of the list sorted by target."""
    return _memory(beside, LIST_WORDS + edges), _sorted_memory(beside, edges, targets)


class _Building(Primitive):
    def compute(self, zeroed: bool = True) -> Sequence[Tensor]:
        results = [it.zero_() if zeroed else it for it in self.allocate()]
        self.run(*results)
        return [note_new_plan(it) for it in results]

    def build(self) -> Sequence[Tensor]:
        # Only what passes through the dispatcher can be compared, so an eager plan's gaps may stay.
        return self.results() if self.survey() is None else self.compute(zeroed=False)


@register("list_edges")
@dataclass
class ListEdges(_Building):
    """The edge list from `sources` to `targets`, and that sorted by target."""

    RESULTS = 2

    sources: Map
    targets: Map
    #: Whether given self-loops are skipped, and one for each node follows the given edges.
    with_loops: bool = False

    def allocate(self) -> Sequence[Tensor]:
        entries, rows = self.sources.entries, self.targets.rows
        loops = torch.sym_min(self.sources.rows, rows) if self.with_loops else 0
        return edge_memory(entries, self.sources.edges + loops, rows)

    def run(self, edges: Tensor, by_target: Tensor) -> None:
        _native.list_edges(edges, by_target, self.sources, self.targets, self.with_loops)


@register("sort_edges")
@dataclass
class SortEdges(_Building):
    end: Map

    def allocate(self) -> Sequence[Tensor]:
        return [_sorted_memory(self.end.entries, self.end.edges, self.end.rows)]

    def run(self, out: Tensor) -> None:
        _native.sort_edges(out, self.end)


@register("gcn_weights")
@dataclass
class GcnWeights(Primitive):
    sources: Map
    targets: Map
    dtype: torch.dtype

    def allocate(self) -> Sequence[Tensor]:
        return [self.targets.entries.new_empty(self.targets.edges, dtype=self.dtype)]

    def run(self, out: Tensor) -> None:
        _native.gcn_weights(out, (self.sources, self.targets))


@register("route")
@dataclass
class Route(_Building):
    """The edge list from places to tokens, that sorted by token and by place, and the offsets."""

    RESULTS = 4

    choice: Map
    tokens: int

    def allocate(self) -> Sequence[Tensor]:
        entries, edges = self.choice.entries, self.choice.edges
        sorts = (_sorted_memory(entries, edges, rows) for rows in (self.tokens, edges))
        return _memory(entries, LIST_WORDS + edges), *sorts, _memory(entries, self.choice.rows + 1)

    def run(self, edges: Tensor, by_token: Tensor, by_place: Tensor, offsets: Tensor) -> None:
        _native.route(edges, by_token, by_place, offsets, self.choice, self.tokens)


@register("permute")
@dataclass
class Permute(Primitive):
    """For each target, its source's row of `table`, where the edges are those of a `Route`."""

    OPERANDS = BATCHED = ("table",)

    name: str
    table: Tensor
    dim: int
    sources: Map
    targets: Map

    def allocate(self) -> Sequence[Tensor]:
        return [resized(self.table, self.dim, self.targets.rows)]

    def run(self, out: Tensor) -> None:
        _native.permute(self.name, out, self.table, self.dim, (self.sources, self.targets))

    def vjp(self, grad: Tensor, needs: Needs) -> Operands:
        return [Reduce(self.name, grad, self.dim, self.targets, self.sources).as_gradient(False)]
