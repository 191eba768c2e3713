"""Time gatherix against eager PyTorch over many shapes, to find its cliffs.

    python python/benchmarks/sweep.py [OPERATOR ...]

It needs a GPU with 24 GiB. `docs/performance.md` describes the method.
"""

import argparse
import hashlib
import itertools
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

import gatherix

Call = Callable[[], object]

ROW_BYTES = (2, 4, 6, 12, 16, 28, 64, 66, 128, 256, 400, 512, 1002, 2408, 4096, 16_384)
ENTRIES = (1000, 30_000, 250_000, 2_000_000, 16_000_000)
ROWS = (10, 1000, 100_000, 10_000_000)
SPREADS = ("uniform", "zipf", "sorted", "equal")

POINTS_OF_EACH = 80
MOST_BYTES = 8 << 30
BAG_ENTRIES = 20

#: A call that takes longer than this is timed once.
SLOW_US = 100_000


@dataclass(frozen=True)
class Point:
    row_bytes: int
    entries: int
    rows: int
    spread: str

    def values(self, rows: int) -> Tensor:
        dtype = torch.float16 if self.row_bytes % 4 else torch.float32
        return torch.randn(rows, self.row_bytes // dtype.itemsize, dtype=dtype, device="cuda")

    def index(self) -> Tensor:
        if self.spread == "zipf":
            draws = torch.rand(self.entries, dtype=torch.float64, device="cuda")
            return torch.randperm(self.rows, device="cuda")[(self.rows**draws).long() - 1]
        index = torch.randint(self.rows, (self.entries,), device="cuda")
        if self.spread == "sorted":
            return index.sort().values
        return index.fill_(self.rows // 2) if self.spread == "equal" else index


@dataclass(frozen=True)
class Contest:
    ours: Call
    #: PyTorch's eager forms that give the same bits on every run, and those that do not.
    repeatable: list[Call]
    any_order: list[Call]
    #: What gatherix may use against the latter.
    ours_any_order: Call | None = None


def gather(point: Point) -> Contest:
    table, index = point.values(point.rows), point.index()
    return Contest(
        lambda: gatherix.index_select(table, 0, index), [lambda: table.index_select(0, index)], []
    )


def add(point: Point) -> Contest:
    target, source, index = point.values(point.rows), point.values(point.entries), point.index()

    def repeatable() -> None:
        torch.use_deterministic_algorithms(True)
        target.index_add_(0, index, source)
        torch.use_deterministic_algorithms(False)

    def ours(deterministic: bool) -> Call:
        return lambda: gatherix.index_add_(target, 0, index, source, deterministic=deterministic)

    any_order: list[Call] = [
        lambda: target.index_add_(0, index, source),
        lambda: target.scatter_add_(0, index[:, None].expand_as(source), source),
    ]
    return Contest(
        ours(True), [repeatable], any_order, ours(False) if point.row_bytes < 64 else None
    )


def segment(point: Point) -> Contest:
    values, ends = point.values(point.entries), torch.arange(point.rows + 1, device="cuda")
    offsets = torch.searchsorted(point.index().sort().values, ends)
    return Contest(
        lambda: gatherix.segment_reduce(values, offsets, "sum"),
        [lambda: torch.segment_reduce(values, "sum", offsets=offsets, unsafe=True)],
        [],
    )


def bag(point: Point) -> Contest:
    table, index = point.values(point.rows), point.index()
    offsets = torch.arange(0, point.entries + 1, BAG_ENTRIES, device="cuda")
    return Contest(
        lambda: gatherix.embedding_bag(table, index, offsets),
        [lambda: F.embedding_bag(index, table, offsets, mode="sum", include_last_offset=True)],
        [],
    )


OPERATORS = {contest.__name__: contest for contest in (gather, add, segment, bag)}


def points(operator: str) -> Iterator[Point]:
    """A fixed sample of the combinations that fit, chosen by a hash so that nobody chooses it."""
    every = itertools.starmap(Point, itertools.product(ROW_BYTES, ENTRIES, ROWS, SPREADS))
    fitting = [it for it in every if (it.entries + it.rows) * it.row_bytes < MOST_BYTES]
    ranked = sorted(fitting, key=lambda it: hashlib.sha256(f"{operator} {it}".encode()).digest())
    chosen = set(ranked[:POINTS_OF_EACH])
    return (point for point in fitting if point in chosen)


class Timer:
    """Device time between two events, with the L2 cache flushed before each run."""

    def __init__(self) -> None:
        self._flush = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")

    def _sample(self, call: Call, runs: int) -> list[float]:
        pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(runs)]
        for start, end in pairs:
            self._flush.zero_()
            start.record()
            call()
            end.record()
        torch.cuda.synchronize()
        return [1e3 * start.elapsed_time(end) for start, end in pairs]

    def median_us(self, call: Call) -> float:
        (first,) = self._sample(call, 1)
        # The first run may have loaded a kernel, which takes under a second.
        estimate = first if first > 10 * SLOW_US else self._sample(call, 1)[0]
        if estimate > SLOW_US:
            return estimate
        return statistics.median(self._sample(call, max(3, min(25, int(20_000 / estimate)))))


def compare(timer: Timer, point: Point, contest: Contest) -> tuple[str, bool]:
    """The times as a row of the report, and whether gatherix falls short."""
    ours, repeatable = timer.median_us(contest.ours), min(map(timer.median_us, contest.repeatable))
    row, misses = f"{ours:10.1f} {repeatable:11.1f}", ours > max(1.1 * repeatable, repeatable + 5)
    if point.entries > 1_000_000 and contest.any_order:
        fastest = min(map(timer.median_us, contest.any_order))
        if contest.ours_any_order is not None:
            ours = min(ours, timer.median_us(contest.ours_any_order))
        row, misses = f"{row} {ours:10.1f} {fastest:10.1f}", misses or ours > 1.1 * fastest
    return row, misses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "operators", nargs="*", help=f"some of {', '.join(OPERATORS)}; default: all"
    )
    operators = parser.parse_args().operators or list(OPERATORS)
    if unknown := set(operators) - set(OPERATORS):
        parser.error(f"there is no operator {unknown.pop()!r}")
    if not torch.cuda.is_available():
        sys.exit("error: there is no GPU")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    timer, total, missed = Timer(), 0, 0
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; times in µs")
    print("operator row bytes   entries      rows spread    gatherix  repeatable", end="")
    print("  any order    PyTorch")
    for operator in operators:
        for point in points(operator):
            torch.manual_seed(0)
            times, misses = compare(timer, point, OPERATORS[operator](point))
            shape = f"{point.row_bytes:9} {point.entries:9} {point.rows:9} {point.spread:7}"
            print(f"{operator:8} {shape} {times}{'  slower' if misses else ''}", flush=True)
            total, missed = total + 1, missed + misses
    print(f"gatherix is slower at {missed} of {total} points")


if __name__ == "__main__":
    main()
