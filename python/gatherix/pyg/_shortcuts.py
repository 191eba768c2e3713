"""A layer's commonest calls, in one native call each way, as a small graph is all host time.

They build the plan within that call, and give the bits of the general path. A gradient that is
itself differentiated or traced takes that path.
"""

from typing import Any, TypeAlias

from torch import Tensor

from .. import _native
from .._arguments import ERROR, FILL, accumulator
from .._edge_plan import EdgePlan
from .._primitives import (
    Attention,
    BareFunction,
    Map,
    Reduce,
    are_plain,
    count_edges,
    edge_memory,
    is_plain_gradient,
)

#: The memory of a plan, its size, and whether it has self-loops in the place of the given ones.
RawPlan: TypeAlias = tuple[Tensor, Tensor, int, int, bool]


def is_usual(layer: Any, edges: Any, *rows: Tensor) -> bool:
    """Whether a call has a plain `edge_index`, and needs nothing of PyTorch but autograd."""
    return type(edges) is Tensor and layer.flow == "source_to_target" and are_plain(edges, *rows)


def raw_plan(edges: Tensor, sources: int, targets: int, with_loops: bool) -> RawPlan:
    count = edges.shape[1] + with_loops * min(sources, targets)
    return *edge_memory(edges, count, targets), sources, targets, with_loops


def _ends(plan: RawPlan) -> tuple[Map, Map]:
    edges, by_target, *size, with_loops = plan
    return EdgePlan._of(edges, size, [None, by_target], FILL if with_loops else ERROR)._ends()


class Summed(BareFunction):
    """`spmm` of a matrix. With `normalizes`, by the plan's `gcn_weights`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, edges: Tensor, plan: RawPlan, normalizes: bool, is_mean: bool
    ) -> Tensor:
        out, weights = x.new_empty(plan[3], x.shape[1]), None
        if normalizes:
            weights = x.new_empty(count_edges(plan[0]), dtype=accumulator(x.dtype))
        _native.layer_sum(out, x, edges, plan, weights, is_mean)
        ctx.save_for_backward(*plan[:2], weights)
        ctx.rest, ctx.is_mean = plan[2:], is_mean
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *memory, weights = ctx.saved_tensors
        plan = (*memory, *ctx.rest)
        if is_plain_gradient(grad):
            out = grad.new_empty(plan[2], grad.shape[1])
            _native.layer_sum_gradient(out, grad, plan, weights, ctx.is_mean)
        else:
            sources, targets = _ends(plan)
            out = Reduce("spmm", grad, 0, targets, sources, False, weights, ctx.is_mean)()
        return out, None, None, None, None


class Attended(BareFunction):
    """The primitive `Attention`, without a bias. Its `mask` has no gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        name: str,
        factor: float,
        edges: Tensor,
        plan: RawPlan,
        mask: Tensor | None,
        *inputs: Tensor,
    ) -> Tensor:
        values = inputs[0 if name == "gatv2_attention" else 2]
        _, heads, width = values.shape
        out = values.new_empty(plan[3], heads, width)
        normalizers = values.new_empty(plan[3], heads, 2, dtype=accumulator(values.dtype))
        _native.layer_attention((name, inputs, None, mask, factor), edges, plan, out, normalizers)
        ctx.save_for_backward(*plan[:2], mask, out, normalizers, *inputs)
        ctx.rest, ctx.name, ctx.factor = plan[2:], name, factor
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        edges, by_target, mask, out, normalizers, *inputs = ctx.saved_tensors
        plan = (edges, by_target, *ctx.rest)
        if is_plain_gradient(grad):
            grads = [it.new_empty(*it.shape) for it in inputs]
            scores = ctx.name, inputs, None, mask, ctx.factor
            _native.layer_attention_gradient(scores, plan, (grad, out, normalizers), grads)
        else:
            first, second, third = inputs
            call = Attention(ctx.name, first, second, third, None, mask, ctx.factor, *_ends(plan))
            needs = [it.shape if it.requires_grad else None for it in inputs]
            grads = [*call.vjp(grad, [*needs, None, None], normalizers, out)[:3]]
        return None, None, None, None, None, *grads
