"""Registers the kernels with PyTorch's dispatcher, and takes them out again."""

import functools
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import _native
from .calls import KERNELS
from .checks import Function

#: Makes the function to install, of an overload's name, gatherix's kernel and PyTorch's.
Wrap = Callable[[str, Function, Function], Function]

_LIBRARIES: dict[str, torch.library.Library] = {}

#: The kernels of ended patches, and when each ended. Another thread may have been dispatched to one
#: and still be waiting for the GIL, which would crash it if the kernel were freed.
_RETIRED: deque[tuple[float, list[Any]]] = deque()
_RETIRED_SECONDS = 10


def installed() -> set[str]:
    """The types of device whose kernels are ours."""
    return set(_LIBRARIES)


def _overloads(kind: str) -> Iterator[tuple[str, str, Function]]:
    """The name, the dispatch key and our kernel of each one that PyTorch was built with."""
    for layout, kernels in KERNELS.items():
        key = layout + kind.upper()
        for name, kernel in kernels.items():
            if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key):
                yield name, key, kernel


def _current(name: str, key: str) -> Any:
    """The kernel that PyTorch has now. The result keeps it alive."""
    return torch.library.get_kernel(f"aten::{name}", key)


def install(kind: str, wrap: Wrap) -> None:
    library = _LIBRARIES[kind] = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, key, kernel in _overloads(kind):
            # A device's kernel is the last to be dispatched to, so it has no use for other keys.
            keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
            original = functools.partial(_current(name, key).call_boxed, keys)
            library.impl(name, wrap(name, kernel, original), key)


def retire(kind: str) -> None:
    now = time.monotonic()
    while _RETIRED and _RETIRED[0][0] < now - _RETIRED_SECONDS:
        _RETIRED.popleft()
    _RETIRED.append((now, [_current(name, key) for name, key, _ in _overloads(kind)]))
    _LIBRARIES.pop(kind)._destroy()


def unserved_gpus(wanted: set[int | None]) -> set[int]:
    """The GPUs among those that gatherix cannot use, unless that is all. `None` stands for each."""
    if torch.version.hip is not None:
        raise RuntimeError("nothing was patched: this PyTorch is for ROCm, and gatherix needs CUDA")
    ordinals = {it for it in wanted if it is not None}
    ordinals |= set(range(torch.cuda.device_count())) if None in wanted else set()
    reasons = {}
    for ordinal in sorted(ordinals):
        try:
            _native.check_gpu(ordinal)
        except (RuntimeError, ValueError) as error:
            reasons[ordinal] = f"cuda:{ordinal}: {error}"
    if reasons and len(reasons) == len(ordinals):
        raise RuntimeError(f"nothing was patched: {'; '.join(reasons.values())}")
    for reason in reasons.values():
        warnings.warn(f"not patched: {reason}", RuntimeWarning, stacklevel=4)
    return set(reasons)
