"""The plan of a graph's edges."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from ._arguments import (
    ERROR,
    FILL,
    POLICIES,
    Bounds,
    count_of,
    groups_of,
    is_known,
    policy_of,
    require_list,
)
from ._errors import synchronize
from ._primitives import (
    OFFSETS,
    Gather,
    GcnWeights,
    ListEdges,
    Map,
    Reduce,
    SortEdges,
    count_edges,
    is_eager,
    kind_of_end,
)
from ._streams import is_capturing

#: The version of a pickled plan.
_FORMAT = 1


class EdgePlan:
    """A checked snapshot of the edges from `source` to `target`, for `spmm` and its like.

    `size` is the number of nodes, or `(sources, targets)`. Edges may repeat, and whatever has an
    element for each stays in their given order. Under `bounds="fill"` an edge with an end out of
    range is skipped. The plan is sorted by target, and by source when a gradient first needs that.
    It can be pickled, used on any stream, and dropped while streams or CUDA graphs still use it.
    """

    __module__ = "gatherix"

    #: Whether a gradient is to sort by source within its own call. For a plan's last use, that
    #: spares the host a call, and holds no memory until then.
    _defers_sort = False

    def __init__(
        self, source: Tensor, target: Tensor, size: int | Sequence[int], *, bounds: Bounds = "error"
    ) -> None:
        require_list("source", source)
        require_list("target", target)
        sizes = size if isinstance(size, Sequence) else (size, size)
        if len(sizes) != 2:
            raise ValueError(f"size must be a number or (sources, targets), not {size}")
        sources, targets, policy = (
            count_of("size", sizes[0]),
            count_of("size", sizes[1]),
            policy_of(bounds),
        )
        edges, by_target = ListEdges(
            Map(source, sources, policy), Map(target, targets, policy)
        ).build()
        self._hold(edges, (sources, targets), [None, by_target], policy)

    @classmethod
    def from_csr(
        cls, offsets: Tensor, source: Tensor, sources: int, *, bounds: Bounds = "error"
    ) -> "EdgePlan":
        """The plan in which target `i` has the edges `offsets[i]:offsets[i + 1]`."""
        require_list("source", source)
        size, policy = (
            (count_of("sources", sources), groups_of("offsets", offsets)),
            policy_of(bounds),
        )
        edges, by_target = ListEdges(
            Map(source, size[0], policy), Map(offsets, source.shape[0], OFFSETS)
        ).build()
        return cls._of(edges, size, [None, by_target], policy)

    @classmethod
    def _of(
        cls, edges: Tensor, size: Sequence[int], sorts: list[Tensor | None], policy: int
    ) -> "EdgePlan":
        """The plan whose memory has been built."""
        plan = cls.__new__(cls)
        plan._hold(edges, size, sorts, policy)
        return plan

    def _hold(
        self, edges: Tensor, size: Sequence[int], sorts: list[Tensor | None], policy: int
    ) -> None:
        self._list, self._policy, self._is_flipped = edges, policy, False
        # The sizes are lengths of tensors, so that tracing can follow them.
        self._sources, self._targets = (edges.new_empty_strided((it,), (0,)) for it in size)
        self._by_target = sorts[1]
        #: By each of the list's ends. Flipped plans share it.
        self._sorts = sorts
        self._looped: EdgePlan | None = None

    def _ends(self, with_gradient: bool = False) -> tuple[Map, Map]:
        """The maps to the sources and to the targets. A gradient needs the sort by source."""
        edges, policy, flipped = self._list, self._policy, self._is_flipped
        (sources, targets), by_source = self.size, self._sorts[int(flipped)]
        if with_gradient and by_source is None and not self._defers_sort:
            end = Map(edges, sources, kind_of_end(policy, flipped), None, self._sources)
            (by_source,) = SortEdges(end).build()
            if _can_keep(by_source):
                self._sorts[int(flipped)] = by_source
        return (
            Map(edges, sources, kind_of_end(policy, flipped), by_source, self._sources),
            Map(edges, targets, kind_of_end(policy, not flipped), self._by_target, self._targets),
        )

    @property
    def size(self) -> tuple[int, int]:
        """The numbers of sources and of targets."""
        return self._sources.shape[0], self._targets.shape[0]

    @property
    def bounds(self) -> Bounds:
        """What an end out of range means."""
        return POLICIES[self._policy]

    @property
    def device(self) -> torch.device:
        """Where the plan is."""
        return self._list.device

    def __len__(self) -> int:
        return count_edges(self._list)

    def __repr__(self) -> str:
        return f"<EdgePlan: {len(self)} edges, size {self.size}, {self.bounds!r}, on {self.device}>"

    def flip(self) -> "EdgePlan":
        """The reversed edges, which share this plan's sorts."""
        parts = (self._list, self._targets, self._sources, self._ends(with_gradient=True)[0].plan)
        flipped = _unflatten(parts, [self._policy, not self._is_flipped])
        if self._sorts[int(self._is_flipped)] is not None:
            flipped._sorts = self._sorts
        else:
            flipped._sorts[int(not self._is_flipped)] = self._by_target
        return flipped

    def to(self, device: torch.device | str | int) -> "EdgePlan":
        """The same plan on `device`. Moving one from a GPU synchronizes with that."""
        if torch.empty(0, device=device).device == self.device:
            return self
        state = self.__getstate__()
        return EdgePlan(
            state["source"].to(device), state["target"].to(device), self.size, bounds=self.bounds
        )

    def gcn_weights(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """For each edge, `1 / sqrt(d[source] * d[target])`, where `d` counts the edges into a node.

        That is 0 where the product is, and for a skipped edge. `dtype` is `float32` or `float64`,
        and there must be as many sources as targets.
        """
        if dtype not in (torch.float32, torch.float64):
            raise TypeError(f"dtype must be float32 or float64, not {dtype}")
        return GcnWeights(*self._ends(), dtype)()

    def _indices(self) -> list[Tensor]:
        """Each edge's source and target, or -1 if it is skipped."""
        ends = [Map(it.entries, it.size, it.kind, None, it.col) for it in self._ends()]
        return [
            Gather("EdgePlan", torch.arange(it.size, device=self.device), 0, it, -1)()
            for it in ends
        ]

    def _repeat_error(self) -> None:
        """A bad plan has lost its bad edges, but a use repeats their error."""
        nothing = self._list.new_empty(self.size[0], 0, dtype=torch.float32)
        Reduce("EdgePlan", nothing, 0, *self._ends())()

    def _with_loops(self) -> "EdgePlan":
        """As `looped`, of these edges."""
        self._repeat_error()
        if self._looped is not None:
            return self._looped
        source, target = self._indices()
        plan = looped(source, target, self.size, FILL)
        if _can_keep(plan._list):
            self._looped = plan
        return plan

    def __getstate__(self) -> dict[str, Any]:
        """The edges themselves, so that a pickle outlives any change to a plan's memory."""
        self._repeat_error()
        if self._list.is_cuda:
            synchronize()
        source, target = self._indices()
        return {
            "format": _FORMAT,
            "source": source,
            "target": target,
            "size": self.size,
            "bounds": self.bounds,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] != _FORMAT:
            raise ValueError(f"this plan has format {state['format']}, and needs a newer gatherix")
        EdgePlan.__init__(
            self, state["source"], state["target"], state["size"], bounds=state["bounds"]
        )


torch.serialization.add_safe_globals([EdgePlan])


def looped(source: Tensor, target: Tensor, size: tuple[int, int], policy: int = ERROR) -> EdgePlan:
    """The plan that skips the given self-loops, and has one for each node after the given edges."""
    ends = Map(source, size[0], policy), Map(target, size[1], policy)
    edges, by_target = ListEdges(*ends, with_loops=True).build()
    return EdgePlan._of(edges, size, [None, by_target], FILL)


def _can_keep(memory: Tensor) -> bool:
    """What is traced or captured has not been written yet."""
    return (
        is_eager() and type(memory) is Tensor and not is_capturing() and not memory.is_inference()
    )


_PARTS = ("_list", "_sources", "_targets", "_by_target")


def _unflatten(parts: Iterable[Any], context: list[Any]) -> EdgePlan:
    plan = EdgePlan.__new__(EdgePlan)
    plan._list, plan._sources, plan._targets, plan._by_target = parts
    plan._policy, plan._is_flipped, plan._looped = *context, None
    plan._sorts = [plan._by_target, None] if plan._is_flipped else [None, plan._by_target]
    return plan


# `torch.export` takes only tensors, and containers of them, as inputs.
_pytree.register_pytree_node(
    EdgePlan,
    lambda plan: ([getattr(plan, it) for it in _PARTS], [plan._policy, plan._is_flipped]),
    _unflatten,
    serialized_type_name="gatherix.EdgePlan",
    flatten_with_keys_fn=lambda plan: (
        [(_pytree.GetAttrKey(it), getattr(plan, it)) for it in _PARTS],
        [plan._policy, plan._is_flipped],
    ),
)


def ends_of(edges: EdgePlan, *learners: Tensor | None) -> tuple[Map, Map]:
    """The maps of `edges`, for a call whose gradients for `learners` sum by source."""
    if not isinstance(edges, EdgePlan):
        raise TypeError(f"edges must be an EdgePlan, not {type(edges).__name__}")
    return edges._ends(
        torch.is_grad_enabled() and any(it is not None and it.requires_grad for it in learners)
    )


def require_nodes(name: str, rows: Tensor, end: Map, what: str) -> None:
    if is_known(rows.shape[0] != end.rows):
        raise ValueError(
            f"{name} has shape {list(rows.shape)}, but the edges have {end.rows} {what}"
        )
