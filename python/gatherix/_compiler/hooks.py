"""The two ways in: the backend, and plain `torch.compile` under a patch."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.convert_frame import output_codes

_EVERY_DEVICE = frozenset({"cpu", "cuda"})
_HOOK = "joint_custom_pre_pass"


def _with_pass(options: dict[str, Any], devices: frozenset[str]) -> dict[str, Any]:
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


class _Backend:
    """What the entry point names."""

    __name__ = "gatherix"

    def __call__(
        self,
        graph: torch.fx.GraphModule,
        inputs: Sequence[Any],
        *,
        mode: str | None = None,
        options: dict[str, Any] | None = None,
    ) -> Any:
        from torch._inductor.compile_fx import compile_fx

        of_mode = {} if mode is None else torch._inductor.list_mode_options(mode)
        own = {name.replace("-", "_"): value for name, value in (options or {}).items()}
        return compile_fx(graph, inputs, config_patches=_with_pass(of_mode | own, _EVERY_DEVICE))

    def reset(self) -> None:
        from torch._inductor.cudagraph_trees import reset_cudagraph_trees

        reset_cudagraph_trees()


backend = _Backend()

_INDUCTOR: Any = torch._TorchCompileInductorWrapper
_PLAIN_CALL = _INDUCTOR.__call__


class _Coverage:
    """The types of device whose plain compiles get the pass."""

    def __init__(self) -> None:
        self.now: frozenset[str] = frozenset()
        #: What all compiled code covers, as of the code object `_newest`.
        self._of_all_code = _EVERY_DEVICE
        self._newest: object = None

    def change(self, devices: frozenset[str]) -> None:
        """Code that was compiled without the pass, for any of these, is compiled again."""
        newest = output_codes.seen[-1] if output_codes.seen else None
        if newest is not self._newest:
            self._of_all_code, self._newest = self._of_all_code & self.now, newest
        if not devices <= self._of_all_code:
            torch._dynamo.reset_code_caches()
            self._of_all_code = _EVERY_DEVICE
        self.now = devices
        _INDUCTOR.__call__ = _patched_call if devices else _PLAIN_CALL


def _patched_call(self: Any, *args: Any, **kwargs: Any) -> Any:
    twin = copy.copy(self)
    twin.config = _with_pass(self.config, _COVERAGE.now)
    return _PLAIN_CALL(twin, *args, **kwargs)


_COVERAGE = _Coverage()
cover = _COVERAGE.change
