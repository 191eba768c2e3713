"""Keeps PyTorch from going wrong over tables whose gradients are not in their `grad`.

`Module.zero_grad` and the autograd engine have no hook, so the first optimizer wraps both.
"""

import functools
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

#: Each `EmbeddingBags` that has had an optimizer of ours.
_KEEPERS: weakref.WeakSet[Any] = weakref.WeakSet()


def guard(keeper: Module) -> None:
    """For as long as `keeper` lives."""
    _wrap_zero_grad()
    _wrap_engine()
    _KEEPERS.add(keeper)


def require_unreplicated(learners: list[Tensor]) -> None:
    """Each replica would be trained on its own rank's batches alone."""
    wrapper = DistributedDataParallel._active_ddp_module
    if wrapper is not None and {*map(id, learners)} & {*map(id, wrapper._module_parameters)}:
        raise RuntimeError(
            "DistributedDataParallel cannot average the gradients of an EmbeddingBags, which are "
            "never dense; use distributed.ShardedEmbeddingBags"
        )


@functools.cache
def _wrap_zero_grad() -> None:
    """A module's `zero_grad` does not call those of its submodules."""
    zero_grad = Module.zero_grad

    @functools.wraps(zero_grad)
    def drop_lookups_too(self: Module, set_to_none: bool = True) -> None:
        zero_grad(self, set_to_none)
        for keeper in _KEEPERS.intersection(self.modules()):
            keeper._kept.clear()

    Module.zero_grad = drop_lookups_too  # type: ignore[method-assign]


@functools.cache
def _wrap_engine() -> None:
    """The graph has one table for them all, so the engine cannot tell which were asked for."""
    run = vars(torch.autograd)["_engine_run_backward"]

    def run_for_all_tables(
        roots: Any, grads: Any, keep: bool, create: bool, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if inputs:
            _require_all_or_none({id(_leaf_of(it)) for it in inputs})
        return run(roots, grads, keep, create, inputs, *args, **kwargs)

    vars(torch.autograd)["_engine_run_backward"] = run_for_all_tables


def _leaf_of(given: Any) -> Any:
    return getattr(given.node, "variable", None) if isinstance(given, GradientEdge) else given


def _require_all_or_none(asked: set[int]) -> None:
    for keeper in [it for it in _KEEPERS if it._optimizers]:
        if len({id(it) in asked for it in keeper._tables() if it.requires_grad}) > 1:
            raise RuntimeError(
                "`inputs` has only some of the tables that an optimizer of gatherix's trains, "
                "whose gradients are never stored apart; name them all, or freeze the others"
            )
