"""A selection from a sharded table: two local gathers, with an exchange between them."""

import itertools
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .._arguments import ERROR, FILL, Bounds, axis_of, count_of
from .._errors import synchronize
from .._gathers import index_select
from .._host_table import HostTable
from .._plan import IndexPlan, resolve
from .._primitives import Map, Reduce, distinct, sparse_rows
from ._backward import require_reverse_mode, watch
from ._checkpoint import Shard, own_rows
from ._not_replicas import protect_shards
from ._ranks import Ranks

#: What a rank tells the others of itself, in a selection.
_TRAINS, _RECORDS_NO_GRAPH = 1, 2


#: That of a `state_dict`.
_FORMAT = 1


class _Request(NamedTuple):
    #: The distinct rows in the order of their owners, each numbered within its shard.
    rows: Tensor
    #: How many of them each rank owns.
    counts: list[int]
    #: For each entry of the index, its place in `rows`, or -1.
    inverse: Tensor


class _Route(NamedTuple):
    """The way that the rows of one selection take."""

    ranks: Ranks
    number: int
    #: The rows of this rank's shard that the ranks want, and how many each does.
    wanted: Tensor
    served: list[int]
    #: How many rows each rank sends back, and for each entry of the index its place among them.
    received: list[int]
    inverse: Tensor
    flags: list[int]


class _Select(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, shard: Tensor | HostTable, _anchor: Tensor | None, route: _Route, sparse: bool
    ) -> Tensor:
        ctx.route, ctx.sparse, ctx.size = route, sparse, shard.shape[0]
        if isinstance(shard, HostTable):
            rows = shard.select(route.wanted)
        else:
            rows = index_select(shard, 0, route.wanted)
        rows = route.ranks.exchange(rows, route.served, route.received).to(route.inverse.device)
        return index_select(rows, 0, route.inverse, bounds="fill")

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        route: _Route = ctx.route
        for rank, flags in enumerate(route.flags):
            if flags & _RECORDS_NO_GRAPH:
                raise RuntimeError(f"rank {rank} selected these rows with gradients turned off")
        failure = None
        try:
            # Sums travel as accumulators, and are rounded once, by their owner.
            wide = grad.to(torch.promote_types(grad.dtype, torch.float32))
            sums = _sum_rows(wide, route.inverse, sum(route.received))
        except Exception as error:
            failure = error
        route.ranks.meet("backward pass of ShardedTable.select", route.number, failure=failure)
        sums = route.ranks.exchange(sums, route.received, route.served)
        # The engine refuses a gradient of `None` for an input that it was asked for.
        of_anchor = torch.zeros((), device="cpu") if ctx.needs_input_grad[1] else None
        if not ctx.needs_input_grad[0]:
            return None, of_anchor, None, None
        rows, inverse, _ = distinct(Map(route.wanted, ctx.size, ERROR))
        values = _sum_rows(sums.to(rows.device), inverse, len(rows)).to(grad.dtype)
        if ctx.sparse:
            return sparse_rows(rows, values, ctx.size), of_anchor, None, None
        return _sum_rows(values, rows, ctx.size), of_anchor, None, None


def _sum_rows(rows: Tensor, index: Tensor, size: int) -> Tensor:
    return Reduce("ShardedTable.select", rows, 0, None, Map(index, size, FILL)).as_gradient(False)


class ShardedTable:
    """One table, whose rows are the `local_rows` of each rank of `group` in turn.

    A shard is a tensor on either device, or a `HostTable`, and is not copied. Shards may differ in
    their number of rows, which may be 0, but not in the shape or type of a row. Together they have
    fewer than 2^32 rows.

    Making the table, selecting from it and the backward pass of a selection are collectives: every
    rank of the group calls them, in the same order. A wrong argument or a bad index on one rank
    raises the same error on all, and later calls work.
    """

    __module__ = "gatherix.distributed"

    def __init__(
        self, local_rows: Tensor | HostTable, group: dist.ProcessGroup | None = None
    ) -> None:
        self._local_rows, failure = local_rows, None
        self._ranks = Ranks(group, getattr(local_rows, "device", None))
        try:
            self._outline = _outline_of(local_rows)
        except Exception as error:
            failure = error
        self._number = self._ranks.meet("ShardedTable", 0, failure=failure).number
        outlines = self._ranks.share(self._outline)
        (_, *first_shape), first_type = outlines[0]
        for rank, ((_, *row_shape), dtype) in enumerate(outlines):
            if dtype != first_type:
                raise TypeError(f"the shard is {first_type} on rank 0, but {dtype} on rank {rank}")
            if row_shape != first_shape:
                raise ValueError(
                    f"a row has shape {first_shape} on rank 0, but {row_shape} on rank {rank}"
                )
        self._offsets = (0, *itertools.accumulate(shape[0] for shape, _ in outlines))
        count_of("the number of rows in all shards", self._offsets[-1])
        protect_shards(self)

    @property
    def local_rows(self) -> Tensor | HostTable:
        """This rank's shard."""
        return self._local_rows

    @property
    def offsets(self) -> tuple[int, ...]:
        """Rank `r` of the group owns the rows from `offsets[r]` up to `offsets[r + 1]`."""
        return self._offsets

    @property
    def shape(self) -> torch.Size:
        """That of the whole table."""
        return torch.Size([self._offsets[-1], *self._local_rows.shape[1:]])

    @property
    def dtype(self) -> torch.dtype:
        """The type of every shard."""
        return self._local_rows.dtype

    def __reduce__(self) -> Any:
        raise TypeError("a ShardedTable belongs to its group; save its state_dict() instead")

    def state_dict(self) -> dict[str, Any]:
        """What `torch.distributed.checkpoint` needs to save and load every shard."""
        (shard,), (first, _, rows) = self._tables(), self._place()
        return {"format": _FORMAT, "rows": Shard(shard, first, rows)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copy this rank's rows from `state`, whose `"rows"` may also be the whole table."""
        if state.get("format") != _FORMAT:
            raise ValueError(f"this is no state of a ShardedTable in format {_FORMAT}")
        (ours,), theirs = self._tables(), own_rows(state["rows"], *self._place())
        if theirs.shape != ours.shape:
            raise ValueError(
                f"the stored table has shape {[*state['rows'].shape]}, not {[*self.shape]}"
            )
        ours.detach().copy_(theirs)

    def _tables(self) -> list[Tensor]:
        shard = self._local_rows
        return [shard._tensor if isinstance(shard, HostTable) else shard]

    def _place(self) -> tuple[int, int, int]:
        """This rank's first row, its number of rows, and that of all ranks."""
        return self._offsets[self._ranks.own], self._local_rows.shape[0], self._offsets[-1]

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def select(
        self, index: Tensor | IndexPlan, *, sparse: bool = False, bounds: Bounds = "error"
    ) -> Tensor:
        """The rows of the whole table that this rank's `index` names. It waits for the other ranks.

        They are on the index's GPU if it has one, and else on the shard's device. Under
        `bounds="fill"` an entry out of range gives zeros. With `sparse`, the gradient of this
        rank's shard is a coalesced sparse tensor of the rows that any rank used.

        If any shard requires grad, so does the result on every rank.
        """
        shard, ranks, failure, counts = self._local_rows, self._ranks, None, None
        try:
            request = self._request(index, bounds)
            counts = request.counts
        except Exception as error:
            failure = error
        flags = _TRAINS if isinstance(shard, Tensor) and shard.requires_grad else 0
        number, served, all_flags = ranks.meet(
            "ShardedTable.select",
            self._number,
            failure=failure,
            counts=counts,
            flags=flags if torch.is_grad_enabled() else _RECORDS_NO_GRAPH,
        )

        wanted = ranks.exchange(request.rows, request.counts, served)
        wanted = wanted.to(shard.device).view(torch.uint32)
        device = index.device if index.device.type == "cuda" else shard.device
        inverse = request.inverse.to(device)
        route = _Route(ranks, number, wanted, served, request.counts, inverse, all_flags)
        # A rank with nothing to train still owes the others their gradients.
        is_mixed = _TRAINS in all_flags and 0 in all_flags
        anchor = torch.zeros((), device="cpu", requires_grad=True) if is_mixed else None
        rows: Tensor = _Select.apply(shard, anchor, route, sparse)
        if rows.requires_grad:
            watch(rows.grad_fn, anchor)
        return rows

    def _request(self, index: Tensor | IndexPlan, bounds: Bounds) -> _Request:
        """All that can go wrong on one rank alone, before any row has travelled."""
        if (now := _outline_of(self._local_rows)) != self._outline:
            raise ValueError(f"the shard has changed from {self._outline} to {now}")
        require_reverse_mode("a ShardedTable")
        if self._local_rows.device.type == "cuda":
            synchronize()
        size = self._offsets[-1]
        rows, inverse, _ = distinct(resolve(index, size, bounds))
        offsets = rows.new_tensor(self._offsets)
        owners = torch.searchsorted(offsets, rows, right=True) - 1
        counts = torch.searchsorted(rows, offsets).diff().tolist()
        return _Request((rows - offsets[owners]).int(), counts, inverse)


def _outline_of(shard: Tensor | HostTable) -> tuple[list[int], str]:
    if not isinstance(shard, HostTable):
        axis_of("local_rows", shard, 0)
        if shard.device.type not in ("cpu", "cuda"):
            raise ValueError(f"gatherix runs on cpu and cuda, not on {shard.device}")
    return list(shard.shape), str(shard.dtype)
