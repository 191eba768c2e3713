"""The hooks in Dynamo and Inductor, for the backend and for plain compiles under a patch."""

import copy
import functools
import sys
from typing import Any

import torch
from torch._dynamo.convert_frame import output_codes
from torch._dynamo.variables import ConstantVariable, UserFunctionVariable
from torch.torch_version import TorchVersion

EVERY_DEVICE = frozenset({"cpu", "cuda"})
_HOOK = "joint_custom_pre_pass"


def with_pass(options: dict[str, Any], devices: frozenset[str]) -> dict[str, Any]:
    """Inductor's options, with our pass after any that the user has."""
    from torch._inductor import config

    if not hasattr(config, _HOOK):
        raise RuntimeError(
            f"gatherix cannot compile with PyTorch {torch.__version__}, "
            f"whose Inductor has no {_HOOK}"
        )
    from .rewrite import Pass

    defaults = {
        # Otherwise Inductor times variants of its reductions, which differ in their bits.
        "deterministic": True,
        # So do the block sizes of its elementwise kernels, which that option still times.
        "triton.autotune_pointwise": False,
        # Untimed, its tiles for a sum over gathered heads take 20 times as long as flat blocks.
        "triton.coalesce_tiling_analysis": False,
    }
    return defaults | options | {_HOOK: Pass(devices, options.get(_HOOK, getattr(config, _HOOK)))}


@functools.cache
def fuse_layers() -> None:
    """Has Dynamo trace the fused form of PyG's layers, wherever their graph will get the pass.

    That form has no size that depends on the data, so it neither breaks the graph nor waits.
    """
    inline = UserFunctionVariable.call_function

    def inline_fused(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        if _is_forward_of_pygs(self.fn) and (devices := _devices_of(tx.output.compiler_fn)):
            from ..pyg._traced import attempt, fusable_base

            given = [*self.self_args(), *args]
            if given and (base := fusable_base(self.fn, given[0].python_type())):
                constants = map(ConstantVariable.create, (base, tuple(sorted(devices))))
                fused = UserFunctionVariable(attempt)  # type: ignore[arg-type]
                result = inline(fused, tx, [*constants, *given], kwargs)
                if not result.is_constant_none():
                    return result
        return inline(self, tx, args, kwargs)

    UserFunctionVariable.call_function = inline_fused  # type: ignore[method-assign]


def _is_forward_of_pygs(function: Any) -> bool:
    """Of a version that `gatherix.pyg` can import."""
    return (
        function.__name__ == "forward"
        and str(function.__module__).startswith("torch_geometric.nn.conv.")
        and TorchVersion(sys.modules["torch_geometric"].__version__) >= "2.7"
    )


def _devices_of(compiler: Any) -> frozenset[str]:
    """The types of device for which that compiler of Dynamo's runs the pass."""
    name = getattr(compiler, "_compiler_name", "")
    return {"gatherix": EVERY_DEVICE, "inductor": _COVERAGE.now}.get(name, frozenset())


_INDUCTOR: Any = torch._TorchCompileInductorWrapper
_PLAIN_CALL = _INDUCTOR.__call__


class _Coverage:
    """The types of device whose plain compiles get the pass."""

    def __init__(self) -> None:
        self.now: frozenset[str] = frozenset()
        #: What all compiled code covers, as of the code object `_newest`.
        self._of_all_code = EVERY_DEVICE
        self._newest: object = None

    def change(self, devices: frozenset[str]) -> None:
        """Code that was compiled without the pass, for any of these, is compiled again."""
        newest = output_codes.seen[-1] if output_codes.seen else None
        if newest is not self._newest:
            self._of_all_code, self._newest = self._of_all_code & self.now, newest
        if not devices <= self._of_all_code:
            torch._dynamo.reset_code_caches()
            self._of_all_code = EVERY_DEVICE
        self.now = devices
        fuse_layers()
        _INDUCTOR.__call__ = _patched_call if devices else _PLAIN_CALL


def _patched_call(self: Any, *args: Any, **kwargs: Any) -> Any:
    twin = copy.copy(self)
    twin.config = with_pass(self.config, _COVERAGE.now)
    return _PLAIN_CALL(twin, *args, **kwargs)


_COVERAGE = _Coverage()
cover = _COVERAGE.change
