"""The layers that can be fused, and the code of PyG's that each fused function stands for."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch_geometric
from torch_geometric import nn

from . import _attention, _convolutions

FUSED: dict[type, Callable[..., Any]] = {
    nn.GCNConv: _convolutions.gcn,
    nn.SAGEConv: _convolutions.sage,
    nn.GraphConv: _convolutions.graph_conv,
    nn.GINConv: _convolutions.gin,
    nn.SGConv: _convolutions.sg,
    nn.APPNP: _convolutions.appnp,
    nn.LGConv: _convolutions.lg,
    nn.GATConv: _attention.gat,
    nn.GATv2Conv: _attention.gatv2,
    nn.TransformerConv: _attention.transformer,
}

#: What a fused layer never calls.
BYPASSED = ("message", "message_and_aggregate", "aggregate", "update", "edge_update")

_HELPERS = ("gcn_norm", "softmax", "spmm")
_LOOP_HELPERS = ("add_self_loops", "add_remaining_self_loops", "remove_self_loops")

#: By `digest`, the layers of PyG 2.7.0, and of 2.8.0 to 2.8.1.
_DIGESTS = {
    "GCNConv": ("f88d6ddcfc25",),
    "SAGEConv": ("d92e410ec411",),
    "GraphConv": ("0d142f7faa39",),
    "GINConv": ("8cf069299c59",),
    "SGConv": ("394ac3a1c6ac",),
    "APPNP": ("00e39a340bda",),
    "LGConv": ("4b4a4213c39e",),
    "GATConv": ("6576c3acaa20", "88779b317a4b"),
    "GATv2Conv": ("6c1335d42ba5", "8919720f5786"),
    "TransformerConv": ("6c33d01054b8", "624a046742a7"),
}


def fused_base(cls: type) -> Any:
    """The class among those of `FUSED` from which `cls` derives, or `None`."""
    return next((it for it in cls.__mro__ if it in FUSED), None)


def bypassed_methods(base: type) -> dict[str, Any]:
    return {name: getattr(base, name) for name in BYPASSED}


def digest(cls: type) -> str:
    """A hash of the source of a layer's methods, and of the helpers that they call."""
    of_module = vars(sys.modules[cls.__module__])
    functions = [
        *(getattr(cls, name) for name in ("forward", "_collect", *BYPASSED)),
        *(of_module[name] for name in _HELPERS if name in of_module),
        *(getattr(torch_geometric.utils, name) for name in _LOOP_HELPERS),
    ]
    return _digest_of(*functions)


@functools.cache
def _digest_of(*functions: Any) -> str:
    try:
        # Given a function, `getsource` would see through a wrapper.
        source = "".join(inspect.getsource(it.__code__) for it in functions)
    except (AttributeError, OSError):
        return "no source"
    return hashlib.sha256(source.encode()).hexdigest()[:12]


def is_known(cls: type) -> bool:
    return digest(cls) in _DIGESTS.get(cls.__name__, ())
