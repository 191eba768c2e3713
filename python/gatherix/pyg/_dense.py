"""A layer's dense steps, whose gradients are faster here than in autograd on many nodes.

On an H100, PyTorch's own sums for the biases made a step of `model/transformer` 14% slower.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import linear
from torch_geometric.nn import Linear

from .._arguments import FLOATS
from .._primitives import OFFSETS, BareFunction, Map, Reduce, is_eager
from ._sums import RepeatableSums

#: With fewer elements, the host's time for another autograd node outweighs the gain.
_LEAST_ELEMENTS = 1 << 23

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class _Added(BareFunction):
    """Gives a gradient to a `bias` that was added to the `rows` without one."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, bias: Tensor) -> Tensor:
        ctx.mark_dirty(rows)
        return rows

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        ends = torch.arange(0, len(grad) + 1, len(grad), device=grad.device)
        sums = Reduce("accelerate", grad, 0, None, Map(ends, len(grad), OFFSETS))
        return grad, sums().squeeze(0)


class _Forked(BareFunction):
    """The `rows`, and their `linear` map, whose gradient is added to theirs in place."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(rows, weight)
        return rows, linear(rows, weight)

    @staticmethod
    def backward(ctx: Any, of_rows: Tensor, of_map: Tensor) -> tuple[Tensor, Tensor]:
        rows, weight = ctx.saved_tensors
        add = of_rows.addmm if torch.is_grad_enabled() or not is_eager() else of_rows.addmm_
        return add(of_map, weight), of_map.T @ rows


def forked(rows: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """`rows` and `linear(rows, weight)`. Nobody else may hold the gradient of the first."""
    pays = is_eager() and rows.numel() >= _LEAST_ELEMENTS and type(rows) is Tensor
    if pays and rows.requires_grad and not torch.is_autocast_enabled(rows.device.type):
        return _Forked.apply(rows, weight)  # type: ignore[return-value]
    return rows, linear(rows, weight)


def _pays(rows: Tensor, bias: Tensor | None) -> bool:
    return (
        type(bias) is torch.nn.Parameter
        and type(rows) is Tensor
        and is_eager()
        and (rows.dim(), bias.dim()) == (2, 1)
        and rows.shape[0] * bias.shape[0] >= _LEAST_ELEMENTS
        and bias.requires_grad
        and bias.dtype in FLOATS
        and torch.is_grad_enabled()
    )


def is_plain(lin: Module) -> bool:
    """Whether a call of the module is `linear`, and nothing more."""
    is_hooked = any(
        getattr(lin, it) or getattr(torch.nn.modules.module, f"_global{it}") for it in _HOOKS
    )
    return type(lin) is Linear and not is_hooked and "forward" not in vars(lin)


def biased(rows: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return rows
    if not _pays(rows, bias):
        return rows + bias
    return _Added.apply(rows + bias.detach(), bias)


def mapped(lin: Any, rows: Tensor) -> Tensor:
    """`lin(rows)`."""
    if rows.layout != torch.strided:
        with RepeatableSums():
            return lin(rows)  # type: ignore[no-any-return]
    if not (_pays(rows, getattr(lin, "bias", None)) and is_plain(lin)):
        return lin(rows)  # type: ignore[no-any-return]
    return _Added.apply(linear(rows, lin.weight, lin.bias.detach()), lin.bias)
