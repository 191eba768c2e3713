"""Takes the gradient of a lookup's result to its tables, or keeps it for their optimizer."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._arguments import accumulator, cast
from .._primitives import Bags, BareFunction, sparse_gradients
from .._streams import is_capturing


@dataclass
class Kept:
    """A lookup that awaits a step. Its gradient is too large to copy, so its version is noted."""

    #: The tables that required grad.
    learners: list[Tensor]
    bags: Bags
    grad: Tensor
    version: int
    #: Whether each replay of a CUDA graph fills it anew.
    is_in_graph: bool


def require_trainable(learners: list[Tensor]) -> None:
    for table in learners:
        if table._backward_hooks or table._post_accumulate_grad_hooks or type(table) is Tensor:
            raise RuntimeError(
                "an optimizer of gatherix's can train neither a table that has a hook on its "
                "gradient, which is never stored, nor a tensor in the place of the module's own"
            )


class Keep(torch.autograd.Function):
    """The identity, whose backward pass adds the lookup to `kept`.

    The `first` learner stands for them all in the graph, where each would cost the host 3 µs.
    """

    repeats_its_index = True

    @staticmethod
    def forward(
        ctx: Any,
        pooled: Tensor,
        first: Tensor,
        learners: list[Tensor],
        bags: Bags,
        kept: list[Kept],
    ) -> Tensor:
        ctx.learners, ctx.kept, ctx.dtype = learners, kept, first.dtype
        ctx.save_for_backward(*bags)
        ctx.mark_dirty(pooled)
        return pooled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if _is_wanted(ctx.next_functions[1][0]):
            index, offsets, weights = ctx.saved_tensors
            # The caller may fill these with the next batch before the step.
            if weights is not None:
                weights = weights.detach().to(accumulator(ctx.dtype), copy=True)
            _add_lookup(ctx, Bags(index.clone(), offsets.clone(), weights), grad)
        return grad if ctx.needs_input_grad[0] else None, None, None, None, None


class KeepCopied(BareFunction):
    """`Keep`, for what `_native.pool_and_copy` gives."""

    @staticmethod
    def forward(
        ctx: Any,
        first: Tensor,
        copied: tuple[list[Tensor], Tensor, Tensor, Tensor],
        kept: list[Kept],
    ) -> Tensor:
        ctx.learners, pooled, index, offsets = copied
        ctx.kept, ctx.dtype = kept, first.dtype
        ctx.save_for_backward(index, offsets)
        return pooled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, ...]:
        if _is_wanted(ctx.next_functions[0][0]):
            index, offsets = ctx.saved_tensors
            _add_lookup(ctx, Bags(index, offsets, None), grad)
        return None, None, None


def _add_lookup(ctx: Any, bags: Bags, grad: Tensor) -> None:
    own = cast(grad.detach(), ctx.dtype)
    ctx.kept.append(Kept(ctx.learners, bags, own, own._version, is_capturing()))


def _is_wanted(node: Any) -> bool:
    """Whether this backward pass accumulates into the leaf of that node."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:
        raise RuntimeError(
            "torch.autograd.grad cannot give the gradient of a table that has an optimizer of "
            "gatherix's, because that is never stored"
        ) from None


class ToHost(torch.autograd.Function):
    """The identity, whose backward pass gives `tables` in host memory their sparse gradients."""

    repeats_its_index = True

    @staticmethod
    def forward(
        ctx: Any, pooled: Tensor, bags: Bags, how: tuple[bool, int], *tables: Tensor
    ) -> Tensor:
        ctx.how, ctx.shapes, ctx.dtype = how, [it.shape for it in tables], tables[0].dtype
        ctx.save_for_backward(*bags)
        ctx.mark_dirty(pooled)
        return pooled

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        wanted = zip(ctx.shapes, ctx.needs_input_grad[3:], strict=True)
        needs, (mean, policy) = [shape if it else None for shape, it in wanted], ctx.how
        bags, widths = Bags(*ctx.saved_tensors), [it[1] for it in ctx.shapes]
        found = sparse_gradients(cast(grad, ctx.dtype), bags, mean, policy, widths, needs)
        return grad, None, None, *(None if it is None else it.cpu() for it in found)
