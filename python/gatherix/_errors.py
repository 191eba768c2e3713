"""Collects the bad indices that GPUs have recorded."""

import atexit
import dis
import sys
import traceback
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from . import _native
from ._streams import is_capturing, release_unused


def synchronize() -> None:
    """Wait for the current stream of every GPU in use, and raise a recorded `IndexError`.

    That is the error of one of those streams, or of a CUDA graph that was replayed on any.
    """
    _native.synchronize()
    release_unused()


def raise_all_errors() -> None:
    """Wait for every GPU in use, and raise the errors of all its streams as one."""
    errors = [] if is_capturing() else _native.take_errors()
    if errors:
        raise type(errors[0])("; ".join(map(str, errors))) from errors[0].__cause__


def as_raised_here(error: IndexError) -> Exception:
    """What to raise for an earlier call's `error`. The native module calls this.

    A loop over an object that has only `__getitem__` takes an `IndexError` for its end.
    """
    if not any(_may_be_iterating(frame) for frame, _ in traceback.walk_stack(sys._getframe())):
        return error
    replacement = RuntimeError(f"an earlier call had a bad index: {error}")
    replacement.__cause__ = error
    return replacement


def _may_be_iterating(frame: FrameType) -> bool:
    """Whether `frame` is a `__getitem__` that was called by anything but a plain subscript."""
    if frame.f_code.co_name != "__getitem__":
        return False
    caller = frame.f_back
    # The loops of `Sequence` are subscripts.
    if caller is None or caller.f_globals.get("__name__") == "collections.abc":
        return True
    *_, running = (it for it in dis.get_instructions(caller.f_code) if it.offset <= caller.f_lasti)
    return running.opname != "BINARY_SUBSCR" and running.argrepr != "[]"


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _await_checks() -> None:
    _native.await_checks()


def _checked(closure: Callable[[], Any]) -> Callable[[], Any]:
    def run() -> Any:
        loss = closure()
        _await_checks()
        return loss

    return run


def before_step(
    optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """Keeps an optimizer from taking a step on the gradients of a bad index."""
    if not torch.cuda.is_initialized() or hasattr(optimizer, "_awaits_checks_itself"):
        return None
    _await_checks()
    # A closure runs its forward pass within the step.
    if callable(kwargs.get("closure")):
        return args, kwargs | {"closure": _checked(kwargs["closure"])}
    if len(args) == 2 and callable(args[1]):
        return (args[0], _checked(args[1])), kwargs
    return None


register_optimizer_step_pre_hook(before_step)


@atexit.register
def _warn_of_uncollected_errors() -> None:
    if torch.cuda.is_initialized():
        for error in _native.take_errors():
            warnings.warn(f"nobody collected this error: {error}", RuntimeWarning, stacklevel=1)
