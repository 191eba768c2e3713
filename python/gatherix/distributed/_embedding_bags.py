"""Lookups in sharded tables: each rank sums the entries that it owns, for all ranks."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .._arguments import CLAMP, ERROR, FILL, WRAP, Bounds, accumulator, cast, widened
from .._errors import synchronize
from .._gathers import index_select
from .._primitives import Bags, PoolBags
from ..nn._embedding_bags import EmbeddingBags, checked_shapes
from ._backward import require_reverse_mode, watch
from ._checkpoint import Shard, own_rows
from ._not_replicas import protect_shards
from ._ranks import Ranks

_NAME = "ShardedEmbeddingBags"

#: What the ranks of a lookup must agree on: a bit for each, below the batch's size.
_FLAGS = ("has weights", "needs the weights' gradient", "needs the tables' gradient")


class _Request(NamedTuple):
    """A rank's entries, in the order of their owners."""

    #: Each one's table, its sample, and its row within its shard.
    entries: Tensor
    weights: Tensor | None
    #: How many of them each rank owns.
    counts: list[int]
    batch: int


class _Exchange(torch.autograd.Function):
    """`Ranks.exchange`, whose gradient takes the way back."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, ranks: Ranks, number: int, sent: list[int], received: list[int]
    ) -> Tensor:
        ctx.way_back = ranks, number, received, sent
        return ranks.exchange(rows, sent, received)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ranks, number, sent, received = ctx.way_back
        ranks.meet(f"backward pass of {_NAME}", number)
        return ranks.exchange(grad, sent, received), None, None, None, None


class ShardedEmbeddingBags(EmbeddingBags):
    """`nn.EmbeddingBags`, with each table cut by rows into equal parts over the ranks of `group`.

    `weights` has this rank's parts, and their gradient is the sum over all ranks. A rank's batch
    may have any size. The `state_dict` of the module, and of its optimizer, is for
    `torch.distributed.checkpoint`.

    Making the module, a lookup and its backward pass are collectives: every rank calls them, in the
    same order. A wrong argument or a bad index on one rank raises the same error on all, and later
    calls work.
    """

    __module__ = "gatherix.distributed"

    _ranks: Ranks
    #: Those of the whole tables.
    _shapes: tuple[tuple[int, int], ...]

    def __init__(
        self,
        shapes: Iterable[Sequence[int]],
        mode: Literal["sum", "mean"] = "sum",
        *,
        group: dist.ProcessGroup | None = None,
        dtype: torch.dtype | None = None,
        device: torch.device | str | int | None = None,
        in_host: bool = False,
        bounds: Bounds = "error",
    ) -> None:
        ranks, failure = Ranks(group, torch.empty(0, device=device).device), None
        try:
            whole = checked_shapes(shapes)
            vars(self).update(_ranks=ranks, _shapes=whole)
            own = [(self._place(number)[1], width) for number, (_, width) in enumerate(whole)]
            super().__init__(own, mode, dtype=dtype, device=device, in_host=in_host, bounds=bounds)
        except Exception as error:
            failure = error
        self._number = ranks.meet(_NAME, 0, failure=failure).number
        outlines = ranks.share([whole, mode, str(self.weights[0].dtype)])
        for rank, outline in enumerate(outlines):
            if outline != outlines[0]:
                raise ValueError(
                    f"the tables are {outlines[0]} on rank 0, but {outline} on rank {rank}"
                )
        self.register_state_dict_post_hook(_wrap_shards)
        self.register_load_state_dict_pre_hook(_unwrap_shards)
        protect_shards(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        protect_shards(self)

    def _share(self, number: int) -> int:
        """The rows of that table which a rank has, if there are enough."""
        return max(-(-self._shapes[number][0] // self._ranks.count), 1)

    def _place(self, number: int) -> tuple[int, int, int]:
        """This rank's first row of that table, its number of rows, and that of all ranks."""
        rows, share = self._shapes[number][0], self._share(number)
        first = min(self._ranks.own * share, rows)
        return first, min(share, rows - first), rows

    def reset_parameters(self) -> None:
        """Draw the tables anew. Ranks get different numbers, even from one seed."""
        seed, device = int(torch.randint(2**62, (), device="cpu")) + self._ranks.own, self._device()
        self._draw(None if device.type == "meta" else torch.Generator(device).manual_seed(seed))

    def _stored(self, number: int, tensor: Tensor) -> Tensor:
        first, _, rows = self._place(number)
        return Shard(tensor, first, rows)

    def _own_rows(self, number: int, stored: Tensor) -> Tensor:
        return own_rows(stored, *self._place(number))

    def _rule(self) -> tuple[bool, int]:
        return False, ERROR

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, index: Tensor, offsets: Tensor, weights: Tensor | None = None) -> Tensor:
        """As in `nn.EmbeddingBags`, with the whole tables' rows. It waits for the other ranks."""
        ranks, failure, counts, flags = self._ranks, None, None, 0
        try:
            request = self._request(self._checked(index, offsets, weights))
            trains = any(it.requires_grad for it in self._tables())
            needs = [
                it and torch.is_grad_enabled()
                for it in (weights is not None and weights.requires_grad, trains)
            ]
            bits = (it << at for at, it in enumerate([weights is not None, *needs, request.batch]))
            counts, flags = request.counts, sum(bits)
        except Exception as error:
            failure = error
        number, served, all_flags = ranks.meet(
            _NAME, self._number, failure=failure, counts=counts, flags=flags
        )
        for rank, theirs in enumerate(all_flags):
            for at, text in enumerate(_FLAGS):
                if (theirs ^ all_flags[0]) >> at & 1:
                    raise ValueError(f"{_NAME}: of ranks 0 and {rank}, only one {text}")
        batches = [it >> len(_FLAGS) for it in all_flags]

        def exchange(rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
            result: Tensor = _Exchange.apply(rows, ranks, number, sent, received)
            if result.requires_grad:
                watch(result.grad_fn, None)
            return result

        entries, weights = ranks.exchange(request.entries, request.counts, served), request.weights
        weights = None if weights is None else exchange(weights, request.counts, served)
        # Sums travel as accumulators, and are rounded once.
        sums = self._pool(self._bags_of(entries, weights, served, batches), wide=True)
        parts = exchange(sums, batches, [request.batch] * ranks.count)
        parts = parts.view(ranks.count, request.batch, parts.shape[1])
        return cast(functools.reduce(torch.add, parts.unbind()), self.weights[0].dtype)

    def _request(self, bags: Bags) -> _Request:
        """All that can go wrong on one rank alone, before anything has travelled."""
        require_reverse_mode(f"a {_NAME}")
        if getattr(self.weights, "_is_fsdp_managed_module", False):
            raise RuntimeError(
                "FSDP would take the ranks' shards for one tensor; give it the module's "
                "parameters as those to ignore"
            )
        device, dtype, count = self._device(), self.weights[0].dtype, self._ranks.count
        # A lookup in tables without columns checks all the rest.
        hollow = [torch.empty(rows, 0, dtype=dtype, device=device) for rows, _ in self._shapes]
        with torch.no_grad():
            batch = len(
                PoolBags(
                    hollow, *bags[:2], self._policy, False, True, [], bags.weights, False, dtype
                )()
            )
        if device.type == "cuda":
            synchronize()

        rows, offsets = bags.entries.long().contiguous(), bags.offsets.long().contiguous()
        bag = torch.searchsorted(offsets, torch.arange(len(rows), device=device), right=True) - 1
        table = bag // max(batch, 1)
        limits = [(size, self._share(number)) for number, (size, _) in enumerate(self._shapes)]
        sizes, shares = index_select(rows.new_tensor(limits), 0, table).unbind(1)
        if self._policy == WRAP:
            rows = torch.where(rows < 0, rows + sizes, rows)
        elif self._policy == CLAMP:
            rows = rows.clamp(min=0).minimum(sizes - 1)
        owners = torch.where((rows >= 0) & (rows < sizes), rows // shares, count)
        counts = owners.bincount(minlength=count)[:count].tolist()
        order = owners.argsort(stable=True)[: sum(counts)]

        weights = None if bags.weights is None else index_select(widened(bags.weights), 0, order)
        if self._mode == "mean":
            sizes = (bag[order] if self._policy == FILL else bag).bincount()
            weights = sizes[bag[order]].to(accumulator(dtype)).reciprocal()
        entries = torch.stack([table, bag - table * batch, rows % shares], 1).int()
        return _Request(index_select(entries, 0, order), weights, counts, batch)

    def _bags_of(
        self, entries: Tensor, weights: Tensor | None, served: list[int], batches: list[int]
    ) -> Bags:
        """One lookup of the `entries` of all ranks, whose samples stand in rank order."""
        table, sample, rows = entries.unbind(1)
        starts = table.new_tensor([0, *batches[:-1]], dtype=torch.int64).cumsum(0)
        first = starts.repeat_interleave(starts.new_tensor(served), output_size=len(rows))
        bag, order = (table.long() * sum(batches) + first + sample).sort(stable=True)
        offsets = torch.searchsorted(
            bag, torch.arange(len(self._shapes) * sum(batches) + 1, device=bag.device)
        )
        weights = None if weights is None else index_select(weights, 0, order)
        return Bags(index_select(rows, 0, order).view(torch.uint32), offsets, weights)


def _wrap_shards(module: ShardedEmbeddingBags, state: dict[str, Any], prefix: str, _: Any) -> None:
    for number in range(len(module.weights)):
        state[f"{prefix}weights.{number}"] = module._stored(
            number, state[f"{prefix}weights.{number}"]
        )


def _unwrap_shards(
    module: ShardedEmbeddingBags, state: dict[str, Any], prefix: str, *_: Any
) -> None:
    for number in range(len(module.weights)):
        if (name := f"{prefix}weights.{number}") in state:
            state[name] = module._own_rows(number, state[name])
