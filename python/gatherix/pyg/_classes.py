"""Gives a layer a subclass of its own class, which fuses a call or else repeats PyG's.

Unlike a replaced method, a class survives copies and replicas of the layer. The fusing class stands
right above PyG's, so that it also serves a subclass that calls `super().forward`.
"""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import torch_geometric
from torch.nn import Module
from torch_geometric.nn import MessagePassing

from .._edge_plan import EdgePlan
from ._graph import Unfused, as_edge_index, release_caches
from ._known import FUSED, bypassed_methods, fused_base, is_known
from ._sums import RepeatableSums

#: The version of a pickled layer.
_FORMAT = 1

_HOOKS = [
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
]


class _Accelerated:
    _original: ClassVar[type]
    #: Why no layer of this class is fused.
    _refusal: ClassVar[str | None] = None
    #: The methods of the class that is fused, as they were when its source was checked.
    _checked: ClassVar[dict[str, Any]] = {}
    #: Why the last call was not fused.
    _last_obstacle: str | None = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _unpickle, (_FORMAT, self._original), *super().__reduce_ex__(2)[2:]

    def __prepare_scriptable__(self) -> None:
        raise RuntimeError("TorchScript cannot compile an accelerated layer; use torch.compile")


def _unpickle(format: int, original: type) -> Any:
    if format != _FORMAT:
        raise ValueError(f"this layer has format {format}, and needs a newer gatherix")
    return object.__new__(_accelerated(original))


def obstacle(layer: Any, checked: dict[str, Any]) -> str | None:
    """Why the layer cannot be fused as it is now, if its class has the `checked` methods."""
    if layer.explain:
        return "it is being explained"
    for name, method in checked.items():
        # Dynamo guards a lookup on the layer itself against a later change.
        code = getattr(getattr(layer, name), "__code__", None)
        if code is not method.__code__ or name in layer.__dict__:
            return f"it has its own {name}"
    for name in _HOOKS:
        if getattr(layer, name):
            return "it has a hook within its message passing"
    return None


def _has_own(cls: type, name: str) -> bool:
    """PyG itself replaces `propagate` and `edge_updater`, with copies from a template."""
    method = getattr(cls, name)
    return method is not getattr(MessagePassing, name) and not method.__module__.endswith(name)


def _on_pyg(forward: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
    release_caches(layer)
    args = tuple(as_edge_index(it) if isinstance(it, EdgePlan) else it for it in args)
    kwargs = {k: as_edge_index(it) if isinstance(it, EdgePlan) else it for k, it in kwargs.items()}
    with RepeatableSums():
        return forward(layer, *args, **kwargs)


def _subclass(cls: type, bases: tuple[type, ...], **members: Any) -> type:
    # PyG prints a layer's name, and names its templates after that and the module.
    return type(cls.__name__, bases, {"__module__": cls.__module__, **members})


def _fusing(base: Any) -> type:
    fused, on_pyg = FUSED[base], base.forward
    checked = bypassed_methods(base)

    @functools.wraps(on_pyg)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        reason = obstacle(self, checked)
        if reason is None:
            try:
                result = fused(self, *args, **kwargs)
            except Unfused as unfused:
                reason = unfused.args[0]
        if reason != self._last_obstacle:
            self._last_obstacle = reason
        return result if reason is None else _on_pyg(on_pyg, self, *args, **kwargs)

    return _subclass(base, (base,), forward=forward, _checked=checked)


def _repeating(cls: Any) -> Callable[..., Any]:
    @functools.wraps(cls.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _on_pyg(cls.forward, self, *args, **kwargs)

    return forward


def refusal(cls: type, base: type | None) -> str | None:
    """Why no layer of `cls` is fused, where `base` is its class among those of `FUSED`."""
    if base is None:
        return f"gatherix has no fused {cls.__name__}"
    if not is_known(base):
        version = torch_geometric.__version__
        return f"the code of {base.__name__}, in PyG {version}, is not one that gatherix knows"
    own = [name for name in ("propagate", "edge_updater") if _has_own(cls, name)]
    return f"it has its own {own[0]}" if own else None


def _accelerated(cls: type) -> type:
    base = fused_base(cls)
    return _built(cls, base, refusal(cls, base), cls.forward)  # type: ignore[attr-defined]


@functools.cache
def _built(cls: type, base: Any, reason: str | None, forward: Any) -> type:
    members: dict[str, Any] = {"_original": cls, "_refusal": reason}
    if reason is not None:
        return _subclass(cls, (_Accelerated, cls), forward=_repeating(cls), **members)
    fusing: Any = _fusing(base)
    if forward is not base.forward:
        members["forward"] = _repeating(cls)
    bases = (fusing,) if cls is base else (cls, fusing)
    return _subclass(cls, (_Accelerated, *bases), _checked=fusing._checked, **members)


def convert(layer: Module) -> None:
    if isinstance(layer, MessagePassing) and not isinstance(layer, _Accelerated):
        layer.__class__ = _accelerated(type(layer))


def status(layer: Any) -> str | None:
    if not isinstance(layer, MessagePassing):
        return None
    if not isinstance(layer, _Accelerated):
        return "it was not accelerated"
    if "forward" in vars(layer):
        return "its forward was replaced"
    if reason := layer._refusal or obstacle(layer, layer._checked) or layer._last_obstacle:
        return reason
    has_own_forward = "forward" in vars(type(layer))
    return (
        "it has its own forward, and only calls of PyG's are fused" if has_own_forward else "fused"
    )
