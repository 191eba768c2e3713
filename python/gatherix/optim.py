"""Optimizers for `nn.EmbeddingBags`, which sum a row's gradient and update the row in one pass.

The gradient is that of all backward passes since the last `step()` or `zero_grad()`. It is never
stored in the tables' `grad`, so clipping does not see it. The state has the accumulator's type, and
updates of 16-bit tables are rounded stochastically.

`lr` may be a tensor on the tables' device, which a CUDA graph then reads on each replay.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from . import _native
from ._arguments import accumulator
from ._errors import before_step
from ._host_memory import on_huge_pages
from ._streams import is_capturing
from .nn import EmbeddingBags
from .nn._host import Locks

__all__ = ["SGD", "Adagrad", "Adam", "RowWiseAdagrad"]

#: That of a `state_dict`, which has it in its group of parameters.
_FORMAT = 1


def _are_the_same(ours: list[Tensor], theirs: list[Tensor]) -> bool:
    return len(ours) == len(theirs) and all(map(operator.is_, ours, theirs))


def _numbers_of_frozen(tables: list[Tensor]) -> list[int]:
    return [number for number, table in enumerate(tables) if not table.requires_grad]


def _is_watched(optimizer: torch.optim.Optimizer) -> bool:
    """By a profiler, or by any hook but gatherix's, which has nothing to do for these."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._autograd._profiler_enabled()
        or optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or _global_optimizer_post_hooks
        or [*_global_optimizer_pre_hooks.values()] != [before_step]
    )


class _Fused(torch.optim.Optimizer):
    #: The name of the update on the native side, and those of each table's states in its order.
    _RULE: ClassVar[str]
    _STATES: ClassVar[tuple[str, ...]] = ()

    _awaits_checks_itself = True

    def __init__(self, tables: EmbeddingBags, **defaults: Any) -> None:
        if not isinstance(tables, EmbeddingBags):
            raise TypeError(f"tables must be an EmbeddingBags itself, not {type(tables).__name__}")
        for name in defaults.keys() & {"lr", "eps"}:
            if not defaults[name] >= 0:
                raise ValueError(f"{name} must not be negative, but is {defaults[name]}")
        super().__init__(tables.weights, defaults | {"format": _FORMAT})
        self._attach(tables)
        step = torch.zeros((), dtype=torch.int64, device=tables._device())
        for table in tables.weights:
            shape, dtype = self._state_shape(table), accumulator(table.dtype)
            self.state[table] = {"step": step} | {
                it: on_huge_pages(table.new_empty(shape, dtype=dtype)).zero_()
                for it in self._STATES
            }

    @staticmethod
    def profile_hook_step(func: Callable[..., Any]) -> Callable[..., Any]:
        """PyTorch's wrapper costs the host a tenth of a small step, even if nobody watches."""
        wrapped = torch.optim.Optimizer.profile_hook_step(func)

        @functools.wraps(func)
        def step(self: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> Any:
            return (wrapped if _is_watched(self) else func)(self, *args, **kwargs)

        return step

    def _attach(self, tables: EmbeddingBags) -> None:
        self._tables, self._locks = tables, {name: Locks() for name in self._STATES}
        tables._keep_for(self)

    def _state_shape(self, table: Tensor) -> tuple[int, ...]:
        return table.shape

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_tables": self._tables}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._attach(self._tables)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError(
                "this optimizer trains one EmbeddingBags; give other parameters another"
            )
        super().add_param_group(param_group)

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """A `GradScaler` asks this before each step."""
        raise RuntimeError(
            "a GradScaler cannot unscale a gradient that is never stored; use bfloat16 instead"
        )

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the lookups that await a step."""
        self._tables.zero_grad()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the rows that were used. With tables in host memory, it waits for the GPU."""
        loss = None if closure is None else torch.enable_grad()(closure)()
        self._update()
        return loss

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _update(self) -> None:
        module, (group,) = self._tables, self.param_groups
        tables, kept = module._tables(), module._kept
        learners = [it for it in tables if it.requires_grad]
        self._require_complete(tables, learners)
        if not kept:
            _native.await_checks()
            return
        crosses_bus, rate, factor = module._crosses_bus(), group["lr"], None
        device = module._device() if crosses_bus else tables[0].device
        if isinstance(rate, Tensor) and not rate.is_cpu:
            factor, rate = rate.to(device, torch.float64).reshape(1), 1.0
        steps, *states = self._states_beside(tables, device)
        arrays: list[Any] = [tables, *states]
        if crosses_bus:
            locks = module._locks, *self._locks.values()
            arrays = [lock.of(it, device) for lock, it in zip(locks, arrays, strict=True)]
        _native.train_tables(
            steps[0],
            (arrays[0], *module._rule()),
            arrays[1:],
            [] if len(learners) == len(tables) else _numbers_of_frozen(tables),
            [(it.bags, it.grad) for it in kept],
            (self._RULE, float(rate), factor, group.get("betas", (0, 0)), group.get("eps", 0)),
        )
        increment_version(tables)
        if is_capturing():
            kept.clear()
            return
        kept[:] = [it for it in kept if it.is_in_graph]
        if crosses_bus:
            torch.cuda.current_stream(device).synchronize()

    def _require_complete(self, tables: list[Tensor], learners: list[Tensor]) -> None:
        """Refuses a step that would miss some of the gradient, or take another."""
        for number, table in enumerate(tables):
            if table.grad is not None:
                raise RuntimeError(
                    f"table {number} has a gradient from outside its module's lookups, or from "
                    "before this optimizer was made, which it cannot apply"
                )
        for lookup in self._tables._kept:
            if lookup.grad._version != lookup.version:
                raise RuntimeError(
                    "the gradient of a lookup's result was changed in place before the step"
                )
            if not _are_the_same(lookup.learners, learners):
                raise RuntimeError(
                    "a table was replaced, frozen or unfrozen between a lookup and the step"
                )

    def _states_beside(self, tables: list[Tensor], device: torch.device) -> list[list[Tensor]]:
        """The count of steps, and each state of all tables, after following the module's `to()`."""
        (group,), first = self.param_groups, tables[0]
        # A lookup by a tensor runs Python, so the states are kept in the tables' order.
        if not _are_the_same([*self.state], tables):
            moved = {new: self.state[old] for old, new in zip(group["params"], tables, strict=True)}
            self.state.clear()
            self.state.update(moved)
            group["params"] = tables
        states, place = [*self.state.values()], (first.device, accumulator(first.dtype))
        if states[0]["step"].device != device or any(
            (states[0][it].device, states[0][it].dtype) != place for it in self._STATES
        ):
            step = states[0]["step"].to(device)
            for state in states:
                state.update({it: state[it].to(*place) for it in self._STATES}, step=step)
        return [[state[name] for state in states] for name in ("step", *self._STATES)]

    def state_dict(self) -> dict[str, Any]:
        """PyTorch's form. For sharded tables, it is what `torch.distributed.checkpoint` needs."""
        module = self._tables
        module._await_gpu()
        saved = super().state_dict()
        for number, state in saved["state"].items():
            saved["state"][number] = state | {
                it: module._stored(number, state[it]) for it in self._STATES
            }
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copy into the state that is there, which keeps its type and its address."""
        module, (group, *others) = self._tables, state_dict["param_groups"]
        tables = module._tables()
        if group.get("format") != _FORMAT or others or len(group["params"]) != len(tables):
            raise ValueError(
                f"this is no state of gatherix's in format {_FORMAT}, for {len(tables)} tables"
            )
        module._await_gpu()
        steps, *states = self._states_beside(tables, module._device())
        saved, copies = [state_dict["state"][it] for it in group["params"]], []
        if saved[0].keys() != {"step", *self._STATES}:
            raise ValueError(f"the state has {sorted(saved[0])}, which is not that of {self._RULE}")
        for name, tensors in zip(self._STATES, states, strict=True):
            for number, ours in enumerate(tensors):
                copies.append((ours, theirs := module._own_rows(number, saved[number][name])))
                if theirs.shape != ours.shape:
                    raise ValueError(
                        f"{name} of table {number} has shape {theirs.shape}, not {ours.shape}"
                    )
        for ours, theirs in [(steps[0], saved[0]["step"]), *copies]:
            ours.copy_(theirs)
        own, options = (
            self.param_groups[0],
            {name: it for name, it in group.items() if name != "params"},
        )
        if isinstance(own["lr"], Tensor):
            options["lr"] = own["lr"].fill_(float(options["lr"]))
        own.update(options)


class SGD(_Fused):
    """`row -= lr * g`."""

    _RULE = "SGD"

    def __init__(self, tables: EmbeddingBags, lr: float | Tensor) -> None:
        super().__init__(tables, lr=lr)


class Adagrad(_Fused):
    """PyTorch's: `state += g * g`, and then `row -= lr * g / (sqrt(state) + eps)`."""

    _RULE, _STATES = "Adagrad", ("sum",)

    def __init__(self, tables: EmbeddingBags, lr: float | Tensor, eps: float = 1e-10) -> None:
        super().__init__(tables, lr=lr, eps=eps)


class RowWiseAdagrad(_Fused):
    """FBGEMM's: as `Adagrad`, but a row's state is one number, which gains `mean(g * g)`."""

    _RULE, _STATES = "RowWiseAdagrad", ("sum",)

    def __init__(self, tables: EmbeddingBags, lr: float | Tensor, eps: float = 1e-8) -> None:
        super().__init__(tables, lr=lr, eps=eps)

    def _state_shape(self, table: Tensor) -> tuple[int, ...]:
        return table.shape[0], 1


class Adam(_Fused):
    """PyTorch's `SparseAdam`: the averages of a row move only in the steps that use it."""

    _RULE, _STATES = "Adam", ("exp_avg_sq", "exp_avg")

    def __init__(
        self,
        tables: EmbeddingBags,
        lr: float | Tensor,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        if len(betas) != 2 or not all(0 <= it < 1 for it in betas):
            raise ValueError(f"betas must be two numbers from 0 to below 1, not {betas}")
        super().__init__(tables, lr=lr, betas=betas, eps=eps)
