"""What the compiler backend traces in the place of a known layer's `forward`.

The layer stays as it is, and its eager calls are PyG's.
"""

from typing import Any

from torch import Tensor
from torch_geometric import nn

from ._classes import obstacle, refusal
from ._graph import Unfused
from ._known import FUSED, bypassed_methods, fused_base


def fusable_base(forward: Any, cls: type) -> str | None:
    """The name of the class that has this `forward`, if that can be fused for a layer of `cls`."""
    base = fused_base(cls)
    is_fusable = base is not None and base.forward is forward and refusal(cls, base) is None
    return base.__name__ if is_fusable else None


def attempt(name: str, devices: tuple[str, ...], layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The layer's result, or `None` if PyG's code is to be traced."""
    base, x = getattr(nn, name), args[0] if args else kwargs.get("x")
    first = x[0] if isinstance(x, tuple | list) else x
    if not isinstance(first, Tensor) or first.device.type not in devices:
        return None
    # PyG's code could not read what a fused call caches.
    if getattr(layer, "cached", False):
        return None
    if obstacle(layer, bypassed_methods(base)) is not None:
        return None
    try:
        return FUSED[base](layer, *args, **kwargs)
    except Unfused:
        return None
