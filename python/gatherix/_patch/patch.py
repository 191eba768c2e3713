"""The patches that are active, and their account of the calls."""

import functools
import sys
import threading
import traceback
import warnings
from collections import Counter
from collections.abc import Iterable
from types import FrameType, TracebackType
from typing import Any, TypeAlias

import torch

from .. import _compiler, _native
from .._errors import raise_all_errors
from . import install
from .calls import SHORTCUTS
from .checks import FORM, GPU, Declined, Function, Invalid, Unrepeatable

Devices: TypeAlias = Iterable[str | torch.device] | str | torch.device

_KINDS = ("cuda", "cpu")

_LOCK = threading.Lock()
_ACTIVE: list["Patch"] = []
_UNSERVED_GPUS: set[int] = set()

#: By the number of each GPU that is served, or -1 for the CPU, its patches, if it has any.
_BY_DEVICE: dict[int, list["Patch"]] = {}


class Patch:
    """What `patch_torch` returns. As a context manager it ends with its block.

    Attributes:
        served: How often each of PyTorch's calls ran on gatherix.
        unrepeatable: How often each ran on PyTorch although its bits may vary there, by the call
            and by the caller's file and line.
        fallbacks: How often each ran on PyTorch, whether its bits may vary or not, by the call and
            the reason. That is "not row-wise" for a form that gatherix leaves alone, such as
            `x[mask]`, and "arguments" for a type or a shape. It is "GPU" on a card that gatherix
            cannot use.
    """

    __module__ = "gatherix"

    def __init__(self, devices: Devices = ("cuda",), *, strict: bool = False) -> None:
        """The same as `patch_torch`."""
        given = [devices] if isinstance(devices, str | torch.device) else [*devices]
        self._devices, self._is_strict = tuple(map(str, given)), strict
        if any(it.partition(":")[0] not in _KINDS for it in self._devices):
            raise ValueError(f"devices must be among {_KINDS}, not {self._devices}")
        parsed = [torch.device(it) for it in self._devices]
        self._kinds = {it.type for it in parsed}
        self._gpus: set[int | None] = {it.index for it in parsed if it.type == "cuda"}
        self.served: Counter[str] = Counter()
        self.unrepeatable: Counter[tuple[str, str, int]] = Counter()
        self.fallbacks: Counter[tuple[str, str]] = Counter()
        with _LOCK:
            if self._gpus:
                _UNSERVED_GPUS.update(install.unserved_gpus(self._gpus))
            for kind in self._kinds - install.installed():
                install.install(kind, functools.partial(_patched, kind))
            _ACTIVE.append(self)
            _announce()

    @property
    def devices(self) -> tuple[str, ...]:
        """The devices that it covers."""
        return self._devices

    def undo(self) -> None:
        """Give PyTorch its kernels back, wait for the GPUs, and raise a recorded `IndexError`."""
        with _LOCK:
            if self not in _ACTIVE:
                return
            _ACTIVE.remove(self)
            for kind in install.installed().difference(*(patch._kinds for patch in _ACTIVE)):
                install.retire(kind)
            _announce()
        raise_all_errors()

    def __enter__(self) -> "Patch":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.undo()


def patch_torch(devices: Devices = ("cuda",), *, strict: bool = False) -> Patch:
    """Run PyTorch's own indexing calls on gatherix, forward and backward, in every thread.

    That lasts until the end of the `with` block, or else until `undo()`. `devices` may name single
    GPUs, and `"cpu"`. Meanwhile `torch.compile` works as with `backend="gatherix"`, and compiles
    again what it compiled before.

    An indexing call that stays with PyTorch and whose bits may vary is counted in
    `Patch.unrepeatable`. The first from each line is a warning; with `strict`, each is a
    `RuntimeError`.

    On a GPU a bad index raises `IndexError` at a later patched call, at `synchronize()`, before an
    optimizer's step, or when the patch ends. A backward pass that runs after that is not patched.

    If the machine has GPUs and gatherix can use none, this raises `RuntimeError` with the reason.
    """
    return Patch(devices, strict=strict)


def covering(ordinal: int) -> list[Patch]:
    """The patches of a GPU, or for -1 those of the CPU."""
    if ordinal < 0:
        return [it for it in _ACTIVE if "cpu" in it._kinds]
    return [it for it in _ACTIVE if None in it._gpus or ordinal in it._gpus]


def _announce() -> None:
    """Tells the native kernels and the compiler what is covered now."""
    kinds = frozenset(install.installed())
    gpus = range(torch.cuda.device_count() if "cuda" in kinds else 0)
    covered = {it: covering(it) for it in (-1, *gpus) if it not in _UNSERVED_GPUS}
    _BY_DEVICE.clear()
    _BY_DEVICE.update({ordinal: patches for ordinal, patches in covered.items() if patches})
    _compiler.cover(kinds)


def _caller() -> FrameType:
    """The innermost frame that is neither PyTorch's nor ours.

    A GPU's backward pass runs on a thread that has none, for one that waits in `backward`.
    """
    others = sys._current_frames().values()
    waiting = [it for it in others if it.f_code.co_name == "_engine_run_backward"]
    for start in (sys._getframe(), *waiting):
        for frame, _ in traceback.walk_stack(start):
            if frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", "gatherix"):
                return frame
    return sys._getframe()


def report_unrepeatable(patches: list[Patch], call: str, why: str = "runs on PyTorch") -> None:
    frame = _caller()
    file, line = frame.f_code.co_filename, frame.f_lineno
    is_first = any((call, file, line) not in it.unrepeatable for it in patches)
    for patch in patches:
        patch.unrepeatable[call, file, line] += 1
    message = f"{call} {why}, so its bits may vary from run to run"
    if any(it._is_strict for it in patches):
        raise RuntimeError(f"{file}:{line}: {message}")
    if is_first:
        warnings.warn_explicit(message, RuntimeWarning, file, line)


def _patched(kind: str, name: str, kernel: Function, original: Function) -> Function:
    call, is_cpu = name.partition(".")[0], kind == "cpu"

    def attempt(ordinal: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if ordinal in _UNSERVED_GPUS:
            raise Unrepeatable(GPU)
        has_gradients = torch.is_grad_enabled()
        torch._C._set_grad_enabled(False)
        try:
            return kernel(*args, **kwargs)
        except IndexError:
            # On the CPU a bad index is this call's own, and PyTorch is to raise it in its own way.
            if is_cpu:
                raise Invalid from None
            raise
        finally:
            torch._C._set_grad_enabled(has_gradients)

    def patched(*args: Any, **kwargs: Any) -> Any:
        ordinal = args[0].get_device()
        patches = covering(ordinal) if is_cpu or ordinal >= 0 else []
        if not patches:
            return original(*args, **kwargs)
        try:
            result = attempt(ordinal, args, kwargs)
        except Declined as declined:
            outcome, reason = type(declined), declined.reason
        else:
            for patch in patches:
                patch.served[call] += 1
            return result
        for patch in patches:
            patch.fallbacks[call, reason] += 1
        if outcome is Unrepeatable:
            report_unrepeatable(patches, call)
        result = original(*args, **kwargs)
        if outcome is Invalid:
            report_unrepeatable(patches, call)
        return result

    if name in SHORTCUTS:
        return _native.PatchedKernel(call, _BY_DEVICE, patched, original, (call, FORM))
    return patched
