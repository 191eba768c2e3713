"""Gives PyTorch a primitive's derivatives, in reverse and in forward mode.

`torch.library.register_autograd` serves neither forward mode nor `torch.func`, so these are kernels
of the Autograd key, as PyTorch's own operators have. `torch.func` runs one for each of its levels.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from .base import Operands, Primitive, as_sequence


class BareFunction(torch.autograd.function._SingleLevelFunction):
    """A function whose `apply` runs no Python of PyTorch's, and so does not serve `torch.func`."""

    apply: ClassVar[Callable[..., Tensor]]

    #: An optimizer's step need not wait for the calls of such a backward pass.
    repeats_its_index = True


class Node(BareFunction):
    """`apply(call, compute, *operands)`. `compute` may change and return the first operand."""

    @staticmethod
    def forward(
        ctx: Any, call: Primitive, compute: Callable[[], Sequence[Tensor]], *operands: Any
    ) -> tuple[Tensor, ...]:
        wanted = zip(operands, ctx.needs_input_grad[2:], strict=True)
        ctx.needs = [operand.shape if is_wanted else None for operand, is_wanted in wanted]
        ctx.primitive, ctx.arguments = type(call), call.flatten()
        for name in call.unsaved(ctx.needs):
            ctx.arguments[call.places[name]] = None
        saved = _take_tensors(call, ctx.arguments)
        # Autograd would refuse these too, but only after an update had written its target.
        if call.WORKS_IN_PLACE and any(it is not None and it.is_inference() for it in saved):
            raise RuntimeError("inference tensors cannot be saved for backward")
        results = compute()
        if results[0] is operands[0]:
            ctx.mark_dirty(results[0])
        ctx.mark_non_differentiable(*results[1:])
        ctx.save_for_backward(*saved, *results[1:], *results[: call.SAVES_RESULT])
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        saved = iter(ctx.saved_tensors)
        call = _with_tensors(ctx.primitive, ctx.arguments, saved)
        return None, None, *call.vjp(grad, ctx.needs, *saved)


def _take_tensors(call: Primitive, arguments: list[Any]) -> list[Tensor | None]:
    """Leaves `None` in the place of a tensor, and its length in that of a list."""
    taken = [arguments[at] for at in call.tensors]
    for at in call.tensors:
        arguments[at] = None
    for at in call.lists:
        taken += arguments[at] or ()
        arguments[at] = len(arguments[at] or ())
    return taken


def _with_tensors(cls: type[Primitive], arguments: list[Any], tensors: Iterator[Any]) -> Primitive:
    arguments = arguments.copy()
    for at in cls.tensors:
        arguments[at] = next(tensors)
    for at in cls.lists:
        arguments[at] = list(itertools.islice(tensors, arguments[at]))
    return cls.unflatten(arguments)


def _duals(operands: Operands) -> tuple[Operands, Operands] | None:
    """The primals and the tangents, if there is any tangent."""
    if forward_ad._current_level < 0 and not torch._C._are_functorch_transforms_active():
        return None
    pairs = [(None, None) if it is None else forward_ad.unpack_dual(it, level=0) for it in operands]
    if all(tangent is None for _, tangent in pairs):
        return None
    return [primal for primal, _ in pairs], [tangent for _, tangent in pairs]


def _below(operator: Any, keys: Any, *arguments: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


def differentiate(call: Primitive, keys: Any) -> Sequence[Tensor]:
    """The Autograd kernel of a primitive's operator."""
    # Compiled code comes here on every call, and has no use for the rest of the dispatcher.
    if call.survey() is False:
        return call.compute()
    needs_grad, duals = call.needs_grad(), _duals(call.operands())
    if needs_grad or duals is not None:
        call = call.for_derivatives()
    has_tangents = torch._C._is_fwd_grad_enabled()

    def compute() -> Sequence[Tensor]:
        # A node turns both modes off, but the levels of `torch.func` below this one need them.
        is_recorded = needs_grad and torch._C._are_functorch_transforms_active()
        with torch.set_grad_enabled(is_recorded), forward_ad._set_fwd_grad_enabled(has_tangents):
            return as_sequence(_below(call.operator, keys, *call.flatten()))

    if needs_grad:
        with enable_single_level_autograd_function(), forward_ad._set_fwd_grad_enabled(False):
            result, *extras = call.function.apply(call, compute, *call.operands())
    else:
        result, *extras = as_sequence(_below(call.operator, keys, *call.flatten()))
    if duals is not None:
        tangent = call.with_operands(duals[0]).jvp(duals[1], *extras)
        result = forward_ad.make_dual(result, tangent, level=0)
    return result, *extras


def differentiate_into(call: Primitive, keys: Any, out: Tensor) -> None:
    """The Autograd kernel of the operator that writes `out`, which traced programs may reach."""
    is_plain = not torch._C._are_functorch_transforms_active() and not call.needs_grad(out)
    if is_plain and _duals([out, *call.operands()]) is None:
        _below(call.out_operator, keys, out, *call.flatten())
    else:
        call.copy_into(out)
