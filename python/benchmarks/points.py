"""The shapes of `sweep.py`, and what is timed at each."""

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import contests
import fused_contests
import graphs
import torch
from contests import Contest
from timing import Call
from torch import Tensor

GIB = 1 << 30
WIDTHS = (1, 3, 8, 16, 33, 64, 100, 128, 256, 602, 1024)


class Match(NamedTuple):
    """The fastest form of each side counts."""

    ours: Sequence[Call]
    theirs: Sequence[Call]
    #: Whether one of theirs is compiled on its first call.
    compiles: bool = False


def _against_all(contest: Contest) -> list[Match]:
    compiled = [] if contest.compiled is None else [contest.compiled]
    theirs = [*contest.repeatable, *contest.any_order, *compiled]
    return [Match([contest.ours], theirs, compiles=bool(compiled))]


@dataclass(frozen=True)
class Shape:
    #: The values of each field.
    RANGES: ClassVar[tuple[Sequence[Any], ...]]
    #: How many are timed for each operator.
    SAMPLES: ClassVar[int] = 32

    def fits(self) -> bool:
        raise NotImplementedError

    def matches(self, operator: str) -> list[Match]:
        raise NotImplementedError


@dataclass(frozen=True)
class Point(Shape):
    """Of a single operator. Its name is part of the hash that picks the sample."""

    RANGES = (
        (2, 4, 6, 12, 16, 28, 64, 66, 128, 256, 400, 512, 1002, 2408, 4096, 16_384),
        (1000, 30_000, 250_000, 2_000_000, 16_000_000),
        (10, 1000, 100_000, 10_000_000),
        ("uniform", "zipf", "sorted", "equal"),
    )
    SAMPLES = 80

    row_bytes: int
    entries: int
    rows: int
    spread: str

    def fits(self) -> bool:
        return (self.entries + self.rows) * self.row_bytes < 8 * GIB

    def values(self, rows: int) -> Tensor:
        dtype = torch.float16 if self.row_bytes % 4 else torch.float32
        return torch.randn(rows, self.row_bytes // dtype.itemsize, dtype=dtype)

    def matches(self, operator: str) -> list[Match]:
        index = contests.draw(self.spread, self.entries, self.rows)
        if operator == "add":
            return self._adds(self.values(self.rows), index, self.values(self.entries))
        if operator == "long-bag":
            return _against_all(contests.bag(self.values(self.rows), index, 200))
        if operator == "gather":
            contest = contests.gather(self.values(self.rows), index)
        elif operator == "segment":
            contest = contests.segment(self.values(self.entries), index, self.rows)
        else:
            contest = contests.bag(self.values(self.rows), index, 20)
        return [Match([contest.ours], contest.repeatable)]

    def _adds(self, *operands: Tensor) -> list[Match]:
        """A long index also meets the forms that add in any order, as narrow rows then may."""
        contest = contests.add(*operands)
        ours, matches = [contest.ours], [Match([contest.ours], contest.repeatable)]
        if self.row_bytes < 64:
            ours.append(contests.add(*operands, deterministic=False).ours)
        if self.entries > 1_000_000:
            matches.append(Match(ours, contest.any_order))
        return matches


@dataclass(frozen=True)
class Messages(Shape):
    RANGES: ClassVar[tuple[Sequence[Any], ...]] = (
        ("uniform", "power-law", "blocks"),
        (10_000, 200_000, 3_000_000, 50_000_000),
        (2, 10, 50, 500),
        WIDTHS,
    )

    graph: str
    edges: int
    degree: int
    width: int

    def fits(self) -> bool:
        """A block, or a small graph, has only so many distinct edges for a node."""
        nodes = self.edges // self.degree
        reach = graphs.BLOCK if self.graph == "blocks" else nodes
        return self.degree < reach and 4 * nodes * self.width < 4 * GIB

    def generate(self) -> graphs.Graph:
        return graphs.generate(self.graph, self.edges // self.degree, self.edges)

    def matches(self, operator: str) -> list[Match]:
        if operator == "sddmm":
            return self._dots(self.generate())
        return _against_all(fused_contests.spmm(self.generate(), self.width, torch.float32))

    def _dots(self, graph: graphs.Graph) -> list[Match]:
        """Each peer meets the call that gives its own result: in the edges' order, or in CSR's."""
        given, csr = (fused_contests.sddmm(graph, self.width, csr=it) for it in (False, True))
        in_given_order = _against_all(dataclasses.replace(given, any_order=()))
        return [*in_given_order, Match([csr.ours], csr.any_order)]


@dataclass(frozen=True)
class Attention(Messages):
    RANGES = (*Messages.RANGES, (1, 2, 3, 8, 16), ("gat", "gatv2", "dot"))

    heads: int
    form: str

    def fits(self) -> bool:
        """PyTorch stores several rows for each edge."""
        row = self.heads * self.width
        return super().fits() and row <= max(WIDTHS) and 4 * self.edges * row < 6 * GIB

    def matches(self, operator: str) -> list[Match]:
        contest = fused_contests.attention(self.generate(), self.form, self.heads, self.width)
        return _against_all(contest)


@dataclass(frozen=True)
class Tables(Shape):
    RANGES = (
        (1, 4, 26, 100, 500),
        (100, 10_000, 1_000_000),
        WIDTHS,
        (256, 4096, 32_768),
        (1, 10, 100),
        ("uniform", "zipf"),
    )

    tables: int
    rows: int
    width: int
    batch: int
    bag: int
    spread: str

    def fits(self) -> bool:
        entries = self.tables * self.batch * self.bag
        largest = 4 * self.width * max(entries, self.tables * self.rows)
        return 10_000 <= entries <= 50_000_000 and largest < 8 * GIB

    def matches(self, operator: str) -> list[Match]:
        return _against_all(fused_contests.tables(*dataclasses.astuple(self)))


OPERATORS: dict[str, type[Shape]] = {
    **dict.fromkeys(("gather", "add", "segment", "bag", "long-bag"), Point),
    **dict.fromkeys(("spmm", "sddmm"), Messages),
    "attention": Attention,
    "tables": Tables,
}


def points(operator: str) -> list[Shape]:
    """A fixed sample of the combinations that fit, chosen by a hash so that nobody chooses it."""
    kind = OPERATORS[operator]
    fitting = [it for it in itertools.starmap(kind, itertools.product(*kind.RANGES)) if it.fits()]
    ranked = sorted(fitting, key=lambda it: hashlib.sha256(f"{operator} {it}".encode()).digest())
    chosen = set(ranked[: kind.SAMPLES])
    return [point for point in fitting if point in chosen]
