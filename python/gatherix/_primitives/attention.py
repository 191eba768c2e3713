"""Fused graph attention. Its higher derivatives are those of the same steps, taken one by one."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.functional import leaky_relu

from .. import _native
from .._arguments import accumulator, resized, widened
from .base import Needs, Operands, Primitive
from .library import register
from .linear import Gather, Reduce, Sddmm
from .map import Map
from .softmax import Softmax


@dataclass
class _Attending(Primitive):
    #: The operator, which says how an edge is scored and what the three inputs are.
    name: str
    first: Tensor
    second: Tensor
    third: Tensor
    bias: Tensor | None
    weights: Tensor | None
    #: The negative slope, or the scale.
    factor: float
    sources: Map
    targets: Map

    def _native_call(self) -> tuple[Any, tuple[Map, Map]]:
        inputs, edges = (self.first, self.second, self.third), (self.sources, self.targets)
        return (self.name, inputs, self.bias, self.weights, self.factor), edges


@register("attention")
@dataclass
class Attention(_Attending):
    """The second result has the two numbers for each target and head that the gradient needs."""

    OPERANDS = ("first", "second", "third", "bias", "weights")
    RESULTS = 2
    SAVES_RESULT = True

    def _values(self) -> Tensor:
        return self.first if self.name == "gatv2_attention" else self.third

    def allocate(self) -> Sequence[Tensor]:
        out = resized(self._values(), 0, self.targets.rows)
        return out, out.new_empty(*out.shape[:2], 2, dtype=accumulator(out.dtype))

    def run(self, out: Tensor, normalizers: Tensor) -> None:
        _native.attention(*self._native_call(), out, normalizers)

    def shares(self) -> Tensor:
        """Each edge's softmax, times its weight."""
        name, first, second, sources, targets = (
            self.name,
            self.first,
            self.second,
            self.sources,
            self.targets,
        )
        if name == "dot_attention":
            scores = self.factor * Sddmm(name, second, first, 0, sources, targets, 2, wide=True)()
        else:
            scores = widened(Gather(name, first, 0, sources)()) + Gather(name, second, 0, targets)()
        if self.bias is not None:
            scores = scores + self.bias
        if name != "dot_attention":
            scores = leaky_relu(scores, self.factor)
        if name == "gatv2_attention":
            scores = (scores * self.third).sum(-1)
        shares = Softmax(name, scores, 0, targets, False)()
        return shares if self.weights is None else shares * self.weights

    def _unfused(self, names: Sequence[str], *operands: Tensor) -> Tensor:
        """The result, with other `operands` under these `names`."""
        call: Any = self.but(**dict(zip(names, operands, strict=True)))
        return Reduce(
            self.name, call._values(), 0, self.sources, self.targets, weights=call.shares()
        )()

    def unsaved(self, needs: Needs) -> Collection[str]:
        return ()

    def vjp(self, grad: Tensor, needs: Needs, normalizers: Tensor, result: Tensor) -> Operands:
        names = [name for name, need in zip(self.OPERANDS, needs, strict=True) if need is not None]
        is_transformed = (
            forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
        )
        if torch.is_grad_enabled() or is_transformed:
            operands = (getattr(self, name) for name in names)
            pullback = torch.func.vjp(functools.partial(self._unfused, names), *operands)[1]
            grads = dict(zip(names, pullback(grad), strict=True))
        else:
            gradient = AttentionGradient(
                **vars(self),
                grad=grad,
                result=result,
                normalizers=normalizers,
                of_bias="bias" in names,
                of_weights="weights" in names,
            )
            grads = dict(zip(self.OPERANDS, gradient.results(), strict=True))
        return [grads[name] if name in names else None for name in self.OPERANDS]

    def jvp(self, tangents: Operands, _normalizers: Tensor) -> Tensor:
        pairs = zip(self.OPERANDS, tangents, strict=True)
        duals = {
            name: forward_ad.make_dual(getattr(self, name), it, level=0)
            for name, it in pairs
            if it is not None
        }
        tangent: Tensor = forward_ad.unpack_dual(self._unfused([*duals], *duals.values()), level=0)[
            1
        ]
        return tangent

    def batched(self, size: int, dims: dict[str, Any]) -> Sequence[Tensor] | None:
        """The members of a batch are more heads."""
        if not dims.keys() <= {*self.OPERANDS}:
            return None
        joined = {}
        for name in (it for it in self.OPERANDS if getattr(self, it) is not None):
            heads = 0 if (self.name, name) == ("gatv2_attention", "third") else 1
            joined[name] = (
                self._fronted(name, size, dims).movedim(0, heads).flatten(heads, heads + 1)
            )
        return [it.unflatten(1, (size, -1)).movedim(1, 0) for it in self.but(**joined).results()]


@register("attention_gradient")
@dataclass
class AttentionGradient(_Attending):
    """The gradients of an `Attention`'s operands. The last two are empty unless asked for."""

    RESULTS = 5

    grad: Tensor
    result: Tensor
    normalizers: Tensor
    of_bias: bool
    of_weights: bool

    def allocate(self) -> Sequence[Tensor]:
        of_inputs = [it.new_empty(*it.shape) for it in (self.first, self.second, self.third)]
        rows = (self.sources.edges if it else 0 for it in (self.of_bias, self.of_weights))
        return *of_inputs, *(self.normalizers.new_empty(it, self.result.shape[1]) for it in rows)

    def run(self, *grads: Tensor) -> None:
        of_edges = grads[3] if self.of_bias else None, grads[4] if self.of_weights else None
        saved = self.grad, self.result, self.normalizers
        _native.attention_gradient(*self._native_call(), saved, grads[:3], of_edges)
