"""`Reduce` and `Permute` along a plan's edges, with a fraction of their Python.

They give the same bits. A gradient that is itself differentiated or traced takes the general rules.
"""

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._arguments import resized
from .autograd import BareFunction
from .base import are_plain
from .graph import Permute
from .linear import Reduce, transform_of
from .map import Map


def is_plain_gradient(grad: Tensor) -> bool:
    return not torch.is_grad_enabled() and are_plain(grad)


def plan_sum(
    name: str,
    x: Tensor,
    ends: tuple[Map, Map],
    is_mean: bool,
    weights: Tensor | None,
    *,
    is_routing: bool = False,
) -> Tensor:
    if are_plain(x, weights, ends[0].entries):
        return (_Unpermuted if is_routing else _Summed).apply(x, weights, name, ends, is_mean)
    return Reduce(name, x, 0, ends[0], ends[1], is_mean, weights)()


def plan_permute(name: str, x: Tensor, ends: tuple[Map, Map]) -> Tensor:
    if are_plain(x, ends[0].entries) and x.is_floating_point():
        return _Permuted.apply(x, name, ends)
    return Permute(name, x, 0, *ends)()


def _save(ctx: Any, name: str, ends: tuple[Map, Map], *others: Tensor | None) -> None:
    """As saved tensors, the plan's memory is freed by the backward pass."""
    sources, targets = ends
    ctx.save_for_backward(sources.entries, sources.plan, targets.plan, *others)
    ctx.name, ctx.ends = name, [(it.size, it.kind, it.col) for it in ends]


def _saved(ctx: Any) -> tuple[Map, Map, list[Any]]:
    edges, *tensors = ctx.saved_tensors
    sources, targets = (
        Map(edges, size, kind, plan, nodes)
        for (size, kind, nodes), plan in zip(ctx.ends, tensors, strict=False)
    )
    return sources, targets, tensors[2:]


class _Summed(BareFunction):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weights: Tensor | None, name: str, ends: tuple[Map, Map], is_mean: bool
    ) -> Tensor:
        out = resized(x, 0, ends[1].size)
        _native.reduce(name, out, x, 0, ends, "mean" if is_mean else "sum", weights=weights)
        of_x, of_weights = ctx.needs_input_grad[:2]
        _save(ctx, name, ends, x if of_weights else None, weights if of_x else None)
        ctx.needs, ctx.is_mean, ctx.dtype = [x.shape if of_x else None, None], is_mean, x.dtype
        if of_weights and weights is not None:
            ctx.needs[1], ctx.dtype = weights.shape, weights.dtype
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (sources, targets, (x, weights)), name, needs = _saved(ctx), ctx.name, ctx.needs
        if not is_plain_gradient(grad):
            is_wide = ctx.dtype != grad.dtype
            call = Reduce(name, x, 0, sources, targets, ctx.is_mean, weights, wide=is_wide)
            return *call.vjp(grad, needs), None, None, None
        of_x, of_weights, transform = None, None, transform_of(ctx.is_mean, None)
        if needs[0] is not None:
            of_x, flipped = grad.new_empty(*needs[0]), (targets, sources)
            _native.reduce(
                name, of_x, grad, 0, flipped, "sum", transform=transform, weights=weights
            )
        if needs[1] is not None:
            of_weights = x.new_empty(sources.edges, *x.shape[1 : len(needs[1])], dtype=ctx.dtype)
            _native.sddmm(name, of_weights, x, grad, (sources, targets), transform)
        return of_x, of_weights, None, None, None


class _Unpermuted(_Summed):
    """Each place has one edge, so both gradients can take one pass."""

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if None in ctx.needs or not is_plain_gradient(grad):
            return _Summed.backward(ctx, grad)
        places, tokens, (y, weights) = _saved(ctx)
        of_y, of_weights = y.new_empty(y.shape), weights.new_empty(weights.shape)
        _native.unpermute_gradient(
            ctx.name, (of_y, of_weights), (y, weights), grad, (places, tokens)
        )
        return of_y, of_weights, None, None, None


class _Permuted(BareFunction):
    @staticmethod
    def forward(ctx: Any, x: Tensor, name: str, ends: tuple[Map, Map]) -> Tensor:
        out = resized(x, 0, ends[1].size)
        _native.permute(name, out, x, 0, ends)
        _save(ctx, name, ends)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tokens, places, _ = _saved(ctx)
        if not is_plain_gradient(grad):
            return Reduce(ctx.name, grad, 0, places, tokens)(), None, None
        out = resized(grad, 0, tokens.size)
        _native.reduce(ctx.name, out, grad, 0, (places, tokens), "sum")
        return out, None, None
