"""Many tables as one module."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import Module, ParameterList

from .. import _native
from .._arguments import (
    FILL,
    FLOATS,
    Bounds,
    autocast,
    count_of,
    groups_of,
    policy_of,
    require_list,
)
from .._host_memory import on_huge_pages
from .._primitives import Bags, PoolBags, is_eager
from ._gradients import Keep, KeepCopied, Kept, ToHost, require_trainable
from ._guards import guard, require_unreplicated
from ._host import Locks, fetch

#: The most elements that are drawn at a time, so that a table in host memory may outgrow the card.
_DRAW = 1 << 28


def checked_shapes(shapes: Iterable[Sequence[int]]) -> tuple[tuple[int, int], ...]:
    found = []
    for number, shape in enumerate(shapes):
        if not isinstance(shape, Sequence) or len(shape) != 2:
            raise ValueError(f"shapes[{number}] must be (rows, width), not {shape!r}")
        rows, width = (count_of(f"a size in shapes[{number}]", it) for it in shape)
        found.append((rows, width))
    if not found:
        raise ValueError("there must be at least one table")
    return tuple(found)


class EmbeddingBags(Module):
    """Many tables, of the given `(rows, width)`, that are looked up and trained in one call.

    The optimizers of `gatherix.optim` update them without storing a gradient. With any other, or
    none, they get sparse gradients. The tables have fewer than 2^32 rows in all.

    With `in_host` they stay in host memory, as their optimizer's state does. `device` and `to()`
    then say which GPU reads them, which by default is the current one.

    Attributes:
        weights: The tables, which start out as standard normal numbers.
    """

    __module__ = "gatherix.nn"

    #: The format of the `state_dict`.
    _version = 1

    #: Where results go if the tables are in host memory. As a buffer it follows `to()`.
    _home: Tensor
    _optimizers: "weakref.WeakSet[Any]"
    _kept: list[Kept]
    _locks: Locks

    def __init__(
        self,
        shapes: Iterable[Sequence[int]],
        mode: Literal["sum", "mean"] = "sum",
        *,
        dtype: torch.dtype | None = None,
        device: torch.device | str | int | None = None,
        in_host: bool = False,
        bounds: Bounds = "error",
    ) -> None:
        super().__init__()
        shapes, self._policy = checked_shapes(shapes), policy_of(bounds)
        count_of("the number of rows in all tables", sum(rows for rows, _ in shapes))
        if mode not in ("sum", "mean"):
            raise ValueError(f"mode must be 'sum' or 'mean', not {mode!r}")
        if dtype not in (None, *FLOATS):
            raise TypeError(f"dtype must be float16, bfloat16, float32 or float64, not {dtype}")
        if in_host and device is None and torch.cuda.is_available():
            device = "cuda"
        home = torch.empty(0, dtype=dtype, device=device)
        tables = [
            home.new_empty(it, device="cpu" if in_host and home.is_cuda else None) for it in shapes
        ]
        self._mode, self._in_host = mode, in_host
        self.weights = ParameterList(map(on_huge_pages, tables))
        if in_host:
            self.register_buffer("_home", home, persistent=False)
        vars(self).update(self._transient())
        self.reset_parameters()

    @staticmethod
    def _transient() -> dict[str, Any]:
        """What a copy starts without."""
        return {"_optimizers": weakref.WeakSet(), "_kept": [], "_locks": Locks()}

    def __getstate__(self) -> dict[str, Any]:
        self._await_gpu()
        transient = self._transient()
        return {name: it for name, it in super().__getstate__().items() if name not in transient}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | self._transient())

    def reset_parameters(self) -> None:
        """Draw the tables anew. A seed gives the same numbers with `in_host` as without."""
        self._draw(None)

    @torch.no_grad()
    def _draw(self, generator: torch.Generator | None) -> None:
        device = self._device()
        for table in self._tables():
            for part in table.split(max(_DRAW // max(table.shape[1], 1), 1)):
                if part.device == device:
                    part.normal_(generator=generator)
                    continue
                drawn = torch.empty_like(part, device=device).normal_(generator=generator)
                # All threads touch new pages, where the driver's copy would do so with one.
                part.zero_().copy_(drawn)

    def _tables(self) -> list[Any]:
        # Iterating over the list itself takes a microsecond for each.
        listed: Any = self._modules["weights"]
        is_plain = len(listed._parameters) == listed._size
        return [*(listed._parameters.values() if is_plain else listed)]

    def _device(self) -> torch.device:
        """Where lookups and steps run."""
        device: torch.device = (self._home if self._in_host else self.weights[0]).device
        return device

    def _crosses_bus(self) -> bool:
        return self._in_host and self._home.is_cuda

    def _await_gpu(self) -> None:
        """Before the CPU touches tables that a GPU may be using."""
        if self._crosses_bus():
            torch.cuda.synchronize(self._home.device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        if not self._in_host:
            return super()._apply(fn, recurse)
        self._await_gpu()
        home = self._home = fn(self._home)
        if not home.is_cuda:
            return super()._apply(fn, recurse)

        def in_host(it: Tensor) -> Tensor:
            return (on_huge_pages(torch.empty_like(it, device="cpu")) if it.is_meta else it).to(
                home.dtype
            )

        self.weights._apply(in_host)
        return self

    def _save_to_state_dict(self, *args: Any) -> None:
        self._await_gpu()
        super()._save_to_state_dict(*args)

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *args: Any) -> None:
        if metadata.get("version", 1) > self._version:
            raise ValueError(
                f"the tables were saved in format {metadata['version']}, by a later gatherix"
            )
        self._await_gpu()
        super()._load_from_state_dict(state, prefix, metadata, *args)

    def _stored(self, number: int, tensor: Tensor) -> Tensor:
        """What a `state_dict` holds for a tensor that has the rows of that table."""
        return tensor

    def _own_rows(self, number: int, stored: Tensor) -> Tensor:
        """The reverse."""
        return stored

    def _keep_for(self, optimizer: torch.optim.Optimizer) -> None:
        """While `optimizer` lives, a backward pass keeps its lookups, and gives no `grad`."""
        guard(self)
        self._optimizers.add(optimizer)

    def extra_repr(self) -> str:
        return f"mode={self._mode!r}, in_host={self._in_host}"

    def forward(self, index: Tensor, offsets: Tensor, weights: Tensor | None = None) -> Tensor:
        """For each sample, its bag in each table, side by side: `[batch, sum of the widths]`.

        The bags of table 0 come first, then those of table 1, so there are `tables * batch + 1`
        offsets, from 0 to the index's length. Only a sum takes `weights`, one for each entry, which
        may be `float32` for 16-bit tables.
        """
        is_usual = weights is None and not self._in_host and torch.is_grad_enabled()
        if is_usual and is_eager() and self._optimizers:
            copied = _native.pool_and_copy(self._tables(), self._rule(), index, offsets)
            if copied is not None:
                require_unreplicated(copied[0])
                return KeepCopied.apply(copied[0][0], copied, self._kept)
        return self._pool(self._checked(index, offsets, weights), wide=False)

    def _checked(self, index: Tensor, offsets: Tensor, weights: Tensor | None) -> Bags:
        require_list("index", index)
        groups_of("offsets", offsets)
        if weights is not None:
            require_list("weights", weights)
            if self._mode != "sum":
                raise ValueError("only a sum takes weights, and mean takes none")
            if weights.dtype != self.weights[0].dtype:
                _, weights = autocast(
                    [weights.new_empty(0, dtype=self.weights[0].dtype)], [weights]
                )
        bags = Bags(index, offsets, weights)
        if self._in_host:
            return Bags._make(it if it is None else it.to(self._home.device) for it in bags)
        return bags

    def _rule(self) -> tuple[bool, int]:
        """Whether the bags that `_pool` is given are means, and their policy."""
        return self._mode == "mean", self._policy

    def _pool(self, bags: Bags, wide: bool) -> Tensor:
        tables = self._tables()
        learners = [it for it in tables if it.requires_grad] if torch.is_grad_enabled() else []
        if learners or self._crosses_bus():
            return self._pool_outside_graph(tables, learners, bags, wide)  # type: ignore[no-any-return]
        return self._pool_plainly(tables, bags, wide)

    def _pool_plainly(self, tables: list[Tensor], bags: Bags, wide: bool) -> Tensor:
        (mean, policy), (index, offsets, weights) = self._rule(), bags
        return PoolBags(
            tables, index, offsets, policy, wide, False, [], weights, mean, tables[0].dtype
        )()

    @torch.compiler.disable(reason="its tables have no dense gradient, or are in host memory")  # type: ignore[untyped-decorator]
    def _pool_outside_graph(
        self, tables: list[Tensor], learners: list[Tensor], bags: Bags, wide: bool
    ) -> Tensor:
        require_unreplicated(learners)
        keeps = self._optimizers and not torch._C._are_functorch_transforms_active()
        if not keeps and not self._crosses_bus():
            return self._pool_plainly(tables, bags, wide)
        rows, (mean, policy), (index, offsets, weights) = tables, self._rule(), bags
        if self._crosses_bus():
            (rows, index), policy = (
                fetch(self._locks.of(tables, self._home.device), bags, policy),
                FILL,
            )
        pooled = PoolBags(
            rows, index, offsets, policy, wide, True, [], weights, mean, tables[0].dtype
        )()
        if not learners:
            return pooled
        if not self._optimizers:
            return ToHost.apply(pooled, bags, self._rule(), *tables)  # type: ignore[no-any-return]
        require_trainable(learners)
        return Keep.apply(pooled, learners[0], learners, bags, self._kept)  # type: ignore[no-any-return]
